//! Sorting rows of unsigned keys.
//!
//! An argsort packs 32 bits of key above each index and sorts those words, which are all different, so any
//! method gives the stable order. Runs that tie are then sorted by the next 32 bits, and so on.

mod long;
mod words;

use ferrule_memory::Scratch;
use ferrule_threads::{Team, check_cancelled};

use crate::contraction::share;
use crate::{Error, Result};
use words::sort_words;

/// The least number of keys that is worth a task of its own.
const TASK_KEYS: usize = 8 << 10;
/// So many short rows take a few milliseconds at most, and the shortest are not slowed by asking about cancellation.
const ROWS_PER_CHECK: usize = 64;
/// Up to these limits, a pass over a row for each kept key costs less than mispredicted branches do.
const FEW_KEPT: usize = 8;
const FEW_COMPARISONS: usize = 1024;

/// Rows of keys, one after another.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Keys<'a> {
    U32(&'a [u32]),
    U64(&'a [u64]),
}

/// For each of `rows` rows of `length` keys, writes the first `keep` indices of the stable ascending order.
///
/// Several arrays of keys compare lexicographically. `indices` has `rows * keep` elements.
pub fn argsort(
    keys: &[Keys<'_>],
    rows: usize,
    length: usize,
    keep: usize,
    indices: &mut [i32],
    team: Team<'_>,
) -> Result<()> {
    let count = |keys: &Keys| match keys {
        Keys::U32(keys) => keys.len(),
        Keys::U64(keys) => keys.len(),
    };
    if keys.is_empty()
        || keys.iter().any(|keys| Some(count(keys)) != rows.checked_mul(length))
        || keep > length
        || indices.len() != rows * keep
    {
        let counts: Vec<_> = keys.iter().map(count).collect();
        return Err(Error::Invalid(format!(
            "cannot order {keep} of {length} in {rows} rows, from {counts:?} keys into {} indices",
            indices.len()
        )));
    }
    if length > 1 << 31 {
        return Err(Error::Invalid(format!("a row of {length} keys is too long to sort; the limit is 2^31")));
    }
    if indices.is_empty() {
        return Ok(());
    }
    let tasks = task_count(rows, length, team);
    let (row_team, mut rest) = (team.each(tasks), indices);
    let shares = (0..tasks).map(|task| {
        let rows = share(rows, 1, task, tasks);
        (rows.start, rest.split_off_mut(..rows.len() * keep).expect("the shares cover the rows"))
    });
    team.try_for_each(shares, &|(first_row, indices)| {
        let mut scratch = Scratch::new(row_bytes(length))?;
        let (words, spare) = scratch.elements(2 * length).split_at_mut(length);
        for (row, indices) in (first_row..).zip(indices.chunks_exact_mut(keep)) {
            if (row + 1).is_multiple_of(ROWS_PER_CHECK) || length > TASK_KEYS {
                check_cancelled()?;
            }
            let digits = Digits { keys, start: row * length, low_half: false };
            if let [Keys::U32(keys)] = keys
                && keep <= FEW_KEPT
                && keep * length <= FEW_COMPARISONS
            {
                least_by_passes(&keys[row * length..][..length], indices);
            } else if let Some(sorter) = long::Sorter::new(length, row_team) {
                sorter.argsort(digits, words, spare, indices)?;
            } else {
                let count = digits.gather_candidates(0, words, keep);
                digits.order(&mut words[..count], spare, keep);
                write_indices(words, indices);
            }
        }
        Ok(())
    })
}

/// The most working space that [`argsort`] holds at once.
pub fn argsort_workspace_bytes(rows: usize, length: usize, keep: usize, team: Team<'_>) -> usize {
    let tasks = if rows.min(keep) == 0 { 0 } else { task_count(rows, length, team) };
    row_bytes(length).saturating_mul(tasks.min(team.size()))
}

/// A task has a word for each key of a row, and a spare one for each that it sorts. Ties can make that all.
fn row_bytes(length: usize) -> usize {
    length.saturating_mul(2 * size_of::<u64>())
}

/// Each task has whole rows.
fn task_count(rows: usize, length: usize, team: Team) -> usize {
    team.task_count((rows.saturating_mul(length) / TASK_KEYS).min(rows))
}

fn write_indices(words: &[u64], indices: &mut [i32]) {
    indices.iter_mut().zip(words).for_each(|(index, &word)| *index = word as i32);
}

/// The 32-bit digits of one row's keys, from some digit on.
#[derive(Clone, Copy)]
struct Digits<'a> {
    keys: &'a [Keys<'a>],
    start: usize,
    low_half: bool,
}

