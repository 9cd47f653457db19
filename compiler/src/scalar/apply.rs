//! Any elementwise op, as nodes or on constants.

use ferrule_stablehlo::{BinaryOp, ElementType, Family, Intrinsic, Literal, OpKind, Type};
use smallvec::SmallVec;

use super::value::Graph;
use super::{Element, binary, compare, constant, convert, erf, fma, format, from_bits, power};
use super::{reduce_precision, select, to_bits, unary};
use crate::kernel::Builder;

/// One elementwise op, on operands whose first has type `from`. `is_splat` says which operands are one constant
/// throughout; another may be constant in this kernel, but not in the next that computes the same value.
#[inline(never)]
pub(crate) fn apply(
    builder: &mut Builder,
    kind: &OpKind,
    [from, to]: [ElementType; 2],
    operands: &[Element],
    is_splat: impl Fn(usize) -> bool,
) -> Element {
    let x = operands[0];
    match *kind {
        OpKind::Unary(op) => unary(builder, op, from, x),
        OpKind::Binary(BinaryOp::Power) if from.is_float() => Graph::with(builder, |graph| {
            format::round(from, power::pow(graph.real(x), graph.real(operands[1]), [0, 1].map(is_splat)))
                .into()
        }),
        OpKind::Binary(op) => binary(builder, op, from, x, operands[1]),
        OpKind::Fma => fma(builder, from, x, operands[1], operands[2]),
        OpKind::Compare { direction, total_order } => {
            Element::Real(compare(builder, direction, total_order, from, x, operands[1]))
        }
        OpKind::Select => select(builder, x.parts()[0], operands[1], operands[2]),
        OpKind::Convert => convert(builder, from, to, x),
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => {
            reduce_precision(builder, from, exponent_bits, mantissa_bits, x)
        }
        OpKind::BitcastConvert if from.family() != Family::Complex => {
            let bits = to_bits(builder, from, x.parts()[0]);
            Element::Real(from_bits(builder, to, bits))
        }
        OpKind::Intrinsic(Intrinsic::Erf) => erf(builder, from, x),
        // In a reducer, these stand between arrays of one element.
        OpKind::Reshape | OpKind::OptimizationBarrier | OpKind::BitcastConvert => x,
        _ => unreachable!("{} is not elementwise", kind.name()),
    }
}

/// An elementwise op on constants, with the very bits that a kernel would give. `None` where those depend on the
/// target.
pub(crate) fn fold(
    kind: &OpKind,
    operands: &[&Literal],
    ty: &Type,
    has_hardware_maths: bool,
) -> Option<Literal> {
    let (builder, is_splat) = (&mut Builder::new(has_hardware_maths), |at: usize| operands[at].is_splat());
    let mut bits = |position| {
        let element = |operand: &&Literal| constant(builder, operand.ty().element, operand.bits(position));
        let elements: SmallVec<[Element; 3]> = operands.iter().map(element).collect();
        let result = apply(builder, kind, [operands[0].ty().element, ty.element], &elements, is_splat);
        result.parts().into_iter().rev().try_fold(0, |high: u128, part| {
            let part = to_bits(builder, ty.element, part);
            Some(high << ty.element.real_part().bits() | u128::from(builder.constant_bits(part)?))
        })
    };
    if (0..operands.len()).all(is_splat) {
        return Some(Literal::splat(ty.clone(), bits(0)?));
    }
    let mut bytes = Vec::new();
    for position in 0..ty.element_count() {
        bytes.extend_from_slice(&bits(position)?.to_le_bytes()[..ty.element.byte_size()]);
    }
    Literal::new(ty.clone(), bytes).ok()
}
