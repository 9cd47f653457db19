//! Copies between row-major and column-major matrices, a square of vectors at a time.

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};
use ferrule_threads::Team;

use crate::error::Result;
use crate::share::{lines_per_task, strips};

/// So few are copied one by one sooner than a faster way is chosen.
const FEW_ELEMENTS: usize = 48;

/// [`copy`] in strips across the longer side.
#[inline(always)]
pub(crate) fn copy_shared<T: bytemuck::Pod + Send + Sync>(
    from: MatRef<'_, T>,
    to: MatMut<'_, T>,
    team: Team,
) -> Result<()> {
    let (long, short) = (to.nrows().max(to.ncols()), to.nrows().min(to.ncols()));
    let width = lines_per_task(team, long, short);
    if width >= long {
        copy(from, to);
        return Ok(());
    }
    let (from, to) = if to.ncols() == long { (from, to) } else { (from.transpose(), to.transpose_mut()) };
    // Whole cache lines of the smallest elements.
    copy_strips(from, to, width.next_multiple_of(16), team)
}

#[inline(never)]
fn copy_strips<T: bytemuck::Pod + Send + Sync>(
    from: MatRef<'_, T>,
    to: MatMut<'_, T>,
    width: usize,
    team: Team,
) -> Result<()> {
    team.try_for_each(strips(to, width), &|(first, strip)| {
        copy(from.subcols(first, strip.ncols()), strip);
        Ok(())
    })
}

/// Copies a matrix into another of the same shape, whatever their layouts.
pub(crate) fn copy<T: bytemuck::Pod>(mut from: MatRef<'_, T>, mut to: MatMut<'_, T>) {
    assert!(from.shape() == to.shape());
    if to.row_stride() != 1 || (to.nrows() == 1 && to.col_stride() == 1) {
        (from, to) = (from.transpose(), to.transpose_mut());
    }
    let (rows, columns) = from.shape();
    if rows * columns <= FEW_ELEMENTS {
        return (0..columns)
            .for_each(|column| (0..rows).for_each(|row| to[(row, column)] = from[(row, column)]));
    }
    let [done_rows, done_columns] = squares(from, to.rb_mut());
    for column in (if done_rows == rows { done_columns } else { 0 })..columns {
        let first = if column < done_columns { done_rows } else { 0 };
        let (from, mut to) = (from.col(column).get(first..), to.rb_mut().col_mut(column).get_mut(first..));
        match (from.try_as_col_major(), to.rb_mut().try_as_col_major_mut()) {
            (Some(from), Some(to)) => to.as_slice_mut().copy_from_slice(from.as_slice()),
            _ => to.iter_mut().zip(from.iter()).for_each(|(to, from)| *to = *from),
        }
    }
}

/// Copies the whole squares of a row-major matrix into a column-major one. Returns the rows and columns done.
#[allow(unsafe_code)]
fn squares<T: bytemuck::Pod>(from: MatRef<'_, T>, to: MatMut<'_, T>) -> [usize; 2] {
    #[cfg(target_arch = "x86_64")]
    if from.col_stride() == 1
        && from.row_stride() != 1
        && to.row_stride() == 1
        && ferrule_isa::Isa::Avx2.is_available()
    {
        // SAFETY: the processor has AVX, and the layouts and shapes were checked.
        return unsafe { x86::squares(from, to) };
    }
    _ = (from, to);
    [0, 0]
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86 {
    use std::arch::x86_64::*;

    use faer::{MatMut, MatRef};

    /// A strip is prefetched if it is at most this many cache lines wide, and its rows are so far apart.
    const NARROW: usize = 4;
    const FAR_BYTES: usize = 2 << 10;
    /// So many rows hide the latency of memory. More would evict each other if they lie a power of two apart.
    const AHEAD: usize = 32;

    /// # Safety
    /// `from` must be row-major and `to` column-major, of one shape, with elements of 4, 8 or 16 bytes.
    #[target_feature(enable = "avx")]
    pub unsafe fn squares<T>(from: MatRef<'_, T>, to: MatMut<'_, T>) -> [usize; 2] {
        let (side, half) = (32 / size_of::<T>(), 16 / size_of::<T>());
        let [rows, columns] = [from.nrows(), from.ncols()].map(|count| count / side * side);
        let (source, source_step) = (from.as_ptr(), from.row_stride());
        let (target, target_step) = (to.as_ptr_mut(), to.col_stride());
        // A square of whole cache lines at a time, since lines a power of two apart soon evict each other.
        let line = 2 * side;
        let (bands, across) = (rows.div_ceil(line), columns.div_ceil(line));
        let (mut band, mut left) = (0, 0);
        let is_far = |step: isize| step.unsigned_abs() * size_of::<T>() >= FAR_BYTES;
        let (is_tall, is_flat) =
            (across <= NARROW && is_far(source_step), bands <= NARROW && is_far(target_step));
        for _ in 0..bands * across {
            // The processor does not foresee short pieces that lie far apart.
            let prefetch = |start: *const T, step: isize, first: usize, offset: usize| {
                for at in first + AHEAD..first + AHEAD + line {
                    _mm_prefetch::<_MM_HINT_T1>(
                        start.wrapping_offset(at as isize * step).wrapping_add(offset).cast(),
                    );
                }
            };
            if is_tall && band + AHEAD < rows {
                prefetch(source, source_step, band, left);
            }
            if is_flat && left + AHEAD < columns {
                prefetch(target, target_step, left, band);
            }
            for column in (left..columns.min(left + line)).step_by(half) {
                for row in (band..rows.min(band + line)).step_by(side) {
                    let read = |index: usize| {
                        let at = |row: usize| {
                            source.wrapping_offset(row as isize * source_step).wrapping_add(column)
                        };
                        // SAFETY: `side` rows from `row` on, and `half` columns from `column` on, are in the matrix.
                        unsafe { _mm256_loadu2_m128(at(row + half + index).cast(), at(row + index).cast()) }
                    };
                    let write = |index: usize, vector| {
                        let at =
                            target.wrapping_offset((column + index) as isize * target_step).wrapping_add(row);
                        // SAFETY: as above.
                        unsafe { _mm256_storeu_ps(at.cast(), vector) }
                    };
                    let write_pairs = |index: usize, first, second| {
                        write(index, _mm256_shuffle_ps::<0x44>(first, second));
                        write(index + 1, _mm256_shuffle_ps::<0xee>(first, second));
                    };
                    match half {
                        1 => write(0, read(0)),
                        2 => write_pairs(0, read(0), read(1)),
                        _ => {
                            let (a, b, c, d) = (read(0), read(1), read(2), read(3));
                            write_pairs(0, _mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                            write_pairs(2, _mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                        }
                    }
                }
            }
            // The shorter side is the inner loop, which keeps to few pages.
            if bands < across {
                (band, left) = if band + line < rows { (band + line, left) } else { (0, left + line) };
            } else {
                (band, left) = if left + line < columns { (band, left + line) } else { (band + line, 0) };
            }
        }
        [rows, columns]
    }
}
