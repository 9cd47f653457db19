//! Scatters that combine many updates into one element. Made one by one in the array's own type, those would
//! round at each update, and take one thread.
//!
//! Where the updates cover much of the array, they go into blank arrays of a wider type, which are then combined
//! with it. Where they are few, the updates of each place are totalled among themselves, so that the cost does not
//! grow with the array.

use ferrule_stablehlo::{
    BinaryOp, Dimensions, Direction, ElementType, Literal, OpKind, Result, Scatter, Type, UnaryOp, ValueId,
};

use super::reduce::without;
use super::{Places, term_count};
use crate::classify::is_narrow_float;
use crate::combiner::identity;
use crate::simplify::{Graph, Scope};

/// Added one by one, this many terms are off by at most 2^-15 of their sum in `f32`, and mostly far less.
const SHORT_SUM: usize = 512;
/// More precision is used if each element gets this many updates in the mean: some will get far more.
const CROWDED: usize = 32;
/// The same as [`SHORT_SUM`], where the result is narrow or more precision takes several more kernels.
const LONG_SUM: usize = 1 << 12;
/// The same, where it would double the time of a scatter of rows that most likely hardly collide. Past this, a run
/// counts the collisions first.
const VERY_LONG_SUM: usize = 1 << 16;
/// A window of fewer elements takes no longer in `f64`, as it does not fill a vector.
const SMALL_WINDOW: usize = 8;
/// The most elements in the partial results that are made for accuracy alone.
const PARTIAL_ELEMENTS: usize = 1 << 20;
/// Up to this many windows find their equals by comparing all pairs, and more by a table of the array's windows.
const COMPARED_WINDOWS: usize = 256;

