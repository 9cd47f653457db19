//! Expands StableHLO's elementwise ops, on every element type, into the kernel IR's primitives.
//!
//! Invariants:
//! - An element is in its register form between ops: a narrow integer is sign- or zero-extended, and a narrow
//!   float is the `F32` of the same value. So every op wraps or rounds its result.
//! - Nothing on types of up to 32 bits, or on `complex<f32>`, uses a 64-bit node.
//! - Results are right whether or not the target flushes subnormals.
//! - Operands have been verified: an op is never given a type that it does not take.
//!
//! An expansion may leave nodes behind that its result does not use.

mod apply;
mod coefficients;
mod complex;
mod conversion;
mod exponential;
mod float;
mod format;
mod hardware;
mod integer;
pub mod large_angles;
mod logarithm;
mod power;
#[cfg(test)]
mod tests;
mod trigonometry;
mod value;
mod wide;

use ferrule_stablehlo::{BinaryOp, Direction, ElementType, Family, UnaryOp};
use smallvec::SmallVec;

use crate::kernel::{Builder, Comparison, NodeId, Scalar, Storage};
pub(crate) use apply::{apply, fold};
use complex::Complex;
use value::{Graph, Value};

/// TF32 has the exponent of `f32`, and this much of its mantissa.
pub(crate) const TF32_MANTISSA_BITS: u32 = 10;

/// One element in its register form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Element {
    Real(NodeId),
    Complex(NodeId, NodeId),
}

impl Element {
    /// The real part, and then the imaginary one if there is any.
    pub fn parts(self) -> SmallVec<[NodeId; 2]> {
        match self {
            Self::Real(value) => SmallVec::from_slice(&[value]),
            Self::Complex(real, imaginary) => SmallVec::from([real, imaginary]),
        }
    }

    pub fn from_parts(parts: impl IntoIterator<Item = NodeId>) -> Self {
        match parts.into_iter().collect::<SmallVec<[NodeId; 2]>>()[..] {
            [real, imaginary] => Self::Complex(real, imaginary),
            ref one => Self::Real(one[0]),
        }
    }
}

impl From<Value<'_>> for Element {
    fn from(x: Value) -> Self {
        Self::Real(x.id)
    }
}

impl From<Complex<'_>> for Element {
    fn from(z: Complex) -> Self {
        Self::Complex(z.re.id, z.im.id)
    }
}

impl Graph {
    /// A real element, or the real part of a complex one.
    fn real(&self, x: Element) -> Value<'_> {
        let (Element::Real(id) | Element::Complex(id, _)) = x;
        self.value(id)
    }

    fn complex(&self, z: Element) -> Complex<'_> {
        let Element::Complex(re, im) = z else { unreachable!("a complex element has two parts") };
        Complex { re: self.value(re), im: self.value(im) }
    }
}

/// The type of the node that holds each part of an element.
pub(crate) fn register_type(ty: ElementType) -> Scalar {
    let part = ty.real_part();
    match (part.family(), part.bits()) {
        (Family::Bool | Family::Token, _) => Scalar::Bool,
        (Family::Float, 64) => Scalar::F64,
        (Family::Float, _) => Scalar::F32,
        (_, 64) => Scalar::I64,
        _ => Scalar::I32,
    }
}

/// How each part of an element lies in memory. A complex element is two consecutive parts.
pub fn storage(ty: ElementType) -> Storage {
    match ty.bits() {
        2..=8 => Storage::Byte,
        16 => Storage::TwoBytes,
        _ => Storage::Plain(register_type(ty)),
    }
}

/// The register form of one loaded part.
pub fn decode(builder: &mut Builder, ty: ElementType, loaded: NodeId) -> NodeId {
    // A load puts zeros above.
    if matches!(ty, ElementType::U8 | ElementType::U16) { loaded } else { undo_encode(builder, ty, loaded) }
}

/// The register form of what [`encode`] gave, which may have anything above the bits that a store keeps.
pub(crate) fn undo_encode(builder: &mut Builder, ty: ElementType, encoded: NodeId) -> NodeId {
    match storage(ty) {
        Storage::Plain(_) => encoded,
        _ => from_bits(builder, ty, encoded),
    }
}

