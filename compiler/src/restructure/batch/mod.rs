//! A loop over a batch, as `vmap` makes of a `scan` or a `while`, becomes tasks that each run the whole loop on some rows.
//!
//! The steps of such a loop are often too short to share among threads, and long ones would pass their arrays through
//! memory. Take `scan(lambda x, u: (sin(x) + u,) * 2, x, us)` with `x: [4096]` and `us: [1000, 4096]`. [`rows`] finds
//! that no op mixes the 4,096 columns. [`cost`] settles on 64 tasks of 64. [`emit`] writes a counted loop of 64 steps.
//! Each slices `x`, runs the scan on its columns of `us`, and writes its columns of both results in place. The planner
//! is told that these steps are independent.
//!
//! A loop whose steps are independent as they stand, as in `lax.map` or the grid of a Pallas kernel, needs no rows.
//! [`independent`] proves that from the [`positions`] that it writes, and [`spread`] gives each task some steps.
//!
//! On a GPU a task is a block of threads. There [`blocks`] weighs the tasks, and [`sums`] rewrites their products.
//!
//! The division depends on shapes alone, so the bits do not depend on the number of threads.

mod blocks;
mod cost;
mod emit;
mod independent;
mod masked;
mod positions;
mod rows;
mod spread;
mod sums;

use ferrule_stablehlo::{Function, Op, OpKind, Region, Result, ValueId, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{alias, fragment};
use crate::simplify::{Graph, prune};
use crate::{LoopDivision, Target};
use rows::Rows;

/// The loops whose steps are independent, each by the first parameter of its body, which is its counter.
pub(crate) type IndependentLoops = FxHashSet<ValueId>;

/// A loop with fewer independent steps is spread only if nothing in it can be divided more finely.
const AMPLE_TASKS: usize = 8;

/// The function's constants and iotas, and the values that stand for no elements in particular.
#[derive(Default)]
struct Leaves(FxHashMap<ValueId, OpKind>);

impl Leaves {
    fn literal(&self, value: ValueId) -> Option<&ferrule_stablehlo::Literal> {
        if let OpKind::Constant(literal) = self.0.get(&value)? { Some(literal) } else { None }
    }

    fn add_region(&mut self, region: &Region) {
        for op in &region.ops {
            match op.kind {
                OpKind::Constant(_)
                | OpKind::Iota { .. }
                | OpKind::Intrinsic(ferrule_stablehlo::Intrinsic::Undefined) => {
                    self.0.insert(op.results[0], op.kind.clone());
                }
                OpKind::While | OpKind::Case => op.regions.iter().for_each(|inner| self.add_region(inner)),
                _ => {}
            }
        }
    }
}

fn is_control(op: &Op) -> bool {
    matches!(op.kind, OpKind::While | OpKind::Case)
}

pub(super) fn divide_loops(function: &mut Function, target: &dyn Target) -> Result<IndependentLoops> {
    let division = target.loop_division();
    if !function.body.ops.iter().any(is_control) || (division.is_none() && !target.runs_tasks_in_blocks()) {
        return Ok(Default::default());
    }
    let (mut body, mut leaves) = (std::mem::take(&mut function.body), Leaves::default());
    leaves.add_region(&body);
    let mut divider = Divider { function, target, division, leaves, independent: Default::default() };
    divider.region(&mut body, false)?;
    let independent = divider.independent;
    if !independent.is_empty() {
        prune(&mut body, function.types.len());
    }
    function.body = body;
    Ok(independent)
}

/// A loop of independent steps as tasks. Unless they are ample, a finer division is looked for first.
struct Spreading {
    steps: independent::IndependentSteps,
    tasks: cost::Tasks,
    is_ample: bool,
    /// What blocks must beat that each take some rows.
    time: f64,
}

struct Divider<'a> {
    function: &'a mut Function,
    target: &'a dyn Target,
    /// None if tasks are blocks.
    division: Option<LoopDivision>,
    leaves: Leaves,
    independent: IndependentLoops,
}

