//! Small work on what comes out of large arrays waits until it is needed, or until the next call.
//!
//! A loss is written before its gradient, and both use the sums of the same rows. Fusion only moves work later, so
//! those sums can join the gradient's kernel only if the loss comes after that.

use ferrule_stablehlo::{Function, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashSet;

use super::cut::Dataflow;
use crate::classify::{is_elementwise, moves_elements};
use crate::fuse::{LARGE, SPARSE};
use crate::simplify::each_use;

pub(super) fn delay_small_work(function: &Function, region: &mut Region) {
    let flow = Dataflow::new(region);
    let (waits, mut start) = (waiting(function, &flow), 0);
    // The op ahead of which each one goes.
    let mut places = vec![usize::MAX; waits.len()];
    for (position, op) in flow.ops.iter().enumerate().filter(|&(position, _)| !waits[position]) {
        if !is_fused(function, op) {
            let earlier = &mut places[std::mem::replace(&mut start, position)..position];
            earlier.iter_mut().for_each(|place| *place = position.min(*place));
        }
        let mut pending = vec![position];
        while let Some(needed) = pending.pop() {
            if places[needed] == usize::MAX {
                places[needed] = position;
                each_use(&flow.ops[needed], &mut |value| pending.extend(flow.definition(value)));
            }
        }
    }
    let mut placed: Vec<_> = places.into_iter().zip(region.ops.drain(..)).collect();
    placed.sort_by_key(|&(place, _)| place);
    region.ops = placed.into_iter().map(|(_, op)| op).collect();
}

/// For each op, whether it is such work, or only leads to it.
fn waiting(function: &Function, flow: &Dataflow) -> Vec<bool> {
    let count = |value: &ValueId| function.ty(*value).element_count();
    let (mut small, mut waits) = (FxHashSet::default(), vec![false; flow.ops.len()]);
    for (op, waits) in flow.ops.iter().zip(&mut waits) {
        if !is_fused(function, op) {
            small = FxHashSet::default();
            continue;
        }
        let size = count(&op.results[0]);
        let shrinks =
            op.operands.first().is_some_and(|input| count(input) >= LARGE && count(input) / SPARSE >= size);
        *waits = op.operands.iter().any(|operand| small.contains(operand) && count(operand) >= size)
            || (shrinks && matches!(op.kind, OpKind::Gather(_)));
        if *waits || (shrinks && matches!(op.kind, OpKind::Reduce { .. })) {
            small.extend(op.results.iter().copied());
        }
    }
    for (position, op) in flow.ops.iter().enumerate().rev() {
        if is_fused(function, op) && op.regions.is_empty() {
            waits[position] |= flow.users(op.results[0]).iter().all(|&user| waits.get(user) == Some(&true));
        }
    }
    waits
}

fn is_fused(function: &Function, op: &Op) -> bool {
    use OpKind::*;
    matches!(op.kind, Constant(_) | Iota { .. } | Reduce { .. } | Concatenate { .. })
        || moves_elements(&op.kind)
        || op.results.first().is_some_and(|&result| is_elementwise(&op.kind, None, function.ty(result)))
}
