//! Tables of the micro-kernels and packing routines, compiled for each instruction set and element type.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

use ferrule_isa::Isa;
use half::{bf16, f16};

use super::pack::{self, Pack};
use super::tile::{self, MOST_ROWS, MOST_VECTORS, Tile};
use super::vector::{Source, Vector};

/// The element type of an operand. Results are `f64` for `f64` operands and `f32` for all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    BF16,
    F16,
    F32,
    F64,
}

impl Element {
    /// The bytes that one element takes.
    pub fn byte_size(self) -> usize {
        match self {
            Self::BF16 | Self::F16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The type of the sums, and of the result.
    pub fn widened(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }
}

pub(super) type Kernel = unsafe fn(&Tile);

/// Indexed by vectors (or columns), then rows, each less one. Tiles that do not fit the registers are absent.
pub(super) type Table = [[Option<Kernel>; MOST_ROWS]; MOST_VECTORS];

/// The routines that read one element type.
pub(super) struct Kernels {
    pub lanes: usize,
    /// Reads the right operand in this type, and the left one widened.
    pub broadcast: Table,
    /// Reads the right operand in this type, and the left one widened.
    pub lanewise: Table,
    /// Reads the left operand in this type, and the right one widened.
    pub dots: Table,
    pub pack_panels: unsafe fn(&Pack, usize, isize),
    pub pack_lines: unsafe fn(&Pack, &[isize]),
}

macro_rules! table {
    ($entry:ident) => {
        [table!($entry, 1), table!($entry, 2), table!($entry, 3), table!($entry, 4)]
    };
    ($entry:ident, $vectors:literal) => {
        table!($entry, $vectors, 1 2 3 4 5 6 7 8)
    };
    ($entry:ident, $vectors:literal, $($rows:literal)*) => {
        [$($entry::<V, S, $rows, $vectors>(),)*]
    };
}

macro_rules! compile {
    ($name:ident, [$(($vector:ty, $source:ty)),*] $(, $features:literal)?) => {
        mod $name {
            #![allow(unsafe_op_in_unsafe_fn)] // The wrappers pass their own contracts on.
            use super::*;

            $(#[target_feature(enable = $features)])?
            unsafe fn outer<V: Vector, S: Source<V>, const ROWS: usize, const VECTORS: usize, const LANEWISE: bool>(
                tile: &Tile,
            ) {
                tile::outer::<V, S, ROWS, VECTORS, LANEWISE>(tile);
            }

            $(#[target_feature(enable = $features)])?
            unsafe fn dot_tile<V: Vector, S: Source<V>, const ROWS: usize, const COLUMNS: usize>(tile: &Tile) {
                tile::dots::<V, S, ROWS, COLUMNS>(tile);
            }

            $(#[target_feature(enable = $features)])?
            unsafe fn pack_panels<V: Vector, S: Source<V>>(pack: &Pack, count: usize, step: isize) {
                pack::panels::<V, S>(pack, count, step);
            }

            $(#[target_feature(enable = $features)])?
            unsafe fn pack_lines<V: Vector, S: Source<V>>(pack: &Pack, starts: &[isize]) {
                pack::lines::<V, S>(pack, starts);
            }

            const fn broadcast<V: Vector, S: Source<V>, const ROWS: usize, const VECTORS: usize>() -> Option<Kernel> {
                // Widening in the kernel only pays while a vector has few uses.
                let is_useful = size_of::<S>() == V::SCALAR_BYTES || ROWS <= 2;
                // One register holds the broadcast. With none to spare after that, LLVM spills a sum at each step.
                if is_useful && (ROWS + 1) * VECTORS + 1 < V::REGISTERS {
                    Some(outer::<V, S, ROWS, VECTORS, false>)
                } else {
                    None
                }
            }

            const fn lanewise<V: Vector, S: Source<V>, const ROWS: usize, const VECTORS: usize>() -> Option<Kernel> {
                if size_of::<S>() == V::SCALAR_BYTES && ROWS <= 4 && VECTORS <= 2 {
                    Some(outer::<V, S, ROWS, VECTORS, true>)
                } else {
                    None
                }
            }

            const fn dots<V: Vector, S: Source<V>, const ROWS: usize, const COLUMNS: usize>() -> Option<Kernel> {
                let most_rows = if COLUMNS == 1 { MOST_ROWS } else { 4 };
                if ROWS <= most_rows && ROWS <= V::LANES && COLUMNS * 8 <= V::REGISTERS { Some(dot_tile::<V, S, ROWS, COLUMNS>) } else { None }
            }

            const fn kernels<V: Vector, S: Source<V>>() -> Kernels {
                Kernels {
                    lanes: V::LANES,
                    broadcast: table!(broadcast),
                    lanewise: table!(lanewise),
                    dots: table!(dots),
                    pack_panels: pack_panels::<V, S>,
                    pack_lines: pack_lines::<V, S>,
                }
            }

            pub static KERNELS: &[Kernels] = &[$(kernels::<$vector, $source>()),*];
        }
    };
}

compile!(portable, [([f32; 4], bf16), ([f32; 4], f16), ([f32; 4], f32), ([f64; 2], f64)]);
#[cfg(target_arch = "x86_64")]
compile!(avx2, [(__m256, bf16), (__m256, f16), (__m256, f32), (__m256d, f64)], "avx2,fma,f16c");
#[cfg(target_arch = "x86_64")]
compile!(avx512, [(__m512, bf16), (__m512, f16), (__m512, f32), (__m512d, f64)], "avx512f,avx512vl");
#[cfg(target_arch = "x86_64")]
compile!(pairs, [(__m512, super::super::vector::x86::Pair)], "avx512f,avx512vl,avx512bf16");

/// Routines that this processor is sure to be able to run, in the order of [`Element`].
pub(super) type KernelSet = [&'static Kernels; 4];

/// Those of `isa`, or of the best that this processor has if that is less.
pub(super) fn kernels(isa: Isa) -> KernelSet {
    let all = match isa.min(Isa::best()) {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => avx512::KERNELS,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => avx2::KERNELS,
        _ => portable::KERNELS,
    };
    std::array::from_fn(|element| &all[element])
}

/// Routines that take each `f32` as two `bf16` numbers.
pub(super) fn pair_kernels(isa: Isa) -> Option<KernelSet> {
    #[cfg(target_arch = "x86_64")]
    if isa.min(Isa::best()) == Isa::Avx512 && is_x86_feature_detected!("avx512bf16") {
        return Some([&pairs::KERNELS[0]; 4]);
    }
    _ = isa;
    None
}
