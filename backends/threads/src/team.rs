//! Sharing one piece of work that is nested in others, and that may fail or be cancelled.

use std::sync::OnceLock;

use num_integer::gcd;

use crate::{Threads, is_cancelled};

/// More tasks than threads even out a thread that starts late or is interrupted.
const TASKS_PER_THREAD: usize = 4;

/// The error of work that gave up because of [`is_cancelled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

/// [`is_cancelled`], for `?`.
#[inline]
pub fn check_cancelled() -> Result<(), Cancelled> {
    if is_cancelled() { Err(Cancelled) } else { Ok(()) }
}

/// A pool, and the number of its threads that some work should be cut for.
///
/// Finer cuts cost packing and hand-overs, which are wasted when the work's siblings keep the other threads busy. No
/// thread is set aside: any may take a task.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    /// `None` for a team of one.
    threads: Option<&'a Threads>,
    size: usize,
}

impl<'a> Team<'a> {
    /// The calling thread alone.
    pub const ALONE: Self = Self { threads: None, size: 1 };

    /// The whole pool.
    #[inline]
    pub fn new(threads: &'a Threads) -> Self {
        Self { threads: Some(threads).filter(|threads| threads.count() > 1), size: threads.count() }
    }

    /// The number of threads to cut the work for.
    #[inline]
    pub fn size(self) -> usize {
        self.size
    }

    /// The team of each of `count` equal tasks: the smallest that leaves no thread idle for long.
    pub fn each(self, count: usize) -> Self {
        let evenly = self.size / gcd(self.size, count);
        let size = evenly.min((TASKS_PER_THREAD * self.size).div_ceil(count.max(1)));
        Self { threads: self.threads.filter(|_| size > 1), size }
    }

    /// The number of tasks for work that is worth at most `most`, and whose cuts cost nothing.
    #[inline]
    pub fn task_count(self, most: usize) -> usize {
        if self.size == 1 { 1 } else { most.clamp(1, TASKS_PER_THREAD * self.size) }
    }

    /// Calls `task` with each number below `tasks`. After an error, or once the run is cancelled, no more start.
    pub fn try_run<E: From<Cancelled> + Send + Sync>(
        self,
        tasks: usize,
        task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let task = |number| {
            check_cancelled()?;
            task(number)
        };
        match self.threads {
            Some(threads) if tasks > 1 => threads.try_run(tasks, &task),
            _ => (0..tasks).try_for_each(task),
        }
    }

    /// The same, with one call for each item.
    pub fn try_for_each<T: Send, E: From<Cancelled> + Send + Sync>(
        self,
        mut items: impl Iterator<Item = T>,
        task: &(dyn Fn(T) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let task = |item| {
            check_cancelled()?;
            task(item)
        };
        let Some(threads) = self.threads else { return items.try_for_each(task) };
        let Some(first) = items.next() else { return Ok(()) };
        let Some(second) = items.next() else { return task(first) };
        let failure = OnceLock::new();
        threads.for_each([first, second].into_iter().chain(items), |item| {
            if failure.get().is_none()
                && let Err(error) = task(item)
            {
                _ = failure.set(error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
