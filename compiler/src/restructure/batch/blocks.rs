//! Whether a GPU should run a loop as one launch, with a block of threads or a lone thread for each task.
//!
//! The other ways are a launch of the whole device for each kernel of each step, and one block for the whole loop.
//! Times are in nanoseconds on a large device. They are the same for all, so that a simulation runs what hardware does.

use ferrule_stablehlo::{ElementType, Function, Intrinsic, Op, OpKind, ValueId};

use super::cost::Tasks;
use super::rows::Rows;
use super::{Leaves, is_control};
use crate::Target;
use crate::classify::{is_elementwise, moves_elements, needs_full_precision};
use crate::counter::Counter;
use crate::plan::ASSUMED_TRIPS;
use crate::simplify::expand::takes_convolution;

const PROCESSORS: f64 = 128.0;
/// The blocks that a processor runs side by side, and the lone threads.
const RESIDENT_BLOCKS: f64 = 8.0;
const RESIDENT_THREADS: f64 = 1024.0;
const WARP: f64 = 32.0;
/// From one kernel to the next: as launches, and within a block.
const LAUNCH: f64 = 1500.0;
const BARRIER: f64 = 150.0;
/// A launch within a loop keeps that loop from being one kernel.
const NESTED_LAUNCH: f64 = 10_000.0;
/// A processor's operations in a nanosecond, and a lone thread's.
const RATE: f64 = 64.0;
const LONE_RATE: f64 = 0.4;
/// The operations that it takes to move an element or to fold it, and to compute a function such as `exp`.
const MOVE: f64 = 4.0;
const COSTLY: f64 = 16.0;
/// The multiplications in the time of one operation: by the library, and on a block's tiles. The first of each pair is
/// for types that have matrix instructions.
const LIBRARY_PRODUCTS: [f64; 2] = [30.0, 3.0];
const TILE_PRODUCTS: [f64; 2] = [10.0, 1.5];
/// A product with a shorter side is a plain reduction.
const TILE_SIDE: f64 = 16.0;
/// The largest array for a lone thread, and for a loop in one block.
const LONE_ELEMENTS: f64 = 16.0;
const NATIVE_ELEMENTS: f64 = 8192.0;
/// The most bytes of one array that a task computes, and of all. Each running task has its own, and `lax.map` is often
/// there to save memory.
const TASK_ARRAY_BYTES: f64 = (1 << 20) as f64;
const TASK_BYTES: f64 = (16 << 20) as f64;
/// The most bytes of the copies that tasks make of carries without rows.
const COPIED_BYTES: usize = 32 << 20;
/// The tasks must take no more than this part of the time, since all of it is a guess.
const MARGIN: f64 = 0.8;

/// What one op does each time.
struct Term {
    result: ValueId,
    runs: f64,
    elements: f64,
    has_rows: bool,
    bytes: f64,
    kind: Kind,
}

enum Kind {
    /// So many operations for each element.
    Plain(f64),
    /// Each element is a sum of `depth` products, in a result whose shorter side is `side`.
    Product { depth: f64, side: f64, is_precise: bool },
}

/// The work of a loop.
pub(super) struct Load<'a> {
    function: &'a Function,
    leaves: &'a Leaves,
    target: &'a dyn Target,
    rows: &'a Rows,
    terms: Vec<Term>,
    /// About how many kernels it runs.
    kernels: f64,
}

impl<'a> Load<'a> {
    /// `None` if the loop has an op that a block cannot run.
    pub fn new(
        function: &'a Function,
        leaves: &'a Leaves,
        target: &'a dyn Target,
        op: &Op,
        rows: &'a Rows,
    ) -> Option<Self> {
        let mut load = Self { function, leaves, target, rows, terms: Vec::new(), kernels: 0.0 };
        load.add(op, 1.0)?;
        Some(load)
    }

