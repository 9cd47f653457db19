//! A kernel's final form: no unused node or buffer, and no two axes that could be one.

use crate::kernel::{
    Access, Affine, Axis, Body, Combiner, Fold, Form, Kernel, Node, NodeId, Rows, Store, Term,
};

fn mark(body: &Body, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
    let mut live = vec![false; body.nodes.len()];
    body.needed(roots).into_iter().for_each(|node| live[node.index()] = true);
    live
}

/// Which nodes of the kernel's body matter.
pub(super) fn live_nodes(kernel: &Kernel) -> Vec<bool> {
    let stored = kernel.all_stores().flat_map(|store| store.access.operands().chain([store.value]));
    let folded = kernel.folds().flat_map(|fold| fold.initial.iter().chain(&fold.elements)).copied();
    mark(&kernel.body, stored.chain(folded))
}

/// Gives the new kernel, and the old position of each of its buffers.
pub(super) fn compact(mut kernel: Kernel, live: &[bool]) -> (Kernel, Vec<usize>) {
    let mut renamer = Renamer {
        axes: merge_axes(&mut kernel, live),
        buffers: vec![None; kernel.buffers.len()],
        used: Vec::new(),
        nodes: Vec::new(),
    };
    renamer.body(&mut kernel.body, live);
    renamer.stores(&mut kernel.stores);
    match &mut kernel.form {
        Form::Map => {}
        Form::Reduce { fold, finish } => {
            renamer.stores(finish);
            renamer.fold(fold);
        }
        Form::Rows(rows) => renamer.rows(rows),
        Form::Scan(fold) => renamer.fold(fold),
        Form::Scatter(combiner) => renamer.combiner(combiner),
    }
    kernel.buffers = renamer.used.iter().map(|&old| kernel.buffers[old]).collect();
    (kernel, renamer.used)
}

/// Merges each axis into the next where every index allows it. Gives the new number of each that remains.
fn merge_axes(kernel: &mut Kernel, live: &[bool]) -> Vec<Option<u32>> {
    let nodes = kernel.body.nodes.iter().zip(live).filter(|(_, live)| **live);
    let indices: Vec<&Affine> = nodes
        .filter_map(|(node, _)| match node {
            Node::Index(index) => Some(&**index),
            Node::Load(access) => Some(&access.index),
            _ => None,
        })
        .chain(kernel.all_stores().map(|store| &store.access.index))
        .collect();
    let (mut merged, mut numbers, mut outer_extent) = (Vec::new(), Vec::new(), 1);
    for (at, &axis) in kernel.axes.iter().enumerate() {
        let continues = kernel.axes.get(at + 1).is_some_and(|next| {
            next.role == axis.role
                && indices
                    .iter()
                    .all(|index| index.stride(at) == index.stride(at + 1).wrapping_mul(next.extent as i64))
        });
        outer_extent *= axis.extent;
        numbers.push((!continues).then_some(merged.len() as u32));
        if !continues {
            merged.push(Axis { extent: std::mem::replace(&mut outer_extent, 1), role: axis.role });
        }
    }
    kernel.axes = merged;
    numbers
}

struct Renamer {
    axes: Vec<Option<u32>>,
    buffers: Vec<Option<usize>>,
    /// The old position of each buffer, in the order of first use, so that equal kernels compare equal.
    used: Vec<usize>,
    /// The new id of each node of the latest body.
    nodes: Vec<NodeId>,
}

impl Renamer {
    fn node(&self, node: &mut NodeId) {
        *node = self.nodes[node.index()];
    }

    fn index(&self, index: &mut Affine) {
        index.terms.retain(|(term, _)| match term {
            Term::Axis(axis) => self.axes[*axis as usize].map(|number| *axis = number).is_some(),
            Term::Node(node) => {
                self.node(node);
                true
            }
        });
    }

    fn access(&mut self, access: &mut Access) {
        self.index(&mut access.index);
        access.mask.iter_mut().for_each(|mask| self.node(mask));
        access.buffer = *self.buffers[access.buffer].get_or_insert_with(|| {
            self.used.push(access.buffer);
            self.used.len() - 1
        });
    }

    fn body(&mut self, body: &mut Body, live: &[bool]) {
        let Body { nodes, types } = std::mem::take(body);
        self.nodes.clear();
        for ((mut node, ty), &live) in nodes.into_iter().zip(types).zip(live) {
            self.nodes.push(NodeId(body.nodes.len() as u32));
            if !live {
                continue;
            }
            match &mut node {
                Node::Constant(_) | Node::Parameter(_) => {}
                Node::Index(index) => self.index(index),
                Node::Load(access) => self.access(access),
                Node::Unary(_, a) => self.node(a),
                Node::Binary(_, a, b) | Node::Compare(_, a, b) => {
                    [a, b].into_iter().for_each(|operand| self.node(operand))
                }
                Node::Fma(a, b, c) | Node::Select(a, b, c) => {
                    [a, b, c].into_iter().for_each(|operand| self.node(operand))
                }
                Node::SlowPath { operands: [a, b], when, otherwise, .. } => {
                    [a, b, when, otherwise].into_iter().for_each(|operand| self.node(operand))
                }
            }
            body.nodes.push(node);
            body.types.push(ty);
        }
    }

    fn stores(&mut self, stores: &mut [Store]) {
        for store in stores {
            self.access(&mut store.access);
            self.node(&mut store.value);
        }
    }

    fn fold(&mut self, fold: &mut Fold) {
        fold.initial.iter_mut().chain(&mut fold.elements).for_each(|node| self.node(node));
        self.combiner(&mut fold.combiner);
    }

    fn rows(&mut self, rows: &mut Rows) {
        self.stores(&mut rows.finish);
        rows.columns.iter_mut().for_each(|columns| self.stores(&mut columns.finish));
        let nodes = self.nodes.clone();
        for fold in rows.folds.iter_mut().chain(rows.columns.as_mut().map(|columns| &mut columns.fold)) {
            self.nodes.clone_from(&nodes);
            self.fold(fold);
        }
    }

    fn combiner(&mut self, combiner: &mut Combiner) {
        let live = mark(&combiner.body, combiner.results.iter().copied());
        self.body(&mut combiner.body, &live);
        combiner.results.iter_mut().for_each(|result| self.node(result));
    }
}
