//! Takes a few rows before a product or a reduction, and not after: `(x @ w)[rows]` becomes `x[rows] @ w`.
//! Fusion does the like for elementwise ops by itself.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use ferrule_stablehlo::{
    Direction, ElementType, Function, Gather, Intrinsic, Op, OpKind, Region, Result, Scatter, Slice, Type,
    ValueId, Values,
};
use rustc_hash::FxHashMap;

use super::cut::{Cut, Dataflow};
use super::{replacement, splice};
use crate::Target;
use crate::simplify::Graph;
use crate::simplify::expand::Places;

/// Rows that are picked out cost more each, so this many must be left for each that is taken.
const SPARSE: usize = 4;
/// With fewer rows, the work saved is less than that of another kernel.
const MANY_ROWS: usize = 256;
/// Fusion would copy a formula of this many ops once for each way in which it reuses its values.
const LONG_FORMULA: usize = 64;
/// The most ops that may each compute their own rows of one value.
const MOST_PICKERS: usize = 8;

pub(super) fn pick_rows_first(
    function: &mut Function,
    region: &mut Region,
    target: &dyn Target,
) -> Result<()> {
    let flow = LazyCell::new(|| Dataflow::new(region));
    let mut replacements = Vec::new();
    for (position, op) in region.ops.iter().enumerate() {
        let Some((dimension, count)) = picked_rows(function, op) else { continue };
        let picks_alike = |&user: &usize| {
            let picker = flow
                .ops
                .get(user)
                .filter(|picker| picker.operands.iter().skip(1).all(|&x| x != op.operands[0]));
            picker
                .and_then(|picker| picked_rows(function, picker))
                .is_some_and(|(other, _)| other == dimension)
        };
        let users = flow.users(op.operands[0]);
        if users.len() > MOST_PICKERS || !users.iter().all(picks_alike) {
            continue;
        }
        let cuts = exclusive_producers(function, &flow, op.operands[0], dimension);
        let is_costly = |&position: &usize| {
            let op = &flow.ops[position];
            !op.regions.is_empty()
                || matches!(
                    op.kind,
                    OpKind::DotGeneral(_) | OpKind::Intrinsic(Intrinsic::Argsort | Intrinsic::Sort(_))
                )
        };
        if cuts.len() >= LONG_FORMULA || cuts.keys().any(is_costly) {
            let build = |graph: &mut Graph| graph.pick_first(op, (dimension, count), flow.ops, &cuts);
            replacements.push((position, replacement(function, target, op, build)?));
        }
    }
    drop(flow);
    splice(region, replacements);
    Ok(())
}

/// The dimension along which an op takes few of its operand's rows, and how many.
fn picked_rows(function: &Function, op: &Op) -> Option<(usize, usize)> {
    let shape = &function.ty(*op.operands.first()?).shape;
    let is_sparse = |&(at, count): &(usize, usize)| shape[at] >= MANY_ROWS && count <= shape[at] / SPARSE;
    match &op.kind {
        OpKind::Slice(_) | OpKind::DynamicSlice => {
            function.ty(op.results[0]).shape.iter().copied().enumerate().find(is_sparse)
        }
        OpKind::Gather(gather) if gather.operand_batching_dims.is_empty() => {
            let (indices, indexed) = (function.ty(op.operands[1]), &gather.start_index_map);
            // The other indices would not all fit beside the rows' numbers.
            let fits = indexed.len() == 1 || indices.element != ElementType::U64;
            let single = indexed.iter().filter(|&&at| fits && gather.slice_sizes[at] == 1);
            single.map(|&at| (at, indices.element_count() / indexed.len())).find(is_sparse)
        }
        _ => None,
    }
}

/// The ops that work row by row towards `value`, and whose results go nowhere else. Only rows are taken of `value`.
fn exclusive_producers(
    function: &Function,
    flow: &Dataflow,
    value: ValueId,
    dimension: usize,
) -> BTreeMap<usize, Cut> {
    let rows = function.ty(value).shape[dimension];
    let (mut cuts, mut pending) = (BTreeMap::new(), BTreeMap::<usize, Vec<(ValueId, usize)>>::new());
    pending.extend(
        flow.definition(value).map(|position| (position, vec![(value, dimension); flow.users(value).len()])),
    );
    // Latest first, so that all the uses of an op's results have been seen.
    while let Some((position, uses)) = pending.pop_last() {
        let (op, (value, dimension)) = (&flow.ops[position], uses[0]);
        let is_exclusive = uses.len() == op.results.iter().map(|&result| flow.users(result).len()).sum()
            && uses.iter().all(|&(_, other)| other == dimension);
        let Some(cut) = is_exclusive.then(|| Cut::through(function, op, value, dimension)).flatten() else {
            continue;
        };
        let operands =
            || op.operands.iter().zip(&cut.operands).filter_map(|(&operand, &at)| Some((operand, at?)));
        if operands().all(|(operand, at)| function.ty(operand).shape[at] == rows) {
            for (operand, at) in operands() {
                flow.definition(operand)
                    .into_iter()
                    .for_each(|position| pending.entry(position).or_default().push((operand, at)));
            }
            cuts.insert(position, cut);
        }
    }
    cuts
}

