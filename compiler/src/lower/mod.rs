//! Turns each fused group into a kernel, and the tasks into [`Work`] over values.

mod arithmetic;
mod compact;
mod element;
mod fold;
mod index;
mod nibbles;
mod print;
mod rows;
mod split;
mod work;

use ferrule_stablehlo::ValueId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use element::{Point, PointId};
use index::{Index, Indexer, Splits, constant_index};
pub(crate) use split::{PartialValues, split_reductions};
pub(crate) use work::{Body, Control, Kernels, Lowered, Work, lower};

use crate::fuse::{Fused, Group, Output, Placement, Traversal, ValueFacts};
use crate::kernel::{Axis, Buffer, Form, Kernel, Role, Store};
use crate::scalar::Element;

/// Each round splits the axes that a division by a constant runs along; nested reshapes need several.
const SPLITTING_ROUNDS: usize = 4;

/// The kernel of a group, and the value in each of its buffers. There is none if it would write nothing.
fn lower_group(fused: &Fused, group: usize) -> Option<(Kernel, Vec<ValueId>)> {
    let mut splits = Splits::default();
    for round in 0.. {
        let mut lowering = Lowering::new(&fused.facts, &fused.placements, group, splits);
        let (stores, form) = lowering.group(&fused.groups[group]);
        let Lowering { mut indexer, buffers, .. } = lowering;
        let body = std::mem::take(&mut indexer.builder).finish();
        let (values, buffers): (Vec<_>, _) = buffers.into_iter().unzip();
        let kernel = Kernel { buffers, axes: indexer.axes.clone(), body, stores, form };
        kernel.all_stores().next()?;
        let live = compact::live_nodes(&kernel);
        let may_split = |axis: Axis| axis.role == Role::Parallel || !matches!(kernel.form, Form::Scan(_));
        match indexer.finer_splits(|node| live[node.index()], may_split) {
            Some(finer) if round < SPLITTING_ROUNDS => splits = finer,
            _ => {
                let (kernel, used) = compact::compact(kernel, &live);
                return Some((kernel, used.into_iter().map(|buffer| values[buffer]).collect()));
            }
        }
    }
    None
}

struct Lowering<'a, 'f> {
    facts: &'f ValueFacts<'a>,
    placements: &'f [Placement],
    group: usize,
    indexer: Indexer,
    points: Vec<Point>,
    point_ids: FxHashMap<Point, PointId>,
    elements: FxHashMap<(ValueId, PointId), Element>,
    /// The results of the group's folds, which are only ever asked for at the point's own position.
    fold_results: FxHashMap<ValueId, Element>,
    buffers: Vec<(ValueId, Buffer)>,
    buffer_ids: FxHashMap<ValueId, usize>,
}

impl<'a, 'f> Lowering<'a, 'f> {
    fn new(facts: &'f ValueFacts<'a>, placements: &'f [Placement], group: usize, splits: Splits) -> Self {
        let (points, point_ids, elements, fold_results, buffers, buffer_ids) = Default::default();
        Self {
            facts,
            placements,
            group,
            indexer: Indexer::new(splits, facts.has_hardware_maths),
            points,
            point_ids,
            elements,
            fold_results,
            buffers,
            buffer_ids,
        }
    }

    fn group(&mut self, group: &Group<'a>) -> (Vec<Store>, Form) {
        if let Some(rows) = &group.rows {
            return self.rows(group, rows);
        }
        match &group.grid {
            Traversal::Point => {
                let mut stores = Vec::new();
                for output in group.outputs.iter().rev() {
                    let shape = self.shape(output);
                    for position in 0..shape.iter().product() {
                        stores.extend(self.output(output, constant_index(position, shape)));
                    }
                }
                (stores, Form::Map)
            }
            Traversal::Loop(_) if !group.folds.is_empty() => self.reduction(group),
            Traversal::Loop(shape) => {
                let index = self.indexer.dimensions(shape, Role::Parallel);
                (self.outputs(group, &index, shape), Form::Map)
            }
            Traversal::Scan(op) => self.scan(op),
            Traversal::Scatter(op) => self.scatter(op),
        }
    }

    /// The shape that is visited to write an output.
    fn shape(&self, output: &Output) -> &'a [usize] {
        let value = match *output {
            Output::Whole(value)
            | Output::Fill { target: value, .. }
            | Output::Part { source: value, .. } => value,
            Output::Update(op) => op.operands[1],
        };
        &self.facts.ty(value).shape
    }

    /// The stores of all outputs, at an index in some shape with as many elements as each.
    fn outputs(&mut self, group: &Group<'a>, index: &Index, shape: &[usize]) -> Vec<Store> {
        let mut stores = Vec::new();
        for output in group.outputs.iter().rev() {
            let index = self.indexer.reshape(index, shape, self.shape(output));
            stores.extend(self.output(output, index));
        }
        stores
    }

    fn output(&mut self, output: &Output<'a>, mut index: Index) -> SmallVec<[Store; 2]> {
        let mut mask = self.indexer.builder.boolean(true);
        let (target, element) = match *output {
            Output::Whole(value) => (value, self.element_at(value, index.clone())),
            Output::Fill { source, target } => (target, self.only_element(source)),
            Output::Part { source, target, ref starts, ref steps } => {
                let element = self.element_at(source, index.clone());
                for (at, position) in index.iter_mut().enumerate() {
                    *position = position.scaled(steps[at] as i64, starts[at]);
                    let is_inside = self.indexer.is_within(position, self.facts.ty(target).shape[at]);
                    mask = self.indexer.and(mask, is_inside);
                }
                (target, element)
            }
            Output::Update(op) => {
                let element = self.element_at(op.operands[1], index.clone());
                self.add_starts(
                    &mut index,
                    &op.operands[2..],
                    &self.facts.ty(op.results[0]).shape,
                    self.shape(output),
                );
                (op.results[0], element)
            }
        };
        self.stores(target, &index, mask, element)
    }
}
