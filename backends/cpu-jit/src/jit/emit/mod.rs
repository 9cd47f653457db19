//! Turns a kernel and its [`LoopPlan`] into vector operations.
//!
//! Each loop narrows the [`Interval`] of its axis. Inside the last loop, what is left of the spans is cut into
//! [`Patch`]es of one vector each, and the nodes are emitted for those. Tails and borders are just more
//! pieces of a loop, with shorter spans, so their masks are constants.
//!
//! Take a map over 1,003 floats, with 8 lanes and 4 vectors to a step. The loop has two pieces. The first is 31 steps
//! with a span of 32, each cut into four full patches. The second is one step with a span of 11: one full patch, and
//! one of 3 lanes whose accesses are masked.

mod access;
mod fold;
mod guards;
mod merge;
mod nibbles;
mod nodes;
mod owned;
mod packed;
mod recent;
mod scan;
mod scatter;
mod segments;
mod shuffled;
mod sweep;
mod value;

use ferrule_compiler::kernel::{BlockOffset, Form, Kernel, NodeId, Role};
use smallvec::{SmallVec, smallvec};

use super::cost::Shape;
use super::facts::NodeFacts;
use super::plan::{Loop, LoopPlan, Piece};
use super::x86::{Address, Bound, Emitter, MAX_LANES, Register, Test};
use fold::Running;
pub use recent::{Extent, Recent};
use segments::Progress;
pub use segments::ScanPass;
use sweep::Sweep;
use value::KnownMask;
pub use value::Value;

/// A kernel with this many nodes × points may take a good part of a second, even in one of its parts. Its loops over
/// this many points ask at each step whether the run is cancelled.
const POLLING_WORK: usize = 1 << 30;
const POLLING_POINTS: usize = 1 << 18;

/// Where a kernel's buffers are.
pub enum Buffers<'a> {
    /// In an array of pointers. Those with these numbers are aligned to 64 bytes, and are not worth caching.
    Listed(Register, &'a [usize]),
    /// At places in the blocks that an array of pointers lists.
    Placed(Register, &'a [BlockOffset], &'a mut Recent),
}

/// The part of an axis that the code being emitted covers: `length` points from `offset + Σ counters`.
#[derive(Clone)]
struct Interval {
    counters: SmallVec<[Register; 2]>,
    /// The most that the counters add up to.
    slack: usize,
    offset: usize,
    length: usize,
}

/// The points of one vector.
#[derive(Clone)]
struct Patch {
    /// Where the first lane is in each axis's span.
    offsets: SmallVec<[usize; 4]>,
    shape: Shape,
}

/// The positions that a loop runs over, in about `count` steps of its piece.
#[derive(Clone, Copy)]
struct Steps {
    start: Register,
    end: Bound,
    count: usize,
}

/// Which of a plan's lists of loops.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Outer,
    Batch,
    Sweep,
    Inner,
}

struct Lowering<'a> {
    out: &'a mut Emitter,
    kernel: &'a Kernel,
    facts: &'a NodeFacts,
    plan: &'a LoopPlan,
    buffers: Buffers<'a>,
    /// An array of pairs: the address of the flag that cancels the run, twice; and then the first step and the end of
    /// each shared loop.
    bounds: Register,
    spans: SmallVec<[Interval; 4]>,
    /// The lanes of values that are known now.
    tables: Vec<[u64; MAX_LANES]>,
    /// The latest `Bool` vectors that are known to be a known mask's value.
    gates: Vec<(Register, KnownMask)>,
    /// Nodes of the kernel's body whose values are at hand.
    given: Vec<(NodeId, Value)>,
    /// The vectors that were found in tables, by their registers' numbers.
    look_ups: rustc_hash::FxHashMap<usize, nibbles::LookUp>,
    running: Running,
    sweep: Option<Sweep>,
    pass: Option<ScanPass>,
    progress: Option<Progress>,
}

/// How threads can share a kernel.
pub struct Sharing {
    /// The number of steps in each loop that takes its bounds from the caller. A part is a run of their product.
    pub step_counts: SmallVec<[usize; 2]>,
    /// Whether a call gains from having many parts: the last loop is that of a sweep, or each call of a scatter reads
    /// all the indices, or each call of a scan all the earlier totals.
    pub wants_long_runs: bool,
    /// For a scan that can also run in two passes: the bytes of scratch memory that those take as one more buffer.
    pub totals_bytes: Option<usize>,
}

/// Emits a kernel. For one in a program, `bounds` is `None`.
pub fn lower(out: &mut Emitter, kernel: &Kernel, buffers: Buffers, bounds: Option<Register>) -> Sharing {
    lower_pass(out, kernel, buffers, bounds, None)
}

