//! The dimensions along which a loop falls into rows that have nothing to do with each other.
//!
//! Each op joins the dimensions of its arrays that one of its parallel loops runs along. A class of joined dimensions
//! is a batch if every op that meets it runs along it. Values from outside join nothing: each use takes its own slice.

use ferrule_stablehlo::{Function, Intrinsic, Op, OpKind, Region, ValueId};
use num_integer::gcd;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Leaves, is_control, masked};
use crate::classify::is_elementwise;
use crate::effects::is_observable;
use crate::partition::rules::{Role, Rule};
use crate::restructure::cut::Cut;
use crate::simplify::each_use;

/// Each class that is tried costs a walk over the loop.
const TRIED_CLASSES: usize = 4;

/// The parallel loops of an op, each with the most parts that it can have.
type Loops = SmallVec<[(Cut, usize); 3]>;

/// One way to divide a loop.
#[derive(Default)]
pub(super) struct Rows {
    /// Every dimension of the batch has this many equal parts.
    pub units: usize,
    /// The batch's dimension in each of the loop's values that has it.
    pub dimensions: FxHashMap<ValueId, usize>,
    /// How each op that has the batch runs along it, by its first result.
    pub cuts: FxHashMap<ValueId, Cut>,
    /// The results of the loop's own updates of carries that nothing else in it uses, and those carries as parameters.
    /// Tasks can write such a stack where it lies.
    pub stacks: FxHashSet<ValueId>,
    /// The results of the dynamic slices that can take a task's rows straight from an array outside the loop.
    pub outer_reads: FxHashSet<ValueId>,
}

pub(super) fn find(function: &Function, leaves: &Leaves, op: &Op) -> Vec<Rows> {
    let mut classes = Classes::new(function, leaves);
    if classes.add(op).is_none() {
        return Vec::new();
    }
    let dimensions =
        op.results.iter().flat_map(|&carry| (0..function.ty(carry).rank()).map(move |at| (carry, at)));
    let mut seeds: Vec<_> = dimensions.map(|(carry, at)| (function.ty(carry).shape[at], carry, at)).collect();
    seeds.sort_by_key(|&(size, ..)| std::cmp::Reverse(size));
    for node in 0..classes.parents.len() {
        classes.parents[node] = classes.root(node);
    }
    let mut tried = FxHashSet::default();
    let roots = seeds.into_iter().map(|(_, carry, at)| classes.parents[classes.firsts[&carry] + at]);
    let roots = roots.filter(|&root| tried.insert(root)).filter(|root| !classes.is_mixed(*root));
    roots.take(TRIED_CLASSES).filter_map(|root| classes.rows(root, op)).collect()
}

/// A union-find over the dimensions of the values that the loop defines.
struct Classes<'a> {
    function: &'a Function,
    leaves: &'a Leaves,
    /// The node of each value's first dimension.
    firsts: FxHashMap<ValueId, usize>,
    parents: Vec<usize>,
    /// The constants and iotas inside the loop, which count as values from outside.
    sources: FxHashSet<ValueId>,
    /// The nodes that some op does not run along in parallel.
    mixed: Vec<usize>,
    /// Each op but control flow, with its parallel loops and their sizes.
    ops: Vec<(&'a Op, Loops)>,
    /// The loops that go on while any row does.
    masked_loops: Vec<&'a Op>,
}

impl<'a> Classes<'a> {
    fn new(function: &'a Function, leaves: &'a Leaves) -> Self {
        let (firsts, parents, sources, mixed, ops, masked_loops) = Default::default();
        Self { function, leaves, firsts, parents, sources, mixed, ops, masked_loops }
    }

    fn define(&mut self, values: &[ValueId]) {
        for &value in values {
            let first = self.parents.len();
            self.firsts.insert(value, first);
            self.parents.extend(first..first + self.function.ty(value).rank());
        }
    }

    fn root(&mut self, mut node: usize) -> usize {
        while self.parents[node] != node {
            self.parents[node] = self.parents[self.parents[node]];
            node = self.parents[node];
        }
        node
    }

    fn join(&mut self, dimensions: impl IntoIterator<Item = (ValueId, usize)>) {
        let mut common = None;
        for (value, at) in dimensions {
            if let Some(&first) = self.firsts.get(&value) {
                let root = self.root(first + at);
                self.parents[root] = *common.get_or_insert(root);
            }
        }
    }

