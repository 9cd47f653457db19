//! Sorting: find the stable permutation, then gather by it.
//!
//! A comparator that orders by keys becomes unsigned keys for the target's radix sort. Any other comparator,
//! and any target without such a sort, gets a bitonic network. `keyed_sort` serves a target that moves the keys.

use ferrule_stablehlo::{
    BinaryOp, CustomCall, Dimensions, Direction, ElementType, Error, Family, Intrinsic, KeyOrder, Literal,
    OpKind, Region, Result, Type, UnaryOp, ValueId, Values,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::keyed_sort::Key;
use crate::combiner::Matcher;
use crate::simplify::{Graph, Scope};

/// One step of a lexicographic comparator.
struct KeyComparison {
    /// The key of the left element and of the right one, as values of the comparator.
    sides: [ValueId; 2],
    order: KeyOrder,
}

impl Graph<'_> {
    /// Sorts along a dimension, and keeps at most `keep` elements of each row.
    pub(super) fn sort(
        &mut self,
        operands: &[ValueId],
        dimension: usize,
        comparator: &Region,
        keep: usize,
    ) -> Result<Values> {
        let rank = self.ty(operands[0]).rank();
        let to_last: Dimensions = (0..rank).filter(|&at| at != dimension).chain([dimension]).collect();
        let rows: Values = operands.iter().map(|&operand| self.transpose(operand, &to_last)).collect();
        let back: Dimensions = (0..dimension).chain([rank - 1]).chain(dimension..rank - 1).collect();
        let order = match self.sort_keys(&rows, comparator) {
            Some(keys) if self.target.takes_sort() && !self.counts_keys(&keys) => {
                let sorted = self.sort_by_keys(&keys, &rows, keep)?;
                return Ok(sorted.into_iter().map(|rows| self.transpose(rows, &back)).collect());
            }
            Some(keys) => self.argsort(&keys, keep)?,
            None => self.sorting_network(&rows, keep, |graph, left, right| {
                let arguments: Values =
                    left.iter().zip(right).flat_map(|(&left, &right)| [left, right]).collect();
                Ok(graph.apply(comparator, &arguments, &graph.shape(left[0]))?[0])
            })?,
        };
        let order = self.transpose(order, &back);
        Ok(operands.iter().map(|&operand| self.take_along(operand, order, dimension)).collect())
    }

    /// The largest `keep` elements along the last dimension, and their positions.
    pub(super) fn top_k(&mut self, x: ValueId, keep: usize) -> Result<Values> {
        let (keys, last) = ([(x, KeyOrder { descending: true, total_order: true })], self.ty(x).rank() - 1);
        if self.target.takes_sort() {
            let positions = self.iota(ElementType::I32, &self.shape(x), last);
            return self.sort_by_keys(&keys, &[x, positions], keep);
        }
        let order = self.argsort(&keys, keep)?;
        Ok(smallvec![self.take_along(x, order, last), order])
    }

    /// `ApproxTopK`, done exactly. Its operands are arrays and then one initial value for each.
    pub fn approximate_top_k(
        &mut self,
        call: &CustomCall,
        operands: &[ValueId],
        types: &[Type],
        comparator: &Region,
    ) -> Result<Values> {
        let malformed =
            || Error::invalid("the operands, results, comparator and `reduction_dim` do not fit together");
        let inputs = operands.get(..types.len()).filter(|inputs| !inputs.is_empty()).ok_or_else(malformed)?;
        let shape = self.shape(inputs[0]);
        let dimension = call.integer("reduction_dim").and_then(|at| usize::try_from(at).ok());
        let dimension =
            dimension.filter(|&at| at < shape.len().min(types[0].rank())).ok_or_else(malformed)?;
        let mut kept = shape.clone();
        kept[dimension] = types[0].shape[dimension].min(shape[dimension]);
        let scalars = types.iter().flat_map(|ty| [Type::scalar(ty.element), Type::scalar(ty.element)]);
        if !inputs
            .iter()
            .zip(types)
            .all(|(&input, ty)| ty.shape == kept && *self.ty(input) == Type::new(ty.element, &shape))
            || !self.types_of(&comparator.parameters).into_iter().eq(scalars)
            || self.types_of(&comparator.results) != [Type::scalar(ElementType::Bool)]
        {
            return Err(malformed());
        }
        if types[0].byte_size() == 0 {
            return Ok(types.iter().map(|ty| self.zeros(ty.clone())).collect());
        }
        self.sort(inputs, dimension, comparator, kept[dimension])
    }

    /// Unsigned integers in the order of `x`. Without `total_order`, zeros are equal, and NaNs equal and last.
    pub(super) fn order_key(&mut self, x: ValueId, total_order: bool) -> ValueId {
        let element = self.element(x);
        let (signed, unsigned) = if element.bits() > 32 {
            (ElementType::I64, ElementType::U64)
        } else {
            (ElementType::I32, ElementType::U32)
        };
        let sign = 1 << (signed.bits() - 1);
        let key = match element.family() {
            Family::Signed => {
                let wide = self.convert(x, signed);
                self.binary_with(BinaryOp::Xor, wide, sign)
            }
            Family::Float => {
                let mut wide =
                    self.convert(x, if element == ElementType::F64 { element } else { ElementType::F32 });
                if !total_order {
                    let zero = self.number_like(wide, 0.0);
                    wide = self.binary(BinaryOp::Add, wide, zero);
                }
                let bits = self.bitcast(wide, signed);
                let negative =
                    self.binary_with(BinaryOp::ShiftRightArithmetic, bits, u128::from(signed.bits() - 1));
                let flipped = self.binary_with(BinaryOp::Or, negative, sign);
                let key = self.binary(BinaryOp::Xor, bits, flipped);
                if total_order {
                    key
                } else {
                    let (is_nan, last) =
                        (self.compare(Direction::NotEqual, wide, wide), self.bits_like(key, u128::MAX));
                    self.select(is_nan, last, key)
                }
            }
            _ => self.convert(x, unsigned),
        };
        self.bitcast(key, unsigned)
    }

    /// Keys that order the elements as the comparator does, if it has that form.
    fn sort_keys(&mut self, rows: &[ValueId], comparator: &Region) -> Option<Vec<Key>> {
        let comparisons = self.fits_kernel(comparator).then(|| key_comparisons(comparator))??;
        let twice: Values = rows.iter().flat_map(|&row| [row, row]).collect();
        let sides: Values = comparisons.iter().flat_map(|comparison| comparison.sides).collect();
        let keys = self.apply_for(comparator, &twice, &self.shape(rows[0]), &sides);
        let key = |(comparison, keys): (&KeyComparison, &[ValueId])| {
            // With the same arrays on both sides, equal ops were merged only if both keys are one function.
            (keys[0] == keys[1] && !self.element(keys[0]).is_complex()).then_some((keys[0], comparison.order))
        };
        comparisons.iter().zip(keys.chunks(2)).map(key).collect()
    }

    fn counts_keys(&self, keys: &[Key]) -> bool {
        matches!(keys, [(key, _)] if self.ty(*key).shape.last().is_some_and(|&length| self.unrolls(length)))
    }

    fn argsort(&mut self, keys: &[Key], keep: usize) -> Result<ValueId> {
        let is_counted = self.counts_keys(keys);
        let ascending = |&(key, KeyOrder { descending, total_order }): &Key| {
            let key = self.order_key(key, total_order);
            if descending { self.unary(UnaryOp::Not, key) } else { key }
        };
        let keys = &keys.iter().map(ascending).collect::<Values>();
        if is_counted {
            return self.argsort_by_counting(keys[0], keep);
        } else if self.target.takes_argsort() {
            let ty = self.order_type(keys[0], keep)?;
            return Ok(self.emit(OpKind::Intrinsic(Intrinsic::Argsort), keys, ty));
        }
        self.sorting_network(keys, keep, |graph, left, right| {
            let mut less = graph.zeros(graph.ty(left[0]).with_element(ElementType::Bool));
            for (&left, &right) in left.iter().zip(right).rev() {
                let (equal, decides) = (
                    graph.compare(Direction::Equal, left, right),
                    graph.compare(Direction::Less, left, right),
                );
                less = graph.select(equal, less, decides);
            }
            Ok(less)
        })
    }

    pub(super) fn order_type(&self, rows: ValueId, keep: usize) -> Result<Type> {
        let mut ty = self.ty(rows).with_element(ElementType::I32);
        let length = &mut ty.shape[self.ty(rows).rank() - 1];
        if *length > 1 << 30 {
            return Err(Error::too_large("a sorted dimension may have at most 2^30 elements"));
        }
        *length = keep.min(*length);
        Ok(ty)
    }

    /// The stable order along the last dimension. Every exchange puts the lesser element first, so a length
    /// that is no power of two only has to skip the partners that do not exist.
    fn sorting_network(
        &mut self,
        rows: &[ValueId],
        keep: usize,
        less: impl Fn(&mut Self, &[ValueId], &[ValueId]) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let kept = self.order_type(rows[0], keep)?;
        let shape = self.shape(rows[0]);
        let last = shape.len() - 1;
        let own = self.iota(ElementType::I32, &shape, last);
        let one = self.constant(Literal::splat(Type::scalar(ElementType::U32), 1));
        // The length of the sorted runs that are being merged, the distance within a merge, and the order.
        let initial = [&[one, one, own], rows].concat();
        let types = self.types_of(&initial);
        let condition = self.region(Scope::Loop, &types, |graph, state| {
            Ok(vec![graph.compare_with(Direction::Less, state[0], shape[last] as u128)])
        })?;
        let body = self.region(Scope::Loop, &types, |graph, state| {
            let (run, distance, mine) = (state[0], state[1], &state[2..]);
            let doubled = graph.binary(BinaryOp::Add, run, run);
            let mirror = graph.binary_with(BinaryOp::Subtract, doubled, 1);
            let is_first_step = graph.compare(Direction::Equal, run, distance);
            let flips = graph.select(is_first_step, mirror, distance);
            let flips = graph.bitcast(flips, ElementType::I32);
            let flips = graph.fill(flips, &shape);
            let partner = graph.binary(BinaryOp::Xor, own, flips);
            let exists = graph.compare_with(Direction::Less, partner, shape[last] as u128);
            let partner = graph.select(exists, partner, own);
            let theirs: Values = mine.iter().map(|&array| graph.take_along(array, partner, last)).collect();

            // Both partners ask the same question, so they agree even if the comparator is inconsistent.
            let is_low = graph.compare(Direction::Less, own, partner);
            let mut pick = |a: &[ValueId], b: &[ValueId]| -> Values {
                a.iter().zip(b).map(|(&a, &b)| graph.select(is_low, a, b)).collect()
            };
            let (low, high) = (pick(mine, &theirs), pick(&theirs, mine));
            let (inverted, ordered) =
                (less(graph, &high[1..], &low[1..])?, less(graph, &low[1..], &high[1..])?);
            let tied = graph.compare(Direction::Equal, inverted, ordered);
            let came_later = graph.compare(Direction::Greater, low[0], high[0]);
            let swaps = graph.select(tied, came_later, inverted);

            let is_last_step = graph.compare_with(Direction::Equal, distance, 1);
            let halved = graph.binary_with(BinaryOp::ShiftRightLogical, distance, 1);
            let mut next =
                vec![graph.select(is_last_step, doubled, run), graph.select(is_last_step, doubled, halved)];
            next.extend(mine.iter().zip(theirs).map(|(&mine, theirs)| graph.select(swaps, theirs, mine)));
            Ok(next)
        })?;
        let order = self.push(OpKind::While, &initial, &types, vec![condition, body])[2];
        Ok(self.slice_along(order, last, 0, kept.shape[last]))
    }
}

