//! Fourier transforms over the last dimensions of row-major arrays, with plans shared across the process.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_traits::Zero;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::FftKind;
use crate::matrix::for_each_index;

/// Once the cached plans have this many points, the cache starts again. Plans in use live on.
const MOST_CACHED_POINTS: usize = 1 << 22;
/// A thread keeps working memory up to this many bytes for its next transform.
const MOST_KEPT_BYTES: usize = 64 << 20;
/// The columns that are gathered and transformed at a time.
const COLUMNS: usize = 16;

thread_local! {
    static KEPT: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Planners<R: FftNum> {
    complex: FftPlanner<R>,
    real: RealFftPlanner<R>,
    lengths: Vec<usize>,
}

pub(crate) trait Precision: FftNum + Pod {
    fn cache() -> &'static Mutex<Option<Planners<Self>>>;
}

macro_rules! precisions {
    ($($real:ty),*) => {$(
        impl Precision for $real {
            fn cache() -> &'static Mutex<Option<Planners<Self>>> {
                static CACHE: Mutex<Option<Planners<$real>>> = Mutex::new(None);
                &CACHE
            }
        }
    )*};
}
precisions!(f32, f64);

/// The transform along the last dimension.
enum Rows<R> {
    Complex(Arc<dyn Fft<R>>),
    FromReal(Arc<dyn RealToComplex<R>>),
    ToReal(Arc<dyn ComplexToReal<R>>),
}

pub(crate) struct Transform<R> {
    rows: Rows<R>,
    /// The transforms along the other dimensions, innermost first.
    columns: Vec<Arc<dyn Fft<R>>>,
    length: usize,
    /// The complex numbers in a row, and in one entry of the batch.
    row_count: usize,
    entry_count: usize,
    factor: Option<R>,
    scratch_count: usize,
    buffer_count: usize,
}

impl<R: Precision> Transform<R> {
    /// There is at least one length, and none is zero.
    pub fn new(kind: FftKind, lengths: &[usize]) -> Self {
        let mut cache = R::cache().lock().unwrap_or_else(PoisonError::into_inner);
        cache.take_if(|planners| planners.lengths.iter().sum::<usize>() > MOST_CACHED_POINTS);
        let planners = cache.get_or_insert_with(|| Planners {
            complex: FftPlanner::new(),
            real: RealFftPlanner::new(),
            lengths: Vec::new(),
        });
        for length in lengths {
            if !planners.lengths.contains(length) {
                planners.lengths.push(*length);
            }
        }
        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let (&length, others) = lengths.split_last().expect("a transform has a dimension");
        let rows = match kind {
            FftKind::Forward | FftKind::Inverse => {
                Rows::Complex(planners.complex.plan_fft(length, direction))
            }
            FftKind::ForwardReal => Rows::FromReal(planners.real.plan_fft_forward(length)),
            FftKind::InverseReal => Rows::ToReal(planners.real.plan_fft_inverse(length)),
        };
        let columns: Vec<_> =
            others.iter().rev().map(|&length| planners.complex.plan_fft(length, direction)).collect();
        let (row_count, row_scratch) = match &rows {
            Rows::Complex(plan) => (length, plan.get_immutable_scratch_len()),
            Rows::FromReal(plan) => (length / 2 + 1, plan.get_scratch_len()),
            Rows::ToReal(plan) => (length / 2 + 1, plan.get_scratch_len()),
        };
        let row_buffer = if matches!(rows, Rows::FromReal(_)) { row_count } else { 0 };
        Self {
            rows,
            length,
            row_count,
            entry_count: row_count * others.iter().product::<usize>(),
            factor: R::from_f64(1.0 / lengths.iter().product::<usize>() as f64).filter(|_| is_inverse),
            scratch_count: columns
                .iter()
                .map(|plan| plan.get_inplace_scratch_len())
                .fold(row_scratch, usize::max),
            buffer_count: others
                .iter()
                .map(|length| length * COLUMNS.min(row_count))
                .fold(row_buffer, usize::max),
            columns,
        }
    }

