//! The tasks of a region as kernels and calls over the values that own memory.

use std::sync::Arc;

use ferrule_stablehlo::{Intrinsic, LocationId, Op, OpKind, Region, ValueId};
use ferrule_threads::Threads;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::lower_group;
use crate::fuse::{Fused, Output, Task, Traversal, ValueFacts};
use crate::kernel::Kernel;
use crate::pairs::Pairs;
use crate::restructure::IndependentLoops;
use crate::{Call, Violation};

/// A function as kernels and calls, before any value has memory.
pub(crate) struct Lowered<'a, 'f> {
    pub facts: &'f ValueFacts<'a>,
    pub body: Body,
    pub kernels: Kernels,
    pub origins: Origins,
}

/// The values that each value may be an in-place update of.
type Origins = FxHashMap<ValueId, SmallVec<[ValueId; 2]>>;

/// The distinct kernels of a program.
#[derive(Default)]
pub(crate) struct Kernels {
    pub list: Vec<Arc<Kernel>>,
    positions: FxHashMap<Arc<Kernel>, usize>,
}

impl Kernels {
    pub fn intern(&mut self, kernel: Kernel) -> usize {
        *self.positions.entry(Arc::new(kernel)).or_insert_with_key(|kernel| {
            self.list.push(kernel.clone());
            self.list.len() - 1
        })
    }
}

/// Fewer groups are lowered sooner than another thread wakes.
const SHARED_GROUPS: usize = 24;

pub(crate) fn lower<'a, 'f>(
    fused: &'f Fused<'a>,
    independent: &IndependentLoops,
    pairs: &[Arc<Pairs>],
    threads: &Threads,
) -> Lowered<'a, 'f> {
    let (count, lower) = (fused.groups.len(), |group| lower_group(fused, group));
    let groups =
        if count < SHARED_GROUPS { (0..count).map(lower).collect() } else { threads.map(count, lower) };
    let mut lowerer = Lowerer {
        fused,
        independent,
        pairs,
        groups,
        kernels: Kernels::default(),
        origins: Origins::default(),
    };
    let body = lowerer.body(&fused.facts.function.body, &fused.tasks);
    Lowered { facts: &fused.facts, body, kernels: lowerer.kernels, origins: lowerer.origins }
}

impl Lowered<'_, '_> {
    pub fn verify(&self) -> Result<(), Violation> {
        let mut kernels = self.kernels.list.iter().enumerate();
        kernels.try_for_each(|(at, kernel)| {
            kernel.verify().map_err(|error| error.within(format!("kernel {at}")))
        })
    }
}

pub(crate) enum Work {
    /// `updates` pairs each array that is changed in place with the value that it becomes. There is no
    /// kernel if no element changes.
    Kernel {
        kernel: Option<usize>,
        values: Vec<ValueId>,
        updates: Vec<(ValueId, ValueId)>,
        location: Option<LocationId>,
    },
    /// Each operand comes with the byte offset of its first element.
    Call {
        call: Call,
        operands: Vec<(ValueId, usize)>,
        results: Vec<ValueId>,
        location: Option<LocationId>,
    },
    While(Control),
    Case(Control),
}

pub(crate) struct Control {
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub bodies: Vec<Body>,
    /// The values from outside that the bodies use.
    pub captured: FxHashSet<ValueId>,
    pub trip_count: Option<usize>,
    /// Whether it is a loop whose steps only update different parts of the carries, apart from the first, its counter.
    pub is_independent: bool,
}

pub(crate) struct Body {
    pub parameters: Vec<ValueId>,
    pub work: Vec<Work>,
    pub results: Vec<ValueId>,
}

impl Work {
    /// Calls `visit` on each value that this reads or writes, except the results of control flow and calls.
    pub fn each_value(&self, mut visit: impl FnMut(ValueId)) {
        match self {
            Self::Kernel { values, updates, .. } => {
                values.iter().copied().chain(updates.iter().map(|&(old, _)| old)).for_each(visit)
            }
            Self::Call { operands, .. } => operands.iter().for_each(|&(operand, _)| visit(operand)),
            Self::While(control) | Self::Case(control) => {
                control.operands.iter().chain(&control.captured).copied().for_each(visit)
            }
        }
    }
}

struct Lowerer<'a, 'f> {
    fused: &'f Fused<'a>,
    independent: &'f IndependentLoops,
    pairs: &'f [Arc<Pairs>],
    /// The kernel of each group, until its task comes.
    groups: Vec<Option<(Kernel, Vec<ValueId>)>>,
    kernels: Kernels,
    origins: Origins,
}

