//! Loops over vectors, written so that the compiler vectorises them, and their choice of instruction set.

use crate::scalar::{Scalar, normaliser};

/// The partial sums of a reduction. Their number fixes the rounding, so it is the same on all processors.
pub(crate) const LANES: usize = 16;

/// Calls `body`, compiled for the widest vectors that the processor has, and tells it whether a fused
/// multiply-add is fast. The closure and all that it calls must be `#[inline(always)]`.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn widest<R>(body: impl FnOnce(bool) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512vl")]
        fn avx512<R>(body: impl FnOnce(bool) -> R) -> R {
            body(true)
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(body: impl FnOnce(bool) -> R) -> R {
            body(true)
        }
        if is_x86_feature_detected!("avx512vl") {
            // SAFETY: the processor has VL, which only comes with F.
            return unsafe { avx512(body) };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: just checked.
            return unsafe { avx2(body) };
        }
    }
    body(cfg!(target_arch = "aarch64"))
}

#[inline(always)]
pub(crate) fn total<T: Scalar>(mut sums: [T; LANES]) -> T {
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            let other = sums[lane + width];
            sums[lane] += other;
        }
    }
    sums[0]
}

/// The sum of `conj(first) * second`.
#[inline(always)]
pub(crate) fn dot<T: Scalar>(first: &[T], second: &[T]) -> T {
    let ((firsts, first_rest), (seconds, second_rest)) =
        (first.as_chunks::<LANES>(), second[..first.len()].as_chunks::<LANES>());
    let mut sum = T::zero();
    if !firsts.is_empty() {
        let mut sums = [T::zero(); LANES];
        for (first, second) in firsts.iter().zip(seconds) {
            for lane in 0..LANES {
                sums[lane] += first[lane].conjugate() * second[lane];
            }
        }
        sum = total(sums);
    }
    first_rest.iter().zip(second_rest).fold(sum, |sum, (first, &second)| sum + first.conjugate() * second)
}

/// `target += factor * source`.
#[inline(always)]
pub(crate) fn add_multiple<T: Scalar>(target: &mut [T], factor: T, source: &[T]) {
    target.iter_mut().zip(source).for_each(|(target, &source)| *target += factor * source);
}

/// The Euclidean norm, without overflow or underflow on the way.
#[inline(always)]
pub(crate) fn norm<T: Scalar>(values: &[T]) -> f64 {
    #[cold]
    fn scaled<T: Scalar>(parts: &[T]) -> f64 {
        let factor = normaliser::<f64>(parts.iter().fold(0.0, |most, part| part.size().max(most)));
        parts.iter().map(|part| (part.re() * factor).powi(2)).sum::<f64>().sqrt() / factor
    }
    let parts: &[T::Part] = bytemuck::cast_slice(values);
    let square = dot(parts, parts).re();
    if (T::TINY / (T::EPSILON * T::EPSILON)..1.0 / T::TINY).contains(&square) {
        square.sqrt()
    } else if parts.is_empty() {
        0.0
    } else {
        scaled(parts)
    }
}