    /// For a loop of so many independent steps: the time of a task for each, if that wins, and whether nothing finer can.
    pub fn tasks_of_steps(&self, count: usize, is_nested: bool) -> Option<(f64, bool)> {
        let time = self.in_blocks(count, 1.0 / count as f64, 1.0)?;
        let is_ample = count as f64 >= PROCESSORS / 2.0 || time < count as f64 * NESTED_LAUNCH;
        self.wins(time, is_nested).then_some((time, is_ample))
    }

    /// The same for a loop over a batch, of which each task takes some rows, and their time.
    pub fn tasks_of_rows(&self, op: &Op, is_nested: bool) -> Option<(f64, Tasks)> {
        let units = self.rows.units;
        let common =
            op.regions[1].parameters.iter().filter(|carry| !self.rows.dimensions.contains_key(carry));
        let copied: usize = common.map(|&carry| self.function.ty(carry).byte_size()).sum();
        let steps =
            (0..units.ilog2()).map(|power| 1usize << power).filter(|&step| units.is_multiple_of(step));
        let steps = steps.filter(|step| copied.saturating_mul(units / step) <= COPIED_BYTES);
        let assess = |step: usize| {
            let count = units / step;
            Some((self.in_blocks(count, 1.0, 1.0 / count as f64)?, Tasks { count, step }))
        };
        let best = steps.filter_map(assess).min_by(|a, b| a.0.total_cmp(&b.0));
        best.filter(|&(time, _)| self.wins(time, is_nested))
    }

    fn wins(&self, time: f64, is_nested: bool) -> bool {
        let work = self.work(1.0, 1.0, LIBRARY_PRODUCTS);
        let mut other = self.kernels * LAUNCH + work / RATE / PROCESSORS;
        let is_small = |term: &Term| matches!(term.kind, Kind::Plain(_)) && term.elements <= NATIVE_ELEMENTS;
        if self.terms.iter().all(is_small) {
            other = LAUNCH + self.kernels * BARRIER + work / RATE;
        }
        time + if is_nested { NESTED_LAUNCH } else { LAUNCH } < MARGIN * other
    }

    /// The time of `count` tasks, each of which has a share of the steps and a share of the rows.
    fn in_blocks(&self, count: usize, steps: f64, rows: f64) -> Option<f64> {
        let share = |term: &Term| if term.has_rows { rows } else { 1.0 };
        let mut sizes = self.terms.iter().map(|term| term.bytes * share(term));
        if sizes.clone().sum::<f64>() > TASK_BYTES || sizes.any(|size| size > TASK_ARRAY_BYTES) {
            return None;
        }
        let turns = |at_once: f64| (count as f64 / PROCESSORS / at_once).ceil();
        let is_tiny =
            |term: &Term| matches!(term.kind, Kind::Plain(_)) && term.elements * share(term) <= LONE_ELEMENTS;
        let (latency, throughput) = if self.terms.iter().all(is_tiny) {
            let work = self.work(rows, 1.0, TILE_PRODUCTS);
            (turns(RESIDENT_THREADS) * work / LONE_RATE, turns(WARP) * WARP * work / RATE)
        } else {
            let work = self.work(rows, WARP, TILE_PRODUCTS);
            (turns(RESIDENT_BLOCKS) * self.kernels * BARRIER, turns(1.0) * work / RATE)
        };
        Some(steps * (latency + throughput))
    }

    /// The operations for a share of the rows, if an op takes as long as one on `least` elements.
    fn work(&self, rows: f64, least: f64, products: [f64; 2]) -> f64 {
        let work = |term: &Term| {
            let share = if term.has_rows { rows } else { 1.0 };
            let weight = match term.kind {
                Kind::Plain(weight) => weight,
                // The larger factor is read at least once.
                Kind::Product { depth, side, is_precise } => {
                    let side = (side * share).max(1.0);
                    let arithmetic = if side < TILE_SIDE && share < 1.0 {
                        MOVE
                    } else {
                        1.0 / products[usize::from(is_precise)]
                    };
                    depth * (arithmetic + MOVE / 2.0 / side)
                }
            };
            term.runs * weight * (term.elements * share).max(least)
        };
        self.terms.iter().map(work).sum()
    }

