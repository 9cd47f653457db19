//! Products, transforms and factorisations. Floats are summed in `f64` and rounded once, at the end.

use std::f64::consts::TAU;

use num_complex::Complex64;

use super::index::*;
use super::number::Number;
use crate::{Convolution, Dimensions, Dot, FftKind, Literal, Transpose, TriangularSolve, Type};

/// Every element, in the family of the result's type.
fn numbers(operand: &Literal, result: &Type) -> Vec<Number> {
    (0..operand.ty().element_count())
        .map(|position| Number::at(operand, position).promote(result.element))
        .collect()
}

pub(super) fn dot_general(lhs: &Literal, rhs: &Literal, dot: &Dot, result: &Type) -> Literal {
    let split = |ty: &Type, batching: &[usize], contracting: &[usize]| {
        let free = other_dimensions(ty.rank(), &[batching, contracting]);
        (offsets(ty, batching), offsets(ty, &free), offsets(ty, contracting))
    };
    let (lhs_batches, rows, lhs_terms) =
        split(lhs.ty(), &dot.lhs_batching_dimensions, &dot.lhs_contracting_dimensions);
    let (rhs_batches, columns, rhs_terms) =
        split(rhs.ty(), &dot.rhs_batching_dimensions, &dot.rhs_contracting_dimensions);
    let (lhs, rhs) = (numbers(lhs, result), numbers(rhs, result));
    tabulate(result, |position| {
        let index = index_at(&[lhs_batches.len(), rows.len(), columns.len()], position);
        let (row, column) =
            (lhs_batches[index[0]] + rows[index[1]], rhs_batches[index[0]] + columns[index[2]]);
        let products =
            lhs_terms.iter().zip(&rhs_terms).map(|(left, right)| lhs[row + left] * rhs[column + right]);
        products.fold(Number::zero(result.element), |sum, product| sum + product).encode(result.element)
    })
}

pub(super) fn convolution(
    input: &Literal,
    kernel: &Literal,
    convolution: &Convolution,
    result: &Type,
) -> Literal {
    let window = &convolution.window.dimensions;
    let (input_ty, kernel_ty) = (input.ty(), kernel.ty());
    let spatial_shape = pick(&input_ty.shape, &convolution.input_spatial_dimensions);
    let window_shape = pick(&kernel_ty.shape, &convolution.kernel_spatial_dimensions);
    let input_batches = offsets(input_ty, &[convolution.input_batch_dimension]);
    let input_features = offsets(input_ty, &[convolution.input_feature_dimension]);
    let input_places = offsets(input_ty, &convolution.input_spatial_dimensions);
    let kernel_inputs = offsets(kernel_ty, &[convolution.kernel_input_feature_dimension]);
    let kernel_outputs = offsets(kernel_ty, &[convolution.kernel_output_feature_dimension]);
    let kernel_places = offsets(kernel_ty, &convolution.kernel_spatial_dimensions);
    let (input, kernel) = (numbers(input, result), numbers(kernel, result));
    tabulate(result, |position| {
        let index = index_at(&result.shape, position);
        let place = pick(&index, &convolution.output_spatial_dimensions);
        // Each group of input features, or of input batches, makes its own run of output features.
        let feature = index[convolution.output_feature_dimension];
        let group = |count: usize| feature / (kernel_outputs.len() / count);
        let features = &input_features[group(convolution.feature_group_count) * kernel_inputs.len()..];
        let first_batch =
            group(convolution.batch_group_count) * result.shape[convolution.output_batch_dimension];
        let batch = input_batches[first_batch + index[convolution.output_batch_dimension]];
        let mut sum = Number::zero(result.element);
        for mut window_index in index_space(&window_shape) {
            let Some(input_index) = under_window(window, &spatial_shape, &place, &window_index) else {
                continue;
            };
            for axis in (0..window.len()).filter(|&axis| window[axis].reversed) {
                window_index[axis] = window_shape[axis] - 1 - window_index[axis];
            }
            let input_start = batch + input_places[position_of(&spatial_shape, &input_index)];
            let kernel_start =
                kernel_outputs[feature] + kernel_places[position_of(&window_shape, &window_index)];
            for (input_offset, kernel_offset) in features.iter().zip(&kernel_inputs) {
                sum = sum + input[input_start + input_offset] * kernel[kernel_start + kernel_offset];
            }
        }
        sum.encode(result.element)
    })
}

