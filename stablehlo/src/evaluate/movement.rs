//! The ops that move elements without looking at them.

use super::index::*;
use super::number::Number;
use crate::{Dimensions, Gather, Literal, Pad, Slice, Type};

pub(super) fn iota(dimension: usize, result: &Type) -> Literal {
    let (stride, size) = (result.strides()[dimension], result.shape[dimension]);
    tabulate(result, |position| Number::Integer((position / stride % size) as i128).encode(result.element))
}

pub(super) fn broadcast_in_dim(operand: &Literal, dimensions: &[usize], result: &Type) -> Literal {
    rearrange(operand, result, |index| {
        let sizes = operand.ty().shape.iter();
        sizes
            .zip(dimensions)
            .map(|(&size, &dimension)| if size == 1 { 0 } else { index[dimension] })
            .collect()
    })
}

pub(super) fn reshape(operand: &Literal, result: &Type) -> Literal {
    tabulate_from(&[operand], result, |position| operand.bits(position))
}

pub(super) fn transpose(operand: &Literal, permutation: &[usize], result: &Type) -> Literal {
    rearrange(operand, result, |index| {
        let mut operand_index = index.clone();
        permutation.iter().zip(index).for_each(|(&dimension, entry)| operand_index[dimension] = entry);
        operand_index
    })
}

pub(super) fn reverse(operand: &Literal, dimensions: &[usize], result: &Type) -> Literal {
    rearrange(operand, result, |mut index| {
        for &dimension in dimensions {
            index[dimension] = result.shape[dimension] - 1 - index[dimension];
        }
        index
    })
}

pub(super) fn slice(operand: &Literal, slice: &Slice, result: &Type) -> Literal {
    rearrange(operand, result, |index| {
        (0..index.len()).map(|axis| slice.start_indices[axis] + index[axis] * slice.strides[axis]).collect()
    })
}

pub(super) fn pad(operand: &Literal, padding_value: &Literal, pad: &Pad, result: &Type) -> Literal {
    tabulate(result, |position| {
        let index = index_at(&result.shape, position);
        let entry = |axis: usize| {
            undilate(index[axis], pad.low[axis], pad.interior[axis] + 1, operand.ty().shape[axis])
        };
        let operand_index: Option<Dimensions> = (0..index.len()).map(entry).collect();
        operand_index.map_or(padding_value.bits(0), |operand_index| bits_at(operand, &operand_index))
    })
}

pub(super) fn concatenate(inputs: &[&Literal], dimension: usize, result: &Type) -> Literal {
    let mut starts = vec![0];
    for input in inputs {
        starts.push(starts[starts.len() - 1] + input.ty().shape[dimension]);
    }
    tabulate(result, |position| {
        let mut index = index_at(&result.shape, position);
        let input = starts.partition_point(|&start| start <= index[dimension]) - 1;
        index[dimension] -= starts[input];
        bits_at(inputs[input], &index)
    })
}

/// Moves a start so that `slice_size` elements fit in `size`.
fn clamp_start(start: i128, size: usize, slice_size: usize) -> usize {
    start.clamp(0, (size - slice_size) as i128) as usize
}

fn adjusted_start_indices(start_indices: &[&Literal], shape: &[usize], slice_sizes: &[usize]) -> Dimensions {
    (0..shape.len())
        .map(|axis| clamp_start(start_indices[axis].to_i128(0), shape[axis], slice_sizes[axis]))
        .collect()
}

pub(super) fn dynamic_slice(operand: &Literal, start_indices: &[&Literal], result: &Type) -> Literal {
    let starts = adjusted_start_indices(start_indices, &operand.ty().shape, &result.shape);
    rearrange(operand, result, |index| {
        index.iter().zip(&starts).map(|(entry, start)| entry + start).collect()
    })
}

pub(super) fn dynamic_update_slice(
    operand: &Literal,
    update: &Literal,
    start_indices: &[&Literal],
) -> Literal {
    let (shape, sizes) = (&operand.ty().shape, &update.ty().shape);
    let starts = adjusted_start_indices(start_indices, shape, sizes);
    tabulate(operand.ty(), |position| {
        let index = index_at(shape, position);
        let entry = |axis: usize| index[axis].checked_sub(starts[axis]).filter(|&entry| entry < sizes[axis]);
        let update_index: Option<Dimensions> = (0..index.len()).map(entry).collect();
        update_index.map_or(operand.bits(position), |update_index| bits_at(update, &update_index))
    })
}

/// How the indices of a `gather` or a `scatter` say where a window starts in the operand.
pub(super) struct WindowStarts<'a> {
    pub(super) indices: &'a Literal,
    pub(super) index_vector_dim: usize,
    pub(super) start_index_map: &'a [usize],
    pub(super) operand_batching_dims: &'a [usize],
    pub(super) indices_batching_dims: &'a [usize],
    pub(super) operand_rank: usize,
}

impl WindowStarts<'_> {
    /// The sum of the specification's `full_start_index` and `full_batching_index`, before any clamping.
    pub(super) fn at(&self, batch_index: &[usize]) -> Vec<i128> {
        let shape = &self.indices.ty().shape;
        let mut index = Dimensions::from_slice(batch_index);
        // Past the last dimension, this entry is an implicit one that `position_of` ignores.
        index.insert(self.index_vector_dim, 0);
        let mut start = vec![0; self.operand_rank];
        for (&operand_dim, &indices_dim) in self.operand_batching_dims.iter().zip(self.indices_batching_dims)
        {
            start[operand_dim] = index[indices_dim] as i128;
        }
        for (component, &operand_dim) in self.start_index_map.iter().enumerate() {
            index[self.index_vector_dim] = component;
            start[operand_dim] = self.indices.to_i128(position_of(shape, &index));
        }
        start
    }
}

pub(super) fn gather(operand: &Literal, start_indices: &Literal, gather: &Gather, result: &Type) -> Literal {
    let shape = &operand.ty().shape;
    if shape.contains(&0) {
        // A collapsed dimension may be empty, and then there is nothing to read.
        return Literal::splat(result.clone(), 0);
    }
    let starts = WindowStarts {
        indices: start_indices,
        index_vector_dim: gather.index_vector_dim,
        start_index_map: &gather.start_index_map,
        operand_batching_dims: &gather.operand_batching_dims,
        indices_batching_dims: &gather.start_indices_batching_dims,
        operand_rank: shape.len(),
    };
    let batch_dims = other_dimensions(result.rank(), &[&gather.offset_dims]);
    let sliced_dims =
        other_dimensions(shape.len(), &[&gather.collapsed_slice_dims, &gather.operand_batching_dims]);
    rearrange(operand, result, |index| {
        let start = starts.at(&pick(&index, &batch_dims));
        let entry = |axis: usize| clamp_start(start[axis], shape[axis], gather.slice_sizes[axis].max(1));
        let mut operand_index: Dimensions = (0..shape.len()).map(entry).collect();
        for (&operand_dim, &offset_dim) in sliced_dims.iter().zip(&gather.offset_dims) {
            operand_index[operand_dim] += index[offset_dim];
        }
        operand_index
    })
}
