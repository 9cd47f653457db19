//! The ops that combine or compare elements with a region, and their windows.

use smallvec::SmallVec;

use super::{Check, DimensionSet, Types, bounded, check_dimension, common_shape, require};
use crate::*;

/// Whether a reduction over elements of type `from` may compute in the type `to`.
pub(crate) fn is_promotable(from: ElementType, to: ElementType) -> bool {
    (from.family() == to.family() || (from.is_integer() && to.is_integer())) && from.bits() <= to.bits()
}

/// How many places a window takes along a dimension of this size.
pub(super) fn window_count(size: usize, window: &WindowDimension) -> Result<usize> {
    let steps = [window.stride, window.base_dilation, window.window_dilation];
    require!(!steps.contains(&0), "strides and dilations must be at least 1");
    let dilate = |size: usize, dilation: usize| {
        let reach = (bounded("a window", size)? - 1) * bounded("a dilation", dilation)? + 1;
        bounded("a dilated size", reach.max(0))
    };
    let padded = dilate(size, window.base_dilation)?
        + bounded("a padding", window.padding_low)?
        + bounded("a padding", window.padding_high)?;
    let (reach, stride) = (dilate(window.size, window.window_dilation)?, bounded("a stride", window.stride)?);
    Ok(if padded <= 0 || reach > padded { 0 } else { ((padded - reach) / stride + 1) as usize })
}

fn windowed_shape(shape: &[usize], window: &Window) -> Result<Dimensions> {
    require!(window.dimensions.len() == shape.len(), "the window must have {} dimensions", shape.len());
    let count = |(&size, window): (&usize, &WindowDimension)| {
        require!(window.size > 0 && !window.reversed, "the window must be neither empty nor reversed");
        window_count(size, window)
    };
    let counts = shape.iter().zip(&window.dimensions).map(count).collect();
    let volume = window.dimensions.iter().fold(1usize, |volume, window| volume.saturating_mul(window.size));
    bounded("the size of the window", volume).and(counts)
}

impl<'a> Check<'a> {
    /// Checks a region that combines two tuples of scalars into one, and gives their element types. Each of
    /// `sources` is a list of tensors, of one length, whose elements make such tuples.
    pub(super) fn reducer(
        &self,
        position: usize,
        sources: &[&[&Type]],
    ) -> Result<SmallVec<[ElementType; 4]>> {
        let returned = self.types(&self.op.regions[position].results);
        require!(returned.len() == sources[0].len(), "the body must return {} values", sources[0].len());
        let elements: SmallVec<[_; 4]> = returned.iter().map(|ty| ty.element).collect();
        for (source, &element) in sources.iter().flat_map(|types| types.iter().zip(&elements)) {
            require!(
                is_promotable(source.element, element),
                "a body over {element} cannot combine elements of {source}"
            );
        }
        self.scalar_region_is(position, "body", elements.iter().chain(&elements).copied(), &elements)?;
        Ok(elements)
    }

    /// The inputs' shape and the results' element types, for operands that are inputs and initial values.
    fn reduction(&self) -> Result<(&'a [usize], SmallVec<[ElementType; 4]>)> {
        let operands: Types<'a> = self.operand_types();
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        require!(
            inputs.len() == initial.len() && initial.iter().all(|ty| ty.rank() == 0),
            "each input needs a scalar as its initial value"
        );
        Ok((common_shape("inputs", inputs)?, self.reducer(0, &[inputs, initial])?))
    }

    pub(super) fn reduce(&self, dimensions: &[usize]) -> Result<()> {
        let (shape, elements) = self.reduction()?;
        let reduced = DimensionSet::new("`dimensions`", &[dimensions], shape.len())?;
        self.results_have(&elements, &reduced.others(shape).collect::<Dimensions>())
    }

    pub(super) fn reduce_window(&self, window: &Window) -> Result<()> {
        let (shape, elements) = self.reduction()?;
        self.results_have(&elements, &windowed_shape(shape, window)?)
    }

    pub(super) fn select_and_scatter(&self, window: &Window) -> Result<()> {
        let [operand, source, initial] = self.operands()?;
        let is_dense = |window: &WindowDimension| window.base_dilation == 1 && window.window_dilation == 1;
        require!(window.dimensions.iter().all(is_dense), "the window cannot be dilated");
        let shape = windowed_shape(&operand.shape, window)?;
        require!(source.shape == shape, "the source must have the shape {shape:?}");
        require!(initial.rank() == 0, "the initial value must be a scalar");
        self.scalar_region_is(0, "selector", [operand.element; 2], &[ElementType::Bool])?;
        self.results_have(&self.reducer(1, &[&[operand], &[source], &[initial]])?, &operand.shape)
    }

    pub(super) fn sort(&self, dimension: usize) -> Result<()> {
        let inputs = self.operand_types();
        common_shape("inputs", &inputs)?;
        check_dimension(dimension, inputs[0])?;
        let pairs = inputs.iter().flat_map(|input| [input.element; 2]);
        self.scalar_region_is(0, "comparator", pairs, &[ElementType::Bool])?;
        self.results_are(&inputs)
    }
}
