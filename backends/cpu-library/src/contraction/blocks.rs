//! The loops around the micro-kernels: one thread's share of a contraction, block by block.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_memory::Scratch;
use ferrule_threads::{Team, check_cancelled, is_cancelled};

use super::Arrays;
use super::axis::{Axis, divide, walk};
use super::levels::{self, RUN_ADDITIONS, Region};
use super::pack::Pack;
use super::plan::{Blocking, MOST_CHUNK_ROWS, MOST_SEGMENTS, Method};
use super::tile::Tile;
use crate::{Element, Result};

/// So many chunks of rows take some milliseconds at most, and the smallest are not slowed by asking about cancellation.
const CHUNKS_PER_CHECK: usize = 32;

/// A box within the loops of a plan.
pub(super) struct Share {
    pub batch: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth_blocks: Range<usize>,
}

/// A list of offsets on the stack, which costs nothing to make.
struct Offsets<const CAPACITY: usize> {
    items: [MaybeUninit<isize>; CAPACITY],
    count: usize,
}

impl<const CAPACITY: usize> Offsets<CAPACITY> {
    #[inline(always)]
    fn new() -> Self {
        Self { items: [const { MaybeUninit::uninit() }; CAPACITY], count: 0 }
    }

    #[inline(always)]
    fn push(&mut self, offset: isize) {
        self.items[self.count].write(offset);
        self.count += 1;
    }

    #[inline(always)]
    fn as_slice(&self) -> &[isize] {
        // SAFETY: `push` wrote the first `count` items.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr().cast(), self.count) }
    }
}

impl Blocking {
    /// The distance between packed groups of `width` lines. An odd number of cache lines spreads the groups
    /// over the cache's sets, and leaves room for the vector that packing may write past the end.
    #[inline(always)]
    fn group_bytes(&self, width: usize) -> usize {
        (((self.block_segments * self.block_length * width * self.sum_bytes).div_ceil(64) + 1) | 1) * 64
    }

    fn packed_rhs_width(&self) -> usize {
        if self.method == Method::Dots { 1 } else { self.tile_columns }
    }

    /// The room for a packed block of the left operand, and of the right one.
    #[inline(always)]
    fn packed_bytes(&self) -> [usize; 2] {
        let bytes = |lines: usize, width| lines.div_ceil(width) * self.group_bytes(width);
        [
            self.packed_lhs_width.map_or(0, |width| bytes(self.chunk_rows.min(self.row_count), width)),
            if self.packs_rhs { bytes(self.block_columns, self.packed_rhs_width()) } else { 0 },
        ]
    }

    fn sum(&self) -> Element {
        if self.sum_bytes == Element::F64.byte_size() { Element::F64 } else { Element::F32 }
    }

    /// The most working space of a share.
    pub fn share_bytes(&self, share: &Share) -> usize {
        let elements = share.rows.len().saturating_mul(self.block_columns.min(share.columns.len()));
        let runs = share.depth_blocks.len().div_ceil(RUN_ADDITIONS);
        let levels = levels::workspace_bytes(elements, self.sum(), runs);
        levels.saturating_add(self.packed_bytes().iter().sum())
    }

