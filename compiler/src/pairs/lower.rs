//! Makes the call of a pass, and the ops that prepare its operands.

use std::cmp::Reverse;
use std::f64::consts::LOG2_E;
use std::sync::Arc;

use ferrule_stablehlo::ElementType::{self, BF16, Bool, F32, I32};
use ferrule_stablehlo::{
    BinaryOp, Dimensions, Intrinsic, Literal, OpKind, Result, Type, UnaryOp, ValueId, Values,
};
use rustc_hash::FxHashMap;

use super::cluster::{Cluster, SinkKind};
use super::contraction::{Lines, RUN};
use super::formulas::{Formula, FormulaId, Formulas};
use super::passes::{Pass, scores_of, total};
use super::skipping::{Hiding, hiding, needed_lines, visible_cells};
use super::space::{DEPTH, strides};
use super::{Matrix, Mixture, Pairs, Side, Skip, Total};
use crate::kernel::{
    Access, Affine, Binary, Buffer, Builder, HardwareUnary, NodeId, Scalar, Store, Term, Unary,
};
use crate::scalar::{self, Element};
use crate::simplify::Graph;

/// Gives the results of the pass's sinks.
pub(super) fn call(
    graph: &mut Graph,
    cluster: &mut Cluster,
    pass: &Pass,
    calls: &mut Vec<Arc<Pairs>>,
) -> Result<Values> {
    let (hiding, scores) = (hiding(cluster, pass), scores_of(cluster, &pass.sinks));
    let (builder, (nodes, operands)) = (Builder::new(graph.target.has_hardware_maths()), Default::default());
    let mut lowering = Lowering { graph, cluster, pass, scores: &scores, builder, nodes, operands };
    let mut pairs = lowering.pairs(hiding)?;
    let Lowering { operands, builder, .. } = lowering;

    // The results' buffers follow the operands'.
    let results = pairs.totals.iter_mut().map(|total| &mut total.store.access.buffer);
    let results = results.chain(pairs.mixtures.iter_mut().map(|mixture| &mut mixture.result.buffer));
    let results = results.chain(pairs.stores.iter_mut().map(|store| &mut store.access.buffer));
    results.zip(operands.len()..).for_each(|(buffer, position)| *buffer = position);
    let types: Vec<Type> =
        pass.sinks.iter().map(|&sink| graph.ty(cluster.sinks[sink].value).clone()).collect();
    let buffer = |ty: &Type| Buffer { storage: scalar::storage(ty.element), length: ty.element_count() };
    pairs.buffers = graph.types_of(&operands).iter().chain(&types).map(buffer).collect();
    pairs.body = builder.finish();
    let intrinsic = Intrinsic::Pairs { number: calls.len() as u32, multiplications: pairs.multiplications() };
    calls.push(Arc::new(pairs));
    Ok(graph.push(OpKind::Intrinsic(intrinsic), &operands, &types, Vec::new()))
}

struct Lowering<'a, 'g> {
    graph: &'a mut Graph<'g>,
    cluster: &'a mut Cluster,
    pass: &'a Pass,
    scores: &'a [usize],
    builder: Builder,
    nodes: FxHashMap<FormulaId, NodeId>,
    operands: Vec<ValueId>,
}

impl Lowering<'_, '_> {
    /// The call, but for its buffers and its body.
    fn pairs(&mut self, hiding: Option<Hiding>) -> Result<Pairs> {
        let (pass, (buffers, body)) = (self.pass, Default::default());
        let is_transposed = pass.side == Side::Walked;
        let axis =
            |&(extent, side): &(usize, Side)| (extent, if is_transposed { side.other() } else { side });
        let (element, axes) = (self.cluster.element, self.cluster.space.axes.iter().map(axis).collect());
        let scores = self.scores.iter().map(|&score| self.score(score)).collect::<Result<_>>()?;
        let (mut totals, mut mixtures, mut stores) = (Vec::new(), Vec::new(), Vec::new());
        for &number in &pass.sinks {
            let sink = &self.cluster.sinks[number];
            let (term, mut place, result_element) =
                (sink.term, sink.place.clone(), self.graph.element(sink.value));
            match sink.kind {
                SinkKind::Reduction(op) => {
                    let value = total(self.cluster, number);
                    let value = if op == BinaryOp::Add { self.spoiled(value) } else { value };
                    let value = self.node(value)?;
                    let value = scalar::encode_as(&mut self.builder, F32, result_element, value);
                    let op = match op {
                        BinaryOp::Add => Binary::Add,
                        BinaryOp::Maximum => Binary::Maximum,
                        _ => Binary::Minimum,
                    };
                    let store = Store { access: Access { buffer: 0, index: place, mask: None }, value };
                    totals.push(Total { op, term: self.node(term)?, store });
                }
                SinkKind::Product { ref lines, parts } => {
                    let (lines, step) = (lines.clone(), place.stride(DEPTH));
                    place.add_term(Term::Axis(DEPTH as u32), -step);
                    let factor = match pass.divisors.iter().find(|divided| divided.0 == number) {
                        Some(&(_, divisor)) => self.cluster.formulas.add(Formula::Reciprocal(divisor), F32),
                        None => self.cluster.formulas.number(1.0, F32),
                    };
                    let (factor, matrices) = (self.spoiled(factor), self.matrices(&lines));
                    mixtures.push(Mixture {
                        weights: self.weights(term, parts)?,
                        factor: self.node(factor)?,
                        result: Matrix {
                            buffer: 0,
                            start: place,
                            depth: lines.depth,
                            step: step as usize,
                            is_needed: None,
                        },
                        terms: terms(parts, matrices.len())
                            .map(|[weight, at]| (weight, matrices[at].clone()))
                            .collect(),
                        result_element,
                    });
                }
                SinkKind::Store { .. } => {
                    let value = self.node(term)?;
                    let value = scalar::encode(&mut self.builder, result_element, value);
                    stores.push(Store { access: Access { buffer: 0, index: place, mask: None }, value });
                }
            }
        }
        let skip = hiding.map(|hiding| self.skip(&hiding)).transpose()?;
        Ok(Pairs {
            element,
            axes,
            buffers,
            body,
            scores,
            totals,
            mixtures,
            stores,
            is_running: pass.is_running,
            skip,
        })
    }

