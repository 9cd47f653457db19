//! The Hessenberg and Schur forms of a general matrix.
//!
//! Real matrices take Francis's double-shift steps and end with standardised 2 × 2 blocks for their complex
//! pairs; complex ones take single shifts and end triangular. Shifts and deflation follow LAPACK's, and so
//! does the order of the eigenvalues. `faer` keeps its Schur form private.

use std::ops::Range;

use ferrule_threads::Team;
use num_complex::Complex64;

use crate::cancel::poll;
use crate::error::{Result, Stop};
use crate::householder::{Reflectors, long_reflector, reflect_columns, reflect_rows, reflector};
use crate::matrix::Matrix;
use crate::rotations::Rotation;
use crate::scalar::{Scalar, hypotenuse};
use crate::simd::widest;

/// LAPACK's `gehrd`: leaves the Hessenberg form and the reflectors in `matrix`.
pub(crate) fn hessenberg<T: Scalar>(matrix: &mut Matrix<T>, taus: &mut [T], team: Team) -> Result<()> {
    let order = matrix.rows;
    let mut work = Matrix::zeros(order, 2)?;
    let [vector, work] = work.columns_mut(0);
    for (index, tau) in taus.iter_mut().enumerate() {
        let column = &mut matrix.column_mut(index)[index + 1..];
        *tau = long_reflector(column);
        let tail = &mut vector[..column.len() - 1];
        tail.copy_from_slice(&column[1..]);
        reflect_rows(tail, *tau, matrix.block(0, index + 1..order), work, team)?;
        reflect_columns(tail, tau.conjugate(), matrix.block(index + 1, index + 1..order), team)?;
    }
    Ok(())
}

/// Permutes rows and columns alike so that eigenvalues that can be read off sit at the ends of the diagonal.
/// Returns the range in between, and the original number of each row.
pub(crate) fn isolate<T: Scalar>(matrix: &mut Matrix<T>) -> Result<(Range<usize>, Vec<usize>)> {
    let (mut active, mut origins) = (0..matrix.rows, Vec::from_iter(0..matrix.rows));
    for by_rows in [true, false] {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            let candidates = active.clone();
            for step in candidates.clone() {
                poll(matrix.rows)?;
                let index = if by_rows { candidates.end - 1 - step } else { step };
                let is_zero = |other| {
                    other == index
                        || matrix[if by_rows { (index, other) } else { (other, index) }] == T::zero()
                };
                if active.clone().all(is_zero) {
                    let edge = if by_rows { active.next_back() } else { active.next() }
                        .expect("a candidate is left");
                    matrix.swap_columns(index, edge);
                    matrix.swap_rows(index, edge);
                    origins.swap(index, edge);
                    has_moved = true;
                }
            }
        }
    }
    Ok((active, origins))
}

/// Turns `matrix` into its Schur form, and returns the basis if asked. `epsilon` is the precision of the data,
/// which may be lower than that of `T`.
pub(crate) fn schur<T: Scalar>(
    matrix: &mut Matrix<T>,
    wants_basis: bool,
    epsilon: f64,
    team: Team,
) -> Result<Matrix<T>> {
    let order = matrix.rows;
    let mut taus = vec![T::zero(); order - 1];
    hessenberg(matrix, &mut taus, team)?;
    let mut basis = match wants_basis {
        true => Reflectors { vectors: matrix, taus: &taus, shift: 1, team }.to_matrix(order),
        false => Matrix::zeros(0, order),
    }?;
    (0..order - 1).for_each(|column| matrix.column_mut(column)[column + 2..].fill(T::zero()));

    let (mut end, mut fruitless) = (order, 0);
    while end > 0 {
        let begin = (1..end).rev().find(|&row| is_negligible(matrix, row, epsilon)).unwrap_or(0);
        if begin > 0 {
            matrix[(begin, begin - 1)] = T::zero();
        }
        if end - begin == 1 || (end - begin == 2 && !T::IS_COMPLEX) {
            if end - begin == 2 {
                standardise(matrix, &mut basis, begin);
            }
            (end, fruitless) = (begin, 0);
            continue;
        }
        poll(order)?;
        fruitless += 1;
        if fruitless > 30 * order.max(10) {
            return Err(Stop::NoAnswer);
        }
        let shift = choose_shift(matrix, begin..end, fruitless);
        let at = |row: usize, column: usize| matrix[(begin + row, begin + column)];
        if T::IS_COMPLEX {
            let lead = [at(0, 0) - shift.cast::<T>(), at(1, 0)];
            widest(
                #[inline(always)]
                |_| sweep(matrix, &mut basis, begin..end, lead),
            );
        } else {
            // The first column of `(H - shift)(H - conj(shift))`, scaled.
            let offset = at(0, 0).re() - shift.re;
            let size = offset.abs() + shift.im.abs() + at(1, 0).size();
            let below = at(1, 0).re() / size;
            let lead = [
                below * at(0, 1).re() + offset * (offset / size) + shift.im * (shift.im / size),
                below * (offset + (at(1, 1).re() - shift.re)),
                below * at(2, 1).re(),
            ];
            widest(
                #[inline(always)]
                |_| sweep(matrix, &mut basis, begin..end, lead.map(T::of)),
            );
        }
    }
    Ok(basis)
}

