//! The compiler's result: steps and their dependences, over memory that is already laid out.

use std::sync::Arc;

use ferrule_stablehlo::{ElementType, Literal, Location, LocationId, OpKind, Type};
use smallvec::SmallVec;

use crate::kernel::{BlockOffset, Kernel, Statement};
use crate::pairs::Pairs;

/// One allocation. [`BlockOffset::block`] is a position in [`Schedule::blocks`].
#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    /// The argument at this position, which is only read.
    Parameter(usize),
    /// The argument at this position, which is overwritten and then returned.
    Donated(usize),
    /// Values at byte offsets, which are the same in every run and only read.
    #[allow(missing_docs)]
    Constants { byte_size: usize, values: Vec<(usize, Literal)> },
    /// New memory of this many bytes, for a result or for temporary values.
    Fresh(usize),
    /// The temporaries of one [`Action::Parallel`]. The engine gives each task this many bytes of its own. Where
    /// [tasks are blocks](crate::Target::runs_tasks_in_blocks), an [`Action::Native`] has one too.
    Private(usize),
}

/// The memory of some values, before it is packed into a block. The buffer of an argument or a result has the number
/// of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub u32);

/// One dimension of a [`Product`], and its stride in elements in each array. An array that lacks the
/// dimension has stride 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ProductDimension {
    pub extent: usize,
    pub lhs: usize,
    pub rhs: usize,
    pub result: usize,
}

/// A step into an operand of a [`Product`] that is known only at run time: `stride` elements, times an index
/// that is clamped to `0..=last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ProductStart {
    pub operand: usize,
    pub stride: usize,
    pub last: usize,
}

/// What a [`Product`] adds to its sums, before it rounds them. It is dense, and has the result's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Addend {
    /// One row of `n` elements, for every row of the result.
    Row,
    /// An array like the result.
    Whole,
}

/// A batched matrix product over strided arrays. Each matrix has unit stride along one of its dimensions,
/// or a dimension of extent 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Product {
    pub operand_element: ElementType,
    /// The same as `operand_element`, except that two 8-bit integers may differ, and so may two 8-bit floats.
    pub rhs_element: ElementType,
    /// The type of the sums, or one that the target [rounds](crate::Target::rounds_product) `f32` sums to.
    pub result_element: ElementType,
    pub batch: Vec<ProductDimension>,
    pub m: ProductDimension,
    pub n: ProductDimension,
    pub k: ProductDimension,
    /// Each has its index, an `i32` or an `i64`, in one more operand. Empty unless the target
    /// [takes them](crate::Target::takes_product_starts).
    pub starts: Vec<ProductStart>,
    /// It is the last operand, and the result is then dense. `None` unless the target
    /// [takes them](crate::Target::takes_product_addends).
    pub addend: Option<Addend>,
    /// Whether the operands' full precision is needed, which rules out TF32.
    pub full_precision: bool,
    /// Whether each array starts at a multiple of [`Self::ALIGNMENT`] bytes in its block, before any `starts`.
    pub is_aligned: bool,
}

impl Product {
    /// What the fastest routines need.
    pub const ALIGNMENT: usize = 16;

    /// The batch's dimensions, then `m`, `n` and `k`.
    pub fn dimensions(&self) -> impl Iterator<Item = &ProductDimension> {
        self.batch.iter().chain([&self.m, &self.n, &self.k])
    }
}

/// Work for a library or for the host. Results never share memory with operands, but for the
/// aliases of a [foreign](crate::is_foreign) call, which always do.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// A matrix product of two operands.
    Product(Product),
    /// For each of `rows` rows of `length` keys, the first `keep` positions of the stable ascending order,
    /// as `i32`. There is one operand for each entry of `keys`, most significant first.
    #[allow(missing_docs)]
    Argsort { rows: usize, length: usize, keep: usize, keys: Vec<ElementType> },
    /// A pass over pairs, for a target that [takes them](crate::Target::pair_depths).
    Pairs(Arc<Pairs>),
    /// An op on dense arrays: a convolution, an FFT, a decomposition, a custom call, a host transfer or a
    /// collective. Only custom calls have not been verified.
    #[allow(missing_docs)]
    Op { kind: OpKind, operands: Vec<Type>, results: Vec<Type> },
}