    /// # Safety
    /// The arrays must hold every element that the plan names, and nothing else may use this share of the result.
    pub unsafe fn run_share(&self, arrays: Arrays, share: &Share, accumulate: bool) -> Result<()> {
        let [lhs_bytes, rhs_bytes] = self.packed_bytes();
        let scratch = Scratch::new(rhs_bytes + lhs_bytes)?;
        let packed = [scratch.as_ptr().wrapping_add(rhs_bytes), scratch.as_ptr()];
        // Entries of the batch that are one block each share the work of laying it out.
        let is_one_block = share.columns.len() <= self.block_columns && share.depth_blocks.len() == 1;
        let group = if is_one_block { share.batch.len().max(1) } else { 1 };
        for entry in share.batch.clone().step_by(group) {
            let mut first = share.columns.start;
            while first < share.columns.end {
                let count = self.block_columns.min(share.columns.end - first);
                let column =
                    [self.column.lhs, self.column.rhs, self.column.out].map(|step| step * first as isize);
                let (arrays, blocks) = (arrays.offset(column), &share.depth_blocks);
                let mut run = |run: usize| {
                    let start = blocks.start + run * RUN_ADDITIONS;
                    for block in start..blocks.end.min(start + RUN_ADDITIONS) {
                        let accumulate = block > start || (accumulate && run == 0);
                        let loops = [entry..entry + group, share.rows.clone()];
                        // SAFETY: the block lies within the share, and `packed` has room for a block of each operand.
                        unsafe { self.run_block(arrays, loops, count, block, packed, accumulate) };
                        check_cancelled()?;
                    }
                    Ok(())
                };
                if blocks.len() <= RUN_ADDITIONS {
                    run(0)?;
                } else {
                    let line = Axis { extent: count, ..self.column };
                    let region = Region {
                        outer: &self.rows,
                        points: share.rows.clone(),
                        line,
                        sum: self.sum(),
                        team: Team::ALONE,
                    };
                    let mut own = arrays;
                    walk(&self.batch, entry..entry + 1, |offsets| own = arrays.offset(offsets));
                    // SAFETY: with several blocks a group is one entry, of which a run writes these rows and columns.
                    unsafe { region.sum_in_levels(own, blocks.len().div_ceil(RUN_ADDITIONS), &mut run) }?;
                }
                first += count;
            }
        }
        Ok(())
    }

