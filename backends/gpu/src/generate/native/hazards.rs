//! Which uses of memory must have a barrier between them.

use std::collections::BTreeSet;

use ferrule_compiler::kernel::{BlockOffset, Form, Kernel, Statement};

use super::homes::Home;
use super::memory::Memory;
use super::survey::{is_point, read_buffers};

/// Stands for the shared memory with which kernels take turns.
const EXCHANGE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    slot: usize,
    is_write: bool,
    is_by_first_thread: bool,
}

/// Some uses of the memory that threads share and change.
#[derive(Clone, Default)]
pub(super) struct Uses(BTreeSet<Use>);

impl Uses {
    pub fn join(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether two threads might meet in some element, and one of them write it.
    pub fn conflict_with(&self, later: &Self) -> bool {
        later.0.iter().any(|later| {
            let [first, last] =
                [false, true].map(|it| Use { slot: later.slot, is_write: it, is_by_first_thread: it });
            self.0.range(first..=last).any(|earlier| {
                (earlier.is_write || later.is_write)
                    && !(earlier.is_by_first_thread && later.is_by_first_thread)
            })
        })
    }
}

impl Memory<'_> {
    pub fn uses(self, place: BlockOffset, is_write: bool, is_by_first_thread: bool) -> Uses {
        let slot = self.survey.slot(place);
        let matters =
            self.survey.slots[slot].is_written && matches!(self.home(place), Home::Global | Home::Shared(_));
        Uses(matters.then_some(Use { slot, is_write, is_by_first_thread }).into_iter().collect())
    }

    /// What a kernel only reads, and what it writes. All threads run a point whose results each must have.
    pub fn of_kernel(self, kernel: &Kernel, places: &[BlockOffset]) -> [Uses; 2] {
        let [mut reads, mut writes] = [Uses::default(), Uses::default()];
        let is_alone =
            is_point(kernel) && !kernel.all_stores().any(|it| self.is_local(places[it.access.buffer]));
        read_buffers(kernel).for_each(|buffer| reads.join(self.uses(places[buffer], false, is_alone)));
        kernel
            .all_stores()
            .for_each(|it| writes.join(self.uses(places[it.access.buffer], true, is_point(kernel))));
        let may_spill = places.iter().any(|&place| matches!(self.home(place), Home::Fragments(_)));
        if may_spill || kernel.axes.len() > 1 || !matches!(kernel.form, Form::Map | Form::Scatter(_)) {
            writes.0.insert(Use { slot: EXCHANGE, is_write: true, is_by_first_thread: false });
        }
        [reads, writes]
    }

    pub fn of_statements<'s>(self, statements: impl IntoIterator<Item = &'s Statement>) -> Uses {
        let mut all = Uses::default();
        for statement in statements {
            match statement {
                Statement::Run(kernel, places) => {
                    self.of_kernel(kernel, places).into_iter().for_each(|it| all.join(it))
                }
                Statement::While { condition, predicate, body, .. } => {
                    all.join(self.uses(*predicate, false, false));
                    [condition, body].into_iter().for_each(|inner| all.join(self.of_statements(inner)));
                }
                Statement::Case { selector, branches } => {
                    all.join(self.uses(*selector, false, false));
                    branches.iter().for_each(|branch| all.join(self.of_statements(branch)));
                }
            }
        }
        all
    }
}