fn component_of(gather: &Gather, dimension: usize) -> usize {
    gather.start_index_map.iter().position(|&at| at == dimension).unwrap_or_default()
}

impl Graph<'_> {
    fn pick_first(
        &mut self,
        picker: &Op,
        (dimension, count): (usize, usize),
        ops: &[Op],
        cuts: &BTreeMap<usize, Cut>,
    ) -> Result<Values> {
        let mut picked = FxHashMap::default();
        for (&position, cut) in cuts {
            let op = &ops[position];
            let operand = |(&operand, &at): (&ValueId, &Option<usize>)| match (picked.get(&operand), at) {
                (Some(&rows), _) => rows,
                (None, Some(at)) => self.same_rows(picker, (dimension, count), operand, at),
                (None, None) => operand,
            };
            let operands: Values = op.operands.iter().zip(&cut.operands).map(operand).collect();
            picked.extend(op.results.iter().copied().zip(self.part_of_op(op, cut, &operands, |_| count)?));
        }
        let (mut kind, mut operands) = (picker.kind.clone(), picker.operands.clone());
        operands[0] = picked[&operands[0]];
        match &mut kind {
            OpKind::Slice(slice) => {
                (slice.start_indices[dimension], slice.limit_indices[dimension], slice.strides[dimension]) =
                    (0, count, 1)
            }
            OpKind::Gather(gather) => operands[1] = self.renumbered(gather, operands[1], dimension, count),
            // Its start is clamped to 0.
            _ => {}
        }
        Ok([self.emit(kind, &operands, self.ty(picker.results[0]).clone())][..].into())
    }

    /// A gather's indices along one dimension of its operand.
    fn component(&mut self, gather: &Gather, indices: ValueId, dimension: usize) -> ValueId {
        if gather.start_index_map.len() == 1 {
            return indices;
        }
        let (mut starts, mut shape) = (vec![0; self.ty(indices).rank()], self.shape(indices));
        starts[gather.index_vector_dim] = component_of(gather, dimension);
        shape[gather.index_vector_dim] = 1;
        self.slice(indices, &starts, &shape)
    }

    /// A gather's indices, with those along one dimension counting from 0.
    fn renumbered(&mut self, gather: &Gather, indices: ValueId, dimension: usize, count: usize) -> ValueId {
        let (numbers, shape) = (self.iota(ElementType::I64, &[count], 0), self.shape(indices));
        if gather.start_index_map.len() == 1 {
            return self.reshape(numbers, &shape);
        }
        let batch: Vec<_> = (0..shape.len()).filter(|&at| at != gather.index_vector_dim).collect();
        let numbers = self.reshape(numbers, &batch.iter().map(|&at| shape[at]).collect::<Vec<_>>());
        let (numbers, indices) =
            (self.broadcast(numbers, &shape, &batch), self.convert(indices, ElementType::I64));
        let components = self.iota(ElementType::I64, &shape, gather.index_vector_dim);
        let is_row = self.compare_with(Direction::Equal, components, component_of(gather, dimension) as u128);
        self.select(is_row, numbers, indices)
    }

    /// The rows of `x`, along `at`, that `picker` takes along `dimension`.
    fn same_rows(
        &mut self,
        picker: &Op,
        (dimension, count): (usize, usize),
        x: ValueId,
        at: usize,
    ) -> ValueId {
        let mut shape = self.shape(x);
        match &picker.kind {
            OpKind::Slice(picked) => {
                let ones = shape.iter().map(|_| 1).collect();
                let mut slice = Slice {
                    start_indices: shape.iter().map(|_| 0).collect(),
                    limit_indices: shape.clone(),
                    strides: ones,
                };
                slice.start_indices[at] = picked.start_indices[dimension];
                slice.limit_indices[at] = picked.limit_indices[dimension];
                (slice.strides[at], shape[at]) = (picked.strides[dimension], count);
                self.emit(OpKind::Slice(Box::new(slice)), &[x], Type::new(self.element(x), &shape))
            }
            OpKind::Gather(gather) => {
                let scatter = &Scatter {
                    update_window_dims: (0..shape.len()).filter(|&other| other != at).collect(),
                    inserted_window_dims: [at][..].into(),
                    scatter_dims_to_operand_dims: [at][..].into(),
                    index_vector_dim: 1,
                    ..Scatter::default()
                };
                shape[at] = count;
                let indices = self.component(gather, picker.operands[1], dimension);
                let indices = self.reshape(indices, &[count]);
                self.gather_at(Places { scatter, indices }, x, &shape)
            }
            _ => self.dynamic_slice_along(x, at, picker.operands[1 + dimension], count),
        }
    }
}
