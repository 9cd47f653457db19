//! What an op needs of its operands to compute one tile of its result.

use ferrule_stablehlo::{Function, Intrinsic, Op, OpKind, WindowDimension};
use smallvec::SmallVec;

use super::window::{Interval, PerLoop, Window};
use crate::classify::{cumulative, is_elementwise};
use crate::restructure::Cut;

/// An op, for one tile. A loop that moves its operands but not its results gives partial results.
#[derive(Clone)]
pub(super) struct Piece {
    /// The op's position in its region.
    pub position: usize,
    pub operands: SmallVec<[Window; 2]>,
    /// That of each result.
    pub result: Window,
}

impl Piece {
    fn whole(function: &Function, op: &Op, position: usize) -> Self {
        let whole = |&value| Window::whole(&function.ty(value).shape);
        Self { position, operands: op.operands.iter().map(whole).collect(), result: whole(&op.results[0]) }
    }

    /// The piece that computes a window of the op's results.
    pub fn giving(
        function: &Function,
        op: &Op,
        position: usize,
        result: &Window,
        counts: &PerLoop,
    ) -> Option<Self> {
        let ty = function.ty(op.results[0]);
        if is_pointwise(function, op) {
            let operands = op.operands.iter().map(|_| result.clone()).collect();
            return Some(Self { position, operands, result: result.clone() });
        }
        let mut piece = Self { result: result.clone(), ..Self::whole(function, op, position) };
        if op.kind == OpKind::Reshape {
            piece.operands[0] = result.reshaped(&ty.shape, &function.ty(op.operands[0]).shape, counts)?;
            return Some(piece);
        }
        for (at, along) in result.iter().enumerate().filter(|(_, along)| along.moves()) {
            match neighbourhood(function, op, at, along) {
                Some((dimension, interval)) => {
                    let inputs = if op.regions.is_empty() { 1 } else { op.results.len() };
                    piece.operands[..inputs].iter_mut().for_each(|input| input[dimension] = interval)
                }
                None => piece.align(&Cut::through(function, op, op.results[0], at)?, *along),
            }
        }
        Some(piece)
    }

    /// The piece that consumes a window of one operand, and no more of it.
    pub fn taking(
        function: &Function,
        op: &Op,
        position: usize,
        (operand, window): (usize, &Window),
        counts: &PerLoop,
    ) -> Option<Self> {
        let mut piece = Self::whole(function, op, position);
        if op.kind == OpKind::Reshape {
            let [from, to] = [op.operands[0], op.results[0]].map(|value| &function.ty(value).shape);
            (piece.operands[0], piece.result) = (window.clone(), window.reshaped(from, to, counts)?);
            return Some(piece);
        }
        for (at, along) in window.iter().enumerate().filter(|(_, along)| along.moves()) {
            piece.align(&Cut::through(function, op, op.operands[operand], at)?, *along);
        }
        Some(piece)
    }

    /// Puts an interval on each dimension that a loop of the op runs along.
    pub fn align(&mut self, cut: &Cut, along: Interval) {
        let windows = self.operands.iter_mut().zip(&cut.operands).chain([(&mut self.result, &cut.result)]);
        windows.filter_map(|(window, at)| Some(&mut window[(*at)?])).for_each(|interval| *interval = along);
    }

    pub fn moves_with(&self, level: usize) -> bool {
        self.result.moves_with(level) || self.operands.iter().any(|operand| operand.moves_with(level))
    }

    /// Whether the tiles along a loop each give a part of one result.
    pub fn is_partial_along(&self, level: usize) -> bool {
        !self.result.moves_with(level) && self.moves_with(level)
    }
}

/// For an op that reads its input at shifted positions: the dimension and the interval behind one of the result.
fn neighbourhood(function: &Function, op: &Op, at: usize, along: &Interval) -> Option<(usize, Interval)> {
    let slide = |window: &WindowDimension| {
        along.behind(-window.padding_low, window.stride, (window.size - 1) * window.window_dilation + 1)
    };
    match &op.kind {
        OpKind::Slice(slice) => {
            let stride = slice.strides[at].min(function.ty(op.operands[0]).shape[at]);
            Some((at, along.behind(slice.start_indices[at] as i64, stride, 1)))
        }
        OpKind::Pad(pad) if pad.interior[at] == 0 => Some((at, along.behind(-pad.low[at], 1, 1))),
        // Only a running total still has padding.
        OpKind::ReduceWindow(window) if cumulative(window, &function.ty(op.operands[0]).shape).is_none() => {
            Some((at, slide(&window.dimensions[at])))
        }
        OpKind::Convolution(convolution) => {
            let windows = &convolution.window.dimensions;
            if convolution.batch_group_count > 1 || windows.iter().any(|window| window.base_dilation > 1) {
                return None;
            } else if at == convolution.output_batch_dimension {
                return Some((convolution.input_batch_dimension, *along));
            }
            let spatial = convolution.output_spatial_dimensions.iter().position(|&other| other == at)?;
            Some((convolution.input_spatial_dimensions[spatial], slide(&windows[spatial])))
        }
        _ => None,
    }
}

/// Whether each element of an op's result depends only on the operands' at the same position.
pub(super) fn is_pointwise(function: &Function, op: &Op) -> bool {
    let first = op.operands.first().map(|&operand| function.ty(operand));
    let is_lone_barrier = op.kind == OpKind::OptimizationBarrier && op.results.len() == 1;
    is_lone_barrier || is_elementwise(&op.kind, first, function.ty(op.results[0]))
}

/// Whether an op is the work of a library, where the target has one.
pub(super) fn is_call(kind: &OpKind) -> bool {
    matches!(
        kind,
        OpKind::DotGeneral(_)
            | OpKind::Convolution(_)
            | OpKind::Intrinsic(Intrinsic::Argsort | Intrinsic::Sort(_))
    )
}
