//! Integer arithmetic, with what x86 lacks built from what it has.

use ferrule_compiler::kernel::Binary::{self, *};
use ferrule_compiler::kernel::{Comparison, Scalar, Unary};

use super::emitter::Emitter;
use super::instruction::{Format, Instruction, Register, View};
use super::opcodes::Op;

impl Emitter {
    pub(super) fn integer_binary(
        &mut self,
        op: Binary,
        format: Format,
        a: Register,
        b: Register,
    ) -> Register {
        let (a, b) = if op == Multiply && self.known(format, a).is_some() { (b, a) } else { (a, b) };
        if let Some(result) = self.known(format, b).and_then(|bits| self.reduce_strength(op, format, a, bits))
        {
            return result;
        }
        let (bits, is_lacking) = (u64::from(format.ty.bits()), format.is_wide() && !self.avx512);
        let op = match op {
            Divide | DivideUnsigned if format.is_wide() && self.avx512 && format.lanes > 2 => {
                return self.divide_in_steps(op == Divide, format, a, b);
            }
            Divide | DivideUnsigned if format.is_wide() => {
                return self.divide_each(op == Divide, format, a, b);
            }
            Divide | DivideUnsigned => return self.divide_as_floats(op == Divide, format, a, b),
            Multiply if is_lacking => {
                let [[low, first], [second, _]] = self.partial_products(format, a, b);
                let middle = self.binary(Add, format, first, second);
                let middle = self.by_constant(ShiftLeft, format, middle, 32);
                return self.binary(Add, format, low, middle);
            }
            Minimum | Maximum | MinimumUnsigned | MaximumUnsigned if is_lacking => {
                let order =
                    if matches!(op, Minimum | Maximum) { Comparison::Less } else { Comparison::LessUnsigned };
                let less = self.compare(order, format, a, b);
                let (a, b) = if matches!(op, Minimum | MinimumUnsigned) { (a, b) } else { (b, a) };
                return self.select(format, less, a, b);
            }
            ShiftRightArithmetic if is_lacking => {
                let zero = self.constant(format, 0);
                let signs = self.op(Op::GreaterI64, format.width(), [zero, a]);
                if self.known(format, b).is_some_and(|amount| amount >= 63) {
                    return signs;
                }
                let flipped = self.binary(Xor, format, a, signs);
                let shifted = self.binary(ShiftRightLogical, format, flipped, b);
                return self.binary(Xor, format, shifted, signs);
            }
            RotateLeft if !self.avx512 => {
                let (up, all) = (self.by_constant(And, format, b, bits - 1), self.constant(format, bits));
                let down = match self.known(format, up) {
                    Some(up) => self.constant(format, bits - up),
                    None => self.binary(Subtract, format, all, up),
                };
                let (high, low) =
                    (self.binary(ShiftLeft, format, a, up), self.binary(ShiftRightLogical, format, a, down));
                return self.binary(Or, format, high, low);
            }
            Add => format.pick(Op::AddI32, Op::AddI64),
            Subtract => format.pick(Op::SubtractI32, Op::SubtractI64),
            Multiply => format.pick(Op::MultiplyI32, Op::MultiplyI64),
            Minimum => format.pick(Op::MinimumI32, Op::MinimumI64),
            Maximum => format.pick(Op::MaximumI32, Op::MaximumI64),
            MinimumUnsigned => format.pick(Op::MinimumUnsignedI32, Op::MinimumUnsignedI64),
            MaximumUnsigned => format.pick(Op::MaximumUnsignedI32, Op::MaximumUnsignedI64),
            And => format.pick(Op::And, Op::And64),
            Or => format.pick(Op::Or, Op::Or64),
            Xor => format.pick(Op::Xor, Op::Xor64),
            ShiftLeft => format.pick(Op::ShiftLeftI32, Op::ShiftLeftI64),
            ShiftRightLogical => format.pick(Op::ShiftRightI32, Op::ShiftRightI64),
            ShiftRightArithmetic => format.pick(Op::ShiftSignedI32, Op::ShiftSignedI64),
            RotateLeft => format.pick(Op::RotateI32, Op::RotateI64),
            Scale => unreachable!("{op:?} takes floats"),
            Hardware(_) => unreachable!("{op:?} is only for GPUs"),
        };
        self.op(op, format.width(), [a, b])
    }

