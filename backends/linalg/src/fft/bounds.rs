//! Bounds on the memory of a transform, in complex numbers, which are known before it is planned.
//!
//! `rustfft` takes the prime factors of a length up to 11 in stages, whose tables add up to about the length. What
//! is left, the rough part, becomes a convolution (Rader's or Bluestein's) of less than four times its length.
//! `tests/workspace.rs` holds these bounds to what `rustfft` really allocates.

use super::{COLUMNS, is_halved, long};
use crate::FftKind;

/// What a plan takes.
pub(super) struct Bounds {
    pub tables: usize,
    /// Needed beside the tables while they are made.
    pub planning: usize,
}

impl Bounds {
    pub fn new(kind: FftKind, lengths: &[usize]) -> Self {
        let (&length, others) = lengths.split_last().expect("a transform has a dimension");
        let (row, twiddles) = if is_halved(kind, length) { (length / 2, length / 2) } else { (length, 0) };
        let (own, twiddles) = match long::sides(row) {
            // The roots are in double precision: two sets of two tables, each of about the square root of the length.
            Some(sides) => (sides.to_vec(), COLUMNS * sides[0] + 10 * row.isqrt()),
            None => (vec![row], twiddles),
        };
        let planned = || others.iter().chain(&own).copied();
        let tables = planned().map(|length| length + length / 4 + 9 * rough_part(length));
        Self {
            tables: twiddles + tables.sum::<usize>(),
            planning: 10 * planned().map(rough_part).max().unwrap_or(0),
        }
    }
}

/// 0 if there is none.
fn rough_part(mut length: usize) -> usize {
    for prime in [2, 3, 5, 7, 11] {
        while length.is_multiple_of(prime) {
            length /= prime;
        }
    }
    if length == 1 { 0 } else { length }
}

/// The most that `rustfft` asks for to run a plan.
fn scratch(length: usize) -> f64 {
    (length + length / 2 + 9 * rough_part(length)) as f64
}

/// The working space of all threads together, for `count` entries.
pub(super) fn running(kind: FftKind, lengths: &[usize], count: usize, threads: usize) -> f64 {
    let (&length, others) = lengths.split_last().expect("a transform has a dimension");
    let is_real = matches!(kind, FftKind::ForwardReal | FftKind::InverseReal);
    let row = if is_halved(kind, length) { length / 2 } else { length };
    let mut stride = if is_real { length / 2 + 1 } else { length };
    let (height, at_once) = (others.iter().product::<usize>(), |tasks: f64| tasks.min(threads as f64));
    let spectrum = (height * stride) as f64;

    let rows = count as f64 * height as f64;
    let mut most = match long::sides(row) {
        Some([short, long]) => {
            let buffers = usize::from(is_real) * if row < length { row } else { 2 * row };
            // Scratch space is rounded up to a power of two.
            let strip = 2.0 * ((2 * long * COLUMNS) as f64 + scratch(long).max(scratch(short)));
            at_once(rows) * buffers as f64 + at_once(rows * long.div_ceil(COLUMNS) as f64) * strip
        }
        None => at_once(rows) * (scratch(row) + if is_real { row as f64 } else { 0.0 }),
    };
    for &length in others.iter().rev() {
        let width = COLUMNS.min(stride);
        let strips = count as f64 * (spectrum / (length * width) as f64).ceil();
        most = most.max(at_once(strips) * ((2 * length * width) as f64 + scratch(length)));
        stride *= length;
    }
    let has_middle = kind == FftKind::InverseReal && !others.is_empty();
    most + if has_middle { spectrum * at_once(count as f64) } else { 0.0 }
}
