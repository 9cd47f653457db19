//! Elementwise ops. Integer arithmetic on positions stays an index, so that `x[arange(n) + 1]` is a slice.

use ferrule_stablehlo::{BinaryOp, Direction, ElementType, Family, Op, OpKind, UnaryOp};
use smallvec::SmallVec;

use super::Lowering;
use super::element::PointId;
use super::index::Indexer;
use crate::kernel::{Affine, Builder, Node, NodeId, Scalar};
use crate::scalar::{self, Element};

impl<'a> Lowering<'a, '_> {
    pub(super) fn elementwise(&mut self, op: &'a Op, point: PointId) -> Element {
        if let Some(fused) = self.multiply_add(op, point) {
            return fused;
        }
        let mut operands = SmallVec::<[Element; 3]>::new();
        for &operand in &op.operands {
            operands.push(self.element(operand, point));
        }
        let (from, to) = (self.facts.ty(op.operands[0]).element, self.facts.ty(op.results[0]).element);
        match self.indexer.on_positions(&op.kind, from, to, &operands) {
            Some(node) => Element::Real(node),
            None => apply(&mut self.indexer.builder, &op.kind, from, to, &operands),
        }
    }

    /// Contracts a sum with a product that nothing else uses, as XLA does.
    fn multiply_add(&mut self, op: &'a Op, point: PointId) -> Option<Element> {
        let OpKind::Binary(sum @ (BinaryOp::Add | BinaryOp::Subtract)) = op.kind else { return None };
        let ty = Some(self.facts.ty(op.results[0]).element)
            .filter(|ty| matches!(ty, ElementType::F32 | ElementType::F64))?;
        let (side, product) = op.operands.iter().enumerate().find_map(|(side, &operand)| {
            let product =
                self.facts.definition(operand).filter(|op| op.kind == OpKind::Binary(BinaryOp::Multiply))?;
            (self.facts.has_one_use(operand) && self.is_computed_here(operand)).then_some((side, product))
        })?;
        let mut terms = [self.element(product.operands[0], point); 3];
        terms[1] = self.element(product.operands[1], point);
        terms[2] = self.element(op.operands[1 - side], point);
        let builder = &mut self.indexer.builder;
        if sum == BinaryOp::Subtract {
            let is_constant = builder.constant_bits(terms[1].parts()[0]).is_some();
            let negated = if side == 0 { 2 } else { usize::from(is_constant) };
            terms[negated] = scalar::unary(builder, UnaryOp::Negate, ty, terms[negated]);
        }
        Some(scalar::fma(builder, ty, terms[0], terms[1], terms[2]))
    }

    #[inline(never)]
    pub(super) fn iota(&mut self, op: &Op, position: &Affine) -> Element {
        let ty = self.facts.ty(op.results[0]);
        if is_word(ty.element) {
            return Element::Real(
                self.indexer.builder.index(scalar::register_type(ty.element), position.clone()),
            );
        }
        let node = self.indexer.value(position, 0);
        let from =
            if self.indexer.builder.ty(node) == Scalar::I32 { ElementType::I32 } else { ElementType::I64 };
        scalar::convert(&mut self.indexer.builder, from, ty.element, Element::Real(node))
    }
}

/// Whether an integer type fills its register, and so wraps as an index does.
fn is_word(element: ElementType) -> bool {
    element.is_integer() && element.bits() >= 32
}

impl Indexer {
    fn on_positions(
        &mut self,
        kind: &OpKind,
        from: ElementType,
        to: ElementType,
        operands: &[Element],
    ) -> Option<NodeId> {
        let nodes = || operands.iter().map(|operand| operand.parts()[0]);
        if !is_word(from) || !nodes().any(|node| matches!(self.builder.node(node), Node::Index(_))) {
            return None;
        }
        let indices =
            nodes().map(|node| self.exact(node, from)).collect::<Option<SmallVec<[Affine; 2]>>>()?;
        let combined = |factor| {
            let mut result = indices[0].clone();
            result.add_scaled(&indices[1], factor);
            result
        };
        let constant = |at: usize| {
            indices[at]
                .terms
                .is_empty()
                .then_some(indices[at].constant)
                .filter(|factor| factor.abs() < 1 << 31)
        };
        let index = match *kind {
            OpKind::Convert if is_word(to) => indices[0].clone(),
            OpKind::Binary(BinaryOp::Add) => combined(1),
            OpKind::Binary(BinaryOp::Subtract) => combined(-1),
            OpKind::Binary(BinaryOp::Multiply) => {
                (0..2).find_map(|at| Some(indices[1 - at].scaled(constant(at)?, 0)))?
            }
            OpKind::Binary(BinaryOp::ShiftRightLogical) => {
                let (amount, (least, most)) =
                    (constant(1).filter(|amount| (0..63).contains(amount))?, self.range(&indices[0]));
                (least >= 0 && most >> amount == 0).then(Affine::default)?
            }
            OpKind::Compare { direction, .. } => {
                let (least, most) = self.range(&combined(-1));
                let holds = |difference: i64| match direction {
                    Direction::Equal => difference == 0,
                    Direction::NotEqual => difference != 0,
                    Direction::Less => difference < 0,
                    Direction::LessEqual => difference <= 0,
                    Direction::Greater => difference > 0,
                    Direction::GreaterEqual => difference >= 0,
                };
                let is_settled =
                    holds(least) == holds(most) && holds(least) == holds(0i64.clamp(least, most));
                return is_settled.then(|| self.builder.boolean(holds(least)));
            }
            _ => return None,
        };
        Some(self.builder.index(scalar::register_type(to), index))
    }
}

/// One elementwise op, on operands whose first has type `from`.
#[inline(never)]
pub(super) fn apply(
    builder: &mut Builder,
    kind: &OpKind,
    from: ElementType,
    to: ElementType,
    operands: &[Element],
) -> Element {
    let x = operands[0];
    match *kind {
        OpKind::Unary(op) => scalar::unary(builder, op, from, x),
        OpKind::Binary(op) => scalar::binary(builder, op, from, x, operands[1]),
        OpKind::Fma => scalar::fma(builder, from, x, operands[1], operands[2]),
        OpKind::Compare { direction, total_order } => {
            Element::Real(scalar::compare(builder, direction, total_order, from, x, operands[1]))
        }
        OpKind::Select => scalar::select(builder, x.parts()[0], operands[1], operands[2]),
        OpKind::Convert => scalar::convert(builder, from, to, x),
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => {
            scalar::reduce_precision(builder, from, exponent_bits, mantissa_bits, x)
        }
        OpKind::BitcastConvert if from.family() != Family::Complex => {
            let bits = scalar::to_bits(builder, from, x.parts()[0]);
            Element::Real(scalar::from_bits(builder, to, bits))
        }
        OpKind::CustomCall(_) => scalar::erf(builder, from, x),
        // In a reducer, these stand between arrays of one element.
        OpKind::Reshape | OpKind::OptimizationBarrier | OpKind::BitcastConvert => x,
        _ => unreachable!("{} is not elementwise", kind.name()),
    }
}
