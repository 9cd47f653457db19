//! Sums of products over strided loops: the engine under matrix products and convolutions.
//!
//! A contraction has free loops, which index the result, and depth loops, which are summed over. Strides are
//! arbitrary, so a transposed matrix or the overlapping windows of an image are read where they lie.

mod axis;
mod blocks;
mod kernels;
mod levels;
mod pack;
mod pairs;
mod plan;
mod tile;
mod vector;

pub(crate) use axis::{Axis, check_distinct, check_lengths, share, span};
pub use kernels::Element;

use ferrule_memory::Scratch;
use ferrule_threads::Threads;

use crate::{Isa, Result};
use axis::{simplified, volume, walk};
use blocks::Share;
use levels::{RUN_ADDITIONS, Region};
use pairs::{Paired, Pairing};
use plan::Blocking;

/// The least work that is worth a task of its own.
const TASK_CYCLES: f64 = 12_000.0;

/// The first elements of the operands and of the result.
#[derive(Clone, Copy)]
pub(crate) struct Arrays {
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub out: *mut u8,
}

// SAFETY: these are only addresses; the unsafe functions that use them say who may touch what.
unsafe impl Sync for Arrays {}

impl Arrays {
    pub fn new(lhs: &[u8], rhs: &[u8], out: &mut [u8]) -> Self {
        Self { lhs: lhs.as_ptr(), rhs: rhs.as_ptr(), out: out.as_mut_ptr() }
    }

    #[inline(always)]
    pub fn offset(self, [lhs, rhs, out]: [isize; 3]) -> Self {
        Self {
            lhs: self.lhs.wrapping_offset(lhs),
            rhs: self.rhs.wrapping_offset(rhs),
            out: self.out.wrapping_offset(out),
        }
    }
}

pub(crate) struct Contraction {
    free: Vec<Axis>,
    sum: Element,
    /// `None` if there is nothing to sum.
    plan: Option<Blocking>,
    /// The operands that the plan reads from copies.
    copies: [Option<Pairing>; 2],
    /// A small result with a long depth is summed in this many parts, so that threads can share it.
    depth_parts: usize,
    out_bytes: usize,
}

impl Contraction {
    /// The elements must widen to the same type, and the result's strides must be positive.
    pub fn new(free: &[Axis], depth: &[Axis], elements: [Element; 2], isa: Isa) -> Self {
        let sum = elements[0].widened();
        if volume(free) == 0 {
            let free = vec![Axis { extent: 0, ..Axis::UNIT }];
            return Self { free, sum, plan: None, copies: [None, None], depth_parts: 1, out_bytes: 0 };
        }
        let mut free = simplified(free);
        free.sort_by_key(|axis| axis.out);
        let mut copies = [None, None];
        let plan = (volume(depth) > 0).then(|| {
            let depth = simplified(depth);
            if elements == [Element::BF16; 2]
                && let Some(kernels) = kernels::pair_kernels(isa)
                && let Some(paired) = Paired::new(&free, &depth)
            {
                copies = paired.copies;
                return Blocking::best(&paired.free, &simplified(&paired.depth), [Element::F32; 2], kernels);
            }
            Blocking::best(&free, &depth, elements, kernels::kernels(isa))
        });
        let out_bytes =
            sum.byte_size() + free.iter().map(|axis| (axis.extent - 1) * axis.out as usize).sum::<usize>();
        let depth_parts = match &plan {
            Some(plan) if out_bytes <= 256 << 10 => {
                // Adding the parts up must stay a small share of the work.
                let affordable = plan.cycles / (4.0 * TASK_CYCLES + 64.0 * volume(&free) as f64);
                1 << (affordable as usize).min(plan.depth_blocks / 2).clamp(1, 16).ilog2()
            }
            _ => 1,
        };
        Self { free, sum, plan, copies, depth_parts, out_bytes }
    }

    /// The estimated time on one thread.
    pub fn cycles(&self) -> f64 {
        self.plan.as_ref().map_or(0.0, |plan| plan.cycles)
    }

