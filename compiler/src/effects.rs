//! Which ops must run even when nothing uses their results.
//!
//! No pass reorders such ops, so the tokens between them carry nothing and become constants.

use ferrule_stablehlo::{Intrinsic, Op, OpKind};

use crate::classify::is_foreign;

/// Whether the op itself, apart from its regions, does more than compute its results.
pub(crate) fn has_effect(kind: &OpKind) -> bool {
    match kind {
        OpKind::Send { .. } | OpKind::Recv { .. } | OpKind::Rng(_) | OpKind::Intrinsic(Intrinsic::Seed) => {
            true
        }
        OpKind::CustomCall(call) => call.has_side_effect,
        _ => false,
    }
}

/// Whether more than the users of its results may see an op run, so that it keeps its order and is never repeated.
pub(crate) fn is_observable(kind: &OpKind) -> bool {
    has_effect(kind)
        || matches!(kind, OpKind::Collective(_))
        || matches!(kind, OpKind::CustomCall(call) if is_foreign(call))
}

/// Whether the op, or any op in its regions, has an effect.
pub(crate) fn contains_effect(op: &Op) -> bool {
    has_effect(&op.kind) || op.regions.iter().flat_map(|region| &region.ops).any(contains_effect)
}
