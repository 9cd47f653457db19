//! Sums of the terms that a scatter adds to each row, once they are sorted by row. One thread adds all the terms of
//! some columns in `f32`, so nothing collides, and each run gives the same bits.
//!
//! The sorted terms are cut into chunks, and a first launch adds up each chunk that lies within one row. So however
//! many terms a row gets, its threads take a few times the square root of their number in steps.

use ferrule_compiler::kernel::BlockOffset;
use ferrule_stablehlo::{ElementType, Type};

use super::template::Launch;
use crate::generate::{ALIGNMENT, BLOCK_THREADS};
use crate::{Plan, Properties, Stage};

const VECTOR_BYTES: usize = 16;
const SHORTEST_CHUNK: usize = 16;

/// The plan of an [`Intrinsic::SumRows`](ferrule_stablehlo::Intrinsic::SumRows). The arrays have 16-bit floats and are aligned to 16 bytes, and
/// so are their rows.
pub(crate) fn row_sums<R>(operands: &[Type], result: &Type, properties: &Properties) -> Plan<R> {
    let (count, rows, row_bytes) =
        (operands[0].element_count(), result.shape[0], result.byte_size() / result.shape[0]);
    let chunk = (count.isqrt() / 2).next_power_of_two().max(SHORTEST_CHUNK);
    let (chunks, vectors, lanes) =
        (count / chunk, row_bytes / VECTOR_BYTES, VECTOR_BYTES / result.element.byte_size());
    let bounds_bytes = (4 * (rows + 1)).next_multiple_of(ALIGNMENT);
    let workspace_bytes = bounds_bytes + 4 * lanes * vectors * chunks.max(1);
    let at = |block, byte_offset| Some(BlockOffset { block, byte_offset });
    let threads = BLOCK_THREADS.min(1 << properties.block_threads.ilog2());
    let launch = || {
        Launch::new(threads)
            .constants(&[
                ("COUNT", count),
                ("ROWS", rows),
                ("CHUNK", chunk),
                ("VECTORS", vectors),
                ("LANES", lanes),
            ])
            .constants(&[("IS_BFLOAT", (result.element == ElementType::BF16).into())])
            .array("u32", "places", at(1, 0))
            .array("u32x4", "terms", at(2, 0))
            .array("u32", "bounds", at(operands.len() + 1, 0))
            .array("f32", "partials", at(operands.len() + 1, bounds_bytes))
    };
    let first = launch().array(&format!("u{}", operands[0].element.bits()), "numbers", at(0, 0));
    let mut first =
        first.finish(include_str!("chunks.h"), (rows + 1).max(chunks * vectors).div_ceil(threads));
    if let (Stage::Source(source), _) = &mut first {
        // Chunks count as they would if no row had many terms.
        source.traffic.pass(2 * 4 * (rows + 1));
    }
    let has_start = operands.len() > 3;
    let second = launch()
        .constants(&[("HAS_START", has_start.into())])
        .array("u32x4", "start", at(3, 0).filter(|_| has_start))
        .array("u32x4", "result", at(operands.len(), 0))
        .finish(include_str!("rows.h"), (rows * vectors).div_ceil(threads));
    Plan { workspace_bytes, stages: vec![first, second] }
}