/// Whether the element left of the diagonal in `row` may be taken as zero (Ahues and Tisseur).
fn is_negligible<T: Scalar>(matrix: &Matrix<T>, row: usize, epsilon: f64) -> bool {
    let floor = T::TINY * matrix.rows as f64 / T::EPSILON;
    let below = matrix[(row, row - 1)].size();
    if below <= floor {
        return true;
    }
    let (first, second) = (matrix[(row - 1, row - 1)], matrix[(row, row)]);
    let mut nearby = first.size() + second.size();
    if nearby == 0.0 {
        let rows = [row - 1, row + 1].into_iter().filter(|row| (1..matrix.rows).contains(row));
        nearby = rows.map(|row| matrix[(row, row - 1)].size()).sum();
    }
    below <= epsilon * nearby && {
        let (above, own, gap) = (matrix[(row - 1, row)].size(), second.size(), (first - second).size());
        let sum = below.max(above) + own.max(gap);
        below * (above / sum) <= floor.max(epsilon * own * (gap / sum))
    }
}

/// The eigenvalue of the last 2 × 2 block that is nearer to the last element; now and then, an arbitrary shift
/// that breaks a cycle.
fn choose_shift<T: Scalar>(matrix: &Matrix<T>, block: Range<usize>, fruitless: usize) -> Complex64 {
    let at = |row: usize, column: usize| matrix[(row, column)].cast::<Complex64>();
    let last = block.end - 1;
    if fruitless.is_multiple_of(10) {
        let (corner, row) =
            if fruitless.is_multiple_of(20) { (last, last) } else { (block.start, block.start + 1) };
        if T::IS_COMPLEX {
            return at(corner, corner) + 0.75 * at(row, row - 1).size();
        }
        let next = if corner == last { row - 1 } else { row + 1 };
        let size = at(row, row - 1).size() + at(next, next - 1).size();
        return at(corner, corner) + Complex64::new(0.75, 0.4375f64.sqrt()) * size;
    }
    let half_gap = (at(last - 1, last - 1) - at(last, last)) * 0.5;
    let size = half_gap.size() + at(last - 1, last).size() + at(last, last - 1).size();
    let (half_gap, product) = (half_gap / size, at(last - 1, last) / size * (at(last, last - 1) / size));
    let root = square_root(half_gap * half_gap + product);
    let larger = if (half_gap.conj() * root).re < 0.0 { half_gap - root } else { half_gap + root };
    if larger.size() == 0.0 { at(last, last) } else { at(last, last) - product.over(larger) * size }
}

/// Unlike `Complex::sqrt`, calls no trigonometric function.
fn square_root(number: Complex64) -> Complex64 {
    let larger = (0.5 * (number.magnitude() + number.re.abs())).sqrt();
    let smaller = if larger == 0.0 { 0.0 } else { 0.5 * number.im / larger };
    if number.re >= 0.0 { Complex64::new(larger, smaller) } else { Complex64::new(smaller, larger) }
}

/// Makes a bulge from `lead`, and chases it off the end of the block.
#[inline(always)]
fn sweep<T: Scalar, const N: usize>(
    matrix: &mut Matrix<T>,
    basis: &mut Matrix<T>,
    block: Range<usize>,
    lead: [T; N],
) {
    for index in block.start..block.end - 1 {
        if index == block.start {
            reflect(matrix, basis, index, block.end, lead, false);
        } else if index + N <= block.end {
            let bulge: [T; N] = std::array::from_fn(|row| matrix[(index + row, index - 1)]);
            reflect(matrix, basis, index, block.end, bulge, true);
        } else {
            let bulge = [matrix[(index, index - 1)], matrix[(index + 1, index - 1)]];
            reflect(matrix, basis, index, block.end, bulge, true);
        }
    }
}