/// The same, or one pass of a scan that has [`Sharing::totals_bytes`].
pub fn lower_pass(
    out: &mut Emitter,
    kernel: &Kernel,
    buffers: Buffers,
    bounds: Option<Register>,
    pass: Option<ScanPass>,
) -> Sharing {
    let facts = &NodeFacts::new(kernel);
    let plan = LoopPlan::new(kernel, facts, out, bounds.is_none());
    let plan = &if pass.is_some() { plan.in_passes() } else { plan };
    let whole = |length| Interval { counters: SmallVec::new(), slack: 0, offset: 0, length };
    let spans = kernel.axes.iter().map(|axis| whole(axis.extent)).collect();
    let (bounds, buffers) = (bounds.unwrap_or(Register::NONE), buffers);
    let (tables, gates, given, look_ups, running, sweep, progress) = Default::default();
    out.freshly(|out| {
        Lowering {
            out,
            kernel,
            facts,
            plan,
            buffers,
            bounds,
            spans,
            tables,
            gates,
            given,
            look_ups,
            running,
            sweep,
            pass,
            progress,
        }
        .nest(Stage::Outer, 0)
    });
    let steps = plan.outer.iter().map(|outer| outer.step_count(kernel.axes[outer.axis].extent));
    let ranges = plan.ownership.as_ref().map(|ownership| ownership.range_count);
    let last = ranges.or(pass.and(plan.segments).map(|segments| segments.count));
    Sharing {
        step_counts: steps.clone().take(plan.shared).chain(last).collect(),
        wants_long_runs: (!plan.sweep.is_empty() && plan.shared == plan.outer.len()) || last.is_some(),
        totals_bytes: plan.segments.map(|it| steps.product::<usize>() * it.count * it.total_bytes),
    }
}

/// The address of a place in the blocks that an array of pointers lists.
pub fn place_address(out: &mut Emitter, blocks: Register, place: BlockOffset) -> Address {
    let block = out.element(blocks, place.block);
    out.displaced(Address::new(block, 0), place.byte_offset as i64)
}

impl<'a> Lowering<'a> {
    fn buffer_address(&mut self, buffer: usize) -> Address {
        match self.buffers {
            Buffers::Listed(array, _) => Address::new(self.out.element(array, buffer), 0),
            Buffers::Placed(blocks, places, _) => place_address(self.out, blocks, places[buffer]),
        }
    }

