//! Long reductions with few results, in two passes, so that the target's threads can share the first.
//!
//! In the first pass the part is one more parallel axis. Take a sum of 10,001 elements in three parts: one kernel
//! sums two parts of 3,344, another the 3,313 that are left, and a third the three [`Partials`]. No access needs a
//! mask, and the kernels do whatever was fused into the reduction.

use ferrule_stablehlo::{ElementType, Function, OpKind, Region, Type, ValueId};
use rustc_hash::FxHashMap;

use super::compact::{compact, live_nodes};
use super::{Body, Kernels, Lowered, Work};
use crate::Target;
use crate::classify::cumulative;
use crate::kernel::{Affine, Axis, Form, Kernel, Node, Partials, Role, Storage, Term};
use crate::scalar::register_type;

/// Parts of a multiple of this many elements start on a line of the cache, as the whole does.
const ALIGNED: usize = 16;
/// An element counts once more for each so many nodes that are fused into its reduction, up to so many times in all.
const NODES_PER_ELEMENT: usize = 24;
const MOST_WEIGHT: usize = 16;

/// The values that may hold partial results. They are made before fusion, which borrows the function, so they have
/// room for the most parts that any layout of the operand gives. One that stays unused takes no memory.
#[derive(Default)]
pub(crate) struct PartialValues(FxHashMap<Need, Vec<ValueId>>);

/// One running value of a reduction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Need {
    results: usize,
    length: usize,
    storage: Storage,
}

impl Need {
    fn most_parts(self, target: &dyn Target) -> usize {
        let Self { results, length, .. } = self;
        target
            .reduction_parts(results, length.saturating_mul(MOST_WEIGHT))
            .min(length)
            .max(target.column_reduction_parts(1, length, results))
    }
}

impl PartialValues {
    pub fn reserve(function: &mut Function, target: &dyn Target) -> Self {
        let mut partial_values = Self::default();
        partial_values.region(&function.body, &mut function.types, target);
        partial_values
    }

    fn region(&mut self, region: &Region, types: &mut Vec<Type>, target: &dyn Target) {
        for op in &region.ops {
            let [input, result] =
                [&op.operands, &op.results].map(|all| all.first().map(|it| &types[it.index()]));
            let (results, length) = match (&op.kind, input, result) {
                (OpKind::Reduce { .. }, Some(input), Some(result)) => {
                    (result.element_count(), input.element_count() / result.element_count())
                }
                (OpKind::ReduceWindow(window), Some(input), Some(result))
                    if cumulative(window, &input.shape).is_none() =>
                {
                    let sizes = window.dimensions.iter().map(|along| along.size);
                    (result.element_count(), sizes.fold(1, usize::saturating_mul))
                }
                _ => {
                    op.regions.iter().for_each(|inner| self.region(inner, types, target));
                    continue;
                }
            };
            for result in &op.results {
                let element = types[result.index()].element;
                let need = Need { results, length, storage: Storage::Plain(register_type(element)) };
                let parts = need.most_parts(target);
                for _ in (0..1 + usize::from(element.is_complex())).filter(|_| parts > 1) {
                    self.0.entry(need).or_default().push(ValueId(types.len() as u32));
                    types.push(Type::new(ElementType::U8, &[parts * results * need.storage.byte_size()]));
                }
            }
        }
    }
}

pub(crate) fn split_reductions(lowered: &mut Lowered, partial_values: PartialValues, target: &dyn Target) {
    if !partial_values.0.is_empty() {
        Splitter { kernels: &mut lowered.kernels, partial_values, target }.body(&mut lowered.body);
    }
}

struct Splitter<'a> {
    kernels: &'a mut Kernels,
    partial_values: PartialValues,
    target: &'a dyn Target,
}

