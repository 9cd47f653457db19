//! Reductions of rows that join the kernel which uses their results along the same rows, as in a softmax or a norm.
//!
//! Such a group computes values of two sizes: some have an element for each point, and some one for each row. The
//! latter may only be read at the row's own position, which [`Use::row_length`] tracks through a broadcast.

use ferrule_stablehlo::{Op, OpKind, ValueId};

use super::uses::{Pattern, Use};
use super::{Fuser, Placement, Traversal, ValueFacts};
use crate::classify::is_elementwise;
use crate::combiner::regroups;

/// One block works on a row. Longer ones than this must be so many that they keep the device busy.
const SHORT_ROW: usize = 1 << 15;
const MANY_ROWS: usize = 128;
/// No cache holds a longer row from one pass to the next, so the blocks must also share out evenly.
const LONG_ROW: usize = 1 << 18;
const MANY_LONG_ROWS: usize = 1024;
/// A row that does not fit in registers is computed anew for each fold, so the code grows with their square.
const MOST_FOLDS: usize = 16;
/// The running values of all columns stay in one block's registers.
const MOST_COLUMNS: usize = 1 << 13;
const MOST_COLUMN_FOLDS: usize = 4;
const MOST_COLUMN_VALUES: usize = 1 << 14;
/// With fewer rows, the partial results of the columns would be about as large as the input.
const LEAST_FOLDED_ROWS: usize = 256;
/// A smaller input is still in a cache when another kernel reads it.
const LEAST_FOLDED_POINTS: usize = 1 << 17;

/// What a group does apart from its other outputs and folds.
#[derive(Debug)]
pub(crate) struct RowWork<'a> {
    /// The number of rows, and their length.
    pub shape: [usize; 2],
    pub folds: Vec<&'a Op>,
    /// Values with an element for each row. Last computed first.
    pub outputs: Vec<ValueId>,
    /// Reductions down the columns, whose results are all written.
    pub columns: Vec<&'a Op>,
    /// Whether the group's other folds go down the columns too, so that its other outputs have an element for each.
    pub ends_in_columns: bool,
}

impl RowWork<'_> {
    pub(super) fn written(&self) -> impl Iterator<Item = &ValueId> {
        self.outputs.iter().chain(self.columns.iter().flat_map(|op| &op.results))
    }
}

/// Whether some dimensions are the first ones of a shape, in order, if those of size 1 are left out.
pub(super) fn is_leading(dimensions: &[usize], shape: &[usize]) -> bool {
    let listed = dimensions.iter().filter(|&&at| shape[at] > 1);
    listed.zip((0..shape.len()).filter(|&at| shape[at] > 1)).all(|(&at, expected)| at == expected)
}

impl ValueFacts<'_> {
    /// The dimensions of a reduction that may be regrouped.
    fn regrouped<'o>(&self, op: &'o Op) -> Option<&'o [usize]> {
        let OpKind::Reduce { dimensions } = &op.kind else { return None };
        regroups(&op.regions[0], self.ty(op.results[0]).element).then_some(&dimensions[..])
    }

    /// The length of the rows, if `op` reduces rows that suit a block.
    fn reduced_length(&self, op: &Op) -> Option<usize> {
        let (dimensions, input) = (self.regrouped(op)?, self.ty(op.operands[0]));
        let kept: Vec<_> = (0..input.rank()).filter(|at| !dimensions.contains(at)).collect();
        let rows = self.count(op.results[0]);
        let length = input.element_count() / rows;
        let enough = if length <= LONG_ROW { MANY_ROWS } else { MANY_LONG_ROWS };
        let suits = length > 1 && (length <= SHORT_ROW || rows >= enough);
        (suits && is_leading(&kept, &input.shape) && !self.is_transposed(op.operands[0])).then_some(length)
    }

    /// Whether `op` reduces the columns of a matrix, and suits a kernel of its rows that has so many such folds.
    fn reduces_columns(&self, op: &Op, [rows, length]: [usize; 2], folds: usize) -> bool {
        self.regrouped(op).is_some_and(|dimensions| is_leading(dimensions, &self.ty(op.operands[0]).shape))
            && op.operands[op.results.len()..].iter().all(|&initial| self.is_splat(initial))
            && self.count(op.results[0]) == length
            && (length <= MOST_COLUMNS && folds <= MOST_COLUMN_FOLDS && length * folds <= MOST_COLUMN_VALUES)
            && (rows >= LEAST_FOLDED_ROWS && rows * length >= LEAST_FOLDED_POINTS)
    }

    /// Whether a value comes from an array in which its rows do not run along memory.
    fn is_transposed(&self, value: ValueId) -> bool {
        self.sources(value).iter().any(|&source| match self.definition(source).map(|op| &op.kind) {
            Some(OpKind::Transpose { permutation }) => {
                permutation.last() != Some(&(permutation.len() - 1)) && !self.is_written_by_product(source)
            }
            _ => false,
        })
    }

    pub(super) fn note_rows(&mut self, op: &Op) {
        let Some(&result) = op.results.first() else { return };
        let length = if op.kind == OpKind::Reshape || is_elementwise(&op.kind, None, self.ty(result)) {
            op.operands.iter().filter_map(|operand| self.row_lengths.get(operand)).max().copied()
        } else {
            self.reduced_length(op)
        };
        self.row_lengths
            .extend(length.into_iter().flat_map(|length| op.results.iter().map(move |&it| (it, length))));
    }
}

