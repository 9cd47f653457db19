//! `vmap` turns a `while` into a loop that goes on while any row does, and in which a row that is done keeps its
//! values. Some of the rows may then stop as soon as they are all done.

use ferrule_stablehlo::{BinaryOp, ElementType, Function, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;

use super::Leaves;
use crate::classify::moves_elements;
use crate::combiner::monoid;

/// How many ops a mask may pass through on its way from the test.
const MASK_DEPTH: usize = 8;

/// If the loop is of this kind, the last op of its condition, which asks whether any row goes on.
pub(super) fn any_row_test<'a>(function: &Function, leaves: &Leaves, op: &'a Op) -> Option<&'a Op> {
    let [condition, body] = [&op.regions[0], &op.regions[1]];
    let test = condition.ops.last().filter(|test| {
        matches!(test.kind, OpKind::Reduce { .. })
            && test.results[..] == condition.results
            && function.ty(test.operands[0]).element == ElementType::Bool
            && matches!(monoid(&test.regions[0]), Some(BinaryOp::Or | BinaryOp::Maximum))
            && leaves.literal(test.operands[1]).is_some_and(|initial| initial.bits(0) == 0)
    })?;
    let goes_on = twin(function, condition, body, test.operands[0])?;
    let definitions =
        body.ops.iter().filter(|op| op.results.len() == 1).map(|op| (op.results[0], op)).collect();
    let step = LoopStep { leaves, function, definitions, goes_on };
    body.parameters.iter().zip(&body.results).all(|(&old, &new)| step.keeps(old, new)).then_some(test)
}

/// The value of the body that is computed from the carries as `wanted` is in the condition.
fn twin(function: &Function, condition: &Region, body: &Region, wanted: ValueId) -> Option<ValueId> {
    let mut twins: FxHashMap<_, _> =
        condition.parameters.iter().copied().zip(body.parameters.iter().copied()).collect();
    let mut by_operands = FxHashMap::<_, Vec<&Op>>::default();
    body.ops.iter().for_each(|op| by_operands.entry(&op.operands[..]).or_default().push(op));
    for op in &condition.ops {
        // A value of the condition that has no twin stays as it is, and so matches nothing.
        let operands: Vec<_> =
            op.operands.iter().map(|operand| *twins.get(operand).unwrap_or(operand)).collect();
        let is_same = |other: &&&Op| {
            let types = |op: &Op| op.results.iter().map(|&result| function.ty(result)).collect::<Vec<_>>();
            let mut combiners = op.regions.iter().zip(&other.regions);
            (&other.kind, types(other), other.regions.len()) == (&op.kind, types(op), op.regions.len())
                && !super::is_control(op)
                && combiners.all(|(first, second)| monoid(first).is_some() && monoid(first) == monoid(second))
        };
        if let Some(other) = by_operands.get(&operands[..]).into_iter().flatten().find(is_same) {
            twins.extend(op.results.iter().copied().zip(other.results.iter().copied()));
        }
    }
    twins.get(&wanted).copied()
}

struct LoopStep<'a> {
    function: &'a Function,
    leaves: &'a Leaves,
    definitions: FxHashMap<ValueId, &'a Op>,
    /// For each row, whether it goes on.
    goes_on: ValueId,
}

impl LoopStep<'_> {
    /// Whether `new` is `old` in the rows that are done. It may be a choice, or updates that have been made conditional.
    fn keeps(&self, old: ValueId, mut new: ValueId) -> bool {
        while new != old {
            let Some(op) = self.definitions.get(&new) else { return false };
            new = match (&op.kind, self.when_done(new)) {
                (_, Some(value)) => value,
                (OpKind::DynamicUpdateSlice, _) if self.rewrites_old_elements(op) => op.operands[0],
                (OpKind::Scatter(_), _) if self.points_nowhere(op.operands[1]) => op.operands[0],
                _ => return false,
            };
        }
        true
    }

    /// What a choice gives in the rows that are done.
    fn when_done(&self, choice: ValueId) -> Option<ValueId> {
        let op = self.definitions.get(&choice).filter(|op| op.kind == OpKind::Select)?;
        self.is_false_when_done(op.operands[0]).then_some(op.operands[2])
    }

    /// No op of a loop that is divided moves an element to another row, and these make none up.
    fn is_false_when_done(&self, mask: ValueId) -> bool {
        let source = |mask: &ValueId| {
            Some(self.definitions.get(mask).filter(|op| moves_elements(&op.kind))?.operands[0])
        };
        std::iter::successors(Some(mask), source).take(MASK_DEPTH).any(|mask| mask == self.goes_on)
    }

    fn rewrites_old_elements(&self, update: &Op) -> bool {
        self.when_done(update.operands[1]).and_then(|old| self.definitions.get(&old)).is_some_and(|read| {
            read.kind == OpKind::DynamicSlice
                && (read.operands[0], &read.operands[1..]) == (update.operands[0], &update.operands[2..])
        })
    }

    fn points_nowhere(&self, indices: ValueId) -> bool {
        let literal = self.when_done(indices).and_then(|indices| self.leaves.literal(indices));
        self.function.ty(indices).element_count() > 0
            && literal.is_some_and(|it| it.is_splat() && it.to_i128(0) < 0)
    }
}
