//! The decision for each kind of op: inline it, add it to a group, or start one.

use ferrule_stablehlo::{BinaryOp, Dimensions, Offsets, Op, OpKind, Pad, ValueId};

use super::facts::is_cheap;
use super::uses::{Pattern, Use};
use super::{Fuser, LARGE, Output, Placement, Task, Traversal};
use crate::classify::{SMALL, TINY, is_elementwise, unpacks};
use crate::combiner::regroups;

/// The most ops in a kernel. It bounds the recursion that lowers it, and the number of its buffers.
const GROUP_SIZE: usize = 600;
/// A loop may have this many if its chains of ops and its arrays keep to that bound. A special function is thousands
/// of ops, and a cut through one stores dozens of values.
const FORMULA_SIZE: usize = 6000;
/// A slice that is this many times smaller than an array costs next to nothing to copy.
const NEGLIGIBLE: usize = 16;
/// Elements that lie apart are worth copying into a run if each is read this often.
const PACKED_READS: usize = 4;
/// So many parts of a concatenation share a kernel. As columns of `f32`s they fill a cache line.
const SHARED_PARTS: usize = 16;
/// Every operand of an inlined concatenation is visited for every element.
const INLINED_PARTS: usize = 4;
/// The same, where few elements are read.
const SPARSE_PARTS: usize = 16;
/// Ops behind a row reduction run for one row at a time, so only a few are worth the saved kernel.
const ROW_EPILOGUE_SIZE: usize = 16;
/// Each update is a stream of stores, and a core keeps only so many going.
const SHARED_UPDATES: usize = 12;
/// A cheap op may be computed in this many places, with this many such ops behind it. The copies multiply, so both
/// are small.
const REPEATS: usize = 3;
const REPEATED_OPS: u8 = 3;
/// An array this large does not stay in a core's cache from one step of a loop to the next.
const UNCACHED_BYTES: usize = 1 << 20;
/// Up to so many points take less time than their launch.
const LAUNCHED_POINTS: usize = 1 << 16;
/// Each fold of a kernel keeps its own running values in registers.
const SHARED_FOLDS: usize = 4;
/// How many elementwise ops to look through for an array that is updated in place. The search may triple with each.
const SEEN_THROUGH: usize = 4;

