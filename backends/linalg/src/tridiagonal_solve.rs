//! Tridiagonal systems, by elimination with row pivoting.

use ferrule_memory::Buffer;

use crate::cancel::poll;
use crate::error::{Result, Stop};
use crate::scalar::Scalar;
use crate::simd::add_multiple;

/// A row may be only a few operations, beside which asking about cancellation would show.
const ROWS_PER_CHECK: usize = 64;

/// Replaces the row-major right-hand sides by the solution. The first element of `lower` and the last of
/// `upper` are ignored. A singular matrix has no answer, unless pivots may be moved away from zero.
pub(crate) fn solve<T: Scalar>(
    [lower, diagonal, upper]: [&[T]; 3],
    sides: &mut [T],
    perturb_singular: bool,
) -> Result<()> {
    let (order, width) = (diagonal.len(), sides.len() / diagonal.len());
    let above = |row: usize| if row + 1 < order { upper[row] } else { T::zero() };
    let poll_row = |row: usize| if row.is_multiple_of(ROWS_PER_CHECK) { poll(order) } else { Ok(()) };
    // Each row of the triangular factor, from its diagonal on.
    let mut factor = Buffer::<[T; 3]>::new(order)?;
    let mut current = [diagonal[0], above(0), T::zero()];
    for row in 1..order {
        poll_row(row)?;
        let mut next = [lower[row], diagonal[row], above(row)];
        let (own, below) = sides[(row - 1) * width..][..2 * width].split_at_mut(width);
        if next[0].size() > current[0].size() {
            std::mem::swap(&mut current, &mut next);
            own.swap_with_slice(below);
        }
        let multiplier = if next[0] == T::zero() { T::zero() } else { next[0].over(current[0]) };
        add_multiple(below, -multiplier, own);
        factor[row - 1] = current;
        current = [next[1] - multiplier * current[1], next[2] - multiplier * current[2], T::zero()];
    }
    factor[order - 1] = current;

    let largest = |elements: &[T]| elements.iter().fold(0.0, |most, element| element.size().max(most));
    let least_pivot = perturb_singular.then(|| T::EPSILON * largest(factor.as_flattened()));
    for (row, &[mut pivot, near, far]) in factor.iter().enumerate().rev() {
        poll_row(row)?;
        let (own, solved) = sides[row * width..].split_at_mut(width);
        add_multiple(own, -near, solved);
        add_multiple(own, -far, solved.get(width..).unwrap_or_default());
        if let Some(least) = least_pivot {
            // Only a pivot that would overflow the solution is moved: a small one can be exact.
            let safe = T::TINY * largest(own).max(1.0);
            if pivot.size() < safe {
                pivot = T::of(least.max(safe).copysign(pivot.re()));
            }
        } else if pivot == T::zero() {
            return Err(Stop::NoAnswer);
        }
        own.iter_mut().for_each(|element| *element = element.over(pivot));
    }
    Ok(())
}