/// What to store for one part. A part that was only loaded is stored as it came.
pub(crate) fn encode(builder: &mut Builder, ty: ElementType, part: NodeId) -> NodeId {
    match storage(ty) {
        Storage::Plain(_) => part,
        _ if ty.bits() < 8 => to_bits(builder, ty, part),
        _ => Graph::with(builder, |graph| code(ty, graph.value(part)).id),
    }
}

/// What to store for the value of a real type that is nearest to `x`, which has the type `from`.
pub fn encode_as(builder: &mut Builder, from: ElementType, to: ElementType, x: NodeId) -> NodeId {
    let converted = if from == to { x } else { convert(builder, from, to, Element::Real(x)).parts()[0] };
    encode(builder, to, converted)
}

/// The nearest value in TF32 to an `f32`.
pub fn round_to_tf32(builder: &mut Builder, x: NodeId) -> NodeId {
    reduce_precision(builder, ElementType::F32, 8, TF32_MANTISSA_BITS, Element::Real(x)).parts()[0]
}

/// An integer whose low bits are those of a real element, with anything above them.
fn code(ty: ElementType, x: Value) -> Value {
    match ty.family() {
        Family::Bool => x.select(x.graph.constant(Scalar::I32, 1), 0),
        Family::Float => format::encode(ty, x),
        _ => integer::low_bits(ty, x),
    }
}

/// The bits of a real element, with zeros above, in an `I32` or an `I64`.
pub(crate) fn to_bits(builder: &mut Builder, ty: ElementType, x: NodeId) -> NodeId {
    let ty = ty.real_part();
    Graph::with(builder, |graph| integer::zero_extend(ty, code(ty, graph.value(x))).id)
}

/// The real element in the low bits of an `I32` or an `I64`.
pub(crate) fn from_bits(builder: &mut Builder, ty: ElementType, bits: NodeId) -> NodeId {
    let ty = ty.real_part();
    Graph::with(builder, |graph| {
        let bits = graph.value(bits).convert(if ty.bits() == 64 { Scalar::I64 } else { Scalar::I32 });
        match ty.family() {
            Family::Bool | Family::Token => (bits & 1).not_equal(0).id,
            Family::Float => format::decode(ty, bits).id,
            _ => integer::wrap(ty, bits).id,
        }
    })
}

/// The element with these bits. A complex number has its real part in the low half.
pub(crate) fn constant(builder: &mut Builder, ty: ElementType, bits: u128) -> Element {
    let mut part = |bits: u128| match storage(ty) {
        Storage::Plain(scalar) => builder.constant(scalar, bits as u64),
        Storage::Byte | Storage::TwoBytes | Storage::Nibble => {
            let code = builder.constant(Scalar::I32, bits as u64);
            from_bits(builder, ty, code)
        }
    };
    if ty.is_complex() {
        Element::Complex(part(bits), part(bits >> (ty.bits() / 2)))
    } else {
        Element::Real(part(bits))
    }
}

/// Applies `op` to an operand of type `ty`.
pub(crate) fn unary(builder: &mut Builder, op: UnaryOp, ty: ElementType, x: Element) -> Element {
    use UnaryOp::*;
    Graph::with(builder, |graph| match (ty.family(), op) {
        (Family::Complex, Abs) => graph.complex(x).abs().into(),
        (Family::Complex, Real) => graph.complex(x).re.into(),
        (Family::Complex, Imag) => graph.complex(x).im.into(),
        (Family::Complex, _) => complex::unary(op, graph.complex(x)).into(),
        (Family::Float, _) => {
            let x = graph.real(x);
            let result = hardware::unary(op, ty, x).unwrap_or_else(|| float::unary(op, x));
            let is_exact = match op {
                IsFinite | Real => true,
                // Some smaller formats lack -0, or a sign, or the whole number above their largest value.
                Abs | Ceil | Floor | Negate | RoundNearestAfz | RoundNearestEven | Sign => ty.bits() > 8,
                _ => false,
            };
            if is_exact { result } else { format::round(ty, result) }.into()
        }
        _ => integer::unary(op, ty, graph.real(x)).into(),
    })
}

