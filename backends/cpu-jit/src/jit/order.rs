//! Orders a point's nodes, so that few values are alive at once, and so that the costly arms of selections lie
//! together and can be skipped where no lane takes them.
//!
//! A special function computes every one of its cases and keeps one, and so does a `cond` under `vmap`. A skipped node
//! counts as 0, which only reaches lanes that are not selected. Nodes that could fault on that are never skipped, nor
//! is anything that they need.

use std::ops::Range;

use ferrule_compiler::kernel::{Binary, Body, Comparison, Form, Kernel, Node, NodeId, Unary, store_operands};
use rustc_hash::FxHashMap;

use super::facts::NodeFacts;

/// Fewer instructions than this take about as long as a branch that the processor did not foresee.
const WORTH_SKIPPING: usize = 40;
/// Arms lie at most this deep in each other, which keeps the pass linear.
const NESTING: usize = 12;
/// A shorter body has no arm worth skipping, and few values alive in any order.
pub const WORTH_ORDERING: usize = 32;

/// Nodes that only matter in the lanes where `condition` equals `is_taken`.
#[derive(Clone, Debug)]
pub struct Guard {
    pub condition: NodeId,
    pub is_taken: bool,
    /// Positions in [`Order::nodes`].
    pub span: Range<usize>,
    /// Those of the nodes that later ones use.
    pub results: Vec<NodeId>,
}

#[derive(Clone, Debug, Default)]
pub struct Order {
    pub nodes: Vec<NodeId>,
    /// Each comes before those inside it and those after it.
    pub guards: Vec<Guard>,
    /// In a loop, the nodes in the longest chain.
    pub height: usize,
}

/// The nodes that only one side of some selections needs. Arm 0 has all the others.
struct Arm {
    parent: usize,
    depth: usize,
    condition: NodeId,
    is_taken: bool,
    /// Whether it is for special values, so that a branch round it is foreseen.
    is_rare: bool,
    /// With the arms inside it.
    cost: usize,
}

struct Arms<'a> {
    body: &'a Body,
    arms: Vec<Arm>,
    /// The innermost arm of each node.
    homes: Vec<usize>,
}

/// About the number of instructions that a node takes.
fn cost(node: &Node) -> usize {
    match node {
        Node::Constant(_) | Node::Unary(Unary::Bitcast, _) => 0,
        Node::Unary(Unary::Sqrt, _) | Node::Binary(Binary::Divide | Binary::Scale, ..) => 6,
        _ => 1,
    }
}

/// The value that a condition nearly always has, if it tests floats for special values within `depth` steps.
fn usual_value(body: &Body, id: NodeId, depth: usize) -> Option<bool> {
    let inner = |id| usual_value(body, id, depth.checked_sub(1)?);
    let is_extreme = |id: NodeId| match body.nodes[id.index()] {
        Node::Constant(bits) => {
            let size = body.types[id.index()].float(bits).abs();
            size > 1e30 || size > 0.0 && size < 1e-30
        }
        _ => false,
    };
    match body.nodes[id.index()] {
        Node::Compare(op, a, b) if body.types[a.index()].is_float() => match op {
            Comparison::Equal => Some(a == b),
            Comparison::NotEqual => Some(a != b),
            _ if is_extreme(a) || is_extreme(b) => {
                let ty = body.types[a.index()];
                let [a, b] = [a, b].map(|id| {
                    if let Node::Constant(bits) = body.nodes[id.index()] { bits } else { ty.round(1.0) }
                });
                Some(op.apply(ty, a, b))
            }
            _ => None,
        },
        Node::Unary(Unary::Not, a) => inner(a).map(|value| !value),
        Node::Binary(op @ (Binary::And | Binary::Or), a, b) => match [a, b].map(inner) {
            [Some(a), Some(b)] => Some(if op == Binary::And { a && b } else { a || b }),
            [a, b] => a.or(b).filter(|&value| value == (op == Binary::Or)),
        },
        _ => None,
    }
}

/// The longest chain of operands behind each node.
fn heights(body: &Body) -> Vec<u32> {
    let mut heights = vec![0u32; body.nodes.len()];
    for (id, node) in body.nodes.iter().enumerate() {
        node.for_each_operand(|operand| heights[id] = heights[id].max(heights[operand.index()] + 1));
    }
    heights
}

/// The nodes that `roots` need, with the longest chain of each one's operands first.
fn longest_first(body: &Body, heights: &[u32], roots: &[NodeId]) -> Vec<NodeId> {
    let (mut order, mut is_seen) = (Vec::with_capacity(heights.len()), vec![false; heights.len()]);
    let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root, false)).collect();
    while let Some((id, is_ready)) = stack.pop() {
        if is_ready {
            order.push(id);
        } else if !std::mem::replace(&mut is_seen[id.index()], true) {
            stack.push((id, true));
            let first = stack.len();
            body.nodes[id.index()].for_each_operand(|operand| stack.push((operand, false)));
            stack[first..].sort_by_key(|(operand, _)| heights[operand.index()]);
        }
    }
    order
}

