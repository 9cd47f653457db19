//! Float formats: their bits, and rounding to them.
//!
//! A format narrower than `f32` is held as the `F32` of the same value. A NaN keeps its sign and payload
//! there, so that decoding and then encoding gives back every bit.

use ferrule_stablehlo::ElementType;

use super::integer::low_bits;
use super::value::{Value, power_of_two};
use super::wide::Wide;
use crate::kernel::{Binary, HardwareUnary, Node, Scalar, Unary};

/// Which codes of a format are not numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The highest exponent holds the infinities and NaNs.
    Ieee,
    /// All ones is NaN, with either sign. Overflow gives NaN.
    HighestIsNan,
    /// The code of -0 is the only NaN. Overflow gives NaN.
    NegativeZeroIsNan,
    /// Overflow saturates, and NaN becomes -0.
    None,
}

/// The layout of a float type.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: i64,
    mantissa_bits: i64,
    bias: i64,
    specials: Specials,
}

const EXPONENT_FIELD: i64 = 0x7f80_0000;
const QUIET_BIT: i64 = 0x0040_0000;

/// `2^-127`, which is code 0 of `f8E8M0FNU`, and the only value of that type that is subnormal as an `F32`.
pub(super) const LEAST_POWER_BITS: i64 = 0x0040_0000;

impl Format {
    fn of(ty: ElementType) -> Self {
        let (exponent_bits, mantissa_bits, bias, specials) = match ty {
            ElementType::F4E2M1FN => (2, 1, 1, Specials::None),
            ElementType::F6E2M3FN => (2, 3, 1, Specials::None),
            ElementType::F6E3M2FN => (3, 2, 3, Specials::None),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3FN => (4, 3, 7, Specials::HighestIsNan),
            ElementType::F8E4M3FNUZ => (4, 3, 8, Specials::NegativeZeroIsNan),
            ElementType::F8E4M3B11FNUZ => (4, 3, 11, Specials::NegativeZeroIsNan),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2FNUZ => (5, 2, 16, Specials::NegativeZeroIsNan),
            ElementType::F8E8M0FNU => (8, 0, 127, Specials::HighestIsNan),
            ElementType::BF16 => (8, 7, 127, Specials::Ieee),
            ElementType::F16 => (5, 10, 15, Specials::Ieee),
            ElementType::F32 => (8, 23, 127, Specials::Ieee),
            ElementType::F64 => (11, 52, 1023, Specials::Ieee),
            _ => unreachable!("{ty} is no float"),
        };
        Self { exponent_bits, mantissa_bits, bias, specials }
    }

    fn sign_position(self) -> i64 {
        self.exponent_bits + self.mantissa_bits
    }

    fn magnitude_mask(self) -> i64 {
        (1 << self.sign_position()) - 1
    }

    /// How many more mantissa bits an `F32` has.
    fn shift(self) -> i64 {
        23 - self.mantissa_bits
    }

    /// What turns this format's exponent field into an `F32`'s, once it is in the same place.
    fn rebias(self) -> i64 {
        (127 - self.bias) << 23
    }

    fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias)
    }

    fn least_subnormal(self) -> f64 {
        power_of_two(1 - self.bias - self.mantissa_bits)
    }

    fn largest_code(self) -> i64 {
        match self.specials {
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            Specials::HighestIsNan => self.magnitude_mask() - 1,
            Specials::NegativeZeroIsNan | Specials::None => self.magnitude_mask(),
        }
    }

    fn largest(self) -> f64 {
        f32::from_bits(((self.largest_code() << self.shift()) + self.rebias()) as u32).into()
    }

    fn decode(self, code: Value) -> Value {
        let magnitude = code & self.magnitude_mask();
        let aligned = magnitude << self.shift();
        let subnormal = magnitude.convert(Scalar::F32) * self.least_subnormal();
        let mut size =
            (aligned + self.rebias()).replace(magnitude.less(1 << self.mantissa_bits), subnormal.bits());
        if matches!(self.specials, Specials::Ieee | Specials::HighestIsNan) {
            size = size.replace(magnitude.greater(self.largest_code()), aligned | EXPONENT_FIELD);
        }
        let bits = size | ((code << (31 - self.sign_position())) & code.sign_bit());
        match self.specials {
            Specials::NegativeZeroIsNan => bits.float().replace(bits.equal(code.sign_bit()), f64::NAN),
            _ => bits.float(),
        }
    }

    fn encode(self, x: Value) -> Value {
        let size = x.abs();
        let normal = (size.bits() - self.rebias()) >> self.shift();
        let subnormal = (size * self.least_subnormal().recip()).convert(Scalar::I32);
        let magnitude = normal.replace(size.less(self.least_normal()), subnormal);
        let sign = (x.bits() >> 31) << self.sign_position();
        match self.specials {
            Specials::Ieee => {
                sign | x.is_finite().select(magnitude, (x.bits() >> self.shift()) & self.magnitude_mask())
            }
            Specials::HighestIsNan => sign | magnitude.replace(x.is_nan(), self.magnitude_mask()),
            Specials::NegativeZeroIsNan => (sign | magnitude).replace(x.is_nan(), 1 << self.sign_position()),
            Specials::None => sign | magnitude,
        }
    }

    fn round(self, x: Value) -> Value {
        let size = x.abs().at_most(2.0 * self.largest());
        // In a sum with this, the last bit that is left has the weight of this format's last bit.
        let binade = (size.bits() & EXPONENT_FIELD).float().at_least(self.least_normal());
        let shifter = binade * power_of_two(self.shift());
        let rounded = (size + shifter) - shifter;
        let fits = rounded.less_equal(self.largest());
        match self.specials {
            Specials::Ieee => {
                fits.select(rounded, f64::INFINITY).replace(x.is_nan(), f64::NAN).times_sign_of(x)
            }
            Specials::HighestIsNan => fits.select(rounded, f64::NAN).times_sign_of(x),
            Specials::NegativeZeroIsNan => fits.select(rounded.times_sign_of(x) + 0.0, f64::NAN),
            Specials::None => fits.select(rounded, self.largest()).times_sign_of(x).replace(x.is_nan(), -0.0),
        }
    }
}

