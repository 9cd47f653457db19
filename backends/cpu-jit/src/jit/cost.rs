//! Chooses the axes that a vector runs along, by a rough count of cycles for each point.

use ferrule_compiler::kernel::{Access, Form, Kernel, Node, Role, Storage};
use smallvec::SmallVec;

use super::facts::{Axes, NodeFacts, bit};
use super::x86::MAX_LANES;

/// A core does about three scalar instructions in a cycle, and two on vectors.
const SCALAR_OP: f32 = 0.35;
const VECTOR_OP: f32 = 0.5;
/// A permutation across a vector, with the load or the blend that goes with it. A store takes one cycle more.
const SHUFFLE: f32 = 1.5;
/// A gather instruction loads somewhat more than one lane in a cycle. Without one, each lane takes a move and an insert.
const GATHERED_LANE: f32 = 0.7;
const INSERTED_LANE: f32 = 1.5;

/// The points that one vector holds: `count` steps along `axis`, each with the whole of `inner`.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The lanes in the vector: a power of two, and at least the number of points.
    pub lanes: usize,
    pub axis: Option<usize>,
    pub count: usize,
    pub inner: Option<usize>,
    pub inner_count: usize,
    /// Whether a full vector has the two halves of its points in its even and odd lanes. Nibbles are loaded so with
    /// one instruction less.
    pub is_woven: bool,
}

impl Shape {
    pub const POINT: Self =
        Self { lanes: 1, axis: None, count: 1, inner: None, inner_count: 1, is_woven: false };

    /// `count` points along one axis.
    pub fn along(axis: usize, count: usize) -> Self {
        Self { lanes: count.next_power_of_two(), axis: Some(axis), count, ..Self::POINT }
    }

    pub fn point_count(&self) -> usize {
        self.count * self.inner_count
    }

    /// How far along `axis` the points are that come at this place in the vector.
    pub fn position(&self, place: usize) -> usize {
        if self.is_woven && self.count == self.lanes {
            place / 2 + place % 2 * (self.count / 2)
        } else {
            place
        }
    }

    pub fn axes(&self) -> Axes {
        self.axis.map_or(0, bit) | self.inner.map_or(0, bit)
    }

    /// How far along an axis one vector reaches.
    pub fn reach(&self, axis: usize) -> usize {
        match Some(axis) {
            axis if axis == self.axis => self.count,
            axis if axis == self.inner => self.inner_count,
            _ => 1,
        }
    }
}

/// A load or a store.
pub struct Transfer<'a> {
    pub access: &'a Access,
    pub is_store: bool,
    pub size: usize,
    /// Whether it is done for each point, and not just once for all those that a fold combines.
    pub is_frequent: bool,
}

/// 1 if a step along `axis` moves to the next element, and 2 if it moves to the next of a buffer's pairs.
pub fn element_parts(kernel: &Kernel, access: &Access, axis: usize) -> Option<usize> {
    let is_paired = || {
        kernel.buffers[access.buffer].length.is_multiple_of(2)
            && access.index.terms.iter().all(|(_, coefficient)| coefficient % 2 == 0)
    };
    let stride = access.index.stride(axis);
    (stride == 1 || stride == 2 && is_paired()).then_some(stride as usize)
}

pub struct Model<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a NodeFacts,
    pub transfers: SmallVec<[Transfer<'a>; 8]>,
    /// The number of instructions for each point, roughly.
    pub size: usize,
    /// The number of points that a fold combines, and 1 for other forms.
    pub depth: usize,
    pub vector_size: usize,
    combiner_size: usize,
}

impl<'a> Model<'a> {
    pub fn new(kernel: &'a Kernel, facts: &'a NodeFacts, vector_size: usize) -> Self {
        let is_fold = kernel.fold().is_some();
        let loads = kernel.body.nodes.iter().filter_map(|node| match node {
            Node::Load(access) => Some((&**access, false)),
            _ => None,
        });
        let stores = kernel.all_stores().map(|store| (&store.access, true));
        let reloads = kernel.stores.iter().filter(|_| matches!(kernel.form, Form::Scatter(_)));
        let transfers = loads.chain(stores).chain(reloads.map(|store| (&store.access, false))).map(
            |(access, is_store)| {
                let is_frequent =
                    !is_fold || (facts.of_index(&access.index) | facts.of_mask(access)) & facts.combined != 0;
                Transfer {
                    access,
                    is_store,
                    size: kernel.buffers[access.buffer].storage.byte_size(),
                    is_frequent,
                }
            },
        );
        let combiner_size =
            kernel.combiner().map_or(0, |it| it.body.nodes.len().saturating_sub(2 * it.results.len()).max(1));
        let late = if matches!(kernel.form, Form::Scan(_)) { &facts.late[..] } else { &[] };
        let varying = facts.point.iter().chain(late).filter(|id| facts.depends[id.index()] != 0).count();
        Self {
            kernel,
            facts,
            transfers: transfers.collect(),
            size: (varying + kernel.stores.len() + combiner_size).max(1),
            depth: kernel
                .axes_with(Role::Combined)
                .filter(|_| is_fold)
                .map(|axis| kernel.axes[axis].extent)
                .product(),
            vector_size,
            combiner_size,
        }
    }

