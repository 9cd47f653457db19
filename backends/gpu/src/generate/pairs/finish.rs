//! Writes a pass's results, at once or through the records of its parts.
//!
//! The record of a part at an own position is a run of `f32`s: the totals, and then the sums of each mixture.

use ferrule_compiler::kernel::{Binary, Node};
use ferrule_compiler::pairs::{Mixture, Pairs, Side};
use ferrule_stablehlo::ElementType;

use super::elements::{combined, neutral, rescaling};
use super::products::suffix;
use super::tiling::{PANEL, Tiling};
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

    /// Writes the thread's sums of a mixture, whose elements lie `step` apart from `lines` on.
    fn store_sums(&mut self, mixture: usize, element: ElementType, step: usize) {
        let (depth, chunks) = (self.pairs.mixtures[mixture].result.depth, self.sum_chunks(mixture));
        let is_whole = depth == chunks * MATRIX_SIDE;
        // A dense line of even length starts at an even element.
        let is_packed = element != ElementType::F32
            && step == 1
            && depth.is_multiple_of(2)
            && self.tiling.unit.has_neighbours();
        if self.tiling.uses_warpgroups {
            let banks = self.banks(mixture).into_iter().zip((0..).step_by(PANEL));
            if is_packed && is_whole {
                let ty = suffix(element);
                return banks.for_each(|(bank, first)| {
                    put!(self, "warpgroup_store({ty}, {bank}, lines{mixture}, {first}, is_inside);")
                });
            }
            put!(self, "f32 sums{mixture}[{chunks}][MATRIX_SUMS];");
            banks.for_each(|(bank, first)| {
                put!(self, "warpgroup_read({bank}, sums{mixture} + {});", first / MATRIX_SIDE)
            });
        }
        self.open_across("chunk", chunks);
        put!(
            self,
            "_Pragma(\"unroll\") for (u32 at = 0; at < MATRIX_SUMS; at += {}) {{",
            1 + usize::from(is_packed)
        );
        put!(self, "u32 slot = MATRIX_SLOT(at), column = chunk * 16 + MATRIX_COLUMN(at) - MATRIX_COLUMN(0);");
        let is_in_line =
            if is_whole { "true".into() } else { format!("column + MATRIX_COLUMN(0) < {depth}u") };
        put!(self, "if (!(is_inside[slot] && {is_in_line})) continue;");
        let [sum, next] = ["at", "at + 1"].map(|at| format!("sums{mixture}[chunk][{at}]"));
        match is_packed {
            true => put!(
                self,
                "*(GLOBAL u32*)(lines{mixture}[slot] + column) = {};",
                packed(element, &sum, &next)
            ),
            false => put!(
                self,
                "lines{mixture}[slot][({})column * {step}u] = {};",
                self.writer.index_type(),
                encoded(element, &sum)
            ),
        }
        self.close(2);
    }

    pub(super) fn finish(&mut self) {
        let (pairs, own_count, is_partial) =
            (self.pairs, self.pairs.extent(Side::Own), self.tiling.parts > 1);
        let form = |mixture: &Mixture| {
            if is_partial { (ElementType::F32, 1) } else { (mixture.result_element, mixture.result.step) }
        };
        for (number, mixture) in pairs.mixtures.iter().enumerate() {
            put!(self, "GLOBAL {}* lines{number}[MATRIX_ROWS];", memory_name(form(mixture).0));
            put!(self, "f32 factors{number}[MATRIX_ROWS];");
        }
        put!(self, "bool is_inside[MATRIX_ROWS];");
        self.open_rows();
        put!(
            self,
            "is_inside[slot] = {} || own < {own_count}u;",
            own_count.is_multiple_of(self.tiling.height())
        );
        let (totals, is_first) = (self.row_totals(|_| true), "is_inside[slot] && MATRIX_COLUMN(0) == 0");
        let endings = if is_partial {
            self.writer.text.traffic.pass(partial_bytes(pairs, self.tiling));
            self.declare_record(&format!("part * {}u + batch * {own_count}u + own", row_count(pairs)));
            totals
                .iter()
                .enumerate()
                .for_each(|(number, total)| put!(self, "if ({is_first}) record[{number}] = {total};"));
            (0..pairs.mixtures.len())
                .map(|number| ["1".into(), format!("(GLOBAL u32*)record + {}", offset(pairs, number))])
                .collect()
        } else {
            self.finish_row(&totals, is_first)
        };
        for (number, [factor, line]) in endings.iter().enumerate() {
            let (index, (_, step)) = (self.writer.index_type(), form(&pairs.mixtures[number]));
            put!(
                self,
                "lines{number}[slot] = {line} + ({index})MATRIX_COLUMN(0) * {step}u, factors{number}[slot] = {factor};"
            );
        }
        self.close(1);
        for (number, mixture) in pairs.mixtures.iter().enumerate() {
            let (element, step) = form(mixture);
            if !is_partial
                && pairs.body.nodes[mixture.factor.index()] != Node::Constant(1f32.to_bits().into())
            {
                self.scale_sums(number, &format!("factors{number}"));
            }
            self.store_sums(number, element, step);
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
        put!(self, "_Pragma(\"unroll 8\") for (u32 part = 0; part < {parts}u; part++) {{");
        self.declare_record(&format!("part * {rows}u + row"));
        if pairs.is_running {
            put!(self, "f32 most = {};", combined(Binary::Maximum, &totals[0], "record[0]"));
            put!(
                self,
                "f32 old = {}, added = {};",
                rescaling(&totals[0], "most"),
                rescaling("record[0]", "most")
            );
            put!(self, "{} = most;", totals[0]);
        } else {
            put!(self, "f32 old = 1, added = 1;");
        }
        for (number, total) in totals.iter().enumerate().skip(pairs.is_running.into()) {
            let [old, added] = [format!("{total} * old"), format!("record[{number}] * added")];
            put!(self, "{total} = {};", combined(pairs.totals[number].op, &old, &added));
        }
        for (number, sum) in sums.iter().enumerate() {
            let (first, depth) = (offset(pairs, number), pairs.mixtures[number].result.depth);
            put!(self, "{sum} = {sum} * old + record[{first}u + column % {depth}u] * added;");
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
