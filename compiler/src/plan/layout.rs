//! Packs buffers into blocks. Temporaries whose lives do not overlap share memory, with each other and with
//! results that are not written yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use super::buffers::{Buffer, BufferOffset, Planner, Step};
use super::{dependences, native, overlap};
use crate::kernel::BlockOffset;
use crate::{Action, Block, BufferId, Span, Target};

/// Smaller buffers are not worth the search for a better place.
const LARGE: usize = 16 << 10;
/// The largest temporary that a loop on a GPU may keep in registers.
const REGISTER_BYTES: usize = 256;
/// How many result blocks a temporary tries, so that the search stays linear.
const TRIED_RESULTS: usize = 32;

/// The first and last step, in program order, during which a buffer must keep its contents.
#[derive(Clone, Copy)]
pub(super) struct Life {
    first: usize,
    pub last: usize,
}

/// Gives the steps with a block for each buffer, and the buffer at each of their places. Adds the blocks of constants
/// and temporaries.
pub(super) fn lay_out(
    planner: &Planner,
    steps: Vec<Step>,
    blocks: &mut Vec<Block>,
    target: &dyn Target,
) -> (Vec<crate::Step>, Vec<BufferId>) {
    let mut steps = relocated(steps, &mut |at| BufferOffset { buffer: planner.resolve(at.buffer), ..at });
    let count = planner.buffers.len();
    let on_chip = target.runs_tasks_in_blocks();
    let native_kernels =
        on_chip.then(|| planner.kernels.list.iter().map(|it| target.fits_native_loop(it)).collect());
    let mut timeline = Timeline { lives: vec![None; count], native_kernels, ..Timeline::default() };
    timeline.walk(&steps);
    let Timeline { mut lives, private_times, .. } = timeline;
    let owners = share_in_place(planner, &steps, &mut lives);
    let loop_around = |life: Life| {
        let next = private_times.partition_point(|times| times.end <= life.first);
        private_times
            .get(next)
            .filter(|times| times.start <= life.first && life.last < times.end)
            .map(|_| next)
    };
    let private_loops: Vec<_> = lives.iter().map(|life| life.and_then(loop_around)).collect();
    if may_overlap(&steps) {
        let changes = |buffer: usize| !matches!(planner.buffers[buffer].0, Buffer::Constant(_));
        let locate = |at: BufferOffset, _| changes(at.buffer).then(|| (owners[at.buffer], 0..1));
        dependences::connect(&mut steps, &planner.kernels.list, &locate);
        // Each task has its own copy of a private buffer, and the threads have other tasks to overlap with.
        let size = |buffer: usize, _| match planner.buffers[buffer] {
            (Buffer::Temporary, size) if owners[buffer] == buffer && private_loops[buffer].is_none() => {
                Some(padded(size))
            }
            _ => None,
        };
        overlap::draw_out_lives(&steps, &owners, size, &mut lives);
    }

    let mut places = vec![BlockOffset { block: 0, byte_offset: 0 }; count];
    let (mut constants, mut constant_bytes) = (Vec::new(), 0usize);
    let (mut temporaries, mut results) = (Vec::new(), Vec::new());
    let mut private = vec![Vec::new(); private_times.len()];
    for (id, (buffer, size)) in planner.buffers.iter().enumerate() {
        let Some(life) = lives[id].filter(|_| owners[id] == id) else { continue };
        match *buffer {
            Buffer::Block { block, holds_input } => {
                places[id].block = block;
                results.extend((!holds_input).then_some((*size, block, life.first)));
            }
            Buffer::Constant(literal) => {
                places[id] = BlockOffset { block: blocks.len(), byte_offset: constant_bytes };
                constants.push((constant_bytes, literal.clone()));
                constant_bytes += padded(*size);
            }
            Buffer::Temporary => {
                // Memory that has one tenant and one type can be a thread's registers.
                let is_sole = on_chip && private_loops[id].is_some() && *size <= REGISTER_BYTES;
                let life = if is_sole { Life { first: 0, last: usize::MAX } } else { life };
                private_loops[id].map_or(&mut temporaries, |at| &mut private[at]).push((id, *size, life))
            }
            Buffer::Merged(_) => {}
        }
    }
    if !constants.is_empty() {
        blocks.push(Block::Constants { byte_size: constant_bytes, values: constants });
    }
    if target.separates_temporaries() {
        for (id, size, _) in temporaries.drain(..) {
            places[id].block = blocks.len();
            blocks.push(Block::Fresh(size));
        }
    }
    borrow_result_blocks(&mut temporaries, results, &mut places);
    let shared = (temporaries, Block::Fresh as fn(usize) -> Block);
    for (temporaries, block) in
        [shared].into_iter().chain(private.into_iter().map(|it| (it, Block::Private as _)))
    {
        if !temporaries.is_empty() {
            let byte_size = pack(temporaries, |id, byte_offset| {
                places[id] = BlockOffset { block: blocks.len(), byte_offset }
            });
            blocks.push(block(byte_size));
        }
    }
    let mut buffers = Vec::new();
    let steps = relocated(steps, &mut |BufferOffset { buffer, byte_offset }| {
        buffers.push(BufferId(buffer as u32));
        let start = places[owners[buffer]];
        BlockOffset { block: start.block, byte_offset: start.byte_offset + byte_offset }
    });
    (steps, buffers)
}

