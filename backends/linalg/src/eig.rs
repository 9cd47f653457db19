//! Eigenvalues and eigenvectors of a general matrix, from its Schur form, always in double precision.
//!
//! `faer`'s routine does not balance the matrix, and does not say when its iteration fails.

use std::ops::Range;

use faer::Accum;
use ferrule_threads::Team;
use num_complex::Complex64;

use crate::cancel::poll;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::product::multiply_in_tiles;
use crate::scalar::{Scalar, normaliser, scale};
use crate::schur::{isolate, schur};
use crate::simd::norm;

pub(crate) struct Eigensystem {
    pub values: Vec<Complex64>,
    /// The left and the right vectors, where asked for.
    pub vectors: [Option<Matrix<Complex64>>; 2],
}

/// LAPACK's `geev`. Vectors have norm 1 and a real largest element; of a conjugate pair of eigenvalues, the one
/// with the positive imaginary part is first.
pub(crate) fn eig<T: Scalar>(
    mut matrix: Matrix<T>,
    [wants_left, wants_right]: [bool; 2],
    epsilon: f64,
    team: Team,
) -> Result<Eigensystem> {
    let order = matrix.rows;
    let factor = matrix.make_safe()?;
    let (active, origins) = isolate(&mut matrix)?;
    let scales = balance(&mut matrix, active)?;
    let basis = schur(&mut matrix, wants_left || wants_right, epsilon, team)?;
    let values = eigenvalues(&matrix);
    let vectors = |is_left: bool| -> Result<_> {
        // The adjoint, read backwards, is in Schur form too, and its right vectors are our left ones.
        let at = |index: usize| if is_left { order - 1 - index } else { index };
        let mirrored = is_left
            .then(|| {
                Matrix::from_fn(order, order, team, |row, column| matrix[(at(column), at(row))].conjugate())
            })
            .transpose()?;
        let solutions = back_substitute(mirrored.as_ref().unwrap_or(&matrix))?;
        let mut unbalanced = Matrix::<Complex64>::zeros(order, order)?;
        for (column, row) in (0..order).flat_map(|column| (0..order).map(move |row| (column, row))) {
            let scale = if is_left { 1.0 / scales[row] } else { scales[row] };
            unbalanced[(origins[row], column)] = basis[(row, at(column))].cast::<Complex64>() * scale;
        }
        let mut vectors = Matrix::zeros(order, order)?;
        multiply_in_tiles(
            vectors.view_mut(),
            Accum::Replace,
            1.0,
            (unbalanced.view(), false),
            (solutions.view(), false),
            team,
        )?;
        if is_left {
            (0..order / 2).for_each(|column| vectors.swap_columns(column, at(column)));
        }
        for (column, value) in values.iter().enumerate() {
            if !T::IS_COMPLEX && value.im < 0.0 {
                let [first, second] = vectors.columns_mut(column - 1);
                second.iter_mut().zip(first).for_each(|(second, first)| *second = first.conj());
            } else {
                normalise(vectors.column_mut(column), !T::IS_COMPLEX);
            }
        }
        Ok(vectors)
    };
    let vectors =
        [wants_left.then(|| vectors(true)).transpose()?, wants_right.then(|| vectors(false)).transpose()?];
    Ok(Eigensystem { values: values.iter().map(|value| value * factor).collect(), vectors })
}

/// LAPACK's `gees`: the Schur form in place, and its basis if asked (otherwise a matrix with no rows).
pub(crate) fn schur_form<T: Scalar>(
    matrix: &mut Matrix<T>,
    wants_basis: bool,
    epsilon: f64,
    team: Team,
) -> Result<Matrix<T>> {
    let factor = matrix.make_safe()?;
    let (_, origins) = isolate(matrix)?;
    let basis = schur(matrix, wants_basis, epsilon, team)?;
    scale(matrix.data(), factor);
    let mut rows = vec![0; origins.len()];
    origins.iter().enumerate().for_each(|(row, &origin)| rows[origin] = row);
    Matrix::from_fn(basis.rows, basis.columns, team, |row, column| basis[(rows[row], column)])
}

/// Scales rows and columns by powers of two until their norms are alike (Parlett and Reinsch).
fn balance<T: Scalar>(matrix: &mut Matrix<T>, active: Range<usize>) -> Result<Vec<f64>> {
    const LIMIT: f64 = 1e100;
    let mut scales = vec![1.0; matrix.rows];
    let mut row = Vec::new();
    // Each change lowers the norm by a fixed share of a row's, and the scales are bounded, so this ends.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for index in active.clone() {
            poll(matrix.rows)?;
            row.clear();
            row.extend(active.clone().map(|column| matrix[(index, column)]));
            let (column_norm, row_norm) = (norm(&matrix.column(index)[active.clone()]), norm(&row));
            if column_norm == 0.0 || row_norm == 0.0 {
                continue;
            }
            let mut factor = 1.0;
            while column_norm * factor < 0.5 * row_norm / factor && scales[index] * factor < LIMIT {
                factor *= 2.0;
            }
            while 0.5 * column_norm * factor >= row_norm / factor && scales[index] * factor > 1.0 / LIMIT {
                factor *= 0.5;
            }
            if column_norm * factor + row_norm / factor < 0.95 * (column_norm + row_norm) {
                scales[index] *= factor;
                scale(matrix.column_mut(index), factor);
                (0..matrix.columns).for_each(|column| matrix[(index, column)] *= T::of(1.0 / factor));
                has_changed = true;
            }
        }
    }
    Ok(scales)
}

