//! Keeps the memory of independent steps apart, so that reusing it does not make one wait for the other.
//!
//! In `a = f(g(x))`, `b = f(g(y))` the list has the first `g(x)` dead by the time that `g(y)` is made. If the second
//! took the memory of the first, the two chains could not overlap. So the life of a buffer is drawn out over the later
//! steps that need not wait for its users, as far as a fixed budget goes.

use ferrule_stablehlo::OpKind;

use super::buffers::Step;
use super::layout::Life;
use crate::{Action, Call};

/// The most bytes of dead buffers that are kept at once, whatever the number of threads. More would push live ones out
/// of the cache.
const BUDGET: usize = 2 << 20;
/// A step that threads share, and that has this much work, keeps a dozen of them busy by itself.
const WIDE_WORK: usize = 1 << 22;
/// How far ahead an independent step is sought: the bits of a set of ancestors.
const WINDOW: usize = u128::BITS as usize;

/// `steps` are connected by their buffers. `lives` and `owners` are indexed by buffer; only a buffer that may stay longer has a size.
pub(super) fn draw_out_lives(
    steps: &[Step],
    owners: &[usize],
    size: impl Fn(usize, Life) -> Option<usize>,
    lives: &mut [Option<Life>],
) {
    let mut walker = Walker { now: 0, wanted: vec![0; lives.len()], owners };
    walker.walk(steps, 0);
    let mut extensions: Vec<_> = (0..lives.len())
        .filter_map(|buffer| Some((size(buffer, lives[buffer]?)?, buffer, lives[buffer]?.last)))
        .filter(|&(_, buffer, last)| walker.wanted[buffer] > last)
        .collect();
    // The smallest first, since they buy as much for less.
    extensions.sort_unstable();
    let mut kept = vec![0; walker.now + 2];
    for (size, buffer, last) in extensions {
        let times = kept[last + 1..=walker.wanted[buffer]].iter_mut().take(8 * WINDOW);
        let gained = times.take_while(|kept| size <= BUDGET - **kept).map(|kept| *kept += size).count();
        lives[buffer].iter_mut().for_each(|life| life.last += gained);
    }
}

struct Walker<'a> {
    /// Counts as the times of a [`Life`] do.
    now: usize,
    /// For each buffer, the time until which it had best stay.
    wanted: Vec<usize>,
    owners: &'a [usize],
}

impl Walker<'_> {
    /// `around` is the time until which the steps that hold these would like their memory to stay.
    fn walk(&mut self, steps: &[Step], around: usize) {
        let mut ends = Vec::with_capacity(steps.len());
        let mut end = self.now;
        for step in steps {
            Step::walk(std::slice::from_ref(step), &mut |_| end += 2);
            ends.push(end + 1);
        }
        for (step, last) in steps.iter().zip(last_independent(steps)) {
            self.now += 2;
            let until = last.map_or(0, |last| ends[last]).max(around);
            let mut keep = |buffer: usize| {
                let wanted = &mut self.wanted[self.owners[buffer]];
                *wanted = until.max(*wanted);
            };
            match &step.action {
                Action::Kernel { places, .. } => places.iter().for_each(|place| keep(place.buffer)),
                Action::Call { operands, results, .. } => {
                    operands.iter().chain(results).for_each(|span| keep(span.place.buffer))
                }
                action => action.regions().for_each(|inner| self.walk(inner, until)),
            }
        }
    }
}

/// Whether a step gains from running beside others: it lasts, but may leave threads idle.
fn is_narrow(step: &Step) -> bool {
    let is_shared = match &step.action {
        Action::Kernel { .. } | Action::Parallel { .. } => true,
        Action::Call { call: Call::Op { kind, .. }, .. } => matches!(kind, OpKind::Convolution(_)),
        Action::Call { .. } => true,
        Action::While { .. } | Action::Case { .. } | Action::Native(..) => false,
    };
    !(step.is_brief() || is_shared && step.work >= WIDE_WORK)
}

/// For each step, the last narrow one that could start before the latest such among its ancestors, or
/// itself, is over.
fn last_independent(steps: &[Step]) -> Vec<Option<usize>> {
    // Bit `d` of a step's set stands for the step that lies `d + 1` before it.
    let (mut ancestors, mut narrow) = (Vec::<u128>::with_capacity(steps.len()), 0u128);
    let (mut independent, mut latest) =
        (vec![None; steps.len()], Vec::<Option<usize>>::with_capacity(steps.len()));
    for (position, step) in steps.iter().enumerate() {
        let distances = step.after.iter().map(|&distance| distance as usize);
        let near = distances.clone().filter(|&distance| distance <= WINDOW);
        let set =
            near.fold(0, |set, distance| set | (ancestors[position - distance] << 1 | 1) << (distance - 1));
        ancestors.push(set);
        if !is_narrow(step) {
            latest.push(distances.filter_map(|distance| latest[position - distance]).max());
        } else {
            latest.push(Some(position));
            let mut others = narrow & !set;
            while others != 0 {
                independent[position - 1 - others.trailing_zeros() as usize] = Some(position);
                others &= others - 1;
            }
        }
        narrow = narrow << 1 | u128::from(is_narrow(step));
    }
    latest.into_iter().map(|latest| independent[latest?]).collect()
}
