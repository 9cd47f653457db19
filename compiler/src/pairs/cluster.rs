//! All that follows from some scores, as formulas of one pair.

use std::collections::BTreeMap;

use ferrule_stablehlo::ElementType::{self, BF16, F16, F32};
use ferrule_stablehlo::{BinaryOp, Op, OpKind, UnaryOp, ValueId};
use rustc_hash::FxHashMap;

use super::contraction::{Contraction, Lines, MOST_DEPTH, is_factor, reducer};
use super::formulas::{Formula, FormulaId, Formulas, is_simple};
use super::space::{DEPTH, Space, axes_of, flatten, strides};
use super::{Context, Side};
use crate::classify::is_elementwise;
use crate::kernel::Affine;

/// Each holds a tile of sums in registers.
const MOST_SCORES: usize = 3;
const MOST_SINKS: usize = 16;
const MOST_MEMBERS: usize = 256;
/// A mask or a bias that takes more ops, as random bits do, is computed once and stored.
const MOST_INLINED: usize = 48;
const MOST_SPLITS: usize = 4;
/// A layer of a perceptron seldom widens its input by more.
const WIDENING: usize = 4;
/// Without heads, fewer scores stay in the cache.
const LEAST_SINGLE_SCORES: usize = 1 << 20;
/// With a side this short, all the time goes into reading the other side's lines.
const FEW_ROWS: usize = 16;
/// Tiles of fewer pairs are mostly empty.
const LEAST_SIDE: usize = 32;
/// Strips keep a larger mask, or a reduction's terms, from being stored whole.
const MOST_STORED_BYTES: usize = 2 << 30;
const MOST_STORES: usize = 2;
/// Positions along a side, and tiles of them in all batches, are counted in 32 bits.
const MOST_POSITIONS: usize = 1 << 26;

pub(super) struct Cluster {
    pub space: Space,
    pub formulas: Formulas,
    pub element: ElementType,
    /// The lines of the rows and of the columns, for each score.
    pub scores: Vec<[Lines; 2]>,
    pub sinks: Vec<Sink>,
    /// For each `exp(x - max(x))`, the sink that gives the maximum.
    pub decays: FxHashMap<FormulaId, usize>,
    /// For each division by a sum of those: the dividend, the divisor, and the sink that gives the sum.
    pub ratios: FxHashMap<FormulaId, (FormulaId, FormulaId, usize)>,
}

/// An op that combines the pairs along one side.
pub(super) struct Sink {
    pub position: usize,
    /// Its result, or what that is only moved and rounded into.
    pub value: ValueId,
    pub place: Affine,
    /// The side that it keeps.
    pub side: Side,
    pub term: FormulaId,
    pub kind: SinkKind,
}

pub(super) enum SinkKind {
    Reduction(BinaryOp),
    /// `term` weighs the lines, and is the sum of so many parts of their type.
    Product {
        lines: Lines,
        parts: usize,
    },
    /// The terms of a reduction along other axes, such as the gradient of a bias. Only the op at `user` needs them.
    Store {
        user: usize,
    },
}

impl Cluster {
    pub fn find(context: &Context, seed: ValueId) -> Option<Self> {
        let product = Contraction::of(context, context.definition(seed)?)?;
        let side = |at| match product.has(at) {
            [true, true] => Side::Batch,
            [is_row, _] => {
                if is_row {
                    Side::Own
                } else {
                    Side::Walked
                }
            }
        };
        let dimensions = context.shape(seed).iter().enumerate().filter(|(_, size)| **size > 1);
        let mut space = Space::new(dimensions.map(|(at, &size)| (size, side(at))).collect());
        let [batch, rows, columns] = [Side::Batch, Side::Own, Side::Walked].map(|side| space.extent(side));
        let (short, long) = (rows.min(columns), rows.max(columns));
        let is_single = short > WIDENING * product.depth() && rows * columns >= LEAST_SINGLE_SCORES;
        if !(batch > 1 || is_single) || long < LEAST_SIDE || batch * long > MOST_POSITIONS {
            return None;
        }
        for splits in 0.. {
            let (formulas, scores, sinks, decays, ratios) = Default::default();
            let mut cluster = Self { space, formulas, element: F32, scores, sinks, decays, ratios };
            let is_closed = cluster.read(context, seed).is_some();
            match cluster.space.finer().filter(|_| splits < MOST_SPLITS) {
                Some(finer) => space = finer,
                None => return (is_closed && cluster.pays(context)).then_some(cluster),
            }
        }
        None
    }

