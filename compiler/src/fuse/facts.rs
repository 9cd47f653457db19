//! What one walk forwards can tell about each value.

use ferrule_stablehlo::{BinaryOp, Function, Literal, Op, OpKind, Region, Type, UnaryOp, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ending::Ending;
use super::recompute::Formula;
use crate::classify::{is_elementwise, moves_elements, unpacks};
use crate::counter::Counter;

/// A value stops being light when computing one element takes more ops than this.
const LIGHT_OPS: u32 = 8;

/// The cost of computing a value wherever it is used.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    /// The bytes to read, from arrays that are in memory anyway if `is_light`.
    pub bytes: usize,
    /// The cheap ops on top of those reads; more than [`LIGHT_OPS`] if other ops are needed too.
    ops: u32,
}

impl Weight {
    pub fn is_light(self) -> bool {
        self.ops <= LIGHT_OPS
    }

    /// Whether the value is only read, with nothing to compute.
    pub fn is_plain(self) -> bool {
        self.ops == 0
    }
}

/// Where a value is defined.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    /// The number of ops up to its own, or up to its region if it is a parameter.
    pub position: usize,
    /// The function's body is 0.
    pub region: usize,
}

pub(crate) struct ValueFacts<'a> {
    pub function: &'a Function,
    pub packs_nibbles: bool,
    pub has_hardware_maths: bool,
    definitions: Vec<Option<&'a Op>>,
    /// The value whose memory each value shares.
    storages: Vec<ValueId>,
    use_counts: Vec<u32>,
    last_users: Vec<Option<&'a Op>>,
    /// For a concatenation, how many of its uses take each of its parts as one component of index vectors.
    index_uses: FxHashMap<ValueId, u32>,
    weights: Vec<Weight>,
    /// Empty unless the target is bound by memory.
    pub(super) formulas: FxHashMap<ValueId, Formula>,
    /// For a reduction of rows, and what is made of it element by element, their length. Empty unless the target
    /// takes rows.
    pub(super) row_lengths: FxHashMap<ValueId, usize>,
    /// The owners of the memory that calls, control flow and the region's results need.
    pub(super) stored_anyway: FxHashSet<ValueId>,
    /// For the owner of an array that is updated, the number of products before its first update.
    first_updates: FxHashMap<ValueId, usize>,
    /// The position of each product among them.
    products: FxHashMap<ValueId, usize>,
    /// By the result of each product.
    pub(super) endings: FxHashMap<ValueId, Ending>,
    /// What the endings absorb.
    written_by_products: FxHashSet<ValueId>,
    pub(super) origins: Vec<Origin>,
    region_count: usize,
}

impl<'a> ValueFacts<'a> {
    pub(super) fn new(function: &'a Function, target: &dyn crate::Target) -> Self {
        let count = function.types.len();
        let mut facts = Self {
            function,
            packs_nibbles: target.packs_nibbles(),
            has_hardware_maths: target.has_hardware_maths(),
            definitions: vec![None; count],
            storages: (0..count as u32).map(ValueId).collect(),
            use_counts: vec![0; count],
            last_users: vec![None; count],
            index_uses: FxHashMap::default(),
            weights: function.types.iter().map(|ty| Weight { bytes: ty.byte_size(), ops: 0 }).collect(),
            formulas: FxHashMap::default(),
            row_lengths: FxHashMap::default(),
            stored_anyway: FxHashSet::default(),
            first_updates: FxHashMap::default(),
            products: FxHashMap::default(),
            endings: FxHashMap::default(),
            written_by_products: FxHashSet::default(),
            origins: vec![Origin::default(); count],
            region_count: 0,
        };
        let mut ops = Vec::new();
        facts.walk(&function.body, &mut ops);
        if target.is_bound_by_memory() {
            facts.find_stored(&ops);
        }
        for op in ops {
            if target.takes_rows() {
                facts.note_rows(op);
            }
            let &[result] = &op.results[..] else { continue };
            if let OpKind::DotGeneral(_) = op.kind {
                let ending = facts.ending(op, target);
                facts.written_by_products.extend(&ending.absorbed);
                facts.endings.insert(result, ending);
            } else if !facts.is_written_by_product(result) {
                facts.weights[result.index()] = facts.weigh(op, result);
                let formula = target.is_bound_by_memory().then(|| facts.find_formula(op, result)).flatten();
                facts.formulas.extend(formula.map(|formula| (result, formula)));
            }
        }
        facts
    }

