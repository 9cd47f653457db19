//! The custom calls and composites that the compiler knows by name.

use ferrule_stablehlo::{CustomCall, ElementType, OpKind, Result, Type, ValueId, Values};
use smallvec::smallvec;

use crate::classify::{ERF, internal_call};
use crate::simplify::Graph;

/// Targets that say something about a value's layout or placement, and return it.
pub const ANNOTATIONS: &[&str] = &[
    "LayoutConstraint",
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "annotate_device_placement",
    "MoveToDevice",
    "MoveToHost",
    "Pin",
    "Unpin",
    "xla.sdy.FuncResultSharding",
];

impl Graph<'_> {
    pub(super) fn custom_call(
        &mut self,
        call: &CustomCall,
        operands: &[ValueId],
        types: &[Type],
    ) -> Result<Values> {
        match &call.target[..] {
            target if ANNOTATIONS.contains(&target) && self.types_of(operands) == types => {
                Ok(operands.into())
            }
            // Nothing reads a sink, and a new buffer may hold anything.
            "dce_sink" | "AllocateBuffer" | "CreateBuffer" => {
                Ok(types.iter().map(|ty| self.zeros(ty.clone())).collect())
            }
            _ => match self.known_composite(call, operands, types)? {
                Some(results) => Ok(results),
                None => {
                    Ok(self.push(OpKind::CustomCall(Box::new(call.clone())), operands, types, Vec::new()))
                }
            },
        }
    }

    /// The results of a composite for which we have something better than its decomposition.
    pub fn known_composite(
        &mut self,
        call: &CustomCall,
        operands: &[ValueId],
        types: &[Type],
    ) -> Result<Option<Values>> {
        let &[x] = operands else { return Ok(None) };
        let ty = self.ty(x).clone();
        match (&call.target[..], types) {
            ("chlo.erf" | "mhlo.erf", [result]) if *result == ty && ty.element.is_float() => {
                Ok(Some(smallvec![self.emit(internal_call(ERF), operands, ty)]))
            }
            ("chlo.top_k" | "mhlo.topk", [values, indices]) => {
                let Some((last, leading)) = ty.shape.split_last() else { return Ok(None) };
                let Some((keep, rest)) = values.shape.split_last() else { return Ok(None) };
                let well_formed = (rest, values.element) == (leading, ty.element)
                    && keep <= last
                    && *indices == values.with_element(ElementType::I32)
                    && !ty.element.is_complex()
                    && values.byte_size() > 0;
                well_formed.then(|| self.top_k(x, *keep)).transpose()
            }
            _ => Ok(None),
        }
    }
}
