//! Conversions between real types. None rounds twice.

use ferrule_stablehlo::{ElementType, Family};

use super::value::{Value, power_of_two};
use super::{format, integer, register_type};
use crate::kernel::{Scalar, Unary};

pub(super) fn convert(from: ElementType, to: ElementType, x: Value) -> Value {
    match (from.family(), to.family()) {
        _ if from == to => x,
        (Family::Bool, _) => {
            let [no, yes] =
                [0, 1].map(|bit| convert(ElementType::U8, to, x.graph.constant(Scalar::I32, bit)));
            x.select(yes, no)
        }
        // This type has no zero, and its least value might be flushed to one.
        (_, Family::Bool) if from == ElementType::F8E8M0FNU => x.graph.constant(Scalar::Bool, 1),
        (Family::Float, Family::Bool) => x.not_equal(0.0),
        (_, Family::Bool) => x.not_equal(0),
        (Family::Float, Family::Float) => float_to_float(from, to, x),
        (Family::Float, _) => float_to_integer(to, x),
        // Eight significant bits hold every byte.
        (_, Family::Float) if from.bits() <= 8 && to.bits() == 16 => x.convert(Scalar::F32),
        (_, Family::Float) => format::round(to, integer_to_float(from, to, x)),
        _ => integer_to_integer(from, to, x),
    }
}

fn integer_to_integer(from: ElementType, to: ElementType, x: Value) -> Value {
    let resized = match (x.ty(), register_type(to)) {
        (Scalar::I32, Scalar::I64) if !integer::is_signed(from) => x.cast(Unary::ZeroExtend, Scalar::I64),
        (_, register) => x.convert(register),
    };
    let keeps_every_value = from.bits() < to.bits() && (integer::is_signed(to) || !integer::is_signed(from));
    if keeps_every_value { resized } else { integer::wrap(to, resized) }
}

fn float_to_float(from: ElementType, to: ElementType, x: Value) -> Value {
    let nearest = x.convert(register_type(to));
    match (from, to) {
        (ElementType::F8E8M0FNU, ElementType::F64) => {
            nearest.replace(x.bits().equal(format::LEAST_POWER_BITS), power_of_two(-127))
        }
        (_, ElementType::F32 | ElementType::F64) => nearest,
        // Either type of 16 bits holds all values of these two.
        (ElementType::F8E4M3FN | ElementType::F8E5M2, ElementType::BF16 | ElementType::F16)
            if x.graph.has_hardware_maths() =>
        {
            x
        }
        (ElementType::F64, _) => {
            let (exact, rounded) = (x.abs(), nearest.convert(Scalar::F64).abs());
            format::round(to, format::round_to_odd(nearest, rounded.greater(exact), rounded.less(exact)))
        }
        _ => format::round(to, x),
    }
}

/// Rounds towards zero and saturates. NaN gives 0.
fn float_to_integer(to: ElementType, x: Value) -> Value {
    let (register, is_signed) = (register_type(to), integer::is_signed(to));
    let value_bits = i64::from(to.bits()) - i64::from(is_signed);
    let (limit, largest) = (power_of_two(value_bits), (u64::MAX >> (64 - value_bits)) as i64);
    let x =
        if is_signed { x.at_least(-limit).replace(x.is_nan(), 0.0) } else { x.greater(0.0).select(x, 0.0) };
    if value_bits == register.bits().into() {
        // The primitive is signed, so the top bit goes round it.
        let has_top_bit = x.greater_equal(limit / 2.0);
        let low = x.replace(has_top_bit, x - limit / 2.0).convert(register);
        low.replace(has_top_bit, low ^ low.sign_bit()).replace(x.greater_equal(limit), largest)
    } else if value_bits <= x.mantissa_bits() {
        x.at_most(limit - 1.0).convert(register)
    } else {
        x.convert(register).replace(x.greater_equal(limit), largest)
    }
}

/// A register that rounds to `to` as `x` does.
fn integer_to_float(from: ElementType, to: ElementType, x: Value) -> Value {
    let register = register_type(to);
    // The other narrow formats have overflowed long before an `F32` has to round.
    let rounds_twice = from.bits() >= 32 && matches!(to, ElementType::BF16 | ElementType::F8E8M0FNU);
    let x = if rounds_twice { round_to_odd(from, x) } else { x };
    match (from, register) {
        (ElementType::U32, Scalar::F64) => x.cast(Unary::ZeroExtend, Scalar::I64).convert(register),
        (ElementType::U32, _) => (x >> 16).convert(register).fma(65536.0, (x & 0xffff).convert(register)),
        (ElementType::U64, _) => {
            // Halve what the signed primitive would read as negative, keeping the lost bit as a tie breaker.
            let has_top_bit = x.less(0);
            let converted = x.replace(has_top_bit, (x >> 1) | (x & 1)).convert(register);
            converted.replace(has_top_bit, converted + converted)
        }
        _ => x.convert(register),
    }
}

/// Rounds an integer to odd, at a precision that an `F32` holds.
fn round_to_odd(ty: ElementType, x: Value) -> Value {
    let size = if integer::is_signed(ty) { x ^ x.shift_right_arithmetic(x.width() - 1) } else { x };
    let dropped = x.literal(-1) >> (size.unary(Unary::LeadingZeros) + 23);
    (x | ((x & dropped) + dropped)) & !dropped
}
