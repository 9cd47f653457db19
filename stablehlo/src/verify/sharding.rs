//! Meshes, shardings and manual computations.

use rustc_hash::FxHashSet;

use super::{Check, DimensionSet, Types, require};
use crate::*;

pub(crate) fn check_mesh(mesh: &Mesh) -> Result<()> {
    let count = mesh.axes.iter().fold(1usize, |count, (_, size)| count.saturating_mul(*size));
    if mesh.axes.len() > MAX_RANK
        || count > MAX_DEVICES
        || mesh.device_ids.iter().any(|&id| id >= MAX_DEVICES)
    {
        return Err(Error::too_large(format!("a mesh may have {MAX_RANK} axes and {MAX_DEVICES} devices")));
    }
    require!(count > 0, "an axis of the mesh has size 0");
    let names: FxHashSet<_> = mesh.axes.iter().map(|(name, _)| name).collect();
    require!(names.len() == mesh.axes.len(), "two axes of the mesh have one name");
    let distinct = mesh.device_ids.iter().collect::<FxHashSet<_>>().len();
    require!(
        mesh.device_ids.is_empty() || (mesh.device_ids.len() == count && distinct == count),
        "the mesh needs {count} distinct devices"
    );
    Ok(())
}

/// Checks that these are factors of the mesh's axes, and that no two overlap.
pub(crate) fn check_axes<'a>(mesh: &Mesh, axes: impl Iterator<Item = &'a MeshAxis>) -> Result<()> {
    let mut axes: smallvec::SmallVec<[&MeshAxis; 8]> = axes.collect();
    for axis in &axes {
        let Some((name, size)) = mesh.axes.get(axis.axis) else {
            return Err(Error::invalid(format!("the mesh has no axis {}", axis.axis)));
        };
        let is_factor = size.checked_rem(axis.pre_size.saturating_mul(axis.size)) == Some(0);
        require!(
            is_factor && (axis.size > 1 || *size == 1),
            "({}){} is no part of axis {name:?}",
            axis.pre_size,
            axis.size
        );
    }
    axes.sort_unstable();
    for pair in axes.windows(2).filter(|pair| pair[0].axis == pair[1].axis) {
        let is_apart = pair[0] != pair[1] && pair[1].pre_size % (pair[0].pre_size * pair[0].size) == 0;
        require!(is_apart, "the axis {:?} is used twice", mesh.axes[pair[0].axis].0);
    }
    Ok(())
}

pub(super) fn check_sharding(module: &Module, sharding: &Sharding, ty: &Type) -> Result<()> {
    require!(sharding.mesh < module.meshes.len(), "there is no mesh {}", sharding.mesh);
    require!(
        sharding.dimensions.len() == ty.rank(),
        "the sharding of {ty} must have {} dimensions",
        ty.rank()
    );
    let splitting = sharding.dimensions.iter().flat_map(|dimension| &dimension.axes);
    check_axes(
        &module.meshes[sharding.mesh],
        splitting.chain(&sharding.replicated).chain(&sharding.unreduced),
    )
}

impl Check<'_> {
    pub(super) fn sharding_constraint(&self, sharding: &Sharding) -> Result<()> {
        let [operand] = self.operands()?;
        check_sharding(self.module, sharding, operand)?;
        self.result_is(operand)
    }

    pub(super) fn manual_computation(&self, manual: &ManualComputation) -> Result<()> {
        let axes = manual.mesh(&self.module.meshes).map_or(&[][..], |mesh| &mesh.axes);
        let manual_axes = DimensionSet::new("`manual_axes`", &[&manual.manual_axes], axes.len())?;
        let local_type = |(global, sharding): (&Type, &Sharding)| {
            check_sharding(self.module, sharding, global)?;
            let own_axes = &self.module.meshes[sharding.mesh].axes[..];
            let is_same = std::ptr::eq(own_axes, axes) || own_axes.is_empty() || own_axes == axes;
            require!(is_same, "all shardings must have one mesh");
            let mut local = global.clone();
            for (size, dimension) in local.shape.iter_mut().zip(&sharding.dimensions) {
                let splitting = dimension.axes.iter().filter(|axis| manual_axes.contains(axis.axis));
                let parts: usize = splitting.map(|axis| axis.size).product();
                require!(*size % parts == 0, "a size of {size} does not split {parts} ways");
                *size /= parts;
            }
            Ok(local)
        };
        let local_types = |values: &[ValueId], shardings: &[Sharding]| {
            require!(values.len() == shardings.len(), "each operand and each result needs one sharding");
            self.types(values).into_iter().zip(shardings).map(local_type).collect::<Result<Vec<_>>>()
        };
        let parameters = local_types(&self.op.operands, &manual.in_shardings)?;
        let results = local_types(&self.op.results, &manual.out_shardings)?;
        self.region_is(0, "body", &parameters.iter().collect::<Types>(), &results.iter().collect::<Types>())
    }
}
