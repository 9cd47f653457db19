//! Folds that are split into parts, because they have too few results to keep a device busy.
//!
//! A first pass leaves the fold of each part in scratch buffers, and a second folds those. Which points make a part
//! is up to whoever writes the first pass.

use super::{Access, Affine, Buffer, Fold, Form, Kernel, Node, NodeId, Role, Storage, Store, Term};

/// Scratch buffers with the fold of each part.
pub struct Partials {
    /// The number of parts.
    pub count: usize,
    /// The axis that stands for the number of the part in [`Self::accesses`]: the first combined one.
    pub axis: usize,
    /// One for each value of the fold.
    pub accesses: Vec<Access>,
}

impl Partials {
    /// Adds the buffers to a kernel. `adjacent` puts the parts of one result next to each other.
    pub fn add(kernel: &mut Kernel, fold: &Fold, count: usize, adjacent: bool) -> Self {
        let axis = kernel.axes_with(Role::Combined).next().expect("a fold has a combined axis");
        let results = kernel.extent(Role::Parallel);
        let mut index = Affine::axis(axis).scaled(if adjacent { 1 } else { results as i64 }, 0);
        let mut stride = if adjacent { count } else { 1 };
        for along in kernel.axes_with(Role::Parallel).rev() {
            index.add_term(Term::Axis(along as u32), stride as i64);
            stride *= kernel.axes[along].extent;
        }
        let buffer = |node: &NodeId| {
            let storage = Storage::Plain(kernel.body.types[node.index()]);
            kernel.buffers.push(Buffer { storage, length: results * count });
            Access { buffer: kernel.buffers.len() - 1, index: index.clone(), mask: None }
        };
        Self { count, axis, accesses: fold.initial.iter().map(buffer).collect() }
    }

    /// The stores that put the results of a kernel's fold in the buffers.
    pub fn stores(&self, kernel: &mut Kernel) -> Vec<Store> {
        let store = |(position, access): (_, &Access)| Store {
            access: access.clone(),
            value: append(kernel, Node::Parameter(position), access),
        };
        self.accesses.iter().enumerate().map(store).collect()
    }

    /// The kernel that folds the parts. A reduction then finishes; a scan leaves running totals in place.
    pub fn folding(&self, kernel: &Kernel) -> Kernel {
        let mut kernel = kernel.clone();
        kernel.axes.iter_mut().filter(|axis| axis.role == Role::Combined).for_each(|axis| axis.extent = 1);
        kernel.axes[self.axis].extent = self.count;
        kernel.stores = if let Form::Scan(_) = kernel.form { self.stores(&mut kernel) } else { Vec::new() };
        let load = |access: &Access| append(&mut kernel, Node::Load(Box::new(access.clone())), access);
        let elements = self.accesses.iter().map(load).collect();
        if let Form::Reduce { fold, .. } | Form::Scan(fold) = &mut kernel.form {
            fold.elements = elements;
        }
        kernel
    }
}

/// Adds a node with the type of an access.
fn append(Kernel { body, buffers, .. }: &mut Kernel, node: Node, access: &Access) -> NodeId {
    body.nodes.push(node);
    body.types.push(buffers[access.buffer].storage.scalar());
    NodeId(body.nodes.len() as u32 - 1)
}