impl Splitter<'_> {
    fn body(&mut self, body: &mut Body) {
        for mut work in std::mem::take(&mut body.work) {
            match &mut work {
                Work::Kernel { kernel: Some(kernel), values, location, .. } => {
                    // The last pass takes the kernel's place, and with it any update that is made in place.
                    for (turn, pass) in self.passes(*kernel, values).into_iter().flatten().enumerate() {
                        let earlier = (std::mem::replace(kernel, pass.0), std::mem::replace(values, pass.1));
                        if turn > 0 {
                            let (kernel, values, location) = (Some(earlier.0), earlier.1, *location);
                            body.work.push(Work::Kernel { kernel, values, updates: Vec::new(), location });
                        }
                    }
                }
                Work::While(control) | Work::Case(control) => {
                    control.bodies.iter_mut().for_each(|inner| self.body(inner))
                }
                Work::Kernel { .. } | Work::Call { .. } => {}
            }
            body.work.push(work);
        }
    }

    /// The kernels that take the place of one, each with the values in its buffers.
    fn passes(&mut self, kernel: usize, values: &[ValueId]) -> Option<Vec<(usize, Vec<ValueId>)>> {
        let whole = self.kernels.list[kernel].clone();
        let Form::Reduce { fold, .. } = &whole.form else { return None };
        // What is small enough for a native loop is too small to share.
        if !fold.regroup || self.target.fits_native_loop(&whole) {
            return None;
        }
        let [results, length] = [Role::Parallel, Role::Combined].map(|role| whole.extent(role));
        let need = |storage| Need { results, length, storage };
        let columns = columns(&whole);
        let wanted = match columns {
            Some(columns) => self.target.column_reduction_parts(results / columns, length, columns),
            None => {
                let weight = (1 + whole.body.nodes.len() / NODES_PER_ELEMENT).min(MOST_WEIGHT);
                self.target.reduction_parts(results, length.saturating_mul(weight))
            }
        };
        let needs = fold.initial.iter().map(|node| need(Storage::Plain(whole.body.types[node.index()])));
        let wanted = wanted.min(needs.clone().next()?.most_parts(self.target));
        let cut = Cut::new(&whole, Some(wanted).filter(|&wanted| wanted > 1)?);
        let partial_values = needs.map(|need| self.partial_values.0.get_mut(&need)?.pop());
        let values: Vec<_> = values.iter().copied().map(Some).chain(partial_values).collect::<Option<_>>()?;

        let mut extended = Kernel::clone(&whole);
        let partials = Partials::add(&mut extended, fold, cut.part_count(&whole), columns.is_none());
        let mut passes = cut.first_pass(&extended, &partials);
        passes.push(without_unit_axes(partials.folding(&extended)));
        let finish = |pass: Kernel| {
            let live = live_nodes(&pass);
            let (pass, used) = compact(pass, &live);
            (self.kernels.intern(pass), used.into_iter().map(|buffer| values[buffer]).collect())
        };
        Some(passes.into_iter().map(finish).collect())
    }
}

/// If a reduction goes down the columns of the largest array that it reads, how many lie side by side.
fn columns(kernel: &Kernel) -> Option<usize> {
    let loads = kernel.body.nodes.iter().filter_map(|node| match node {
        Node::Load(access) => Some(&access.index),
        _ => None,
    });
    let moving =
        |index: &Affine| Vec::from_iter((0..kernel.axes.len()).filter(|&axis| index.stride(axis) != 0));
    let covered =
        |index: &&Affine| moving(index).iter().map(|&axis| kernel.axes[axis].extent).product::<usize>();
    let index = loads.max_by_key(covered)?;
    let closest =
        kernel.axes[moving(index).into_iter().min_by_key(|&axis| index.stride(axis).unsigned_abs())?];
    (closest.role == Role::Parallel).then_some(closest.extent)
}

/// Each position along the combined axes before `axis` has its own parts, of `length` points along `axis`.
struct Cut {
    axis: usize,
    length: usize,
}

impl Cut {
    /// A cut into at most `wanted` parts.
    fn new(kernel: &Kernel, mut wanted: usize) -> Self {
        let mut combined = kernel.axes_with(Role::Combined).peekable();
        let mut axis = combined.next().expect("a reduction has a combined axis");
        while let Some(next) = combined.next_if(|_| kernel.axes[axis].extent <= wanted) {
            (axis, wanted) = (next, wanted / kernel.axes[axis].extent);
        }
        let extent = kernel.axes[axis].extent;
        // Equal parts save a kernel, which is worth having somewhat fewer.
        let counts = (wanted.div_ceil(2)..=wanted).rev().filter(|&count| extent.is_multiple_of(count));
        let equal = counts.map(|count| extent / count).min_by_key(|length| !length.is_multiple_of(ALIGNED));
        let least = extent.div_ceil(wanted);
        let unequal = if least >= ALIGNED * ALIGNED { least.next_multiple_of(ALIGNED) } else { least };
        Self { axis, length: equal.unwrap_or(unequal).min(extent) }
    }

