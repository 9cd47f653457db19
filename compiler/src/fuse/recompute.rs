//! Values that a target [bound by memory](crate::Target::is_bound_by_memory) computes again in each kernel, since
//! reading what they come from moves fewer bytes than storing them and reading them back.

use ferrule_stablehlo::{BinaryOp, ElementType, Op, OpKind, UnaryOp, ValueId};
use smallvec::{SmallVec, smallvec};

use super::facts::is_cheap;
use super::uses::{Pattern, Use};
use super::{Fuser, LARGE, Placement, SPARSE, Task, ValueFacts};
use crate::classify::{SMALL, is_narrow_float, moves_elements};

/// About as many instructions as run while one element is read and another is written.
const MOST_INSTRUCTIONS: usize = 48;
const FUNCTION_INSTRUCTIONS: usize = 24;
const ROUNDING_INSTRUCTIONS: usize = 1;
/// Each use is another copy of the code, so only a short formula may have many.
const MOST_USES: usize = 4;
const MOST_SHORT_USES: usize = 8;
const SHORT_INSTRUCTIONS: usize = 8;
/// A smaller mask saves less time than a launch of its own would take.
const LEAST_MASK: usize = 1 << 18;
/// How far back to look among a group's values, and among the steps, to keep the pass linear.
const RECENT_VALUES: usize = 48;
const RECENT_STEPS: usize = 8;
const SEARCHED_SOURCES: usize = 6;

type Sources = SmallVec<[ValueId; 2]>;

/// How to get a value from arrays that are worth storing.
pub(super) struct Formula {
    /// Those of the value's own size. Rows and columns that are broadcast do not count.
    sources: Sources,
    instructions: usize,
    /// Whether the value is itself worth storing, as far as the ops after it can tell.
    is_stored: bool,
}

impl ValueFacts<'_> {
    pub(super) fn find_stored(&mut self, ops: &[&Op]) {
        use OpKind::*;
        let calls =
            ops.iter().filter(|op| matches!(op.kind, DotGeneral(_) | Convolution(_) | While | CustomCall(_)));
        let needed = calls.flat_map(|op| &op.operands).chain(&self.function.body.results);
        self.stored_anyway = needed.map(|&value| self.storage(value)).collect();
    }

    /// The arrays that a kernel is likely to read for a value that it uses.
    pub(super) fn sources(&self, value: ValueId) -> Sources {
        match self.formulas.get(&value) {
            Some(formula) if !formula.is_stored => formula.sources.clone(),
            _ => smallvec![self.storage(value)],
        }
    }

    fn instructions(&self, value: ValueId) -> usize {
        self.formulas.get(&value).filter(|formula| !formula.is_stored).map_or(0, |it| it.instructions)
    }

    fn bytes(&self, values: impl IntoIterator<Item = ValueId>) -> usize {
        values.into_iter().map(|value| self.ty(value).byte_size()).fold(0, usize::saturating_add)
    }

    /// `None` if the result of `op` cannot be computed again.
    pub(super) fn find_formula(&self, op: &Op, result: ValueId) -> Option<Formula> {
        use UnaryOp::{Exponential, Log, Logistic, Rsqrt, Sqrt, Tanh};
        let (ty, mut formula) =
            (self.ty(result), Formula { sources: Sources::new(), instructions: 0, is_stored: false });
        formula.instructions = match &op.kind {
            OpKind::Constant(literal) => return literal.is_splat().then_some(formula),
            OpKind::Iota { .. } | OpKind::BroadcastInDim { .. } => return Some(formula),
            OpKind::Reshape => 0,
            kind if moves_elements(kind) => return None,
            kind if is_cheap(kind) => 1,
            OpKind::BitcastConvert if self.count(op.operands[0]) == ty.element_count() => 1,
            OpKind::Unary(Exponential | Rsqrt | Sqrt) | OpKind::Binary(BinaryOp::Divide) => {
                FUNCTION_INSTRUCTIONS / 2
            }
            OpKind::Unary(Log | Logistic | Tanh) => FUNCTION_INSTRUCTIONS,
            _ => return None,
        };
        if op.kind != OpKind::Reshape {
            let is_wide = ty.element.bits() > 32 && ty.element.real_part().is_float();
            formula.instructions *= if is_wide { 4 } else { 1 };
            formula.instructions += if is_narrow_float(ty.element) { ROUNDING_INSTRUCTIONS } else { 0 };
        }
        for (_, &operand) in
            op.operands.iter().enumerate().filter(|&(at, it)| !op.operands[..at].contains(it))
        {
            formula.sources.extend(self.sources(operand));
            formula.instructions += self.instructions(operand);
        }
        formula.sources.sort_unstable();
        formula.sources.dedup();
        let is_larger = self.bytes(formula.sources.iter().copied()) > ty.byte_size();
        // A mask of arrays that are in memory anyway is likely to be used along with them.
        let is_free = ty.element == ElementType::Bool
            && formula
                .sources
                .iter()
                .all(|source| !self.formulas.contains_key(source) || self.stored_anyway.contains(source));
        formula.is_stored = formula.instructions > MOST_INSTRUCTIONS
            || (is_larger && !is_free)
            || self.stored_anyway.contains(&result);
        Some(formula)
    }
}

