//! Which products are left to the target's own kernels, where a library would take them too.

use ferrule_stablehlo::{BinaryOp, ElementType, OpKind, ValueId};

use crate::ProductSize;
use crate::classify::{common_narrow_float, moves_elements};
use crate::simplify::Graph;

/// The most ops between the stored weights and the product.
const DECODING_OPS: usize = 10;

impl Graph<'_> {
    /// The sums are in `f32`. `may_round` is whether the program allows TF32.
    pub(super) fn is_fused_product(
        &self,
        operands: [ValueId; 2],
        size: ProductSize,
        may_round: bool,
    ) -> bool {
        let (elements, mut budget) = (operands.map(|x| self.element(x)), DECODING_OPS);
        let is_quantised = self.is_quantised(operands[usize::from(size.n >= size.m)], &mut budget);
        let suits_tensor_cores = if elements.contains(&ElementType::F32) {
            is_quantised && may_round && self.target.least_tf32_terms().is_some_and(|least| size.k >= least)
        } else {
            elements.iter().any(|element| element.bits() == 16) && common_narrow_float(elements).is_some()
        };
        suits_tensor_cores && self.target.fuses_product(size, is_quantised)
    }

    /// Whether cheap ops make a value from at most a byte for each element, beside smaller arrays such as scales.
    fn is_quantised(&self, value: ValueId, budget: &mut usize) -> bool {
        use BinaryOp::{Add, And, Multiply, ShiftLeft, ShiftRightArithmetic, ShiftRightLogical, Subtract};
        let element = self.element(value);
        if element.bits() <= 8 {
            return element != ElementType::Bool;
        }
        let Some(op) = self.definition(value).filter(|_| *budget > 0) else { return false };
        *budget -= 1;
        let stored_bytes = |x: ValueId| match self.producer(x) {
            Some((OpKind::BroadcastInDim { .. }, source)) => self.ty(source).byte_size(),
            _ if self.splat(x).is_some() => 0,
            _ => self.ty(x).byte_size(),
        };
        let count = self.ty(value).element_count();
        match op.kind {
            OpKind::BroadcastInDim { .. } if stored_bytes(value) <= count => false,
            ref kind if moves_elements(kind) || *kind == OpKind::Convert => {
                self.is_quantised(op.operands[0], budget)
            }
            OpKind::Binary(
                kind @ (Add | Subtract | Multiply | And | ShiftLeft | ShiftRightArithmetic
                | ShiftRightLogical),
            ) => {
                let mut large = op.operands.iter().filter(|&&x| stored_bytes(x) > count).peekable();
                // A shift of a repeated word takes out the elements that are packed in it.
                let unpacks = matches!(kind, ShiftLeft | ShiftRightArithmetic | ShiftRightLogical);
                if large.peek().is_none() { unpacks } else { large.all(|&x| self.is_quantised(x, budget)) }
            }
            _ => false,
        }
    }
}
