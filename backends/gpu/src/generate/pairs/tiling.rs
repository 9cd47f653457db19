//! The sizes of a pass's tiles, and their places in shared memory.

use ferrule_compiler::pairs::{Matrix, Pairs, Side};

use crate::generate::chip::{Chip, MATRIX_SIDE, MatrixUnit};
use crate::generate::{BLOCK_THREADS, Limits};

/// The elements across a panel of `prelude/warpgroup.h`, and the bytes that panels are aligned to.
pub(super) const PANEL: usize = 64;
pub(super) const PANEL_ALIGNMENT: usize = 1024;
/// The teams of a warpgroup.
pub(super) const GROUP: usize = 4;
/// One tile arrives while the last is used.
const STAGES: usize = 2;
/// A line of any other tile has so many spare elements, which keep its readers in different banks.
const SPARE: usize = 8;
/// A thread has 255 registers, and needs some for addresses and single terms.
const TILE_REGISTERS: usize = 224;
/// About the multiprocessors of the largest devices. It is the same for all, so that a simulation runs the kernels that
/// hardware does.
pub(super) const PROCESSORS: usize = 132;
const MOST_RESIDENT: usize = 8;
/// The launch that joins parts reads them one after another.
const MOST_PARTS: usize = 32;

/// See [`Target::pair_depths`](ferrule_compiler::Target::pair_depths).
pub(crate) fn most_depths(chip: &Chip) -> usize {
    const RESERVED_BYTES: usize = 8 << 10;
    (chip.shared_bytes - RESERVED_BYTES) / (2 * MATRIX_SIDE)
}

#[derive(Clone)]
pub(super) struct Tiling<'a> {
    pub unit: MatrixUnit,
    pub uses_warpgroups: bool,
    pub teams: usize,
    /// The walked positions of a tile.
    pub width: usize,
    /// Those whose scores are in registers at once. The length of the code follows it.
    pub strip: usize,
    /// The distinct matrices of the own and of the walked side.
    pub own: Vec<&'a Matrix>,
    pub walked: Vec<&'a Matrix>,
    /// The words that go with each walked position.
    vectors: usize,
    pub parts: usize,
    /// The walked tiles of a part.
    pub part_tiles: usize,
}

impl<'a> Tiling<'a> {
    pub fn new(pairs: &'a Pairs, vectors: usize, limits: &Limits) -> Self {
        let (chip, [own_count, walked_count]) =
            (&limits.chip, [Side::Own, Side::Walked].map(|side| pairs.extent(side)));
        let (unit, mut own, mut walked) = (chip.matrix, Vec::new(), Vec::new());
        let add = |list: &mut Vec<_>, matrix| list.extend((!list.contains(&matrix)).then_some(matrix));
        pairs.scores.iter().flatten().for_each(|[lines, _]| add(&mut own, lines));
        pairs.walked_matrices().for_each(|lines| add(&mut walked, lines));
        let teams = own_count
            .div_ceil(MATRIX_SIDE)
            .next_power_of_two()
            .min(limits.threads.min(BLOCK_THREADS) / unit.lanes)
            .min(8);
        let uses_warpgroups = chip.has_warpgroups && teams >= GROUP;
        // A running maximum costs the same for each strip.
        let (width, strip) = match (uses_warpgroups, unit.is_native) {
            (true, _) => (128, if pairs.is_running { 64 } else { 32 }),
            (_, true) => (64, 32),
            _ => (MATRIX_SIDE, MATRIX_SIDE),
        };
        let width = width.min(teams * unit.lanes).min(walked_count.next_power_of_two().max(2 * MATRIX_SIDE));
        let mut tiling = Self {
            unit,
            uses_warpgroups,
            teams,
            width,
            strip,
            own,
            walked,
            vectors,
            parts: 1,
            part_tiles: 0,
        };
        while tiling.arena_bytes() > chip.shared_bytes && tiling.shrink() {}
        tiling.strip = tiling.strip.min(tiling.width);
        while tiling.strip > tiling.least_width() && tiling.registers(pairs) > TILE_REGISTERS {
            tiling.strip /= 2;
        }

        let (tiles, resident) =
            (walked_count.div_ceil(tiling.width), chip.shared_bytes / (tiling.arena_bytes() + 1024));
        let blocks = pairs.extent(Side::Batch) * own_count.div_ceil(tiling.height());
        let parts =
            PROCESSORS * resident.clamp(1, MOST_RESIDENT).min(BLOCK_THREADS / tiling.threads()) / blocks;
        let parts = if pairs.skip.is_some() || !pairs.stores.is_empty() {
            1
        } else {
            parts.min(tiles / 2).clamp(1, MOST_PARTS)
        };
        tiling.part_tiles = tiles.div_ceil(parts);
        Self { parts: tiles.div_ceil(tiling.part_tiles), ..tiling }
    }

