//! Shorter forms of float ops, for a target with [hardware maths](crate::Target::has_hardware_maths).
//!
//! Arithmetic gives the bits that it gives anywhere. Functions start from the chip's estimates, and keep the accuracy
//! of their type: 3 units in the last place of an `f32`, and one step of a narrower one.

use std::f64::consts::{LN_2, LOG2_E};

use ferrule_stablehlo::ElementType::{self, BF16, F16, F32};
use ferrule_stablehlo::{BinaryOp, UnaryOp};

use super::format;
use super::value::Value;
use crate::kernel::HardwareUnary::{Exp2, Log2, Reciprocal, ReciprocalRoot, Saturate, Tanh};
use crate::kernel::{Binary, HardwareBinary, Scalar, Unary};

/// `(tanh(x) / x - 1) / x²` as a polynomial in `x²`, up to the end below.
const TANH: &[f64] = &[-0.3333328, 0.13331442, -0.053739715, 0.020639084, -0.005704984];
const TANH_END: f64 = 0.625;

/// A function of a real float, before it is rounded to its type.
pub(super) fn unary(op: UnaryOp, ty: ElementType, x: Value) -> Option<Value> {
    if !x.graph.has_hardware_maths() || !matches!(ty, BF16 | F16 | F32) {
        return None;
    }
    Some(match (op, ty) {
        (UnaryOp::Exponential, F32) => exp(x),
        (UnaryOp::Tanh, F32) => tanh(x),
        (_, F32) => return None,
        (UnaryOp::Exponential, _) => narrow_exp2(ty, x, LOG2_E),
        (UnaryOp::Exp2, _) => narrow_exp2(ty, x, 1.0),
        (UnaryOp::ExponentialMinusOne, _) => {
            series_near_zero(x, &[1.0, 1.0 / 2.0, 1.0 / 6.0], (x * LOG2_E).hardware(Exp2) - 1.0)
        }
        (UnaryOp::LogPlusOne, _) => {
            series_near_zero(x, &[1.0, -1.0 / 2.0, 1.0 / 3.0], (x + 1.0).hardware(Log2) * LN_2)
        }
        (UnaryOp::Log, BF16) => x.hardware(Log2) * LN_2,
        (UnaryOp::Logistic, _) => ((x * -LOG2_E).hardware(Exp2) + 1.0).hardware(Reciprocal),
        (UnaryOp::Rsqrt, _) => x.hardware(ReciprocalRoot),
        (UnaryOp::Tanh, _) => x.hardware(Tanh),
        _ => return None,
    })
}

/// Arithmetic on 16-bit floats, already rounded.
pub(super) fn binary<'a>(op: BinaryOp, ty: ElementType, x: Value<'a>, y: Value<'a>) -> Option<Value<'a>> {
    use HardwareBinary::*;
    let op = match (op, ty) {
        _ if !x.graph.has_hardware_maths() => return None,
        (BinaryOp::Add, BF16) => AddBfloats,
        (BinaryOp::Subtract, BF16) => SubtractBfloats,
        (BinaryOp::Multiply, BF16) => MultiplyBfloats,
        (BinaryOp::Divide, BF16) => DivideBfloats,
        (BinaryOp::Add, F16) => AddHalves,
        (BinaryOp::Subtract, F16) => SubtractHalves,
        (BinaryOp::Multiply, F16) => MultiplyHalves,
        _ => return None,
    };
    Some(match ty {
        BF16 => x.binary(Binary::Hardware(op), y),
        _ => format::encode(ty, x)
            .binary(Binary::Hardware(op), format::encode(ty, y))
            .cast(Unary::FromHalf, Scalar::F32),
    })
}

/// `2^(x × factor)`. The estimate has no subnormal results, as `bf16` does, but its square has.
fn narrow_exp2(ty: ElementType, x: Value, factor: f64) -> Value {
    if ty == F16 {
        return (x * factor).hardware(Exp2);
    }
    let root = (x * (factor / 2.0)).hardware(Exp2);
    root * root
}

/// `far`, or `x` times a polynomial where that has cancelled to fewer than 16 bits.
fn series_near_zero<'a>(x: Value<'a>, coefficients: &[f64], far: Value<'a>) -> Value<'a> {
    x.abs().less(1.0 / 32.0).select(x * x.polynomial(coefficients), far)
}

/// `2^n × 2^r`. The whole `n` stays where `2^n` is normal, so it is the rest that overflows or vanishes.
fn exp(x: Value) -> Value {
    const LEAST: f64 = -126.0;
    const SPAN: f64 = 127.0 - LEAST;
    /// A sum with this is a whole number, whose low bits are the exponent field of `2^n`.
    const SHIFTER: f64 = 1.5 * (1 << 23) as f64 + 127.0;
    let shifted = x.fma(LOG2_E / SPAN, -LEAST / SPAN).hardware(Saturate).fma(SPAN, SHIFTER + LEAST);
    let high = f64::from(LOG2_E as f32);
    let rest = x.fma(LOG2_E - high, x.fma(high, x.literal(SHIFTER) - shifted));
    rest.hardware(Exp2) * (shifted.bits() << 23).float()
}

/// `1 - 2 / (e^2x + 1)`, and a polynomial where that would cancel.
fn tanh(x: Value) -> Value {
    let (size, square) = (x.abs(), x * x);
    let far = ((size * (2.0 * LOG2_E)).hardware(Exp2) + 1.0).hardware(Reciprocal).fma(-2.0, 1.0);
    let near = (square * size).fma(square.polynomial(TANH), size);
    size.less(TANH_END).select(near, far).times_sign_of(x)
}