pub(super) fn fft(operand: &Literal, kind: FftKind, length: &[usize], result: &Type) -> Literal {
    if operand.ty().shape.contains(&0) || result.shape.contains(&0) {
        return Literal::splat(result.clone(), 0);
    }
    let mut ty = operand.ty().clone();
    let mut values: Vec<Complex64> =
        (0..ty.element_count()).map(|position| Number::at(operand, position).complex()).collect();
    for (dimension, &length) in (ty.rank() - length.len()..).zip(length) {
        let is_inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        let (turn, scale) = if is_inverse { (TAU, length as f64) } else { (-TAU, 1.0) };
        let angles = (0..length).map(|step| turn * step as f64 / length as f64);
        let roots: Vec<Complex64> =
            angles.map(|angle| Complex64::new(libm::cos(angle), libm::sin(angle))).collect();
        let mut shape = ty.shape.clone();
        shape[dimension] = result.shape[dimension];
        let along = offsets(&ty, &[dimension]);
        let transformed = |mut index: Dimensions| {
            let frequency = std::mem::take(&mut index[dimension]);
            let line = &values[position_of(&ty.shape, &index)..];
            // `irfft` is given half of its last dimension; the rest is the conjugate's mirror image.
            let term = |step: usize| {
                along.get(step).map_or_else(|| line[along[length - step]].conj(), |&offset| line[offset])
            };
            (0..length).map(|step| term(step) * roots[step * frequency % length]).sum::<Complex64>() / scale
        };
        values = index_space(&shape).map(transformed).collect();
        ty.shape = shape;
    }
    tabulate(result, |position| Number::Complex(values[position]).encode(result.element))
}

/// The other triangle is zero. A matrix that is not positive definite gives NaN everywhere.
pub(super) fn cholesky(a: &Literal, lower: bool, result: &Type) -> Literal {
    let size = result.shape[result.rank() - 1];
    // Reading the upper triangle as the lower one conjugates both the matrix and its factor.
    let at = |row: usize, column: usize| if lower { row * size + column } else { column * size + row };
    let mut values = numbers(a, result);
    for matrix in values.chunks_mut((size * size).max(1)) {
        for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let products =
                (0..column).map(|inner| matrix[at(row, inner)] * matrix[at(column, inner)].conjugate());
            let rest = products.fold(matrix[at(row, column)], |rest, product| rest - product);
            if column < row {
                matrix[at(row, column)] = rest / matrix[at(column, column)];
                matrix[at(column, row)] = Number::zero(result.element);
            } else if rest.real() > 0.0 {
                matrix[at(row, row)] = Number::Float(rest.real().sqrt());
            } else {
                matrix.fill(Number::Complex(Complex64::new(f64::NAN, f64::NAN)));
                break;
            }
        }
    }
    tabulate(result, |position| values[position].encode(result.element))
}

pub(super) fn triangular_solve(a: &Literal, b: &Literal, solve: TriangularSolve, result: &Type) -> Literal {
    let rank = result.rank();
    let size = a.ty().shape[rank - 1];
    // `x * op(a) = b` is `transpose(op(a)) * transpose(x) = transpose(b)`.
    let is_transposed = (solve.transpose_a != Transpose::None) == solve.left_side;
    let (along, across) = if solve.left_side { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
    let order: Vec<usize> =
        if solve.lower != is_transposed { (0..size).collect() } else { (0..size).rev().collect() };
    let (unknowns, systems) = (offsets(result, &[along]), offsets(result, &[across]));
    let (a, mut x) = (numbers(a, result), numbers(b, result));
    for (a, x) in a.chunks((size * size).max(1)).zip(x.chunks_mut((size * systems.len()).max(1))) {
        let coefficient = |row: usize, column: usize| {
            let value = a[if is_transposed { column * size + row } else { row * size + column }];
            if solve.transpose_a == Transpose::Adjoint { value.conjugate() } else { value }
        };
        for system in &systems {
            for (solved, &row) in order.iter().enumerate() {
                let products = order[..solved]
                    .iter()
                    .map(|&column| coefficient(row, column) * x[system + unknowns[column]]);
                let rest = products.fold(x[system + unknowns[row]], |rest, product| rest - product);
                x[system + unknowns[row]] =
                    if solve.unit_diagonal { rest } else { rest / coefficient(row, row) };
            }
        }
    }
    tabulate(result, |position| x[position].encode(result.element))
}
