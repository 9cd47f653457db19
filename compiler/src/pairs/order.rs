//! Puts new ops into a region, where they may need later ops and serve earlier ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrule_stablehlo::{Op, Region};
use rustc_hash::FxHashSet;

use crate::effects::is_observable;
use crate::restructure::Dataflow;
use crate::simplify::each_use;

/// Whether an op keeps its order among others of which this holds.
pub(super) fn is_ordered(op: &Op) -> bool {
    is_observable(&op.kind) || op.regions.iter().flat_map(|region| &region.ops).any(is_ordered)
}

/// Has `ops` define some values anew. They come where the first of those did, and each op waits until it can run.
pub(super) fn replace(region: &mut Region, ops: Vec<Op>) {
    let defined: FxHashSet<_> = ops.iter().flat_map(|op| &op.results).copied().collect();
    let is_replaced = |op: &Op| op.results.iter().any(|result| defined.contains(result));
    let first = region.ops.iter().position(is_replaced).unwrap_or(0);
    region.ops.retain(|op| !is_replaced(op));
    region.ops.splice(first..first, ops);

    let (flow, count) = (Dataflow::new(region), region.ops.len());
    let (mut missing, mut followers, mut last_ordered) = (vec![0; count], vec![Vec::new(); count], None);
    for (position, op) in region.ops.iter().enumerate() {
        let mut follow = |earlier: Option<usize>| {
            if let Some(earlier) = earlier {
                followers[earlier].push(position);
                missing[position] += 1;
            }
        };
        each_use(op, &mut |value| follow(flow.definition(value)));
        if is_ordered(op) {
            follow(last_ordered.replace(position));
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..count).filter(|&position| missing[position] == 0).map(Reverse).collect();
    let mut ops: Vec<_> = region.ops.drain(..).map(Some).collect();
    while let Some(Reverse(position)) = ready.pop() {
        region.ops.extend(ops[position].take());
        for &follower in &followers[position] {
            missing[follower] -= 1;
            ready.extend((missing[follower] == 0).then_some(Reverse(follower)));
        }
    }
    assert_eq!(region.ops.len(), count, "passes over pairs need each other");
}