/// The register form of the float whose code is in the low bits of `code`.
pub(super) fn decode(ty: ElementType, code: Value) -> Value {
    let code = low_bits(ty, code);
    match ty {
        ElementType::F32 | ElementType::F64 => code.float(),
        ElementType::F16 => code.cast(Unary::FromHalf, Scalar::F32),
        ElementType::BF16 => (code << 16).float(),
        ElementType::F8E5M2 if code.graph.has_hardware_maths() => {
            (code << 8).cast(Unary::FromHalf, Scalar::F32)
        }
        // The sign of a NaN is put back. A constant is decoded exactly.
        ElementType::F8E4M3FN if code.graph.has_hardware_maths() && code.constant_bits().is_none() => {
            (code.hardware(HardwareUnary::FromE4m3).bits() | ((code << 24) & code.sign_bit())).float()
        }
        ElementType::F8E8M0FNU => {
            let bits = (code << 23) & EXPONENT_FIELD;
            bits.binary(Binary::Maximum, LEAST_POWER_BITS)
                .float()
                .replace(bits.equal(EXPONENT_FIELD), f64::NAN)
        }
        _ => Format::of(ty).decode(code),
    }
}

/// An integer with the code of `x` in its low bits, and anything above them.
pub(super) fn encode(ty: ElementType, x: Value) -> Value {
    /// Enough for a padded or joined array, whose elements are choices among loads.
    const CHOICES: u32 = 4;
    if ty.bits() >= 32 {
        return x.bits();
    }
    original_code(ty, x, CHOICES).unwrap_or_else(|| match ty {
        ElementType::F16 => x.cast(Unary::ToHalf, Scalar::I32),
        ElementType::BF16 => match x.bits().as_binary_with_constant(Binary::And) {
            Some((unmasked, -0x1_0000)) => unmasked >> 16,
            _ => x.bits() >> 16,
        },
        ElementType::F8E8M0FNU => x.bits() >> 23,
        _ => Format::of(ty).encode(x),
    })
}

/// The code that `x` was decoded from, looking through at most `choices` levels of selects.
fn original_code(ty: ElementType, x: Value, choices: u32) -> Option<Value> {
    // Every path back through a decoding leads to its code. Equal nodes are shared, so decoding a candidate
    // again shows whether it is the one.
    let variable_operand = |value: &Value| {
        let operands =
            value.inspect(|node| if let Node::Load(_) = node { None } else { Some(node.operands()) })?;
        operands.into_iter().map(|id| x.graph.value(id)).find(|operand| operand.constant_bits().is_none())
    };
    let mut path = std::iter::successors(Some(x), variable_operand).take(12);
    let candidate = match ty {
        ElementType::F16 => x.as_unary(Unary::FromHalf),
        ElementType::BF16 => x.as_unary(Unary::Bitcast).and_then(|bits| variable_operand(&bits)),
        _ => path.find(|value| {
            value.inspect(|node| {
                use HardwareUnary::{ToE4m3, ToE5m2};
                matches!(node, Node::Load(_) | Node::Unary(Unary::Hardware(ToE4m3 | ToE5m2), _))
            })
        }),
    };
    if let Some(code) = candidate.filter(|&code| code.ty() == Scalar::I32 && decode(ty, code).id == x.id) {
        return Some(code);
    }
    let choice = x.inspect(|node| if let Node::Select(a, b, c) = *node { Some([a, b, c]) } else { None })?;
    let [condition, then, otherwise] = choice.map(|id| x.graph.value(id));
    let code = |arm: Value<'_>| match arm.constant_bits() {
        Some(_) => Some(encode(ty, arm).id),
        None => original_code(ty, arm, choices.checked_sub(1)?).map(|code| code.id),
    };
    Some(condition.select(x.graph.value(code(then)?), x.graph.value(code(otherwise)?)))
}

