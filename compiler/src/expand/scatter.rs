//! Scatters. `x.at[2:5].set(y)` and its kin are only an update of one known block, and long ones are split.

use ferrule_stablehlo::{
    BinaryOp, Dimensions, ElementType, Literal, OpKind, Region, Result, Scatter, Type, ValueId, Values,
};
use smallvec::smallvec;

use crate::combiner::{identity, monoid};
use crate::simplify::Graph;

impl Graph<'_> {
    pub(super) fn scatter(
        &mut self,
        scatter: &Scatter,
        operands: &[ValueId],
        region: Region,
    ) -> Result<Values> {
        let count = operands.len() / 2;
        let inputs = self.promote(&operands[..count], &region);
        let indices = operands[count];
        let updates = self.promote(&operands[count + 1..], &region);
        if self.ty(updates[0]).element_count() == 0 {
            return Ok(inputs);
        }
        if let Some((starts, block)) = self.known_block(scatter, inputs[0], indices, updates[0]) {
            let mut arguments: Values =
                inputs.iter().map(|&input| self.slice(input, &starts, &block)).collect();
            arguments.extend(updates.iter().map(|&update| self.reshape(update, &block)));
            let blocks = self.apply(&region, &arguments, &block)?;
            let index =
                |&start: &usize| self.constant(Literal::splat(Type::scalar(ElementType::I64), start as u128));
            let starts: Values = starts.iter().map(index).collect();
            let update = |(input, block)| {
                self.emit(
                    OpKind::DynamicUpdateSlice,
                    &[&[input, block], &starts[..]].concat(),
                    self.ty(input).clone(),
                )
            };
            return Ok(inputs.into_iter().zip(blocks).map(update).collect());
        }
        if !self.fits_kernel(&region) {
            return self.scatter_in_turn(scatter, &inputs, indices, &updates, &region);
        }
        if let Some(op) = monoid(&region)
            && let Some(result) = self.split_scatter(scatter, op, [inputs[0], indices, updates[0]])?
        {
            return Ok(smallvec![result]);
        }
        let operands = [&inputs[..], &[indices], &updates[..]].concat();
        Ok(self.push(
            OpKind::Scatter(Box::new(scatter.clone())),
            &operands,
            &self.types_of(&inputs),
            vec![region],
        ))
    }

    /// Updates may collide, so one thread makes them all. Where the target wants it, this gives each part of
    /// them an array of its own, and then combines those.
    fn split_scatter(
        &mut self,
        scatter: &Scatter,
        op: BinaryOp,
        [input, indices, updates]: [ValueId; 3],
    ) -> Result<Option<ValueId>> {
        let ty = self.ty(input).clone();
        let wanted = self.target.scatter_parts(ty.element_count(), self.ty(updates).element_count());
        let leads = scatter.index_vector_dim > 0
            && !scatter.update_window_dims.contains(&0)
            && scatter.input_batching_dims.is_empty();
        // A narrow sum would be rounded in other places, by more than its users expect.
        let neutral = identity(op, ty.element).filter(|_| leads && ty.element.bits() >= 32);
        let Some(neutral) = neutral else { return Ok(None) };
        let length = self.ty(updates).shape[0];
        let Some(parts) = (2..=wanted).rev().find(|&parts| parts % 2 == 0 && length.is_multiple_of(parts))
        else {
            return Ok(None);
        };

        let [indices, updates] = [indices, updates]
            .map(|x| self.reshape(x, &[&[parts, length / parts], &self.ty(x).shape[1..]].concat()));
        let shifted = |dimensions: &Dimensions| dimensions.iter().map(|at| at + 1).collect();
        let batched = Scatter {
            update_window_dims: shifted(&scatter.update_window_dims),
            inserted_window_dims: shifted(&scatter.inserted_window_dims),
            input_batching_dims: Dimensions::from_elem(0, 1),
            scatter_indices_batching_dims: Dimensions::from_elem(0, 1),
            scatter_dims_to_operand_dims: shifted(&scatter.scatter_dims_to_operand_dims),
            index_vector_dim: scatter.index_vector_dim + 1,
            ..*scatter
        };
        let stacked = Type::new(ty.element, &[&[parts], &ty.shape[..]].concat());
        let (blank, neutral) =
            (self.constant(Literal::splat(stacked.clone(), neutral.bits(0))), self.constant(neutral));
        let region = self.binary_region(op, ty.element)?;
        let partial = self.push(
            OpKind::Scatter(Box::new(batched)),
            &[blank, indices, updates],
            &[stacked],
            vec![region],
        )[0];
        let region = self.binary_region(op, ty.element)?;
        let total = self.reduce(&[0], &[partial, neutral], region)?[0];
        Ok(Some(self.binary(op, input, total)))
    }

    /// The start and shape of the only block that a scatter updates, if it is constant and in bounds.
    fn known_block(
        &self,
        scatter: &Scatter,
        input: ValueId,
        indices: ValueId,
        update: ValueId,
    ) -> Option<(Dimensions, Dimensions)> {
        let (shape, update) = (&self.ty(input).shape, self.ty(update));
        let mut window = scatter.update_window_dims.iter().map(|&at| update.shape[at]);
        let is_window =
            |at| !scatter.inserted_window_dims.contains(&at) && !scatter.input_batching_dims.contains(&at);
        let block = (0..shape.len()).map(|at| if is_window(at) { window.next() } else { Some(1) });
        let block = block.collect::<Option<Dimensions>>()?;
        if block.iter().product::<usize>() != update.element_count() {
            return None;
        }
        let literal = self.literal(indices)?;
        let mut starts = Dimensions::from_elem(0, shape.len());
        for (position, &at) in scatter.scatter_dims_to_operand_dims.iter().enumerate() {
            starts[at] = usize::try_from(literal.to_i128(position))
                .ok()
                .filter(|&start| start <= shape[at] - block[at])?;
        }
        Some((starts, block))
    }
}
