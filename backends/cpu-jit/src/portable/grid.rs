//! Walks a kernel's grid tile by tile: parallel axes outside, combined axes inside.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_compiler::kernel::{Form, Kernel, NodeId, Role, Scalar, block_lengths, store_operands};
use smallvec::{SmallVec, smallvec};

use super::routine::{Cursor, INDEX_SLOT, Routine};
use super::tile::Scratch;

/// The most points in a tile.
const WIDTH: usize = 256;
/// A scan adds up the lanes of a tile one after another, so this keeps its error small.
const SCANNED_WIDTH: usize = 32;
/// The most parts that a kernel has.
const PARTS: usize = 1024;

/// A kernel, prepared for interpretation.
pub struct InterpretedKernel {
    kernel: Arc<Kernel>,
    /// The axis that tiles run along; past the last when there are none.
    axis: usize,
    width: usize,
    initial: Routine,
    /// What each point needs, apart from what waits for a scan.
    point: Routine,
    combiner: Option<Routine>,
    /// What needs the fold's results.
    finish: Routine,
    /// The combiner's parameters take this many slots for accumulated values, and as many for new ones.
    arity: u32,
    /// The type of each accumulated value.
    types: Vec<Scalar>,
    /// In a long sum, the numbers of tiles that are added up apart, as [`block_lengths`] gives them.
    blocks: SmallVec<[usize; 4]>,
    /// The first of `arity` slots for each length, with the total of the blocks that have ended within the next
    /// longer one. One more such set follows, as room to put values aside.
    block_slot: u32,
    slot_count: u32,
}

const ACCUMULATED: u32 = INDEX_SLOT + 1;

impl InterpretedKernel {
    pub fn new(kernel: &Arc<Kernel>) -> Self {
        // Only the last combined axis keeps the points in order, and only a reduction that may regroup
        // gains much from tiles along it.
        let regroups = matches!(&kernel.form, Form::Reduce { fold, .. } if fold.regroup);
        let merit = |&axis: &usize| {
            let in_order = kernel.axes[axis].role == Role::Combined && !regroups;
            (kernel.axes[axis].extent.min(if in_order { 3 } else { 32 }), axis)
        };
        let candidates = kernel.axes_with(Role::Parallel).chain(kernel.axes_with(Role::Combined).next_back());
        let axis = candidates.max_by_key(merit).unwrap_or(0);

        let arity = kernel.combiner().map_or(0, |combiner| combiner.results.len() as u32);
        let mut slot_count = ACCUMULATED + 2 * arity;
        let (initial, elements) =
            kernel.fold().map_or((&[][..], &[][..]), |fold| (&fold.initial, &fold.elements));
        let (early, late) = match &kernel.form {
            Form::Reduce { finish, .. } => (&kernel.stores[..], &finish[..]),
            Form::Scan(_) => (&[][..], &kernel.stores[..]),
            Form::Map | Form::Scatter(_) => (&kernel.stores[..], &[][..]),
            Form::Rows(_) => unreachable!("the CPU takes no rows"),
        };
        let body = &kernel.body;
        let in_blocks = kernel.fold().is_some_and(|fold| fold.in_blocks);
        let scans_lanes = matches!(kernel.form, Form::Scan(_)) && kernel.axes[axis].role == Role::Combined;
        let widest = if in_blocks && scans_lanes { SCANNED_WIDTH } else { WIDTH };
        let mut grid = Self {
            initial: Routine::new(body, initial.iter().copied(), &mut slot_count),
            point: Routine::new(body, store_operands(early).chain(elements.iter().copied()), &mut slot_count),
            combiner: kernel.combiner().map(|combiner| {
                Routine::new(&combiner.body, combiner.results.iter().copied(), &mut slot_count)
            }),
            finish: Routine::new(body, store_operands(late), &mut slot_count),
            kernel: kernel.clone(),
            axis,
            width: kernel.axes.get(axis).map_or(1, |axis| axis.extent.min(widest)),
            arity,
            types: kernel
                .combiner()
                .map_or(Vec::new(), |it| it.results.iter().map(|id| it.body.types[id.index()]).collect()),
            blocks: SmallVec::new(),
            block_slot: slot_count,
            slot_count,
        };
        if in_blocks {
            let mut chain = if scans_lanes { grid.width } else { 1 };
            grid.blocks = block_lengths(grid.tile_count(Role::Combined), &mut chain);
            grid.slot_count += (grid.blocks.len() as u32 + 1) * arity;
        }
        grid
    }

    fn step(&self, axis: usize) -> usize {
        if axis == self.axis { self.width } else { 1 }
    }

    fn step_count(&self, axis: usize) -> usize {
        self.kernel.axes[axis].extent.div_ceil(self.step(axis))
    }

