//! Which dimensions of an op's operands and results must be cut alike for each tile to be computed alone.
//!
//! A dimension that belongs to no factor is never cut, so an op without a rule is computed whole.

use ferrule_stablehlo::{
    BinaryOp, Collective, CollectiveKind, Convolution, CustomCall, Dot, ElementType, Function, Gather, Op,
    OpKind, Scatter, ShardingRule, Type, WindowDimension,
};
use smallvec::SmallVec;

use super::grid::{Axis, DeviceGrid};
use super::tiling::Tiling;
use crate::classify::PARTITIONED_CALLBACK;
use crate::combiner::{identity, monoid};
use crate::simplify::expand::{ANNOTATIONS, Lapack};

/// A dimension of one of an op's arrays: its operands, and then its results.
#[derive(Clone, Copy)]
pub(crate) struct Occurrence {
    pub array: usize,
    pub dimension: usize,
    /// The size of the factors that come before this one in the dimension. All those must be cut completely
    /// before this one is cut at all.
    pub pre_size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Tiles along it have nothing to do with each other.
    Parallel,
    /// Tiles along it give partial results.
    Reduced,
    /// The op needs all of it, but its result is best cut like its operands.
    Whole,
}

/// One loop of an op, and the dimensions that it runs along.
pub(crate) struct Factor {
    /// Any number of tiles must divide this.
    pub size: usize,
    pub role: Role,
    pub places: SmallVec<[Occurrence; 3]>,
}

pub(crate) struct Rule<'a> {
    types: SmallVec<[&'a Type; 4]>,
    pub factors: Vec<Factor>,
    /// How partial results combine.
    pub reduction: BinaryOp,
    /// The operand that must count in only one of the partial results.
    pub accumulator: Option<usize>,
}

/// Whether a custom call does linear algebra on each entry of a batch.
fn is_batched_routine(call: &CustomCall) -> bool {
    match &call.target[..] {
        "Eigh" | "Qr" | "ProductOfElementaryHouseholderReflectors" => true,
        "ferrule.spsolve" => false,
        target => target.starts_with("ferrule.") || Lapack::find(target).is_some(),
    }
}

/// How many leading dimensions of such a call are its batch; none if its types or layouts disagree.
fn batch_rank(call: &CustomCall, types: &[&Type], operand_count: usize) -> usize {
    let entry_rank = if call.target == "ferrule.lu_pivots_to_permutation" { 1 } else { 2 };
    let Some(widest) = types[..operand_count].iter().max_by_key(|ty| ty.rank()) else { return 0 };
    let batch = &widest.shape[..widest.rank().saturating_sub(entry_rank)];
    let mut layouts = call.operand_layouts.iter().chain(&call.result_layouts);
    let is_outermost = types.iter().all(|ty| ty.shape.starts_with(batch))
        && layouts.all(|layout| layout.iter().rev().copied().take(batch.len()).eq(0..batch.len()));
    if is_outermost { batch.len() } else { 0 }
}

/// Whether a composite is one that the compiler has its own code for, and that has a rule here.
pub(super) fn keeps_composite(function: &Function, op: &Op, call: &CustomCall) -> bool {
    let types: Vec<_> = op.operands.iter().chain(&op.results).map(|&value| function.ty(value)).collect();
    op.operands.len() == 1
        && match (&call.target[..], &types[..]) {
            ("chlo.erf", [x, y]) => x == y && x.element.is_float(),
            ("chlo.top_k", [x, values, indices]) => is_top_k(x, values, indices),
            _ => false,
        }
}

fn is_top_k(x: &Type, values: &Type, indices: &Type) -> bool {
    let (Some((last, leading)), Some((keep, rest))) = (x.shape.split_last(), values.shape.split_last())
    else {
        return false;
    };
    (rest, values.element) == (leading, x.element)
        && keep <= last
        && *indices == values.with_element(ElementType::I32)
        && !x.element.is_complex()
}

