//! The loop over the walked tiles: first those that a mask leaves visible, and then any others that count.

use ferrule_compiler::kernel::{Binary, Node};
use ferrule_compiler::pairs::{Side, Skip};

use super::tiling::{GROUP, PANEL_ALIGNMENT, PROCESSORS};
use super::{Pass, put};

impl Pass<'_> {
    /// Gives the number of blocks.
    pub(super) fn walk(&mut self) -> usize {
        let (pairs, tiling) = (self.pairs, self.tiling);
        let own_tiles = pairs.extent(Side::Own).div_ceil(tiling.height());
        let (tiles, parts) = (pairs.extent(Side::Walked).div_ceil(tiling.width), tiling.parts);
        self.count_traffic(own_tiles);
        put!(self, "// It needs the matrix_ functions.");
        self.writer.text.arena(tiling.arena_bytes());
        self.start_sums();
        if tiling.uses_warpgroups {
            put!(self, "LOCAL char* tiles = arena + (0u - shared_address(arena)) % {PANEL_ALIGNMENT}u;");
            // The compiler then knows that a warp agrees on it.
            put!(self, "u32 group = shuffle_u32(thread / {}u, 0);", GROUP * tiling.unit.lanes);
        } else {
            put!(self, "LOCAL char* tiles = arena;");
        }
        put!(self, "LOCAL u32* vectors = (LOCAL u32*)(tiles + {});", tiling.vectors_offset());
        self.place_block(own_tiles);
        self.copy(Side::Own, "own_start", "0");
        self.start_rows();
        let (width, length, each) = (tiling.width, pairs.extent(Side::Walked), tiling.part_tiles);
        put!(
            self,
            "u32 end = part < {}u ? (part + 1) * {each}u : {tiles}u, tile = end, next = part * {each}u;",
            parts - 1
        );
        if pairs.skip.is_some() {
            put!(self, "LOCAL u32* is_loud = (LOCAL u32*)(tiles + {});", tiling.flag_offset());
            put!(self, "if (thread == 0) *is_loud = 0;");
            put!(self, "bool is_quiet = true, wants_visible = true;");
        }

        // Each turn fetches the tile of the next. In the first, `tile` is `end`, and there is nothing else to do.
        put!(self, "_Pragma(\"unroll 1\") for (u32 stage = 0;; stage ^= 1) {{");
        if let Some(skip) = &pairs.skip {
            put!(
                self,
                "_Pragma(\"unroll 1\") while (next < end && ({} != 0) != wants_visible) next++;",
                self.cell(skip)
            );
        }
        put!(self, "copy_wait(0);");
        if tiling.uses_warpgroups {
            put!(self, "warpgroup_sees_copies();");
        }
        put!(self, "SHARED_BARRIER;");
        let loaded = self.load_vectors("(next < end ? next : 0)");
        let last = if length.is_multiple_of(width) {
            String::new()
        } else {
            format!("tile == {}u ? {}u : ", tiles - 1, length % width)
        };
        put!(self, "u32 columns = tile == end ? 0 : {last}{width}u;");
        put!(
            self,
            "_Pragma(\"unroll 1\") for (u32 strip = 0; strip < {width}u; strip += {}u) {{",
            tiling.strip
        );
        // One warpgroup multiplies while the other fetches, and they stay out of step.
        let fetching =
            if tiling.uses_warpgroups { format!("group * {}u % {width}u", tiling.strip) } else { "0".into() };
        put!(self, "if (strip == {fetching} && next < end) {{");
        self.copy(
            Side::Walked,
            &format!("next * {width}u"),
            &format!("(stage ^ 1) * {}u", tiling.stage_bytes()),
        );
        self.close(1);
        put!(self, "if (strip < columns) {{");
        self.scores();
        self.elements();
        self.mix();
        self.close(2);
        put!(self, "copy_commit();");
        if let Some(skip) = &pairs.skip {
            self.check_walked(skip);
        }
        self.store_vectors(loaded, "(stage ^ 1)");
        if tiling.uses_warpgroups {
            put!(self, "warpgroup_wait();");
        }
        put!(self, "tile = next++;");
        put!(self, "if (tile < end) continue;");
        match &pairs.skip {
            Some(skip) => self.stop_if_quiet(skip),
            None => put!(self, "break;"),
        }
        self.close(1);
        put!(self, "copy_wait(0);");
        self.finish();
        own_tiles * pairs.extent(Side::Batch) * parts
    }

    /// Declares the block's batch, part and own positions. The longest walks of a few batches start first, so that the
    /// last blocks are short, and those that run together still share their lines in the cache.
    fn place_block(&mut self, own_tiles: usize) {
        let (batches, skip) = (self.pairs.extent(Side::Batch), self.pairs.skip.as_ref());
        let most = if skip.is_some() { (PROCESSORS / own_tiles).max(1) } else { 1 };
        let together = (1..=most).rfind(|&count| batches.is_multiple_of(count)).unwrap_or(1);
        let mut tile = format!("BLOCK / {together}u % {own_tiles}u");
        if skip.is_some_and(|skip| skip.is_longest_last) {
            tile = format!("({}u - {tile})", own_tiles - 1);
        }
        put!(self, "u32 team = thread / MATRIX_LANES, own_start = {tile} * {}u;", self.tiling.height());
        put!(
            self,
            "u32 batch = BLOCK / {}u % {}u * {together}u + BLOCK % {together}u;",
            together * own_tiles,
            batches / together
        );
        put!(self, "u32 part = BLOCK / {}u;", own_tiles * batches);
        self.decode(Side::Batch, "batch", 1);
    }

    fn count_traffic(&mut self, own_tiles: usize) {
        let pairs = self.pairs;
        let share = pairs.skip.as_ref().map_or(1.0, |skip| skip.visible_share);
        let loaded = (own_tiles * pairs.extent(Side::Batch) * pairs.extent(Side::Walked)) as f64 * share;
        for matrix in &self.tiling.walked {
            let axes = (0..pairs.axes.len()).filter(|&axis| matrix.start.stride(axis) != 0);
            let lines: usize = axes.map(|axis| pairs.axes[axis].0).product();
            self.writer.text.traffic.reread(2 * lines * matrix.depth, (loaded / lines as f64).max(1.0));
        }
        let pair_count = pairs.axes.iter().map(|axis| axis.0 as f64).product::<f64>() * share;
        for node in &pairs.body.nodes {
            let Node::Load(load) = node else { continue };
            let varies = |side| {
                pairs.axes.iter().enumerate().any(|(axis, own)| own.1 == side && load.index.stride(axis) != 0)
            };
            // A mask or a bias that all heads share is read by each.
            if varies(Side::Own) && varies(Side::Walked) {
                let buffer = pairs.buffers[load.buffer];
                self.writer
                    .text
                    .traffic
                    .reread(buffer.byte_size(), (pair_count / buffer.length as f64).max(1.0));
            }
        }
    }

    /// The byte that says whether the next tile may have a visible pair.
    fn cell(&self, skip: &Skip) -> String {
        let (row, [own, walked]) = (self.line_of(&skip.cells, "u8"), skip.strides);
        format!(
            "{row}[own_start / {0}u * {own}u + next / {1}u * {walked}u]",
            Skip::CELL,
            Skip::CELL / self.tiling.width
        )
    }

    /// The walked positions are checked while the first tile is on its way.
    fn check_walked(&mut self, skip: &Skip) {
        let (length, threads, mut values) =
            (self.pairs.extent(Side::Walked), self.tiling.threads(), self.values(&[]));
        put!(self, "if (tile == end) {{");
        put!(
            self,
            "_Pragma(\"unroll 2\") for (u32 turn = 0; turn < {}u; turn++) {{",
            2 * length.div_ceil(2 * threads)
        );
        self.decode(Side::Walked, &format!("turn * {threads}u + thread"), 2 * threads);
        self.writer.compute(&mut values, [skip.is_quiet[1]]);
        put!(self, "is_quiet &= {};", values.get(skip.is_quiet[1], 0));
        self.close(2);
    }

    /// Ends the walk after the visible tiles, unless a thread knows that the hidden ones may count.
    fn stop_if_quiet(&mut self, skip: &Skip) {
        put!(self, "if (!wants_visible) break;");
        self.open_rows();
        let totals = self.row_totals(|op| op != Binary::Add);
        let mut values = self.values(&totals);
        self.writer.compute(&mut values, [skip.is_quiet[0]]);
        put!(self, "is_quiet &= {};", values.get(skip.is_quiet[0], 0));
        self.close(1);
        put!(self, "if (!is_quiet) add_to_u32(is_loud, 1);");
        put!(self, "SHARED_BARRIER;");
        put!(self, "if (!*is_loud) break;");
        put!(self, "wants_visible = false, next = 0;");
    }
}
