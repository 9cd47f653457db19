//! Matrix products that are written as sums, on a target that is [bound by memory](crate::Target::is_bound_by_memory).
//!
//! Its kernels compute each element of the larger factor once, so quantised weights are never stored wide. Products
//! of one input share a kernel, as those for queries, keys and values do.

use ferrule_stablehlo::{BinaryOp, ElementType, Op, OpKind, ValueId};

use super::uses::{Pattern, Use};
use super::{Fuser, LARGE, ValueFacts};
use crate::classify::{common_narrow_float, is_elementwise, is_within_tf32, moves_elements};
use crate::scalar::TF32_MANTISSA_BITS;

/// The most ops between a product and the value that is stored, or between a factor and its conversion.
const MOST_OPS: usize = 6;
/// Each element computes all the fields of its byte, and picks one.
const MOST_FIELDS: usize = 4;
/// How many of a factor's latest uses to look at, to keep the pass linear.
const RECENT_USES: usize = 4;

impl<'a> ValueFacts<'a> {
    /// The operands of the multiplication that a reduction adds up.
    fn factors(&self, op: &Op) -> Option<[ValueId; 2]> {
        let terms =
            self.definition(*op.operands.first()?).filter(|_| matches!(op.kind, OpKind::Reduce { .. }))?;
        (terms.kind == OpKind::Binary(BinaryOp::Multiply)).then(|| [terms.operands[0], terms.operands[1]])
    }

    /// The array that a factor repeats, or else the factor.
    fn repeated(&self, factor: ValueId) -> ValueId {
        let broadcast = self.definition(factor).filter(|op| matches!(op.kind, OpKind::BroadcastInDim { .. }));
        broadcast.map_or(factor, |op| op.operands[0])
    }

    /// If a reduction is a large product: the factor with fewer elements, and the one with more.
    fn product_factors(&self, op: &Op) -> Option<[ValueId; 2]> {
        let mut factors = self.factors(op).filter(|_| op.results.len() == 1)?;
        factors.sort_by_key(|&factor| self.count(self.repeated(factor)));
        let [fewer, more] = factors.map(|factor| self.count(self.repeated(factor)));
        let (points, results) = (self.count(op.operands[0]), self.count(op.results[0]));
        (more >= LARGE && fewer < points && fewer >= points / results).then_some(factors)
    }

    /// As [`Fold::factors`](crate::kernel::Fold::factors).
    pub fn narrow_factors(&self, op: &Op) -> Option<ElementType> {
        let source = |&value: &ValueId| {
            let widens = |op: &Op| op.kind == OpKind::Convert && self.ty(value).element == ElementType::F32;
            Some(self.definition(value).filter(|op| moves_elements(&op.kind) || widens(op))?.operands[0])
        };
        let narrowest =
            |factor| std::iter::successors(Some(factor), source).take(MOST_OPS).last().unwrap_or(factor);
        let factors = self.factors(op).filter(|_| self.ty(op.results[0]).element == ElementType::F32)?;
        let sources = factors.map(narrowest);
        let rounding = OpKind::ReducePrecision { exponent_bits: 8, mantissa_bits: TF32_MANTISSA_BITS };
        let fits_tf32 = |&value: &ValueId| {
            is_within_tf32(self.ty(value).element)
                || self.definition(value).is_some_and(|op| op.kind == rounding)
        };
        common_narrow_float(sources.map(|value| self.ty(value).element))
            .or_else(|| sources.iter().all(fits_tf32).then_some(ElementType::F32))
    }

    /// The product that `op` finishes, element by element.
    fn finished_product(&self, op: &'a Op, budget: &mut usize) -> Option<&'a Op> {
        if self.product_factors(op).is_some() {
            return Some(op);
        }
        *budget = budget.checked_sub(1)?;
        let passes = op.kind == OpKind::Reshape || is_elementwise(&op.kind, None, self.ty(op.results[0]));
        let mut private = op.operands.iter().filter(|&&operand| passes && self.has_one_use(operand));
        private.find_map(|&operand| self.finished_product(self.definition(operand)?, budget))
    }
}

impl<'a> Fuser<'a, '_> {
    pub(super) fn is_product(&self, op: &Op) -> bool {
        self.target.is_bound_by_memory() && self.facts.product_factors(op).is_some()
    }

    /// Whether a broadcast makes the larger factor of a group's product, whose kernel computes it once for a tile.
    pub(super) fn is_staged(&self, broadcast: &Op, outer: Use) -> bool {
        let is_larger = |op: &&Op| {
            self.facts.product_factors(op).is_some_and(|[_, larger]| larger == broadcast.results[0])
                && self.facts.narrow_factors(op).is_some()
        };
        self.target.is_bound_by_memory()
            && outer.pattern == Pattern::Folded
            && self.groups[outer.group].folds.iter().any(is_larger)
    }

    /// Whether a concatenation joins the fields of packed bytes, for one product that reads each element once.
    pub(super) fn unpacks_weights(&self, op: &Op, uses: &[Use]) -> bool {
        let is_field = |&part: &ValueId| {
            let weight = self.facts.weight(part);
            weight.is_light() && !weight.is_plain() && weight.bytes <= self.facts.count(part)
        };
        let is_for_product = |only: &Use| {
            only.pattern != Pattern::Repeated
                && self.groups[only.group].folds.iter().any(|op| self.is_product(op))
        };
        op.operands.len() <= MOST_FIELDS
            && op.operands.iter().all(is_field)
            && matches!(uses, [only] if is_for_product(only))
    }

    /// A group with a product of the same input as the one that `op` finishes.
    pub(super) fn product_host(&self, op: &'a Op, floor: usize) -> Option<Use> {
        let mut budget = if self.target.is_bound_by_memory() { MOST_OPS } else { return None };
        let product = self.facts.finished_product(op, &mut budget)?;
        let [input, _] = self.facts.product_factors(product)?;
        let mut uses = self.uses[input.index()].iter().rev().take(RECENT_USES);
        let suits = |found: &&Use| {
            found.pattern == Pattern::Folded
                && self.can_host(**found, floor)
                && self.can_join(product, found.group)
        };
        uses.find(suits).map(|found| Use::new(found.group, Pattern::Own))
    }
}
