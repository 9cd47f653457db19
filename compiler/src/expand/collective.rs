//! Collectives.

use ferrule_stablehlo::{Collective, CollectiveKind, Error, Result, Type, ValueId, Values};

use crate::simplify::Graph;

impl Graph<'_> {
    pub(super) fn collective(
        &mut self,
        collective: &Collective,
        operands: &[ValueId],
        types: &[Type],
    ) -> Result<Values> {
        if collective.groups.iter().flatten().any(|&device| device != 0) {
            return Err(Error::unsupported("a collective over more than one device"));
        }
        let receives = !collective.groups.is_empty() || collective.kind != CollectiveKind::Permute;
        let result = |(&operand, ty): (&ValueId, &Type)| {
            if self.ty(operand).shape != ty.shape {
                return Err(Error::invalid(
                    "on one device, a collective's result must have its operand's shape",
                ));
            }
            Ok(if receives { self.convert(operand, ty.element) } else { self.zeros(ty.clone()) })
        };
        operands.iter().zip(types).map(result).collect()
    }
}