    /// The most working space that [`Self::run`] holds at once.
    pub fn workspace_bytes(&self, threads: &Threads) -> usize {
        let Some(plan) = &self.plan else { return 0 };
        let copies: usize = self.copies.iter().flatten().map(Pairing::bytes).sum();
        let share_bytes = plan.share_bytes(plan.depth_blocks.div_ceil(self.depth_parts));
        let tasks = self.tasks(threads).max(self.depth_parts).min(threads.count());
        share_bytes.saturating_mul(tasks).saturating_add(copies + self.partial_sum_bytes())
    }

    /// How many calls of [`Self::run`] may add to a result before it is moved aside.
    fn calls_per_run(&self) -> usize {
        let blocks = self.plan.as_ref().map_or(1, |plan| plan.depth_blocks);
        if self.depth_parts > 1 { RUN_ADDITIONS / self.depth_parts } else { (RUN_ADDITIONS / blocks).max(1) }
    }

    /// The working space of [`Self::sum_calls`], beside that of the calls.
    pub fn sum_calls_bytes(&self, count: usize) -> usize {
        levels::workspace_bytes(volume(&self.free), self.sum, count.div_ceil(self.calls_per_run()))
    }

    /// Sums `count` contractions that have this one's result. `call` gets a number, and whether to accumulate.
    ///
    /// # Safety
    /// Each call must run such a contraction into `out`, which nothing else may use meanwhile.
    pub unsafe fn sum_calls(
        &self,
        out: *mut u8,
        count: usize,
        call: &dyn Fn(usize, bool) -> Result<()>,
    ) -> Result<()> {
        let each = self.calls_per_run();
        let mut run = |run: usize| {
            (run * each..count.min((run + 1) * each)).try_for_each(|index| call(index, index > run * each))
        };
        if count <= each {
            return run(0);
        }
        let (&line, outer) = self.free.split_first().unwrap_or((&Axis::UNIT, &[]));
        let region = Region { outer, points: 0..volume(outer), line, sum: self.sum };
        // SAFETY: the region is the whole result, which the caller vouches for.
        unsafe { region.sum_in_levels(out, count.div_ceil(each), &mut run) }
    }

    fn tasks(&self, threads: &Threads) -> usize {
        if threads.count() == 1 { 1 } else { ((self.cycles() / TASK_CYCLES) as usize).max(1) }
    }

    /// Writes the sums to the result, or adds them to it.
    ///
    /// # Safety
    /// The arrays must hold every element that the loops name. The result's elements must be distinct, and
    /// nothing else may use them meanwhile.
    pub unsafe fn run(&self, mut arrays: Arrays, accumulate: bool, threads: &Threads) -> Result<()> {
        let Some(plan) = &self.plan else {
            if !accumulate && volume(&self.free) > 0 {
                // SAFETY: no part is read, and the caller vouches for the result.
                unsafe { self.add_parts(std::ptr::null(), 0, arrays.out, false) };
            }
            return Ok(());
        };
        let mut copies = [None, None];
        for ((pairing, copy), operand) in
            self.copies.iter().zip(&mut copies).zip([&mut arrays.lhs, &mut arrays.rhs])
        {
            if let Some(pairing) = pairing {
                // SAFETY: the pairing's loops are the caller's.
                *operand = copy.insert(unsafe { pairing.copy(*operand, threads) }?).as_ptr();
            }
        }
        if plan.is_swapped {
            (arrays.lhs, arrays.rhs) = (arrays.rhs, arrays.lhs);
        }
        let parts = self.depth_parts;
        let tasks = self.tasks(threads);
        if tasks == 1 && parts == 1 {
            let (batch, rows, columns) = (0..plan.batch_count, 0..plan.row_count, 0..plan.column.extent);
            let everything = Share { batch, rows, columns, depth_blocks: 0..plan.depth_blocks };
            // SAFETY: the caller's promise, for the one share that there is.
            return unsafe { plan.run_share(arrays, &everything, accumulate) };
        }

        let partial_sums = Scratch::new(self.partial_sum_bytes())?;
        let target = if parts > 1 { Arrays { out: partial_sums.as_ptr(), ..arrays } } else { arrays };
        let [batches, rows, columns] = cut(plan, parts, tasks, threads.count());
        threads.try_run(parts * batches * rows * columns, &|task| {
            let (part, task) = (task % parts, task / parts);
            let share = Share {
                batch: share(plan.batch_count, 1, task / (rows * columns), batches),
                rows: share(plan.row_count, plan.tile_rows, task / columns % rows, rows),
                columns: share(plan.column.extent, plan.tile_columns, task % columns, columns),
                depth_blocks: share(plan.depth_blocks, 1, part, parts),
            };
            let arrays = target.offset([0, 0, (part * self.part_bytes()) as isize]);
            // SAFETY: shares of one part are disjoint, and each part has a result of its own.
            unsafe { plan.run_share(arrays, &share, accumulate && parts == 1) }
        })?;
        if parts > 1 {
            // SAFETY: the tasks wrote every part, in the layout of the result.
            unsafe { self.add_parts(partial_sums.as_ptr(), parts, arrays.out, accumulate) };
        }
        Ok(())
    }

