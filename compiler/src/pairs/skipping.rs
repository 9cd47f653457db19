//! When the pairs that a mask hides change no result.
//!
//! They may: a row that is hidden whole attends to all its columns, and a weight of zero makes NaN of an infinity. So
//! each term is bounded by interval arithmetic, from the vectors of one side and the largest elements of the matrices.
//! The kernel evaluates these bounds, and visits the hidden tiles after all unless they are zero.

use ferrule_stablehlo::ElementType::{Bool, F32};
use ferrule_stablehlo::{BinaryOp, Direction, Literal, OpKind, Type, UnaryOp, evaluate};
use rustc_hash::FxHashMap;

use super::cluster::{Cluster, SinkKind};
use super::formulas::{Formula, FormulaId, Formulas};
use super::passes::{Pass, total};
use super::space::strides;
use super::{Side, Skip};

/// A shorter walk has too few tiles to leave any out.
const LEAST_WALKED: usize = 256;
/// With so many walked positions for each own one, it is better to divide the walk among blocks.
const MOST_RATIO: usize = 8;
/// What programs put in the place of a hidden score is at most this.
const HIDDEN_SCORE: f64 = -1e3;

pub(super) struct Hiding {
    pub mask: FormulaId,
    /// The mask's value at a hidden pair.
    pub hidden: bool,
    /// As in [`Skip`].
    pub is_quiet: [FormulaId; 2],
}

pub(super) fn hiding(cluster: &mut Cluster, pass: &Pass) -> Option<Hiding> {
    let [own, walked] = [pass.side, pass.side.other()].map(|side| cluster.space.extent(side));
    let is_long = walked >= LEAST_WALKED && walked < own * MOST_RATIO;
    let (mask, hidden) = mask(cluster, pass, |id| is_long && spans_both(cluster, id))?;
    let mut is_quiet = [cluster.formulas.number(1.0, Bool); 2];
    let value = cluster.formulas.number(f64::from(hidden), Bool);
    let mut bounds = Bounds { cluster, known: FxHashMap::from_iter([(mask, Some([value; 2]))]) };
    for &sink in &pass.sinks {
        for condition in bounds.conditions(sink)? {
            let Cluster { space, formulas, .. } = &mut *bounds.cluster;
            let side = [pass.side.other(), pass.side]
                .iter()
                .position(|&it| formulas[condition].axes & space.side(it) == 0)?;
            is_quiet[side] = formulas.binary(BinaryOp::And, is_quiet[side], condition);
        }
    }
    Some(Hiding { mask, hidden, is_quiet })
}

/// Which walked lines of a score matter, if positions alone hide some from all own ones, as in a cache that is not full.
pub(super) fn needed_lines(cluster: &mut Cluster, pass: &Pass, score: usize) -> Option<FormulaId> {
    let (formulas, [own, walked]) =
        (&cluster.formulas, [pass.side, pass.side.other()].map(|side| cluster.space.side(side)));
    let is_positional = |mask: FormulaId| {
        let is_fixed = |id: FormulaId| {
            formulas[id].axes & walked == 0 || !matches!(formulas[id].formula, Formula::Load(..))
        };
        formulas[mask].axes & own == 0
            && formulas.reached(&[mask], |id| formulas[id].formula.operands()).into_iter().all(is_fixed)
    };
    let (mask, hidden) = mask(cluster, pass, is_positional)?;
    let terms: Vec<_> = pass.sinks.iter().map(|&sink| cluster.sinks[sink].term).collect();
    let used = formulas.reached(&terms, |id| match &formulas[id].formula {
        Formula::Apply(OpKind::Select, operands) if operands[0] == mask => {
            &operands[2 - usize::from(hidden)..][..1]
        }
        formula => formula.operands(),
    });
    let lines = &cluster.scores[score][usize::from(pass.side == Side::Own)];
    let is_mixed = |&sink: &usize| matches!(&cluster.sinks[sink].kind, SinkKind::Product { lines: mixed, .. } if mixed == lines);
    let is_ignored = used.into_iter().all(|id| formulas[id].formula != Formula::Score(score))
        && !pass.sinks.iter().any(is_mixed);
    is_ignored.then(|| {
        if hidden { cluster.formulas.apply(OpKind::Unary(UnaryOp::Not), &[mask], Bool) } else { mask }
    })
}

