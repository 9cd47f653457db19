//! How many nodes the common expansions take. Each costs both run time and compile time.

use ferrule_stablehlo::{BinaryOp, UnaryOp};

use super::*;
use crate::kernel::{Access, Affine};
use crate::scalar;

/// The nodes between loads of type `ty` and a store, without constants and bitcasts, which cost nothing.
fn work(ty: ElementType, expand: impl FnOnce(&mut Builder, [Element; 2]) -> Element) -> Vec<Node> {
    let mut builder = Builder::default();
    let operands = [0, 1].map(|buffer| {
        let access = Access { buffer, index: Affine::default(), mask: None };
        let loaded = builder.load(scalar::storage(ty).scalar(), access);
        Element::Real(scalar::decode(&mut builder, ty, loaded))
    });
    let Element::Real(result) = expand(&mut builder, operands) else { unreachable!() };
    let stored = scalar::encode(&mut builder, ty, result);
    let body = builder.finish();
    let nodes = used_nodes(&body, &[stored]).into_iter().map(|id| body.nodes[id.index()].clone());
    nodes
        .filter(|node| {
            !matches!(
                node,
                Node::Constant(_) | Node::Parameter(_) | Node::Load(_) | Node::Unary(Unary::Bitcast, _)
            )
        })
        .collect()
}

#[test]
fn moving_data_decodes_nothing() {
    for ty in real_types() {
        let masks = usize::from((2..8).contains(&ty.bits()));
        assert_eq!(work(ty, |_, [x, _]| x).len(), masks, "{ty}");
        if ty.is_float() {
            let padded = work(ty, |builder, [x, y]| {
                let [first, second] = [0, 1].map(|position| builder.parameter(Scalar::Bool, position));
                let (joined, padding) =
                    (scalar::select(builder, first, x, y), scalar::constant(builder, ty, 1));
                scalar::select(builder, second, joined, padding)
            });
            assert_eq!(padded.len(), masks + 2, "{ty}");
        }
    }
}

#[test]
fn the_hot_functions_stay_small() {
    use UnaryOp::*;
    let ty = ElementType::F32;
    let sizes = [Exponential, Tanh, Logistic, Log, Sine, Cosine]
        .map(|op| work(ty, |builder, [x, _]| scalar::unary(builder, op, ty, x)).len());
    assert_eq!(sizes, [15, 18, 18, 26, 23, 24]);
}

#[test]
fn constant_operands_remove_guards() {
    use BinaryOp::*;
    use ElementType::{F32, I32, U32};
    for (op, ty, constant, size) in [
        (Divide, I32, 7.0, 1),
        (Divide, U32, 8.0, 1),
        (Remainder, U32, 8.0, 1),
        (Remainder, I32, 7.0, 3),
        (Power, I32, 2.0, 1),
        (Power, F32, 2.0, 1),
        (Add, I32, 0.0, 0),
        (Multiply, F32, 1.0, 0),
    ] {
        let nodes = work(ty, |builder, [x, _]| {
            let constant = scalar::constant(builder, ty, from_f64(ty, constant));
            scalar::binary(builder, op, ty, x, constant)
        });
        assert_eq!(nodes.len(), size, "{op:?} by {constant} in {ty}: {nodes:?}");
    }
}

#[test]
fn two_shifts_make_a_rotation() {
    let ty = ElementType::U32;
    let shifts = |builder: &mut Builder, x, left, right| {
        let [up, down] =
            [(BinaryOp::ShiftLeft, left), (BinaryOp::ShiftRightLogical, right)].map(|(op, amount)| {
                let amount = scalar::constant(builder, ty, amount);
                scalar::binary(builder, op, ty, x, amount)
            });
        scalar::binary(builder, BinaryOp::Or, ty, up, down)
    };
    assert!(matches!(
        work(ty, |builder, [x, _]| shifts(builder, x, 13, 19))[..],
        [Node::Binary(Binary::RotateLeft, ..)]
    ));
    assert_eq!(work(ty, |builder, [x, _]| shifts(builder, x, 13, 18)).len(), 3);
    let rotate = Function::new(&[ty], ty, |builder, x| shifts(builder, x[0], 13, 19));
    assert_eq!(rotate.run(&[0x8765_4321], Subnormals::Kept), 0x8765_4321_u32.rotate_left(13).into());
}