    /// Transforms a whole number of entries.
    pub fn run(&self, input: &[u8], output: &mut [u8]) {
        let copy_count = if matches!(self.rows, Rows::ToReal(_)) { self.entry_count } else { 0 };
        let words = (self.scratch_count + self.buffer_count + copy_count) * size_of::<Complex<R>>()
            / size_of::<u64>();
        let mut memory = KEPT.take();
        if memory.len() < words {
            memory = vec![0; words];
        }
        let (scratch, rest) =
            cast_slice_mut::<_, Complex<R>>(&mut memory[..words]).split_at_mut(self.scratch_count);
        let (buffer, copy) = rest.split_at_mut(self.buffer_count);
        let real_count = self.entry_count / self.row_count * self.length;
        match &self.rows {
            Rows::Complex(plan) => {
                // Short entries go together, so that a call does enough, but not more than the cache holds.
                let count = self.entry_count * (4096 / self.entry_count).max(1);
                for (input, output) in
                    cast_slice(input).chunks(count).zip(cast_slice_mut(output).chunks_mut(count))
                {
                    plan.process_immutable_with_scratch(input, output, scratch);
                    self.transform_columns(output, buffer, scratch);
                    self.normalise(cast_slice_mut(output));
                }
            }
            Rows::FromReal(plan) => {
                let outputs = cast_slice_mut(output).chunks_exact_mut(self.entry_count);
                for (input, output) in cast_slice::<_, R>(input).chunks_exact(real_count).zip(outputs) {
                    for (input, output) in
                        input.chunks_exact(self.length).zip(output.chunks_exact_mut(self.row_count))
                    {
                        let row = &mut cast_slice_mut(buffer)[..self.length];
                        row.copy_from_slice(input);
                        plan.process_with_scratch(row, output, scratch).expect("the lengths are the plan's");
                    }
                    self.transform_columns(output, buffer, scratch);
                }
            }
            Rows::ToReal(plan) => {
                let outputs = cast_slice_mut::<_, R>(output).chunks_exact_mut(real_count);
                for (input, output) in cast_slice(input).chunks_exact(self.entry_count).zip(outputs) {
                    copy.copy_from_slice(input);
                    self.transform_columns(copy, buffer, scratch);
                    for (row, output) in
                        copy.chunks_exact_mut(self.row_count).zip(output.chunks_exact_mut(self.length))
                    {
                        // The spectrum of a real signal has no such parts; as in NumPy, they are ignored.
                        row[0].im = Zero::zero();
                        if self.length.is_multiple_of(2) {
                            row[self.length / 2].im = Zero::zero();
                        }
                        plan.process_with_scratch(row, output, scratch).expect("the lengths are the plan's");
                        self.normalise(output);
                    }
                }
            }
        }
        if size_of_val(&memory[..]) <= MOST_KEPT_BYTES {
            KEPT.set(memory);
        }
    }

    fn normalise(&self, parts: &mut [R]) {
        if let Some(factor) = self.factor {
            parts.iter_mut().for_each(|part| *part = *part * factor);
        }
    }

    fn transform_columns(
        &self,
        data: &mut [Complex<R>],
        buffer: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
    ) {
        let (mut stride, most) = (self.row_count, COLUMNS.min(self.row_count));
        for plan in &self.columns {
            let length = plan.len();
            for plane in data.chunks_exact_mut(length * stride) {
                for first in (0..stride).step_by(most) {
                    let (count, plane) = (most.min(stride - first), &mut plane[first..]);
                    let buffer = &mut buffer[..count * length];
                    for_each_index(length, count, |row, column| {
                        buffer[column * length + row] = plane[row * stride + column]
                    });
                    plan.process_with_scratch(buffer, scratch);
                    for_each_index(length, count, |row, column| {
                        plane[row * stride + column] = buffer[column * length + row]
                    });
                }
            }
            stride *= length;
        }
    }
}
