//! The ops that may work on partial sums, and so put off adding them up.

use std::ops::Range;

use ferrule_stablehlo::{BinaryOp, Function, Op, OpKind, UnaryOp};

use crate::combiner::monoid;

/// If an op is linear in the operand at `position`, all the operands that must be partial sums along with it.
pub(super) fn linear_operands(function: &Function, op: &Op, position: usize) -> Option<Range<usize>> {
    use OpKind::*;
    let is_inexact = |value| function.ty(value).element.real_part().is_float();
    let together = match &op.kind {
        Binary(BinaryOp::Add | BinaryOp::Subtract) | Pad(_) | Concatenate { .. } => 0..op.operands.len(),
        Unary(UnaryOp::Negate)
        | BroadcastInDim { .. }
        | Reshape
        | Transpose { .. }
        | Reverse { .. }
        | Slice(_)
        | DynamicSlice
        | Gather(_) => 0..1,
        Convert | Binary(BinaryOp::Divide) if is_inexact(op.operands[0]) && is_inexact(op.results[0]) => 0..1,
        Binary(BinaryOp::Multiply) | DotGeneral(_) | Convolution(_) => position..position + 1,
        Reduce { .. } if monoid(&op.regions[0]) == Some(BinaryOp::Add) => 0..2,
        DynamicUpdateSlice => 0..2,
        Select => 1..3,
        _ => return None,
    };
    together.contains(&position).then_some(together)
}
