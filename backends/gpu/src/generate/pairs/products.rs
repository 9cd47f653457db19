//! The products of a strip, by each team or by each warpgroup.

use ferrule_compiler::pairs::Matrix;
use ferrule_stablehlo::ElementType;

use super::tiling::{GROUP, PANEL};
use super::{Pass, put};
use crate::generate::chip::MATRIX_SIDE;

/// The runs of 16 bytes in a panel's line.
const LINE: usize = 2 * PANEL / 16;

pub(super) fn suffix(element: ElementType) -> &'static str {
    if element == ElementType::F16 { "f16" } else { "bf16" }
}

impl Pass<'_> {
    /// A pointer to the strip's lines of a matrix.
    fn strip_lines(&self, matrix: &Matrix) -> String {
        let (tiling, offset) = (self.tiling, self.tiling.walked_offset(matrix));
        format!(
            "(LOCAL u16*)(tiles + stage * {}u + {offset}u) + strip * {}u",
            tiling.stage_bytes(),
            tiling.pitch(matrix)
        )
    }

    /// The same as a warpgroup's factor, but for the offset of the matrix.
    fn strip_factor(&self) -> String {
        let (panel, stage) = (16 * LINE * self.tiling.width, self.tiling.stage_bytes() / 16);
        format!("warpgroup_factor(tiles, {panel}u) + stage * {stage}u + strip * {LINE}u")
    }

    /// The unit's tiles across a mixture's sums.
    pub(super) fn sum_chunks(&self, mixture: usize) -> usize {
        self.tiling.padded(self.pairs.mixtures[mixture].lines()) / MATRIX_SIDE
    }

    fn zeros(&mut self, name: &str, chunks: usize) {
        put!(self, "f32 {name}[{chunks}][MATRIX_SUMS] = {{{{0}}}};");
    }

    /// The names of the banks that hold a warpgroup's sums of a mixture.
    pub(super) fn banks(&self, mixture: usize) -> Vec<String> {
        let count = self.tiling.padded(self.pairs.mixtures[mixture].lines()) / PANEL;
        (0..count).map(|panel| format!("bank{mixture}_{panel}_")).collect()
    }

    pub(super) fn start_sums(&mut self) {
        for number in 0..self.pairs.mixtures.len() {
            match self.tiling.uses_warpgroups {
                true => self.banks(number).iter().for_each(|bank| put!(self, "warpgroup_bank({bank});")),
                false => self.zeros(&format!("sums{number}"), self.sum_chunks(number)),
            }
        }
    }

    /// Multiplies a mixture's sums by an array that has a factor for each of the thread's rows.
    pub(super) fn scale_sums(&mut self, mixture: usize, factors: &str) {
        if self.tiling.uses_warpgroups {
            return self
                .banks(mixture)
                .iter()
                .for_each(|bank| put!(self, "warpgroup_scale({bank}, {factors});"));
        }
        self.open_across("chunk", self.sum_chunks(mixture));
        self.open("at", self.tiling.unit.sums);
        put!(self, "sums{mixture}[chunk][at] *= {factors}[MATRIX_SLOT(at)];");
        self.close(2);
    }

    pub(super) fn scores(&mut self) {
        let (tiling, ty, strip) = (self.tiling, suffix(self.pairs.element), self.tiling.strip);
        for (number, terms) in self.pairs.scores.iter().enumerate() {
            if tiling.uses_warpgroups {
                let mut steps = String::new();
                // The steps have the same order as a team's, so that all passes get the same bits.
                for first in (0..terms[0][0].depth).step_by(MATRIX_SIDE) {
                    for [own, walked] in terms {
                        let runs = |offset: usize, lines: usize| {
                            offset / 16 + first / PANEL * lines * LINE + first % PANEL / 8
                        };
                        let (left, right) = (
                            runs(tiling.own_offset(own), tiling.height()),
                            runs(tiling.walked_offset(walked), tiling.width),
                        );
                        steps += &format!(
                            " warpgroup_step({ty}, {strip}, {left}, {right}, {})",
                            u8::from(!steps.is_empty())
                        );
                    }
                }
                let left = format!("warpgroup_factor(tiles, 16) + group * {}u", GROUP * MATRIX_SIDE * LINE);
                put!(self, "f32 scores{number}[{}][MATRIX_SUMS];", tiling.chunks());
                put!(
                    self,
                    "warpgroup_multiply({strip}, scores{number}, {left}, {},{steps});",
                    self.strip_factor()
                );
                continue;
            }
            self.zeros(&format!("scores{number}"), tiling.chunks());
            let (pitch, end) = (tiling.pitch(&terms[0][0]), tiling.padded(&terms[0][0]));
            let unroll = if tiling.unit.is_native { 4 } else { 1 };
            put!(
                self,
                "_Pragma(\"unroll {unroll}\") for (u32 term = 0; term < {end}u; term += {MATRIX_SIDE}) {{"
            );
            for [own, walked] in terms {
                let lines = format!(
                    "(LOCAL u16*)(tiles + {}u) + team * {}u",
                    tiling.own_offset(own),
                    MATRIX_SIDE * pitch
                );
                let left = self
                    .writer
                    .text
                    .define("matrix_left", &format!("matrix_load_left({lines} + term, {pitch})"));
                let right = format!(
                    "matrix_load_right({} + chunk * {}u + term, {pitch})",
                    self.strip_lines(walked),
                    MATRIX_SIDE * pitch
                );
                self.open("chunk", tiling.chunks());
                put!(self, "matrix_multiply_{ty}(scores{number}[chunk], {left}, {right});");
                self.close(1);
            }
            self.close(1);
        }
    }

    /// Adds the weighted lines to the sums. A warpgroup only starts to.
    pub(super) fn mix(&mut self) {
        let (tiling, ty) = (self.tiling, suffix(self.pairs.element));
        for (number, mixture) in self.pairs.mixtures.iter().enumerate() {
            for (part, lines) in &mixture.terms {
                let weights = format!("weights{number}_{part}");
                if tiling.uses_warpgroups {
                    for (turn, banks) in self.banks(number).chunks(2).enumerate() {
                        for chunk in (0..tiling.chunks()).step_by(2) {
                            let runs = tiling.walked_offset(lines) / 16
                                + (2 * turn * tiling.width + chunk * MATRIX_SIDE) * LINE;
                            let (right, names) = (self.strip_factor(), banks.join(", "));
                            put!(
                                self,
                                "warpgroup_mix_{}({ty}, {weights} + {chunk}, {right} + {runs}u, {names});",
                                banks.len()
                            );
                        }
                    }
                    continue;
                }
                let (tile, pitch) = (self.strip_lines(lines), tiling.pitch(lines));
                self.open("chunk", tiling.chunks());
                self.open_across("turn", self.sum_chunks(number));
                put!(self, "LOCAL u16* tile = {tile} + (chunk * {pitch}u + turn) * {MATRIX_SIDE};");
                put!(
                    self,
                    "matrix_multiply_{ty}(sums{number}[turn], {weights}[chunk], matrix_load_right_transposed(tile, {pitch}));"
                );
                self.close(2);
            }
        }
    }
}
