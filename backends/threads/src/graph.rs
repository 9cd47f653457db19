//! Tasks that wait for each other: the steps of a schedule.
//!
//! The thread that ends a task goes on with one that this has made ready, whose inputs are in its cache. It offers the
//! rest to others, but for those that are over sooner than they could be handed on.

use std::sync::atomic::Ordering::{AcqRel, SeqCst};

use smallvec::SmallVec;

use crate::job::Work;
use crate::pool::Position;
use crate::sync::{ArrayQueue, AtomicUsize};

/// Tasks, numbered in an order in which they may run one by one, and which of them wait for which.
#[derive(Clone, Debug, Default)]
pub struct TaskGraph {
    tasks: Vec<Task>,
    roots: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Task {
    predecessor_count: usize,
    successors: SmallVec<[u32; 4]>,
    is_brief: bool,
}

impl TaskGraph {
    /// Adds a task that waits for some earlier ones. A brief one is not worth waking a thread for.
    pub fn push(&mut self, predecessors: impl IntoIterator<Item = usize>, is_brief: bool) {
        let (number, mut predecessor_count) = (self.tasks.len() as u32, 0);
        for predecessor in predecessors {
            let successors = &mut self.tasks[predecessor].successors;
            if successors.last() != Some(&number) {
                successors.push(number);
                predecessor_count += 1;
            }
        }
        self.roots.extend((predecessor_count == 0).then_some(number));
        self.tasks.push(Task { predecessor_count, successors: SmallVec::new(), is_brief });
    }

    pub(crate) fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.tasks.len()];
        for (number, task) in self.tasks.iter().enumerate() {
            task.successors.iter().for_each(|&successor| predecessors[successor as usize].push(number));
        }
        predecessors
    }
}

/// One run of a [`TaskGraph`].
pub(crate) struct GraphRun<'a> {
    graph: &'a TaskGraph,
    task: &'a (dyn Fn(usize) + Sync),
    /// For each task, how many of its predecessors are not over.
    waits: Box<[AtomicUsize]>,
    /// The tasks that are ready and on offer; at first one past the last, which stands for the start.
    ready: ArrayQueue<u32>,
    /// How many of the tasks that have no successor are not over.
    open_ends: AtomicUsize,
}

impl<'a> GraphRun<'a> {
    pub fn new(graph: &'a TaskGraph, task: &'a (dyn Fn(usize) + Sync)) -> Self {
        let waits = graph.tasks.iter().map(|task| AtomicUsize::new(task.predecessor_count)).collect();
        let ends = graph.tasks.iter().filter(|task| task.successors.is_empty()).count();
        let ready = ArrayQueue::new(graph.tasks.iter().filter(|task| !task.is_brief).count() + 1);
        _ = ready.push(graph.tasks.len() as u32);
        Self { graph, task, waits, ready, open_ends: AtomicUsize::new(ends) }
    }
}

impl Work for GraphRun<'_> {
    fn run(&self, position: &Position<'_>, _share: usize) {
        let (mut brief, mut kept) = (SmallVec::<[u32; 16]>::new(), None);
        while let Some(number) = brief.pop().or_else(|| kept.take()).or_else(|| self.ready.pop()) {
            let mut is_aided = true;
            let mut release = |next: u32| match self.graph.tasks[next as usize].is_brief {
                true => brief.push(next),
                false if kept.is_none() => kept = Some(next),
                false => {
                    _ = self.ready.push(next);
                    is_aided = is_aided && position.invite(0);
                }
            };
            let Some(task) = self.graph.tasks.get(number as usize) else {
                self.graph.roots.iter().copied().for_each(release);
                continue;
            };
            position.job.guard(|| (self.task)(number as usize));
            let is_last = |&next: &u32| self.waits[next as usize].fetch_sub(1, AcqRel) == 1;
            task.successors.iter().copied().filter(is_last).for_each(&mut release);
            if task.successors.is_empty() {
                self.open_ends.fetch_sub(1, SeqCst);
            }
        }
    }

    fn is_available(&self) -> bool {
        !self.ready.is_empty()
    }

    fn is_spent(&self) -> bool {
        self.open_ends.load(SeqCst) == 0
    }
}
