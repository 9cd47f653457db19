//! LU factorisation with row pivoting, in place on a row-major array.
//!
//! As in LAPACK, a zero pivot is no error: its column is left as it is, so that a determinant comes out as zero.
//! `faer`'s own factorisation divides by it.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef};
use ferrule_threads::Team;

use crate::cancel::poll;
use crate::copy::copy_shared;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::product::multiply_in_tiles;
use crate::scalar::{Scalar, divide};
use crate::simd::{LANES, add_multiple, widest};
use crate::triangular::Triangle;

/// The widest panel that is eliminated one column at a time.
pub(crate) const PANEL: usize = 16;

/// `pivots[k]` is the row, from 0, that was swapped with row `k`.
pub(crate) fn factor<T: Scalar>(
    matrix: &mut [T],
    rows: usize,
    columns: usize,
    pivots: &mut [i32],
    team: Team,
) -> Result<()> {
    if rows.max(columns) <= PANEL {
        factor_small(matrix, columns, pivots);
        return Ok(());
    }
    let count = pivots.len();
    factor_columns(
        matrix,
        rows,
        columns,
        0..count,
        pivots,
        &mut Matrix::zeros(rows, PANEL.min(count))?,
        team,
    )?;
    if columns > count {
        update(matrix, rows, columns, 0..count, columns, team)?;
    }
    Ok(())
}

/// The first of the largest elements.
#[inline(always)]
fn largest<'a, T: Scalar>(elements: impl Iterator<Item = &'a T>) -> usize {
    let mut best = (0, -1.0);
    for (index, element) in elements.enumerate() {
        if element.size() > best.1 {
            best = (index, element.size());
        }
    }
    best.0
}

/// [`largest`] in two passes, of which the first is vectorised and the second has no chain of comparisons.
#[inline(always)]
fn largest_of_many<T: Scalar>(elements: &[T]) -> usize {
    let (chunks, rest) = elements.as_chunks::<LANES>();
    let larger = |most: f64, size: f64| if size > most { size } else { most };
    let mut lanes = [0.0; LANES];
    for chunk in chunks {
        (0..LANES).for_each(|lane| lanes[lane] = larger(lanes[lane], chunk[lane].size()));
    }
    let most = rest.iter().map(|element| element.size()).chain(lanes).fold(0.0, larger);
    let holds_most =
        |chunk: &&[T; LANES]| chunk.iter().fold(false, |any, element| any | (element.size() == most));
    let first = LANES * chunks.iter().take_while(|chunk| !holds_most(chunk)).count();
    elements[first..].iter().position(|element| element.size() == most).map_or(0, |index| first + index)
}

#[inline(always)]
fn swap_rows<T>(matrix: &mut [T], columns: usize, first: usize, later: usize) {
    if first != later {
        let (before, after) = matrix.split_at_mut(later * columns);
        before[first * columns..][..columns].swap_with_slice(&mut after[..columns]);
    }
}

/// Rounds a multiplier as one division does, so that equal rows cancel exactly.
fn factor_small<T: Scalar>(matrix: &mut [T], columns: usize, pivots: &mut [i32]) {
    for (index, entry) in pivots.iter_mut().enumerate() {
        let pivot = index + largest(matrix[index * columns + index..].iter().step_by(columns));
        *entry = pivot as i32;
        swap_rows(matrix, columns, index, pivot);
        let (own, mut below) = matrix[index * columns..].split_at_mut(columns);
        while let Some(row) = below.split_off_mut(..columns) {
            if own[index] != T::zero() {
                row[index] = row[index].over(own[index]);
            }
            let multiplier = row[index];
            add_multiple(&mut row[index + 1..], -multiplier, &own[index + 1..]);
        }
    }
}

/// Halves the range, so that nearly all the work is in products (Toledo).
fn factor_columns<T: Scalar>(
    matrix: &mut [T],
    rows: usize,
    columns: usize,
    range: Range<usize>,
    pivots: &mut [i32],
    panel: &mut Matrix<T>,
    team: Team,
) -> Result<()> {
    let (first, width) = (range.start, range.len());
    if width > PANEL {
        let middle = first + (width / 2).next_multiple_of(PANEL);
        factor_columns(matrix, rows, columns, first..middle, pivots, panel, team)?;
        update(matrix, rows, columns, first..middle, range.end, team)?;
        return factor_columns(matrix, rows, columns, middle..range.end, pivots, panel, team);
    }
    poll(rows)?;
    let whole = MatRef::from_row_major_slice(matrix, rows, columns);
    copy_shared(whole.get(first.., range.clone()), panel.view_mut().get_mut(first.., ..width), team)?;
    widest(
        #[inline(always)]
        |_| {
            for (column, index) in range.clone().enumerate() {
                let pivot = index + largest_of_many(&panel.column(column)[index..]);
                pivots[index] = pivot as i32;
                swap_rows(matrix, columns, index, pivot);
                panel.swap_rows(index, pivot);
                let (own, mut rest) = panel.split(column, index, width);
                let (diagonal, multipliers) = own.split_at_mut(1);
                if diagonal[0] != T::zero() {
                    divide(multipliers.iter_mut(), diagonal[0]);
                }
                for later in 0..rest.columns {
                    let (top, below) = rest.column(later).split_at_mut(1);
                    add_multiple(below, -top[0], multipliers);
                }
            }
        },
    );
    let whole = MatMut::from_row_major_slice_mut(matrix, rows, columns);
    copy_shared(panel.view().get(first.., ..width), whole.get_mut(first.., range), team)
}

/// Carries the elimination of the columns `done` over to those after them, up to `end`.
fn update<T: Scalar>(
    matrix: &mut [T],
    rows: usize,
    columns: usize,
    done: Range<usize>,
    end: usize,
    team: Team,
) -> Result<()> {
    let part = MatMut::from_row_major_slice_mut(matrix, rows, columns).get_mut(done.start.., done.start..end);
    let (triangle, mut right, below, rest) = part.split_at_mut(done.len(), done.len());
    let triangle = Triangle { matrix: triangle.rb(), lower: true, unit_diagonal: true, conjugate: false };
    triangle.solve(right.rb_mut(), team)?;
    multiply_in_tiles(rest, Accum::Add, -1.0, (below.rb(), false), (right.rb(), false), team)
}

/// The order of the rows after the swaps. A pivot that is out of range swaps nothing.
pub(crate) fn permutation(pivots: &[i32], order: &mut [i32]) {
    order.iter_mut().zip(0..).for_each(|(entry, row)| *entry = row);
    for (index, &pivot) in pivots.iter().enumerate() {
        if index.max(pivot as usize) < order.len() {
            order.swap(index, pivot as usize);
        }
    }
}