/// Reads a comparator of the form `a0 < b0 || (a0 == b0 && ...)`, where each `a` depends only on the left
/// element and each `b` only on the right.
fn key_comparisons(comparator: &Region) -> Option<Vec<KeyComparison>> {
    const LEFT: u8 = 1;
    const RIGHT: u8 = 2;
    let parameters = comparator.parameters.iter().zip([LEFT, RIGHT].into_iter().cycle());
    let mut sides: FxHashMap<ValueId, u8> = parameters.map(|(&parameter, side)| (parameter, side)).collect();
    for op in &comparator.ops {
        let side =
            op.operands.iter().filter_map(|operand| sides.get(operand)).fold(0, |all, side| all | side);
        sides.insert(op.results[0], side);
    }
    let matcher = Matcher(comparator);
    let mut comparisons = Vec::new();
    let mut rest = comparator.results[0];
    loop {
        let chain = matcher.operands(rest, &OpKind::Binary(BinaryOp::Or));
        let (direction, total_order, keys) = matcher.comparison(chain.map_or(rest, |[first, _]| first))?;
        let swapped = match keys.map(|key| sides.get(&key).copied()) {
            [Some(LEFT), Some(RIGHT)] => false,
            [Some(RIGHT), Some(LEFT)] => true,
            _ => return None,
        };
        if !matches!(direction, Direction::Less | Direction::Greater) {
            return None;
        }
        comparisons.push(KeyComparison {
            sides: keys,
            order: KeyOrder { descending: swapped != (direction == Direction::Greater), total_order },
        });
        let Some([_, tie]) = chain else { return Some(comparisons) };
        let [equal, next] = matcher.operands(tie, &OpKind::Binary(BinaryOp::And))?;
        if matcher.comparison(equal)? != (Direction::Equal, total_order, keys) {
            return None;
        }
        rest = next;
    }
}
