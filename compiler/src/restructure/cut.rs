//! Doing an op for only a part of one dimension of its arrays.

use ferrule_stablehlo::{Dimensions, Function, Op, OpKind, Region, Result, Type, ValueId, Values};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::classify::is_elementwise;
use crate::combiner::regroups;
use crate::partition::rules::{Role, Rule};
use crate::simplify::{Graph, each_use};

/// One loop of an op: the dimension that it runs along in each operand and each result, if any. Where the results
/// have none, the parts give partial results.
#[derive(Clone, PartialEq)]
pub(crate) struct Cut {
    pub operands: SmallVec<[Option<usize>; 4]>,
    pub result: Option<usize>,
}

impl Cut {
    /// The loop of `op` that runs along a dimension of `value`, which is one of its operands or results.
    pub fn through(function: &Function, op: &Op, value: ValueId, dimension: usize) -> Option<Self> {
        use OpKind::*;
        let ty = function.ty(*op.results.first()?);
        let alike = || Self {
            operands: op.operands.iter().map(|_| Some(dimension)).collect(),
            result: Some(dimension),
        };
        let combines = match &op.kind {
            kind if is_elementwise(kind, None, ty) => return Some(alike()),
            Intrinsic(ferrule_stablehlo::Intrinsic::Argsort | ferrule_stablehlo::Intrinsic::Sort(_)) => {
                return (dimension + 1 < ty.rank()).then(alike);
            }
            Reduce { .. } => regroups(&op.regions[0], ty.element),
            DotGeneral(_) => true,
            BitcastConvert
            | BroadcastInDim { .. }
            | Reshape
            | Transpose { .. }
            | Reverse { .. }
            | Slice(_)
            | Pad(_) => false,
            Concatenate { .. } | DynamicSlice | Gather(_) | ReduceWindow(_) => false,
            Scatter(_) if op.results.len() == 1 => false,
            _ => return None,
        };
        let array = op.operands.iter().chain(&op.results).position(|&other| other == value)?;
        let rule = Rule::of(function, op);
        let factor = rule.factors.iter().find(|factor| {
            factor.places.iter().any(|place| (place.array, place.dimension) == (array, dimension))
                && factor.places.iter().all(|place| place.pre_size == 1)
                && (factor.role == Role::Parallel || combines)
        })?;
        let along =
            |array| factor.places.iter().find(|place| place.array == array).map(|place| place.dimension);
        let cut =
            Self { operands: (0..op.operands.len()).map(along).collect(), result: along(op.operands.len()) };
        (!matches!(op.kind, Scatter(_)) || cut.result.and(cut.operands[2]).is_some()).then_some(cut)
    }
}

impl Graph<'_> {
    /// A copy of `op` for parts of its operands. `resize` gives the length of a part from that of the whole.
    pub(super) fn part_of_op(
        &mut self,
        op: &Op,
        cut: &Cut,
        operands: &[ValueId],
        resize: impl Fn(usize) -> usize,
    ) -> Result<Values> {
        let mut types = self.types_of(&op.results);
        if let Some(at) = cut.result {
            types.iter_mut().for_each(|ty| ty.shape[at] = resize(ty.shape[at]));
        }
        let mut kind = op.kind.clone();
        match (&mut kind, cut.operands.first().copied().flatten()) {
            (OpKind::Slice(slice), Some(at)) => slice.limit_indices[at] = self.ty(operands[0]).shape[at],
            (OpKind::Gather(gather), Some(at)) if !gather.operand_batching_dims.contains(&at) => {
                gather.slice_sizes[at] = self.ty(operands[0]).shape[at]
            }
            _ => {}
        }
        let all: Dimensions = (0..op.results.len()).collect();
        let regions =
            op.regions.iter().map(|region| self.part_of_reducer(region, &all)).collect::<Result<_>>()?;
        self.location = op.location;
        Ok(self.push(kind, operands, &types, regions))
    }

    /// The operands of a `dynamic_slice` or an update that give a start along one dimension.
    pub(super) fn starts_along(&mut self, rank: usize, dimension: usize, start: ValueId) -> Values {
        let zero = self.zeros(self.ty(start).clone());
        (0..rank).map(|at| if at == dimension { start } else { zero }).collect()
    }

    pub(super) fn dynamic_slice_along(
        &mut self,
        x: ValueId,
        dimension: usize,
        start: ValueId,
        size: usize,
    ) -> ValueId {
        let mut ty: Type = self.ty(x).clone();
        ty.shape[dimension] = size;
        let starts = self.starts_along(ty.rank(), dimension, start);
        self.emit(OpKind::DynamicSlice, &[&[x], &starts[..]].concat(), ty)
    }
}

/// Which ops of a region define and use each value, by their positions. The region's results count as one more op.
pub(crate) struct Dataflow<'a> {
    pub ops: &'a [Op],
    definitions: FxHashMap<ValueId, usize>,
    users: FxHashMap<ValueId, SmallVec<[usize; 2]>>,
}

impl<'a> Dataflow<'a> {
    pub fn new(region: &'a Region) -> Self {
        let mut flow =
            Self { ops: &region.ops, definitions: FxHashMap::default(), users: FxHashMap::default() };
        flow.definitions.reserve(region.ops.len());
        flow.users.reserve(region.ops.len() + region.parameters.len());
        for (position, op) in region.ops.iter().enumerate() {
            flow.definitions.extend(op.results.iter().map(|&result| (result, position)));
            each_use(op, &mut |value| flow.users.entry(value).or_default().push(position));
        }
        region
            .results
            .iter()
            .for_each(|&result| flow.users.entry(result).or_default().push(region.ops.len()));
        flow
    }

    pub fn definition(&self, value: ValueId) -> Option<usize> {
        self.definitions.get(&value).copied()
    }

    /// One position for each use.
    pub fn users(&self, value: ValueId) -> &[usize] {
        self.users.get(&value).map_or(&[], |users| users)
    }
}
