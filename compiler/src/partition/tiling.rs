//! How one value is spread over the partitions.

use ferrule_stablehlo::{BinaryOp, Type};

use super::grid::{Axes, Axis, Grid};

/// Each dimension is cut into equal tiles. All axes of a tiling are independent of each other, and of those
/// that the manual computations around the value handle themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    /// The axes that cut each dimension.
    pub dimensions: Vec<Axes>,
    /// The axes along which partitions hold parts that `reduction` has yet to combine.
    pub unreduced: Axes,
    pub reduction: BinaryOp,
}

impl Tiling {
    /// Every partition has all of the value.
    pub fn whole(rank: usize) -> Self {
        Self { dimensions: vec![Axes::new(); rank], unreduced: Axes::new(), reduction: BinaryOp::Add }
    }

    /// The axes of all dimensions, and then the unreduced ones.
    pub fn axes(&self) -> Axes {
        self.dimensions.iter().flatten().chain(&self.unreduced).copied().collect()
    }

    /// The type of one tile.
    pub fn tile(&self, grid: &Grid, whole: &Type) -> Type {
        let shape = whole.shape.iter().zip(&self.dimensions).map(|(size, axes)| size / grid.size(axes));
        Type { element: whole.element, shape: shape.collect() }
    }

    /// The same value, as a manual computation over these axes sees it.
    pub fn without(&self, manual: &[Axis]) -> Self {
        let keep = |axes: &Axes| axes.iter().copied().filter(|axis| !manual.contains(axis)).collect();
        let dimensions = self.dimensions.iter().map(keep).collect();
        Self { dimensions, unreduced: keep(&self.unreduced), reduction: self.reduction }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.dimensions == other.dimensions
            && self.unreduced == other.unreduced
            && (self.unreduced.is_empty() || self.reduction == other.reduction)
    }
}
