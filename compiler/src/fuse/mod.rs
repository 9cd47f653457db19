//! Decides which values get memory, and which kernel computes each.
//!
//! One walk from the last op to the first. When an op is reached, all its uses already belong to groups
//! (future kernels), so it can be inlined into them, become one more output of the earliest, or start a
//! group. Work only ever moves later, and never past a use, so the groups stay in a valid order.
//!
//! Groups are made last first, and each new one gets a higher rank, so a higher rank runs earlier; 0 stands for
//! "no step". A `floor` or a `deadline` is the rank of a step that needs a value, or that destroys its source: the
//! group that writes the value must rank above it.
//!
//! Take `e = exp(x)`, `s = sum(e, 1)`, `y = e / s[:, None]`:
//! 1. `y` is a result, so it starts group 0. That reads `e` at its own position, and the broadcast of `s`.
//! 2. The broadcast is inlined. Group 0 now reads each element of `s` many times, so `s` cannot join it.
//! 3. `s` starts group 1, which runs earlier and reads each element of `e` once, as it folds.
//! 4. `e` has two uses and is too costly to repeat. It becomes one more output of group 1, and group 0 loads it.
//!
//! Where the target takes [`rows`], `s` does join group 0, and `e` is never stored.

mod ending;
mod facts;
mod place;
mod product;
mod recompute;
mod rows;
mod sparse;
mod sums_of_products;
mod uses;

use ferrule_stablehlo::{Dimensions, Function, Intrinsic, LocationId, Offsets, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use facts::{ValueFacts, is_cheap};
pub(crate) use product::ProductCall;
pub(crate) use rows::RowWork;
pub(crate) use sparse::{LARGE, SPARSE};
use uses::{Pattern, Use};

use crate::Target;
use crate::classify::{TINY, cumulative, is_elementwise, unpacks};
use crate::simplify::expand::takes_convolution;

/// Something that a kernel writes.
#[derive(Clone, Debug)]
pub(crate) enum Output<'a> {
    /// All of a value.
    Whole(ValueId),
    /// A scalar, in every element of `target`.
    Fill { source: ValueId, target: ValueId },
    /// `source`, at `starts + steps × index` in `target`, where that lies inside.
    Part { source: ValueId, target: ValueId, starts: Offsets, steps: Dimensions },
    /// The update of a `dynamic_update_slice`, in memory that already holds its operand.
    Update(&'a Op),
}

/// How a kernel runs over its outputs.
#[derive(Clone, Debug)]
pub(crate) enum Traversal<'a> {
    /// At one point, which computes every element of some tiny outputs.
    Point,
    /// Over a shape with as many elements as each output; and within that over the group's folds, if any.
    Loop(Dimensions),
    /// Over the input of a running total.
    Scan(&'a Op),
    /// Over the updates of a scatter, into memory that already holds its inputs.
    Scatter(&'a Op),
}

/// The ops of one kernel.
#[derive(Debug)]
pub(crate) struct Group<'a> {
    pub grid: Traversal<'a>,
    /// Last computed first.
    pub outputs: Vec<Output<'a>>,
    /// Reductions, windows or convolutions over one grid, whose results the outputs may use.
    pub folds: Vec<&'a Op>,
    /// Values that are written on their way into the folds.
    pub fold_inputs: Vec<ValueId>,
    /// Given if the kernel works row by row.
    pub rows: Option<RowWork<'a>>,
    /// That of the costliest op, to which a profile gives the kernel's time.
    pub location: Option<LocationId>,
    greatest_cost: usize,
    region: usize,
    /// Steps are made backwards, so a higher rank runs earlier.
    rank: usize,
    /// The number of ops, counting each once for each way in which it is used.
    size: usize,
    /// The same for its longest chain of ops, and for the arrays that its formulas read and write.
    depth: usize,
    array_count: usize,
    /// The points of the grid, and how often it runs in all, if that is known.
    points: usize,
    runs: Option<usize>,
    /// The large values that it has asked for, with how. Only for a target that is bound by memory.
    wanted: Vec<(ValueId, Pattern)>,
}

/// One step of a region.
pub(crate) enum Task<'a> {
    Group(usize),
    Product(Box<ProductCall>),
    Call(&'a Op),
    /// A loop or a branch, with the tasks of each of its regions.
    Control(&'a Op, Vec<Vec<Task<'a>>>),
}

/// Where a kernel gets a value from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    Memory,
    /// Each kernel computes it.
    Inline,
    /// This group computes it, and later ones load it.
    Group(usize),
}

