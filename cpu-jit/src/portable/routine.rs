//! Evaluates some of a body's nodes over a tile: a run of points along one axis.

use std::ops::Range;

use ferrule_compiler::kernel::{Access, Affine, Body, Kernel, Node, NodeId, Scalar, Storage, Store, Term};
use smallvec::SmallVec;

use super::primitives::{self, Tile};
use crate::analysis::{for_each_operand, needed};

/// The nodes that some roots need, each with a slot in the scratch memory.
pub struct Routine {
    constants: Vec<NodeId>,
    steps: Vec<NodeId>,
    slots: Vec<u32>,
}

/// A kernel's memory, and the tile that it has come to.
pub struct Cursor<'a> {
    pub kernel: &'a Kernel,
    /// They match the kernel's buffers, and may be read and written wherever the kernel says.
    pub buffers: &'a [*mut u8],
    pub scratch: Tile<'a>,
    /// The number of points that a slot holds.
    pub width: usize,
    /// The axis that tiles run along, if there is one.
    pub axis: usize,
    /// The tile's first point.
    pub position: SmallVec<[usize; 8]>,
    /// The points of the tile to work on.
    pub lanes: Range<usize>,
}

/// The slot in which addresses are worked out. No routine may be given it.
pub const INDEX_SLOT: u32 = 0;

impl<'a> Cursor<'a> {
    pub fn slot(&self, slot: u32) -> Tile<'a> {
        &self.scratch[slot as usize * self.width..][self.lanes.clone()]
    }
}

