//! Kernels that fold rows and use the results. A [`Crew`] of threads makes a pass over a row for each set of folds, and
//! a last one for the stores. After each, all its members have the same totals.
//!
//! Where a row is kept in registers, a thread with no point to take repeats another's, and neither folds nor stores it.
//! So no branch lies between a value and its uses.

mod crew;

use ferrule_compiler::kernel::{Columns, Form, Kernel, Node, NodeId, Partials, Role, Rows, Scalar};

pub(super) use crew::Crew;
use crew::{Kept, elements, last_roots, loads_along};

use super::analysis::{axes, extent};
use super::reduce::unrolling;
use super::text::emit;
use super::writer::{Lanes, Values, Writer};
use super::{BLOCK_THREADS, Generator, Limits};

const MOST_THREADS: usize = 1024;

impl Generator<'_> {
    pub(super) fn rows(&mut self, kernel: &Kernel, rows: &Rows) {
        let points = kernel.point_count();
        let crew = &Crew::new(kernel, rows, &Limits::new(self.properties, points, MOST_THREADS));
        let limits = &Limits::new(
            self.properties,
            crew.size * kernel.extent(Role::Parallel),
            crew.size.max(BLOCK_THREADS),
        );
        let Some(Columns { fold, finish }) = &rows.columns else {
            return self.launch(kernel, limits, |writer| writer.rows(rows, crew, None));
        };
        let mut down =
            Kernel { form: Form::Reduce { fold: fold.clone(), finish: finish.clone() }, ..kernel.clone() };
        for axis in &mut down.axes {
            axis.role = if axis.role == Role::Parallel { Role::Combined } else { Role::Parallel };
        }
        let parts = crew.column_parts(kernel.extent(Role::Parallel), limits.threads / crew.size, limits);
        let Some((down, partials)) = &self.split(&down, fold, parts, false) else {
            return self.launch(kernel, limits, |writer| writer.rows(rows, crew, None));
        };
        let extended = Kernel { buffers: down.buffers.clone(), ..kernel.clone() };
        self.launch(&extended, limits, |writer| writer.rows(rows, crew, Some(partials)));
        self.kernel(&partials.folding(down));
    }
}

/// A row in the making.
struct Row<'a, 'r> {
    rows: &'r Rows,
    crew: &'r Crew,
    /// The variables for the results of each fold of the row.
    totals: Vec<Vec<String>>,
    /// What is the same for all its points.
    common: Values<'a>,
    /// If the row is kept, what a thread has computed in each turn.
    turns: Vec<Values<'a>>,
    parameters: Vec<String>,
}

