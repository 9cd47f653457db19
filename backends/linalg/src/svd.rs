//! The singular value decomposition.
//!
//! The vectors of large real matrices come from `faer`'s divide and conquer. The rest take Householder
//! bidiagonalisation and the QR iteration of Demmel and Kahan, which is faster on small ones.

use faer::diag::DiagMut;
use faer::dyn_stack::StackReq;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{MatMut, Par};
use ferrule_memory::Buffer;
use ferrule_threads::Team;

use crate::cancel::{abandonable, poll};
use crate::error::{Result, Stop, answer};
use crate::householder::{Reflectors, long_reflector, reflect_columns, reflect_rows};
use crate::matrix::Matrix;
use crate::product::with_stack;
use crate::qr;
use crate::rotations::{Rotation, Rotator, sort_values};
use crate::scalar::{Real, Scalar, hypotenuse, normaliser, scale};

/// The order from which divide and conquer is faster.
const LARGE: usize = 128;
/// From this product of the rows, the order and the longer basis's columns on, it takes some tenths of a second.
const LONG_WORK: usize = 1000 * 1000 * 1000;

/// Where the singular vectors go.
pub(crate) struct Vectors<'a, T> {
    pub left: &'a mut [T],
    pub right_adjoint: &'a mut [T],
    pub full_matrices: bool,
}

/// Singular values in descending order, of a row-major array.
pub(crate) fn svd<T: Scalar>(
    array: &[T],
    rows: usize,
    columns: usize,
    values: &mut [T::Part],
    vectors: Option<Vectors<'_, T>>,
    team: Team,
) -> Result<()> {
    let is_wide = rows < columns;
    let mut matrix = if is_wide {
        Matrix::adjoint_of_rows(array, rows, columns, team)
    } else {
        Matrix::from_rows(array, rows, columns, team)
    }?;
    let (long, short) = (matrix.rows, matrix.columns);
    let factor = matrix.make_safe()?;
    let long_columns = vectors.as_ref().map(|vectors| if vectors.full_matrices { long } else { short });
    let mut diagonal = vec![0.0; short];
    let bases = if starts_with_qr(long, short) {
        let mut taus = vec![T::zero(); short];
        qr::factor(&mut matrix, &mut taus, team)?;
        let triangle = |row, column| if row <= column { matrix[(row, column)] } else { T::zero() };
        let square = Matrix::from_fn(short, short, team, |row, column| {
            if is_wide { triangle(column, row).conjugate() } else { triangle(row, column) }
        })?;
        let bases = decompose(square, false, long_columns.and(Some(short)), &mut diagonal, team)?;
        let extend = |([left, right], width): ([Matrix<T>; 2], usize)| -> Result<_> {
            let (inner, other) = if is_wide { (right, left) } else { (left, right) };
            let mut outer = Matrix::identity(long, width, team)?;
            (0..short)
                .for_each(|column| outer.column_mut(column)[..short].copy_from_slice(inner.column(column)));
            Reflectors { vectors: &matrix, taus: &taus, shift: 0, team }.apply(&mut outer, false)?;
            Ok(if is_wide { [other, outer] } else { [outer, other] })
        };
        bases.zip(long_columns).map(extend).transpose()?
    } else {
        decompose(matrix, is_wide, long_columns, &mut diagonal, team)?
    };
    values.iter_mut().zip(diagonal).for_each(|(to, value)| *to = T::Part::of(value * factor));
    if let Some((vectors, [left, right])) = vectors.zip(bases) {
        left.write_rows(vectors.left, team)?;
        right.write_adjoint_rows(vectors.right_adjoint, team)?;
    }
    Ok(())
}

/// Most of a long matrix goes with the cheaper QR factorisation.
pub(crate) fn starts_with_qr(long: usize, short: usize) -> bool {
    long > short && long >= short * 11 / 6
}

/// Whether a matrix's vectors come from divide and conquer.
pub(crate) fn is_divided<T: Scalar>(order: usize) -> bool {
    !T::IS_COMPLEX && order >= LARGE
}

/// The working space of divide and conquer.
pub(crate) fn stack_needs<T: Scalar>(rows: usize, order: usize, long_columns: usize) -> StackReq {
    let (full, thin) = (ComputeSvdVectors::Full, ComputeSvdVectors::Thin);
    let long = if long_columns > order { full } else { thin };
    svd::svd_scratch::<T::Part>(rows, order, long, thin, Par::Seq, Default::default())
}

