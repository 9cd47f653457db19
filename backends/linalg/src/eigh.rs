//! Hermitian matrices: the reduction to tridiagonal form, and its eigenvalues.
//!
//! Large matrices take `faer`'s divide and conquer. Small ones take the implicit QL iteration, which is faster
//! there.

use faer::Par;
use faer::diag::{DiagMut, DiagRef};
use faer::dyn_stack::StackReq;
use faer::linalg::evd;
use ferrule_threads::Team;

use crate::cancel::{abandonable, poll};
use crate::error::{Result, Stop, answer};
use crate::householder::{Reflectors, reflector};
use crate::matrix::{Matrix, Submatrix};
use crate::product::with_stack;
use crate::rotations::{Rotation, Rotator, sort_values};
use crate::scalar::{Real, Scalar, hypotenuse, normaliser};
use crate::simd::{LANES, add_multiple, dot, total, widest};

/// Divide and conquer is faster once a column of real parts has this size.
const LARGE_BYTES: usize = 4 << 10;
/// From this order on, divide and conquer takes some tenths of a second.
const LONG_ORDER: usize = 2048;
/// The least part of a triangle that is worth a task, and a vector of partial sums.
const PART_ELEMENTS: usize = 32 << 10;
/// One thread adds the parts up, and with more that would take longer than a part does.
const MOST_PARTS: usize = 32;

/// LAPACK's `sytrd` and `hetrd` on the lower triangle. The two diagonals stay in the matrix.
pub(crate) fn tridiagonalise<T: Scalar>(matrix: &mut Matrix<T>, taus: &mut [T], team: Team) -> Result<()> {
    let order = matrix.rows;
    // A step subtracts `v wᴴ + w vᴴ`. That is put off to the next step, so each reads the matrix once.
    let mut work = Matrix::<T>::zeros(order, 4)?;
    let [mut v, mut w, mut next_v, mut next_w] = work.columns_mut(0);
    let mut products = None;
    widest(
        #[inline(always)]
        |_| {
            for index in 0..order {
                poll(order)?;
                let column = &mut matrix.column_mut(index)[index..];
                add_multiple(column, -w[index].conjugate(), &v[index..]);
                add_multiple(column, -v[index].conjugate(), &w[index..]);
                column[0] = T::of(column[0].re());
                let first = index + 1;
                if first == order {
                    break;
                }
                let tau = reflector(&mut column[1..]);
                taus[index] = tau;
                next_v[first..].copy_from_slice(&column[1..]);
                next_v[first] = T::one();
                let (triangle, vectors) =
                    (matrix.block(first, first..order), [&v[first..], &w[first..], &next_v[first..]]);
                if part_count(order - first) == 1 {
                    next_w[first..].fill(T::zero());
                    update_columns(triangle, vectors, 0, &mut next_w[first..]);
                } else {
                    let products = match &mut products {
                        Some(products) => products,
                        none => none.insert(Matrix::zeros(order, part_count(order) - 1)?),
                    };
                    update_in_parts(triangle, vectors, &mut next_w[first..], products, team)?;
                }
                next_w[first..].iter_mut().for_each(|element| *element *= tau);
                let correction = T::of(-0.5) * tau * dot(&next_w[first..], true, &next_v[first..]);
                add_multiple(&mut next_w[first..], correction, &next_v[first..]);
                std::mem::swap(&mut v, &mut next_v);
                std::mem::swap(&mut w, &mut next_w);
            }
            Ok(())
        },
    )
}

/// In how many parts a step sums its product with a triangle of this order. That changes the rounding, so it does not
/// depend on the threads.
pub(crate) fn part_count(order: usize) -> usize {
    1 << (order * order / 2 / PART_ELEMENTS).clamp(1, MOST_PARTS).ilog2()
}

/// [`update_and_multiply`] for the first columns of a lower triangle.
#[inline(always)]
fn update_columns<T: Scalar>(
    mut strip: Submatrix<'_, T>,
    [v, w, vector]: [&[T]; 3],
    first: usize,
    product: &mut [T],
) {
    for (column, at) in (0..strip.columns).zip(first..) {
        update_and_multiply(
            &mut strip.column(column)[at..],
            &v[at..],
            &w[at..],
            &vector[at..],
            &mut product[at..],
        );
    }
}