impl<'a> Fuser<'a, '_> {
    /// Whether a group's points are, or may become, rows of this shape.
    fn suits_rows(&self, id: usize, shape: [usize; 2]) -> bool {
        let group = &self.groups[id];
        matches!(group.grid, Traversal::Loop(_))
            && self.is_open(id)
            && group.points == shape[0] * shape[1]
            && group.rows.as_ref().is_none_or(|rows| rows.shape == shape)
            && group.folds.iter().all(|op| match self.facts.reduced_length(op) {
                Some(length) => length == shape[1],
                None => self.facts.reduces_columns(op, shape, self.column_count(id)),
            })
    }

    fn ends_in_columns(&self, group: usize) -> bool {
        self.groups[group].folds.first().is_some_and(|op| self.facts.reduced_length(op).is_none())
    }

    fn column_count(&self, id: usize) -> usize {
        let group = &self.groups[id];
        group.rows.as_ref().map_or(0, |rows| rows.columns.len())
            + if self.ends_in_columns(id) { group.folds.len() } else { 0 }
    }

    /// Whether a group that works along rows can take one more of the folds that it ends in.
    pub(super) fn rows_take(&self, op: &Op, id: usize) -> bool {
        self.groups[id].rows.as_ref().is_none_or(|rows| match rows.ends_in_columns {
            true => self.facts.reduces_columns(op, rows.shape, self.column_count(id) + 1),
            false => !self.groups[id].folds.is_empty() && self.facts.reduced_length(op).is_some(),
        })
    }

    /// The use by the earliest group, if that reads a value only at the position of each row, and can compute it.
    pub(super) fn row_host(&self, value: ValueId, uses: &[Use], floor: usize) -> Option<Use> {
        let id = uses.iter().max_by_key(|found| self.groups[found.group].rank)?.group;
        let (group, mut own) = (&self.groups[id], uses.iter().filter(|found| found.group == id));
        let length = own.clone().map(|found| found.row_length).max().filter(|&length| length > 0)?;
        let is_aligned = |found: &Use| {
            found.row_length == length
                || (found.pattern == Pattern::Own && !group.folds.is_empty() && !self.ends_in_columns(id))
        };
        let fits = (group.rows.is_some() || self.facts.row_lengths.get(&value) == Some(&length))
            && group.rank > floor
            && self.suits_rows(id, [self.facts.count(value), length])
            && own.all(is_aligned);
        fits.then(|| Use::of_rows(id, length))
    }

    /// The work of the group that makes a use.
    pub(super) fn row_work(&mut self, host: Use) -> &mut RowWork<'a> {
        let ends_in_columns = self.ends_in_columns(host.group);
        let group = &mut self.groups[host.group];
        let shape = [group.points / host.row_length, host.row_length];
        group.rows.get_or_insert(RowWork {
            shape,
            folds: Vec::new(),
            outputs: Vec::new(),
            columns: Vec::new(),
            ends_in_columns,
        })
    }

    /// Adds a reduction to a group that works along rows, if there is one that uses its results or reads its input.
    pub(super) fn fold_with_rows(&mut self, op: &'a Op, uses: &[Use], floor: usize) -> bool {
        let (input, result) = (op.operands[0], op.results[0]);
        if !self.target.takes_rows() {
            return false;
        }
        let earliest = self.earliest_use(result, uses).max(floor);
        let siblings = || self.readers(input, earliest).filter(|&id| self.groups[id].rows.is_some());
        let (results, points) = (self.facts.count(result), self.facts.count(input));
        let group = if let Some(length) = self.facts.reduced_length(op) {
            let user = self.row_host(result, uses, floor).filter(|host| host.row_length == length);
            let has_room =
                |id: usize| self.groups[id].rows.as_ref().is_none_or(|it| it.folds.len() < MOST_FOLDS);
            let mut hosts = user.map(|host| host.group).into_iter().chain(siblings());
            let Some(group) = hosts.find(|&id| has_room(id) && self.suits_rows(id, [results, length])) else {
                return false;
            };
            drop(hosts);
            let is_written = floor > 0 || uses.iter().any(|found| found.group != group);
            let work = self.row_work(Use::of_rows(group, length));
            work.folds.push(op);
            work.outputs.extend(op.results.iter().filter(|_| is_written));
            group
        } else {
            let shape = [points / results, results];
            let suits = |&id: &usize| {
                self.suits_rows(id, shape) && self.facts.reduces_columns(op, shape, self.column_count(id) + 1)
            };
            let Some(group) = siblings().find(suits) else { return false };
            self.row_work(Use::of_rows(group, results)).columns.push(op);
            group
        };
        op.results.iter().for_each(|result| self.placements[result.index()] = Placement::Group(group));
        self.charge(group, op, points);
        self.use_fold_operands(op, group, self.point_use(group).pattern);
        true
    }
}
