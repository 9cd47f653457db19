//! A whole loop as one kernel, with a barrier where a launch would end.
//!
//! One worker runs a loop whose steps depend on each other, and many share a loop of independent tasks. A worker is a
//! block or a lone thread, as [`crew`] decides. It keeps what it can in registers and shared memory, as [`homes`] says.
//!
//! A kernel cannot be stopped from outside, so one that may run long stops by itself when its [`clock`] says so. Each
//! worker then puts its values in memory, with the number of the loop at whose head it stopped, and in the next launch
//! it skips to there.
//!
//! The last parameter is scratch memory, if any is needed. It has a [`Progress`], and then a part for each worker.

mod clock;
mod control;
mod crew;
mod fragments;
mod hazards;
mod homes;
mod memory;
mod pipeline;
mod product;
mod survey;
mod traffic;

use std::sync::Arc;

use ferrule_compiler::kernel::{BlockOffset, Kernel, Statement};
use ferrule_compiler::{Action, Step};
use ferrule_pjrt::{Error, Result};

use super::{Argument, check_types};
use crate::{Properties, Source};
use control::LoopWriter;
use crew::Crew;
use homes::Homes;
use survey::Survey;

/// The kernel of a loop.
pub(crate) struct Native {
    pub source: Source,
    /// The part of each block that it uses, largest first.
    pub arguments: Vec<Argument>,
    pub scratch_bytes: usize,
    /// Whether it is launched again and again, until its [`Progress`] is done.
    pub is_sliced: bool,
}

/// The two words through which the host and a sliced kernel talk.
pub(crate) struct Progress;

impl Progress {
    /// The first word, if no worker has stopped early.
    pub const DONE: [u8; 4] = [0; 4];

    /// What the host writes before a launch.
    pub fn before(is_resumed: bool) -> [u8; 8] {
        (u64::from(is_resumed) << 32).to_le_bytes()
    }
}

/// What a kernel runs.
struct Program {
    statements: Vec<Statement>,
    /// If it runs them once for each of some tasks: how many, and where they find their number.
    tasks: Option<(usize, BlockOffset)>,
}

/// Generates an [`Action::Native`] or an [`Action::Parallel`].
pub(crate) fn native(
    action: &Action,
    kernels: &[Arc<Kernel>],
    private_blocks: &[usize],
    properties: &Properties,
) -> Result<Native> {
    let program = match action {
        &Action::Parallel { count, counter, ref body } => {
            Program { statements: statements(body, kernels)?, tasks: Some((count, counter)) }
        }
        _ => Program { statements: vec![statement(action, kernels)?], tasks: None },
    };
    let survey = Survey::new(&program, private_blocks);
    survey.kernels().try_for_each(|kernel| check_types(kernel, properties))?;
    let mut crew = Crew::new(&program, &survey, properties);
    // The shared memory that is left for values shows when the kernels have taken theirs.
    let homes = Homes::in_threads(&program, &survey, &crew);
    let taken = LoopWriter::shared_use(&program, &survey, &crew, &homes);
    let homes = homes.with_shared(&program, &survey, &crew, taken);
    crew.hire(&program, &homes, properties);
    Ok(LoopWriter::write(&program, &survey, &crew, &homes))
}

fn statements(steps: &[Step], kernels: &[Arc<Kernel>]) -> Result<Vec<Statement>> {
    steps.iter().map(|step| statement(&step.action, kernels)).collect()
}

fn statement(action: &Action, kernels: &[Arc<Kernel>]) -> Result<Statement> {
    Ok(match *action {
        Action::Kernel { kernel, ref places, .. } => Statement::Run(kernels[kernel].clone(), places.clone()),
        Action::While { ref condition, predicate, ref body, trip_count } => {
            let (condition, body) = (statements(condition, kernels)?, statements(body, kernels)?);
            Statement::While { condition, predicate, body, trip_count }
        }
        Action::Case { selector, ref branches } => {
            let branches = branches.iter().map(|branch| statements(branch, kernels));
            Statement::Case { selector, branches: branches.collect::<Result<_>>()? }
        }
        Action::Native(ref statement, _) => statement.clone(),
        Action::Call { .. } | Action::Parallel { .. } => {
            return Err(Error::internal("a task has a step that one block cannot run"));
        }
    })
}