    fn join_values(&mut self, values: impl Iterator<Item = ValueId> + Clone, like: ValueId) {
        (0..self.function.ty(like).rank()).for_each(|at| self.join(values.clone().map(|value| (value, at))));
    }

    fn is_mixed(&self, root: usize) -> bool {
        self.mixed.iter().any(|&node| self.parents[node] == root)
    }

    /// Gives `None` if the op must run exactly as often as it does.
    fn add(&mut self, op: &'a Op) -> Option<()> {
        if is_control(op) {
            return self.add_control(op);
        }
        // A reducer is copied with what it uses from outside, which must therefore lie outside the loop.
        let inner =
            op.regions.iter().flat_map(|it| it.ops.iter().flat_map(|op| &op.operands).chain(&it.results));
        let captures = { inner }.any(|value| self.firsts.contains_key(value) || self.sources.contains(value));
        if captures || is_observable(&op.kind) || op.results.is_empty() {
            return None;
        }
        if op.operands.is_empty() {
            self.sources.extend(&op.results);
            return Some(());
        }
        let cuts = parallel_loops(self.function, op);
        self.define(&op.results);
        for (cut, _) in &cuts {
            self.join(arrays(op, cut).filter_map(|(value, at)| Some((value, at?))));
        }
        for (array, &value) in op.operands.iter().chain(&op.results).enumerate() {
            let is_parallel = |at: &usize| {
                cuts.iter().any(|(cut, _)| *cut.operands.get(array).unwrap_or(&cut.result) == Some(*at))
            };
            let dimensions = (0..self.function.ty(value).rank()).filter(|at| !is_parallel(at));
            self.mixed.extend(
                self.firsts
                    .get(&value)
                    .into_iter()
                    .flat_map(|first| dimensions.clone().map(move |at| first + at)),
            );
        }
        self.ops.push((op, cuts));
        Some(())
    }

    fn add_control(&mut self, op: &'a Op) -> Option<()> {
        let test = (op.kind == OpKind::While)
            .then(|| masked::any_row_test(self.function, self.leaves, op))
            .flatten();
        self.masked_loops.extend(test.map(|_| op));
        for inner in &op.regions {
            self.define(&inner.parameters);
            for op in &inner.ops {
                match test.is_some_and(|test| std::ptr::eq(test, op)) {
                    true => self.define(&op.results),
                    false => self.add(op)?,
                }
            }
        }
        self.define(&op.results);
        for (at, &result) in op.results.iter().enumerate() {
            if let (OpKind::While, [condition, body]) = (&op.kind, &op.regions[..]) {
                let carry = [
                    result,
                    op.operands[at],
                    condition.parameters[at],
                    body.parameters[at],
                    body.results[at],
                ];
                self.join_values(carry.into_iter(), result);
            } else {
                self.join_values(op.regions.iter().map(|branch| branch.results[at]).chain([result]), result);
            }
        }
        Some(())
    }

    fn rows(&self, root: usize, outer: &Op) -> Option<Rows> {
        let mut rows = Rows::default();
        for (&value, &first) in &self.firsts {
            let shape = &self.function.ty(value).shape;
            for at in (0..shape.len()).filter(|at| self.parents[first + at] == root) {
                rows.dimensions.insert(value, at).is_none().then_some(())?;
                rows.units = gcd(rows.units, shape[at]);
            }
        }
        for (op, cuts) in &self.ops {
            if op.operands.iter().chain(&op.results).any(|value| rows.dimensions.contains_key(value)) {
                let agrees = |(value, at): (ValueId, Option<usize>)| {
                    !self.firsts.contains_key(&value) || rows.dimensions.get(&value).copied() == at
                };
                let (cut, size) = cuts.iter().find(|(cut, _)| arrays(op, cut).all(agrees))?;
                rows.units = gcd(rows.units, *size);
                rows.cuts.insert(op.results[0], cut.clone());
                let is_outer = op.kind == OpKind::DynamicSlice && !self.firsts.contains_key(&op.operands[0]);
                rows.outer_reads
                    .extend((is_outer && has_wide_starts(self.function, op)).then_some(op.results[0]));
            }
        }
        // A task whose rows are all done ends such a loop early, which only a carry without rows could tell.
        for op in &self.masked_loops {
            let has_rows = |value: &ValueId| rows.dimensions.contains_key(value);
            let is_divided = op.regions[0].ops.last()?.operands.iter().any(has_rows);
            (!is_divided || op.results.iter().all(has_rows)).then_some(())?;
        }
        rows.stacks = stacks(self.function, &outer.regions[0], &outer.regions[1], &rows);
        (rows.units > 1).then_some(rows)
    }
}

