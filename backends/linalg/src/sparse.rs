//! Sparse systems. All are solved as real ones in double precision, so that one copy of the solver serves.

use faer::MatMut;
use faer::linalg::solvers::Solve;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::solvers::{Lu, SymbolicLu};
use faer::sparse::{SparseColMat, Triplet};
use ferrule_memory::{Buffer, OutOfMemory, Reservation};

use crate::Error;
use crate::cancel::abandonable;
use crate::product::prepare_thread;
use crate::scalar::Scalar;

type Entry = Triplet<usize, usize, f64>;

/// Bounds on what `faer` takes to assemble and order a matrix, and to solve with its factors.
const BYTES_PER_ENTRY: usize = 48;
const BYTES_PER_UNKNOWN: usize = 256;
/// From this order on, factors that fill in completely take some tenths of a second.
const LONG_ORDER: usize = 3000;

/// The working space apart from the factors' fill-in, which depends on the data.
pub(crate) fn workspace_bytes<T: Scalar>(order: usize, entries: usize) -> usize {
    let parts = 1 + usize::from(T::IS_COMPLEX);
    entries * parts * parts * (size_of::<Entry>() + BYTES_PER_ENTRY) + order * parts * BYTES_PER_UNKNOWN
}

/// Solves a system in compressed sparse rows; repeated entries add up. A singular matrix gives NaN.
pub(crate) fn solve<T: Scalar>(
    values: &[T],
    columns: &[i32],
    row_starts: &[i32],
    side: &[T],
    solution: &mut [T],
) -> Result<(), Error> {
    let (order, parts) = (side.len(), 1 + usize::from(T::IS_COMPLEX));
    let mut entries = ferrule_memory::vec_with_capacity(values.len() * parts * parts)?;
    for (row, ends) in row_starts.windows(2).enumerate() {
        let range = ends[0] as usize..ends[1] as usize;
        let Some((values, columns)) = values.get(range.clone()).zip(columns.get(range)) else {
            let count = values.len();
            return Err(Error::Invalid(format!(
                "row {row} of a sparse matrix runs from entry {} to {}, of {count}",
                ends[0], ends[1]
            )));
        };
        for (value, &column) in values.iter().zip(columns) {
            if column as usize >= order {
                return Err(Error::Invalid(format!(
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
    let part = |index: usize| [side[index / parts].re(), side[index / parts].im()][index % parts];
    let side = Buffer::collect((0..order * parts).map(part))?;
    let solve = move || {
        let mut unknowns = Buffer::collect(side.iter().copied())?;
        solve_real(&entries, &mut unknowns).map(|is_solved| is_solved.then_some(unknowns))
    };
    if let Some(unknowns) =
        abandonable(order * parts >= LONG_ORDER, workspace_bytes::<T>(order, values.len()), solve)??
    {
        solution
            .iter_mut()
            .zip(unknowns.chunks(parts))
            .for_each(|(to, from)| *to = T::of_parts(from[0], from[parts - 1]));
    } else {
        solution.fill(T::not_a_number());
    }
    Ok(())
}

/// Most of `faer`'s allocations report a lack of memory. The ordering and the solution have some that abort.
fn solve_real(entries: &[Entry], unknowns: &mut [f64]) -> Result<bool, Error> {
    let order = unknowns.len();
    if !entries.iter().all(|entry| entry.val.is_finite()) {
        return Ok(false);
    }
    prepare_thread()?;
    let bytes = entries.len() * BYTES_PER_ENTRY + order * BYTES_PER_UNKNOWN;
    // The indices were checked, so only the size can be at fault.
    let exhausted = Error::OutOfMemory(OutOfMemory(bytes));
    let room = Reservation::new(bytes)?;
    let matrix = SparseColMat::try_new_from_triplets(order, order, entries).map_err(|_| exhausted.clone())?;
    let symbolic = SymbolicLu::try_new(matrix.symbolic()).map_err(|_| exhausted.clone())?;
    drop(room);
    let factorise = || Lu::try_new_with_symbolic(symbolic.clone(), matrix.as_ref());
    let mut factors = factorise();
    if matches!(factors, Err(LuError::Generic(_))) {
        ferrule_memory::release_idle();
        factors = factorise();
    }
    ferrule_memory::trim_heap_later();
    let factors = match factors {
        Ok(factors) => factors,
        Err(LuError::SymbolicSingular { .. }) => return Ok(false),
        Err(LuError::Generic(_)) => return Err(exhausted),
    };
    let _room = Reservation::new(size_of_val(unknowns))?;
    factors.solve_in_place(MatMut::from_column_major_slice_mut(unknowns, order, 1));
    Ok(unknowns.iter().all(|unknown| unknown.is_finite()))
}