    /// All the lines that are read, each with its side.
    fn lines(&self) -> impl Iterator<Item = (Side, &Lines)> {
        let mixed = self.sinks.iter().filter_map(|sink| match &sink.kind {
            SinkKind::Product { lines, .. } => Some((sink.side.other(), lines)),
            SinkKind::Reduction(_) | SinkKind::Store { .. } => None,
        });
        self.scores.iter().flat_map(|lines| [Side::Own, Side::Walked].into_iter().zip(lines)).chain(mixed)
    }

    fn pays(&self, context: &Context) -> bool {
        let (space, formulas) = (&self.space, || self.formulas.ids().map(|id| &self.formulas[id].formula));
        let count =
            |is_wanted: fn(&SinkKind) -> bool| self.sinks.iter().filter(|sink| is_wanted(&sink.kind)).count();
        let stores = count(|kind| matches!(kind, SinkKind::Store { .. }));
        let is_normalised = count(|kind| matches!(kind, SinkKind::Reduction(_))) > 0;
        let is_softmax = is_normalised
            && formulas().any(|it| {
                matches!(it, Formula::Decay(_) | Formula::Apply(OpKind::Unary(UnaryOp::Exponential), _))
            });
        let loads = || {
            formulas().filter_map(|it| {
                if let Formula::Load(value, place) = it { Some((*value, place)) } else { None }
            })
        };
        // Where the scores are no larger than the rest, or a gradient's probabilities were stored, a library is faster.
        let short = space.extent(Side::Own).min(space.extent(Side::Walked));
        let is_expansion = self.lines().all(|(_, lines)| short > 2 * lines.depth)
            && loads().all(|(_, place)| strides(place).count() < space.axes.len())
            && (is_normalised || space.extent(Side::Batch) > 1);
        let is_read_once = |side: Side| space.extent(side.other()) <= FEW_ROWS;
        (if is_softmax { stores <= MOST_STORES } else { stores == 0 && is_expansion })
            && loads().all(|(value, _)| {
                context.flow.definition(value).is_none()
                    || context.function.ty(value).byte_size() <= MOST_STORED_BYTES
            })
            && self.lines().all(|(side, lines)| {
                lines.part_element() == self.element && (!is_read_once(side) || lines.are_at_hand(context))
            })
    }

    /// The place of a pair in each member, by the position of its op. Ops that are no steps are left to be sinks.
    fn members(&self, context: &Context, seed: ValueId) -> Option<BTreeMap<usize, Affine>> {
        let (flow, space, mut members) = (&context.flow, &self.space, BTreeMap::new());
        let mut pending = vec![(seed, space.dense(&space.list(!0)))];
        while let Some((value, place)) = pending.pop() {
            let (position, is_room) = (flow.definition(value)?, members.len() < MOST_MEMBERS);
            if let Some(known) = members.insert(position, place.clone()) {
                (known == place).then_some(())?;
                continue;
            }
            let op = Some(&flow.ops[position]).filter(|_| is_room)?;
            if is_view(op) {
                pending.push(space.in_operand(context, op, &place, 0)?);
            } else if context.is_step(op) {
                let derived = op.operands.iter().filter(|operand| context.derived.contains(operand));
                pending.extend(derived.map(|&operand| (operand, place.clone())));
            }
            for &user in flow.users(value) {
                let user = flow.ops.get(user)?;
                if context.is_step(user) {
                    pending.push((user.results[0], space.in_result(context, user, &place, 0)?));
                }
            }
        }
        Some(members)
    }