/// Applies the reflector of `vector` to both sides, at `index`.
#[inline(always)]
fn reflect<T: Scalar, const N: usize>(
    matrix: &mut Matrix<T>,
    basis: &mut Matrix<T>,
    index: usize,
    end: usize,
    mut vector: [T; N],
    is_bulge: bool,
) {
    let tau = reflector(&mut vector);
    if is_bulge {
        (0..N)
            .for_each(|row| matrix[(index + row, index - 1)] = if row == 0 { vector[0] } else { T::zero() });
    }
    vector[0] = T::one();
    let (weights, stride) = (vector.map(|element| tau * element), matrix.stride);
    for column in matrix.data()[index * stride..].chunks_exact_mut(stride) {
        let part = &mut column[index..index + N];
        let sum = (1..N)
            .fold(weights[0].conjugate() * part[0], |sum, row| sum + weights[row].conjugate() * part[row]);
        part[0] -= sum;
        (1..N).for_each(|row| part[row] -= sum * vector[row]);
    }
    let basis_rows = basis.rows;
    for (target, rows) in [(matrix, end.min(index + N + 1)), (basis, basis_rows)] {
        let columns = target.columns_mut::<N>(index).map(|column| &mut column[..rows]);
        for row in 0..rows {
            let sum = (1..N).fold(columns[0][row] * weights[0], |sum, column| {
                sum + columns[column][row] * weights[column]
            });
            columns[0][row] -= sum;
            for column in 1..N {
                columns[column][row] -= sum * vector[column].conjugate();
            }
        }
    }
}

/// Rotates a real 2 × 2 block until it is triangular, or has equal diagonal elements and others of opposite sign.
fn standardise<T: Scalar>(matrix: &mut Matrix<T>, basis: &mut Matrix<T>, index: usize) {
    let corners = [(index, index), (index, index + 1), (index + 1, index), (index + 1, index + 1)];
    // Equalising the diagonal can show that the eigenvalues are real after all, which takes a second round.
    for _ in 0..2 {
        let [a, b, c, d] = corners.map(|corner| matrix[corner].re());
        let (half_gap, size) = (0.5 * (a - d), (0.5 * (a - d)).abs().max(b.abs()).max(c.abs()));
        if c == 0.0 || (half_gap == 0.0 && b != 0.0 && (b < 0.0) != (c < 0.0)) {
            return;
        }
        let discriminant = (half_gap / size).powi(2) + (b / size) * (c / size);
        let (rotation, block) = if b == 0.0 {
            (Rotation { cosine: 0.0, sine: 1.0 }, [d, -c, 0.0, a])
        } else if discriminant >= 4.0 * T::EPSILON || half_gap == 0.0 {
            let root =
                if half_gap == 0.0 { b.abs().sqrt() * c.abs().sqrt() } else { size * discriminant.sqrt() };
            let lead = half_gap + root.copysign(half_gap);
            let length = hypotenuse(lead, c);
            (Rotation { cosine: lead / length, sine: c / length }, [d + lead, b - c, 0.0, d - b / lead * c])
        } else {
            let length = hypotenuse(b + c, 2.0 * half_gap);
            let cosine = (0.5 + 0.5 * (b + c).abs() / length).sqrt();
            let rotation = Rotation { cosine, sine: -half_gap / (length * cosine) * (b + c).signum() };
            let ((a, b), (c, d)) = (rotation.apply(a, b), rotation.apply(c, d));
            let ((a, c), (b, d)) = (rotation.apply(a, c), rotation.apply(b, d));
            (rotation, [0.5 * (a + d), b, c, 0.5 * (a + d)])
        };
        let rotate = |target: &mut Matrix<T>, first, second| {
            let (x, y) = rotation.apply(target[first].re(), target[second].re());
            (target[first], target[second]) = (T::of(x), T::of(y));
        };
        (index + 2..matrix.columns).for_each(|column| rotate(matrix, (index, column), (index + 1, column)));
        (0..index).for_each(|row| rotate(matrix, (row, index), (row, index + 1)));
        (0..basis.rows).for_each(|row| rotate(basis, (row, index), (row, index + 1)));
        corners.into_iter().zip(block).for_each(|(corner, value)| matrix[corner] = T::of(value));
    }
}
