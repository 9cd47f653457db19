//! The compiler's calls, as plans of the precompiled kernels.

use ferrule_compiler::{Call, ProductDimension, ProductStart};
use ferrule_cpu_jit::Isa;
use ferrule_cpu_library::{
    self as library, BatchDimension, ConvolutionDescription, Dimension, Element, Homes, Keys,
    ProductDescription, SpatialDimension, Strides,
};
use ferrule_pjrt::{Error, Result};
use ferrule_runtime::HostRoutine;
use ferrule_stablehlo::{Convolution, ElementType, OpKind, Precision, Type};
use ferrule_threads::Team;

pub(crate) enum LibraryCall {
    /// With the strides of the starts in bytes.
    Product(Box<library::Product>, Vec<ProductStart>),
    Convolution(Box<library::Convolution>),
    /// A decomposition or an FFT.
    Routine(Box<HostRoutine>),
    Argsort {
        rows: usize,
        length: usize,
        keep: usize,
        keys: Vec<ElementType>,
    },
}

fn element(ty: ElementType) -> Option<Element> {
    Some(match ty {
        ElementType::BF16 => Element::BF16,
        ElementType::F16 => Element::F16,
        ElementType::F32 => Element::F32,
        ElementType::F64 => Element::F64,
        ElementType::I8 => Element::I8,
        ElementType::U8 => Element::U8,
        _ => return None,
    })
}

/// Whether the library multiplies `operands` and sums them in `result`.
pub(crate) fn widens(operands: ElementType, result: ElementType) -> bool {
    let sum = if result == ElementType::I32 { Some(Element::I32) } else { element(result) };
    element(operands).is_some_and(|operands| Some(operands.widened()) == sum)
}

pub(crate) fn takes(call: &Call) -> bool {
    is_shared(call) || ferrule_runtime::is_routine(call)
}

/// Whether any number of threads can share a call that has the work for them.
pub(crate) fn is_shared(call: &Call) -> bool {
    matches!(call, Call::Product(_) | Call::Argsort { .. } | Call::Op { kind: OpKind::Convolution(_), .. })
}

fn library_error(error: library::Error) -> Error {
    match error {
        library::Error::OutOfMemory(_) => Error::resource_exhausted(error),
        library::Error::Cancelled => ferrule_runtime::cancelled(),
        library::Error::Invalid(_) => Error::internal(error),
    }
}

impl LibraryCall {
    /// Plans a product, a convolution or a sort. A `steady` operand is an argument or a constant, which may come again.
    pub fn new(call: &Call, steady: [bool; 2], isa: Isa) -> Result<Self> {
        let unexpected = || Error::internal(format!("the CPU library has no {call}"));
        let elements = |lhs, rhs| element(lhs).zip(element(rhs)).map(<[_; 2]>::from).ok_or_else(unexpected);
        match call {
            Call::Product(product) => {
                let elements = elements(product.operand_element, product.rhs_element)?;
                let size = product.operand_element.byte_size();
                let starts =
                    product.starts.iter().map(|&start| ProductStart { stride: start.stride * size, ..start });
                library::Product::new(&describe_product(product, elements, steady), isa)
                    .map(|plan| Self::Product(Box::new(plan), starts.collect()))
            }
            Call::Op { kind: OpKind::Convolution(convolution), operands, results } => {
                let elements = elements(operands[0].element, operands[1].element)?;
                let description = describe_convolution(
                    convolution,
                    [&operands[0], &operands[1], &results[0]],
                    elements,
                    steady[1],
                );
                library::Convolution::new(&description, isa).map(|plan| Self::Convolution(Box::new(plan)))
            }
            &Call::Argsort { rows, length, keep, ref keys } => {
                Ok(Self::Argsort { rows, length, keep, keys: keys.clone() })
            }
            Call::Pairs(_) | Call::Op { .. } => return Err(unexpected()),
        }
        .map_err(library_error)
    }

