//! The invariants that [`kernel`](crate::kernel) lists.

use std::ops::Range;

use super::Result;
use super::bounds::Bounds;
use crate::kernel::{
    Access, Affine, Axis, Binary, Body, Buffer, Columns, Combiner, Comparison, Fold, Form, Kernel, Node,
    NodeId, Role, Rows, Scalar, Storage, Store, Term, Unary, store_operands,
};

/// What a value varies with: a bit for each axis, and [`PARAMETERS`].
type Sources = u128;
const PARAMETERS: Sources = 1 << 127;

impl Kernel {
    /// Checks operands and types, what each part may depend on, and that every access lies inside its buffer.
    pub fn verify(&self) -> Result {
        let points = self.axes.iter().try_fold(1_usize, |points, axis| points.checked_mul(axis.extent));
        require!(points.is_some_and(|points| points > 0), "the grid is empty, or too large to count");
        require!(self.axes.len() < 127, "the grid has {} axes", self.axes.len());
        let with_role = |role| -> Sources {
            self.axes.iter().enumerate().filter(|(_, axis)| axis.role == role).map(|(at, _)| 1 << at).sum()
        };
        let (parallel, combined) = (with_role(Role::Parallel), with_role(Role::Combined));

        let initial: Vec<_> = self.folds().flat_map(|fold| &fold.initial).copied().collect();
        let results = types_of(&initial, &self.body)?;
        let mut nodes = Nodes::new(&self.body, &self.buffers, &self.axes, &results)?;
        let mut stored = 0;
        for store in &self.stores {
            stored |= nodes.store(store, parallel)?;
        }
        match &self.form {
            Form::Map => require!(combined == 0, "a map has a combined axis"),
            Form::Reduce { fold, finish } => {
                require!(stored & PARAMETERS == 0, "a store uses the reduction's result before it is known");
                nodes.fold(fold, combined, 0..0)?;
                for store in finish {
                    require!(nodes.store(store, parallel)? & combined == 0, "a finish uses a combined axis");
                }
            }
            Form::Rows(rows) => nodes.rows(rows, &self.stores, parallel, combined)?,
            Form::Scan(fold) => {
                require!(combined.count_ones() == 1, "a scan has {} combined axes", combined.count_ones());
                nodes.fold(fold, combined, 0..0)?;
            }
            Form::Scatter(combiner) => {
                let has_one_mask =
                    self.stores.windows(2).all(|pair| pair[0].access.mask == pair[1].access.mask);
                require!(has_one_mask, "the stores of a scatter have different masks");
                let values: Vec<_> = self.stores.iter().map(|store| store.value).collect();
                nodes.combiner(combiner, &types_of(&values, &self.body)?)?;
            }
        }
        self.loads_are_its_own()?;
        nodes.all_are_used()
    }

    /// From a buffer that is written, a point may load only an element that it stores itself.
    fn loads_are_its_own(&self) -> Result {
        for node in self.body.nodes.iter().filter(|_| !self.axes.is_empty()) {
            let Node::Load(load) = node else { continue };
            let mut stores = self.all_stores().filter(|store| store.access.buffer == load.buffer).peekable();
            let is_own = stores.peek().is_none() || stores.any(|store| store.access.index == load.index);
            require!(is_own, "{load} may be an element that another point stores");
        }
        Ok(())
    }
}

fn types_of(nodes: &[NodeId], body: &Body) -> Result<Vec<Scalar>> {
    let type_of = |node: &NodeId| {
        require!(node.index() < body.types.len(), "{node} does not exist");
        Ok(body.types[node.index()])
    };
    nodes.iter().map(type_of).collect()
}

/// A body whose nodes have been checked.
struct Nodes<'a> {
    body: &'a Body,
    buffers: &'a [Buffer],
    axes: &'a [Axis],
    sources: Vec<Sources>,
    is_used: Vec<bool>,
    bounds: Option<Bounds<'a>>,
}

impl<'a> Nodes<'a> {
    fn new(body: &'a Body, buffers: &'a [Buffer], axes: &'a [Axis], parameters: &[Scalar]) -> Result<Self> {
        require!(body.nodes.len() == body.types.len(), "nodes and types differ in number");
        let is_used = vec![false; body.nodes.len()];
        let mut nodes = Self { body, buffers, axes, sources: Vec::new(), is_used, bounds: None };
        for (at, (node, &ty)) in body.nodes.iter().zip(&body.types).enumerate() {
            let sources = nodes.node(node, ty, parameters).map_err(|error| error.within(format!("%{at}")))?;
            nodes.sources.push(sources);
        }
        nodes.bounds = Some(Bounds::new(body, axes));
        for node in &body.nodes {
            if let Node::Load(access) = node {
                nodes.is_inside(access)?;
            }
        }
        Ok(nodes)
    }

