//! Sharing work among the caller's threads. Work is cut by its shape alone, or where the cut changes no
//! result, so results do not depend on the number of threads.

use std::sync::{LazyLock, OnceLock};

use faer::MatMut;
use ferrule_threads::Threads;

use crate::error::Result;

/// The least number of multiplications that is worth a task of its own.
pub(crate) const TASK_WORK: f64 = 1e5;

/// For work that stays on its thread.
pub(crate) static ALONE: LazyLock<Threads> = LazyLock::new(|| Threads::new(1));

/// How many of `count` independent items, of `work` multiplications each, make a task.
pub(crate) fn items_per_task(threads: &Threads, count: usize, work: f64) -> usize {
    // More tasks than threads even out a thread that starts late.
    let most = if threads.count() == 1 { 1 } else { 4 * threads.count() };
    count.div_ceil(((count as f64 * work / TASK_WORK) as usize).clamp(1, most)).max(1)
}

/// Gives each item to one call of `task`. Returns the first error, after which no more calls start.
pub(crate) fn try_for_each<T: Send, E: Send + Sync>(
    threads: &Threads,
    items: impl Iterator<Item = T>,
    task: &(dyn Fn(T) -> Result<(), E> + Sync),
) -> Result<(), E> {
    let mut items = items.peekable();
    let Some(first) = items.next() else { return Ok(()) };
    if items.peek().is_none() {
        return task(first);
    }
    let failure = OnceLock::new();
    threads.for_each([first].into_iter().chain(items), |item| {
        if failure.get().is_none()
            && let Err(error) = task(item)
        {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Calls `task` on strips of columns, with each strip's first column. An element takes `depth`
/// multiplications of a matrix product.
pub(crate) fn for_strips<T: Send + Sync>(
    threads: &Threads,
    matrix: MatMut<'_, T>,
    depth: usize,
    task: &(dyn Fn(usize, MatMut<'_, T>) -> Result<()> + Sync),
) -> Result<()> {
    let (rows, columns) = matrix.shape();
    // Each strip reads the whole of the other operand, so strips widen with the matrix.
    let least_width = (8.0 * (columns as f64).sqrt()).max(20.0 * TASK_WORK / (rows as f64 * depth as f64));
    let count = 1 << ((columns as f64 / least_width) as usize).max(1).ilog2();
    let strips = strips(matrix, columns.div_ceil(count).next_multiple_of(16));
    try_for_each(threads, strips, &|(first, strip)| task(first, strip))
}

/// Cuts a matrix into strips of `width` columns, and gives the first column of each.
pub(crate) fn strips<T>(matrix: MatMut<'_, T>, width: usize) -> impl Iterator<Item = (usize, MatMut<'_, T>)> {
    let (columns, mut rest) = (matrix.ncols(), Some(matrix));
    (0..columns).step_by(width.max(1)).filter_map(move |first| {
        let (strip, later) = rest.take()?.split_at_col_mut(width.min(columns - first));
        rest = Some(later);
        Some((first, strip))
    })
}
