//! The distinct kernels of a program, the kernels that planning adds, and when a kernel may run in place.

use std::sync::Arc;

use ferrule_stablehlo::{Literal, Type};
use rustc_hash::FxHashMap;

use crate::kernel::{Access, Affine, Axis, Buffer, Builder, Form, Kernel, Node, NodeId, Role, Store};
use crate::scalar;

#[derive(Default)]
pub(super) struct Kernels {
    pub list: Vec<Arc<Kernel>>,
    positions: FxHashMap<Arc<Kernel>, usize>,
}

impl Kernels {
    pub fn intern(&mut self, kernel: Kernel) -> usize {
        *self.positions.entry(Arc::new(kernel)).or_insert_with_key(|kernel| {
            self.list.push(kernel.clone());
            self.list.len() - 1
        })
    }

    /// Copies its second buffer to its first.
    pub fn copy(&mut self, ty: &Type) -> usize {
        let buffer = parts_of(ty);
        self.each_element(buffer.length, vec![buffer; 2], |builder, position| {
            vec![
                builder
                    .load(buffer.storage.scalar(), Access { buffer: 1, index: position.clone(), mask: None }),
            ]
        })
    }

    /// Fills its buffer with a splat.
    pub fn fill(&mut self, splat: &Literal) -> usize {
        let (ty, buffer) = (splat.ty(), parts_of(splat.ty()));
        let (parts, width) = (buffer.length / ty.element_count(), 8 * buffer.storage.byte_size());
        self.each_element(ty.element_count(), vec![buffer], |builder, _| {
            (0..parts)
                .map(|part| {
                    builder.constant(buffer.storage.scalar(), (splat.bits(0) >> (part * width)) as u64)
                })
                .collect()
        })
    }

    /// A kernel that writes consecutive `values` into its first buffer at each of `count` points.
    fn each_element(
        &mut self,
        count: usize,
        buffers: Vec<Buffer>,
        values: impl FnOnce(&mut Builder, &Affine) -> Vec<NodeId>,
    ) -> usize {
        let axes = if count > 1 { vec![Axis { extent: count, role: Role::Parallel }] } else { Vec::new() };
        let position = if count > 1 { Affine::axis(0) } else { Affine::default() };
        let mut builder = Builder::default();
        let values = values(&mut builder, &position);
        let access =
            |part| Access { buffer: 0, index: position.scaled(values.len() as i64, part), mask: None };
        let stores =
            values.iter().zip(0..).map(|(&value, part)| Store { access: access(part), value }).collect();
        self.intern(Kernel { buffers, axes, body: builder.finish(), stores, form: Form::Map })
    }
}

fn parts_of(ty: &Type) -> Buffer {
    let storage = scalar::storage(ty.element);
    Buffer { storage, length: ty.byte_size() / storage.byte_size() }
}

pub(super) fn writes(kernel: &Kernel, buffer: usize) -> bool {
    kernel.all_stores().any(|store| store.access.buffer == buffer)
}

/// Whether two buffers of a kernel may be the same memory: each point reads only what it overwrites itself.
pub(super) fn may_share(kernel: &Kernel, read: usize, written: usize) -> bool {
    let loads_it = |node: &Node| matches!(node, Node::Load(access) if access.buffer == read);
    let stores = match &kernel.form {
        _ if writes(kernel, read) => return false,
        Form::Map if kernel.axes.is_empty() => return true,
        Form::Map => &kernel.stores,
        Form::Reduce { fold, finish } if !fold.combiner.body.nodes.iter().any(loads_it) => finish,
        _ => return false,
    };
    let is_overwritten = |load: &Access| {
        stores.iter().any(|Store { access, .. }| {
            access.buffer == written && access.index == load.index && access.mask.is_none()
        })
    };
    kernel.buffers[read].storage.byte_size() == kernel.buffers[written].storage.byte_size()
        && kernel.body.nodes.iter().all(|node| match node {
            Node::Load(load) if load.buffer == read => is_overwritten(load),
            _ => true,
        })
}
