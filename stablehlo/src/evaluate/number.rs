//! One element, in a form wide enough for every type of its family.

use std::ops::{Add, Div, Mul, Sub};

use num_complex::Complex64;

use super::complex;
use super::float::{Format, round_to_odd};
use crate::{ElementType, Family, Literal, Type};

/// The value of an element. A boolean is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
    Complex(Complex64),
}

impl Number {
    /// The element at a row-major position.
    pub(super) fn at(literal: &Literal, position: usize) -> Self {
        Self::decode(literal.ty().element, literal.bits(position))
    }

    /// The value of an element's bits.
    pub(super) fn decode(element: ElementType, bits: u128) -> Self {
        match element.family() {
            Family::Token | Family::Bool | Family::Unsigned => Self::Integer(bits as i128),
            Family::Signed => Self::Integer(sign_extend(bits as i128, element.bits())),
            Family::Float => Self::Float(Format::of(element).decode(bits as u64)),
            Family::Complex => {
                let (format, width) = (Format::of(element), element.bits() / 2);
                let part = |bits: u128| format.decode((bits & low_bits(width)) as u64);
                Self::Complex(Complex64::new(part(bits), part(bits >> width)))
            }
        }
    }

    /// The bits of this number after a `convert`. Integers wrap; floats saturate to integers, with NaN as 0.
    pub(super) fn encode(self, element: ElementType) -> u128 {
        let mask = low_bits(element.bits());
        match (element.family(), self) {
            (Family::Token, _) => 0,
            (Family::Bool, _) => (self.real() != 0.0).into(),
            (Family::Signed | Family::Unsigned, Self::Integer(value)) => value as u128 & mask,
            (Family::Signed, _) => {
                let largest = (mask >> 1) as i128;
                (self.real() as i128).clamp(-largest - 1, largest) as u128 & mask
            }
            (Family::Unsigned, _) => (self.real() as u128).min(mask),
            (Family::Float, Self::Integer(value)) if element != ElementType::F64 => {
                let nearest = value as f64;
                Format::of(element).encode(round_to_odd(nearest, (value - nearest as i128) as f64)).into()
            }
            (Family::Float, _) => Format::of(element).encode(self.real()).into(),
            (Family::Complex, _) => {
                let imaginary = Self::Float(self.complex().im).encode(element.real_part());
                self.encode(element.real_part()) | imaginary << (element.bits() / 2)
            }
        }
    }

    /// This number in the family of `element`. A float is not rounded to it.
    pub(super) fn promote(self, element: ElementType) -> Self {
        match element.family() {
            Family::Float => Self::Float(self.real()),
            Family::Complex => Self::Complex(self.complex()),
            _ => Self::decode(element, self.encode(element)),
        }
    }

    /// Zero, in the family of `element`.
    pub(super) fn zero(element: ElementType) -> Self {
        Self::Integer(0).promote(element)
    }

    pub(super) fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
            Self::Complex(value) => value.re,
        }
    }

    pub(super) fn complex(self) -> Complex64 {
        match self {
            Self::Complex(value) => value,
            _ => Complex64::new(self.real(), 0.0),
        }
    }

    pub(super) fn conjugate(self) -> Self {
        match self {
            Self::Complex(value) => Self::Complex(value.conj()),
            _ => self,
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $integer:expr, $complex:expr;)*) => {$(
        impl $trait for Number {
            type Output = Self;

            fn $method(self, rhs: Self) -> Self {
                match (self, rhs) {
                    (Self::Integer(lhs), Self::Integer(rhs)) => Self::Integer($integer(lhs, rhs)),
                    (Self::Float(lhs), Self::Float(rhs)) => Self::Float(lhs.$method(rhs)),
                    _ => Self::Complex($complex(self.complex(), rhs.complex())),
                }
            }
        }
    )*};
}

arithmetic! {
    Add add i128::wrapping_add, Complex64::add;
    Sub sub i128::wrapping_sub, Complex64::sub;
    Mul mul i128::wrapping_mul, Complex64::mul;
    Div div divide_integers, complex::divide;
}

/// Division by zero sets every bit.
fn divide_integers(lhs: i128, rhs: i128) -> i128 {
    lhs.checked_div(rhs).unwrap_or(-1)
}

/// A mask of `width` ones.
pub(super) fn low_bits(width: u32) -> u128 {
    if width == 0 { 0 } else { u128::MAX >> (128 - width) }
}

/// Reads the low `width` bits as a signed number.
pub(super) fn sign_extend(value: i128, width: u32) -> i128 {
    value << (128 - width) >> (128 - width)
}

impl Literal {
    /// A tensor whose elements are all `value`, rounded as `convert` rounds it. An integer type takes the
    /// nearest end of its range for a value outside it, infinities included.
    ///
    /// ```
    /// use ferrule_stablehlo::{ElementType, Literal, Type};
    ///
    /// let largest = Literal::from_f64(Type::scalar(ElementType::I8), f64::INFINITY);
    /// assert_eq!(largest.to_i128(0), 127);
    /// let third = Literal::from_f64(Type::new(ElementType::BF16, &[2]), 1.0 / 3.0);
    /// assert_eq!(third.to_f64(1), 0.333984375);
    /// ```
    pub fn from_f64(ty: Type, value: f64) -> Self {
        let bits = Number::Float(value).encode(ty.element);
        Self::splat(ty, bits)
    }

    /// The element at a row-major position, or its real part.
    pub fn to_f64(&self, position: usize) -> f64 {
        Number::at(self, position).real()
    }

    /// The boolean or integer at a row-major position. Any other element is rounded towards zero.
    pub fn to_i128(&self, position: usize) -> i128 {
        match Number::at(self, position) {
            Number::Integer(value) => value,
            other => other.real() as i128,
        }
    }
}
