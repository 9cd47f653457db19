//! The C of each scalar type and primitive. Operands are names or other expressions that bind tightly.

use ferrule_compiler::kernel::{
    Binary, Comparison, HardwareBinary, HardwareUnary, Scalar, SlowPath, Storage, Unary,
};

pub(super) fn type_name(ty: Scalar) -> &'static str {
    match ty {
        Scalar::Bool => "bool",
        Scalar::I32 => "u32",
        Scalar::I64 => "u64",
        Scalar::F32 => "f32",
        Scalar::F64 => "f64",
    }
}

fn signed_name(ty: Scalar) -> &'static str {
    if ty.bits() == 64 { "i64" } else { "i32" }
}

/// The unsigned type that holds a scalar's bits.
pub(super) fn word_name(ty: Scalar) -> &'static str {
    if ty.bits() == 64 { "u64" } else { "u32" }
}

/// The type through which memory is accessed. It depends on the size alone, so that C's aliasing rules hold
/// when a kernel overwrites floats with integers.
pub(super) fn memory_name(storage: Storage) -> &'static str {
    match storage.byte_size() {
        1 => "u8",
        2 => "u16",
        4 => "u32",
        _ => "u64",
    }
}

pub(super) fn from_bits(ty: Scalar, bits: &str) -> String {
    match ty {
        Scalar::Bool => format!("({bits} != 0)"),
        Scalar::I32 | Scalar::I64 => bits.to_owned(),
        Scalar::F32 | Scalar::F64 => format!("from_bits_{}({bits})", type_name(ty)),
    }
}

pub(super) fn to_bits(ty: Scalar, value: &str) -> String {
    match ty {
        Scalar::Bool => format!("(u32){value}"),
        Scalar::I32 | Scalar::I64 => value.to_owned(),
        Scalar::F32 | Scalar::F64 => format!("bits_{}({value})", type_name(ty)),
    }
}

pub(super) fn constant(ty: Scalar, bits: u64) -> String {
    match ty {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::I32 => format!("{bits}u"),
        Scalar::I64 => format!("(u64){bits}ul"),
        Scalar::F32 => from_bits(ty, &format!("{bits:#x}u")),
        Scalar::F64 => from_bits(ty, &format!("{bits:#x}ul")),
    }
}

pub(super) fn unary(op: Unary, from: Scalar, to: Scalar, a: &str) -> String {
    let (source, target) = (type_name(from), type_name(to));
    let library = |name| format!("MATH_{source}({name})({a})");
    match op {
        Unary::Negate => format!("-{a}"),
        Unary::Abs => format!("abs_{source}({a})"),
        Unary::Sqrt => library("sqrt"),
        Unary::Floor => library("floor"),
        Unary::Ceil => library("ceil"),
        Unary::Truncate => library("trunc"),
        Unary::RoundEven => library("rint"),
        Unary::Not if from == Scalar::Bool => format!("!{a}"),
        Unary::Not => format!("~{a}"),
        Unary::PopulationCount => format!("ones_{source}({a})"),
        Unary::LeadingZeros => format!("leading_zeros_{source}({a})"),
        Unary::Convert if !from.is_float() => format!("({target})({}){a}", signed_name(from)),
        Unary::Convert if !to.is_float() => format!("{target}_from_{source}({a})"),
        Unary::Convert | Unary::ZeroExtend => format!("({target}){a}"),
        Unary::Bitcast => from_bits(to, &to_bits(from, a)),
        Unary::FromHalf => format!("from_half({a})"),
        Unary::ToHalf => format!("to_half({a})"),
        Unary::Hardware(op) => {
            let function = match op {
                HardwareUnary::RoundToBfloat => "round_to_bfloat",
                HardwareUnary::ToE4m3 => "to_e4m3",
                HardwareUnary::ToE5m2 => "to_e5m2",
                HardwareUnary::FromE4m3 => "from_e4m3",
                HardwareUnary::Saturate => "saturate_f32",
                HardwareUnary::Exp2 => "exp2_estimate",
                HardwareUnary::Log2 => "log2_estimate",
                HardwareUnary::Reciprocal => "reciprocal_estimate",
                HardwareUnary::ReciprocalRoot => "reciprocal_root_estimate",
                HardwareUnary::Tanh => "tanh_estimate",
            };
            format!("{function}({a})")
        }
    }
}

pub(super) fn binary(op: Binary, ty: Scalar, a: &str, b: &str) -> String {
    let (name, signed) = (type_name(ty), signed_name(ty));
    let infix = |operator| format!("{a} {operator} {b}");
    let function = |function| format!("{function}_{name}({a}, {b})");
    let choose =
        |comparison, [low, high]: [&str; 2]| format!("{} ? {a} : {b}", compare(comparison, ty, low, high));
    match op {
        Binary::Add => infix("+"),
        Binary::Subtract => infix("-"),
        Binary::Multiply => infix("*"),
        Binary::Divide if !ty.is_float() => format!("({name})(({signed}){a} / ({signed}){b})"),
        Binary::Divide | Binary::DivideUnsigned => infix("/"),
        Binary::Minimum if ty.is_float() => function("minimum"),
        Binary::Maximum if ty.is_float() => function("maximum"),
        Binary::Minimum => choose(Comparison::Less, [a, b]),
        Binary::Maximum => choose(Comparison::Less, [b, a]),
        Binary::MinimumUnsigned => choose(Comparison::LessUnsigned, [a, b]),
        Binary::MaximumUnsigned => choose(Comparison::LessUnsigned, [b, a]),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::ShiftLeft => function("shift_left"),
        Binary::ShiftRightLogical => function("shift_right"),
        Binary::ShiftRightArithmetic => function("shift_signed"),
        Binary::RotateLeft => function("rotate"),
        Binary::Scale => function("scale"),
        Binary::Hardware(op) => {
            let function = match op {
                HardwareBinary::AddBfloats => "add_bfloats",
                HardwareBinary::SubtractBfloats => "subtract_bfloats",
                HardwareBinary::MultiplyBfloats => "multiply_bfloats",
                HardwareBinary::DivideBfloats => "divide_bfloats",
                HardwareBinary::AddHalves => "add_halves",
                HardwareBinary::SubtractHalves => "subtract_halves",
                HardwareBinary::MultiplyHalves => "multiply_halves",
            };
            format!("{function}({a}, {b})")
        }
    }
}

pub(super) fn fma(ty: Scalar, a: &str, b: &str, c: &str) -> String {
    if ty.is_float() {
        format!("MATH_{}(fma)({a}, {b}, {c})", type_name(ty))
    } else {
        format!("{a} * {b} + {c}")
    }
}

pub(super) fn compare(op: Comparison, ty: Scalar, a: &str, b: &str) -> String {
    let operator = match op {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less | Comparison::LessUnsigned => "<",
        Comparison::LessEqual | Comparison::LessEqualUnsigned => "<=",
    };
    if matches!(op, Comparison::Less | Comparison::LessEqual) && !ty.is_float() {
        let signed = signed_name(ty);
        format!("({signed}){a} {operator} ({signed}){b}")
    } else {
        format!("{a} {operator} {b}")
    }
}

pub(super) fn rare(function: SlowPath, ty: Scalar, a: &str, b: &str) -> String {
    let name = type_name(ty);
    match function {
        SlowPath::Sine => format!("sine_{name}({a})"),
        SlowPath::Cosine => format!("cosine_{name}({a})"),
        SlowPath::Tangent => format!("tangent_{name}({a})"),
        SlowPath::Remainder => format!("remainder_{name}({a}, {b})"),
    }
}
