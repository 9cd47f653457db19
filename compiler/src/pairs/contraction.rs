//! Products in either of the forms that simplification leaves, and the memory behind their operands.

use ferrule_stablehlo::ElementType::{self, BF16, F16, F32};
use ferrule_stablehlo::{BinaryOp, Dimensions, Function, Op, OpKind, ValueId};

use super::Context;
use super::space::{DEPTH, Space, flatten, strides};
use crate::classify::needs_full_precision;
use crate::combiner::monoid;
use crate::kernel::Affine;

/// The lines of a matrix have at most so many elements.
pub(super) const MOST_DEPTH: usize = 256;
/// Smaller products are over in the time of a launch, and compile sooner on their own.
const LEAST_MULTIPLICATIONS: usize = 1 << 19;
/// The elements of an aligned copy.
pub(super) const RUN: usize = 8;
const MOST_VIEWS: usize = 12;

/// A sum along the last dimension of a grid, whose other dimensions are the result's.
pub(super) struct Contraction {
    pub result: ValueId,
    pub grid: Dimensions,
    /// Each operand, and the grid's dimension for each of its own.
    pub operands: [(ValueId, Dimensions); 2],
    /// Whether `f32` factors must keep all their bits.
    pub is_exact: bool,
}

/// The lines of an operand.
#[derive(Clone, PartialEq)]
pub(super) struct Lines {
    pub value: ValueId,
    pub place: Affine,
    pub depth: usize,
    pub element: ElementType,
}

impl Contraction {
    /// A quick test, which all that [`Self::of`] accepts pass.
    pub fn may_be(function: &Function, op: &Op) -> bool {
        let multiplications = match op.kind {
            OpKind::DotGeneral(_) => {
                let depth = function.ty(op.operands[0]).shape.last().copied().unwrap_or(0);
                function.ty(op.results[0]).element_count().saturating_mul(depth)
            }
            OpKind::Reduce { .. } => function.ty(op.operands[0]).element_count(),
            _ => 0,
        };
        multiplications >= LEAST_MULTIPLICATIONS / MOST_DEPTH && function.ty(op.results[0]).element == F32
    }

    pub fn of(context: &Context, op: &Op) -> Option<Self> {
        let result = *op.results.first().filter(|_| Self::may_be(context.function, op))?;
        let (mut grid, rank) = (Dimensions::from_slice(context.shape(result)), context.shape(result).len());
        grid.push(*context.shape(op.operands[0]).last()?);
        match &op.kind {
            OpKind::DotGeneral(dot) => {
                let batch = rank.checked_sub(2)?;
                let operand =
                    |side: usize, last: [usize; 2]| (op.operands[side], (0..batch).chain(last).collect());
                let operands = [operand(0, [batch, rank]), operand(1, [rank, batch + 1])];
                Some(Self { result, grid, operands, is_exact: needs_full_precision(dot) })
            }
            OpKind::Reduce { dimensions } if dimensions[..] == [rank] && starts_sum(context, op) => {
                let terms = context.definition(op.operands[0])?;
                (terms.kind == OpKind::Binary(BinaryOp::Multiply)).then_some(())?;
                let operands = [0, 1].map(|side| match context.definition(terms.operands[side]) {
                    Some(Op { kind: OpKind::BroadcastInDim { dimensions }, operands, .. }) => {
                        (operands[0], dimensions.clone())
                    }
                    _ => (terms.operands[side], (0..=rank).collect()),
                });
                let product = Self { result, grid, operands, is_exact: true };
                let is_spread = (0..rank).any(|at| product.grid[at] > 1 && product.has(at) != [true; 2]);
                (is_spread && product.has(rank) == [true; 2]).then_some(product)
            }
            _ => None,
        }
    }

    /// Which operands run along a dimension of the grid.
    pub fn has(&self, dimension: usize) -> [bool; 2] {
        self.operands.each_ref().map(|(_, dimensions)| dimensions.contains(&dimension))
    }

    pub fn depth(&self) -> usize {
        self.grid[self.grid.len() - 1]
    }

    pub fn gives_scores(&self) -> bool {
        let multiplications = self.grid.iter().copied().fold(1, usize::saturating_mul);
        (RUN..=MOST_DEPTH).contains(&self.depth()) && multiplications >= LEAST_MULTIPLICATIONS
    }

    /// An operand at an index in the grid. Of the arrays that it is a view of, that is the last with whole lines.
    pub fn lines(
        &self,
        context: &Context,
        space: &Space,
        side: usize,
        index: &[Affine],
        depth: usize,
    ) -> Option<Lines> {
        let (value, dimensions) = &self.operands[side];
        let index: Vec<_> = dimensions.iter().map(|&at| index[at].clone()).collect();
        let element = |value| context.function.ty(value).element;
        let lines = |(value, place)| Lines { value, place, depth, element: element(value) };
        let (first, mut is_sliced) = (lines((*value, flatten(&index, context.shape(*value)))), false);
        let sources = std::iter::successors(Some((first, false)), |(last, _)| {
            let op = context.definition(last.value)?;
            is_sliced |= matches!(op.kind, OpKind::Slice(_));
            let source = match op.kind {
                OpKind::Convert if last.element == F32 => (op.operands[0], last.place.clone()),
                _ => space.in_operand(context, op, &last.place, depth)?,
            };
            Some((lines(source), is_sliced))
        });
        let usable = sources.take(MOST_VIEWS).filter(|(lines, is_sliced)| {
            (is_factor(lines.element) || (lines.element == F32 && !self.is_exact))
                && (lines.are_aligned() || !is_sliced)
                && lines.place.stride(DEPTH) != 0
        });
        usable.map(|(lines, _)| lines).max_by_key(|lines| (is_factor(lines.element), lines.are_aligned()))
    }
}

impl Lines {
    /// The matrices of 16-bit floats that they are the sum of. Two of `bf16` hold more than TF32 does.
    pub fn parts(&self) -> usize {
        1 + usize::from(self.element == F32)
    }

    pub fn part_element(&self) -> ElementType {
        if self.element == F32 { BF16 } else { self.element }
    }

    /// Whether a kernel can read them where they are.
    pub fn are_aligned(&self) -> bool {
        let mut strides = strides(&self.place);
        strides.all(|(axis, stride)| if axis == DEPTH { stride == 1 } else { stride.is_multiple_of(RUN) })
            && (self.place.constant as usize).is_multiple_of(RUN)
            && self.depth.is_multiple_of(RUN)
    }

    /// Whether they are in memory whatever reads them, as a cache is.
    pub fn are_at_hand(&self, context: &Context) -> bool {
        use OpKind::{Case, DynamicUpdateSlice, OptimizationBarrier, Scatter, While};
        let is_stored =
            |op: &Op| matches!(op.kind, DynamicUpdateSlice | Scatter(_) | While | Case | OptimizationBarrier);
        self.parts() == 1 && self.are_aligned() && context.definition(self.value).is_none_or(is_stored)
    }
}

pub(super) fn is_factor(element: ElementType) -> bool {
    matches!(element, BF16 | F16)
}

/// The number that a reduction of one array starts from, if it is known, and the op that it applies.
pub(super) fn reducer(context: &Context, op: &Op) -> Option<(BinaryOp, f64)> {
    let &[_, initial] = &op.operands[..] else { return None };
    let OpKind::Constant(literal) = &context.definition(initial)?.kind else { return None };
    Some((monoid(&op.regions[0])?, literal.to_f64(0)))
}

fn starts_sum(context: &Context, op: &Op) -> bool {
    reducer(context, op).is_some_and(|(op, initial)| op == BinaryOp::Add && initial.to_bits() == 0)
}
