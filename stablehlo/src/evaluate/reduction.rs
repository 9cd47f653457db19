//! The ops that call a region on single elements.
//!
//! Where the specification leaves the order open, it is row-major, and an initial value is used once, on the
//! left. A window skips its padding and the holes of a dilation.

use smallvec::SmallVec;

use super::elementwise::convert;
use super::index::*;
use super::movement::WindowStarts;
use crate::{Dimensions, Literal, Result, Scatter, Type, Window};

/// The bits of a few scalars.
pub(super) type Scalars = SmallVec<[u128; 4]>;

/// Runs the op's region with the given number on scalars.
pub(super) type Call<'a> = &'a mut dyn FnMut(usize, &[u128]) -> Result<Scalars>;

/// The element of each tensor at one position.
fn elements_at(tensors: &[Literal], position: usize) -> Scalars {
    tensors.iter().map(|tensor| tensor.bits(position)).collect()
}

/// Converts operands to the results' element types, which a region may have made wider.
fn promote(operands: &[&Literal], results: &[&Type]) -> Vec<Literal> {
    operands.iter().zip(results).map(|(operand, result)| convert(operand, result.element)).collect()
}

/// Tensors of one shape, from their elements at each position.
fn tabulate_all(
    results: &[&Type],
    mut elements: impl FnMut(usize) -> Result<Scalars>,
) -> Result<Vec<Literal>> {
    let mut all = Vec::new();
    for position in 0..results[0].element_count() {
        all.extend(elements(position)?);
    }
    let tensor =
        |(number, ty): (usize, &&Type)| tabulate(ty, |position| all[position * results.len() + number]);
    Ok(results.iter().enumerate().map(tensor).collect())
}

/// Combines `initial` with the inputs' elements at each position in turn.
fn fold(
    initial: Scalars,
    inputs: &[Literal],
    mut positions: impl Iterator<Item = usize>,
    call: Call,
) -> Result<Scalars> {
    positions.try_fold(initial, |mut arguments, position| {
        arguments.extend(elements_at(inputs, position));
        call(0, &arguments)
    })
}

/// The operand positions that one window covers.
fn window_positions(window: &Window, operand: &Type, result_index: &[usize]) -> Vec<usize> {
    let sizes: Dimensions = window.dimensions.iter().map(|dimension| dimension.size).collect();
    index_space(&sizes)
        .filter_map(|window_index| {
            under_window(&window.dimensions, &operand.shape, result_index, &window_index)
        })
        .map(|index| position_of(&operand.shape, &index))
        .collect()
}

pub(super) fn map(inputs: &[&Literal], results: &[&Type], call: Call) -> Result<Vec<Literal>> {
    tabulate_all(results, |position| {
        call(0, &inputs.iter().map(|input| input.bits(position)).collect::<Scalars>())
    })
}

pub(super) fn reduce(
    operands: &[&Literal],
    dimensions: &[usize],
    results: &[&Type],
    call: Call,
) -> Result<Vec<Literal>> {
    let inputs = promote(operands, results);
    let initial = elements_at(&promote(&operands[results.len()..], results), 0);
    let ty = inputs[0].ty();
    let kept = other_dimensions(ty.rank(), &[dimensions]);
    let (starts, reduced) = (offsets(ty, &kept), offsets(ty, &other_dimensions(ty.rank(), &[&kept])));
    tabulate_all(results, |position| {
        fold(initial.clone(), &inputs, reduced.iter().map(|offset| starts[position] + offset), call)
    })
}

pub(super) fn reduce_window(
    operands: &[&Literal],
    window: &Window,
    results: &[&Type],
    call: Call,
) -> Result<Vec<Literal>> {
    let inputs = promote(operands, results);
    let initial = elements_at(&promote(&operands[results.len()..], results), 0);
    tabulate_all(results, |position| {
        let positions = window_positions(window, inputs[0].ty(), &index_at(&results[0].shape, position));
        fold(initial.clone(), &inputs, positions.into_iter(), call)
    })
}

/// A window that lies wholly in the padding selects nothing, and its source element is dropped.
pub(super) fn select_and_scatter(
    operands: &[&Literal],
    window: &Window,
    result: &Type,
    call: Call,
) -> Result<Vec<Literal>> {
    let (operand, source) = (operands[0], convert(operands[1], result.element));
    let mut sums = vec![convert(operands[2], result.element).bits(0); result.element_count()];
    for (source_position, source_index) in index_space(&source.ty().shape).enumerate() {
        let positions = window_positions(window, operand.ty(), &source_index);
        let Some((&(mut selected), others)) = positions.split_first() else { continue };
        for &candidate in others {
            if call(0, &[operand.bits(selected), operand.bits(candidate)])?[0] == 0 {
                selected = candidate;
            }
        }
        sums[selected] = call(1, &[sums[selected], source.bits(source_position)])?[0];
    }
    Ok(vec![tabulate(result, |position| sums[position])])
}