impl<'a> Rule<'a> {
    pub fn new(types: impl IntoIterator<Item = &'a Type>) -> Self {
        let types = types.into_iter().collect();
        Self { types, factors: Vec::new(), reduction: BinaryOp::Add, accumulator: None }
    }

    /// The rule of any op but control flow, barriers and manual computations.
    pub fn of(function: &'a Function, op: &Op) -> Self {
        use OpKind::*;
        let mut rule = Self::new(op.operands.iter().chain(&op.results).map(|&value| function.ty(value)));
        let (types, result) = (rule.types.clone(), op.operands.len());
        let combiner =
            || monoid(op.regions.last()?).filter(|&op| identity(op, types[result].element).is_some());
        match &op.kind {
            Constant(literal) if !literal.is_splat() => {}
            Iota { dimension } if !counts_exactly(types[0].element, types[0].shape[*dimension]) => {
                rule.alike_where(|at| at != *dimension);
            }
            Constant(_)
            | Iota { .. }
            | Unary(_)
            | Binary(_)
            | Fma
            | Compare { .. }
            | Select
            | Clamp
            | Convert
            | ReducePrecision { .. }
            | Map
            | ShardingConstraint(_) => rule.alike_where(|_| true),
            BitcastConvert => (0..types[0].rank().min(types[1].rank())).for_each(|at| rule.alike(at, true)),
            BroadcastInDim { dimensions } => {
                for (at, &size) in types[1].shape.iter().enumerate() {
                    let source = dimensions.iter().position(|&target| target == at);
                    let source = source.filter(|&source| types[0].shape[source] == size);
                    rule.add(Role::Parallel, source.map(|source| (0, source)).into_iter().chain([(1, at)]));
                }
            }
            Reshape => rule.reshape(),
            Transpose { permutation } => {
                permutation
                    .iter()
                    .enumerate()
                    .for_each(|(at, &from)| rule.add(Role::Parallel, [(0, from), (1, at)]));
            }
            Reverse { dimensions } => rule.alike_where(|at| !dimensions.contains(&at)),
            Slice(_) | DynamicSlice => rule.alike_where(|at| types[0].shape[at] == types[result].shape[at]),
            DynamicUpdateSlice => {
                for at in 0..types[0].rank() {
                    match types[0].shape[at] == types[1].shape[at] {
                        true => rule.alike(at, true),
                        false => rule.add(Role::Whole, [(0, at), (result, at)]),
                    }
                }
            }
            Pad(pad) => rule.alike_where(|at| (pad.low[at], pad.high[at], pad.interior[at]) == (0, 0, 0)),
            Concatenate { dimension } | Sort { dimension, .. } => rule.alike_where(|at| at != *dimension),
            Gather(gather) => rule.gather(gather),
            Scatter(scatter) => rule.scatter(scatter, op.results.len(), combiner()),
            Reduce { dimensions } => rule.reduce(dimensions, op.results.len(), combiner()),
            ReduceWindow(window) | SelectAndScatter(window) => {
                rule.alike_where(|at| is_pointwise(&window.dimensions[at]));
            }
            DotGeneral(dot) => rule.dot(dot),
            Convolution(convolution) => rule.convolution(convolution),
            Fft { length, .. } => rule.alike_where(|at| at + length.len() < types[0].rank()),
            Cholesky { .. } | TriangularSolve(_) => {
                (0..types[0].rank() - 2).for_each(|at| rule.alike(at, true))
            }
            // One device makes an effect for all, so it needs whole arrays.
            CustomCall(call) if call.has_side_effect && call.target != PARTITIONED_CALLBACK => {}
            CustomCall(call) if call.batch_rank > 0 => rule.batch(call.batch_rank),
            CustomCall(call) if call.sharding_rule.is_some() => {
                let factors =
                    call.sharding_rule.iter().flat_map(|declared| declared_factors(declared, &types));
                rule.factors.extend(factors.filter(|factor| factor.size != 1));
            }
            Collective(collective) if op.operands.len() == 1 => rule.collective(collective),
            CustomCall(call) if call.target == PARTITIONED_CALLBACK => {
                for (array, ty) in types[..result].iter().enumerate() {
                    (0..ty.rank()).for_each(|at| rule.add(Role::Parallel, [(array, at)]));
                }
            }
            CustomCall(call) if is_batched_routine(call) => {
                (0..batch_rank(call, &types, result)).for_each(|at| rule.alike(at, true))
            }
            CustomCall(call) if result == 1 => match (&call.target[..], &types[..]) {
                ("chlo.top_k", [x, values, indices]) if is_top_k(x, values, indices) => {
                    (0..x.rank() - 1).for_each(|at| rule.alike(at, true));
                }
                (target, [x, y]) if x == y && (target == "chlo.erf" || ANNOTATIONS.contains(&target)) => {
                    rule.alike_where(|_| true);
                }
                _ => {}
            },
            _ => {}
        }
        rule
    }

