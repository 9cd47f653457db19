//! Builds a [`Body`], folding constants and sharing equal nodes on the way.

use rustc_hash::FxHashMap;

use super::{Access, Affine, Binary, Body, Comparison, Node, NodeId, Scalar, SlowPath, Unary};

/// A [`Body`] under construction.
#[derive(Default)]
pub struct Builder {
    body: Body,
    known: FxHashMap<(Node, Scalar), NodeId>,
    has_hardware_maths: bool,
}

#[allow(missing_docs)] // Each method makes the node of the same name.
impl Builder {
    /// One for a target that [has hardware maths](crate::Target::has_hardware_maths), or not.
    pub fn new(has_hardware_maths: bool) -> Self {
        Self { has_hardware_maths, ..Self::default() }
    }

    pub fn has_hardware_maths(&self) -> bool {
        self.has_hardware_maths
    }

    pub fn finish(self) -> Body {
        self.body
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.body.nodes[id.index()]
    }

    pub fn ty(&self, id: NodeId) -> Scalar {
        self.body.types[id.index()]
    }

    pub fn constant_bits(&self, id: NodeId) -> Option<u64> {
        if let Node::Constant(bits) = self.node(id) { Some(*bits) } else { None }
    }

    fn intern(&mut self, node: Node, ty: Scalar) -> NodeId {
        *self.known.entry((node, ty)).or_insert_with_key(|(node, _)| {
            self.body.nodes.push(node.clone());
            self.body.types.push(ty);
            NodeId(self.body.nodes.len() as u32 - 1)
        })
    }

    pub fn constant(&mut self, ty: Scalar, bits: u64) -> NodeId {
        self.intern(Node::Constant(ty.wrap(bits)), ty)
    }

    pub fn float(&mut self, ty: Scalar, value: f64) -> NodeId {
        self.constant(ty, ty.round(value))
    }

    pub fn integer(&mut self, ty: Scalar, value: i64) -> NodeId {
        self.constant(ty, value as u64)
    }

    pub fn boolean(&mut self, value: bool) -> NodeId {
        self.constant(Scalar::Bool, value.into())
    }

    pub fn index(&mut self, ty: Scalar, index: Affine) -> NodeId {
        if index.terms.is_empty() {
            return self.integer(ty, index.constant);
        }
        self.intern(Node::Index(Box::new(index)), ty)
    }

    pub fn load(&mut self, ty: Scalar, access: Access) -> NodeId {
        self.intern(Node::Load(Box::new(access)), ty)
    }

    pub fn parameter(&mut self, ty: Scalar, position: usize) -> NodeId {
        self.intern(Node::Parameter(position), ty)
    }

    /// A primitive whose result has its operand's type.
    pub fn unary(&mut self, op: Unary, a: NodeId) -> NodeId {
        self.cast(op, self.ty(a), a)
    }

    /// The constant that `apply` makes of constant operands, unless it or they might be flushed at run time.
    fn folded<const N: usize>(
        &mut self,
        ty: Scalar,
        operands: [NodeId; N],
        apply: impl FnOnce([u64; N]) -> u64,
    ) -> Option<NodeId> {
        let mut known = [0; N];
        for (bits, id) in known.iter_mut().zip(operands) {
            *bits = self.constant_bits(id).filter(|&bits| !self.ty(id).is_subnormal(bits))?;
        }
        let bits = apply(known);
        (!ty.is_subnormal(bits)).then(|| self.constant(ty, bits))
    }

    /// A primitive whose result has type `to`.
    pub fn cast(&mut self, op: Unary, to: Scalar, a: NodeId) -> NodeId {
        let from = self.ty(a);
        if let Some(bits) = self.constant_bits(a).filter(|_| op.keeps_subnormals()) {
            return self.constant(to, op.apply(from, to, bits));
        }
        if matches!(op, Unary::Hardware(op) if op.is_estimate()) {
            return self.intern(Node::Unary(op, a), to);
        }
        self.folded(to, [a], |[a]| op.apply(from, to, a))
            .unwrap_or_else(|| self.intern(Node::Unary(op, a), to))
    }

    pub fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        let ty = self.ty(a);
        debug_assert_eq!(ty, self.ty(b), "{op:?}");
        let folded = self.folded(ty, [a, b], |[a, b]| op.apply(ty, a, b));
        folded.unwrap_or_else(|| self.intern(Node::Binary(op, a, b), ty))
    }

    pub fn fma(&mut self, a: NodeId, b: NodeId, c: NodeId) -> NodeId {
        let ty = self.ty(a);
        debug_assert!(ty.is_float() && ty == self.ty(b) && ty == self.ty(c));
        let folded = self.folded(ty, [a, b, c], |[a, b, c]| ty.fma(a, b, c));
        folded.unwrap_or_else(|| self.intern(Node::Fma(a, b, c), ty))
    }

    pub fn compare(&mut self, op: Comparison, a: NodeId, b: NodeId) -> NodeId {
        let ty = self.ty(a);
        debug_assert!(ty != Scalar::Bool && ty == self.ty(b), "{op:?}");
        let folded = self.folded(Scalar::Bool, [a, b], |[a, b]| op.apply(ty, a, b).into());
        folded.unwrap_or_else(|| self.intern(Node::Compare(op, a, b), Scalar::Bool))
    }

    pub fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> NodeId {
        debug_assert!(self.ty(condition) == Scalar::Bool && self.ty(a) == self.ty(b));
        match self.constant_bits(condition) {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => self.intern(Node::Select(condition, a, b), self.ty(a)),
        }
    }

    pub fn rare(
        &mut self,
        function: SlowPath,
        operands: [NodeId; 2],
        when: NodeId,
        otherwise: NodeId,
    ) -> NodeId {
        let ty = self.ty(otherwise);
        match (self.constant_bits(when), operands.map(|id| self.constant_bits(id))) {
            (Some(0), _) => otherwise,
            (Some(_), [Some(a), Some(b)]) => self.constant(ty, function.apply(ty, a, b)),
            _ => self.intern(Node::SlowPath { function, operands, when, otherwise }, ty),
        }
    }
}