impl Order {
    pub fn new(kernel: &Kernel, facts: &NodeFacts) -> Option<Self> {
        let elements = match &kernel.form {
            Form::Map => &[][..],
            Form::Reduce { fold, .. } => &fold.elements,
            Form::Rows(_) | Form::Scan(_) | Form::Scatter(_) => return None,
        };
        let roots: Vec<_> = elements.iter().copied().chain(store_operands(&kernel.stores)).collect();
        let (body, mut nodes) = (&kernel.body, facts.point.clone());
        let mut order = Self::default();
        if !kernel.axes.is_empty() {
            let heights = heights(body);
            order.height = roots.iter().map(|root| heights[root.index()] as usize).max().unwrap_or(0);
            let other = longest_first(body, &heights, &roots);
            if facts.pressure(body, &other) < facts.pressure(body, &nodes) {
                nodes = other;
            }
        }
        Arms::new(body, facts, &nodes, &roots).gather(0, nodes, &mut order);
        if !order.guards.is_empty() {
            let mut last_uses = vec![0; body.nodes.len()];
            for (position, id) in order.nodes.iter().enumerate() {
                body.nodes[id.index()].for_each_operand(|operand| last_uses[operand.index()] = position);
            }
            for Guard { span, results, .. } in &mut order.guards {
                results
                    .extend(order.nodes[span.clone()].iter().filter(|id| last_uses[id.index()] >= span.end));
            }
        }
        Some(order)
    }
}

impl<'a> Arms<'a> {
    fn new(body: &'a Body, facts: &NodeFacts, nodes: &[NodeId], roots: &[NodeId]) -> Self {
        const UNUSED: usize = usize::MAX;
        let whole =
            Arm { parent: 0, depth: 0, condition: NodeId(0), is_taken: true, is_rare: false, cost: 0 };
        let mut this = Self { body, arms: vec![whole], homes: vec![UNUSED; body.nodes.len()] };
        roots.iter().for_each(|root| this.homes[root.index()] = 0);
        let mut known = FxHashMap::default();
        for &id in nodes.iter().rev() {
            let node = &body.nodes[id.index()];
            let divides = matches!(node, Node::Binary(Binary::Divide | Binary::DivideUnsigned, ..));
            let may_fault = matches!(node, Node::Load(_)) || divides && !body.types[id.index()].is_float();
            if may_fault || matches!(node, Node::Constant(_)) || this.homes[id.index()] == UNUSED {
                this.homes[id.index()] = 0;
            }
            let (home, mut position) = (this.homes[id.index()], 0);
            this.arms[home].cost += cost(node);
            let usual =
                if let Node::Select(condition, ..) = *node { usual_value(body, condition, 3) } else { None };
            node.for_each_operand(|operand| {
                let arm = match *node {
                    // It may be lifted out of a loop.
                    _ if facts.depends[operand.index()] != facts.depends[id.index()] => 0,
                    _ if usual == Some(position == 1) => home,
                    Node::Select(condition, ..) if position > 0 && this.arms[home].depth < NESTING => {
                        let (depth, is_taken) = (this.arms[home].depth + 1, position == 1);
                        *known.entry((home, condition, is_taken)).or_insert_with(|| {
                            this.arms.push(Arm {
                                parent: home,
                                depth,
                                condition,
                                is_taken,
                                is_rare: usual.is_some(),
                                cost: 0,
                            });
                            this.arms.len() - 1
                        })
                    }
                    _ => home,
                };
                this.homes[operand.index()] = match this.homes[operand.index()] {
                    UNUSED => arm,
                    other => this.around_both(arm, other),
                };
                position += 1;
            });
        }
        for arm in (1..this.arms.len()).rev() {
            let Arm { parent, cost, .. } = this.arms[arm];
            this.arms[parent].cost += cost;
        }
        this
    }

    fn around_both(&self, mut a: usize, mut b: usize) -> usize {
        // An arm has a higher number than its parent.
        while a != b {
            (a, b) = (self.arms[a.max(b)].parent, a.min(b));
        }
        a
    }

    fn is_worth_skipping(&self, arm: usize, cost: usize) -> bool {
        cost >= if self.arms[arm].is_rare { WORTH_SKIPPING / 4 } else { WORTH_SKIPPING }
    }

    /// The costly arm directly inside `outer` that holds a node.
    fn inner_arm(&self, outer: usize, id: NodeId) -> Option<usize> {
        let mut arm = self.homes[id.index()];
        while arm > outer && self.arms[arm].parent != outer {
            arm = self.arms[arm].parent;
        }
        (arm > outer && self.is_worth_skipping(arm, self.arms[arm].cost)).then_some(arm)
    }

    /// Appends some nodes of `outer`. Those of an arm inside it wait until a selection needs one of them.
    fn gather(&self, outer: usize, nodes: Vec<NodeId>, order: &mut Order) {
        let mut waiting = FxHashMap::<usize, Vec<NodeId>>::default();
        for id in nodes {
            if let Some(arm) = self.inner_arm(outer, id) {
                waiting.entry(arm).or_default().push(id);
                continue;
            }
            if let Node::Select(_, a, b) = self.body.nodes[id.index()] {
                for arm in [a, b].into_iter().filter_map(|operand| self.inner_arm(outer, operand)) {
                    self.guard(arm, waiting.remove(&arm).unwrap_or_default(), order);
                }
            }
            order.nodes.push(id);
        }
        // The selections that need these come in a later part of `outer`, and so may their conditions.
        let mut left: Vec<_> = waiting.into_iter().collect();
        left.sort_unstable();
        order.nodes.extend(left.into_iter().flat_map(|(_, nodes)| nodes));
    }

    fn guard(&self, arm: usize, nodes: Vec<NodeId>, order: &mut Order) {
        if self.is_worth_skipping(arm, nodes.iter().map(|id| cost(&self.body.nodes[id.index()])).sum()) {
            let (Arm { condition, is_taken, .. }, start) = (&self.arms[arm], order.nodes.len());
            let span = start..start + nodes.len();
            order.guards.push(Guard {
                condition: *condition,
                is_taken: *is_taken,
                span,
                results: Vec::new(),
            });
        }
        self.gather(arm, nodes, order);
    }
}
