//! Triangular systems, on row-major arrays.
//!
//! Small ones are plain loops that allocate nothing, because filters and samplers call them at every step.
//! Larger ones are `faer`'s products, between substitutions in blocks that stay in the first-level cache.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef};
use ferrule_threads::Team;

use crate::TriangularSolve;
use crate::cancel::poll;
use crate::copy::copy;
use crate::error::Result;
use crate::product::multiply_in_tiles;
use crate::scalar::{Scalar, divide};
use crate::share::{for_strips, strips};
use crate::simd::{add_multiple, dot, widest};

/// The largest order for plain loops.
pub(crate) const SMALL: usize = 12;
/// The largest order that is solved by substitution.
const BLOCK: usize = 32;

/// Replaces the right-hand sides in `sides` by the solution.
pub(crate) fn solve<T: Scalar>(
    problem: &TriangularSolve,
    matrix: &[T],
    sides: &mut [T],
    team: Team,
) -> Result<()> {
    let &TriangularSolve { rows, columns, left_side, unit_diagonal, conjugate, .. } = problem;
    let order = if left_side { rows } else { columns };
    // `X A = B` is `Aᵀ Xᵀ = Bᵀ`.
    let is_transposed = problem.transpose == left_side;
    let lower = problem.lower != is_transposed;
    if order > SMALL || sides.len() > 4 * SMALL * SMALL {
        let (matrix, sides) = (
            MatRef::from_row_major_slice(matrix, order, order),
            MatMut::from_row_major_slice_mut(sides, rows, columns),
        );
        let matrix = if is_transposed { matrix.transpose() } else { matrix };
        let sides = if left_side { sides } else { sides.transpose_mut() };
        return Triangle { matrix, lower, unit_diagonal, conjugate }.solve(sides, team);
    }
    let (row_step, column_step) = if is_transposed { (1, order) } else { (order, 1) };
    let element =
        |row: usize, column: usize| matrix[row * row_step + column * column_step].conjugate_if(conjugate);
    let steps = || {
        (0..order).map(|step| if lower { (step, 0..step) } else { (order - 1 - step, order - step..order) })
    };
    if left_side && columns > 1 {
        for (row, known) in steps() {
            let (before, rest) = sides.split_at_mut(row * columns);
            let (own, after) = rest.split_at_mut(columns);
            let solved = if lower { before } else { after };
            known.enumerate().for_each(|(index, column)| {
                add_multiple(own, -element(row, column), &solved[index * columns..])
            });
            if !unit_diagonal {
                divide(own.iter_mut(), element(row, row));
            }
        }
    } else {
        for side in sides.chunks_exact_mut(order) {
            for (row, known) in steps() {
                let rest = known.fold(side[row], |rest, column| rest - element(row, column) * side[column]);
                side[row] = if unit_diagonal { rest } else { rest.over(element(row, row)) };
            }
        }
    }
    Ok(())
}

/// One triangle of a square matrix, whose rows or columns are dense.
#[derive(Clone, Copy)]
pub(crate) struct Triangle<'a, T> {
    pub matrix: MatRef<'a, T>,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub conjugate: bool,
}

