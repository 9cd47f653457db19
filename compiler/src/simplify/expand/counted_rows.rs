//! Scatters such as `x.at[arange(n), labels]`, in which some components of the indices only count the rows. Written
//! with batching dimensions, they are seen to have no updates that collide.

use ferrule_stablehlo::{Dimensions, Direction, OpKind, Scatter, ValueId, Values};

use crate::simplify::Graph;

/// The most ops between an iota and the indices.
const DEPTH: usize = 6;

impl Graph<'_> {
    /// The same scatter of single elements, and its operands, if each dimension of the updates counts along one of
    /// the input.
    pub(super) fn with_batching(
        &mut self,
        scatter: &Scatter,
        operands: &[ValueId],
    ) -> Option<(Scatter, Values)> {
        let (&[input, indices, updates], last) = (operands, scatter.index_vector_dim) else { return None };
        let (shape, batch) = (self.shape(input), self.shape(updates));
        let joined =
            self.definition(indices).filter(|op| op.kind == OpKind::Concatenate { dimension: last })?;
        if last != batch.len()
            || joined.operands.len() != shape.len()
            || scatter.inserted_window_dims.len() != shape.len()
            || scatter.scatter_dims_to_operand_dims.len() != shape.len()
        {
            return None;
        }
        let (mut batched, mut parts) =
            (Scatter { index_vector_dim: last, ..Scatter::default() }, Values::new());
        for (&part, &at) in joined.operands.iter().zip(&scatter.scatter_dims_to_operand_dims) {
            let next = batched.input_batching_dims.len();
            if self.counts_along(part, DEPTH) == Some(next) && batch.get(next) == Some(&shape[at]) {
                batched.input_batching_dims.push(at);
                batched.scatter_indices_batching_dims.push(next);
            } else {
                batched.scatter_dims_to_operand_dims.push(at);
                parts.push(part);
            }
        }
        batched.inserted_window_dims =
            (0..shape.len()).filter(|at| !batched.input_batching_dims.contains(at)).collect();
        let suits =
            batched.input_batching_dims.len() == batch.len() && batched.input_batching_dims.is_sorted();
        (suits && !batch.is_empty() && !parts.is_empty())
            .then(|| (batched, [input, self.concatenate(&parts, last), updates][..].into()))
    }

    /// The dimension whose positions are the elements of `x`.
    fn counts_along(&self, x: ValueId, depth: usize) -> Option<usize> {
        let (op, ty) = (self.definition(x)?, self.ty(x));
        let inner = |position: usize| self.counts_along(op.operands[position], depth.checked_sub(1)?);
        let long = |value: ValueId| -> Dimensions {
            (0..self.ty(value).rank()).filter(|&at| self.ty(value).shape[at] > 1).collect()
        };
        let along = match &op.kind {
            OpKind::Iota { dimension } => *dimension,
            OpKind::Convert => inner(0)?,
            OpKind::BroadcastInDim { dimensions } => {
                let along = inner(0)?;
                (self.ty(op.operands[0]).shape[along] > 1).then_some(dimensions[along])?
            }
            OpKind::Reshape => {
                let (along, from, to, source) =
                    (inner(0)?, long(op.operands[0]), long(x), self.ty(op.operands[0]));
                let is_alike = from.iter().map(|&at| source.shape[at]).eq(to.iter().map(|&at| ty.shape[at]));
                *to.get(from.iter().position(|&at| at == along).filter(|_| is_alike)?)?
            }
            // JAX wraps negative indices around.
            OpKind::Select => {
                let test = self.definition(op.operands[0])?;
                let wraps = matches!(test.kind, OpKind::Compare { direction: Direction::Less, .. })
                    && test.operands[0] == op.operands[2]
                    && self.is_zeros(test.operands[1]);
                inner(2).filter(|_| wraps)?
            }
            _ => return None,
        };
        (ty.element.is_integer() && ty.element.bits() >= 32 && ty.shape[along] <= i32::MAX as usize)
            .then_some(along)
    }
}
