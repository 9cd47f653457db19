//! Questions about a kernel that the interpreter and the JIT both ask.

use ferrule_compiler::kernel::{Body, Combiner, Fold, Form, Kernel, Node, NodeId, Role, Store};

/// Calls `visit` on each node that `node` uses.
#[inline]
pub fn for_each_operand(node: &Node, mut visit: impl FnMut(NodeId)) {
    match *node {
        Node::Constant(_) | Node::Parameter(_) => {}
        Node::Unary(_, a) => visit(a),
        Node::Binary(_, a, b) | Node::Compare(_, a, b) => [a, b].into_iter().for_each(visit),
        Node::Fma(a, b, c) | Node::Select(a, b, c) => [a, b, c].into_iter().for_each(visit),
        _ => node.operands().into_iter().for_each(visit),
    }
}

/// The nodes that `roots` need, themselves included, operands first.
pub fn needed(body: &Body, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
    let mut marked = vec![false; body.nodes.len()];
    for root in roots {
        marked[root.index()] = true;
    }
    let mut order = Vec::with_capacity(marked.len());
    for (at, node) in body.nodes.iter().enumerate().rev() {
        if marked[at] {
            order.push(NodeId(at as u32));
            for_each_operand(node, |operand| marked[operand.index()] = true);
        }
    }
    order.reverse();
    order
}

/// The nodes that `stores` use directly.
pub fn store_operands(stores: &[Store]) -> impl Iterator<Item = NodeId> {
    stores.iter().flat_map(|store| store.access.operands().chain([store.value]))
}

/// The fold of a reduction or a scan.
pub fn fold(kernel: &Kernel) -> Option<&Fold> {
    match &kernel.form {
        Form::Reduce { fold, .. } | Form::Scan(fold) => Some(fold),
        Form::Map | Form::Scatter(_) => None,
    }
}

/// The combiner of a reduction, a scan or a scatter.
pub fn combiner(kernel: &Kernel) -> Option<&Combiner> {
    match &kernel.form {
        Form::Scatter(combiner) => Some(combiner),
        _ => fold(kernel).map(|fold| &fold.combiner),
    }
}

/// Whether a combiner's result at `position` is the sum of the two values at that position.
#[cfg(target_arch = "x86_64")]
pub fn adds(combiner: &Combiner, position: usize) -> bool {
    use ferrule_compiler::kernel::Binary::Add;
    let Node::Binary(Add, left, right) = combiner.body.nodes[combiner.results[position].index()] else {
        return false;
    };
    let operands = [left, right].map(|id| &combiner.body.nodes[id.index()]);
    [position, combiner.results.len() + position].iter().all(|&own| operands.contains(&&Node::Parameter(own)))
}

/// The axes that have `role`, outermost first.
pub fn axes_with(kernel: &Kernel, role: Role) -> impl DoubleEndedIterator<Item = usize> {
    (0..kernel.axes.len()).filter(move |&axis| kernel.axes[axis].role == role)
}
