//! Hands whole loops and branches to the target, where all their steps are small kernels.

use std::sync::Arc;

use crate::kernel::{Kernel, Statement};
use crate::{Action, Step, Target};

/// Returns the kernels that still run on their own, which `steps` then refers to.
pub(super) fn gather_loops(
    steps: &mut [Step],
    kernels: &[Arc<Kernel>],
    target: &dyn Target,
) -> Vec<Arc<Kernel>> {
    let fits = kernels.iter().map(|kernel| target.fits_native_loop(kernel)).collect();
    let mut gatherer =
        Gatherer { kernels, fits, positions: vec![None; kernels.len()], remaining: Vec::new() };
    gatherer.walk(steps);
    gatherer.remaining
}

/// Whether an action is a loop or a branch of kernels that all fit.
pub(super) fn is_native<P>(action: &Action<P>, fits: &[bool]) -> bool {
    let is_part = |step: &Step<P>| match step.action {
        Action::Kernel { kernel, .. } => fits[kernel],
        ref inner => is_native(inner, fits),
    };
    matches!(action, Action::While { .. } | Action::Case { .. }) && action.regions().flatten().all(is_part)
}

struct Gatherer<'a> {
    kernels: &'a [Arc<Kernel>],
    fits: Vec<bool>,
    positions: Vec<Option<usize>>,
    remaining: Vec<Arc<Kernel>>,
}

impl Gatherer<'_> {
    fn walk(&mut self, steps: &mut [Step]) {
        for step in steps {
            if is_native(&step.action, &self.fits)
                && let Some(statement) = self.statement(step)
            {
                let mut locations = Vec::new();
                Step::walk(std::slice::from_ref(step), &mut |inner| {
                    if let Action::Kernel { location, .. } = *inner {
                        locations.push(location);
                    }
                });
                step.action = Action::Native(statement, locations);
            }
            if let Action::Kernel { kernel, .. } = &mut step.action {
                *kernel = *self.positions[*kernel].get_or_insert_with(|| {
                    self.remaining.push(self.kernels[*kernel].clone());
                    self.remaining.len() - 1
                });
            }
            step.action.regions_mut().for_each(|inner| self.walk(inner));
        }
    }

    fn statements(&self, steps: &[Step]) -> Option<Vec<Statement>> {
        steps.iter().map(|step| self.statement(step)).collect()
    }

    fn statement(&self, step: &Step) -> Option<Statement> {
        Some(match &step.action {
            Action::Kernel { kernel, places, .. } => {
                Statement::Run(self.kernels[*kernel].clone(), places.clone())
            }
            Action::While { condition, predicate, body, trip_count } => Statement::While {
                trip_count: *trip_count,
                condition: self.statements(condition)?,
                predicate: *predicate,
                body: self.statements(body)?,
            },
            Action::Case { selector, branches } => Statement::Case {
                selector: *selector,
                branches: branches.iter().map(|branch| self.statements(branch)).collect::<Option<_>>()?,
            },
            Action::Call { .. } | Action::Parallel { .. } | Action::Native(..) => {
                return None;
            }
        })
    }
}
