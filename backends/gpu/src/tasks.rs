//! A segment's steps as tasks for a stream, in batches of which each can be one graph.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use ferrule_compiler::kernel::BlockOffset;
use ferrule_compiler::{Action, Step};
use ferrule_pjrt::Result;
use ferrule_pjrt::trace::device::{self, Launch, Scope};
use ferrule_runtime::Origin;
use ferrule_stablehlo::Location;
use smallvec::SmallVec;

use crate::commands::{Command, Translator};
use crate::graphs::Recording;
use crate::{Driver, GraphSupport, compile};

/// Fewer commands are as quick one by one.
const LEAST_RECORDED: usize = 4;
/// A loop in a graph cannot be stopped, so one that may take more microseconds is driven by the host.
const LONGEST_LOOP: usize = 200_000;
/// Later slices of a loop with no trip count follow the time that they take.
const FIRST_SLICE_STEPS: usize = 16;
/// Each turn of a graph's loop takes as long as a few launches, so a short body is repeated to about so many commands.
const COMMANDS_PER_TURN: usize = 32;
/// That leaves at least so many turns, which pay for the larger graph.
const LEAST_TURNS: usize = 4;
/// A cautious guess at a GPU's speed, in the units of [`Step::work`].
const WORK_PER_MICROSECOND: usize = 1 << 20;
const LAUNCH_MICROSECONDS: usize = 2;

/// Tasks that run in order.
pub(crate) struct List<D: Driver> {
    pub batches: Vec<Batch<D>>,
}

/// Tasks that can all be in a graph, or that are not to be.
pub(crate) struct Batch<D: Driver> {
    pub tasks: Vec<Task<D>>,
    pub recording: Option<Recording<D>>,
    launches: Launches,
}

pub(crate) struct Task<D: Driver> {
    pub origin: Origin,
    /// As [`Step::after`].
    pub after: SmallVec<[u32; 4]>,
    /// Such tasks run one at a time, since they share the workspace and the libraries' handles.
    pub is_exclusive: bool,
    pub kind: Kind<D>,
    /// About how many microseconds it takes, if it can be in a graph.
    time: Option<usize>,
    blocks: Vec<usize>,
    launches: Launches,
}

/// What some tasks launch. It is listed when a trace of the device first needs it.
#[derive(Default)]
struct Launches(OnceLock<Arc<[Launch]>>);

pub(crate) enum Kind<D: Driver> {
    Commands(Vec<Command<D::Routine>>),
    /// A loop in one kernel, which stops now and then. It is launched until the
    /// [`Progress`](crate::generate::Progress) at `state` is done.
    Sliced {
        commands: Vec<Command<D::Routine>>,
        state: BlockOffset,
    },
    While(Box<Loop<D>>),
    Case {
        selector: BlockOffset,
        branches: Vec<List<D>>,
    },
}

pub(crate) struct Loop<D: Driver> {
    pub condition: List<D>,
    pub predicate: BlockOffset,
    pub body: List<D>,
    pub trip_count: Option<usize>,
    /// How many steps a graph takes in each turn, with a trip count.
    pub copies: usize,
    /// Where a graph counts its steps.
    pub counter: BlockOffset,
    /// With no trip count: a graph that takes up to `slice_steps` steps, after a condition that held.
    pub slice: Option<Recording<D>>,
    pub slice_steps: AtomicUsize,
}

impl<D: Driver> Loop<D> {
    /// The graph's loops that take the steps of a trip count: the turns of each, and the steps in a turn.
    pub fn stretches(&self) -> impl Iterator<Item = (usize, usize)> {
        let (count, copies) = (self.trip_count.unwrap_or(0), self.copies);
        [(count / copies, copies)].into_iter().chain((count % copies > 0).then_some((count % copies, 1)))
    }
}

impl<D: Driver> List<D> {
    pub fn tasks(&self) -> impl Iterator<Item = &Task<D>> {
        self.batches.iter().flat_map(|batch| &batch.tasks)
    }

    fn time(&self) -> Option<usize> {
        self.tasks().try_fold(0, |sum: usize, task| Some(sum.saturating_add(task.time?)))
    }

    fn blocks(&self) -> impl Iterator<Item = usize> {
        self.tasks().flat_map(|task| task.blocks.iter().copied())
    }
}

impl Launches {
    fn scope<D: Driver>(&self, tasks: &[Task<D>]) -> Scope {
        device::scope(|| self.0.get_or_init(|| tasks.iter().flat_map(Task::launches).collect()).clone())
    }
}

impl<D: Driver> Batch<D> {
    /// While it lasts, a trace of the device takes what is queued for this batch's work.
    pub fn scope(&self) -> Scope {
        self.launches.scope(&self.tasks)
    }
}

impl<D: Driver> Task<D> {
    /// As [`Batch::scope`].
    pub fn scope(&self) -> Scope {
        self.launches.scope(std::slice::from_ref(self))
    }

    fn launches(&self) -> Vec<Launch> {
        let launch = |kernel| Launch { kernel, label: self.origin.label() };
        // A graph's control flow has a kernel of its own, from `vendor::graph`.
        let steered = |kernel: &str, lists: Vec<&List<D>>| -> Vec<_> {
            let inner = lists.into_iter().flat_map(List::tasks).flat_map(Self::launches);
            [launch(Some(kernel.into()))].into_iter().chain(inner).collect()
        };
        let own = |command: &_| match *command {
            Command::Launch { function, .. } => Some(launch(Some(compile::name(function)))),
            Command::Call { .. } => Some(launch(None)),
            Command::Copy { .. } => None,
        };
        match &self.kind {
            Kind::Commands(commands) | Kind::Sliced { commands, .. } => {
                commands.iter().filter_map(own).collect()
            }
            Kind::While(own) => {
                let turn = |(_, copies)| steered("count", [&own.body, &own.condition].repeat(copies));
                own.stretches().flat_map(turn).collect()
            }
            Kind::Case { branches, .. } => steered("choose", branches.iter().collect()),
        }
    }
}

