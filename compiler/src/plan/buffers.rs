//! Decides which values share a buffer, and adds the copies that remain.
//!
//! A buffer holds one live value at a time. A region may overwrite only the buffers that it owns, once their
//! values are dead, and must leave its results in given buffers: a loop's carries, a branch's results or the
//! program's.

use ferrule_stablehlo::{Literal, LocationId, OpKind, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::cost;
use crate::fuse::ValueFacts;
use crate::kernel::{Fold, Kernel, Node, store_operands};
use crate::lower::{Body, Control, Kernels, Work};
use crate::{Action, Call, Span, Target, is_foreign};

/// A position in one of [`Planner::buffers`].
#[derive(Clone, Copy)]
pub(super) struct BufferOffset {
    pub buffer: usize,
    pub byte_offset: usize,
}

pub(super) type Step = crate::Step<BufferOffset>;

/// A splat up to this size is stored with the program; a larger one is written when it is needed.
const STORED_SPLAT_BYTES: usize = 4096;
/// How many values to look at for a buffer that the branches of a `case` can update in place.
const ORIGIN_SEARCH: usize = 256;

pub(super) enum Buffer<'a> {
    /// The whole block of a parameter or a result.
    Block {
        block: usize,
        holds_input: bool,
    },
    Constant(&'a Literal),
    Temporary,
    /// The same memory as another buffer.
    Merged(usize),
}

pub(super) struct Planner<'a, 'f> {
    facts: &'f ValueFacts<'a>,
    pub kernels: Kernels,
    /// Each with its size in bytes.
    pub buffers: Vec<(Buffer<'a>, usize)>,
    placements: Vec<Option<usize>>,
    /// The values that each value may be an in-place update of.
    origins: FxHashMap<ValueId, SmallVec<[ValueId; 2]>>,
    /// Whether the target [runs tasks in blocks](Target::runs_tasks_in_blocks).
    has_blocks: bool,
}

/// What is known of the region that is being planned. Times are positions in its work.
struct Progress {
    now: usize,
    steps: Vec<Step>,
    owned: FxHashSet<usize>,
    last_uses: FxHashMap<ValueId, usize>,
    /// When each buffer that the region made was first written.
    births: FxHashMap<usize, usize>,
    /// When each buffer was last used.
    deaths: FxHashMap<usize, usize>,
}

fn start_of(buffer: usize) -> BufferOffset {
    BufferOffset { buffer, byte_offset: 0 }
}

impl<'a, 'f> Planner<'a, 'f> {
    pub fn new(
        facts: &'f ValueFacts<'a>,
        kernels: Kernels,
        origins: FxHashMap<ValueId, SmallVec<[ValueId; 2]>>,
        target: &dyn Target,
    ) -> Self {
        Self {
            facts,
            kernels,
            buffers: Vec::new(),
            placements: vec![None; facts.function.types.len()],
            origins,
            has_blocks: target.runs_tasks_in_blocks(),
        }
    }

    pub fn new_buffer(&mut self, buffer: Buffer<'a>, byte_size: usize) -> usize {
        self.buffers.push((buffer, byte_size));
        self.buffers.len() - 1
    }

    /// Puts a value in a new buffer.
    pub fn bind(&mut self, value: ValueId, buffer: Buffer<'a>) -> usize {
        let id = self.new_buffer(buffer, self.facts.ty(value).byte_size());
        *self.placements[value.index()].insert(id)
    }

    /// The buffer that stands for all that were merged with this one.
    pub fn resolve(&self, mut buffer: usize) -> usize {
        while let (Buffer::Merged(other), _) = self.buffers[buffer] {
            buffer = other;
        }
        buffer
    }

    /// Whether a kernel may write one buffer over another. In a block, the threads that share a fold do not wait for
    /// each other's loads before one of them stores the result.
    pub fn may_share(&self, kernel: &Kernel, read: usize, written: usize) -> bool {
        let is_folded = |fold: &Fold| {
            let roots =
                fold.elements.iter().chain(&fold.initial).copied().chain(store_operands(&kernel.stores));
            let mut nodes = kernel.body.needed(roots).into_iter().map(|id| &kernel.body.nodes[id.index()]);
            nodes.any(|node| matches!(node, Node::Load(access) if access.buffer == read))
        };
        kernel.may_share(read, written) && !(self.has_blocks && kernel.fold().is_some_and(is_folded))
    }

    fn push(&self, progress: &mut Progress, action: Action<BufferOffset>) {
        let work = cost::work(&action, &self.kernels.list);
        progress.steps.push(Step { action, after: SmallVec::new(), work });
    }

    fn temporary(&mut self, progress: &mut Progress, like: ValueId) -> usize {
        let buffer = self.new_buffer(Buffer::Temporary, self.facts.ty(like).byte_size());
        progress.owned.insert(buffer);
        progress.births.insert(buffer, progress.now);
        buffer
    }

    /// The buffer of a value, which is made if this is the first that is heard of it.
    fn buffer(&mut self, progress: &mut Progress, value: ValueId) -> usize {
        let buffer = match (self.placements[value.index()], self.facts.literal(value)) {
            (Some(buffer), _) => buffer,
            (None, Some(literal)) if literal.is_splat() && literal.ty().byte_size() > STORED_SPLAT_BYTES => {
                self.copy_of(progress, value)
            }
            (None, Some(literal)) => self.bind(value, Buffer::Constant(literal)),
            (None, None) => {
                let buffer = self.temporary(progress, value);
                *self.placements[value.index()].insert(buffer)
            }
        };
        progress.deaths.insert(buffer, progress.now);
        buffer
    }

    fn copy(&mut self, progress: &mut Progress, value: ValueId, source: Option<usize>, destination: usize) {
        let ty = self.facts.ty(value);
        let (kernel, places) = match self.facts.literal(value).filter(|literal| literal.is_splat()) {
            _ if ty.byte_size() == 0 => return,
            Some(splat) => (self.kernels.fill(splat), vec![start_of(destination)]),
            None => {
                let source = source.unwrap_or_else(|| self.buffer(progress, value));
                (self.kernels.copy(ty), vec![start_of(destination), start_of(source)])
            }
        };
        self.push(progress, Action::Kernel { kernel, places, location: None });
    }

    fn copy_of(&mut self, progress: &mut Progress, value: ValueId) -> usize {
        let buffer = self.temporary(progress, value);
        self.copy(progress, value, None, buffer);
        buffer
    }

    /// The buffer of a value that the current work is the last to need, if the region may overwrite it.
    fn expiring(&self, progress: &Progress, value: ValueId) -> Option<usize> {
        let buffer = self.placements[value.index()]?;
        (progress.owned.contains(&buffer) && progress.last_uses.get(&value) == Some(&progress.now))
            .then_some(buffer)
    }

    fn settle(&mut self, progress: &mut Progress, value: ValueId, buffer: usize) {
        self.placements[value.index()] = Some(buffer);
        progress.deaths.insert(buffer, progress.now);
    }

    /// Plans a region that must leave its results in `destinations`.
    pub fn region(&mut self, body: &Body, owned: FxHashSet<usize>, destinations: &[usize]) -> Vec<Step> {
        let mut progress = self.run(body, owned);
        self.deliver(&mut progress, body, destinations);
        progress.steps
    }

    fn run(&mut self, body: &Body, owned: FxHashSet<usize>) -> Progress {
        let (steps, mut last_uses, births, deaths): (_, FxHashMap<_, _>, _, _) = Default::default();
        for (time, work) in body.work.iter().enumerate() {
            work.each_value(|value| _ = last_uses.insert(value, time));
        }
        last_uses.extend(body.results.iter().map(|&result| (result, body.work.len())));
        let mut progress = Progress { now: 0, steps, owned, last_uses, births, deaths };
        for work in &body.work {
            work.each_value(|value| {
                progress.deaths.extend(self.placements[value.index()].map(|buffer| (buffer, progress.now)))
            });
            match work {
                Work::Kernel { kernel, values, updates, location } => {
                    self.kernel(&mut progress, *kernel, values, updates, *location)
                }
                Work::Call { call, operands, results, location } => {
                    self.call(&mut progress, call, operands, results, *location)
                }
                Work::While(control) => self.while_loop(&mut progress, control),
                Work::Case(control) => self.case(&mut progress, control),
            }
            progress.now += 1;
        }
        progress
    }

    fn kernel(
        &mut self,
        progress: &mut Progress,
        kernel: Option<usize>,
        values: &[ValueId],
        updates: &[(ValueId, ValueId)],
        location: Option<LocationId>,
    ) {
        for (at, &(old, new)) in updates.iter().enumerate() {
            let position = |value| values.iter().position(|&other| other == value);
            let is_safe = match (kernel, position(old), position(new)) {
                (Some(kernel), Some(read), Some(written)) => {
                    self.may_share(&self.kernels.list[kernel], read, written)
                }
                _ => true,
            };
            // If an array is updated twice, the copies are made before the last update takes it over.
            let is_last = !updates[at + 1..].iter().any(|&(other, _)| other == old);
            let taken = self.expiring(progress, old).filter(|_| is_safe && is_last);
            let buffer = taken.unwrap_or_else(|| self.copy_of(progress, old));
            self.settle(progress, new, buffer);
        }
        if let Some(kernel) = kernel {
            let places = values.iter().map(|&value| start_of(self.buffer(progress, value))).collect();
            self.push(progress, Action::Kernel { kernel, places, location });
        }
    }

    fn call(
        &mut self,
        progress: &mut Progress,
        call: &Call,
        operands: &[(ValueId, usize)],
        results: &[ValueId],
        location: Option<LocationId>,
    ) {
        let mut passed = operands.to_vec();
        if let Call::Op { kind: OpKind::CustomCall(call), .. } = call
            && is_foreign(call)
        {
            for &(result, operand) in &call.aliases {
                let (old, new) = (operands[operand].0, results[result]);
                let is_passed_once = operands.iter().filter(|&&(other, _)| other == old).count() == 1;
                let taken = self.expiring(progress, old).filter(|_| is_passed_once);
                let buffer = taken.unwrap_or_else(|| self.copy_of(progress, old));
                self.settle(progress, new, buffer);
                passed[operand].0 = new;
            }
        }
        let mut span = |value: ValueId, byte_offset| Span {
            place: BufferOffset { buffer: self.buffer(progress, value), byte_offset },
            byte_size: self.facts.ty(value).byte_size() - byte_offset,
        };
        let operands = passed.iter().map(|&(operand, offset)| span(operand, offset)).collect();
        let results = results.iter().map(|&result| span(result, 0)).collect();
        self.push(progress, Action::Call { call: call.clone(), operands, results, location });
    }

    fn while_loop(&mut self, progress: &mut Progress, control: &Control) {
        let (mut taken, first_step) = (FxHashSet::default(), progress.steps.len());
        let carries: Vec<usize> = (control.operands.iter())
            .map(|&operand| {
                let free = self
                    .expiring(progress, operand)
                    .filter(|&buffer| !control.captured.contains(&operand) && taken.insert(buffer));
                free.unwrap_or_else(|| self.copy_of(progress, operand))
            })
            .collect();
        let [condition, body] = [&control.bodies[0], &control.bodies[1]];
        for values in [&condition.parameters, &body.parameters, &control.results] {
            values.iter().zip(&carries).for_each(|(&value, &carry)| self.settle(progress, value, carry));
        }
        let mut test = self.run(condition, FxHashSet::default());
        let predicate = start_of(self.buffer(&mut test, condition.results[0]));
        let body = self.region(body, carries.iter().copied().collect(), &carries);
        let action = match control.trip_count {
            Some(count) if control.is_independent && self.may_be_tasks(&body, &carries[1..]) => {
                // The counter is the first carry, and starts as a constant. Now the engine writes it.
                progress.steps.remove(first_step);
                Action::Parallel { count, counter: start_of(carries[0]), body }
            }
            trip_count => Action::While { condition: test.steps, predicate, body, trip_count },
        };
        self.push(progress, action);
    }

    /// Steps that should only update these buffers in place may have come to need a copy of one, or a call.
    fn may_be_tasks(&self, steps: &[Step], buffers: &[usize]) -> bool {
        let buffers: FxHashSet<_> = buffers.iter().collect();
        let (is_one, mut fails) =
            (|place: &BufferOffset| buffers.contains(&self.resolve(place.buffer)), false);
        Step::walk(steps, &mut |action| match action {
            Action::Kernel { kernel, places, .. } => {
                let kernel = &self.kernels.list[*kernel];
                fails |= places.iter().enumerate().any(|(at, place)| is_one(place) && !kernel.writes(at));
            }
            Action::Call { operands, .. } => {
                fails |= self.has_blocks || operands.iter().any(|span| is_one(&span.place));
            }
            _ => {}
        });
        !fails
    }

    fn case(&mut self, progress: &mut Progress, control: &Control) {
        let selector = start_of(self.buffer(progress, control.operands[0]));
        let owned: FxHashSet<usize> =
            control.captured.iter().filter_map(|&value| self.expiring(progress, value)).collect();
        let mut spare = owned.clone();
        let destinations: Vec<usize> = (control.results.iter())
            .map(|&result| {
                self.inherited(result, &mut spare).unwrap_or_else(|| self.temporary(progress, result))
            })
            .collect();
        let branches =
            control.bodies.iter().map(|body| self.region(body, owned.clone(), &destinations)).collect();
        control
            .results
            .iter()
            .zip(destinations)
            .for_each(|(&result, buffer)| self.settle(progress, result, buffer));
        self.push(progress, Action::Case { selector, branches });
    }

    /// Takes from `spare` the buffer of a value that `result` may be, or be an update of.
    fn inherited(&self, result: ValueId, spare: &mut FxHashSet<usize>) -> Option<usize> {
        let mut pending = vec![result];
        for _ in 0..ORIGIN_SEARCH {
            let value = pending.pop()?;
            match self.placements[value.index()] {
                Some(buffer) if spare.remove(&buffer) => return Some(buffer),
                Some(_) => {}
                None => pending.extend(self.origins.get(&value).into_iter().flatten()),
            }
        }
        None
    }

    /// Gets each result into its destination: by having it computed there, or else by a copy at the end.
    fn deliver(&mut self, progress: &mut Progress, body: &Body, destinations: &[usize]) {
        let held = body.results.iter().filter_map(|result| self.placements[result.index()]);
        progress.deaths.extend(held.map(|buffer| (buffer, progress.now)));
        let mut copies = Vec::new();
        for (&result, &destination) in body.results.iter().zip(destinations) {
            match self.placements[result.index()] {
                Some(buffer) if buffer == destination => {}
                Some(buffer) if self.can_merge(progress, body, buffer, destination) => {
                    self.buffers[buffer].0 = Buffer::Merged(destination)
                }
                source => copies.push((result, source, destination)),
            }
        }
        // The copies happen at once, so a source that one of them overwrites is set aside first.
        let overwritten: FxHashSet<usize> = copies.iter().map(|&(_, _, destination)| destination).collect();
        for (result, source, _) in &mut copies {
            if source.is_some_and(|source| overwritten.contains(&source)) {
                *source = Some(self.copy_of(progress, *result));
            }
        }
        copies
            .into_iter()
            .for_each(|(result, source, destination)| self.copy(progress, result, source, destination));
    }

    /// Whether `destination` is free from the moment that `buffer` is first written.
    fn can_merge(&self, progress: &Progress, body: &Body, buffer: usize, destination: usize) -> bool {
        let (Some(&birth), Buffer::Temporary) = (progress.births.get(&buffer), &self.buffers[buffer].0)
        else {
            return false;
        };
        match (progress.deaths.get(&destination), &body.work[birth]) {
            (None, _) => true,
            (Some(&death), _) if death != birth => death < birth,
            (_, Work::Kernel { kernel: Some(kernel), values, updates, .. }) => {
                let is_in = |value: ValueId, wanted| self.placements[value.index()] == Some(wanted);
                let positions = |wanted| (0..values.len()).filter(move |&at| is_in(values[at], wanted));
                !updates.iter().any(|&(old, new)| is_in(new, buffer) || is_in(old, destination))
                    && positions(destination).all(|read| {
                        positions(buffer)
                            .all(|written| self.may_share(&self.kernels.list[*kernel], read, written))
                    })
            }
            _ => false,
        }
    }
}