    /// `op(a, b)` for a constant `b`, if there is a better way than the general one.
    fn reduce_strength(&mut self, op: Binary, format: Format, a: Register, b: u64) -> Option<Register> {
        let (op, amount) = match op {
            Add | Subtract | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic if b == 0 => {
                return Some(a);
            }
            Multiply if b.is_power_of_two() => {
                return Some(self.by_constant(ShiftLeft, format, a, b.ilog2().into()));
            }
            DivideUnsigned if b != 0 => return Some(self.divide_by(format, a, b, false)),
            Divide if b != 0 => {
                let divisor = format.ty.signed(b);
                let signs = self.by_constant(ShiftRightArithmetic, format, a, 63);
                let magnitude = self.negate_where(format, a, signs);
                let quotient = self.divide_by(format, magnitude, divisor.unsigned_abs(), true);
                let signs = self.by_constant(Xor, format, signs, (divisor >> 63) as u64);
                return Some(self.negate_where(format, quotient, signs));
            }
            ShiftLeft => (format.pick(Op::ShiftLeftByI32, Op::ShiftLeftByI64), b.min(64)),
            ShiftRightLogical => (format.pick(Op::ShiftRightByI32, Op::ShiftRightByI64), b.min(64)),
            ShiftRightArithmetic if self.avx512 || !format.is_wide() => {
                if let Some(extended) =
                    (!format.is_wide()).then(|| self.extended_load(format, a, b)).flatten()
                {
                    return Some(extended);
                }
                (format.pick(Op::ShiftSignedByI32, Op::ShiftSignedByI64), b.min(64))
            }
            RotateLeft if self.avx512 => (format.pick(Op::RotateByI32, Op::RotateByI64), b % 64),
            _ => return None,
        };
        Some(self.op_with(op, format.width(), [a], amount as i32))
    }

    /// Negates the lanes in which `signs` is all ones.
    fn negate_where(&mut self, format: Format, a: Register, signs: Register) -> Register {
        let flipped = self.binary(Xor, format, a, signs);
        self.binary(Subtract, format, flipped, signs)
    }

    /// The products of the low and high halves of 64-bit lanes.
    fn partial_products(&mut self, format: Format, a: Register, b: Register) -> [[Register; 2]; 2] {
        let [a, b] = [a, b].map(|value| [value, self.by_constant(ShiftRightLogical, format, value, 32)]);
        a.map(|a| b.map(|b| self.op(Op::MultiplyHalves, format.width(), [a, b])))
    }

    /// The upper half of the unsigned product.
    fn multiply_high(&mut self, format: Format, a: Register, factor: u64) -> Register {
        let wide = format.reinterpreted(Scalar::I64);
        let factor = self.constant(wide, factor);
        let [[low, first], [second, high]] = self.partial_products(wide, a, factor);
        let carry = self.by_constant(ShiftRightLogical, wide, low, 32);
        if !format.is_wide() {
            return self.shuffle(format, [carry, second], |lane| Some((lane % 2, lane)));
        }
        let first = self.binary(Add, wide, first, carry);
        let kept = self.by_constant(And, wide, first, u32::MAX.into());
        let second = self.binary(Add, wide, second, kept);
        [first, second].into_iter().fold(high, |sum, part| {
            let carry = self.by_constant(ShiftRightLogical, wide, part, 32);
            self.binary(Add, wide, sum, carry)
        })
    }

    /// Unsigned division by a reciprocal, after Granlund and Montgomery. A `is_small` dividend is at most
    /// half the type's range, which lets the reciprocal fit in a lane.
    fn divide_by(&mut self, format: Format, a: Register, divisor: u64, is_small: bool) -> Register {
        let shift = divisor.ilog2();
        let scaled = if divisor.is_power_of_two() {
            a
        } else if is_small {
            let reciprocal = (1u128 << (format.ty.bits() + shift)) / u128::from(divisor) + 1;
            self.multiply_high(format, a, reciprocal as u64)
        } else {
            let excess = (2u128 << shift) - u128::from(divisor);
            let high = self.multiply_high(
                format,
                a,
                ((excess << format.ty.bits()) / u128::from(divisor) + 1) as u64,
            );
            let rest = self.binary(Subtract, format, a, high);
            let rest = self.by_constant(ShiftRightLogical, format, rest, 1);
            self.binary(Add, format, high, rest)
        };
        self.by_constant(ShiftRightLogical, format, scaled, shift.into())
    }

    /// 32-bit division is exact in `F64`.
    fn divide_as_floats(&mut self, is_signed: bool, format: Format, a: Register, b: Register) -> Register {
        if 8 * format.lanes > self.vector_size() {
            let (half, width) = (Format { lanes: format.lanes / 2, ..format }, format.width());
            let [upper_a, upper_b] = [a, b].map(|value| self.upper_half(width, value));
            let [low, high] =
                [(a, b), (upper_a, upper_b)].map(|(a, b)| self.divide_as_floats(is_signed, half, a, b));
            return self.joined(width, low, high);
        }
        let (float, wide) = (format.of(Scalar::F64), format.of(Scalar::I64));
        let [a, b] = [a, b].map(|value| {
            if is_signed {
                return self.convert(format, Scalar::F64, value);
            }
            let value = self.widen(Op::U32ToI64, wide, value);
            self.small_to_float(wide, value)
        });
        // Too large by about 2^-36 of itself, it takes a whole quotient to no less, and no other up to a whole number.
        let above_one = self.constant(float, Scalar::F64.round(1.0 + 2f64.powi(-36)));
        let reciprocal = if float.width() == 2 {
            // One step of third order makes 42 bits of the estimate's 14, in less than half the time of a division.
            let estimate = self.op(Op::ReciprocalF64, 2, [b]);
            let negated = self.unary(Unary::Negate, float, Scalar::F64, b);
            let error = self.fma(float, negated, estimate, above_one);
            let series = self.fma(float, error, error, error);
            self.fma(float, estimate, series, estimate)
        } else {
            self.binary(Divide, float, above_one, b)
        };
        let quotient = self.binary(Multiply, float, a, reciprocal);
        if is_signed {
            return self.convert(float, Scalar::I32, quotient);
        }
        let whole = self.unary(Unary::Truncate, float, Scalar::F64, quotient);
        let in_mantissa = self.by_constant(Add, float, whole, Scalar::F64.round(2f64.powi(52)));
        self.convert(wide, Scalar::I32, in_mantissa)
    }