/// Decomposes a matrix that is not wide, or its adjoint. The bases are made if the longer one's columns are given.
fn decompose<T: Scalar>(
    mut matrix: Matrix<T>,
    adjoint: bool,
    long_columns: Option<usize>,
    diagonal: &mut [f64],
    team: Team,
) -> Result<Option<[Matrix<T>; 2]>> {
    let (rows, order) = (matrix.rows, matrix.columns);
    if is_divided::<T>(order)
        && let Some(columns) = long_columns
        && let Some([long, short]) = answer::<_, Stop>(divide_and_conquer(&matrix, columns, diagonal, team))?
    {
        return Ok(Some(if adjoint { [short, long] } else { [long, short] }));
    }
    let mut beside = vec![0.0; order.saturating_sub(1)];
    let mut work = Buffer::<T>::zeroed(order + beside.len() + rows)?;
    let (left_taus, work) = work.split_at_mut(order);
    let (right_taus, work) = work.split_at_mut(beside.len());
    let mut right_vectors = Matrix::zeros(order, beside.len())?;
    for index in 0..order {
        let (column, rest) = matrix.split(index, index, order);
        left_taus[index] = long_reflector(column);
        diagonal[index] = column[0].re();
        reflect_columns(&column[1..], left_taus[index].conjugate(), rest, team)?;
        if index + 1 < order {
            let row = &mut right_vectors.column_mut(index)[index + 1..];
            row.iter_mut()
                .zip(index + 1..)
                .for_each(|(element, column)| *element = matrix[(index, column)].conjugate());
            right_taus[index] = long_reflector(row);
            beside[index] = row[0].re();
            reflect_rows(
                &row[1..],
                right_taus[index],
                matrix.block(index + 1, index + 1..order),
                work,
                team,
            )?;
        }
    }
    let make_bases = |columns| -> Result<_> {
        let long = Reflectors { vectors: &matrix, taus: left_taus, shift: 0, team }.to_matrix(columns)?;
        let short =
            Reflectors { vectors: &right_vectors, taus: right_taus, shift: 1, team }.to_matrix(order)?;
        Ok(if adjoint { [short, long] } else { [long, short] })
    };
    let mut bases = long_columns.map(make_bases).transpose()?;

    let (left, right) = bases.as_mut().map(|[left, right]| (left, right)).unzip();
    let mut rotators = [Rotator::new(left, order)?, Rotator::new(right, order)?];
    if adjoint {
        // The adjoint's band lies below the diagonal: move it above.
        for index in 0..beside.len() {
            let rotation;
            (rotation, diagonal[index]) = Rotation::clearing(diagonal[index], beside[index]);
            (beside[index], diagonal[index + 1]) = rotation.apply(0.0, diagonal[index + 1]);
            rotators[0].rotate(index, rotation);
        }
    }
    Bidiagonal { diagonal, beside: &mut beside, bases: rotators, is_mirrored: false }.diagonalise()?;
    for (index, value) in diagonal.iter_mut().enumerate() {
        if let Some([_, right]) = bases.as_mut().filter(|_| *value < 0.0) {
            scale(right.column_mut(index), -1.0);
        }
        *value = value.abs();
    }
    let swap = |first, second| bases.iter_mut().flatten().for_each(|basis| basis.swap_columns(first, second));
    sort_values(diagonal, |first, second| first > second, swap);
    Ok(bases)
}

/// The two bases of a real matrix that is not wide. There is no answer if `faer` fails.
fn divide_and_conquer<T: Scalar>(
    matrix: &Matrix<T>,
    long_columns: usize,
    values: &mut [f64],
    team: Team,
) -> Result<[Matrix<T>; 2]> {
    fn as_real<T: Scalar>(matrix: &mut Matrix<T>) -> MatMut<'_, T::Part> {
        let (rows, columns, stride) = (matrix.rows, matrix.columns, matrix.stride);
        MatMut::from_column_major_slice_with_stride_mut(
            bytemuck::cast_slice_mut(matrix.data()),
            rows,
            columns,
            stride,
        )
    }
    let (rows, order) = (matrix.rows, matrix.columns);
    // `faer`'s tolerances expect elements near 1.
    let elements = (0..order).flat_map(|column| matrix.column(column));
    let factor = normaliser::<T>(elements.fold(T::TINY, |most, element| element.size().max(most)));
    let mut scaled =
        Matrix::<T::Part>::from_fn(rows, order, team, |row, column| matrix[(row, column)].cast())?;
    scale(scaled.data(), factor);
    let needs = stack_needs::<T>(rows, order, long_columns);
    let bytes = needs
        .unaligned_bytes_required()
        .saturating_add((rows * long_columns + order * order).saturating_mul(size_of::<T>()));
    let is_long = (rows * order).saturating_mul(long_columns) >= LONG_WORK;
    let (found, bases) = abandonable(is_long, bytes, move || {
        let [mut long, mut short] = [Matrix::<T>::zeros(rows, long_columns)?, Matrix::zeros(order, order)?];
        let mut found = vec![T::Part::of(0.0); order];
        let outcome = with_stack(needs, |stack| {
            svd::svd(
                scaled.view(),
                DiagMut::from_slice_mut(&mut found),
                Some(as_real(&mut long)),
                Some(as_real(&mut short)),
                Par::Seq,
                stack,
                Default::default(),
            )
        })?;
        if outcome.is_err()
            || !long.data().iter().chain(&*short.data()).all(|element| element.re().is_finite())
        {
            return Err(Stop::NoAnswer);
        }
        Ok((found, [long, short]))
    })??;
    values.iter_mut().zip(found).for_each(|(to, value)| *to = value.re() / factor);
    Ok(bases)
}

