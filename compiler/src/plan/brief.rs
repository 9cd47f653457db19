//! In a loop that a GPU cannot run as one kernel, brief steps in a row become one launch.
//!
//! Such steps are put in a branch that is always taken, which [`native`](super::native) then hands to the target whole.

use std::sync::LazyLock;

use ferrule_stablehlo::{ElementType, Literal, Type};

use super::buffers::{Buffer, BufferOffset, Planner, Step};
use super::{cost, native};
use crate::{Action, Target};

/// One block gets through this much [work](crate::Step::work) in a fraction of the time of a launch.
const BRIEF_WORK: usize = 1 << 16;
/// Kernels that run in more places than this share their code, unless they have only a few nodes.
const MOST_COPIES: usize = 2;
const FEW_NODES: usize = 12;
/// Longer code takes more than its share of time to compile.
const LONGEST_RUN: usize = 48;

static FIRST_BRANCH: LazyLock<Literal> = LazyLock::new(|| Literal::splat(Type::scalar(ElementType::I32), 0));

pub(super) fn join_brief_steps(planner: &mut Planner, steps: &mut Vec<Step>, target: &dyn Target) {
    let kernels = &planner.kernels.list;
    let mut copies = vec![0; kernels.len()];
    Step::walk(steps, &mut |action| {
        if let Action::Kernel { kernel, .. } = *action {
            copies[kernel] += 1;
        }
    });
    let fits: Vec<_> = kernels.iter().map(|kernel| target.fits_native_loop(kernel)).collect();
    let may_join =
        |at: usize| fits[at] && (copies[at] <= MOST_COPIES || kernels[at].body.nodes.len() <= FEW_NODES);
    let may_join = (0..kernels.len()).map(may_join).collect();
    Joiner { planner, fits, may_join, selector: None }.walk(steps, false);
}

struct Joiner<'p, 'a, 'f> {
    planner: &'p mut Planner<'a, 'f>,
    fits: Vec<bool>,
    may_join: Vec<bool>,
    selector: Option<usize>,
}

impl Joiner<'_, '_, '_> {
    fn is_brief(&self, step: &Step) -> bool {
        step.work <= BRIEF_WORK
            && match &step.action {
                Action::Kernel { kernel, .. } => self.may_join[*kernel],
                Action::Case { branches, .. } => branches.iter().flatten().all(|inner| self.is_brief(inner)),
                _ => false,
            }
    }

    fn walk(&mut self, steps: &mut Vec<Step>, is_in_loop: bool) {
        let mut run = Vec::new();
        for mut step in std::mem::take(steps) {
            if is_in_loop && self.is_brief(&step) {
                run.push(step);
                if run.len() == LONGEST_RUN {
                    self.end_run(&mut run, steps);
                }
                continue;
            }
            self.end_run(&mut run, steps);
            if !matches!(step.action, Action::Parallel { .. }) && !native::is_native(&step.action, &self.fits)
            {
                let is_in_loop = is_in_loop || matches!(step.action, Action::While { .. });
                step.action.regions_mut().for_each(|inner| self.walk(inner, is_in_loop));
            }
            steps.push(step);
        }
        self.end_run(&mut run, steps);
    }

    fn end_run(&mut self, run: &mut Vec<Step>, steps: &mut Vec<Step>) {
        if run.len() < 2 {
            return steps.append(run);
        }
        let buffer =
            *self.selector.get_or_insert_with(|| self.planner.new_buffer(Buffer::Constant(&FIRST_BRANCH), 4));
        let action = Action::Case {
            selector: BufferOffset { buffer, byte_offset: 0 },
            branches: vec![std::mem::take(run)],
        };
        steps.push(Step {
            work: cost::work(&action, &self.planner.kernels.list),
            action,
            after: Default::default(),
        });
    }
}