    pub fn extent(&self, axis: usize) -> usize {
        self.kernel.axes[axis].extent
    }

    pub fn is_combined(&self, axis: usize) -> bool {
        self.kernel.axes[axis].role == Role::Combined
    }

    /// The most lanes that a vector along these axes can have.
    pub fn lane_limit(&self, axes: Axes) -> usize {
        match axes {
            _ if axes & self.facts.unvectorisable != 0 => 1,
            _ if axes & self.facts.wide != 0 => self.vector_size / 8,
            _ => self.vector_size / 4,
        }
    }

    /// The cheapest shape.
    pub fn choose(&self) -> Shape {
        let axis_count = self.kernel.axes.len();
        let pairs = (0..axis_count).rev().flat_map(|axis| {
            let neighbours = (axis + 1..axis_count.min(axis + 3)).chain(axis.checked_sub(1));
            [None].into_iter().chain(neighbours.map(Some)).map(move |inner| (axis, inner))
        });
        let shapes = pairs.filter_map(|(axis, inner)| self.shape(axis, inner)).chain([Shape::POINT]);
        let costed = shapes.map(|shape| (shape, self.cost(&shape)));
        costed.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Shape::POINT, |(shape, _)| shape)
    }

    fn shape(&self, axis: usize, inner: Option<usize>) -> Option<Shape> {
        let (is_combined, inner_is_combined) =
            (self.is_combined(axis), inner.is_some_and(|inner| self.is_combined(inner)));
        let is_allowed = match &self.kernel.form {
            _ if !is_combined => !inner_is_combined,
            Form::Reduce { fold, .. } => fold.regroup,
            Form::Scan(fold) => fold.regroup && inner.is_none(),
            Form::Scatter(_) => {
                inner.is_none() && self.kernel.axes_with(Role::Combined).next_back() == Some(axis)
            }
            Form::Map | Form::Rows(_) => false,
        };
        let inner_count = inner.map_or(1, |inner| self.extent(inner));
        let mut room = self.lane_limit(bit(axis) | inner.map_or(0, bit)) / inner_count;
        if !is_allowed || room < 2 || self.extent(axis) < 2 {
            return None;
        } else if is_combined && !inner_is_combined {
            // The rows are combined in the end by halving them.
            room = 1 << room.ilog2();
        }
        let count = room.min(self.extent(axis));
        let rows = if is_combined && !inner_is_combined { count.next_power_of_two() } else { count };
        Some(Shape {
            lanes: (rows * inner_count).next_power_of_two(),
            axis: Some(axis),
            count,
            inner,
            inner_count,
            is_woven: count == MAX_LANES && self.gains_from_weaving(axis),
        })
    }

    /// Whether a reduction runs along nibbles, and its other vectors, which weaving has to permute, each serve many.
    fn gains_from_weaving(&self, axis: usize) -> bool {
        let is_nibbles = |it: &Transfer| self.kernel.buffers[it.access.buffer].storage == Storage::Nibble;
        let moves = |it: &&Transfer| {
            (self.facts.of_index(&it.access.index) | self.facts.of_mask(it.access)) & bit(axis) != 0
        };
        let mut transfers = self.transfers.iter().filter(|it| it.is_frequent).filter(moves);
        let suits = |it: &Transfer| {
            let index = &it.access.index;
            let strides = || (0..self.kernel.axes.len()).map(|other| index.stride(other));
            let is_run = index.stride(axis) == 1 && self.facts.of_nodes(index) & bit(axis) == 0;
            let has_even_steps = index.terms.iter().filter(|(_, factor)| factor % 2 != 0).count() == 1;
            let gains = if is_nibbles(it) {
                has_even_steps && index.constant % 2 == 0
            } else {
                strides().any(|stride| stride == 0)
            };
            is_run && gains && !it.is_store && it.access.mask.is_none()
        };
        matches!(self.kernel.form, Form::Reduce { .. })
            && transfers.clone().any(is_nibbles)
            && transfers.all(suits)
    }

    /// Estimated cycles for each point. Only the order of shapes matters, so one set of figures serves all processors:
    /// they are counts of instructions over typical throughputs, not measurements.
    fn cost(&self, shape: &Shape) -> f32 {
        let moves = |is_frequent| -> f32 {
            let transfers = self.transfers.iter().filter(|transfer| transfer.is_frequent == is_frequent);
            transfers.map(|transfer| self.transfer_cost(transfer, shape).0).sum()
        };
        let mut step =
            0.5 + self.size as f32 * if shape.lanes == 1 { SCALAR_OP } else { VECTOR_OP } + moves(true);
        let mut finish = VECTOR_OP * self.facts.late.len() as f32 + moves(false);
        let Some(axis) = shape.axis else { return step + finish / self.depth as f32 };
        let steps =
            self.extent(axis).div_ceil(shape.count) as f32 / (self.extent(axis) * shape.inner_count) as f32;
        if !self.is_combined(axis) {
            return steps * (step + finish / self.depth as f32);
        }
        if let Form::Scatter(_) = self.kernel.form {
            let is_load = |it: &&Transfer| {
                !self.kernel.stores.iter().any(|store| std::ptr::eq(&store.access, it.access))
            };
            let loads: f32 =
                self.transfers.iter().filter(is_load).map(|it| self.transfer_cost(it, shape).0).sum();
            let each = self.kernel.stores.len() as f32 + SCALAR_OP * self.combiner_size as f32;
            return each + steps * (VECTOR_OP * self.size as f32 + loads + 2.0);
        }
        let (levels, level) = (shape.lanes.ilog2() as f32, SHUFFLE + VECTOR_OP * self.combiner_size as f32);
        if matches!(self.kernel.form, Form::Scan(_)) {
            step += levels * level;
        } else if let Some((_, rows)) = self.batch(shape) {
            finish = 2.0
                + level * (1.0 + (shape.lanes / rows).ilog2() as f32 / rows as f32)
                + finish / rows as f32;
        } else {
            finish += levels * level;
        }
        let kept = shape.inner.filter(|&inner| !self.is_combined(inner)).map_or(1, |_| shape.inner_count);
        steps * step + finish / (self.depth * kept) as f32
    }

    /// For a reduction along its vector: an axis, and a number of rows along it whose lanes are worth
    /// combining together, so that what follows works on a vector of results.
    pub fn batch(&self, shape: &Shape) -> Option<(usize, usize)> {
        let is_along = shape.axis.is_some_and(|axis| self.is_combined(axis))
            && shape.inner.is_none_or(|inner| self.is_combined(inner));
        let axis = self.kernel.axes_with(Role::Parallel).next_back()?;
        let rows = self.extent(axis).min(shape.lanes).min(self.lane_limit(bit(axis)));
        (is_along && rows >= 2 && matches!(self.kernel.form, Form::Reduce { .. })).then_some((axis, rows))
    }

    /// The cost of a transfer for one vector, and the axis along which it needs neighbours to transpose with.
    pub fn transfer_cost(&self, transfer: &Transfer, shape: &Shape) -> (f32, Option<usize>) {
        let (access, points) = (transfer.access, shape.point_count());
        let scattered = match (transfer.is_store, transfer.size) {
            (false, 4 | 8) => 2.0 + GATHERED_LANE * points as f32,
            _ => INSERTED_LANE * points as f32,
        };
        if self.facts.of_nodes(&access.index) & shape.axes() != 0 {
            return (scattered, None);
        }
        let [outer, inner] =
            [shape.axis, shape.inner].map(|axis| axis.map_or(0, |axis| access.index.stride(axis)));
        if outer == 0 && (inner == 0 || !transfer.is_store) {
            return (0.5, None);
        } else if outer == shape.inner_count as i64 && inner == i64::from(shape.inner.is_some()) {
            return (1.0, None);
        } else if self.facts.of_mask(access) & shape.axis.map_or(0, bit) != 0 {
            return (scattered, None);
        }
        let covering = |stride: i64, count: usize| {
            (stride.unsigned_abs() as f32 * (count - 1) as f32 + 1.0) / shape.lanes as f32
        };
        let (down, across) = (covering(outer, shape.count), covering(inner, shape.inner_count));
        let windows = (down + across - 1.0 / shape.lanes as f32)
            .ceil()
            .min(shape.count as f32 * across.ceil())
            .min(shape.inner_count as f32 * down.ceil());
        let by_windows = match 3.0 * windows <= points as f32 + 2.0 {
            true => 0.5 + windows * if transfer.is_store { SHUFFLE + 1.0 } else { SHUFFLE },
            false => scattered,
        };
        match self.transposing_axis(transfer, shape) {
            Some(axis) if windows > 3.0 => (1.0 + 0.25 * shape.lanes as f32, Some(axis)),
            _ => (by_windows, None),
        }
    }

    fn transposing_axis(&self, transfer: &Transfer, shape: &Shape) -> Option<usize> {
        let access = transfer.access;
        let last_combined = self.kernel.axes_with(Role::Combined).next_back();
        let is_possible = !transfer.is_store
            && access.mask.is_none()
            && self.size <= 64 * transfer.size.min(4)
            && self.kernel.buffers[access.buffer].storage != Storage::Nibble;
        (0..self.kernel.axes.len()).filter(|_| is_possible).find(|&axis| {
            element_parts(self.kernel, access, axis).is_some()
                && (shape.axes() | self.facts.of_nodes(&access.index)) & bit(axis) == 0
                && self.extent(axis) * transfer.size >= 16
                && (!self.is_combined(axis) || Some(axis) == last_combined)
        })
    }
}
