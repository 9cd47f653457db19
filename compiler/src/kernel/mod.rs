//! The kernel IR: what every target generates code from.
//!
//! A kernel visits each point of a grid of [`Axis`] values. What it computes at a point is a list of scalar
//! [`Node`]s, in five types and a few dozen primitives; narrow types, complex numbers and transcendental
//! functions are already expanded. Loop order, vectors, tiles and threads are the target's choice.
//!
//! Invariants that a target may rely on, and that [`Kernel::verify`] checks, but for stores that overlap only in part:
//! - A node's operands come before it, and every node is used. No axis has extent 0.
//! - Every access that is not masked off lies inside its buffer, at every point of the grid, whatever the
//!   buffers hold. Outside the grid (in the tail of a vector) an index may be anything.
//! - Arithmetic never traps, whatever was loaded, so it may run in lanes that are masked off.
//! - Points that differ along a [`Role::Parallel`] axis store to different elements, and none loads what
//!   another stores. A point may load an element that it also stores, even through two buffers that share
//!   memory, so it must finish the loads that feed a list of stores before it does the first of them.
//!
//! In return, a target rounds each node as its primitive says. One value of the program may be computed by
//! several kernels, which must agree in every bit, so a target contracts nothing but what [`Fold::contracts`]
//! allows.

mod affine;
mod blocks;
mod builder;
mod hardware;
mod partials;
mod primitive;
mod queries;

use smallvec::SmallVec;

pub use affine::{Affine, Term};
pub use blocks::block_lengths;
pub use builder::Builder;
pub use hardware::{HardwareBinary, HardwareUnary};
pub use partials::Partials;
pub use primitive::{Binary, Comparison, Scalar, SlowPath, Unary};
pub use queries::store_operands;

pub use crate::scalar::{decode, encode_as, large_angles, round_to_tf32, storage};

/// A node's position in [`Body::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The position, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How elements lie in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// A byte that loads as an `I32` with zeros above, and stores an `I32`'s low bits.
    Byte,
    /// The same, with two bytes.
    TwoBytes,
    /// Half a byte, the low half first, that loads as an `I32` with zeros above. It is never stored, since two points
    /// would share a byte. Only for a target that [packs nibbles](crate::Target::packs_nibbles).
    Nibble,
    /// A scalar as it is. A `Bool` takes a byte: it stores as 0 or 1, and anything but 0 loads as true.
    Plain(Scalar),
}

impl Storage {
    /// The type of a loaded or stored node.
    pub fn scalar(self) -> Scalar {
        match self {
            Self::Byte | Self::TwoBytes | Self::Nibble => Scalar::I32,
            Self::Plain(scalar) => scalar,
        }
    }

    /// The bytes that one element takes, rounded up. Buffers are aligned to at least this.
    pub fn byte_size(self) -> usize {
        match self {
            Self::Byte | Self::Nibble | Self::Plain(Scalar::Bool) => 1,
            Self::TwoBytes => 2,
            Self::Plain(scalar) => scalar.bits() as usize / 8,
        }
    }
}

/// A flat array that a kernel receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    /// The kind of element.
    pub storage: Storage,
    /// The number of elements.
    pub length: usize,
}

impl Buffer {
    /// The bytes that all its elements take; `usize::MAX` if the number is larger than that.
    pub fn byte_size(self) -> usize {
        match self.storage {
            Storage::Nibble => self.length.div_ceil(2),
            storage => self.length.saturating_mul(storage.byte_size()),
        }
    }
}

/// One element of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The position in [`Kernel::buffers`].
    pub buffer: usize,
    /// The element's position.
    pub index: Affine,
    /// Where this `Bool` is false, memory must not be touched, and a load may give any value.
    pub mask: Option<NodeId>,
}

/// One scalar computation. Its type is in [`Body::types`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The bits of a value, with zeros above.
    Constant(u64),
    /// The value of an index, wrapped to `I32` or `I64`.
    Index(Box<Affine>),
    /// An element of a buffer.
    Load(Box<Access>),
    /// In a [`Combiner`], one of its parameters. In a kernel's body, one result of its [`Fold`].
    Parameter(usize),
    /// A primitive with one operand.
    Unary(Unary, NodeId),
    /// A primitive with two operands, which have the result's type.
    Binary(Binary, NodeId, NodeId),
    /// `a * b + c` on floats, rounded once.
    Fma(NodeId, NodeId, NodeId),
    /// A comparison of two operands of one type, which is not `Bool`.
    Compare(Comparison, NodeId, NodeId),
    /// The second operand where the first is true, and otherwise the third.
    Select(NodeId, NodeId, NodeId),
    /// The slow path of a maths function: `function(operands)` where `when` is true, and `otherwise`
    /// elsewhere. A function of one operand is given it twice.
    #[allow(missing_docs)]
    SlowPath { function: SlowPath, operands: [NodeId; 2], when: NodeId, otherwise: NodeId },
}

impl Access {
    /// The nodes that the index and the mask use.
    pub fn operands(&self) -> impl Iterator<Item = NodeId> {
        self.index.nodes().chain(self.mask)
    }
}