    fn least_width(&self) -> usize {
        if self.uses_warpgroups { 2 * MATRIX_SIDE } else { MATRIX_SIDE }
    }

    /// Takes less shared memory, if that can be done.
    fn shrink(&mut self) -> bool {
        if self.width > self.least_width() && 4 * self.width > self.height() {
            self.width /= 2;
        } else if self.teams > 1 {
            self.teams /= 2;
            self.uses_warpgroups &= self.teams >= GROUP;
        } else {
            return false;
        }
        true
    }

    /// Those of a thread that hold tiles.
    fn registers(&self, pairs: &Pairs) -> usize {
        let sums: usize = pairs.mixtures.iter().map(|mixture| self.padded(mixture.lines())).sum();
        let weights: usize = pairs.mixtures.iter().map(|mixture| mixture.weights.len()).sum();
        (sums + self.strip * pairs.scores.len() + self.strip * weights / 2) / MATRIX_SIDE * self.unit.sums
    }

    pub fn threads(&self) -> usize {
        self.teams * self.unit.lanes
    }

    /// The own positions of a block.
    pub fn height(&self) -> usize {
        self.teams * MATRIX_SIDE
    }

    /// The unit's tiles across a strip.
    pub fn chunks(&self) -> usize {
        self.strip / MATRIX_SIDE
    }

    /// The elements of a line in shared memory, with its zeros.
    pub fn padded(&self, matrix: &Matrix) -> usize {
        matrix.depth.next_multiple_of(if self.uses_warpgroups { PANEL } else { MATRIX_SIDE })
    }

    /// The elements that each line takes there.
    pub fn pitch(&self, matrix: &Matrix) -> usize {
        self.padded(matrix) + if self.uses_warpgroups { 0 } else { SPARE }
    }

    fn bytes<'b>(&self, matrices: impl Iterator<Item = &'b &'b Matrix>, lines: usize) -> usize {
        matrices.map(|matrix| 2 * lines * self.pitch(matrix)).sum()
    }

    pub fn stage_bytes(&self) -> usize {
        self.bytes(self.walked.iter(), self.width)
    }

    /// Where an own matrix's tile starts. These come first, then the stages' tiles, their vectors, and a flag.
    pub fn own_offset(&self, matrix: &Matrix) -> usize {
        self.bytes(self.own.iter().take_while(|&&other| other != matrix), self.height())
    }

    /// Where a walked matrix's tile starts in the first stage.
    pub fn walked_offset(&self, matrix: &Matrix) -> usize {
        self.bytes(self.own.iter(), self.height())
            + self.bytes(self.walked.iter().take_while(|&&other| other != matrix), self.width)
    }

    pub fn vectors_offset(&self) -> usize {
        self.bytes(self.own.iter(), self.height()) + STAGES * self.stage_bytes()
    }

    pub fn flag_offset(&self) -> usize {
        self.vectors_offset() + 4 * STAGES * self.vectors * self.width
    }

    pub fn arena_bytes(&self) -> usize {
        self.flag_offset() + size_of::<u32>() + if self.uses_warpgroups { PANEL_ALIGNMENT } else { 0 }
    }
}