/// Windows are applied in the order of their indices. One that is partly out of bounds is skipped whole.
pub(super) fn scatter(
    operands: &[&Literal],
    scatter: &Scatter,
    results: &[&Type],
    call: Call,
) -> Result<Vec<Literal>> {
    let (inputs, updates) = (promote(operands, results), promote(&operands[results.len() + 1..], results));
    let (ty, updates_ty) = (results[0], updates[0].ty());
    let starts = WindowStarts {
        indices: operands[results.len()],
        index_vector_dim: scatter.index_vector_dim,
        start_index_map: &scatter.scatter_dims_to_operand_dims,
        operand_batching_dims: &scatter.input_batching_dims,
        indices_batching_dims: &scatter.scatter_indices_batching_dims,
        operand_rank: ty.rank(),
    };
    let mut window_shape = Dimensions::from_elem(1, ty.rank());
    let window_dims =
        other_dimensions(ty.rank(), &[&scatter.inserted_window_dims, &scatter.input_batching_dims]);
    for (&input_dim, &update_dim) in window_dims.iter().zip(&scatter.update_window_dims) {
        window_shape[input_dim] = updates_ty.shape[update_dim];
    }
    let window: Vec<usize> = index_space(&window_shape).map(|index| position_of(&ty.shape, &index)).collect();
    let update_window = offsets(updates_ty, &scatter.update_window_dims);
    let scatter_dims = other_dimensions(updates_ty.rank(), &[&scatter.update_window_dims]);
    let scatter_shape = pick(&updates_ty.shape, &scatter_dims);

    let mut elements: Vec<Scalars> =
        (0..ty.element_count()).map(|position| elements_at(&inputs, position)).collect();
    for (scatter_index, update_start) in index_space(&scatter_shape).zip(offsets(updates_ty, &scatter_dims)) {
        let in_bounds = |(axis, start): (usize, i128)| {
            (start >= 0 && start + window_shape[axis] as i128 <= ty.shape[axis] as i128)
                .then_some(start as usize)
        };
        let start: Option<Dimensions> =
            starts.at(&scatter_index).into_iter().enumerate().map(in_bounds).collect();
        let Some(start) = start.map(|start| position_of(&ty.shape, &start)) else { continue };
        for (offset, update_offset) in window.iter().zip(&update_window) {
            let element = &mut elements[start + offset];
            *element = fold(element.clone(), &updates, std::iter::once(update_start + update_offset), call)?;
        }
    }
    tabulate_all(results, |position| Ok(elements[position].clone()))
}

/// Always stable.
pub(super) fn sort(inputs: &[&Literal], dimension: usize, call: Call) -> Result<Vec<Literal>> {
    let ty = inputs[0].ty();
    let mut is_less = |lhs: usize, rhs: usize| {
        let arguments: Scalars = inputs.iter().flat_map(|input| [input.bits(lhs), input.bits(rhs)]).collect();
        Ok(call(0, &arguments)?[0] != 0)
    };
    let mut sources = vec![0; ty.element_count()];
    let along = offsets(ty, &[dimension]);
    for start in offsets(ty, &other_dimensions(ty.rank(), &[&[dimension]])) {
        let positions: Vec<usize> = along.iter().map(|offset| start + offset).collect();
        for (&position, source) in positions.iter().zip(merge_sort(&positions, &mut is_less)?) {
            sources[position] = source;
        }
    }
    Ok(inputs.iter().map(|input| tabulate(input.ty(), |position| input.bits(sources[position]))).collect())
}

/// The standard library's sorts may panic on a comparator that is not an order, which a program can give.
fn merge_sort(items: &[usize], is_less: &mut dyn FnMut(usize, usize) -> Result<bool>) -> Result<Vec<usize>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let mut right = merge_sort(right, is_less)?.into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in merge_sort(left, is_less)? {
        while let Some(&other) = right.peek()
            && is_less(other, item)?
        {
            merged.extend(right.next());
        }
        merged.push(item);
    }
    merged.extend(right);
    Ok(merged)
}
