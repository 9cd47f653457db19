//! The workers of a loop: how many threads each has, and how many there are.

use ferrule_compiler::kernel::Kernel;

use super::Program;
use super::clock::Clock;
use super::homes::Homes;
use super::product::{Product, tiling};
use super::survey::Survey;
use crate::Properties;
use crate::generate::{Limits, MOST_THREADS};

/// More threads than this leave each too few registers.
const MOST_BLOCK_THREADS: usize = 512;
/// With tasks enough, smaller blocks do better: while one waits at a barrier, another runs.
const MOST_TASK_THREADS: usize = 256;
const POINTS_PER_THREAD: usize = 8;
const SUMS_PER_THREAD: usize = 32;
const LEAST_PRODUCT_THREADS: usize = 128;
/// A lone thread keeps arrays of so many elements in registers.
const LONE_POINTS: usize = 16;
/// It gets through so many nodes × points in the time that a warp needs to exchange them.
const LONE_WORK: usize = 128;
/// Lone threads are launched in blocks of up to so many.
const LONE_THREADS: usize = 128;
/// The most that any processor runs at once.
const RESIDENT_THREADS: usize = 2048;
const RESIDENT_BLOCKS: usize = 32;
/// No more workers are used than have room in so much scratch memory.
const SCRATCH_BYTES: usize = 256 << 20;

pub(super) struct Crew {
    /// Those of one worker.
    pub limits: Limits,
    /// The workers in a block. If there are several, each is one thread.
    pub per_block: usize,
    pub blocks: usize,
    /// The shared memory that one worker may fill.
    pub shared_bytes: usize,
    pub clock: Clock,
    pub is_sliced: bool,
}

impl Crew {
    /// One block, of the size that suits the kernels.
    pub fn new(program: &Program, survey: &Survey, properties: &Properties) -> Self {
        let (count, processors) =
            (program.tasks.map_or(1, |(count, _)| count), properties.processor_count.max(1));
        let points = survey.kernels().map(|kernel| kernel.point_count()).max().unwrap_or(1);
        let is_ample = count >= 2 * processors;
        let mut limits = match is_ample {
            true => Limits::new(properties, points / POINTS_PER_THREAD, MOST_TASK_THREADS),
            false => Limits::new(properties, points, MOST_BLOCK_THREADS),
        };
        let sums = survey.kernels().filter_map(|kernel| Some(Product::new(kernel, &limits)?.size(kernel)));
        if let Some(sums) = sums.map(|[rows, columns]| rows * columns).max() {
            limits = Limits::new(
                properties,
                (sums / SUMS_PER_THREAD).max(LEAST_PRODUCT_THREADS),
                MOST_TASK_THREADS,
            );
        } else if let tiled = Limits::new(properties, points, MOST_TASK_THREADS)
            && survey.kernels().any(|kernel| tiling(kernel, &tiled).is_some())
        {
            limits = tiled;
        }
        let is_brief = |kernel: &Kernel| {
            kernel.axes.is_empty() || kernel.point_count() * kernel.body.nodes.len() <= LONE_WORK
        };
        let mut per_block = 1;
        if points <= LONE_POINTS && (count >= RESIDENT_BLOCKS * processors || survey.kernels().all(is_brief))
        {
            if count > 1 {
                per_block = Limits::new(properties, count / processors, LONE_THREADS).threads;
            }
            (limits.threads, limits.warp_width) = (1, 1);
        }
        let shared_bytes = limits.chip.shared_bytes / if is_ample { 2 } else { 1 };
        // The kernels take turns with two shared arrays, each as long as its longest use.
        let limits = Limits {
            most_blocks: 1,
            busy_threads: limits.threads,
            may_split: false,
            shared_bytes: limits.shared_bytes / 2,
            ..limits
        };
        Self { clock: Clock::new(&limits, 1), limits, per_block, blocks: 1, shared_bytes, is_sliced: false }
    }

    /// Settles the number of blocks, and whether they must stop now and then.
    pub fn hire(&mut self, program: &Program, homes: &Homes, properties: &Properties) {
        let (count, processors) =
            (program.tasks.map_or(1, |(count, _)| count), properties.processor_count.max(1));
        let (threads, wanted) = (self.limits.threads * self.per_block, count.div_ceil(self.per_block));
        let resident = (RESIDENT_THREADS / threads)
            .min(RESIDENT_BLOCKS)
            .min(self.limits.chip.shared_bytes / homes.shared_bytes.max(1));
        let with_room = SCRATCH_BYTES / (homes.worker_bytes(true) * self.per_block);
        self.blocks = wanted.min(resident * processors).min(with_room).max(1);
        self.clock = Clock::new(&self.limits, self.workers().div_ceil(processors));
        self.is_sliced = match program.tasks {
            Some(_) => self.clock.repeated(&program.statements, count.div_ceil(self.workers())).is_none(),
            None => self.clock.slices(&program.statements).0 > 0,
        };
        // The device shares out blocks more evenly than a fixed turn does.
        if homes.worker_bytes(self.is_sliced) == 0 {
            self.blocks = wanted.min(MOST_THREADS / threads.max(2));
        }
    }

    pub fn workers(&self) -> usize {
        self.blocks * self.per_block
    }

    pub fn is_lone(&self) -> bool {
        self.limits.threads == 1
    }
}
