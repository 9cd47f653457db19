//! The elementwise ops. Each computes in a [`Number`] and rounds once, to the result's type.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use num_complex::Complex64;

use super::complex;
use super::float::{Format, round_to_odd};
use super::index::{tabulate, tabulate_from};
use super::number::{Number, low_bits, sign_extend};
use crate::{BinaryOp, Direction, ElementType, Literal, Type, UnaryOp};

/// Applies `function` to the operands' elements at each position.
fn map<const N: usize>(
    operands: [&Literal; N],
    result: &Type,
    function: impl Fn([Number; N]) -> Number,
) -> Literal {
    tabulate_from(&operands, result, |position| {
        function(operands.map(|operand| Number::at(operand, position))).encode(result.element)
    })
}

pub(super) fn unary(op: UnaryOp, operand: &Literal, result: &Type) -> Literal {
    map([operand], result, |[value]| match value {
        Number::Integer(value) => Number::Integer(integer_unary(op, value, result.element.bits())),
        Number::Float(value) => Number::Float(float_unary(op, value)),
        Number::Complex(value) => Number::Complex(complex_unary(op, value)),
    })
}

fn integer_unary(op: UnaryOp, value: i128, width: u32) -> i128 {
    let bits = value as u128 & low_bits(width);
    match op {
        UnaryOp::Abs => value.abs(),
        UnaryOp::CountLeadingZeros => (bits.leading_zeros() + width - 128).into(),
        UnaryOp::Negate => -value,
        UnaryOp::Not => (bits ^ low_bits(width)) as i128,
        UnaryOp::Popcnt => bits.count_ones().into(),
        UnaryOp::Sign => value.signum(),
        _ => unreachable!("{} takes no integers", op.name()),
    }
}

fn float_unary(op: UnaryOp, value: f64) -> f64 {
    match op {
        UnaryOp::Abs => value.abs(),
        UnaryOp::Cbrt => libm::cbrt(value),
        UnaryOp::Ceil => value.ceil(),
        UnaryOp::Cosine => libm::cos(value),
        UnaryOp::Exp2 => libm::exp2(value),
        UnaryOp::Exponential => libm::exp(value),
        UnaryOp::ExponentialMinusOne => libm::expm1(value),
        UnaryOp::Floor => value.floor(),
        UnaryOp::Imag => 0.0,
        UnaryOp::IsFinite => value.is_finite().into(),
        UnaryOp::Log => libm::log(value),
        UnaryOp::Log2 => libm::log2(value),
        UnaryOp::LogPlusOne => libm::log1p(value),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-value)),
        UnaryOp::Negate => -value,
        UnaryOp::Real => value,
        UnaryOp::RoundNearestAfz => value.round(),
        UnaryOp::RoundNearestEven => value.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / value.sqrt(),
        UnaryOp::Sign if value == 0.0 => value,
        UnaryOp::Sign => value.signum(),
        UnaryOp::Sine => libm::sin(value),
        UnaryOp::Sqrt => value.sqrt(),
        UnaryOp::Tan => libm::tan(value),
        UnaryOp::Tanh => libm::tanh(value),
        UnaryOp::CountLeadingZeros | UnaryOp::Not | UnaryOp::Popcnt => {
            unreachable!("{} takes no floats", op.name())
        }
    }
}