/// Whether a 2 × 2 block ends in this row.
fn ends_pair<T: Scalar>(form: &Matrix<T>, row: usize) -> bool {
    (1..form.rows).contains(&row) && form[(row, row - 1)] != T::zero()
}

fn eigenvalues<T: Scalar>(form: &Matrix<T>) -> Vec<Complex64> {
    let imaginary = |row: usize| form[(row, row - 1)].size().sqrt() * form[(row - 1, row)].size().sqrt();
    let value = |row: usize| match form[(row, row)].cast::<Complex64>() {
        value if ends_pair(form, row) => Complex64::new(value.re, -imaginary(row)),
        value if ends_pair(form, row + 1) => Complex64::new(value.re, imaginary(row + 1)),
        value => value,
    };
    (0..form.rows).map(value).collect()
}

/// The right eigenvectors of a Schur form.
fn back_substitute<T: Scalar>(form: &Matrix<T>) -> Result<Matrix<Complex64>> {
    let at = |row: usize, column: usize| form[(row, column)].cast::<Complex64>();
    let mut vectors = Matrix::<Complex64>::zeros(form.rows, form.rows)?;
    for (index, value) in eigenvalues(form).into_iter().enumerate() {
        if ends_pair(form, index) {
            let [first, second] = vectors.columns_mut(index - 1);
            second.iter_mut().zip(first).for_each(|(second, first)| *second = first.conj());
            continue;
        }
        poll(form.rows)?;
        let vector = vectors.column_mut(index);
        let mut solved = index..index + 1;
        vector[index] = Complex64::ONE;
        if ends_pair(form, index + 1) {
            let (above, below) = (at(index, index + 1).re, at(index + 1, index).re);
            let (real, imaginary) =
                if above.abs() >= below.abs() { (1.0, value.im / above) } else { (-value.im / below, 1.0) };
            (vector[index], vector[index + 1]) = (real.into(), Complex64::new(0.0, imaginary));
            solved.end += 1;
        }
        // A repeated eigenvalue is moved a little, rather than divided by zero.
        let least = (T::EPSILON * value.size()).max(1e-150);
        let nonzero = |pivot: Complex64| if pivot.size() < least { least.into() } else { pivot };
        while solved.start > 0 {
            let most = vector[solved.clone()].iter().fold(0.0, |most, element| element.size().max(most));
            if most > 1e8 {
                scale(vector, normaliser::<f64>(most));
            }
            let (rest, known) = vector.split_at_mut(solved.start);
            for (column, &weight) in solved.clone().zip(&*known) {
                let product = |element: T| {
                    if T::IS_COMPLEX { weight * element.cast::<Complex64>() } else { weight * element.re() }
                };
                rest.iter_mut()
                    .zip(form.column(column))
                    .for_each(|(rest, &element)| *rest -= product(element));
            }
            let row = solved.start - 1;
            if ends_pair(form, row) {
                let mut equations = [
                    [at(row - 1, row - 1) - value, at(row - 1, row), rest[row - 1]],
                    [at(row, row - 1), at(row, row) - value, rest[row]],
                ];
                if equations[0][0].size() < equations[1][0].size() {
                    equations.swap(0, 1);
                }
                let [first, second] = equations;
                let multiplier = second[0].over(nonzero(first[0]));
                rest[row] =
                    (second[2] - multiplier * first[2]).over(nonzero(second[1] - multiplier * first[1]));
                rest[row - 1] = (first[2] - first[1] * rest[row]).over(nonzero(first[0]));
                solved = row - 1..row + 1;
            } else {
                rest[row] = rest[row].over(nonzero(at(row, row) - value));
                solved = row..row + 1;
            }
        }
        scale(vector, 1.0 / norm(vector));
    }
    Ok(vectors)
}

/// For a real matrix the largest element keeps the sign of its real part; otherwise it becomes positive.
fn normalise(vector: &mut [Complex64], keeps_sign: bool) {
    scale(vector, 1.0 / norm(vector));
    let largest = (0..vector.len())
        .fold(0, |best, index| if vector[index].norm_sqr() > vector[best].norm_sqr() { index } else { best });
    let sign = if keeps_sign && vector[largest].re < 0.0 { -1.0 } else { 1.0 };
    let phase = vector[largest].conj() / (sign * vector[largest].magnitude());
    vector.iter_mut().for_each(|element| *element *= phase);
    vector[largest].im = 0.0;
}
