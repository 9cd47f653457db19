//! The ops that communicate, with other devices or with the host.
//!
//! How many devices there are is not part of a module, so whoever runs it must still check the groups
//! against that number.

use rustc_hash::FxHashSet;

use super::{Check, check_dimension, require};
use crate::*;

/// Whether a collective has a region.
pub(super) fn reduces(kind: CollectiveKind) -> bool {
    matches!(
        kind,
        CollectiveKind::AllReduce | CollectiveKind::ReduceScatter { .. } | CollectiveKind::Reduce { .. }
    )
}

fn is_token(ty: &&Type) -> bool {
    ty.element == ElementType::Token
}

fn check_devices<'a>(devices: impl Iterator<Item = &'a usize>) -> Result<()> {
    let mut seen = FxHashSet::default();
    for &device in devices {
        if device >= MAX_DEVICES {
            return Err(Error::too_large(format!("device {device} is past the limit of {MAX_DEVICES}")));
        }
        require!(seen.insert(device), "device {device} is given twice");
    }
    Ok(())
}

fn check_groups(collective: &Collective) -> Result<()> {
    let groups = &collective.groups;
    if collective.kind == CollectiveKind::Permute {
        require!(groups.iter().all(|pair| pair.len() == 2), "`source_target_pairs` must be pairs");
        return (0..2).try_for_each(|end| check_devices(groups.iter().map(|pair| &pair[end])));
    }
    require!(groups.iter().all(|group| !group.is_empty()), "a group is empty");
    require!(!collective.use_global_device_ids || !groups.is_empty(), "`use_global_device_ids` needs groups");
    check_devices(groups.iter().flatten())
}

/// Checks that `whole` is `part` from each member of a group, joined along a dimension.
fn check_joined(collective: &Collective, dimension: usize, part: &Type, whole: &Type) -> Result<()> {
    check_dimension(dimension, part)?;
    check_dimension(dimension, whole)?;
    let members = collective.groups.first().map_or(1, Vec::len);
    let mut shape = part.shape.clone();
    shape[dimension] = shape[dimension].saturating_mul(members);
    // Groups of replicas may span all partitions, and no group at all means every device.
    if collective.groups.is_empty() || (collective.channel > 0 && !collective.use_global_device_ids) {
        shape[dimension] *= whole.shape[dimension].checked_div(shape[dimension]).unwrap_or(1).max(1);
    }
    require!(whole.shape == shape, "{part} from each member of a group makes the shape {shape:?}");
    Ok(())
}

impl Check<'_> {
    pub(super) fn collective(&self, collective: &Collective) -> Result<()> {
        use CollectiveKind::*;
        check_groups(collective)?;
        let (mut operands, results) = (self.operand_types(), self.types(&self.op.results));
        if matches!(collective.kind, DynamicBroadcast | Reduce { has_dynamic_root: true }) {
            let roots = operands.pop();
            let expected = Type::new(ElementType::I32, &[operands.len()]);
            require!(roots == Some(&expected), "the last operand, the roots, must be a {expected}");
        }
        require!(
            !operands.is_empty() && operands.len() == results.len(),
            "the op has one result for each operand"
        );
        let members = collective.groups.first().map_or(0, Vec::len);
        if matches!(collective.kind, AllGather { .. } | ReduceScatter { .. } | AllToAll { .. }) {
            require!(
                collective.groups.iter().all(|group| group.len() == members),
                "all groups must have one size"
            );
        }
        for (operand, result) in operands.into_iter().zip(results) {
            let element =
                if reduces(collective.kind) { self.reducer(0, &[&[operand]])?[0] } else { operand.element };
            require!(result.element == element, "the result's elements must be of type {element}");
            let mut shape = operand.shape.clone();
            match collective.kind {
                AllGather { dimension } => check_joined(collective, dimension, operand, result)?,
                ReduceScatter { dimension } => check_joined(collective, dimension, result, operand)?,
                AllToAll { split_dimension, concat_dimension } => {
                    check_dimension(split_dimension.max(concat_dimension), operand)?;
                    let size = shape[split_dimension];
                    require!(
                        members > 0 && size % members == 0,
                        "a size of {size} does not split {members} ways"
                    );
                    shape[split_dimension] /= members;
                    shape[concat_dimension] = shape[concat_dimension].saturating_mul(members);
                    require!(result.shape == shape, "the result must have the shape {shape:?}");
                }
                AllReduce | Permute | Broadcast | DynamicBroadcast | Reduce { .. } => {
                    require!(result.shape == shape, "the result must have the operand's shape");
                }
            }
        }
        Ok(())
    }

    pub(super) fn after_all(&self) -> Result<()> {
        require!(self.operand_types().iter().all(is_token), "the operands must be tokens");
        self.result_has(ElementType::Token, &[])
    }

    pub(super) fn send(&self) -> Result<()> {
        check_ends_with_token("operands", &self.operand_types())?;
        self.result_has(ElementType::Token, &[])
    }

    pub(super) fn recv(&self) -> Result<()> {
        require!(self.operands::<1>()?.iter().all(is_token), "the operand must be a token");
        check_ends_with_token("results", &self.types(&self.op.results))
    }
}

fn check_ends_with_token(what: &str, types: &[&Type]) -> Result<()> {
    let first_token = types.iter().position(is_token);
    require!(
        first_token.is_some_and(|at| at + 1 == types.len()),
        "the {what} must be tensors and then a token"
    );
    Ok(())
}