/// An upper bidiagonal matrix between its left and right bases. Sweeps run from the start of a block to its
/// end, which should be the smaller one. Mirroring gives the transpose, and so exchanges the bases too.
struct Bidiagonal<'a, 'b, R: Real> {
    diagonal: &'a mut [f64],
    beside: &'a mut [f64],
    bases: [Rotator<'b, R>; 2],
    is_mirrored: bool,
}

impl<R: Real> Bidiagonal<'_, '_, R> {
    fn mirror(&mut self) {
        self.diagonal.reverse();
        self.beside.reverse();
        self.bases.swap(0, 1);
        self.bases.iter_mut().for_each(|basis| basis.mirror(self.diagonal.len()));
        self.is_mirrored = !self.is_mirrored;
    }

    /// Where an element of the original diagonal is now, and the other way round.
    fn position(&self, index: usize) -> usize {
        if self.is_mirrored { self.diagonal.len() - 1 - index } else { index }
    }

    fn diagonalise(mut self) -> Result<()> {
        let (order, rounding) = (self.diagonal.len(), R::EPSILON / 2.0);
        // For a small matrix this is LAPACK's tolerance, which gives its number of sweeps and so its signs.
        let loose = rounding * rounding.powf(-0.125).clamp(10.0, 100.0);
        let tolerance = if order <= 25 { loose } else { 2.0 * rounding };
        let mut bound = self.diagonal.first().map_or(0.0, |first| first.abs());
        let mut least = bound;
        for index in 1..order {
            bound = if least > 0.0 {
                self.diagonal[index].abs() * (bound / (bound + self.beside[index - 1].abs()))
            } else {
                0.0
            };
            least = least.min(bound);
        }
        let floor =
            (tolerance * least / (order as f64).sqrt()).max(6.0 * (order * order) as f64 * f64::MIN_POSITIVE);

        let (mut steps_left, mut last) = (30 * order * order, order.saturating_sub(1));
        let mut previous = None;
        while last > 0 {
            let band = |index: usize| self.position(index + usize::from(self.is_mirrored));
            let split = (0..last).rev().find(|&index| self.beside[band(index)].abs() <= floor);
            if let Some(band) = split.map(band) {
                self.beside[band] = 0.0;
            }
            let first = split.map_or(0, |index| index + 1);
            if last - first < 2 {
                if last > first {
                    self.finish_pair(first);
                }
                last = first.saturating_sub(1);
                continue;
            }
            let is_new = previous.is_none_or(|(old_first, old_last)| first > old_last || last < old_first);
            let [top, bottom] = [first, last].map(|index| self.diagonal[self.position(index)].abs());
            if is_new && (top < bottom) != self.is_mirrored {
                self.mirror();
            }
            previous = Some((first, last));
            steps_left = steps_left.checked_sub(last - first).ok_or(Stop::NoAnswer)?;
            poll(order)?;
            let begin = self.position(first).min(self.position(last));
            self.step(begin, begin + last - first, tolerance, (rounding / loose).max(0.01) / order as f64);
        }
        if self.is_mirrored {
            self.mirror();
        }
        Ok(())
    }

    fn finish_pair(&mut self, first: usize) {
        let (top, bottom) = (self.position(first), self.position(first + 1));
        let begin = top.min(bottom);
        let (values, [left, right]) =
            svd_of_pair(self.diagonal[top], self.beside[begin], self.diagonal[bottom]);
        (self.diagonal[top], self.diagonal[bottom], self.beside[begin]) = (values[0], values[1], 0.0);
        let rotations = if self.is_mirrored { [right.inverse(), left.inverse()] } else { [left, right] };
        self.bases.iter_mut().zip(rotations).for_each(|(basis, rotation)| basis.rotate(begin, rotation));
    }

