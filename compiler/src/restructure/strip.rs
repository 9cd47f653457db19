//! Strip-mining: huge intermediate values are computed a strip at a time, in a loop, and never stored whole.
//!
//! In `exp(-((x[:, None] - x) ** 2).sum(2)).sum(1)` fusion must store the inner sum, for all pairs. The
//! [`Cluster`] around that value is the difference, both sums and the ops between, cut along the first `x`. Its
//! one [phase](Phases) slices that `x`, and writes a slice of the result at each step.

use std::cell::LazyCell;

use ferrule_stablehlo::{Function, OpKind, Region, Result, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cluster::{Cluster, Context, Kind, Sources};
use super::cut::Dataflow;
use super::phases::Phases;
use super::strip_loop::{Division, StripLoop};
use super::{alias, edit, fragment};
use crate::Target;
use crate::combiner::is_inexact_sum;
use crate::fuse::stored_values;
use crate::simplify::prune_locally;

/// Fewer strips save too little.
const LEAST_STRIPS: usize = 4;
/// An expansion has a value this many times as large as all that goes in and comes out.
const EXPANSION: usize = 8;
/// From this ratio on, the memory is worth computing values again, up to so many times in the mean.
const RECOMPUTED_EXPANSION: usize = 64;
const RECOMPUTATIONS: usize = 4;
/// A sum that is computed again is added in order, so that it gives the same bits. That suits only short ones.
const RECOMPUTED_SUM: usize = 1024;
/// A formula with fewer ops fits a kernel.
const LONG_FORMULA: usize = 300;
/// Each array of a strip is at least this share of the target's size, so that each kernel is worth its start.
const LEAST_SHARE: usize = 32;
/// Each costs a walk over its region.
const MOST_CLUSTERS: usize = 256;

/// The decision to strip-mine the cluster that grows from a dimension of a value.
struct Strips {
    kind: Kind,
    seed: ValueId,
    dimension: usize,
    /// The share of the dimension that one strip should take.
    share: f64,
}

pub(super) fn strip_mine(function: &mut Function, target: &dyn Target) -> Result<()> {
    let strip_bytes = target.strip_bytes();
    if function.types.iter().all(|ty| ty.byte_size() < strip_bytes / LEAST_STRIPS) {
        return Ok(());
    }
    let mut sources = Sources::default();
    sources.add_region(function, &function.body);
    let found = {
        let stored = LazyCell::new(|| stored_values(function, target));
        let is_stored = &|value: ValueId| stored[value.index()];
        let mut finder = Finder {
            function,
            sources: &sources,
            strip_bytes,
            is_stored,
            room: MOST_CLUSTERS,
            found: Vec::new(),
        };
        finder.region(&function.body);
        finder.found
    };
    if found.is_empty() {
        return Ok(());
    }
    edit(function, |function, region| make_loops(function, region, &found, &sources, target))
}

struct Finder<'a> {
    function: &'a Function,
    sources: &'a Sources,
    strip_bytes: usize,
    /// Whether fusion would give a value memory. The first answer is costly.
    is_stored: &'a dyn Fn(ValueId) -> bool,
    room: usize,
    found: Vec<Strips>,
}

