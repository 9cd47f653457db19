//! How a kernel reads a value, and how that carries over to the operands of an inlined op.

use std::hash::BuildHasher;

use ferrule_stablehlo::{Gather, Op, OpKind, ValueId};
use rustc_hash::FxBuildHasher;

use super::rows::is_leading;
use super::{Fuser, LARGE, Traversal};
use crate::classify::SMALL;

/// Lowering an index that comes from data takes the stack of this many other ops.
const INDEXING_SIZE: usize = 4;
/// Stored indices would outweigh windows this small, so they are computed for each element of one.
const RECOMPUTED_WINDOW: usize = 4;

/// Which elements the points of a grid read, from the most regular to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pattern {
    /// A kernel of one point reads elements at known positions.
    Known,
    /// Each point of the outputs reads the element at its own position.
    Own,
    /// Each point of the folds reads the element at its own position.
    Folded,
    /// Each element is read at most once.
    Once,
    /// Elements may be read many times, so computing them in place could repeat work.
    Repeated,
}

impl Pattern {
    /// How a gather or a scatter reads its indices, if each window has this many elements.
    pub fn of_indices(window: usize) -> Self {
        if window <= RECOMPUTED_WINDOW { Self::Once } else { Self::Repeated }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Use {
    pub group: usize,
    pub pattern: Pattern,
    /// Equal for uses that came through equal views, and so read the same elements.
    pub route: u64,
    /// How many ops between here and the kernel are computed by other kernels too.
    pub repeated_ops: u8,
    /// If not 0, the grid is rows of this length, and each point reads the element at the position of its row.
    pub row_length: usize,
}

impl Use {
    pub fn new(group: usize, pattern: Pattern) -> Self {
        Self { group, pattern, route: 0, repeated_ops: 0, row_length: 0 }
    }

    pub fn of_rows(group: usize, row_length: usize) -> Self {
        Self { row_length, ..Self::new(group, Pattern::Repeated) }
    }
}

impl Fuser<'_, '_> {
    /// The way in which a group reads its own outputs.
    pub(super) fn own_use(&self, group: usize) -> Use {
        Use::new(
            group,
            if matches!(self.groups[group].grid, Traversal::Point) { Pattern::Known } else { Pattern::Own },
        )
    }

    /// The way in which a loop reads an array with an element for each of its points.
    pub(super) fn point_use(&self, group: usize) -> Use {
        let pattern = match self.groups[group].folds.first().map(|op| &op.kind) {
            None => Pattern::Own,
            Some(OpKind::Reduce { .. }) => Pattern::Folded,
            Some(_) => Pattern::Repeated,
        };
        Use::new(group, pattern)
    }

    pub(super) fn add_use(&mut self, value: ValueId, added: Use) {
        let uses = &mut self.uses[value.index()];
        if uses.last() != Some(&added) {
            uses.push(added);
            if self.target.is_bound_by_memory()
                && self.facts.count(value) >= LARGE
                && !self.facts.is_splat(value)
            {
                self.groups[added.group].wanted.push((value, added.pattern));
            }
        }
    }

    /// Takes the uses of a value, without repeats.
    pub(super) fn take_uses(&mut self, value: ValueId) -> smallvec::SmallVec<[Use; 1]> {
        let mut uses = std::mem::take(&mut self.uses[value.index()]);
        // A kernel of one point computes each element of a small array once, however it gets there.
        if self.facts.count(value) <= SMALL {
            uses.iter_mut().filter(|found| found.pattern == Pattern::Known).for_each(|found| found.route = 0);
        }
        let key = |found: &Use| (found.group, found.pattern, found.route, found.row_length);
        uses.sort_unstable_by_key(|found| (key(found), found.repeated_ops));
        uses.dedup_by_key(|found| key(found));
        uses
    }

    /// Whether a part of a concatenation is a few ops that cost less at every point, with masked loads, than storing it.
    pub(super) fn is_light_part(&self, part: ValueId) -> bool {
        let weight = self.facts.weight(part);
        self.target.is_bound_by_memory() && weight.is_light() && !weight.is_plain()
    }

    /// Makes `op` part of a kernel that reads its result as `outer` says.
    pub(super) fn use_operands(&mut self, op: &Op, outer: Use) {
        let computes_index = matches!(op.kind, OpKind::Gather(_) | OpKind::DynamicSlice);
        let size = if computes_index { INDEXING_SIZE } else { 1 };
        let (group, depth) = (&mut self.groups[outer.group], self.depths[op.results[0].index()] + size);
        (group.size, group.depth) = (group.size + size, group.depth.max(depth));
        for &operand in &op.operands {
            self.depths[operand.index()] = depth.max(self.depths[operand.index()]);
            group.array_count += usize::from(!self.facts.is_formula(operand));
        }
        let result_count = self.facts.count(op.results[0]);
        self.charge(outer.group, op, result_count.min(self.groups[outer.group].points));
        for (position, &operand) in op.operands.iter().enumerate() {
            let count = self.facts.count(operand);
            let is_known = outer.pattern == Pattern::Known;
            let pattern = match (&op.kind, position) {
                (OpKind::BroadcastInDim { .. }, _) if self.is_staged(op, outer) => Pattern::Once,
                (OpKind::Gather(_) | OpKind::DynamicSlice, 0) if is_known => Pattern::Repeated,
                // Each component of an index vector is read from its own part.
                (OpKind::Concatenate { .. }, _) if self.facts.is_index_vectors(op.results[0]) => {
                    self.add_use(operand, outer);
                    continue;
                }
                (OpKind::Concatenate { .. }, _) if !is_known && self.is_light_part(operand) => {
                    outer.pattern.max(Pattern::Once)
                }
                (OpKind::Gather(_), 0) | (OpKind::Concatenate { .. }, _) if !is_known => Pattern::Repeated,
                (OpKind::Gather(gather), _) if !is_known => {
                    self.add_use(operand, self.use_of_indices(op, gather, outer));
                    continue;
                }
                (OpKind::BroadcastInDim { dimensions }, _)
                    if self.target.takes_rows()
                        && matches!(outer.pattern, Pattern::Own | Pattern::Folded)
                        && count < result_count
                        && is_leading(dimensions, &self.facts.ty(op.results[0]).shape) =>
                {
                    let of_rows = Use::of_rows(outer.group, result_count / count);
                    self.add_use(operand, Use { repeated_ops: outer.repeated_ops, ..of_rows });
                    continue;
                }
                (OpKind::BroadcastInDim { .. }, _) | (OpKind::Pad(_) | OpKind::DynamicSlice, 1..)
                    if count < result_count =>
                {
                    if is_known {
                        Pattern::Known
                    } else {
                        Pattern::Repeated
                    }
                }
                (OpKind::BitcastConvert, _) if count != result_count => Pattern::Repeated,
                (
                    OpKind::BroadcastInDim { .. }
                    | OpKind::Transpose { .. }
                    | OpKind::Reverse { .. }
                    | OpKind::Slice(_)
                    | OpKind::DynamicSlice
                    | OpKind::Pad(_)
                    | OpKind::Gather(_)
                    | OpKind::Concatenate { .. },
                    _,
                ) => {
                    if is_known {
                        Pattern::Known
                    } else {
                        Pattern::Once
                    }
                }
                _ => {
                    self.add_use(operand, outer);
                    continue;
                }
            };
            let route =
                FxBuildHasher.hash_one((outer.route, &op.kind, &op.operands[1..], position, result_count));
            self.add_use(operand, Use { pattern: pattern.max(outer.pattern), route, row_length: 0, ..outer });
        }
    }

    /// Gathers that read their indices alike get equal uses, and so share all the work of computing them.
    fn use_of_indices(&self, op: &Op, gather: &Gather, outer: Use) -> Use {
        let (indices, result) = (op.operands[1], self.facts.ty(op.results[0]));
        let vectors = self.facts.index_vector_count(op);
        if vectors == result.element_count()
            && (self.facts.count(indices) == vectors || self.facts.is_index_vectors(indices))
        {
            return outer;
        }
        let route = FxBuildHasher.hash_one((outer.route, &result.shape, &gather.offset_dims));
        let window = result.element_count() / vectors;
        let pattern = Pattern::of_indices(window).max(outer.pattern);
        let batch: Vec<_> = (0..result.rank()).filter(|at| !gather.offset_dims.contains(at)).collect();
        let takes_rows = self.target.takes_rows()
            && matches!((outer.pattern, pattern), (Pattern::Own | Pattern::Folded, Pattern::Repeated))
            && self.facts.count(indices) == vectors
            && is_leading(&batch, &result.shape);
        Use { pattern, route, row_length: if takes_rows { window } else { 0 }, ..outer }
    }

    /// The rank of the earliest step that uses a value in any way.
    pub(super) fn earliest_use(&self, value: ValueId, uses: &[Use]) -> usize {
        uses.iter()
            .map(|found| self.groups[found.group].rank)
            .fold(self.needed_in_memory[value.index()], usize::max)
    }
}