    pub fn workspace_bytes(&self, team: Team<'_>) -> usize {
        match *self {
            Self::Product(ref product, _) => product.workspace_bytes(team),
            Self::Routine(ref routine) => routine.workspace_bytes(team),
            Self::Convolution(ref convolution) => convolution.workspace_bytes(team),
            Self::Argsort { rows, length, keep, .. } => {
                library::argsort_workspace_bytes(rows, length, keep, team)
            }
        }
    }

    pub fn run(
        &self,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        homes: Homes<'_>,
        team: Team<'_>,
    ) -> Result<()> {
        let result = &mut *results[0];
        match self {
            Self::Routine(routine) => return routine.run_shared(operands, results, team),
            Self::Product(product, starts) => {
                let mut sides = [operands[0], operands[1]];
                for (start, &bytes) in starts.iter().zip(&operands[2..]) {
                    let index = match bytes.len() {
                        4 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
                        _ => bytemuck::pod_read_unaligned::<i64>(bytes),
                    };
                    sides[start.operand] =
                        &sides[start.operand][index.clamp(0, start.last as i64) as usize * start.stride..];
                }
                product.run(sides[0], sides[1], result, homes, team)
            }
            Self::Convolution(convolution) => {
                convolution.run(operands[0], operands[1], result, homes[1], team)
            }
            &Self::Argsort { rows, length, keep, ref keys } => {
                let keys: Vec<_> = (keys.iter().zip(operands))
                    .map(|(key, bytes)| {
                        if key.bits() == 64 {
                            Keys::U64(bytemuck::cast_slice(bytes))
                        } else {
                            Keys::U32(bytemuck::cast_slice(bytes))
                        }
                    })
                    .collect();
                library::argsort(&keys, rows, length, keep, bytemuck::cast_slice_mut(result), team)
            }
        }
        .map_err(library_error)
    }
}

fn describe_product(
    product: &ferrule_compiler::Product,
    [lhs_element, rhs_element]: [Element; 2],
    steady: [bool; 2],
) -> ProductDescription {
    let ferrule_compiler::Product { m, n, k, .. } = *product;
    let batch = |along: &ProductDimension| BatchDimension {
        extent: along.extent,
        lhs_stride: along.lhs,
        rhs_stride: along.rhs,
        out_stride: along.result,
    };
    ProductDescription {
        lhs_element,
        rhs_element,
        steady,
        m: m.extent,
        n: n.extent,
        k: k.extent,
        batch: product.batch.iter().map(batch).collect(),
        lhs: Strides { row: m.lhs, column: k.lhs },
        rhs: Strides { row: k.rhs, column: n.rhs },
        out: Strides { row: m.result, column: n.result },
    }
}

fn describe_convolution(
    convolution: &Convolution,
    [input, kernel, output]: [&Type; 3],
    [input_element, kernel_element]: [Element; 2],
    is_kernel_steady: bool,
) -> ConvolutionDescription {
    let dimension = |ty: &Type, at: usize| Dimension { extent: ty.shape[at], stride: ty.strides()[at] };
    let spatial = convolution.window.dimensions.iter().enumerate().map(|(at, window)| SpatialDimension {
        input: dimension(input, convolution.input_spatial_dimensions[at]),
        kernel: dimension(kernel, convolution.kernel_spatial_dimensions[at]),
        output: dimension(output, convolution.output_spatial_dimensions[at]),
        window_stride: window.stride,
        padding_low: window.padding_low,
        input_dilation: window.base_dilation,
        kernel_dilation: window.window_dilation,
        reversed: window.reversed,
    });
    ConvolutionDescription {
        input_element,
        kernel_element,
        is_kernel_steady,
        is_direct: convolution.precision == Precision::Highest,
        input_batch: dimension(input, convolution.input_batch_dimension),
        input_feature: dimension(input, convolution.input_feature_dimension),
        kernel_input_feature: dimension(kernel, convolution.kernel_input_feature_dimension),
        kernel_output_feature: dimension(kernel, convolution.kernel_output_feature_dimension),
        output_batch: dimension(output, convolution.output_batch_dimension),
        output_feature: dimension(output, convolution.output_feature_dimension),
        spatial: spatial.collect(),
        feature_group_count: convolution.feature_group_count,
        batch_group_count: convolution.batch_group_count,
    }
}