    /// Notes a use of nodes that must already be defined.
    fn uses(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> Result<Sources> {
        nodes.into_iter().try_fold(0, |sources, node| {
            require!(node.index() < self.sources.len(), "{node} is used before it is defined");
            self.is_used[node.index()] = true;
            Ok(sources | self.sources[node.index()])
        })
    }

    fn ty(&self, node: NodeId) -> Scalar {
        self.body.types[node.index()]
    }

    fn node(&mut self, node: &Node, ty: Scalar, parameters: &[Scalar]) -> Result<Sources> {
        let mut sources = self.uses(node.operands())?;
        let all_have = |ty, operands: &[NodeId]| operands.iter().all(|&operand| self.ty(operand) == ty);
        let is_well_typed = match *node {
            Node::Constant(bits) => ty.wrap(bits) == bits,
            Node::Index(ref index) => {
                sources |= self.index(index)?;
                is_integer(ty)
            }
            Node::Load(ref access) => {
                sources |= self.access(access)?;
                self.buffers[access.buffer].storage.scalar() == ty
            }
            Node::Parameter(position) => {
                sources |= PARAMETERS;
                parameters.get(position) == Some(&ty)
            }
            Node::Unary(op, a) => takes_unary(op, self.ty(a), ty),
            Node::Binary(op, a, b) => all_have(ty, &[a, b]) && takes_binary(op, ty),
            Node::Fma(a, b, c) => all_have(ty, &[a, b, c]) && ty.is_float(),
            Node::Compare(op, a, b) => {
                let is_unsigned = matches!(op, Comparison::LessUnsigned | Comparison::LessEqualUnsigned);
                let from = self.ty(a);
                ty == Scalar::Bool
                    && self.ty(b) == from
                    && (is_integer(from) || (from.is_float() && !is_unsigned))
            }
            Node::Select(condition, a, b) => self.ty(condition) == Scalar::Bool && all_have(ty, &[a, b]),
            Node::SlowPath { operands: [a, b], when, otherwise, .. } => {
                self.ty(when) == Scalar::Bool && all_have(ty, &[a, b, otherwise]) && ty.is_float()
            }
        };
        require!(is_well_typed, "{node:?} cannot have the type {ty:?} with these operands");
        Ok(sources)
    }

    /// The axes among an index's terms. Its nodes must be defined.
    fn index(&self, index: &Affine) -> Result<Sources> {
        let is_canonical =
            index.terms.is_sorted_by(|a, b| a.0 < b.0) && index.terms.iter().all(|&(_, factor)| factor != 0);
        require!(is_canonical, "the terms of {index} are not in order, or one is 0");
        index.terms.iter().try_fold(0, |sources, &(term, _)| match term {
            Term::Axis(axis) => {
                require!((axis as usize) < self.axes.len(), "there is no axis i{axis}");
                Ok(sources | 1 << axis)
            }
            Term::Node(node) => {
                require!(is_integer(self.ty(node)), "{node} is in an index, and is no integer");
                Ok(sources)
            }
        })
    }

    fn access(&self, access: &Access) -> Result<Sources> {
        require!(access.buffer < self.buffers.len(), "there is no buffer b{}", access.buffer);
        require!(
            access.mask.is_none_or(|mask| self.ty(mask) == Scalar::Bool),
            "the mask of {access} is no Bool"
        );
        self.index(&access.index)
    }

    fn is_inside(&self, access: &Access) -> Result {
        let length = self.buffers[access.buffer].length;
        let excess = self.bounds.as_ref().and_then(|bounds| bounds.excess(access, length));
        let (least, most) = excess.unwrap_or_default();
        require!(excess.is_none(), "{access} may reach from {least} to {most}, in {length} elements");
        Ok(())
    }

    /// What a store's place and value vary with.
    fn store(&mut self, Store { access, value }: &Store, parallel: Sources) -> Result<Sources> {
        let (place, sources) = (self.uses(access.operands())? | self.access(access)?, self.uses([*value])?);
        let storage = self.buffers[access.buffer].storage;
        require!(
            storage.scalar() == self.ty(*value) && storage != Storage::Nibble,
            "{value} does not fit {access}, which holds {storage:?}"
        );
        // Only the program can promise that indices from its data differ, so a place that varies at all passes.
        let is_shared = |at: usize| self.axes[at].extent > 1 && (parallel & !place) >> at & 1 == 1;
        let races = access.index.nodes().next().is_none() && (0..self.axes.len()).any(is_shared);
        require!(!races, "parallel points all store to {access}");
        self.is_inside(access)?;
        Ok(place | sources)
    }

    /// Whether some nodes use no other results of folds than the `known` ones.
    fn need_only(&self, roots: impl IntoIterator<Item = NodeId>, known: &Range<usize>) -> bool {
        self.body.needed(roots).into_iter().all(|node| match &self.body.nodes[node.index()] {
            Node::Parameter(position) => known.contains(position),
            _ => true,
        })
    }

    fn rows(&mut self, rows: &Rows, stores: &[Store], parallel: Sources, combined: Sources) -> Result {
        let first = rows.columns.as_ref().map_or(0, |columns| columns.fold.initial.len());
        let mut known = first..first;
        for fold in &rows.folds {
            self.fold(fold, combined, known.clone())?;
            known.end += fold.initial.len();
        }
        for store in &rows.finish {
            require!(self.store(store, parallel)? & combined == 0, "a finish uses a combined axis");
        }
        let stored = store_operands(stores).chain(store_operands(&rows.finish));
        require!(self.need_only(stored, &known), "a store uses a column's result before it is known");
        if let Some(Columns { fold, finish }) = &rows.columns {
            self.fold(fold, parallel | combined, known)?;
            for store in finish {
                require!(
                    self.store(store, combined)? & parallel == 0,
                    "a column's finish uses a parallel axis"
                );
            }
            require!(self.need_only(store_operands(finish), &(0..first)), "a column's finish uses a row");
        }
        let loads = |fold: &Fold| fold.combiner.body.nodes.iter().any(|node| matches!(node, Node::Load(_)));
        require!(
            rows.all_folds().all(|fold| fold.regroup && !loads(fold)),
            "a fold of rows is in order, or loads"
        );
        Ok(())
    }

    fn fold(&mut self, fold: &Fold, combined: Sources, known: Range<usize>) -> Result {
        let initial = self.uses(fold.initial.clone())?;
        self.uses(fold.elements.clone())?;
        require!(initial & combined == 0, "a fold's initial value uses a combined axis");
        let is_ready = initial & PARAMETERS == 0 && self.need_only(fold.elements.iter().copied(), &known);
        require!(is_ready, "a fold uses its own result");
        let types = types_of(&fold.initial, self.body)?;
        require!(
            types_of(&fold.elements, self.body)? == types,
            "a fold's elements and initial values differ"
        );
        require!(fold.regroup || !(fold.in_blocks || fold.contracts), "a fold in order may not be regrouped");
        self.combiner(&fold.combiner, &types)
    }

    fn combiner(&self, Combiner { body, results }: &Combiner, types: &[Scalar]) -> Result {
        let check = || {
            let mut nodes = Nodes::new(body, self.buffers, &[], &types.repeat(2))?;
            nodes.uses(results.iter().copied())?;
            require!(types_of(results, body)? == types, "its results are not {types:?}");
            nodes.all_are_used()
        };
        check().map_err(|error| error.within("the combiner"))
    }

    fn all_are_used(&self) -> Result {
        let unused = self.is_used.iter().position(|&is_used| !is_used);
        require!(unused.is_none(), "%{} is not used", unused.unwrap_or_default());
        Ok(())
    }
}

fn is_integer(ty: Scalar) -> bool {
    matches!(ty, Scalar::I32 | Scalar::I64)
}

fn takes_unary(op: Unary, from: Scalar, to: Scalar) -> bool {
    use Unary::*;
    match op {
        Negate | Abs | Sqrt | Floor | Ceil | Truncate | RoundEven => from == to && to.is_float(),
        Not => from == to && !to.is_float(),
        PopulationCount | LeadingZeros => from == to && is_integer(to),
        Convert => from != Scalar::Bool && to != Scalar::Bool,
        ZeroExtend => (from, to) == (Scalar::I32, Scalar::I64),
        Bitcast => from.bits() == to.bits() && from.is_float() != to.is_float(),
        FromHalf => (from, to) == (Scalar::I32, Scalar::F32),
        ToHalf => (from, to) == (Scalar::F32, Scalar::I32),
        Hardware(op) => (from, to) == op.scalars(),
    }
}

fn takes_binary(op: Binary, ty: Scalar) -> bool {
    use Binary::*;
    match op {
        Add | Subtract | Multiply | Divide | Minimum | Maximum => ty != Scalar::Bool,
        And | Or | Xor => !ty.is_float(),
        DivideUnsigned | MinimumUnsigned | MaximumUnsigned | RotateLeft => is_integer(ty),
        ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => is_integer(ty),
        Scale => ty.is_float(),
        Hardware(op) => ty == op.scalar(),
    }
}
