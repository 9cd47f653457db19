//! Brings reductions into forms that can be regrouped, and so vectorised and shared among threads.

use ferrule_stablehlo::{
    BinaryOp, Dimensions, Direction, ElementType, OpKind, Region, Result, Type, UnaryOp, ValueId, Values,
};
use smallvec::smallvec;

use crate::classify::{SMALL, TINY};
use crate::combiner::{ArgExtreme, arg_extreme, identity, is_idempotent, monoid};
use crate::simplify::{Graph, Scope};

impl Graph<'_> {
    pub(super) fn reduce(
        &mut self,
        dimensions: &[usize],
        operands: &[ValueId],
        region: Region,
    ) -> Result<Values> {
        let operands = self.promote(operands, &region);
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        let mut dimensions = Dimensions::from_slice(dimensions);
        dimensions.sort_unstable();
        let shape = self.shape(inputs[0]);
        let result_shape = without(&shape, &dimensions);
        let count = self.ty(inputs[0]).element_count();
        if count == 0 {
            return Ok(initial.iter().map(|&value| self.fill(value, &result_shape)).collect());
        }
        if !self.fits_kernel(&region) {
            return self.reduce_in_turn(&dimensions, inputs, initial, &region);
        }
        let result_count: usize = result_shape.iter().product();
        if count == result_count || (count <= SMALL && result_count <= TINY) {
            return Ok(self.unrolled_reduce(&dimensions, inputs, initial, &region));
        }
        if let Some(op) = monoid(&region) {
            let value = self.with_neutral_start(op, initial[0], |graph, start| {
                graph.split_reduce(op, inputs[0], start, &dimensions)
            })?;
            return Ok(smallvec![value]);
        }
        if let Some(extreme) = arg_extreme(&region)
            && let Some(results) = self.float_arg_extreme(extreme, &dimensions, inputs, initial)?
        {
            return Ok(results);
        }
        Ok(self.push_reduce(&dimensions, &operands, region))
    }

    fn push_reduce(&mut self, dimensions: &[usize], operands: &[ValueId], region: Region) -> Values {
        let shape = without(&self.ty(operands[0]).shape, dimensions);
        let types: Vec<_> =
            region.results.iter().map(|&result| Type::new(self.element(result), &shape)).collect();
        self.push(OpKind::Reduce { dimensions: dimensions.into() }, operands, &types, vec![region])
    }

    pub(super) fn sum(&mut self, x: ValueId, dimensions: &[usize]) -> Result<ValueId> {
        let zero = self.zeros(Type::scalar(self.element(x)));
        let region = self.binary_region(BinaryOp::Add, self.element(x))?;
        Ok(self.reduce(dimensions, &[x, zero], region)?[0])
    }

    /// Has `reduce` start from a value that may be combined in many times, and combines `initial` in once.
    pub(super) fn with_neutral_start(
        &mut self,
        op: BinaryOp,
        initial: ValueId,
        reduce: impl FnOnce(&mut Self, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let neutral = identity(op, self.element(initial)).filter(|_| !is_idempotent(op));
        let Some(neutral) = neutral.filter(|neutral| self.literal(initial) != Some(neutral)) else {
            return reduce(self, initial);
        };
        let neutral = self.constant(neutral);
        let reduced = reduce(self, neutral)?;
        let initial = self.fill(initial, &self.shape(reduced));
        Ok(self.binary(op, initial, reduced))
    }

    fn unrolled_reduce(
        &mut self,
        dimensions: &[usize],
        inputs: &[ValueId],
        initial: &[ValueId],
        region: &Region,
    ) -> Values {
        let shape = self.shape(inputs[0]);
        let result_shape = without(&shape, dimensions);
        let mut block = shape.clone();
        dimensions.iter().for_each(|&at| block[at] = 1);
        let mut totals: Values = initial.iter().map(|&value| self.fill(value, &result_shape)).collect();
        for mut position in 0..dimensions.iter().map(|&at| shape[at]).product() {
            let mut starts = Dimensions::from_elem(0, shape.len());
            for &at in dimensions.iter().rev() {
                (starts[at], position) = (position % shape[at], position / shape[at]);
            }
            for &input in inputs {
                let part = self.slice(input, &starts, &block);
                totals.push(self.reshape(part, &result_shape));
            }
            totals = self.apply_for(region, &totals, &result_shape, &region.results);
        }
        totals
    }

    /// Reduces in two stages where the target wants partial results: for threads, and for less rounding.
    fn split_reduce(
        &mut self,
        op: BinaryOp,
        x: ValueId,
        start: ValueId,
        dimensions: &[usize],
    ) -> Result<ValueId> {
        let element = self.element(x);
        let mut shape = self.shape(x);
        let length: usize = dimensions.iter().map(|&at| shape[at]).product();
        let wanted = self.target.reduction_parts(self.ty(x).element_count() / length, length);
        let region = self.binary_region(op, element)?;
        if wanted <= 1 || !(is_idempotent(op) || identity(op, element).is_some()) {
            return Ok(self.push_reduce(dimensions, &[x, start], region)[0]);
        }
        // The outermost reduced dimensions become the parts, as far as they go into `wanted`.
        let (mut x, mut kept, mut parts) = (x, 0, 1);
        while parts * shape[dimensions[kept]] <= wanted && kept + 1 < dimensions.len() {
            parts *= shape[dimensions[kept]];
            kept += 1;
        }
        let (split, wanted) = (dimensions[kept], (wanted / parts).min(shape[dimensions[kept]]));
        let factor = (wanted.div_ceil(4)..=wanted).rev().find(|&factor| shape[split].is_multiple_of(factor));
        let factor = factor.unwrap_or_else(|| {
            shape[split] = shape[split].next_multiple_of(wanted);
            x = self.embed(x, start, &vec![0; shape.len()], &shape);
            wanted
        });
        shape[split] /= factor;
        shape.insert(split, factor);
        let x = self.reshape(x, &shape);
        let inner: Dimensions = dimensions[kept..].iter().map(|at| at + 1).collect();
        let partial = self.push_reduce(&inner, &[x, start], region)[0];
        let region = self.binary_region(op, element)?;
        Ok(self.push_reduce(&dimensions[..=kept], &[partial, start], region)[0])
    }

    /// JAX's reducer keeps whichever NaN it meets first, so it cannot be regrouped. On integer keys, all
    /// NaNs tie and the lowest index wins.
    fn float_arg_extreme(
        &mut self,
        extreme: ArgExtreme,
        dimensions: &[usize],
        inputs: &[ValueId],
        initial: &[ValueId],
    ) -> Result<Option<Values>> {
        let (&[dimension], &[x, positions]) = (dimensions, inputs) else { return Ok(None) };
        let greater = extreme.direction == Direction::Greater;
        let worst = if greater { f64::NEG_INFINITY } else { f64::INFINITY };
        let counts = |value| self.definition(value).is_some_and(|op| op.kind == OpKind::Iota { dimension });
        let starts_at =
            |value, number| self.literal(value).is_some_and(|literal| literal.to_f64(0) == number);
        let index_element = self.element(positions);
        let is_plain = self.element(x).is_float()
            && extreme.prefers_nan
            && counts(positions)
            && starts_at(initial[0], worst)
            && starts_at(initial[1], 0.0)
            && matches!(index_element, ElementType::I32 | ElementType::I64)
            && self.ty(x).shape[dimension] <= i32::MAX as usize;
        if !is_plain {
            return Ok(None);
        }
        let oriented = if greater { x } else { self.unary(UnaryOp::Negate, x) };
        let keys = self.order_key(oriented, false);
        let types = [self.element(keys), ElementType::I32].map(Type::scalar);
        let region =
            self.region(Scope::Scalar, &[types.clone(), types.clone()].concat(), |graph, parameters| {
                let [a, i, b, j] = [0, 1, 2, 3].map(|at| parameters[at]);
                let wins = graph.compare(Direction::Greater, a, b);
                let [equal, earlier] =
                    [graph.compare(Direction::Equal, a, b), graph.compare(Direction::Less, i, j)];
                let tie = graph.binary(BinaryOp::And, equal, earlier);
                let index_wins = graph.binary(BinaryOp::Or, wins, tie);
                Ok(vec![graph.select(wins, a, b), graph.select(index_wins, i, j)])
            })?;
        let mut shape = self.shape(x);
        let positions = self.iota(ElementType::I32, &shape, dimension);
        let [least_key, first] = types.map(|ty| self.zeros(ty));
        let index = self.push_reduce(dimensions, &[keys, positions, least_key, first], region)[1];
        shape[dimension] = 1;
        let column = self.reshape(index, &shape);
        let value = self.take_along(x, column, dimension);
        Ok(Some(smallvec![self.reshape(value, &self.shape(index)), self.convert(index, index_element)]))
    }
}

/// `shape` without the dimensions in `dropped`.
pub(super) fn without(shape: &[usize], dropped: &[usize]) -> Dimensions {
    (0..shape.len()).filter(|at| !dropped.contains(at)).map(|at| shape[at]).collect()
}
