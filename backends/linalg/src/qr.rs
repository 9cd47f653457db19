//! QR factorisations, with and without column pivoting.
//!
//! JAX hands LAPACK's reflectors to programs. `faer`'s differ, and it skips columns that it finds dependent.

use ferrule_memory::Buffer;
use ferrule_threads::Team;

use crate::error::Result;
use crate::householder::{PANEL, Reflectors, long_reflector, reflect_columns};
use crate::matrix::Matrix;
use crate::scalar::Scalar;
use crate::simd::norm;

/// Clears column `index` below the diagonal, updates the columns up to `end`, and returns `tau`.
fn eliminate<T: Scalar>(matrix: &mut Matrix<T>, index: usize, end: usize, team: Team) -> Result<T> {
    let (column, rest) = matrix.split(index, index, end);
    let tau = long_reflector(column);
    reflect_columns(&column[1..], tau.conjugate(), rest, team)?;
    Ok(tau)
}

/// LAPACK's `geqrf`: leaves R and the reflectors in `matrix`.
pub(crate) fn factor<T: Scalar>(matrix: &mut Matrix<T>, taus: &mut [T], team: Team) -> Result<()> {
    let columns = matrix.columns;
    for first in (0..taus.len()).step_by(PANEL) {
        let last = taus.len().min(first + PANEL);
        let is_blocked = columns - last >= PANEL / 2 && matrix.rows - first >= 2 * PANEL;
        for index in first..last {
            taus[index] = eliminate(matrix, index, if is_blocked { last } else { columns }, team)?;
        }
        if is_blocked {
            let panel = Reflectors { vectors: matrix, taus, shift: 0, team }.panel(first..last)?;
            panel.apply(matrix.block(first, last..columns), true, team)?;
        }
    }
    Ok(())
}

/// LAPACK's `geqp3`. Columns with a nonzero mark go first; `order` gets the columns' numbers, from 1.
pub(crate) fn factor_pivoted<T: Scalar>(
    matrix: &mut Matrix<T>,
    marks: &[i32],
    order: &mut [i32],
    taus: &mut [T],
    team: Team,
) -> Result<()> {
    let columns = matrix.columns;
    order.iter_mut().zip(1..).for_each(|(entry, number)| *entry = number);
    let mut fixed = 0;
    for column in (0..columns).filter(|&column| marks[column] != 0) {
        matrix.swap_columns(fixed, column);
        order.swap(fixed, column);
        fixed += 1;
    }
    // The norm of what is left of each column, and what it was when last computed in full.
    let mut norms = Buffer::collect((0..columns).map(|column| [norm(matrix.column(column)); 2]))?;
    for index in 0..taus.len() {
        if index >= fixed {
            let pivot = (index..columns)
                .fold(index, |best, column| if norms[column][0] > norms[best][0] { column } else { best });
            matrix.swap_columns(index, pivot);
            order.swap(index, pivot);
            norms.swap(index, pivot);
        }
        taus[index] = eliminate(matrix, index, columns, team)?;
        for column in index + 1..columns {
            let [current, exact] = norms[column];
            if current != 0.0 {
                // Cancellation ruins a norm that has shrunk much (Drmač and Bujanović).
                let share = (1.0 - (matrix[(index, column)].magnitude() / current).powi(2)).max(0.0);
                norms[column] = if share * (current / exact).powi(2) <= (T::EPSILON / 2.0).sqrt() {
                    [norm(&matrix.column(column)[index + 1..]); 2]
                } else {
                    [current * share.sqrt(), exact]
                };
            }
        }
    }
    Ok(())
}
