//! What the passes ask of a target.

use ferrule_stablehlo::ElementType;

use crate::kernel::Kernel;

/// The sizes of a batched matrix product `[batch, m, k] × [batch, k, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ProductSize {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// What decides whether a loop over a batch is divided into tasks, and how finely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopDivision {
    /// The elements of a vector. An op takes as long as if it had a few whole vectors.
    pub lanes: usize,
    /// A task does at least so many operations on single elements.
    pub task_work: usize,
}

/// What decides which steps run tile by tile, and the size of the tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileLimits {
    /// The fast memory for the values of one task: part of a core's own cache, or a block's shared memory.
    pub scratch_bytes: usize,
    /// The cache that all tasks share, as far as one program can count on it.
    pub shared_cache_bytes: usize,
    /// The `f32`s in a vector.
    pub lanes: usize,
    /// The columns of a product's result that are held in registers at once.
    pub product_columns: usize,
    /// The time to start a kernel on one tile.
    pub step_cycles: usize,
}

impl TileLimits {
    /// Those of a made-up machine on which small arrays are worth tiling, for checking the compiler.
    pub const fn scaled_down(scratch_bytes: usize) -> Self {
        Self {
            scratch_bytes,
            shared_cache_bytes: 16 * scratch_bytes,
            lanes: 64,
            product_columns: 2,
            step_cycles: 0,
        }
    }
}

/// A target's choices between library calls and generated kernels. What a library does not take, the
/// compiler writes as kernels, so a target that answers no to everything still runs every program.
pub trait Target {
    /// Whether to make a [`Call::Product`](crate::Call::Product) of these operand and result types. To take 8-bit
    /// integers is to take signed and unsigned ones in any mix, here and in convolutions. The 8-bit floats that are taken
    /// may be mixed too.
    fn takes_product(&self, operands: ElementType, result: ElementType, size: ProductSize) -> bool;

    /// Whether to make such a call all the same, for a vector times each row of a matrix that the program is given.
    fn takes_row_products(&self, _operands: ElementType, _result: ElementType, _size: ProductSize) -> bool {
        false
    }

    /// Whether a product of 16-bit floats, or in TF32, is better as a kernel, which fuses with the ops around it, even if the target
    /// [takes](Self::takes_product) it. The larger operand may come from quantised weights.
    fn fuses_product(&self, _size: ProductSize, _is_quantised: bool) -> bool {
        false
    }

    /// Up to so many rows are multiplied by quantised weights in kernels that decode the weights as they go.
    fn decoding_rows(&self) -> usize {
        1
    }

    /// Whether a product may read an operand at an offset that the program computes, in place of a copy.
    fn takes_product_starts(&self) -> bool {
        false
    }

    /// Whether a product may [add](crate::Product::addend) an array to its sums, in place of a kernel.
    fn takes_product_addends(&self) -> bool {
        false
    }

    /// Whether a product of these operands may round its `f32` sums to this narrower type, in place of a kernel.
    fn rounds_product(&self, _operands: ElementType, _result: ElementType) -> bool {
        false
    }

    /// Given if the compiler is to settle which `f32` products and convolutions use TF32: those with so many terms
    /// in each sum, unless the program asks for more precision. Calls for the others have the highest precision.
    /// The number of sums plays no part, so that a row has the same precision in a batch of any size.
    fn least_tf32_terms(&self) -> Option<usize> {
        None
    }

    /// Whether to leave a convolution of operands of this type, and this many multiplications, as a
    /// [`Call::Op`](crate::Call::Op). One of 16-bit floats sums in `f32`, and rounds once to the operands' type.
    fn takes_convolution(&self, element: ElementType, multiplications: usize) -> bool;

    /// Given if attention and its like are to become [`Call::Pairs`](crate::Call::Pairs). The depths of such a call's own
    /// matrices and twice those of its walked ones, each rounded up to a multiple of 64, then add up to no more.
    fn pair_depths(&self) -> Option<usize> {
        None
    }

    /// Whether to make a [`Call::Argsort`](crate::Call::Argsort). The other way is a sorting network.
    fn takes_argsort(&self) -> bool;

    /// Whether to leave [`Intrinsic::Sort`](ferrule_stablehlo::Intrinsic::Sort) and
    /// [`Intrinsic::SumRows`](ferrule_stablehlo::Intrinsic::SumRows) as a [`Call::Op`](crate::Call::Op).
    fn takes_sort(&self) -> bool {
        false
    }

    /// Into how many partial results to split each of `outputs` reductions of `length` elements.
    fn reduction_parts(&self, outputs: usize, length: usize) -> usize;

    /// The same, where the reductions go down the columns of some matrices in memory.
    fn column_reduction_parts(&self, matrices: usize, rows: usize, columns: usize) -> usize {
        self.reduction_parts(matrices * columns, rows)
    }

    /// Into how many partial results to split a scatter that combines `updates` elements into `elements`.
    fn scatter_parts(&self, _elements: usize, _updates: usize) -> usize {
        1
    }

    /// How many bytes of intermediate values to compute at a time, where whole ones would be far larger than what
    /// they are computed from.
    fn strip_bytes(&self) -> usize;

    /// Whether arithmetic costs so little beside memory that cheap ops are repeated wherever that moves fewer bytes.
    fn is_bound_by_memory(&self) -> bool {
        false
    }

    /// Whether kernels may use a GPU's own conversions, 16-bit arithmetic and estimates of functions.
    fn has_hardware_maths(&self) -> bool {
        false
    }

    /// Whether kernels may have the [form](crate::kernel::Form::Rows) that reduces rows and then uses the results.
    fn takes_rows(&self) -> bool {
        false
    }

    /// Given if steps are faster on tiles that fit some scratch memory.
    fn tile_limits(&self) -> Option<TileLimits> {
        None
    }

    /// Given if the engine runs [`Action::Parallel`](crate::Action::Parallel).
    fn loop_division(&self) -> Option<LoopDivision> {
        None
    }

    /// Whether the engine runs an [`Action::Parallel`](crate::Action::Parallel) that has no calls as one launch, with a
    /// block of threads or a lone thread for each task. It also finds room for the temporaries of a native loop.
    fn runs_tasks_in_blocks(&self) -> bool {
        false
    }

    /// Whether arguments and results of 4-bit types lie two elements to a byte, and kernels may load
    /// [nibbles](crate::kernel::Storage::Nibble).
    fn packs_nibbles(&self) -> bool {
        false
    }

    /// Whether each temporary has a block of its own, so that a checker of memory knows its bounds.
    fn separates_temporaries(&self) -> bool {
        false
    }

    /// Whether a long scatter may add up `f32` updates in `f64`.
    fn has_f64(&self) -> bool {
        true
    }

    /// Whether a kernel is small enough to be part of a [`Action::Native`](crate::Action::Native) loop.
    fn fits_native_loop(&self, kernel: &Kernel) -> bool;
}
