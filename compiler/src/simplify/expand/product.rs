//! Matrix products and convolutions: for the target's library where it takes them, and otherwise as sums.
//!
//! A product that is left for a library has the form `[batch.., m, k] × [batch.., k, n]`. The transposes and
//! reshapes that bring it there usually end up as strides.

use ferrule_stablehlo::{
    BinaryOp, Convolution, Dimensions, Dot, ElementType, Family, OpKind, Pad, Precision, Result, Type,
    UnaryOp, ValueId, WindowDimension,
};

use crate::classify::{is_narrow_float, is_within_tf32, needs_full_precision};
use crate::scalar::TF32_MANTISSA_BITS;
use crate::simplify::Graph;
use crate::{ProductSize, Target};

/// The most views through which an operand is traced to the bytes that it was widened from.
const MOST_VIEWS: usize = 4;
/// A sum of so many products of bytes stays below 2²⁴, and so is exact in `f32`.
const EXACT_TERMS: usize = 256;

/// The type in which products are made and summed.
fn accumulator(operands: [ElementType; 2], result: ElementType) -> ElementType {
    let all = [operands[0], operands[1], result];
    let double = all.iter().any(|element| element.real_part() == ElementType::F64);
    if all.iter().any(|element| element.is_complex()) {
        if double { ElementType::C128 } else { ElementType::C64 }
    } else if all.iter().any(|element| element.is_float()) {
        if double { ElementType::F64 } else { ElementType::F32 }
    } else if result.family() == Family::Bool || result.bits() == 64 {
        result
    } else {
        // The low bits of a wider sum are those of the narrow one.
        ElementType::I32
    }
}

