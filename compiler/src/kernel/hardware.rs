//! The primitives that only a target with [hardware maths](crate::Target::has_hardware_maths) is given. Each is one
//! instruction on a recent GPU.

use ferrule_stablehlo::ElementType::{F8E4M3FN, F8E5M2};
use ferrule_stablehlo::{Literal, Type};
use half::{bf16, f16};

use super::{Binary, Scalar};

/// A primitive with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HardwareUnary {
    /// The nearest `bf16`, ties to even.
    RoundToBfloat,
    /// The code of the nearest `f8E4M3FN`, with zeros above.
    ToE4m3,
    /// The code of the nearest `f8E5M2`, with zeros above.
    ToE5m2,
    /// The `f8E4M3FN` in the low byte. A NaN loses its sign.
    FromE4m3,
    /// Clamps between 0 and 1. NaN gives 0.
    Saturate,
    /// An estimate of `2^x`, within 2 units in the last place, and exact for a whole number. A subnormal result is zero.
    Exp2,
    /// An estimate of the logarithm, within `2^-22` of it, or of its size if that is above 1.
    Log2,
    /// An estimate of `1 / x`, within one unit in the last place. Subnormal operands and results are zero.
    Reciprocal,
    /// An estimate of `1 / √x`, within 2 units in the last place.
    ReciprocalRoot,
    /// An estimate with 11 good bits.
    Tanh,
}

impl HardwareUnary {
    /// Whether its last bits depend on the chip, so that only the chip may compute it.
    pub fn is_estimate(self) -> bool {
        !matches!(self, Self::RoundToBfloat | Self::ToE4m3 | Self::ToE5m2 | Self::FromE4m3 | Self::Saturate)
    }

    /// The types of its operand and its result.
    pub fn scalars(self) -> (Scalar, Scalar) {
        match self {
            Self::ToE4m3 | Self::ToE5m2 => (Scalar::F32, Scalar::I32),
            Self::FromE4m3 => (Scalar::I32, Scalar::F32),
            _ => (Scalar::F32, Scalar::F32),
        }
    }

    /// Its meaning, or for an estimate one result that it may have.
    pub fn apply(self, a: u64) -> u64 {
        let x = f32::from_bits(a as u32);
        let code = |ty| Literal::from_f64(Type::scalar(ty), x.into()).bits(0) as u64;
        let flushed = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let result = match self {
            Self::ToE4m3 => return code(F8E4M3FN),
            Self::ToE5m2 => return code(F8E5M2),
            Self::FromE4m3 => Literal::splat(Type::scalar(F8E4M3FN), (a as u8).into()).to_f64(0) as f32,
            Self::RoundToBfloat => bf16::from_f32(x).to_f32(),
            Self::Saturate if x > 0.0 => x.min(1.0),
            Self::Saturate => 0.0,
            Self::Exp2 => flushed(libm::exp2f(x)),
            Self::Log2 => libm::log2f(x),
            Self::Reciprocal => flushed(flushed(x).recip()),
            Self::ReciprocalRoot => x.sqrt().recip(),
            Self::Tanh => libm::tanhf(x),
        };
        result.to_bits().into()
    }
}

/// Arithmetic on 16-bit floats, rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HardwareBinary {
    /// These take and give `F32`s that hold `bf16` values.
    AddBfloats,
    SubtractBfloats,
    MultiplyBfloats,
    /// A subnormal quotient that lies halfway between two values may be either.
    DivideBfloats,
    /// These take the bits of `f16`s in the low halves of `I32`s, and give them with zeros above.
    AddHalves,
    SubtractHalves,
    MultiplyHalves,
}

impl HardwareBinary {
    /// The type of its operands and its result.
    pub fn scalar(self) -> Scalar {
        match self {
            Self::AddHalves | Self::SubtractHalves | Self::MultiplyHalves => Scalar::I32,
            _ => Scalar::F32,
        }
    }

    /// Its meaning.
    pub fn apply(self, a: u64, b: u64) -> u64 {
        let op = match self {
            Self::AddBfloats | Self::AddHalves => Binary::Add,
            Self::SubtractBfloats | Self::SubtractHalves => Binary::Subtract,
            Self::MultiplyBfloats | Self::MultiplyHalves => Binary::Multiply,
            Self::DivideBfloats => Binary::Divide,
        };
        let wide = |a, b| f32::from_bits(op.apply(Scalar::F32, a, b) as u32);
        if self.scalar() == Scalar::F32 {
            return bf16::from_f32(wide(a, b)).to_f32().to_bits().into();
        }
        let [a, b] = [a, b].map(|bits| f16::from_bits(bits as u16).to_f32().to_bits().into());
        f16::from_f32(wide(a, b)).to_bits().into()
    }
}
