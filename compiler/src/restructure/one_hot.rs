//! A scatter of one element into each row of an array that a kernel is about to write, as a selection in that kernel.
//!
//! This is the gradient of `take_along_axis`, and so of a cross entropy. As a scatter it would need the whole array
//! in memory, in the type of its sums.

use std::cell::LazyCell;

use ferrule_stablehlo::{
    Dimensions, Direction, ElementType, Function, Op, OpKind, Region, Result, Scatter, ValueId, Values,
};

use super::cut::Dataflow;
use super::{replacement, splice};
use crate::Target;
use crate::classify::{SMALL, is_elementwise};
use crate::simplify::Graph;

pub(super) fn select_in_rows(
    function: &mut Function,
    region: &mut Region,
    target: &dyn Target,
) -> Result<()> {
    let flow = LazyCell::new(|| Dataflow::new(region));
    let mut replacements = Vec::new();
    for (position, op) in region.ops.iter().enumerate() {
        let (OpKind::Scatter(scatter), &[base, indices, updates]) = (&op.kind, &op.operands[..]) else {
            continue;
        };
        let (ty, rows) = (function.ty(base), function.ty(updates).element_count());
        let is_computed = flow.definition(base).is_some_and(|at| match &flow.ops[at].kind {
            OpKind::Constant(literal) => literal.is_splat(),
            kind => is_elementwise(kind, None, ty),
        });
        let &[along] = &scatter.scatter_dims_to_operand_dims[..] else { continue };
        let is_one_for_each_row = scatter.input_batching_dims.len() + 1 == ty.rank()
            && scatter.input_batching_dims.is_sorted()
            && scatter.scatter_indices_batching_dims.is_sorted()
            && rows * ty.shape[along] == ty.element_count()
            && rows == function.ty(indices).element_count();
        let is_plain = op.regions[0].ops.iter().all(|inner| is_elementwise(&inner.kind, None, ty));
        if is_computed && is_one_for_each_row && is_plain && ty.element_count() > SMALL {
            let build = |graph: &mut Graph| graph.one_in_each_row(op, scatter, along);
            replacements.push((position, replacement(function, target, op, build)?));
        }
    }
    drop(flow);
    splice(region, replacements);
    Ok(())
}

impl Graph<'_> {
    fn one_in_each_row(&mut self, op: &Op, scatter: &Scatter, along: usize) -> Result<Values> {
        let (base, shape) = (op.operands[0], self.shape(op.operands[0]));
        let rows: Dimensions = scatter.input_batching_dims.iter().map(|&at| shape[at]).collect();
        let spread = |graph: &mut Self, each: ValueId| {
            let each = graph.reshape(each, &rows);
            graph.broadcast(each, &shape, &scatter.input_batching_dims)
        };
        // An index that is out of bounds matches no position, even after it has wrapped.
        let is_short = self.element(op.operands[1]).bits() <= 32 && shape[along] <= i32::MAX as usize;
        let element = if is_short { ElementType::I32 } else { ElementType::I64 };
        let indices = self.convert(op.operands[1], element);
        let (indices, updates) = (spread(self, indices), spread(self, op.operands[2]));
        let positions = self.iota(element, &shape, along);
        let is_here = self.compare(Direction::Equal, positions, indices);
        let new = self.apply(&op.regions[0], &[base, updates], &shape)?[0];
        Ok(self.push(OpKind::Select, &[is_here, new, base], &self.types_of(&[base]), Vec::new()))
    }
}