impl Graph<'_> {
    pub(super) fn dot(
        &mut self,
        dot: &Dot,
        mut lhs: ValueId,
        mut rhs: ValueId,
        ty: &Type,
    ) -> Result<ValueId> {
        if self.ty(lhs).element_count() == 0 {
            return Ok(self.zeros(ty.clone()));
        } else if let Some(product) = self.with_positions_first(dot, [lhs, rhs], ty)? {
            return Ok(product);
        }
        if let Some(algorithm) = dot.algorithm.filter(|algorithm| algorithm.num_primitive_operations == 1) {
            lhs = algorithm.lhs_precision_type.map_or(lhs, |element| self.convert(lhs, element));
            rhs = algorithm.rhs_precision_type.map_or(rhs, |element| self.convert(rhs, element));
        }
        let summed_in = dot
            .algorithm
            .map(|algorithm| algorithm.accumulation_type)
            .filter(|&wide| wide == ElementType::F64);
        let element = accumulator([self.element(lhs), self.element(rhs)], summed_in.unwrap_or(ty.element));

        // The order of the contracted dimensions is free, so it follows the larger operand's memory.
        let mut contracted: Vec<_> =
            dot.lhs_contracting_dimensions.iter().zip(&dot.rhs_contracting_dimensions).collect();
        let lhs_leads = self.ty(lhs).element_count() >= self.ty(rhs).element_count();
        contracted.sort_by_key(|&(left, right)| if lhs_leads { left } else { right });
        let (lhs_k, rhs_k): (Dimensions, Dimensions) =
            contracted.into_iter().map(|(&left, &right)| (left, right)).unzip();
        let free = |rank, batch: &[usize], k: &[usize]| -> Dimensions {
            (0..rank).filter(|at| !batch.contains(at) && !k.contains(at)).collect()
        };
        let (lhs_batch, rhs_batch) = (&dot.lhs_batching_dimensions, &dot.rhs_batching_dimensions);
        let lhs_m = free(self.ty(lhs).rank(), lhs_batch, &lhs_k);
        let rhs_n = free(self.ty(rhs).rank(), rhs_batch, &rhs_k);
        let extent = |x, dimensions: &[usize]| dimensions.iter().map(|&at| self.ty(x).shape[at]).product();
        let size = ProductSize {
            batch: extent(lhs, lhs_batch),
            m: extent(lhs, &lhs_m),
            n: extent(rhs, &rhs_n),
            k: extent(lhs, &lhs_k),
        };
        // A vector has no batch to agree with.
        let may_round = !needs_full_precision(dot) && !lhs_m.is_empty() && !rhs_n.is_empty();
        let is_fused = element == ElementType::F32 && self.is_fused_product([lhs, rhs], size, may_round);
        if !is_fused
            && let Some(product) = self.product_by_rows(dot, [lhs, rhs], [&lhs_m, &rhs_n], size, ty)?
        {
            return Ok(product);
        }

        let bytes =
            self.as_bytes([lhs, rhs], element, |target, byte| target.takes_product(byte, element, size));
        [lhs, rhs] = bytes.unwrap_or([lhs, rhs]);
        let narrow = self.element(lhs);
        let (matrix, along) = if size.n == 1 { (lhs, &lhs_k) } else { (rhs, &rhs_k) };
        let takes_rows = size.m.min(size.n) == 1
            && self.runs_along_given_rows(matrix, along)
            && self.target.takes_row_products(narrow, element, size);
        let given = [narrow, self.element(rhs)];
        let are_alike = narrow == given[1] || given.iter().all(|given| given.is_float() && given.bits() == 8);
        let takes_narrow = bytes.is_some()
            || (are_alike
                && !is_fused
                && given.iter().all(|&given| {
                    (takes_rows && given == narrow) || self.target.takes_product(given, element, size)
                }));
        if !takes_narrow {
            [lhs, rhs] = [lhs, rhs].map(|operand| self.convert(operand, element));
        }
        let part = element.real_part();
        let uses_tf32 = self.uses_tf32(lhs, size.k).map(|is_long| is_long && may_round);
        let product = if takes_narrow || (!is_fused && self.target.takes_product(part, part, size)) {
            let exact = Dot { precision: Precision::Highest, ..Dot::default() };
            let dot = if uses_tf32 == Some(false) { &exact } else { dot };
            let batch = &ty.shape[..lhs_batch.len()];
            let matrices = |rows, columns| [batch, &[rows, columns]].concat();
            let lhs = self.transpose(lhs, &[&lhs_batch[..], &lhs_m, &lhs_k].concat());
            let rhs = self.transpose(rhs, &[&rhs_batch[..], &rhs_k, &rhs_n].concat());
            let operands =
                [self.reshape(lhs, &matrices(size.m, size.k)), self.reshape(rhs, &matrices(size.k, size.n))];
            let kind = OpKind::DotGeneral(Box::new(Dot {
                lhs_batching_dimensions: (0..batch.len()).collect(),
                rhs_batching_dimensions: (0..batch.len()).collect(),
                lhs_contracting_dimensions: Dimensions::from_elem(batch.len() + 1, 1),
                rhs_contracting_dimensions: Dimensions::from_elem(batch.len(), 1),
                ..*dot
            }));
            let result = Type::new(element, &matrices(size.m, size.n));
            let product = if takes_narrow {
                self.emit(kind, &operands, result)
            } else {
                self.by_parts(&kind, operands, &result)
            };
            self.reshape(product, &ty.shape)
        } else {
            if uses_tf32 == Some(true) {
                [lhs, rhs] = self.in_tf32([lhs, rhs]);
            }
            // The grid is the result's dimensions and then the contracted ones.
            let grid: Dimensions =
                ty.shape.iter().copied().chain(lhs_k.iter().map(|&at| self.ty(lhs).shape[at])).collect();
            let mut spread = |x, batch: &[usize], free: &[usize], first_free, k: &[usize]| {
                let mut targets = Dimensions::from_elem(0, self.ty(x).rank());
                for (dimensions, first) in [(batch, 0), (free, first_free), (k, ty.rank())] {
                    dimensions.iter().enumerate().for_each(|(offset, &at)| targets[at] = first + offset);
                }
                self.broadcast(x, &grid, &targets)
            };
            let lhs = spread(lhs, lhs_batch, &lhs_m, lhs_batch.len(), &lhs_k);
            let rhs = spread(rhs, rhs_batch, &rhs_n, lhs_batch.len() + lhs_m.len(), &rhs_k);
            let terms = self.binary(BinaryOp::Multiply, lhs, rhs);
            if lhs_k.is_empty() {
                terms
            } else {
                self.sum(terms, &(ty.rank()..grid.len()).collect::<Dimensions>())?
            }
        };
        Ok(self.convert(product, ty.element))
    }

    /// Whether sums of so many terms use TF32 by default, if that is for the compiler to say of this operand.
    fn uses_tf32(&self, operand: ValueId, terms: usize) -> Option<bool> {
        let least = self.target.least_tf32_terms()?;
        (self.element(operand).real_part() == ElementType::F32).then_some(terms >= least)
    }

    /// Rounds factors as a library would for a larger batch. Those that come from a narrow type fit already.
    fn in_tf32(&mut self, factors: [ValueId; 2]) -> [ValueId; 2] {
        let round = |graph: &mut Self, x| {
            let kind = OpKind::ReducePrecision { exponent_bits: 8, mantissa_bits: TF32_MANTISSA_BITS };
            graph.emit(kind, &[x], graph.ty(x).clone())
        };
        factors.map(|factor| match factor {
            x if matches!(self.producer(x), Some((OpKind::Convert, from)) if is_within_tf32(self.element(from))) => x,
            x if self.element(x).is_complex() => {
                let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| self.unary(part, x));
                let [real, imaginary] = parts.map(|part| round(self, part));
                self.binary(BinaryOp::Complex, real, imaginary)
            }
            x => round(self, x),
        })
    }

    /// Whether `matrix` is a parameter, or its transpose, and the `contracted` dimension is that parameter's last.
    fn runs_along_given_rows(&self, matrix: ValueId, contracted: &[usize]) -> bool {
        let (source, last) = match self.producer(matrix) {
            Some((OpKind::Transpose { permutation }, source)) if permutation[..] == [1, 0] => (source, 0),
            _ => (matrix, 1),
        };
        self.ty(matrix).rank() == 2 && contracted == [last] && self.definition(source).is_none()
    }

    /// The operands as the 8-bit integers that they are or were widened from, if `sum` is `i32` and the target `takes` them.
    fn as_bytes(
        &mut self,
        operands: [ValueId; 2],
        sum: ElementType,
        takes: impl Fn(&dyn Target, ElementType) -> bool,
    ) -> Option<[ValueId; 2]> {
        let [lhs, rhs] = operands.map(|x| (sum == ElementType::I32).then(|| self.widened_from(x)).flatten());
        let (lhs, rhs) = lhs.zip(rhs).filter(|((byte, _), _)| takes(self.target, self.element(*byte)))?;
        Some([lhs, rhs].map(|(mut x, views)| {
            for (kind, shape) in views.into_iter().rev() {
                x = self.emit(kind, &[x], Type::new(self.element(x), &shape));
            }
            x
        }))
    }

    /// An array of 8-bit integers, and the views of it, last first, that have the values of `x` in their low 32 bits.
    fn widened_from(&self, mut x: ValueId) -> Option<(ValueId, Vec<(OpKind, Dimensions)>)> {
        let mut views = Vec::new();
        while !matches!(self.element(x), ElementType::I8 | ElementType::U8) {
            let (kind, source) = self.producer(x).filter(|_| views.len() < MOST_VIEWS)?;
            match kind {
                OpKind::Convert => {
                    use ElementType::{I8, I16, I32, U8, U16, U32};
                    let steps = (self.element(source), self.element(x));
                    matches!(steps, (I8 | U8 | I16 | U16, I32 | U32) | (I8 | U8, I16) | (U8, U16))
                        .then_some(())?;
                }
                OpKind::Transpose { .. } | OpKind::Reshape | OpKind::Reverse { .. } | OpKind::Slice(_) => {
                    views.push((kind.clone(), self.ty(x).shape.clone()));
                }
                _ => return None,
            }
            x = source;
        }
        Some((x, views))
    }

    /// Adds a bilinear op, as four real ones if it is complex.
    fn by_parts(&mut self, kind: &OpKind, operands: [ValueId; 2], ty: &Type) -> ValueId {
        if !ty.element.is_complex() {
            return self.emit(kind.clone(), &operands, ty.clone());
        }
        let [[a, b], [c, d]] =
            operands.map(|x| [UnaryOp::Real, UnaryOp::Imag].map(|part| self.unary(part, x)));
        let real = ty.with_element(ty.element.real_part());
        let [ac, bd, ad, bc] =
            [[a, c], [b, d], [a, d], [b, c]].map(|pair| self.emit(kind.clone(), &pair, real.clone()));
        let parts = [self.binary(BinaryOp::Subtract, ac, bd), self.binary(BinaryOp::Add, ad, bc)];
        self.binary(BinaryOp::Complex, parts[0], parts[1])
    }

    /// A convolution that no library takes has no padding and no dilation of its input.
    pub(super) fn convolution(
        &mut self,
        convolution: &Convolution,
        lhs: ValueId,
        rhs: ValueId,
        ty: &Type,
    ) -> Result<ValueId> {
        if self.ty(lhs).element_count() == 0 || self.ty(rhs).element_count() == 0 {
            return Ok(self.zeros(ty.clone()));
        }
        if let Some(dot) = as_product(convolution) {
            let features =
                [convolution.kernel_input_feature_dimension, convolution.kernel_output_feature_dimension];
            let rhs = self.transpose(rhs, &[&convolution.kernel_spatial_dimensions, &features[..]].concat());
            let matrix: Dimensions = self.ty(rhs).shape[ty.rank() - 2..].into();
            let rhs = self.reshape(rhs, &matrix);
            return self.dot(&dot, lhs, rhs, ty);
        }
        let mut convolution = convolution.clone();
        let given = [self.element(lhs), self.element(rhs)];
        let terms = term_count(&convolution, self.ty(rhs));
        let multiplications = ty.element_count().saturating_mul(terms);
        let stays_narrow = is_narrow_float(ty.element)
            && given == [ty.element; 2]
            && self.target.takes_convolution(ty.element, multiplications);
        let mut element = if stays_narrow { ty.element } else { accumulator(given, ty.element) };
        let bytes = self
            .as_bytes([lhs, rhs], element, |target, byte| target.takes_convolution(byte, multiplications));
        // Instructions for bytes gain by sharing an input among outputs, which a depthwise convolution does not.
        let groups = convolution.feature_group_count * convolution.batch_group_count;
        let is_depthwise = groups > 1 && groups == ty.shape[convolution.output_feature_dimension];
        let sum = element;
        let [mut lhs, mut rhs] = match bytes {
            Some(bytes) if !is_depthwise => bytes,
            Some(bytes) if terms <= EXACT_TERMS => {
                element = ElementType::F32;
                bytes.map(|operand| self.convert(operand, element))
            }
            _ => [lhs, rhs].map(|operand| self.convert(operand, element)),
        };
        while let Some((OpKind::Reverse { dimensions }, source)) = self.producer(rhs)
            && dimensions.iter().all(|at| convolution.kernel_spatial_dimensions.contains(at))
        {
            for (window, at) in
                convolution.window.dimensions.iter_mut().zip(&convolution.kernel_spatial_dimensions)
            {
                window.reversed ^= dimensions.contains(at);
            }
            rhs = source;
        }
        // TF32 is for what a library takes even in a batch of one. Tensor cores need several channels.
        let batch = ty.shape[convolution.output_batch_dimension].max(1);
        let suits_tf32 = self.ty(rhs).shape[convolution.kernel_input_feature_dimension] > 1
            && self.target.takes_convolution(ElementType::F32, multiplications / batch);
        if self.uses_tf32(lhs, terms).is_some_and(|is_long| !(is_long && suits_tf32)) {
            convolution.precision = Precision::Highest;
        }
        if !takes_convolution(self.target, &convolution, self.ty(rhs), ty) {
            let rank = ty.rank();
            let mut pad =
                Pad { low: vec![0; rank].into(), high: vec![0; rank].into(), interior: vec![0; rank].into() };
            for (window, &at) in
                convolution.window.dimensions.iter_mut().zip(&convolution.input_spatial_dimensions)
            {
                pad.low[at] = std::mem::take(&mut window.padding_low);
                pad.high[at] = std::mem::take(&mut window.padding_high);
                pad.interior[at] = std::mem::replace(&mut window.base_dilation, 1) - 1;
            }
            let zero = self.zeros(Type::scalar(element));
            lhs = self.pad(lhs, zero, pad);
        }
        let result =
            self.by_parts(&OpKind::Convolution(Box::new(convolution)), [lhs, rhs], &ty.with_element(element));
        let result = self.convert(result, sum);
        Ok(self.convert(result, ty.element))
    }
}

