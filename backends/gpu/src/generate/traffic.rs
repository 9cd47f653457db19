//! The bytes that launches move to or from memory.
//!
//! An array counts once if a launch reads it and once if it writes it. Of one that is only sliced, gathered from or
//! updated in place, only that part counts. Where blocks each load a tile for themselves, or go over an array
//! several times, each further load counts too, unless all that is read of the array is small enough to stay in
//! the cache. The first part of this follows from a kernel or a call, and each shape reports the rest.

use ferrule_compiler::kernel::{Access, Affine, Buffer, Form, Kernel, Node, NodeId, Term};

use super::analysis::loads;
use super::writer::Writer;

/// A third of the last cache of an H100, which a launch shares among its arrays.
const CACHED_BYTES: usize = 16 << 20;

/// What a launch moves beyond one pass over the arrays of its kernel or call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traffic {
    pub(crate) moved_bytes: u64,
    /// The further loads that the cache serves.
    pub(crate) cached_bytes: u64,
}

impl Traffic {
    /// The blocks together load an array of this size `times` times. It may be a mean, as under a causal mask.
    pub(crate) fn reread(&mut self, array_bytes: usize, times: f64) {
        let total = if array_bytes <= CACHED_BYTES { &mut self.cached_bytes } else { &mut self.moved_bytes };
        *total += (array_bytes as f64 * (times - 1.0)).round() as u64;
    }

    /// The launch reads or writes so much of a plan's workspace, or of an array that counts for another launch.
    pub(crate) fn pass(&mut self, bytes: usize) {
        self.moved_bytes += bytes as u64;
    }
}

impl Writer<'_> {
    /// Reports that the blocks together make the loads behind some nodes `times` times.
    pub fn reread(&mut self, roots: impl IntoIterator<Item = NodeId>, times: f64) {
        let accesses = loads(&self.kernel.body, roots).map(|(_, access)| access);
        parts(self.kernel, accesses).into_iter().for_each(|bytes| self.text.traffic.reread(bytes, times));
    }

    /// Reports that this launch makes the loads behind some nodes, and another of the same kernel does too.
    pub fn read_in_another_launch(&mut self, roots: impl IntoIterator<Item = NodeId>) {
        let accesses = loads(&self.kernel.body, roots).map(|(_, access)| access);
        self.text.traffic.pass(parts(self.kernel, accesses).into_iter().sum());
    }
}

/// The bytes of each buffer that some accesses reach.
pub(super) fn parts<'a>(kernel: &Kernel, accesses: impl Iterator<Item = &'a Access>) -> Vec<usize> {
    // For each node, a bit for each axis that its value depends on. An axis has two points or more, so 64 are enough.
    let mut varying: Vec<u64> = Vec::with_capacity(kernel.body.nodes.len());
    let axes_of = |index: &Affine, varying: &[u64]| {
        index.terms.iter().fold(0, |axes, &(term, _)| match term {
            Term::Axis(axis) => axes | 1u64.rotate_left(axis),
            Term::Node(node) => axes | varying[node.index()],
        })
    };
    for node in &kernel.body.nodes {
        let own = match node {
            Node::Index(index) => axes_of(index, &varying),
            Node::Load(access) => axes_of(&access.index, &varying),
            _ => 0,
        };
        varying.push(node.operands().iter().fold(own, |axes, operand| axes | varying[operand.index()]));
    }
    let mut reached = vec![0usize; kernel.buffers.len()];
    for access in accesses {
        let axes = axes_of(&access.index, &varying);
        let extents = (0..).zip(&kernel.axes).filter(|&(axis, _)| axes & 1u64.rotate_left(axis) != 0);
        let count = extents.fold(1usize, |count, (_, axis)| count.saturating_mul(axis.extent));
        reached[access.buffer] = reached[access.buffer].saturating_add(count);
    }
    let part = |(&buffer, count): (&Buffer, usize)| Buffer { length: buffer.length.min(count), ..buffer };
    kernel.buffers.iter().zip(reached).map(|pair| part(pair).byte_size()).collect()
}

/// One pass over a kernel's arrays.
pub(crate) fn of_kernel(kernel: &Kernel) -> f64 {
    let loads = kernel.body.nodes.iter().filter_map(|node| match node {
        Node::Load(access) => Some(&**access),
        _ => None,
    });
    let [read, written] =
        [parts(kernel, loads), parts(kernel, kernel.all_stores().map(|store| &store.access))]
            .map(|parts| parts.into_iter().map(|bytes| bytes as f64).sum::<f64>());
    // A scatter reads what it combines with.
    read + written * if matches!(kernel.form, Form::Scatter(_)) { 2.0 } else { 1.0 }
}
