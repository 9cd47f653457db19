//! Writes the loop over the tasks, and inside it a copy of the original loop for the rows of one.

use ferrule_stablehlo::{BinaryOp, Intrinsic, Op, OpKind, Region, Result, Type, ValueId, Values};
use rustc_hash::FxHashMap;

use super::cost::Tasks;
use super::rows::Rows;
use super::sums::product_as_sum;
use super::{Leaves, is_control};
use crate::restructure::cut::Cut;
use crate::simplify::{Graph, Scope};

/// Gives the results of the loop `op`.
pub(super) fn divided_loop(
    graph: &mut Graph,
    leaves: &Leaves,
    op: &Op,
    rows: &Rows,
    tasks: &Tasks,
) -> Result<Values> {
    let (carries, is_even) = (&op.regions[1].parameters, tasks.count * tasks.step == rows.units);
    graph.location = op.location;
    // The tasks' results lie side by side: along the batch, or else along a new first dimension.
    let mut collected = Values::new();
    for (carry, &initial) in carries.iter().zip(&op.operands) {
        let mut ty = graph.ty(initial).clone();
        match rows.dimensions.get(carry) {
            Some(&at) => ty.shape[at] = ty.shape[at] / rows.units * tasks.step * tasks.count,
            None => ty.shape.insert(0, tasks.count),
        }
        collected.push(if is_even && rows.stacks.contains(carry) { initial } else { graph.undefined(ty) });
    }
    let collected = graph.repeat(tasks.count, &collected, |graph, number, collected| {
        let mut task = Task { leaves, rows, step: tasks.step, number, copies: FxHashMap::default() };
        let start =
            |((carry, &initial), &whole): ((&ValueId, &ValueId), &ValueId)| match rows.stacks.contains(carry)
            {
                true => whole,
                false if leaves.0.get(&initial) == Some(&OpKind::Intrinsic(Intrinsic::Undefined)) => {
                    let mut ty = graph.ty(initial).clone();
                    rows.dimensions
                        .get(carry)
                        .into_iter()
                        .for_each(|&at| ty.shape[at] = task.resized(ty.shape[at]));
                    graph.undefined(ty)
                }
                false => task.part(graph, initial, rows.dimensions.get(carry).copied()),
            };
        let initial: Values = carries.iter().zip(&op.operands).zip(collected).map(start).collect();
        let results = task.control(graph, op, &initial)?;
        let collect = |((carry, part), &whole): ((&ValueId, ValueId), &ValueId)| {
            if rows.stacks.contains(carry) {
                return part;
            }
            let (part, at) = match rows.dimensions.get(carry) {
                Some(&at) => (part, at),
                None => (graph.reshape(part, &[&[1], &graph.shape(part)[..]].concat()), 0),
            };
            let (start, ty) = (task.start(graph, graph.shape(part)[at]), graph.ty(whole).clone());
            let operands = [&[whole, part], &graph.starts_along(ty.rank(), at, start)[..]].concat();
            graph.push(OpKind::DynamicUpdateSlice, &operands, &[ty], Vec::new())[0]
        };
        Ok(carries.iter().zip(results).zip(collected).map(collect).collect())
    })?;
    let finish = |(carry, whole): (&ValueId, ValueId)| match rows.dimensions.get(carry) {
        Some(_) if is_even => whole,
        Some(&at) => {
            let (size, length) = (graph.shape(*carry)[at], graph.shape(whole)[at]);
            let first_size = length / tasks.count * (tasks.count - 1);
            let first = graph.slice_along(whole, at, 0, first_size);
            let last = graph.slice_along(whole, at, length - (size - first_size), size - first_size);
            graph.concatenate(&[first, last], at)
        }
        None => {
            let first = graph.slice_along(whole, 0, 0, 1);
            graph.reshape(first, &graph.shape(*carry))
        }
    };
    Ok(carries.iter().zip(collected).map(finish).collect())
}

struct Task<'a> {
    leaves: &'a Leaves,
    rows: &'a Rows,
    step: usize,
    number: ValueId,
    /// The task's version of each of the loop's values so far.
    copies: FxHashMap<ValueId, ValueId>,
}

