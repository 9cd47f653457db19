//! Single elements: rounding, and the results that the specification leaves open.

use ferrule_stablehlo::BinaryOp::*;
use ferrule_stablehlo::ElementType::{self, *};
use ferrule_stablehlo::{Direction, Literal, OpKind, Type, UnaryOp, evaluate};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn float(element: ElementType, value: f64) -> Literal {
    Literal::from_f64(Type::scalar(element), value)
}

fn integer(element: ElementType, value: i128) -> Literal {
    Literal::splat(Type::scalar(element), value as u128)
}

fn complex((real, imaginary): (f64, f64)) -> Literal {
    apply(OpKind::Binary(Complex), &[float(F64, real), float(F64, imaginary)], C128)
}

fn apply(kind: OpKind, operands: &[Literal], result: ElementType) -> Literal {
    evaluate::op(&kind, &operands.iter().collect::<Vec<_>>(), &Type::scalar(result)).unwrap()
}

/// Tells the zeros apart, but not the NaNs.
fn same(lhs: f64, rhs: f64) -> bool {
    lhs.to_bits() == rhs.to_bits() || (lhs.is_nan() && rhs.is_nan())
}

#[test]
fn integer_arithmetic() {
    let cases = [
        (Add, I4, 7, 1, -8),
        (Add, Bool, 1, 1, 1),
        (Multiply, U64, u64::MAX.into(), u64::MAX.into(), 1),
        (Divide, I32, -7, 2, -3),
        (Divide, I32, 5, 0, -1),
        (Divide, U4, 5, 0, 15),
        (Divide, I64, i64::MIN.into(), -1, i64::MIN.into()),
        (Remainder, I32, -7, 2, -1),
        (Remainder, U8, 200, 0, 200),
        (Remainder, I8, -128, -1, 0),
        (Power, I8, -3, 5, 13),
        (Power, I8, 2, -1, 0),
        (Power, I8, -1, -3, -1),
        (Power, I8, 0, 0, 1),
        (Power, I64, 2, 64, 0),
        (Power, I64, 3, 65, 3),
        (ShiftLeft, I8, 1, 7, -128),
        (ShiftLeft, I64, 1, 64, 0),
        (ShiftLeft, I32, 1, -1, 0),
        (ShiftRightLogical, I4, -1, 1, 7),
        (ShiftRightLogical, I16, -1, 16, 0),
        (ShiftRightArithmetic, U8, 128, 2, 224),
        (ShiftRightArithmetic, I32, -5, 99, -1),
        (Maximum, U32, u32::MAX.into(), 1, u32::MAX.into()),
    ];
    for (op, element, lhs, rhs, expected) in cases {
        let result = apply(OpKind::Binary(op), &[integer(element, lhs), integer(element, rhs)], element);
        assert_eq!(result.to_i128(0), expected, "{op:?} {element} {lhs} {rhs}");
    }
    let cases = [
        (UnaryOp::Abs, I8, -128, -128),
        (UnaryOp::CountLeadingZeros, I4, 0, 4),
        (UnaryOp::CountLeadingZeros, I64, -1, 0),
        (UnaryOp::Popcnt, I4, -1, 4),
        (UnaryOp::Not, Bool, 1, 0),
        (UnaryOp::Negate, U2, 1, 3),
    ];
    for (op, element, operand, expected) in cases {
        let result = apply(OpKind::Unary(op), &[integer(element, operand)], element);
        assert_eq!(result.to_i128(0), expected, "{op:?} {element} {operand}");
    }
}

