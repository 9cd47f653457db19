//! How threads share the rows of a kernel, and in which order its folds run.

use ferrule_compiler::kernel::{Fold, Kernel, Node, NodeId, Role, Rows, Scalar, store_operands};

use super::super::Limits;
use super::super::analysis::{axes, extent};
use super::super::reduce::{varying_along, widest_lanes};
use super::super::writer::Lanes;

/// A thread takes about so many points, which pay for the exchanges with its crew.
const USUAL_POINTS: usize = 8;
/// It takes twice as many if each moves no more than this, which leaves less time for those.
const LIGHT_BYTES: usize = 4;
/// The registers of a processor that may hold values from one pass over a row to the next, and those of one thread.
const KEPT_WORDS: usize = 40 << 10;
const KEPT_WORDS_EACH: usize = 96;
/// Each turn over a row that is kept is a copy of the code.
const MOST_TURNS: usize = 8;
const MOST_COPIED_NODES: usize = 6000;
/// Each thread reads the totals of all its crew's warps, with the help of its own warp.
const MOST_WARPS: usize = 64;
/// Folding columns, each crew takes at least so many rows.
const LEAST_ROWS: usize = 8;

/// What stays in registers from one pass over a row to the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    Values,
    /// Each pass computes what it needs from these.
    Loads,
    /// Each pass loads the row again, mostly from a cache.
    Nothing,
}

/// The threads that work on one row.
pub(in super::super) struct Crew {
    /// A power of two.
    pub size: usize,
    pub(super) lanes: Lanes,
    /// The groups of lanes in a row.
    pub(super) steps: usize,
    pub(super) keeps: Kept,
    /// Whether the first pass loads what only later ones need, so that the crew waits for memory once.
    pub(super) loads_early: bool,
    /// The folds of each pass, which need only the results of earlier passes.
    pub(super) passes: Vec<Vec<usize>>,
    /// For each node, whether it changes along a row.
    pub(super) varies: Vec<bool>,
}

impl Crew {
    /// A crew of up to a whole block.
    pub fn new(kernel: &Kernel, rows: &Rows, limits: &Limits) -> Self {
        let combined = axes(kernel, Role::Combined);
        let lanes = widest_lanes(kernel, combined.last().copied());
        let (steps, (passes, varies)) =
            (extent(kernel, &combined) / lanes.count, (passes(kernel, rows), varying_along(kernel)));
        let values: usize = rows.folds.iter().map(|fold| fold.initial.len()).sum();
        let fits_shared = values * limits.threads.div_ceil(limits.warp_width) * 8 <= limits.shared_bytes;
        let most = limits.threads.min(limits.warp_width * if fits_shared { MOST_WARPS } else { 1 });

        let points = kernel.point_count();
        let large = kernel.buffers.iter().filter(|buffer| buffer.length >= points);
        let bytes: usize = large.map(|buffer| buffer.storage.byte_size()).sum();
        let each = if bytes <= LIGHT_BYTES { 2 * USUAL_POINTS } else { USUAL_POINTS };
        let is_busy = points / each >= limits.busy_threads / 4 && rows.columns.is_none();
        let usual = if is_busy { (each / lanes.count).clamp(1, MOST_TURNS / 2) } else { 1 };
        let sizes = (0..=most.ilog2()).map(|power| 1usize << power);
        // Fewer threads than this would not read whole lines of memory.
        let least = steps.next_power_of_two().min(8).min(most);
        let suits = |&size: &usize| size >= least && steps.div_ceil(size) <= (2 * usual).min(MOST_TURNS);
        let waste =
            |&size: &usize| (steps.next_multiple_of(size) * 8 / steps, steps.div_ceil(size).abs_diff(usual));
        let mut size = sizes.filter(suits).min_by_key(waste).unwrap_or(most);
        if rows.columns.is_some() && !limits.may_split {
            size = limits.threads;
        }
        let turns = steps.div_ceil(size);
        let room = KEPT_WORDS_EACH.min(KEPT_WORDS / size) / (turns * lanes.count);
        let loaded =
            loads_along(kernel, &varies).map(|node| words(kernel.body.types[node.index()])).sum::<usize>();
        let is_short =
            turns <= MOST_TURNS && turns * lanes.count * kernel.body.nodes.len() <= MOST_COPIED_NODES;
        let keeps = match kept_words(kernel, rows, &passes, &varies) {
            words if rows.columns.is_some() || turns == 1 || (is_short && words <= room) => Kept::Values,
            _ if is_short && loaded <= room => Kept::Loads,
            _ => Kept::Nothing,
        };
        let loads_early = 2 * loaded <= room;
        Self { size, lanes, steps, keeps, loads_early, passes, varies }
    }

