//! Numbers of twice the precision, held as the sum of two floats.

use super::value::{Operand, Value};

/// `high + low`, where `low` is about as small as the rounding error of `high`.
#[derive(Clone, Copy)]
pub(super) struct Wide<'a> {
    pub high: Value<'a>,
    pub low: Value<'a>,
}

impl<'a> Wide<'a> {
    /// The exact sum.
    pub fn sum(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// The exact sum, in half the steps, when `larger` is zero or has no lower exponent than `smaller`.
    pub fn ordered_sum(larger: Value<'a>, smaller: Value<'a>) -> Self {
        let high = larger + smaller;
        Self { high, low: smaller - (high - larger) }
    }

    /// The exact product, unless it overflows or underflows.
    pub fn product(a: Value<'a>, b: impl Operand<'a>) -> Self {
        let high = a * b;
        Self { high, low: a.fma(b, -high) }
    }

    pub fn times(self, factor: impl Operand<'a>) -> Self {
        let product = Self::product(self.high, factor);
        Self { low: self.low.fma(factor, product.low), ..product }
    }

    pub fn plus(self, other: Self) -> Self {
        Self::sum(self.high, other.high).plus_small(self.low + other.low)
    }

    /// Adds a correction that is no larger than `low` may be.
    pub fn plus_small(self, correction: Value<'a>) -> Self {
        Self { low: self.low + correction, ..self }
    }
}
