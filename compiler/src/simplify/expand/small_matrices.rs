//! Factors and solves of tiny real matrices, and the sorts of their pivots, as plain ops.
//!
//! In a loop on a GPU, as in a Kalman filter or an
//! implicit step, a library's launches would take far longer, and would keep the loop from being one kernel.

use ferrule_stablehlo::{
    BinaryOp, Direction, ElementType, OpKind, Result, Transpose, TriangularSolve, Type, UnaryOp, ValueId,
    Values,
};
use smallvec::smallvec;

use crate::simplify::Graph;

/// The code grows with the square of the order.
const LARGEST_ORDER: usize = 8;

impl Graph<'_> {
    /// Whether work on rows of this length is better unrolled than given to a library.
    pub(super) fn unrolls(&self, order: usize) -> bool {
        (1..=LARGEST_ORDER).contains(&order) && self.target.runs_tasks_in_blocks() && self.in_loop()
    }

    pub(super) fn on_small_matrices(
        &mut self,
        kind: &OpKind,
        operands: &[ValueId],
        types: &[Type],
    ) -> Option<Values> {
        let &a = operands.first()?;
        let &[order, columns] = self.ty(a).shape.last_chunk()?;
        if order != columns
            || !matches!(self.element(a), ElementType::F32 | ElementType::F64)
            || !self.unrolls(order)
        {
            return None;
        }
        match kind {
            OpKind::Cholesky { lower } => Some(smallvec![self.cholesky(a, *lower)]),
            OpKind::TriangularSolve(solve) => Some(smallvec![self.substitution(a, operands[1], *solve)]),
            OpKind::CustomCall(call) if call.target == "ferrule.lu" && operands.len() == 1 => {
                let ty = self.ty(a);
                let pivots = Type::new(ElementType::I32, &ty.shape[..ty.rank() - 1]);
                (*types == [ty.clone(), pivots.clone(), pivots]).then(|| self.elimination(a))
            }
            _ => None,
        }
    }

    fn transposed_if(&mut self, is_wanted: bool, x: ValueId) -> ValueId {
        let rank = self.ty(x).rank();
        if is_wanted {
            self.transpose(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
        } else {
            x
        }
    }

    fn rows_of(&mut self, x: ValueId) -> Vec<ValueId> {
        let along = self.ty(x).rank() - 2;
        (0..self.ty(x).shape[along]).map(|row| self.slice_along(x, along, row, 1)).collect()
    }

    fn stacked(&mut self, rows: &[ValueId]) -> ValueId {
        self.concatenate(rows, self.ty(rows[0]).rank() - 2)
    }

    /// One element of a row, in each place of a row like another.
    fn entry(&mut self, row: ValueId, column: usize, like: ValueId) -> ValueId {
        let (shape, last) = (self.shape(like), self.ty(row).rank() - 1);
        let element = self.slice_along(row, last, column, 1);
        self.broadcast(element, &shape, &(0..=last).collect::<Vec<_>>())
    }

    fn less_product(&mut self, x: ValueId, first: ValueId, second: ValueId) -> ValueId {
        let product = self.binary(BinaryOp::Multiply, first, second);
        self.binary(BinaryOp::Subtract, x, product)
    }

    /// A row made of three: one for the places before a column, one for that, and one for those after it.
    fn around(&mut self, column: usize, [before, at, after]: [ValueId; 3]) -> ValueId {
        let shape = self.shape(at);
        let places = self.iota(ElementType::I32, &shape, shape.len() - 1);
        let [is_before, is_at] =
            [Direction::Less, Direction::Equal].map(|it| self.compare_with(it, places, column as u128));
        let rest = self.select(is_at, at, after);
        self.select(is_before, before, rest)
    }

    /// The other triangle is zero. A matrix that is not positive definite gives NaN everywhere.
    fn cholesky(&mut self, a: ValueId, lower: bool) -> ValueId {
        let upper = self.transposed_if(lower, a);
        let mut rows = self.rows_of(upper);
        let (zero, mut is_definite) = (self.number_like(rows[0], 0.0), None);
        for at in 0..rows.len() {
            let rest = rows[..at].iter().fold(rows[at], |rest, &above| {
                let factor = self.entry(above, at, above);
                self.less_product(rest, factor, above)
            });
            let square = self.entry(rest, at, rest);
            let root = self.unary(UnaryOp::Sqrt, square);
            let quotients = self.binary(BinaryOp::Divide, rest, root);
            rows[at] = self.around(at, [zero, root, quotients]);
            let is_positive = self.compare(Direction::Greater, square, zero);
            is_definite = Some(
                is_definite.map_or(is_positive, |so_far| self.binary(BinaryOp::And, so_far, is_positive)),
            );
        }
        if let Some(is_definite) = is_definite {
            let failed = self.number_like(zero, f64::NAN);
            rows.iter_mut().for_each(|row| *row = self.select(is_definite, *row, failed));
        }
        let factor = self.stacked(&rows);
        self.transposed_if(lower, factor)
    }

    fn substitution(&mut self, a: ValueId, b: ValueId, solve: TriangularSolve) -> ValueId {
        // `x * op(a) = b` is `transpose(op(a)) * transpose(x) = transpose(b)`.
        let is_transposed = (solve.transpose_a != Transpose::None) == solve.left_side;
        let (a, b) = (self.transposed_if(is_transposed, a), self.transposed_if(!solve.left_side, b));
        let (equations, mut unknowns) = (self.rows_of(a), self.rows_of(b));
        let mut order: Vec<_> = (0..equations.len()).collect();
        if solve.lower == is_transposed {
            order.reverse();
        }
        for (solved, &row) in order.iter().enumerate() {
            let rest = order[..solved].iter().fold(unknowns[row], |rest, &column| {
                let coefficient = self.entry(equations[row], column, rest);
                self.less_product(rest, coefficient, unknowns[column])
            });
            let diagonal = self.entry(equations[row], row, rest);
            unknowns[row] =
                if solve.unit_diagonal { rest } else { self.binary(BinaryOp::Divide, rest, diagonal) };
        }
        let x = self.stacked(&unknowns);
        self.transposed_if(!solve.left_side, x)
    }

    /// The LU factors, the pivots and the order of the rows. As in LAPACK, the first of the largest wins, and a zero pivot divides nothing.
    fn elimination(&mut self, a: ValueId) -> Values {
        let (mut rows, mut pivots) = (self.rows_of(a), Vec::new());
        let (shape, zero) = (self.shape(rows[0]), self.number_like(rows[0], 0.0));
        let integers = self.zeros(Type::new(ElementType::I32, &shape));
        let mut origins: Vec<_> = (0..rows.len()).map(|at| self.bits_like(integers, at as u128)).collect();
        for at in 0..rows.len() {
            let size = |graph: &mut Self, row: ValueId| {
                let entry = graph.entry(row, at, row);
                graph.unary(UnaryOp::Abs, entry)
            };
            let (first, first_origin, mut chosen) =
                (rows[at], origins[at], self.bits_like(integers, at as u128));
            let mut largest = size(self, first);
            for below in at + 1..rows.len() {
                let (own, number) = (size(self, rows[below]), self.bits_like(integers, below as u128));
                let wins = self.compare(Direction::Greater, own, largest);
                (largest, chosen) = (self.select(wins, own, largest), self.select(wins, number, chosen));
                rows[at] = self.select(wins, rows[below], rows[at]);
                origins[at] = self.select(wins, origins[below], origins[at]);
            }
            let (top, pivot) = (rows[at], self.entry(rows[at], at, first));
            let is_zero = self.compare(Direction::Equal, pivot, zero);
            for (below, row) in rows.iter_mut().enumerate().skip(at + 1) {
                let is_swapped = self.compare_with(Direction::Equal, chosen, below as u128);
                let old = self.select(is_swapped, first, *row);
                origins[below] = self.select(is_swapped, first_origin, origins[below]);
                let entry = self.entry(old, at, old);
                let quotient = self.binary(BinaryOp::Divide, entry, pivot);
                let factor = self.select(is_zero, entry, quotient);
                let rest = self.less_product(old, factor, top);
                *row = self.around(at, [old, factor, rest]);
            }
            pivots.push(chosen);
        }
        let [pivots, origins] = [pivots, origins].map(|rows| {
            let firsts: Vec<_> =
                rows.iter().map(|&row| self.slice_along(row, shape.len() - 1, 0, 1)).collect();
            let column = self.stacked(&firsts);
            self.reshape(column, &self.shape(column)[..shape.len() - 1])
        });
        smallvec![self.stacked(&rows), pivots, origins]
    }

    /// The first `keep` positions of the stable order of short rows of integers. Each key counts those before it.
    pub(super) fn argsort_by_counting(&mut self, keys: ValueId, keep: usize) -> Result<ValueId> {
        let (shape, last) = (self.shape(keys), self.ty(keys).rank() - 1);
        let pairs = [&shape[..], &shape[last..]].concat();
        let along = |axis: usize| (0..last).chain([axis]).collect::<Vec<_>>();
        let [own, other] = [last, last + 1].map(|axis| self.broadcast(keys, &pairs, &along(axis)));
        let [place, other_place] = [last, last + 1].map(|axis| self.iota(ElementType::I32, &pairs, axis));
        let [is_less, is_equal] = [Direction::Less, Direction::Equal].map(|it| self.compare(it, other, own));
        let is_earlier = self.compare(Direction::Less, other_place, place);
        let is_before = self.select(is_equal, is_earlier, is_less);
        let counted = self.convert(is_before, ElementType::I32);
        let ranks = self.sum(counted, &[last + 1])?;
        let ranks = self.broadcast(ranks, &pairs, &along(last + 1));
        let (is_here, zero) = (self.compare(Direction::Equal, ranks, place), self.bits_like(place, 0));
        let found = self.select(is_here, other_place, zero);
        let order = self.sum(found, &[last + 1])?;
        Ok(self.slice_along(order, last, 0, keep.min(shape[last])))
    }
}