impl Graph<'_> {
    /// The scatter of a monoid, if there is a better way than one update after another.
    pub(super) fn regrouped_scatter(
        &mut self,
        places: Places,
        op: BinaryOp,
        input: ValueId,
        updates: ValueId,
    ) -> Result<Option<ValueId>> {
        let (ty, shape) = (self.ty(input).clone(), self.shape(updates));
        let (count, terms) =
            (self.ty(updates).element_count(), term_count(places.scatter, self.ty(places.indices)));
        let is_sum = op == BinaryOp::Add && ty.element.real_part().is_float();
        // No complex number leaves every other unchanged in a product.
        if terms == 1 || (ty.element.is_complex() && !is_sum) {
            return Ok(None);
        }
        if is_sum && let Some(sums) = self.sorted_scatter(places, input, updates) {
            return Ok(Some(sums));
        }
        let is_cheap = places.window(ty.rank(), &shape).iter().product::<usize>() < SMALL_WINDOW;
        let is_crowded = count / ty.element_count() >= CROWDED;
        let longest = match (is_narrow_float(ty.element), is_cheap) {
            (false, _) if is_crowded || (is_cheap && !is_sparse(count, &ty)) => SHORT_SUM,
            (_, true) => LONG_SUM,
            _ if is_crowded => LONG_SUM,
            _ => VERY_LONG_SUM,
        };
        let is_long = is_sum && terms > longest;
        if !is_long || longest != VERY_LONG_SUM || !self.windows_are_disjoint(places, input, updates) {
            return self.scatter_totals(places, op, input, updates, is_long);
        }
        let selector = self.may_collide(places, &ty.shape, &shape, SHORT_SUM)?;
        let [short, long] = [false, true].map(|is_long| {
            self.region(Scope::Branch, &[], |graph, _| {
                let region = graph.binary_region(op, ty.element)?;
                let regrouped = graph.scatter_totals(places, op, input, updates, is_long)?;
                Ok(vec![regrouped.unwrap_or_else(|| graph.push_scatter(places, input, updates, region))])
            })
        });
        Ok(Some(self.push(OpKind::Case, &[selector], &[ty], vec![short?, long?])[0]))
    }

    /// 1 if more than `most` windows may go to one place, else 0. Places share counters where they outnumber the
    /// windows, so that the cost does not grow with the array.
    fn may_collide(
        &mut self,
        places: Places,
        shape: &[usize],
        update_shape: &[usize],
        most: usize,
    ) -> Result<ValueId> {
        let (keys, table_size) = self.window_places(places, shape, update_shape);
        let counters = self.ty(keys).element_count().min(table_size + 1).next_power_of_two();
        let slots = self.binary_with(BinaryOp::And, keys, counters as u128 - 1);
        let (element, ones) = (self.element(keys), self.bits_like(keys, 1));
        let blank = self.zeros(Type::new(element, &[counters]));
        let region = self.binary_region(BinaryOp::Add, element)?;
        let counts =
            self.push_scatter(Places { scatter: &along_rows(1), indices: slots }, blank, ones, region);
        let (zero, region) =
            (self.zeros(Type::scalar(element)), self.binary_region(BinaryOp::Maximum, element)?);
        let highest = self.reduce(&[0], &[counts, zero], region)?[0];
        let most = self.bits_like(highest, most as u128);
        let is_exceeded = self.compare(Direction::Greater, highest, most);
        Ok(self.convert(is_exceeded, ElementType::I32))
    }

    /// The scatter by way of totals, if its type or its number of threads asks for that, or the length of its sums.
    fn scatter_totals(
        &mut self,
        places: Places,
        op: BinaryOp,
        input: ValueId,
        updates: ValueId,
        is_long: bool,
    ) -> Result<Option<ValueId>> {
        let (ty, shape) = (self.ty(input).clone(), self.shape(updates));
        let (count, terms) =
            (self.ty(updates).element_count(), term_count(places.scatter, self.ty(places.indices)));
        let is_narrow = is_narrow_float(ty.element) && matches!(op, BinaryOp::Add | BinaryOp::Multiply);
        let is_sparse = is_sparse(count, &ty);
        if is_sparse && !is_narrow && !is_long {
            return Ok(None);
        }
        let wide = if is_narrow { ElementType::F32 } else { ty.element };
        if is_sparse && self.windows_are_disjoint(places, input, updates) {
            let (old, updates) = (self.gather_at(places, input, &shape), self.convert(updates, wide));
            let (old, totals) =
                (self.convert(old, wide), self.totals_by_place(places, op, &ty.shape, updates)?);
            let new = self.binary(op, old, totals);
            let new = self.convert(new, ty.element);
            return self.overwrite(places, input, new).map(Some);
        }

        let mut parts = self.target.scatter_parts(ty.element_count(), count);
        let wide = match wide {
            ElementType::F32 if is_long && self.target.has_f64() => ElementType::F64,
            ElementType::C64 if is_long && self.target.has_f64() => ElementType::C128,
            _ if is_long && wide != ElementType::F64 => {
                parts = parts.max(
                    (terms / (SHORT_SUM / 8)).min((count / 4).min(PARTIAL_ELEMENTS) / ty.element_count()),
                );
                wide
            }
            _ => wide,
        };
        let Scatter { index_vector_dim, update_window_dims, input_batching_dims, .. } = places.scatter;
        let leads =
            *index_vector_dim > 0 && !update_window_dims.contains(&0) && input_batching_dims.is_empty();
        let parts = if leads { parts.min(shape[0]).max(1) } else { 1 };
        match identity(op, wide) {
            Some(neutral) if is_long && ty.element == ElementType::F64 => {
                let [high, low] = self
                    .high_and_low(updates)
                    .map(|half| self.scatter_in_parts(places, op, &neutral, &ty.shape, half, parts));
                let totals = self.binary(op, high?, low?);
                Ok(Some(self.combine_touched(op, input, totals, &neutral)))
            }
            Some(neutral) if parts > 1 || wide != ty.element => {
                let updates = self.convert(updates, wide);
                let totals = self.scatter_in_parts(places, op, &neutral, &ty.shape, updates, parts)?;
                Ok(Some(self.combine_touched(op, input, totals, &neutral)))
            }
            _ => Ok(None),
        }
    }

    /// Two terms that add up to each `f64`. The first are so short that their sums hardly round, and the second so
    /// small that it does not matter.
    fn high_and_low(&mut self, x: ValueId) -> [ValueId; 2] {
        let bits = self.bitcast(x, ElementType::U64);
        let leading = self.binary_with(BinaryOp::And, bits, (u64::MAX << 32).into());
        let (leading, is_finite) =
            (self.bitcast(leading, ElementType::F64), self.unary(UnaryOp::IsFinite, x));
        // Negated, an exact high part leaves -0, which changes no sum.
        let (excess, zeros) = (self.binary(BinaryOp::Subtract, leading, x), self.bits_like(x, 0));
        let excess = self.select(is_finite, excess, zeros);
        [self.select(is_finite, leading, x), self.unary(UnaryOp::Negate, excess)]
    }

    /// The totals that an array of this shape gets, from parts of the updates that each have an array of their own.
    fn scatter_in_parts(
        &mut self,
        places: Places,
        op: BinaryOp,
        neutral: &Literal,
        shape: &[usize],
        updates: ValueId,
        wanted: usize,
    ) -> Result<ValueId> {
        let element = neutral.ty().element;
        let blank = |graph: &mut Self, shape: &[usize]| {
            graph.constant(Literal::splat(Type::new(element, shape), neutral.bits(0)))
        };
        let region = self.binary_region(op, element)?;
        if wanted == 1 {
            let blank = blank(self, shape);
            return Ok(self.push_scatter(places, blank, updates, region));
        }
        // An even number suits the threads of most machines. Padding is neutral wherever it goes.
        let length = self.ty(updates).shape[0];
        let even =
            (wanted / 2 + 1..=wanted).rev().find(|&parts| parts % 2 == 0 && length.is_multiple_of(parts));
        let parts = even.unwrap_or(wanted);
        let paddings = [self.zeros(Type::scalar(self.element(places.indices))), blank(self, &[])];
        let [indices, updates] =
            [(places.indices, paddings[0]), (updates, paddings[1])].map(|(x, padding)| {
                let rest = &self.shape(x)[1..];
                let padded = self.embed(
                    x,
                    padding,
                    &vec![0; rest.len() + 1],
                    &[&[length.next_multiple_of(parts)], rest].concat(),
                );
                self.reshape(padded, &[&[parts, length.div_ceil(parts)], rest].concat())
            });
        let shifted = |dimensions: &Dimensions| dimensions.iter().map(|at| at + 1).collect();
        let scatter = &Scatter {
            update_window_dims: shifted(&places.scatter.update_window_dims),
            inserted_window_dims: shifted(&places.scatter.inserted_window_dims),
            input_batching_dims: Dimensions::from_elem(0, 1),
            scatter_indices_batching_dims: Dimensions::from_elem(0, 1),
            scatter_dims_to_operand_dims: shifted(&places.scatter.scatter_dims_to_operand_dims),
            index_vector_dim: places.scatter.index_vector_dim + 1,
            unique_indices: false,
        };
        let stacked = blank(self, &[&[parts], shape].concat());
        let partial = self.push_scatter(Places { scatter, indices }, stacked, updates, region);
        let region = self.binary_region(op, element)?;
        Ok(self.reduce(&[0], &[partial, paddings[1]], region)?[0])
    }

    /// `input` combined with `totals`. Where those are neutral it keeps its bits, which arithmetic might flush.
    fn combine_touched(
        &mut self,
        op: BinaryOp,
        input: ValueId,
        totals: ValueId,
        neutral: &Literal,
    ) -> ValueId {
        let old = self.convert(input, self.element(totals));
        let new = self.binary(op, old, totals);
        let new = self.convert(new, self.element(input));
        if self.is_zeros(input) || !self.element(input).real_part().is_float() {
            return new;
        }
        let is_untouched = self.has_bits(totals, neutral.bits(0), BinaryOp::And);
        self.select(is_untouched, input, new)
    }

    /// Whether each float has these bits. `join` combines the answers for the parts of a complex number.
    pub fn has_bits(&mut self, x: ValueId, bits: u128, join: BinaryOp) -> ValueId {
        let part = self.element(x).real_part();
        if self.element(x).is_complex() {
            let [real, imaginary] = [(UnaryOp::Real, 0), (UnaryOp::Imag, part.bits())].map(|(op, shift)| {
                let x = self.unary(op, x);
                self.has_bits(x, bits >> shift & u128::MAX >> (128 - part.bits()), join)
            });
            return self.binary(join, real, imaginary);
        }
        let constant = self.bits_like(x, bits);
        let ty = self.ty(x).with_element(ElementType::Bool);
        self.emit(OpKind::Compare { direction: Direction::Equal, total_order: true }, &[x, constant], ty)
    }

    /// Whether any two windows are either the same or have no element in common.
    pub fn windows_are_disjoint(&self, places: Places, input: ValueId, updates: ValueId) -> bool {
        let window = places.window(self.ty(input).rank(), &self.ty(updates).shape);
        places.scatter.scatter_dims_to_operand_dims.iter().all(|&at| window[at] == 1)
    }

    /// For each update, the total of all those that go to the same element of an array of this shape. The windows
    /// must be [disjoint](Self::windows_are_disjoint).
    pub fn totals_by_place(
        &mut self,
        places: Places,
        op: BinaryOp,
        shape: &[usize],
        updates: ValueId,
    ) -> Result<ValueId> {
        let (update_shape, windows) = (self.shape(updates), &places.scatter.update_window_dims);
        let leaders = self.leaders(places, shape, &update_shape)?;
        let all: Dimensions = (0..update_shape.len()).collect();
        let order = [&without(&all, windows)[..], windows].concat();
        let moved = self.transpose(updates, &order);
        let count = self.ty(leaders).element_count();
        let rows = self.reshape(moved, &[count, self.ty(updates).element_count() / count]);

        let (scatter, element) = (&along_rows(2), self.element(updates));
        let neutral = identity(op, element).map_or(0, |neutral| neutral.bits(0));
        let (blank, region) = (self.bits_like(rows, neutral), self.binary_region(op, element)?);
        let totals = self.scatter(scatter, &[blank, leaders, rows], region)?[0];
        let totals = self.gather_at(Places { scatter, indices: leaders }, totals, &self.shape(rows));
        let totals = self.reshape(totals, &self.shape(moved));
        let mut inverse = all;
        inverse.sort_by_key(|&at| order[at]);
        Ok(self.transpose(totals, &inverse))
    }

    /// The number of each window's place, and the count of places, which stands for any that is out of bounds.
    pub(super) fn window_places(
        &mut self,
        places: Places,
        shape: &[usize],
        update_shape: &[usize],
    ) -> (ValueId, usize) {
        let Scatter { scatter_dims_to_operand_dims: indexed, input_batching_dims: batched, .. } =
            places.scatter;
        let size = |at: usize| if indexed.contains(&at) || batched.contains(&at) { shape[at] } else { 1 };
        let (table_shape, corners) =
            ((0..shape.len()).map(size).collect::<Dimensions>(), places.corners(update_shape));
        let [table_size, count] = [&table_shape, &corners].map(|shape| shape.iter().product::<usize>());
        let element =
            if table_size.max(count) < i32::MAX as usize { ElementType::I32 } else { ElementType::I64 };

        let [keys, is_inside] = self.scatter_places(places.scatter, &table_shape, places.indices, &corners);
        let keys = self.convert(keys, element);
        let outside = self.bits_like(keys, table_size as u128);
        let keys = self.select(is_inside, keys, outside);
        (self.reshape(keys, &[count]), table_size)
    }

    /// For each window, the number of one that goes to the same place, and is chosen by all that do.
    fn leaders(&mut self, places: Places, shape: &[usize], update_shape: &[usize]) -> Result<ValueId> {
        let (keys, table_size) = self.window_places(places, shape, update_shape);
        let (element, count) = (self.element(keys), self.ty(keys).element_count());
        if count > COMPARED_WINDOWS {
            let (places, numbers) =
                (Places { scatter: &along_rows(1), indices: keys }, self.iota(element, &[count], 0));
            let table = self.undefined(Type::new(element, &[table_size + 1]));
            let table = self.overwrite(places, table, numbers)?;
            return Ok(self.gather_at(places, table, &[count]));
        }
        let [own, other] = [0, 1].map(|at| self.broadcast(keys, &[count, count], &[at]));
        let (is_same, numbers) =
            (self.compare(Direction::Equal, own, other), self.iota(element, &[count, count], 1));
        let (none, first) = (self.bits_like(numbers, 0), self.zeros(Type::scalar(element)));
        let (candidates, region) =
            (self.select(is_same, numbers, none), self.binary_region(BinaryOp::Maximum, element)?);
        Ok(self.reduce(&[1], &[candidates, first], region)?[0])
    }
}

/// Whether this many updates leave most of an array untouched.
pub(super) fn is_sparse(updates: usize, array: &Type) -> bool {
    updates * 4 <= array.element_count()
}

/// A scatter of whole rows into an array of this rank, by a list of row numbers.
pub(super) fn along_rows(rank: usize) -> Scatter {
    Scatter {
        update_window_dims: (1..rank).collect(),
        inserted_window_dims: Dimensions::from_elem(0, 1),
        scatter_dims_to_operand_dims: Dimensions::from_elem(0, 1),
        index_vector_dim: 1,
        ..Scatter::default()
    }
}