/// Each operand and result, with the dimension of it that `cut` runs along.
fn arrays<'a>(op: &'a Op, cut: &'a Cut) -> impl Iterator<Item = (ValueId, Option<usize>)> + 'a {
    let results = op.results.iter().map(|&result| (result, cut.result));
    op.operands.iter().copied().zip(cut.operands.iter().copied()).chain(results)
}

/// The loops of an op whose steps are independent and give parts of all its results.
fn parallel_loops(function: &Function, op: &Op) -> Loops {
    let ty = function.ty(op.results[0]);
    let alike = |rank: usize, has_rows: bool| {
        let along = |at| op.operands.iter().map(|_| has_rows.then_some(at)).collect();
        (0..rank).map(|at| (Cut { operands: along(at), result: Some(at) }, ty.shape[at])).collect()
    };
    match &op.kind {
        OpKind::OptimizationBarrier if op.operands.len() == 1 => return alike(ty.rank(), true),
        OpKind::Intrinsic(Intrinsic::Undefined) => return alike(ty.rank(), false),
        OpKind::Intrinsic(Intrinsic::Argsort) => return alike(ty.rank() - 1, true),
        kind if is_elementwise(kind, None, ty) => return alike(ty.rank(), true),
        _ => {}
    }
    let factors = Rule::of(function, op).factors.into_iter();
    let factors =
        factors.filter(|it| it.role == Role::Parallel && it.places.iter().all(|at| at.pre_size == 1));
    let cut = |factor: crate::partition::rules::Factor| {
        let along =
            |array| factor.places.iter().find(|place| place.array == array).map(|place| place.dimension);
        let (count, result) = (op.operands.len(), along(op.operands.len()));
        let is_whole =
            result.is_some() && (count..count + op.results.len()).all(|array| along(array) == result);
        is_whole.then(|| (Cut { operands: (0..count).map(along).collect(), result }, factor.size))
    };
    factors.filter_map(cut).collect()
}

fn stacks(function: &Function, condition: &Region, body: &Region, rows: &Rows) -> FxHashSet<ValueId> {
    let mut use_counts = FxHashMap::<ValueId, usize>::default();
    let mut count = |value| *use_counts.entry(value).or_default() += 1;
    for region in [condition, body] {
        region.ops.iter().for_each(|op| each_use(op, &mut count));
        region.results.iter().copied().for_each(&mut count);
    }
    let updates = body.ops.iter().filter(|op| match op.kind {
        OpKind::DynamicUpdateSlice => has_wide_starts(function, op),
        // It stands between the two copies of a doubled step.
        OpKind::OptimizationBarrier => op.operands.len() == 1,
        _ => false,
    });
    let sources: FxHashMap<_, _> = updates.map(|op| (op.results[0], op.operands[0])).collect();
    let mut stacks = FxHashSet::default();
    for (at, &carry) in body.parameters.iter().enumerate() {
        let versions: Vec<_> =
            std::iter::successors(Some(body.results[at]), |it| sources.get(it).copied()).collect();
        if versions.len() > 1
            && versions.last() == Some(&carry)
            && rows.dimensions.contains_key(&carry)
            && versions.iter().all(|version| use_counts.get(version) == Some(&1))
            && !use_counts.contains_key(&condition.parameters[at])
        {
            stacks.extend(versions);
        }
    }
    stacks
}

/// Whether the starts of a `dynamic_slice` or an update can hold the position of any task's rows.
fn has_wide_starts(function: &Function, op: &Op) -> bool {
    let (array, start) = (function.ty(op.operands[0]), function.ty(op.operands[op.operands.len() - 1]));
    array.rank() > 0 && start.element.bits() >= 32 && array.shape.iter().all(|&size| size < 1 << 30)
}
