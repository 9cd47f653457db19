//! Reductions. A team of threads shares each result: neighbours in a row reduction, where the combined axis
//! is the one that runs along memory, and threads a fixed distance apart in a column reduction.

use ferrule_compiler::kernel::{Fold, Kernel, Node, NodeId, Partials, Role, Store, store_operands};

use super::Limits;
use super::analysis::{axes, closest_axis, extent, loads, move_last, varying};
use super::columns::Band;
use super::text::emit;
use super::writer::{Lanes, VECTOR_BYTES, Writer};

/// A thread gets at least this many points, which pay for the exchange with its team.
const LEAST_SHARE: usize = 8;
/// Up to this many points for each thread, a second kernel costs more than it saves.
const UNSPLIT_SHARE: usize = 64;
/// The points that a thread gets of a reduction of gathered elements, until the device is busy.
const GATHERED_SHARE: usize = 2;
/// This many neighbouring threads use all of the memory transactions that they cause.
const COALESCED: usize = 32;
/// A loop is repeated up to about so many nodes, so that a thread has several loads under way.
const UNROLLED_NODES: usize = 512;
const LOADS_UNDER_WAY: usize = 4;
/// More nodes, in the copies for all lanes, cost more in compile time and registers than wide accesses gain.
const VECTOR_NODES: usize = 1600;

/// For each node, whether it changes along the combined axes.
pub(super) fn varying_along(kernel: &Kernel) -> Vec<bool> {
    let mut varies = vec![false; kernel.body.nodes.len()];
    for axis in kernel.axes_with(Role::Combined) {
        varies.iter_mut().zip(varying(&kernel.body, axis)).for_each(|(all, one)| *all |= one);
    }
    varies
}

/// How many steps to write out of a loop along the combined axes that computes `roots`.
pub(super) fn unrolling(kernel: &Kernel, roots: impl IntoIterator<Item = NodeId>, lanes: Lanes) -> usize {
    let varies = varying_along(kernel);
    let nodes = kernel.body.needed_beyond(roots, |node| !varies[node.index()]);
    let is_load = |node: &&NodeId| matches!(kernel.body.nodes[node.index()], Node::Load(_));
    let enough =
        LOADS_UNDER_WAY * if lanes.count == 1 { 2 } else { 1 } / nodes.iter().filter(is_load).count().max(1);
    1 << (UNROLLED_NODES / (nodes.len() * lanes.count).max(1)).min(enough).max(1).ilog2()
}

/// Lanes along an axis that fill a vector with elements of each of the largest arrays that run along it.
pub(super) fn widest_lanes(kernel: &Kernel, axis: Option<usize>) -> Lanes {
    let Some(axis) = axis else { return Lanes::ONE };
    let roots =
        kernel.folds().flat_map(|fold| fold.elements.iter().copied()).chain(store_operands(&kernel.stores));
    let accesses = loads(&kernel.body, roots).map(|(_, access)| access);
    let buffers = accesses.chain(kernel.stores.iter().map(|store| &store.access));
    let buffers =
        buffers.filter(|access| access.index.stride(axis) == 1).map(|access| kernel.buffers[access.buffer]);
    let narrowest =
        buffers.max_by_key(|buffer| (buffer.length.min(kernel.point_count()), !buffer.storage.byte_size()));
    let most = narrowest.map_or(1, |buffer| VECTOR_BYTES / buffer.storage.byte_size());
    let most = most.min(VECTOR_NODES / kernel.body.nodes.len()).clamp(1, 8);
    Lanes { axis, count: 1 << most.ilog2().min(kernel.axes[axis].extent.trailing_zeros()) }
}

/// How threads share a reduction.
pub(super) struct Teams {
    /// The axis that runs along memory.
    closest: Option<usize>,
    pub by_row: bool,
    size: usize,
    pub parts: usize,
    /// Given if each thread takes several columns.
    band: Option<Band>,
}

impl Teams {
    pub fn new(kernel: &Kernel, fold: &Fold, limits: &Limits) -> Self {
        let roots = fold.elements.iter().copied().chain(store_operands(&kernel.stores));
        let accesses = loads(&kernel.body, roots).map(|(_, access)| access);
        let closest = closest_axis(kernel, accesses.chain(kernel.stores.iter().map(|store| &store.access)));
        let [results, length] = [Role::Parallel, Role::Combined].map(|role| kernel.extent(role));
        let by_row = results == 1 || closest.is_some_and(|axis| kernel.axes[axis].role == Role::Combined);
        if !fold.regroup || length <= LEAST_SHARE {
            return Self { closest, by_row, size: 1, parts: 1, band: None };
        }
        if let Some(band) = closest.filter(|_| !by_row).and_then(|axis| Band::new(kernel, fold, axis, limits))
        {
            return Self { closest, by_row, size: 1, parts: band.parts, band: Some(band) };
        }
        // A point that loads its own index waits for memory twice, and no other point's loads go ahead meanwhile.
        let is_load = |node: NodeId| matches!(kernel.body.nodes[node.index()], Node::Load(_));
        let indices =
            loads(&kernel.body, fold.elements.iter().copied()).flat_map(|(_, access)| access.index.nodes());
        let varies = varying_along(kernel);
        let gathers =
            kernel.body.needed(indices).into_iter().any(|node| is_load(node) && varies[node.index()]);
        let (share, unsplit) =
            if gathers { (GATHERED_SHARE, 4 * GATHERED_SHARE) } else { (2 * LEAST_SHARE, UNSPLIT_SHARE) };
        let (mut size, mut most) =
            (1, limits.threads / results.next_power_of_two().min(COALESCED).min(limits.threads));
        if by_row {
            most = limits.threads;
            size = (1 << (length / 4).ilog2()).min(COALESCED).min(most);
        }
        while size < most && results * size < limits.busy_threads && length / size >= share {
            size *= 2;
        }
        let fits_shared = fold.initial.len() * limits.threads * 8 <= limits.shared_bytes;
        if !fits_shared {
            size = size.min(if by_row { limits.warp_width } else { 1 });
        }
        let parts = (limits.busy_threads / (results * size)).min(length / size / share);
        let splits = limits.may_split && length / size > unsplit;
        Self { closest, by_row, size, parts: if splits { parts.max(1) } else { 1 }, band: None }
    }
}

