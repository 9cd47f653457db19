//! Proves that an access lies inside its buffer, at every point of the grid and whatever the buffers hold.
//!
//! Axes and integer nodes are the variables. Take the transpose of a 4 × 3 array, read at the flat position `i0`:
//! the index is `3*i0 - 11*%2`, where `%2 = DivideUnsigned i0, 4`. Ranges alone give -22 to 33. The division adds
//! `0 ≤ i0 - 4*%2 ≤ 3`, from which the index lies in 0 to 11. A mask adds inequalities of the same kind.

use std::collections::BTreeSet;

use super::exhaustive::exact_range;
use super::inequalities::{Linear, upper_bound};
use crate::kernel::{Access, Affine, Axis, Binary, Body, Comparison, Node, NodeId, Scalar, Term};

/// How many definitions deep to look. Near facts mostly suffice, and far ones make elimination slow.
const DEPTHS: [usize; 5] = [1, 2, 4, 8, 32];

/// The least and the greatest value.
type Range = (i128, i128);

/// What is known of one variable, whatever the masks are.
#[derive(Clone)]
struct Variable {
    range: Range,
    /// Each is at least 0.
    facts: Vec<Linear>,
}

/// The variables of a body: first the axes, then the nodes, read as signed.
pub(super) struct Bounds<'a> {
    body: &'a Body,
    axes: &'a [Axis],
    variables: Vec<Variable>,
}

fn type_range(ty: Scalar) -> Range {
    let half = 1 << (ty.bits() - 1);
    (-half, half - 1)
}

fn contains(outer: Range, inner: Range) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

/// The facts that `value` lies in a range.
fn within(value: &Linear, (least, most): Range) -> [Linear; 2] {
    [value.clone().plus(-least), value.negated().plus(most)]
}

impl<'a> Bounds<'a> {
    /// The body's operands and types must have been checked.
    pub fn new(body: &'a Body, axes: &'a [Axis]) -> Self {
        let axis = |axis: &Axis| Variable { range: (0, axis.extent as i128 - 1), facts: Vec::new() };
        let mut bounds = Self { body, axes, variables: axes.iter().map(axis).collect() };
        for (at, &ty) in body.types.iter().enumerate() {
            let known = (!ty.is_float()).then(|| bounds.define(NodeId(at as u32), ty)).flatten();
            bounds.variables.push(known.unwrap_or(Variable { range: type_range(ty), facts: Vec::new() }));
        }
        bounds
    }

    /// The range of an access's index where its mask is true, if that cannot be shown to lie in `0..length`.
    pub fn excess(&self, access: &Access, length: usize) -> Option<Range> {
        let allowed = (0, length as i128 - 1);
        let range = self.range(&self.linear(&access.index), &self.mask_facts(access.mask), allowed);
        let bounds = |node: NodeId| self.variables[self.axes.len() + node.index()].range;
        Some(range)
            .filter(|&range| !contains(allowed, range))
            .map(|range| exact_range(self.body, self.axes, access, bounds).unwrap_or(range))
            .filter(|&range| !contains(allowed, range))
    }

    fn constant(&self, node: NodeId) -> Option<i128> {
        let Node::Constant(bits) = self.body.nodes[node.index()] else { return None };
        Some(self.body.types[node.index()].signed(bits).into())
    }

    fn node(&self, node: NodeId) -> Linear {
        Linear::variable(self.axes.len() + node.index())
    }

    fn linear(&self, index: &Affine) -> Linear {
        let variable = |term| match term {
            Term::Axis(axis) => axis as usize,
            Term::Node(node) => self.axes.len() + node.index(),
        };
        let terms = index.terms.iter().map(|&(term, coefficient)| (variable(term), coefficient.into()));
        Linear { constant: index.constant.into(), terms: terms.collect() }
    }

    /// A node's value, in terms of others if it is an index that does not wrap.
    fn value(&self, node: NodeId) -> Linear {
        match &self.body.nodes[node.index()] {
            Node::Index(index) if !self.variables[self.axes.len() + node.index()].facts.is_empty() => {
                self.linear(index)
            }
            _ => self.node(node),
        }
    }