/// Whether some list has two steps that might be worth running side by side.
fn may_overlap(steps: &[Step]) -> bool {
    let mut lasting = steps.iter().filter(|step| !step.is_brief());
    lasting
        .next()
        .is_some_and(|first| lasting.next().is_some() || first.action.regions().any(|it| may_overlap(it)))
}

/// Whole cache lines keep vectors aligned, and threads off each other's lines.
fn padded(byte_size: usize) -> usize {
    byte_size.max(1).next_multiple_of(64)
}

/// Changes each place, in the order of [`Schedule::buffers`](crate::Schedule::buffers).
fn relocated<P>(steps: Vec<Step>, change: &mut impl FnMut(BufferOffset) -> P) -> Vec<crate::Step<P>> {
    let mut action = |action| match action {
        Action::Kernel { kernel, places, location } => {
            Action::Kernel { kernel, places: places.into_iter().map(&mut *change).collect(), location }
        }
        Action::Call { call, operands, results, location } => {
            let mut span = |Span { place, byte_size }| Span { place: change(place), byte_size };
            let [operands, results] =
                [operands, results].map(|spans| spans.into_iter().map(&mut span).collect());
            Action::Call { call, operands, results, location }
        }
        Action::While { condition, predicate, body, trip_count } => {
            let predicate = change(predicate);
            let [condition, body] = [condition, body].map(|steps| relocated(steps, change));
            Action::While { condition, predicate, body, trip_count }
        }
        Action::Case { selector, branches } => Action::Case {
            selector: change(selector),
            branches: branches.into_iter().map(|branch| relocated(branch, change)).collect(),
        },
        Action::Parallel { count, counter, body } => {
            Action::Parallel { count, counter: change(counter), body: relocated(body, change) }
        }
        Action::Native(..) => unreachable!("native loops are gathered last"),
    };
    let step =
        |step: Step| crate::Step { action: action(step.action), after: Default::default(), work: step.work };
    steps.into_iter().map(step).collect()
}

/// Gives the steps even times, in the order of [`Step::walk`]. An odd time lies between two steps.
#[derive(Default)]
struct Timeline {
    lives: Vec<Option<Life>>,
    now: usize,
    /// For each loop around the current step, its time and the older buffers that it uses.
    loops: Vec<(usize, Vec<usize>)>,
    /// The times inside each step whose temporaries are private. They do not nest.
    private_times: Vec<Range<usize>>,
    /// Whether each kernel fits a native loop, where one that starts would have private temporaries.
    native_kernels: Option<Vec<bool>>,
}

impl Timeline {
    fn touch(&mut self, buffer: usize, time: usize) {
        let life = self.lives[buffer].get_or_insert(Life { first: time, last: time });
        life.last = life.last.max(time);
        if let Some((_, used)) = self.loops.iter_mut().find(|(start, _)| life.first <= *start) {
            used.push(buffer);
        }
    }

    /// What a loop found in place must survive until its last step is over.
    fn leave_loop(&mut self) {
        let (_, used) = self.loops.pop().unwrap_or_default();
        used.into_iter().for_each(|buffer| self.touch(buffer, self.now + 1));
    }

    fn walk(&mut self, steps: &[Step]) {
        for step in steps {
            self.now += 2;
            let now = self.now;
            let is_private = matches!(step.action, Action::Parallel { .. })
                || self.native_kernels.as_ref().is_some_and(|fits| native::is_native(&step.action, fits));
            let outside = self.native_kernels.take_if(|_| is_private);
            match &step.action {
                Action::Kernel { places, .. } => {
                    places.iter().for_each(|place| self.touch(place.buffer, now))
                }
                Action::Call { operands, results, .. } => {
                    operands.iter().chain(results).for_each(|span| self.touch(span.place.buffer, now))
                }
                Action::While { condition, predicate, body, .. } => {
                    self.loops.push((now, Vec::new()));
                    self.walk(condition);
                    self.touch(predicate.buffer, self.now + 1);
                    self.walk(body);
                    self.leave_loop();
                }
                Action::Parallel { counter, body, .. } => {
                    self.loops.push((now, Vec::new()));
                    self.touch(counter.buffer, now + 1);
                    self.walk(body);
                    self.leave_loop();
                }
                Action::Case { selector, branches } => {
                    self.touch(selector.buffer, now);
                    branches.iter().for_each(|branch| self.walk(branch));
                }
                Action::Native(..) => unreachable!("native loops are gathered last"),
            }
            if is_private {
                // The result of a branch may be the predicate of a loop around it, which is read right after it.
                let end = self.now + if matches!(step.action, Action::Case { .. }) { 1 } else { 2 };
                self.private_times.push(now + 1..end);
                self.native_kernels = outside;
            }
        }
    }
}

