//! Sparse systems. All are solved as real ones in double precision, so that one copy of the solver serves.

use faer::MatMut;
use faer::linalg::solvers::Solve;
use faer::sparse::linalg::LuError;
use faer::sparse::{SparseColMat, Triplet};

use crate::Error;
use crate::scalar::Scalar;

/// Solves a system in compressed sparse rows; repeated entries add up. A singular matrix gives NaN.
pub(crate) fn solve<T: Scalar>(
    values: &[T],
    columns: &[i32],
    row_starts: &[i32],
    side: &[T],
    solution: &mut [T],
) -> Result<(), Error> {
    let (order, parts) = (side.len(), 1 + usize::from(T::IS_COMPLEX));
    let mut entries = Vec::new();
    for (row, ends) in row_starts.windows(2).enumerate() {
        let range = ends[0] as usize..ends[1] as usize;
        let Some((values, columns)) = values.get(range.clone()).zip(columns.get(range)) else {
            let count = values.len();
            return Err(Error(format!(
                "row {row} of a sparse matrix runs from entry {} to {}, of {count}",
                ends[0], ends[1]
            )));
        };
        for (value, &column) in values.iter().zip(columns) {
            if column as usize >= order {
                return Err(Error(format!(
                    "row {row} of a sparse matrix of order {order} has an entry in column {column}"
                )));
            }
            let (row, column) = (row * parts, column as usize * parts);
            entries.push(Triplet::new(row, column, value.re()));
            if T::IS_COMPLEX {
                let others = [(0, 1, -value.im()), (1, 0, value.im()), (1, 1, value.re())];
                entries.extend(
                    others.map(|(down, right, value)| Triplet::new(row + down, column + right, value)),
                );
            }
        }
    }
    let mut unknowns: Vec<f64> =
        side.iter().flat_map(|value| [value.re(), value.im()].into_iter().take(parts)).collect();
    if solve_real(&entries, &mut unknowns)? {
        solution
            .iter_mut()
            .zip(unknowns.chunks(parts))
            .for_each(|(to, from)| *to = T::of_parts(from[0], from[parts - 1]));
    } else {
        solution.fill(T::not_a_number());
    }
    Ok(())
}

fn solve_real(entries: &[Triplet<usize, usize, f64>], unknowns: &mut [f64]) -> Result<bool, Error> {
    let order = unknowns.len();
    let failure = |cause: &dyn std::fmt::Debug| {
        Error(format!("cannot factorise a sparse matrix of order {order}: {cause:?}"))
    };
    if !entries.iter().all(|entry| entry.val.is_finite()) {
        return Ok(false);
    }
    let matrix =
        SparseColMat::try_new_from_triplets(order, order, entries).map_err(|error| failure(&error))?;
    match matrix.sp_lu() {
        Ok(factors) => factors.solve_in_place(MatMut::from_column_major_slice_mut(unknowns, order, 1)),
        Err(LuError::SymbolicSingular { .. }) => return Ok(false),
        Err(LuError::Generic(error)) => return Err(failure(&error)),
    }
    Ok(unknowns.iter().all(|unknown| unknown.is_finite()))
}
