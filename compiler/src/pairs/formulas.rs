//! What is computed for one pair, in StableHLO's elementwise ops.

use std::collections::BTreeSet;

use ferrule_stablehlo::ElementType::{self, Bool, F32};
use ferrule_stablehlo::{BinaryOp, Direction, Literal, OpKind, Type, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::space::{Axes, DEPTH, axes_of};
use crate::kernel::Affine;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct FormulaId(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// The cluster's product with this number.
    Score(usize),
    /// What this sink has gathered so far, in its own pass.
    Total(usize),
    /// An element of an array, each of which has one place.
    Load(ValueId, Affine),
    /// The largest absolute value in an array.
    Magnitude(ValueId),
    Position(Affine),
    Constant(u128),
    Apply(OpKind, SmallVec<[FormulaId; 3]>),
    /// The chip's estimate of the exponential of a number that is not positive.
    Decay(FormulaId),
    /// Its estimate of the reciprocal of a sum of those, which is at least 1.
    Reciprocal(FormulaId),
}

/// Distinct formulas, each after its operands.
#[derive(Default)]
pub(super) struct Formulas {
    list: Vec<Entry>,
    known: FxHashMap<(Formula, ElementType), FormulaId>,
}

pub(super) struct Entry {
    pub formula: Formula,
    pub element: ElementType,
    /// Those that it varies along.
    pub axes: Axes,
    /// A bit for each score that it uses.
    pub scores: u32,
}

impl std::ops::Index<FormulaId> for Formulas {
    type Output = Entry;

    fn index(&self, id: FormulaId) -> &Entry {
        &self.list[id.0]
    }
}

impl Formula {
    pub fn operands(&self) -> &[FormulaId] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Decay(operand) | Self::Reciprocal(operand) => std::slice::from_ref(operand),
            _ => &[],
        }
    }
}

impl Formulas {
    pub fn ids(&self) -> impl Iterator<Item = FormulaId> + use<> {
        (0..self.list.len()).map(FormulaId)
    }

    /// The roots and all that `operands` leads to from them, operands first.
    pub fn reached<'a>(
        &self,
        roots: &[FormulaId],
        operands: impl Fn(FormulaId) -> &'a [FormulaId],
    ) -> BTreeSet<FormulaId> {
        let (mut reached, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(operands(id));
            }
        }
        reached
    }

    pub fn add(&mut self, formula: Formula, element: ElementType) -> FormulaId {
        let axes = match &formula {
            Formula::Score(_) => (1 << DEPTH) - 1,
            Formula::Load(_, place) | Formula::Position(place) => axes_of(place),
            _ => 0,
        };
        self.add_along(formula, element, axes)
    }

    /// A formula that varies along `axes`, and those of its operands.
    pub fn add_along(&mut self, formula: Formula, element: ElementType, mut axes: Axes) -> FormulaId {
        let mut scores = if let Formula::Score(number) = formula { 1 << number } else { 0 };
        for &operand in formula.operands() {
            axes |= self[operand].axes;
            scores |= self[operand].scores;
        }
        *self.known.entry((formula, element)).or_insert_with_key(|(formula, _)| {
            self.list.push(Entry { formula: formula.clone(), element, axes, scores });
            FormulaId(self.list.len() - 1)
        })
    }

    pub fn apply(&mut self, kind: OpKind, operands: &[FormulaId], element: ElementType) -> FormulaId {
        self.add(Formula::Apply(kind, operands.into()), element)
    }

    pub fn number(&mut self, number: f64, element: ElementType) -> FormulaId {
        self.add(Formula::Constant(Literal::from_f64(Type::scalar(element), number).bits(0)), element)
    }

    pub fn binary(&mut self, op: BinaryOp, x: FormulaId, y: FormulaId) -> FormulaId {
        self.apply(OpKind::Binary(op), &[x, y], self[x].element)
    }

    pub fn with_number(&mut self, op: BinaryOp, x: FormulaId, number: f64) -> FormulaId {
        let y = self.number(number, self[x].element);
        self.binary(op, x, y)
    }

    pub fn compare(&mut self, direction: Direction, x: FormulaId, y: FormulaId) -> FormulaId {
        self.apply(OpKind::Compare { direction, total_order: false }, &[x, y], Bool)
    }

    pub fn equals(&mut self, x: FormulaId, number: f64) -> FormulaId {
        let y = self.number(number, self[x].element);
        self.compare(Direction::Equal, x, y)
    }

    pub fn convert(&mut self, x: FormulaId, element: ElementType) -> FormulaId {
        if self[x].element == element { x } else { self.apply(OpKind::Convert, &[x], element) }
    }

    pub fn as_number(&self, id: FormulaId) -> Option<f64> {
        let Formula::Constant(bits) = self[id].formula else { return None };
        Some(Literal::splat(Type::scalar(self[id].element), bits).to_f64(0))
    }

    /// The operands of a formula, if it applies `kind`.
    pub fn operands<const N: usize>(&self, id: FormulaId, kind: &OpKind) -> Option<[FormulaId; N]> {
        match &self[id].formula {
            Formula::Apply(own, operands) if own == kind => operands[..].try_into().ok(),
            _ => None,
        }
    }

    /// What a formula converts, if both are floats of 16 bits or more.
    pub fn converted(&self, id: FormulaId) -> Option<FormulaId> {
        let [source] = self.operands(id, &OpKind::Convert)?;
        [id, source]
            .iter()
            .all(|&it| self[it].element.is_float() && self[it].element.bits() >= 16)
            .then_some(source)
    }

    pub fn unconverted(&self, id: FormulaId) -> FormulaId {
        self.converted(id).map_or(id, |source| self.unconverted(source))
    }

    /// A simpler formula with the same value, in a type that may be narrower.
    pub fn plain(&self, id: FormulaId) -> FormulaId {
        let widened = self.converted(id).filter(|_| self[id].element == F32);
        let raised = self.operands(id, &OpKind::Binary(BinaryOp::Maximum)).and_then(|[x, y]| {
            let is_least = |id| self.as_number(id) == Some(f64::NEG_INFINITY);
            is_least(x).then_some(y).or(is_least(y).then_some(x))
        });
        widened.or(raised).map_or(id, |source| self.plain(source))
    }

    /// The same conversions as `id` makes of its [source](Self::unconverted), of another.
    pub fn converted_alike(&mut self, id: FormulaId, source: FormulaId) -> FormulaId {
        let inner = self.converted(id).map_or(source, |inner| self.converted_alike(inner, source));
        self.convert(inner, self[id].element)
    }
}

/// Whether one register of any GPU holds an element, and memory gives it a byte or more.
pub(super) fn is_simple(element: ElementType) -> bool {
    element == Bool || (element.bits() >= 8 && !element.is_complex() && element != ElementType::F64)
}
