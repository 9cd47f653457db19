//! Nodes with arithmetic operators, so that an expansion reads like its formula.
//!
//! Each operator is one primitive, or none when a constant operand makes it needless. Every shortcut here is
//! exact: the error-free sums and products elsewhere depend on that.

use std::cell::RefCell;
use std::ops;

use crate::kernel::{Binary, Builder, Comparison, HardwareUnary, Node, NodeId, Scalar, SlowPath, Unary};

/// A builder that many [`Value`]s share.
pub(super) struct Graph(RefCell<Builder>);

impl Graph {
    /// Lends `builder` to `expand`.
    pub fn with<R>(builder: &mut Builder, expand: impl FnOnce(&Self) -> R) -> R {
        let graph = Self(RefCell::new(std::mem::take(builder)));
        let result = expand(&graph);
        *builder = graph.0.into_inner();
        result
    }

    pub fn has_hardware_maths(&self) -> bool {
        self.0.borrow().has_hardware_maths()
    }

    pub fn value(&self, id: NodeId) -> Value<'_> {
        Value { graph: self, id }
    }

    pub fn constant(&self, ty: Scalar, bits: u64) -> Value<'_> {
        self.make(|builder| builder.constant(ty, bits))
    }

    fn make(&self, node: impl FnOnce(&mut Builder) -> NodeId) -> Value<'_> {
        self.value(node(&mut self.0.borrow_mut()))
    }
}

/// A node, and the graph that it is in. `>>` is the logical shift.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
}

