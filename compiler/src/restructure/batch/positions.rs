//! The integers of a counted loop's body, as far as they follow from the number of the step.
//!
//! A flattened grid takes its coordinates from the counter by division, so they are digits of that number in some mixed
//! base. With `i = step / 4` and an inner loop that counts `k` to 2, the start `128 * i + 64 * k` is 128 times one
//! digit, plus something from 0 to 64.

use ferrule_stablehlo::{BinaryOp, Direction, Family, Function, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Leaves;
use crate::counter::Counter;

/// No position is this large, and a product of two such numbers cannot overflow.
const LIMIT: i128 = 1 << 48;
/// The elements of a longer constant are not looked at.
const LISTED: usize = 64;

/// `step / divisor % modulus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digit {
    pub divisor: i128,
    pub modulus: i128,
}

/// The sum of multiples of digits, and of some number from `least` to `most`.
#[derive(Clone, Debug)]
pub(super) struct Position {
    /// In the order of the digits, each of which comes once.
    pub terms: SmallVec<[(Digit, i128); 2]>,
    pub least: i128,
    pub most: i128,
}

impl Position {
    fn between(least: i128, most: i128) -> Self {
        Self { terms: SmallVec::new(), least, most }
    }

    pub fn exactly(number: i128) -> Self {
        Self::between(number, number)
    }

    fn digit(divisor: i128, modulus: i128) -> Self {
        let terms = if modulus > 1 { smallvec![(Digit { divisor, modulus }, 1)] } else { SmallVec::new() };
        Self { terms, least: 0, most: 0 }
    }

    /// The least and the most that it is at any step.
    pub fn bounds(&self) -> (i128, i128) {
        self.terms.iter().fold((self.least, self.most), |(least, most), &(digit, factor)| {
            let last = factor * (digit.modulus - 1);
            (least + last.min(0), most + last.max(0))
        })
    }

    fn constant(&self) -> Option<i128> {
        (self.terms.is_empty() && self.least == self.most).then_some(self.least)
    }

