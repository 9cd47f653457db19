//! Routines on matrices and rows that are large enough to be cut into tasks.

use std::sync::atomic::AtomicBool;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrule_linalg::{Array, Element, Error, FftKind, Operation, Routine, TriangularSolve};
use ferrule_memory::Block;
use ferrule_threads::{Team, Threads, cancellable};
use num_complex::Complex64;
use rustfft::FftPlanner;

fn blocks(arrays: &[Array], count: usize) -> Vec<Block> {
    let bytes = |array: &Array| count * array.shape.iter().product::<usize>() * array.element.byte_size();
    arrays.iter().map(|array| Block::zeroed(bytes(array)).unwrap()).collect()
}

/// Random numbers in double precision. A square matrix is positive definite.
fn operands(operation: &Operation, element: Element, count: usize) -> Vec<Block> {
    let (mut random, [arrays, _]) = (fastrand::Rng::with_seed(1), operation.signature(element));
    let mut operands = blocks(&arrays, count);
    for (block, array) in operands.iter_mut().zip(&arrays).filter(|(_, array)| array.element != Element::I32)
    {
        let (parts, step) = (cast_slice_mut::<u8, f64>(block.as_mut_slice()), array.element.byte_size() / 8);
        parts.fill_with(|| random.f64() - 0.5);
        if let [order, columns] = array.shape[..]
            && order == columns
        {
            let diagonals = parts
                .chunks_mut(order * order * step)
                .flat_map(|entry| entry.iter_mut().step_by((order + 1) * step));
            diagonals.for_each(|element| *element += order as f64);
        }
    }
    operands
}

fn run(
    operation: &Operation,
    element: Element,
    count: usize,
    threads: &Threads,
) -> Result<Vec<Block>, Error> {
    let (operands, mut results) =
        (operands(operation, element, count), blocks(&operation.signature(element)[1], count));
    let inputs: Vec<_> = operands.iter().map(Block::as_slice).collect();
    let mut outputs: Vec<_> = results.iter_mut().map(Block::as_mut_slice).collect();
    Routine::new(operation.clone(), element)?.run(count, &inputs, &mut outputs, Team::new(threads))?;
    Ok(results)
}

fn fft(kind: FftKind, lengths: &[usize]) -> Operation {
    Operation::Fft { kind, lengths: lengths.to_vec() }
}

/// With the sizes of their batches.
fn large_operations() -> Vec<(Operation, usize)> {
    let solve = |rows, columns| {
        let (left_side, lower, unit_diagonal, transpose, conjugate) = (true, true, false, false, false);
        Operation::TriangularSolve(TriangularSolve {
            rows,
            columns,
            left_side,
            lower,
            unit_diagonal,
            transpose,
            conjugate,
        })
    };
    vec![
        (Operation::Cholesky { order: 1300, lower: false }, 1),
        (Operation::Cholesky { order: 5, lower: true }, 3001),
        (Operation::Lu { rows: 1100, columns: 1100 }, 1),
        (Operation::Lu { rows: 300, columns: 300 }, 3),
        (solve(1100, 20), 1),
        (solve(200, 1000), 1),
        (Operation::Qr { rows: 70_000, columns: 50 }, 1),
        (Operation::PivotedQr { rows: 380, columns: 400 }, 1),
        (Operation::Eigh { order: 560, lower: true }, 1),
        (Operation::Hessenberg { order: 400 }, 1),
        (Operation::Eig { order: 70, left: true, right: true }, 1),
        (Operation::Svd { rows: 400, columns: 450, vectors: false, full_matrices: false }, 1),
        (fft(FftKind::InverseReal, &[300, 500]), 3),
        (fft(FftKind::Forward, &[64]), 5000),
        (fft(FftKind::ForwardReal, &[3 << 20]), 1),
    ]
}

#[test]
fn results_are_the_same_on_any_number_of_threads() {
    let pools = [1, 2, 16].map(Threads::new);
    for (operation, count) in large_operations() {
        let [alone, others @ ..] =
            pools.each_ref().map(|threads| run(&operation, Element::F64, count, threads).unwrap());
        assert!(
            cast_slice::<u8, f64>(alone[0].as_slice()).iter().all(|part| part.is_finite()),
            "{operation:?}"
        );
        for shared in others {
            assert!(
                shared.iter().map(Block::as_slice).eq(alone.iter().map(Block::as_slice)),
                "{operation:?}"
            );
        }
    }
}

#[test]
fn a_cancelled_routine_says_so() {
    for (operation, count) in large_operations() {
        let outcome =
            cancellable(&AtomicBool::new(true), || run(&operation, Element::F64, count, &Threads::new(1)));
        assert_eq!(outcome.err(), Some(Error::Cancelled), "{operation:?}");
    }
}

/// The lengths give sides that are equal, unequal, odd, and no multiple of the columns that go together.
#[test]
fn long_rows_match_whole_transforms() {
    let (threads, mut planner) = (Threads::new(3), FftPlanner::new());
    for (kinds, length) in [
        ([FftKind::Forward, FftKind::Inverse], 1 << 20),
        ([FftKind::Forward, FftKind::Inverse], 1009 * 1050),
        ([FftKind::ForwardReal, FftKind::InverseReal], 2_200_000),
        ([FftKind::ForwardReal, FftKind::InverseReal], 1125 * 945),
    ] {
        let is_real = kinds[0] == FftKind::ForwardReal;
        let (forward, inverse) = (fft(kinds[0], &[length]), fft(kinds[1], &[length]));
        let mut signal = operands(&forward, Element::C128, 1).remove(0);
        let parts = cast_slice::<u8, f64>(signal.as_slice()).to_vec();
        let mut expected: Vec<Complex64> =
            if is_real { parts.iter().map(Complex64::from).collect() } else { cast_slice(&parts).to_vec() };
        planner.plan_fft_forward(length).process(&mut expected);
        let spectrum = run(&forward, Element::C128, 1, &threads).unwrap().remove(0);
        let errors = cast_slice::<u8, Complex64>(spectrum.as_slice())
            .iter()
            .zip(&expected)
            .map(|(a, b)| (a - b).norm_sqr());
        // The elements of the spectrum are of about the size of this root.
        let bound = 1e-14 * (length as f64).sqrt();
        assert_eq!(
            errors.filter(|&error| error < bound * bound).count(),
            if is_real { length / 2 + 1 } else { length }
        );

        signal.as_mut_slice().fill(0xff);
        let routine = Routine::new(inverse, Element::C128).unwrap();
        routine.run(1, &[spectrum.as_slice()], &mut [signal.as_mut_slice()], Team::new(&threads)).unwrap();
        let mut errors =
            cast_slice::<u8, f64>(signal.as_slice()).iter().zip(&parts).map(|(a, b)| (a - b).abs());
        assert!(errors.all(|error| error < 1e-14), "{:?} of {length}", kinds[1]);
    }
}
