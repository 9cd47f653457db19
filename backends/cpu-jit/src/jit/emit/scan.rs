//! The running totals of a scan's patches: first within each vector, and then from one vector to the next.

use ferrule_compiler::kernel::{Binary, Node};
use smallvec::SmallVec;

use super::Lowering;
use super::fold::Tuple;
use super::nodes::{At, Values};
use super::value::Value;
use crate::jit::facts::is_exact;
use crate::jit::x86::Format;

impl Lowering<'_> {
    /// Gives the fold up to each point, patch by patch. `slots` has the running values of each.
    pub(super) fn scan_patches(&mut self, values: &Values, slots: &[usize]) -> Vec<Value> {
        let (combiner, mut all) = (&self.fold().combiner, Vec::new());
        for ((at, &slot), prefix) in values.each().zip(slots).zip(self.prefixes(values)) {
            let before = self.running.tuples[slot].clone();
            let mut results = self.combine(combiner, at.patch, &before, &prefix);
            self.running.tuples[slot] = match self.only_primitive() {
                _ if !self.is_along_vector() => results.clone(),
                // The same bits either way. Here the next vector waits only for one instruction, which is done twice.
                Some(Binary::Add | Binary::Multiply) => self.past(at, &before, &prefix),
                _ => self.last_lane(at, &results),
            };
            // Grouped as the ends of the blocks will be, so that totals of positive terms never fall.
            for level in (0..self.running.before_blocks.len()).rev() {
                let before = self.running.before_blocks[level][slot].clone();
                results = self.combine_aside(at, &before, &results);
            }
            all.extend(results);
        }
        all
    }

    /// Advances the running values alone. [`Self::end_total`] then makes them what [`Self::scan_patches`] would.
    pub(super) fn total_patches(&mut self, values: &Values, slots: &[usize]) {
        let is_lanewise = !self.is_along_vector() || self.is_in_any_order();
        let terms = if is_lanewise { self.elements(values) } else { self.prefixes(values) };
        for ((at, &slot), term) in values.each().zip(slots).zip(terms) {
            let before = self.running.tuples[slot].clone();
            self.running.tuples[slot] = match is_lanewise {
                true => self.combine(&self.fold().combiner, at.patch, &before, &term),
                false => self.past(at, &before, &term),
            };
        }
    }

    pub(super) fn end_total(&mut self, mut total: Tuple) -> Tuple {
        if self.is_along_vector() && self.is_in_any_order() {
            for distance in (0..self.plan.shape.lanes.ilog2()).map(|round| 1 << round) {
                let others = self.permute_tuple(&total, |lane| Some(lane ^ distance));
                total = self.combine_lanes(&total, &others);
            }
        }
        total
    }

    /// The primitive that the combiner applies to its two parameters, if it does no more.
    fn only_primitive(&self) -> Option<Binary> {
        match self.fold().combiner.body.nodes[..] {
            [Node::Parameter(_), Node::Parameter(_), Node::Binary(op, a, b)] if a != b => Some(op),
            _ => None,
        }
    }

    /// Whether no order of the points changes their total. Every primitive that may be regrouped commutes.
    fn is_in_any_order(&self) -> bool {
        self.only_primitive().is_some() && is_exact(&self.fold().combiner)
    }

    fn elements(&self, values: &Values) -> SmallVec<[Tuple; 4]> {
        values.each().map(|at| self.fold().elements.iter().map(|&id| at.get(id)).collect()).collect()
    }

    /// The fold up to each lane, within each patch. The patches go side by side, since each round waits for the last.
    fn prefixes(&mut self, values: &Values) -> SmallVec<[Tuple; 4]> {
        let mut prefixes = self.elements(values);
        let lanes = if self.is_along_vector() { self.plan.shape.lanes } else { 1 };
        // Each round gives the upper half of every block the total of its lower half.
        for half in (0..lanes.ilog2()).map(|round| 1 << round) {
            for (at, prefix) in values.each().zip(&mut prefixes).filter(|(at, _)| half < at.patch.shape.count)
            {
                let lower =
                    self.permute_tuple(prefix, |lane| (lane & half != 0).then(|| (lane & !(half - 1)) - 1));
                let combined = self.combine(&self.fold().combiner, at.patch, &lower, prefix);
                *prefix = self.blend_tuples(|lane| lane & half != 0, &combined, prefix);
            }
        }
        prefixes
    }

    fn last_lane(&mut self, at: At, tuple: &[Value]) -> Tuple {
        self.permute_tuple(tuple, |_| Some(at.patch.shape.count - 1))
    }

    /// The running values after a patch, from those before it and its prefixes.
    fn past(&mut self, at: At, before: &[Value], prefix: &[Value]) -> Tuple {
        let total = self.last_lane(at, prefix);
        self.combine_lanes(before, &total)
    }

    /// Combines two tuples. A scan keeps a core's adders busy, so a sum of floats goes to its multipliers.
    fn combine_aside(&mut self, at: At, left: &[Value], right: &[Value]) -> Tuple {
        let (combiner, formats) = (&self.fold().combiner, self.formats().enumerate());
        if !formats.clone().all(|(position, format)| format.ty.is_float() && combiner.adds(position)) {
            return self.combine(combiner, at.patch, left, right);
        }
        let one = |format: Format| Value::Constant(format.ty.round(1.0));
        formats
            .map(|(position, format)| self.fma(format, [right[position], one(format), left[position]]))
            .collect()
    }
}
