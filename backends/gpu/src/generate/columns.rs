//! Reductions down the columns of wide arrays. A thread loads several neighbouring columns at once, and keeps totals
//! for each. A block shares a few such groups of columns, and its threads end with one column each.

use ferrule_compiler::kernel::{Fold, Kernel, Partials, Role, Store, store_operands};

use super::Limits;
use super::analysis::{axes, extent, move_last};
use super::reduce::{unrolling, varying_along, widest_lanes};
use super::text::emit;
use super::writer::{Lanes, Writer};

/// With fewer points, a thread for each is what keeps the device busy.
const LEAST_POINTS: usize = 1 << 14;
/// A thread gets at least so many steps, which pay for the exchange with the others.
const LEAST_STEPS: usize = 4;
/// Up to so many steps for each thread, a second kernel costs more than it saves.
const UNSPLIT_STEPS: usize = 32;
/// A longer sum is made in blocks, which doubles its registers.
const USUAL_STEPS: usize = 64;
/// Threads side by side. The most read a few whole lines of memory, and the fewest one transaction.
const WIDEST: usize = 32;
const NARROWEST: usize = 2;

/// How threads share the columns.
pub(super) struct Band {
    lanes: Lanes,
    /// The groups of lanes in a block. The rest of its threads go down the same ones.
    width: usize,
    pub parts: usize,
}

impl Band {
    /// `None` unless lanes can run along `across`, which is a parallel axis.
    pub fn new(kernel: &Kernel, fold: &Fold, across: usize, limits: &Limits) -> Option<Self> {
        let mut lanes = widest_lanes(kernel, Some(across));
        let bytes =
            fold.initial.iter().map(|node| kernel.body.types[node.index()].bits().max(32) as usize / 8);
        lanes.count = lanes
            .count
            .min(1 << (limits.shared_bytes / (bytes.sum::<usize>() * limits.threads)).checked_ilog2()?);
        let (groups, length) = (kernel.extent(Role::Parallel) / lanes.count, kernel.extent(Role::Combined));
        if lanes.count == 1
            || !fold.regroup
            || limits.threads < WIDEST
            || kernel.point_count() < LEAST_POINTS
            || length < 2 * LEAST_STEPS
        {
            return None;
        }
        let steps = |width: usize| length.div_ceil(limits.threads / width);
        let mut width = groups.next_power_of_two().min(WIDEST).min(limits.threads);
        let is_idle = |width: usize| groups.div_ceil(width) * limits.threads < limits.busy_threads;
        while width < limits.threads.min(groups) && (steps(width) < LEAST_STEPS || !is_idle(2 * width)) {
            width *= 2;
        }
        if steps(NARROWEST.min(width)) <= UNSPLIT_STEPS
            && kernel.point_count() <= limits.busy_threads * 2 * LEAST_STEPS
        {
            while width > NARROWEST && is_idle(width) && steps(width) > LEAST_STEPS {
                width /= 2;
            }
        }
        let busy = limits.busy_threads / (groups.div_ceil(width) * limits.threads);
        let parts = steps(width).div_ceil(USUAL_STEPS).clamp(busy, 2 * busy).min(steps(width) / LEAST_STEPS);
        let splits = limits.may_split && steps(width) > UNSPLIT_STEPS;
        Some(Self { lanes, width, parts: if splits { parts.max(1) } else { 1 } })
    }
}

impl Writer<'_> {
    pub fn columns(
        &mut self,
        fold: &Fold,
        finish: &[Store],
        band: &Band,
        partials: Option<&Partials>,
    ) -> usize {
        let (kernel, &Band { lanes, width, parts }, threads) = (self.kernel, band, self.limits.threads);
        let parallel = move_last(axes(kernel, Role::Parallel), Some(lanes.axis));
        let results = extent(kernel, &parallel);
        let (bands, size) = (results.div_ceil(width * lanes.count), threads / width);
        let blocks = self.open_blocks(bands * parts);
        self.position("part", &format!("block / {bands}u"));
        self.position("group", &format!("block % {bands}u * {width}u + thread % {width}u"));
        let totals: Vec<_> = (0..lanes.count).flat_map(|_| self.accumulators(fold)).collect();
        emit!(self.text, "if (group < {}u) {{", results / lanes.count);
        self.decode("group", &parallel, lanes);
        self.fold_columns(fold, lanes, &totals, &format!("part * {size}u + thread / {width}u"), size * parts);
        self.text.close();

        let folds: Vec<_> = totals.chunks(fold.initial.len()).map(|totals| (fold, totals)).collect();
        let shuffled = self.limits.warp_width.min(threads).max(width);
        self.butterfly(&folds, width, shuffled);
        let (columns, depth) = (width * lanes.count, threads / shuffled);
        let shared = self.shared_totals(fold, &mut [0; 2], columns * depth);
        emit!(self.text, "if (thread % {shuffled}u < {width}u) {{");
        let slot = format!("thread / {shuffled}u * {columns}u + thread % {width}u * {}u", lanes.count);
        for (lane, &(_, totals)) in folds.iter().enumerate() {
            self.write_totals(&shared, &format!("{slot} + {lane}u"), totals);
        }
        self.text.close();
        // The finish may overwrite what other threads have loaded.
        emit!(self.text, "BARRIER;");

        emit!(self.text, "for (u32 column = thread; column < {columns}u; column += {threads}u) {{");
        self.position("result", &format!("block % {bands}u * {columns}u + column"));
        emit!(self.text, "if (result < {results}u) {{");
        self.decode("result", &parallel, Lanes::ONE);
        let totals = self.read_totals(&shared, "column");
        self.gather_totals((fold, &totals), &shared, "column", columns, columns * depth);
        match partials {
            Some(partials) => self.store_partials(partials, "part", &totals),
            None => self.store_all(&mut self.values(Lanes::ONE, &totals), finish),
        }
        self.close_points();
        self.close_shared(bands * parts, blocks);
        blocks
    }

    /// Folds one thread's points, which lie `spacing` apart.
    fn fold_columns(&mut self, fold: &Fold, lanes: Lanes, totals: &[String], first: &str, spacing: usize) {
        let (kernel, combined) = (self.kernel, axes(self.kernel, Role::Combined));
        let (length, mut values) = (extent(kernel, &combined), self.values(lanes, &[]));
        let roots = || fold.elements.iter().copied().chain(store_operands(&kernel.stores));
        let varies = varying_along(kernel);
        let mut common = kernel.body.needed(roots());
        common.retain(|node| !varies[node.index()]);
        self.compute(&mut values, common.into_iter().chain(fold.initial.iter().copied()));
        for (lane, totals) in totals.chunks(fold.initial.len()).enumerate() {
            self.assign(totals, &values.all(&fold.initial, lane));
        }
        let sum = self.blocked_sum(fold, totals, length.div_ceil(spacing), 1);
        let ty = self.index_type();
        emit!(self.text, "#pragma unroll {}", unrolling(kernel, roots(), lanes));
        emit!(self.text, "for ({ty} step = {first}; step < {length}u; step += {spacing}u) {{");
        self.decode("step", &combined, Lanes::ONE);
        self.compute(&mut values, fold.elements.iter().copied());
        self.store_all(&mut values, &kernel.stores);
        for (lane, totals) in totals.chunks(fold.initial.len()).enumerate() {
            self.accumulate(&fold.combiner, totals, &values.all(&fold.elements, lane));
        }
        self.end_step(fold, &sum, totals);
        self.text.close();
        self.end_sum(fold, &sum, totals);
    }
}