    /// The terms have one order whichever side is owned, so that each pass gets the same bits.
    fn score(&mut self, score: usize) -> Result<Vec<[Matrix; 2]>> {
        let [rows, columns] = self.cluster.scores[score].clone().map(|lines| self.matrices(&lines));
        let is_needed =
            needed_lines(self.cluster, self.pass, score).map(|mask| self.node(mask)).transpose()?;
        let factors = |[row, column]: [usize; 2]| {
            let mut factors = [rows[row].clone(), columns[column].clone()];
            factors.rotate_left((self.pass.side == Side::Walked).into());
            factors[1].is_needed = is_needed;
            factors
        };
        Ok(terms(rows.len(), columns.len()).map(factors).collect())
    }

    /// NaN where a running maximum stays at minus infinity, as the program's terms then are.
    fn spoiled(&mut self, value: FormulaId) -> FormulaId {
        if !self.pass.is_running {
            return value;
        }
        let most = total(self.cluster, self.pass.sinks[0]);
        let zero = self.cluster.formulas.binary(BinaryOp::Subtract, most, most);
        self.cluster.formulas.binary(BinaryOp::Add, value, zero)
    }

    fn weights(&mut self, mut rest: FormulaId, count: usize) -> Result<Vec<NodeId>> {
        let (formulas, mut parts) = (&mut self.cluster.formulas, Vec::new());
        for _ in 1..count {
            let high = high_part(formulas, rest);
            rest = formulas.binary(BinaryOp::Subtract, rest, high);
            parts.push(high);
        }
        // The kernel rounds anyway.
        parts
            .push(formulas.converted(rest).filter(|&source| formulas[source].element == F32).unwrap_or(rest));
        parts.into_iter().map(|part| self.node(part)).collect()
    }

    /// The parts of some lines.
    fn matrices(&mut self, lines: &Lines) -> Vec<Matrix> {
        if lines.parts() == 1 {
            return vec![self.matrix(lines)];
        }
        let (formulas, shape) = (&mut Formulas::default(), self.graph.shape(lines.value));
        let whole = formulas.add(Formula::Load(lines.value, Affine::default()), F32);
        let (high, mut known) = (high_part(formulas, whole), FxHashMap::from_iter([(whole, lines.value)]));
        let low = formulas.binary(BinaryOp::Subtract, whole, high);
        let part = |part| {
            let part = formulas.convert(part, BF16);
            let value = array(self.graph, formulas, part, (&[], &shape), &mut known);
            self.matrix(&Lines { value, element: BF16, ..lines.clone() })
        };
        [high, low].map(part).into()
    }

    fn buffer(&mut self, value: ValueId) -> usize {
        self.operands.iter().position(|&operand| operand == value).unwrap_or_else(|| {
            self.operands.push(value);
            self.operands.len() - 1
        })
    }