    fn read(&mut self, context: &Context, seed: ValueId) -> Option<()> {
        let (flow, members) = (&context.flow, self.members(context, seed)?);
        let users = members.keys().flat_map(|&position| flow.users(flow.ops[position].results[0]));
        let mut positions: Vec<usize> = members.keys().chain(users).copied().collect();
        positions.sort_unstable();
        positions.dedup();
        let mut known: FxHashMap<ValueId, (FormulaId, &Affine)> = FxHashMap::default();
        for position in positions {
            let op = &flow.ops[position];
            let Some(place) = members.get(&position) else {
                let inside: Vec<_> =
                    op.operands.iter().filter_map(|it| Some((*it, known.get(it)?))).collect();
                let &[(value, &(term, place))] = &inside[..] else { return None };
                let sink = match op.kind {
                    OpKind::Reduce { .. } => self
                        .reduction(context, position, term, place)
                        .or_else(|| self.store(context, position, term, place)),
                    _ => self.product(context, op, value, term, place),
                };
                // A product of the scores with themselves is reached through both of its operands.
                let sink = sink.filter(|sink| self.sinks.iter().all(|other| other.value != sink.value))?;
                self.sinks.push(sink);
                continue;
            };
            let element = context.function.ty(op.results[0]).element;
            let formula = if is_view(op) {
                known[&op.operands[0]].0
            } else if context.is_step(op) {
                let operand = |operand: &ValueId| match known.get(operand) {
                    Some(&(formula, _)) => formula,
                    None => self.outside(context, *operand, place),
                };
                let operands: Vec<_> = op.operands.iter().map(operand).collect();
                (is_simple(element) && operands.iter().all(|&it| is_simple(self.formulas[it].element)))
                    .then_some(())?;
                self.shortcut(&op.kind, &operands, element)
                    .unwrap_or_else(|| self.formulas.apply(op.kind.clone(), &operands, element))
            } else {
                // A product of members is a sink, and its result is no score.
                op.operands.iter().all(|operand| !known.contains_key(operand)).then_some(())?;
                self.score(context, op, place)?
            };
            known.insert(op.results[0], (formula, place));
        }
        (1..=MOST_SINKS).contains(&self.sinks.len()).then_some(())
    }

    fn score(&mut self, context: &Context, op: &Op, place: &Affine) -> Option<FormulaId> {
        let product = Contraction::of(context, op).filter(|_| self.scores.len() < MOST_SCORES)?;
        let mut index = self.space.index(place, context.shape(product.result), 0)?;
        index.push(Affine::axis(DEPTH));
        let lines = |side| product.lines(context, &self.space, side, &index, product.depth());
        let mut lines = [lines(0)?, lines(1)?];
        let fits = |lines: &[Lines; 2]| {
            axes_of(&lines[0].place) & self.space.side(Side::Walked) == 0
                && axes_of(&lines[1].place) & self.space.side(Side::Own) == 0
        };
        if !fits(&lines) {
            lines.reverse();
        }
        fits(&lines).then_some(())?;
        self.element = lines[0].part_element();
        self.scores.push(lines);
        Some(self.formulas.add(Formula::Score(self.scores.len() - 1), F32))
    }

