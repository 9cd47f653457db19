//! Finds the carries that a loop's body passes on as they are, even through calls, loops and branches. JAX writes
//! such loops where the body only reads a ref.

use ferrule_stablehlo::{Module, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;

/// Calls and control flow are followed so deep.
const DEPTH: usize = 8;

/// For each result of a region, the position of the parameter that it is, if any.
pub(super) fn passed_on(module: &Module, region: &Region) -> Vec<Option<usize>> {
    of_closed(module, region, DEPTH)
}

fn of_closed(module: &Module, region: &Region, depth: usize) -> Vec<Option<usize>> {
    trace(module, region, &mut region.parameters.iter().copied().zip(0..).collect(), depth)
}

fn trace(
    module: &Module,
    region: &Region,
    origins: &mut FxHashMap<ValueId, usize>,
    depth: usize,
) -> Vec<Option<usize>> {
    for op in region.ops.iter().filter(|_| depth > 0) {
        let given: Vec<_> = match op.kind {
            OpKind::Call(_) | OpKind::While => {
                op.operands.iter().map(|it| origins.get(it).copied()).collect()
            }
            _ => Vec::new(),
        };
        let found: Vec<_> = match op.kind {
            OpKind::Case => {
                let branches = op.regions.iter().map(|branch| trace(module, branch, origins, depth - 1));
                let agreed = |all: Vec<Option<usize>>, more: Vec<Option<usize>>| {
                    all.into_iter()
                        .zip(more)
                        .map(|(origin, other)| origin.filter(|_| origin == other))
                        .collect()
                };
                branches.reduce(agreed).unwrap_or_default()
            }
            _ if given.iter().all(Option::is_none) => continue,
            OpKind::Call(callee) => of_closed(module, &module.function(callee).body, depth - 1)
                .into_iter()
                .map(|from| given[from?])
                .collect(),
            _ => {
                let carries = of_closed(module, &op.regions[1], depth - 1).into_iter().enumerate();
                carries.map(|(at, from)| given[at].filter(|_| from == Some(at))).collect()
            }
        };
        origins.extend(op.results.iter().zip(found).filter_map(|(&result, origin)| Some((result, origin?))));
    }
    region.results.iter().map(|result| origins.get(result).copied()).collect()
}
