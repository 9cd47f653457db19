//! The kinds of op that several passes treat alike.

use ferrule_stablehlo::{CustomCall, Dot, ElementType, Function, Op, OpKind, Precision, Type, Window};

/// Arrays of at most this many elements are computed as separate scalars.
pub(crate) const TINY: usize = 4;

/// Arrays of at most this many elements may be computed as scalars on the way to a tiny one.
pub(crate) const SMALL: usize = 16;

/// Whether a type is a float with less precision than `f32`.
pub(crate) fn is_narrow_float(element: ElementType) -> bool {
    element.is_float() && element.bits() < 32
}

/// Whether TF32 holds every value of a type.
pub(crate) fn is_within_tf32(element: ElementType) -> bool {
    is_narrow_float(element) || element.bits() <= 8
}

/// A 16-bit float that holds every value of two types.
pub(crate) fn common_narrow_float(elements: [ElementType; 2]) -> Option<ElementType> {
    use ElementType::{BF16, F8E8M0FNU, F16};
    let holds = |wide, narrow: ElementType| {
        narrow == wide || (narrow.bits() <= 8 && (wide, narrow) != (F16, F8E8M0FNU))
    };
    [BF16, F16].into_iter().find(|&wide| elements.iter().all(|&narrow| holds(wide, narrow)))
}

/// Whether a product's attributes rule out TF32.
pub(crate) fn needs_full_precision(dot: &Dot) -> bool {
    match dot.algorithm {
        Some(algorithm) => algorithm.lhs_precision_type.is_some() || algorithm.num_primitive_operations > 1,
        None => dot.precision == Precision::Highest,
    }
}

/// Whether an op only picks or repeats the elements of its first operand.
pub(crate) fn moves_elements(kind: &OpKind) -> bool {
    use OpKind::*;
    matches!(
        kind,
        BroadcastInDim { .. }
            | Reshape
            | Transpose { .. }
            | Reverse { .. }
            | Slice(_)
            | DynamicSlice
            | Gather(_)
    )
}

/// Whether an op shows each byte of its operand as two elements.
pub(crate) fn unpacks(op: &Op, function: &Function) -> bool {
    let bits = |values: &[_]| function.ty(values[0]).element.bits();
    op.kind == OpKind::BitcastConvert && (bits(&op.operands), bits(&op.results)) == (8, 4)
}

/// Whether each element of the result depends only on the operands' elements at the same position.
pub(crate) fn is_elementwise(kind: &OpKind, first_operand: Option<&Type>, result: &Type) -> bool {
    use OpKind::*;
    match kind {
        Unary(_) | Binary(_) | Fma | Compare { .. } | Select | Convert | ReducePrecision { .. } => true,
        BitcastConvert => first_operand.is_some_and(|operand| operand.rank() == result.rank()),
        Intrinsic(intrinsic) => *intrinsic == ferrule_stablehlo::Intrinsic::Erf,
        _ => false,
    }
}

/// Whether a custom call is for a handler from outside. The others are decompositions, whose `ferrule.*` names
/// are a stored format: exports hold them.
pub fn is_foreign(call: &CustomCall) -> bool {
    let target = &call.target[..];
    !(target.starts_with("ferrule.") || matches!(target, "Qr" | "ProductOfElementaryHouseholderReflectors"))
}

/// A callback that each device makes with its own tiles.
pub(crate) const PARTITIONED_CALLBACK: &str = "xla_ffi_partitioned_python_cpu_callback";

/// Whether a custom call is one of those through which JAX calls Python on the platform `cpu`.
pub fn is_python_callback(call: &CustomCall) -> bool {
    let target = &call.target[..];
    matches!(target, "xla_ffi_python_cpu_callback" | "xla_buffer_python_cpu_callback" | PARTITIONED_CALLBACK)
}

/// Whether a custom call only advises on the order of other ops, which their values do not depend on.
pub(crate) fn is_idle(call: &CustomCall, result_count: usize) -> bool {
    call.target == "control_dep" && result_count == 0
}

/// If a `reduce_window` over this shape is a running total, its dimension and whether it runs backwards.
pub(crate) fn cumulative(window: &Window, shape: &[usize]) -> Option<(usize, bool)> {
    let mut found = None;
    for (at, dimension) in window.dimensions.iter().enumerate() {
        let padding = (dimension.padding_low, dimension.padding_high);
        let reach = dimension.size as i64 - 1;
        if (dimension.stride, dimension.base_dilation, dimension.window_dilation) != (1, 1, 1) {
            return None;
        } else if reach == 0 && padding == (0, 0) {
            continue;
        } else if found.is_some()
            || dimension.size < shape[at]
            || ![(reach, 0), (0, reach)].contains(&padding)
        {
            return None;
        }
        found = Some((at, padding.0 == 0));
    }
    found
}
