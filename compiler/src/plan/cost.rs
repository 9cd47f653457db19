//! A rough measure of how long a step takes, for [`Step::work`](crate::Step::work).

use std::sync::Arc;

use ferrule_stablehlo::{Intrinsic, OpKind, Type};

use crate::kernel::Kernel;
use crate::{Action, Call, Step};

/// A kernel with fewer points still takes an instruction for each node.
const LANES: usize = 16;
/// What a loop that is not counted is taken to run for.
pub(crate) const ASSUMED_TRIPS: usize = 32;
/// The operations for each element of a sort, and of an FFT: some tens of stages, of which only the FFT's are vectors.
const SORTING: usize = 256;
const TRANSFORMING: usize = 64;

pub(super) fn work<P>(action: &Action<P>, kernels: &[Arc<Kernel>]) -> usize {
    let total = |steps: &[Step<P>]| steps.iter().map(|step| step.work).fold(0, usize::saturating_add);
    match action {
        Action::Kernel { kernel, .. } => {
            let kernel = &kernels[*kernel];
            kernel.point_count().max(LANES).saturating_mul(kernel.body.nodes.len() + 2 * kernel.buffers.len())
        }
        Action::Call { call, .. } => call_work(call),
        Action::While { condition, body, trip_count, .. } => {
            total(condition).saturating_add(total(body)).saturating_mul(trip_count.unwrap_or(ASSUMED_TRIPS))
        }
        Action::Case { branches, .. } => branches.iter().map(|branch| total(branch)).max().unwrap_or(0),
        Action::Parallel { count, body, .. } => total(body).saturating_mul(*count),
        Action::Native(..) => unreachable!("native loops are gathered last"),
    }
}

fn call_work(call: &Call) -> usize {
    match call {
        Call::Product(product) => {
            let dimensions = product.batch.iter().chain([&product.m, &product.n, &product.k]);
            dimensions.map(|along| along.extent).fold(1, usize::saturating_mul)
        }
        Call::Pairs(pairs) => pairs.multiplications(),
        Call::Argsort { rows, length, .. } => (rows * length).saturating_mul(SORTING),
        Call::Op { kind, operands, results } => {
            let largest = operands.iter().chain(results).max_by_key(|ty| ty.element_count());
            let (elements, each) = match kind {
                OpKind::Convolution(convolution) => {
                    let features = operands[1].shape[convolution.kernel_output_feature_dimension];
                    (results.first(), operands[1].element_count() / features.max(1))
                }
                OpKind::Fft { .. } => (largest, TRANSFORMING),
                OpKind::Intrinsic(Intrinsic::Sort(_)) => (largest, SORTING),
                OpKind::Intrinsic(Intrinsic::SumRows) => (largest, 1),
                // A decomposition is cubic, and runs at a fraction of a product's rate.
                _ => (largest, largest.and_then(|ty| ty.shape.last()).map_or(1, |side| 4 * side)),
            };
            elements.map_or(0, Type::element_count).saturating_mul(each)
        }
    }
}
