//! The operations. Names, operand order and region order are the specification's.

use crate::attributes::*;
use crate::{Dimensions, FunctionId, Literal, ManualComputation, Sharding};

macro_rules! named_ops {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $(#[doc = concat!("`stablehlo.", $name, "`")] $variant,)*
        }

        impl $enum {
            /// Every op of this kind.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The full name, such as `stablehlo.add`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("stablehlo.", $name),)* }
            }
        }
    };
}

named_ops! {
    /// An elementwise op with one operand.
    UnaryOp {
        Abs "abs",
        Cbrt "cbrt",
        Ceil "ceil",
        Cosine "cosine",
        CountLeadingZeros "count_leading_zeros",
        Exp2 "exp2",
        Exponential "exponential",
        ExponentialMinusOne "exponential_minus_one",
        Floor "floor",
        Imag "imag",
        IsFinite "is_finite",
        Log "log",
        Log2 "log2",
        LogPlusOne "log_plus_one",
        Logistic "logistic",
        Negate "negate",
        Not "not",
        Popcnt "popcnt",
        Real "real",
        RoundNearestAfz "round_nearest_afz",
        RoundNearestEven "round_nearest_even",
        Rsqrt "rsqrt",
        Sign "sign",
        Sine "sine",
        Sqrt "sqrt",
        Tan "tan",
        Tanh "tanh",
    }
}

named_ops! {
    /// An elementwise op with two operands of one type.
    BinaryOp {
        Add "add",
        And "and",
        Atan2 "atan2",
        Complex "complex",
        Divide "divide",
        Maximum "maximum",
        Minimum "minimum",
        Multiply "multiply",
        Or "or",
        Power "power",
        Remainder "remainder",
        ShiftLeft "shift_left",
        ShiftRightArithmetic "shift_right_arithmetic",
        ShiftRightLogical "shift_right_logical",
        Subtract "subtract",
        Xor "xor",
    }
}

/// An op that only the compiler makes. No reader gives one, and it prints as a custom call that no handler has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intrinsic {
    /// The error function of each element.
    Erf,
    /// The first positions, as `i32`, of the stable ascending order along the last dimension. Each operand is a key,
    /// most significant first.
    Argsort,
    /// The first elements of the stable order along the last dimension. The operands are keys and perhaps values. The
    /// results are those keys, and perhaps their values, or without such an operand their positions as `i32`.
    Sort(KeyOrder),
    /// For each row of the result, the sum of the terms that belong to it, rounded once. The operands are the sorted
    /// row numbers as `u16` or `u32`, each one's place among the terms as `i32`, the terms' rows, and perhaps rows to start
    /// from in place of zeros. A number past the last row belongs to none.
    SumRows,
    /// An array that will be overwritten before it is read. Its operand is its first element.
    Undefined,
    /// Two `u64`s that are new and random each time.
    Seed,
    /// The compiler's pass over pairs with this number, which says what the operands and results are.
    #[allow(missing_docs)]
    Pairs { number: u32, multiplications: usize },
}

/// How an [`Intrinsic::Sort`] compares keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyOrder {
    /// Whether the largest comes first.
    pub descending: bool,
    /// Without this, zeros are equal, and NaNs are equal and largest.
    pub total_order: bool,
}

impl KeyOrder {
    /// Whether keys may have this type.
    pub fn takes(element: crate::ElementType) -> bool {
        element.bits() >= if element.is_float() { 16 } else { 8 } && !element.is_complex()
    }
}

