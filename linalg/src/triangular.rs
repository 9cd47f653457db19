//! Cholesky factors and triangular systems, on row-major arrays.
//!
//! Small ones are plain loops that allocate nothing, because filters and samplers call them at every step.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::triangular_solve as solvers;
use faer::{MatMut, MatRef, Par};

use crate::TriangularSolve;
use crate::matrix::{Matrix, conjugation, for_each_index};
use crate::scalar::{Scalar, divide};
use crate::simd::add_multiple;

const SMALL: usize = 12;

/// Reads one triangle of `matrix`, and writes zeros in the other. Returns `None` unless it is positive definite.
pub(crate) fn cholesky<T: Scalar>(matrix: &[T], order: usize, lower: bool, factor: &mut [T]) -> Option<()> {
    // The transpose of an upper factor is the lower factor of the transpose.
    let at = |row: usize, column: usize| if lower { row * order + column } else { column * order + row };
    if order <= SMALL {
        for column in 0..order {
            let remainder = |factor: &[T], row: usize| {
                let products =
                    (0..column).map(|index| factor[at(row, index)] * factor[at(column, index)].conjugate());
                products.fold(matrix[at(row, column)], |rest, product| rest - product)
            };
            let square = T::Part::of(remainder(factor, column).re());
            let diagonal =
                Some(square).filter(|square| square.re() > 0.0).map(rustfft::num_traits::Float::sqrt)?;
            let inverse = T::Part::of(1.0) / diagonal;
            factor[at(column, column)] = diagonal.cast();
            for row in column + 1..order {
                factor[at(row, column)] = remainder(factor, row).times(inverse);
                factor[at(column, row)] = T::zero();
            }
        }
        return Some(());
    }
    let mut work =
        Matrix::from_fn(
            order,
            order,
            |row, column| if row >= column { matrix[at(row, column)] } else { T::zero() },
        );
    let mut scratch =
        MemBuffer::new(llt::cholesky_in_place_scratch::<T>(order, Par::Seq, Default::default()));
    let stack = MemStack::new(&mut scratch);
    llt::cholesky_in_place(work.view_mut(), Default::default(), Par::Seq, stack, Default::default()).ok()?;
    (0..order).for_each(|index| work[(index, index)] = T::of(work[(index, index)].re()));
    for_each_index(order, order, |row, column| {
        factor[at(row, column)] = if row >= column { work[(row, column)] } else { T::zero() };
    });
    Some(())
}

/// Replaces the right-hand sides in `sides` by the solution.
pub(crate) fn solve<T: Scalar>(problem: &TriangularSolve, matrix: &[T], sides: &mut [T]) {
    let &TriangularSolve { rows, columns, left_side, unit_diagonal, conjugate, .. } = problem;
    let order = if left_side { rows } else { columns };
    // `X A = B` is `Aᵀ Xᵀ = Bᵀ`.
    let is_transposed = problem.transpose == left_side;
    let lower = problem.lower != is_transposed;
    if order > SMALL || sides.len() > 4 * SMALL * SMALL {
        let (matrix, sides) = (
            MatRef::from_row_major_slice(matrix, order, order),
            MatMut::from_row_major_slice_mut(sides, rows, columns),
        );
        let matrix = if is_transposed { matrix.transpose() } else { matrix };
        return solve_views(
            matrix,
            lower,
            unit_diagonal,
            conjugate,
            if left_side { sides } else { sides.transpose_mut() },
        );
    }
    let (row_step, column_step) = if is_transposed { (1, order) } else { (order, 1) };
    let element =
        |row: usize, column: usize| matrix[row * row_step + column * column_step].conjugate_if(conjugate);
    let steps = || {
        (0..order).map(|step| if lower { (step, 0..step) } else { (order - 1 - step, order - step..order) })
    };
    if left_side && columns > 1 {
        for (row, known) in steps() {
            let (before, rest) = sides.split_at_mut(row * columns);
            let (own, after) = rest.split_at_mut(columns);
            let solved = if lower { before } else { after };
            known.enumerate().for_each(|(index, column)| {
                add_multiple(own, -element(row, column), &solved[index * columns..])
            });
            if !unit_diagonal {
                divide(own.iter_mut(), element(row, row));
            }
        }
    } else {
        for side in sides.chunks_exact_mut(order) {
            for (row, known) in steps() {
                let rest = known.fold(side[row], |rest, column| rest - element(row, column) * side[column]);
                side[row] = if unit_diagonal { rest } else { rest.over(element(row, row)) };
            }
        }
    }
}

pub(crate) fn solve_views<T: Scalar>(
    matrix: MatRef<'_, T>,
    lower: bool,
    unit_diagonal: bool,
    conjugate: bool,
    sides: MatMut<'_, T>,
) {
    let solver = match (lower, unit_diagonal) {
        (true, true) => solvers::solve_unit_lower_triangular_in_place_with_conj,
        (true, false) => solvers::solve_lower_triangular_in_place_with_conj,
        (false, true) => solvers::solve_unit_upper_triangular_in_place_with_conj,
        (false, false) => solvers::solve_upper_triangular_in_place_with_conj,
    };
    solver(matrix, conjugation(conjugate), sides, Par::Seq);
}

/// Turns the upper factor of `A` into that of `A + w wᴴ`, by rotating `w` into it.
pub(crate) fn cholesky_update<T: Scalar>(factor: &mut [T], vector: &[T]) {
    let mut vector: Vec<T> = vector.iter().map(|element| element.conjugate()).collect();
    for (index, row) in factor.chunks_exact_mut(vector.len()).enumerate() {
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
}
