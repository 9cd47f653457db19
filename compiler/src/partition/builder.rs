//! Adds ops to a function as they are. Simplification comes later.

use ferrule_stablehlo::{
    BinaryOp, Collective, CollectiveKind, ElementType, Literal, LocationId, Op, OpKind, Region, Type,
    ValueId, Values,
};

#[derive(Default)]
pub(super) struct Builder {
    pub types: Vec<Type>,
    /// The ops of the innermost open region.
    pub ops: Vec<Op>,
    /// Given to each new op.
    pub location: Option<LocationId>,
}

impl Builder {
    pub fn ty(&self, value: ValueId) -> &Type {
        &self.types[value.index()]
    }

    pub fn new_value(&mut self, ty: Type) -> ValueId {
        self.types.push(ty);
        ValueId(self.types.len() as u32 - 1)
    }

    /// Starts a region, and gives what [`close`](Self::close) needs to go on with the one around it.
    pub fn open(&mut self) -> Vec<Op> {
        std::mem::take(&mut self.ops)
    }

    pub fn close(&mut self, outer: Vec<Op>, parameters: &[ValueId], results: &[ValueId]) -> Region {
        let ops = std::mem::replace(&mut self.ops, outer);
        Region { parameters: parameters.to_vec(), ops, results: results.to_vec() }
    }

    pub fn push(
        &mut self,
        kind: OpKind,
        operands: &[ValueId],
        types: impl IntoIterator<Item = Type>,
        regions: Vec<Region>,
    ) -> Values {
        let results: Values = types.into_iter().map(|ty| self.new_value(ty)).collect();
        let location = self.location;
        self.ops.push(Op { kind, operands: operands.into(), results: results.clone(), regions, location });
        results
    }

    pub fn emit(&mut self, kind: OpKind, operands: &[ValueId], ty: Type) -> ValueId {
        self.push(kind, operands, [ty], Vec::new())[0]
    }

    pub fn constant(&mut self, literal: Literal) -> ValueId {
        let ty = literal.ty().clone();
        self.emit(OpKind::Constant(literal), &[], ty)
    }

    /// A region that applies `op` to two scalars.
    pub fn reducer(&mut self, op: BinaryOp, element: ElementType) -> Region {
        let parameters = [(); 2].map(|()| self.new_value(Type::scalar(element)));
        let outer = self.open();
        let result = self.emit(OpKind::Binary(op), &parameters, Type::scalar(element));
        self.close(outer, &parameters, &[result])
    }
}

/// A collective among the devices at these positions.
pub(super) fn collective(kind: CollectiveKind, groups: Vec<Vec<usize>>, channel: i64) -> Collective {
    use CollectiveKind::*;
    let use_global_device_ids =
        matches!(kind, AllReduce | AllGather { .. } | ReduceScatter { .. } | Reduce { .. });
    Collective { kind, groups, channel, use_global_device_ids }
}