impl<'a> Writer<'a> {
    /// Columns are folded into `partials`, or else by one crew.
    pub fn rows(&mut self, rows: &Rows, crew: &Crew, partials: Option<&Partials>) -> usize {
        let (kernel, size) = (self.kernel, crew.size);
        let [parallel, combined] = [Role::Parallel, Role::Combined].map(|role| axes(kernel, role));
        let (count, per_block) = (extent(kernel, &parallel), self.limits.threads / size);
        let crews =
            if rows.columns.is_some() { partials.map_or(1, |partials| partials.count) } else { count };
        let blocks = self.open_blocks(crews.div_ceil(per_block));
        emit!(self.text, "u32 member = thread % {size}u;");
        self.position("crew", &format!("block * {per_block}u + thread / {size}u"));
        self.position("step", "0");
        self.decode("step", &combined, crew.lanes);

        if crew.keeps == Kept::Nothing {
            self.count_passes(rows, crew);
        }
        let Some(Columns { fold, finish }) = &rows.columns else {
            let uses_shared = self.row(rows, crew, "crew", !count.is_multiple_of(per_block), &[]);
            self.close_shared(if uses_shared { crews.div_ceil(per_block) } else { 0 }, blocks);
            return blocks;
        };
        let points = crew.steps.div_ceil(size) * crew.lanes.count;
        let totals: Vec<_> = (0..points).flat_map(|_| self.initial_totals(fold)).collect();
        let sum = self.blocked_sum(fold, &totals, count.div_ceil(crews), 1);
        let ty = self.index_type();
        emit!(self.text, "#pragma unroll 1");
        emit!(self.text, "for ({ty} first = 0; first < {count}u; first += {crews}u) {{");
        if self.row(rows, crew, "first + crew", !count.is_multiple_of(crews), &totals) {
            emit!(self.text, "SHARED_BARRIER;");
        }
        self.end_step(fold, &sum, &totals);
        self.text.close();
        self.end_sum(fold, &sum, &totals);
        for (turn, totals) in totals.chunks(fold.initial.len() * crew.lanes.count).enumerate() {
            emit!(self.text, "if (member + {}u < {}u) {{", turn * size, crew.steps);
            self.move_to(crew, &format!("member + {}u", turn * size));
            match partials {
                Some(partials) => self.store_partial_lanes(partials, "crew", crew.lanes, totals),
                None => totals.chunks(fold.initial.len()).for_each(|totals| {
                    self.store_all(&mut self.values(Lanes::ONE, totals), finish);
                    emit!(self.text, "a{}++;", combined[combined.len() - 1]);
                }),
            }
            self.text.close();
        }
        self.text.close();
        blocks
    }

    /// Does the row with a number, which `may_overrun`. Says whether that took shared memory.
    fn row(&mut self, rows: &Rows, crew: &Crew, number: &str, may_overrun: bool, columns: &[String]) -> bool {
        let (kernel, parallel) = (self.kernel, axes(self.kernel, Role::Parallel));
        let count = extent(kernel, &parallel);
        let is_row = if may_overrun { format!("{number} < {count}u") } else { "1".to_owned() };
        self.position("row", &format!("{is_row} ? {number} : {}u", count - 1));
        self.decode("row", &parallel, Lanes::ONE);
        let totals: Vec<_> = rows.folds.iter().map(|fold| self.initial_totals(fold)).collect();
        let unused = rows.columns.iter().flat_map(|columns| &columns.fold.initial).map(|_| String::new());
        let parameters: Vec<_> = unused.chain(totals.concat()).collect();
        let turn_count = if crew.keeps == Kept::Nothing { 0 } else { crew.steps.div_ceil(crew.size) };
        let turns = (0..turn_count).map(|_| self.values(crew.lanes, &parameters)).collect();
        let row =
            &mut Row { rows, crew, totals, common: self.values(Lanes::ONE, &parameters), turns, parameters };

        let mut taken = [0; 2];
        for pass in &crew.passes {
            self.fold_row(row, pass);
            self.share_totals(row, pass, &mut taken);
        }

        let roots: Vec<_> = last_roots(kernel, rows).collect();
        let common = self.compute_common(row, &roots);
        // An element that one thread has loaded in vain may be one that another overwrites.
        if may_overrun || (turn_count > 0 && !crew.steps.is_multiple_of(crew.size)) {
            emit!(self.text, "BARRIER;");
        }
        emit!(self.text, "if ({is_row}) {{");
        for (turn, mut values) in std::mem::take(&mut row.turns).into_iter().enumerate() {
            emit!(self.text, "if (member + {}u < {}u) {{", turn * crew.size, crew.steps);
            self.move_to(crew, &format!("member + {}u", turn * crew.size));
            row.give(&common, &mut values);
            if let Some(Columns { fold, .. }) = &rows.columns {
                self.compute(&mut values, fold.elements.iter().copied());
                let own = columns.chunks(fold.initial.len()).skip(turn * crew.lanes.count);
                for (lane, totals) in own.take(crew.lanes.count).enumerate() {
                    self.accumulate(&fold.combiner, totals, &values.all(&fold.elements, lane));
                }
            }
            self.store_all(&mut values, &kernel.stores);
            self.text.close();
        }
        if turn_count == 0 && !roots.is_empty() {
            let mut values = self.open_steps(row, &roots, &common);
            self.store_all(&mut values, &kernel.stores);
            self.text.close();
        }
        if !rows.finish.is_empty() {
            emit!(self.text, "if (member == 0) {{");
            self.store_all(&mut row.common, &rows.finish);
            self.text.close();
        }
        self.text.close();
        taken != [0; 2]
    }