    /// How many crews fold the columns of `rows` rows, in blocks that hold `per_block` of them.
    pub(super) fn column_parts(&self, rows: usize, per_block: usize, limits: &Limits) -> usize {
        (limits.busy_threads / 2 / self.size).min(rows / LEAST_ROWS).max(1).next_multiple_of(per_block)
    }
}

/// The nodes that some folds take.
pub(super) fn elements<'a>(rows: &'a Rows, folds: &'a [usize]) -> impl Iterator<Item = NodeId> + Clone {
    folds.iter().flat_map(|&at| rows.folds[at].elements.iter().copied())
}

/// The nodes that the last pass, which folds no row, needs at each point.
pub(super) fn last_roots<'a>(kernel: &'a Kernel, rows: &'a Rows) -> impl Iterator<Item = NodeId> {
    let columns = rows.columns.iter().flat_map(|columns| columns.fold.elements.iter().copied());
    store_operands(&kernel.stores).chain(columns)
}

/// The loads that change along a row, at positions that are known from the start.
pub(super) fn loads_along(kernel: &Kernel, varies: &[bool]) -> impl Iterator<Item = NodeId> {
    let mut is_late = Vec::new();
    for node in &kernel.body.nodes {
        is_late
            .push(matches!(node, Node::Parameter(_)) || node.operands().iter().any(|it| is_late[it.index()]));
    }
    let nodes = kernel.body.nodes.iter().enumerate();
    let loads = nodes.filter(move |&(at, node)| matches!(node, Node::Load(_)) && varies[at] && !is_late[at]);
    loads.map(|(at, _)| NodeId(at as u32))
}

fn words(ty: Scalar) -> usize {
    (ty.bits() as usize).div_ceil(32)
}

fn passes(kernel: &Kernel, rows: &Rows) -> Vec<Vec<usize>> {
    // For each result, the first pass that may use it.
    let mut ready = vec![0; rows.columns.as_ref().map_or(0, |columns| columns.fold.initial.len())];
    let mut passes: Vec<Vec<usize>> = Vec::new();
    for (at, Fold { elements, .. }) in rows.folds.iter().enumerate() {
        let needed = kernel.body.needed(elements.iter().copied());
        let used = needed.into_iter().filter_map(|node| match kernel.body.nodes[node.index()] {
            Node::Parameter(position) => Some(ready[position]),
            _ => None,
        });
        let pass = used.max().unwrap_or(0);
        passes.resize(passes.len().max(pass + 1), Vec::new());
        passes[pass].push(at);
        ready.extend(elements.iter().map(|_| pass + 1));
    }
    passes
}

/// The most registers, for each point, with values that one pass computes and a later one uses.
fn kept_words(kernel: &Kernel, rows: &Rows, passes: &[Vec<usize>], varies: &[bool]) -> usize {
    let (body, mut is_known) = (&kernel.body, vec![false; varies.len()]);
    let after = |(at, pass): (usize, &Vec<usize>)| {
        body.needed(elements(rows, pass)).into_iter().for_each(|node| is_known[node.index()] = true);
        let later = passes[at + 1..].iter().flat_map(|pass| elements(rows, pass));
        let mut used: Vec<_> = later.chain(last_roots(kernel, rows)).collect();
        let computed = body.needed_beyond(used.clone(), |node| is_known[node.index()]);
        used.extend(computed.into_iter().flat_map(|node| body.nodes[node.index()].operands()));
        used.sort_unstable();
        used.dedup();
        let kept = used.into_iter().filter(|node| is_known[node.index()] && varies[node.index()]);
        let size = |node: NodeId| match (&body.nodes[node.index()], body.types[node.index()]) {
            (Node::Index(_), _) | (_, Scalar::Bool) => 0,
            (_, ty) => words(ty),
        };
        kept.map(size).sum()
    };
    passes.iter().enumerate().map(after).max().unwrap_or(0)
}
