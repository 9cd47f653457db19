//! How threads share a scatter whose updates may collide: each owns a range of the result, reads all the indices, and
//! makes the updates that fall in its range. Every element then gets its updates in order, so the ranges may be of
//! any size without changing a bit.

use ferrule_compiler::kernel::{Affine, Form, Kernel, NodeId, Role, Term};

use super::cost::{Model, Shape};
use super::facts::{bit, is_wide};
use super::plan::{Loop, LoopPlan};
use super::x86::WORD_BITS;

/// The updates of a smaller array hit the cache, and single ones are then made about as soon as they are skipped.
const UNCACHED_BYTES: usize = 1 << 20;
/// A row of this many elements takes far longer to update than to skip, wherever it lies.
const LONG_ROW: usize = 32;
/// Single updates are worked out without vectors, which two threads make up for only in a body this short.
const SCALAR_SIZE: usize = 24;
/// With more ranges than this for each vector of a row, a thread would do little but skip.
const RANGES: usize = 64;
const MOST_RANGES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Ownership {
    /// The last combined axis.
    pub axis: usize,
    /// The place of an update, apart from its parallel axes. Updates that collide agree in those, and so in this.
    pub key: Affine,
    /// The mask of the updates, if it is the same for a whole row.
    pub mask: Option<NodeId>,
    /// The nodes that those two need.
    pub nodes: Vec<NodeId>,
    /// How many keys a vector holds.
    pub lanes: usize,
    pub range_count: usize,
    /// The keys in each range.
    pub range_length: usize,
    /// The loops for one update at a time.
    pub plan: LoopPlan,
}

impl Ownership {
    pub fn new(model: &Model, plan: &LoopPlan) -> Option<Self> {
        let Model { kernel, facts, .. } = *model;
        let Form::Scatter(_) = kernel.form else { return None };
        let axis = kernel.axes_with(Role::Combined).next_back()?;
        let level = plan.outer.iter().position(|outer| outer.axis == axis)?;
        let (around, within) = (&plan.outer[..level], &plan.outer[level + 1..]);
        let place = &kernel.stores[0].access;
        let buffer = kernel.buffers[place.buffer];

        let (mut key, mut key_count) = (place.index.clone(), buffer.length);
        for parallel in kernel.axes_with(Role::Parallel) {
            let stride = key.stride(parallel);
            key.add_term(Term::Axis(parallel as u32), stride.wrapping_neg());
            let reach = (stride.unsigned_abs() as usize).saturating_mul(model.extent(parallel) - 1);
            key_count = key_count.saturating_sub(reach);
        }
        let row: usize = within.iter().map(|inner| model.extent(inner.axis)).product();
        let is_same_in_row = |axes| within.iter().all(|inner| axes & bit(inner.axis) == 0);
        let is_possible = model.extent(axis) >= WORD_BITS
            && buffer.length <= i32::MAX as usize
            && facts.unvectorisable & bit(axis) == 0
            && around.iter().all(|outer| outer.step == 1)
            && is_same_in_row(facts.of_index(&key))
            && has_one_place(kernel);
        let is_scalar = plan.shape.axis.is_none_or(|along| along == axis);
        let is_uncached = key_count * buffer.storage.byte_size() >= UNCACHED_BYTES;
        let pays =
            if is_scalar { is_uncached && model.size <= SCALAR_SIZE } else { is_uncached || row >= LONG_ROW };
        let wanted = (RANGES * row.div_ceil(plan.shape.point_count())).min(MOST_RANGES);
        let range_count = wanted.min(key_count.div_ceil(row));
        if !is_possible || !pays || range_count < 2 {
            return None;
        }

        let mask = place.mask.filter(|_| is_same_in_row(facts.of_mask(place)));
        let nodes = kernel.body.needed(key.nodes().chain(mask));
        let is_wide = nodes.iter().any(|node| is_wide(&kernel.body, node.index()));
        let mut plan = LoopPlan { transposed: None, ..plan.clone() };
        plan.outer[level] = Loop::new(axis, 1);
        if is_scalar {
            plan.shape = Shape::POINT;
        }
        let (lanes, range_length) =
            (model.vector_size / if is_wide { 8 } else { 4 }, key_count.div_ceil(range_count));
        Some(Self { axis, key, mask, nodes, lanes, range_count, range_length, plan })
    }
}

/// Whether the key of the first store serves for all: they go to one place in different buffers, or to the parts of a
/// complex number.
fn has_one_place(kernel: &Kernel) -> bool {
    let first = &kernel.stores[0].access.index;
    let is_paired = first.terms.iter().all(|(_, factor)| factor % 2 == 0);
    let place = |index: &Affine| if is_paired { index.constant >> 1 } else { index.constant };
    kernel
        .stores
        .iter()
        .all(|store| store.access.index.terms == first.terms && place(&store.access.index) == place(first))
}