/// Lets kernels write over the temporaries that they are the last to read. Gives each buffer's stand-in.
fn share_in_place(planner: &Planner, steps: &[Step], lives: &mut [Option<Life>]) -> Vec<usize> {
    let mut heirs: Vec<usize> = (0..lives.len()).collect();
    let mut order = Vec::new();
    let mut now = 0;
    Step::walk(steps, &mut |step| {
        now += 2;
        let Action::Kernel { kernel, places, .. } = step else { return };
        let kernel = &planner.kernels.list[*kernel];
        if kernel.axes.is_empty() {
            return;
        }
        for (written, new) in places.iter().map(|place| place.buffer).enumerate() {
            let (buffer, size) = &planner.buffers[new];
            let is_new = matches!(buffer, Buffer::Temporary | Buffer::Block { holds_input: false, .. })
                && lives[new].is_some_and(|life| life.first == now);
            if !is_new || !kernel.writes(written) {
                continue;
            }
            let dying = places.iter().map(|place| place.buffer).find(|&old| {
                matches!(planner.buffers[old], (Buffer::Temporary, old_size) if old_size == *size)
                    && heirs[old] == old
                    && lives[old].is_some_and(|life| life.first < now && life.last == now)
                    && (0..places.len())
                        .all(|read| places[read].buffer != old || planner.may_share(kernel, read, written))
            });
            if let Some(old) = dying {
                heirs[old] = new;
                order.push(old);
                lives[new] =
                    lives[old].zip(lives[new]).map(|(old, new)| Life { first: old.first, last: new.last });
            }
        }
    });
    order.into_iter().rev().for_each(|old| heirs[old] = heirs[heirs[old]]);
    heirs
}

/// Moves large temporaries into the blocks of results that are written only after they have died.
fn borrow_result_blocks(
    temporaries: &mut Vec<(usize, usize, Life)>,
    results: Vec<(usize, usize, usize)>,
    places: &mut [BlockOffset],
) {
    // By size: each block, and the lives of its tenants by their first step.
    let mut hosts: Vec<_> = results
        .into_iter()
        .map(|(size, block, first)| (size, block, BTreeMap::from([(first, usize::MAX)])))
        .collect();
    hosts.sort_by_key(|&(size, ..)| size);
    temporaries.sort_by_key(|&(_, size, _)| Reverse(size));
    temporaries.retain(|&(id, size, life)| {
        let smallest = hosts.partition_point(|&(host_size, ..)| host_size < size);
        let is_free = |tenants: &BTreeMap<usize, usize>| {
            tenants.range(..=life.last).next_back().is_none_or(|(_, &last)| last < life.first)
        };
        let host = hosts[smallest..]
            .iter_mut()
            .take(TRIED_RESULTS)
            .find(|(_, _, tenants)| size >= LARGE && is_free(tenants));
        host.map(|(_, block, tenants)| {
            tenants.insert(life.first, life.last);
            places[id].block = *block;
        })
        .is_none()
    });
}

/// Gives each temporary the smallest gap that is free when it is born. Returns the bytes needed.
fn pack(mut temporaries: Vec<(usize, usize, Life)>, mut assign: impl FnMut(usize, usize)) -> usize {
    temporaries.sort_by_key(|&(_, size, life)| (life.first, Reverse(size)));
    let mut gaps = Gaps::default();
    let mut living = BinaryHeap::new();
    for (id, size, life) in temporaries {
        while let Some(&Reverse((last, offset, size))) = living.peek()
            && last < life.first
        {
            gaps.release(offset, size);
            living.pop();
        }
        let offset = gaps.take(padded(size));
        living.push(Reverse((life.last, offset, padded(size))));
        assign(id, offset);
    }
    gaps.end
}

/// The free ranges below `end`.
#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// The start of the gap that ends at `offset`, which is removed; or else `offset`.
    fn extend_down(&mut self, offset: usize) -> usize {
        let below =
            self.by_offset.range(..offset).next_back().filter(|&(start, size)| start + size == offset);
        below.map(|(&start, _)| start).inspect(|&start| _ = self.remove(start)).unwrap_or(offset)
    }

    fn release(&mut self, offset: usize, size: usize) {
        let end = offset.saturating_add(size).saturating_add(self.remove(offset.saturating_add(size)));
        let start = self.extend_down(offset);
        self.by_offset.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }

    fn take(&mut self, size: usize) -> usize {
        let Some(&(found, offset)) = self.by_size.range((size, 0)..).next() else {
            let offset = self.extend_down(self.end);
            // A sum too large to count is also too large to allocate, so such a program never runs.
            self.end = offset.saturating_add(size).min(isize::MAX as usize);
            return offset;
        };
        self.remove(offset);
        if found > size {
            self.release(offset + size, found - size);
        }
        offset
    }
}