    /// 64-bit division by a reciprocal that is a little too small. The first estimate leaves a quotient of 16 bits, and
    /// the second one of 0 or 1.
    fn divide_in_steps(&mut self, is_signed: bool, format: Format, a: Register, b: Register) -> Register {
        if is_signed {
            let [a_signs, b_signs] =
                [a, b].map(|value| self.by_constant(ShiftRightArithmetic, format, value, 63));
            let (a, b) = (self.negate_where(format, a, a_signs), self.negate_where(format, b, b_signs));
            let (quotient, signs) =
                (self.divide_in_steps(false, format, a, b), self.binary(Xor, format, a_signs, b_signs));
            return self.negate_where(format, quotient, signs);
        }
        let (float, width) = (format.of(Scalar::F64), format.width());
        let (below_one, divisor) = (
            self.constant(float, Scalar::F64.round(1.0 - 2f64.powi(-50))),
            self.op(Op::U64ToF64, width, [b]),
        );
        let (reciprocal, mut rest) = (self.binary(Divide, float, below_one, divisor), a);
        let [first, second] = [(); 2].map(|()| {
            let dividend = self.op(Op::U64ToF64, width, [rest]);
            let estimate = self.binary(Multiply, float, dividend, reciprocal);
            let part = self.op(Op::F64ToU64, width, [estimate]);
            let product = self.binary(Multiply, format, part, b);
            rest = self.binary(Subtract, format, rest, product);
            part
        });
        let (quotient, is_short) = (
            self.binary(Add, format, first, second),
            self.compare(Comparison::LessEqualUnsigned, format, b, rest),
        );
        let next = self.by_constant(Add, format, quotient, 1);
        self.select(format, is_short, next, quotient)
    }

    fn divide_each(&mut self, is_signed: bool, format: Format, a: Register, b: Register) -> Register {
        // Lanes that are not in use hold anything, and the instruction traps on 0 and on overflow.
        let mut traps = self.compare_with(Comparison::Equal, format, b, 0);
        if is_signed {
            let least = self.compare_with(Comparison::Equal, format, a, 1 << 63);
            let minus_one = self.compare_with(Comparison::Equal, format, b, u64::MAX);
            let overflows = self.logic(And, format.lanes, least, minus_one);
            traps = self.logic(Or, format.lanes, traps, overflows);
        }
        let one = self.constant(format, 1);
        let b = self.select(format, traps, one, b);
        let op = if is_signed { Op::Quotient } else { Op::UnsignedQuotient };
        self.assemble(format, |this, lane| {
            let operands = [a, b].map(|value| this.extract(format, value, lane));
            this.pure(Instruction::new(op, 0, View::General, operands))
        })
    }

    pub(super) fn count_in_bytes(&mut self, words: Format, a: Register) -> Register {
        let width = words.width();
        let table = self.constants(words, |word| {
            (0..4).map(|byte| u64::from((word % 4 * 4 + byte).count_ones()) << (8 * byte)).sum()
        });
        let [low, high] = [0, 4].map(|shift| {
            let shifted = self.by_constant(ShiftRightLogical, words, a, shift);
            let nibbles = self.by_constant(And, words, shifted, 0x0f0f_0f0f);
            self.op(Op::PermuteBytes, width, [table, nibbles])
        });
        self.binary(Add, words, low, high)
    }

    pub(super) fn population_count(&mut self, format: Format, a: Register) -> Register {
        let (width, bytes) = (format.width(), self.count_in_bytes(format.reinterpreted(Scalar::I32), a));
        if format.is_wide() {
            let zero = self.constant(format, 0);
            return self.op(Op::SumBytes, width, [bytes, zero]);
        }
        let sums = self.by_constant(Multiply, format, bytes, 0x0101_0101);
        self.by_constant(ShiftRightLogical, format, sums, 24)
    }

    pub(super) fn leading_zeros(&mut self, format: Format, a: Register) -> Register {
        if self.avx512 {
            return self.op(format.pick(Op::LeadingZerosI32, Op::LeadingZerosI64), format.width(), [a]);
        }
        let smeared = (0..format.ty.bits().ilog2()).fold(a, |bits, step| {
            let shifted = self.by_constant(ShiftRightLogical, format, bits, 1 << step);
            self.binary(Or, format, bits, shifted)
        });
        let zeros = self.by_constant(Xor, format, smeared, u64::MAX);
        self.population_count(format, zeros)
    }
}