#[test]
fn conversion_from_floats() {
    let cases = [
        (I8, 300.0, 127.0),
        (I4, -INFINITY, -8.0),
        (U8, -1.5, 0.0),
        (I32, NAN, 0.0),
        (I32, -2.9, -2.0),
        (Bool, NAN, 1.0),
        (Bool, -0.0, 0.0),
        (F16, 65519.0, 65504.0),
        (F16, 65520.0, INFINITY),
        (F8E5M2, -61440.0, -INFINITY),
        (F8E4M3, 247.0, 240.0),
        (F8E3M4, 15.75, INFINITY),
        (F8E4M3FN, 464.0, 448.0),
        (F8E4M3FN, 465.0, NAN),
        (F8E4M3FN, -1e-9, -0.0),
        (F8E4M3FNUZ, -1e-9, 0.0),
        (F8E4M3FNUZ, 248.0, NAN),
        (F8E4M3B11FNUZ, 30.5, 30.0),
        (F8E5M2FNUZ, INFINITY, NAN),
        (F4E2M1FN, INFINITY, 6.0),
        (F4E2M1FN, NAN, -0.0),
        (F6E2M3FN, -100.0, -7.5),
        (F6E3M2FN, 100.0, 28.0),
        (F8E8M0FNU, 3.0, 4.0),
        (F8E8M0FNU, 0.0, NAN),
        (F8E8M0FNU, -1.0, NAN),
        (F8E8M0FNU, 1e-60, 2f64.powi(-127)),
    ];
    for (element, value, expected) in cases {
        let result = float(element, value).to_f64(0);
        assert!(same(result, expected), "{value} as {element} is {result}");
    }
}

#[test]
fn narrow_floats_round_to_nearest_with_ties_to_even() {
    let is_narrow =
        |element: &&ElementType| element.is_float() && element.bits() <= 16 && **element != F8E8M0FNU;
    for &element in ElementType::ALL.iter().filter(is_narrow) {
        let value = |bits| Literal::splat(Type::scalar(element), bits).to_f64(0);
        for bits in (1..1 << (element.bits() - 1)).take_while(|&bits| value(bits).is_finite()) {
            let tie = (value(bits - 1) + value(bits)) / 2.0;
            let rounded =
                [tie.next_down(), tie, tie.next_up(), value(bits)].map(|value| float(element, value).bits(0));
            assert_eq!(rounded, [bits - 1, bits & !1, bits, bits], "{element} near {tie}");
        }
    }
}

#[test]
fn f32_agrees_with_the_processor() {
    for step in 0..20_000u64 {
        let value = f64::from_bits(0x3600_0000_0000_0000 + step * 0x0000_4321_9876_5431);
        assert_eq!(float(F32, value).to_f64(0), f64::from(value as f32));
    }
}

#[test]
fn wide_results_are_rounded_once() {
    let just_past_a_tie = (1 << 60) + (1 << 36) + 1;
    let converted = apply(OpKind::Convert, &[integer(I64, just_past_a_tie)], F32);
    assert_eq!(converted.to_i128(0), (1 << 60) + (1 << 37));
    // 17 × 17 lies halfway between two numbers of this type.
    for (addend, expected) in [(1e-30, 290.0), (0.0, 288.0)] {
        assert_eq!(
            apply(OpKind::Fma, &[17.0, 17.0, addend].map(|value| float(BF16, value)), BF16).to_f64(0),
            expected
        );
    }
}

