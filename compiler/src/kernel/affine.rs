//! Indices: sums of axes and integer nodes, each times a constant.

use smallvec::SmallVec;

use super::NodeId;

/// A variable in an [`Affine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Term {
    /// The position along the axis with this number.
    Axis(u32),
    /// An `I32` or `I64` node, read as signed.
    Node(NodeId),
}

/// `constant + Σ coefficient × term`, in wrapping 64-bit arithmetic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The value when every term is 0.
    pub constant: i64,
    /// Sorted by term, with no term twice and no coefficient 0.
    pub terms: SmallVec<[(Term, i64); 3]>,
}

impl Affine {
    /// An index with no terms.
    pub fn constant(constant: i64) -> Self {
        Self { constant, terms: SmallVec::new() }
    }

    /// One term, times 1.
    pub fn term(term: Term) -> Self {
        Self { constant: 0, terms: SmallVec::from_slice(&[(term, 1)]) }
    }

    /// The position along an axis.
    pub fn axis(axis: usize) -> Self {
        Self::term(Term::Axis(axis as u32))
    }

    /// Adds `factor × term`.
    pub fn add_term(&mut self, term: Term, factor: i64) {
        match self.terms.binary_search_by_key(&term, |&(term, _)| term) {
            Ok(at) => {
                self.terms[at].1 = self.terms[at].1.wrapping_add(factor);
                if self.terms[at].1 == 0 {
                    self.terms.remove(at);
                }
            }
            Err(at) if factor != 0 => self.terms.insert(at, (term, factor)),
            Err(_) => {}
        }
    }

    /// Adds `factor × other`.
    pub fn add_scaled(&mut self, other: &Self, factor: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(term, coefficient) in &other.terms {
            self.add_term(term, coefficient.wrapping_mul(factor));
        }
    }

    /// `self × factor + offset`.
    pub fn scaled(&self, factor: i64, offset: i64) -> Self {
        let mut result = Self::constant(offset);
        result.add_scaled(self, factor);
        result
    }

    /// The coefficient of an axis: how far one step along it moves, apart from what the nodes add.
    pub fn stride(&self, axis: usize) -> i64 {
        let wanted = Term::Axis(axis as u32);
        self.terms.iter().find(|(term, _)| *term == wanted).map_or(0, |&(_, coefficient)| coefficient)
    }

    /// The nodes among the terms.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.terms.iter().filter_map(|(term, _)| match term {
            Term::Node(node) => Some(*node),
            Term::Axis(_) => None,
        })
    }
}
