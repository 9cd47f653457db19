//! Custom calls that go to a handler of the user's.

use std::sync::atomic::{AtomicI64, Ordering};

use ferrule_compiler::{Span, is_python_callback};
use ferrule_memory::Reservation;
use ferrule_pjrt::ffi::{self, CallSite, Invocation};
use ferrule_pjrt::{ArrayType, Error, Result};
use ferrule_stablehlo::{self as stablehlo, Attribute, CustomCall, Literal, Type};

use crate::Run;
use crate::describe::element_type;

pub(crate) struct ForeignCall {
    site: CallSite,
    /// The operands, then the results.
    spans: Vec<Span>,
    /// The source line and the target, for errors.
    context: String,
}

/// An id that no earlier launch had.
#[inline]
pub(crate) fn new_run_id() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn within(context: &str, error: Error) -> Error {
    Error::new(error.code(), format!("{context}: {error}"))
}

impl ForeignCall {
    pub fn new(call: &CustomCall, types: [&[Type]; 2], spans: Vec<Span>, context: String) -> Result<Self> {
        let site = || {
            // NumPy gives such an element a byte, as our buffers do. XLA packs them for other handlers.
            if !is_python_callback(call)
                && let Some(ty) = types.into_iter().flatten().find(|ty| is_narrow(ty.element))
            {
                return Err(Error::unimplemented(format!(
                    "a handler cannot be given {ty}, whose elements are narrower than a byte; bitcast it to ui8"
                )));
            }
            let [operands, results] = types.map(|types| types.iter().map(array).collect::<Vec<_>>());
            CallSite::new(&call.target, &operands, &results, &dictionary(&call.attributes)?)
        };
        Ok(Self { site: site().map_err(|error| within(&context, error))?, spans, context })
    }

    pub fn run(&self, run: &mut impl Run, invocation: Invocation<'_>) -> Result<()> {
        run.call_handler(&self.site, &self.spans, invocation).map_err(|error| within(&self.context, error))
    }
}

fn is_narrow(element: stablehlo::ElementType) -> bool {
    !matches!(element, stablehlo::ElementType::Bool | stablehlo::ElementType::Token) && element.bits() < 8
}

/// `None` for a token.
fn array(ty: &Type) -> Option<ArrayType> {
    element_type(ty.element).map(|element| ArrayType::new(element, &ty.shape))
}

fn dictionary(entries: &[(String, Attribute)]) -> Result<Vec<(String, ffi::Attribute)>> {
    let entry = |(name, value): &(String, Attribute)| {
        let value = attribute(value).map_err(|error| within(&format!("the attribute `{name}`"), error))?;
        Ok((name.clone(), value))
    };
    entries.iter().map(entry).collect()
}

fn attribute(attribute: &Attribute) -> Result<ffi::Attribute> {
    /// A splat of a few bytes may stand for any number of elements.
    const MOST_BYTES: usize = 1 << 30;
    let numbers = |literal: &Literal| match literal.ty().byte_size() {
        ..=MOST_BYTES => {
            // The call site makes an aligned copy of this one.
            let _room = Reservation::new(2 * literal.ty().byte_size())?;
            let element = element_type(literal.ty().element);
            Ok((element.ok_or_else(|| Error::unimplemented("a handler takes no token"))?, literal.to_bytes()))
        }
        size => Err(Error::resource_exhausted(format!("it has {size} bytes; pass it as an operand"))),
    };
    match attribute {
        Attribute::Scalar(literal) => {
            numbers(literal).map(|(element, bytes)| ffi::Attribute::Scalar(element, bytes))
        }
        Attribute::Tensor(literal) => {
            numbers(literal).map(|(element, bytes)| ffi::Attribute::Array(element, bytes))
        }
        Attribute::Bytes(bytes) => Ok(ffi::Attribute::String(bytes.clone())),
        Attribute::Dictionary(entries) => dictionary(entries).map(ffi::Attribute::Dictionary),
        Attribute::Array(_) => Err(Error::invalid_argument("a handler takes no list; pass a NumPy array")),
    }
}