/// The same for a whole triangle, in strips of equal areas. Each strip but the first adds to a column of `products`.
#[inline(never)]
fn update_in_parts<T: Scalar>(
    mut triangle: Submatrix<'_, T>,
    vectors: [&[T]; 3],
    product: &mut [T],
    products: &mut Matrix<T>,
    team: Team,
) -> Result<()> {
    let (order, parts, stride) = (triangle.columns, part_count(triangle.columns), products.stride);
    let edge = |part: usize| order - (order * order * (parts - part) / parts).isqrt();
    let targets =
        [&mut *product].into_iter().chain(products.data().chunks_mut(stride).map(|own| &mut own[..order]));
    let strips = (0..parts).map(|part| (edge(part), triangle.take_columns(edge(part + 1) - edge(part))));
    team.try_for_each::<_, Stop>(strips.zip(targets), &|((first, strip), product)| {
        product[first..].fill(T::zero());
        widest(
            #[inline(always)]
            |_| update_columns(strip, vectors, first, product),
        );
        Ok(())
    })?;
    for part in 1..parts {
        let terms = product.iter_mut().zip(products.column(part - 1)).skip(edge(part));
        terms.for_each(|(sum, &term)| *sum += term);
    }
    Ok(())
}

/// Subtracts `v wᴴ + w vᴴ` from a column that starts on the diagonal, and adds what it and its mirror image
/// contribute to the matrix's product with `vector`.
#[inline(always)]
fn update_and_multiply<T: Scalar>(column: &mut [T], v: &[T], w: &[T], vector: &[T], product: &mut [T]) {
    let (own_v, own_w, weight) = (v[0].conjugate(), w[0].conjugate(), vector[0]);
    column[0] = T::of((column[0] - v[0] * own_w - w[0] * own_v).re());
    let mut sum = column[0] * weight;
    let (length, edge) = (column.len(), 1 + (column.len() - 1) % LANES);
    let (v, w, vector, product) = (&v[..length], &w[..length], &vector[..length], &mut product[..length]);
    for row in 1..edge {
        let element = column[row] - v[row] * own_w - w[row] * own_v;
        column[row] = element;
        product[row] += element * weight;
        sum += element.conjugate() * vector[row];
    }
    if edge < length {
        let mut sums = [T::zero(); LANES];
        let targets = column[edge..]
            .as_chunks_mut::<LANES>()
            .0
            .iter_mut()
            .zip(product[edge..].as_chunks_mut::<LANES>().0);
        let [v, w, vector] = [v, w, vector].map(|values| values[edge..].as_chunks::<LANES>().0);
        for ((column, product), ((&v, &w), &vector)) in targets.zip(v.iter().zip(w).zip(vector)) {
            let (mut elements, mut products) = (*column, *product);
            for lane in 0..LANES {
                elements[lane] = elements[lane] - v[lane] * own_w - w[lane] * own_v;
                products[lane] += elements[lane] * weight;
                sums[lane] += elements[lane].conjugate() * vector[lane];
            }
            (*column, *product) = (elements, products);
        }
        sum += total(sums);
    }
    product[0] += sum;
}

/// Eigenvalues in ascending order, and eigenvectors as columns, from the lower triangle of `matrix`.
pub(crate) fn eigh<T: Scalar>(
    mut matrix: Matrix<T>,
    vectors: &mut [T],
    values: &mut [T::Part],
    team: Team,
) -> Result<()> {
    let order = matrix.rows;
    let factor = matrix.make_safe()?;
    let mut taus = vec![T::zero(); order - 1];
    tridiagonalise(&mut matrix, &mut taus, team)?;
    let mut bands: Vec<f64> = (0..2 * order - 1)
        .map(|at| if at < order { matrix[(at, at)] } else { matrix[(at + 1 - order, at - order)] }.re())
        .collect();
    let (diagonal, beside) = bands.split_at_mut(order);
    let reflectors = Reflectors { vectors: &matrix, taus: &taus, shift: 1, team };
    let mut basis;
    if is_divided::<T>(order)
        && let Some(inner) = answer::<_, Stop>(divide_and_conquer(diagonal, beside))?
    {
        basis = Matrix::from_fn(order, order, team, |row, column| T::of(inner[(row, column)]))?;
        reflectors.apply(&mut basis, false)?;
    } else {
        basis = reflectors.to_matrix(order)?;
        diagonalise(diagonal, beside, &mut Rotator::new(Some(&mut basis), order)?)?;
        sort_values(
            diagonal,
            |first, second| first < second,
            |first, second| basis.swap_columns(first, second),
        );
    }
    basis.write_rows(vectors, team)?;
    values.iter_mut().zip(diagonal).for_each(|(to, value)| *to = T::Part::of(*value * factor));
    Ok(())
}

