//! Writes a pass's results, at once or through the records of its parts.
//!
//! The record of a part at an own position is a run of `f32`s: the totals, and then the sums of each mixture.

use ferrule_compiler::kernel::Binary;
use ferrule_compiler::pairs::{Mixture, Pairs, Side};
use ferrule_stablehlo::ElementType;

use super::elements::{combined, neutral, rescaling};
use super::tiling::Tiling;
use super::{Pass, put};
use crate::generate::chip::MATRIX_SIDE;

/// Where a mixture's sums start in a record.
fn offset(pairs: &Pairs, mixture: usize) -> usize {
    pairs.totals.len() + pairs.mixtures[..mixture].iter().map(|mixture| mixture.result.depth).sum::<usize>()
}

fn record_length(pairs: &Pairs) -> usize {
    offset(pairs, pairs.mixtures.len())
}

fn row_count(pairs: &Pairs) -> usize {
    pairs.extent(Side::Batch) * pairs.extent(Side::Own)
}

pub(super) fn partial_bytes(pairs: &Pairs, tiling: &Tiling) -> usize {
    if tiling.parts > 1 { 4 * tiling.parts * row_count(pairs) * record_length(pairs) } else { 0 }
}

fn memory_name(element: ElementType) -> &'static str {
    if element == ElementType::F32 { "u32" } else { "u16" }
}

fn encoded(element: ElementType, value: &str) -> String {
    match element {
        ElementType::F32 => format!("bits_f32({value})"),
        _ => format!("(u16){}", packed(element, value, "0")),
    }
}

fn packed(element: ElementType, low: &str, high: &str) -> String {
    format!("pack_{}({low}, {high})", if element == ElementType::F16 { "halves" } else { "bfloats" })
}