/// A value, or a literal that takes the type of the value beside it.
pub(super) trait Operand<'a>: Copy {
    fn like(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn like(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, other: Value<'a>) -> Value<'a> {
        debug_assert!(other.ty().is_float());
        other.graph.constant(other.ty(), other.ty().round(self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn like(self, other: Value<'a>) -> Value<'a> {
        debug_assert!(!other.ty().is_float());
        other.graph.constant(other.ty(), self as u64)
    }
}

/// `2^exponent`, for the exponent of a normal `f64`.
pub(super) const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Looking at a node.
impl<'a> Value<'a> {
    pub fn ty(self) -> Scalar {
        self.graph.0.borrow().ty(self.id)
    }

    pub fn width(self) -> i64 {
        self.ty().bits().into()
    }

    /// The lowest integer of this width, whose only one bit is the sign.
    pub fn sign_bit(self) -> i64 {
        -1 << (self.width() - 1)
    }

    pub fn by_width<T>(self, narrow: T, wide: T) -> T {
        if self.width() == 64 { wide } else { narrow }
    }

    pub fn mantissa_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    pub fn exponent_bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    pub fn constant_bits(self) -> Option<u64> {
        self.graph.0.borrow().constant_bits(self.id)
    }

    pub fn constant_float(self) -> Option<f64> {
        self.constant_bits().map(|bits| self.ty().float(bits))
    }

    pub fn constant_integer(self) -> Option<i64> {
        self.constant_bits().map(|bits| self.ty().signed(bits))
    }

    pub fn inspect<R>(self, look: impl FnOnce(&Node) -> R) -> R {
        look(self.graph.0.borrow().node(self.id))
    }

    /// The operand, if this node is `op`.
    pub fn as_unary(self, op: Unary) -> Option<Self> {
        self.inspect(|node| match *node {
            Node::Unary(found, a) if found == op => Some(self.graph.value(a)),
            _ => None,
        })
    }

    /// The two operands, if this node is `op` and the second is an integer constant.
    pub fn as_binary_with_constant(self, op: Binary) -> Option<(Self, i64)> {
        self.inspect(|node| match *node {
            Node::Binary(found, a, b) if found == op => {
                Some((self.graph.value(a), self.graph.value(b).constant_integer()?))
            }
            _ => None,
        })
    }
}

/// Primitives.
impl<'a> Value<'a> {
    /// A constant of this value's type.
    pub fn literal(self, value: impl Operand<'a>) -> Self {
        value.like(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.cast(op, self.ty())
    }

    pub fn cast(self, op: Unary, to: Scalar) -> Self {
        if matches!(op, Unary::Negate | Unary::Not | Unary::Bitcast)
            && let Some(original) = self.as_unary(op)
        {
            return original;
        }
        self.graph.make(|builder| builder.cast(op, to, self.id))
    }

    pub fn hardware(self, op: HardwareUnary) -> Self {
        self.cast(Unary::Hardware(op), op.scalars().1)
    }

    pub fn convert(self, to: Scalar) -> Self {
        if self.ty() == to { self } else { self.cast(Unary::Convert, to) }
    }

    /// A float's bits.
    pub fn bits(self) -> Self {
        self.cast(Unary::Bitcast, self.by_width(Scalar::I32, Scalar::I64))
    }

    /// The float that has these bits.
    pub fn float(self) -> Self {
        self.cast(Unary::Bitcast, self.by_width(Scalar::F32, Scalar::F64))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        use Binary::*;
        let (mut a, mut b) = (self, other.like(self));
        if matches!(op, Add | Multiply | And | Or | Xor) && a.constant_bits().is_some() {
            (a, b) = (b, a);
        }
        let shortcut = if a.ty().is_float() {
            b.constant_float().and_then(|constant| match op {
                Multiply | Divide if constant == 1.0 => Some(a),
                Add if constant == 0.0 && constant.is_sign_negative() => Some(a),
                Subtract if constant == 0.0 && constant.is_sign_positive() => Some(a),
                _ => None,
            })
        } else {
            match (op, b.constant_integer()) {
                (Add | Subtract | Or | Xor, Some(0)) | (And, Some(-1)) => Some(a),
                (ShiftLeft | ShiftRightLogical | ShiftRightArithmetic | RotateLeft, Some(0)) => Some(a),
                (Multiply | Divide | DivideUnsigned, Some(1)) => Some(a),
                (Multiply | And, Some(0)) | (Or, Some(-1)) => Some(b),
                (Multiply, Some(factor)) if factor > 0 && factor.count_ones() == 1 => {
                    Some(a << i64::from(factor.ilog2()))
                }
                (And | Or, _) if a.id == b.id => Some(a),
                (Subtract | Xor, _) if a.id == b.id => Some(a.literal(0)),
                _ => None,
            }
        };
        shortcut.unwrap_or_else(|| self.graph.make(|builder| builder.binary(op, a.id, b.id)))
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        let (factor, addend) = (factor.like(self), addend.like(self));
        self.graph.make(|builder| builder.fma(self.id, factor.id, addend.id))
    }

    pub fn compare(self, op: Comparison, other: impl Operand<'a>) -> Self {
        let other = other.like(self);
        self.graph.make(|builder| builder.compare(op, self.id, other.id))
    }

    /// `replacement` where `condition` is true, and `self` elsewhere.
    pub fn replace(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        condition.select(replacement.like(self), self)
    }

    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        let otherwise = otherwise.like(then);
        if let Some(opposite) = self.as_unary(Unary::Not) {
            return opposite.select(otherwise, then);
        }
        self.graph.make(|builder| builder.select(self.id, then.id, otherwise.id))
    }

    /// `function(operands)` where `when` is true, and `self` elsewhere.
    pub fn or_rare(self, when: Self, function: SlowPath, operands: [Self; 2]) -> Self {
        let operands = operands.map(|operand| operand.id);
        self.graph.make(|builder| builder.rare(function, operands, when.id, self.id))
    }
}

/// Short names, and combinations of a few primitives.
impl<'a> Value<'a> {
    pub fn equal(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub fn not_equal(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::NotEqual, other)
    }

    pub fn less(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn less_equal(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::LessEqual, other)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Self {
        other.like(self).less(self)
    }

    pub fn greater_equal(self, other: impl Operand<'a>) -> Self {
        other.like(self).less_equal(self)
    }

    pub fn is_nan(self) -> Self {
        self.not_equal(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equal(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().less(f64::INFINITY)
    }

    /// Whether a float's sign bit is set.
    pub fn is_sign_negative(self) -> Self {
        self.bits().less(0)
    }

    /// The lesser of the two, in one instruction. With a NaN on either side it is `self`.
    pub fn at_most(self, limit: impl Operand<'a>) -> Self {
        self.replace(self.greater(limit), limit)
    }

    /// The greater of the two, in one instruction. With a NaN on either side it is `self`.
    pub fn at_least(self, limit: impl Operand<'a>) -> Self {
        self.replace(self.less(limit), limit)
    }

    pub fn abs(self) -> Self {
        if self.as_unary(Unary::Abs).is_some() { self } else { self.unary(Unary::Abs) }
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn truncate(self) -> Self {
        self.unary(Unary::Truncate)
    }

    pub fn reciprocal(self) -> Self {
        self.literal(1.0) / self
    }

    /// `self × 2^exponent`, within the limits of [`Binary::Scale`].
    pub fn scale(self, exponent: Self) -> Self {
        self.binary(Binary::Scale, exponent)
    }

    pub fn shift_right_arithmetic(self, amount: impl Operand<'a>) -> Self {
        self.binary(Binary::ShiftRightArithmetic, amount)
    }

    /// `self`, negated where the sign bit of `sign` is set.
    pub fn times_sign_of(self, sign: Self) -> Self {
        (self.bits() ^ (sign.bits() & sign.sign_bit())).float()
    }

    /// The polynomial with these coefficients, lowest first, by Horner's rule.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, others) = coefficients.split_last().expect("a polynomial has coefficients");
        others.iter().rev().fold(self.literal(highest), |sum, &coefficient| self.fma(sum, coefficient))
    }

    /// The whole number nearest to `self * factor`, and an integer with the same low bits. The product must
    /// be less than a quarter of `2^precision` in size. A zero result is always positive.
    pub fn nearest_multiple(self, factor: f64) -> (Self, Self) {
        let shifter = 1.5 * power_of_two(self.mantissa_bits());
        let shifted = self.fma(factor, shifter);
        (shifted - shifter, shifted.bits())
    }

    /// The whole number `n` nearest to `self * factor`, and `2^n`, which must be normal. On most targets this is
    /// cheaper than [`Self::scale`].
    pub fn nearest_exponent(self, factor: f64) -> (Self, Self) {
        let shifter = 1.5 * power_of_two(self.mantissa_bits()) + self.exponent_bias() as f64;
        let shifted = self.fma(factor, shifter);
        (shifted - shifter, (shifted.bits() << self.mantissa_bits()).float())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRightLogical,
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty().is_float() { self.unary(Unary::Negate) } else { self.literal(0) - self }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