/// Whether a matrix takes divide and conquer.
pub(crate) fn is_divided<T: Scalar>(order: usize) -> bool {
    order * size_of::<T::Part>() >= LARGE_BYTES
}

fn parameters() -> faer::Spec<evd::SelfAdjointEvdParams, f64> {
    faer::Spec::new(evd::SelfAdjointEvdParams { recursion_threshold: 32, ..faer::Auto::<f64>::auto() })
}

/// The working space of divide and conquer.
pub(crate) fn stack_needs(order: usize) -> StackReq {
    evd::self_adjoint_evd_scratch::<f64>(order, evd::ComputeEigenvectors::Yes, Par::Seq, parameters())
}

/// Replaces the diagonal by the eigenvalues, and returns the eigenvectors; or fails and changes nothing.
fn divide_and_conquer(diagonal: &mut [f64], beside: &[f64]) -> Result<Matrix<f64>> {
    let order = diagonal.len();
    // `faer`'s tolerances expect elements near 1.
    let largest =
        diagonal.iter().chain(beside).fold(f64::MIN_POSITIVE, |most, element| element.abs().max(most));
    let factor = normaliser::<f64>(largest);
    let bands: Vec<f64> = diagonal.iter().chain(beside).map(|element| element * factor).collect();
    let bytes = stack_needs(order).unaligned_bytes_required() + order * order * size_of::<f64>();
    let (values, vectors) = abandonable(order >= LONG_ORDER, bytes, move || {
        let (mut values, mut vectors) = (vec![0.0; order], Matrix::zeros(order, order)?);
        let outcome = with_stack(stack_needs(order), |stack| {
            evd::tridiagonal_self_adjoint_evd(
                DiagRef::from_slice(&bands[..order]),
                DiagRef::from_slice(&bands[order..]),
                DiagMut::from_slice_mut(&mut values),
                Some(vectors.view_mut()),
                Par::Seq,
                stack,
                parameters(),
            )
        })?;
        if outcome.is_err() || !vectors.data().iter().chain(&values).all(|element| element.is_finite()) {
            return Err(Stop::NoAnswer);
        }
        Ok((values, vectors))
    })??;
    diagonal.iter_mut().zip(values).for_each(|(to, value)| *to = value / factor);
    Ok(vectors)
}

