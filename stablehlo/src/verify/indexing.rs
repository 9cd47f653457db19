//! `gather` and `scatter`, which share how a tensor of indices addresses windows of an operand.

use super::{Check, DimensionSet, common_shape, require};
use crate::*;

/// The dimension numbers of either op, each with the specification's name for it.
struct Addressing<'a> {
    /// The dimensions of the result, or of the updates, that run along a window.
    window: (&'static str, &'a [usize]),
    /// The dimensions of the operand that a window leaves out.
    collapsed: (&'static str, &'a [usize]),
    operand_batching: (&'static str, &'a [usize]),
    indices_batching: (&'static str, &'a [usize]),
    index_map: (&'static str, &'a [usize]),
    index_vector_dim: usize,
}

impl Addressing<'_> {
    /// Gives the operand's dimensions that are not part of a window, and the shape of the batch of windows.
    fn check(&self, operand: &[usize], indices: &Type) -> Result<(DimensionSet, Dimensions)> {
        let (rank, vector) = (operand.len(), self.index_vector_dim);
        require!(indices.element.is_integer(), "the indices must be integers");
        require!(vector <= indices.rank(), "`index_vector_dim` is out of range");
        for (name, dimensions) in [self.window, self.collapsed, self.operand_batching] {
            require!(dimensions.is_sorted(), "{name} must be sorted");
        }
        let dropped =
            DimensionSet::new(self.collapsed.0, &[self.operand_batching.1, self.collapsed.1], rank)?;
        DimensionSet::new(self.index_map.0, &[self.operand_batching.1, self.index_map.1], rank)?;
        DimensionSet::new(self.indices_batching.0, &[self.indices_batching.1], indices.rank())?;
        let window_rank = dropped.others(operand).count();
        require!(self.window.1.len() == window_rank, "{} must have {window_rank} entries", self.window.0);
        let index_length = indices.shape.get(vector).copied().unwrap_or(1);
        require!(
            self.index_map.1.len() == index_length,
            "{} must have {index_length} entries",
            self.index_map.0
        );
        require!(
            !self.indices_batching.1.contains(&vector),
            "`index_vector_dim` cannot be a batching dimension"
        );
        require!(
            self.operand_batching.1.iter().map(|&at| operand[at]).eq(self
                .indices_batching
                .1
                .iter()
                .map(|&at| indices.shape[at])),
            "{} and {} must have the same sizes",
            self.operand_batching.0,
            self.indices_batching.0
        );
        let batch = indices.shape.iter().enumerate().filter(|&(at, _)| at != vector).map(|(_, &size)| size);
        Ok((dropped, batch.collect()))
    }

    /// The shape of all windows together, if it has the rank of `actual`.
    fn interleave(&self, actual: &[usize], batch: &[usize], window: &[usize]) -> Result<Dimensions> {
        let rank = batch.len() + window.len();
        require!(actual.len() == rank, "the windows make a tensor of rank {rank}");
        DimensionSet::new(self.window.0, &[self.window.1], rank)?;
        let mut shape = Dimensions::from_slice(batch);
        self.window.1.iter().zip(window).for_each(|(&at, &size)| shape.insert(at, size));
        Ok(shape)
    }
}

impl Check<'_> {
    pub(super) fn gather(&self, gather: &Gather) -> Result<()> {
        let ([operand, indices], result) = (self.operands()?, self.result()?);
        let addressing = Addressing {
            window: ("`offset_dims`", &gather.offset_dims),
            collapsed: ("`collapsed_slice_dims`", &gather.collapsed_slice_dims),
            operand_batching: ("`operand_batching_dims`", &gather.operand_batching_dims),
            indices_batching: ("`start_indices_batching_dims`", &gather.start_indices_batching_dims),
            index_map: ("`start_index_map`", &gather.start_index_map),
            index_vector_dim: gather.index_vector_dim,
        };
        let (dropped, batch) = addressing.check(&operand.shape, indices)?;
        require!(
            gather.slice_sizes.len() == operand.rank(),
            "`slice_sizes` must have {} entries",
            operand.rank()
        );
        for (at, (&slice, &size)) in gather.slice_sizes.iter().zip(&operand.shape).enumerate() {
            require!(slice <= size, "a slice of size {slice} does not fit in a dimension of size {size}");
            // An empty slice has no element to give to the result.
            let is_single = slice == 1 || (slice == 0 && result.element_count() == 0);
            require!(!dropped.contains(at) || is_single, "the slice must have size 1 in dimension {at}");
        }
        let window: Dimensions = dropped.others(&gather.slice_sizes).collect();
        self.result_has(operand.element, &addressing.interleave(&result.shape, &batch, &window)?)
    }

    pub(super) fn scatter(&self, scatter: &Scatter) -> Result<()> {
        let operands = self.operand_types();
        require!(operands.len() % 2 == 1, "the op takes inputs, indices, and an update for each input");
        let count = operands.len() / 2;
        let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
        let (shape, update_shape) = (common_shape("inputs", inputs)?, common_shape("updates", updates)?);
        let addressing = Addressing {
            window: ("`update_window_dims`", &scatter.update_window_dims),
            collapsed: ("`inserted_window_dims`", &scatter.inserted_window_dims),
            operand_batching: ("`input_batching_dims`", &scatter.input_batching_dims),
            indices_batching: ("`scatter_indices_batching_dims`", &scatter.scatter_indices_batching_dims),
            index_map: ("`scatter_dims_to_operand_dims`", &scatter.scatter_dims_to_operand_dims),
            index_vector_dim: scatter.index_vector_dim,
        };
        let (dropped, batch) = addressing.check(shape, indices)?;
        DimensionSet::new(addressing.window.0, &[addressing.window.1], update_shape.len())?;
        let window: Dimensions = scatter.update_window_dims.iter().map(|&at| update_shape[at]).collect();
        require!(
            window.iter().zip(dropped.others(shape)).all(|(&part, whole)| part <= whole),
            "the updates' windows must fit inside the inputs"
        );
        let expected = addressing.interleave(update_shape, &batch, &window)?;
        require!(expected[..] == *update_shape, "the updates must have the shape {expected:?}");
        self.results_have(&self.reducer(0, &[inputs, updates])?, shape)
    }
}
