//! Cholesky factors of row-major arrays, and their updates.

use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::matmul::triangular::{BlockStructure, matmul_with_conj};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};
use ferrule_threads::Team;

use crate::cancel::poll;
use crate::copy::copy;
use crate::error::{Result, Stop};
use crate::matrix::Matrix;
use crate::product::{multiply_in_tiles, prepare_thread, with_stack};
use crate::scalar::Scalar;
use crate::share::{lines_per_task, strips};
use crate::triangular::{SMALL, Triangle};

/// The largest block that `faer` factorises on one thread.
const BLOCK: usize = 128;

/// Reads one triangle of `matrix`, and writes zeros in the other. It must be positive definite.
pub(crate) fn factor<T: Scalar>(
    matrix: &[T],
    order: usize,
    lower: bool,
    factor: &mut [T],
    team: Team,
) -> Result<()> {
    // The transpose of an upper factor is the lower factor of the transpose.
    let at = |row: usize, column: usize| if lower { row * order + column } else { column * order + row };
    if order <= SMALL {
        for column in 0..order {
            let remainder = |factor: &[T], row: usize| {
                let mut rest = matrix[at(row, column)];
                for index in 0..column {
                    rest -= factor[at(row, index)] * factor[at(column, index)].conjugate();
                }
                rest
            };
            let square = T::Part::of(remainder(factor, column).re());
            let diagonal = Some(square)
                .filter(|square| square.re() > 0.0)
                .map(rustfft::num_traits::Float::sqrt)
                .ok_or(Stop::NoAnswer)?;
            let inverse = T::Part::of(1.0) / diagonal;
            factor[at(column, column)] = diagonal.cast();
            for row in column + 1..order {
                factor[at(row, column)] = remainder(factor, row).times(inverse);
                factor[at(column, row)] = T::zero();
            }
        }
        return Ok(());
    }
    let mut work = Matrix::zeros_shared(order, order, team)?;
    let source = MatRef::from_row_major_slice(matrix, order, order);
    copy_lower(if lower { source } else { source.transpose() }, work.view_mut(), team)?;
    factor_in_place(work.view_mut(), team)?;
    let target = MatMut::from_row_major_slice_mut(factor, order, order);
    copy_lower(work.view(), if lower { target } else { target.transpose_mut() }, team)?;
    let each = lines_per_task(team, order, order);
    team.try_for_each(factor.chunks_mut(each * order).enumerate(), &|(number, rows)| {
        for (index, row) in (number * each..).zip(rows.chunks_exact_mut(order)) {
            row[index] = T::of(row[index].re());
            row[if lower { index + 1..order } else { 0..index }].fill(T::zero());
        }
        Ok(())
    })
}

/// Copies the lower triangle, and some elements near it.
fn copy_lower<T: Scalar>(from: MatRef<'_, T>, to: MatMut<'_, T>, team: Team) -> Result<()> {
    let order = from.nrows();
    let team = if lines_per_task(team, order, order / 2) < order { team } else { Team::ALONE };
    team.try_for_each(strips(to, 64), &|(first, strip)| {
        copy(from.get(first.., first..first + strip.ncols()), strip.get_mut(first.., ..));
        Ok(())
    })
}

/// Halves the matrix, so that nearly all the work is in products that threads can share.
fn factor_in_place<T: Scalar>(matrix: MatMut<'_, T>, team: Team) -> Result<()> {
    let order = matrix.nrows();
    if order <= BLOCK {
        let needs = llt::cholesky_in_place_scratch::<T>(order, Par::Seq, Default::default());
        let outcome = with_stack(needs, |stack| {
            llt::cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default())
        })?;
        return outcome.map(drop).map_err(|_| Stop::NoAnswer);
    }
    let middle = (order / 2).next_multiple_of(32);
    let (mut first, _, mut below, mut rest) = matrix.split_at_mut(middle, middle);
    factor_in_place(first.rb_mut(), team)?;
    let triangle = Triangle { matrix: first.rb(), lower: true, unit_diagonal: false, conjugate: true };
    triangle.solve(below.rb_mut().transpose_mut(), team)?;
    team.try_for_each(strips(rest.rb_mut(), BLOCK), &|(column, strip)| {
        prepare_thread()?;
        let width = strip.ncols();
        let (diagonal, under) = strip.get_mut(column.., ..).split_at_row_mut(width);
        let (own, later) = below.rb().get(column.., ..).split_at_row(width);
        let (whole, half) = (BlockStructure::Rectangular, BlockStructure::TriangularLower);
        let (adjoint, minus) = (own.transpose(), T::of(-1.0));
        matmul_with_conj(
            diagonal,
            half,
            Accum::Add,
            own,
            whole,
            Conj::No,
            adjoint,
            whole,
            Conj::Yes,
            minus,
            Par::Seq,
        );
        multiply_in_tiles(under, Accum::Add, -1.0, (later, false), (adjoint, true), team)
    })?;
    factor_in_place(rest, team)
}

/// Turns the upper factor of `A` into that of `A + w wᴴ`, by rotating `w` into it.
pub(crate) fn update<T: Scalar>(factor: &mut [T], vector: &[T]) -> Result<()> {
    let mut vector: Vec<T> = vector.iter().map(|element| element.conjugate()).collect();
    for (index, row) in factor.chunks_exact_mut(vector.len()).enumerate() {
        poll(vector.len())?;
        if vector[index] != T::zero() {
            let length = T::of(row[index].magnitude().hypot(vector[index].magnitude()));
            let (cosine, sine) = (row[index].over(length), vector[index].over(length));
            for (upper, lower) in row[index..].iter_mut().zip(&mut vector[index..]) {
                (*upper, *lower) = (
                    cosine.conjugate() * *upper + sine.conjugate() * *lower,
                    cosine * *lower - sine * *upper,
                );
            }
        }
    }
    Ok(())
}
