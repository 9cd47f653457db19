//! What each family of chips offers to products: its matrix instructions, and the shared memory that feeds them.

use ferrule_pjrt::Value;

use crate::{Dialect, Properties};

/// The side of the square tiles that a [`MatrixUnit`] multiplies.
pub(crate) const MATRIX_SIDE: usize = 16;

/// With more rows than this, plain tiles in registers are faster than the portable unit.
pub(crate) const PORTABLE_ROWS: usize = 32;

/// How a team of threads multiplies tiles of 16-bit floats into sums of `f32`. `prelude/matrix.h` has the interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MatrixUnit {
    /// The threads of a team.
    pub lanes: usize,
    /// The sums of a tile that each holds.
    pub sums: usize,
    /// The rows that those lie in.
    pub rows: usize,
    /// Whether the chip has an instruction for it.
    pub is_native: bool,
    /// The macro that selects its part of the prelude.
    pub(super) name: &'static str,
}

impl MatrixUnit {
    /// Whether each even sum of a thread and the next lie side by side.
    pub fn has_neighbours(self) -> bool {
        self != WMMA
    }
}

const fn unit(name: &'static str, lanes: usize, rows: usize, is_native: bool) -> MatrixUnit {
    MatrixUnit { lanes, sums: MATRIX_SIDE * MATRIX_SIDE / lanes, rows, is_native, name }
}

const MMA: MatrixUnit = unit("MATRIX_MMA", 32, 2, true);
const MFMA: MatrixUnit = unit("MATRIX_MFMA", 64, 1, true);
const FLUSHING_MFMA: MatrixUnit = unit("MATRIX_FLUSHING_MFMA", 64, 1, true);
const WMMA: MatrixUnit = unit("MATRIX_WMMA", 32, 1, true);
const PORTABLE: MatrixUnit = unit("MATRIX_PORTABLE", 16, 1, false);

/// The start of an architecture's name, its unit, and the KiB of shared memory that a block may ask for if that is
/// more than the driver's usual limit. The first row that matches counts.
const CHIPS: &[(&str, MatrixUnit, usize)] = &[
    ("7.0", PORTABLE, 96),
    ("7.5", PORTABLE, 64),
    ("8.0", MMA, 163),
    ("8.", MMA, 99),
    ("9.", MMA, 227),
    ("10.", MMA, 227),
    ("11.", MMA, 227),
    ("12.", MMA, 99),
    ("gfx90a", FLUSHING_MFMA, 0),
    ("gfx94", MFMA, 0),
    ("gfx950", MFMA, 0),
    ("gfx11", WMMA, 0),
];

/// One device's row of the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Chip {
    pub matrix: MatrixUnit,
    /// The most shared memory of a block, if it is all in the block's arena.
    pub shared_bytes: usize,
    /// Whether `copy_16` goes on while the thread does other work.
    pub has_async_copies: bool,
    /// Whether its unit takes TF32 too.
    pub has_tf32: bool,
    /// Whether four warps can multiply as one, by `wgmma`.
    pub has_warpgroups: bool,
    /// Whether a launch may start before the one that it follows has ended.
    pub overlaps_launches: bool,
    dialect: Dialect,
}

impl Chip {
    pub fn new(properties: &Properties) -> Self {
        let architecture = properties.attributes.iter().find_map(|attribute| match attribute {
            (name, Value::String(value)) if name == "compute_capability" || name == "architecture" => {
                Some(value)
            }
            _ => None,
        });
        let row = CHIPS.iter().find(|(start, matrix, _)| {
            architecture.is_some_and(|name| name.starts_with(start))
                && (!matrix.is_native || matrix.lanes == properties.warp_width)
        });
        let (matrix, kibibytes) = row.map_or((PORTABLE, 0), |&(_, matrix, kibibytes)| (matrix, kibibytes));
        Self {
            matrix,
            shared_bytes: properties.shared_bytes.max(kibibytes << 10),
            has_async_copies: matrix == MMA,
            has_tf32: matrix == MMA,
            has_warpgroups: architecture.is_some_and(|name| name == "9.0"),
            overlaps_launches: matrix == MMA && architecture.is_some_and(|name| !name.starts_with("8.")),
            dialect: properties.dialect,
        }
    }

    /// What a launch must provide of an arena. Only CUDA allows more that way than in the source.
    pub fn dynamic_bytes(&self, arena_bytes: usize) -> u32 {
        if self.dialect == Dialect::Cuda { arena_bytes as u32 } else { 0 }
    }
}