    /// Reports the loads that several passes make.
    fn count_passes(&mut self, rows: &Rows, crew: &Crew) {
        let (body, mut is_loaded) = (&self.kernel.body, vec![false; crew.varies.len()]);
        let passes = crew.passes.iter().map(|pass| body.needed(elements(rows, pass)));
        for mut nodes in passes.chain([body.needed(last_roots(self.kernel, rows))]) {
            nodes.retain(|node| {
                crew.varies[node.index()] && matches!(body.nodes[node.index()], Node::Load(_))
            });
            nodes.retain(|node| std::mem::replace(&mut is_loaded[node.index()], true));
            self.reread(nodes, 2.0);
        }
    }

    /// Sets the positions along a row to those of a step.
    fn move_to(&mut self, crew: &Crew, step: &str) {
        let mut inner = 1;
        for (order, &axis) in axes(self.kernel, Role::Combined).iter().enumerate().rev() {
            let width = if axis == crew.lanes.axis { crew.lanes.count } else { 1 };
            let steps = self.kernel.axes[axis].extent / width;
            let wrap = if order > 0 { format!(" % {steps}u") } else { String::new() };
            emit!(self.text, "a{axis} = ({step}) / {inner}u{wrap} * {width}u;");
            inner *= steps;
        }
    }

    /// Computes, and gives, the nodes that are the same along the row, and that `roots` are or directly come from.
    fn compute_common(&mut self, row: &mut Row, roots: &[NodeId]) -> Vec<NodeId> {
        let (body, varies) = (&self.kernel.body, |node: NodeId| row.crew.varies[node.index()]);
        let varying = body.needed_beyond(roots.iter().copied(), |node| !varies(node));
        let used = varying.into_iter().flat_map(|node| body.nodes[node.index()].operands());
        let is_common =
            |&node: &NodeId| !varies(node) && !matches!(body.nodes[node.index()], Node::Constant(_));
        let mut common: Vec<_> = used.chain(roots.iter().copied()).filter(is_common).collect();
        common.sort_unstable();
        common.dedup();
        self.compute(&mut row.common, common.iter().copied());
        // The vendor's compiler would see that an earlier pass has computed the same, and keep that after all.
        for &node in common.iter().filter(|_| row.crew.keeps == Kept::Loads) {
            let hidden = match (body.types[node.index()], row.common.get(node, 0)) {
                (Scalar::F32, value) => self.text.define("f32", &format!("UNKNOWN_f32({value})")),
                (Scalar::I32, value) => {
                    self.text.define("u32", &format!("bits_f32(UNKNOWN_f32(from_bits_f32({value})))"))
                }
                _ => continue,
            };
            row.common.set(node, hidden);
        }
        common
    }

