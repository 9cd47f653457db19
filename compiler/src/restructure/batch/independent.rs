//! Proves that the steps of a counted loop have nothing to do with each other, as in `lax.map` or the grid of a Pallas
//! kernel: each carry counts, or is an array that is never read and of which no two steps write the same element.

use ferrule_stablehlo::{Family, Function, Op, OpKind, Region, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::positions::{Count, Digit, Position, Positions, counts};
use super::{Leaves, is_control};
use crate::combiner::overwrites;
use crate::effects::is_observable;
use crate::simplify::each_use;
use crate::simplify::expand::Places;

pub(super) enum Carry {
    Counts(Count),
    /// If it `is_covered`, nothing is left of its initial value.
    Collects {
        is_covered: bool,
    },
}

pub(super) struct IndependentSteps {
    pub count: usize,
    pub carries: Vec<Carry>,
}

/// What an update writes.
struct Window {
    /// Along each dimension, the start, if anything is known of it, and the length.
    spans: Vec<(Option<Position>, i128)>,
    /// Whether it stands for many windows, of which those out of bounds are skipped.
    is_scattered: bool,
}

/// Unless steps `may_scatter`, each update must be of one window.
pub(super) fn find(
    function: &Function,
    leaves: &Leaves,
    op: &Op,
    may_scatter: bool,
) -> Option<IndependentSteps> {
    let (steps, counts) = counts(leaves, op).filter(|(steps, _)| *steps > 1)?;
    let body = &op.regions[1];
    let flow = Flow::new(op)?;
    let collected = (0..counts.len()).filter(|&at| counts[at].is_none());
    let updates: Vec<_> = collected.map(|at| Some((at, flow.updates(op, at)?))).collect::<Option<_>>()?;

    let positions = Positions::new(function, leaves, &flow.definitions, op, steps);
    let mut carries: Vec<_> = counts.into_iter().map(|count| count.map(Carry::Counts)).collect();
    for (at, updates) in updates {
        let ty = function.ty(body.parameters[at]);
        let windows = updates
            .iter()
            .map(|update| window(function, &positions, update).filter(|it| may_scatter || !it.is_scattered));
        let windows: Vec<_> = windows.collect::<Option<_>>()?;
        let digits = (0..ty.rank()).flat_map(|along| told_digits(&windows, along, ty.shape[along] as i128));
        let shares_bytes = ty.element.bits() < 8 && ty.element.family() != Family::Bool;
        if shares_bytes || !tell_the_step(digits.collect(), steps as i128) {
            return None;
        }
        // A scatter that is out of bounds writes nothing.
        let is_inside = |((start, length), &size): (&(Option<Position>, i128), &usize)| {
            start.as_ref().is_some_and(|start| fits(start, *length, size as i128))
        };
        let elements: i128 = windows[0].spans.iter().map(|&(_, length)| length).product();
        let is_covered = updates[0].results[0] == body.results[at]
            && !windows[0].is_scattered
            && windows[0].spans.iter().zip(&ty.shape).all(is_inside)
            && elements * steps as i128 == ty.element_count() as i128;
        carries[at] = Some(Carry::Collects { is_covered });
    }
    Some(IndependentSteps { count: steps, carries: carries.into_iter().flatten().collect() })
}

/// The definitions and uses in a loop, at any depth.
struct Flow<'a> {
    /// A loop also defines the parameters of its body.
    definitions: FxHashMap<ValueId, &'a Op>,
    use_counts: FxHashMap<ValueId, usize>,
}

impl<'a> Flow<'a> {
    /// None if the loop has an op that must keep its order.
    fn new(op: &'a Op) -> Option<Self> {
        let mut flow = Self { definitions: FxHashMap::default(), use_counts: FxHashMap::default() };
        op.regions.iter().try_for_each(|region| flow.add_region(region))?;
        each_use(op, &mut |value| *flow.use_counts.entry(value).or_default() += 1);
        Some(flow)
    }

    fn add_region(&mut self, region: &'a Region) -> Option<()> {
        for op in &region.ops {
            if is_observable(&op.kind) {
                return None;
            }
            let carries = op.regions.get(1).filter(|_| is_control(op)).map_or(&[][..], |it| &it.parameters);
            self.definitions.extend(op.results.iter().chain(carries).map(|&value| (value, op)));
            op.regions.iter().try_for_each(|inner| self.add_region(inner))?;
        }
        Some(())
    }