impl Routine {
    /// Takes its slots from `slot_count` up. The roots' values stay until the next run.
    pub fn new(body: &Body, roots: impl IntoIterator<Item = NodeId>, slot_count: &mut u32) -> Self {
        let mut uses = vec![0u32; body.nodes.len()];
        let order = needed(body, roots.into_iter().inspect(|root| uses[root.index()] += 1));
        for id in &order {
            for_each_operand(&body.nodes[id.index()], |operand| uses[operand.index()] += 1);
        }
        let (constants, steps): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|id| matches!(body.nodes[id.index()], Node::Constant(_)));
        let mut slots = vec![0; body.nodes.len()];
        let mut fresh = || std::mem::replace(slot_count, *slot_count + 1);
        for id in &constants {
            slots[id.index()] = fresh();
            uses[id.index()] += 1;
        }
        let mut free = Vec::new();
        for id in &steps {
            slots[id.index()] = free.pop().unwrap_or_else(&mut fresh);
            for_each_operand(&body.nodes[id.index()], |operand| {
                uses[operand.index()] -= 1;
                if uses[operand.index()] == 0 {
                    free.push(slots[operand.index()]);
                }
            });
        }
        Self { constants, steps, slots }
    }

    pub fn value<'a>(&self, at: &Cursor<'a>, id: NodeId) -> Tile<'a> {
        at.slot(self.slots[id.index()])
    }

    /// Sets the constants, which no run changes.
    pub fn start(&self, body: &Body, at: &Cursor) {
        for &id in &self.constants {
            if let Node::Constant(bits) = body.nodes[id.index()] {
                primitives::fill(self.value(at, id), bits);
            }
        }
    }

    /// Evaluates the nodes. Parameters are read from the slots from `parameters` up.
    pub fn run(&self, body: &Body, at: &Cursor, parameters: u32) {
        let value = |id| self.value(at, id);
        for &id in &self.steps {
            let (out, ty) = (value(id), body.types[id.index()]);
            match body.nodes[id.index()] {
                Node::Constant(_) => {}
                Node::Index(ref index) => {
                    self.index(body, at, index, out);
                    out.iter().for_each(|out| out.set(ty.wrap(out.get())));
                }
                Node::Load(ref access) => self.load(body, at, access, out),
                Node::Parameter(position) => primitives::copy(out, at.slot(parameters + position as u32)),
                Node::Unary(op, a) => primitives::unary(op, body.types[a.index()], ty, out, value(a)),
                Node::Binary(op, a, b) => primitives::binary(op, ty, out, value(a), value(b)),
                Node::Fma(a, b, c) => primitives::fma(ty, out, [a, b, c].map(value)),
                Node::Compare(op, a, b) => {
                    primitives::compare(op, body.types[a.index()], out, value(a), value(b))
                }
                Node::Select(condition, a, b) => primitives::select(out, [condition, a, b].map(value)),
                Node::Rare { function, operands, when, otherwise } => {
                    let [a, b] = operands.map(value);
                    primitives::copy(out, value(otherwise));
                    for (lane, _) in value(when).iter().enumerate().filter(|(_, when)| when.get() != 0) {
                        out[lane].set(function.apply(ty, a[lane].get(), b[lane].get()));
                    }
                }
            }
        }
    }

    fn index(&self, body: &Body, at: &Cursor, index: &Affine, out: Tile) {
        let stride = index.stride(at.axis);
        let mut next = index.constant.wrapping_add(stride.wrapping_mul(at.lanes.start as i64));
        for &(term, factor) in &index.terms {
            if let Term::Axis(axis) = term {
                next = next.wrapping_add(factor.wrapping_mul(at.position[axis as usize] as i64));
            }
        }
        for out in out {
            out.set(next as u64);
            next = next.wrapping_add(stride);
        }
        for &(term, factor) in &index.terms {
            if let Term::Node(id) = term {
                let ty = body.types[id.index()];
                for (out, value) in out.iter().zip(self.value(at, id)) {
                    out.set(out.get().wrapping_add(ty.signed(value.get()).wrapping_mul(factor) as u64));
                }
            }
        }
    }

    /// Calls `visit` with each element that `access` touches, and that lane of `values`.
    fn touch<T>(
        &self,
        body: &Body,
        at: &Cursor,
        access: &Access,
        values: Tile,
        visit: impl Fn(*mut T, &std::cell::Cell<u64>),
    ) {
        let indices = at.slot(INDEX_SLOT);
        self.index(body, at, &access.index, indices);
        let start = at.buffers[access.buffer].cast::<T>();
        let lanes = indices.iter().map(|index| start.wrapping_add(index.get() as usize)).zip(values);
        match access.mask {
            None => lanes.for_each(|(element, value)| visit(element, value)),
            Some(mask) => lanes
                .zip(self.value(at, mask))
                .filter(|(_, mask)| mask.get() != 0)
                .for_each(|((element, value), _)| visit(element, value)),
        }
    }

    pub fn load(&self, body: &Body, at: &Cursor, access: &Access, out: Tile) {
        let storage = at.kernel.buffers[access.buffer].storage;
        if access.mask.is_some() {
            // What the slot held may not be a value of this type.
            primitives::fill(out, 0);
        }
        // SAFETY: a kernel's accesses lie inside its buffers, which the cursor vouches for.
        unsafe {
            match storage.byte_size() {
                1 if storage == Storage::Plain(Scalar::Bool) => {
                    self.touch(body, at, access, out, |element: *mut u8, out| {
                        out.set((*element != 0).into())
                    });
                }
                1 => self.touch(body, at, access, out, |element: *mut u8, out| out.set((*element).into())),
                2 => self.touch(body, at, access, out, |element: *mut u16, out| out.set((*element).into())),
                4 => self.touch(body, at, access, out, |element: *mut u32, out| out.set((*element).into())),
                _ => self.touch(body, at, access, out, |element: *mut u64, out| out.set(*element)),
            }
        }
    }

    pub fn store(&self, body: &Body, at: &Cursor, access: &Access, values: Tile) {
        // SAFETY: a kernel's accesses lie inside its buffers, which the cursor vouches for.
        unsafe {
            match at.kernel.buffers[access.buffer].storage.byte_size() {
                1 => self.touch(body, at, access, values, |element, value| *element = value.get() as u8),
                2 => self.touch(body, at, access, values, |element, value| *element = value.get() as u16),
                4 => self.touch(body, at, access, values, |element, value| *element = value.get() as u32),
                _ => self.touch(body, at, access, values, |element, value| *element = value.get()),
            }
        }
    }

    pub fn store_all(&self, at: &Cursor, stores: &[Store]) {
        for store in stores {
            self.store(&at.kernel.body, at, &store.access, self.value(at, store.value));
        }
    }
}
