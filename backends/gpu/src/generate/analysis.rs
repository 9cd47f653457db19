//! What a kernel's nodes and accesses depend on.

use ferrule_compiler::kernel::{Access, Affine, Binary, Body, Kernel, Node, NodeId, Role, Term, Unary};

/// The loads that the roots need.
pub(super) fn loads(
    body: &Body,
    roots: impl IntoIterator<Item = NodeId>,
) -> impl Iterator<Item = (NodeId, &Access)> {
    body.needed(roots).into_iter().filter_map(|id| match &body.nodes[id.index()] {
        Node::Load(access) => Some((id, &**access)),
        _ => None,
    })
}

/// Which nodes change along an axis.
pub(super) fn varying(body: &Body, axis: usize) -> Vec<bool> {
    let mut varies = Vec::with_capacity(body.nodes.len());
    for node in &body.nodes {
        let directly = match node {
            Node::Index(index) => index.stride(axis) != 0,
            Node::Load(access) => access.index.stride(axis) != 0,
            _ => false,
        };
        varies.push(directly || node.operands().iter().any(|operand| varies[operand.index()]));
    }
    varies
}

/// How many of an integer's lowest bits are surely zero.
pub(super) fn low_zeros(body: &Body, node: NodeId) -> u32 {
    /// Enough for a product that is wrapped around, clamped and widened.
    const DEPTH: u32 = 7;
    fn search(body: &Body, node: NodeId, depth: u32) -> u32 {
        let Some(depth) = depth.checked_sub(1).filter(|_| !body.types[node.index()].is_float()) else {
            return 0;
        };
        let of = |operand| search(body, operand, depth);
        match body.nodes[node.index()] {
            Node::Constant(bits) => bits.trailing_zeros(),
            Node::Index(ref index) => {
                (index.terms.iter().map(|&(_, coefficient)| coefficient.trailing_zeros()))
                    .fold(index.constant.trailing_zeros(), u32::min)
            }
            Node::Unary(Unary::Convert | Unary::ZeroExtend, a) => of(a),
            Node::Binary(Binary::Multiply, a, b) => of(a) + of(b),
            Node::Binary(Binary::ShiftLeft, a, b) => match body.nodes[b.index()] {
                Node::Constant(amount) => of(a) + amount.min(64) as u32,
                _ => of(a),
            },
            Node::Binary(Binary::And, a, b) => of(a).max(of(b)),
            Node::Select(_, a, b)
            | Node::Binary(
                Binary::Add
                | Binary::Subtract
                | Binary::Minimum
                | Binary::Maximum
                | Binary::MinimumUnsigned
                | Binary::MaximumUnsigned,
                a,
                b,
            ) => of(a).min(of(b)),
            _ => 0,
        }
    }
    search(body, node, DEPTH)
}

fn strides(index: &Affine) -> impl Iterator<Item = (usize, u64)> {
    index.terms.iter().filter_map(|&(term, coefficient)| match term {
        Term::Axis(axis) => Some((axis as usize, coefficient.unsigned_abs())),
        Term::Node(_) => None,
    })
}

/// The axis along which some accesses move least, which neighbouring threads should therefore follow. Each
/// access counts by the memory that it covers, and a tie goes to a parallel axis, and then to an inner one.
pub(super) fn closest_axis<'a>(
    kernel: &Kernel,
    accesses: impl IntoIterator<Item = &'a Access>,
) -> Option<usize> {
    let preference = |axis: usize| (kernel.axes[axis].role == Role::Parallel, axis);
    let mut votes = vec![0; kernel.axes.len()];
    for access in accesses {
        let buffer = kernel.buffers[access.buffer];
        let covered: usize = strides(&access.index).map(|(axis, _)| kernel.axes[axis].extent).product();
        let closest = strides(&access.index).max_by_key(|&(axis, stride)| (!stride, preference(axis)));
        if let Some((axis, _)) = closest {
            votes[axis] += covered.min(buffer.length) * buffer.storage.byte_size();
        }
    }
    (0..votes.len()).max_by_key(|&axis| (votes[axis], preference(axis)))
}

/// The axes of one role, outermost first.
pub(super) fn axes(kernel: &Kernel, role: Role) -> Vec<usize> {
    kernel.axes_with(role).collect()
}

/// Makes an axis the innermost of a list, if it is in it.
pub(super) fn move_last(mut axes: Vec<usize>, last: Option<usize>) -> Vec<usize> {
    axes.sort_by_key(|&axis| Some(axis) == last);
    axes
}

/// The number of points that some axes span.
pub(super) fn extent(kernel: &Kernel, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| kernel.axes[axis].extent).product()
}