    /// Adds a factor for these dimensions, each given with its array.
    pub fn add(&mut self, role: Role, dimensions: impl IntoIterator<Item = (usize, usize)>) {
        let places =
            dimensions.into_iter().map(|(array, dimension)| Occurrence { array, dimension, pre_size: 1 });
        let places: SmallVec<_> = places.collect();
        let sizes = places.iter().map(|place: &Occurrence| self.types[place.array].shape[place.dimension]);
        let size = sizes.fold(0, num_integer::gcd);
        if size != 1 {
            self.factors.push(Factor { size, role, places });
        }
    }

    /// Joins one dimension of all arrays that are not scalars.
    fn alike(&mut self, dimension: usize, is_parallel: bool) {
        let arrays = (0..self.types.len()).filter(|&array| self.types[array].rank() > 0);
        let places: SmallVec<[_; 4]> = arrays.map(|array| (array, dimension)).collect();
        self.add(if is_parallel { Role::Parallel } else { Role::Whole }, places);
    }

    /// The same for every dimension.
    pub fn alike_where(&mut self, is_parallel: impl Fn(usize) -> bool) {
        let rank = self.types.iter().map(|ty| ty.rank()).max().unwrap_or(0);
        (0..rank).for_each(|at| self.alike(at, is_parallel(at)));
    }

    /// Wherever both shapes have passed the same number of elements, what is left of their next dimensions
    /// starts with a common factor.
    fn reshape(&mut self) {
        let shapes = [&self.types[0].shape, &self.types[1].shape];
        if shapes[0].contains(&0) {
            return;
        }
        // For each shape: the dimension, the size of its factors so far, and the size of all so far.
        let mut walks = [(0, 1, 1); 2];
        loop {
            for (shape, (dimension, pre_size, _)) in shapes.iter().zip(&mut walks) {
                while shape.get(*dimension) == Some(pre_size) {
                    (*dimension, *pre_size) = (*dimension + 1, 1);
                }
            }
            if (0..2).any(|side| walks[side].0 == shapes[side].len()) {
                return;
            }
            let left = [0, 1].map(|side| shapes[side][walks[side].0] / walks[side].1);
            let size = num_integer::gcd(left[0], left[1]);
            let steps = if walks[0].2 == walks[1].2 && size > 1 {
                let place =
                    |array: usize| Occurrence { array, dimension: walks[array].0, pre_size: walks[array].1 };
                self.factors.push(Factor { size, role: Role::Parallel, places: (0..2).map(place).collect() });
                [size; 2]
            } else if walks[0].2 <= walks[1].2 {
                [left[0], 1]
            } else {
                [1, left[1]]
            };
            for (walk, step) in walks.iter_mut().zip(steps) {
                (walk.1, walk.2) = (walk.1 * step, walk.2 * step);
            }
        }
    }