/// A range of bytes in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Span<P = BlockOffset> {
    pub place: P,
    pub byte_size: usize,
}

/// One entry of a list of steps. The list may run from first to last, or in any way that respects `after`.
#[derive(Clone, Debug, PartialEq)]
pub struct Step<P = BlockOffset> {
    /// What it does.
    pub action: Action<P>,
    /// The steps that must be over before it starts, nearest first, each by how far it lies ahead in the list. So any
    /// part of a list is a list too, once all before it is over.
    pub after: SmallVec<[u32; 4]>,
    /// Roughly how many operations on single elements it does. A core does some tens in a nanosecond.
    pub work: usize,
}

/// What a step does. Until memory is laid out, `P` is a position in a buffer.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Action<P = BlockOffset> {
    /// Runs the kernel at a position in [`Schedule::kernels`], with one place for each of its buffers.
    Kernel { kernel: usize, places: Vec<P>, location: Option<LocationId> },
    /// Makes a call.
    Call { call: Call, operands: Vec<Span<P>>, results: Vec<Span<P>>, location: Option<LocationId> },
    /// Like [`Statement::While`], driven by the runtime or the engine. With a `trip_count`, the condition need not run.
    While { condition: Vec<Step<P>>, predicate: P, body: Vec<Step<P>>, trip_count: Option<usize> },
    /// Like [`Statement::Case`], driven by the runtime or the engine.
    Case { selector: P, branches: Vec<Vec<Step<P>>> },
    /// Runs `body` as `count` independent tasks, each with its number in the `I64` at `counter`. That lies in a
    /// [`Block::Private`]. Outside that block, the tasks write different elements, and read none that any writes. Only
    /// for a target that [divides loops](crate::Target::loop_division) or has blocks for tasks.
    Parallel { count: usize, counter: P, body: Vec<Step<P>> },
    /// A loop that the target runs as one function, and the location of each of its kernels, in the order of
    /// the text.
    Native(Statement, Vec<Option<LocationId>>),
}

/// A compiled program for one device.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The memory of one run. Each block must be aligned for any element type.
    pub blocks: Vec<Block>,
    /// The distinct kernels that [`Action::Kernel`] refers to.
    pub kernels: Vec<Arc<Kernel>>,
    /// What to do.
    pub steps: Vec<Step>,
    /// For each result, the block that holds it and nothing else.
    pub results: Vec<usize>,
    /// The buffer at each place of the steps, in their order; a predicate, selector or counter comes before the steps that it
    /// governs. With it, [`Self::verify`] can tell apart the buffers that take turns in some memory.
    pub buffers: Vec<BufferId>,
    /// The places in the user's program that steps refer to.
    pub locations: Vec<Location>,
}

impl<P> Step<P> {
    /// Calls `visit` on the action of each of `steps`, and of the steps nested in them.
    pub fn walk<'a>(steps: &'a [Self], visit: &mut impl FnMut(&'a Action<P>)) {
        for step in steps {
            visit(&step.action);
            step.action.regions().for_each(|inner| Self::walk(inner, visit));
        }
    }

    /// Whether it is over in some microseconds, and so is not worth another thread or stream.
    pub fn is_brief(&self) -> bool {
        self.work < 1 << 18
    }
}

impl<P> Action<P> {
    /// The lists of steps that it governs.
    pub fn regions(&self) -> impl Iterator<Item = &Vec<Step<P>>> {
        let (first, rest) = match self {
            Self::While { condition, body, .. } => (Some(condition), std::slice::from_ref(body)),
            Self::Case { branches, .. } => (None, &branches[..]),
            Self::Parallel { body, .. } => (Some(body), &[][..]),
            Self::Kernel { .. } | Self::Call { .. } | Self::Native(..) => (None, &[][..]),
        };
        first.into_iter().chain(rest)
    }

    pub(crate) fn regions_mut(&mut self) -> impl Iterator<Item = &mut Vec<Step<P>>> {
        let (first, rest) = match self {
            Self::While { condition, body, .. } => (Some(condition), std::slice::from_mut(body)),
            Self::Case { branches, .. } => (None, &mut branches[..]),
            Self::Parallel { body, .. } => (Some(body), &mut [][..]),
            Self::Kernel { .. } | Self::Call { .. } | Self::Native(..) => (None, &mut [][..]),
        };
        first.into_iter().chain(rest)
    }
}