fn word(digit: u32, index: usize) -> u64 {
    u64::from(digit) << 32 | index as u64
}

impl Digits<'_> {
    fn rest(self) -> Option<Self> {
        match self.keys {
            [Keys::U64(_), ..] if !self.low_half => Some(Self { low_half: true, ..self }),
            [_, keys @ ..] if !keys.is_empty() => Some(Self { keys, low_half: false, ..self }),
            _ => None,
        }
    }

    /// Puts the first digit above the index that each word holds.
    fn load(self, words: &mut [u64]) {
        for slot in words {
            let index = *slot as u32 as usize;
            let digit = match self.keys[0] {
                Keys::U32(keys) => keys[self.start + index],
                Keys::U64(keys) => (keys[self.start + index] >> if self.low_half { 0 } else { 32 }) as u32,
            };
            *slot = word(digit, index);
        }
    }

    /// Of the keys from index `first` on, one for each word, writes words for at least those that can be among the
    /// first `keep`. Returns how many.
    fn gather_candidates(self, first: usize, words: &mut [u64], keep: usize) -> usize {
        let (start, ties_matter) = (self.start + first, self.keys.len() > 1);
        let range = start..start + words.len();
        match self.keys[0] {
            Keys::U32(keys) => candidates(&keys[range], first, |key| key, words, keep, ties_matter),
            Keys::U64(keys) => candidates(&keys[range], first, |key| (key >> 32) as u32, words, keep, true),
        }
    }

    /// Puts the first `keep` of `words`, which hold the first digit, in their final order. `spare` is no shorter.
    fn order(self, words: &mut [u64], spare: &mut [u64], keep: usize) {
        let count =
            if keep < words.len() / 2 { select(words, keep, self.rest().is_some()) } else { words.len() };
        sort_words(&mut words[..count], spare);
        let Some(rest) = self.rest() else { return };
        let mut left = keep;
        for run in words[..count].chunk_by_mut(|first, second| first >> 32 == second >> 32) {
            if left == 0 {
                break;
            }
            let keep = left.min(run.len());
            if run.len() > 1 {
                rest.load(run);
                rest.order(run, spare, keep);
            }
            left -= keep;
        }
    }
}

/// Finds each index by a pass without branches.
fn least_by_passes(keys: &[u32], indices: &mut [i32]) {
    let mut floor = 0;
    for slot in indices {
        // The words below the floor, which are taken, wrap around to the largest.
        let above = keys.iter().enumerate().map(|(index, &key)| word(key, index).wrapping_sub(floor));
        let least = floor + above.fold(u64::MAX, u64::min);
        (*slot, floor) = (least as i32, least + 1);
    }
}

/// Moves the `keep` least words to the front, and after them, if asked, those whose digit ties with the last.
/// Returns how many that makes.
fn select(words: &mut [u64], keep: usize, with_ties: bool) -> usize {
    let last = *words.select_nth_unstable(keep - 1).1;
    let mut count = keep;
    if with_ties {
        for index in keep..words.len() {
            if words[index] >> 32 == last >> 32 {
                words.swap(index, count);
                count += 1;
            }
        }
    }
    count
}

fn candidates<K: Copy>(
    keys: &[K],
    first: usize,
    digit: impl Fn(K) -> u32,
    words: &mut [u64],
    keep: usize,
    with_ties: bool,
) -> usize {
    const GROUP: usize = 16;
    if keep > keys.len() / 16 {
        words
            .iter_mut()
            .zip(keys)
            .enumerate()
            .for_each(|(index, (slot, &key))| *slot = word(digit(key), first + index));
        return keys.len();
    }
    // Nearly all keys lose against the best so far, and a whole group of them is dismissed by one test.
    let (mut count, mut limit, mut bound) = (0, 2 * keep + GROUP, u32::MAX);
    for (group, keys) in keys.chunks(GROUP).enumerate() {
        if keys.iter().fold(false, |any, &key| any | (digit(key) <= bound)) {
            for (index, &key) in (first + group * GROUP..).zip(keys) {
                words[count] = word(digit(key), index);
                count += usize::from(digit(key) <= bound);
            }
            if count >= limit {
                count = select(&mut words[..count], keep, with_ties);
                // A later key that only ties loses by its index, unless further digits decide.
                bound = ((words[keep - 1] >> 32) as u32).saturating_sub(u32::from(!with_ties));
                limit = 2 * count + GROUP;
            }
        }
    }
    count
}