    fn gather(&mut self, gather: &Gather) {
        let (operand, indices, result) = (0, 1, 2);
        let batch = (0..self.types[result].rank()).filter(|at| !gather.offset_dims.contains(at));
        let index_dimensions = (0..self.types[indices].rank()).filter(|&at| at != gather.index_vector_dim);
        for (at, from) in batch.zip(index_dimensions) {
            let paired = gather.start_indices_batching_dims.iter().position(|&other| other == from);
            let paired = paired.map(|pair| (operand, gather.operand_batching_dims[pair]));
            self.add(Role::Parallel, [(indices, from), (result, at)].into_iter().chain(paired));
        }
        let is_dropped = |at: &usize| {
            gather.collapsed_slice_dims.contains(at) || gather.operand_batching_dims.contains(at)
        };
        let kept = (0..self.types[operand].rank()).filter(|at| !is_dropped(at));
        for (&at, from) in gather.offset_dims.iter().zip(kept) {
            if gather.slice_sizes[from] == self.types[operand].shape[from] {
                self.add(Role::Parallel, [(operand, from), (result, at)]);
            }
        }
    }

    fn scatter(&mut self, scatter: &Scatter, count: usize, combiner: Option<BinaryOp>) {
        let (indices, first_update) = (count, count + 1);
        let targets = |at| (0..count).chain(2 * count + 1..3 * count + 1).map(move |array| (array, at));
        let updates = |at| (first_update..first_update + count).map(move |array| (array, at));
        let (target, update) = (self.types[0], self.types[first_update]);
        let batch = (0..update.rank()).filter(|at| !scatter.update_window_dims.contains(at));
        let index_dimensions = (0..self.types[indices].rank()).filter(|&at| at != scatter.index_vector_dim);
        for (at, from) in batch.zip(index_dimensions) {
            let places = updates(at).chain([(indices, from)]);
            match (scatter.scatter_indices_batching_dims.iter().position(|&other| other == from), combiner) {
                (Some(pair), _) => {
                    self.add(Role::Parallel, places.chain(targets(scatter.input_batching_dims[pair])))
                }
                (None, Some(op)) => {
                    (self.reduction, self.accumulator) = (op, Some(0));
                    self.add(Role::Reduced, places);
                }
                (None, None) => self.add(Role::Whole, places),
            }
        }
        let mut windows = scatter.update_window_dims.iter();
        for at in (0..target.rank()).filter(|at| !scatter.input_batching_dims.contains(at)) {
            let window = if scatter.inserted_window_dims.contains(&at) { None } else { windows.next() };
            let is_indexed = scatter.scatter_dims_to_operand_dims.contains(&at);
            match window.filter(|&&window| update.shape[window] == target.shape[at] && !is_indexed) {
                Some(&window) => self.add(Role::Parallel, targets(at).chain(updates(window))),
                None => self.add(Role::Whole, targets(at)),
            }
        }
    }

    fn reduce(&mut self, dimensions: &[usize], count: usize, combiner: Option<BinaryOp>) {
        let mut kept = 0;
        for at in 0..self.types[0].rank() {
            let inputs = (0..count).map(|array| (array, at));
            if !dimensions.contains(&at) {
                self.add(Role::Parallel, inputs.chain((2 * count..3 * count).map(|array| (array, kept))));
                kept += 1;
            } else if let Some(op) = combiner {
                (self.reduction, self.accumulator) = (op, Some(1));
                self.add(Role::Reduced, inputs);
            } else {
                self.add(Role::Whole, inputs);
            }
        }
    }

    fn dot(&mut self, dot: &Dot) {
        let mut next = 0..;
        for (&lhs, &rhs) in dot.lhs_batching_dimensions.iter().zip(&dot.rhs_batching_dimensions) {
            self.add(Role::Parallel, [(0, lhs), (1, rhs)].into_iter().chain(next.next().map(|at| (2, at))));
        }
        let sides = [
            (&dot.lhs_batching_dimensions, &dot.lhs_contracting_dimensions),
            (&dot.rhs_batching_dimensions, &dot.rhs_contracting_dimensions),
        ];
        for (side, (batching, contracting)) in sides.into_iter().enumerate() {
            let free =
                (0..self.types[side].rank()).filter(|at| !batching.contains(at) && !contracting.contains(at));
            free.zip(&mut next).for_each(|(from, at)| self.add(Role::Parallel, [(side, from), (2, at)]));
        }
        for (&lhs, &rhs) in dot.lhs_contracting_dimensions.iter().zip(&dot.rhs_contracting_dimensions) {
            self.add(Role::Reduced, [(0, lhs), (1, rhs)]);
        }
    }