/// Makes the lists of one schedule, for one device.
pub(crate) struct Lister<'a, 't, D: Driver> {
    pub driver: &'a D,
    pub translator: &'a mut Translator<'t, D::Routine>,
    pub locations: &'a [Location],
    /// Blocks that may be new in each run. Their tasks stay out of graphs that cannot be updated.
    pub kept: &'a [usize],
}

impl<D: Driver> Lister<'_, '_, D> {
    pub fn list(&mut self, steps: &[Step]) -> Result<List<D>> {
        let mut runs: Vec<Vec<Task<D>>> = Vec::new();
        for step in steps {
            let task = self.task(step)?;
            match runs.last_mut() {
                Some(run) if run[0].time.is_some() == task.time.is_some() => run.push(task),
                _ => runs.push(vec![task]),
            }
        }
        let batch = |tasks: Vec<Task<D>>| {
            let size = |task: &Task<D>| match &task.kind {
                Kind::Commands(commands) => commands.len(),
                _ => LEAST_RECORDED,
            };
            let is_recorded =
                tasks[0].time.is_some() && tasks.iter().map(size).sum::<usize>() >= LEAST_RECORDED;
            let blocks = tasks.iter().flat_map(|task| task.blocks.iter().copied());
            Batch {
                recording: is_recorded.then(|| Recording::new(blocks.collect())),
                tasks,
                launches: Launches::default(),
            }
        };
        Ok(List { batches: runs.into_iter().map(batch).collect() })
    }

    fn task(&mut self, step: &Step) -> Result<Task<D>> {
        let support = self.driver.graph_support();
        let if_steered = |time: Option<usize>| time.filter(|_| support == GraphSupport::ControlFlow);
        let (mut blocks, mut is_exclusive) = (Vec::new(), true);
        let (kind, time) = match step.action {
            Action::While { ref condition, predicate, ref body, trip_count } => {
                let counter = self.translator.enter_loop();
                // With a trip count, the condition need not run.
                let condition = self.list(if trip_count.is_some() { &[] } else { condition })?;
                let body = self.list(body)?;
                self.translator.leave_loop();
                blocks
                    .extend(condition.blocks().chain(body.blocks()).chain([predicate.block, counter.block]));
                let times = [condition.time(), body.time()];
                let each = if_steered(
                    times.into_iter().try_fold(LAUNCH_MICROSECONDS, |sum, time| sum.checked_add(time?)),
                );
                let time = each.zip(trip_count).and_then(|(each, count)| each.checked_mul(count));
                let is_sliced =
                    trip_count.is_none() && each.is_some_and(|each| each < LONGEST_LOOP / FIRST_SLICE_STEPS);
                let (slice, slice_steps) =
                    (is_sliced.then(|| Recording::new(blocks.clone())), FIRST_SLICE_STEPS.into());
                let size = |task: &Task<D>| match &task.kind {
                    Kind::Commands(commands) => commands.len(),
                    _ => COMMANDS_PER_TURN,
                };
                let most = COMMANDS_PER_TURN / body.tasks().map(size).sum::<usize>().max(1);
                let copies = most.min(trip_count.unwrap_or(0) / LEAST_TURNS).max(1);
                let own =
                    Loop { condition, predicate, body, trip_count, copies, counter, slice, slice_steps };
                (Kind::While(Box::new(own)), time.filter(|&time| time <= LONGEST_LOOP))
            }
            Action::Case { selector, ref branches } => {
                let branches = branches.iter().map(|branch| self.list(branch)).collect::<Result<Vec<_>>>()?;
                blocks.extend(branches.iter().flat_map(List::blocks).chain([selector.block]));
                let time = branches
                    .iter()
                    .try_fold(LAUNCH_MICROSECONDS, |most, branch| Some(most.max(branch.time()?)));
                (Kind::Case { selector, branches }, if_steered(time))
            }
            ref action => {
                let commands = self.translator.step(action)?;
                blocks.extend(commands.iter().flat_map(Command::places).map(|place| place.block));
                is_exclusive = blocks.contains(&self.translator.workspace_block);
                let is_recordable = |command: &_| match command {
                    Command::Call { routine, .. } => self.driver.is_recordable(routine),
                    Command::Launch { .. } | Command::Copy { .. } => true,
                };
                let fits = match support {
                    GraphSupport::Absent => false,
                    GraphSupport::Fixed => !blocks.iter().any(|block| self.kept.contains(block)),
                    GraphSupport::Updated | GraphSupport::ControlFlow => true,
                };
                // A loop whose blocks are copied, to spare parameters, writes back more than its dependences cover.
                let is_packed =
                    matches!(action, Action::Native(..) | Action::Parallel { .. }) && commands.len() > 1;
                let time = (fits && !is_packed && commands.iter().all(is_recordable))
                    .then_some(step.work / WORK_PER_MICROSECOND + commands.len() * LAUNCH_MICROSECONDS);
                is_exclusive |= matches!(action, Action::Call { .. });
                match self.translator.take_loop_state() {
                    Some(state) => (Kind::Sliced { commands, state }, None),
                    None => (Kind::Commands(commands), time),
                }
            }
        };
        blocks.sort_unstable();
        blocks.dedup();
        let (origin, after) = (Origin::new(step, self.locations), step.after.clone());
        Ok(Task { origin, after, is_exclusive, kind, time, blocks, launches: Launches::default() })
    }
}
