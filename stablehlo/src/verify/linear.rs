//! Products, convolutions, Fourier transforms and the two ops of linear algebra.

use super::elementwise::check_family;
use super::reductions::window_count;
use super::{Check, DimensionSet, require};
use crate::*;

impl Check<'_> {
    pub(super) fn dot_general(&self, dot: &Dot) -> Result<()> {
        let [lhs, rhs] = self.operands()?;
        let left = [&dot.lhs_batching_dimensions[..], &dot.lhs_contracting_dimensions];
        let right = [&dot.rhs_batching_dimensions[..], &dot.rhs_contracting_dimensions];
        let left_set = DimensionSet::new("the left operand", &left, lhs.rank())?;
        let right_set = DimensionSet::new("the right operand", &right, rhs.rank())?;
        let sizes = |ty: &Type, dimensions: &[usize]| {
            dimensions.iter().map(|&at| ty.shape[at]).collect::<Dimensions>()
        };
        for (side, name) in ["batching", "contracting"].into_iter().enumerate() {
            let (left, right) = (sizes(lhs, left[side]), sizes(rhs, right[side]));
            require!(left == right, "the {name} dimensions have the sizes {left:?} and {right:?}");
        }
        if let Some(algorithm) = dot.algorithm {
            let types = [
                algorithm.lhs_precision_type,
                algorithm.rhs_precision_type,
                Some(algorithm.accumulation_type),
            ];
            require!(
                types.into_iter().flatten().all(ElementType::is_float),
                "the algorithm's types must be floats"
            );
            require!(algorithm.num_primitive_operations > 0, "`num_primitive_operations` must be at least 1");
        }
        let mut shape = sizes(lhs, left[0]);
        shape.extend(left_set.others(&lhs.shape).chain(right_set.others(&rhs.shape)));
        self.result_has(self.result()?.element, &shape)
    }

    pub(super) fn convolution(&self, convolution: &Convolution) -> Result<()> {
        let [lhs, rhs] = self.operands()?;
        let Convolution { feature_group_count: feature_groups, batch_group_count: batch_groups, .. } =
            *convolution;
        let rank = convolution.window.dimensions.len() + 2;
        require!(lhs.rank() == rank && rhs.rank() == rank, "both operands must have rank {rank}");
        let input = [convolution.input_batch_dimension, convolution.input_feature_dimension];
        let kernel =
            [convolution.kernel_input_feature_dimension, convolution.kernel_output_feature_dimension];
        let output = [convolution.output_batch_dimension, convolution.output_feature_dimension];
        for (name, pair, spatial) in [
            ("the input", input, &convolution.input_spatial_dimensions),
            ("the kernel", kernel, &convolution.kernel_spatial_dimensions),
            ("the output", output, &convolution.output_spatial_dimensions),
        ] {
            require!(spatial.len() == rank - 2, "{name} must have {} spatial dimensions", rank - 2);
            DimensionSet::new(name, &[&pair, spatial], rank)?;
        }
        let [batch, features] = input.map(|at| lhs.shape[at]);
        let [kernel_inputs, kernel_outputs] = kernel.map(|at| rhs.shape[at]);
        require!(
            feature_groups.min(batch_groups) == 1,
            "one group count must be 1, and the other at least 1"
        );
        require!(
            kernel_inputs.checked_mul(feature_groups) == Some(features),
            "{feature_groups} groups of {kernel_inputs} features do not make the input's {features}"
        );
        require!(batch % batch_groups == 0, "a batch of {batch} does not divide into {batch_groups} groups");
        let groups = feature_groups.max(batch_groups);
        require!(
            kernel_outputs % groups == 0,
            "{kernel_outputs} output features do not divide into {groups} groups"
        );
        let mut shape = Dimensions::from_elem(0, rank);
        (shape[output[0]], shape[output[1]]) = (batch / batch_groups, kernel_outputs);
        for (at, window) in convolution.window.dimensions.iter().enumerate() {
            require!(
                window.size == rhs.shape[convolution.kernel_spatial_dimensions[at]],
                "the window must have the kernel's size"
            );
            let size = lhs.shape[convolution.input_spatial_dimensions[at]];
            shape[convolution.output_spatial_dimensions[at]] = window_count(size, window)?;
        }
        self.result_has(self.result()?.element, &shape)
    }

    pub(super) fn fft(&self, kind: FftKind, length: &[usize]) -> Result<()> {
        let ([operand], result) = (self.operands()?, self.result()?);
        require!((1..=3).contains(&length.len()), "`fft_length` must have 1 to 3 entries");
        let (signal, spectrum) = if kind == FftKind::Irfft { (result, operand) } else { (operand, result) };
        require!(signal.shape.ends_with(length), "`fft_length` must be the last sizes of {signal}");
        check_family(spectrum, &[Family::Complex])?;
        let (mut element, mut shape) = (spectrum.element, signal.shape.clone());
        if matches!(kind, FftKind::Rfft | FftKind::Irfft) {
            element = element.real_part();
            let last = &mut shape[signal.rank() - 1];
            // No samples come from one coefficient as well as from none.
            let is_empty = *last == 0 && (kind == FftKind::Rfft || spectrum.shape.last() == Some(&0));
            *last = if is_empty { 0 } else { *last / 2 + 1 };
        }
        require!(
            signal.element == element,
            "a spectrum of {} belongs to a signal of {element}",
            spectrum.element
        );
        require!(spectrum.shape == shape, "the spectrum must have the shape {shape:?}");
        Ok(())
    }

    pub(super) fn cholesky(&self) -> Result<()> {
        let [matrix] = self.operands()?;
        check_square(matrix)?;
        self.result_is(matrix)
    }

    pub(super) fn triangular_solve(&self, solve: &TriangularSolve) -> Result<()> {
        let [a, b] = self.operands()?;
        check_square(a)?;
        let batch = a.rank() - 2;
        require!(
            a.element == b.element && a.rank() == b.rank(),
            "the operands must have one element type and rank"
        );
        require!(a.shape[..batch] == b.shape[..batch], "the operands must have the same batch dimensions");
        let (side, at) = if solve.left_side { ("rows", batch) } else { ("columns", batch + 1) };
        require!(b.shape[at] == a.shape[batch], "the second operand must have {} {side}", a.shape[batch]);
        self.result_is(b)
    }
}

fn check_square(matrix: &Type) -> Result<()> {
    require!(
        matches!(matrix.shape[..], [.., rows, columns] if rows == columns),
        "{matrix} is not a batch of square matrices"
    );
    check_family(matrix, &[Family::Float, Family::Complex])
}