impl Task<'_> {
    fn resized(&self, size: usize) -> usize {
        size / self.rows.units * self.step
    }

    /// Where the task's rows begin, if it has so many. A read clamps this, which makes the last task overlap.
    fn start(&self, graph: &mut Graph, length: usize) -> ValueId {
        graph.binary_with(BinaryOp::Multiply, self.number, length as u128)
    }

    /// The task's rows of a value, along a dimension; or all of it.
    fn part(&self, graph: &mut Graph, value: ValueId, along: Option<usize>) -> ValueId {
        let copy = *self.copies.get(&value).unwrap_or(&value);
        let Some(at) = along.filter(|_| !self.rows.dimensions.contains_key(&value)) else { return copy };
        let mut shape = graph.shape(value);
        shape[at] = self.resized(shape[at]);
        match self.leaves.literal(value).filter(|literal| literal.is_splat()) {
            Some(splat) => graph.constant(ferrule_stablehlo::Literal::splat(
                Type::new(splat.ty().element, &shape),
                splat.bits(0),
            )),
            None => {
                let start = self.start(graph, shape[at]);
                graph.dynamic_slice_along(copy, at, start, shape[at])
            }
        }
    }

    /// The task's parts of some values, which are divided as others are.
    fn parts_like(&self, graph: &mut Graph, values: &[ValueId], others: &[ValueId]) -> Values {
        let part = |(&value, other)| self.part(graph, value, self.rows.dimensions.get(other).copied());
        values.iter().zip(others).map(part).collect()
    }

    fn control(&mut self, graph: &mut Graph, op: &Op, operands: &[ValueId]) -> Result<Values> {
        let (scope, parameters) = match op.kind {
            OpKind::While => (Scope::Loop, graph.types_of(operands)),
            _ => (Scope::Branch, Vec::new()),
        };
        let mut regions: Vec<Region> = Vec::new();
        for (position, region) in op.regions.iter().enumerate() {
            let is_condition = op.kind == OpKind::While && position == 0;
            regions.push(graph.region(scope, &parameters, |graph, parameters| {
                self.copies.extend(region.parameters.iter().copied().zip(parameters.iter().copied()));
                region.ops.iter().try_for_each(|op| self.op(graph, op))?;
                let like = if is_condition { &region.results[..] } else { &op.results[..] };
                Ok(self.parts_like(graph, &region.results, like).into_vec())
            })?);
        }
        let types = graph.types_of(&regions[regions.len() - 1].results);
        graph.location = op.location;
        Ok(graph.push(op.kind.clone(), operands, &types, regions))
    }

    fn op(&mut self, graph: &mut Graph, op: &Op) -> Result<()> {
        graph.location = op.location;
        let results = if is_control(op) {
            let like = if op.kind == OpKind::While { &op.results } else { &op.operands };
            let operands = self.parts_like(graph, &op.operands, like);
            self.control(graph, op, &operands)?
        } else {
            let whole = Cut { operands: op.operands.iter().map(|_| None).collect(), result: None };
            let cut = self.rows.cuts.get(&op.results[0]).unwrap_or(&whole);
            match self.in_place(graph, op, cut) {
                Some(results) => results,
                None => {
                    let operands = op.operands.iter().zip(&cut.operands);
                    let operands: Values =
                        operands.map(|(&operand, &at)| self.part(graph, operand, at)).collect();
                    match &op.kind {
                        OpKind::DotGeneral(dot) if graph.target.runs_tasks_in_blocks() => {
                            let element = graph.element(op.results[0]);
                            [product_as_sum(graph, dot, [operands[0], operands[1]], element)?][..].into()
                        }
                        _ => graph.part_of_op(op, cut, &operands, |size| self.resized(size))?,
                    }
                }
            }
        };
        self.copies.extend(op.results.iter().copied().zip(results));
        Ok(())
    }

    /// Reads the task's rows of an array from outside, or writes those of a stack, where they lie.
    fn in_place(&self, graph: &mut Graph, op: &Op, cut: &Cut) -> Option<Values> {
        let (at, &array) = cut.result.zip(op.operands.first())?;
        let is_read = self.rows.outer_reads.contains(&op.results[0]);
        if !is_read && !self.rows.stacks.contains(&op.results[0]) {
            return None;
        }
        let mut operands: Values = [self.part(graph, array, None)][..].into();
        if op.kind == OpKind::OptimizationBarrier {
            return Some(graph.push(op.kind.clone(), &operands, &graph.types_of(&operands), Vec::new()));
        }
        operands
            .extend(op.operands.iter().zip(&cut.operands).skip(1).map(|(&it, &at)| self.part(graph, it, at)));
        let mut ty = graph.ty(op.results[0]).clone();
        ty.shape[at] = self.resized(ty.shape[at]);
        let (start, position) = (self.start(graph, ty.shape[at]), operands.len() - ty.rank() + at);
        operands[position] = graph.convert(start, graph.element(operands[position]));
        let ty = if is_read { ty } else { graph.ty(operands[0]).clone() };
        Some(graph.push(op.kind.clone(), &operands, &[ty], Vec::new()))
    }
}
