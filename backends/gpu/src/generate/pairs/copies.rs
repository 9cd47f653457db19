//! Brings a tile's lines and vectors into shared memory.

use ferrule_compiler::kernel::{Node, NodeId};
use ferrule_compiler::pairs::{Matrix, Side};

use super::tiling::PANEL;
use super::{Pass, put};
use crate::generate::scalar::to_bits;
use crate::generate::writer::Values;

/// The elements of one copy.
const RUN: usize = 8;
/// Where copies go through registers, a thread has so many of each matrix under way.
const HELD_RUNS: usize = 4;

/// How a block's threads share the tiles of some matrices of one depth. Each keeps its run, and goes down the lines.
struct Share<'a> {
    side: Side,
    /// The position of the first line, and how many bytes the tiles lie behind their first places.
    start: &'a str,
    stage: &'a str,
    lines: usize,
    /// The runs of a line with its zeros, and without.
    runs: usize,
    filled: usize,
    /// The runs and the lines that the block takes in one turn.
    across: usize,
    down: usize,
}

impl<'a> Pass<'a> {
    /// Starts to copy the tiles of a side.
    pub(super) fn copy(&mut self, side: Side, start: &str, stage: &str) {
        let tiling = self.tiling;
        let (matrices, lines) =
            if side == Side::Own { (&tiling.own, tiling.height()) } else { (&tiling.walked, tiling.width) };
        for alike in matrices.chunk_by(|first, second| first.depth == second.depth) {
            let (runs, filled) = (tiling.padded(alike[0]) / RUN, alike[0].depth / RUN);
            let across = runs.next_power_of_two().min(tiling.threads());
            let share = Share {
                side,
                start,
                stage,
                lines,
                runs,
                filled,
                across,
                down: (tiling.threads() / across).min(lines),
            };
            // All threads take as many turns, so that the compiler knows that they stay together.
            let turns = runs.div_ceil(across) * lines / share.down;
            match self.writer.limits.chip.has_async_copies {
                true => self.copy_directly(alike, &share, turns),
                false => self.copy_through_registers(alike, &share, turns),
            }
        }
    }

    fn copy_directly(&mut self, matrices: &[&Matrix], share: &Share, turns: usize) {
        let (masks, mut values) = (matrices.iter().filter_map(|matrix| matrix.is_needed), self.values(&[]));
        self.load_ahead(&mut values, masks.clone());
        put!(self, "_Pragma(\"unroll 1\") for (u32 turn = 0; turn < {turns}u; turn++) {{");
        self.enter_turn(share, "turn");
        self.writer.compute(&mut values, masks);
        for matrix in matrices {
            let (is_needed, [to, from]) =
                (matrix.is_needed.map_or("true", |mask| values.get(mask, 0)), self.ends(matrix, share));
            put!(self, "if (is_in_tile) copy_16({to}, {from}, is_in_array && {is_needed});");
        }
        self.close(1);
    }

    fn copy_through_registers(&mut self, matrices: &[&Matrix], share: &Share, turns: usize) {
        let held = HELD_RUNS.min(share.lines / share.down);
        put!(self, "_Pragma(\"unroll 1\") for (u32 turn = 0; turn < {turns}u; turn += {held}u) {{");
        put!(self, "u32x4 held[{}][{held}];", matrices.len());
        for is_loading in [true, false] {
            self.open("at", held);
            self.enter_turn(share, "(turn + at)");
            for (number, matrix) in matrices.iter().enumerate() {
                let [to, from] = self.ends(matrix, share);
                let words =
                    ["x", "y", "z", "w"].map(|word| format!("is_in_array ? held[{number}][at].{word} : 0"));
                match is_loading {
                    true => put!(self, "held[{number}][at] = *(GLOBAL u32x4*)({from});"),
                    false => put!(
                        self,
                        "if (is_in_tile) *(LOCAL u32x4*)({to}) = VECTOR(u32x4, {});",
                        words.join(", ")
                    ),
                }
            }
            self.close(1);
        }
        self.close(1);
    }

    /// Declares the thread's run in a turn. Its axes lie inside the arrays even if it does not.
    fn enter_turn(&mut self, share: &Share, turn: &str) {
        let &Share { side, start, lines, runs, filled, across, down, .. } = share;
        let (extent, turns) = (self.pairs.extent(side), lines / down);
        put!(self, "u32 run = thread % {across}u + {turn} / {turns}u * {across}u;");
        put!(self, "u32 line = thread / {across}u % {down}u + {turn} % {turns}u * {down}u;");
        put!(self, "bool is_in_tile = run < {runs}u && thread < {}u;", across * down);
        let is_line =
            if extent.is_multiple_of(lines) { "true".into() } else { format!("{start} + line < {extent}u") };
        put!(self, "bool is_in_array = run < {filled}u && {is_line};");
        self.decode(side, &format!("{start} + line"), lines);
    }

    /// The run's places in shared memory and in its array.
    fn ends(&self, matrix: &Matrix, &Share { side, stage, lines, filled, .. }: &Share) -> [String; 2] {
        let tiling = self.tiling;
        let offset = if side == Side::Own { tiling.own_offset(matrix) } else { tiling.walked_offset(matrix) };
        let place = match tiling.uses_warpgroups {
            true => format!("(run / 8 * {lines}u + line) * {}u + (run ^ line) % 8 * 16", 2 * PANEL),
            false => format!("line * {}u + run * 16", 2 * tiling.pitch(matrix)),
        };
        [
            format!("tiles + ({stage} + {place}) + {offset}"),
            format!("{} + run % {filled}u * {RUN}", self.line_of(matrix, "u16")),
        ]
    }

    /// Starts the loads behind a tile's vectors. Nothing waits for them until the vectors are stored.
    pub(super) fn load_vectors(&mut self, tile: &str) -> Values<'a> {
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

    pub(super) fn store_vectors(&mut self, mut values: Values<'a>, stage: &str) {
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
}
