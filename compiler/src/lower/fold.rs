//! Kernels that combine points: reductions, windows, convolutions, running totals and scatters.

use ferrule_stablehlo::{BinaryOp, Convolution, ElementType, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;

use super::Lowering;
use super::element::Windowed;
use super::index::{Index, Splits};
use crate::classify::cumulative;
use crate::combiner::{is_inexact_sum, monoid, regroups};
use crate::fuse::{Group, Output};
use crate::kernel::{Affine, Builder, Combiner, Fold, Form, NodeId, Role, Scalar, Store};
use crate::scalar::{self, Element};

/// The positions at which one point of a fold reads its operands.
#[derive(Default)]
struct Positions {
    result: Index,
    /// In the shape `grid`, if that is not the operand's own.
    input: Index,
    grid: Option<[usize; 2]>,
    /// For a convolution.
    kernel: Index,
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn reduction(&mut self, group: &Group<'a>) -> (Vec<Store>, Form) {
        let first = group.folds[0];
        let positions = self.positions(first);
        let input_shape = &self.facts.ty(first.operands[0]).shape;
        let stores = self.whole_values(&group.fold_inputs, &positions.input, input_shape);
        let fold = self.fold(&group.folds, &positions, 0);
        let finish = self.outputs(group, &positions.result, &self.facts.ty(first.results[0]).shape);
        match fold {
            Some(fold) => (stores, Form::Reduce { fold, finish }),
            None => ([stores, finish].concat(), Form::Map),
        }
    }

    pub(super) fn scan(&mut self, op: &'a Op) -> (Vec<Store>, Form) {
        let shape = &self.facts.ty(op.operands[0]).shape;
        let OpKind::ReduceWindow(window) = &op.kind else { unreachable!("only a window is a running total") };
        let (along, backwards) = cumulative(window, shape).unwrap_or_default();
        let role = |at| if at == along { Role::Combined } else { Role::Parallel };
        let mut index: Index =
            (0..shape.len()).map(|at| self.indexer.dimension(shape[at], role(at))).collect();
        if backwards {
            index[along] = index[along].scaled(-1, shape[along] as i64 - 1);
        }
        let fold = self.fold(&[op], &Positions { input: index.clone(), ..Positions::default() }, 0);
        let stores = op.results.iter().flat_map(|&result| self.output(&Output::Whole(result), index.clone()));
        (stores.collect(), fold.map_or(Form::Map, Form::Scan))
    }

    /// Makes the grid of a fold.
    fn positions(&mut self, op: &Op) -> Positions {
        let (input_shape, result_shape) =
            (&self.facts.ty(op.operands[0]).shape, &self.facts.ty(op.results[0]).shape);
        if let OpKind::Reduce { dimensions } = &op.kind {
            let role = |at| if dimensions.contains(&at) { Role::Combined } else { Role::Parallel };
            let input: Index =
                (0..input_shape.len()).map(|at| self.indexer.dimension(input_shape[at], role(at))).collect();
            let result = (0..input.len())
                .filter(|&at| role(at) == Role::Parallel)
                .map(|at| input[at].clone())
                .collect();
            return Positions { result, input, ..Positions::default() };
        }
        let result = self.indexer.dimensions(result_shape, Role::Parallel);
        match &op.kind {
            OpKind::Convolution(convolution) => self.convolution_positions(op, convolution, result),
            OpKind::ReduceWindow(window) => {
                let input = (window.dimensions.iter().zip(&result))
                    .map(|(along, position)| {
                        let mut input = position.scaled(along.stride as i64, 0);
                        input.add_scaled(
                            &self.indexer.dimension(along.size, Role::Combined),
                            along.window_dilation as i64,
                        );
                        input
                    })
                    .collect();
                Positions { result, input, ..Positions::default() }
            }
            kind => unreachable!("{} is not a fold", kind.name()),
        }
    }

    fn convolution_positions(&mut self, op: &Op, convolution: &Convolution, result: Index) -> Positions {
        let (kernel_shape, result_shape) =
            (&self.facts.ty(op.operands[1]).shape, &self.facts.ty(op.results[0]).shape);
        let mut input = Index::from_elem(Affine::default(), result.len());
        let mut kernel = input.clone();
        for (at, along) in convolution.window.dimensions.iter().enumerate() {
            let offset = self.indexer.dimension(along.size, Role::Combined);
            let position = &mut input[convolution.input_spatial_dimensions[at]];
            position.add_scaled(&result[convolution.output_spatial_dimensions[at]], along.stride as i64);
            position.add_scaled(&offset, along.window_dilation as i64);
            kernel[convolution.kernel_spatial_dimensions[at]] =
                if along.reversed { offset.scaled(-1, along.size as i64 - 1) } else { offset };
        }
        let channels = kernel_shape[convolution.kernel_input_feature_dimension];
        let channel = self.indexer.dimension(channels, Role::Combined);
        let feature = &result[convolution.output_feature_dimension];
        kernel[convolution.kernel_input_feature_dimension] = channel.clone();
        kernel[convolution.kernel_output_feature_dimension] = feature.clone();
        let batch = convolution.output_batch_dimension;
        for (at, mut position, groups, group_size) in [
            (convolution.input_feature_dimension, channel, convolution.feature_group_count, channels),
            (
                convolution.input_batch_dimension,
                result[batch].clone(),
                convolution.batch_group_count,
                result_shape[batch],
            ),
        ] {
            let group =
                self.indexer.quotient(feature, result_shape[convolution.output_feature_dimension] / groups);
            position.add_scaled(&group, group_size as i64);
            input[at] = position;
        }
        Positions { result, input, grid: None, kernel }
    }

    /// The fold of reductions whose operands have the elements of a matrix, at an index in that.
    pub(super) fn fold_of_matrix(
        &mut self,
        ops: &[&'a Op],
        index: &Index,
        shape: [usize; 2],
        first: usize,
    ) -> Fold {
        let positions = Positions { input: index.clone(), grid: Some(shape), ..Positions::default() };
        self.fold(ops, &positions, first).expect("a row has several points")
    }

    /// Makes the results of `ops` available, as the parameters from `first` on. With no axis to combine, that needs
    /// no fold.
    fn fold(&mut self, ops: &[&'a Op], positions: &Positions, mut first: usize) -> Option<Fold> {
        let (mut initial, mut elements) = (Vec::new(), Vec::new());
        for op in ops {
            if op.regions.is_empty() {
                let ty = self.facts.ty(op.results[0]).element;
                let input = self.element_at(op.operands[0], positions.input.clone());
                let weight = self.element_at(op.operands[1], positions.kernel.clone());
                elements.push(scalar::binary(
                    &mut self.indexer.builder,
                    BinaryOp::Multiply,
                    ty,
                    input,
                    weight,
                ));
                initial.push(scalar::constant(&mut self.indexer.builder, ty, 0));
            } else {
                let (inputs, starts) = op.operands.split_at(op.results.len());
                let index = match positions.grid {
                    Some(grid) => {
                        self.indexer.reshape(&positions.input, &grid, &self.facts.ty(inputs[0]).shape)
                    }
                    None => positions.input.clone(),
                };
                elements.extend(inputs.iter().map(|&input| self.element_at(input, index.clone())));
                initial.extend(starts.iter().map(|&start| self.only_element(start)));
            }
        }
        let values = || ops.iter().flat_map(|op| op.results.iter().copied());
        if self.indexer.axes.iter().all(|axis| axis.role == Role::Parallel) {
            let results = self.combine(ops, &initial, &elements);
            self.fold_results.extend(values().zip(results));
            return None;
        }
        let results = self.parameters(values(), &mut first);
        self.fold_results.extend(values().zip(results));
        let combiner = self.combiner(|lowering| {
            let position = &mut 0;
            let (totals, next) =
                (lowering.parameters(values(), position), lowering.parameters(values(), position));
            parts(&lowering.combine(ops, &totals, &next))
        });
        let regroup = ops
            .iter()
            .all(|op| op.regions.iter().all(|region| regroups(region, self.facts.ty(op.results[0]).element)));
        let in_blocks = ops.iter().any(|op| {
            let element = self.facts.ty(op.results[0]).element;
            op.regions.first().map_or(element.is_float(), |region| is_inexact_sum(region, element))
        });
        // Only the fold sees the products of a convolution, or those of an operand that nothing else uses.
        let contracts = ops.iter().all(|op| {
            op.regions.is_empty()
                || monoid(&op.regions[0]) != Some(BinaryOp::Add)
                || self.facts.is_seen_once(op.operands[0])
        });
        let (initial, elements) = (parts(&initial), parts(&elements));
        Some(Fold {
            initial,
            elements,
            combiner,
            regroup,
            in_blocks: regroup && in_blocks,
            contracts: regroup && contracts,
            factors: ops
                .iter()
                .map(|op| self.facts.narrow_factors(op))
                .reduce(|a, b| a.filter(|_| a == b))
                .flatten(),
        })
    }

    /// One parameter for each part of an element of each value.
    fn parameters(&mut self, values: impl Iterator<Item = ValueId>, position: &mut usize) -> Vec<Element> {
        let types = values.map(|value| self.facts.ty(value).element);
        types
            .map(|ty| parameter(&mut self.indexer.builder, ty, scalar::register_type(ty), position))
            .collect()
    }

    /// Builds nodes apart from the kernel's, over the same buffers.
    fn combiner(&mut self, build: impl FnOnce(&mut Self) -> Vec<NodeId>) -> Combiner {
        let mut inner = Lowering::new(self.facts, self.placements, self.group, Splits::default());
        (inner.buffers, inner.buffer_ids) =
            (std::mem::take(&mut self.buffers), std::mem::take(&mut self.buffer_ids));
        let results = build(&mut inner);
        (self.buffers, self.buffer_ids) = (inner.buffers, inner.buffer_ids);
        Combiner { body: inner.indexer.builder.finish(), results }
    }

    /// Applies each op's reducer to its share of the elements. A convolution adds.
    fn combine(&mut self, ops: &[&'a Op], totals: &[Element], next: &[Element]) -> Vec<Element> {
        let mut results = Vec::new();
        for op in ops {
            let share = results.len()..results.len() + op.results.len();
            let arguments = [&totals[share.clone()], &next[share]].concat();
            match op.regions.first() {
                Some(region) => results.extend(self.apply_region(region, &arguments)),
                None => {
                    let ty = self.facts.ty(op.results[0]).element;
                    results.push(scalar::binary(
                        &mut self.indexer.builder,
                        BinaryOp::Add,
                        ty,
                        arguments[0],
                        arguments[1],
                    ));
                }
            }
        }
        results
    }

    fn apply_region(&mut self, region: &Region, arguments: &[Element]) -> Vec<Element> {
        let mut known: FxHashMap<_, _> =
            region.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        let lookup =
            |lowering: &mut Self, known: &FxHashMap<ValueId, Element>, values: &[ValueId]| -> Vec<Element> {
                values
                    .iter()
                    .map(|value| known.get(value).copied().unwrap_or_else(|| lowering.only_element(*value)))
                    .collect()
            };
        for op in &region.ops {
            let (operands, to) = (lookup(self, &known, &op.operands), self.facts.ty(op.results[0]).element);
            let element = match &op.kind {
                OpKind::Constant(literal) => scalar::constant(&mut self.indexer.builder, to, literal.bits(0)),
                kind => {
                    // A reducer is lowered alike wherever it is, so all its constants count.
                    let elements = [self.facts.ty(op.operands[0]).element, to];
                    scalar::apply(&mut self.indexer.builder, kind, elements, &operands, |_| true)
                }
            };
            known.insert(op.results[0], element);
        }
        lookup(self, &known, &region.results)
    }

    /// A window that does not lie wholly inside the input is skipped, as XLA does and JAX relies on.
    pub(super) fn scatter(&mut self, op: &'a Op) -> (Vec<Store>, Form) {
        let OpKind::Scatter(scatter) = &op.kind else { unreachable!("only a scatter has this grid") };
        let (indices, updates) = (op.operands[op.results.len()], &op.operands[op.results.len() + 1..]);
        let (shape, update_shape) = (&self.facts.ty(op.results[0]).shape, &self.facts.ty(updates[0]).shape);
        let split = |index: &Index| {
            let batching = [&scatter.input_batching_dims[..], &scatter.scatter_indices_batching_dims];
            Windowed::new(
                index,
                shape.len(),
                &scatter.update_window_dims,
                &scatter.inserted_window_dims,
                batching,
                scatter.index_vector_dim,
            )
        };
        // Splitting an index of axes shows which dimension of the updates runs along which of the input.
        let along = split(&(0..update_shape.len()).map(Affine::axis).collect()).operand;
        let runs_along = |at: usize| along.iter().position(|position| position.stride(at) != 0);
        let repeats = !scatter.unique_indices
            && (0..update_shape.len()).any(|at| update_shape[at] > 1 && runs_along(at).is_none());
        let role = |at| match runs_along(at) {
            Some(input) if !scatter.scatter_dims_to_operand_dims.contains(&input) => Role::Parallel,
            _ if repeats => Role::Combined,
            _ => Role::Parallel,
        };
        let index: Index =
            (0..update_shape.len()).map(|at| self.indexer.dimension(update_shape[at], role(at))).collect();
        let Windowed { operand: mut target, batch } = split(&index);
        let always = self.indexer.builder.boolean(true);
        let mut mask = always;
        for (component, &at) in scatter.scatter_dims_to_operand_dims.iter().enumerate() {
            let window = (0..update_shape.len())
                .find(|&from| runs_along(from) == Some(at))
                .map_or(1, |from| update_shape[from]);
            let start = self.index_component(indices, &batch, scatter.index_vector_dim, component, always);
            let (start, is_inside) =
                self.indexer.checked(start, self.facts.ty(indices).element, shape[at] - window);
            target[at].add_scaled(&start, 1);
            mask = self.indexer.and(mask, is_inside);
        }
        let mut stores = Vec::new();
        for (&result, &update) in op.results.iter().zip(updates) {
            let element = self.element_at(update, index.clone());
            stores.extend(self.stores(result, &target, mask, element));
        }
        let region = &op.regions[0];
        if !repeats && region.results == region.parameters[op.results.len()..] {
            return (stores, Form::Map);
        }
        // This combiner sees and gives elements as they go to a store, which is what drops their high bits.
        let combiner = self.combiner(|lowering| {
            let types: Vec<_> = op.results.iter().map(|&result| lowering.facts.ty(result).element).collect();
            let (builder, position) = (&mut lowering.indexer.builder, &mut 0);
            let arguments: Vec<_> = (types.iter().chain(&types))
                .map(|&ty| {
                    let stored = parameter(builder, ty, scalar::storage(ty).scalar(), position);
                    Element::from_parts(
                        stored.parts().into_iter().map(|part| scalar::undo_encode(builder, ty, part)),
                    )
                })
                .collect();
            let results = lowering.apply_region(region, &arguments);
            let typed_parts = results
                .into_iter()
                .zip(types)
                .flat_map(|(result, ty)| result.parts().into_iter().map(move |part| (ty, part)));
            typed_parts.map(|(ty, part)| scalar::encode(&mut lowering.indexer.builder, ty, part)).collect()
        });
        (stores, Form::Scatter(combiner))
    }
}

fn parameter(builder: &mut Builder, ty: ElementType, scalar: Scalar, position: &mut usize) -> Element {
    let count = if ty.is_complex() { 2 } else { 1 };
    *position += count;
    Element::from_parts((*position - count..*position).map(|at| builder.parameter(scalar, at)))
}

fn parts(elements: &[Element]) -> Vec<NodeId> {
    elements.iter().flat_map(|element| element.parts()).collect()
}