    fn tile_count(&self, role: Role) -> usize {
        self.kernel.axes_with(role).map(|axis| self.step_count(axis)).product()
    }

    pub fn part_count(&self) -> usize {
        self.tile_count(Role::Parallel).min(PARTS)
    }

    /// Moves along the axes that have `role`, to the tile with this number.
    fn seek(&self, at: &mut Cursor, role: Role, mut tile: usize) {
        for axis in self.kernel.axes_with(role).rev() {
            at.position[axis] = tile % self.step_count(axis) * self.step(axis);
            tile /= self.step_count(axis);
        }
        let left = self.kernel.axes.get(self.axis).map_or(1, |axis| axis.extent - at.position[self.axis]);
        at.lanes = 0..left.min(self.width);
    }

    /// # Safety
    /// As for [`crate::Code::run_kernel`].
    pub unsafe fn run(
        &self,
        buffers: &[*mut u8],
        parts: Range<usize>,
        scratch: &mut Scratch,
        cancelled: &AtomicBool,
    ) -> bool {
        let kernel = &*self.kernel;
        scratch.reserve(self.slot_count as usize * self.width);
        let position = smallvec![0; kernel.axes.len()];
        let (axis, width) = (self.axis, self.width);
        let at = &mut Cursor { kernel, buffers, scratch, width, axis, position, lanes: 0..width };
        for routine in [&self.initial, &self.point, &self.finish] {
            routine.start(&kernel.body, at);
        }
        if let Some((routine, combiner)) = self.combiner.as_ref().zip(kernel.combiner()) {
            routine.start(&combiner.body, at);
        }
        let (tiles, part_count) = (self.tile_count(Role::Parallel), self.part_count());
        for tile in parts.start * tiles / part_count..parts.end * tiles / part_count {
            self.seek(at, Role::Combined, 0);
            self.seek(at, Role::Parallel, tile);
            if !self.run_combined_axes(at, cancelled) {
                return false;
            }
        }
        true
    }

    /// Gives false if it was cancelled.
    fn run_combined_axes(&self, at: &mut Cursor, cancelled: &AtomicBool) -> bool {
        let kernel = &*self.kernel;
        let along = kernel.axes.get(self.axis).is_some_and(|axis| axis.role == Role::Combined);
        if kernel.fold().is_some() {
            self.initial.run(&kernel.body, at, ACCUMULATED);
            self.restart(at, ACCUMULATED);
            (0..self.blocks.len()).for_each(|level| self.restart(at, self.block_total(level)));
        }
        let tile_count = self.tile_count(Role::Combined);
        for tile in 0..tile_count {
            if cancelled.load(Ordering::Relaxed) {
                return false;
            }
            self.seek(at, Role::Combined, tile);
            self.point.run(&kernel.body, at, ACCUMULATED);
            if let Some(fold) = kernel.fold() {
                self.pass(at, &self.point, &fold.elements, ACCUMULATED + self.arity);
            }
            match &kernel.form {
                Form::Map => self.point.store_all(at, &kernel.stores),
                Form::Reduce { fold, .. } => {
                    self.point.store_all(at, &kernel.stores);
                    if along && !fold.regroup {
                        self.fold_lanes(at)
                    } else {
                        self.combine(at)
                    }
                    self.carry(at, along && !fold.regroup);
                }
                Form::Scan(_) => {
                    if along {
                        self.fold_lanes(at)
                    } else {
                        self.combine(at)
                    }
                    self.with_earlier_blocks(at, |at| {
                        self.finish.run(&kernel.body, at, ACCUMULATED);
                        self.finish.store_all(at, &kernel.stores);
                    });
                    self.carry(at, along);
                }
                Form::Scatter(_) if along => {
                    for lane in at.lanes.clone() {
                        at.lanes = lane..lane + 1;
                        self.scatter(at);
                    }
                }
                Form::Scatter(_) => self.scatter(at),
                Form::Rows(_) => unreachable!("the CPU takes no rows"),
            }
            let is_last = tile + 1 == tile_count;
            let ended = self.blocks.iter().take_while(|&length| is_last || (tile + 1) % length == 0).count();
            if ended > 0 {
                self.seek(at, Role::Combined, 0);
                self.end_blocks(at, ended, is_last, along);
            }
        }
        if let Form::Reduce { fold, finish } = &kernel.form {
            if along {
                self.halve(at, if fold.regroup { self.width } else { 1 });
            }
            self.finish.run(&kernel.body, at, ACCUMULATED);
            self.finish.store_all(at, finish);
        }
        true
    }

    fn block_total(&self, level: usize) -> u32 {
        self.block_slot + level as u32 * self.arity
    }