/// What an [`Op`](crate::Op) does. Result shapes are in the result types, not here.
///
/// The readers rewrite the specification's other ops (`broadcast`, `dot`, `if`, the batch norms, the
/// `dynamic_` ops with known shapes, and so on) into these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)] // The specification documents each op and attribute under the same name.
pub enum OpKind {
    Constant(Literal),
    Iota {
        dimension: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    Fma,
    /// `total_order` orders floats as -NaN < -inf < -0 < +0 < +inf < +NaN.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// The predicate may be a scalar.
    Select,
    /// The bounds may be scalars.
    Clamp,
    Convert,
    BitcastConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    Map,

    BroadcastInDim {
        dimensions: Dimensions,
    },
    Reshape,
    Transpose {
        permutation: Dimensions,
    },
    Reverse {
        dimensions: Dimensions,
    },
    Slice(Box<Slice>),
    Pad(Box<Pad>),
    Concatenate {
        dimension: usize,
    },
    DynamicSlice,
    DynamicUpdateSlice,
    Gather(Box<Gather>),
    Scatter(Box<Scatter>),

    Reduce {
        dimensions: Dimensions,
    },
    ReduceWindow(Box<Window>),
    SelectAndScatter(Box<Window>),
    Sort {
        dimension: usize,
        is_stable: bool,
    },
    DotGeneral(Box<Dot>),
    Convolution(Box<Convolution>),
    Fft {
        kind: FftKind,
        length: Dimensions,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    RngBitGenerator(RngAlgorithm),
    /// Operands: the two parameters of the distribution.
    Rng(RngDistribution),

    While,
    Case,
    Call(FunctionId),
    /// Means the same as a call of `decomposition`.
    Composite {
        call: Box<CustomCall>,
        decomposition: FunctionId,
    },
    CustomCall(Box<CustomCall>),
    Intrinsic(Intrinsic),
    OptimizationBarrier,

    AfterAll,
    /// A transfer to the host. Operands: the values, then a token. Result: a token.
    Send {
        channel: i64,
    },
    /// A transfer from the host. Operand: a token. Results: the values, then a token.
    Recv {
        channel: i64,
    },
    ReplicaId,
    PartitionId,
    Collective(Box<Collective>),

    /// `sdy.sharding_constraint` and `sdy.reshard`; also an `sdy.sharding` attribute on an op's result.
    ShardingConstraint(Box<Sharding>),
    ManualComputation(Box<ManualComputation>),
    /// Asks that the operands of all such ops with one `id` be sharded alike. It has no result.
    ShardingGroup {
        id: i64,
    },
}

impl OpKind {
    /// The full name, such as `stablehlo.add`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "stablehlo.constant",
            Self::Iota { .. } => "stablehlo.iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Fma => "stablehlo.fma",
            Self::Compare { .. } => "stablehlo.compare",
            Self::Select => "stablehlo.select",
            Self::Clamp => "stablehlo.clamp",
            Self::Convert => "stablehlo.convert",
            Self::BitcastConvert => "stablehlo.bitcast_convert",
            Self::ReducePrecision { .. } => "stablehlo.reduce_precision",
            Self::Map => "stablehlo.map",
            Self::BroadcastInDim { .. } => "stablehlo.broadcast_in_dim",
            Self::Reshape => "stablehlo.reshape",
            Self::Transpose { .. } => "stablehlo.transpose",
            Self::Reverse { .. } => "stablehlo.reverse",
            Self::Slice(_) => "stablehlo.slice",
            Self::Pad(_) => "stablehlo.pad",
            Self::Concatenate { .. } => "stablehlo.concatenate",
            Self::DynamicSlice => "stablehlo.dynamic_slice",
            Self::DynamicUpdateSlice => "stablehlo.dynamic_update_slice",
            Self::Gather(_) => "stablehlo.gather",
            Self::Scatter(_) => "stablehlo.scatter",
            Self::Reduce { .. } => "stablehlo.reduce",
            Self::ReduceWindow(_) => "stablehlo.reduce_window",
            Self::SelectAndScatter(_) => "stablehlo.select_and_scatter",
            Self::Sort { .. } => "stablehlo.sort",
            Self::DotGeneral(_) => "stablehlo.dot_general",
            Self::Convolution(_) => "stablehlo.convolution",
            Self::Fft { .. } => "stablehlo.fft",
            Self::Cholesky { .. } => "stablehlo.cholesky",
            Self::TriangularSolve(_) => "stablehlo.triangular_solve",
            Self::RngBitGenerator(_) => "stablehlo.rng_bit_generator",
            Self::Rng(_) => "stablehlo.rng",
            Self::While => "stablehlo.while",
            Self::Case => "stablehlo.case",
            Self::Call(_) => "func.call",
            Self::Composite { .. } => "stablehlo.composite",
            Self::CustomCall(_) => "stablehlo.custom_call",
            Self::Intrinsic(Intrinsic::Erf) => "ferrule erf",
            Self::Intrinsic(Intrinsic::Argsort) => "ferrule argsort",
            Self::Intrinsic(Intrinsic::Sort(_)) => "ferrule sort",
            Self::Intrinsic(Intrinsic::SumRows) => "ferrule sum rows",
            Self::Intrinsic(Intrinsic::Undefined) => "ferrule undefined",
            Self::Intrinsic(Intrinsic::Seed) => "ferrule seed",
            Self::Intrinsic(Intrinsic::Pairs { .. }) => "ferrule pairs",
            Self::OptimizationBarrier => "stablehlo.optimization_barrier",
            Self::AfterAll => "stablehlo.after_all",
            Self::Send { .. } => "stablehlo.send",
            Self::Recv { .. } => "stablehlo.recv",
            Self::ReplicaId => "stablehlo.replica_id",
            Self::PartitionId => "stablehlo.partition_id",
            Self::Collective(collective) => match collective.kind {
                CollectiveKind::AllReduce => "stablehlo.all_reduce",
                CollectiveKind::AllGather { .. } => "stablehlo.all_gather",
                CollectiveKind::ReduceScatter { .. } => "stablehlo.reduce_scatter",
                CollectiveKind::AllToAll { .. } => "stablehlo.all_to_all",
                CollectiveKind::Permute => "stablehlo.collective_permute",
                CollectiveKind::Broadcast | CollectiveKind::DynamicBroadcast => {
                    "stablehlo.collective_broadcast"
                }
                CollectiveKind::Reduce { .. } => "stablehlo.collective_reduce",
            },
            Self::ShardingConstraint(_) => "sdy.sharding_constraint",
            Self::ManualComputation(_) => "sdy.manual_computation",
            Self::ShardingGroup { .. } => "sdy.sharding_group",
        }
    }
}