    fn loops(&self, stage: Stage) -> &'a [Loop] {
        match stage {
            Stage::Outer => &self.plan.outer,
            Stage::Batch => self.plan.batch.as_slice(),
            Stage::Sweep => &self.plan.sweep,
            Stage::Inner => &self.plan.inner,
        }
    }

    /// Emits a stage's loops from `level` on, and what is inside them.
    fn nest(&mut self, stage: Stage, level: usize) {
        let Some(current) = self.loops(stage).get(level) else { return self.innermost(stage) };
        if !self.plan.sweep.is_empty() && self.sweep.is_none() && level + 1 == self.plan.outer.len() {
            return self.sweep_columns();
        }
        match &self.plan.ownership {
            Some(ownership) if ownership.axis == current.axis => self.share_scatter(ownership, level),
            _ => self.nest_loop(stage, level),
        }
    }

    /// The first step and the end that the caller gives for a shared loop.
    fn share_bounds(&mut self, level: usize) -> [Register; 2] {
        [0, 1].map(|side| self.out.element(self.bounds, 2 * (level + 1) + side))
    }

    /// Emits one loop, piece by piece, and what is inside it.
    fn nest_loop(&mut self, stage: Stage, level: usize) {
        let current = &self.loops(stage)[level];
        let whole = self.spans[current.axis].clone();
        let is_shared = stage == Stage::Outer && level < self.plan.shared;
        let mut first_step = 0;
        for piece in current.pieces(whole.length) {
            self.spans[current.axis] =
                Interval { offset: whole.offset + piece.start, length: piece.step, ..whole.clone() };
            if is_shared {
                self.shared_piece(level, piece, first_step, piece.count * piece.step == whole.length);
            } else if piece.count == 1 {
                self.nest(stage, level + 1);
            } else {
                let blocks =
                    &current.blocks[..current.blocks.partition_point(|&length| length < piece.count)];
                let (start, end) = (self.out.integer(0), Bound::Constant((piece.count * piece.step) as i64));
                self.repeat(stage, level, piece, blocks, Steps { start, end, count: piece.count });
            }
            first_step += piece.count;
        }
        self.spans[current.axis] = whole;
    }

    /// Emits those steps of a piece that lie within the caller's bounds.
    fn shared_piece(&mut self, level: usize, piece: Piece, first_step: usize, is_only: bool) {
        let [start, end] = self.share_bounds(level).map(|bound| {
            let relative = self.out.add(bound, -(first_step as i64));
            let steps = if is_only { relative } else { self.out.clamp(relative, piece.count as i64) };
            self.out.multiply(steps, piece.step as i64)
        });
        let region = self.out.begin_unless(&[Test::NotLess(start, Bound::Register(end))]);
        match piece.count {
            1 => self.nest(Stage::Outer, level + 1),
            count => self.repeat(
                Stage::Outer,
                level,
                piece,
                &[],
                Steps { start, end: Bound::Register(end), count },
            ),
        }
        self.out.end_unless(region);
    }

    /// In a long loop of a huge kernel, gives up if the run has been cancelled. The spans are those of one step.
    fn poll_if_long(&mut self, steps: usize) {
        let points = self.spans.iter().fold(steps, |points, span| points.saturating_mul(span.length));
        let work = self.kernel.point_count().saturating_mul(self.kernel.body.nodes.len());
        if self.bounds != Register::NONE && work >= POLLING_WORK && points >= POLLING_POINTS {
            let flag = self.out.element(self.bounds, 0);
            let flag = self.out.byte(Address::new(flag, 0));
            let region = self.out.begin_unless(&[Test::Equal(flag, Bound::Constant(0))]);
            self.out.abandon();
            self.out.end_unless(region);
        }
    }

    /// Emits a loop over some steps of a piece, or over the longest of `blocks` with the others inside it.
    fn repeat(&mut self, stage: Stage, level: usize, piece: Piece, blocks: &[usize], steps: Steps) {
        let carries = stage == Stage::Inner;
        if carries {
            self.commit_running();
        }
        let length = blocks.last().copied().unwrap_or(1);
        let stride = (length * piece.step) as i64;
        let counter = self.out.variable(steps.start);
        let region = self.out.begin_loop(steps.count.div_ceil(length));
        let position = self.out.read(counter);
        if carries {
            self.reread_running();
        }
        if let [shorter @ .., _] = blocks {
            let end = self.out.add(position, stride);
            let end = Bound::Register(self.out.clamp(end, (piece.count * piece.step) as i64));
            let block = |lowering: &mut Self| {
                lowering.repeat(stage, level, piece, shorter, Steps { start: position, end, count: length })
            };
            match self.pass.and(self.plan.segments).filter(|segments| segments.length == length) {
                Some(segments) => self.fold_block(|lowering| lowering.segment(segments, block)),
                None if stage == Stage::Sweep => self.sweep_block(block),
                None => self.fold_block(block),
            }
        } else {
            let axis = self.loops(stage)[level].axis;
            self.spans[axis].counters.push(position);
            self.spans[axis].slack += (piece.count - 1) * piece.step;
            self.nest(stage, level + 1);
            self.spans[axis].counters.pop();
        }
        if carries {
            self.commit_running();
        }
        self.poll_if_long(steps.count);
        let next = self.out.advance(counter, stride);
        self.out.repeat_while(Test::Less(next, steps.end), region);
        if carries {
            self.reread_running();
        }
    }

    fn innermost(&mut self, stage: Stage) {
        match (stage, &self.kernel.form) {
            (Stage::Sweep, _) => self.nest(Stage::Outer, self.plan.outer.len() - 1),
            (Stage::Outer, Form::Reduce { .. } | Form::Scan(_)) => {
                match (self.sweep, self.pass.and(self.plan.segments)) {
                    (Some(sweep), _) => self.sweep_step(sweep),
                    (_, Some(segments)) => self.row_in_segments(segments, Self::fold_rows),
                    (None, None) => self.fold_rows(),
                }
            }
            (Stage::Batch, _) => self.fold_batched_rows(),
            (Stage::Inner, _) => self.fold_points(),
            (Stage::Outer, Form::Rows(_)) => unreachable!("the CPU takes no rows"),
            (Stage::Outer, Form::Map) if self.plan.is_shuffled => self.shuffle_block(),
            (Stage::Outer, Form::Map | Form::Scatter(_)) => {
                let mut patches = self.patches(&[Role::Parallel, Role::Combined]);
                if let Some(packing) = &self.plan.packing {
                    patches = self.pack_patches(packing, patches);
                }
                for patches in patches.chunks(self.plan.interleave) {
                    let values = self.evaluate_points(patches);
                    match &self.kernel.form {
                        Form::Scatter(combiner) => self.scatter(&values, combiner),
                        _ => self.store_all(&values, &self.kernel.stores),
                    }
                }
            }
        }
    }

    /// The patch that starts at these offsets.
    fn patch(&self, offsets: SmallVec<[usize; 4]>) -> Patch {
        let mut shape = self.plan.shape;
        if let Some(axis) = shape.axis {
            shape.count = shape.count.min(self.spans[axis].length - offsets[axis]);
        }
        Patch { offsets, shape }
    }

    /// The patches that cover the spans of the axes with these roles, in row-major order.
    fn patches(&self, roles: &[Role]) -> Vec<Patch> {
        let mut patches = Vec::new();
        let mut offsets: SmallVec<[usize; 4]> = smallvec![0; self.spans.len()];
        loop {
            patches.push(self.patch(offsets.clone()));
            let mut axes =
                (0..offsets.len()).rev().filter(|&axis| roles.contains(&self.kernel.axes[axis].role));
            let advanced = axes.any(|axis| {
                let next = offsets[axis] + self.plan.shape.reach(axis);
                offsets[axis] = if next < self.spans[axis].length { next } else { 0 };
                offsets[axis] != 0
            });
            if !advanced {
                return patches;
            }
        }
    }
}