impl Finder<'_> {
    fn region(&mut self, region: &Region) {
        let controls = region.ops.iter().filter(|op| matches!(op.kind, OpKind::While | OpKind::Case));
        controls.flat_map(|op| &op.regions).for_each(|inner| self.region(inner));
        let (function, sources) = (self.function, self.sources);
        let context = LazyCell::new(|| Context { function, flow: Dataflow::new(region), sources });
        let mut taken = FxHashSet::default();
        for (kind, least_bytes) in [
            (Kind::Expansion, LEAST_STRIPS * self.strip_bytes),
            (Kind::Formula, self.strip_bytes / LEAST_STRIPS),
        ] {
            let values = region.ops.iter().flat_map(|op| op.results.iter().copied());
            let mut seeds: Vec<_> =
                values.filter(|&value| function.ty(value).byte_size() >= least_bytes).collect();
            if kind == Kind::Formula && seeds.len() < LONG_FORMULA {
                continue;
            }
            seeds.retain(|&seed| context.bytes(seed) >= least_bytes);
            seeds.sort_by_key(|&seed| context.elements(seed));
            let mut tried = taken.clone();
            for seed in seeds {
                if tried.contains(&seed) {
                    continue;
                }
                let mut options = Vec::new();
                for dimension in
                    (0..function.ty(seed).rank()).filter(|&at| function.ty(seed).shape[at] >= LEAST_STRIPS)
                {
                    let mut cluster = Cluster::grow(&context, kind, seed, dimension);
                    tried.extend(cluster.values(&context));
                    if let Some((share, cost)) = self.assess(&context, kind, &mut cluster) {
                        options.push((cost, Strips { kind, seed, dimension, share }, cluster));
                    }
                }
                // Among equals the outermost dimension, whose strips are contiguous.
                if let Some((_, strips, cluster)) = options.into_iter().min_by_key(|&(cost, ..)| cost) {
                    taken.extend(cluster.values(&context));
                    self.found.push(strips);
                }
            }
        }
    }

    /// If a cluster is worth its loops: the share for one strip, and a rank among its alternatives, best lowest.
    fn assess(
        &mut self,
        context: &Context,
        kind: Kind,
        cluster: &mut Cluster,
    ) -> Option<(f64, (u32, usize))> {
        let largest = cluster.values(context).map(|value| context.bytes(value)).max()?;
        // Before the bridges, only huge values tell whether the cluster is closed.
        let is_open = |value| {
            let leaves = context.flow.users(value).iter().any(|user| !cluster.cuts.contains_key(user));
            leaves && context.bytes(value) > largest / 2
        };
        let is_promising = match kind {
            Kind::Expansion => {
                !cluster.values(context).any(is_open)
                    && inputs(context, cluster).all(|(input, _)| context.bytes(input) <= largest / EXPANSION)
            }
            Kind::Formula => cluster.cuts.len() >= LONG_FORMULA,
        };
        if !is_promising || !cluster.is_consistent {
            return None;
        }
        self.room = self.room.checked_sub(1)?;
        cluster.add_bridges(context);
        let phases = Phases::new(context, cluster, RECOMPUTATIONS * cluster.cuts.len())?;

        // What every strip reads or writes whole, and what the strips share out.
        let outputs = phases.list.iter().flat_map(|phase| &phase.outputs).flat_map(|position| {
            context.flow.ops[*position]
                .results
                .iter()
                .map(|&result| (result, cluster.cuts[position].result.is_some()))
        });
        let boundary: FxHashMap<ValueId, bool> = inputs(context, cluster).chain(outputs).collect();
        let total = |values: &mut dyn Iterator<Item = ValueId>| {
            values.map(|value| context.bytes(value)).fold(0, usize::saturating_add)
        };
        let outside = total(&mut boundary.keys().copied());
        let whole = total(&mut boundary.iter().filter(|(_, is_cut)| !**is_cut).map(|(&value, _)| value));
        let recomputed = phases.recomputed(context);
        if (kind == Kind::Expansion && largest / EXPANSION < outside)
            || !recomputed.iter().all(|&position| may_recompute(context, cluster, position))
        {
            return None;
        }

        let stored: Vec<_> = cluster
            .values(context)
            .filter(|&value| !boundary.contains_key(&value) && (self.is_stored)(value))
            .collect();
        let largest = stored.iter().map(|&value| self.function.ty(value).byte_size()).max()?;
        let saved = total(&mut stored.into_iter());
        let pays = match kind {
            Kind::Expansion => {
                largest / if recomputed.is_empty() { EXPANSION } else { RECOMPUTED_EXPANSION } >= outside
            }
            Kind::Formula => recomputed.is_empty() && saved >= outside / 2,
        };
        let wanted = (self.strip_bytes.max(2 * whole) as f64 / saved as f64)
            .max((self.strip_bytes / LEAST_SHARE) as f64 / largest as f64);
        let share = wanted.max(1.0 / unit_count(context, cluster) as f64);
        let excess = ((share * saved as f64) as usize / self.strip_bytes / LEAST_STRIPS)
            .checked_ilog2()
            .map_or(0, |log| log + 1);
        (pays && share <= 1.0 / LEAST_STRIPS as f64).then_some((share, (excess, recomputed.len())))
    }
}

