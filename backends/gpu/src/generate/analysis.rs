//! What a kernel's nodes and accesses depend on.

use ferrule_compiler::kernel::{
    Access, Affine, Binary, Body, Comparison, Fold, Kernel, Node, NodeId, Role, Term, Unary,
};
use ferrule_stablehlo::ElementType;

use super::writer::Lanes;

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
    varying_across(body, Lanes { axis, count: 1 })
}

/// Which nodes differ between lanes.
pub(super) fn varying_across(body: &Body, lanes: Lanes) -> Vec<bool> {
    let (mut varies, axis) = (Vec::<bool>::with_capacity(body.nodes.len()), lanes.axis);
    for node in &body.nodes {
        if changes_between_groups(body, node, lanes, |node| varies[node.index()]) {
            varies.push(false);
            continue;
        }
        let directly = match node {
            Node::Index(index) => index.stride(axis) != 0,
            Node::Load(access) => access.index.stride(axis) != 0,
            _ => false,
        };
        varies.push(directly || node.operands().iter().any(|operand| varies[operand.index()]));
    }
    varies
}

/// The two factors of each of a fold's terms, if it only adds up products from zero.
pub(super) fn factors(kernel: &Kernel, fold: &Fold) -> Option<Vec<[NodeId; 2]>> {
    let is_plain = fold.regroup && fold.contracts && kernel.stores.is_empty();
    let pair = |at: usize| match kernel.body.nodes[fold.elements[at].index()] {
        Node::Binary(Binary::Multiply, a, b) if is_plain && fold.combiner.adds(at) => {
            (kernel.body.nodes[fold.initial[at].index()] == Node::Constant(0)).then_some([a, b])
        }
        _ => None,
    };
    (0..fold.elements.len()).map(pair).collect()
}

/// The node that has the bits of a factor as they are staged, if there is one.
pub(super) fn bits_of(body: &Body, factor: NodeId, element: ElementType) -> Option<NodeId> {
    let node = |id: NodeId| &body.nodes[id.index()];
    match (element, node(factor)) {
        (ElementType::F32, Node::Load(_)) => Some(factor),
        (ElementType::F16, &Node::Unary(Unary::FromHalf, bits)) => Some(bits),
        (ElementType::BF16, &Node::Unary(Unary::Bitcast, shifted)) => match *node(shifted) {
            Node::Binary(Binary::ShiftLeft, bits, by) if *node(by) == Node::Constant(16) => Some(bits),
            _ => None,
        },
        _ => None,
    }
}

/// Which nodes a vendor's compiler might find to be constant, once it has unrolled a loop.
pub(super) fn foldable(body: &Body) -> Vec<bool> {
    let mut folds = Vec::<bool>::with_capacity(body.nodes.len());
    for node in &body.nodes {
        folds.push(match *node {
            Node::Load(_) | Node::Parameter(_) => false,
            Node::Select(condition, a, b) => {
                folds[condition.index()] && (folds[a.index()] || folds[b.index()])
            }
            _ => node.operands().iter().all(|operand| folds[operand.index()]),
        });
    }
    folds
}

/// Whether a node compares or divides a position so that it changes only from one group of lanes to the next, as
/// the mask of an aligned part of a concatenation does.
pub(super) fn changes_between_groups(
    body: &Body,
    node: &Node,
    lanes: Lanes,
    varies: impl Fn(NodeId) -> bool,
) -> bool {
    let (Node::Compare(Comparison::Less | Comparison::LessUnsigned, position, limit)
    | Node::Compare(Comparison::LessEqual, limit, position)
    | Node::Binary(Binary::DivideUnsigned, position, limit)) = *node
    else {
        return false;
    };
    let (Node::Index(index), &Node::Constant(limit)) =
        (&body.nodes[position.index()], &body.nodes[limit.index()])
    else {
        return false;
    };
    lanes.count > 1
        && index.stride(lanes.axis) == 1
        && !index.nodes().any(varies)
        && limit.trailing_zeros().min(alignment(body, index, lanes.axis, 0)) >= lanes.count.ilog2()
}

/// How many low bits are surely zero in `index + offset`, apart from its term for one axis.
pub(super) fn alignment(body: &Body, index: &Affine, axis: usize, offset: i64) -> u32 {
    let zeros = index.terms.iter().filter_map(|&(term, coefficient)| match term {
        Term::Axis(other) => (other as usize != axis).then_some(coefficient.trailing_zeros()),
        Term::Node(node) => Some(coefficient.trailing_zeros() + low_zeros(body, node)),
    });
    zeros.fold(index.constant.wrapping_add(offset).trailing_zeros(), u32::min)
}

/// How many of an integer's lowest bits are surely zero.
fn low_zeros(body: &Body, node: NodeId) -> u32 {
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
