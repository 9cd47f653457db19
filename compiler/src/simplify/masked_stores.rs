//! A store under a mask, as Pallas writes one, reads the old elements and writes them back. As a scatter that skips
//! them it reads nothing, so the steps of a loop may prove independent, and be a GPU's tasks.

use ferrule_stablehlo::{BinaryOp, Dimensions, Family, Op, OpKind, Region, Scatter, Type, ValueId};

use super::Graph;
use super::expand::Places;
use crate::combiner::overwrites;

impl Graph<'_> {
    fn seeks_tasks(&self) -> bool {
        self.target.runs_tasks_in_blocks() && self.in_loop()
    }

    /// The mask and the new elements, if an update chooses between those and what an op reads.
    fn masked(&self, update: ValueId, is_old: impl Fn(&Op) -> bool) -> Option<(ValueId, ValueId)> {
        let choice = self.definition(update).filter(|op| op.kind == OpKind::Select)?;
        is_old(self.definition(choice.operands[2])?).then(|| (choice.operands[0], choice.operands[1]))
    }

    /// Index vectors that point nowhere where a mask is false.
    fn skipping(&mut self, indices: ValueId, mask: ValueId) -> ValueId {
        let shape = self.shape(indices);
        let mask = self.broadcast(mask, &shape, &(0..shape.len() - 1).collect::<Dimensions>());
        let nowhere = self.number_like(indices, -1.0);
        self.select(mask, indices, nowhere)
    }

    /// `x.at[indices].set(where(mask, new, x[indices]))`, for single elements. Those that are written back count as the
    /// first updates.
    pub(super) fn masked_scatter(
        &mut self,
        scatter: &Scatter,
        operands: &[ValueId],
        region: &Region,
    ) -> Option<ValueId> {
        let &[x, indices, update] = operands else { return None };
        let rank = self.ty(update).rank();
        let is_plain = overwrites(region)
            && scatter.update_window_dims.is_empty()
            && scatter.input_batching_dims.is_empty()
            && (scatter.index_vector_dim, self.ty(indices).rank()) == (rank, rank + 1)
            && self.element(indices).family() == Family::Signed
            && self.element(x) == self.element(region.results[0]);
        let is_old = |op: &Op| {
            matches!(&op.kind, OpKind::Gather(gather) if op.operands[..] == [x, indices]
                && gather.offset_dims.is_empty()
                && gather.operand_batching_dims.is_empty()
                && (&gather.start_index_map, gather.index_vector_dim) == (&scatter.scatter_dims_to_operand_dims, rank))
        };
        let (mask, new) = self.masked(update, is_old).filter(|_| is_plain && self.seeks_tasks())?;
        let indices = self.skipping(indices, mask);
        self.overwrite(Places { scatter, indices }, x, new).ok()
    }

    /// The start of `updated` that has this type, if that is an array which was padded at its ends and then updated.
    pub(super) fn without_padding(&mut self, updated: ValueId, ty: &Type) -> Option<ValueId> {
        let op = self.definition(updated).filter(|op| op.kind == OpKind::DynamicUpdateSlice)?.clone();
        let (padded, update, starts) = (op.operands[0], op.operands[1], &op.operands[2..]);
        let (OpKind::Pad(pad), x) = self.producer(padded)? else { return None };
        let is_at_ends = pad.high.iter().all(|&high| high >= 0)
            && pad.low.iter().all(|&low| low == 0)
            && pad.interior.iter().all(|&gap| gap == 0);
        let is_addressable = self.element(*starts.first()?).bits() >= 32
            && self.element(starts[0]).family() == Family::Signed
            && self.ty(padded).shape.iter().all(|&size| size < 1 << 30);
        if !(is_at_ends && is_addressable && self.ty(x) == ty && ty.element.bits() >= 8 && self.seeks_tasks())
        {
            return None;
        }
        let (shape, element) = (self.shape(update), self.element(starts[0]));
        let column = [&shape[..], &[1]].concat();
        let component = |(at, &start): (usize, &ValueId)| {
            let raised = self.binary_with(BinaryOp::Maximum, start, 0);
            let start =
                self.binary_with(BinaryOp::Minimum, raised, (self.ty(padded).shape[at] - shape[at]) as u128);
            let (start, offsets) = (self.fill(start, &column), self.iota(element, &column, at));
            self.binary(BinaryOp::Add, start, offsets)
        };
        let components: Vec<_> = starts.iter().enumerate().map(component).collect();
        let indices = self.concatenate(&components, shape.len());
        let is_old = |op: &Op| {
            op.kind == OpKind::DynamicSlice && (op.operands[0], &op.operands[1..]) == (padded, starts)
        };
        let (indices, new) = match self.masked(update, is_old) {
            Some((mask, new)) => (self.skipping(indices, mask), new),
            None => (indices, update),
        };
        let scatter = &Scatter {
            inserted_window_dims: (0..shape.len()).collect(),
            scatter_dims_to_operand_dims: (0..shape.len()).collect(),
            index_vector_dim: shape.len(),
            unique_indices: true,
            ..Scatter::default()
        };
        self.overwrite(Places { scatter, indices }, x, new).ok()
    }
}
