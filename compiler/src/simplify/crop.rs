//! A window that has only what was padded, or only what was just written, is read from there. Pallas pads an array around
//! each masked load and store.

use ferrule_stablehlo::{Dimensions, OpKind, Type, ValueId};

use super::Graph;

fn is_dense(interior: &[usize]) -> bool {
    interior.iter().all(|&gap| gap == 0)
}

impl Graph<'_> {
    /// The result of a slice or a pad that only takes a window of `x`, if that has a nearer source.
    pub(super) fn cropped(&mut self, kind: &OpKind, x: ValueId, ty: &Type) -> Option<ValueId> {
        let starts: Vec<i64> = match kind {
            OpKind::Slice(slice) if slice.strides.iter().all(|&stride| stride == 1) => {
                slice.start_indices.iter().map(|&start| start as i64).collect()
            }
            OpKind::Pad(pad) if is_dense(&pad.interior) => {
                pad.low.iter().map(|low| low.saturating_neg()).collect()
            }
            _ => return None,
        };
        let nearer = self.nearer_window(x, &starts, ty);
        nearer.or_else(|| starts.iter().all(|&start| start == 0).then(|| self.without_padding(x, ty))?)
    }

    fn nearer_window(&mut self, x: ValueId, starts: &[i64], ty: &Type) -> Option<ValueId> {
        let op = self.definition(x)?;
        let (source, corner): (_, Vec<i64>) = match &op.kind {
            OpKind::Pad(pad)
                if is_dense(&pad.interior) && pad.low.iter().chain(&pad.high).all(|&it| it >= 0) =>
            {
                (op.operands[0], pad.low.to_vec())
            }
            OpKind::DynamicUpdateSlice => {
                let corner = self.constant_starts(
                    &op.operands[2..],
                    &self.ty(x).shape,
                    &self.ty(op.operands[1]).shape,
                )?;
                (op.operands[1], corner.iter().map(|&start| start as i64).collect())
            }
            _ => return None,
        };
        let within = |at: usize| {
            let start = usize::try_from(starts[at].checked_sub(corner[at])?).ok()?;
            (start.checked_add(ty.shape[at])? <= self.ty(source).shape[at]).then_some(start)
        };
        let starts: Dimensions = (0..ty.rank()).map(within).collect::<Option<_>>()?;
        Some(self.slice(source, &starts, &ty.shape))
    }
}
