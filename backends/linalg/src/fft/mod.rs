//! Fourier transforms over the last dimensions of row-major arrays.

mod bounds;
mod rows;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use ferrule_memory::{Cached, OutOfMemory, Reservation, Scratch};
use ferrule_threads::Threads;
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::FftKind;
use crate::copy::copy;
use crate::scalar::Real;
use crate::share::{ALONE, items_per_task, strips, try_for_each};
use bounds::Bounds;
use rows::Rows;

/// A transform keeps its plan if the lengths add up to no more. The tables of a longer one are as large as its
/// operand, and JAX keeps executables for good: those are made when it runs, and freed when they are idle.
const MOST_KEPT_POINTS: usize = 4096;
/// The columns that are gathered and transformed at a time.
const COLUMNS: usize = 16;
/// Entries are transformed together up to this size.
const GROUP_BYTES: usize = 64 << 10;

type Result<T> = std::result::Result<T, OutOfMemory>;

pub(crate) trait Precision: FftNum + Real {}

impl Precision for f32 {}
impl Precision for f64 {}

pub(crate) struct Transform<R> {
    kind: FftKind,
    lengths: Vec<usize>,
    bounds: Bounds,
    kept: Option<FftPlan<R>>,
}

struct FftPlan<R> {
    rows: Rows<R>,
    /// The transforms along the other dimensions, innermost first.
    columns: Vec<Arc<dyn Fft<R>>>,
    /// The rows in one entry of the batch.
    height: usize,
}

impl<R: Precision> Transform<R> {
    /// There is at least one length, and none is zero.
    pub fn new(kind: FftKind, lengths: &[usize]) -> Self {
        let kept = (lengths.iter().sum::<usize>() <= MOST_KEPT_POINTS).then(|| FftPlan::new(kind, lengths));
        Self { kind, lengths: lengths.to_vec(), bounds: Bounds::new(kind, lengths), kept }
    }

    /// Transforms a whole number of entries.
    pub fn run(&self, input: &[u8], output: &mut [u8], threads: &Threads) -> Result<()> {
        if let Some(plan) = &self.kept {
            return plan.run(input, output, threads);
        }
        let bytes = |numbers: usize| numbers * size_of::<Complex<R>>();
        let is_ours = |plan: &FftPlan<R>| {
            let lengths = plan.columns.iter().rev().map(|column| column.len()).chain([plan.rows.length]);
            plan.rows.kind == self.kind && lengths.eq(self.lengths.iter().copied())
        };
        let make = || {
            let _room = Reservation::new(bytes(self.bounds.tables + self.bounds.planning))?;
            Ok(FftPlan::new(self.kind, &self.lengths))
        };
        Cached::find_or_make(is_ours, bytes(self.bounds.tables), make)?.run(input, output, threads)
    }

    /// The most that a run on `count` entries holds at once.
    pub fn workspace_bytes(&self, count: usize, threads: &Threads) -> f64 {
        let running = bounds::running(self.kind, &self.lengths, count, threads.count());
        let numbers = match self.kept {
            Some(_) => running,
            None => self.bounds.tables as f64 + running.max(self.bounds.planning as f64),
        };
        numbers * size_of::<Complex<R>>() as f64
    }
}

/// Whether a row is transformed as a complex one of half its length.
fn is_halved(kind: FftKind, length: usize) -> bool {
    matches!(kind, FftKind::ForwardReal | FftKind::InverseReal) && length.is_multiple_of(2)
}

impl<R: Precision> FftPlan<R> {
    fn new(kind: FftKind, lengths: &[usize]) -> Self {
        let mut planner = FftPlanner::new();
        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let (&length, others) = lengths.split_last().expect("a transform has a dimension");
        let is_halved = is_halved(kind, length);
        let rows = Rows {
            kind,
            length,
            plan: planner.plan_fft(if is_halved { length / 2 } else { length }, direction),
            twiddles: is_halved.then(|| rows::twiddles(length)),
            factor: R::of(1.0 / lengths.iter().product::<usize>() as f64),
        };
        let columns = others.iter().rev().map(|&length| planner.plan_fft(length, direction)).collect();
        Self { rows, columns, height: others.iter().product() }
    }