impl Fuser<'_, '_> {
    /// The values that a group is known to read or compute at each point, the latest to be asked for first.
    fn wanted(&self, group: usize) -> impl Iterator<Item = ValueId> {
        let recent = self.groups[group].wanted.iter().rev().take(RECENT_VALUES);
        recent
            .filter(|&&(_, pattern)| matches!(pattern, Pattern::Own | Pattern::Folded))
            .map(|&(value, _)| value)
    }

    /// The newest groups, above `floor`, that read an array which `value` comes from.
    pub(super) fn readers(&self, value: ValueId, floor: usize) -> impl Iterator<Item = usize> {
        let (mut sources, mut seen) = (vec![self.facts.storage(value)], 0);
        while let Some(source) = sources.get(seen).filter(|_| seen < SEARCHED_SOURCES) {
            let is_passed = |_: &&Formula| seen == 0 || self.facts.has_one_use(*source);
            sources.extend(
                self.facts.formulas.get(source).filter(is_passed).into_iter().flat_map(|it| &it.sources),
            );
            seen += 1;
        }
        let steps = self.current.tasks.iter().rev().take(RECENT_STEPS);
        let groups = steps.filter_map(|task| if let &Task::Group(id) = task { Some(id) } else { None });
        groups.filter(move |&id| {
            self.groups[id].rank > floor
                && self
                    .wanted(id)
                    .any(|other| self.facts.sources(other).iter().any(|it| sources.contains(it)))
        })
    }

    /// The bytes of a formula's sources that a group does not read for some other value than `value`.
    fn added_bytes(&self, value: ValueId, formula: &Formula, group: usize) -> usize {
        let is_loaded = |other: &ValueId| {
            *other != value
                && ![Placement::Inline, Placement::Group(group)].contains(&self.placements[other.index()])
        };
        let read: Vec<_> =
            self.wanted(group).filter(is_loaded).flat_map(|it| self.facts.sources(it)).collect();
        self.facts.bytes(formula.sources.iter().copied().filter(|source| !read.contains(source)))
    }

    /// Whether to compute the result of an elementwise op in each of its uses.
    pub(super) fn saves_memory_inline(&self, op: &Op, uses: &[Use]) -> bool {
        let (result, ty) = (op.results[0], self.facts.ty(op.results[0]));
        if !self.target.is_bound_by_memory()
            || ty.element_count() <= SMALL
            || !uses.iter().all(|found| self.has_room(found.group))
        {
            return false;
        }
        if op.kind == OpKind::Convert && ty.byte_size() > self.facts.ty(op.operands[0]).byte_size() {
            return true;
        }
        let is_short = |formula: &&Formula| formula.instructions <= MOST_INSTRUCTIONS;
        let Some(formula) = self.facts.formulas.get(&result).filter(is_short) else { return false };
        if ty.element_count() < LARGE
            || uses.len()
                > if formula.instructions <= SHORT_INSTRUCTIONS { MOST_SHORT_USES } else { MOST_USES }
            || !uses.iter().all(|it| self.is_open(it.group))
        {
            return false;
        }
        // A kernel that picks out a few elements hardly counts.
        let mut whole: SmallVec<[Use; MOST_USES]> = uses.into();
        whole.retain(|found| self.groups[found.group].points > ty.element_count() / SPARSE);
        whole.sort_by_key(|found| self.groups[found.group].rank);
        // If it is stored, the earliest use computes and writes it, and each other one reads it.
        let later = whole.iter().rev().skip(1).map(|found| self.added_bytes(result, formula, found.group));
        whole.iter().all(|found| found.pattern != Pattern::Repeated)
            && later.fold(0, usize::saturating_add) < ty.byte_size().saturating_mul(whole.len().max(1))
    }

    /// Whether to store a mask now for a use that comes much later, so that what it is made from need not be kept.
    pub(super) fn saves_memory_stored(&self, op: &Op, uses: &[Use]) -> bool {
        let result = op.results[0];
        let is_stored = |value| self.facts.formulas.get(value).is_some_and(|formula| formula.is_stored);
        matches!(op.kind, OpKind::Compare { .. })
            && self.facts.count(result) >= LEAST_MASK
            && uses.iter().all(|found| self.groups[found.group].rank < self.rank)
            && is_stored(&result)
            && op.operands.iter().any(|operand| {
                is_stored(operand)
                    && !self.facts.has_one_use(*operand)
                    && self.uses[operand.index()].is_empty()
            })
    }
}
