//! The transform along the last dimension.
//!
//! A real signal of even length is transformed as a complex one of half the length, whose spectrum is then
//! untangled. One of odd length is transformed as a complex signal.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrule_threads::{Team, check_cancelled};
use num_complex::Complex;
use rustfft::Fft;
use rustfft::num_traits::Zero;

use super::long::Split;
use super::{Precision, Result, with_memory};
use crate::FftKind;
use crate::simd::widest;

/// Rows are transformed together up to this size, which stays in the first-level cache.
const GROUP_BYTES: usize = 8 << 10;

pub(super) struct Rows<R> {
    pub kind: FftKind,
    pub length: usize,
    pub plan: RowPlan<R>,
    /// Scales the inverse transforms.
    pub factor: R,
}

pub(super) enum RowPlan<R> {
    Whole {
        plan: Arc<dyn Fft<R>>,
        /// Present if the plan is half as long as a row.
        twiddles: Option<Vec<Complex<R>>>,
    },
    Split(Split<R>),
}

/// Rows that `rustfft` transforms whole.
struct Whole<'a, R> {
    length: usize,
    plan: &'a dyn Fft<R>,
    twiddles: Option<&'a [Complex<R>]>,
    factor: R,
}

/// `-i exp(-2πi k / length)`, for `k` below half the length.
pub(super) fn twiddles<R: Precision>(length: usize) -> Vec<Complex<R>> {
    let twiddle = |index: usize| {
        let (sine, cosine) = (std::f64::consts::TAU * index as f64 / length as f64).sin_cos();
        Complex::new(R::of(-sine), R::of(-cosine))
    };
    (0..length / 2).map(twiddle).collect()
}

impl<R: Precision> Rows<R> {
    /// The complex numbers in a row of the spectrum.
    pub fn spectrum_length(&self) -> usize {
        if matches!(self.kind, FftKind::Forward | FftKind::Inverse) {
            self.length
        } else {
            self.length / 2 + 1
        }
    }

    /// The size of a row of the operand, and of the result.
    pub fn bytes(&self) -> [usize; 2] {
        let (real, complex) =
            (self.length * size_of::<R>(), self.spectrum_length() * size_of::<Complex<R>>());
        match self.kind {
            FftKind::Forward | FftKind::Inverse => [complex; 2],
            FftKind::ForwardReal => [real, complex],
            FftKind::InverseReal => [complex, real],
        }
    }

    pub fn transform(&self, input: &[u8], output: &mut [u8], team: Team) -> Result<()> {
        let [input_row, output_row] = self.bytes();
        let (plan, twiddles) = match &self.plan {
            RowPlan::Whole { plan, twiddles } => (&**plan, twiddles.as_deref()),
            RowPlan::Split(split) => {
                let mut rows = input.chunks(input_row).zip(output.chunks_mut(output_row));
                return rows.try_for_each(|(input, output)| split.transform_row(self, input, output, team));
            }
        };
        let whole = Whole { length: self.length, plan, twiddles, factor: self.factor };
        let group = (GROUP_BYTES / input_row).max(1);
        let is_real = matches!(self.kind, FftKind::ForwardReal | FftKind::InverseReal);
        let buffered = if is_real { plan.len() } else { 0 };
        let scratch_count = plan.get_immutable_scratch_len().max(plan.get_inplace_scratch_len());
        with_memory(group * buffered + scratch_count, |memory| {
            let (buffer, scratch) = memory.split_at_mut(group * buffered);
            for (input, output) in input.chunks(group * input_row).zip(output.chunks_mut(group * output_row))
            {
                check_cancelled()?;
                let buffer = &mut buffer[..input.len() / input_row * buffered];
                match self.kind {
                    FftKind::ForwardReal => {
                        whole.forward_real(cast_slice(input), cast_slice_mut(output), buffer, scratch)
                    }
                    FftKind::InverseReal => {
                        whole.inverse_real(cast_slice(input), cast_slice_mut(output), buffer, scratch)
                    }
                    FftKind::Forward | FftKind::Inverse => plan.process_immutable_with_scratch(
                        cast_slice(input),
                        cast_slice_mut(output),
                        scratch,
                    ),
                }
                if self.kind == FftKind::Inverse {
                    widest(
                        #[inline(always)]
                        |_| cast_slice_mut::<_, R>(output).iter_mut().for_each(|part| *part *= self.factor),
                    );
                }
            }
            Ok(())
        })
    }
}

