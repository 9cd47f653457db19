//! The border of the crate: checks the slices, walks the batch, and gives each entry its types.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex32, Complex64};

use crate::fft::Transform;
use crate::householder::Reflectors;
use crate::matrix::{Matrix, for_each_index};
use crate::scalar::Scalar;
use crate::{
    Array, Element, Operation, eig, eigh, lu, qr, schur, sparse, svd, triangular, tridiagonal_solve,
};

/// The most operands or results of any operation.
const MOST_ARRAYS: usize = 4;

/// Why a routine could not be made or run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// An operation on one element type, ready to run on batches.
pub struct Routine {
    operation: Operation,
    operands: Vec<Slot>,
    results: Vec<Slot>,
    method: Method,
}

#[derive(Clone, Copy)]
struct Slot {
    element: Element,
    /// The size of one entry of the batch.
    bytes: usize,
    alignment: usize,
}

type Operands<'a> = [&'a [u8]; MOST_ARRAYS];
type Results<'a> = [&'a mut [u8]; MOST_ARRAYS];

enum Method {
    /// All results are empty.
    Nothing,
    SingleFft(Transform<f32>),
    DoubleFft(Transform<f64>),
    /// Runs one entry, and says whether it has an answer.
    Entries(fn(&Operation, &Operands<'_>, &mut Results<'_>) -> Result<bool, Error>),
}

impl Routine {
    /// Checks the sizes, and plans an FFT.
    pub fn new(operation: Operation, element: Element) -> Result<Self, Error> {
        let is_fft = matches!(operation, Operation::Fft { .. });
        let slot = |array: &Array| {
            if !is_fft && array.shape.iter().any(|&size| size > i32::MAX as usize) {
                return Err(Error(format!("a dimension of {:?} is past the limit of 2^31 - 1", array.shape)));
            }
            let bytes = array
                .shape
                .iter()
                .try_fold(array.element.byte_size(), |bytes, &size| bytes.checked_mul(size));
            let bytes =
                bytes.ok_or_else(|| Error(format!("the shape {:?} is too large to address", array.shape)))?;
            Ok(Slot {
                element: array.element,
                bytes,
                alignment: if array.element.is_double() { 8 } else { 4 },
            })
        };
        let [operands, results] =
            operation.signature(element).map(|arrays| arrays.iter().map(slot).collect::<Result<Vec<_>, _>>());
        let (operands, results) = (operands?, results?);
        let method = match (&operation, element) {
            (
                &(Operation::HouseholderProduct { rows, columns, reflectors }
                | Operation::ApplyReflectors { rows, columns, reflectors, .. }),
                _,
            ) if reflectors > rows.min(columns) => {
                return Err(Error(format!(
                    "a matrix of {rows} by {columns} cannot hold {reflectors} reflectors"
                )));
            }
            (Operation::PivotsToPermutation { .. }, _) => Method::Entries(run_entry::<f32>),
            (_, Element::I32) => return Err(Error("the elements must be floating-point or complex".into())),
            (Operation::Fft { lengths, .. }, _) if lengths.is_empty() => {
                return Err(Error("an FFT needs a length".into()));
            }
            (Operation::Fft { lengths, .. }, _) if lengths.iter().any(|&length| length > 1 << 30) => {
                return Err(Error(format!("an FFT of lengths {lengths:?} is past the limit of 2^30")));
            }
            _ if results.iter().all(|slot| slot.bytes == 0) => Method::Nothing,
            (Operation::Fft { kind, lengths }, Element::F32 | Element::C64) => {
                Method::SingleFft(Transform::new(*kind, lengths))
            }
            (Operation::Fft { kind, lengths }, _) => Method::DoubleFft(Transform::new(*kind, lengths)),
            (_, Element::F32) => Method::Entries(run_entry::<f32>),
            (_, Element::F64) => Method::Entries(run_entry::<f64>),
            (_, Element::C64) => Method::Entries(run_entry::<Complex32>),
            (_, Element::C128) => Method::Entries(run_entry::<Complex64>),
        };
        Ok(Self { operation, operands, results, method })
    }

