//! Sorting for a target whose sort moves the keys themselves, and one array with them. That spares it the gathers
//! that follow an argsort, whose accesses are far apart.

use ferrule_stablehlo::{Direction, ElementType, Intrinsic, KeyOrder, OpKind, Result, ValueId, Values};

use crate::simplify::Graph;

/// An array, and how its elements are compared.
pub(super) type Key = (ValueId, KeyOrder);

impl Graph<'_> {
    /// The first `keep` elements of some arrays, in the stable order of keys along the last dimension.
    pub(super) fn sort_by_keys(&mut self, keys: &[Key], arrays: &[ValueId], keep: usize) -> Result<Values> {
        let kept = self.order_type(keys[0].0, keep)?;
        let (last, length) = (kept.rank() - 1, self.shape(keys[0].0)[kept.rank() - 1]);
        let mut positions = None;
        for &key in keys[1..].iter().rev() {
            let (key, order) = self.sortable(key);
            let key = positions.map_or(key, |positions| self.take_along(key, positions, last));
            positions = Some(self.push_sort((key, order), positions, true, length)[1]);
        }
        let (key, order) = self.sortable(keys[0]);
        let mut others: Values = arrays.iter().copied().filter(|&array| array != key).collect();
        others.dedup();
        let counts = |graph: &Self, array: ValueId| {
            graph.definition(array).is_some_and(|op| op.kind == OpKind::Iota { dimension: last })
                && graph.element(array).bits() >= 32
        };
        let carried = match others[..] {
            [values] if positions.is_none() && !counts(self, values) => Some(values),
            _ => None,
        };
        // Gathering a few elements costs less than computing and carrying all.
        let carried = carried.filter(|&values| {
            self.element(values).bits() >= 8 && !self.element(values).is_complex() && keep >= length
        });
        let ordered = positions.map_or(key, |positions| self.take_along(key, positions, last));
        let sorted =
            self.push_sort((ordered, order), carried.or(positions), !others.is_empty(), kept.shape[last]);
        let result = |&array: &ValueId| match array {
            _ if array == key => sorted[0],
            _ if carried.is_some() => sorted[1],
            _ if counts(self, array) => self.convert(sorted[1], self.element(array)),
            _ => self.take_along(array, sorted[1], last),
        };
        Ok(arrays.iter().map(result).collect())
    }

    /// The sorted keys, and if it `carries`, the values or else the positions.
    pub(super) fn push_sort(
        &mut self,
        (keys, order): Key,
        values: Option<ValueId>,
        carries: bool,
        keep: usize,
    ) -> Values {
        let mut ty = self.ty(keys).clone();
        *ty.shape.last_mut().expect("a sort has a dimension") = keep;
        let carried = ty.with_element(values.map_or(ElementType::I32, |values| self.element(values)));
        let types = [ty, carried];
        let types = &types[..1 + usize::from(carries)];
        let operands: Values = [keys].into_iter().chain(values.filter(|_| carries)).collect();
        self.push(OpKind::Intrinsic(Intrinsic::Sort(order)), &operands, types, Vec::new())
    }

    /// A key of the same order, in a type that the sort takes.
    fn sortable(&mut self, (key, order): Key) -> Key {
        if let Some(original) = self.before_canonical_form(key) {
            return self.sortable((original, KeyOrder { total_order: false, ..order }));
        }
        let element = self.element(key);
        let wider = match element {
            _ if KeyOrder::takes(element) => element,
            _ if element.is_float() => ElementType::F32,
            _ => ElementType::I8,
        };
        (self.convert(key, wider), order)
    }

    /// `x`, if a key is `x` with one zero and one positive NaN in place of all, as JAX's keys are.
    fn before_canonical_form(&self, key: ValueId) -> Option<ValueId> {
        let operands = |value: ValueId, kind: OpKind| {
            self.definition(value).filter(|op| op.kind == kind).map(|op| &op.operands[..])
        };
        let compared = |value, direction| operands(value, OpKind::Compare { direction, total_order: false });
        let &[is_nan, nan, number] = operands(key, OpKind::Select)? else { return None };
        let &[is_zero, zero, x] = operands(number, OpKind::Select)? else { return None };
        let nan =
            self.splat(nan).filter(|nan| nan.ty().element.is_float() && nan.ty().element.bits() >= 16)?;
        let is_canonical = nan.to_f64(0).is_nan()
            && nan.bits(0) >> (nan.ty().element.bits() - 1) == 0
            && self.is_zeros(zero)
            && compared(is_nan, Direction::NotEqual)? == [x, x]
            && compared(is_zero, Direction::Equal)? == [x, zero];
        is_canonical.then_some(x)
    }
}
