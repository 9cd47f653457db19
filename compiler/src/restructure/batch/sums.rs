//! A block cannot call a library, so the products in its task become sums. Those fuse with the slices that they read.

use ferrule_stablehlo::{BinaryOp, Dot, ElementType, Function, OpKind, Region, Result, Type, ValueId};

use super::is_control;
use crate::Target;
use crate::classify::needs_full_precision;
use crate::restructure::{replacement, splice};
use crate::scalar::TF32_MANTISSA_BITS;
use crate::simplify::Graph;

/// Replaces the products in a region, at any depth.
pub(super) fn expand_products(
    function: &mut Function,
    target: &dyn Target,
    region: &mut Region,
) -> Result<()> {
    let mut replacements = Vec::new();
    for (position, op) in region.ops.iter_mut().enumerate() {
        if is_control(op) {
            op.regions.iter_mut().try_for_each(|inner| expand_products(function, target, inner))?;
        } else if let OpKind::DotGeneral(dot) = &op.kind {
            let ops = replacement(function, target, op, |graph| {
                let element = graph.element(op.results[0]);
                Ok([product_as_sum(graph, dot, [op.operands[0], op.operands[1]], element)?][..].into())
            })?;
            replacements.push((position, ops));
        }
    }
    splice(region, replacements);
    Ok(())
}

/// `[batch.., m, k] × [batch.., k, n]`, with the factors rounded as the library would.
pub(super) fn product_as_sum(
    graph: &mut Graph,
    dot: &Dot,
    factors: [ValueId; 2],
    element: ElementType,
) -> Result<ValueId> {
    let (mut grid, batch) = (graph.shape(factors[0]), graph.ty(factors[0]).rank() - 2);
    grid.insert(batch + 1, graph.shape(factors[1])[batch + 1]);
    let [left, right] = [(factors[0], [0, 2]), (factors[1], [2, 1])].map(|(mut factor, along)| {
        if graph.element(factor) == ElementType::F32 && !needs_full_precision(dot) {
            let kind = OpKind::ReducePrecision { exponent_bits: 8, mantissa_bits: TF32_MANTISSA_BITS };
            factor = graph.emit(kind, &[factor], graph.ty(factor).clone());
        }
        let wide = graph.convert(factor, element);
        graph.broadcast(wide, &grid, &(0..batch).chain(along.map(|at| batch + at)).collect::<Vec<_>>())
    });
    let (terms, zero) = (graph.binary(BinaryOp::Multiply, left, right), graph.zeros(Type::scalar(element)));
    let addition = graph.binary_region(BinaryOp::Add, element)?;
    Ok(graph.reduce(&[batch + 2], &[terms, zero], addition)?[0])
}
