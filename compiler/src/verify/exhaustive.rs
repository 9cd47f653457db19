//! The range of an index by visiting every point, for chains of divisions too long to reason about.

use std::collections::BTreeSet;

use crate::kernel::{Access, Affine, Axis, Body, Node, NodeId, Scalar, Term};

/// About a second's worth of nodes.
const MOST_WORK: usize = 1 << 27;
/// With more, a node is left to a later one that bounds it more tightly.
const MOST_VALUES: i128 = 1 << 16;

/// The least and greatest index where the mask is true, or `None` if there are too many cases. A node that comes from
/// data, such as a clamped start, takes every value that `bounds` allows it.
pub(super) fn exact_range(
    body: &Body,
    axes: &[Axis],
    access: &Access,
    bounds: impl Fn(NodeId) -> (i128, i128),
) -> Option<(i128, i128)> {
    let (mut is_data, mut is_free) = (vec![false; body.nodes.len()], vec![false; body.nodes.len()]);
    for id in body.needed(access.operands()) {
        let node = &body.nodes[id.index()];
        let is_known =
            matches!(node, Node::Constant(_) | Node::Index(_) | Node::Binary(..) | Node::Compare(..))
                && !node.operands().iter().any(|operand| is_data[operand.index()]);
        let is_bounded = bounds(id).1 - bounds(id).0 < MOST_VALUES
            && matches!(body.types[id.index()], Scalar::I32 | Scalar::I64);
        (is_data[id.index()], is_free[id.index()]) = (!is_known && !is_bounded, !is_known && is_bounded);
    }
    let order = body.needed_beyond(access.operands(), |id| is_free[id.index()]);
    let used = order.iter().flat_map(|id| body.nodes[id.index()].operands()).chain(access.operands());
    let free: BTreeSet<_> = used.filter(|id| is_free[id.index()]).collect();
    let value_count = |id: NodeId| (bounds(id).1 - bounds(id).0 + 1) as usize;
    let mut extents = axes.iter().map(|axis| axis.extent).chain(free.iter().map(|&id| value_count(id)));
    let points = extents.try_fold(1_usize, usize::checked_mul)?;
    if points.saturating_mul(order.len() + 1) > MOST_WORK || order.iter().any(|id| is_data[id.index()]) {
        return None;
    }
    let (mut position, mut values) = (vec![0; axes.len()], vec![0; body.nodes.len()]);
    let mut range = (i128::MAX, i128::MIN);
    for mut point in 0..points {
        for (along, axis) in position.iter_mut().zip(axes) {
            (*along, point) = ((point % axis.extent) as i64, point / axis.extent);
        }
        for &id in &free {
            let value = bounds(id).0 + (point % value_count(id)) as i128;
            (values[id.index()], point) =
                (body.types[id.index()].wrap(value as u64), point / value_count(id));
        }
        let index = |index: &Affine, values: &[u64]| {
            index.terms.iter().fold(index.constant, |sum, &(term, factor)| {
                let value = match term {
                    Term::Axis(axis) => position[axis as usize],
                    Term::Node(node) => body.types[node.index()].signed(values[node.index()]),
                };
                sum.wrapping_add(value.wrapping_mul(factor))
            })
        };
        for id in &order {
            let ty = body.types[id.index()];
            values[id.index()] = match body.nodes[id.index()] {
                Node::Constant(bits) => bits,
                Node::Index(ref affine) => ty.wrap(index(affine, &values) as u64),
                Node::Binary(op, a, b) => op.apply(ty, values[a.index()], values[b.index()]),
                Node::Compare(op, a, b) => {
                    op.apply(body.types[a.index()], values[a.index()], values[b.index()]).into()
                }
                _ => return None,
            };
        }
        if access.mask.is_none_or(|mask| values[mask.index()] != 0) {
            let reached = i128::from(index(&access.index, &values));
            range = (range.0.min(reached), range.1.max(reached));
        }
    }
    Some(range)
}
