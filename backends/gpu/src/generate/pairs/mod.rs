//! A pass over pairs, such as the scores of attention.
//!
//! A block owns a tile of positions, 16 for each team of the chip's matrix unit, and walks over tiles of the other
//! side, whose lines arrive in shared memory while the last are used. Scores and weights stay in registers. Where that
//! gives too few blocks, as in decoding, the walk is divided into parts, which a second launch joins.

mod copies;
mod elements;
mod finish;
mod products;
mod tiling;
mod walk;

use ferrule_compiler::kernel::{Access, BlockOffset, Form, Kernel};
use ferrule_compiler::pairs::{Matrix, Pairs, Side};

use super::text::{Text, emit};
use super::writer::{Binding, Writer};
use super::{BLOCK_THREADS, Limits};
use crate::{Plan, Properties, Stage};
use elements::Hoisted;
use tiling::Tiling;
pub(crate) use tiling::most_depths;

pub(crate) fn plan<R>(pairs: &Pairs, properties: &Properties) -> Plan<R> {
    let (buffers, body) = (pairs.buffers.clone(), pairs.body.clone());
    let kernel = Kernel { buffers, axes: Vec::new(), body, stores: Vec::new(), form: Form::Map };
    let (limits, hoisted) = (Limits::new(properties, BLOCK_THREADS, BLOCK_THREADS), &Hoisted::new(pairs));
    let tiling = &Tiling::new(pairs, hoisted.walked.len(), &limits);
    let count = pairs.buffers.len() + usize::from(tiling.parts > 1);
    let bindings: Vec<_> =
        (0..count).map(|at| Binding { pointer: format!("p{at}"), misalignment: 0 }).collect();
    let launch = |limits: &Limits, write: fn(&mut Pass) -> usize| {
        let mut text = Text::default();
        let writer = Writer::new(&mut text, &kernel, limits, &bindings);
        let blocks = write(&mut Pass { writer, pairs, tiling, hoisted });
        let places = (0..count).map(|block| BlockOffset { block, byte_offset: 0 }).collect();
        (Stage::Source(text.finish(count, blocks, limits)), places)
    };
    let mut stages =
        vec![launch(&Limits { threads: tiling.threads(), ..limits.clone() }, |pass| pass.walk())];
    stages.extend((tiling.parts > 1).then(|| launch(&limits, |pass| pass.join())));
    Plan { workspace_bytes: finish::partial_bytes(pairs, tiling), stages }
}

/// Writes one launch.
struct Pass<'a> {
    writer: Writer<'a>,
    pairs: &'a Pairs,
    tiling: &'a Tiling<'a>,
    hoisted: &'a Hoisted,
}

/// Adds a line to a [`Pass`].
macro_rules! put {
    ($pass:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $pass.line(&line)
    }};
}
use put;

impl Pass<'_> {
    fn line(&mut self, line: &str) {
        emit!(self.writer.text, "{line}");
    }

    /// Opens a loop that is unrolled, so that the arrays which it indexes stay in registers.
    fn open(&mut self, variable: &str, count: usize) {
        put!(self, "_Pragma(\"unroll\") for (u32 {variable} = 0; {variable} < {count}u; {variable}++) {{");
    }

    /// The same for the tiles across a mixture's sums. With plain arithmetic a thread has too many for its registers.
    fn open_across(&mut self, variable: &str, count: usize) {
        match self.tiling.unit.is_native || count <= 4 {
            true => self.open(variable, count),
            false => put!(
                self,
                "_Pragma(\"unroll 1\") for (u32 {variable} = 0; {variable} < {count}u; {variable}++) {{"
            ),
        }
    }

    fn close(&mut self, scopes: usize) {
        (0..scopes).for_each(|_| self.writer.text.close());
    }

    /// Declares the axes of a side from a position along it, which may lie past the end of a last tile of this size.
    fn decode(&mut self, side: Side, position: &str, tile: usize) {
        let (mut inner, mut position) = (self.pairs.extent(side), format!("({position})"));
        if !inner.is_multiple_of(tile) {
            position = self
                .writer
                .text
                .define("u32", &format!("{position} < {inner}u ? {position} : {}u", inner - 1));
        }
        let axes = self.pairs.axes.iter().enumerate().filter(|(_, axis)| axis.1 == side);
        for (order, (axis, &(extent, _))) in axes.enumerate() {
            inner /= extent;
            let remainder = if order > 0 { format!(" % {extent}u") } else { String::new() };
            self.writer.position(&format!("a{axis}"), &format!("{position} / {inner}u{remainder}"));
        }
    }

    /// Opens a loop over the thread's rows, each of which is at the position `own`.
    fn open_rows(&mut self) {
        self.open("slot", self.tiling.unit.rows);
        self.enter_row();
    }

    fn enter_row(&mut self) {
        put!(self, "u32 own = own_start + team * 16 + MATRIX_SLOT_ROW(slot);");
        self.decode(Side::Own, "own", self.tiling.height());
    }

    /// A pointer to the line of a matrix at the current position.
    fn line_of(&self, matrix: &Matrix, ty: &str) -> String {
        let access = Access { buffer: matrix.buffer, index: matrix.start.clone(), mask: None };
        let start = self.writer.element(&access, &self.values(&[]), 0);
        format!("((GLOBAL {ty}*)p{} + ({start}))", matrix.buffer)
    }
}