/// Sweeps run from the start of a block to its end, where eigenvalues appear. That should be the end with the
/// smaller element, so the whole matrix is mirrored whenever it is not.
fn diagonalise<R: Real>(diagonal: &mut [f64], beside: &mut [f64], basis: &mut Rotator<'_, R>) -> Result<()> {
    let (order, rounding) = (diagonal.len(), R::EPSILON / 2.0);
    let is_negligible = |diagonal: &[f64], beside: &[f64], index: usize| {
        beside[index].powi(2)
            <= rounding * rounding * diagonal[index].abs() * diagonal[index + 1].abs() + f64::MIN_POSITIVE
    };
    let (mut sweeps_left, mut is_mirrored, mut next) = (30 * order, false, 0);
    while next < order {
        let position = |index: usize, is_mirrored: bool| if is_mirrored { order - 1 - index } else { index };
        let is_split = |&index: &usize| {
            is_negligible(diagonal, beside, position(index + usize::from(is_mirrored), is_mirrored))
        };
        let last = (next..order - 1).find(is_split).unwrap_or(order - 1);
        let ends = [next, last];
        next = last + 1;
        let [top, bottom] = ends.map(|index| diagonal[position(index, is_mirrored)].abs());
        if ends[0] < last && (bottom >= top) != is_mirrored {
            diagonal.reverse();
            beside.reverse();
            basis.mirror(order);
            is_mirrored = !is_mirrored;
        }
        let [first, second] = ends.map(|index| position(index, is_mirrored));
        let (start, mut end) = (first.min(second), first.max(second));
        while end > start {
            let begin = (start..end)
                .rev()
                .find(|&index| is_negligible(diagonal, beside, index))
                .map_or(start, |index| index + 1);
            if begin > start {
                beside[begin - 1] = 0.0;
            }
            match end - begin {
                0 => end -= 1,
                1 => {
                    // Signs and order must not depend on the mirroring.
                    let (low, high) = if is_mirrored { (end, begin) } else { (begin, end) };
                    let rotation;
                    (diagonal[low], diagonal[high], rotation) =
                        eigh_of_pair(diagonal[low], beside[begin], diagonal[high]);
                    basis.rotate(begin, if is_mirrored { rotation.inverse() } else { rotation });
                    beside[begin] = 0.0;
                }
                _ => {
                    sweeps_left = sweeps_left.checked_sub(1).ok_or(Stop::NoAnswer)?;
                    poll(order)?;
                    sweep(&mut diagonal[..=end], &mut beside[..end], begin, basis);
                }
            }
        }
        // The block's new diagonal must not make the element that ends it count again.
        if last + 1 < order {
            beside[position(last + usize::from(is_mirrored), is_mirrored)] = 0.0;
        }
    }
    if is_mirrored {
        diagonal.reverse();
    }
    Ok(())
}

/// One implicit step with Wilkinson's shift, from `begin` to the end.
fn sweep<R: Real>(diagonal: &mut [f64], beside: &mut [f64], begin: usize, basis: &mut Rotator<'_, R>) {
    let end = beside.len();
    let gap = (diagonal[end - 1] - diagonal[end]) / (2.0 * beside[end - 1]);
    let mut lead =
        diagonal[begin] - diagonal[end] + beside[end - 1] / (gap + hypotenuse(gap, 1.0).copysign(gap));
    let (mut rotation, mut moved) = (Rotation { cosine: 1.0, sine: 1.0 }, 0.0);
    for index in begin..end {
        let (bulge, kept) = (rotation.sine * beside[index], rotation.cosine * beside[index]);
        let length;
        (rotation, length) = Rotation::clearing(lead, bulge);
        if index > begin {
            beside[index - 1] = length;
        }
        let current = diagonal[index] - moved;
        let mixed = (diagonal[index + 1] - current) * rotation.sine + 2.0 * rotation.cosine * kept;
        moved = rotation.sine * mixed;
        diagonal[index] = current + moved;
        lead = rotation.cosine * mixed - kept;
        basis.rotate(index, rotation);
    }
    diagonal[end] -= moved;
    beside[end - 1] = lead;
}

/// The eigenvalues of a symmetric 2 × 2 matrix, the one of larger magnitude first, and the rotation to them.
fn eigh_of_pair(first: f64, beside: f64, second: f64) -> (f64, f64, Rotation) {
    let (sum, difference) = (first + second, first - second);
    let root = hypotenuse(difference, 2.0 * beside);
    let large = 0.5 * if sum < 0.0 { sum - root } else { sum + root };
    let small = if sum == 0.0 { -large } else { first / large * second - beside / large * beside };
    let lead = if difference < 0.0 { difference - root } else { difference + root };
    // `(-2 beside, lead)` is an eigenvector; its larger element is made positive.
    let sign = if lead.abs() > 2.0 * beside.abs() { lead } else { -beside };
    let length = hypotenuse(lead, 2.0 * beside).copysign(sign);
    let (cosine, sine) = (-2.0 * beside / length, lead / length);
    (
        large,
        small,
        if (sum < 0.0) == (difference < 0.0) {
            Rotation { cosine: -sine, sine: cosine }
        } else {
            Rotation { cosine, sine }
        },
    )
}
