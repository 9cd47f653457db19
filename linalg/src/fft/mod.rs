//! Fourier transforms over the last dimensions of row-major arrays, with plans shared across the process.

mod rows;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::copy::copy;
use crate::scalar::Real;
use crate::threads::strips;
use crate::{FftKind, OneThread, Threads};
use rows::Rows;

/// Once the cached plans have this many points, the cache starts again. Plans in use live on.
const MOST_CACHED_POINTS: usize = 1 << 22;
/// A thread keeps working memory up to this many bytes for its next transform.
const MOST_KEPT_BYTES: usize = 32 << 20;
/// The columns that are gathered and transformed at a time.
const COLUMNS: usize = 16;
/// Entries are transformed together up to this size.
const GROUP_BYTES: usize = 64 << 10;

thread_local! {
    static KEPT: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Plans<R: FftNum> {
    planner: FftPlanner<R>,
    /// Has every length that was planned, and twiddles for those that needed them.
    twiddles: HashMap<usize, Option<Arc<[Complex<R>]>>>,
}

pub(crate) trait Precision: FftNum + Real {
    fn cache() -> &'static Mutex<Option<Plans<Self>>>;
}

macro_rules! precisions {
    ($($real:ty),*) => {$(
        impl Precision for $real {
            fn cache() -> &'static Mutex<Option<Plans<Self>>> {
                static CACHE: Mutex<Option<Plans<$real>>> = Mutex::new(None);
                &CACHE
            }
        }
    )*};
}
precisions!(f32, f64);

pub(crate) struct Transform<R> {
    rows: Rows<R>,
    /// The transforms along the other dimensions, innermost first.
    columns: Vec<Arc<dyn Fft<R>>>,
    /// The rows in one entry of the batch.
    height: usize,
}

impl<R: Precision> Transform<R> {
    /// There is at least one length, and none is zero.
    pub fn new(kind: FftKind, lengths: &[usize]) -> Self {
        let mut cache = R::cache().lock().unwrap_or_else(PoisonError::into_inner);
        cache.take_if(|plans| plans.twiddles.keys().sum::<usize>() > MOST_CACHED_POINTS);
        let plans =
            cache.get_or_insert_with(|| Plans { planner: FftPlanner::new(), twiddles: HashMap::new() });
        lengths.iter().for_each(|&length| _ = plans.twiddles.entry(length).or_default());
        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let (&length, others) = lengths.split_last().expect("a transform has a dimension");
        let is_halved =
            matches!(kind, FftKind::ForwardReal | FftKind::InverseReal) && length.is_multiple_of(2);
        let twiddles = plans.twiddles.entry(length).or_default();
        let rows = Rows {
            kind,
            length,
            plan: plans.planner.plan_fft(if is_halved { length / 2 } else { length }, direction),
            twiddles: is_halved.then(|| twiddles.get_or_insert_with(|| rows::twiddles(length)).clone()),
            factor: R::of(1.0 / lengths.iter().product::<usize>() as f64),
        };
        let columns = others.iter().rev().map(|&length| plans.planner.plan_fft(length, direction)).collect();
        Self { rows, columns, height: others.iter().product() }
    }

    /// Transforms a whole number of entries.
    pub fn run(&self, input: &[u8], output: &mut [u8], threads: &dyn Threads) {
        let [input_row, output_row] = self.rows.bytes();
        let count = output.len() / (output_row * self.height);
        // Short entries go together, so that a call does enough, but not more than the cache holds.
        let group = (GROUP_BYTES / (output_row * self.height)).max(1);
        let run = |input: &[u8], output: &mut [u8], threads: &dyn Threads| {
            let [inputs, outputs] = [input_row, output_row].map(|bytes| bytes * self.height * group);
            for (input, output) in input.chunks(inputs).zip(output.chunks_mut(outputs)) {
                self.transform(input, output, threads);
            }
        };
        if count < threads.count() {
            return run(input, output, threads);
        }
        let rows = self.height * threads.items_per_task(count, work(self.rows.length * self.height));
        let shares = input.chunks(rows * input_row).zip(output.chunks_mut(rows * output_row));
        threads.for_each(shares, &|(input, output)| run(input, output, &OneThread));
    }

    fn transform(&self, input: &[u8], output: &mut [u8], threads: &dyn Threads) {
        if self.rows.kind != FftKind::InverseReal {
            self.share_rows(input, output, threads);
            self.transform_columns(None, cast_slice_mut(output), threads);
        } else if self.columns.is_empty() {
            self.share_rows(input, output, threads);
        } else {
            with_memory(input.len() / size_of::<Complex<R>>(), |middle| {
                self.transform_columns(Some(cast_slice(input)), middle, threads);
                self.share_rows(cast_slice(middle), output, threads);
            });
        }
    }

    fn share_rows(&self, input: &[u8], output: &mut [u8], threads: &dyn Threads) {
        let [input_row, output_row] = self.rows.bytes();
        let rows = threads.items_per_task(output.len() / output_row, work(self.rows.length));
        let shares = input.chunks(rows * input_row).zip(output.chunks_mut(rows * output_row));
        threads.for_each(shares, &|(input, output)| self.rows.transform(input, output));
    }

    /// Transforms along all dimensions but the last: in place, or from `source` if there is one.
    fn transform_columns(
        &self,
        mut source: Option<&[Complex<R>]>,
        data: &mut [Complex<R>],
        threads: &dyn Threads,
    ) {
        let mut stride = self.rows.spectrum_length();
        for plan in &self.columns {
            let (length, source) = (plan.len(), source.take());
            let share = threads.items_per_task(data.len() / length, work(length)).next_multiple_of(COLUMNS);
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
            threads.for_each(shares, &|(source, strip)| transform_strip(&**plan, source, strip));
            stride *= length;
        }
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
) {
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
    });
}

/// Lends `count` numbers of any value, which start on a cache line.
fn with_memory<R: Precision>(count: usize, work: impl FnOnce(&mut [Complex<R>])) {
    let words = count * size_of::<Complex<R>>() / size_of::<u64>();
    let mut memory = KEPT.with_borrow_mut(Vec::pop).unwrap_or_default();
    if memory.len() < words + 8 {
        memory = vec![0; words + 8];
    }
    let start = memory.as_ptr().addr().wrapping_neg() % 64 / size_of::<u64>();
    work(cast_slice_mut(&mut memory[start..][..words]));
    if size_of_val(&memory[..]) <= MOST_KEPT_BYTES {
        KEPT.with_borrow_mut(|kept| kept.push(memory));
    }
}