    /// Opens a loop over a thread's steps in a row that is not kept.
    fn open_steps(&mut self, row: &Row, roots: &[NodeId], common: &[NodeId]) -> Values<'a> {
        let (crew, mut values) = (row.crew, self.values(row.crew.lanes, &row.parameters));
        emit!(self.text, "#pragma unroll {}", unrolling(self.kernel, roots.iter().copied(), crew.lanes));
        emit!(self.text, "for (step = member; step < {}u; step += {}u) {{", crew.steps, crew.size);
        self.move_to(crew, "step");
        row.give(common, &mut values);
        values
    }

    /// Folds a thread's own points.
    fn fold_row(&mut self, row: &mut Row, pass: &[usize]) {
        let (rows, crew, totals) = (row.rows, row.crew, row.totals.clone());
        let (roots, Crew { size, steps, lanes, .. }) = (Vec::from_iter(elements(rows, pass)), crew);
        let common = self.compute_common(row, &roots);
        let folds = || pass.iter().map(|&at| (&rows.folds[at], &totals[at]));
        let accumulate = |writer: &mut Self, values: &Values| {
            for (lane, (fold, totals)) in (0..lanes.count).flat_map(|lane| folds().map(move |it| (lane, it)))
            {
                writer.accumulate(&fold.combiner, totals, &values.all(&fold.elements, lane));
            }
        };
        if crew.keeps == Kept::Nothing {
            let each = steps.div_ceil(*size);
            let sums: Vec<_> =
                folds().map(|(fold, totals)| self.blocked_sum(fold, totals, each, lanes.count)).collect();
            let mut values = self.open_steps(row, &roots, &common);
            self.compute(&mut values, roots);
            accumulate(self, &values);
            folds().zip(&sums).for_each(|((fold, totals), sum)| self.end_step(fold, sum, totals));
            self.text.close();
            return folds().zip(&sums).for_each(|((fold, totals), sum)| self.end_sum(fold, sum, totals));
        }
        let (mut turns, needed) = (std::mem::take(&mut row.turns), self.kernel.body.needed(roots.clone()));
        let loads = loads_along(self.kernel, &crew.varies);
        let loads: Vec<_> =
            loads.filter(|load| crew.loads_early || needed.binary_search(load).is_ok()).collect();
        for (turn, values) in turns.iter_mut().enumerate() {
            let step = format!("member + {}u", turn * size);
            let is_inside =
                if (turn + 1) * size > *steps { format!("{step} < {steps}u") } else { "1".to_owned() };
            self.move_to(crew, &format!("{is_inside} ? {step} : {}u", steps - 1));
            self.compute(values, loads.iter().copied());
            let mut passing = (crew.keeps == Kept::Loads).then(|| values.clone());
            let values = passing.as_mut().unwrap_or(values);
            row.give(&common, values);
            self.compute(values, roots.iter().copied());
            emit!(self.text, "if ({is_inside}) {{");
            accumulate(self, values);
            self.text.close();
        }
        row.turns = turns;
    }

    /// Gives each member the totals of the whole crew. All combine the same pairs, so they get the same bits.
    fn share_totals(&mut self, row: &Row, pass: &[usize], taken: &mut [usize; 2]) {
        let (size, warp) = (row.crew.size, self.limits.warp_width);
        let folds: Vec<_> = pass.iter().map(|&at| (&row.rows.folds[at], &row.totals[at][..])).collect();
        self.butterfly(&folds, 1, size.min(warp));
        if size <= warp {
            return;
        }
        let (warps, length) = (size / warp, self.limits.threads / warp);
        let shared: Vec<_> = folds.iter().map(|&(fold, _)| self.shared_totals(fold, taken, length)).collect();
        emit!(self.text, "if (thread % {warp}u == 0) {{");
        for (&(_, totals), shared) in folds.iter().zip(&shared) {
            self.write_totals(shared, &format!("thread / {warp}u"), totals);
        }
        self.text.close();
        emit!(self.text, "SHARED_BARRIER;");
        let first = format!("thread / {size}u * {warps}u + thread % {}u", warps.min(warp));
        for (&(fold, totals), shared) in folds.iter().zip(&shared) {
            let theirs = self.read_totals(shared, &first);
            self.assign(totals, &theirs);
            self.gather_totals((fold, totals), shared, &first, warp, warps);
        }
        self.butterfly(&folds, 1, warps.min(warp));
    }
}

impl Row<'_, '_> {
    fn give(&self, common: &[NodeId], values: &mut Values) {
        common.iter().for_each(|&node| values.set(node, self.common.get(node, 0).to_owned()));
    }
}