    /// What the routine computes.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// Runs `count` entries. Each slice holds that many of its [`Operation::signature`] array, suitably aligned.
    pub fn run(&self, count: usize, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<(), Error> {
        let fits = |slot: &Slot, bytes: &[u8]| {
            Some(bytes.len()) == slot.bytes.checked_mul(count)
                && (bytes.is_empty() || bytes.as_ptr().addr() & (slot.alignment - 1) == 0)
        };
        if (operands.len(), results.len()) != (self.operands.len(), self.results.len())
            || !self.operands.iter().zip(operands).all(|(slot, bytes)| fits(slot, bytes))
            || !self.results.iter().zip(&*results).all(|(slot, bytes)| fits(slot, bytes))
        {
            return Err(Error(format!(
                "the buffers are not {count} aligned entries of {:?}",
                self.operation
            )));
        }
        match &self.method {
            _ if count == 0 => {}
            Method::Nothing => {}
            Method::SingleFft(transform) => transform.run(operands[0], results[0]),
            Method::DoubleFft(transform) => transform.run(operands[0], results[0]),
            Method::Entries(run_entry) => {
                for entry in 0..count {
                    // An empty slice may have any address, but must be aligned to change its type.
                    let mut inputs: Operands = [cast_slice::<u64, _>(&[]); MOST_ARRAYS];
                    let mut outputs: Results = std::array::from_fn(|_| cast_slice_mut::<u64, _>(&mut []));
                    for ((input, slot), bytes) in inputs
                        .iter_mut()
                        .zip(&self.operands)
                        .zip(operands)
                        .filter(|((_, slot), _)| slot.bytes > 0)
                    {
                        *input = &bytes[entry * slot.bytes..][..slot.bytes];
                    }
                    for ((output, slot), bytes) in outputs
                        .iter_mut()
                        .zip(&self.results)
                        .zip(&mut *results)
                        .filter(|((_, slot), _)| slot.bytes > 0)
                    {
                        *output = &mut bytes[entry * slot.bytes..][..slot.bytes];
                    }
                    if !run_entry(&self.operation, &inputs, &mut outputs)? {
                        self.results
                            .iter()
                            .zip(outputs)
                            .for_each(|(slot, bytes)| fill_with_nan(slot.element, bytes));
                    }
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Routine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operation.fmt(formatter)
    }
}

fn fill_with_nan(element: Element, bytes: &mut [u8]) {
    if element.is_double() {
        cast_slice_mut(bytes).fill(f64::NAN)
    } else {
        cast_slice_mut(bytes).fill(f32::NAN)
    }
}

fn run_entry<T: Scalar>(
    operation: &Operation,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
) -> Result<bool, Error> {
    let operand = |index: usize| cast_slice::<u8, T>(operands[index]);
    let [first, second, third, _] = results;
    let answer = match *operation {
        Operation::Cholesky { order, lower } => {
            triangular::cholesky(operand(0), order, lower, cast_slice_mut(first))
        }
        Operation::TriangularSolve(ref problem) => {
            first.copy_from_slice(operands[1]);
            triangular::solve(problem, operand(0), cast_slice_mut(first));
            Some(())
        }
        Operation::Lu { rows, columns } => {
            first.copy_from_slice(operands[0]);
            lu::factor::<T>(cast_slice_mut(first), rows, columns, cast_slice_mut(second));
            lu::permutation(cast_slice(second), cast_slice_mut(third));
            Some(())
        }
        Operation::SparseSolve { .. } => {
            let (columns, row_starts) = (cast_slice(operands[1]), cast_slice(operands[2]));
            Some(sparse::solve(operand(0), columns, row_starts, operand(3), cast_slice_mut(first))?)
        }
        _ => decompose::<T>(operation, operands, results),
    };
    Ok(answer.is_some())
}

/// The operations that are heavy enough to afford working matrices.
#[inline(never)]
fn decompose<T: Scalar>(
    operation: &Operation,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
) -> Option<()> {
    let operand = |index: usize| cast_slice::<u8, T>(operands[index]);
    let (array, [first, second, third, fourth]) = (operand(0), results);
    let load = |rows, columns| Matrix::from_rows(array, rows, columns);
    let load_wide =
        |order| Matrix::<T::Wide>::from_fn(order, order, |row, column| array[row * order + column].cast());
    match *operation {
        Operation::CholeskyUpdate { .. } => {
            first.copy_from_slice(operands[0]);
            triangular::cholesky_update(cast_slice_mut(first), operand(1));
        }
        Operation::PivotsToPermutation { .. } => {
            lu::permutation(cast_slice(operands[0]), cast_slice_mut(first))
        }
        Operation::Qr { rows, columns } => {
            let mut matrix = load(rows, columns);
            qr::factor(&mut matrix, cast_slice_mut(second));
            matrix.write_rows(cast_slice_mut(first));
        }
        Operation::PivotedQr { rows, columns } => {
            let mut matrix = load(rows, columns);
            qr::factor_pivoted(
                &mut matrix,
                cast_slice(operands[1]),
                cast_slice_mut(second),
                cast_slice_mut(third),
            );
            matrix.write_rows(cast_slice_mut(first));
        }
        Operation::HouseholderProduct { rows, columns, .. } => {
            let reflectors = Reflectors { vectors: &load(rows, columns), taus: operand(1), shift: 0 };
            reflectors.to_matrix(columns).write_rows(cast_slice_mut(first));
        }
        Operation::ApplyReflectors { rows, columns, width, left, adjoint, .. } => {
            // `C Q` is `(Qᴴ Cᴴ)ᴴ`.
            let mut target = if left {
                Matrix::from_rows(operand(2), rows, width)
            } else {
                Matrix::adjoint_of_rows(operand(2), width, rows)
            };
            Reflectors { vectors: &load(rows, columns), taus: operand(1), shift: 0 }
                .apply(&mut target, adjoint == left);
            if left {
                target.write_rows(cast_slice_mut(first))
            } else {
                target.write_adjoint_rows(cast_slice_mut(first))
            }
        }
        Operation::Eigh { order, lower } => {
            let element = |row: usize, column: usize| match row.cmp(&column) {
                std::cmp::Ordering::Less => T::zero(),
                std::cmp::Ordering::Equal => T::of(array[row * order + row].re()),
                std::cmp::Ordering::Greater if lower => array[row * order + column],
                std::cmp::Ordering::Greater => array[column * order + row].conjugate(),
            };
            eigh::eigh(
                Matrix::from_fn(order, order, element),
                cast_slice_mut(first),
                cast_slice_mut(second),
            )?;
        }
        Operation::Eig { order, left, right } => {
            let system = eig::eig(load_wide(order), [left, right], T::EPSILON)?;
            let narrow = |value: Complex64| Complex::new(T::Part::of(value.re), T::Part::of(value.im));
            cast_slice_mut(first).iter_mut().zip(system.values).for_each(|(to, value)| *to = narrow(value));
            for (vectors, bytes) in system.vectors.iter().flatten().zip([second, third]) {
                let to = cast_slice_mut(bytes);
                for_each_index(order, order, |row, column| {
                    to[row * order + column] = narrow(vectors[(row, column)])
                });
            }
        }
        Operation::Svd { rows, columns, vectors, full_matrices } => {
            let targets = svd::Vectors {
                left: cast_slice_mut(second),
                right_adjoint: cast_slice_mut(third),
                full_matrices,
            };
            svd::svd(array, rows, columns, cast_slice_mut(first), vectors.then_some(targets))?;
        }
        Operation::Schur { order, vectors } => {
            let mut form = load_wide(order);
            let basis = eig::schur_form(&mut form, vectors, T::EPSILON)?;
            for (matrix, bytes) in [(form, first), (basis, second)] {
                let to = cast_slice_mut::<u8, T>(bytes);
                for_each_index(matrix.rows, order, |row, column| {
                    to[row * order + column] = matrix[(row, column)].cast()
                });
            }
        }
        Operation::Hessenberg { order } => {
            let mut matrix = load(order, order);
            schur::hessenberg(&mut matrix, cast_slice_mut(second));
            matrix.write_rows(cast_slice_mut(first));
        }
        Operation::Tridiagonal { order, lower } => {
            // LAPACK reduces an upper triangle from its last column, which is the lower one's method backwards.
            let last = array.len() - 1;
            let at = |row: usize, column: usize| {
                if lower { row * order + column } else { last - row * order - column }
            };
            let mut matrix = Matrix::from_fn(order, order, |row, column| array[at(row, column)]);
            let (form, taus) = (cast_slice_mut::<u8, T>(first), cast_slice_mut(fourth));
            eigh::tridiagonalise(&mut matrix, taus);
            if !lower {
                taus.reverse();
            }
            for_each_index(order, order, |row, column| form[at(row, column)] = matrix[(row, column)]);
            for (band, start) in [(second, 0), (third, if lower { order } else { 1 })] {
                let elements = form.iter().skip(start).step_by(order + 1);
                cast_slice_mut::<u8, T::Part>(band)
                    .iter_mut()
                    .zip(elements)
                    .for_each(|(to, element)| *to = element.cast());
            }
        }
        Operation::TridiagonalSolve { perturb_singular, .. } => {
            first.copy_from_slice(operands[3]);
            tridiagonal_solve::solve([0, 1, 2].map(operand), cast_slice_mut(first), perturb_singular)?;
        }
        Operation::Fft { .. }
        | Operation::Cholesky { .. }
        | Operation::TriangularSolve(_)
        | Operation::Lu { .. }
        | Operation::SparseSolve { .. } => {
            unreachable!("the callers run these")
        }
    }
    Some(())
}