    fn define(&self, id: NodeId, ty: Scalar) -> Option<Variable> {
        Some(match self.body.nodes[id.index()] {
            Node::Index(ref index) => {
                // Asking for the narrowest range keeps ranges from growing along a chain of remainders.
                let index = self.linear(index);
                let range = self.range_to_depth(&index, &[], (0, 0), 2);
                let range = if contains(type_range(ty), range) {
                    range
                } else {
                    self.range(&index, &[], type_range(ty))
                };
                let facts = within(&index.combined(1, &self.node(id), -1)?, (0, 0)).into();
                contains(type_range(ty), range).then_some(Variable { range, facts })?
            }
            Node::Binary(Binary::DivideUnsigned, dividend, divisor) => {
                let (dividend, divisor) =
                    (self.value(dividend), self.constant(divisor).filter(|&by| by > 0)?);
                let (least, most) = self.range(&dividend, &[], (0, type_range(ty).1));
                let facts = within(&dividend.combined(1, &self.node(id), -divisor)?, (0, divisor - 1)).into();
                (least >= 0).then_some(Variable { range: (least / divisor, most / divisor), facts })?
            }
            Node::Binary(Binary::MinimumUnsigned, _, limit) => {
                Variable { range: (0, self.constant(limit).filter(|&limit| limit >= 0)?), facts: Vec::new() }
            }
            _ => Variable { range: self.constant(id).map(|value| (value, value))?, facts: Vec::new() },
        })
    }

    /// What holds where a mask is true.
    fn mask_facts(&self, mask: Option<NodeId>) -> Vec<Linear> {
        let (mut pending, mut seen, mut facts) = (Vec::from_iter(mask), BTreeSet::new(), Vec::new());
        while let Some(condition) = pending.pop() {
            match self.body.nodes[condition.index()] {
                Node::Binary(Binary::And, a, b) => {
                    pending.extend([a, b].into_iter().filter(|&x| seen.insert(x)))
                }
                Node::Compare(how @ (Comparison::LessUnsigned | Comparison::LessEqualUnsigned), x, limit) => {
                    if let Some(limit @ 0..) = self.constant(limit) {
                        let allowed = (0, limit - i128::from(how == Comparison::LessUnsigned));
                        facts.extend(within(&self.value(x), allowed));
                    }
                }
                _ => {}
            }
        }
        facts
    }

    /// A range of `value` where `given` holds. The search for a narrower one ends once it lies in `enough`.
    fn range(&self, value: &Linear, given: &[Linear], enough: Range) -> Range {
        self.range_to_depth(value, given, enough, usize::MAX)
    }

    fn range_to_depth(&self, value: &Linear, given: &[Linear], enough: Range, deepest: usize) -> Range {
        let mut range =
            value.terms.iter().fold((value.constant, value.constant), |sum, (&variable, &factor)| {
                let (least, most) = self.variables[variable].range;
                let (a, b) = (least.saturating_mul(factor), most.saturating_mul(factor));
                (sum.0.saturating_add(a.min(b)), sum.1.saturating_add(a.max(b)))
            });
        let mut fact_count = 2 * value.terms.len();
        for depth in DEPTHS.into_iter().take_while(|&depth| depth <= deepest) {
            if contains(enough, range) {
                break;
            }
            let facts = self.facts_near(value, given, depth);
            if std::mem::replace(&mut fact_count, facts.len()) == facts.len() {
                break;
            }
            range.0 = range.0.max(upper_bound(&value.negated(), &facts).saturating_neg());
            range.1 = range.1.min(upper_bound(value, &facts));
        }
        range
    }

    /// `given`, the definitions of the variables in it and in `value` down to some depth, and the range of each.
    fn facts_near(&self, value: &Linear, given: &[Linear], depth: usize) -> Vec<Linear> {
        let (mut facts, mut seen) = (given.to_vec(), BTreeSet::new());
        let mut level: Vec<usize> =
            given.iter().chain([value]).flat_map(|x| x.terms.keys().copied()).collect();
        for remaining in (0..=depth).rev() {
            for variable in std::mem::take(&mut level).into_iter().filter(|&variable| seen.insert(variable)) {
                let known = &self.variables[variable];
                facts.extend(within(&Linear::variable(variable), known.range));
                if remaining > 0 {
                    level.extend(known.facts.iter().flat_map(|fact| fact.terms.keys()));
                    facts.extend_from_slice(&known.facts);
                }
            }
        }
        facts
    }
}
