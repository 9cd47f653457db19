//! Guesses whether the next run of a program will be short, from its cost and then from the runs before.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use ferrule_compiler::kernel::Statement;
use ferrule_compiler::{Action, Schedule, Step, has_open_loop};
use ferrule_pjrt::Cost;
use ferrule_stablehlo::Module;

/// A run shorter than this gains nothing from another thread.
const SHORT_RUN: Duration = Duration::from_micros(500);
/// Until a run has been timed, one that does less than this, in operations and bytes, counts as short.
const SHORT_WORK: f64 = 4e6;
/// Reading the clock adds a percent to a run this short, so the next few are taken on trust.
const TINY_RUN: Duration = Duration::from_micros(5);
const UNTIMED_RUNS: u8 = 15;

pub(crate) struct Pace {
    /// Whether the data may make one run long after others were short.
    pub is_unpredictable: bool,
    is_short: AtomicBool,
    untimed_runs: AtomicU8,
}

impl Pace {
    pub fn new(simplified: &Module, schedule: &Schedule, cost: &Cost, device_count: usize) -> Self {
        let (mut has_loop, mut has_branch) = (false, false);
        Step::walk(&schedule.steps, &mut |step| {
            has_loop |= matches!(step, Action::While { .. } | Action::Native(..));
            has_branch |= matches!(step, Action::Case { .. })
                || matches!(step, Action::Native(statement, _) if branches(statement));
        });
        let is_short = !has_loop && (cost.flops + cost.bytes_accessed) * (device_count as f64) < SHORT_WORK;
        Self {
            is_unpredictable: !is_short && (has_branch || (has_loop && has_open_loop(simplified))),
            is_short: is_short.into(),
            untimed_runs: 0.into(),
        }
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    /// The start of a run, if it is to be timed.
    #[inline]
    pub fn start(&self) -> Option<Instant> {
        let Some(left) = self.untimed_runs.load(Relaxed).checked_sub(1) else { return Some(Instant::now()) };
        self.untimed_runs.store(left, Relaxed);
        None
    }

    #[inline]
    pub fn stop(&self, start: Option<Instant>, has_succeeded: bool) {
        let Some(time) = start.map(|start| start.elapsed()) else { return };
        // A run that fails at once says nothing of the next.
        if has_succeeded || time >= SHORT_RUN {
            self.is_short.store(time < SHORT_RUN, Relaxed);
            if time < TINY_RUN && !self.is_unpredictable {
                self.untimed_runs.store(UNTIMED_RUNS, Relaxed);
            }
        }
    }
}

fn branches(statement: &Statement) -> bool {
    match statement {
        Statement::Run(..) => false,
        Statement::While { condition, body, .. } => condition.iter().chain(body).any(branches),
        Statement::Case { branches: all, .. } => all.len() > 1 || all.iter().flatten().any(branches),
    }
}
