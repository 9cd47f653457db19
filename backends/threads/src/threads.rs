//! The pool as its callers see it.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex, OnceLock};

use crate::graph::{GraphRun, TaskGraph};
use crate::parts::Parts;
use crate::pool::Pool;
use crate::sync::thread::JoinHandle;
use crate::{Generation, lock, task_log};

/// A work-stealing pool, which any number of callers and the tasks themselves may give work to.
///
/// Tasks run in their caller's floating-point mode, and see its [cancellation](crate::is_cancelled). They may run one
/// after another, so they must not wait for each other. If one panics, those of its call that have not started are
/// dropped, and the panic resumes in the caller.
pub struct Threads {
    count: usize,
    /// Null until the first call that can use them. The child of a `fork` starts its own, and leaks its parent's.
    workers: AtomicPtr<Workers>,
}

struct Workers {
    pool: Arc<Pool>,
    handles: OnceLock<Vec<JoinHandle<()>>>,
    generation: Generation,
}

impl Threads {
    /// The most threads in a pool.
    pub const MOST: usize = 4096;

    /// A pool of `count` threads, the caller included.
    pub const fn new(count: usize) -> Self {
        let count = if count > Self::MOST { Self::MOST } else { count };
        Self { count: if count == 0 { 1 } else { count }, workers: AtomicPtr::new(ptr::null_mut()) }
    }

    /// The processors that this process may use, given its affinity and its container's quota.
    pub fn default_count() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// The number of threads, the caller included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have. Neighbouring numbers go to
    /// one thread, and the same ones at each call, unless another is free sooner.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if let (Ok(count @ 2..), 2..) = (u32::try_from(tasks), self.count) {
            if task_log::is_recording() {
                return task_log::tasks(tasks, task, None);
            } else if self.pool().share(&Parts::new(count, self.count, task)) {
                return;
            }
        }
        (0..tasks).for_each(task);
    }

    /// Calls `task` once with the number of each task of `graph`, after the calls for its predecessors have returned.
    pub fn run_graph(&self, graph: &TaskGraph, task: &(dyn Fn(usize) + Sync)) {
        if let (2.., 2..) = (graph.task_count(), self.count) {
            if task_log::is_recording() {
                return task_log::tasks(graph.task_count(), task, Some(&|| graph.predecessors()));
            } else if self.pool().share(&GraphRun::new(graph, task)) {
                return;
            }
        }
        (0..graph.task_count()).for_each(task);
    }

    /// [`Self::run`], for tasks that may fail. After the first error, no more start.
    pub fn try_run<E: Send + Sync>(
        &self,
        tasks: usize,
        task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        until_failure(task, |task| self.run(tasks, task))
    }

    /// [`Self::run_graph`], for tasks that may fail. After the first error, no more start.
    pub fn try_run_graph<E: Send + Sync>(
        &self,
        graph: &TaskGraph,
        task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        until_failure(task, |task| self.run_graph(graph, task))
    }

    /// Gives each item to one call of `task`.
    pub fn for_each<T: Send>(&self, items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        self.run(items.len(), &|index| {
            let item = lock(&items[index]).take();
            task(item.expect("each task runs once"));
        });
    }

    /// The results of `task` for each number below `tasks`.
    pub fn map<T: Send>(&self, tasks: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let mut results: Vec<Option<T>> = (0..tasks).map(|_| None).collect();
        self.for_each(results.iter_mut().enumerate(), |(number, result)| *result = Some(task(number)));
        results.into_iter().flatten().collect()
    }

    fn pool(&self) -> &Pool {
        loop {
            let known = self.workers.load(Acquire);
            // SAFETY: what is stored there is freed only when `self` is dropped.
            if let Some(workers) = unsafe { known.as_ref() }.filter(|it| !it.generation.is_inherited()) {
                workers.handles.get_or_init(|| workers.pool.start_workers());
                return &workers.pool;
            }
            // A lock here might be inherited in the held state.
            let (pool, generation) = (Arc::new(Pool::new(self.count)), Generation::current());
            let new = Box::into_raw(Box::new(Workers { pool, handles: OnceLock::new(), generation }));
            if self.workers.compare_exchange(known, new, AcqRel, Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

fn until_failure<E: Send + Sync>(
    task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    run: impl FnOnce(&(dyn Fn(usize) + Sync)),
) -> Result<(), E> {
    let failure = OnceLock::new();
    run(&|number| {
        if failure.get().is_none()
            && let Err(error) = task(number)
        {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

impl Drop for Threads {
    fn drop(&mut self) {
        let workers = *self.workers.get_mut();
        // SAFETY: it came from a box, and nothing borrows it any more. Inherited handles name the parent's threads.
        if unsafe { workers.as_ref() }.is_some_and(|workers| !workers.generation.is_inherited()) {
            // SAFETY: as above.
            let Workers { pool, handles, .. } = *unsafe { Box::from_raw(workers) };
            pool.close();
            handles.into_inner().into_iter().flatten().for_each(|handle| _ = handle.join());
        }
    }
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Threads").field("count", &self.count).finish_non_exhaustive()
    }
}