/// For a sample of the cells, by own and by walked position, whether a mask may show one of its corners.
pub(super) fn visible_cells(
    cluster: &Cluster,
    pass: &Pass,
    &Hiding { mask, hidden, .. }: &Hiding,
) -> Vec<Vec<bool>> {
    const SAMPLES: usize = 16;
    let (space, formulas, sides) = (&cluster.space, &cluster.formulas, [pass.side, pass.side.other()]);
    let needed = formulas.reached(&[mask], |id| formulas[id].formula.operands());
    let value_at = |positions: [usize; 2]| {
        let mut point = vec![0; space.axes.len()];
        for (side, position) in sides.into_iter().zip(positions) {
            for (axis, stride) in strides(&space.dense(&space.list(space.side(side)))) {
                point[axis] = (position / stride % space.axes[axis].0) as i64;
            }
        }
        let mut values: FxHashMap<FormulaId, Literal> = FxHashMap::default();
        for &id in &needed {
            let ty = Type::scalar(formulas[id].element);
            let value = match &formulas[id].formula {
                &Formula::Constant(bits) => Literal::splat(ty, bits),
                Formula::Position(index) => Literal::from_f64(
                    ty,
                    strides(index).map(|(axis, stride)| point[axis] * stride as i64).sum::<i64>() as f64,
                ),
                Formula::Apply(kind, operands) => {
                    evaluate::op(kind, &operands.iter().map(|id| &values[id]).collect::<Vec<_>>(), &ty)?
                }
                _ => return None,
            };
            values.insert(id, value);
        }
        Some(values[&mask].bits(0) != 0)
    };
    let [own, walked] = sides.map(|side| {
        let (length, cells) = (space.extent(side), space.extent(side).div_ceil(Skip::CELL));
        let starts = (0..cells).step_by(cells.div_ceil(SAMPLES)).map(|cell| cell * Skip::CELL);
        starts.map(|start| [start, length.min(start + Skip::CELL) - 1]).collect::<Vec<_>>()
    });
    let is_visible = |own: &[usize; 2], walked: &[usize; 2]| {
        own.iter().any(|&own| walked.iter().any(|&walked| value_at([own, walked]) != Some(hidden)))
    };
    own.iter().map(|own| walked.iter().map(|walked| is_visible(own, walked)).collect()).collect()
}

/// The likeliest mask, and its value at a hidden pair. A wrong guess only costs time.
fn mask(cluster: &Cluster, pass: &Pass, suits: impl Fn(FormulaId) -> bool) -> Option<(FormulaId, bool)> {
    let formulas = &cluster.formulas;
    // Another pass's mask may follow from this one's results.
    let terms: Vec<_> = pass.sinks.iter().map(|&sink| cluster.sinks[sink].term).collect();
    let used = formulas.reached(&terms, |id| formulas[id].formula.operands());
    let candidates = used.into_iter().filter_map(|id| {
        if let Some([mask, on_true, on_false]) = formulas.operands(id, &OpKind::Select) {
            [(false, on_false, on_true), (true, on_true, on_false)].into_iter().find_map(
                |(hidden, arm, other)| {
                    let number = formulas.as_number(arm)?;
                    // After a softmax, zeros come from dropout.
                    let is_cut = number == 0.0 && formulas[other].scores != 0 && cluster.decays.is_empty();
                    (number <= HIDDEN_SCORE || is_cut).then_some((0, mask, hidden))
                },
            )
        } else {
            let [mask] = formulas.operands(id, &OpKind::Convert)?;
            (formulas[mask].element == Bool).then_some((1, mask, false))
        }
    });
    let suitable = candidates.filter(|&(_, mask, _)| formulas[mask].scores == 0 && suits(mask));
    suitable.min().map(|(_, mask, hidden)| (mask, hidden))
}

fn spans_both(cluster: &Cluster, id: FormulaId) -> bool {
    [Side::Own, Side::Walked].iter().all(|&side| cluster.formulas[id].axes & cluster.space.side(side) != 0)
}

/// The least and the greatest value of a formula at a hidden pair. Where it may be NaN, they are not both finite.
type Interval = [FormulaId; 2];

/// NaN in the place of an infinite end, which may hide one. A function that levels off would lose it.
fn finite(formulas: &mut Formulas, end: FormulaId) -> FormulaId {
    let zero = formulas.binary(BinaryOp::Subtract, end, end);
    formulas.binary(BinaryOp::Add, end, zero)
}

struct Bounds<'a> {
    cluster: &'a mut Cluster,
    known: FxHashMap<FormulaId, Option<Interval>>,
}