    fn partial_sum_bytes(&self) -> usize {
        if self.depth_parts > 1 { self.depth_parts * self.part_bytes() } else { 0 }
    }

    fn part_bytes(&self) -> usize {
        self.out_bytes.next_multiple_of(64)
    }

    unsafe fn add_parts(&self, parts: *const u8, count: usize, out: *mut u8, accumulate: bool) {
        macro_rules! add_as {
            ($scalar:ty) => {
                walk(&self.free, 0..volume(&self.free), |[_, _, offset]| {
                    // SAFETY: the caller vouches for this element of the result and of each part.
                    unsafe {
                        let to = out.offset(offset).cast::<$scalar>();
                        let part =
                            |index| *parts.add(index * self.part_bytes()).offset(offset).cast::<$scalar>();
                        let first = if accumulate { to.read_unaligned() } else { 0.0 };
                        to.write_unaligned((0..count).fold(first, |sum, index| sum + part(index)));
                    }
                })
            };
        }
        if self.sum == Element::F64 { add_as!(f64) } else { add_as!(f32) }
    }
}

/// Into how many pieces to cut the batch, the rows and the columns, to give `parts` parts at most `tasks` tasks.
fn cut(plan: &Blocking, parts: usize, tasks: usize, threads: usize) -> [usize; 3] {
    // More tasks than threads even out a slow thread, but each packs for itself, so they must be long.
    let wanted = if tasks < threads { tasks } else { threads * (tasks / threads / 16).clamp(1, 4) };
    let wanted = wanted.div_ceil(parts);
    let batches = wanted.min(plan.batch_count);
    let (row_tiles, panels) =
        (plan.row_count.div_ceil(plan.tile_rows), plan.column.extent.div_ceil(plan.tile_columns));
    let others = parts * batches;
    let mut best = ([batches, 1, 1], f64::INFINITY);
    for columns in 1..=wanted.div_ceil(batches).min(panels) {
        for rows in
            [wanted, threads.min(wanted)].map(|count| count.div_ceil(batches * columns).min(row_tiles))
        {
            let height = (row_tiles.div_ceil(rows) * plan.tile_rows) as f64;
            let width = panels.div_ceil(columns) * plan.tile_columns;
            // Fetching an element of an operand costs about as much as twenty products with it.
            let fetched = width as f64 + height * width.div_ceil(plan.block_columns) as f64;
            let rounds = (others * rows * columns).div_ceil(threads) as f64 + 0.1;
            let time = rounds * (height * width as f64 + 20.0 * fetched);
            if time < best.1 {
                best = ([batches, rows, columns], time);
            }
        }
    }
    best.0
}
