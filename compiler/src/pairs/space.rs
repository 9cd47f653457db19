//! The axes that count a cluster's pairs. The place of a pair in an array is its row-major position there.

use std::cell::Cell;

use ferrule_stablehlo::{Dimensions, Op, OpKind, ValueId};

use super::{Context, Side};
use crate::kernel::{Affine, Term};

/// The number of the axis along a matrix's lines.
pub(super) const DEPTH: usize = 63;

/// A bit for each axis.
pub(super) type Axes = u64;

pub(super) struct Space {
    /// The side is that of a pass which owns the seed's rows.
    pub axes: Vec<(usize, Side)>,
    /// An axis that some array divides, and the extent of its inner part.
    wish: Cell<Option<(usize, usize)>>,
}

impl Side {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Batch => Self::Batch,
            Self::Own => Self::Walked,
            Self::Walked => Self::Own,
        }
    }
}

/// The axes of a place, and the stride of each.
pub(super) fn strides(place: &Affine) -> impl Iterator<Item = (usize, usize)> {
    place.terms.iter().filter_map(|&(term, stride)| match term {
        Term::Axis(axis) => Some((axis as usize, stride as usize)),
        Term::Node(_) => None,
    })
}

pub(super) fn axes_of(place: &Affine) -> Axes {
    strides(place).fold(0, |axes, (axis, _)| axes | 1 << axis)
}

pub(super) fn flatten(index: &[Affine], shape: &[usize]) -> Affine {
    let mut place = Affine::default();
    for (position, &size) in index.iter().zip(shape).filter(|(_, size)| **size > 1) {
        place = place.scaled(size as i64, 0);
        place.add_scaled(position, 1);
    }
    place
}

impl Space {
    pub fn new(axes: Vec<(usize, Side)>) -> Self {
        Self { axes, wish: Cell::new(None) }
    }

    /// The same pairs with one more axis, if an [index](Self::index) has failed for want of it.
    pub fn finer(&self) -> Option<Self> {
        let (axis, inner) = self.wish.get()?;
        let (mut axes, (extent, side)) = (self.axes.clone(), self.axes[axis]);
        axes.splice(axis..=axis, [(extent / inner, side), (inner, side)]);
        Some(Self::new(axes))
    }

    pub fn side(&self, side: Side) -> Axes {
        (0..self.axes.len()).filter(|&axis| self.axes[axis].1 == side).map(|axis| 1 << axis).sum()
    }

    /// Some axes, outermost first.
    pub fn list(&self, axes: Axes) -> Dimensions {
        (0..self.axes.len()).filter(|axis| axes & 1 << axis != 0).collect()
    }

    pub fn shape(&self, axes: &[usize]) -> Dimensions {
        axes.iter().map(|&axis| self.axes[axis].0).collect()
    }

    pub fn extent(&self, side: Side) -> usize {
        self.shape(&self.list(self.side(side))).iter().product()
    }

    /// The place in an array whose dimensions are these axes.
    pub fn dense(&self, axes: &[usize]) -> Affine {
        flatten(&axes.iter().map(|&axis| Affine::axis(axis)).collect::<Vec<_>>(), &self.shape(axes))
    }

    /// The position of a place along each dimension, unless an axis crosses several. `depth` is the extent of [`DEPTH`].
    pub fn index(&self, place: &Affine, shape: &[usize], depth: usize) -> Option<Vec<Affine>> {
        let (mut index, mut unit) = (vec![Affine::default(); shape.len()], 1);
        for (position, &size) in index.iter_mut().zip(shape).rev() {
            let mut last = place.constant as usize / unit % size;
            position.constant = last as i64;
            for (axis, stride) in strides(place).filter(|(_, stride)| (unit..unit * size).contains(stride)) {
                let (extent, step) = (if axis == DEPTH { depth } else { self.axes[axis].0 }, stride / unit);
                let inner = size / step;
                if axis != DEPTH
                    && stride * inner == unit * size
                    && 1 < inner
                    && inner < extent
                    && extent.is_multiple_of(inner)
                {
                    self.wish.set(self.wish.get().or(Some((axis, inner))));
                }
                last += step * (extent - 1);
                (stride.is_multiple_of(unit) && last < size).then_some(())?;
                position.add_term(Term::Axis(axis as u32), step as i64);
            }
            unit *= size;
        }
        Some(index)
    }

    /// Where a view finds the element at a place of its result.
    pub fn in_operand(
        &self,
        context: &Context,
        op: &Op,
        place: &Affine,
        depth: usize,
    ) -> Option<(ValueId, Affine)> {
        let index = || self.index(place, context.shape(op.results[0]), depth);
        let source: Vec<Affine> = match &op.kind {
            OpKind::Reshape => return Some((op.operands[0], place.clone())),
            OpKind::Transpose { permutation } => {
                let mut moved: Vec<_> = permutation.iter().zip(index()?).collect();
                moved.sort_by_key(|&(&from, _)| from);
                moved.into_iter().map(|(_, position)| position).collect()
            }
            OpKind::BroadcastInDim { dimensions } => {
                let index = index()?;
                dimensions.iter().map(|&at| index[at].clone()).collect()
            }
            OpKind::Slice(slice) if slice.strides.iter().all(|&stride| stride == 1) => index()?
                .iter()
                .zip(&slice.start_indices)
                .map(|(at, &start)| at.scaled(1, start as i64))
                .collect(),
            _ => return None,
        };
        Some((op.operands[0], flatten(&source, context.shape(op.operands[0]))))
    }

    /// Where a [step](Context::is_step) puts what it makes of the element at a place of its operand.
    pub fn in_result(&self, context: &Context, op: &Op, place: &Affine, depth: usize) -> Option<Affine> {
        let (index, shape) =
            (|| self.index(place, context.shape(op.operands[0]), depth), context.shape(op.results[0]));
        let mut moved = vec![Affine::default(); shape.len()];
        match &op.kind {
            OpKind::Transpose { permutation } => {
                let index = index()?;
                moved
                    .iter_mut()
                    .zip(permutation)
                    .for_each(|(position, &from)| *position = index[from].clone());
            }
            OpKind::BroadcastInDim { dimensions } => {
                dimensions.iter().zip(index()?).for_each(|(&at, position)| moved[at] = position)
            }
            _ => return Some(place.clone()),
        }
        Some(flatten(&moved, shape))
    }
}
