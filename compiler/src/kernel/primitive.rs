//! The scalar types and primitives of the kernel IR, each defined by its `apply`.
//!
//! Values are bits in a `u64`, with zeros above. Which NaN a primitive gives is left open, and a target may
//! flush subnormal operands and results to zero.

use super::{HardwareBinary, HardwareUnary, large_angles};

/// The type of a node. Integers have no sign; the primitives that care say how they read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

impl Scalar {
    /// The width.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Keeps the bits that this type has.
    pub const fn wrap(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits()))
    }

    /// Reads an integer as signed.
    pub const fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }

    /// Reads a float.
    pub fn float(self, bits: u64) -> f64 {
        if self == Self::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    /// Whether this is a float that a target may flush to zero. Folding arithmetic on one would give a value
    /// other than the target's.
    pub fn is_subnormal(self, bits: u64) -> bool {
        // By its bits, since the thread that asks may itself be flushing.
        let (size, least_normal) =
            (self.wrap(bits << 1) >> 1, if self == Self::F32 { 1 << 23 } else { 1 << 52 });
        self.is_float() && (1..least_normal).contains(&size)
    }

    /// Rounds to this float type.
    pub fn round(self, value: f64) -> u64 {
        if self == Self::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
    }

    /// `a * b + c` in this float type, rounded once.
    pub fn fma(self, a: u64, b: u64, c: u64) -> u64 {
        let [a, b, c] = [a, b, c].map(|bits| self.float(bits));
        if self == Self::F32 {
            (a as f32).mul_add(b as f32, c as f32).to_bits().into()
        } else {
            a.mul_add(b, c).to_bits()
        }
    }
}

/// A primitive with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Flips a float's sign bit.
    Negate,
    /// Clears a float's sign bit.
    Abs,
    /// The correctly rounded square root.
    Sqrt,
    /// Rounds a float down.
    Floor,
    /// Rounds a float up.
    Ceil,
    /// Rounds a float towards zero.
    Truncate,
    /// Rounds a float to the nearest integer, ties to even.
    RoundEven,
    /// Flips each bit of an integer or a `Bool`.
    Not,
    /// Counts an integer's one bits.
    PopulationCount,
    /// Counts the zero bits above an integer's highest one.
    LeadingZeros,
    /// Between any two of the four number types, reading and writing integers as signed. Float to integer
    /// rounds towards zero, and gives any value when that does not fit.
    Convert,
    /// From `I32` to `I64`, with zeros above.
    ZeroExtend,
    /// Between an integer and a float of the same width.
    Bitcast,
    /// From IEEE half-precision bits, in the low half of an `I32`, to `F32`.
    FromHalf,
    /// From `F32` to IEEE half-precision bits in an `I32`, with zeros above; ties go to even.
    ToHalf,
    /// One of a GPU's own.
    Hardware(HardwareUnary),
}

impl Unary {
    /// Whether it treats a float as bits, so that no target flushes a subnormal one.
    pub fn keeps_subnormals(self) -> bool {
        matches!(self, Self::Negate | Self::Abs | Self::Bitcast)
    }

    /// The primitive's meaning, for an operand of type `from` and a result of type `to`.
    pub fn apply(self, from: Scalar, to: Scalar, a: u64) -> u64 {
        let sign = 1 << (from.bits() - 1);
        match self {
            Self::Negate => a ^ sign,
            Self::Abs => a & !sign,
            Self::Sqrt => to.round(from.float(a).sqrt()),
            Self::Floor => to.round(from.float(a).floor()),
            Self::Ceil => to.round(from.float(a).ceil()),
            Self::Truncate => to.round(from.float(a).trunc()),
            Self::RoundEven => to.round(from.float(a).round_ties_even()),
            Self::Not => to.wrap(!a),
            Self::PopulationCount => a.count_ones().into(),
            Self::LeadingZeros => (a.leading_zeros() - (64 - from.bits())).into(),
            Self::Convert => match (from.is_float(), to) {
                (true, Scalar::F32 | Scalar::F64) => to.round(from.float(a)),
                (true, _) => to.wrap(from.float(a) as i64 as u64),
                (false, Scalar::F32) => (from.signed(a) as f32).to_bits().into(),
                (false, Scalar::F64) => (from.signed(a) as f64).to_bits(),
                (false, _) => to.wrap(from.signed(a) as u64),
            },
            Self::ZeroExtend | Self::Bitcast => a,
            Self::FromHalf => half::f16::from_bits(a as u16).to_f32().to_bits().into(),
            Self::ToHalf => half::f16::from_f32(f32::from_bits(a as u32)).to_bits().into(),
            Self::Hardware(op) => op.apply(a),
        }
    }
}