    /// The updates of a carry, latest first, if it has some and nothing else uses any version of it.
    fn updates(&self, outer: &Op, at: usize) -> Option<Vec<&'a Op>> {
        let is_tested = |op: &Op, at: usize| self.use_counts.contains_key(&op.regions[0].parameters[at]);
        let (mut pending, mut updates) = (vec![outer.regions[1].results[at]], Vec::new());
        // How often each version is used to make another.
        let (mut passed_on, mut loops) = (FxHashMap::<ValueId, usize>::default(), FxHashSet::default());
        while let Some(version) = pending.pop() {
            let uses = passed_on.entry(version).or_default();
            *uses += 1;
            if *uses > 1 || version == outer.regions[1].parameters[at] {
                continue;
            }
            let op = *self.definitions.get(&version)?;
            let place = |values: &[ValueId]| values.iter().position(|&value| value == version);
            match op.kind {
                OpKind::DynamicUpdateSlice | OpKind::Scatter(_) if op.results.len() == 1 => {
                    updates.push(op);
                    pending.push(op.operands[0]);
                }
                OpKind::Case => {
                    let at = place(&op.results)?;
                    pending.extend(op.regions.iter().map(|branch| branch.results[at]));
                }
                OpKind::While => {
                    let body = &op.regions[1];
                    let at = place(&op.results).or_else(|| place(&body.parameters))?;
                    if is_tested(op, at) {
                        return None;
                    }
                    if loops.insert(op.results[at]) {
                        // Both are versions, even if one of them leads nowhere.
                        passed_on.entry(op.results[at]).or_default();
                        passed_on.entry(body.parameters[at]).or_default();
                        pending.extend([op.operands[at], body.results[at]]);
                    }
                }
                _ => return None,
            }
        }
        let is_unread =
            passed_on.iter().all(|(version, uses)| self.use_counts.get(version).unwrap_or(&0) == uses);
        (is_unread && !is_tested(outer, at) && !updates.is_empty()).then_some(updates)
    }
}

/// None for a scatter that reads what it replaces.
fn window(function: &Function, positions: &Positions, update: &Op) -> Option<Window> {
    let OpKind::Scatter(scatter) = &update.kind else {
        let lengths = function.ty(update.operands[1]).shape.iter().map(|&length| length as i128);
        let spans = update.operands[2..].iter().map(|&start| positions.of(start)).zip(lengths).collect();
        return Some(Window { spans, is_scattered: false });
    };
    let [array, indices, updates] = [0, 1, 2].map(|at| update.operands[at]);
    let lengths = Places { scatter, indices }.window(function.ty(array).rank(), &function.ty(updates).shape);
    let indexed = &scatter.scatter_dims_to_operand_dims;
    let is_scattered = lengths.iter().product::<usize>() != function.ty(updates).element_count();
    let has_vectors_last = scatter.index_vector_dim + 1 == function.ty(indices).rank();
    let start = |along| match indexed.iter().position(|&to| to == along) {
        Some(component) if is_scattered => {
            positions.of_vectors(indices, component).filter(|_| has_vectors_last)
        }
        Some(component) => positions.component(indices, component),
        None if scatter.input_batching_dims.contains(&along) && is_scattered => None,
        None => Some(Position::exactly(0)),
    };
    let spans = lengths.iter().enumerate().map(|(along, &length)| (start(along), length as i128)).collect();
    overwrites(&update.regions[0]).then_some(Window { spans, is_scattered })
}

/// Whether a start is never clamped.
fn fits(start: &Position, length: i128, size: i128) -> bool {
    let (least, most) = start.bounds();
    least >= 0 && most + length <= size
}

/// The digits of the step that can be told from where it writes along one dimension.
fn told_digits(windows: &[Window], along: usize, size: i128) -> Vec<Digit> {
    let Some(Position { terms, .. }) = &windows[0].spans[along].0 else { return Vec::new() };
    let (mut least, mut end) = (i128::MAX, i128::MIN);
    for window in windows {
        match &window.spans[along] {
            (Some(start), length)
                if start.terms == *terms && (window.is_scattered || fits(start, *length, size)) =>
            {
                (least, end) = (least.min(start.least), end.max(start.most + length));
            }
            _ => return Vec::new(),
        }
    }
    let mut terms: Vec<_> = terms.iter().map(|&(digit, factor)| (factor.abs(), digit)).collect();
    terms.sort_unstable();
    // A digit shows if it moves further than all the smaller terms reach, and all the larger ones show.
    let (mut reach, mut told) = (end - least, Vec::new());
    for (factor, digit) in terms {
        if factor >= reach {
            told.push(digit);
        } else {
            told.clear();
        }
        reach += factor * (digit.modulus - 1);
    }
    told
}

fn tell_the_step(mut digits: Vec<Digit>, steps: i128) -> bool {
    digits.sort_unstable();
    // The step is known but for multiples of this.
    let period = digits.iter().fold(
        1,
        |period, digit| {
            if digit.divisor == period { period * digit.modulus } else { period }
        },
    );
    period >= steps
}