#[test]
fn zeros_and_nans() {
    let reduce = |exponent_bits, mantissa_bits| OpKind::ReducePrecision { exponent_bits, mantissa_bits };
    let less = |total_order| OpKind::Compare { direction: Direction::Less, total_order };
    let cases: [(OpKind, &[f64], f64); 16] = [
        (OpKind::Binary(Maximum), &[-0.0, 0.0], 0.0),
        (OpKind::Binary(Minimum), &[0.0, -0.0], -0.0),
        (OpKind::Binary(Minimum), &[1.0, NAN], NAN),
        (OpKind::Binary(Remainder), &[-4.0, 2.0], -0.0),
        (OpKind::Unary(UnaryOp::Sign), &[-0.0], -0.0),
        (OpKind::Unary(UnaryOp::Rsqrt), &[-0.0], -INFINITY),
        (OpKind::Unary(UnaryOp::RoundNearestAfz), &[-2.5], -3.0),
        (OpKind::Unary(UnaryOp::RoundNearestEven), &[-0.5], -0.0),
        (OpKind::Clamp, &[3.0, 2.0, 1.0], 1.0),
        (OpKind::Clamp, &[NAN, 2.0, 5.0], NAN),
        (reduce(5, 0), &[3.0], 2.0),
        (reduce(5, 10), &[-1e-6], -0.0),
        (reduce(5, 10), &[65520.0], INFINITY),
        (less(false), &[-0.0, 0.0], 0.0),
        (less(true), &[-0.0, 0.0], 1.0),
        (less(true), &[-NAN, -INFINITY], 1.0),
    ];
    for (kind, values, expected) in cases {
        let element = if matches!(kind, OpKind::Compare { .. }) { Bool } else { F32 };
        let operands: Vec<Literal> = values.iter().map(|&value| float(F32, value)).collect();
        let result = apply(kind.clone(), &operands, element).to_f64(0);
        assert!(same(result, expected), "{kind:?} of {values:?} is {result}");
    }
}

#[test]
fn complex_functions_at_their_edges() {
    use std::f64::consts::{FRAC_PI_4, PI};
    type Pair = (f64, f64);
    let cases: [(OpKind, &[Pair], Pair); 11] = [
        (OpKind::Unary(UnaryOp::Sqrt), &[(-4.0, -0.0)], (0.0, -2.0)),
        (OpKind::Unary(UnaryOp::Sqrt), &[(0.0, 1.62e308)], (9e153, 9e153)),
        (OpKind::Unary(UnaryOp::Log), &[(-1.0, -0.0)], (0.0, -PI)),
        (OpKind::Unary(UnaryOp::Log), &[(INFINITY, INFINITY)], (INFINITY, FRAC_PI_4)),
        (OpKind::Unary(UnaryOp::LogPlusOne), &[(1e-30, 1e-30)], (1e-30, 1e-30)),
        (OpKind::Unary(UnaryOp::ExponentialMinusOne), &[(0.0, 1e-10)], (-5e-21, 1e-10)),
        (OpKind::Unary(UnaryOp::Exponential), &[(1000.0, 0.0)], (INFINITY, 0.0)),
        (OpKind::Unary(UnaryOp::Tanh), &[(-1000.0, 1.0)], (-1.0, 0.0)),
        (OpKind::Binary(Divide), &[(1.0, 0.0), (1e300, 1e300)], (5e-301, -5e-301)),
        (OpKind::Binary(Power), &[(0.0, 0.0), (0.0, 0.0)], (1.0, 0.0)),
        (OpKind::Binary(Maximum), &[(1.0, 2.0), (1.0, 3.0)], (1.0, 3.0)),
    ];
    for (kind, values, expected) in cases {
        let result = apply(kind.clone(), &values.iter().copied().map(complex).collect::<Vec<_>>(), C128);
        for (part, expected) in [(UnaryOp::Real, expected.0), (UnaryOp::Imag, expected.1)] {
            let part = apply(OpKind::Unary(part), std::slice::from_ref(&result), F64).to_f64(0);
            assert!(
                part == expected || (part / expected - 1.0).abs() < 1e-15,
                "{kind:?} of {values:?} has {part}"
            );
        }
    }
}

#[test]
fn splats_take_no_memory() {
    let huge = Type::new(F32, &[1 << 20, 1 << 20]);
    let broadcast = OpKind::BroadcastInDim { dimensions: Default::default() };
    let twos = evaluate::op(&broadcast, &[&float(F32, 2.0)], &huge).unwrap();
    let fours = evaluate::op(&OpKind::Binary(Multiply), &[&twos, &twos], &huge).unwrap();
    assert_eq!(fours, Literal::from_f64(huge, 4.0));
}