    fn run(&self, input: &[u8], output: &mut [u8], threads: &Threads) -> Result<()> {
        let [input_row, output_row] = self.rows.bytes();
        let count = output.len() / (output_row * self.height);
        // Short entries go together, so that a call does enough, but not more than the cache holds.
        let group = (GROUP_BYTES / (output_row * self.height)).max(1);
        let run = |input: &[u8], output: &mut [u8], threads: &Threads| {
            let [inputs, outputs] = [input_row, output_row].map(|bytes| bytes * self.height * group);
            let mut groups = input.chunks(inputs).zip(output.chunks_mut(outputs));
            groups.try_for_each(|(input, output)| self.transform(input, output, threads))
        };
        if count < threads.count() {
            return run(input, output, threads);
        }
        let rows = self.height * items_per_task(threads, count, work(self.rows.length * self.height));
        let shares = input.chunks(rows * input_row).zip(output.chunks_mut(rows * output_row));
        try_for_each(threads, shares, &|(input, output)| run(input, output, &ALONE))
    }

    fn transform(&self, input: &[u8], output: &mut [u8], threads: &Threads) -> Result<()> {
        if self.rows.kind != FftKind::InverseReal {
            self.share_rows(input, output, threads)?;
            self.transform_columns(None, cast_slice_mut(output), threads)
        } else if self.columns.is_empty() {
            self.share_rows(input, output, threads)
        } else {
            with_memory(input.len() / size_of::<Complex<R>>(), |middle| {
                self.transform_columns(Some(cast_slice(input)), middle, threads)?;
                self.share_rows(cast_slice(middle), output, threads)
            })?
        }
    }

    fn share_rows(&self, input: &[u8], output: &mut [u8], threads: &Threads) -> Result<()> {
        let [input_row, output_row] = self.rows.bytes();
        let rows = items_per_task(threads, output.len() / output_row, work(self.rows.length));
        let shares = input.chunks(rows * input_row).zip(output.chunks_mut(rows * output_row));
        try_for_each(threads, shares, &|(input, output)| self.rows.transform(input, output))
    }

    /// Transforms along all dimensions but the last: in place, or from `source` if there is one.
    fn transform_columns(
        &self,
        mut source: Option<&[Complex<R>]>,
        data: &mut [Complex<R>],
        threads: &Threads,
    ) -> Result<()> {
        let mut stride = self.rows.spectrum_length();
        for plan in &self.columns {
            let (length, source) = (plan.len(), source.take());
            let share = items_per_task(threads, data.len() / length, work(length)).next_multiple_of(COLUMNS);
            let planes = (share / stride).max(1) * length * stride;
            // A task has several planes one above another, or a strip of one plane.
            let shares = data.chunks_mut(planes).enumerate().flat_map(|(index, planes_data)| {
                let rows = planes_data.len() / stride;
                let source = source.map(|source| {
                    MatRef::from_row_major_slice(&source[index * planes..][..rows * stride], rows, stride)
                });
                strips(MatMut::from_row_major_slice_mut(planes_data, rows, stride), share).map(
                    move |(first, strip)| (source.map(|source| source.subcols(first, strip.ncols())), strip),
                )
            });
            try_for_each(threads, shares, &|(source, strip)| transform_strip(&**plan, source, strip))?;
            stride *= length;
        }
        Ok(())
    }
}

/// The work of a transform of so many points, as multiplications of a matrix product.
fn work(points: usize) -> f64 {
    2.0 * points as f64 * f64::from(points.ilog2() + 4)
}

/// Gathers a few columns at a time, transforms them and puts them back.
fn transform_strip<R: Precision>(
    plan: &dyn Fft<R>,
    source: Option<MatRef<'_, Complex<R>>>,
    mut strip: MatMut<'_, Complex<R>>,
) -> Result<()> {
    let length = plan.len();
    let count = length * COLUMNS.min(strip.ncols());
    with_memory(2 * count + plan.get_outofplace_scratch_len(), |memory| {
        let (buffers, scratch) = memory.split_at_mut(2 * count);
        let (before, after) = buffers.split_at_mut(count);
        for row in (0..strip.nrows()).step_by(length) {
            for (first, columns) in strips(strip.rb_mut().subrows_mut(row, length), COLUMNS) {
                let width = columns.ncols();
                let (before, after) = (&mut before[..length * width], &mut after[..length * width]);
                let from = source.map_or(columns.rb(), |source| source.submatrix(row, first, length, width));
                copy(from, MatMut::from_column_major_slice_mut(before, length, width));
                plan.process_outofplace_with_scratch(before, after, scratch);
                copy(MatRef::from_column_major_slice(after, length, width), columns);
            }
        }
    })
}

/// Lends `count` numbers of any value, which start on a cache line.
fn with_memory<R: Precision, T>(count: usize, work: impl FnOnce(&mut [Complex<R>]) -> T) -> Result<T> {
    Ok(work(Scratch::new(count * size_of::<Complex<R>>())?.elements(count)))
}
