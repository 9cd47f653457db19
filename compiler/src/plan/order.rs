//! Orders the work of a region so that few large values are alive at once.
//!
//! In `hs = [tanh(x @ w) for w in ws]`, `sum((h @ v).sum() for h in hs)` the program's order has every `h` alive. Two
//! other orders are tried: the program's, and a depth-first one from the results, each with every step moved up that
//! frees as much as it takes. Here either runs one branch to its end before the next. The program's order stays unless
//! one of them is clearly better, since it tends to suit the cache.

use ferrule_stablehlo::ValueId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dependences::{OUTSIDE_WORLD, Tracker, is_ordered};
use crate::Call;
use crate::fuse::ValueFacts;
use crate::lower::{Body, Kernels, Work};

/// A new order must save this much, and one part in so many.
const LEAST_SAVING: usize = 1 << 20;
const LEAST_SHARE: usize = 8;

/// `heirs` has, for some results, the parameter whose memory each is to take over.
pub(super) fn order_for_memory(
    body: &mut Body,
    heirs: &FxHashMap<ValueId, ValueId>,
    facts: &ValueFacts,
    kernels: &Kernels,
) {
    let mut bytes = 0usize;
    for work in &mut body.work {
        each_access(work, kernels, |value, access| {
            bytes =
                bytes.saturating_add(if access == Access::Write { facts.ty(value).byte_size() } else { 0 })
        });
        let is_loop = matches!(work, Work::While(_));
        if let Work::While(control) | Work::Case(control) = work {
            for inner in &mut control.bodies {
                let carries = inner.results.iter().copied().zip(inner.parameters.iter().copied());
                order_for_memory(inner, &carries.filter(|_| is_loop).collect(), facts, kernels);
            }
        }
    }
    if bytes < 2 * LEAST_SAVING || body.work.len() < 4 {
        return;
    }
    let graph = Graph::new(body, heirs, facts, kernels);
    let given: Vec<_> = (0..body.work.len()).collect();
    let (peak, _) = graph.simulate(&given, false);
    let tries = [given, graph.depth_first()].map(|order| graph.simulate(&order, true));
    let best = tries.into_iter().min_by_key(|&(peak, _)| peak);
    let saving = (LEAST_SAVING as u128).max(peak / LEAST_SHARE as u128);
    if let Some((_, order)) = best.filter(|&(lower, _)| lower + saving <= peak) {
        let mut work: Vec<_> = body.work.drain(..).map(Some).collect();
        body.work.extend(order.into_iter().filter_map(|position| work[position].take()));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    /// A read after which the value's memory is best reused, so that it had better stay the last.
    Consume,
    Write,
}

fn each_access(work: &Work, kernels: &Kernels, mut visit: impl FnMut(ValueId, Access)) {
    let mut all =
        |values: &mut dyn Iterator<Item = &ValueId>, access| values.for_each(|&it| visit(it, access));
    match work {
        Work::Kernel { kernel, values, updates, .. } => {
            let stores = kernel.iter().flat_map(|&kernel| kernels.list[kernel].all_stores());
            all(&mut values.iter(), Access::Read);
            all(&mut updates.iter().map(|(old, _)| old), Access::Consume);
            all(&mut updates.iter().map(|(_, new)| new), Access::Write);
            all(&mut stores.map(|store| &values[store.access.buffer]), Access::Write);
        }
        Work::Call { call, operands, results, .. } => {
            all(&mut operands.iter().map(|(operand, _)| operand), Access::Read);
            if let Call::Op { kind: ferrule_stablehlo::OpKind::CustomCall(call), .. } = call {
                let aliased = call.aliases.iter().filter_map(|&(_, operand)| operands.get(operand));
                all(&mut aliased.map(|(operand, _)| operand), Access::Consume);
            }
            all(&mut results.iter(), Access::Write);
        }
        Work::While(control) | Work::Case(control) => {
            let is_loop = matches!(work, Work::While(_));
            all(&mut control.operands.iter(), Access::Consume);
            all(&mut control.captured.iter(), if is_loop { Access::Read } else { Access::Consume });
            all(&mut control.results.iter(), Access::Write);
        }
    }
}

fn has_order(work: &Work) -> bool {
    match work {
        Work::Kernel { .. } => false,
        Work::Call { call, .. } => is_ordered(call),
        Work::While(control) | Work::Case(control) => {
            control.bodies.iter().flat_map(|it| &it.work).any(has_order)
        }
    }
}

/// The work of a region, and the values that it makes.
struct Graph {
    predecessors: Vec<SmallVec<[usize; 4]>>,
    successors: Vec<SmallVec<[usize; 4]>>,
    /// For each step, the positions in `values` of those that it writes or reads.
    used: Vec<SmallVec<[usize; 4]>>,
    values: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Value {
    bytes: u128,
    /// The number of steps that use it, and one more if it is a result.
    users: usize,
    /// The exclusive or of their positions, which names the last one.
    user_positions: usize,
    is_alive: bool,
}

impl Graph {
    fn new(body: &Body, heirs: &FxHashMap<ValueId, ValueId>, facts: &ValueFacts, kernels: &Kernels) -> Self {
        let (mut tracker, mut numbers) = (Tracker::default(), FxHashMap::default());
        let (predecessors, used, values) = Default::default();
        let mut graph =
            Self { predecessors, successors: vec![SmallVec::new(); body.work.len()], used, values };
        for (position, work) in body.work.iter().enumerate() {
            let mut used = SmallVec::<[usize; 4]>::new();
            each_access(work, kernels, |value, access| {
                tracker.access((value.index(), 0..1), access != Access::Read);
                if access == Access::Write {
                    heirs.get(&value).into_iter().for_each(|old| tracker.access((old.index(), 0..1), true));
                    numbers.entry(value).or_insert_with(|| {
                        let bytes = facts.ty(value).byte_size() as u128;
                        graph.values.push(Value { bytes, users: 0, user_positions: 0, is_alive: false });
                        graph.values.len() - 1
                    });
                }
                used.extend(numbers.get(&value).copied());
            });
            if has_order(work) {
                tracker.access(OUTSIDE_WORLD, true);
            }
            used.sort_unstable();
            used.dedup();
            for &number in &used {
                graph.values[number].users += 1;
                graph.values[number].user_positions ^= position;
            }
            graph.used.push(used);
            graph.predecessors.push(tracker.end_step().map(|earlier| earlier as usize).collect());
            graph.predecessors[position].iter().for_each(|&earlier| graph.successors[earlier].push(position));
        }
        body.results
            .iter()
            .filter_map(|result| numbers.get(result))
            .for_each(|&at| graph.values[at].users += 1);
        graph
    }

    /// Each step just before the first that needs it.
    fn depth_first(&self) -> Vec<usize> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.used.len()]);
        for end in (0..self.used.len()).filter(|&step| self.successors[step].is_empty()) {
            let mut path = vec![(end, self.predecessors[end].iter())];
            while let Some((step, rest)) = path.last_mut() {
                match rest.find(|&&earlier| !std::mem::replace(&mut is_seen[earlier], true)) {
                    Some(&earlier) => path.push((earlier, self.predecessors[earlier].iter())),
                    None => {
                        order.push(*step);
                        path.pop();
                    }
                }
            }
        }
        order
    }

    /// The most bytes alive at once, and the order. If `is_eager`, a step runs as soon as it takes no more than it frees.
    fn simulate(&self, wanted: &[usize], is_eager: bool) -> (u128, Vec<usize>) {
        const DONE: usize = usize::MAX;
        let mut waits: Vec<_> = self.predecessors.iter().map(SmallVec::len).collect();
        let (mut values, mut order) = (self.values.clone(), Vec::with_capacity(wanted.len()));
        let (mut alive, mut peak, mut candidates) = (0, 0, Vec::new());
        let balance = |values: &[Value], step: usize| {
            let used = self.used[step].iter().map(|&number| values[number]);
            let taken: u128 = used.clone().filter(|value| !value.is_alive).map(|value| value.bytes).sum();
            (taken, used.filter(|value| value.users == 1).map(|value| value.bytes).sum::<u128>())
        };
        for &next in wanted {
            candidates.push(next);
            while let Some(step) = candidates.pop() {
                if waits.get(step) != Some(&0) {
                    continue;
                }
                let (taken, freed) = balance(&values, step);
                if step != next && taken > freed {
                    continue;
                }
                peak = peak.max(alive + taken);
                (alive, waits[step]) = (alive + taken - freed, DONE);
                order.push(step);
                for &number in &self.used[step] {
                    let value = &mut values[number];
                    (value.users, value.is_alive) = (value.users - 1, true);
                    value.user_positions ^= step;
                    candidates.extend((is_eager && value.users == 1).then_some(value.user_positions));
                }
                for &later in self.successors[step].iter().rev() {
                    waits[later] -= 1;
                    candidates.extend((is_eager && waits[later] == 0).then_some(later));
                }
            }
        }
        (peak, order)
    }
}
