//! Complex functions that keep their accuracy near zero and overflow only when the result does.
//!
//! The sign of a zero imaginary part chooses the side of a branch cut.

use std::f64::consts::LN_2;

use libm::{atan2, cos, cosh, exp, expm1, hypot, log1p, sin, sinh};
use num_complex::Complex64;

const ONE: Complex64 = Complex64::ONE;

/// A product in which a zero `factor` wins over an infinite or NaN `scale`.
fn scaled(scale: f64, factor: f64) -> f64 {
    if factor == 0.0 && !scale.is_finite() { factor } else { scale * factor }
}

fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

fn over_i(z: Complex64) -> Complex64 {
    Complex64::new(z.im, -z.re)
}

pub(super) fn abs(z: Complex64) -> f64 {
    hypot(z.re, z.im)
}

pub(super) fn sign(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO { Complex64::ZERO } else { z / abs(z) }
}

/// Smith's method, with C's rules for the zeros and infinities that it turns into NaN.
pub(super) fn divide(lhs: Complex64, rhs: Complex64) -> Complex64 {
    let quotient = if rhs.re.abs() < rhs.im.abs() {
        let ratio = rhs.re / rhs.im;
        Complex64::new(lhs.re * ratio + lhs.im, lhs.im * ratio - lhs.re) / (rhs.re * ratio + rhs.im)
    } else {
        let ratio = rhs.im / rhs.re;
        Complex64::new(lhs.im * ratio + lhs.re, lhs.im - lhs.re * ratio) / (rhs.im * ratio + rhs.re)
    };
    let unit = |part: f64| f64::from(part.is_infinite()).copysign(part);
    let direction = |z: Complex64| Complex64::new(unit(z.re), unit(z.im));
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        quotient
    } else if rhs == Complex64::ZERO {
        lhs * f64::INFINITY.copysign(rhs.re)
    } else if (lhs.re.is_infinite() || lhs.im.is_infinite()) && rhs.is_finite() {
        direction(lhs) * rhs.conj() * f64::INFINITY
    } else if (rhs.re.is_infinite() || rhs.im.is_infinite()) && lhs.is_finite() {
        lhs * direction(rhs).conj() * 0.0
    } else {
        quotient
    }
}

pub(super) fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return Complex64::new(f64::INFINITY, z.im);
    }
    if z == Complex64::ZERO {
        return Complex64::new(0.0, z.im);
    }
    let scale = if abs(z) > 1.0 { 0.5 } else { 2f64.powi(54) };
    let near = z * (scale * scale);
    let larger = ((near.re.abs() + abs(near)) / 2.0).sqrt() / scale;
    let smaller = z.im.abs() / (2.0 * larger);
    let (real, imaginary) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(real, imaginary.copysign(z.im))
}

pub(super) fn rsqrt(z: Complex64) -> Complex64 {
    divide(ONE, sqrt(z))
}

pub(super) fn cbrt(z: Complex64) -> Complex64 {
    let (size, angle) = (libm::cbrt(abs(z)), atan2(z.im, z.re) / 3.0);
    Complex64::new(size * cos(angle), scaled(size, sin(angle)))
}

pub(super) fn exponential(z: Complex64) -> Complex64 {
    // The size alone may overflow where its product with the cosine or the sine does not.
    let (first, second) =
        if exp(z.re).is_finite() { (exp(z.re), 1.0) } else { (exp(z.re / 2.0), exp(z.re / 2.0)) };
    let part = |factor| scaled(second, scaled(first, factor));
    Complex64::new(part(cos(z.im)), part(sin(z.im)))
}

pub(super) fn exponential_minus_one(z: Complex64) -> Complex64 {
    let plain = exponential(z) - 1.0;
    if z.re.abs() > 1.0 {
        return plain;
    }
    Complex64::new(expm1(z.re) * cos(z.im) - 2.0 * sin(z.im / 2.0).powi(2), plain.im)
}

pub(super) fn log(z: Complex64) -> Complex64 {
    let (larger, smaller) = if z.re.abs() < z.im.abs() { (z.im.abs(), z.re) } else { (z.re.abs(), z.im) };
    let real = if (0.5..2.0).contains(&larger) {
        log1p(smaller.mul_add(smaller, (larger - 1.0) * (larger + 1.0))) / 2.0
    } else if abs(z).is_infinite() {
        libm::log(abs(z / 2.0)) + LN_2
    } else {
        libm::log(abs(z))
    };
    Complex64::new(real, atan2(z.im, z.re))
}

pub(super) fn log_plus_one(z: Complex64) -> Complex64 {
    let plain = log(z + 1.0);
    if abs(z) < 0.5 {
        Complex64::new(log1p(z.im.mul_add(z.im, z.re * (2.0 + z.re))) / 2.0, plain.im)
    } else {
        plain
    }
}

pub(super) fn logistic(z: Complex64) -> Complex64 {
    divide(ONE, exponential(-z) + 1.0)
}

pub(super) fn power(base: Complex64, exponent: Complex64) -> Complex64 {
    let is_positive = |z: Complex64| z.re > 0.0 && z.im == 0.0;
    if exponent == Complex64::ZERO || base == ONE {
        ONE
    } else if base == Complex64::ZERO && is_positive(exponent) {
        Complex64::ZERO
    } else if is_positive(base) && exponent.im == 0.0 {
        libm::pow(base.re, exponent.re).into()
    } else {
        exponential(exponent * log(base))
    }
}

pub(super) fn sine(z: Complex64) -> Complex64 {
    Complex64::new(scaled(cosh(z.im), sin(z.re)), sinh(z.im) * cos(z.re))
}

pub(super) fn cosine(z: Complex64) -> Complex64 {
    Complex64::new(cosh(z.im) * cos(z.re), -scaled(sinh(z.im), sin(z.re)))
}

pub(super) fn tanh(z: Complex64) -> Complex64 {
    if z.re.abs() > 40.0 {
        let imaginary =
            if z.re.is_finite() { 4.0 * sin(z.im) * cos(z.im) * exp(-2.0 * z.re.abs()) } else { 0.0 };
        return Complex64::new(z.re.signum(), imaginary);
    }
    let denominator = sinh(z.re).powi(2) + cos(z.im).powi(2);
    Complex64::new(sinh(z.re) * cosh(z.re) / denominator, scaled(1.0 / denominator, sin(z.im) * cos(z.im)))
}

pub(super) fn tan(z: Complex64) -> Complex64 {
    over_i(tanh(times_i(z)))
}

pub(super) fn arc_tangent(y: Complex64, x: Complex64) -> Complex64 {
    over_i(log(divide(x + times_i(y), sqrt(x * x + y * y))))
}