    fn convolution(&mut self, conv: &Convolution) {
        if conv.batch_group_count == 1 {
            self.add(Role::Parallel, [(0, conv.input_batch_dimension), (2, conv.output_batch_dimension)]);
        }
        if conv.feature_group_count == 1 {
            self.add(
                Role::Reduced,
                [(0, conv.input_feature_dimension), (1, conv.kernel_input_feature_dimension)],
            );
        }
        if (conv.batch_group_count, conv.feature_group_count) == (1, 1) {
            self.add(
                Role::Parallel,
                [(1, conv.kernel_output_feature_dimension), (2, conv.output_feature_dimension)],
            );
        }
    }

    /// Joins the leading dimensions of all arrays, if they have the same.
    fn batch(&mut self, rank: usize) {
        let batch = self.types.first().and_then(|first| first.shape.get(..rank));
        if batch.is_some_and(|batch| self.types.iter().all(|ty| ty.shape.starts_with(batch))) {
            (0..rank).for_each(|at| self.alike(at, true));
        }
    }

    fn collective(&mut self, collective: &Collective) {
        let moved = match collective.kind {
            CollectiveKind::AllGather { dimension } | CollectiveKind::ReduceScatter { dimension } => {
                [dimension; 2]
            }
            CollectiveKind::AllToAll { split_dimension, concat_dimension } => {
                [split_dimension, concat_dimension]
            }
            _ => [usize::MAX; 2],
        };
        self.alike_where(|at| !moved.contains(&at));
    }
}

/// The factors of a rule that the user gave, without the dimensions that it does not fit. They only guide
/// propagation: it takes a partitioner to divide the call.
pub(super) fn declared_factors(rule: &ShardingRule, types: &[&Type]) -> Vec<Factor> {
    let factor = |&size: &usize| Factor { size, role: Role::Whole, places: SmallVec::new() };
    let mut factors: Vec<_> = rule.factor_sizes.iter().map(factor).collect();
    for (array, (dimensions, ty)) in rule.operands.iter().chain(&rule.results).zip(types).enumerate() {
        for (dimension, (parts, &size)) in dimensions.iter().zip(&ty.shape).enumerate() {
            let total =
                parts.iter().try_fold(1usize, |total, &part| total.checked_mul(factors.get(part)?.size));
            if total == Some(size) {
                let mut pre_size = 1;
                for &part in parts {
                    factors[part].places.push(Occurrence { array, dimension, pre_size });
                    pre_size *= factors[part].size;
                }
            }
        }
    }
    factors
}

/// Whether the start of a tile, plus an index in it, is sure to give what an iota of this size has there.
fn counts_exactly(element: ElementType, size: usize) -> bool {
    use ElementType::*;
    matches!(element, I32 | U32 | I64 | U64 | F64) || (element == F32 && size <= 1 << f32::MANTISSA_DIGITS)
}

fn is_pointwise(window: &WindowDimension) -> bool {
    (window.size, window.stride, window.base_dilation, window.padding_low, window.padding_high)
        == (1, 1, 1, 0, 0)
}

impl Factor {
    /// The axes by which a tiling cuts this factor, at one of its places.
    pub(super) fn axes_in<'t>(
        &self,
        grid: &DeviceGrid,
        tiling: &'t Tiling,
        place: &Occurrence,
    ) -> &'t [Axis] {
        let axes = &tiling.dimensions[place.dimension];
        let Some(start) = (0..axes.len()).find(|&start| grid.size(&axes[..start]) == place.pre_size) else {
            return &[];
        };
        let end = (start..=axes.len()).rfind(|&end| self.size.is_multiple_of(grid.size(&axes[start..end])));
        &axes[start..end.unwrap_or(start)]
    }
}