    /// Lines that are not aligned are copied, with zeros behind each.
    fn matrix(&mut self, lines: &Lines) -> Matrix {
        let (Lines { mut value, mut place, .. }, depth) = (lines.clone(), lines.depth.next_multiple_of(RUN));
        place.add_term(Term::Axis(DEPTH as u32), -place.stride(DEPTH));
        if !lines.are_aligned() {
            let (graph, space) = (&mut *self.graph, &self.cluster.space);
            let axes: Dimensions = strides(&place).map(|(axis, _)| axis).collect();
            let (mut shape, all) = (space.shape(&axes), [&axes[..], &[DEPTH]].concat());
            shape.push(lines.depth);
            let moved = spread(graph, value, &lines.place, &all, &shape);
            shape[axes.len()] = depth;
            let zero = graph.zeros(Type::scalar(graph.element(value)));
            value = graph.embed(moved, zero, &vec![0; shape.len()], &shape);
            place = space.dense(&axes).scaled(depth as i64, 0);
        }
        Matrix { buffer: self.buffer(value), start: place, depth, step: 1, is_needed: None }
    }

    fn load(&mut self, value: ValueId, index: Affine) -> NodeId {
        let (element, buffer) = (self.graph.element(value), self.buffer(value));
        let stored =
            self.builder.load(scalar::storage(element).scalar(), Access { buffer, index, mask: None });
        scalar::decode(&mut self.builder, element, stored)
    }

    fn node(&mut self, id: FormulaId) -> Result<NodeId> {
        if let Some(&known) = self.nodes.get(&id) {
            return Ok(known);
        }
        let (formula, element) =
            (self.cluster.formulas[id].formula.clone(), self.cluster.formulas[id].element);
        let operands =
            formula.operands().iter().map(|&operand| self.node(operand)).collect::<Result<Vec<_>>>()?;
        let (formulas, builder) = (&self.cluster.formulas, &mut self.builder);
        let before = |list: &[usize], wanted| list.iter().take_while(|&&number| number != wanted).count();
        let convert = |builder: &mut Builder, from: ElementType, node| {
            if from == element {
                node
            } else {
                scalar::convert(builder, from, element, Element::Real(node)).parts()[0]
            }
        };
        let node = match formula {
            Formula::Score(score) => builder.parameter(Scalar::F32, before(self.scores, score)),
            Formula::Total(sink) => {
                builder.parameter(Scalar::F32, self.scores.len() + before(&self.pass.sinks, sink))
            }
            Formula::Load(value, place) => self.load(value, place),
            Formula::Magnitude(value) => {
                let largest = magnitude(self.graph, value)?;
                self.load(largest, Affine::default())
            }
            Formula::Position(index) => {
                let position = builder.index(Scalar::I32, index);
                convert(builder, I32, position)
            }
            Formula::Constant(bits) => scalar::constant(builder, element, bits).parts()[0],
            Formula::Apply(kind, ids) => {
                let (operands, from): (Vec<_>, _) =
                    (operands.into_iter().map(Element::Real).collect(), formulas[ids[0]].element);
                let is_splat = |at: usize| matches!(formulas[ids[at]].formula, Formula::Constant(_));
                scalar::apply(builder, &kind, [from, element], &operands, is_splat).parts()[0]
            }
            Formula::Reciprocal(_) => builder.unary(Unary::Hardware(HardwareUnary::Reciprocal), operands[0]),
            Formula::Decay(_) => {
                let factor = builder.float(Scalar::F32, LOG2_E);
                let exponent = builder.binary(Binary::Multiply, operands[0], factor);
                let power = builder.unary(Unary::Hardware(HardwareUnary::Exp2), exponent);
                convert(builder, F32, power)
            }
        };
        self.nodes.insert(id, node);
        Ok(node)
    }

    /// All passes of a cluster share the cells.
    fn skip(&mut self, hiding: &Hiding) -> Result<Skip> {
        let (graph, Cluster { space, formulas, .. }) = (&mut *self.graph, &*self.cluster);
        let batch = space.list(formulas[hiding.mask].axes & space.side(Side::Batch));
        let [rows, columns] = [Side::Own, Side::Walked].map(|side| space.list(space.side(side)));
        let axes = [&batch[..], &rows, &columns].concat();
        let mask =
            array(graph, formulas, hiding.mask, (&axes, &space.shape(&axes)), &mut FxHashMap::default());
        let is_visible = if hiding.hidden { graph.unary(UnaryOp::Not, mask) } else { mask };

        let (batches, sides) =
            (space.shape(&batch).iter().product(), [Side::Own, Side::Walked].map(|side| space.extent(side)));
        let ([down, across], no) =
            (sides.map(|side| side.div_ceil(Skip::CELL)), graph.zeros(Type::scalar(Bool)));
        let is_visible = graph.reshape(is_visible, &[batches, sides[0], sides[1]]);
        let padded = graph.embed(is_visible, no, &[0; 3], &[batches, down * Skip::CELL, across * Skip::CELL]);
        let squares = graph.reshape(padded, &[batches, down, Skip::CELL, across, Skip::CELL]);
        let any = graph.binary_region(BinaryOp::Or, Bool)?;
        let cells = graph.push_reduce(&[2, 4], &[squares, no], any)[0];

        let (start, depth) = (space.dense(&batch).scaled((down * across) as i64, 0), down * across);
        let share =
            |row: Vec<bool>| row.iter().filter(|&&is_visible| is_visible).count() as f64 / row.len() as f64;
        let shares: Vec<_> = visible_cells(self.cluster, self.pass, hiding).into_iter().map(share).collect();
        Ok(Skip {
            cells: Matrix { buffer: self.buffer(cells), start, depth, step: 1, is_needed: None },
            strides: if self.pass.side == Side::Own { [across, 1] } else { [1, across] },
            is_quiet: [self.node(hiding.is_quiet[0])?, self.node(hiding.is_quiet[1])?],
            visible_share: shares.iter().sum::<f64>() / shares.len() as f64,
            is_longest_last: shares.last() > shares.first(),
        })
    }
}