    /// `ops` receives every op, in order.
    fn walk(&mut self, region: &'a Region, ops: &mut Vec<&'a Op>) {
        let start = Origin { position: ops.len(), region: self.region_count };
        self.region_count += 1;
        region.parameters.iter().for_each(|parameter| self.origins[parameter.index()] = start);
        for op in &region.ops {
            ops.push(op);
            for operand in &op.operands {
                self.use_counts[operand.index()] += 1;
                self.last_users[operand.index()] = Some(op);
            }
            for result in &op.results {
                self.definitions[result.index()] = Some(op);
                self.origins[result.index()] = Origin { position: ops.len(), ..start };
            }
            if let Some((indices, dimension)) = indices_of(op)
                && self.definition(indices).is_some_and(|joined| {
                    joined.kind == OpKind::Concatenate { dimension }
                        && joined.operands.len() == self.ty(indices).shape[dimension]
                })
            {
                *self.index_uses.entry(indices).or_default() += 1;
            }
            op.regions.iter().for_each(|inner| self.walk(inner, ops));
            let &[result] = &op.results[..] else { continue };
            match op.kind {
                OpKind::Reshape | OpKind::OptimizationBarrier => {
                    self.storages[result.index()] = self.storage(op.operands[0])
                }
                OpKind::DotGeneral(_) => _ = self.products.insert(result, self.products.len()),
                OpKind::DynamicUpdateSlice | OpKind::Scatter(_) => {
                    self.first_updates.entry(self.storage(op.operands[0])).or_insert(self.products.len());
                }
                _ => {}
            }
        }
        region.results.iter().for_each(|result| self.use_counts[result.index()] += 1);
    }

    fn weigh(&self, op: &Op, result: ValueId) -> Weight {
        let bytes = self.ty(result).byte_size();
        let heavy = Weight { bytes, ops: LIGHT_OPS + 1 };
        match &op.kind {
            OpKind::Constant(literal) if literal.is_splat() => Weight { bytes: 0, ops: 0 },
            OpKind::Iota { .. } => Weight { bytes: 0, ops: 0 },
            // What is broadcast gets its own memory, unless it is lighter still.
            OpKind::BroadcastInDim { .. } => Weight { bytes: self.weight(op.operands[0]).bytes, ops: 0 },
            OpKind::Reshape
            | OpKind::Transpose { .. }
            | OpKind::Reverse { .. }
            | OpKind::Slice(_)
            | OpKind::DynamicSlice => {
                let source = self.weight(op.operands[0]);
                Weight { bytes: source.bytes.min(bytes), ops: source.ops }
            }
            _ if unpacks(op, self.function) => Weight { bytes: bytes / 2, ops: 0 },
            kind if is_cheap(kind) => {
                let ops = 1 + op.operands.iter().map(|&operand| self.weight(operand).ops).sum::<u32>();
                if ops <= LIGHT_OPS { Weight { bytes: self.operand_bytes(op), ops } } else { heavy }
            }
            OpKind::Unary(_) | OpKind::Binary(_) | OpKind::Gather(_) | OpKind::ReducePrecision { .. } => {
                heavy
            }
            _ => Weight { bytes, ops: 0 },
        }
    }

    /// The bytes that an op reads, if it is inlined.
    pub(super) fn operand_bytes(&self, op: &Op) -> usize {
        let distinct =
            op.operands.iter().enumerate().filter(|&(at, operand)| !op.operands[..at].contains(operand));
        distinct.fold(0, |sum: usize, (_, &operand)| sum.saturating_add(self.weight(operand).bytes))
    }

    pub(super) fn weight(&self, value: ValueId) -> Weight {
        self.weights[value.index()]
    }

