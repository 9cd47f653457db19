//! Which ops and custom calls are library routines.

use ferrule_linalg::{FftKind, Operation, TriangularSolve};
use ferrule_stablehlo::{self as stablehlo, OpKind, Transpose, Type};

/// The operation that an op asks for, and the rank of its first operand without the batch.
///
/// A size that the types lack is taken as 0; the caller then finds that they do not match the signature.
pub(super) fn describe(kind: &OpKind, operands: &[Type], results: &[Type]) -> Option<(Operation, usize)> {
    let size = |types: &[Type], index: usize, from_end: usize| {
        types.get(index).and_then(|ty| ty.shape.iter().rev().nth(from_end).copied()).unwrap_or(0)
    };
    let (rows, columns) = (size(operands, 0, 1), size(operands, 0, 0));
    let order = columns;
    let call = match kind {
        OpKind::Fft { kind, length } => {
            let kind = match kind {
                stablehlo::FftKind::Fft => FftKind::Forward,
                stablehlo::FftKind::Ifft => FftKind::Inverse,
                stablehlo::FftKind::Rfft => FftKind::ForwardReal,
                stablehlo::FftKind::Irfft => FftKind::InverseReal,
            };
            return Some((Operation::Fft { kind, lengths: length.to_vec() }, length.len()));
        }
        &OpKind::Cholesky { lower } => return Some((Operation::Cholesky { order, lower }, 2)),
        &OpKind::TriangularSolve(stablehlo::TriangularSolve {
            left_side,
            lower,
            unit_diagonal,
            transpose_a,
        }) => {
            let (rows, columns) = (size(operands, 1, 1), size(operands, 1, 0));
            let (transpose, conjugate) = (transpose_a != Transpose::None, transpose_a == Transpose::Adjoint);
            let problem =
                TriangularSolve { rows, columns, left_side, lower, unit_diagonal, transpose, conjugate };
            return Some((Operation::TriangularSolve(problem), 2));
        }
        OpKind::CustomCall(call) => call,
        _ => return None,
    };
    let flag = |name| call.integer(name).is_some_and(|value| value != 0);
    let reflectors = size(operands, 1, 0);
    Some(match call.target.as_str() {
        "Qr" => (Operation::Qr { rows, columns }, 2),
        "ProductOfElementaryHouseholderReflectors" => {
            (Operation::HouseholderProduct { rows, columns, reflectors }, 2)
        }
        "ferrule.cholesky_update" => (Operation::CholeskyUpdate { order }, 2),
        "ferrule.eig" => (Operation::Eig { order, left: flag("left"), right: flag("right") }, 2),
        "ferrule.eigh" => (Operation::Eigh { order, lower: flag("lower") }, 2),
        "ferrule.geqp3" => (Operation::PivotedQr { rows, columns }, 2),
        "ferrule.hessenberg" => (Operation::Hessenberg { order }, 2),
        "ferrule.lu" => (Operation::Lu { rows, columns }, 2),
        "ferrule.lu_pivots_to_permutation" => {
            (Operation::PivotsToPermutation { pivots: columns, rows: size(results, 0, 0) }, 1)
        }
        "ferrule.ormqr" => {
            let (left, adjoint) = (flag("left"), flag("transpose"));
            let width = size(operands, 2, usize::from(!left));
            (Operation::ApplyReflectors { rows, columns, reflectors, width, left, adjoint }, 2)
        }
        "ferrule.schur" => (Operation::Schur { order, vectors: results.len() > 1 }, 2),
        "ferrule.spsolve" => (Operation::SparseSolve { order: size(operands, 3, 0), entries: columns }, 1),
        "ferrule.svd" => (
            Operation::Svd {
                rows,
                columns,
                vectors: results.len() > 1,
                full_matrices: flag("full_matrices"),
            },
            2,
        ),
        "ferrule.tridiagonal" => (Operation::Tridiagonal { order, lower: flag("lower") }, 2),
        "ferrule.tridiagonal_solve" => {
            let (columns, perturb_singular) = (size(operands, 3, 0), flag("perturb_singular"));
            (Operation::TridiagonalSolve { order, columns, perturb_singular }, 1)
        }
        _ => return None,
    })
}