    fn part_count(&self, kernel: &Kernel) -> usize {
        let before = kernel.axes_with(Role::Combined).take_while(|&axis| axis < self.axis);
        before.map(|axis| kernel.axes[axis].extent).product::<usize>()
            * kernel.axes[self.axis].extent.div_ceil(self.length)
    }

    /// The kernel for the parts of full length, and that for the shorter ones if there are any.
    fn first_pass(&self, kernel: &Kernel, partials: &Partials) -> Vec<Kernel> {
        let extent = kernel.axes[self.axis].extent;
        let (full, rest) = (extent / self.length, extent % self.length);
        let runs = [(0, full, self.length), (full, 1, rest)].into_iter().filter(|&(.., length)| length > 0);
        runs.map(|(first, count, length)| self.parts(kernel, partials, first, count, length)).collect()
    }

    /// The kernel that folds `count` parts of `length` points along the axis, from the part `first` on.
    fn parts(
        &self,
        whole: &Kernel,
        partials: &Partials,
        first: usize,
        count: usize,
        length: usize,
    ) -> Kernel {
        let mut kernel = whole.clone();
        let mut stores = partials.stores(&mut kernel);
        let part = Affine::axis(self.axis).scaled(1, first as i64);
        let (mut number, mut stride) = (part.clone(), whole.axes[self.axis].extent.div_ceil(self.length));
        for axis in whole.axes_with(Role::Combined).rev().filter(|&axis| axis < self.axis) {
            kernel.axes[axis].role = Role::Parallel;
            number.add_term(Term::Axis(axis as u32), stride as i64);
            stride *= whole.axes[axis].extent;
        }
        kernel.axes[self.axis].extent = length;
        kernel.axes.insert(self.axis, Axis { extent: count, role: Role::Parallel });

        let mut positions: Vec<_> =
            (0..whole.axes.len()).map(|axis| Affine::axis(axis + usize::from(axis >= self.axis))).collect();
        positions[self.axis].add_scaled(&part, self.length as i64);
        each_index(&mut kernel, |index| *index = substituted(index, &positions));
        positions[partials.axis] = number;
        stores.iter_mut().for_each(|store| store.access.index = substituted(&store.access.index, &positions));
        if let Form::Reduce { finish, .. } = &mut kernel.form {
            *finish = stores;
        }
        without_unit_axes(kernel)
    }
}

/// Drops the axes of one point, but for a reduction's last combined axis.
fn without_unit_axes(mut kernel: Kernel) -> Kernel {
    let needed = kernel.axes_with(Role::Combined).max_by_key(|&axis| kernel.axes[axis].extent);
    let mut positions = Vec::new();
    for (number, axis) in std::mem::take(&mut kernel.axes).into_iter().enumerate() {
        let is_kept = axis.extent > 1 || Some(number) == needed;
        positions.push(if is_kept { Affine::axis(kernel.axes.len()) } else { Affine::default() });
        kernel.axes.extend(is_kept.then_some(axis));
    }
    each_index(&mut kernel, |index| *index = substituted(index, &positions));
    kernel
}

fn each_index(kernel: &mut Kernel, mut visit: impl FnMut(&mut Affine)) {
    for node in &mut kernel.body.nodes {
        match node {
            Node::Index(index) => visit(index),
            Node::Load(access) => visit(&mut access.index),
            _ => {}
        }
    }
    let finish = if let Form::Reduce { finish, .. } = &mut kernel.form { &mut finish[..] } else { &mut [] };
    kernel.stores.iter_mut().chain(finish).for_each(|store| visit(&mut store.access.index));
}

/// An index with each axis replaced by its entry in `positions`.
fn substituted(index: &Affine, positions: &[Affine]) -> Affine {
    let mut result = Affine::constant(index.constant);
    for &(term, factor) in &index.terms {
        match term {
            Term::Axis(axis) => result.add_scaled(&positions[axis as usize], factor),
            Term::Node(_) => result.add_term(term, factor),
        }
    }
    result
}