pub(crate) struct Fused<'a> {
    pub facts: ValueFacts<'a>,
    pub placements: Vec<Placement>,
    pub groups: Vec<Group<'a>>,
    pub tasks: Vec<Task<'a>>,
}

pub(crate) fn fuse<'a>(function: &'a Function, target: &dyn Target) -> Fused<'a> {
    let count = function.types.len();
    let mut fuser = Fuser {
        target,
        facts: ValueFacts::new(function, target),
        placements: vec![Placement::Memory; count],
        groups: Vec::new(),
        uses: vec![SmallVec::new(); count],
        needed_in_memory: vec![0; count],
        overwritten: FxHashMap::default(),
        successors: FxHashMap::default(),
        depths: vec![0; count],
        rank: 0,
        current: Current::default(),
    };
    let tasks = fuser.region(&function.body, Some(1));
    Fused { facts: fuser.facts, placements: fuser.placements, groups: fuser.groups, tasks }
}

/// For each value, whether [`fuse`] gives it memory of its own.
pub(crate) fn stored_values(function: &Function, target: &dyn Target) -> Vec<bool> {
    let Fused { facts, placements, groups, .. } = fuse(function, target);
    let mut is_stored: Vec<bool> = placements.iter().map(|&home| home == Placement::Memory).collect();
    for group in &groups {
        let written = group
            .outputs
            .iter()
            .filter_map(|output| if let Output::Whole(value) = output { Some(value) } else { None });
        let of_rows = group.rows.iter().flat_map(RowWork::written);
        written.chain(&group.fold_inputs).chain(of_rows).for_each(|value| is_stored[value.index()] = true);
    }
    for (product, ending) in &facts.endings {
        let passed = ending.absorbed.iter().chain([product]).filter(|&&value| value != ending.result);
        passed.for_each(|value| is_stored[value.index()] = false);
    }
    is_stored
}

struct Fuser<'a, 't> {
    target: &'t dyn Target,
    facts: ValueFacts<'a>,
    placements: Vec<Placement>,
    groups: Vec<Group<'a>>,
    /// How kernels use each value.
    uses: Vec<SmallVec<[Use; 1]>>,
    /// The rank of the earliest step that needs each value in memory, or 0.
    needed_in_memory: Vec<usize>,
    /// The rank of the step that would like to update a value in place.
    overwritten: FxHashMap<ValueId, usize>,
    /// For each carry of a loop, its value in the next step.
    successors: FxHashMap<ValueId, ValueId>,
    /// The longest chain of inlined ops between each value and an output.
    depths: Vec<usize>,
    /// The rank of the newest step.
    rank: usize,
    current: Current<'a>,
}

/// The region that is being walked.
#[derive(Default)]
struct Current<'a> {
    id: usize,
    /// How often it runs in all, if that is known.
    runs: Option<usize>,
    /// Last first.
    tasks: Vec<Task<'a>>,
    /// The earliest group with a [`Traversal::Point`].
    point_group: Option<usize>,
    /// For each number of elements, the earliest group that began as an update of so many.
    update_groups: FxHashMap<usize, usize>,
}