    fn times(mut self, factor: i128) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 *= factor);
        self.terms.retain(|term| term.1 != 0);
        let ends = [self.least * factor, self.most * factor];
        Self { least: ends[0].min(ends[1]), most: ends[0].max(ends[1]), ..self }
    }

    fn plus(mut self, other: Self) -> Self {
        for (digit, factor) in other.terms {
            match self.terms.binary_search_by_key(&digit, |term| term.0) {
                Ok(at) => self.terms[at].1 += factor,
                Err(at) => self.terms.insert(at, (digit, factor)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        Self { least: self.least + other.least, most: self.most + other.most, ..self }
    }

    /// The quotient and the remainder.
    fn divided(&self, by: i128, steps: i128) -> Option<[Self; 2]> {
        let (least, most) = Some(self.bounds()).filter(|bounds| by > 0 && bounds.0 >= 0)?;
        Some(match self.terms[..] {
            _ if most < by => [Self::exactly(0), self.clone()],
            [(Digit { divisor, modulus }, 1)]
                if (self.least, self.most) == (0, 0) && (modulus % by == 0 || divisor * modulus >= steps) =>
            {
                [Self::digit(divisor * by, (modulus + by - 1) / by), Self::digit(divisor, by)]
            }
            _ => [Self::between(least / by, most / by), Self::between(0, by - 1)],
        })
    }
}

/// A carry that starts as a constant, and to which each step adds one.
pub(super) struct Count {
    pub start: i128,
    pub stride: i128,
}

/// A counted loop's number of steps, and those of its carries that count.
pub(super) fn counts(leaves: &Leaves, op: &Op) -> Option<(usize, Vec<Option<Count>>)> {
    let (body, literal) = (&op.regions[1], |value| leaves.literal(value));
    let counter = Counter::find(&op.operands, &op.regions[0], body, &literal)?;
    let number = |value| {
        let number = literal(value).filter(|it| it.ty().rank() == 0 && it.ty().element.is_integer())?;
        Some(number.to_i128(0)).filter(|number| number.abs() < LIMIT)
    };
    let count = |at: usize| {
        let next = counter.definition(body.results[at])?;
        let stride = match (&next.kind, &next.operands[..]) {
            (OpKind::Binary(BinaryOp::Add), &[old, stride] | &[stride, old])
                if old == body.parameters[at] =>
            {
                number(stride)?
            }
            (OpKind::Binary(BinaryOp::Subtract), &[old, stride]) if old == body.parameters[at] => {
                -number(stride)?
            }
            _ => return None,
        };
        Some(Count { start: number(op.operands[at])?, stride })
    };
    let counts = (0..op.operands.len()).map(count).collect();
    ((counter.trip_count as i128) < LIMIT).then_some((counter.trip_count, counts))
}

pub(super) struct Positions<'a> {
    function: &'a Function,
    leaves: &'a Leaves,
    definitions: &'a FxHashMap<ValueId, &'a Op>,
    steps: i128,
    known: FxHashMap<ValueId, Position>,
}

impl<'a> Positions<'a> {
    /// Of the loop `op`, whose ops at any depth are in `definitions`.
    pub fn new(
        function: &'a Function,
        leaves: &'a Leaves,
        definitions: &'a FxHashMap<ValueId, &'a Op>,
        op: &Op,
        steps: usize,
    ) -> Self {
        let (steps, known) = (steps as i128, FxHashMap::default());
        let mut positions = Self { function, leaves, definitions, steps, known };
        positions.add_counts(op, |steps| Position::digit(1, steps));
        positions.add_region(&op.regions[1]);
        positions
    }

    /// What holds of each element of a value.
    pub fn of(&self, value: ValueId) -> Option<Position> {
        match self.leaves.0.get(&value) {
            Some(OpKind::Constant(literal)) if literal.is_splat() || literal.ty().element_count() == 1 => {
                self.component(value, 0)
            }
            Some(OpKind::Constant(literal)) => {
                let numbers =
                    (0..literal.ty().element_count()).map(|at| self.component(value, at)?.constant());
                let numbers = (literal.ty().element_count() <= LISTED)
                    .then(|| numbers.collect::<Option<Vec<_>>>())??;
                Some(Position::between(*numbers.iter().min()?, *numbers.iter().max()?))
            }
            Some(&OpKind::Iota { dimension }) => {
                let last = self.function.ty(value).shape[dimension] as i128 - 1;
                (last <= self.range_of(value)?.1).then(|| Position::between(0, last))
            }
            _ => self.known.get(&value).cloned(),
        }
    }

    /// What holds of one component of each index vector along the last dimension, unless that points nowhere.
    pub fn of_vectors(&self, vectors: ValueId, at: usize) -> Option<Position> {
        let is_nowhere = |value| self.of(value).is_some_and(|it| it.bounds().1 < 0);
        let shape = &self.function.ty(vectors).shape;
        match self.definitions.get(&vectors) {
            Some(Op { kind: OpKind::Select, operands, .. }) if is_nowhere(operands[2]) => {
                self.of_vectors(operands[1], at)
            }
            Some(Op { kind: OpKind::Concatenate { dimension }, operands, .. })
                if (*dimension + 1, operands.len()) == (shape.len(), *shape.last()?) =>
            {
                self.of(operands[at])
            }
            _ => self.of(vectors),
        }
    }

    /// Of one element of a vector of indices.
    pub fn component(&self, vector: ValueId, at: usize) -> Option<Position> {
        let count = self.function.ty(vector).element_count();
        if let Some(literal) = self.leaves.literal(vector).filter(|_| at < count) {
            let number = self.range_of(vector).map(|_| literal.to_i128(at))?;
            return (number.abs() < LIMIT).then(|| Position::exactly(number));
        }
        match self.definitions.get(&vector) {
            _ if count == 1 => self.known.get(&vector).cloned(),
            Some(Op { kind: OpKind::Concatenate { .. }, operands, .. }) => {
                let is_plain = operands.iter().all(|&part| self.function.ty(part).element_count() == 1);
                self.of(*operands.get(at).filter(|_| is_plain)?)
            }
            _ => None,
        }
    }

    /// The least and the most that a value's type holds, if it is an integer or a boolean.
    fn range_of(&self, value: ValueId) -> Option<(i128, i128)> {
        let element = self.function.ty(value).element;
        let (least, bits) = match element.family() {
            Family::Signed => (-1 << (element.bits() - 1), element.bits()),
            Family::Unsigned => (0, element.bits()),
            Family::Bool => (0, 1),
            _ => return None,
        };
        Some((least.max(-LIMIT), (least + (1 << bits) - 1).min(LIMIT)))
    }

    /// A value that might wrap around stays unknown.
    fn note(&mut self, value: ValueId, position: Position) {
        let (least, most) = position.bounds();
        if self.range_of(value).is_some_and(|range| range.0 <= least && most <= range.1) {
            self.known.insert(value, position);
        }
    }

    fn add_counts(&mut self, op: &Op, step: impl Fn(i128) -> Position) {
        let Some((steps @ 1.., counts)) = counts(self.leaves, op) else { return };
        for (&carry, count) in op.regions[1].parameters.iter().zip(counts) {
            if let Some(Count { start, stride }) = count {
                self.note(carry, step(steps as i128).times(stride).plus(Position::exactly(start)));
            }
        }
    }

    fn add_region(&mut self, region: &Region) {
        for op in &region.ops {
            match (&op.kind, &op.results[..]) {
                (OpKind::While, _) => {
                    self.add_counts(op, |steps| Position::between(0, steps - 1));
                    self.add_region(&op.regions[1]);
                }
                (OpKind::Case, _) => op.regions.iter().for_each(|branch| self.add_region(branch)),
                (_, &[result]) => {
                    if let Some(position) = self.result_of(op) {
                        self.note(result, position);
                    }
                }
                _ => {}
            }
        }
    }

    fn result_of(&self, op: &Op) -> Option<Position> {
        let operand = |at: usize| self.of(op.operands[at]);
        let is_bool = |value| self.function.ty(value).element.family() == Family::Bool;
        match op.kind {
            // As a boolean, a number keeps its value if that is 0 or 1. Any other is out of range.
            OpKind::Reshape | OpKind::BroadcastInDim { .. } | OpKind::Convert => operand(0),
            OpKind::Select => operand(if operand(0)?.constant()? == 0 { 2 } else { 1 }),
            OpKind::Compare { direction, .. } => {
                let (least, most) = operand(0)?.plus(operand(1)?.times(-1)).bounds();
                let (is_always, is_never) = match direction {
                    Direction::Less => (most < 0, least >= 0),
                    Direction::LessEqual => (most <= 0, least > 0),
                    Direction::Greater => (least > 0, most <= 0),
                    Direction::GreaterEqual => (least >= 0, most < 0),
                    Direction::Equal => ((least, most) == (0, 0), least > 0 || most < 0),
                    Direction::NotEqual => (least > 0 || most < 0, (least, most) == (0, 0)),
                };
                Some(Position::between(is_always.into(), (!is_never).into()))
            }
            OpKind::Binary(BinaryOp::And) if is_bool(op.results[0]) => {
                let is_false = |at| operand(at).is_some_and(|it| it.constant() == Some(0));
                (is_false(0) || is_false(1)).then(|| Position::exactly(0))
            }
            OpKind::Binary(_) if is_bool(op.results[0]) => None,
            OpKind::Binary(binary) => {
                let (left, right) = (operand(0)?, operand(1)?);
                let quotient = |by| left.divided(by, self.steps).map(|[it, _]| it);
                let remainder = |by| left.divided(by, self.steps).map(|[_, it]| it);
                match binary {
                    BinaryOp::Add => Some(left.plus(right)),
                    BinaryOp::Subtract => Some(left.plus(right.times(-1))),
                    BinaryOp::Multiply => match left.constant() {
                        Some(factor) => Some(right.times(factor)),
                        None => Some(left.times(right.constant()?)),
                    },
                    BinaryOp::Maximum | BinaryOp::Minimum => {
                        let (least, most) = left.clone().plus(right.clone().times(-1)).bounds();
                        let is_larger = (least >= 0 || most <= 0).then_some(least >= 0)?;
                        Some(if is_larger == (binary == BinaryOp::Maximum) { left } else { right })
                    }
                    BinaryOp::Divide => quotient(right.constant()?),
                    BinaryOp::Remainder => remainder(right.constant()?),
                    BinaryOp::ShiftRightArithmetic | BinaryOp::ShiftRightLogical => {
                        quotient(1 << right.constant().filter(|bits| (0..64).contains(bits))?)
                    }
                    BinaryOp::And if left.constant() == Some(0) => Some(left),
                    BinaryOp::And => remainder(right.constant().filter(|mask| mask & (mask + 1) == 0)? + 1),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
