//! The most working space that a decomposition holds at once, from its shapes.
//!
//! Each formula follows its method's allocations, and `tests/workspace.rs` holds it to what they really are. Vectors
//! as long as the side of a square matrix are left out, here and from the allocations that can fail: they are far
//! smaller than the room that `ferrule-memory` leaves free. Sizes are floats so that no shape overflows them.

use num_complex::Complex64;

use crate::householder::{PANEL, is_worth_panels};
use crate::matrix::Matrix;
use crate::product::LONGEST_SUM;
use crate::rotations::MOST_SWEEPS;
use crate::scalar::Scalar;
use crate::{Operation, eigh, lu, sparse, svd, triangular};

/// The bytes for one entry of a batch.
pub(crate) fn entry_bytes<T: Scalar>(operation: &Operation) -> f64 {
    match *operation {
        Operation::Cholesky { order, .. } if order > triangular::SMALL => matrix::<T>(order, order),
        Operation::Lu { rows, columns } if rows.max(columns) > lu::PANEL => {
            matrix::<T>(rows, lu::PANEL.min(rows).min(columns))
        }
        Operation::Cholesky { .. }
        | Operation::Lu { .. }
        | Operation::CholeskyUpdate { .. }
        | Operation::TriangularSolve(_)
        | Operation::PivotsToPermutation { .. } => 0.0,
        Operation::Qr { rows, columns } => {
            matrix::<T>(rows, columns) + panels::<T>(rows.min(columns), rows, columns)
        }
        Operation::PivotedQr { rows, columns } => matrix::<T>(rows, columns) + vector::<[f64; 2]>(columns),
        Operation::HouseholderProduct { rows, columns, reflectors } => {
            2.0 * matrix::<T>(rows, columns) + panels::<T>(reflectors, rows, columns)
        }
        Operation::ApplyReflectors { rows, columns, reflectors, width, .. } => {
            matrix::<T>(rows, columns) + matrix::<T>(rows, width) + panels::<T>(reflectors, rows, width)
        }
        Operation::Eigh { order, .. } => {
            let square = matrix::<T>(order, order);
            let basis = square + panels::<T>(order, order, order);
            square
                + match eigh::is_divided::<T>(order) {
                    true => {
                        let stack = eigh::stack_needs(order).unaligned_bytes_required() as f64;
                        matrix::<f64>(order, order) + basis.max(stack)
                    }
                    false => basis + rotations::<T>(order),
                }
        }
        Operation::Eig { order, left, right } => {
            let (wide, complex) = (matrix::<T::Wide>(order, order), matrix::<Complex64>(order, order));
            let vectors = match (left, right) {
                (false, false) => return wide,
                (false, true) => 3.0 * complex,
                (true, false) => 3.0 * complex + wide,
                (true, true) => 4.0 * complex,
            };
            2.0 * wide + vectors.max(panels::<T::Wide>(order, order, order))
        }
        Operation::Schur { order, vectors: true } => {
            let wide = matrix::<T::Wide>(order, order);
            2.0 * wide + wide.max(panels::<T::Wide>(order, order, order))
        }
        Operation::Schur { order, vectors: false } => matrix::<T::Wide>(order, order),
        Operation::Svd { rows, columns, vectors, full_matrices } => {
            let (long, short) = (rows.max(columns), rows.min(columns));
            singular_values::<T>(long, short, vectors.then_some(if full_matrices { long } else { short }))
        }
        Operation::Hessenberg { order } => matrix::<T>(order, order),
        Operation::Tridiagonal { order, .. } => matrix::<T>(order, order + eigh::part_count(order) - 1),
        Operation::TridiagonalSolve { order, .. } => vector::<[T; 3]>(order),
        Operation::SparseSolve { order, entries } => sparse::workspace_bytes::<T>(order, entries) as f64,
        Operation::Fft { .. } => unreachable!("a transform states its own"),
    }
}

/// `width` is that of the longer basis, if there are bases.
fn singular_values<T: Scalar>(long: usize, short: usize, width: Option<usize>) -> f64 {
    let square = matrix::<T>(short, short);
    let decompose = |rows: usize, width: Option<usize>| {
        let Some(width) = width else { return vector::<T>(rows) + square };
        let rest = if svd::is_divided::<T>(short) {
            let stack = svd::stack_needs::<T>(rows, short, width).unaligned_bytes_required() as f64;
            matrix::<T>(rows, short) + stack
        } else {
            vector::<T>(rows) + square + panels::<T>(short, rows, width).max(2.0 * rotations::<T>(short))
        };
        matrix::<T>(rows, width) + square + rest
    };
    let rest = if svd::starts_with_qr(long, short) {
        let bases = |width| 2.0 * square + matrix::<T>(long, width) + panels::<T>(short, long, width);
        let inner = square + decompose(short, width.and(Some(short)));
        inner.max(width.map_or(panels::<T>(short, long, short), bases))
    } else {
        decompose(long, width)
    };
    matrix::<T>(long, short) + rest
}

fn vector<T>(count: usize) -> f64 {
    count as f64 * size_of::<T>() as f64
}

fn matrix<T: Scalar>(rows: usize, columns: usize) -> f64 {
    vector::<T>(Matrix::<T>::stride(rows)) * columns as f64
}

/// For applying `count` reflectors to a matrix.
fn panels<T: Scalar>(count: usize, rows: usize, columns: usize) -> f64 {
    if !is_worth_panels(count, rows, columns) {
        return 0.0;
    }
    // Threads may make all parts of a long sum at once.
    let parts = rows.div_ceil(LONGEST_SUM).next_power_of_two();
    matrix::<T>(rows, PANEL.min(count)) + (1 + parts) as f64 * matrix::<T>(PANEL, columns)
}

fn rotations<T: Scalar>(order: usize) -> f64 {
    vector::<[T::Part; 2]>(MOST_SWEEPS * order)
}