/// Applies `op` to two operands of type `ty`.
pub(crate) fn binary(
    builder: &mut Builder,
    op: BinaryOp,
    ty: ElementType,
    x: Element,
    y: Element,
) -> Element {
    Graph::with(builder, |graph| {
        let (a, b) = (graph.real(x), graph.real(y));
        match (ty.family(), op) {
            (_, BinaryOp::Complex) => Element::Complex(a.id, b.id),
            (Family::Complex, _) => complex::binary(op, graph.complex(x), graph.complex(y)).into(),
            (Family::Float, BinaryOp::Maximum | BinaryOp::Minimum) if ty.bits() > 8 => {
                float::binary(op, a, b).into()
            }
            // An `F32` has over twice the precision of any narrower format, so rounding twice does no harm.
            (Family::Float, _) => hardware::binary(op, ty, a, b)
                .unwrap_or_else(|| format::round(ty, float::binary(op, a, b)))
                .into(),
            _ => integer::binary(op, ty, a, b).into(),
        }
    })
}

/// `x * y + z`. Real floats are rounded once.
pub(crate) fn fma(builder: &mut Builder, ty: ElementType, x: Element, y: Element, z: Element) -> Element {
    if ty.is_float() {
        return Graph::with(builder, |graph| {
            format::fma(ty, graph.real(x), graph.real(y), graph.real(z)).into()
        });
    }
    let product = binary(builder, BinaryOp::Multiply, ty, x, y);
    binary(builder, BinaryOp::Add, ty, product, z)
}

/// The error function, on real floats.
pub(crate) fn erf(builder: &mut Builder, ty: ElementType, x: Element) -> Element {
    Graph::with(builder, |graph| format::round(ty, exponential::erf(graph.real(x))).into())
}

/// A `Bool` that says whether `x` and `y` are related as `direction` says.
pub(crate) fn compare(
    builder: &mut Builder,
    direction: Direction,
    total_order: bool,
    ty: ElementType,
    x: Element,
    y: Element,
) -> NodeId {
    Graph::with(builder, |graph| {
        if ty.is_complex() {
            return complex::compare(direction, graph.complex(x), graph.complex(y)).id;
        }
        let [x, y] = [x, y].map(|element| match graph.real(element) {
            value if total_order && ty.is_float() => float::total_order_key(value),
            value => value,
        });
        let (x, y) =
            if matches!(direction, Direction::Greater | Direction::GreaterEqual) { (y, x) } else { (x, y) };
        let result = match (direction, ty.family()) {
            (Direction::Equal, Family::Bool) => !(x ^ y),
            (Direction::Equal, _) => x.equal(y),
            (Direction::NotEqual, Family::Bool) => x ^ y,
            (Direction::NotEqual, _) => x.not_equal(y),
            (Direction::Less | Direction::Greater, Family::Bool) => !x & y,
            (Direction::Less | Direction::Greater, Family::Unsigned) => {
                x.compare(Comparison::LessUnsigned, y)
            }
            (Direction::Less | Direction::Greater, _) => x.less(y),
            (_, Family::Bool) => !x | y,
            (_, Family::Unsigned) => x.compare(Comparison::LessEqualUnsigned, y),
            _ => x.less_equal(y),
        };
        result.id
    })
}

/// `x` where `condition` is true, and `y` elsewhere.
pub(crate) fn select(builder: &mut Builder, condition: NodeId, x: Element, y: Element) -> Element {
    match (x, y) {
        (Element::Real(x), Element::Real(y)) => Element::Real(builder.select(condition, x, y)),
        (Element::Complex(a, b), Element::Complex(c, d)) => {
            Element::Complex(builder.select(condition, a, c), builder.select(condition, b, d))
        }
        _ => unreachable!("both choices have one type"),
    }
}

/// Converts between any two types. A real type takes only the real part of a complex number.
pub(crate) fn convert(builder: &mut Builder, from: ElementType, to: ElementType, x: Element) -> Element {
    Graph::with(builder, |graph| {
        let part = |value| conversion::convert(from.real_part(), to.real_part(), value);
        let re = part(graph.real(x));
        match (from.is_complex(), to.is_complex()) {
            (_, false) => re.into(),
            (false, true) => Complex { re, im: re.literal(0.0) }.into(),
            (true, true) => Complex { re, im: part(graph.complex(x).im) }.into(),
        }
    })
}

/// Rounds a real float to a format of the given size, which has no subnormals.
pub(crate) fn reduce_precision(
    builder: &mut Builder,
    ty: ElementType,
    exponent_bits: u32,
    mantissa_bits: u32,
    x: Element,
) -> Element {
    Graph::with(builder, |graph| {
        format::reduce_precision(ty, exponent_bits, mantissa_bits, graph.real(x)).into()
    })
}
