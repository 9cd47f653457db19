//! Removes ops that nothing needs, and moves updates behind the last readers of what they overwrite.

use ferrule_stablehlo::{Op, OpKind, Region, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::effects::contains_effect;

pub(crate) fn prune(body: &mut Region, value_count: usize) {
    prune_region(body, &mut vec![false; value_count]);
}

/// The same for a small region, at a cost that does not grow with the function around it.
pub(super) fn prune_scalars(region: &mut Region) {
    let mut live: FxHashSet<ValueId> = region.results.iter().copied().collect();
    retain_backwards(&mut region.ops, |op| {
        let needed = op.results.iter().any(|result| live.contains(result)) || contains_effect(op);
        if needed {
            each_use(op, &mut |value| _ = live.insert(value));
        }
        needed
    });
}

fn retain_backwards(ops: &mut Vec<Op>, mut keep: impl FnMut(&mut Op) -> bool) {
    let mut kept: Vec<bool> = ops.iter_mut().rev().map(&mut keep).collect();
    ops.retain(|_| kept.pop() == Some(true));
}

fn prune_region(region: &mut Region, live: &mut [bool]) {
    region.results.iter().for_each(|result| live[result.index()] = true);
    retain_backwards(&mut region.ops, |op| {
        if !op.results.iter().any(|result| live[result.index()]) && !contains_effect(op) {
            return false;
        }
        if op.kind == OpKind::Case {
            for branch in &mut op.regions {
                let mut results = op.results.iter();
                branch.results.retain(|_| results.next().is_some_and(|result| live[result.index()]));
            }
            op.results.retain(|result| live[result.index()]);
        }
        op.operands.iter().for_each(|operand| live[operand.index()] = true);
        op.regions.iter_mut().for_each(|region| prune_region(region, live));
        true
    });
    delay_updates(region);
}

/// Calls `visit` on the operands of an op, and on all that its regions use.
pub(super) fn each_use(op: &Op, visit: &mut impl FnMut(ValueId)) {
    op.operands.iter().copied().for_each(&mut *visit);
    for region in &op.regions {
        region.ops.iter().for_each(|inner| each_use(inner, visit));
        region.results.iter().copied().for_each(&mut *visit);
    }
}

/// An update is done in place only if nothing reads the old array afterwards, so it waits for those readers
/// until its own result is needed.
fn delay_updates(region: &mut Region) {
    let is_update = |op: &Op| matches!(op.kind, OpKind::DynamicUpdateSlice | OpKind::Scatter(_));
    if !region.ops.iter().any(is_update) {
        return;
    }
    let mut first_use = FxHashMap::default();
    let mut last_use = FxHashMap::default();
    for (position, op) in region.ops.iter().enumerate() {
        each_use(op, &mut |value| {
            first_use.entry(value).or_insert(position);
            last_use.insert(value, position);
        });
    }
    let mut position = 0;
    // Even keys are the ops that stay; an odd key lies just behind one of them.
    let mut keyed: Vec<(usize, Op)> = (region.ops.drain(..))
        .map(|op| {
            let mut key = 2 * position;
            if is_update(&op) && last_use[&op.operands[0]] > position {
                let needed = op.results.iter().filter_map(|result| first_use.get(result)).min();
                key = (2 * last_use[&op.operands[0]] + 1).min(needed.map_or(usize::MAX, |at| 2 * at - 1));
            }
            position += 1;
            (key, op)
        })
        .collect();
    keyed.sort_by_key(|(key, _)| *key);
    region.ops = keyed.into_iter().map(|(_, op)| op).collect();
}
