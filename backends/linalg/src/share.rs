//! Sharing work among the caller's threads. Work is cut by its shape alone, or where the cut changes no
//! result, so results do not depend on the number of threads.

use faer::MatMut;
use ferrule_threads::Team;

use crate::error::Result;

/// The least number of multiplications that is worth a task of its own.
pub(crate) const TASK_WORK: f64 = 1e5;
/// The same for a matrix product, which has operands to pack first.
pub(crate) const PRODUCT_TASK_WORK: f64 = 20.0 * TASK_WORK;
/// The least number of elements that is worth a task of a single pass. Fewer are likely to be in the caller's cache.
const TASK_ELEMENTS: usize = 64 << 10;
/// A task of a single pass has about this many at most, so that a run can be cancelled.
const MOST_TASK_ELEMENTS: usize = 16 << 20;

/// How many of `count` independent items, of `work` multiplications each, make a task.
pub(crate) fn items_per_task(team: Team, count: usize, work: f64) -> usize {
    count.div_ceil(team.task_count((count as f64 * work / TASK_WORK) as usize)).max(1)
}

/// How many of `count` lines, of `length` elements each, make a task of a pass that reads them once.
#[inline]
pub(crate) fn lines_per_task(team: Team, count: usize, length: usize) -> usize {
    let elements = count * length;
    if elements < 2 * TASK_ELEMENTS {
        return count.max(1);
    }
    count.div_ceil(team.task_count(elements / TASK_ELEMENTS).max(elements / MOST_TASK_ELEMENTS))
}

/// Calls `task` on pieces of a slice, with each piece's first index, for a pass that reads them once.
#[inline]
pub(crate) fn for_pieces<T: Send>(
    team: Team,
    items: &mut [T],
    task: impl Fn(usize, &mut [T]) + Sync,
) -> Result<()> {
    let each = lines_per_task(team, items.len(), 1);
    if each >= items.len() {
        task(0, items);
        return Ok(());
    }
    team.try_for_each(items.chunks_mut(each).enumerate(), &|(number, piece)| {
        task(number * each, piece);
        Ok(())
    })
}

/// Calls `task` on strips of columns, with each strip's team. An element takes `depth` multiplications of a matrix
/// product.
pub(crate) fn for_strips<T: Send + Sync>(
    team: Team,
    matrix: MatMut<'_, T>,
    depth: usize,
    task: &(dyn Fn(MatMut<'_, T>, Team) -> Result<()> + Sync),
) -> Result<()> {
    let (rows, columns) = matrix.shape();
    // Each strip reads the whole of the other operand, so strips widen with the matrix.
    let least_width = (2.5 * (columns as f64).sqrt()).max(PRODUCT_TASK_WORK / (rows as f64 * depth as f64));
    let count = 1 << ((columns as f64 / least_width) as usize).max(1).ilog2();
    if count == 1 {
        return task(matrix, team);
    }
    let (width, each) = (columns.div_ceil(count).next_multiple_of(16), team.each(count));
    team.try_for_each(strips(matrix, width), &|(_, strip)| task(strip, each))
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
