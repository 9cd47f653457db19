//! One pass over all pairs, as a target receives it.

use ferrule_stablehlo::ElementType;

use crate::kernel::{Affine, Binary, Body, Buffer, Node, NodeId, Store, Term};

/// What an axis of [`Pairs`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Separate sets of pairs.
    Batch,
    /// The side that the results keep.
    Own,
    /// The side that they are combined along.
    Walked,
}

/// A line of `depth` elements for each position along one side.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Matrix {
    pub buffer: usize,
    /// The position of a line's first element. In a factor, it and `depth` are multiples of 8.
    pub start: Affine,
    pub depth: usize,
    /// The distance between a line's elements, which is 1 in a factor.
    pub step: usize,
    /// Where this is false, no result depends on a line. It loads nothing that differs between lines.
    pub is_needed: Option<NodeId>,
}

/// A reduction along the walked side, in any order.
#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    /// `Add`, `Maximum` or `Minimum`.
    pub op: Binary,
    /// An `F32` of each pair.
    pub term: NodeId,
    /// Where it goes in the end.
    pub store: Store,
}

/// A weighted sum of the walked side's lines.
#[derive(Clone, Debug, PartialEq)]
pub struct Mixture {
    /// The parts of a pair's weight, each of which is rounded to [`Pairs::element`].
    pub weights: Vec<NodeId>,
    /// What is added up: lines of one depth, each times the part with this number.
    pub terms: Vec<(usize, Matrix)>,
    /// What multiplies the sums in the end.
    pub factor: NodeId,
    /// Where they go.
    pub result: Matrix,
    /// `F32`, `BF16` or `F16`.
    pub result_element: ElementType,
}

/// The pairs that a mask may hide.
#[derive(Clone, Debug, PartialEq)]
pub struct Skip {
    /// For each batch, a byte for each square of [`Self::CELL`] positions of both sides. It is zero if all is hidden.
    pub cells: Matrix,
    /// The distances between the cells along the own and the walked side.
    pub strides: [usize; 2],
    /// A hidden pair changes no result if the first holds at its own position, with the totals of any pairs that are
    /// not left out, and the second at its walked position.
    pub is_quiet: [NodeId; 2],
    /// An estimate of the share of tiles that are visited. It is 1 if that depends on data.
    pub visible_share: f64,
    /// Whether the last own positions are likely to see more than the first.
    pub is_longest_last: bool,
}

/// Scores for each pair of an own and a walked position, and sums of what follows from them along the walked side.
///
/// A position counts the axes of its side in row-major order. Operands are aligned to 16 bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Pairs {
    /// The type of the operands' matrices: `BF16` or `F16`.
    pub element: ElementType,
    /// The extent and the side of each axis of the indices.
    pub axes: Vec<(usize, Side)>,
    /// The operands, and then the results.
    pub buffers: Vec<Buffer>,
    /// Its parameters are the scores of a pair, and then the totals of an own position.
    pub body: Body,
    /// For each score, the own and the walked lines, all of one depth, whose products it adds up in this order.
    pub scores: Vec<Vec<[Matrix; 2]>>,
    #[allow(missing_docs)]
    pub totals: Vec<Total>,
    #[allow(missing_docs)]
    pub mixtures: Vec<Mixture>,
    /// What each pair writes.
    pub stores: Vec<Store>,
    /// Whether the first total is a maximum that the other terms and weights use. They may be given the maximum so far,
    /// if their sums are multiplied by `exp(old - new)` when it grows.
    pub is_running: bool,
    #[allow(missing_docs)]
    pub skip: Option<Skip>,
}

impl Skip {
    /// The side of a cell, which a target's tiles divide.
    pub const CELL: usize = 128;
}

impl Mixture {
    /// One of the matrices that it adds up.
    pub fn lines(&self) -> &Matrix {
        &self.terms[0].1
    }
}

impl Pairs {
    /// The most elements of all mixtures of an own position, each rounded up to a multiple of 64.
    pub const MOST_SUMS: usize = 256;

    /// The number of positions along a side.
    pub fn extent(&self, side: Side) -> usize {
        self.axes.iter().filter(|axis| axis.1 == side).map(|axis| axis.0).product()
    }

    /// The walked factor of each product.
    pub fn walked_matrices(&self) -> impl Iterator<Item = &Matrix> {
        let mixed = self.mixtures.iter().flat_map(|mixture| &mixture.terms).map(|(_, lines)| lines);
        self.scores.iter().flatten().map(|[_, walked]| walked).chain(mixed)
    }

    /// The multiplications of all its products.
    pub fn multiplications(&self) -> usize {
        let depths = self.walked_matrices().map(|lines| lines.depth).sum();
        self.axes.iter().fold(depths, |count: usize, axis| count.saturating_mul(axis.0))
    }

    /// The bytes of each buffer, up to the last that is read or written.
    pub(crate) fn reached_bytes(&self) -> Vec<usize> {
        let loads = self
            .body
            .nodes
            .iter()
            .filter_map(|node| if let Node::Load(load) = node { Some(&**load) } else { None });
        let stores = self.totals.iter().map(|total| &total.store).chain(&self.stores);
        let elements = loads.chain(stores.map(|store| &store.access));
        let own = self.scores.iter().flatten().map(|[own, _]| own);
        let matrices = own.chain(self.walked_matrices()).chain(self.mixtures.iter().map(|it| &it.result));
        let matrices = matrices.chain(self.skip.as_ref().map(|skip| &skip.cells));
        let runs = elements.map(|access| (access.buffer, &access.index, 0));
        let mut reached = vec![0; self.buffers.len()];
        for (buffer, start, span) in
            runs.chain(matrices.map(|it| (it.buffer, &it.start, (it.depth - 1) * it.step)))
        {
            let last =
                start.terms.iter().fold(start.constant as usize + span, |last, &(term, stride)| match term {
                    Term::Axis(axis) => {
                        last.saturating_add((self.axes[axis as usize].0 - 1).saturating_mul(stride as usize))
                    }
                    Term::Node(_) => usize::MAX,
                });
            let bytes = Buffer { length: last.saturating_add(1), ..self.buffers[buffer] }.byte_size();
            reached[buffer] = bytes.max(reached[buffer]);
        }
        reached
    }
}
