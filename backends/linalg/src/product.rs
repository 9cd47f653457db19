//! `faer`'s matrix products, and the memory that `faer` needs for them and for its decompositions.

use std::cell::Cell;
use std::path::Path;
use std::sync::LazyLock;

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::matmul::{matmul, matmul_with_conj};
use faer::reborrow::ReborrowMut;
use faer::{Accum, Conj, MatMut, MatRef, Par};
use ferrule_memory::{Block, OutOfMemory, Reservation};
use ferrule_threads::{Team, check_cancelled};

use crate::error::Result;
use crate::matrix::Matrix;
use crate::scalar::Scalar;
use crate::share::{PRODUCT_TASK_WORK, strips};

/// Up to this many multiplications, `faer` packs no operand.
const LARGEST_UNPACKED: usize = 16 * 16 * 16;
/// `faer` adds blocks of 512 terms one after another. Longer sums than this are halved, to keep their error small.
pub(crate) const LONGEST_SUM: usize = 1 << 15;
/// A tile packs its operands anew, which costs little at this side and a few per cent at half of it.
const LEAST_TILE_SIDE: usize = 256;

/// A matrix, and whether it is conjugated.
type Operand<'a, T> = (MatRef<'a, T>, bool);

/// [`multiply`] in tiles of the target. `faer` rounds by the shapes that it is given, so only they choose the tiles.
pub(crate) fn multiply_in_tiles<T: Scalar>(
    target: MatMut<'_, T>,
    accumulate: Accum,
    factor: f64,
    lhs: Operand<'_, T>,
    rhs: Operand<'_, T>,
    team: Team,
) -> Result<()> {
    let (mut height, mut width) = target.shape();
    // A thin target is cut more finely, since its tiles share only a small operand.
    let least_side = (2 * height.min(width)).clamp(LEAST_TILE_SIDE / 2, LEAST_TILE_SIDE);
    while height.max(width) >= 2 * least_side
        && (height * width) as f64 * lhs.0.ncols() as f64 >= 2.0 * PRODUCT_TASK_WORK
    {
        let longer = if height >= width { &mut height } else { &mut width };
        *longer = longer.div_ceil(2).next_multiple_of(16);
    }
    if (height, width) == target.shape() {
        return multiply(target, accumulate, factor, lhs, rhs, team);
    }
    let tiles = strips(target, width).flat_map(|(column, strip)| {
        strips(strip.transpose_mut(), height).map(move |(row, tile)| (row, column, tile.transpose_mut()))
    });
    team.try_for_each(tiles, &|(row, column, tile)| {
        let (rows, columns) = (lhs.0.subrows(row, tile.nrows()), rhs.0.subcols(column, tile.ncols()));
        multiply(tile, accumulate, factor, (rows, lhs.1), (columns, rhs.1), team)
    })
}

/// `target = factor * lhs * rhs`, or `+=`, with each operand conjugated if its flag is set. Only the halves of a long
/// sum are shared.
pub(crate) fn multiply<T: Scalar>(
    mut target: MatMut<'_, T>,
    accumulate: Accum,
    factor: f64,
    (lhs, conjugate_lhs): Operand<'_, T>,
    (rhs, conjugate_rhs): Operand<'_, T>,
    team: Team,
) -> Result<()> {
    let ((rows, columns), depth) = (target.shape(), lhs.ncols());
    if depth > LONGEST_SUM {
        let ((left, right), (top, bottom)) = (lhs.split_at_col(depth / 2), rhs.split_at_row(depth / 2));
        let mut rest = Matrix::zeros(rows, columns)?;
        let halves =
            [(target.rb_mut(), accumulate, left, top), (rest.view_mut(), Accum::Replace, right, bottom)];
        team.try_for_each(halves.into_iter(), &|(target, accumulate, lhs, rhs)| {
            multiply(target, accumulate, factor, (lhs, conjugate_lhs), (rhs, conjugate_rhs), team)
        })?;
        for (index, column) in target.col_iter_mut().enumerate() {
            column.iter_mut().zip(rest.column(index)).for_each(|(sum, &term)| *sum += term);
        }
        return Ok(());
    }
    if (rows * columns).saturating_mul(depth) > LARGEST_UNPACKED {
        check_cancelled()?;
        prepare_thread()?;
    }
    let conjugation = |conjugate| if conjugate { Conj::Yes } else { Conj::No };
    let (conjugate_lhs, conjugate_rhs) = (conjugation(conjugate_lhs), conjugation(conjugate_rhs));
    matmul_with_conj(target, accumulate, lhs, conjugate_lhs, rhs, conjugate_rhs, T::of(factor), Par::Seq);
    Ok(())
}

/// Calls a routine of `faer`'s with the working space that it `needs`.
#[allow(unsafe_code)]
pub(crate) fn with_stack<T>(
    needs: StackReq,
    routine: impl FnOnce(&mut MemStack) -> T,
) -> Result<T, OutOfMemory> {
    prepare_thread()?;
    // SAFETY: `faer` keeps only numbers and indices there, which have no padding.
    unsafe { Block::lend(needs.unaligned_bytes_required(), |bytes| routine(MemStack::new(bytes))) }
}

/// A thread's first large product makes `faer` allocate a packing buffer, which aborts if there is no room. This
/// makes that product while the room is reserved.
pub(crate) fn prepare_thread() -> Result<(), OutOfMemory> {
    const SIDE: usize = 17;
    const { assert!(SIDE * SIDE * SIDE > LARGEST_UNPACKED) };
    thread_local! {
        static IS_PREPARED: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_PREPARED.get() {
        let _room = Reservation::new(packing_bytes())?;
        let (zeros, mut product) = ([0f32; SIDE * SIDE], [0f32; SIDE * SIDE]);
        let zeros = MatRef::from_column_major_slice(&zeros, SIDE, SIDE);
        let product = MatMut::from_column_major_slice_mut(&mut product, SIDE, SIDE);
        matmul(product, Accum::Replace, zeros, zeros, 1.0, Par::Seq);
        IS_PREPARED.set(true);
    }
    Ok(())
}

/// The address space of that buffer.
pub(crate) fn packing_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| 2 * last_level_cache_bytes().max(16 << 20));
    *BYTES
}

/// All the machine's third-level caches, from the files that `faer` sizes its buffer by.
fn last_level_cache_bytes() -> usize {
    let share = |processor: &Path| {
        let read = |name| std::fs::read_to_string(processor.join("cache/index3").join(name)).ok();
        let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        let mask = read("shared_cpu_map")?;
        let sharers: u32 = mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
        (kibibytes << 10).checked_div(sharers as usize)
    };
    let processors = std::fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    processors.filter_map(|processor| share(&processor.path())).sum()
}
