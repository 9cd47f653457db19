//! How long statements take at most, and so which loops must be able to stop.

use ferrule_compiler::kernel::Statement;

use super::product::Product;
use crate::generate::Limits;

/// Time is counted in the half microsecond that a kernel of one point takes at most. In that time a processor gets
/// through so many nodes × points, and one of its threads through so many.
const WORK_PER_TICK: usize = 1 << 15;
const THREAD_WORK_PER_TICK: usize = 1 << 8;
const PRODUCT_REUSE: usize = 64;
pub(super) const SLICE_TICKS: usize = 1 << 16;
/// A loop that surely ends this soon is not sliced, so that the host need not wait for it.
const MOST_UNSLICED_TICKS: usize = 1 << 19;

pub(super) struct Clock {
    work_per_tick: usize,
    limits: Limits,
}

impl Clock {
    /// That of a worker with these limits, of which so many share a processor.
    pub fn new(limits: &Limits, sharers: usize) -> Self {
        Self {
            work_per_tick: (WORK_PER_TICK / sharers).clamp(1, limits.threads * THREAD_WORK_PER_TICK),
            limits: limits.clone(),
        }
    }

    /// The most time that a statement takes, or `None` if it has a loop that is sliced.
    pub fn ticks(&self, statement: &Statement) -> Option<usize> {
        match statement {
            Statement::Run(kernel, _) => {
                // A product computes each factor once for a tile, and the matrix instructions do the rest.
                let reuse = if Product::new(kernel, &self.limits).is_some() { PRODUCT_REUSE } else { 1 };
                Some(
                    1 + kernel.point_count().saturating_mul(kernel.body.nodes.len())
                        / reuse
                        / self.work_per_tick,
                )
            }
            Statement::While { condition, body, trip_count, .. } => {
                self.repeated(condition.iter().chain(body), (*trip_count)?)
            }
            Statement::Case { branches, .. } => {
                branches.iter().try_fold(0, |most, branch| Some(most.max(self.total(branch)?)))
            }
        }
    }

    fn total<'a>(&self, statements: impl IntoIterator<Item = &'a Statement>) -> Option<usize> {
        statements.into_iter().map(|statement| self.ticks(statement)).sum()
    }

    /// The time of a loop of so many steps, unless it is sliced.
    pub fn repeated<'a>(&self, step: impl IntoIterator<Item = &'a Statement>, count: usize) -> Option<usize> {
        self.total(step)?.checked_mul(count).filter(|&ticks| ticks <= MOST_UNSLICED_TICKS)
    }

    /// How many sliced loops there are in some statements, and the time that the rest of them takes outside those.
    pub fn slices<'a>(&self, statements: impl IntoIterator<Item = &'a Statement>) -> (usize, usize) {
        let of = |statement: &Statement| match (self.ticks(statement), statement) {
            (None, Statement::While { condition, body, .. }) => {
                (1 + self.slices(condition).0 + self.slices(body).0, 0)
            }
            (None, Statement::Case { branches, .. }) => branches
                .iter()
                .map(|branch| self.slices(branch))
                .fold((0, 0), |(count, most), (more, time)| (count + more, most.max(time))),
            (time, _) => (0, time.unwrap_or(0)),
        };
        statements
            .into_iter()
            .map(of)
            .fold((0, 0), |(count, time), (more, longer)| (count + more, time + longer))
    }
}
