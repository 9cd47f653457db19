//! Index spaces, and making a tensor from a function of the index.

use super::number::low_bits;
use crate::{Dimensions, Literal, Type, WindowDimension};

/// The index at a row-major position.
pub(super) fn index_at(shape: &[usize], mut position: usize) -> Dimensions {
    let mut index = Dimensions::from_slice(shape);
    for entry in index.iter_mut().rev() {
        (position, *entry) = (position / *entry, position % *entry);
    }
    index
}

/// The row-major position of an index.
pub(super) fn position_of(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |position, (size, entry)| position * size + entry)
}

/// Every index of a shape, in row-major order.
pub(super) fn index_space(shape: &[usize]) -> impl Iterator<Item = Dimensions> {
    (0..shape.iter().product()).map(move |position| index_at(shape, position))
}

/// The bits of the element at an index.
pub(super) fn bits_at(literal: &Literal, index: &[usize]) -> u128 {
    literal.bits(position_of(&literal.ty().shape, index))
}

/// The entries of `list` at `dimensions`.
pub(super) fn pick(list: &[usize], dimensions: &[usize]) -> Dimensions {
    dimensions.iter().map(|&dimension| list[dimension]).collect()
}

/// The dimensions below `rank` that are in none of the lists.
pub(super) fn other_dimensions(rank: usize, lists: &[&[usize]]) -> Dimensions {
    (0..rank).filter(|dimension| !lists.iter().any(|list| list.contains(dimension))).collect()
}

/// The position of each index that is zero outside `dimensions`, with the last of them changing fastest.
/// Such positions of disjoint dimensions add up to the position of the combined index.
pub(super) fn offsets(ty: &Type, dimensions: &[usize]) -> Vec<usize> {
    let strides = pick(&ty.strides(), dimensions);
    let offset = |index: Dimensions| index.iter().zip(&strides).map(|(entry, stride)| entry * stride).sum();
    index_space(&pick(&ty.shape, dimensions)).map(offset).collect()
}

/// The operand index under one element of one window, or `None` in the padding and in a dilation's holes.
pub(super) fn under_window(
    window: &[WindowDimension],
    operand_shape: &[usize],
    result_index: &[usize],
    window_index: &[usize],
) -> Option<Dimensions> {
    let entry = |(axis, dimension): (usize, &WindowDimension)| {
        let padded = result_index[axis] * dimension.stride + window_index[axis] * dimension.window_dilation;
        undilate(padded, dimension.padding_low, dimension.base_dilation, operand_shape[axis])
    };
    window.iter().enumerate().map(entry).collect()
}

/// Which of `size` elements is at `padded`, once they are `step` apart and start at `low`.
pub(super) fn undilate(padded: usize, low: i64, step: usize, size: usize) -> Option<usize> {
    let dilated = usize::try_from(padded as i128 - i128::from(low)).ok()?;
    (dilated.is_multiple_of(step) && dilated / step < size).then_some(dilated / step)
}

/// A tensor from the bits at each position.
pub(super) fn tabulate(ty: &Type, mut bits: impl FnMut(usize) -> u128) -> Literal {
    let (size, mask) = (ty.element.byte_size(), low_bits(ty.element.bits()));
    let mut bytes = Vec::with_capacity(ty.byte_size());
    for position in 0..ty.element_count() {
        bytes.extend_from_slice(&(bits(position) & mask).to_le_bytes()[..size]);
    }
    Literal::new(ty.clone(), bytes).expect("there is one element for each position")
}

/// Like [`tabulate`], for a result that is a splat when all of `operands` are.
pub(super) fn tabulate_from(
    operands: &[&Literal],
    ty: &Type,
    mut bits: impl FnMut(usize) -> u128,
) -> Literal {
    if !ty.shape.contains(&0) && operands.iter().all(|operand| operand.is_splat()) {
        Literal::splat(ty.clone(), bits(0))
    } else {
        tabulate(ty, bits)
    }
}

/// A tensor whose element at each index is the operand's at `source(index)`.
pub(super) fn rearrange(operand: &Literal, ty: &Type, source: impl Fn(Dimensions) -> Dimensions) -> Literal {
    tabulate_from(&[operand], ty, |position| bits_at(operand, &source(index_at(&ty.shape, position))))
}
