//! The primitives, and all that floats and conversions need.

use ferrule_compiler::kernel::{Binary, Comparison, Scalar, Unary};

use super::emitter::Emitter;
use super::instruction::{Format, Instruction, Register, View, width_for};
use super::opcodes::Op;

impl Emitter {
    pub fn unary(&mut self, op: Unary, from: Format, to: Scalar, a: Register) -> Register {
        let (width, sign) = (from.width(), 1u64 << (from.ty.bits() - 1));
        // The immediate is the direction, with the bit that keeps the inexact flag quiet.
        let round = |this: &mut Self, direction: i32| {
            this.op_with(from.pick(Op::RoundF32, Op::RoundF64), width, [a], 8 | direction)
        };
        match op {
            Unary::Negate => self.by_constant(Binary::Xor, from.integer(), a, sign),
            Unary::Abs => self.by_constant(Binary::And, from.integer(), a, sign - 1),
            Unary::Sqrt => self.op(from.pick(Op::SqrtF32, Op::SqrtF64), width, [a]),
            Unary::RoundEven => round(self, 0),
            Unary::Floor => round(self, 1),
            Unary::Ceil => round(self, 2),
            Unary::Truncate => round(self, 3),
            Unary::Not if to == Scalar::Bool => self.not(from.lanes, a),
            Unary::Not => self.by_constant(Binary::Xor, from, a, u64::MAX),
            Unary::PopulationCount => self.population_count(from, a),
            Unary::LeadingZeros => self.leading_zeros(from, a),
            Unary::Convert => self.convert(from, to, a),
            Unary::ZeroExtend => self.widen(Op::U32ToI64, from.of(to), a),
            Unary::Bitcast => a,
            Unary::Hardware(_) => unreachable!("{op:?} is only for GPUs"),
            Unary::FromHalf => {
                let halves = self.pack(2, from, a);
                self.pure(Instruction::new(Op::FromHalves, width, View::vector(width), [halves]))
            }
            Unary::ToHalf => {
                let halves =
                    self.pure(Instruction::vector(Op::ToHalves, width, [a]).giving(View::vector(width / 2)));
                self.unpack(2, from, halves)
            }
        }
    }

    /// Applies an instruction from 32-bit lanes to the 64-bit lanes of `to`.
    pub(super) fn widen(&mut self, op: Op, to: Format, a: Register) -> Register {
        self.pure(Instruction::new(op, to.width(), View::vector(to.width()), [a.sized(to.width() / 2)]))
    }

    fn narrow(&mut self, op: Op, from: Format, a: Register) -> Register {
        self.pure(Instruction::vector(op, from.width(), [a]).giving(View::vector(from.width() / 2)))
    }

    /// The low or the high half of each 64-bit lane.
    fn halves(&mut self, from: Format, a: Register, half: usize) -> Register {
        let picks = |lane| (lane < from.lanes).then_some(2 * lane + half);
        self.permute(from.reinterpreted(Scalar::I32), a, picks).sized(width_for(4 * from.lanes))
    }

    pub(super) fn convert(&mut self, from: Format, to: Scalar, a: Register) -> Register {
        use Scalar::{F32, F64, I32, I64};
        let (width, result) = (from.width(), from.of(to));
        match (from.ty, to) {
            (I32, F32) => self.op(Op::I32ToF32, width, [a]),
            (F32, I32) => self.op(Op::F32ToI32, width, [a]),
            (I32, I64) => self.widen(Op::I32ToI64, result, a),
            (I32, F64) => self.widen(Op::I32ToF64, result, a),
            (F32, F64) => self.widen(Op::F32ToF64, result, a),
            (F64, F32) => self.narrow(Op::F64ToF32, from, a),
            (F64, I32) => self.narrow(Op::F64ToI32, from, a),
            (I64, I32) => self.halves(from, a, 0),
            (F32, I64) => {
                let wide = self.convert(from, F64, a);
                self.convert(from.of(F64), I64, wide)
            }
            (I64, F32) if self.avx512 => self.narrow(Op::I64ToF32, from, a),
            (I64, F64) if self.avx512 => self.op(Op::I64ToF64, width, [a]),
            (F64, I64) if self.avx512 => self.op(Op::F64ToI64, width, [a]),
            (I64, F64) => {
                let high = self.halves(from, a, 1);
                let high = self.convert(from.of(I32), F64, high);
                let low = self.by_constant(Binary::And, from, a, u32::MAX.into());
                let low = self.small_to_float(from, low);
                let scale = self.constant(result, F64.round(2f64.powi(32)));
                self.fma(result, high, scale, low)
            }
            (I64, F32) => self.assemble(result, |this, lane| {
                let (integer, zero) = (this.extract(from, a, lane), this.constant(Format::scalar(F32), 0));
                let float = this.pure(Instruction::new(Op::GeneralToF32, 0, View::Xmm, [zero, integer]));
                this.scalar_to_general(I32, float)
            }),
            (F64, I64) => self.assemble(result, |this, lane| {
                let float = this.permute(from, a, |at| (at == 0).then_some(lane));
                this.pure(Instruction::new(Op::F64ToGeneral, 0, View::General, [float.sized(0)]))
            }),
            _ => a,
        }
    }

    /// `I64`s below 2^52 as `F64`s: they are put in the mantissa of 2^52, which is then taken away.
    pub(super) fn small_to_float(&mut self, format: Format, a: Register) -> Register {
        let magic = Scalar::F64.round(2f64.powi(52));
        let shifted = self.by_constant(Binary::Or, format.of(Scalar::I64), a, magic);
        self.by_constant(Binary::Subtract, format.of(Scalar::F64), shifted, magic)
    }

