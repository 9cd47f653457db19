//! Writes what a kernel computes at a point, or at a few neighbouring ones.
//!
//! The position along axis `n` is the C variable `a{n}`, which the caller declares.

mod access;

use std::cell::OnceCell;

use ferrule_compiler::kernel::{
    Access, Affine, Binary, Body, Combiner, Fold, Kernel, Node, NodeId, Scalar, Term, Unary,
};

use super::Limits;
use super::analysis::{changes_between_groups, foldable};
use super::scalar::{self, from_bits, memory_name, to_bits, type_name, word_name};
use super::text::{Text, emit};
use crate::Dialect;

/// The widest access.
pub(super) const VECTOR_BYTES: usize = 16;

/// Where one of a kernel's buffers is.
#[derive(Clone)]
pub(super) struct Binding {
    /// An expression of type `GLOBAL char*`.
    pub pointer: String,
    /// How far it is past a multiple of [`ALIGNMENT`](super::ALIGNMENT).
    pub misalignment: usize,
}

/// The consecutive points that a thread takes at once. The first is at a multiple of `count`, which is a
/// power of two.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub axis: usize,
    pub count: usize,
}

impl Lanes {
    pub const ONE: Self = Self { axis: usize::MAX, count: 1 };
}

/// The expressions of the nodes computed so far: one for each lane, or one for all.
#[derive(Clone)]
pub(super) struct Values<'a> {
    body: &'a Body,
    lanes: Lanes,
    names: Vec<Vec<String>>,
    foldable: OnceCell<Vec<bool>>,
}

impl<'a> Values<'a> {
    pub fn new(body: &'a Body, lanes: Lanes, parameters: &[String]) -> Self {
        let given = |node: &Node| match *node {
            Node::Parameter(position) => parameters.get(position).cloned().into_iter().collect(),
            _ => Vec::new(),
        };
        Self { body, lanes, names: body.nodes.iter().map(given).collect(), foldable: OnceCell::new() }
    }

    pub fn get(&self, node: NodeId, lane: usize) -> &str {
        let names = &self.names[node.index()];
        &names[lane.min(names.len() - 1)]
    }

    pub fn all(&self, nodes: &[NodeId], lane: usize) -> Vec<String> {
        nodes.iter().map(|&node| self.get(node, lane).to_owned()).collect()
    }

    pub fn set(&mut self, node: NodeId, value: String) {
        self.names[node.index()] = vec![value];
    }

    fn varies(&self, node: NodeId) -> bool {
        self.names[node.index()].len() > 1
    }
}

pub(super) struct Writer<'a> {
    pub text: &'a mut Text,
    pub kernel: &'a Kernel,
    pub limits: &'a Limits,
    pub bindings: &'a [Binding],
    /// The type of positions. It has 32 bits where all are below 2^31, which leaves room for a step past the end.
    index_scalar: Scalar,
}

impl<'a> Writer<'a> {
    pub fn new(text: &'a mut Text, kernel: &'a Kernel, limits: &'a Limits, bindings: &'a [Binding]) -> Self {
        let longest =
            kernel.buffers.iter().map(|buffer| buffer.length).fold(kernel.point_count(), usize::max);
        let index_scalar = if longest < 1 << 31 { Scalar::I32 } else { Scalar::I64 };
        Self { text, kernel, limits, bindings, index_scalar }
    }

