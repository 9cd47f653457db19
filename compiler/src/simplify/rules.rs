//! Rewrites of one op, given the ops that feed it. None changes a result: not for -0, NaN or infinity, nor for
//! integers that wrap. One may keep a subnormal number that the op would have flushed.

use ferrule_stablehlo::{
    BinaryOp, Dimensions, Direction, ElementType, Family, Literal, OpKind, Slice, Type, UnaryOp, ValueId,
    Values, evaluate,
};

use super::graph::Graph;
use crate::classify::{TINY, is_elementwise, moves_elements};
use crate::scalar;

/// The evaluator is slow, so larger arrays are left for kernels to compute.
const FOLDED_ELEMENTS: usize = 16;

impl Graph<'_> {
    /// A value that equals the op's result, if there is a simpler way to get it.
    pub(super) fn simplified(&mut self, kind: &OpKind, operands: &[ValueId], ty: &Type) -> Option<ValueId> {
        if ty.byte_size() == 0 {
            return Some(self.zeros(ty.clone()));
        }
        if let Some(literal) = self.folded(kind, operands, ty) {
            return Some(self.constant(literal));
        }
        if is_elementwise(kind, operands.first().map(|&x| self.ty(x)), ty) {
            return self
                .elementwise_rule(kind, operands, ty)
                .or_else(|| self.before_broadcast(kind, operands, ty));
        }
        let &x = operands.first()?;
        let unchanged = self.ty(x) == ty;
        match kind {
            OpKind::Reshape | OpKind::Slice(_) | OpKind::DynamicSlice if unchanged => Some(x),
            OpKind::Reshape => match self.producer(x)? {
                (OpKind::Reshape, source) => Some(self.reshape(source, &ty.shape)),
                _ => None,
            },
            OpKind::BroadcastInDim { dimensions } => self.broadcast_rule(x, dimensions, ty),
            OpKind::Transpose { permutation } => self.transpose_rule(x, permutation, ty),
            OpKind::Reverse { dimensions } => dimensions.iter().all(|&at| ty.shape[at] == 1).then_some(x),
            OpKind::Slice(slice) => self.slice_rule(x, slice, ty).or_else(|| self.cropped(kind, x, ty)),
            OpKind::Pad(_) if self.ty(x).element_count() == 0 => Some(self.fill(operands[1], &ty.shape)),
            OpKind::Pad(pad) => {
                let moves = |at: usize| pad.low[at] != 0 || (pad.interior[at] != 0 && ty.shape[at] > 1);
                (unchanged && !(0..ty.rank()).any(moves)).then_some(x).or_else(|| self.cropped(kind, x, ty))
            }
            OpKind::Concatenate { dimension } => {
                let parts: Values =
                    operands.iter().copied().filter(|&part| self.ty(part).byte_size() > 0).collect();
                match parts[..] {
                    [only] => Some(only),
                    _ => (parts.len() < operands.len()).then(|| self.concatenate(&parts, *dimension)),
                }
            }
            OpKind::DynamicSlice => {
                let starts = self.constant_starts(&operands[1..], &self.ty(x).shape, &ty.shape)?;
                Some(self.slice(x, &starts, &ty.shape))
            }
            OpKind::DynamicUpdateSlice => self.update_rule(x, operands[1], &operands[2..]),
            OpKind::Gather(_) if self.ty(x).element_count() == 0 => Some(self.zeros(ty.clone())),
            _ => None,
        }
    }

    fn folded(&self, kind: &OpKind, operands: &[ValueId], ty: &Type) -> Option<Literal> {
        use OpKind::*;
        let moves_elements = moves_elements(kind);
        if moves_elements && let Some(splat) = self.splat(operands[0]) {
            return Some(Literal::splat(ty.clone(), splat.bits(0)));
        }
        let literals = operands.iter().map(|&operand| self.literal(operand)).collect::<Option<Vec<_>>>()?;
        let small = |ty: &Type| ty.element_count() <= FOLDED_ELEMENTS;
        let worthwhile = match kind {
            Iota { .. } => ty.element_count() == 1,
            _ if is_elementwise(kind, literals.first().map(|x| x.ty()), ty) => {
                small(ty) || literals.iter().all(|literal| literal.is_splat())
            }
            Concatenate { .. } | Pad(_) => small(ty),
            _ => moves_elements && small(ty),
        };
        match literals.first() {
            _ if !worthwhile => None,
            Some(first) if is_approximated(kind, first.ty().element) => {
                scalar::fold(kind, &literals, ty, self.target.has_hardware_maths())
            }
            _ => evaluate::op(kind, &literals, ty),
        }
    }

    fn elementwise_rule(&mut self, kind: &OpKind, operands: &[ValueId], ty: &Type) -> Option<ValueId> {
        let x = operands[0];
        match *kind {
            OpKind::Convert | OpKind::BitcastConvert if self.ty(x) == ty => Some(x),
            OpKind::Convert => match self.producer(x)? {
                (OpKind::Convert, source) if holds_exactly(self.element(x), self.element(source)) => {
                    (self.ty(source) == ty).then_some(source)
                }
                _ => None,
            },
            OpKind::Unary(UnaryOp::Real) if self.ty(x) == ty => Some(x),
            OpKind::Unary(part @ (UnaryOp::Real | UnaryOp::Imag)) => {
                let op = self.definition(x).filter(|op| op.kind == OpKind::Binary(BinaryOp::Complex))?;
                Some(op.operands[usize::from(part == UnaryOp::Imag)])
            }
            OpKind::Binary(op) => {
                let commutes =
                    matches!(op, BinaryOp::Add | BinaryOp::Multiply | BinaryOp::And | BinaryOp::Or);
                let y = operands[1];
                self.constant_operand_rule(op, x, y)
                    .or_else(|| self.constant_operand_rule(op, y, x).filter(|_| commutes))
                    .or_else(|| {
                        [[x, y], [y, x]].into_iter().filter(|_| op == BinaryOp::Add).find_map(
                            |[total, term]| {
                                self.add_in_place(total, term).or_else(|| self.rejoin_in_place(total, term))
                            },
                        )
                    })
                    .or_else(|| (op == BinaryOp::Subtract).then(|| self.subtract_in_place(x, y))?)
            }
            // JAX's `logical_and` asks this of operands that are booleans already.
            OpKind::Compare { direction: Direction::NotEqual, .. } if self.ty(x) == ty => {
                self.is_zeros(operands[1]).then_some(x)
            }
            OpKind::Select if operands[1] == operands[2] => Some(operands[1]),
            OpKind::Select => match self.splat(x) {
                Some(predicate) => Some(operands[if predicate.bits(0) != 0 { 1 } else { 2 }]),
                None => self
                    .floored(x, operands[1], operands[2])
                    .or_else(|| self.select_in_place(x, [operands[1], operands[2]])),
            },
            _ => None,
        }
    }

    fn constant_operand_rule(&self, op: BinaryOp, x: ValueId, constant: ValueId) -> Option<ValueId> {
        use BinaryOp::*;
        let literal = self.splat(constant)?;
        let element = literal.ty().element;
        let bits = literal.bits(0);
        let number = literal.to_f64(0);
        match element.family() {
            // Adding +0 is not here: it turns -0 into +0.
            Family::Float => match op {
                Multiply | Divide if number == 1.0 => Some(x),
                Subtract if number == 0.0 && bits == 0 => Some(x),
                Add if number == 0.0 && number.is_sign_negative() => Some(x),
                _ => None,
            },
            Family::Bool | Family::Signed | Family::Unsigned => {
                let all_ones = bits.count_ones() == element.bits();
                match op {
                    Add | Subtract | Or | Xor | ShiftLeft | ShiftRightLogical if bits == 0 => Some(x),
                    Multiply | And if bits == 0 => Some(constant),
                    Multiply | Divide if number == 1.0 => Some(x),
                    And if all_ones => Some(x),
                    Or if all_ones => Some(constant),
                    _ => None,
                }
            }
            Family::Complex | Family::Token => None,
        }
    }

    /// Does an elementwise op before its operands are broadcast, if all are broadcast in the same way.
    fn before_broadcast(&mut self, kind: &OpKind, operands: &[ValueId], ty: &Type) -> Option<ValueId> {
        let mut common = None;
        for &operand in operands.iter().filter(|&&operand| self.splat(operand).is_none()) {
            let (OpKind::BroadcastInDim { dimensions }, source) = self.producer(operand)? else {
                return None;
            };
            let form = (dimensions, &self.ty(source).shape);
            if *common.get_or_insert(form) != form {
                return None;
            }
        }
        let (dimensions, shape) = common.map(|(dimensions, shape)| (dimensions.clone(), shape.clone()))?;
        let sources: Values = (operands.iter())
            .map(|&operand| match self.producer(operand) {
                Some((_, source)) => source,
                None => self.slice_of_splat(operand, &shape),
            })
            .collect();
        let small = self.emit(kind.clone(), &sources, Type::new(ty.element, &shape));
        Some(self.broadcast(small, &ty.shape, &dimensions))
    }

    fn slice_of_splat(&mut self, splat: ValueId, shape: &[usize]) -> ValueId {
        let bits = self.splat(splat).map_or(0, |literal| literal.bits(0));
        self.constant(Literal::splat(Type::new(self.element(splat), shape), bits))
    }

    /// In the simplest form of a broadcast, the operand has no dimension of size 1.
    fn broadcast_rule(&mut self, x: ValueId, dimensions: &[usize], ty: &Type) -> Option<ValueId> {
        let shape = self.shape(x);
        if let Some((OpKind::BroadcastInDim { dimensions: inner }, source)) = self.producer(x) {
            let composed: Dimensions = inner.iter().map(|&at| dimensions[at]).collect();
            return Some(self.broadcast(source, &ty.shape, &composed));
        }
        if let Some(&OpKind::Iota { dimension }) = self.definition(x).map(|op| &op.kind)
            && shape[dimension] == ty.shape[dimensions[dimension]]
        {
            return Some(self.iota(ty.element, &ty.shape, dimensions[dimension]));
        }
        let kept = || (0..shape.len()).filter(|&at| shape[at] != 1);
        let targets: Dimensions = kept().map(|at| dimensions[at]).collect();
        if self.ty(x).element_count() == ty.element_count() && targets.is_sorted() {
            return Some(self.reshape(x, &ty.shape));
        }
        (targets.len() < shape.len()).then(|| {
            let squeezed = self.reshape(x, &kept().map(|at| shape[at]).collect::<Dimensions>());
            self.broadcast(squeezed, &ty.shape, &targets)
        })
    }

    fn transpose_rule(&mut self, x: ValueId, permutation: &[usize], ty: &Type) -> Option<ValueId> {
        if permutation.iter().filter(|&&from| self.ty(x).shape[from] != 1).is_sorted() {
            return Some(self.reshape(x, &ty.shape));
        }
        match self.producer(x)? {
            (OpKind::Transpose { permutation: inner }, source) => {
                let composed: Dimensions = permutation.iter().map(|&at| inner[at]).collect();
                Some(self.transpose(source, &composed))
            }
            (OpKind::BroadcastInDim { dimensions }, source) => {
                let moved = dimensions.iter().map(|at| permutation.iter().position(|from| from == at));
                let moved = moved.collect::<Option<Dimensions>>()?;
                Some(self.broadcast(source, &ty.shape, &moved))
            }
            _ => None,
        }
    }

    /// Takes a slice of a concatenation from the one part that it lies in.
    fn slice_rule(&mut self, x: ValueId, slice: &Slice, ty: &Type) -> Option<ValueId> {
        /// Looking through more parts, for each of many slices, would take quadratic time.
        const SEARCHED_PARTS: usize = 64;
        let op = self.definition(x)?;
        let OpKind::Concatenate { dimension } = op.kind else { return None };
        let mut start = 0;
        let &part = op.operands.iter().take(SEARCHED_PARTS).find(|&&part| {
            let end = start + self.ty(part).shape[dimension];
            let reaches = end > slice.start_indices[dimension];
            start = if reaches { start } else { end };
            reaches
        })?;
        let mut slice = slice.clone();
        slice.start_indices[dimension] -= start;
        slice.limit_indices[dimension] -= start;
        (slice.limit_indices[dimension] <= self.ty(part).shape[dimension])
            .then(|| self.emit(OpKind::Slice(Box::new(slice)), &[part], ty.clone()))
    }

    /// Where a block of shape `block` starts in `whole` after clamping, if that is known.
    pub(super) fn constant_starts(
        &self,
        starts: &[ValueId],
        whole: &[usize],
        block: &[usize],
    ) -> Option<Dimensions> {
        let start = |at: usize| match whole[at] - block[at] {
            0 => Some(0),
            last => Some(self.literal(starts[at])?.to_i128(0).clamp(0, last as i128) as usize),
        };
        (0..starts.len()).map(start).collect()
    }

    fn update_rule(&mut self, x: ValueId, update: ValueId, starts: &[ValueId]) -> Option<ValueId> {
        let (ty, update_ty) = (self.ty(x).clone(), self.ty(update).clone());
        if update_ty.element_count() == 0 {
            return Some(x);
        }
        if update_ty == ty {
            return Some(update);
        }
        if let Some(updated) = self.packed_update(x, update, starts) {
            return Some(updated);
        }
        // When most elements change, one pass that selects can fuse, and needs no copy of an operand that
        // the update was computed from.
        if ty.element_count() > TINY && update_ty.element_count() * 4 < ty.element_count() * 3 {
            return None;
        }
        let starts = self.constant_starts(starts, &ty.shape, &update_ty.shape)?;
        let starts: Vec<i64> = starts.iter().map(|&start| start as i64).collect();
        let inside = self.constant(Literal::splat(update_ty.with_element(ElementType::Bool), 1));
        let [inside, update] = [inside, update].map(|block| {
            let zero = self.zeros(Type::scalar(self.element(block)));
            self.embed(block, zero, &starts, &ty.shape)
        });
        Some(self.select(inside, update, x))
    }
}

/// Whether kernels compute an op by a formula that need not give the nearest value, as the evaluator would.
fn is_approximated(kind: &OpKind, operand: ElementType) -> bool {
    use UnaryOp::*;
    operand.real_part().is_float()
        && match kind {
            OpKind::Unary(Negate | Real | Imag) => false,
            OpKind::Unary(Abs | Sign | Sqrt)
            | OpKind::Binary(BinaryOp::Multiply | BinaryOp::Divide)
            | OpKind::Fma => operand.is_complex(),
            OpKind::Unary(op) => !matches!(op, Ceil | Floor | IsFinite | RoundNearestAfz | RoundNearestEven),
            OpKind::Binary(op) => matches!(op, BinaryOp::Atan2 | BinaryOp::Power),
            _ => false,
        }
}

/// Whether every value of type `narrow` is also one of type `wide`.
fn holds_exactly(wide: ElementType, narrow: ElementType) -> bool {
    match (wide.family(), narrow.family()) {
        (Family::Float, Family::Float) => wide.bits() >= 32 && wide.bits() > narrow.bits(),
        (Family::Signed | Family::Unsigned, Family::Bool | Family::Signed | Family::Unsigned) => {
            wide.bits() > narrow.bits()
        }
        _ => false,
    }
}
