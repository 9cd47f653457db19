//! Attention, and whatever else is shaped like it, in kernels that never store the scores.
//!
//! A shallow product gives a score to each pair of a row and a column. A [cluster](cluster::Cluster) is all that
//! follows from such products element by element. If it ends only in reductions and further products along its rows or
//! its columns, each of these [sinks](cluster::Sink) is a [formula](formulas) of one pair. Sinks that do not need each
//! other share a [pass](passes), which becomes a [`Pairs`] and computes the scores again, to the same bits.
//!
//! Softmax is not a pattern that must match: without the rules below, its maximum, its sum and the product with the
//! values are three passes. The scores are seen only through sums, and these liberties are taken inside them:
//! - `exp(x - max(x))` is the chip's estimate. Its error is below 3 units in the last place of the largest term, 1.
//! - A division by the sum of those terms, which is at least 1, is a product with the chip's reciprocal of it.
//! - Sums of such terms are made along with the maximum, from the maximum so far, and are scaled as it grows. A term is
//!   rounded to the same types as in the program, but before it is scaled and divided.
//!
//! A product in `f32` that may use TF32 is three of `bf16` parts. One that must be exact is left to strips.
//!
//! Tiles that a mask hides are [left out](skipping) only where their terms are proved to be zero.

mod call;
mod cluster;
mod contraction;
mod formulas;
mod lower;
mod order;
mod passes;
mod skipping;
mod space;

use std::sync::Arc;

use ferrule_stablehlo::{Function, Op, OpKind, Region, Result, ValueId, Values};
use rustc_hash::{FxHashMap, FxHashSet};

pub use call::{Matrix, Mixture, Pairs, Side, Skip, Total};
use cluster::Cluster;
use contraction::Contraction;

use crate::Target;
use crate::classify::is_elementwise;
use crate::restructure::{Dataflow, alias, fragment};
use crate::simplify::{prune, prune_locally};

/// Each costs a walk over its region.
const MOST_CLUSTERS: usize = 256;

/// Replaces clusters by [intrinsics](ferrule_stablehlo::Intrinsic::Pairs), and gives the calls that those name.
pub(crate) fn fuse_pairs(function: &mut Function, target: &dyn Target) -> Result<Vec<Arc<Pairs>>> {
    let Some(most_depths) = target.pair_depths() else { return Ok(Vec::new()) };
    let mut search =
        Search { target, most_depths, room: MOST_CLUSTERS, outer: FxHashMap::default(), calls: Vec::new() };
    let mut body = std::mem::take(&mut function.body);
    search.region(function, &mut body)?;
    if !search.calls.is_empty() {
        prune(&mut body, function.types.len());
    }
    function.body = body;
    Ok(search.calls)
}

struct Search<'a> {
    target: &'a dyn Target,
    most_depths: usize,
    room: usize,
    /// The ops around the region, to which a loop has lost its masks.
    outer: FxHashMap<ValueId, Op>,
    calls: Vec<Arc<Pairs>>,
}

impl Search<'_> {
    fn region(&mut self, function: &mut Function, region: &mut Region) -> Result<()> {
        let is_control = |op: &Op| matches!(op.kind, OpKind::While | OpKind::Case);
        if let Some(last) = region.ops.iter().rposition(is_control) {
            let simple =
                region.ops[..last].iter().filter(|op| op.regions.is_empty() && op.results.len() == 1);
            self.outer.extend(simple.map(|op| (op.results[0], op.clone())));
            for inner in region.ops.iter_mut().filter(|op| is_control(op)).flat_map(|op| &mut op.regions) {
                self.region(function, inner)?;
            }
        }
        let mut tried = FxHashSet::default();
        while self.room > 0 && region.ops.iter().any(|op| Contraction::may_be(function, op)) {
            let context = &Context::new(function, region, &self.outer);
            let found = context.seeds.iter().filter(|&&seed| tried.insert(seed)).find_map(|&seed| {
                let mut cluster = Cluster::find(context, seed)?;
                let passes = passes::plan(context, &mut cluster, self.most_depths)?;
                Some((cluster, passes))
            });
            let Some((mut cluster, passes)) = found else { break };
            self.room -= 1;
            let names = || passes.iter().flat_map(|pass| &pass.sinks);
            let names: Vec<ValueId> = names().map(|&sink| cluster.sinks[sink].value).collect();
            let Region { mut ops, results, .. } = fragment(function, self.target, |graph| {
                let mut results = Values::new();
                for pass in &passes {
                    graph.location =
                        region.ops[cluster.sinks[pass.sinks[pass.sinks.len() - 1]].position].location;
                    results.extend(lower::call(graph, &mut cluster, pass, &mut self.calls)?);
                }
                Ok(results)
            })?;
            ops.extend(names.into_iter().zip(results).map(|(name, value)| alias(name, value)));
            order::replace(region, ops);
            prune_locally(region);
        }
        Ok(())
    }
}

/// A region in which clusters are sought.
struct Context<'a> {
    function: &'a Function,
    flow: Dataflow<'a>,
    outer: &'a FxHashMap<ValueId, Op>,
    /// The results of shallow products.
    seeds: Vec<ValueId>,
    /// Those, and what follows from them by [steps](Self::is_step).
    derived: FxHashSet<ValueId>,
}

impl<'a> Context<'a> {
    fn new(function: &'a Function, region: &'a Region, outer: &'a FxHashMap<ValueId, Op>) -> Self {
        let (seeds, derived) = Default::default();
        let mut context = Self { function, flow: Dataflow::new(region), outer, seeds, derived };
        for op in &region.ops {
            let is_seed = Contraction::of(&context, op).is_some_and(|product| product.gives_scores());
            if is_seed || (op.operands.iter().any(|it| context.derived.contains(it)) && context.is_step(op)) {
                context.derived.insert(op.results[0]);
                context.seeds.extend(is_seed.then_some(op.results[0]));
            }
        }
        context
    }

    fn definition(&self, value: ValueId) -> Option<&'a Op> {
        self.flow
            .definition(value)
            .map(|position| &self.flow.ops[position])
            .or_else(|| self.outer.get(&value))
    }

    fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.function.ty(value).shape
    }

    fn only_user(&self, value: ValueId) -> Option<&'a Op> {
        match *self.flow.users(value) {
            [user] => self.flow.ops.get(user),
            _ => None,
        }
    }

    /// Whether each element of an op's result comes from one of each operand, which serves no other.
    fn is_step(&self, op: &Op) -> bool {
        let (&[result], Some(&first)) = (&op.results[..], op.operands.first()) else { return false };
        let ty = |value| self.function.ty(value);
        let is_view =
            matches!(op.kind, OpKind::Reshape | OpKind::Transpose { .. } | OpKind::BroadcastInDim { .. });
        (is_view || is_elementwise(&op.kind, Some(ty(first)), ty(result)))
            && op.operands.iter().all(|&operand| ty(operand).element_count() == ty(result).element_count())
    }
}