impl Pass<'_> {
    fn declare_record(&mut self, row: &str) {
        let (buffer, length) = (self.pairs.buffers.len(), record_length(self.pairs));
        put!(self, "GLOBAL f32* record = (GLOBAL f32*)p{buffer} + ({row}) * {length}u;");
    }

    /// Stores the totals where `is_first`, and gives each mixture's factor and its line in the result.
    fn finish_row(&mut self, totals: &[String], is_first: &str) -> Vec<[String; 2]> {
        let (pairs, mut values) = (self.pairs, self.values(totals));
        self.writer.compute(&mut values, pairs.mixtures.iter().map(|mixture| mixture.factor));
        let ending = |mixture: &Mixture| {
            [
                values.get(mixture.factor, 0).to_owned(),
                self.line_of(&mixture.result, memory_name(mixture.result_element)),
            ]
        };
        let endings = pairs.mixtures.iter().map(ending).collect();
        put!(self, "if ({is_first}) {{");
        self.writer.store_all(
            &mut values,
            &pairs.totals.iter().map(|total| total.store.clone()).collect::<Vec<_>>(),
        );
        self.close(1);
        endings
    }

    /// Opens a loop over the thread's sums of a mixture, in steps of so many. `column` counts from its first.
    fn open_sums(&mut self, mixture: usize, step: usize) {
        let (depth, chunks, own_count) = (
            self.pairs.mixtures[mixture].result.depth,
            self.sum_chunks(mixture),
            self.pairs.extent(Side::Own),
        );
        self.open_across("chunk", chunks);
        put!(self, "_Pragma(\"unroll\") for (u32 at = 0; at < MATRIX_SUMS; at += {step}) {{");
        put!(self, "u32 slot = MATRIX_SLOT(at), column = chunk * 16 + MATRIX_COLUMN(at) - MATRIX_COLUMN(0);");
        if !own_count.is_multiple_of(self.tiling.height()) {
            put!(self, "if (own_start + team * 16 + MATRIX_ROW(at) >= {own_count}u) continue;");
        }
        if depth < chunks * MATRIX_SIDE {
            put!(self, "if (column + MATRIX_COLUMN(0) >= {depth}u) continue;");
        }
    }

    pub(super) fn finish(&mut self) {
        let (pairs, own_count, is_partial) =
            (self.pairs, self.pairs.extent(Side::Own), self.tiling.parts > 1);
        let element = |mixture: &Mixture| if is_partial { ElementType::F32 } else { mixture.result_element };
        for (number, mixture) in pairs.mixtures.iter().enumerate() {
            put!(self, "GLOBAL {}* line{number}[MATRIX_ROWS];", memory_name(element(mixture)));
            put!(self, "f32 factor{number}[MATRIX_ROWS];");
        }
        self.open_rows();
        let (totals, is_first) = (self.row_totals(), format!("own < {own_count}u && MATRIX_COLUMN(0) == 0"));
        let endings = if is_partial {
            self.writer.text.traffic.pass(partial_bytes(pairs, self.tiling));
            self.declare_record(&format!("part * {}u + batch * {own_count}u + own", row_count(pairs)));
            totals
                .iter()
                .enumerate()
                .for_each(|(number, total)| put!(self, "if ({is_first}) record[{number}] = {total};"));
            (0..pairs.mixtures.len())
                .map(|number| ["1.0f".into(), format!("(GLOBAL u32*)record + {}", offset(pairs, number))])
                .collect()
        } else {
            self.finish_row(&totals, &is_first)
        };
        let (index, step) =
            (self.writer.index_type(), |mixture: &Mixture| if is_partial { 1 } else { mixture.result.step });
        for (number, [factor, line]) in endings.iter().enumerate() {
            put!(
                self,
                "line{number}[slot] = {line} + ({index})MATRIX_COLUMN(0) * {}u;",
                step(&pairs.mixtures[number])
            );
            match self.tiling.uses_warpgroups {
                true => {
                    put!(self, "factor{number}[slot] = from_bits_f32(bits_f32({factor}) | warpgroup_done());")
                }
                false => put!(self, "factor{number}[slot] = {factor};"),
            }
        }
        self.close(1);
        for (number, mixture) in pairs.mixtures.iter().enumerate() {
            let (element, step) = (element(mixture), step(mixture));
            let sum = |at: &str| format!("sums{number}[chunk][{at}] * factor{number}[slot]");
            // A dense line of even length starts at an even element.
            let is_packed =
                element != ElementType::F32 && step == 1 && mixture.result.depth.is_multiple_of(2);
            if is_packed && self.tiling.unit.has_neighbours() {
                self.open_sums(number, 2);
                put!(
                    self,
                    "*(GLOBAL u32*)(line{number}[slot] + column) = {};",
                    packed(element, &sum("at"), &sum("at + 1"))
                );
            } else {
                self.open_sums(number, 1);
                put!(
                    self,
                    "line{number}[slot][({index})column * {step}u] = {};",
                    encoded(element, &sum("at"))
                );
            }
            self.close(2);
        }
    }

    /// The launch that joins the parts, with a thread for each own position and column. Gives its number of blocks.
    pub(super) fn join(&mut self) -> usize {
        let (pairs, parts, threads) = (self.pairs, self.tiling.parts, self.writer.limits.threads);
        let columns = pairs.mixtures.iter().map(|mixture| mixture.result.depth).fold(1, usize::max);
        let (rows, own_count) = (row_count(pairs), pairs.extent(Side::Own));
        self.writer.text.traffic.pass(partial_bytes(pairs, self.tiling));
        put!(
            self,
            "u32 row = (BLOCK * {threads}u + thread) / {columns}u, column = (BLOCK * {threads}u + thread) % {columns}u;"
        );
        put!(self, "if (row < {rows}u) {{");
        self.decode(Side::Batch, &format!("row / {own_count}u"), 1);
        self.decode(Side::Own, &format!("row % {own_count}u"), 1);
        let totals: Vec<_> =
            pairs.totals.iter().map(|total| self.writer.text.define("f32", &neutral(total.op))).collect();
        let sums: Vec<_> = pairs.mixtures.iter().map(|_| self.writer.text.define("f32", "0")).collect();
        let mut scale = "1.0f".to_owned();
        if pairs.is_running {
            self.open("part", parts);
            self.declare_record(&format!("part * {rows}u + row"));
            put!(self, "{0} = {1};", totals[0], combined(Binary::Maximum, &totals[0], "record[0]"));
            self.close(1);
            scale = rescaling("record[0]", &totals[0]);
        }
        self.open("part", parts);
        self.declare_record(&format!("part * {rows}u + row"));
        put!(self, "f32 scale = {scale};");
        for (number, total) in totals.iter().enumerate().skip(pairs.is_running.into()) {
            put!(
                self,
                "{total} = {};",
                combined(pairs.totals[number].op, total, &format!("record[{number}] * scale"))
            );
        }
        for (number, sum) in sums.iter().enumerate() {
            put!(
                self,
                "{sum} += record[{}u + column % {}u] * scale;",
                offset(pairs, number),
                pairs.mixtures[number].result.depth
            );
        }
        self.close(1);
        for (number, [factor, line]) in self.finish_row(&totals, "column == 0").iter().enumerate() {
            let Mixture { result, result_element, .. } = &pairs.mixtures[number];
            let (ty, value) =
                (self.writer.index_type(), encoded(*result_element, &format!("{} * {factor}", sums[number])));
            put!(self, "if (column < {}u) {line}[({ty})column * {}u] = {value};", result.depth, result.step);
        }
        self.close(1);
        (rows * columns).div_ceil(threads)
    }
}
