//! Writes the ops that have no kernel form or library call of their own in terms of those that do.

mod collective;
mod counted_rows;
mod custom_call;
mod few_rows;
mod fused_products;
mod grouped_heads;
mod keyed_sort;
mod lapack;
mod product;
mod random;
mod reduce;
mod reducer;
mod scatter;
mod scatter_sum;
mod sequential;
mod small_matrices;
mod sort;
mod sorted_scatter;
mod window;

use ferrule_stablehlo::{
    BinaryOp, ElementType, Literal, OpKind, Region, Result, Type, UnaryOp, ValueId, Values,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

pub use custom_call::ANNOTATIONS;
pub(crate) use lapack::Lapack;
pub(crate) use product::takes_convolution;
use reducer::picked;
pub(crate) use scatter::{Places, term_count};

use crate::combiner::subtracts;
use crate::effects::has_effect;
use crate::simplify::Graph;

impl Graph<'_> {
    /// Adds any op but a call, a loop or a branch.
    pub fn expand(
        &mut self,
        kind: &OpKind,
        operands: &[ValueId],
        types: &[Type],
        mut regions: Vec<Region>,
    ) -> Result<Values> {
        if !has_effect(kind) && types.iter().all(|ty| ty.byte_size() == 0) {
            return Ok(types.iter().map(|ty| self.zeros(ty.clone())).collect());
        }
        if let Some(results) = self.on_small_matrices(kind, operands, types) {
            return Ok(results);
        }
        let value = match kind {
            OpKind::Constant(literal) => self.stored_constant(as_splat(literal))?,
            OpKind::Select => {
                let predicate = self.fill(operands[0], &types[0].shape);
                self.select(predicate, operands[1], operands[2])
            }
            OpKind::Clamp => self.clamp(operands[0], operands[1], operands[2]),
            OpKind::BitcastConvert if types[0].element.is_complex() && self.ty(operands[0]) != &types[0] => {
                self.complex_bitcast(operands[0], &types[0])
            }
            OpKind::Map => self.apply(&regions[0], operands, &types[0].shape)?[0],
            OpKind::ShardingConstraint(_) => operands[0],
            OpKind::DotGeneral(dot) => self.dot(dot, operands[0], operands[1], &types[0])?,
            OpKind::Convolution(convolution) => {
                self.convolution(convolution, operands[0], operands[1], &types[0])?
            }
            OpKind::SelectAndScatter(window) => {
                return self.accumulating(regions.remove(1), |graph, scatter| {
                    Ok(smallvec![graph.select_and_scatter(window, operands, &regions[0], scatter)?])
                });
            }
            OpKind::Rng(distribution) => self.rng(*distribution, operands[0], operands[1], &types[0])?,
            OpKind::Fft { .. } if self.ty(operands[0]).byte_size() == 0 => self.zeros(types[0].clone()),
            OpKind::Reduce { dimensions } => {
                return self.separately(regions.remove(0), |graph, positions, region| {
                    let operands = picked(operands, types.len(), positions);
                    graph.accumulating(region, |graph, region| graph.reduce(dimensions, &operands, region))
                });
            }
            OpKind::ReduceWindow(window) => {
                return self.separately(regions.remove(0), |graph, positions, region| {
                    let (operands, shape) = (picked(operands, types.len(), positions), &types[0].shape);
                    graph.accumulating(region, |graph, region| {
                        graph.reduce_window(window, &operands, shape, region)
                    })
                });
            }
            OpKind::Scatter(scatter) => {
                if let Some(result) = self.masked_scatter(scatter, operands, &regions[0]) {
                    return Ok(smallvec![result]);
                }
                if self.target.takes_rows()
                    && let Some((batched, operands)) = self.with_batching(scatter, operands)
                {
                    return self.expand(&OpKind::Scatter(Box::new(batched)), &operands, types, regions);
                }
                // `a - b` is `a + -b` in every bit, and only sums are regrouped.
                if let (&[input, indices, updates], true) = (operands, subtracts(&regions[0]))
                    && self.element(updates).real_part().is_float()
                    && self.ty(regions[0].results[0]).element == self.element(updates)
                    && self.element(updates) != ElementType::F8E8M0FNU
                {
                    let negated = self.unary(UnaryOp::Negate, updates);
                    let sum = self.binary_region(BinaryOp::Add, self.element(updates))?;
                    return self.expand(kind, &[input, indices, negated], types, vec![sum]);
                }
                let (inputs, rest) = operands.split_at(types.len());
                return self.separately(regions.remove(0), |graph, positions, region| {
                    let [inputs, updates] =
                        [inputs, &rest[1..]].map(|arrays| picked(arrays, types.len(), positions));
                    graph.scatter(scatter, &[&inputs, &rest[..1], &updates].concat(), region)
                });
            }
            OpKind::Sort { dimension, .. } => {
                return self.sort(operands, *dimension, &regions[0], usize::MAX);
            }
            OpKind::RngBitGenerator(algorithm) => return self.rng_bits(*algorithm, operands[0], &types[1]),
            OpKind::CustomCall(call) => return self.custom_call(call, operands, types),
            OpKind::Collective(collective) => {
                return self.collective(collective, operands, types, regions.first());
            }
            // Partitioning has replaced these wherever there is more than one device.
            OpKind::ReplicaId | OpKind::PartitionId => self.zeros(types[0].clone()),
            OpKind::Send { .. } | OpKind::Recv { .. } => {
                return Ok(self.push(kind.clone(), operands, types, regions));
            }
            // Each value gets its own, which is enough to keep ops from being merged or fused across it.
            OpKind::OptimizationBarrier => {
                let pairs = operands.iter().zip(types);
                return Ok(pairs
                    .map(|(&operand, ty)| self.emit(kind.clone(), &[operand], ty.clone()))
                    .collect());
            }
            _ => self.emit(kind.clone(), operands, types[0].clone()),
        };
        Ok(smallvec![value])
    }

    /// Splits a complex number's bits in two, or joins those of two.
    fn complex_bitcast(&mut self, x: ValueId, ty: &Type) -> ValueId {
        let column = [&self.ty(x).shape[..], &[1]].concat();
        let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| {
            let part = self.unary(part, x);
            self.reshape(part, &column)
        });
        let pairs = self.concatenate(&parts, column.len() - 1);
        let regrouped = Type::new(ty.element.real_part(), &[&ty.shape[..], &[2]].concat());
        let pairs = self.emit(OpKind::BitcastConvert, &[pairs], regrouped);
        let [real, imaginary] = [0, 1].map(|at| {
            let part = self.slice_along(pairs, ty.rank(), at, 1);
            self.reshape(part, &ty.shape)
        });
        self.binary(BinaryOp::Complex, real, imaginary)
    }

    /// Applies a function of scalars at each position of `arguments`, which have this shape.
    pub fn apply(&mut self, region: &Region, arguments: &[ValueId], shape: &[usize]) -> Result<Values> {
        if !self.fits_kernel(region) {
            return self.apply_in_turn(region, arguments, shape);
        }
        Ok(self.apply_for(region, arguments, shape, &region.results))
    }

    /// The same, for any values of a region that fits a kernel.
    pub fn apply_for(
        &mut self,
        region: &Region,
        arguments: &[ValueId],
        shape: &[usize],
        wanted: &[ValueId],
    ) -> Values {
        let mut arrays: FxHashMap<_, _> =
            region.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        let lookup = |graph: &mut Self, arrays: &FxHashMap<ValueId, ValueId>, values: &[ValueId]| -> Values {
            values
                .iter()
                .map(|value| arrays.get(value).copied().unwrap_or_else(|| graph.fill(*value, shape)))
                .collect()
        };
        for op in &region.ops {
            let operands = lookup(self, &arrays, &op.operands);
            let ty = Type::new(self.element(op.results[0]), shape);
            let array = match &op.kind {
                OpKind::Constant(literal) => self.constant(Literal::splat(ty, literal.bits(0))),
                kind => self.emit(kind.clone(), &operands, ty),
            };
            arrays.insert(op.results[0], array);
        }
        lookup(self, &arrays, wanted)
    }

    /// Converts values to the types of a reducer's results, which may be wider.
    fn promote(&mut self, values: &[ValueId], region: &Region) -> Values {
        let results = region.results.iter().cycle();
        values
            .iter()
            .zip(results)
            .map(|(&value, &result)| self.convert(value, self.element(result)))
            .collect()
    }
}

/// The same literal, as a splat if all its elements are equal.
fn as_splat(literal: &Literal) -> Literal {
    let (bytes, size) = (literal.stored_bytes(), literal.ty().element.byte_size());
    if literal.is_splat() || bytes[size..] != bytes[..bytes.len() - size] {
        return literal.clone();
    }
    Literal::splat(literal.ty().clone(), literal.bits(0))
}
