//! Logarithms.
//!
//! Each writes its argument as `2^k (1 + f)`, with a whole `k` and `1 + f` between `√½` and `√2`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::coefficients::{ATANH, ATANH_TAIL, LN_2_PARTS, LOG, TWO_THIRDS_PARTS};
use super::value::{Value, power_of_two};
use super::wide::Wide;
use crate::kernel::Scalar;

/// `k` and `f` for a positive, finite number. Other numbers give finite values that mean nothing.
pub(super) fn split(x: Value) -> (Value, Value) {
    let shift = x.mantissa_bits();
    let is_subnormal = x.less(power_of_two(1 - x.exponent_bias()));
    split_bits(x.bits().replace(is_subnormal, (x * power_of_two(shift)).bits() - (shift << shift)))
}

/// The same from the bits of a normal number, whose exponent field may have gone below zero.
fn split_bits(bits: Value) -> (Value, Value) {
    let (float, shift) = (bits.float(), bits.mantissa_bits());
    let lowest = float.literal(FRAC_1_SQRT_2).bits();
    let (distance, k) = if float.ty() == Scalar::F32 {
        let distance = bits - lowest;
        (distance, distance.shift_right_arithmetic(shift).convert(Scalar::F32))
    } else {
        // Many targets are slow to convert an `I64`, so `k` is made positive and put in the mantissa of 2^52.
        let (offset, shifter) = (1100, float.literal(power_of_two(shift)));
        let distance = bits - (lowest - (offset << shift));
        (distance, ((distance >> shift) | shifter.bits()).float() - (shifter + offset as f64))
    };
    (k, ((distance & ((1 << shift) - 1)) + lowest).float() - 1.0)
}

/// `ln(1 + f)`.
fn log_near_one(f: Value) -> Value {
    if f.ty() == Scalar::F32 {
        return (f * f).fma(f.polynomial(LOG), f);
    }
    // In `f64`, a division is cheaper than the dozen terms that it saves. `2s` equals `f - s f`.
    let s = f / (f + 2.0);
    let square = s * s;
    s.fma(square.fma(square.polynomial(ATANH), -f), f)
}

/// `ordinary` where `x` is positive and finite, and elsewhere what any logarithm of `x` is.
pub(super) fn with_special_cases<'a>(x: Value<'a>, ordinary: Value<'a>) -> Value<'a> {
    let not_positive = x.literal(f64::NAN).replace(x.equal(0.0), f64::NEG_INFINITY);
    x.greater(0.0).select(ordinary.replace(x.equal(f64::INFINITY), x), not_positive)
}

pub(super) fn log(x: Value) -> Value {
    let (k, f) = split(x);
    with_special_cases(x, k.fma(LN_2, log_near_one(f)))
}

pub(super) fn log2(x: Value) -> Value {
    let (k, f) = split(x);
    with_special_cases(x, log_near_one(f).fma(LOG2_E, k))
}

pub(super) fn log1p(x: Value) -> Value {
    let sum = Wide::ordered_sum(x.literal(1.0), x);
    let (k, f) = split_wide(sum);
    // Zeros, whose sign must be kept, and infinity are their own results.
    let result = k.fma(LN_2, log_near_one(f)).replace(x.equal(x + x), x);
    sum.high.greater(0.0).select(result, x.literal(f64::NAN).replace(sum.high.equal(0.0), f64::NEG_INFINITY))
}

/// `k` and `f` for a wide number whose high part is positive and normal.
fn split_wide(x: Wide) -> (Value, Value) {
    let (k, f) = split_bits(x.high.bits());
    (k, f + x.low.scale(-k))
}

/// `ln(x × 2^exponent)`, for an `x` whose high part is not subnormal.
pub(super) fn log_of_wide<'a>(x: Wide<'a>, exponent: Value<'a>) -> Value<'a> {
    let (k, f) = split_wide(x);
    with_special_cases(x.high, (k + exponent).fma(LN_2, log_near_one(f)))
}

/// `ln(2^k (1 + f))` with a dozen more bits than the type has, which is what a power loses at worst.
pub(super) fn wide_log<'a>(k: Value<'a>, f: Value<'a>) -> Wide<'a> {
    // The series of `2 atanh s`, where `s = f / (2 + f)`. Its first two terms are wide.
    let inverse = (f + 2.0).reciprocal();
    let s = f * inverse;
    let s_low = (-s).fma(f, s.fma(-2.0, f)) * inverse;
    let square = Wide::product(s, s);
    let cube = square.times(s);
    let two_thirds = TWO_THIRDS_PARTS.of(f);
    let second = cube.times(two_thirds[0]);
    let first_two = Wide::ordered_sum(s + s, second.high);
    let rest = s_low.fma(square.high.fma(2.0, 2.0), second.low + first_two.low);
    let rest = cube.high.fma(square.high.fma(ATANH_TAIL.at(square.high), two_thirds[1]), rest);

    let ln_2 = LN_2_PARTS.of(f);
    let binades = Wide::product(k, ln_2[0]);
    let sum = Wide::ordered_sum(binades.high, first_two.high);
    Wide::ordered_sum(sum.high, sum.low + k.fma(ln_2[1], binades.low) + rest)
}
