//! A loop over a batch, as `vmap` makes of a `scan` or a `while`, becomes tasks that each run the whole loop on some rows.
//!
//! The steps of such a loop are often too short to share among threads, and long ones would pass their arrays through
//! memory. Take `scan(lambda x, u: (sin(x) + u,) * 2, x, us)` with `x: [4096]` and `us: [1000, 4096]`. [`rows`] finds
//! that no op mixes the 4,096 columns. [`cost`] settles on 64 tasks of 64. [`emit`] writes a counted loop of 64 steps.
//! Each slices `x`, runs the scan on its columns of `us`, and writes its columns of both results in place. The planner
//! is told that these steps are independent.
//!
//! The division depends on shapes alone, so the bits do not depend on the number of threads.

mod cost;
mod emit;
mod masked;
mod rows;

use ferrule_stablehlo::{Function, Op, OpKind, Region, Result, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{alias, fragment};
use crate::simplify::prune;
use crate::{LoopDivision, Target};

/// The loops whose steps are independent, each by the first parameter of its body, which is its counter.
pub(crate) type IndependentLoops = FxHashSet<ValueId>;

/// The function's constants, and the values that stand for no elements in particular.
#[derive(Default)]
struct Leaves(FxHashMap<ValueId, OpKind>);

impl Leaves {
    fn literal(&self, value: ValueId) -> Option<&ferrule_stablehlo::Literal> {
        if let OpKind::Constant(literal) = self.0.get(&value)? { Some(literal) } else { None }
    }

    fn add_region(&mut self, region: &Region) {
        for op in &region.ops {
            match op.kind {
                OpKind::Constant(_) | OpKind::Intrinsic(ferrule_stablehlo::Intrinsic::Undefined) => {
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
    let has_control = function.body.ops.iter().any(is_control);
    let Some(division) = target.loop_division().filter(|_| has_control) else {
        return Ok(Default::default());
    };
    let (mut body, mut leaves) = (std::mem::take(&mut function.body), Leaves::default());
    leaves.add_region(&body);
    let mut divider = Divider { function, target, division, leaves, independent: Default::default() };
    divider.region(&mut body)?;
    let independent = divider.independent;
    if !independent.is_empty() {
        prune(&mut body, function.types.len());
    }
    function.body = body;
    Ok(independent)
}

struct Divider<'a> {
    function: &'a mut Function,
    target: &'a dyn Target,
    division: LoopDivision,
    leaves: Leaves,
    independent: IndependentLoops,
}

impl Divider<'_> {
    /// Divides the outermost loops that can be.
    fn region(&mut self, region: &mut Region) -> Result<()> {
        let mut replacements = Vec::new();
        for (position, op) in region.ops.iter_mut().enumerate().filter(|(_, op)| is_control(op)) {
            match self.divided(op)? {
                Some(ops) => replacements.push((position, ops)),
                None => op.regions.iter_mut().try_for_each(|inner| self.region(inner))?,
            }
        }
        super::splice(region, replacements);
        Ok(())
    }

    fn divided(&mut self, op: &Op) -> Result<Option<Vec<Op>>> {
        let Self { target, division, ref leaves, .. } = *self;
        let function = &*self.function;
        if op.kind != OpKind::While || !cost::is_long(function, leaves, op, division) {
            return Ok(None);
        }
        let options = rows::find(function, leaves, op).into_iter();
        let options =
            options.filter_map(|rows| Some((cost::best_tasks(function, leaves, op, &rows, division)?, rows)));
        let Some((tasks, rows)) = options.max_by_key(|(tasks, _)| tasks.count) else { return Ok(None) };
        let Region { mut ops, results, .. } =
            fragment(self.function, target, |graph| emit::divided_loop(graph, leaves, op, &rows, &tasks))?;
        let outer = ops.iter().rfind(|op| op.kind == OpKind::While);
        self.independent.extend(outer.map(|outer| outer.regions[1].parameters[0]));
        ops.extend(op.results.iter().zip(results).map(|(&name, value)| alias(name, value)));
        Ok(Some(ops))
    }
}