    /// Clears a negligible element of the block, or else sweeps it once. A shift would spoil the small values
    /// of a block whose extremes are further apart than `least_ratio`.
    fn step(&mut self, begin: usize, end: usize, tolerance: f64, least_ratio: f64) {
        let (diagonal, beside) = (&mut *self.diagonal, &mut *self.beside);
        if beside[end - 1].abs() <= tolerance * diagonal[end].abs() {
            beside[end - 1] = 0.0;
            return;
        }
        let mut bound = diagonal[begin].abs();
        let (mut least, mut most) = (bound, bound);
        for index in begin..end {
            if beside[index].abs() <= tolerance * bound {
                beside[index] = 0.0;
                return;
            }
            bound = diagonal[index + 1].abs() * (bound / (bound + beside[index].abs()));
            (least, most) = (least.min(bound), most.max(diagonal[index + 1].abs()).max(beside[index].abs()));
        }
        let shift = svd_of_pair(diagonal[end - 1], beside[end - 1], diagonal[end]).0[1].abs();
        if least <= least_ratio * most || (shift / diagonal[begin]).powi(2) < R::EPSILON / 2.0 {
            self.sweep_unshifted(begin, end);
        } else {
            self.sweep(begin, end, shift);
        }
    }

    fn sweep(&mut self, begin: usize, end: usize, shift: f64) {
        let Self { diagonal, beside, bases: [left_basis, right_basis], .. } = self;
        let top = diagonal[begin];
        let (mut lead, mut bulge) = ((top.abs() - shift) * (top.signum() + shift / top), beside[begin]);
        for index in begin..end {
            let (right, length) = Rotation::clearing(lead, bulge);
            if index > begin {
                beside[index - 1] = length;
            }
            let (own, upper) = right.apply(diagonal[index], beside[index]);
            let left;
            (left, diagonal[index]) = Rotation::clearing(own, right.sine * diagonal[index + 1]);
            (lead, diagonal[index + 1]) = left.apply(upper, right.cosine * diagonal[index + 1]);
            if index + 1 < end {
                (bulge, beside[index + 1]) = (left.sine * beside[index + 1], left.cosine * beside[index + 1]);
            }
            left_basis.rotate(index, left);
            right_basis.rotate(index, right);
        }
        beside[end - 1] = lead;
    }

    /// Has no subtraction, and so keeps every value to high relative accuracy.
    fn sweep_unshifted(&mut self, begin: usize, end: usize) {
        let Self { diagonal, beside, bases: [left_basis, right_basis], .. } = self;
        let (mut left, mut right) = (Rotation::IDENTITY, Rotation::IDENTITY);
        for index in begin..end {
            let length;
            (right, length) = Rotation::clearing(diagonal[index] * right.cosine, beside[index]);
            if index > begin {
                beside[index - 1] = left.sine * length;
            }
            (left, diagonal[index]) =
                Rotation::clearing(left.cosine * length, diagonal[index + 1] * right.sine);
            left_basis.rotate(index, left);
            right_basis.rotate(index, right);
        }
        let last = diagonal[end] * right.cosine;
        (diagonal[end], beside[end - 1]) = (last * left.cosine, last * left.sine);
    }
}

/// The signed singular values of `[[top, beside], [0, bottom]]`, larger first, with the left and right rotations
/// (Bai and Demmel). `beside` is not zero.
fn svd_of_pair(top: f64, beside: f64, bottom: f64) -> ([f64; 2], [Rotation; 2]) {
    if bottom.abs() > top.abs() {
        let (values, rotations) = svd_of_pair(bottom, beside, top);
        let [right, left] =
            rotations.map(|rotation| Rotation { cosine: rotation.sine, sine: rotation.cosine });
        return (values, [left, right]);
    }
    let (large, left, right) = if top.abs() < f64::EPSILON * beside.abs() {
        (
            beside.abs(),
            Rotation { cosine: 1.0, sine: bottom / beside },
            Rotation { cosine: top / beside, sine: 1.0 },
        )
    } else {
        let (gap, slope) = ((top.abs() - bottom.abs()) / top.abs(), beside / top);
        let (outer, inner) = (hypotenuse(2.0 - gap, slope), hypotenuse(gap, slope));
        let growth = 0.5 * (outer + inner);
        let steep = if gap == 0.0 { slope.signum() } else { slope / (inner + gap) };
        let tangent = 0.5 * (slope / (outer + 2.0 - gap) + steep) * (1.0 + growth);
        let right = Rotation::clearing(1.0, tangent).0;
        let left = Rotation {
            cosine: (right.cosine + right.sine * slope) / growth,
            sine: bottom / top * right.sine / growth,
        };
        (top.abs() * growth, left, right)
    };
    // The first column of the rotated matrix gives one sign, and the determinant the other.
    let large = large.copysign(left.cosine * right.apply(top, beside).0);
    ([large, top / large * bottom], [left, right])
}