/// A convolution that only mixes the channels of each pixel, which come last, as a product with its filter's matrix.
fn as_product(convolution: &Convolution) -> Option<Dot> {
    let Convolution { window, input_feature_dimension: channels, .. } = convolution;
    let is_pointwise = |along: &WindowDimension| {
        [along.size, along.stride, along.base_dilation] == [1; 3]
            && [along.padding_low, along.padding_high] == [0; 2]
    };
    let is_product = window.dimensions.iter().all(is_pointwise)
        && [convolution.feature_group_count, convolution.batch_group_count] == [1; 2]
        && [*channels, convolution.output_feature_dimension] == [window.dimensions.len() + 1; 2]
        && convolution.input_spatial_dimensions == convolution.output_spatial_dimensions;
    is_product.then(|| Dot {
        lhs_contracting_dimensions: Dimensions::from_elem(*channels, 1),
        rhs_contracting_dimensions: Dimensions::from_elem(0, 1),
        precision: convolution.precision,
        ..Dot::default()
    })
}

/// Whether the target's library does a convolution with this kernel and result.
pub(crate) fn takes_convolution(
    target: &dyn Target,
    convolution: &Convolution,
    kernel: &Type,
    result: &Type,
) -> bool {
    let multiplications = result.element_count().saturating_mul(term_count(convolution, kernel));
    target.takes_convolution(kernel.element.real_part(), multiplications)
}

/// The length of each of a convolution's sums.
fn term_count(convolution: &Convolution, kernel: &Type) -> usize {
    kernel.element_count() / kernel.shape[convolution.kernel_output_feature_dimension]
}