impl Writer<'_> {
    pub fn reduce(
        &mut self,
        fold: &Fold,
        finish: &[Store],
        teams: &Teams,
        partials: Option<&Partials>,
    ) -> usize {
        let (kernel, Teams { closest, by_row, size, parts, band }) = (self.kernel, teams);
        if let Some(band) = band {
            return self.columns(fold, finish, band, partials);
        }
        let parallel = move_last(axes(kernel, Role::Parallel), *closest);
        let (results, per_block) = (extent(kernel, &parallel), self.limits.threads / size);
        let groups = results.div_ceil(per_block);
        let blocks = self.open_blocks(groups * parts);
        // The distance between neighbours in a team.
        let spacing = if *by_row { 1 } else { per_block };
        let team = if *by_row { format!("thread / {size}u") } else { format!("thread % {per_block}u") };
        emit!(self.text, "u32 member = thread / {spacing}u % {size}u;");
        self.position("part", &format!("block / {groups}u"));
        self.position("result", &format!("block % {groups}u * {per_block}u + {team}"));
        self.decode("result", &parallel, Lanes::ONE);
        let totals = self.accumulators(fold);
        emit!(self.text, "if (result < {results}u) {{");
        self.assign_nodes(&totals, &fold.initial);
        self.fold_share(fold, teams, &totals);
        self.text.close();

        let uses_shared = self.exchange(fold, &totals, spacing, *size);
        emit!(self.text, "if (result < {results}u && member == 0) {{");
        match partials {
            Some(partials) => self.store_partials(partials, "part", &totals),
            None => self.store_all(&mut self.values(Lanes::ONE, &totals), finish),
        }
        self.text.close();
        self.close_shared(if uses_shared { groups * parts } else { 0 }, blocks);
        blocks
    }

    /// Folds one thread's points.
    fn fold_share(&mut self, fold: &Fold, teams: &Teams, totals: &[String]) {
        let kernel = self.kernel;
        let combined = move_last(axes(kernel, Role::Combined), teams.closest.filter(|_| fold.regroup));
        let roots = || fold.elements.iter().copied().chain(store_operands(&kernel.stores));
        let accesses: Vec<_> = loads(&kernel.body, roots()).map(|(_, access)| access).collect();
        let lanes = self.lanes(combined.last().copied(), accesses.iter().copied());
        let sharers = teams.size * teams.parts;
        let steps = extent(kernel, &combined) / lanes.count;
        let sum = self.blocked_sum(fold, totals, steps.div_ceil(sharers), lanes.count);
        if sharers > 1 {
            let (ty, size) = (self.index_type(), teams.size);
            let first = format!("part * {size}u + member");
            emit!(self.text, "#pragma unroll {}", unrolling(kernel, roots(), lanes));
            if steps.is_multiple_of(sharers) {
                // With a constant count, the vendor's compiler makes no second loop for a remainder.
                emit!(self.text, "for ({ty} turn = 0; turn < {}u; turn++) {{", steps / sharers);
                self.position("step", &format!("{first} + turn * {sharers}u"));
            } else {
                emit!(self.text, "for ({ty} step = {first}; step < {steps}u; step += {sharers}u) {{");
            }
            self.decode("step", &combined, lanes);
        } else {
            self.open_loops(&combined, lanes);
        }
        let mut values = self.values(lanes, &[]);
        self.compute(&mut values, roots());
        self.store_all(&mut values, &kernel.stores);
        for lane in 0..lanes.count {
            self.accumulate(&fold.combiner, totals, &values.all(&fold.elements, lane));
        }
        self.end_step(fold, &sum, totals);
        (0..if sharers > 1 { 1 } else { combined.len() }).for_each(|_| self.text.close());
        self.end_sum(fold, &sum, totals);
    }

    /// Variables that hold a fold's initial values.
    pub fn initial_totals(&mut self, fold: &Fold) -> Vec<String> {
        let totals = self.accumulators(fold);
        self.assign_nodes(&totals, &fold.initial);
        totals
    }

    /// Leaves the totals of a team with its first member: by shuffles within a warp, and then through shared
    /// memory. Says whether it came to that.
    fn exchange(&mut self, fold: &Fold, totals: &[String], spacing: usize, size: usize) -> bool {
        let (warp, span) = (self.limits.warp_width, spacing * size);
        let shuffled = span.min(warp).max(spacing);
        self.butterfly(&[(fold, totals)], spacing, shuffled);
        if shuffled == span {
            return false;
        }
        let shared = self.shared_totals(fold, &mut [0; 2], self.limits.threads);
        self.write_totals(&shared, "thread", totals);
        emit!(self.text, "BARRIER;");
        emit!(self.text, "if (member == 0) {{");
        self.gather_totals((fold, totals), &shared, "thread", shuffled, span);
        self.text.close();
        true
    }
}
