//! Scatters that add whole rows of 16-bit floats, as an embedding's gradient does, for a target that sorts.
//!
//! Sorted by row, the terms are added where they are loaded. That needs no atomics, and no copy of the array in a
//! wider type.

use ferrule_stablehlo::{Dimensions, ElementType, Intrinsic, KeyOrder, OpKind, Type, ValueId, Values};

use super::Places;
use super::reduce::without;
use super::scatter_sum::is_sparse;
use crate::simplify::Graph;

/// Fewer elements take less time than the launches of a sort.
const LEAST_ELEMENTS: usize = 1 << 20;
/// A row is a whole number of vectors, and is long enough to outweigh the sorting of its number.
const VECTOR_BYTES: usize = 16;
const LEAST_ROW_BYTES: usize = 128;

impl Graph<'_> {
    /// The sum of `input` and scattered `updates`, if this way suits it.
    pub(super) fn sorted_scatter(
        &mut self,
        places: Places,
        input: ValueId,
        updates: ValueId,
    ) -> Option<ValueId> {
        let (ty, shape) = (self.ty(input).clone(), self.shape(updates));
        let (window, scatter) = (places.window(ty.rank(), &shape), places.scatter);
        let leading = scatter.scatter_dims_to_operand_dims.len() + scatter.input_batching_dims.len();
        let (width, elements) = (window.iter().product::<usize>(), self.ty(updates).element_count());
        let (count, rows, row_bytes) =
            (elements / width, ty.element_count() / width, width * ty.element.byte_size());
        let takes_whole_rows = window[leading..] == ty.shape[leading..]
            && window[..leading].iter().all(|&size| size == 1)
            && scatter
                .scatter_dims_to_operand_dims
                .iter()
                .chain(&scatter.input_batching_dims)
                .all(|&at| at < leading);
        // It writes the whole array, which zeros need in any case. And it needs the terms in memory, where they
        // should take no more room than the wider copy would.
        let pays = matches!(ty.element, ElementType::BF16 | ElementType::F16)
            && (self.is_zeros(input) || !is_sparse(elements, &ty))
            && (self.definition(updates).is_none() || elements <= 2 * ty.element_count());
        let has_size = elements >= LEAST_ELEMENTS
            && row_bytes >= LEAST_ROW_BYTES
            && row_bytes.is_multiple_of(VECTOR_BYTES)
            && count.max(rows).max(width) <= 1 << 30;
        if !(self.target.takes_sort() && takes_whole_rows && pays && has_size) {
            return None;
        }
        let (numbers, _) = self.window_places(places, &ty.shape, &shape);
        let numbers =
            self.convert(numbers, if rows <= u16::MAX.into() { ElementType::U16 } else { ElementType::U32 });
        let mut operands: Values =
            self.push_sort((numbers, KeyOrder { descending: false, total_order: true }), None, true, count);
        let all: Dimensions = (0..shape.len()).collect();
        let order = [&without(&all, &scatter.update_window_dims)[..], &scatter.update_window_dims].concat();
        let terms = self.transpose(updates, &order);
        operands.push(self.reshape(terms, &[count, width]));
        if !self.is_zeros(input) {
            operands.push(self.reshape(input, &[rows, width]));
        }
        let types = [Type::new(ty.element, &[rows, width])];
        let sums = self.push(OpKind::Intrinsic(Intrinsic::SumRows), &operands, &types, Vec::new())[0];
        Some(self.reshape(sums, &ty.shape))
    }
}
