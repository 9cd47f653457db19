//! The ops that have one right answer, on every real type.

use ferrule_stablehlo::{BinaryOp, Direction, Family, UnaryOp};

use super::*;
use crate::scalar;

const DIRECTIONS: [Direction; 6] = [
    Direction::Equal,
    Direction::NotEqual,
    Direction::Less,
    Direction::LessEqual,
    Direction::Greater,
    Direction::GreaterEqual,
];

fn check(function: &Function, kind: &OpKind, types: &[ElementType], operands: &[u128]) {
    let result = function.result;
    let (found, expected) =
        (function.run(operands, Subnormals::Kept), reference(kind, types, operands, result));
    assert!(
        agree(result, found, expected, 0),
        "{kind:?} of {operands:x?} in {types:?} to {result} gave {found:#x}, not {expected:#x}"
    );
}

/// Every pair of a type of up to 4 bits. Of another, the special pairs and each value with a few others.
fn pairs(ty: ElementType) -> Vec<[u128; 2]> {
    let (all, mut random) = (values(ty, 250), fastrand::Rng::with_seed(2));
    let special = if ty.bits() <= 4 { all.clone() } else { special_values(ty) };
    let mut pairs: Vec<_> = special.iter().flat_map(|&x| special.iter().map(move |&y| [x, y])).collect();
    pairs.extend(all.iter().cycle().take(3 * all.len()).map(|&x| [x, all[random.usize(..all.len())]]));
    pairs
}

fn binary_ops(ty: ElementType) -> Vec<BinaryOp> {
    use BinaryOp::*;
    let mut ops = vec![Add, Multiply, Maximum, Minimum];
    if !ty.is_float() {
        ops.extend([And, Or, Xor]);
    }
    if ty != ElementType::Bool {
        ops.extend([Subtract, Divide, Remainder]);
    }
    if ty.is_integer() {
        ops.extend([Power, ShiftLeft, ShiftRightArithmetic, ShiftRightLogical]);
    }
    ops
}

#[test]
fn unary_ops_match_the_evaluator() {
    use UnaryOp::*;
    for ty in real_types() {
        let ops = match ty.family() {
            Family::Bool => &[Not][..],
            Family::Float => &[
                Abs,
                Ceil,
                Floor,
                Imag,
                IsFinite,
                Negate,
                Real,
                RoundNearestAfz,
                RoundNearestEven,
                Sign,
                Sqrt,
            ],
            _ => &[Abs, CountLeadingZeros, Negate, Not, Popcnt, Sign],
        };
        let values = values(ty, 1000);
        for &op in ops {
            let kind = OpKind::Unary(op);
            let function = Function::of(&kind, &[ty], if op == IsFinite { ElementType::Bool } else { ty });
            values.iter().for_each(|&x| check(&function, &kind, &[ty], &[x]));
        }
    }
}

#[test]
fn binary_ops_match_the_evaluator() {
    for ty in real_types() {
        let pairs = pairs(ty);
        for kind in binary_ops(ty).into_iter().map(OpKind::Binary) {
            let function = Function::of(&kind, &[ty; 2], ty);
            pairs.iter().for_each(|pair| check(&function, &kind, &[ty; 2], pair));
        }
    }
}

#[test]
fn a_constant_operand_changes_no_result() {
    use ElementType::*;
    for ty in [Bool, I2, U4, I8, U16, I32, U32, I64, U64, F8E4M3FNUZ, BF16, F32, F64] {
        let values = special_values(ty);
        for kind in binary_ops(ty).into_iter().map(OpKind::Binary) {
            for (&fixed, side) in values.iter().flat_map(|bits| [(bits, 0), (bits, 1)]) {
                let function = Function::new(&[ty; 2], ty, |builder, x| {
                    let mut x = x.to_vec();
                    x[side] = scalar::constant(builder, ty, fixed);
                    expand(builder, &kind, ty, ty, &x)
                });
                for &other in &values {
                    check(
                        &function,
                        &kind,
                        &[ty; 2],
                        &if side == 0 { [fixed, other] } else { [other, fixed] },
                    );
                }
            }
        }
    }
}

