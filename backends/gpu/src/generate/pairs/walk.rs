//! The loop over the walked tiles, and the copies that feed it.

use ferrule_compiler::kernel::{Binary, Node, NodeId};
use ferrule_compiler::pairs::{Side, Skip};

use super::tiling::{GROUP, PANEL, PANEL_ALIGNMENT};
use super::{Pass, put};
use crate::generate::scalar::to_bits;
use crate::generate::writer::Values;

/// The elements of one copy.
const RUN: usize = 8;

impl<'a> Pass<'a> {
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
        put!(
            self,
            "u32 team = thread / MATRIX_LANES, own_start = BLOCK % {own_tiles}u * {}u;",
            tiling.height()
        );
        let batches = pairs.extent(Side::Batch);
        put!(self, "u32 batch = BLOCK / {own_tiles}u % {batches}u, part = BLOCK / {}u;", own_tiles * batches);
        self.decode(Side::Batch, "batch", 1);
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
        put!(self, "if (next < end) {{");
        self.copy(
            Side::Walked,
            &format!("next * {width}u"),
            &format!("(stage ^ 1) * {}u", tiling.stage_bytes()),
        );
        self.close(1);
        put!(self, "copy_commit();");
        let loaded = self.load_vectors("(next < end ? next : 0)");
        if let Some(skip) = &pairs.skip {
            self.check_walked(skip);
        }
        let last = if length.is_multiple_of(width) {
            String::new()
        } else {
            format!("tile == {}u ? {}u : ", tiles - 1, length % width)
        };
        put!(self, "u32 columns = tile == end ? 0 : {last}{width}u;");
        put!(
            self,
            "_Pragma(\"unroll 1\") for (u32 strip = 0; strip < columns; strip += {}u) {{",
            tiling.strip
        );
        self.scores();
        self.elements();
        self.mix();
        self.close(1);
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
        own_tiles * batches * parts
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

    /// Starts to copy the tiles of a side, from the position `start` on, to so many bytes behind their first places.
    fn copy(&mut self, side: Side, start: &str, stage: &str) {
        let (tiling, extent, threads) = (self.tiling, self.pairs.extent(side), self.tiling.threads());
        let (matrices, lines) =
            if side == Side::Own { (&tiling.own, tiling.height()) } else { (&tiling.walked, tiling.width) };
        for alike in matrices.chunk_by(|first, second| first.depth == second.depth) {
            let (masks, mut values) = (alike.iter().filter_map(|matrix| matrix.is_needed), self.values(&[]));
            self.load_ahead(&mut values, masks.clone());
            let (runs, filled) = (tiling.padded(alike[0]) / RUN, alike[0].depth / RUN);
            // A thread keeps its run, so that all but the line is worked out once.
            let across = runs.next_power_of_two().min(threads);
            let down = (threads / across).min(lines);
            // All threads take as many turns, so that the compiler knows that they stay together.
            put!(
                self,
                "_Pragma(\"unroll 1\") for (u32 turn = 0; turn < {}u; turn++) {{",
                runs.div_ceil(across) * lines / down
            );
            put!(
                self,
                "u32 run = thread % {across}u + turn / {0}u * {across}u, line = thread / {across}u + turn % {0}u * {down}u;",
                lines / down
            );
            put!(self, "if (run < {runs}u && line < {lines}u) {{");
            self.decode(side, &format!("{start} + line"), lines);
            let (mut is_wanted, mut run) = ("true".to_owned(), "run".to_owned());
            if !extent.is_multiple_of(lines) {
                is_wanted += &format!(" && {start} + line < {extent}u");
            }
            if runs > filled {
                is_wanted += &format!(" && run < {filled}u");
                run = format!("run % {filled}u");
            }
            let place = match tiling.uses_warpgroups {
                true => format!("(run / 8 * {lines}u + line) * {}u + (run ^ line) % 8 * 16", 2 * PANEL),
                false => format!("line * {}u + run * 16", 2 * tiling.pitch(alike[0])),
            };
            put!(self, "LOCAL char* to = tiles + ({stage} + {place});");
            self.writer.compute(&mut values, masks);
            for matrix in alike {
                let is_needed = matrix.is_needed.map_or("true", |mask| values.get(mask, 0));
                let offset =
                    if side == Side::Own { tiling.own_offset(matrix) } else { tiling.walked_offset(matrix) };
                put!(
                    self,
                    "copy_16(to + {offset}, {} + {run} * {RUN}, {is_wanted} && {is_needed});",
                    self.line_of(matrix, "u16")
                );
            }
            self.close(2);
        }
    }

    /// Starts the loads behind a tile's vectors. Nothing waits for them until the vectors are stored.
    fn load_vectors(&mut self, tile: &str) -> Values<'a> {
        let (width, mut values) = (self.tiling.width, self.values(&[]));
        if !self.hoisted.walked.is_empty() {
            self.decode(Side::Walked, &format!("{tile} * {width}u + thread % {width}u"), width);
            self.load_ahead(&mut values, self.hoisted.walked.iter().copied());
        }
        values
    }

    fn load_ahead(&mut self, values: &mut Values, roots: impl Iterator<Item = NodeId>) {
        let body = &self.pairs.body;
        let is_load = |node: &NodeId| matches!(body.nodes[node.index()], Node::Load(_));
        self.writer.compute(values, body.needed(roots).into_iter().filter(is_load));
    }

    fn store_vectors(&mut self, mut values: Values<'a>, stage: &str) {
        let nodes = &self.hoisted.walked;
        put!(self, "if (thread < {}u) {{", self.tiling.width);
        self.writer.compute(&mut values, nodes.iter().copied());
        for (number, &node) in nodes.iter().enumerate() {
            let bits = to_bits(self.pairs.body.types[node.index()], values.get(node, 0));
            put!(self, "{} = {bits};", self.vector(number, stage, "thread"));
        }
        self.close(1);
    }

    /// A word of a stage's vectors.
    pub(super) fn vector(&self, number: usize, stage: &str, column: &str) -> String {
        format!(
            "vectors[({stage} * {}u + {number}u) * {}u + {column}]",
            self.hoisted.walked.len(),
            self.tiling.width
        )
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