impl<'a> Fuser<'a, '_> {
    fn region(&mut self, region: &'a Region, runs: Option<usize>) -> Vec<Task<'a>> {
        self.rank += 1;
        let outer =
            std::mem::replace(&mut self.current, Current { id: self.rank, runs, ..Current::default() });
        self.need_in_memory(&region.results);
        region.ops.iter().rev().for_each(|op| self.op(op));
        let mut tasks = std::mem::replace(&mut self.current, outer).tasks;
        tasks.reverse();
        tasks
    }

    fn op(&mut self, op: &'a Op) {
        let function = self.facts.function;
        let ty = |value: ValueId| function.ty(value);
        if op.results.first().is_some_and(|&result| self.facts.is_written_by_product(result)) {
            return;
        }
        match &op.kind {
            OpKind::Constant(_) => self.placements[op.results[0].index()] = Placement::Inline,
            OpKind::Reshape | OpKind::OptimizationBarrier => self.alias(op),
            OpKind::Iota { .. }
            | OpKind::BroadcastInDim { .. }
            | OpKind::Transpose { .. }
            | OpKind::Reverse { .. }
            | OpKind::Slice(_)
            | OpKind::DynamicSlice => self.view(op),
            OpKind::Pad(pad) => self.pad(op, pad),
            OpKind::Concatenate { .. } => self.concatenate(op),
            OpKind::BitcastConvert if unpacks(op, function) => self.view(op),
            OpKind::Gather(_) | OpKind::BitcastConvert => self.computation(op),
            OpKind::DynamicUpdateSlice => self.update(op),
            OpKind::Intrinsic(Intrinsic::Undefined) => self.undefined(op),
            OpKind::Scatter(_) => self.scatter(op),
            OpKind::ReduceWindow(window) if cumulative(window, &ty(op.operands[0]).shape).is_some() => {
                self.scan(op)
            }
            OpKind::Reduce { .. } | OpKind::ReduceWindow(_) => self.fold(op),
            OpKind::Convolution(convolution)
                if !takes_convolution(self.target, convolution, ty(op.operands[1]), ty(op.results[0])) =>
            {
                self.fold(op);
            }
            OpKind::DotGeneral(dot) => {
                let call = self.facts.product_call(op, dot, self.target.takes_product_starts());
                let operands: Vec<_> = call.operands.iter().map(|&(operand, _)| operand).collect();
                self.add_task(Task::Product(Box::new(call)));
                self.need_in_memory(&operands);
            }
            OpKind::While | OpKind::Case => self.control(op),
            kind if op.results.len() == 1 && is_elementwise(kind, None, ty(op.results[0])) => {
                self.computation(op)
            }
            _ => {
                self.add_task(Task::Call(op));
                self.need_in_memory(&op.operands);
            }
        }
    }

    fn control(&mut self, op: &'a Op) {
        let trips = if op.kind == OpKind::While { self.facts.trip_count(op) } else { Some(1) };
        let runs = self.current.runs.zip(trips).and_then(|(runs, trips)| runs.checked_mul(trips.max(1)));
        if let (OpKind::While, [_, body]) = (&op.kind, &op.regions[..]) {
            self.successors.extend(body.parameters.iter().copied().zip(body.results.iter().copied()));
        }
        let regions = op.regions.iter().map(|region| self.region(region, runs)).collect();
        self.add_task(Task::Control(op, regions));
        self.need_in_memory(&op.operands);
        // What one branch passes on, another is likely to update.
        let passed_on =
            op.regions.iter().filter(|_| op.kind == OpKind::Case).flat_map(|branch| &branch.results);
        let carried = op.operands.iter().filter(|_| op.kind == OpKind::While);
        carried.chain(passed_on).for_each(|&value| self.overwrite(value));
    }

    fn add_task(&mut self, task: Task<'a>) {
        self.rank += 1;
        self.current.tasks.push(task);
    }

    fn new_group(&mut self, grid: Traversal<'a>, op: &Op) -> usize {
        let id = self.groups.len();
        self.add_task(Task::Group(id));
        if matches!(grid, Traversal::Point) {
            self.current.point_group = Some(id);
        }
        let points = match &grid {
            Traversal::Point => TINY,
            Traversal::Loop(shape) => shape.iter().product(),
            Traversal::Scan(op) => self.facts.count(op.operands[0]),
            Traversal::Scatter(op) => self.facts.count(op.operands[op.operands.len() - 1]),
        };
        self.groups.push(Group {
            grid,
            outputs: Vec::new(),
            folds: Vec::new(),
            fold_inputs: Vec::new(),
            rows: None,
            wanted: Vec::new(),
            location: op.location,
            greatest_cost: 0,
            region: self.current.id,
            rank: self.rank,
            size: 0,
            depth: 0,
            array_count: 0,
            points,
            runs: self.current.runs,
        });
        self.charge(id, op, points);
        id
    }

    /// Notes that a group computes `op` at so many points.
    fn charge(&mut self, group: usize, op: &Op, points: usize) {
        const COSTLY: usize = 8;
        let cost = match op.kind {
            OpKind::Reduce { .. } | OpKind::ReduceWindow(_) | OpKind::Convolution(_) => 2,
            OpKind::Scatter(_) | OpKind::Gather(_) => COSTLY,
            _ if facts::is_cheap(&op.kind) => 1,
            OpKind::Unary(_) | OpKind::Binary(_) | OpKind::CustomCall(_) => COSTLY,
            _ => 0,
        };
        let (group, cost) = (&mut self.groups[group], points.saturating_mul(cost));
        if cost > group.greatest_cost && op.location.is_some() {
            (group.location, group.greatest_cost) = (op.location, cost);
        }
    }

    /// Notes that the newest step needs these values in memory.
    fn need_in_memory(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| self.needed_in_memory[value.index()] = self.rank);
    }

    /// Notes that the newest step would like to take over a value's memory.
    fn overwrite(&mut self, value: ValueId) {
        self.overwritten.insert(self.facts.storage(value), self.rank);
    }
}