    /// Puts the fold's initial values in the slots from `first` up.
    fn restart(&self, at: &Cursor, first: u32) {
        self.pass(at, &self.initial, self.kernel.fold().map_or(&[], |fold| &fold.initial), first);
    }

    fn copy(&self, at: &Cursor, from: u32, to: u32) {
        for (offset, &ty) in (0..).zip(&self.types) {
            at.slot(to + offset, ty).copy_from(at.slot(from + offset, ty));
        }
    }

    /// Combines the accumulated values into the total of a level's blocks, and accumulates that in their place.
    fn include_blocks(&self, at: &Cursor, level: usize) {
        self.copy(at, ACCUMULATED, ACCUMULATED + self.arity);
        self.copy(at, self.block_total(level), ACCUMULATED);
        self.combine(at);
    }

    /// Lets `store` see a scan's values from its very start, and not from that of the current block.
    fn with_earlier_blocks(&self, at: &Cursor, store: impl FnOnce(&Cursor)) {
        if self.blocks.is_empty() {
            return store(at);
        }
        let aside = self.block_total(self.blocks.len());
        self.copy(at, ACCUMULATED, aside);
        (0..self.blocks.len()).for_each(|level| self.include_blocks(at, level));
        store(at);
        self.copy(at, aside, ACCUMULATED);
    }

    /// Ends the `count` shortest blocks. After the last tile, the total of them all stays accumulated.
    fn end_blocks(&self, at: &Cursor, count: usize, is_last: bool, along: bool) {
        if along && matches!(self.kernel.form, Form::Scan(_)) {
            self.accumulated().map(|(slot, ty)| at.slot(slot, ty)).for_each(|lanes| lanes.fill(lanes.get(0)));
        }
        for level in 0..count {
            self.include_blocks(at, level);
            self.restart(at, self.block_total(level));
        }
        if !is_last {
            self.copy(at, ACCUMULATED, self.block_total(count - 1));
            self.restart(at, ACCUMULATED);
        }
    }

    /// Copies the values of `nodes` to the slots from `first` up.
    fn pass(&self, at: &Cursor, routine: &Routine, nodes: &[NodeId], first: u32) {
        for ((slot, &node), &ty) in (first..).zip(nodes).zip(&self.types) {
            at.slot(slot, ty).copy_from(routine.value(at, node));
        }
    }

    fn accumulated(&self) -> impl Iterator<Item = (u32, Scalar)> {
        (ACCUMULATED..).zip(self.types.iter().copied())
    }

    /// Combines the new values into the accumulated ones, in each lane.
    fn combine(&self, at: &Cursor) {
        if let Some((routine, combiner)) = self.combiner.as_ref().zip(self.kernel.combiner()) {
            routine.run(&combiner.body, at, ACCUMULATED);
            self.pass(at, routine, &combiner.results, ACCUMULATED);
        }
    }

    /// Folds the new values in order, from the value accumulated in the first lane.
    fn fold_lanes(&self, at: &mut Cursor) {
        let count = at.lanes.end;
        for lane in 0..count {
            at.lanes = lane.saturating_sub(1)..lane + 1;
            self.accumulated().map(|(slot, ty)| at.slot(slot, ty)).for_each(|pair| pair.fill(pair.get(0)));
            at.lanes.start = lane;
            self.combine(at);
        }
        at.lanes = 0..count;
    }

    /// Hands the last lane's accumulated values to the first lane of the next tile.
    fn carry(&self, at: &Cursor, needed: bool) {
        for values in self.accumulated().filter(|_| needed).map(|(slot, ty)| at.slot(slot, ty)) {
            values.set(0, values.get(values.len() - 1));
        }
    }

    /// Combines the values accumulated in `count` lanes into the first.
    fn halve(&self, at: &mut Cursor, mut count: usize) {
        while count > 1 {
            let kept = count.div_ceil(2);
            for (slot, ty) in self.accumulated() {
                at.lanes = kept..count;
                let upper = at.slot(slot, ty);
                at.lanes = 0..count - kept;
                at.slot(slot + self.arity, ty).copy_from(upper);
            }
            self.combine(at);
            count = kept;
        }
        at.lanes = 0..1;
    }

    fn scatter(&self, at: &Cursor) {
        for ((slot, ty), store) in self.accumulated().zip(&self.kernel.stores) {
            self.point.load(at, &store.access, at.slot(slot, ty));
            at.slot(slot + self.arity, ty).copy_from(self.point.value(at, store.value));
        }
        self.combine(at);
        for ((slot, ty), store) in self.accumulated().zip(&self.kernel.stores) {
            self.point.store(at, &store.access, at.slot(slot, ty));
        }
    }
}
