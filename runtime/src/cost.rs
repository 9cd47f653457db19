//! Estimates the work of a program from its ops. Each counts once, however often a loop runs it.

use ferrule_pjrt::Cost;
use ferrule_stablehlo::{
    BinaryOp, Convolution, Function, Intrinsic, Module, Op, OpKind, Region, UnaryOp, ValueId,
};

/// The bytes are those that the ops would read and write if none were fused.
pub(crate) fn cost(module: &Module) -> Cost {
    region_cost(module, module.main(), &module.main().body)
}

fn region_cost(module: &Module, function: &Function, region: &Region) -> Cost {
    region.ops.iter().map(|op| op_cost(module, function, op)).fold(Cost::default(), sum)
}

fn sum(a: Cost, b: Cost) -> Cost {
    combine(a, b, |a, b| a + b)
}

fn combine(a: Cost, b: Cost, with: fn(f64, f64) -> f64) -> Cost {
    Cost {
        flops: with(a.flops, b.flops),
        transcendentals: with(a.transcendentals, b.transcendentals),
        bytes_accessed: with(a.bytes_accessed, b.bytes_accessed),
    }
}

fn op_cost(module: &Module, function: &Function, op: &Op) -> Cost {
    use UnaryOp::*;
    let count = |values: &[ValueId], at: usize| {
        values.get(at).map_or(0.0, |&value| function.ty(value).element_count() as f64)
    };
    let regions = || op.regions.iter().map(|region| region_cost(module, function, region));
    let applied = |times: f64| {
        let once = regions().fold(Cost::default(), sum);
        (once.flops * times.max(0.0), once.transcendentals * times.max(0.0))
    };
    let results = count(&op.results, 0);
    let (flops, transcendentals) = match &op.kind {
        OpKind::Constant(_) | OpKind::ShardingConstraint(_) | OpKind::ShardingGroup { .. } => {
            return Cost::default();
        }
        OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
            let callee = module.function(*callee);
            return region_cost(module, callee, &callee.body);
        }
        OpKind::While | OpKind::ManualComputation(_) => return regions().fold(Cost::default(), sum),
        OpKind::Case => return regions().fold(Cost::default(), |a, b| combine(a, b, f64::max)),
        OpKind::Unary(
            Cbrt | Cosine | Exp2 | Exponential | ExponentialMinusOne | Log | Log2 | LogPlusOne | Logistic
            | Rsqrt | Sine | Sqrt | Tan | Tanh,
        )
        | OpKind::Binary(BinaryOp::Atan2 | BinaryOp::Power) => (0.0, results),
        OpKind::Unary(_)
        | OpKind::Binary(_)
        | OpKind::Compare { .. }
        | OpKind::Select
        | OpKind::Clamp
        | OpKind::Convert => (results, 0.0),
        OpKind::Fma => (2.0 * results, 0.0),
        OpKind::Reduce { .. } => applied(count(&op.operands, 0) - results),
        OpKind::ReduceWindow(window) => applied(
            results * (window.dimensions.iter().map(|along| along.size as f64).product::<f64>() - 1.0),
        ),
        OpKind::Scatter(_) => applied(count(&op.operands, op.results.len() + 1)),
        OpKind::DotGeneral(dot) => {
            let shape = &function.ty(op.operands[0]).shape;
            let depth: f64 = dot.lhs_contracting_dimensions.iter().map(|&at| shape[at] as f64).product();
            (2.0 * results * depth, 0.0)
        }
        &OpKind::Intrinsic(Intrinsic::Pairs { multiplications, .. }) => (2.0 * multiplications as f64, 0.0),
        OpKind::Convolution(convolution) => (2.0 * multiplications(function, op, convolution), 0.0),
        _ => (0.0, 0.0),
    };
    let arrays = op.operands.iter().chain(&op.results);
    Cost {
        flops,
        transcendentals,
        bytes_accessed: arrays.map(|&value| function.ty(value).byte_size() as f64).sum(),
    }
}

/// Those with padding, or with the holes of a dilation, do not count.
fn multiplications(function: &Function, op: &Op, convolution: &Convolution) -> f64 {
    /// Past so many pairs of a position and a weight along one dimension, all are taken to count.
    const MOST_VISITED: usize = 1 << 16;
    let [input, kernel, output] =
        [op.operands[0], op.operands[1], op.results[0]].map(|value| &function.ty(value).shape);
    let mut total = kernel[convolution.kernel_input_feature_dimension] as f64
        * output[convolution.output_feature_dimension] as f64
        * output[convolution.output_batch_dimension] as f64;
    for (at, window) in convolution.window.dimensions.iter().enumerate() {
        let length = input[convolution.input_spatial_dimensions[at]] as i128;
        let positions = output[convolution.output_spatial_dimensions[at]];
        let is_inside = |pair: &usize| {
            let (position, weight) = ((pair / window.size) as i128, (pair % window.size) as i128);
            let index = position * window.stride as i128 + weight * window.window_dilation as i128
                - i128::from(window.padding_low);
            let dilation = window.base_dilation as i128;
            index % dilation == 0 && (0..length).contains(&(index / dilation))
        };
        total *= match positions.saturating_mul(window.size) {
            pairs @ ..=MOST_VISITED => (0..pairs).filter(is_inside).count() as f64,
            pairs => pairs as f64,
        };
    }
    total
}
