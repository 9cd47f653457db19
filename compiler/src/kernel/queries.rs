//! Questions about a kernel that the planner, the verifier and the targets share.

use super::{Access, Binary, Body, Combiner, Fold, Form, Kernel, Node, NodeId, Role, Rows, Store};

impl Node {
    /// Calls `visit` on each of [`Self::operands`], without collecting them where that can be avoided.
    #[inline]
    pub fn for_each_operand(&self, mut visit: impl FnMut(NodeId)) {
        match *self {
            Self::Constant(_) | Self::Parameter(_) => {}
            Self::Unary(_, a) => visit(a),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => [a, b].into_iter().for_each(visit),
            Self::Fma(a, b, c) | Self::Select(a, b, c) => [a, b, c].into_iter().for_each(visit),
            _ => self.operands().into_iter().for_each(visit),
        }
    }
}

impl Body {
    /// The nodes that `roots` need, themselves included, operands first.
    pub fn needed(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        self.needed_beyond(roots, |_| false)
    }

    /// The same, without the nodes that `is_known` and what only those need.
    pub fn needed_beyond(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        is_known: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let mut is_marked = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| is_marked[root.index()] = true);
        let mut order = Vec::with_capacity(is_marked.len());
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if is_marked[at] && !is_known(NodeId(at as u32)) {
                order.push(NodeId(at as u32));
                node.for_each_operand(|operand| is_marked[operand.index()] = true);
            }
        }
        order.reverse();
        order
    }
}

/// The nodes that some stores use directly.
pub fn store_operands(stores: &[Store]) -> impl Iterator<Item = NodeId> {
    stores.iter().flat_map(|store| store.access.operands().chain([store.value]))
}

impl Combiner {
    /// Whether the result at `position` is the sum of the two values at that position.
    pub fn adds(&self, position: usize) -> bool {
        let Node::Binary(Binary::Add, a, b) = self.body.nodes[self.results[position].index()] else {
            return false;
        };
        let operands = [a, b].map(|operand| &self.body.nodes[operand.index()]);
        [position, self.results.len() + position].iter().all(|&own| operands.contains(&&Node::Parameter(own)))
    }
}

impl Rows {
    /// Every fold, in the order of their results.
    pub fn all_folds(&self) -> impl Iterator<Item = &Fold> {
        self.columns.iter().map(|columns| &columns.fold).chain(&self.folds)
    }
}

impl Kernel {
    /// The number of points in the grid.
    pub fn point_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// The axes that have a role, outermost first.
    pub fn axes_with(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.axes.len()).filter(move |&axis| self.axes[axis].role == role)
    }

    /// The number of points that the axes with a role span.
    pub fn extent(&self, role: Role) -> usize {
        self.axes_with(role).map(|axis| self.axes[axis].extent).product()
    }

    /// The fold of a reduction or a scan.
    pub fn fold(&self) -> Option<&Fold> {
        match &self.form {
            Form::Reduce { fold, .. } | Form::Scan(fold) => Some(fold),
            Form::Map | Form::Rows(_) | Form::Scatter(_) => None,
        }
    }

    /// Every fold, in the order of their results.
    pub fn folds(&self) -> impl Iterator<Item = &Fold> {
        let rows = if let Form::Rows(rows) = &self.form { Some(rows) } else { None };
        self.fold().into_iter().chain(rows.into_iter().flat_map(Rows::all_folds))
    }

    /// The combiner of a reduction, a scan or a scatter.
    pub fn combiner(&self) -> Option<&Combiner> {
        match &self.form {
            Form::Scatter(combiner) => Some(combiner),
            _ => self.fold().map(|fold| &fold.combiner),
        }
    }

    /// Every store, the `finish` stores of a reduction included.
    pub fn all_stores(&self) -> impl Iterator<Item = &Store> {
        let (finish, columns) = match &self.form {
            Form::Reduce { finish, .. } => (&finish[..], None),
            Form::Rows(rows) => (&rows.finish[..], rows.columns.as_ref()),
            Form::Map | Form::Scan(_) | Form::Scatter(_) => (&[][..], None),
        };
        self.stores.iter().chain(finish).chain(columns.into_iter().flat_map(|columns| &columns.finish))
    }

    /// Whether any store goes to a buffer.
    pub fn writes(&self, buffer: usize) -> bool {
        self.all_stores().any(|store| store.access.buffer == buffer)
    }

    /// Whether two buffers may be the same memory: each point reads only what it overwrites itself.
    pub fn may_share(&self, read: usize, written: usize) -> bool {
        let loads_it = |node: &Node| matches!(node, Node::Load(access) if access.buffer == read);
        let stores = match &self.form {
            _ if self.writes(read) => return false,
            Form::Map if self.axes.is_empty() => return true,
            Form::Map | Form::Rows(Rows { columns: None, .. }) => &self.stores,
            Form::Reduce { fold, finish } if !fold.combiner.body.nodes.iter().any(loads_it) => finish,
            _ => return false,
        };
        let is_overwritten = |load: &Access| {
            stores.iter().any(|Store { access, .. }| {
                access.buffer == written && access.index == load.index && access.mask.is_none()
            })
        };
        self.buffers[read].storage.byte_size() == self.buffers[written].storage.byte_size()
            && self.buffers[read].storage != super::Storage::Nibble
            && self.body.nodes.iter().all(|node| match node {
                Node::Load(load) if load.buffer == read => is_overwritten(load),
                _ => true,
            })
    }
}