fn complex_unary(op: UnaryOp, value: Complex64) -> Complex64 {
    match op {
        UnaryOp::Abs => complex::abs(value).into(),
        UnaryOp::Cbrt => complex::cbrt(value),
        UnaryOp::Cosine => complex::cosine(value),
        UnaryOp::Exp2 => complex::exponential(value * LN_2),
        UnaryOp::Exponential => complex::exponential(value),
        UnaryOp::ExponentialMinusOne => complex::exponential_minus_one(value),
        UnaryOp::Imag => value.im.into(),
        UnaryOp::Log => complex::log(value),
        UnaryOp::Log2 => complex::log(value) / LN_2,
        UnaryOp::LogPlusOne => complex::log_plus_one(value),
        UnaryOp::Logistic => complex::logistic(value),
        UnaryOp::Negate => -value,
        UnaryOp::Real => value.re.into(),
        UnaryOp::Rsqrt => complex::rsqrt(value),
        UnaryOp::Sign => complex::sign(value),
        UnaryOp::Sine => complex::sine(value),
        UnaryOp::Sqrt => complex::sqrt(value),
        UnaryOp::Tan => complex::tan(value),
        UnaryOp::Tanh => complex::tanh(value),
        _ => unreachable!("{} takes no complex numbers", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, lhs: &Literal, rhs: &Literal, result: &Type) -> Literal {
    map([lhs, rhs], result, |[lhs, rhs]| match (op, lhs, rhs) {
        (BinaryOp::Add, ..) => lhs + rhs,
        (BinaryOp::Subtract, ..) => lhs - rhs,
        (BinaryOp::Multiply, ..) => lhs * rhs,
        (BinaryOp::Divide, ..) => lhs / rhs,
        (BinaryOp::Maximum, ..) => extreme(lhs, rhs, Ordering::Greater),
        (BinaryOp::Minimum, ..) => extreme(lhs, rhs, Ordering::Less),
        (_, Number::Integer(lhs), Number::Integer(rhs)) => {
            Number::Integer(integer_binary(op, lhs, rhs, result.element.bits()))
        }
        (BinaryOp::Atan2, Number::Float(lhs), Number::Float(rhs)) => Number::Float(libm::atan2(lhs, rhs)),
        (BinaryOp::Power, Number::Float(lhs), Number::Float(rhs)) => Number::Float(libm::pow(lhs, rhs)),
        (BinaryOp::Remainder, Number::Float(lhs), Number::Float(rhs)) => Number::Float(libm::fmod(lhs, rhs)),
        (BinaryOp::Complex, ..) => Number::Complex(Complex64::new(lhs.real(), rhs.real())),
        (BinaryOp::Atan2, ..) => Number::Complex(complex::arc_tangent(lhs.complex(), rhs.complex())),
        (BinaryOp::Power, ..) => Number::Complex(complex::power(lhs.complex(), rhs.complex())),
        (BinaryOp::Remainder, ..) => {
            let quotient = (lhs / rhs).complex();
            lhs - rhs * Number::Complex(Complex64::new(quotient.re.trunc(), quotient.im.trunc()))
        }
        _ => unreachable!("{} takes only integers", op.name()),
    })
}

fn integer_binary(op: BinaryOp, lhs: i128, rhs: i128, width: u32) -> i128 {
    // An amount is unsigned, and any from the width up shifts every bit out.
    let amount = (rhs as u128).min(width.into()) as u32;
    match op {
        BinaryOp::And => lhs & rhs,
        BinaryOp::Or => lhs | rhs,
        BinaryOp::Xor => lhs ^ rhs,
        BinaryOp::Power => integer_power(lhs, rhs),
        BinaryOp::Remainder => lhs.checked_rem(rhs).unwrap_or(lhs),
        BinaryOp::ShiftLeft => lhs << amount,
        BinaryOp::ShiftRightArithmetic => sign_extend(lhs, width) >> amount,
        BinaryOp::ShiftRightLogical => (lhs & low_bits(width) as i128) >> amount,
        _ => unreachable!("{} takes no integers", op.name()),
    }
}

/// A negative exponent rounds towards zero. One from 64 up overflows unless the base is -1, 0 or 1: an even
/// base then gives 0, and an odd one is raised to the exponent's low six bits, as in XLA.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if (exponent < 0 && base.abs() != 1) || (exponent >= 64 && base % 2 == 0) {
        return 0;
    }
    base.wrapping_pow((exponent & 63) as u32)
}

/// Complex numbers are ordered by their real parts, and then by their imaginary parts.
fn order(lhs: Number, rhs: Number, total_order: bool) -> Option<Ordering> {
    match (lhs, rhs) {
        (Number::Integer(lhs), Number::Integer(rhs)) => Some(lhs.cmp(&rhs)),
        (Number::Float(lhs), Number::Float(rhs)) if total_order => Some(lhs.total_cmp(&rhs)),
        _ => (lhs.real(), lhs.complex().im).partial_cmp(&(rhs.real(), rhs.complex().im)),
    }
}

