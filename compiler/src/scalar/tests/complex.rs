//! The complex ops, against the evaluator in `complex<f64>`.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use ferrule_stablehlo::{BinaryOp, Direction, UnaryOp};

use super::*;

const TYPES: [ElementType; 2] = [ElementType::C64, ElementType::C128];
const INFINITY: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn pack(ty: ElementType, [re, im]: [f64; 2]) -> u128 {
    let scalar = crate::scalar::register_type(ty);
    u128::from(scalar.round(re)) | u128::from(scalar.round(im)) << scalar.bits()
}

fn unpack(ty: ElementType, bits: u128) -> [f64; 2] {
    let scalar = crate::scalar::register_type(ty);
    [bits, bits >> scalar.bits()].map(|part| scalar.float(part as u64))
}

/// The type's unit roundoff, least normal value and largest value.
fn limits(ty: ElementType) -> (f64, f64, f64) {
    match ty.real_part() {
        ElementType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
    }
}

fn moderate(count: usize, seed: u64) -> Vec<[f64; 2]> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| [(); 2].map(|()| (random.f64() * 2.0 - 1.0) * 2f64.powi(random.i32(-6..3)))).collect()
}

/// A grid of finite numbers, from the least normal one to the largest.
fn plane(ty: ElementType) -> Vec<[f64; 2]> {
    let (_, least, largest) = limits(ty);
    let sizes = [
        0.0,
        4.0 * least,
        least.sqrt() / 9.0,
        1e-5,
        0.6,
        1.0,
        30.0,
        largest.ln() + 0.2,
        largest.sqrt() * 9.0,
        largest,
    ];
    let parts: Vec<_> = sizes.into_iter().flat_map(|size| [size, -size]).collect();
    parts.iter().flat_map(|&re| parts.iter().map(move |&im| [re, im])).collect()
}

/// Allows each part an error of `bound` epsilons of the whole result's size.
fn check<const N: usize>(
    kind: OpKind,
    ty: ElementType,
    bound: f64,
    cases: impl IntoIterator<Item = [[f64; 2]; N]>,
) {
    let result = if kind == OpKind::Unary(UnaryOp::Abs) { ty.real_part() } else { ty };
    let (function, (epsilon, least, largest)) = (Function::of(&kind, &[ty; N], result), limits(ty));
    for case in cases {
        let bits = case.map(|z| pack(ty, z));
        let expected = unpack(ty, reference(&kind, &[ty; N], &bits, result));
        let allowed = bound * (epsilon * expected[0].abs().max(expected[1].abs()).min(largest) + least);
        for subnormals in [Subnormals::Kept, Subnormals::Flushed] {
            let found = unpack(ty, function.run(&bits, subnormals));
            // The reference may overflow on the way, where it has no wider type to work in.
            let is_close = |part: usize| {
                found[part] == expected[part]
                    || (found[part] - expected[part]).abs() <= allowed
                    || expected[part].is_nan()
            };
            assert!(
                is_close(0) && is_close(1),
                "{kind:?} of {case:?} in {ty}, {subnormals:?}: {found:?}, not {expected:?}"
            );
        }
    }
}

#[test]
fn functions_are_accurate_at_moderate_sizes() {
    use UnaryOp::*;
    for ty in TYPES {
        for op in [
            Abs,
            Cbrt,
            Cosine,
            Exp2,
            Exponential,
            ExponentialMinusOne,
            Log,
            Log2,
            LogPlusOne,
            Logistic,
            Negate,
            Rsqrt,
            Sign,
            Sine,
            Sqrt,
            Tan,
            Tanh,
        ] {
            check(OpKind::Unary(op), ty, 5.0, moderate(500, 7).into_iter().map(|z| [z]));
        }
        let pairs = || moderate(500, 8).into_iter().zip(moderate(500, 9)).map(<[_; 2]>::from);
        for op in [BinaryOp::Add, BinaryOp::Subtract, BinaryOp::Multiply, BinaryOp::Divide] {
            check(OpKind::Binary(op), ty, 2.0, pairs());
        }
        check(OpKind::Binary(BinaryOp::Power), ty, 20.0, pairs());
        check(OpKind::Binary(BinaryOp::Atan2), ty, 300.0, pairs());
    }
}

#[test]
fn functions_are_accurate_over_the_whole_plane() {
    use UnaryOp::*;
    let ty = ElementType::C64;
    for op in
        [Abs, Cosine, Exponential, ExponentialMinusOne, Log, LogPlusOne, Rsqrt, Sign, Sine, Sqrt, Tan, Tanh]
    {
        check(OpKind::Unary(op), ty, 5.0, plane(ty).into_iter().map(|z| [z]));
    }
    for op in [Abs, Log, LogPlusOne, Rsqrt, Sqrt, Tan, Tanh] {
        check(OpKind::Unary(op), ElementType::C128, 5.0, plane(ElementType::C128).into_iter().map(|z| [z]));
    }
    let (plane, mut random) = (plane(ty), fastrand::Rng::with_seed(10));
    let pairs = (0..4000).map(|_| [(); 2].map(|()| plane[random.usize(..plane.len())]));
    let fits = |[z, w]: &[[f64; 2]; 2]| z[0].hypot(z[1]) / w[0].hypot(w[1]) < f32::MAX.into();
    check(OpKind::Binary(BinaryOp::Divide), ty, 3.0, pairs.filter(fits));
}