impl<T: Scalar> Triangle<'_, T> {
    /// Replaces each column of `sides` by its solution.
    pub fn solve(self, sides: MatMut<'_, T>, team: Team) -> Result<()> {
        if sides.ncols() > 2 {
            return for_strips(team, sides, self.matrix.nrows() / 2, &|strip, team| {
                self.solve_by_halves(strip, team)
            });
        }
        for mut side in sides.col_iter_mut() {
            let mut vector: Vec<T> =
                side.rb().iter().map(|element| element.conjugate_if(self.conjugate)).collect();
            widest(
                #[inline(always)]
                |_| self.solve_vector(&mut vector),
            )?;
            side.rb_mut()
                .iter_mut()
                .zip(vector)
                .for_each(|(to, from)| *to = from.conjugate_if(self.conjugate));
        }
        Ok(())
    }

    /// Reads the matrix once, in the order of its memory, and takes no notice of `conjugate`.
    #[inline(always)]
    fn solve_vector(self, vector: &mut [T]) -> Result<()> {
        let (order, by_rows) = (vector.len(), self.matrix.col_stride() == 1);
        let lines = if by_rows { self.matrix.transpose() } else { self.matrix };
        let lines = lines.try_as_col_major().expect("rows or columns are dense");
        for step in 0..order {
            let index = if self.lower { step } else { order - 1 - step };
            if step % BLOCK == BLOCK - 1 {
                poll(order)?;
            }
            let line = lines.col(index).as_slice();
            let others = if self.lower == by_rows { 0..index } else { index + 1..order };
            let mut value = vector[index];
            if by_rows {
                value -= dot(&line[others.clone()], false, &vector[others.clone()]);
            }
            vector[index] = if self.unit_diagonal { value } else { value.over(line[index]) };
            if !by_rows {
                let factor = -vector[index];
                add_multiple(&mut vector[others.clone()], factor, &line[others]);
            }
        }
        Ok(())
    }

    fn solve_by_halves(self, sides: MatMut<'_, T>, team: Team) -> Result<()> {
        let order = self.matrix.nrows();
        if order <= BLOCK {
            // Four vectors of sides hide the latency of a subtraction.
            match (size_of::<T>(), sides.ncols()) {
                (4, 33..) => self.substitute::<64>(sides),
                (4, 17..) | (8, 17..) => self.substitute::<32>(sides),
                _ => self.substitute::<16>(sides),
            }
            return Ok(());
        }
        let middle = (order / 2).next_multiple_of(16);
        let ((top_left, top_right, bottom_left, bottom_right), (top, bottom)) =
            (self.matrix.split_at(middle, middle), sides.split_at_row_mut(middle));
        let ((first, mut known), between, (second, mut rest)) = match self.lower {
            true => ((top_left, top), bottom_left, (bottom_right, bottom)),
            false => ((bottom_right, bottom), top_right, (top_left, top)),
        };
        Triangle { matrix: first, ..self }.solve_by_halves(known.rb_mut(), team)?;
        multiply_in_tiles(
            rest.rb_mut(),
            Accum::Add,
            -1.0,
            (between, self.conjugate),
            (known.rb(), false),
            team,
        )?;
        Triangle { matrix: second, ..self }.solve_by_halves(rest, team)
    }

    fn substitute<const WIDTH: usize>(self, sides: MatMut<'_, T>) {
        let matrix = if self.lower { self.matrix } else { self.matrix.reverse_rows_and_cols() };
        let order = matrix.nrows();
        let mut rows = [[T::zero(); WIDTH]; BLOCK];
        let rows = &mut rows[..order];
        for (_, strip) in strips(sides, WIDTH) {
            let width = strip.ncols();
            copy(
                strip.rb(),
                MatMut::from_row_major_slice_mut(rows.as_flattened_mut(), order, WIDTH).get_mut(.., ..width),
            );
            widest(
                #[inline(always)]
                |_| {
                    let at = |step: usize| if self.lower { step } else { order - 1 - step };
                    for (step, line) in matrix.row_iter().enumerate() {
                        let mut row = rows[at(step)];
                        for (earlier, element) in line.iter().take(step).enumerate() {
                            add_multiple(&mut row, -element.conjugate_if(self.conjugate), &rows[at(earlier)]);
                        }
                        rows[at(step)] = row;
                        if !self.unit_diagonal {
                            divide(rows[at(step)].iter_mut(), line[step].conjugate_if(self.conjugate));
                        }
                    }
                },
            );
            copy(MatRef::from_row_major_slice(rows.as_flattened(), order, WIDTH).get(.., ..width), strip);
        }
    }
}