/// The values from outside that members use, and whether they take only a strip of the memory behind each.
fn inputs<'a>(context: &'a Context, cluster: &'a Cluster) -> impl Iterator<Item = (ValueId, bool)> + 'a {
    let operands = cluster
        .cuts
        .iter()
        .flat_map(|(&position, cut)| context.flow.ops[position].operands.iter().zip(&cut.operands));
    let is_member =
        |value| context.flow.definition(value).is_some_and(|position| cluster.cuts.contains_key(&position));
    operands.filter(move |(operand, _)| !is_member(**operand)).map(|(&operand, at)| {
        let is_repeated = context.elements(operand) < context.function.ty(operand).element_count();
        (operand, at.is_some() && !is_repeated)
    })
}

/// Whether an op gives the same bits in each loop, at a cost in keeping with the size of its result.
fn may_recompute(context: &Context, cluster: &Cluster, position: usize) -> bool {
    let op = &context.flow.ops[position];
    let result = context.function.ty(op.results[0]);
    match op.kind {
        OpKind::DotGeneral(_) => op.operands.iter().all(|&operand| context.elements(operand) < cluster.huge),
        OpKind::Reduce { .. } if is_inexact_sum(&op.regions[0], result.element) => {
            context.function.ty(op.operands[0]).element_count() / result.element_count() <= RECOMPUTED_SUM
        }
        _ => {
            op.regions.is_empty()
                || !result.element.real_part().is_float()
                || matches!(op.kind, OpKind::Reduce { .. })
        }
    }
}

/// The most equal parts that all the dimensions which are cut can have.
fn unit_count(context: &Context, cluster: &Cluster) -> usize {
    let arrays = cluster.cuts.iter().flat_map(|(&position, cut)| {
        let op = &context.flow.ops[position];
        op.operands.iter().zip(&cut.operands).chain([(&op.results[0], &cut.result)])
    });
    arrays.filter_map(|(&value, &at)| Some(context.function.ty(value).shape[at?])).fold(0, num_integer::gcd)
}

/// Carries out those of `strips` that are in this region.
fn make_loops(
    function: &mut Function,
    region: &mut Region,
    strips: &[Strips],
    sources: &Sources,
    target: &dyn Target,
) -> Result<()> {
    let defined: FxHashSet<ValueId> = region.ops.iter().flat_map(|op| op.results.iter().copied()).collect();
    for &Strips { kind, seed, dimension, share } in
        strips.iter().filter(|strips| defined.contains(&strips.seed))
    {
        // Earlier clusters have moved the ops.
        let context = Context { function, flow: Dataflow::new(region), sources };
        let mut cluster = Cluster::grow(&context, kind, seed, dimension);
        cluster.add_bridges(&context);
        let Some(phases) = Phases::new(&context, &cluster, RECOMPUTATIONS * cluster.cuts.len())
            .filter(|_| cluster.is_consistent)
        else {
            continue;
        };
        let (recomputed, division) =
            (phases.recomputed(&context), Division::new(unit_count(&context, &cluster), share));

        let mut stages: Vec<Vec<_>> = (0..=phases.list.len()).map(|_| Vec::new()).collect();
        let mut replaced = FxHashSet::<usize>::default();
        for (phase, stage) in
            phases.list.iter().zip(&mut stages[1..]).filter(|(phase, _)| !phase.outputs.is_empty())
        {
            let strip_loop =
                StripLoop { ops: &region.ops, cuts: &cluster.cuts, phase, recomputed: &recomputed, division };
            let Region { ops, results, .. } = fragment(function, target, |graph| strip_loop.emit(graph))?;
            let names = phase.outputs.iter().flat_map(|&position| &region.ops[position].results);
            stage.extend(ops.into_iter().chain(names.zip(results).map(|(&name, value)| alias(name, value))));
            replaced.extend(&phase.outputs);
        }
        for (position, op) in
            region.ops.drain(..).enumerate().filter(|(position, _)| !replaced.contains(position))
        {
            stages[phases.stages[position]].push(op);
        }
        region.ops.extend(stages.into_iter().flatten());
        prune_locally(region);
    }
    Ok(())
}
