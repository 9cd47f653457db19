//! The primitives over a tile. The common ones have loops of their own, which the compiler vectorises; the
//! rest go through their `apply`.

use std::cell::Cell;

use ferrule_compiler::kernel::{Binary, Comparison, Scalar, Unary};

/// The bits of one node's value at each point of a tile.
pub type Tile<'a> = &'a [Cell<u64>];

trait Bits: Copy {
    fn read(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! bits {
    ($($ty:ty: $read:expr, $write:expr;)*) => {$(
        impl Bits for $ty {
            fn read(bits: u64) -> Self {
                $read(bits)
            }
            fn bits(self) -> u64 {
                u64::from($write(self))
            }
        }
    )*};
}

bits! {
    bool: |bits| bits != 0, |value: bool| value;
    u32: |bits| bits as u32, |value: u32| value;
    i32: |bits| bits as i32, i32::cast_unsigned;
    u64: |bits| bits, |value: u64| value;
    f32: |bits| f32::from_bits(bits as u32), f32::to_bits;
    f64: f64::from_bits, f64::to_bits;
}

fn map1<A: Bits, R: Bits>(out: Tile, a: Tile, function: impl Fn(A) -> R) {
    for (out, a) in out.iter().zip(a) {
        out.set(function(A::read(a.get())).bits());
    }
}

fn map2<A: Bits, R: Bits>(out: Tile, a: Tile, b: Tile, function: impl Fn(A, A) -> R) {
    for ((out, a), b) in out.iter().zip(a).zip(b) {
        out.set(function(A::read(a.get()), A::read(b.get())).bits());
    }
}

fn map3<A: Bits>(out: Tile, [a, b, c]: [Tile; 3], function: impl Fn(A, A, A) -> A) {
    for (((out, a), b), c) in out.iter().zip(a).zip(b).zip(c) {
        out.set(function(A::read(a.get()), A::read(b.get()), A::read(c.get())).bits());
    }
}

pub fn copy(out: Tile, a: Tile) {
    map1(out, a, |a: u64| a);
}

pub fn fill(out: Tile, bits: u64) {
    out.iter().for_each(|out| out.set(bits));
}

pub fn unary(op: Unary, from: Scalar, to: Scalar, out: Tile, a: Tile) {
    let sign = 1u64 << (from.bits() - 1);
    match (op, from, to) {
        (Unary::Bitcast | Unary::ZeroExtend, ..) => copy(out, a),
        (Unary::Negate, ..) => map1(out, a, |a: u64| a ^ sign),
        (Unary::Abs, ..) => map1(out, a, |a: u64| a & !sign),
        (Unary::Not, ..) => map1(out, a, |a: u64| to.wrap(!a)),
        (Unary::Sqrt, Scalar::F32, _) => map1(out, a, f32::sqrt),
        (Unary::RoundEven, Scalar::F32, _) => map1(out, a, f32::round_ties_even),
        (Unary::Convert, Scalar::I32, Scalar::F32) => map1(out, a, |a: i32| a as f32),
        (Unary::Convert, Scalar::F32, Scalar::I32) => map1(out, a, |a: f32| a as i32),
        _ => map1(out, a, |a| op.apply(from, to, a)),
    }
}

pub fn binary(op: Binary, ty: Scalar, out: Tile, a: Tile, b: Tile) {
    use Scalar::{F32, F64, I32, I64};
    match (op, ty) {
        (Binary::Add, F32) => map2(out, a, b, |a: f32, b| a + b),
        (Binary::Add, F64) => map2(out, a, b, |a: f64, b| a + b),
        (Binary::Add, I32) => map2(out, a, b, u32::wrapping_add),
        (Binary::Add, I64) => map2(out, a, b, u64::wrapping_add),
        (Binary::Subtract, F32) => map2(out, a, b, |a: f32, b| a - b),
        (Binary::Subtract, F64) => map2(out, a, b, |a: f64, b| a - b),
        (Binary::Subtract, I32) => map2(out, a, b, u32::wrapping_sub),
        (Binary::Multiply, F32) => map2(out, a, b, |a: f32, b| a * b),
        (Binary::Multiply, F64) => map2(out, a, b, |a: f64, b| a * b),
        (Binary::Multiply, I32) => map2(out, a, b, u32::wrapping_mul),
        (Binary::Divide, F32) => map2(out, a, b, |a: f32, b| a / b),
        (Binary::Divide, F64) => map2(out, a, b, |a: f64, b| a / b),
        (Binary::Minimum, I32) => map2(out, a, b, i32::min),
        (Binary::Maximum, I32) => map2(out, a, b, i32::max),
        (Binary::And, _) => map2(out, a, b, |a: u64, b| a & b),
        (Binary::Or, _) => map2(out, a, b, |a: u64, b| a | b),
        (Binary::Xor, _) => map2(out, a, b, |a: u64, b| a ^ b),
        (Binary::ShiftLeft, I32) => map2(out, a, b, u32::unbounded_shl),
        (Binary::ShiftRightLogical, I32) => map2(out, a, b, u32::unbounded_shr),
        (Binary::RotateLeft, I32) => map2(out, a, b, u32::rotate_left),
        _ => map2(out, a, b, |a, b| op.apply(ty, a, b)),
    }
}

pub fn compare(op: Comparison, ty: Scalar, out: Tile, a: Tile, b: Tile) {
    use Scalar::{F32, F64, I32, I64};
    match (op, ty) {
        (Comparison::Equal, I32 | I64) => map2(out, a, b, |a: u64, b| a == b),
        (Comparison::Equal, F32) => map2(out, a, b, |a: f32, b| a == b),
        (Comparison::NotEqual, F32) => map2(out, a, b, |a: f32, b| a != b),
        (Comparison::Less, F32) => map2(out, a, b, |a: f32, b| a < b),
        (Comparison::Less, F64) => map2(out, a, b, |a: f64, b| a < b),
        (Comparison::Less, I32) => map2(out, a, b, |a: i32, b| a < b),
        (Comparison::LessEqual, F32) => map2(out, a, b, |a: f32, b| a <= b),
        (Comparison::LessEqual, I32) => map2(out, a, b, |a: i32, b| a <= b),
        (Comparison::LessUnsigned, _) => map2(out, a, b, |a: u64, b| a < b),
        _ => map2(out, a, b, |a, b| op.apply(ty, a, b)),
    }
}

pub fn fma(ty: Scalar, out: Tile, operands: [Tile; 3]) {
    if ty == Scalar::F32 { map3(out, operands, f32::mul_add) } else { map3(out, operands, f64::mul_add) }
}

pub fn select(out: Tile, operands: [Tile; 3]) {
    map3(out, operands, |condition: u64, a, b| if condition != 0 { a } else { b });
}
