//! The exponential function, and those that are built on it.
//!
//! Each writes its argument as `n ln 2 + r` with a whole `n` and a small `r`, evaluates a polynomial in `r`,
//! and scales by `2^n`. The argument is clamped first, to where the result has stopped changing. A NaN passes
//! through the clamp and every step after it.
//!
//! `a.fma(b, 0.0)` is a product whose zero is always positive. It is what lets -0 give -0 at no cost.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{ERF, EXP, EXP2, EXPM1, LN_2_PARTS, TANH};
use super::value::Value;
use super::wide::Wide;
use crate::kernel::Unary;

/// Just past where `e^x` becomes zero and infinite.
fn limits(x: Value) -> (f64, f64) {
    x.by_width((-104.5, 89.0), (-746.0, 710.0))
}

/// From here up, `e^-x` is lost in a sum with 1.
pub(super) fn saturation(x: Value) -> f64 {
    x.by_width(18.0, 38.0)
}

/// `n` and `r`.
fn reduce(x: Value) -> (Value, Value) {
    let (n, _) = x.nearest_multiple(LOG2_E);
    (n, rest(x, n))
}

fn rest<'a>(x: Value<'a>, n: Value<'a>) -> Value<'a> {
    LN_2_PARTS.of(x).iter().fold(x, |rest, &part| n.fma(-part, rest))
}

fn exp_near_zero(r: Value) -> Value {
    r.fma(r.fma(EXP.at(r), 1.0), 1.0)
}

pub(super) fn exp(x: Value) -> Value {
    let (lowest, highest) = limits(x);
    let (n, r) = reduce(x.at_least(lowest).at_most(highest));
    exp_near_zero(r).scale(n)
}

pub(super) fn exp2(x: Value) -> Value {
    let (lowest, highest) = x.by_width((-151.0, 129.0), (-1076.0, 1025.0));
    let x = x.at_least(lowest).at_most(highest);
    let n = x.unary(Unary::RoundEven);
    let r = x - n;
    r.fma(EXP2.at(r), 1.0).scale(n)
}

fn expm1_near_zero(r: Value) -> Value {
    r.fma(EXPM1.at(r), 0.0).fma(r, r)
}

/// `2^n (e^r - 1 - (2^-n - 1))`, which does not overflow before the result does.
pub(super) fn expm1(x: Value) -> Value {
    let (n, r) = reduce(x.at_least(-saturation(x)).at_most(limits(x).1));
    (expm1_near_zero(r) - (x.literal(1.0).scale(-n) - 1.0)).scale(n)
}

/// `e^x - 1` where `e^x` is far from both ends of the range, and the sign of a zero does not matter.
fn expm1_of_moderate(x: Value) -> Value {
    let (n, power) = x.nearest_exponent(LOG2_E);
    power.fma(expm1_near_zero(rest(x, n)), power - 1.0)
}

/// The exponential of a wide number. Only the last addition has a rounding error of any size, so a result
/// that the type can hold comes out exactly.
pub(super) fn exp_wide(x: Wide) -> Value {
    let (lowest, highest) = limits(x.high);
    let high = x.high.at_least(lowest).at_most(highest);
    let low = high.equal(x.high).select(x.low, 0.0);
    let ln_2 = LN_2_PARTS.of(high);
    let (n, _) = high.nearest_multiple(LOG2_E);
    let (r, r_low) = (n.fma(-ln_2[0], high), n.fma(-ln_2[1], low));
    let linear = Wide::ordered_sum(r.literal(1.0), r);
    let rest = (r * r).fma(EXPM1.at(r), linear.low);
    (linear.high + r_low.fma(linear.high + rest, rest)).scale(n)
}

/// With `x = n ln 2 / 2 + r` and `s = 2^n`, the first term has a tanh of `(s - 1) / (s + 1)`, and the addition
/// formula gives the rest.
pub(super) fn tanh(x: Value) -> Value {
    let limit = saturation(x) / 2.0 + 1.0;
    let x = x.at_least(-limit).at_most(limit);
    let (n, s) = x.nearest_exponent(2.0 * LOG2_E);
    // The nearest `f32` to ln 2 is so near that it needs no second part.
    let parts = x.by_width(&[LN_2][..], LN_2_PARTS.of(x));
    let r = parts.iter().fold(x, |rest, &part| n.fma(-part / 2.0, rest));
    let square = r * r;
    let t = square.fma(r, 0.0).fma(TANH.at(square), r);
    // Written so, the difference is -0 when `n` is 0, and leaves the sign of a zero `t` alone.
    let (sum, difference) = (s + 1.0, -(x.literal(1.0) - s));
    sum.fma(t, difference) / difference.fma(t, sum)
}

pub(super) fn logistic(x: Value) -> Value {
    (exp(-x) + 1.0).reciprocal()
}

pub(super) fn erf(x: Value) -> Value {
    let size = x.abs().at_most(x.by_width(4.0, 6.0));
    let negated = -size;
    expm1_of_moderate(negated.fma(ERF.at(size), negated)).abs().times_sign_of(x)
}

/// `finite × 2^excess`: a number that may be too large for its type until it meets a small factor.
#[derive(Clone, Copy)]
pub(super) struct Large<'a> {
    pub finite: Value<'a>,
    /// Zero, unless `finite` is within a few binades of overflow.
    excess: Value<'a>,
}

impl<'a> Large<'a> {
    pub fn exp(x: Value<'a>) -> Self {
        let (lowest, highest) = limits(x);
        let (n, r) = reduce(x.at_least(lowest).at_most(highest - lowest));
        let held = n.at_most((x.exponent_bias() - 1) as f64);
        Self { finite: exp_near_zero(r).scale(held), excess: n - held }
    }

    /// The hyperbolic sine and cosine.
    pub fn sinh_cosh(x: Value<'a>) -> (Self, Self) {
        let size = x.abs();
        let exp = Self::exp(size);
        let inverse = exp.finite.reciprocal();
        let less_one = expm1_of_moderate(size.at_most(1.0));
        let twice_sinh = size.less(1.0).select(less_one.fma(inverse, less_one), exp.finite - inverse);
        (
            Self { finite: (twice_sinh * 0.5).times_sign_of(x), ..exp },
            Self { finite: (exp.finite + inverse) * 0.5, ..exp },
        )
    }

    /// The product with a factor of at most 1 in size. A zero factor gives zero, even with a NaN.
    pub fn times(self, factor: Value<'a>) -> Value<'a> {
        let product = (self.finite * factor).scale(self.excess);
        product.replace(factor.equal(0.0) & product.is_nan(), factor)
    }
}
