//! The loops around the micro-kernels: one thread's share of a contraction, block by block.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Arrays;
use super::axis::{divide, walk};
use super::pack::Pack;
use super::plan::{MOST_CHUNK_ROWS, MOST_SEGMENTS, Method, Plan};
use super::tile::Tile;
use crate::Result;
use crate::scratch::Scratch;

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

    /// Replaces the offsets with as many that are `step` apart.
    fn space_evenly(&mut self, step: usize) {
        (0..std::mem::take(&mut self.count)).for_each(|index| self.push((index * step) as isize));
    }

    #[inline(always)]
    fn as_slice(&self) -> &[isize] {
        // SAFETY: `push` wrote the first `count` items.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr().cast(), self.count) }
    }
}

impl Plan {
    /// The distance between packed groups of `width` lines. An odd number of cache lines spreads the groups
    /// over the cache's sets, and leaves room for the vector that packing may write past the end.
    #[inline(always)]
    fn group_bytes(&self, width: usize) -> usize {
        (((self.block_segments * self.block_length * width * self.sum_bytes).div_ceil(64) + 1) | 1) * 64
    }

    fn packed_rhs_width(&self) -> usize {
        if self.method == Method::Dots { 1 } else { self.tile_columns }
    }

    /// # Safety
    /// The arrays must hold every element that the plan names, and nothing else may use this share of the result.
    pub unsafe fn run_share(&self, arrays: Arrays, share: &Share, accumulate: bool) -> Result<()> {
        let packed_bytes = |lines: usize, width| lines.div_ceil(width) * self.group_bytes(width);
        let rhs_bytes =
            if self.packs_rhs { packed_bytes(self.block_columns, self.packed_rhs_width()) } else { 0 };
        let lhs_bytes =
            self.packed_lhs_width.map_or(0, |width| packed_bytes(self.chunk_rows.min(self.row_count), width));
        let scratch = Scratch::new(rhs_bytes + lhs_bytes)?;
        let packed = [scratch.as_ptr().wrapping_add(rhs_bytes), scratch.as_ptr()];
        walk(&self.batch, share.batch.clone(), |offsets| {
            let mut first = share.columns.start;
            while first < share.columns.end {
                let count = self.block_columns.min(share.columns.end - first);
                let column =
                    [self.column.lhs, self.column.rhs, self.column.out].map(|step| step * first as isize);
                let arrays = arrays.offset(offsets).offset(column);
                for block in share.depth_blocks.clone() {
                    let accumulate = accumulate || block > share.depth_blocks.start;
                    // SAFETY: the block lies within the share, and `packed` has room for a block of each operand.
                    unsafe { self.run_block(arrays, share.rows.clone(), count, block, packed, accumulate) };
                }
                first += count;
            }
        });
        Ok(())
    }

    /// Runs `rows` against the first `columns` columns of `arrays`, over one block of the depth.
    #[inline(always)]
    unsafe fn run_block(
        &self,
        arrays: Arrays,
        rows: Range<usize>,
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

        let (mut rhs, mut rhs_step, mut rhs_column_step) = (arrays.rhs, self.inner.rhs, self.column.rhs);
        let mut panel_step = self.column.rhs * self.tile_columns as isize;
        if self.packs_rhs {
            let width = self.packed_rhs_width();
            let group_bytes = self.group_bytes(width);
            let segments = rhs_segments.as_slice();
            let mut pack =
                Pack { from: rhs, segments, length, step: rhs_step, to: packed_rhs, width, group_bytes };
            if self.method == Method::Dots {
                for _ in 0..columns {
                    // SAFETY: one column of the block, into its own group of the scratch memory.
                    unsafe { (self.rhs.pack_lines)(&pack, &[0]) };
                    pack.from = pack.from.wrapping_offset(self.column.rhs);
                    pack.to = pack.to.wrapping_add(group_bytes);
                }
                (rhs_column_step, panel_step) =
                    (group_bytes as isize, (group_bytes * self.tile_columns) as isize);
            } else {
                // SAFETY: the block's columns, into scratch memory that was sized for them.
                unsafe { (self.rhs.pack_panels)(&pack, columns, self.column.rhs) };
                panel_step = group_bytes as isize;
            }
            (rhs, rhs_step) = (packed_rhs, (width * self.sum_bytes) as isize);
            rhs_segments.space_evenly(length * width * self.sum_bytes);
        }

        let mut packed_segments = Offsets::<MOST_SEGMENTS>::new();
        let mut tile = Tile {
            lhs: arrays.lhs,
            lhs_rows: std::ptr::null(),
            lhs_step: self.inner.lhs,
            lhs_segments: lhs_segments.as_slice().as_ptr(),
            rhs,
            rhs_step,
            rhs_segments: rhs_segments.as_slice().as_ptr(),
            rhs_column_step,
            rhs_is_padded: self.packs_rhs,
            segments,
            length,
            out: arrays.out,
            out_rows: std::ptr::null(),
            out_column_step: self.column.out,
            last_lanes: 0,
            accumulate,
        };
        if let Some(width) = self.packed_lhs_width {
            (0..segments)
                .for_each(|index| packed_segments.push((index * length * width * self.sum_bytes) as isize));
            tile.lhs_segments = packed_segments.as_slice().as_ptr();
            tile.lhs_step = (width * self.sum_bytes) as isize;
        }

        let mut first_row = rows.start;
        while first_row < rows.end {
            let count = self.chunk_rows.min(rows.end - first_row);
            let mut lhs_rows = Offsets::<MOST_CHUNK_ROWS>::new();
            let mut out_rows = Offsets::<MOST_CHUNK_ROWS>::new();
            walk(&self.rows, first_row..first_row + count, |[lhs, _, out]| {
                lhs_rows.push(lhs);
                out_rows.push(out);
            });
            let mut lhs = arrays.lhs;
            if let Some(width) = self.packed_lhs_width {
                let (segments, group_bytes) = (lhs_segments.as_slice(), self.group_bytes(width));
                let pack = Pack {
                    from: lhs,
                    segments,
                    length,
                    step: self.inner.lhs,
                    to: packed_lhs,
                    width,
                    group_bytes,
                };
                // SAFETY: the chunk's rows, into scratch memory that was sized for them.
                unsafe { (self.lhs.pack_lines)(&pack, lhs_rows.as_slice()) };
                (lhs, lhs_rows.count) = (packed_lhs, 0);
                let starts = (0..)
                    .flat_map(|group| (0..width).map(move |row| group * group_bytes + row * self.sum_bytes));
                starts.take(count).for_each(|start| lhs_rows.push(start as isize));
            }
            let chunk = Arrays { lhs, rhs, out: arrays.out };
            // SAFETY: the tile and the offsets describe this chunk of the block, packed or in place.
            unsafe {
                self.run_tiles(
                    &mut tile,
                    chunk,
                    lhs_rows.as_slice(),
                    out_rows.as_slice(),
                    columns,
                    panel_step,
                )
            };
            first_row += count;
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
