//! Changes to a simplified function that need to know every use of a value, and concern its large arrays.
//!
//! [`forward`] answers a few reads of an update without making it. [`pick`] computes only the rows that are taken from
//! a product or a reduction. [`batch`] divides a loop over a batch into tasks. [`tile`](crate::tile) runs groups of ops
//! tile by tile. [`order`] lets updates be done in place. All copy ops as they are, so that a copy rounds
//! as its original would.

mod batch;
mod cut;
mod delay;
mod forward;
mod one_hot;
mod order;
mod pick;

use ferrule_stablehlo::{Function, Op, OpKind, Region, Result, ValueId, Values};

pub(crate) use batch::IndependentLoops;
pub(crate) use cut::{Cut, Dataflow};

use crate::Target;
use crate::simplify::{Graph, Scope, prune};
use crate::tile::{Nest, tile};

pub(crate) fn restructure(
    function: &mut Function,
    target: &dyn Target,
) -> Result<(IndependentLoops, Vec<Nest>)> {
    edit(function, |function, region| forward::forward_updates(function, region, target))?;
    if target.takes_rows() {
        edit(function, |function, region| one_hot::select_in_rows(function, region, target))?;
    }
    edit(function, |function, region| pick::pick_rows_first(function, region, target))?;
    let mut independent = batch::divide_loops(function, target)?;
    let nests = tile(function, target, &mut independent)?;
    edit(function, |function, region| {
        if target.takes_rows() {
            delay::delay_small_work(function, region);
        }
        order::order_updates(function, region);
        Ok(())
    })?;
    Ok((independent, nests))
}

/// Lets `change` work on each region that holds arrays, and removes what it leaves unused.
fn edit(
    function: &mut Function,
    mut change: impl FnMut(&mut Function, &mut Region) -> Result<()>,
) -> Result<()> {
    fn walk(region: &mut Region, change: &mut impl FnMut(&mut Region) -> Result<()>) -> Result<()> {
        let controls = region.ops.iter_mut().filter(|op| matches!(op.kind, OpKind::While | OpKind::Case));
        controls.flat_map(|op| &mut op.regions).try_for_each(|inner| walk(inner, change))?;
        change(region)
    }
    let (mut body, value_count) = (std::mem::take(&mut function.body), function.types.len());
    walk(&mut body, &mut |region| change(function, region))?;
    if function.types.len() > value_count {
        prune(&mut body, function.types.len());
    }
    function.body = body;
    Ok(())
}

/// New ops for some place in a function, and the values that `build` gives.
pub(crate) fn fragment(
    function: &mut Function,
    target: &dyn Target,
    build: impl FnOnce(&mut Graph) -> Result<Values>,
) -> Result<Region> {
    let mut graph = Graph::new(target, std::mem::take(&mut function.types));
    let region = graph.region(Scope::Branch, &[], |graph, _| Ok(build(graph)?.into_vec()));
    function.types = graph.into_types();
    region
}

/// An op that defines `name` as `value`, at no cost.
pub(crate) fn alias(name: ValueId, value: ValueId) -> Op {
    let (operands, results) = ([value][..].into(), [name][..].into());
    Op { kind: OpKind::Reshape, operands, results, regions: Vec::new(), location: None }
}

/// The ops that define `op`'s results as those that `build` gives.
fn replacement(
    function: &mut Function,
    target: &dyn Target,
    op: &Op,
    build: impl FnOnce(&mut Graph) -> Result<Values>,
) -> Result<Vec<Op>> {
    let Region { mut ops, results, .. } = fragment(function, target, |graph| {
        graph.location = op.location;
        build(graph)
    })?;
    match ops.last_mut() {
        Some(last) if last.results[..] == results => last.results.clone_from(&op.results),
        _ => ops.extend(op.results.iter().zip(results).map(|(&name, value)| alias(name, value))),
    }
    Ok(ops)
}

/// Puts lists of ops in the place of those at some rising positions.
fn splice(region: &mut Region, replacements: Vec<(usize, Vec<Op>)>) {
    if replacements.is_empty() {
        return;
    }
    let mut replacements = replacements.into_iter().peekable();
    for (position, op) in std::mem::take(&mut region.ops).into_iter().enumerate() {
        match replacements.next_if(|&(replaced, _)| replaced == position) {
            Some((_, ops)) => region.ops.extend(ops),
            None => region.ops.push(op),
        }
    }
}
