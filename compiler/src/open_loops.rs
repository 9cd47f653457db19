//! Finds loops whose number of steps depends on the data.

use ferrule_stablehlo::{Literal, Module, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;

use crate::counter::Counter;

/// Whether a simplified module has a loop that is not counted.
pub fn has_open_loop(simplified: &Module) -> bool {
    search(&simplified.main().body, &mut FxHashMap::default())
}

fn search<'a>(region: &'a Region, constants: &mut FxHashMap<ValueId, &'a Literal>) -> bool {
    region.ops.iter().any(|op| {
        let is_open = match &op.kind {
            OpKind::Constant(literal) => {
                constants.insert(op.results[0], literal);
                false
            }
            OpKind::While => {
                let literal = |value| constants.get(&value).copied();
                Counter::find(&op.operands, &op.regions[0], &op.regions[1], &literal).is_none()
            }
            _ => false,
        };
        is_open || op.regions.iter().any(|region| search(region, constants))
    })
}