impl<R: Precision> Whole<'_, R> {
    fn forward_real(
        &self,
        signal: &[R],
        spectrum: &mut [Complex<R>],
        buffer: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
    ) {
        let half = self.length / 2;
        let spectra = spectrum.chunks_exact_mut(half + 1);
        let Some(twiddles) = self.twiddles else {
            buffer.iter_mut().zip(signal).for_each(|(to, &from)| *to = from.into());
            self.plan.process_with_scratch(buffer, scratch);
            for (to, from) in spectra.zip(buffer.chunks_exact(self.length)) {
                to.copy_from_slice(&from[..=half]);
                to[0].im = Zero::zero();
            }
            return;
        };
        self.plan.process_immutable_with_scratch(cast_slice(signal), buffer, scratch);
        widest(
            #[inline(always)]
            |_| {
                for (to, from) in spectra.zip(buffer.chunks_exact(half)) {
                    (to[0], to[half]) = ((from[0].re + from[0].im).into(), (from[0].re - from[0].im).into());
                    untangle([&from[1..]; 2], &twiddles[1..], false, R::of(0.5), &mut to[1..half]);
                }
            },
        );
    }

    /// As in NumPy, the imaginary parts that no real signal's spectrum has are ignored.
    fn inverse_real(
        &self,
        spectrum: &[Complex<R>],
        signal: &mut [R],
        buffer: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
    ) {
        let half = self.length / 2;
        let spectra = spectrum.chunks_exact(half + 1);
        let Some(twiddles) = self.twiddles else {
            for (to, from) in buffer.chunks_exact_mut(self.length).zip(spectra) {
                to[..=half].copy_from_slice(from);
                to[0].im = Zero::zero();
                to.iter_mut().rev().zip(&from[1..]).for_each(|(to, from)| *to = from.conj());
            }
            self.plan.process_with_scratch(buffer, scratch);
            return signal.iter_mut().zip(buffer).for_each(|(to, from)| *to = from.re * self.factor);
        };
        let signal: &mut [Complex<R>] = cast_slice_mut(signal);
        widest(
            #[inline(always)]
            |_| {
                for (to, from) in buffer.chunks_exact_mut(half).zip(spectra) {
                    to[0] =
                        Complex::new(from[0].re + from[half].re, from[0].re - from[half].re) * self.factor;
                    untangle([&from[1..half]; 2], &twiddles[1..], true, self.factor, &mut to[1..]);
                }
            },
        );
        self.plan.process_immutable_with_scratch(buffer, signal, scratch);
    }
}

/// Mixes each number of `from` with its mirror image, for which `mirrors` is read backwards.
#[inline(always)]
pub(super) fn untangle<R: Precision>(
    [from, mirrors]: [&[Complex<R>]; 2],
    twiddles: &[Complex<R>],
    is_inverse: bool,
    factor: R,
    to: &mut [Complex<R>],
) {
    const LANES: usize = 16;
    let mix = |own: Complex<R>, mirror: Complex<R>, twiddle: Complex<R>| {
        let twiddle = if is_inverse { twiddle.conj() } else { twiddle };
        (own + mirror.conj() + twiddle * (own - mirror.conj())) * factor
    };
    let count = from.len();
    let (twiddles, to) = (&twiddles[..count], &mut to[..count]);
    // A power of two less one would leave a long scalar tail, so the last vectors overlap the others instead.
    let whole = if count < LANES { count } else { count / LANES * LANES };
    for range in [0..whole, if whole < count { count - LANES..count } else { 0..0 }] {
        let mirrors = mirrors[count - range.end..count - range.start].iter().rev();
        let sources = from[range.clone()].iter().zip(mirrors).zip(&twiddles[range.clone()]);
        to[range]
            .iter_mut()
            .zip(sources)
            .for_each(|(to, ((&own, &mirror), &twiddle))| *to = mix(own, mirror, twiddle));
    }
}