/// Rounds a register to the nearest value of `ty`, ties to even.
pub(super) fn round(ty: ElementType, x: Value) -> Value {
    match ty {
        ElementType::F32 | ElementType::F64 => x,
        ElementType::F16 => x.cast(Unary::ToHalf, Scalar::I32).cast(Unary::FromHalf, Scalar::F32),
        ElementType::F8E4M3FN if x.graph.has_hardware_maths() => {
            decode(ty, x.hardware(HardwareUnary::ToE4m3))
        }
        ElementType::F8E5M2 if x.graph.has_hardware_maths() => decode(ty, x.hardware(HardwareUnary::ToE5m2)),
        ElementType::BF16 if x.graph.has_hardware_maths() => x.hardware(HardwareUnary::RoundToBfloat),
        ElementType::BF16 => {
            let bits = x.bits();
            (add_half_of_last_place(bits, 16).replace(x.is_nan(), bits | QUIET_BIT) & -0x1_0000).float()
        }
        ElementType::F8E8M0FNU => {
            // Ties go up, since the only significant bit is always odd. The type has no zero and no sign.
            let bits = x.bits();
            let rounded = ((bits + (1 << 22)) & EXPONENT_FIELD)
                .replace(bits.less_equal(LEAST_POWER_BITS), LEAST_POWER_BITS);
            (bits.greater(0) & bits.less(EXPONENT_FIELD - (1 << 22))).select(rounded.float(), f64::NAN)
        }
        _ => Format::of(ty).round(x),
    }
}

/// Adds what makes clearing the lowest `dropped` bits a rounding to nearest, ties to even.
fn add_half_of_last_place(bits: Value, dropped: i64) -> Value {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
}

/// Turns a value that was rounded to nearest into one rounded to odd, which can be rounded again to a narrower
/// format with no harm. The conditions say that the rounding made it larger, or smaller, in size.
pub(super) fn round_to_odd<'a>(nearest: Value<'a>, grew: Value<'a>, shrank: Value<'a>) -> Value<'a> {
    let bits = nearest.bits();
    let truncated = bits.replace(grew, bits - 1);
    truncated.replace(grew | shrank, truncated | 1).float()
}

/// `x * y + z`, rounded once to `ty`.
pub(super) fn fma<'a>(ty: ElementType, x: Value<'a>, y: Value<'a>, z: Value<'a>) -> Value<'a> {
    let nearest = x.fma(y, z);
    if ty.bits() >= 32 {
        return nearest;
    }
    // The product of two narrow floats is exact.
    let missing = Wide::sum(x * y, z).low.times_sign_of(nearest);
    round(ty, round_to_odd(nearest, missing.less(0.0), missing.greater(0.0)))
}

/// Rounds the mantissa, then sends exponents that are out of range to infinity or zero.
pub(super) fn reduce_precision(ty: ElementType, exponent_bits: u32, mantissa_bits: u32, x: Value) -> Value {
    // The smallest formats are treated as the `f32` of the same value, as XLA widens them first.
    let held_as = if ty.bits() <= 8 { ElementType::F32 } else { ty };
    let format = Format::of(held_as);
    let (exponent_bits, dropped) =
        (i64::from(exponent_bits), format.mantissa_bits - i64::from(mantissa_bits));
    if dropped <= 0 && exponent_bits >= format.exponent_bits {
        return x;
    }
    let mut result = x;
    if dropped > 0 {
        result = decode(held_as, add_half_of_last_place(encode(held_as, x), dropped) & (-1 << dropped));
    }
    if exponent_bits < format.exponent_bits {
        let bias = (1 << (exponent_bits.max(1) - 1)) - 1;
        let size = result.abs();
        result = size
            .replace(size.less(power_of_two(1 - bias)), 0.0)
            .replace(size.greater_equal(power_of_two(bias + 1)), f64::INFINITY)
            .times_sign_of(x);
    }
    let result = result.replace(x.is_nan(), x);
    if ty == held_as { result } else { round(ty, result) }
}
