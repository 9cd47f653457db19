//! The compiler's choices for a GPU.

use ferrule_compiler::kernel::{Form, Kernel};
use ferrule_compiler::{ProductSize, Target};
use ferrule_runtime::settings;
use ferrule_stablehlo::ElementType::{
    self, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F16, F32, F64, I8, I32,
};

use crate::generate::{Chip, MATRIX_SIDE, PORTABLE_ROWS};
use crate::{Dialect, Properties};

/// Up to this many multiplications, a product costs less as a reduction, which fuses and can join a native loop.
const FUSED_PRODUCT: usize = 1 << 15;
/// A matrix with a side this short leaves most of a tile empty.
const THIN: usize = 4;
/// With up to so many rows, a product takes as long as reading its weights, so it gains most by saving launches.
const FEW_ROWS: usize = 16;
const LEAST_WEIGHT_SIDE: usize = 512;
/// With more rows, a library is so much faster that it pays to widen quantised weights for it.
const QUANTISED_ROWS: usize = 256;
/// One block gets through this many nodes × points in about the time of a launch and a trip to the host.
const BLOCK_WORK: usize = 1 << 20;
/// One block waits for memory at each turn, so it must not take many. A reduction has several loads under way.
const BLOCK_POINTS: usize = 1 << 13;
const BLOCK_REDUCED_POINTS: usize = FUSED_PRODUCT;
/// The kernels of a strip this large take far longer than their launches.
const STRIP_BYTES: usize = 128 << 20;
/// A product with shorter sums mostly waits for memory, so TF32 would lose precision and save little time.
const LEAST_TF32_TERMS: usize = 64;

pub(crate) struct GpuTarget {
    /// Whether products are likely to go to the vendor's library.
    has_library: bool,
    has_tf32: bool,
    has_f64: bool,
    chip: Chip,
}

impl GpuTarget {
    pub fn new(properties: &Properties, uses_libraries: bool, has_f64: bool) -> Self {
        let has_library = uses_libraries && properties.dialect != Dialect::OpenCl;
        let chip = Chip::new(properties);
        Self { has_library, has_tf32: has_library && chip.has_tf32, has_f64, chip }
    }
}

impl Target for GpuTarget {
    fn takes_product(&self, operands: ElementType, result: ElementType, size: ProductSize) -> bool {
        let ProductSize { batch, m, n, k } = size;
        let is_thin = k == 1 || m == 1 || n == 1 || [m, n, k].iter().all(|&side| side <= THIN);
        let is_small = [m, n, k].into_iter().fold(batch, usize::saturating_mul) <= FUSED_PRODUCT;
        let is_known = match (operands, result) {
            (BF16 | F16 | F32, F32) | (F64, F64) => true,
            (F8E4M3FN | F8E5M2 | F8E4M3FNUZ | F8E5M2FNUZ, F32) | (I8, I32) => self.has_library,
            _ => false,
        };
        is_known && !is_thin && !is_small
    }

    fn fuses_product(&self, size: ProductSize, is_quantised: bool) -> bool {
        let ProductSize { batch, m, n, k } = size;
        let most_rows = match is_quantised {
            true if !self.chip.matrix.is_native => PORTABLE_ROWS,
            false if !self.chip.matrix.is_native => 0,
            true if !self.has_library => usize::MAX,
            true => QUANTISED_ROWS,
            false if batch == 1 && m.max(n).min(k) >= LEAST_WEIGHT_SIDE => FEW_ROWS,
            false => 0,
        };
        (2..=most_rows).contains(&m.min(n)) && k >= MATRIX_SIDE && m.max(n).saturating_mul(k) >= FUSED_PRODUCT
    }

    /// So many sums share a kernel, and with it one pass over the weights.
    fn decoding_rows(&self) -> usize {
        THIN
    }

    fn takes_product_addends(&self) -> bool {
        self.has_library
    }

    fn rounds_product(&self, operands: ElementType, result: ElementType) -> bool {
        matches!(result, BF16 | F16) && (operands == result || operands.bits() == 8)
    }

    fn least_tf32_terms(&self) -> Option<usize> {
        Some(if self.has_tf32 { LEAST_TF32_TERMS } else { usize::MAX })
    }

    fn takes_convolution(&self, element: ElementType, multiplications: usize) -> bool {
        matches!(element, BF16 | F16 | F32 | F64) && multiplications > FUSED_PRODUCT
    }

    fn is_bound_by_memory(&self) -> bool {
        true
    }

    fn has_hardware_maths(&self) -> bool {
        true
    }

    fn takes_rows(&self) -> bool {
        true
    }

    /// A library's products on strips are faster than plain arithmetic on tiles.
    fn pair_depths(&self) -> Option<usize> {
        (self.chip.matrix.is_native || !self.has_library)
            .then(|| crate::generate::pairs::most_depths(&self.chip))
    }

    fn takes_argsort(&self) -> bool {
        false
    }

    fn takes_sort(&self) -> bool {
        true
    }

    /// The generator splits reductions itself, whatever their combiner.
    fn reduction_parts(&self, _outputs: usize, _length: usize) -> usize {
        1
    }

    fn strip_bytes(&self) -> usize {
        STRIP_BYTES
    }

    /// A device reports a setting that makes no sense.
    fn separates_temporaries(&self) -> bool {
        matches!(settings::switch("FERRULE_GPU_POOL"), Ok(Some(false)))
    }

    fn has_f64(&self) -> bool {
        self.has_f64
    }

    fn runs_tasks_in_blocks(&self) -> bool {
        true
    }

    fn fits_native_loop(&self, kernel: &Kernel) -> bool {
        let points = kernel.point_count();
        let most = if let Form::Reduce { .. } | Form::Rows(_) = kernel.form {
            BLOCK_REDUCED_POINTS
        } else {
            BLOCK_POINTS
        };
        points <= most && points * kernel.body.nodes.len() <= BLOCK_WORK
    }
}
