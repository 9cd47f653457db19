//! The ops that move elements to places that are known from their attributes.

use super::{Check, DimensionSet, bounded, check_dimension, require};
use crate::*;

impl Check<'_> {
    pub(super) fn broadcast_in_dim(&self, dimensions: &[usize]) -> Result<()> {
        let ([operand], result) = (self.operands()?, self.result()?);
        require!(
            dimensions.len() == operand.rank(),
            "`broadcast_dimensions` must have {} entries",
            operand.rank()
        );
        DimensionSet::new("`broadcast_dimensions`", &[dimensions], result.rank())?;
        for (&size, &dimension) in operand.shape.iter().zip(dimensions) {
            let target = result.shape[dimension];
            require!(
                size == 1 || size == target,
                "a dimension of size {size} cannot be broadcast to {target}"
            );
        }
        self.result_has(operand.element, &result.shape)
    }

    pub(super) fn reshape(&self) -> Result<()> {
        let ([operand], result) = (self.operands()?, self.result()?);
        require!(operand.element_count() == result.element_count(), "the number of elements must not change");
        self.result_has(operand.element, &result.shape)
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Result<()> {
        let [operand] = self.operands()?;
        require!(permutation.len() == operand.rank(), "`permutation` must have {} entries", operand.rank());
        DimensionSet::new("`permutation`", &[permutation], operand.rank())?;
        self.result_has(
            operand.element,
            &permutation.iter().map(|&at| operand.shape[at]).collect::<Dimensions>(),
        )
    }

    pub(super) fn reverse(&self, dimensions: &[usize]) -> Result<()> {
        let [operand] = self.operands()?;
        DimensionSet::new("`dimensions`", &[dimensions], operand.rank())?;
        self.result_is(operand)
    }

    pub(super) fn slice(&self, slice: &Slice) -> Result<()> {
        let [operand] = self.operands()?;
        let rank = operand.rank();
        let lengths = [slice.start_indices.len(), slice.limit_indices.len(), slice.strides.len()];
        require!(lengths == [rank; 3], "the starts, limits and strides must each have {rank} entries");
        let mut shape = Dimensions::new();
        for (at, &size) in operand.shape.iter().enumerate() {
            let (start, limit, stride) =
                (slice.start_indices[at], slice.limit_indices[at], slice.strides[at]);
            require!(
                start <= limit && limit <= size,
                "{start}:{limit} is not within a dimension of size {size}"
            );
            require!(bounded("a stride", stride)? > 0, "a stride must be at least 1");
            shape.push((limit - start).div_ceil(stride));
        }
        self.result_has(operand.element, &shape)
    }

    pub(super) fn pad(&self, pad: &Pad) -> Result<()> {
        let [operand, value] = self.operands()?;
        let rank = operand.rank();
        require!(
            *value == Type::scalar(operand.element),
            "the padding value must be a scalar of the operand's type"
        );
        require!(
            [pad.low.len(), pad.high.len(), pad.interior.len()] == [rank; 3],
            "each padding must have {rank} entries"
        );
        let mut shape = Dimensions::new();
        for (at, &size) in operand.shape.iter().enumerate() {
            let gaps = size.saturating_sub(1) as i128 * bounded("a padding", pad.interior[at])?;
            let padded = bounded("a padded size", size as i128 + gaps)?
                + bounded("a padding", pad.low[at])?
                + bounded("a padding", pad.high[at])?;
            require!(padded >= 0, "the padding leaves dimension {at} with the size {padded}");
            shape.push(padded as usize);
        }
        self.result_has(operand.element, &shape)
    }

    pub(super) fn concatenate(&self, dimension: usize) -> Result<()> {
        let inputs = self.operand_types();
        require!(!inputs.is_empty(), "the op needs inputs");
        check_dimension(dimension, inputs[0])?;
        let (mut expected, mut total) = (inputs[0].clone(), 0usize);
        for input in inputs {
            expected.shape[dimension] = input.shape.get(dimension).copied().unwrap_or(0);
            require!(*input == expected, "the inputs may differ only in the size of dimension {dimension}");
            total = total.saturating_add(input.shape[dimension]);
        }
        expected.shape[dimension] = total;
        self.result_is(&expected)
    }

    pub(super) fn dynamic_slice(&self) -> Result<()> {
        let operands = self.operand_types();
        require!(!operands.is_empty(), "the op needs an operand");
        check_part(operands[0], "result", self.result()?, &operands[1..])
    }

    pub(super) fn dynamic_update_slice(&self) -> Result<()> {
        let operands = self.operand_types();
        require!(operands.len() >= 2, "the op needs an operand and an update");
        check_part(operands[0], "update", operands[1], &operands[2..])?;
        self.result_is(operands[0])
    }
}

/// Checks a part of `whole` that starts where `starts` say.
fn check_part(whole: &Type, name: &str, part: &Type, starts: &[&Type]) -> Result<()> {
    let fits =
        part.rank() == whole.rank() && part.shape.iter().zip(&whole.shape).all(|(part, whole)| part <= whole);
    require!(fits && part.element == whole.element, "the {name} must fit inside the operand");
    require!(starts.len() == whole.rank(), "the op takes {} start indices", whole.rank());
    require!(
        starts.iter().all(|start| start.rank() == 0 && start.element.is_integer() && *start == starts[0]),
        "the start indices must be integer scalars of one type"
    );
    Ok(())
}