impl Divider<'_> {
    /// Divides the outermost loops that can be. The region `is_nested` if it lies in a loop.
    fn region(&mut self, region: &mut Region, is_nested: bool) -> Result<()> {
        let mut replacements = Vec::new();
        for (position, op) in region.ops.iter_mut().enumerate().filter(|(_, op)| is_control(op)) {
            let (spreading, before) = (self.spreading(op, is_nested), self.independent.len());
            if spreading.as_ref().is_none_or(|spreading| !spreading.is_ample) {
                let is_in_loop = is_nested || op.kind == OpKind::While;
                match self.divided(op, is_nested, spreading.as_ref().map_or(f64::INFINITY, |it| it.time))? {
                    Some(ops) => replacements.push((position, ops)),
                    None => op.regions.iter_mut().try_for_each(|inner| self.region(inner, is_in_loop))?,
                }
            }
            // Tasks do not nest.
            if let Some(Spreading { steps, tasks, .. }) =
                spreading.filter(|_| self.independent.len() == before)
            {
                if self.division.is_none() {
                    sums::expand_products(self.function, self.target, &mut op.regions[1])?;
                }
                let ops = self.as_tasks(op, |graph, _| spread::spread_loop(graph, op, &steps, &tasks))?;
                replacements.push((position, ops));
            }
        }
        super::splice(region, replacements);
        Ok(())
    }

    fn spreading(&self, op: &Op, is_nested: bool) -> Option<Spreading> {
        let op = Some(op).filter(|op| op.kind == OpKind::While)?;
        let steps = independent::find(self.function, &self.leaves, op, self.division.is_none())?;
        Some(match self.division {
            Some(division) => {
                let tasks = cost::tasks_of_steps(self.function, &self.leaves, op, steps.count, division)?;
                Spreading { is_ample: tasks.count >= AMPLE_TASKS, steps, tasks, time: f64::INFINITY }
            }
            None => {
                let (time, is_ample) =
                    self.load(op, &Rows::default())?.tasks_of_steps(steps.count, is_nested)?;
                Spreading { tasks: cost::Tasks { count: steps.count, step: 1 }, steps, is_ample, time }
            }
        })
    }

    fn load<'a>(&'a self, op: &Op, rows: &'a Rows) -> Option<blocks::Load<'a>> {
        blocks::Load::new(self.function, &self.leaves, self.target, op, rows)
    }

    /// The loop as tasks that each take some rows, if that pays. Blocks must also beat a `rival` time.
    fn divided(&mut self, op: &Op, is_nested: bool, rival: f64) -> Result<Option<Vec<Op>>> {
        let Self { division, ref leaves, .. } = *self;
        let function = &*self.function;
        if op.kind != OpKind::While || division.is_some_and(|it| !cost::is_long(function, leaves, op, it)) {
            return Ok(None);
        }
        let options = rows::find(function, leaves, op).into_iter();
        let best = match division {
            Some(division) => options
                .filter_map(|rows| Some((cost::best_tasks(function, leaves, op, &rows, division)?, rows)))
                .max_by_key(|(tasks, _)| tasks.count),
            None => options
                .filter_map(|rows| Some((self.load(op, &rows)?.tasks_of_rows(op, is_nested)?, rows)))
                .filter(|((time, _), _)| *time < rival)
                .min_by(|((first, _), _), ((second, _), _)| first.total_cmp(second))
                .map(|((_, tasks), rows)| (tasks, rows)),
        };
        let Some((tasks, rows)) = best else { return Ok(None) };
        self.as_tasks(op, |graph, leaves| emit::divided_loop(graph, leaves, op, &rows, &tasks)).map(Some)
    }

    /// The ops that take the place of a loop. The first loop that `build` adds is that over the tasks.
    fn as_tasks(
        &mut self,
        op: &Op,
        build: impl FnOnce(&mut Graph, &Leaves) -> Result<Values>,
    ) -> Result<Vec<Op>> {
        let Region { mut ops, results, .. } =
            fragment(self.function, self.target, |graph| build(graph, &self.leaves))?;
        let outer = ops.iter().find(|op| op.kind == OpKind::While);
        self.independent.extend(outer.map(|outer| outer.regions[1].parameters[0]));
        ops.extend(op.results.iter().zip(results).map(|(&name, value)| alias(name, value)));
        Ok(ops)
    }
}
