//! The floating-point formats. An `f64` holds every value of each exactly.

use crate::ElementType;

/// What a format does with its extreme encodings.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The largest exponent means infinity or NaN.
    Ieee,
    /// No infinity. All ones, with either sign, is NaN.
    NanIsAllOnes,
    /// No infinity. What would be -0 is NaN.
    NanIsNegativeZero,
    /// Every encoding is a number, and overflow saturates.
    None,
    /// No sign, zero or infinity. All ones is NaN.
    PowersOfTwo,
}

/// The layout of a floating-point type.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

const F64_MANTISSA_BITS: u32 = 52;

impl Format {
    /// The format of a float type, or of a complex type's parts.
    pub(crate) fn of(element: ElementType) -> Self {
        let (exponent_bits, mantissa_bits, bias, specials) = match element.real_part() {
            ElementType::F4E2M1FN => (2, 1, 1, Specials::None),
            ElementType::F6E2M3FN => (2, 3, 1, Specials::None),
            ElementType::F6E3M2FN => (3, 2, 3, Specials::None),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3FN => (4, 3, 7, Specials::NanIsAllOnes),
            ElementType::F8E4M3FNUZ => (4, 3, 8, Specials::NanIsNegativeZero),
            ElementType::F8E4M3B11FNUZ => (4, 3, 11, Specials::NanIsNegativeZero),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2FNUZ => (5, 2, 16, Specials::NanIsNegativeZero),
            ElementType::F8E8M0FNU => (8, 0, 127, Specials::PowersOfTwo),
            ElementType::BF16 => (8, 7, 127, Specials::Ieee),
            ElementType::F16 => (5, 10, 15, Specials::Ieee),
            ElementType::F32 => (8, 23, 127, Specials::Ieee),
            ElementType::F64 => (11, 52, 1023, Specials::Ieee),
            other => unreachable!("{other} is not a float type"),
        };
        Self { exponent_bits, mantissa_bits, bias, specials }
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The mask of the exponent field, which is also an IEEE format's infinity.
    fn exponent_mask(self) -> u64 {
        self.sign_bit() - (1 << self.mantissa_bits)
    }

    /// The value of an encoding. A NaN keeps its sign and payload, for the total order's sake.
    pub(crate) fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign_bit() - 1);
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let mantissa = magnitude & !self.exponent_mask();
        let value = match self.specials {
            Specials::Ieee if self.mantissa_bits == F64_MANTISSA_BITS => return f64::from_bits(bits),
            Specials::Ieee if magnitude >= self.exponent_mask() => {
                f64::from_bits(f64::INFINITY.to_bits() | mantissa << (F64_MANTISSA_BITS - self.mantissa_bits))
            }
            Specials::NanIsAllOnes | Specials::PowersOfTwo if magnitude == self.sign_bit() - 1 => f64::NAN,
            Specials::NanIsNegativeZero if bits == self.sign_bit() => return f64::NAN,
            Specials::PowersOfTwo => power_of_two(exponent - self.bias),
            _ => {
                let significand = mantissa | u64::from(exponent > 0) << self.mantissa_bits;
                significand as f64 * power_of_two(exponent.max(1) - self.bias - self.mantissa_bits as i32)
            }
        };
        if bits == magnitude { value } else { -value }
    }

    /// The encoding nearest to `value`, with ties to even.
    pub(crate) fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == F64_MANTISSA_BITS {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let all_ones = self.sign_bit() - 1;
        let magnitude = if value.is_finite() { self.round(value.abs()) } else { u64::MAX };
        match self.specials {
            Specials::Ieee if value.is_nan() => {
                let quiet = 1 << (self.mantissa_bits - 1);
                let payload = (value.to_bits() >> (F64_MANTISSA_BITS - self.mantissa_bits)) & (2 * quiet - 1);
                sign | self.exponent_mask() | if payload == 0 { quiet } else { payload }
            }
            Specials::Ieee => sign | magnitude.min(self.exponent_mask()),
            Specials::NanIsAllOnes => sign | magnitude.min(all_ones),
            Specials::NanIsNegativeZero if magnitude > all_ones => self.sign_bit(),
            Specials::NanIsNegativeZero if magnitude == 0 => 0,
            Specials::NanIsNegativeZero => sign | magnitude,
            Specials::None if value.is_nan() => self.sign_bit(),
            Specials::None => sign | magnitude.min(all_ones),
            Specials::PowersOfTwo if value > 0.0 => magnitude.min(all_ones),
            Specials::PowersOfTwo => all_ones,
        }
    }

    /// Encodes a finite magnitude as if the exponent field had no upper end.
    fn round(self, magnitude: f64) -> u64 {
        let has_subnormals = self.specials != Specials::PowersOfTwo;
        let least_exponent = i32::from(has_subnormals) - self.bias;
        let exponent = ((magnitude.to_bits() >> F64_MANTISSA_BITS) as i32 - 1023).clamp(least_exponent, 1000);
        let significand = (magnitude * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
        // The significand's leading one lands in the exponent field, as does a carry out of the rounding.
        let encoded = (((exponent - least_exponent) as u64) << self.mantissa_bits) + significand as u64;
        encoded.saturating_sub(u64::from(!has_subnormals))
    }

    /// `reduce_precision` on an encoding of an IEEE format, other than NaN.
    pub(super) fn reduce_precision(self, mut bits: u64, exponent_bits: u32, mantissa_bits: u32) -> u64 {
        if mantissa_bits < self.mantissa_bits {
            let dropped = self.mantissa_bits - mantissa_bits;
            let just_under_half = (1 << (dropped - 1)) - 1;
            bits = (bits + just_under_half + ((bits >> dropped) & 1)) >> dropped << dropped;
        }
        if exponent_bits < self.exponent_bits {
            let exponent = ((bits & self.exponent_mask()) >> self.mantissa_bits) as i32 - self.bias;
            let reduced_bias = (1 << (exponent_bits - 1)) - 1;
            if exponent > reduced_bias {
                bits = bits & self.sign_bit() | self.exponent_mask();
            } else if exponent <= -reduced_bias {
                bits &= self.sign_bit();
            }
        }
        bits
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << F64_MANTISSA_BITS)
}

/// Given the `f64` nearest to a number and what that misses, gives the neighbour whose last bit is odd.
/// Rounding this to a narrower format is the same as rounding the number itself.
pub(super) fn round_to_odd(nearest: f64, missed: f64) -> f64 {
    if missed == 0.0 || !nearest.is_finite() || nearest.to_bits() & 1 == 1 {
        nearest
    } else if missed > 0.0 {
        nearest.next_up()
    } else {
        nearest.next_down()
    }
}
