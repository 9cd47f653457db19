//! The ops that work on each element by itself, and those that make elements from nothing.

use super::{Check, check_dimension, common_shape, require};
use crate::Family::{Bool, Complex, Float, Signed, Unsigned};
use crate::*;

pub(super) fn check_family(ty: &Type, families: &[Family]) -> Result<()> {
    require!(
        families.contains(&ty.element.family()),
        "the op is not defined on elements of type {}",
        ty.element
    );
    Ok(())
}

impl Check<'_> {
    pub(super) fn unary(&self, op: UnaryOp) -> Result<()> {
        use UnaryOp::*;
        let [operand] = self.operands()?;
        let families: &[Family] = match op {
            Abs | Sign => &[Float, Signed, Complex],
            Ceil | Floor | IsFinite | RoundNearestAfz | RoundNearestEven => &[Float],
            CountLeadingZeros | Popcnt => &[Signed, Unsigned],
            Negate => &[Float, Signed, Unsigned, Complex],
            Not => &[Bool, Signed, Unsigned],
            Cbrt | Cosine | Exp2 | Exponential | ExponentialMinusOne | Imag | Log | Log2 | LogPlusOne
            | Logistic | Real | Rsqrt | Sine | Sqrt | Tan | Tanh => &[Float, Complex],
        };
        check_family(operand, families)?;
        let element = match op {
            Abs | Imag | Real => operand.element.real_part(),
            IsFinite => ElementType::Bool,
            _ => operand.element,
        };
        self.result_has(element, &operand.shape)
    }

    pub(super) fn binary(&self, op: BinaryOp) -> Result<()> {
        use BinaryOp::*;
        let [lhs, rhs] = self.operands()?;
        require!(lhs == rhs, "the operands must have one type");
        let families: &[Family] = match op {
            Add | Maximum | Minimum | Multiply => return self.result_is(lhs),
            And | Or | Xor => &[Bool, Signed, Unsigned],
            Atan2 => &[Float, Family::Complex],
            Divide | Power | Remainder | Subtract => &[Float, Signed, Unsigned, Family::Complex],
            ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => &[Signed, Unsigned],
            Complex => {
                return match lhs.element {
                    ElementType::F32 => self.result_has(ElementType::C64, &lhs.shape),
                    ElementType::F64 => self.result_has(ElementType::C128, &lhs.shape),
                    _ => check_family(lhs, &[]),
                };
            }
        };
        check_family(lhs, families)?;
        self.result_is(lhs)
    }

    pub(super) fn fma(&self) -> Result<()> {
        let [lhs, rhs, addend] = self.operands()?;
        require!(lhs == rhs && lhs == addend, "the operands must have one type");
        check_family(lhs, &[Float])?;
        self.result_is(lhs)
    }

    pub(super) fn compare(&self, total_order: bool) -> Result<()> {
        let [lhs, rhs] = self.operands()?;
        require!(lhs == rhs, "the operands must have one type");
        require!(!total_order || lhs.element.is_float(), "only floats have a total order of their own");
        self.result_has(ElementType::Bool, &lhs.shape)
    }

    pub(super) fn select(&self) -> Result<()> {
        let [predicate, on_true, on_false] = self.operands()?;
        require!(on_true == on_false, "the two choices must have one type");
        require!(
            predicate.element == ElementType::Bool
                && (predicate.rank() == 0 || predicate.shape == on_true.shape),
            "the predicate must be of i1, and a scalar or of the choices' shape"
        );
        self.result_is(on_true)
    }

    pub(super) fn clamp(&self) -> Result<()> {
        let [minimum, operand, maximum] = self.operands()?;
        let fits = |bound: &Type| {
            bound.element == operand.element && (bound.rank() == 0 || bound.shape == operand.shape)
        };
        require!(
            fits(minimum) && fits(maximum),
            "each bound must have the operand's type, or be a scalar of it"
        );
        self.result_is(operand)
    }

    pub(super) fn convert(&self) -> Result<()> {
        let [operand] = self.operands()?;
        self.result_has(self.result()?.element, &operand.shape)
    }

    pub(super) fn bitcast_convert(&self) -> Result<()> {
        let ([operand], result) = (self.operands()?, self.result()?);
        require!(
            operand.element.is_complex() == result.element.is_complex(),
            "only complex types cast to complex types"
        );
        let (narrow, wide) = if operand.element.bits() < result.element.bits() {
            (operand, result)
        } else {
            (result, operand)
        };
        let (narrow_bits, wide_bits) = (narrow.element.bits(), wide.element.bits());
        require!(wide_bits % narrow_bits == 0, "{wide_bits} bits do not divide into parts of {narrow_bits}");
        let mut shape = wide.shape.clone();
        shape.extend((narrow_bits < wide_bits).then_some((wide_bits / narrow_bits) as usize));
        require!(narrow.shape == shape, "the bits of {wide} make {}", Type::new(narrow.element, &shape));
        Ok(())
    }

    pub(super) fn reduce_precision(&self, exponent_bits: u32) -> Result<()> {
        let [operand] = self.operands()?;
        require!(exponent_bits >= 1, "`exponent_bits` must be at least 1");
        check_family(operand, &[Float])?;
        self.result_is(operand)
    }

    pub(super) fn map(&self) -> Result<()> {
        let (inputs, result) = (self.operand_types(), self.result()?);
        self.result_has(result.element, common_shape("inputs", &inputs)?)?;
        self.scalar_region_is(0, "computation", inputs.iter().map(|input| input.element), &[result.element])
    }

    pub(super) fn iota(&self, dimension: usize) -> Result<()> {
        let ([], result) = (self.operands()?, self.result()?);
        check_family(result, &[Signed, Unsigned, Float, Complex])?;
        check_dimension(dimension, result)
    }

    pub(super) fn rng(&self, distribution: RngDistribution) -> Result<()> {
        let ([first, second], result) = (self.operands()?, self.result()?);
        require!(
            first == second && *first == Type::scalar(result.element),
            "the operands must be scalars of the result's type"
        );
        match distribution {
            RngDistribution::Uniform => check_family(result, &[Bool, Signed, Unsigned, Float]),
            RngDistribution::Normal => check_family(result, &[Float]),
        }
    }

    pub(super) fn rng_bit_generator(&self, algorithm: RngAlgorithm) -> Result<()> {
        let [state] = self.operands()?;
        let fits = state.shape[..] == [2] || (state.shape[..] == [3] && algorithm != RngAlgorithm::ThreeFry);
        require!(
            state.element == ElementType::U64 && fits,
            "the state must be two ui64, or three for Philox"
        );
        let results = self.types(&self.op.results);
        require!(
            results.len() == 2 && results[0] == state,
            "the results must be the next state and the output"
        );
        check_family(results[1], &[Signed, Unsigned, Float])
    }
}
