//! Which sinks share a walk over the pairs.

use ferrule_stablehlo::ElementType::F32;
use ferrule_stablehlo::{BinaryOp, OpKind};

use super::cluster::{Cluster, SinkKind};
use super::contraction::Lines;
use super::formulas::{Formula, FormulaId};
use super::order::is_ordered;
use super::{Context, Pairs, Side};
use crate::simplify::each_use;

/// A bit for each sink.
type Sinks = u32;

/// A target may pad lines to a multiple of this.
const PADDED: usize = 64;

pub(super) struct Pass {
    /// The side that its sinks keep.
    pub side: Side,
    /// Reductions come first, and stores last.
    pub sinks: Vec<usize>,
    /// As [`Pairs::is_running`].
    pub is_running: bool,
    /// For each product, what divides its sums in the end.
    pub divisors: Vec<(usize, FormulaId)>,
}

/// The passes of a cluster, if each fits the target. Sinks that join a maximum get terms that suit it.
pub(super) fn plan(context: &Context, cluster: &mut Cluster, most_depths: usize) -> Option<Vec<Pass>> {
    let (count, behind) = (cluster.sinks.len(), sinks_behind(context, cluster));
    let needs: Vec<Sinks> =
        (0..count).map(|sink| behind[cluster.sinks[sink].position] & !(1 << sink)).collect();
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|&sink| cluster.sinks[sink].position);

    let (mut levels, mut leaders, mut divisors) = (vec![0; count], vec![None; count], Vec::new());
    for &sink in &order {
        let is_early = |maximum: usize| match &cluster.sinks[sink].kind {
            SinkKind::Reduction(_) | SinkKind::Store { .. } => true,
            SinkKind::Product { lines, .. } => {
                // One product follows each maximum, which leaves registers for it.
                let is_first =
                    !(0..count).any(|other| leaders[other] == Some(maximum) && depth_of(cluster, other) > 0);
                is_first
                    && context.flow.definition(lines.value).is_none_or(|at| behind[at] & !needs[maximum] == 0)
            }
        };
        if let Some(maximum) = followed(cluster, sink, &leaders).filter(|&maximum| is_early(maximum)) {
            (leaders[sink], leaders[maximum], levels[sink]) = (Some(maximum), Some(maximum), levels[maximum]);
        } else {
            levels[sink] = (0..count)
                .filter(|other| needs[sink] & 1 << other != 0)
                .map(|other| levels[other] + 1)
                .max()
                .unwrap_or(0);
        }
    }
    // What no other sink needs waits for the last pass of its side.
    for sink in
        (0..count).filter(|&sink| leaders[sink].is_none() && needs.iter().all(|needs| needs & 1 << sink == 0))
    {
        let peers = (0..count).filter(|&other| {
            leaders[other].is_none() && cluster.sinks[other].side == cluster.sinks[sink].side
        });
        levels[sink] = peers.map(|other| levels[other]).max()?;
    }

    order.sort_by_key(|&sink| {
        (
            levels[sink],
            matches!(cluster.sinks[sink].kind, SinkKind::Store { .. }),
            depth_of(cluster, sink) > 0,
        )
    });
    let mut passes: Vec<Pass> = Vec::new();
    for sink in order {
        let side = cluster.sinks[sink].side;
        if let Some(maximum) = leaders[sink].filter(|&maximum| maximum != sink) {
            let term = cluster.sinks[sink].term;
            cluster.sinks[sink].term =
                running(cluster, term, maximum, &mut |divisor| divisors.push((sink, divisor)));
        }
        let is_open = |pass: &&mut Pass| {
            let (first, all) = (pass.sinks[0], [&pass.sinks[..], &[sink]].concat());
            (levels[first], leaders[first], pass.side) == (levels[sink], leaders[sink], side)
                && (pass.is_running || fits(cluster, side, &all, most_depths))
        };
        match passes.iter_mut().find(is_open) {
            Some(pass) => {
                pass.sinks.push(sink);
                pass.divisors.append(&mut divisors);
            }
            None => passes.push(Pass {
                side,
                sinks: vec![sink],
                is_running: leaders[sink].is_some(),
                divisors: Vec::new(),
            }),
        }
    }
    passes.iter().all(|pass| fits(cluster, pass.side, &pass.sinks, most_depths)).then_some(passes)
}