    fn add(&mut self, op: &Op, runs: f64) -> Option<()> {
        if is_control(op) {
            let literal = |value| self.leaves.literal(value);
            let trips = match op.kind {
                OpKind::While => Counter::find(&op.operands, &op.regions[0], &op.regions[1], &literal)
                    .map_or(ASSUMED_TRIPS, |counter| counter.trip_count)
                    as f64,
                _ => 1.0 / op.regions.len() as f64,
            };
            self.kernels += runs * trips * op.regions.len() as f64;
            return op
                .regions
                .iter()
                .flat_map(|inner| &inner.ops)
                .try_for_each(|inner| self.add(inner, runs * trips));
        }
        let (function, &result) = (self.function, op.results.first()?);
        let (ty, count) = (function.ty(result), |value: ValueId| function.ty(value).element_count() as f64);
        let (kind, elements, kernels) = match &op.kind {
            OpKind::DynamicSlice | OpKind::Gather(_) => (Kind::Plain(MOVE), count(result), 0.0),
            OpKind::Constant(_) | OpKind::Iota { .. } | OpKind::OptimizationBarrier => return Some(()),
            OpKind::Intrinsic(Intrinsic::Undefined) => return Some(()),
            kind if moves_elements(kind) => return Some(()),
            OpKind::Pad(_) | OpKind::Concatenate { .. } | OpKind::BitcastConvert => {
                (Kind::Plain(1.0), count(result), 0.0)
            }
            OpKind::DynamicUpdateSlice => (Kind::Plain(MOVE), count(op.operands[1]), 0.5),
            OpKind::Scatter(_) => (Kind::Plain(COSTLY), count(op.operands[op.operands.len() - 1]), 1.0),
            OpKind::Reduce { .. } | OpKind::ReduceWindow(_) => {
                (Kind::Plain(MOVE), count(op.operands[0]), 1.0)
            }
            OpKind::Convolution(it)
                if !takes_convolution(self.target, it, function.ty(op.operands[1]), ty) =>
            {
                let features = ty.shape[it.output_feature_dimension] as f64;
                (Kind::Plain(MOVE), count(result) * count(op.operands[1]) / features, 1.0)
            }
            OpKind::DotGeneral(dot) => {
                let left = function.ty(op.operands[0]);
                let (depth, sides) = (*left.shape.last()? as f64, ty.shape.last_chunk::<2>()?);
                let is_precise = left.element.bits() > 16
                    && (needs_full_precision(dot) || left.element != ElementType::F32);
                (Kind::Product { depth, side: sides[0].min(sides[1]) as f64, is_precise }, count(result), 2.0)
            }
            kind if op.results.len() == 1 && is_elementwise(kind, None, ty) => {
                (Kind::Plain(if crate::fuse::is_cheap(kind) { 1.0 } else { COSTLY }), count(result), 0.0)
            }
            _ => return None,
        };
        // The terms of a sum are not stored.
        let is_sum = matches!(op.kind, OpKind::Reduce { .. });
        if let Some(terms) = self.terms.last_mut().filter(|last| is_sum && last.result == op.operands[0]) {
            terms.bytes = 0.0;
        }
        let needs_no_room = matches!(
            op.kind,
            OpKind::DynamicUpdateSlice | OpKind::Scatter(_) | OpKind::DynamicSlice | OpKind::Convert
        );
        let bytes = if needs_no_room { 0.0 } else { ty.byte_size() as f64 };
        self.kernels += runs * kernels;
        self.terms.push(Term {
            result,
            runs,
            elements,
            has_rows: self.rows.cuts.contains_key(&result),
            bytes,
            kind,
        });
        Some(())
    }
}