/// Narrow integers skip the wraps that the next op makes needless, and must skip no others.
#[test]
fn chains_of_integer_ops_match_the_evaluator() {
    let types: Vec<_> = real_types().filter(|ty| ty.is_integer()).collect();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1500 {
        let steps = [(); 4].map(|()| {
            let ty = types[random.usize(..types.len())];
            (
                ty,
                OpKind::Binary(random.choice(binary_ops(ty)).unwrap()),
                random.choice(special_values(ty)).unwrap(),
            )
        });
        let (first, last) = (steps[0].0, steps[3].0);
        let function = Function::new(&[first], last, |builder, x| {
            let step = |(from, x), &(ty, ref kind, bits)| {
                let operands = [scalar::convert(builder, from, ty, x), scalar::constant(builder, ty, bits)];
                (ty, expand(builder, kind, ty, ty, &operands))
            };
            steps.iter().fold((first, x[0]), step).1
        });
        for x in [(); 4].map(|()| random.u128(..1 << first.bits())) {
            let step = |(from, x), &(ty, ref kind, bits)| {
                (ty, reference(kind, &[ty; 2], &[reference(&OpKind::Convert, &[from], &[x], ty), bits], ty))
            };
            assert_eq!(
                function.run(&[x], Subnormals::Kept),
                steps.iter().fold((first, x), step).1,
                "{steps:?} of {x}"
            );
        }
    }
}

#[test]
fn comparisons_match_the_evaluator() {
    for ty in real_types() {
        let pairs = pairs(ty);
        for (direction, total_order) in
            DIRECTIONS.into_iter().flat_map(|found| [(found, false), (found, true)])
        {
            if total_order && !ty.is_float() {
                continue;
            }
            let kind = OpKind::Compare { direction, total_order };
            let function = Function::of(&kind, &[ty; 2], ElementType::Bool);
            // Widening a half sets a NaN's quiet bit, which reorders NaNs of one sign among themselves.
            let is_open =
                |pair: &[u128; 2]| ty == ElementType::F16 && pair.iter().all(|&x| to_f64(ty, x).is_nan());
            pairs
                .iter()
                .filter(|pair| !is_open(pair))
                .for_each(|pair| check(&function, &kind, &[ty; 2], pair));
        }
    }
}

#[test]
fn conversions_match_the_evaluator() {
    for from in real_types() {
        let values = values(from, 1500);
        for to in real_types() {
            let function = Function::of(&OpKind::Convert, &[from], to);
            values.iter().for_each(|&x| check(&function, &OpKind::Convert, &[from], &[x]));
        }
    }
}

#[test]
fn conversions_round_once() {
    use ElementType::*;
    let above_tie = |tie: f64| u128::from(tie.next_up().to_bits());
    for (from, bits, to, expected) in [
        (F64, above_tie(257.0), BF16, 258.0),
        (F64, above_tie(2049.0), F16, 2050.0),
        (F64, above_tie(17.0), F8E4M3FN, 18.0),
        (I32, (257 << 22) + 1, BF16, 258.0 * 2f64.powi(22)),
        (I64, u128::from(((-257_i64 << 50) - 1) as u64), BF16, -258.0 * 2f64.powi(50)),
        (U64, (257 << 55) + 1, BF16, 258.0 * 2f64.powi(55)),
        (U64, (1 << 63) + (1 << 39) + 1, F32, 2f64.powi(63) + 2f64.powi(40)),
    ] {
        let found = Function::of(&OpKind::Convert, &[from], to).run(&[bits], Subnormals::Flushed);
        assert_eq!(to_f64(to, found), expected, "{from} to {to}");
    }
}

#[test]
fn a_fused_multiply_add_rounds_once() {
    let mut random = fastrand::Rng::with_seed(4);
    for ty in real_types().filter(|ty| ty.is_float()) {
        let (function, addends) = (Function::of(&OpKind::Fma, &[ty; 3], ty), values(ty, 500));
        for [x, y] in pairs(ty) {
            check(&function, &OpKind::Fma, &[ty; 3], &[x, y, addends[random.usize(..addends.len())]]);
        }
    }
}

#[test]
fn reduce_precision_matches_the_evaluator() {
    for ty in real_types().filter(|ty| ty.is_float()) {
        let values = values(ty, 600);
        for (exponent_bits, mantissa_bits) in
            [(1, 0), (2, 1), (4, 3), (5, 2), (5, 10), (8, 0), (8, 7), (8, 23), (11, 40), (99, 99)]
        {
            let kind = OpKind::ReducePrecision { exponent_bits, mantissa_bits };
            let function = Function::of(&kind, &[ty], ty);
            values.iter().for_each(|&x| check(&function, &kind, &[ty], &[x]));
        }
    }
}

#[test]
fn bits_survive_decoding_and_encoding() {
    for ty in real_types() {
        let function = Function::new(&[ty], ty, |_, x| x[0]);
        let above = if ty.bits() < 32 { 0xa5a5_a5a5 << ty.bits() } else { 0 };
        for x in values(ty, 2000) {
            assert_eq!(function.run(&[x | above], Subnormals::Flushed), x, "{ty}");
        }
    }
}