impl Node {
    /// The nodes that this one uses.
    pub fn operands(&self) -> SmallVec<[NodeId; 4]> {
        match *self {
            Self::Constant(_) | Self::Parameter(_) => SmallVec::new(),
            Self::Index(ref index) => index.nodes().collect(),
            Self::Load(ref access) => access.operands().collect(),
            Self::Unary(_, a) => SmallVec::from_slice(&[a]),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => SmallVec::from_slice(&[a, b]),
            Self::Fma(a, b, c) | Self::Select(a, b, c) => SmallVec::from_slice(&[a, b, c]),
            Self::SlowPath { operands: [a, b], when, otherwise, .. } => {
                SmallVec::from([a, b, when, otherwise])
            }
        }
    }
}

/// A list of nodes and their types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    /// The nodes, operands first.
    pub nodes: Vec<Node>,
    /// The type of each node.
    pub types: Vec<Scalar>,
}

/// A write of one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// Where to write.
    pub access: Access,
    /// What to write.
    pub value: NodeId,
}

/// What the points along an axis have to do with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Nothing: they may run in any order, or at once.
    Parallel,
    /// The kernel's [`Form`] combines them.
    Combined,
}

/// One dimension of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of points.
    pub extent: usize,
    /// How they relate.
    pub role: Role,
}

/// A function from `n` accumulated values and `n` new ones, in that order, to `n` values.
///
/// It uses no axis, but may load from a constant index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Combiner {
    /// Its nodes, which are separate from the kernel's.
    pub body: Body,
    /// The combined values.
    pub results: Vec<NodeId>,
}

/// A running combination along the combined axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// The starting values. They use no combined axis.
    pub initial: Vec<NodeId>,
    /// What each point contributes.
    pub elements: Vec<NodeId>,
    /// How to combine.
    pub combiner: Combiner,
    /// If true, a reduction may group and order its points freely, a scan may group them freely, and both
    /// may combine `initial` in any number of times. If false, points are combined one by one, in
    /// row-major order.
    pub regroup: bool,
    /// Whether rounding errors build up, so that the target must regroup as [`block_lengths`] says.
    pub in_blocks: bool,
    /// Whether an element that is a product may be added by a fused multiply-add: nothing else sees it.
    pub contracts: bool,
    /// If each element is a product, a 16-bit float that holds all the factors exactly, or `F32` if TF32 does.
    pub factors: Option<ferrule_stablehlo::ElementType>,
}

/// Folds of rows, whose results the rows' own points may use. A row is the points at one position along the parallel
/// axes. Every fold may be regrouped, and no combiner loads.
///
/// [`Node::Parameter`] counts the results of `columns` first, and then those of each of `folds`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    /// The elements of each may use the results of those before it.
    pub folds: Vec<Fold>,
    /// Done once for each row. They use no combined axis.
    pub finish: Vec<Store>,
    /// What else is made of the same points.
    pub columns: Option<Columns>,
}

/// A fold along the parallel axes, from constants. Its elements may use the results of the rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Columns {
    /// How to fold.
    pub fold: Fold,
    /// Done once for each column. They use no parallel axis, and nothing else uses the fold's results.
    pub finish: Vec<Store>,
}

/// What a kernel does along its combined axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// There are none. Each point does [`Kernel::stores`].
    Map,
    /// Each point does [`Kernel::stores`], which do not use the fold's results. After the last point along
    /// the combined axes come the `finish` stores, which use the results and no combined axis.
    #[allow(missing_docs)]
    Reduce { fold: Fold, finish: Vec<Store> },
    /// Each point does [`Kernel::stores`], which may use the folds of its whole row. Only for a target that
    /// [takes rows](crate::Target::takes_rows).
    Rows(Rows),
    /// There is one. Each point does [`Kernel::stores`], and sees the fold up to and including itself.
    Scan(Fold),
    /// Each point combines the elements at [`Kernel::stores`] with the stores' values, and writes the
    /// results back. All stores have one mask. Points that differ along a combined axis may hit the same
    /// elements; a CPU takes them in row-major order, and a GPU in any.
    Scatter(Combiner),
}

/// A loop nest over flat buffers. Equal kernels can share their code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The arrays that it receives.
    pub buffers: Vec<Buffer>,
    /// The grid, outermost first in the order that suits the main operand. No axes means one point.
    pub axes: Vec<Axis>,
    /// The computation at one point.
    pub body: Body,
    /// What each point writes.
    pub stores: Vec<Store>,
    /// How points are combined.
    pub form: Form,
}

/// Kernels and control flow that a target runs as one function, with no trip to the runtime.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Runs a kernel, with one place for each of its buffers.
    Run(std::sync::Arc<Kernel>, Vec<BlockOffset>),
    /// Runs `condition`, and then `body` and all again if the `Bool` at `predicate` is true. `trip_count` is how
    /// often it will be, if that is known.
    #[allow(missing_docs)]
    While {
        condition: Vec<Statement>,
        predicate: BlockOffset,
        body: Vec<Statement>,
        trip_count: Option<usize>,
    },
    /// Runs the branch that the `I32` at `selector` names, or the last one if it is out of range.
    #[allow(missing_docs)]
    Case { selector: BlockOffset, branches: Vec<Vec<Statement>> },
}

/// Where a buffer starts, in one of the memory blocks that a list of [`Statement`]s receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockOffset {
    /// Which block.
    pub block: usize,
    /// How far into the block.
    pub byte_offset: usize,
}