/// For each op of the region, the sinks that it is or that must come before it.
fn sinks_behind(context: &Context, cluster: &Cluster) -> Vec<Sinks> {
    let (mut behind, mut ordered) = (vec![0; context.flow.ops.len()], 0);
    for (number, sink) in cluster.sinks.iter().enumerate() {
        behind[if let SinkKind::Store { user } = sink.kind { user } else { sink.position }] |= 1 << number;
    }
    for (position, op) in context.flow.ops.iter().enumerate() {
        let mut own = behind[position];
        each_use(op, &mut |value| own |= context.flow.definition(value).map_or(0, |at| behind[at]));
        if is_ordered(op) {
            ordered |= own;
            own = ordered;
        }
        behind[position] = own;
    }
    behind
}

fn depth_of(cluster: &Cluster, sink: usize) -> usize {
    match &cluster.sinks[sink].kind {
        SinkKind::Product { lines, .. } => lines.depth.next_multiple_of(PADDED),
        SinkKind::Reduction(_) | SinkKind::Store { .. } => 0,
    }
}

/// The numbers of the scores that some sinks use.
pub(super) fn scores_of(cluster: &Cluster, sinks: &[usize]) -> Vec<usize> {
    let used = sinks.iter().fold(0, |used, &sink| used | cluster.formulas[cluster.sinks[sink].term].scores);
    (0..cluster.scores.len()).filter(|score| used & 1 << score != 0).collect()
}

fn fits(cluster: &Cluster, side: Side, sinks: &[usize], most_depths: usize) -> bool {
    let (own, scores) = (usize::from(side == Side::Walked), scores_of(cluster, sinks));
    let mut walked: Vec<&Lines> = scores.iter().map(|&score| &cluster.scores[score][1 - own]).collect();
    for &sink in sinks {
        if let SinkKind::Product { lines, .. } = &cluster.sinks[sink].kind
            && !walked.contains(&lines)
        {
            walked.push(lines);
        }
    }
    let all = scores.iter().map(|&score| &cluster.scores[score][own]).chain(walked.repeat(2));
    let depths: usize = all.map(|lines| lines.parts() * lines.depth.next_multiple_of(PADDED)).sum();
    depths <= most_depths
        && sinks.iter().map(|&sink| depth_of(cluster, sink)).sum::<usize>() <= Pairs::MOST_SUMS
}

/// The maximum that a sink's terms decay from, if the sink could be made along with it.
fn followed(cluster: &Cluster, sink: usize, leaders: &[Option<usize>]) -> Option<usize> {
    let (formulas, own) = (&cluster.formulas, &cluster.sinks[sink]);
    if !matches!(own.kind, SinkKind::Product { .. }) {
        return cluster.normaliser_of(sink);
    }
    let term = formulas.unconverted(own.term);
    let (term, sum) =
        cluster.ratios.get(&term).map_or((term, None), |&(dividend, _, sum)| (dividend, Some(sum)));
    let maximum = *cluster.decays.get(&formulas.unconverted(term))?;
    (cluster.sinks[maximum].side == own.side && sum.is_none_or(|sum| leaders[sum] == Some(maximum)))
        .then_some(maximum)
}

/// A sink's total so far.
pub(super) fn total(cluster: &mut Cluster, sink: usize) -> FormulaId {
    let axes = cluster.space.side(Side::Batch) | cluster.space.side(cluster.sinks[sink].side);
    cluster.formulas.add_along(Formula::Total(sink), F32, axes)
}

/// A term that [follows](followed) a maximum, from the maximum so far and without its divisor.
fn running(
    cluster: &mut Cluster,
    term: FormulaId,
    maximum: usize,
    divide: &mut dyn FnMut(FormulaId),
) -> FormulaId {
    let inner = cluster.formulas.unconverted(term);
    let changed = if let Some(&(dividend, divisor, sum)) = cluster.ratios.get(&inner) {
        let sum = total(cluster, sum);
        divide(cluster.formulas.converted_alike(divisor, sum));
        running(cluster, dividend, maximum, divide)
    } else {
        let (most, formulas) = (total(cluster, maximum), &mut cluster.formulas);
        let (difference, element) = (formulas[inner].formula.operands()[0], formulas[inner].element);
        // Until a row has a finite score, its terms are zero.
        let (is_empty, zero) = (formulas.equals(most, f64::NEG_INFINITY), formulas.number(0.0, F32));
        let shift = formulas.apply(OpKind::Select, &[is_empty, zero, most], F32);
        let (x, shift) = (formulas[difference].formula.operands()[0], formulas.convert(shift, element));
        let difference = formulas.binary(BinaryOp::Subtract, x, shift);
        formulas.add(Formula::Decay(difference), element)
    };
    cluster.formulas.converted_alike(term, changed)
}