    /// Runs `rows` against the first `columns` columns of `arrays`, over one block of the depth. It stops early if the
    /// run is cancelled.
    #[inline(always)]
    unsafe fn run_block(
        &self,
        arrays: Arrays,
        [batch, rows]: [Range<usize>; 2],
        columns: usize,
        block: usize,
        [packed_lhs, packed_rhs]: [*mut u8; 2],
        accumulate: bool,
    ) {
        let (group, piece) = divide(block, self.blocks_per_segment);
        let (first_segment, start) = (group * self.block_segments, piece * self.block_length);
        let segments = self.block_segments.min(self.segment_count - first_segment);
        let length = self.block_length.min(self.inner.extent - start);
        let arrays = arrays.offset([self.inner.lhs * start as isize, self.inner.rhs * start as isize, 0]);
        let mut lhs_segments = Offsets::<MOST_SEGMENTS>::new();
        let mut rhs_segments = Offsets::<MOST_SEGMENTS>::new();
        walk(&self.segments, first_segment..first_segment + segments, |[lhs, rhs, _]| {
            lhs_segments.push(lhs);
            rhs_segments.push(rhs);
        });
        let mut tile = Tile {
            lhs: arrays.lhs,
            lhs_rows: std::ptr::null(),
            lhs_step: self.inner.lhs,
            lhs_segments: lhs_segments.as_slice().as_ptr(),
            rhs: arrays.rhs,
            rhs_step: self.inner.rhs,
            rhs_segments: rhs_segments.as_slice().as_ptr(),
            rhs_column_step: self.column.rhs,
            rhs_is_padded: self.packs_rhs,
            segments,
            length,
            out: arrays.out,
            out_rows: std::ptr::null(),
            out_column_step: self.column.out,
            last_lanes: 0,
            accumulate,
        };
        let mut panel_step = self.column.rhs * self.tile_columns as isize;
        let pack = |from, segments, step, to, width| Pack {
            from,
            segments,
            length,
            step,
            to,
            width,
            group_bytes: self.group_bytes(width),
        };
        // The step and the segments of a packed operand.
        let packed = |segments: &mut Offsets<MOST_SEGMENTS>, width: usize| {
            (0..lhs_segments.count)
                .for_each(|index| segments.push((index * length * width * self.sum_bytes) as isize));
            ((width * self.sum_bytes) as isize, segments.as_slice().as_ptr())
        };
        let (mut packed_lhs_segments, mut packed_rhs_segments) = (Offsets::new(), Offsets::new());
        if self.packs_rhs {
            let width = self.packed_rhs_width();
            (tile.rhs_step, tile.rhs_segments) = packed(&mut packed_rhs_segments, width);
            panel_step = self.group_bytes(width) as isize;
            if self.method == Method::Dots {
                (tile.rhs_column_step, panel_step) = (panel_step, panel_step * self.tile_columns as isize);
            }
        }
        let mut packed_rows = Offsets::<MOST_CHUNK_ROWS>::new();
        if let Some(width) = self.packed_lhs_width {
            (tile.lhs_step, tile.lhs_segments) = packed(&mut packed_lhs_segments, width);
            let group_bytes = self.group_bytes(width);
            let starts =
                (0..).flat_map(|group| (0..width).map(move |row| group * group_bytes + row * self.sum_bytes));
            starts.take(self.chunk_rows.min(rows.len())).for_each(|start| packed_rows.push(start as isize));
        }

        let mut lhs_rows = Offsets::<MOST_CHUNK_ROWS>::new();
        let mut out_rows = Offsets::<MOST_CHUNK_ROWS>::new();
        let (mut chunk_count, mut is_stopped) = (0usize, false);
        walk(&self.batch, batch, |offsets| {
            if is_stopped {
                return;
            }
            let mut arrays = arrays.offset(offsets);
            if self.packs_rhs {
                let width = self.packed_rhs_width();
                // SAFETY: the block's columns, into scratch memory that was sized for them.
                unsafe {
                    self.pack_rhs(
                        pack(arrays.rhs, rhs_segments.as_slice(), self.inner.rhs, packed_rhs, width),
                        columns,
                    )
                };
                arrays.rhs = packed_rhs;
            }
            let mut first_row = rows.start;
            while first_row < rows.end {
                let count = self.chunk_rows.min(rows.end - first_row);
                if count < rows.len() || lhs_rows.count == 0 {
                    (lhs_rows.count, out_rows.count) = (0, 0);
                    walk(&self.rows, first_row..first_row + count, |[lhs, _, out]| {
                        lhs_rows.push(lhs);
                        out_rows.push(out);
                    });
                }
                let (mut chunk, mut starts) = (arrays, lhs_rows.as_slice());
                if let Some(width) = self.packed_lhs_width {
                    let pack = pack(arrays.lhs, lhs_segments.as_slice(), self.inner.lhs, packed_lhs, width);
                    // SAFETY: the chunk's rows, into scratch memory that was sized for them.
                    unsafe { (self.lhs.pack_lines)(&pack, starts) };
                    (chunk.lhs, starts) = (packed_lhs, &packed_rows.as_slice()[..count]);
                }
                // SAFETY: the tile and the offsets describe this chunk of the block, packed or in place.
                unsafe { self.run_tiles(&mut tile, chunk, starts, out_rows.as_slice(), columns, panel_step) };
                first_row += count;
                chunk_count += 1;
                if chunk_count.is_multiple_of(CHUNKS_PER_CHECK) && is_cancelled() {
                    is_stopped = true;
                    return;
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn pack_rhs(&self, mut pack: Pack, columns: usize) {
        if self.method != Method::Dots {
            // SAFETY: the caller vouches for the columns and for the room.
            return unsafe { (self.rhs.pack_panels)(&pack, columns, self.column.rhs) };
        }
        for _ in 0..columns {
            // SAFETY: as above; each column is a group of its own.
            unsafe { (self.rhs.pack_lines)(&pack, &[0]) };
            pack.from = pack.from.wrapping_offset(self.column.rhs);
            pack.to = pack.to.wrapping_add(pack.group_bytes);
        }
    }

    #[inline(always)]
    unsafe fn run_tiles(
        &self,
        tile: &mut Tile,
        arrays: Arrays,
        lhs_rows: &[isize],
        out_rows: &[isize],
        columns: usize,
        panel_step: isize,
    ) {
        let width = self.tile_columns as isize;
        let mut row = 0;
        while row < lhs_rows.len() {
            let rows = self.tile_rows.min(lhs_rows.len() - row);
            (tile.lhs_rows, tile.out_rows) = (lhs_rows[row..].as_ptr(), out_rows[row..].as_ptr());
            let (mut panel, mut left) = (arrays, columns);
            while left > 0 {
                let count = self.tile_columns.min(left);
                let last_vector = (count - 1) >> self.lanes.trailing_zeros();
                (tile.lhs, tile.rhs, tile.out) = (panel.lhs, panel.rhs, panel.out);
                tile.last_lanes = count - last_vector * self.lanes;
                let kernel =
                    self.table[last_vector][rows - 1].expect("a table has all tiles below its largest");
                // SAFETY: the tile lies within the chunk, and the table is one that this processor can run.
                unsafe { kernel(tile) };
                panel = panel.offset([self.column.lhs * width, panel_step, self.column.out * width]);
                left -= count;
            }
            row += rows;
        }
    }
}
