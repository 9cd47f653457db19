//! Scatters, of which `x.at[2:5].set(y)` and its kin are only an update of one known block.

use ferrule_stablehlo::{
    Dimensions, ElementType, Literal, OpKind, Region, Result, Scatter, Type, ValueId, Values,
};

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
        let operands = [&inputs[..], &[indices], &updates[..]].concat();
        Ok(self.push(
            OpKind::Scatter(Box::new(scatter.clone())),
            &operands,
            &self.types_of(&inputs),
            vec![region],
        ))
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