/// The products of parts that matter, where each factor has so many.
fn terms(left: usize, right: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..left)
        .flat_map(move |first| (0..right.min(left.max(right) - first)).map(move |second| [first, second]))
}

/// A `bf16` that is a little nearer to zero than an `f32`. So the rest has the same sign and is zero only if the whole
/// is, and the products of the parts with an infinity add up to that infinity.
fn high_part(formulas: &mut Formulas, whole: FormulaId) -> FormulaId {
    const SHORT_OF_ONE: f64 = 1.0 - 1.0 / (1 << 22) as f64;
    let steps = [
        (BinaryOp::Maximum, f32::MIN.into()),
        (BinaryOp::Minimum, f32::MAX.into()),
        (BinaryOp::Multiply, SHORT_OF_ONE),
    ];
    let smaller = steps.into_iter().fold(whole, |x, (op, number)| formulas.with_number(op, x, number));
    let bits = formulas.apply(OpKind::BitcastConvert, &[smaller], I32);
    let bits = formulas.with_number(BinaryOp::And, bits, f64::from(-1 << BF16.bits()));
    formulas.apply(OpKind::BitcastConvert, &[bits], F32)
}

/// The largest absolute value in an array.
fn magnitude(graph: &mut Graph, value: ValueId) -> Result<ValueId> {
    let (wide, dimensions): (_, Dimensions) =
        (graph.convert(value, F32), (0..graph.ty(value).rank()).collect());
    let (sizes, zero) = (graph.unary(UnaryOp::Abs, wide), graph.zeros(Type::scalar(F32)));
    let larger = graph.binary_region(BinaryOp::Maximum, F32)?;
    Ok(graph.push_reduce(&dimensions, &[sizes, zero], larger)[0])
}

/// The elements of `value` at a place, in an array whose dimensions are these axes.
fn spread(graph: &mut Graph, value: ValueId, place: &Affine, axes: &[usize], shape: &[usize]) -> ValueId {
    let mut dimensions: Dimensions = (0..axes.len()).filter(|&at| place.stride(axes[at]) != 0).collect();
    dimensions.sort_by_key(|&at| Reverse(place.stride(axes[at])));
    let source = graph.reshape(value, &dimensions.iter().map(|&at| shape[at]).collect::<Dimensions>());
    graph.broadcast(source, shape, &dimensions)
}

/// The values of an index, in the same way.
fn positions(graph: &mut Graph, index: &Affine, axes: &[usize], shape: &[usize]) -> ValueId {
    let mut sum = graph.constant(Literal::splat(Type::new(I32, shape), (index.constant as u32).into()));
    for (at, &axis) in axes.iter().enumerate() {
        let along = graph.iota(I32, shape, at);
        let term = graph.binary_with(BinaryOp::Multiply, along, (index.stride(axis) as u32).into());
        sum = graph.binary(BinaryOp::Add, sum, term);
    }
    sum
}

/// The values of a formula that comes from outside the cluster, in the same way.
fn array(
    graph: &mut Graph,
    formulas: &Formulas,
    id: FormulaId,
    (axes, shape): (&[usize], &[usize]),
    known: &mut FxHashMap<FormulaId, ValueId>,
) -> ValueId {
    if let Some(&value) = known.get(&id) {
        return value;
    }
    let ty = Type::new(formulas[id].element, shape);
    let value = match &formulas[id].formula {
        Formula::Load(value, place) => spread(graph, *value, place, axes, shape),
        Formula::Position(index) => {
            let positions = positions(graph, index, axes, shape);
            graph.convert(positions, ty.element)
        }
        &Formula::Constant(bits) => graph.constant(Literal::splat(ty, bits)),
        Formula::Apply(kind, operands) => {
            let operands: Values =
                operands.iter().map(|&it| array(graph, formulas, it, (axes, shape), known)).collect();
            graph.emit(kind.clone(), &operands, ty)
        }
        _ => unreachable!("a mask uses no score"),
    };
    known.insert(id, value);
    value
}