impl Bounds<'_> {
    /// What must hold for a hidden pair to leave a sink as it is.
    fn conditions(&mut self, sink: usize) -> Option<Vec<FormulaId>> {
        let ends = self.of(self.cluster.sinks[sink].term)?;
        let (so_far, Cluster { formulas, sinks, .. }) = (total(self.cluster, sink), &mut *self.cluster);
        let ends = ends.map(|end| formulas.convert(end, F32));
        let (direction, neutral) = match &sinks[sink].kind {
            SinkKind::Reduction(BinaryOp::Maximum) => (Direction::Less, f64::NEG_INFINITY),
            SinkKind::Reduction(BinaryOp::Minimum) => (Direction::Greater, f64::INFINITY),
            SinkKind::Store { .. } => return None,
            kind => {
                let mut conditions = ends.map(|end| formulas.equals(end, 0.0)).to_vec();
                if let SinkKind::Product { lines, .. } = kind {
                    let (size, limit) = (
                        formulas.add(Formula::Magnitude(lines.value), F32),
                        formulas.number(f64::INFINITY, F32),
                    );
                    conditions.push(formulas.compare(Direction::Less, size, limit));
                }
                return Some(conditions);
            }
        };
        let loses = |end| {
            let (is_beaten, is_neutral) =
                (formulas.compare(direction, end, so_far), formulas.equals(end, neutral));
            formulas.binary(BinaryOp::Or, is_beaten, is_neutral)
        };
        Some(ends.map(loses).to_vec())
    }

    fn of(&mut self, id: FormulaId) -> Option<Interval> {
        if let Some(&known) = self.known.get(&id) {
            return known;
        }
        let interval = if spans_both(self.cluster, id) { self.derive(id) } else { Some([id; 2]) };
        self.known.insert(id, interval);
        interval
    }

    fn derive(&mut self, id: FormulaId) -> Option<Interval> {
        use BinaryOp::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
        use UnaryOp::{Exponential, Logistic, Negate, Tanh};
        let (formula, element) =
            (self.cluster.formulas[id].formula.clone(), self.cluster.formulas[id].element);
        let (kind, operands) = match formula {
            Formula::Score(score) => {
                let Cluster { formulas, scores, .. } = &mut *self.cluster;
                let [rows, columns] =
                    scores[score].each_ref().map(|lines| formulas.add(Formula::Magnitude(lines.value), F32));
                // The factor of two covers all rounding.
                let (term, count) =
                    (formulas.binary(Multiply, rows, columns), 2.0 * scores[score][0].depth as f64);
                return Some(
                    [-count, count]
                        .map(|count| formulas.with_number(Multiply, term, count))
                        .map(|end| finite(formulas, end)),
                );
            }
            Formula::Decay(x) => {
                return Some(self.of(x)?.map(|end| self.cluster.formulas.add(Formula::Decay(end), element)));
            }
            Formula::Apply(kind, operands) => (kind, operands),
            _ => return None,
        };
        if kind == OpKind::Select {
            let chosen =
                self.of(operands[0]).and_then(|[condition, _]| self.cluster.formulas.as_number(condition));
            if let Some(chosen) = chosen {
                return self.of(operands[if chosen == 0.0 { 2 } else { 1 }]);
            }
            let ends = [self.of(operands[1])?, self.of(operands[2])?];
            return element.is_float().then(|| self.hull(ends.as_flattened()));
        }
        let mut ends = operands.iter().map(|&operand| self.of(operand)).collect::<Option<Vec<_>>>()?;
        if matches!(kind, OpKind::Unary(Logistic | Tanh)) {
            ends[0] = ends[0].map(|end| finite(&mut self.cluster.formulas, end));
        }
        let is_point = |at: usize| ends[at][0] == ends[at][1];
        // The ends of each operand at which the result has its own.
        let corners: &[[usize; 2]] = match kind {
            _ if (0..ends.len()).all(is_point) => &[[0, 0]],
            _ if !element.is_float() || element.bits() < 16 => return None,
            OpKind::Convert
            | OpKind::Unary(Exponential | Logistic | Tanh)
            | OpKind::Binary(Add | Maximum | Minimum) => &[[0, 0], [1, 1]],
            OpKind::Unary(Negate) => &[[1, 0], [0, 0]],
            OpKind::Binary(Subtract) => &[[0, 1], [1, 0]],
            OpKind::Binary(Divide) if !is_point(1) => return None,
            OpKind::Binary(Multiply | Divide) => &[[0, 0], [0, 1], [1, 0], [1, 1]],
            _ => return None,
        };
        let at_corner = |corner: &[usize; 2]| {
            let operands: Vec<_> = ends.iter().enumerate().map(|(at, ends)| ends[corner[at % 2]]).collect();
            self.cluster.formulas.apply(kind.clone(), &operands, element)
        };
        let values: Vec<_> = corners.iter().map(at_corner).collect();
        Some(if values.len() > 2 { self.hull(&values) } else { [values[0], values[values.len() - 1]] })
    }

    fn hull(&mut self, values: &[FormulaId]) -> Interval {
        let mut values = values.to_vec();
        values.sort_unstable();
        values.dedup();
        [BinaryOp::Minimum, BinaryOp::Maximum].map(|op| {
            values[1..].iter().fold(values[0], |end, &value| self.cluster.formulas.binary(op, end, value))
        })
    }
}