impl<'a> Lowerer<'a, '_> {
    fn note_origin(&mut self, value: ValueId, origin: ValueId) {
        self.origins.entry(value).or_default().push(origin);
    }

    fn owners(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|&value| self.fused.facts.storage(value)).collect()
    }

    fn body(&mut self, region: &Region, tasks: &[Task<'a>]) -> Body {
        let work = tasks.iter().map(|task| self.task(task)).collect();
        Body { parameters: region.parameters.clone(), work, results: self.owners(&region.results) }
    }

    fn task(&mut self, task: &Task<'a>) -> Work {
        let facts = &self.fused.facts;
        match task {
            &Task::Group(id) => {
                let group = &self.fused.groups[id];
                let updaters = group
                    .outputs
                    .iter()
                    .filter_map(|output| if let Output::Update(op) = output { Some(*op) } else { None });
                let scatter = if let Traversal::Scatter(op) = group.grid { Some(op) } else { None };
                let pairs = updaters.chain(scatter).flat_map(|op| op.operands.iter().zip(&op.results));
                let updates: Vec<_> = pairs.map(|(&old, &new)| (facts.storage(old), new)).collect();
                updates.iter().for_each(|&(old, new)| self.note_origin(new, old));
                let (kernel, values) = self.groups[id]
                    .take()
                    .map(|(kernel, values)| (self.kernels.intern(kernel), values))
                    .unzip();
                Work::Kernel { kernel, values: values.unwrap_or_default(), updates, location: group.location }
            }
            Task::Product(call) => Work::Call {
                call: Call::Product(call.product.clone()),
                operands: call
                    .operands
                    .iter()
                    .map(|&(value, offset)| {
                        (facts.storage(value), offset * facts.ty(value).element.byte_size())
                    })
                    .collect(),
                results: vec![call.result],
                location: call.location,
            },
            Task::Call(op) => Work::Call {
                call: self.call(op),
                operands: self.owners(&op.operands).into_iter().map(|operand| (operand, 0)).collect(),
                results: op.results.to_vec(),
                location: op.location,
            },
            Task::Control(op, regions) => self.control(op, regions),
        }
    }

    fn call(&self, op: &Op) -> Call {
        let types = |values: &[ValueId]| {
            values.iter().map(|&value| self.fused.facts.ty(value).clone()).collect::<Vec<_>>()
        };
        let (operands, results) = (types(&op.operands), types(&op.results));
        match &op.kind {
            OpKind::Intrinsic(Intrinsic::Argsort) => {
                let last = operands[0].rank() - 1;
                let (length, keep) = (operands[0].shape[last], results[0].shape[last]);
                let keys = operands.iter().map(|key| key.element).collect();
                Call::Argsort { rows: operands[0].element_count() / length, length, keep, keys }
            }
            &OpKind::Intrinsic(Intrinsic::Pairs { number, .. }) => {
                Call::Pairs(self.pairs[number as usize].clone())
            }
            kind => Call::Op { kind: kind.clone(), operands, results },
        }
    }

    fn control(&mut self, op: &Op, regions: &[Vec<Task<'a>>]) -> Work {
        let bodies: Vec<_> =
            op.regions.iter().zip(regions).map(|(region, tasks)| self.body(region, tasks)).collect();
        let mut captured = FxHashSet::default();
        for (body, region) in bodies.iter().zip(&op.regions) {
            body.work.iter().for_each(|work| work.each_value(|value| _ = captured.insert(value)));
            captured.extend(&body.results);
            region
                .ops
                .iter()
                .flat_map(|op| &op.results)
                .chain(&region.parameters)
                .for_each(|value| _ = captured.remove(value));
        }
        let operands = self.owners(&op.operands);
        for (at, &result) in op.results.iter().enumerate() {
            match op.kind {
                OpKind::While => self.note_origin(result, operands[at]),
                _ => bodies.iter().for_each(|body| self.note_origin(result, body.results[at])),
            }
        }
        let trip_count = (op.kind == OpKind::While).then(|| self.fused.facts.trip_count(op)).flatten();
        let is_independent = bodies
            .last()
            .and_then(|body| body.parameters.first())
            .is_some_and(|counter| self.independent.contains(counter));
        let control =
            Control { operands, results: op.results.to_vec(), bodies, captured, trip_count, is_independent };
        if op.kind == OpKind::While { Work::While(control) } else { Work::Case(control) }
    }
}