    pub fn ty(&self, value: ValueId) -> &'a Type {
        self.function.ty(value)
    }

    pub fn count(&self, value: ValueId) -> usize {
        self.ty(value).element_count()
    }

    /// `None` for a region's parameter.
    pub fn definition(&self, value: ValueId) -> Option<&'a Op> {
        self.definitions[value.index()]
    }

    pub fn literal(&self, value: ValueId) -> Option<&'a Literal> {
        match &self.definition(value)?.kind {
            OpKind::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// The value that owns the memory of `value`: itself, unless it is a reshape or a barrier.
    pub fn storage(&self, value: ValueId) -> ValueId {
        self.storages[value.index()]
    }

    /// A number that is greater for a value that is defined later.
    pub fn position(&self, value: ValueId) -> usize {
        self.origins[value.index()].position
    }

    pub fn has_one_use(&self, value: ValueId) -> bool {
        self.use_counts[value.index()] == 1
    }

    pub(super) fn only_user(&self, value: ValueId) -> Option<&'a Op> {
        self.last_users[value.index()].filter(|_| self.has_one_use(value))
    }

    pub fn is_splat(&self, value: ValueId) -> bool {
        self.literal(value).is_some_and(Literal::is_splat)
    }

    /// Whether a value is one constant, or is made element by element, so that it need not be an array in memory.
    pub(super) fn is_formula(&self, value: ValueId) -> bool {
        let is_computed =
            |op: &Op| is_elementwise(&op.kind, op.operands.first().map(|&x| self.ty(x)), self.ty(value));
        self.is_splat(value) || self.definition(value).is_some_and(is_computed)
    }

    /// Whether the op that computes a value's elements gives them to one use alone, through any views.
    pub fn is_seen_once(&self, value: ValueId) -> bool {
        let source = |&value: &ValueId| {
            Some(self.definition(value).filter(|op| moves_elements(&op.kind))?.operands[0])
        };
        std::iter::successors(Some(value), source).all(|value| self.has_one_use(value))
    }

    /// Whether a value only joins the components of index vectors, which their users read one at a time.
    pub(super) fn is_index_vectors(&self, value: ValueId) -> bool {
        self.index_uses.get(&value) == Some(&self.use_counts[value.index()])
    }

    /// The number of windows of a gather or a scatter.
    pub(super) fn index_vector_count(&self, op: &Op) -> usize {
        let sizes = indices_of(op).into_iter().flat_map(|(indices, dimension)| {
            self.ty(indices).shape.iter().enumerate().filter(move |&(at, _)| at != dimension)
        });
        sizes.map(|(_, size)| size).product()
    }

    /// The number of steps of a loop, if it is counted.
    pub fn trip_count(&self, op: &Op) -> Option<usize> {
        let literal = |value| self.literal(value);
        Some(Counter::find(&op.operands, &op.regions[0], &op.regions[1], &literal)?.trip_count)
    }

    pub(super) fn is_updated_before(&self, value: ValueId, product: ValueId) -> bool {
        self.first_updates
            .get(&self.storage(value))
            .is_some_and(|&earlier| earlier <= self.products[&product])
    }

    pub(super) fn is_written_by_product(&self, value: ValueId) -> bool {
        self.written_by_products.contains(&value)
    }
}

/// The indices of a gather or a scatter, and the dimension of their vectors.
fn indices_of(op: &Op) -> Option<(ValueId, usize)> {
    match &op.kind {
        OpKind::Gather(gather) => Some((op.operands[1], gather.index_vector_dim)),
        OpKind::Scatter(scatter) => Some((op.operands[op.results.len()], scatter.index_vector_dim)),
        _ => None,
    }
}

/// Whether an op is elementwise and costs about one instruction.
pub(crate) fn is_cheap(kind: &OpKind) -> bool {
    match kind {
        OpKind::Unary(op) => {
            matches!(op, UnaryOp::Abs | UnaryOp::Negate | UnaryOp::Not | UnaryOp::Real | UnaryOp::Imag)
        }
        OpKind::Binary(op) => {
            !matches!(op, BinaryOp::Atan2 | BinaryOp::Divide | BinaryOp::Power | BinaryOp::Remainder)
        }
        OpKind::Fma | OpKind::Compare { .. } | OpKind::Select | OpKind::Convert => true,
        _ => false,
    }
}