#[test]
fn comparisons_and_conversions_match_the_evaluator() {
    let parts = [-1.0, 0.0, 2.5, INFINITY, NAN];
    for ty in TYPES {
        let numbers: Vec<_> = parts.iter().flat_map(|&re| parts.map(|im| pack(ty, [re, im]))).collect();
        let directions = [Direction::Equal, Direction::NotEqual, Direction::Less, Direction::GreaterEqual];
        let comparisons = directions
            .map(|direction| (OpKind::Compare { direction, total_order: false }, ElementType::Bool));
        let extremes = [BinaryOp::Maximum, BinaryOp::Minimum].map(|op| (OpKind::Binary(op), ty));
        for (kind, result) in comparisons.into_iter().chain(extremes) {
            let function = Function::of(&kind, &[ty; 2], result);
            for pair in numbers.iter().flat_map(|&z| numbers.iter().map(move |&w| [z, w])) {
                assert_eq!(
                    function.run(&pair, Subnormals::Kept),
                    reference(&kind, &[ty; 2], &pair, result),
                    "{kind:?}"
                );
            }
        }
        for other in [ElementType::C64, ElementType::C128, ElementType::BF16, ElementType::I8] {
            let z = pack(ty, [-2.7, 0.1]);
            let converted = reference(&OpKind::Convert, &[ty], &[z], other);
            assert_eq!(Function::of(&OpKind::Convert, &[ty], other).run(&[z], Subnormals::Kept), converted);
            let back = Function::of(&OpKind::Convert, &[other], ty).run(&[converted], Subnormals::Kept);
            assert_eq!(back, reference(&OpKind::Convert, &[other], &[converted], ty));
        }
    }
}

#[test]
fn special_values_are_right() {
    use BinaryOp::{Divide, Power};
    use OpKind::{Binary, Unary};
    use UnaryOp::*;
    type Parts = [f64; 2];
    let cases: &[(OpKind, &[Parts], Parts)] = &[
        (Unary(Sqrt), &[[-4.0, -0.0]], [0.0, -2.0]),
        (Unary(Sqrt), &[[-0.0, 0.0]], [0.0, 0.0]),
        (Unary(Sqrt), &[[NAN, -INFINITY]], [INFINITY, -INFINITY]),
        (Unary(Sqrt), &[[-INFINITY, 1.0]], [0.0, INFINITY]),
        (Unary(Rsqrt), &[[INFINITY, 1.0]], [0.0, -0.0]),
        (Unary(Log), &[[-0.0, 0.0]], [-INFINITY, PI]),
        (Unary(Log), &[[-1.0, -0.0]], [0.0, -PI]),
        (Unary(Log), &[[INFINITY, INFINITY]], [INFINITY, FRAC_PI_4]),
        (Unary(Log), &[[NAN, INFINITY]], [INFINITY, NAN]),
        (Unary(LogPlusOne), &[[-1.0, 0.0]], [-INFINITY, 0.0]),
        (Unary(LogPlusOne), &[[0.0, INFINITY]], [INFINITY, FRAC_PI_2]),
        (Unary(Exponential), &[[INFINITY, 0.0]], [INFINITY, 0.0]),
        (Unary(Exponential), &[[NAN, -0.0]], [NAN, -0.0]),
        (Unary(Exponential), &[[-INFINITY, -1.0]], [0.0, -0.0]),
        (Unary(Exponential), &[[1e30, 2.0]], [-INFINITY, INFINITY]),
        (Unary(ExponentialMinusOne), &[[-INFINITY, 1.0]], [-1.0, 0.0]),
        (Unary(Tanh), &[[-INFINITY, NAN]], [-1.0, 0.0]),
        (Unary(Tanh), &[[-0.0, -0.0]], [-0.0, -0.0]),
        (Unary(Tanh), &[[100.0, INFINITY]], [NAN, NAN]),
        (Unary(Sine), &[[0.0, -INFINITY]], [0.0, -INFINITY]),
        (Unary(Logistic), &[[-1e30, 1.0]], [0.0, 0.0]),
        (Unary(Sign), &[[0.0, 0.0]], [0.0, 0.0]),
        (Binary(Divide), &[[1.0, -1.0], [0.0, 0.0]], [INFINITY, -INFINITY]),
        (Binary(Divide), &[[1.0, 0.0], [INFINITY, INFINITY]], [0.0, -0.0]),
        (Binary(Divide), &[[INFINITY, INFINITY], [0.0, 2.0]], [INFINITY, -INFINITY]),
        (Binary(Divide), &[[0.0, 0.0], [0.0, 0.0]], [NAN, NAN]),
        (Binary(Power), &[[NAN, NAN], [0.0, 0.0]], [1.0, 0.0]),
        (Binary(Power), &[[0.0, 0.0], [2.0, 0.0]], [0.0, 0.0]),
        (Binary(Power), &[[10.0, 0.0], [3.0, 0.0]], [1000.0, 0.0]),
        (Binary(Power), &[[INFINITY, 0.0], [2.0, 0.0]], [INFINITY, 0.0]),
        (Binary(Power), &[[2.0, 0.0], [-INFINITY, 0.0]], [0.0, 0.0]),
    ];
    for ty in TYPES {
        for (kind, operands, expected) in cases {
            let bits: Vec<_> = operands.iter().map(|&z| pack(ty, z)).collect();
            let found = Function::of(kind, &vec![ty; bits.len()], ty).run(&bits, Subnormals::Flushed);
            let text = |bits| format!("{:?}", unpack(ty, bits));
            assert_eq!(text(found), text(pack(ty, *expected)), "{kind:?} of {operands:?} in {ty}");
        }
    }
}