/// The operand that is further in the `wanted` direction. A real NaN wins, and -0 is less than +0.
fn extreme(lhs: Number, rhs: Number, wanted: Ordering) -> Number {
    match (lhs, rhs) {
        (Number::Float(value), _) if value.is_nan() => lhs,
        (_, Number::Float(value)) if value.is_nan() => rhs,
        _ if order(lhs, rhs, true).is_some_and(|found| found != wanted.reverse()) => lhs,
        _ => rhs,
    }
}

pub(super) fn fma(lhs: &Literal, rhs: &Literal, addend: &Literal, result: &Type) -> Literal {
    map([lhs, rhs, addend], result, |values| match values {
        [Number::Float(lhs), Number::Float(rhs), Number::Float(addend)] => {
            let sum = libm::fma(lhs, rhs, addend);
            if result.element == ElementType::F64 {
                return Number::Float(sum);
            }
            // The product of two narrower floats is exact, so Knuth's two-sum finds what `sum` misses.
            let product = lhs * rhs;
            let share = sum - product;
            Number::Float(round_to_odd(sum, (product - (sum - share)) + (addend - share)))
        }
        [lhs, rhs, addend] => lhs * rhs + addend,
    })
}

pub(super) fn compare(
    direction: Direction,
    total_order: bool,
    lhs: &Literal,
    rhs: &Literal,
    result: &Type,
) -> Literal {
    map([lhs, rhs], result, |[lhs, rhs]| {
        let order = order(lhs, rhs, total_order);
        let holds = match direction {
            Direction::Equal => order.is_some_and(Ordering::is_eq),
            Direction::NotEqual => order.is_none_or(Ordering::is_ne),
            Direction::Less => order.is_some_and(Ordering::is_lt),
            Direction::LessEqual => order.is_some_and(Ordering::is_le),
            Direction::Greater => order.is_some_and(Ordering::is_gt),
            Direction::GreaterEqual => order.is_some_and(Ordering::is_ge),
        };
        Number::Integer(holds.into())
    })
}

pub(super) fn select(predicate: &Literal, on_true: &Literal, on_false: &Literal, result: &Type) -> Literal {
    tabulate_from(&[predicate, on_true, on_false], result, |position| {
        if predicate.bits(position) != 0 { on_true.bits(position) } else { on_false.bits(position) }
    })
}

pub(super) fn clamp(min: &Literal, operand: &Literal, max: &Literal, result: &Type) -> Literal {
    map([min, operand, max], result, |[min, operand, max]| {
        extreme(extreme(operand, min, Ordering::Greater), max, Ordering::Less)
    })
}

pub(super) fn convert(operand: &Literal, element: ElementType) -> Literal {
    if operand.ty().element == element {
        return operand.clone();
    }
    map([operand], &operand.ty().with_element(element), |[value]| value)
}

/// When the widths differ, the first narrow element is the low bits of the wide one.
pub(super) fn bitcast_convert(operand: &Literal, result: &Type) -> Literal {
    let (from, to) = (operand.ty().element.bits() as usize, result.element.bits() as usize);
    if from > to {
        let parts = from / to;
        return tabulate(result, |position| operand.bits(position / parts) >> (position % parts * to));
    }
    let parts = to / from;
    tabulate_from(&[operand], result, |position| {
        (0..parts).map(|part| operand.bits(position * parts + part) << (part * from)).sum()
    })
}

pub(super) fn reduce_precision(
    operand: &Literal,
    exponent_bits: u32,
    mantissa_bits: u32,
    result: &Type,
) -> Literal {
    let format = Format::of(if result.element.bits() < 16 { ElementType::F32 } else { result.element });
    map([operand], result, |[value]| {
        if value.real().is_nan() {
            return value;
        }
        Number::Float(format.decode(format.reduce_precision(
            format.encode(value.real()),
            exponent_bits,
            mantissa_bits,
        )))
    })
}