    pub fn index_type(&self) -> &'static str {
        type_name(self.index_scalar)
    }

    /// Opens a scope that runs for each `block` below `count`, and gives the number of blocks to launch.
    pub fn open_blocks(&mut self, count: usize) -> usize {
        let launched = count.min(self.limits.most_blocks);
        self.text.open_blocks(self.index_type(), count, launched);
        launched
    }

    pub fn position(&mut self, name: &str, value: &str) {
        let ty = self.index_type();
        emit!(self.text, "{ty} {name} = {value};");
    }

    /// Declares the positions along `axes` of the point, or group of lanes, with a row-major number.
    pub fn decode(&mut self, number: &str, axes: &[usize], lanes: Lanes) {
        let mut inner = 1;
        for (order, &axis) in axes.iter().enumerate().rev() {
            let step = if axis == lanes.axis { lanes.count } else { 1 };
            let steps = self.kernel.axes[axis].extent / step;
            let mut value = number.to_owned();
            for (operator, operand, matters) in
                [('/', inner, inner > 1), ('%', steps, order > 0), ('*', step, step > 1)]
            {
                if matters {
                    value = format!("{value} {operator} {operand}u");
                }
            }
            self.position(&format!("a{axis}"), &value);
            inner *= steps;
        }
    }

    /// Opens a loop along each axis.
    pub fn open_loops(&mut self, axes: &[usize], lanes: Lanes) {
        let ty = self.index_type();
        for &axis in axes {
            let (extent, step) =
                (self.kernel.axes[axis].extent, if axis == lanes.axis { lanes.count } else { 1 });
            emit!(self.text, "for ({ty} a{axis} = 0; a{axis} < {extent}u; a{axis} += {step}u) {{");
        }
    }

    /// An index in the wrapping arithmetic of `ty`.
    fn affine(&self, index: &Affine, ty: Scalar, values: &Values, lane: usize) -> String {
        let along = if lane == 0 { 0 } else { index.stride(values.lanes.axis).wrapping_mul(lane as i64) };
        let literal = |number: i64| scalar::constant(ty, ty.wrap(number as u64));
        let name = type_name(ty);
        let terms = index.terms.iter().map(|&(term, coefficient)| {
            let value = match term {
                Term::Axis(axis) if ty == self.index_scalar => format!("a{axis}"),
                Term::Axis(axis) => format!("({name})a{axis}"),
                Term::Node(node) => match (values.body.types[node.index()], values.get(node, lane)) {
                    (Scalar::I32, value) if ty == Scalar::I64 => format!("(u64)(i32){value}"),
                    (_, value) => format!("({name}){value}"),
                },
            };
            if coefficient == 1 { value } else { format!("{value} * {}", literal(coefficient)) }
        });
        let constant = index.constant.wrapping_add(along);
        let constant = (constant != 0 || index.terms.is_empty()).then(|| literal(constant));
        terms.chain(constant).collect::<Vec<_>>().join(" + ")
    }

    /// The position of an access in its buffer.
    pub fn element(&self, access: &Access, values: &Values, lane: usize) -> String {
        self.affine(&access.index, self.index_scalar, values, lane)
    }

    /// An element's bits, as a place in C.
    pub fn memory(&self, access: &Access, values: &Values, lane: usize) -> String {
        let ty = memory_name(self.kernel.buffers[access.buffer].storage);
        format!(
            "((GLOBAL {ty}*){})[{}]",
            self.bindings[access.buffer].pointer,
            self.element(access, values, lane)
        )
    }

    /// Computes what `roots` need and `values` lacks.
    pub fn compute(&mut self, values: &mut Values, roots: impl IntoIterator<Item = NodeId>) {
        let (body, lanes) = (values.body, values.lanes);
        let needed = body.needed_beyond(roots, |id| !values.names[id.index()].is_empty());
        for position in needed.into_iter().map(NodeId::index) {
            let (node, ty) = (&body.nodes[position], body.types[position]);
            let follows = |index: &Affine| lanes.count > 1 && index.stride(lanes.axis) != 0;
            let varies = node.operands().into_iter().any(|operand| values.varies(operand))
                || matches!(node, Node::Index(index) if follows(index))
                || matches!(node, Node::Load(access) if follows(&access.index));
            let is_even = || changes_between_groups(body, node, lanes, |node| values.varies(node));
            let count = if varies && !is_even() { lanes.count } else { 1 };
            values.names[position] = match node {
                Node::Constant(bits) => vec![scalar::constant(ty, *bits)],
                Node::Load(access) => self.load(access, values, count),
                &Node::Binary(Binary::Divide, a, b)
                    if ty == Scalar::F32 && count > 1 && self.limits.dialect == Dialect::Cuda =>
                {
                    self.divide((0..count).map(|lane| [a, b].map(|node| values.get(node, lane))).collect())
                }
                _ => (0..count)
                    .map(|lane| {
                        let value = self.expression(node, ty, values, lane);
                        self.text.define(type_name(ty), &value)
                    })
                    .collect(),
            };
        }
    }

    /// Correctly rounded quotients. Each `/` would have a branch of its own, and take the slow way for a zero.
    fn divide(&mut self, lanes: Vec<[&str; 2]>) -> Vec<String> {
        let quick = |[a, b]: &[&str; 2]| self.text.define("f32", &format!("quick_quotient({a}, {b})"));
        let quotients: Vec<_> = lanes.iter().map(quick).collect();
        let checks: Vec<_> = lanes
            .iter()
            .zip(&quotients)
            .map(|([a, _], quotient)| format!("is_quotient({a}, {quotient})"))
            .collect();
        emit!(self.text, "if (!({})) {{", checks.join(" & "));
        for ([a, b], quotient) in lanes.iter().zip(&quotients) {
            emit!(self.text, "{quotient} = divide_f32({a}, {b});");
        }
        self.text.close();
        quotients
    }

    /// Gives a node the value in each lane whose bits were put aside.
    pub fn restore(&mut self, values: &mut Values, node: NodeId, bits: impl Fn(usize) -> String) {
        let ty = values.body.types[node.index()];
        let value = |lane| self.text.define(type_name(ty), &from_bits(ty, &bits(lane)));
        values.names[node.index()] = (0..values.lanes.count).map(value).collect();
    }

    fn expression(&self, node: &Node, ty: Scalar, values: &Values, lane: usize) -> String {
        let (value, type_of) =
            (|node| values.get(node, lane), |node: NodeId| values.body.types[node.index()]);
        let node_of = |node: NodeId| &values.body.nodes[node.index()];
        match *node {
            Node::Index(ref index) => self.affine(index, ty, values, lane),
            // Unless arithmetic has just made it, a NaN keeps its bits, which the instructions for `f16` need not.
            Node::Unary(Unary::FromHalf, a)
                if !matches!(
                    node_of(a),
                    Node::Unary(Unary::ToHalf, _) | Node::Binary(Binary::Hardware(_), ..)
                ) =>
            {
                format!("from_half_or_nan({})", value(a))
            }
            Node::Unary(Unary::ToHalf, a) if !is_arithmetic(node_of(a)) => {
                format!("to_half_or_nan({})", value(a))
            }
            Node::Unary(op @ Unary::Hardware(own), a)
                if own.is_estimate() && values.foldable.get_or_init(|| foldable(values.body))[a.index()] =>
            {
                scalar::unary(op, ty, ty, &format!("UNKNOWN_f32({})", value(a)))
            }
            Node::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRightLogical), a, b) if matches!(*node_of(b), Node::Constant(amount) if amount < ty.bits().into()) =>
            {
                format!("{} {} {}", value(a), if op == Binary::ShiftLeft { "<<" } else { ">>" }, value(b))
            }
            Node::Unary(op, a) => scalar::unary(op, type_of(a), ty, value(a)),
            Node::Binary(op, a, b) => scalar::binary(op, ty, value(a), value(b)),
            Node::Fma(a, b, c) => scalar::fma(ty, value(a), value(b), value(c)),
            Node::Compare(op, a, b) => scalar::compare(op, type_of(a), value(a), value(b)),
            Node::Select(condition, a, b) => format!("{} ? {} : {}", value(condition), value(a), value(b)),
            Node::SlowPath { function, operands: [a, b], when, otherwise } => {
                let slow = scalar::rare(function, ty, value(a), value(b));
                format!("{} ? {slow} : {}", value(when), value(otherwise))
            }
            Node::Constant(_) | Node::Load(_) | Node::Parameter(_) => {
                unreachable!("{node:?} has no expression")
            }
        }
    }

    /// No values yet of the kernel's body, but for the results of its fold.
    pub fn values(&self, lanes: Lanes, parameters: &[String]) -> Values<'a> {
        Values::new(&self.kernel.body, lanes, parameters)
    }

    /// Declares a variable for each value of a fold.
    pub fn accumulators(&mut self, fold: &Fold) -> Vec<String> {
        let types = fold.initial.iter().map(|node| self.kernel.body.types[node.index()]);
        types.map(|ty| self.text.define(type_name(ty), "0")).collect()
    }

    pub fn assign(&mut self, variables: &[String], values: &[String]) {
        variables.iter().zip(values).for_each(|(variable, value)| emit!(self.text, "{variable} = {value};"));
    }

    /// Sets variables to the values of nodes at the current point.
    pub fn assign_nodes(&mut self, variables: &[String], nodes: &[NodeId]) {
        let mut values = self.values(Lanes::ONE, &[]);
        self.compute(&mut values, nodes.iter().copied());
        self.assign(variables, &values.all(nodes, 0));
    }

    /// The combination of two lists of values, in new variables.
    pub fn combine(&mut self, combiner: &Combiner, earlier: &[String], later: &[String]) -> Vec<String> {
        let mut values = Values::new(&combiner.body, Lanes::ONE, &[earlier, later].concat());
        self.compute(&mut values, combiner.results.iter().copied());
        let copy = |&result: &NodeId| match combiner.body.nodes[result.index()] {
            Node::Parameter(_) => {
                self.text.define(type_name(combiner.body.types[result.index()]), values.get(result, 0))
            }
            _ => values.get(result, 0).to_owned(),
        };
        combiner.results.iter().map(copy).collect()
    }

    /// Combines later values into accumulators.
    pub fn accumulate(&mut self, combiner: &Combiner, totals: &[String], later: &[String]) {
        let combined = self.combine(combiner, totals, later);
        self.assign(totals, &combined);
    }

    /// A fold's variables as they are in another lane of the warp. Every thread of the warp must get here.
    pub fn shuffle(&mut self, fold: &Fold, variables: &[String], lane: &str) -> Vec<String> {
        let shuffle = |(node, variable): (&NodeId, &String)| {
            let ty = self.kernel.body.types[node.index()];
            let bits = format!("shuffle_{}({}, {lane})", word_name(ty), to_bits(ty, variable));
            self.text.define(type_name(ty), &from_bits(ty, &bits))
        };
        fold.initial.iter().zip(variables).map(shuffle).collect()
    }
}

/// Whether a float is the result of arithmetic, which may give any NaN.
fn is_arithmetic(node: &Node) -> bool {
    matches!(node, Node::Binary(..) | Node::Fma(..) | Node::Unary(Unary::Hardware(_), _))
}