    pub(super) fn by_constant(&mut self, op: Binary, format: Format, a: Register, bits: u64) -> Register {
        let bits = format.ty.wrap(bits);
        if let Some(a) = self.known(format, a) {
            return self.constant(format, op.apply(format.ty, a, bits));
        }
        let b = self.constant(format, bits);
        self.binary(op, format, a, b)
    }

    pub fn binary(&mut self, op: Binary, format: Format, a: Register, b: Register) -> Register {
        match format.ty {
            Scalar::Bool => return self.logic(op, format.lanes, a, b),
            Scalar::I32 | Scalar::I64 => return self.integer_binary(op, format, a, b),
            Scalar::F32 | Scalar::F64 => {}
        }
        let op = match op {
            Binary::Add => format.pick(Op::AddF32, Op::AddF64),
            Binary::Subtract => format.pick(Op::SubtractF32, Op::SubtractF64),
            Binary::Multiply => format.pick(Op::MultiplyF32, Op::MultiplyF64),
            Binary::Divide => format.pick(Op::DivideF32, Op::DivideF64),
            Binary::Minimum | Binary::Maximum => return self.extreme(op == Binary::Maximum, format, a, b),
            Binary::Scale if self.avx512 => format.pick(Op::ScaleF32, Op::ScaleF64),
            Binary::Scale => return self.scale(format, a, b),
            _ => unreachable!("{op:?} takes integers"),
        };
        self.op(op, format.width(), [a, b])
    }

    pub fn fma(&mut self, format: Format, a: Register, b: Register, c: Register) -> Register {
        let sign = Some(1 << (format.ty.bits() - 1));
        let [(a, first), (b, second), (c, third)] = [a, b, c].map(|value| match self.definition(value) {
            Instruction { op, width, sources: [original, bits, _], .. }
                if op == format.pick(Op::Xor, Op::Xor64)
                    && width == format.width()
                    && self.known(format, bits) == sign =>
            {
                (original, 1)
            }
            _ => (value, 0),
        });
        self.op_with(
            format.pick(Op::FmaF32, Op::FmaF64),
            format.width(),
            [a, b, c],
            (first ^ second) << 1 | third,
        )
    }

    /// Of two floats, `a` where it is greater (or else less) than `b`, and otherwise `b`.
    pub fn pick_strictly(&mut self, greater: bool, format: Format, a: Register, b: Register) -> Register {
        let op = if greater {
            format.pick(Op::GreaterF32, Op::GreaterF64)
        } else {
            format.pick(Op::LesserF32, Op::LesserF64)
        };
        self.op(op, format.width(), [a, b])
    }

    /// The maximum or minimum that passes on NaNs and orders zeros.
    fn extreme(&mut self, greater: bool, format: Format, a: Register, b: Register) -> Register {
        let width = format.width();
        let (a, b) = if self.known(format, b).is_some() { (b, a) } else { (a, b) };
        if let Some(bound) = self.known(format, a).map(|bits| format.ty.float(bits)) {
            // A NaN or a tie gives `b`, which is wrong only when a zero should have won against its twin.
            let loses_ties = bound == 0.0 && bound.is_sign_negative() == greater;
            if bound.is_infinite() || bound.abs() >= f32::MIN_POSITIVE.into() || loses_ties {
                return self.pick_strictly(greater, format, a, b);
            } else if bound == 0.0 && greater {
                let picked = self.pick_strictly(greater, format, a, b);
                return self.binary(Binary::Add, format, picked, a);
            }
        }
        if self.avx512 {
            const ORDERED: i32 = 7;
            let test = Instruction::vector(format.pick(Op::TestF32, Op::TestF64), width, [a, b]);
            let ordered = self.pure(test.with(ORDERED).giving(View::Mask));
            let nan = self.constant(format, format.ty.round(f64::NAN));
            let range = Instruction::vector(format.pick(Op::RangeF32, Op::RangeF64), width, [a, b]);
            return self.pure(range.with(4 | i32::from(greater)).masked(ordered).tied(nan));
        }
        // The two orders differ only for zeros and NaNs. The union of their bits is -0 or a NaN, and what they have
        // in common is +0.
        let [first, second] = [[a, b], [b, a]].map(|[a, b]| self.pick_strictly(greater, format, a, b));
        if !greater {
            return self.op(Op::Or, width, [first, second]);
        }
        const UNORDERED: i32 = 3;
        let nans = self.op_with(format.pick(Op::CompareF32, Op::CompareF64), width, [a, b], UNORDERED);
        let common = self.op(Op::And, width, [first, second]);
        self.op(Op::Or, width, [common, nans])
    }

    /// `a × 2^b`, in two steps so that each power is a normal number.
    fn scale(&mut self, format: Format, a: Register, b: Register) -> Register {
        // Adding this leaves a biased exponent in the low bits.
        let (mantissa, bias) = format.pick((23, 127.0), (52, 1023.0));
        let magic = 1.5 * 2f64.powi(mantissa) + bias;
        let [half, shift, double] =
            [0.5, magic, 2.0 * magic].map(|value| self.constant(format, format.ty.round(value)));
        let first = self.fma(format, b, half, shift);
        let negated = self.binary(Binary::Subtract, format, first, double);
        let second = self.binary(Binary::Subtract, format, b, negated);
        [first, second].into_iter().fold(a, |product, exponent| {
            let power = self.by_constant(Binary::ShiftLeft, format.integer(), exponent, mantissa as u64);
            self.binary(Binary::Multiply, format, product, power)
        })
    }

    pub(super) fn compare_with(
        &mut self,
        op: Comparison,
        format: Format,
        a: Register,
        bits: u64,
    ) -> Register {
        let b = self.constant(format, format.ty.wrap(bits));
        self.compare(op, format, a, b)
    }
}