    /// The side that is left if these positions are combined.
    fn kept_side<'a>(&self, combined: impl Iterator<Item = &'a Affine>) -> Option<Side> {
        let axes = combined.fold(0, |axes, position| axes | axes_of(position));
        [Side::Own, Side::Walked].into_iter().find(|side| axes != 0 && axes == self.space.side(side.other()))
    }

    fn reduction(&self, context: &Context, position: usize, term: FormulaId, place: &Affine) -> Option<Sink> {
        let op = &context.flow.ops[position];
        let OpKind::Reduce { dimensions } = &op.kind else { return None };
        let (reducer, initial) = reducer(context, op)?;
        let is_neutral = match (reducer, self.formulas[term].element) {
            (BinaryOp::Add, F32) => initial.to_bits() == 0,
            (BinaryOp::Maximum, BF16 | F16 | F32) => initial == f64::NEG_INFINITY,
            (BinaryOp::Minimum, BF16 | F16 | F32) => initial == f64::INFINITY,
            _ => false,
        };
        let index = self.space.index(place, context.shape(op.operands[0]), 0).filter(|_| is_neutral)?;
        let side = self.kept_side(dimensions.iter().map(|&at| &index[at]))?;
        let kept: Vec<_> =
            (0..index.len()).filter(|at| !dimensions.contains(at)).map(|at| index[at].clone()).collect();
        let (value, kind) = (op.results[0], SinkKind::Reduction(reducer));
        Some(Sink { position, value, place: flatten(&kept, context.shape(value)), side, term, kind })
    }

    fn store(&self, context: &Context, user: usize, term: FormulaId, place: &Affine) -> Option<Sink> {
        let value = context.flow.ops[user].operands[0];
        let is_small = context.function.ty(value).byte_size() <= MOST_STORED_BYTES;
        // Threads that lie side by side have neighbours along the walk.
        let (minor, _) = strides(place).find(|&(_, stride)| stride == 1)?;
        let side = if self.space.axes[minor].1 == Side::Own { Side::Walked } else { Side::Own };
        let (position, kind) = (context.flow.definition(value)?, SinkKind::Store { user });
        (is_small && context.flow.ops[user].results.len() == 1).then(|| Sink {
            position,
            value,
            place: place.clone(),
            side,
            term,
            kind,
        })
    }

    /// The product that `op` is, or that it spreads the member `value` for.
    fn product<'a>(
        &self,
        context: &Context<'a>,
        mut op: &'a Op,
        value: ValueId,
        term: FormulaId,
        place: &Affine,
    ) -> Option<Sink> {
        if let OpKind::BroadcastInDim { .. } = op.kind {
            op = context.only_user(*context.only_user(op.results[0])?.results.first()?)?;
        }
        let product = Contraction::of(context, op)?;
        let weighing = product.operands.iter().position(|&(operand, _)| operand == value)?;
        let (mut index, rank) = (vec![Affine::default(); product.grid.len()], product.grid.len() - 1);
        let own = self.space.index(place, context.shape(value), 0)?;
        product.operands[weighing].1.iter().zip(own).for_each(|(&at, position)| index[at] = position);
        let free: Vec<_> =
            (0..rank).filter(|&at| product.grid[at] > 1 && !product.has(at)[weighing]).collect();
        let &[along] = &free[..] else { return None };
        index[along] = Affine::axis(DEPTH);
        let (side, depth) = (self.kept_side([&index[rank]].into_iter())?, product.grid[along]);
        let lines = product.lines(context, &self.space, 1 - weighing, &index, depth)?;
        (depth <= MOST_DEPTH && axes_of(&lines.place) & self.space.side(side) == 0).then_some(())?;

        // Three parts of `bf16` hold an `f32`.
        let (term, element) = (self.formulas.plain(term), lines.part_element());
        let parts = match (self.formulas[term].element, element) {
            (own, _) if own == element => 1,
            (F32, BF16) => 2 + usize::from(product.is_exact),
            _ => return None,
        };
        let first = (product.result, flatten(&index[..rank], context.shape(product.result)));
        let element = |value| context.function.ty(value).element;
        let endings = std::iter::successors(Some(first), |(value, place)| {
            let user = context.only_user(*value).filter(|user| context.is_step(user))?;
            let rounds =
                user.kind == OpKind::Convert && element(*value) == F32 && is_factor(element(user.results[0]));
            (rounds || is_view(user)).then_some(())?;
            Some((user.results[0], self.space.in_result(context, user, place, depth)?))
        });
        let (value, place) =
            endings.max_by_key(|(value, place)| (element(*value) != F32, place.stride(DEPTH) == 1))?;
        let position = context.flow.definition(product.result)?;
        Some(Sink { position, value, place, side, term, kind: SinkKind::Product { lines, parts } })
    }

    /// An operand of a member that comes from no score.
    fn outside(&mut self, context: &Context, value: ValueId, place: &Affine) -> FormulaId {
        let ((value, place), mut room) = (self.behind_views(context, value, place), MOST_INLINED);
        let element = context.function.ty(value).element;
        self.inlined(context, value, &place, &mut room)
            .unwrap_or_else(|| self.formulas.add(Formula::Load(value, place), element))
    }

    fn behind_views(&self, context: &Context, value: ValueId, place: &Affine) -> (ValueId, Affine) {
        let mut seen = (value, place.clone());
        while let Some(op) = context.definition(seen.0).filter(|op| is_view(op))
            && let Some(source) = self.space.in_operand(context, op, &seen.1, 0)
        {
            seen = source;
        }
        seen
    }

    fn inlined(
        &mut self,
        context: &Context,
        value: ValueId,
        place: &Affine,
        room: &mut usize,
    ) -> Option<FormulaId> {
        let (value, place) = self.behind_views(context, value, place);
        let (ty, op) = (context.function.ty(value), context.definition(value));
        let formula = match op.map(|op| (op, &op.kind)) {
            Some((_, OpKind::Constant(literal))) if literal.is_splat() => {
                Some(Formula::Constant(literal.bits(0)))
            }
            Some((_, &OpKind::Iota { dimension })) if ty.shape[dimension] < 1 << 31 => self
                .space
                .index(&place, &ty.shape, 0)
                .map(|mut index| Formula::Position(index.swap_remove(dimension))),
            Some((op, kind))
                if is_elementwise(kind, None, ty)
                    && context.is_step(op)
                    && op.operands.iter().all(|&operand| is_simple(context.function.ty(operand).element)) =>
            {
                *room = room.checked_sub(1)?;
                let operands =
                    op.operands.iter().map(|&operand| self.inlined(context, operand, &place, room));
                Some(Formula::Apply(kind.clone(), operands.collect::<Option<_>>()?))
            }
            _ => None,
        };
        Some(self.formulas.add(formula.unwrap_or(Formula::Load(value, place)), ty.element))
    }

    /// The sink whose result at the pair's own position a formula reads, if that applies `op`.
    fn reduced_by(&self, id: FormulaId, op: BinaryOp) -> Option<usize> {
        let Formula::Load(value, place) = &self.formulas[id].formula else { return None };
        self.sinks.iter().position(|sink| {
            (sink.value, &sink.place) == (*value, place)
                && matches!(sink.kind, SinkKind::Reduction(own) if own == op)
        })
    }

    /// The maximum that a sink's terms decay from, if it is their plain sum.
    pub fn normaliser_of(&self, sink: usize) -> Option<usize> {
        let Sink { kind: SinkKind::Reduction(BinaryOp::Add), term, side, .. } = self.sinks[sink] else {
            return None;
        };
        self.decays
            .get(&self.formulas.unconverted(term))
            .copied()
            .filter(|&maximum| self.sinks[maximum].side == side)
    }

    /// The cheaper form of a softmax's exponential or division.
    fn shortcut(&mut self, kind: &OpKind, operands: &[FormulaId], element: ElementType) -> Option<FormulaId> {
        let formulas = &self.formulas;
        match (kind, operands) {
            _ if !matches!(element, BF16 | F16 | F32) => None,
            (OpKind::Unary(UnaryOp::Exponential), &[difference]) => {
                let [x, most] = formulas.operands(difference, &OpKind::Binary(BinaryOp::Subtract))?;
                let maximum = self.reduced_by(formulas.plain(most), BinaryOp::Maximum)?;
                (formulas.plain(x) == formulas.plain(self.sinks[maximum].term)).then_some(())?;
                let decay = self.formulas.add(Formula::Decay(difference), element);
                self.decays.insert(decay, maximum);
                Some(decay)
            }
            (OpKind::Binary(BinaryOp::Divide), &[dividend, divisor]) => {
                let sum = self.reduced_by(formulas.unconverted(divisor), BinaryOp::Add)?;
                self.normaliser_of(sum)?;
                let (wide, factor) = (
                    self.formulas.convert(dividend, F32),
                    self.formulas.add(Formula::Reciprocal(divisor), F32),
                );
                let ratio = self.formulas.binary(BinaryOp::Multiply, wide, factor);
                self.ratios.insert(ratio, (dividend, divisor, sum));
                Some(self.formulas.convert(ratio, element))
            }
            _ => None,
        }
    }
}

fn is_view(op: &Op) -> bool {
    matches!(op.kind, OpKind::Reshape | OpKind::Transpose { .. } | OpKind::BroadcastInDim { .. })
}
