//! Running totals. A team within one warp, or a lone thread, walks along each part of each row.
//!
//! Long rows take three passes: the total of each part, a scan of those, and a scan of each part from there.

use ferrule_compiler::kernel::{Fold, Kernel, Partials, Role};

use super::Limits;
use super::analysis::{axes, closest_axis, extent, move_last};
use super::text::emit;
use super::writer::{Lanes, Writer};

/// A part takes at least this many steps.
const LEAST_STEPS: usize = 8;
/// Up to this many steps, two more kernels cost more than they save.
const UNSPLIT_STEPS: usize = 48;

/// How threads share a scan.
pub(super) struct Walk {
    closest: Option<usize>,
    pub by_row: bool,
    team_size: usize,
    pub parts: usize,
    /// A multiple of the team's size.
    part_length: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Pass<'a> {
    Only,
    Totals(&'a Partials),
    Final(&'a Partials),
}

impl Walk {
    pub fn new(kernel: &Kernel, fold: &Fold, limits: &Limits) -> Self {
        let closest = closest_axis(kernel, kernel.stores.iter().map(|store| &store.access));
        let [rows, length] = [Role::Parallel, Role::Combined].map(|role| kernel.extent(role));
        let by_row = rows == 1 || closest.is_some_and(|axis| kernel.axes[axis].role == Role::Combined);
        let shares = fold.regroup && by_row && length > LEAST_STEPS;
        let team_size = if shares { length.next_power_of_two().min(limits.warp_width) } else { 1 };
        let steps = length.div_ceil(team_size);
        let splits = fold.regroup && limits.may_split && steps > UNSPLIT_STEPS;
        let wanted =
            if splits { (limits.busy_threads / (rows * team_size)).min(steps / LEAST_STEPS) } else { 1 };
        // Splitting reads the row twice, which only pays for several parts.
        let part_length = steps.div_ceil(if wanted < 4 { 1 } else { wanted }) * team_size;
        Self { closest, by_row, team_size, parts: length.div_ceil(part_length), part_length }
    }
}

impl Writer<'_> {
    pub fn scan(&mut self, fold: &Fold, walk: &Walk, pass: Pass) -> usize {
        let (kernel, warp) = (self.kernel, self.limits.warp_width);
        let Walk { closest, by_row, team_size, parts, part_length } = *walk;
        let (parallel, along) =
            (move_last(axes(kernel, Role::Parallel), closest), axes(kernel, Role::Combined)[0]);
        let (rows, length) = (extent(kernel, &parallel), kernel.axes[along].extent);
        let per_block = self.limits.threads / team_size;
        let blocks = self.open_blocks((rows * parts).div_ceil(per_block));
        emit!(self.text, "u32 member = thread % {team_size}u;");
        self.position("team", &format!("block * {per_block}u + thread / {team_size}u"));
        self.position("part", &if by_row { format!("team % {parts}u") } else { format!("team / {rows}u") });
        self.position("row", &if by_row { format!("team / {parts}u") } else { format!("team % {rows}u") });
        self.decode("row", &parallel, Lanes::ONE);
        emit!(self.text, "bool exists = team < {}u;", rows * parts);
        let totals = self.accumulators(fold);
        emit!(self.text, "if (exists) {{");
        self.assign_nodes(&totals, &fold.initial);
        self.text.close();
        let sum = self.blocked_sum(fold, &totals, part_length / team_size, 1);
        if let Pass::Final(partials) = pass {
            emit!(self.text, "if (exists && part > 0) {{");
            self.load_partials(partials, "part - 1", sum.start(&totals));
            self.text.close();
        }

        // Every thread takes every step, for the shuffles. What lies past the end only affects what comes later.
        let ty = self.index_type();
        emit!(self.text, "for ({ty} step = 0; step < {part_length}u; step += {team_size}u) {{");
        self.position(&format!("a{along}"), &format!("part * {part_length}u + step + member"));
        emit!(self.text, "bool is_inside = exists && a{along} < {length}u;");
        let own = self.accumulators(fold);
        emit!(self.text, "if (is_inside) {{");
        self.assign_nodes(&own, &fold.elements);
        self.text.close();
        if team_size > 1 {
            emit!(self.text, "for (u32 distance = 1; distance < {team_size}u; distance *= 2) {{");
            let earlier = self.shuffle(fold, &own, &format!("(thread - distance) % {warp}u"));
            emit!(self.text, "if (member >= distance) {{");
            let combined = self.combine(&fold.combiner, &earlier, &own);
            self.assign(&own, &combined);
            self.close_points();
        }
        self.accumulate(&fold.combiner, &totals, &own);
        if !matches!(pass, Pass::Totals(_)) {
            emit!(self.text, "if (is_inside) {{");
            let whole = self.whole_sum(fold, &sum, &totals);
            self.store_all(&mut self.values(Lanes::ONE, &whole), &kernel.stores);
            self.text.close();
        }
        if team_size > 1 {
            let last = self.shuffle(fold, &totals, &format!("thread % {warp}u | {}u", team_size - 1));
            self.assign(&totals, &last);
        }
        self.end_step(fold, &sum, &totals);
        self.text.close();

        if let Pass::Totals(partials) = pass {
            self.read_in_another_launch(fold.elements.iter().copied());
            self.end_sum(fold, &sum, &totals);
            emit!(self.text, "if (exists && member == 0) {{");
            self.store_partials(partials, "part", &totals);
            self.text.close();
        }
        self.text.close();
        blocks
    }
}