/// A primitive with two operands. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// On integers or floats.
    Add,
    /// On integers or floats.
    Subtract,
    /// On integers or floats.
    Multiply,
    /// On floats, or on signed integers, rounding towards zero. An integer divisor is never 0, and never -1
    /// when the dividend is the least integer.
    Divide,
    /// The divisor is never 0.
    DivideUnsigned,
    /// On signed integers, or on floats: NaN if either is, and -0 is less than +0.
    Minimum,
    /// Like `Minimum`.
    Maximum,
    /// On integers.
    MinimumUnsigned,
    /// On integers.
    MaximumUnsigned,
    /// On integers or `Bool`s.
    And,
    /// On integers or `Bool`s.
    Or,
    /// On integers or `Bool`s.
    Xor,
    /// The amount is unsigned; from the width up, the result is 0.
    ShiftLeft,
    /// The amount is unsigned; from the width up, the result is 0.
    ShiftRightLogical,
    /// The amount is unsigned; from the width up, the result is all sign bits.
    ShiftRightArithmetic,
    /// The amount is taken modulo the width.
    RotateLeft,
    /// `a × 2^b` on floats. `b` is a whole number, at most 252 (`F32`) or 2044 (`F64`) in size, unless `a`
    /// is NaN. A subnormal result may be rounded twice.
    Scale,
    /// One of a GPU's own.
    Hardware(HardwareBinary),
}

impl Binary {
    /// The primitive's meaning, for operands and a result of type `ty`.
    pub fn apply(self, ty: Scalar, a: u64, b: u64) -> u64 {
        if ty.is_float() {
            return self.apply_to_floats(ty, a, b);
        }
        let width = u64::from(ty.bits());
        ty.wrap(match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide => ty.signed(a).checked_div(ty.signed(b)).unwrap_or(0) as u64,
            Self::DivideUnsigned => a.checked_div(b).unwrap_or(0),
            Self::Minimum => ty.signed(a).min(ty.signed(b)) as u64,
            Self::Maximum => ty.signed(a).max(ty.signed(b)) as u64,
            Self::MinimumUnsigned => a.min(b),
            Self::MaximumUnsigned => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft if b < width => a << b,
            Self::ShiftRightLogical if b < width => a >> b,
            Self::ShiftLeft | Self::ShiftRightLogical => 0,
            Self::ShiftRightArithmetic => (ty.signed(a) >> b.min(width - 1)) as u64,
            Self::RotateLeft => a << (b % width) | a >> ((width - b % width) % width),
            Self::Hardware(op) => op.apply(a, b),
            Self::Scale => unreachable!("{self:?} takes floats"),
        })
    }

    /// Doing `F32` arithmetic in `f64` rounds twice, which is harmless at more than twice the precision.
    fn apply_to_floats(self, ty: Scalar, a_bits: u64, b_bits: u64) -> u64 {
        let (a, b) = (ty.float(a_bits), ty.float(b_bits));
        ty.round(match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Minimum | Self::Maximum if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Minimum => std::cmp::min_by(a, b, f64::total_cmp),
            Self::Maximum => std::cmp::max_by(a, b, f64::total_cmp),
            Self::Hardware(op) => return op.apply(a_bits, b_bits),
            Self::Scale => libm::scalbn(a, b as i32),
            _ => unreachable!("{self:?} takes integers"),
        })
    }
}

/// A comparison of floats or integers. With a NaN, only `NotEqual` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    /// Reads integers as signed.
    Less,
    /// Reads integers as signed.
    LessEqual,
    LessUnsigned,
    LessEqualUnsigned,
}

impl Comparison {
    /// The comparison's meaning, for operands of type `ty`.
    pub fn apply(self, ty: Scalar, a: u64, b: u64) -> bool {
        use std::cmp::Ordering::{Equal, Less};
        let order = match self {
            Self::LessUnsigned | Self::LessEqualUnsigned => Some(a.cmp(&b)),
            _ if ty.is_float() => ty.float(a).partial_cmp(&ty.float(b)),
            _ => Some(ty.signed(a).cmp(&ty.signed(b))),
        };
        match self {
            Self::Equal => order == Some(Equal),
            Self::NotEqual => order != Some(Equal),
            Self::Less | Self::LessUnsigned => order == Some(Less),
            Self::LessEqual | Self::LessEqualUnsigned => matches!(order, Some(Less | Equal)),
        }
    }
}

/// A float function that needs a loop or a table for some operands. A GPU calls its C library's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SlowPath {
    /// `sin`.
    Sine,
    /// `cos`.
    Cosine,
    /// `tan`.
    Tangent,
    /// `fmod`.
    Remainder,
}

impl SlowPath {
    /// The function's meaning, for operands and a result of type `ty`.
    pub fn apply(self, ty: Scalar, a: u64, b: u64) -> u64 {
        match (self, ty) {
            (Self::Remainder, _) => ty.round(remainder(ty.float(a), ty.float(b))),
            (_, Scalar::F32) => {
                large_angles::of_singles(self, &[f32::from_bits(a as u32)])[0].to_bits().into()
            }
            _ => large_angles::of_doubles(self, &[f64::from_bits(a)], 1)[0].to_bits(),
        }
    }
}

/// C's `fmod`. It takes 63 bits of the quotient at a time, where a library's loop takes one.
fn remainder(x: f64, y: f64) -> f64 {
    let parts = |value: f64| (value.abs().to_bits() >> 52, value.to_bits() & ((1 << 52) - 1) | 1 << 52);
    let ((x_field, mut rest), (y_field, divisor)) = (parts(x), parts(y));
    if !x.is_finite() || !(53..=x_field).contains(&y_field) {
        return libm::fmod(x, y);
    }
    let mut left = x_field - y_field;
    loop {
        let shift = left.min(63);
        (rest, left) = (((u128::from(rest) << shift) % u128::from(divisor)) as u64, left - shift);
        if left == 0 {
            return (rest as f64 * f64::from_bits((y_field - 52) << 52)).copysign(x);
        }
    }
}