impl<'a> Fuser<'a, '_> {
    pub(super) fn has_room(&self, group: usize) -> bool {
        let group = &self.groups[group];
        let is_formula =
            !matches!(group.grid, Traversal::Point) && group.depth.max(group.array_count) < GROUP_SIZE;
        group.size < if is_formula { FORMULA_SIZE } else { GROUP_SIZE }
    }

    /// Whether work of the current region can move into a group.
    pub(super) fn is_open(&self, group: usize) -> bool {
        self.groups[group].region == self.current.id && self.has_room(group)
    }

    fn inline(&mut self, op: &Op, uses: &[Use]) {
        self.placements[op.results[0].index()] = Placement::Inline;
        uses.iter().for_each(|&found| self.use_operands(op, found));
    }

    /// An op whose result is its operand's memory.
    pub(super) fn alias(&mut self, op: &'a Op) {
        let (result, operand) = (op.results[0], op.operands[0]);
        let needed =
            if op.kind == OpKind::Reshape { self.needed_in_memory[result.index()] } else { self.rank };
        self.needed_in_memory[operand.index()] = needed.max(self.needed_in_memory[operand.index()]);
        let uses = self.take_uses(result);
        if op.kind == OpKind::Reshape {
            self.inline(op, &uses);
        }
    }

    /// An op that only changes how elements are indexed.
    pub(super) fn view(&mut self, op: &'a Op) {
        let result = op.results[0];
        let uses = self.take_uses(result);
        let needed = self.needed_in_memory[result.index()] > 0;
        let fits = op.operands.is_empty() || uses.iter().all(|found| self.has_room(found.group));
        let deadline = self.deadline(op, &uses);
        if !fits || deadline > 0 || self.picks_for_many(op, &uses) || self.is_worth_packing(op, &uses) {
            self.materialize(op, &uses, deadline);
        } else if !needed {
            self.inline(op, &uses);
        } else if matches!(op.kind, OpKind::Iota { .. } | OpKind::BroadcastInDim { .. }) {
            self.materialize(op, &[], 0);
            self.inline(op, &uses);
        } else {
            self.materialize(op, &uses, 0);
        }
    }

    /// Whether `op` slices out elements that lie apart, such as a column, and a kernel would pick each up many times.
    fn is_worth_packing(&self, op: &Op, uses: &[Use]) -> bool {
        let (part, count) = (&self.facts.ty(op.results[0]).shape, self.facts.count(op.results[0]));
        let Some(last) = part.iter().rposition(|&size| size > 1) else { return false };
        let step = match &op.kind {
            OpKind::Slice(slice) => slice.strides[last],
            OpKind::DynamicSlice => 1,
            _ => return false,
        };
        let is_spread =
            step > 1 || self.facts.ty(op.operands[0]).shape[last + 1..].iter().any(|&size| size > 1);
        let repeats = |found: &Use| {
            found.pattern == Pattern::Repeated && self.groups[found.group].points / PACKED_READS >= count
        };
        is_spread && count > SMALL && uses.iter().any(repeats)
    }

    /// If `op` takes a small part of an array that is later updated in place, and would be computed after
    /// that update, the update's rank. Keeping the part is cheaper than keeping the array.
    fn deadline(&self, op: &Op, uses: &[Use]) -> usize {
        let Some(&source) = op.operands.first() else { return 0 };
        let is_small = self.facts.count(op.results[0]) * 2 <= self.facts.count(source);
        let update = is_small.then(|| self.earliest_overwrite(source, SEEN_THROUGH)).flatten();
        let is_negligible = self.facts.count(op.results[0]) < self.facts.count(source) / NEGLIGIBLE;
        let Some(update) = update.or_else(|| self.replacement(source).filter(|_| is_negligible)) else {
            return 0;
        };
        let is_late = |found: &Use| {
            let group = &self.groups[found.group];
            // One point loads all that it needs before it stores.
            group.rank < update || (group.rank == update && !matches!(group.grid, Traversal::Point))
        };
        let may_move = self.needed_in_memory[op.results[0].index()] > 0;
        if may_move || uses.iter().any(is_late) { update } else { 0 }
    }

    /// For a loop's carry, the rank of the kernel that computes its next value, which would best overwrite it.
    fn replacement(&self, carry: ValueId) -> Option<usize> {
        let next = self.facts.storage(*self.successors.get(&self.facts.storage(carry))?);
        let Placement::Group(group) = self.placements[next.index()] else { return None };
        (self.groups[group].region == self.current.id).then_some(self.groups[group].rank)
    }

    /// The rank of the earliest in-place update of a value, or of an array that it may be computed from in passing.
    fn earliest_overwrite(&self, value: ValueId, depth: usize) -> Option<usize> {
        let (value, ty) = (self.facts.storage(value), self.facts.ty(value));
        self.overwritten.get(&value).copied().or_else(|| {
            let is_passed = |op: &&Op| {
                unpacks(op, self.facts.function)
                    || depth > 0 && ty.element_count() >= LARGE && is_elementwise(&op.kind, None, ty)
            };
            let operands = &self.facts.definition(value).filter(is_passed)?.operands;
            operands
                .iter()
                .filter_map(|&operand| self.earliest_overwrite(operand, depth.saturating_sub(1)))
                .max()
        })
    }

    /// An elementwise op or a gather.
    pub(super) fn computation(&mut self, op: &'a Op) {
        let result = op.results[0];
        let mut uses = self.take_uses(result);
        let deadline = if matches!(op.kind, OpKind::Gather(_)) { self.deadline(op, &uses) } else { 0 };
        if self.needed_in_memory[result.index()] > 0 || deadline > 0 || self.picks_for_many(op, &uses) {
            return self.materialize(op, &uses, deadline);
        }
        if self.saves_memory_stored(op, &uses) {
            return self.materialize(op, &uses, self.earliest_use(result, &uses));
        }
        let is_computed_once = match uses[..] {
            [] => true,
            [only] if only.pattern != Pattern::Repeated => self.is_open(only.group),
            [only]
                if self.target.is_bound_by_memory()
                    && self.groups[only.group].points <= self.facts.count(result) =>
            {
                self.is_open(only.group)
            }
            [first, ..] => {
                self.facts.count(result) == 1
                    && self.is_open(first.group)
                    && uses.iter().all(|found| found.group == first.group)
            }
        };
        let rows =
            self.row_host(result, &uses, 0).filter(|host| uses.iter().all(|it| it.group == host.group));
        if let Some(host) = rows {
            self.inline(op, &[host]);
        } else if is_computed_once
            || self.is_read_sparsely(result, &uses)
            || self.saves_memory_inline(op, &uses)
        {
            self.inline(op, &uses);
        } else if self.is_worth_repeating(op, &uses) || self.is_shared_out(result, &uses) {
            uses.iter_mut().for_each(|found| found.repeated_ops = found.repeated_ops.saturating_add(1));
            self.inline(op, &uses);
        } else {
            self.materialize(op, &uses, 0);
        }
    }

    /// Whether computing a value again for each use is cheaper than writing it and reading it back.
    fn is_worth_repeating(&self, op: &Op, uses: &[Use]) -> bool {
        let ty = self.facts.ty(op.results[0]);
        if ty.element_count() <= TINY
            || !is_cheap(&op.kind)
            || !uses.iter().all(|found| self.has_room(found.group))
        {
            return false;
        }
        let (weight, bytes) = (self.facts.weight(op.results[0]), ty.byte_size());
        let is_mask_or_index = !ty.element.is_float() && !ty.element.is_complex();
        let is_local = uses.iter().all(|found| self.groups[found.group].region == self.current.id);
        // A few ops on a small source cost less than a load, however often they run. A mask or an index may read more,
        // since it is often found to be constant or to vary slowly, but not into a loop, which would read it each step.
        if weight.is_light()
            && (weight.bytes <= bytes / 8 || (is_mask_or_index && is_local && weight.bytes <= bytes * 3))
        {
            return true;
        }
        // Work that was lifted out of a loop holds its memory until the loop ends. Where it only spreads out a smaller
        // source, as a conversion of weights does, each step reads less without it too.
        let is_lifted = uses.iter().all(|found| self.groups[found.group].region != self.current.id);
        let scales = bytes / 16;
        if is_lifted && weight.is_light() && weight.bytes <= bytes / 2 + scales && bytes >= UNCACHED_BYTES {
            return true;
        }
        // Otherwise each copy must read about what a load would, with a quarter to spare for a mask. In a loop it must
        // read much less, to make up for the arithmetic.
        uses.len() <= REPEATS
            && uses
                .iter()
                .all(|found| found.pattern != Pattern::Repeated && found.repeated_ops < REPEATED_OPS)
            && self.facts.operand_bytes(op) <= if is_local { bytes + bytes / 4 } else { bytes / 2 }
    }

    /// Gives a value memory, in a group whose rank is above `deadline`.
    fn materialize(&mut self, op: &'a Op, uses: &[Use], deadline: usize) {
        let result = op.results[0];
        let floor = deadline.max(self.needed_in_memory[result.index()]);
        let own = if let Some(host) = self.row_host(result, uses, floor) {
            host
        } else if self.facts.count(result) <= TINY {
            // Uses at known positions can share the group; any other has to load.
            let shares = |found: &Use| usize::from(found.pattern == Pattern::Known);
            let floor = uses
                .iter()
                .map(|found| self.groups[found.group].rank - shares(found))
                .fold(floor, usize::max);
            Use::new(self.point_group(op, floor), Pattern::Known)
        } else {
            let earliest = self.earliest_use(result, uses).max(floor);
            let host = self.consumer_host(uses, floor).or_else(|| self.product_host(op, earliest));
            let host = host.or_else(|| self.sibling_host(op, earliest));
            host.or_else(|| self.neighbour_host(result, earliest)).unwrap_or_else(|| {
                Use::new(
                    self.new_group(Traversal::Loop(self.facts.ty(result).shape.clone()), op),
                    Pattern::Own,
                )
            })
        };
        if uses.iter().all(|found| found.group != own.group) {
            self.depths[result.index()] = 0;
        }
        self.groups[own.group].array_count += 1;
        match own.pattern {
            Pattern::Repeated => self.row_work(own).outputs.push(result),
            Pattern::Folded => self.groups[own.group].fold_inputs.push(result),
            _ => self.groups[own.group].outputs.push(Output::Whole(result)),
        }
        self.placements[result.index()] = Placement::Group(own.group);
        self.use_operands(op, Use { route: 0, repeated_ops: 0, ..own });
    }

    /// A group of one point whose rank is above `floor`.
    fn point_group(&mut self, op: &Op, floor: usize) -> usize {
        let open =
            self.current.point_group.filter(|&group| self.has_room(group) && self.groups[group].rank > floor);
        open.unwrap_or_else(|| self.new_group(Traversal::Point, op))
    }

    /// The earliest of `uses`, if its group reads each element once, in order, and so can write it too.
    fn consumer_host(&self, uses: &[Use], floor: usize) -> Option<Use> {
        let first = *uses.iter().max_by_key(|found| self.groups[found.group].rank)?;
        let fits = self.can_host(first, floor)
            && uses.iter().all(|found| found.group != first.group || found.pattern == first.pattern);
        fits.then_some(first)
    }

    pub(super) fn can_host(&self, found: Use, floor: usize) -> bool {
        let group = &self.groups[found.group];
        matches!(found.pattern, Pattern::Own | Pattern::Folded)
            && matches!(group.grid, Traversal::Loop(_))
            && group.rank > floor
            && self.is_open(found.group)
    }

    /// The latest uses that others make of a value. Older ones are left out, to keep the pass linear.
    fn recent_uses(&self, value: ValueId) -> impl Iterator<Item = Use> {
        self.uses[value.index()].iter().rev().take(4).copied()
    }

    /// A group that reads one of an elementwise op's operands in the same way.
    fn sibling_host(&self, op: &Op, floor: usize) -> Option<Use> {
        if !is_elementwise(&op.kind, None, self.facts.ty(op.results[0])) {
            return None;
        }
        let bytes = self.facts.ty(op.results[0]).byte_size();
        let shared = op.operands.iter().filter(|&&operand| self.facts.weight(operand).bytes >= bytes / 4);
        let readers = self.readers(op.results[0], floor).map(|id| self.point_use(id));
        let readers =
            readers.filter(|found| self.groups[found.group].points == self.facts.count(op.results[0]));
        shared.flat_map(|&operand| self.recent_uses(operand)).chain(readers).find(|&found| {
            self.can_host(found, floor)
                && (found.pattern == Pattern::Folded || self.groups[found.group].folds.is_empty())
        })
    }

    /// The newest step, if it is a small kernel over as many elements as a value has. A launch takes longer than either.
    fn neighbour_host(&self, value: ValueId, floor: usize) -> Option<Use> {
        let &Task::Group(id) = self.current.tasks.last()? else { return None };
        let (group, host) = (&self.groups[id], Use::new(id, Pattern::Own));
        let fits = self.target.is_bound_by_memory()
            && group.points == self.facts.count(value)
            && group.points <= LAUNCHED_POINTS
            && group.folds.is_empty()
            && group.outputs.len() < SHARED_UPDATES
            && self.can_host(host, floor);
        fits.then_some(host)
    }

    pub(super) fn pad(&mut self, op: &'a Op, pad: &Pad) {
        let (source, target) = (op.operands[0], op.results[0]);
        if self.facts.count(target) <= TINY || pad.interior.iter().all(|&gap| gap == 0) {
            return self.view(op);
        }
        let uses = self.take_uses(target);
        if self.needed_in_memory[target.index()] == 0 && self.is_read_sparsely(target, &uses) {
            return self.inline(op, &uses);
        }
        let steps = pad.interior.iter().map(|gap| gap + 1).collect();
        self.part(op, source, pad.low.clone(), steps, self.earliest_use(target, &uses));
        let group = self.new_group(Traversal::Loop(self.facts.ty(target).shape.clone()), op);
        self.groups[group].outputs.push(Output::Fill { source: op.operands[1], target });
        self.add_use(op.operands[1], Use::new(group, Pattern::Repeated));
    }

    pub(super) fn concatenate(&mut self, op: &'a Op) {
        let target = op.results[0];
        if self.facts.count(target) <= TINY {
            return self.computation(op);
        }
        let uses = self.take_uses(target);
        let is_view = |&operand: &ValueId| {
            let kind = self.facts.definition(self.facts.storage(operand)).map(|op| &op.kind);
            matches!(kind, Some(OpKind::Slice(_)))
                || self.facts.weight(operand).is_plain()
                || self.is_light_part(operand)
        };
        let is_cheap = uses.iter().all(|found| self.is_open(found.group))
            && (uses.iter().all(|found| found.pattern == Pattern::Known)
                || self.facts.is_index_vectors(target)
                || self.unpacks_weights(op, &uses)
                || (op.operands.len() <= INLINED_PARTS
                    && uses.len() <= REPEATS
                    && op.operands.iter().all(is_view)));
        let is_sparse = || op.operands.len() <= SPARSE_PARTS && self.is_read_sparsely(target, &uses);
        if self.needed_in_memory[target.index()] == 0 && (is_cheap || is_sparse()) {
            return self.inline(op, &uses);
        }
        let floor = self.earliest_use(target, &uses);
        let rank = self.facts.ty(target).rank();
        // JAX joins many arrays in a tree. Its leaves are written straight into the root, the last first.
        let mut pending = vec![(target, Offsets::from_elem(0, rank))];
        while let Some((value, mut starts)) = pending.pop() {
            let is_private =
                value == target || self.facts.has_one_use(value) && self.facts.count(value) > TINY;
            match self.facts.definition(value).filter(|_| is_private) {
                Some(&Op { kind: OpKind::Concatenate { dimension }, ref operands, .. }) => {
                    for &source in operands {
                        pending.push((source, starts.clone()));
                        starts[dimension] += self.facts.ty(source).shape[dimension] as i64;
                    }
                }
                _ => self.part(op, value, starts, Dimensions::from_elem(1, rank), floor),
            }
        }
    }

    /// Has a group write `source` into `op`'s result.
    fn part(&mut self, op: &'a Op, source: ValueId, starts: Offsets, steps: Dimensions, floor: usize) {
        let ty = self.facts.ty(source);
        // Parts of one shape share a kernel, and with it all that they have in common.
        let previous = self.groups.last().filter(|group| {
            matches!(&group.grid, Traversal::Loop(shape) if *shape == ty.shape)
                && matches!(group.outputs[..], [Output::Part { target, .. }, ..] if target == op.results[0])
                && group.outputs.len() < SHARED_PARTS
        });
        let group = match previous {
            _ if ty.element_count() <= TINY => self.point_group(op, floor),
            Some(_) => self.groups.len() - 1,
            None => self.new_group(Traversal::Loop(ty.shape.clone()), op),
        };
        self.groups[group].outputs.push(Output::Part { source, target: op.results[0], starts, steps });
        self.groups[group].size += 1;
        self.add_use(source, self.own_use(group));
    }

    /// Writing one element is what gives the array memory from here on.
    pub(super) fn undefined(&mut self, op: &'a Op) {
        let (rank, uses) = (self.facts.ty(op.results[0]).rank(), self.take_uses(op.results[0]));
        let floor = self.earliest_use(op.results[0], &uses);
        self.part(op, op.operands[0], Offsets::from_elem(0, rank), Dimensions::from_elem(1, rank), floor);
    }

    /// Updates of one size share a kernel, and with it the work that their values have in common.
    pub(super) fn update(&mut self, op: &'a Op) {
        let (array, update) = (op.operands[0], self.facts.ty(op.operands[1]));
        let (count, uses) = (update.element_count(), self.take_uses(op.results[0]));
        let floor = self.earliest_use(op.results[0], &uses);
        let sibling = self.current.update_groups.get(&count).copied().filter(|&group| {
            self.can_host(Use::new(group, Pattern::Own), floor)
                && self.groups[group].folds.is_empty()
                && self.groups[group].outputs.len() < SHARED_UPDATES
        });
        let group = match sibling {
            _ if count <= TINY => self.point_group(op, floor),
            Some(group) => group,
            None => self.new_group(Traversal::Loop(update.shape.clone()), op),
        };
        self.current.update_groups.insert(count, group);
        self.groups[group].outputs.push(Output::Update(op));
        self.groups[group].size += 1;
        self.add_use(op.operands[1], self.own_use(group));
        let starts = Use::new(group, if count <= TINY { Pattern::Known } else { Pattern::Repeated });
        op.operands[2..].iter().for_each(|&start| self.add_use(start, starts));
        let rank = self.groups[group].rank;
        self.needed_in_memory[array.index()] = rank.max(self.needed_in_memory[array.index()]);
        self.overwritten.insert(self.facts.storage(array), rank);
    }

    pub(super) fn scatter(&mut self, op: &'a Op) {
        let group = self.new_group(Traversal::Scatter(op), op);
        let (inputs, rest) = op.operands.split_at(op.results.len());
        let window = self.facts.count(rest[1]) / self.facts.index_vector_count(op);
        self.add_use(rest[0], Use::new(group, Pattern::of_indices(window)));
        rest[1..].iter().for_each(|&update| self.add_use(update, Use::new(group, Pattern::Once)));
        self.need_in_memory(inputs);
        inputs.iter().for_each(|&input| self.overwrite(input));
        self.need_captures(op, group);
    }

    pub(super) fn scan(&mut self, op: &'a Op) {
        let group = self.new_group(Traversal::Scan(op), op);
        self.use_fold_operands(op, group, Pattern::Once);
    }

    /// A reduction, a window or a convolution.
    pub(super) fn fold(&mut self, op: &'a Op) {
        let uses: Vec<_> = op.results.iter().map(|&result| self.take_uses(result)).collect();
        let floor = op.results.iter().map(|result| self.needed_in_memory[result.index()]).max().unwrap_or(0);
        let all = uses.concat();
        if self.fold_with_rows(op, &all, floor) {
            return;
        }
        let earliest = self.earliest_use(op.results[0], &all).max(floor);
        let epilogue = self.consumer_host(&all, floor).filter(|found| {
            let group = &self.groups[found.group];
            found.pattern == Pattern::Own
                && self.can_join(op, found.group)
                && (group.size <= ROW_EPILOGUE_SIZE
                    || !self.is_row_reduction(op)
                    || self.is_product(op)
                    || self.uses_of_factors(op).any(|other| other.group == found.group))
        });
        let sibling = || {
            let readers =
                self.readers(op.operands[0], earliest).filter(|&id| !self.groups[id].folds.is_empty());
            let mut found = (self.recent_uses(op.operands[0]).chain(self.uses_of_factors(op)))
                .chain(readers.map(|id| Use::new(id, Pattern::Folded)));
            found.find(|&found| {
                found.pattern == Pattern::Folded
                    && self.can_host(found, earliest)
                    && self.can_join(op, found.group)
            })
        };
        // An epilogue saves a small kernel, and a sibling a pass over the input.
        let is_large =
            self.target.is_bound_by_memory() && self.facts.ty(op.operands[0]).byte_size() >= UNCACHED_BYTES;
        let group = match if is_large { sibling().or(epilogue) } else { epilogue.or_else(sibling) } {
            Some(found) => found.group,
            None => self.new_group(Traversal::Loop(self.facts.ty(op.results[0]).shape.clone()), op),
        };
        for (&result, uses) in op.results.iter().zip(&uses) {
            self.placements[result.index()] = Placement::Group(group);
            if self.needed_in_memory[result.index()] > 0 || uses.iter().any(|found| found.group != group) {
                self.groups[group].outputs.push(Output::Whole(result));
            }
        }
        self.groups[group].folds.push(op);
        self.groups[group].points = self.groups[group].points.max(self.fold_points(op));
        self.charge(group, op, self.fold_points(op));
        let pattern = match &op.kind {
            OpKind::Reduce { .. } => Pattern::Folded,
            OpKind::ReduceWindow(window)
                if window
                    .dimensions
                    .iter()
                    .all(|along| along.window_dilation == 1 && along.size <= along.stride) =>
            {
                Pattern::Once
            }
            _ => Pattern::Repeated,
        };
        self.use_fold_operands(op, group, pattern);
    }

    /// If a fold's terms are products, the uses that other folds make of a factor with an element for each term.
    fn uses_of_factors(&self, op: &Op) -> impl Iterator<Item = Use> {
        let product =
            self.facts.definition(op.operands[0]).filter(|it| it.kind == OpKind::Binary(BinaryOp::Multiply));
        let factors = product.into_iter().flat_map(|product| product.operands.iter().copied());
        let large = factors.filter(|&factor| self.facts.weight(factor).bytes >= self.facts.count(factor) / 2);
        large.flat_map(|factor| self.recent_uses(factor)).filter(|found| found.pattern == Pattern::Folded)
    }

    /// The points of a fold's grid, or a few more.
    fn fold_points(&self, op: &Op) -> usize {
        let terms = match &op.kind {
            OpKind::ReduceWindow(window) => {
                window.dimensions.iter().fold(1, |all, along| along.size.saturating_mul(all))
            }
            OpKind::Convolution(_) => self.facts.count(op.operands[1]),
            _ => return self.facts.count(op.operands[0]),
        };
        self.facts.count(op.results[0]).saturating_mul(terms)
    }

    fn is_row_reduction(&self, op: &Op) -> bool {
        let rank = self.facts.ty(op.operands[0]).rank();
        matches!(&op.kind, OpKind::Reduce { dimensions } if dimensions.last() == Some(&(rank - 1)))
    }

    /// Whether a fold runs over the same grid as those that the group has.
    pub(super) fn can_join(&self, op: &Op, group: usize) -> bool {
        let key = |op: &Op| {
            let input = self.facts.ty(op.operands[0]);
            (&input.shape, op.regions.first().map(|region| regroups(region, input.element)))
        };
        let folds = &self.groups[group].folds;
        folds.len() < SHARED_FOLDS
            && self.rows_take(op, group)
            && folds.first().is_none_or(|other| {
                matches!(op.kind, OpKind::Reduce { .. }) && other.kind == op.kind && key(other) == key(op)
            })
    }

    pub(super) fn use_fold_operands(&mut self, op: &'a Op, group: usize, pattern: Pattern) {
        self.groups[group].size += 1;
        let (inputs, initial) = op.operands.split_at(op.operands.len() - op.results.len() * op.regions.len());
        inputs.iter().for_each(|&input| self.add_use(input, Use::new(group, pattern)));
        initial.iter().for_each(|&value| self.add_use(value, Use::new(group, Pattern::Repeated)));
        self.need_captures(op, group);
    }

    /// A combiner loads the outer values that it uses. Marking its own values as well does no harm.
    fn need_captures(&mut self, op: &Op, group: usize) {
        for region in &op.regions {
            for value in region.ops.iter().flat_map(|inner| &inner.operands).chain(&region.results) {
                let needed = &mut self.needed_in_memory[value.index()];
                *needed = self.groups[group].rank.max(*needed);
            }
        }
    }
}
