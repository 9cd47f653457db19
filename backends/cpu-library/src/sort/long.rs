//! Sorts one long row in tasks, which threads share and between which a run can be cancelled.
//!
//! It is a radix sort from the most significant end. A pass deals the words into buckets by the highest eight bits in
//! which they differ. The buckets are then independent: a short one is one task, and a long one is dealt again.

use std::slice::IterMut;

use ferrule_threads::Team;

use super::words::{BUCKETS, bucket, count_buckets, differences};
use super::{Digits, write_indices};
use crate::Result;

/// The buckets of a shorter row would be too short for their own radix passes.
const LEAST_SHARED_KEYS: usize = 64 << 10;
/// The least number of words that is worth a task of its own in a pass.
const TASK_WORDS: usize = 16 << 10;
/// A task sorts at most this many words, which takes some tens of milliseconds.
const MOST_SORTED_WORDS: usize = 1 << 20;
/// A task makes one pass over at most this many, which takes about as long.
const MOST_PASSED_WORDS: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) struct Sorter<'a> {
    team: Team<'a>,
    /// The longest bucket that one task sorts.
    short_length: usize,
}

impl<'a> Sorter<'a> {
    /// `None` if a row of this length is best sorted in one go.
    #[inline]
    pub fn new(length: usize, team: Team<'a>) -> Option<Self> {
        let is_long = length > MOST_SORTED_WORDS || (length >= LEAST_SHARED_KEYS && team.size() > 1);
        // A bucket may take half of a thread's time, so that the others can even it out.
        let short_length = || (length / (2 * team.size())).clamp(2 * TASK_WORDS, MOST_SORTED_WORDS);
        is_long.then(|| Self { team, short_length: short_length() })
    }

    /// `words` and `spare` are as long as the row.
    pub fn argsort(
        self,
        digits: Digits,
        words: &mut [u64],
        spare: &mut [u64],
        indices: &mut [i32],
    ) -> Result<()> {
        let (piece, keep) = (self.piece_length(words.len()), indices.len());
        let mut counts = vec![0; words.len().div_ceil(piece)];
        self.each(words.chunks_mut(piece).zip(&mut counts).enumerate(), |(number, (words, count))| {
            *count = digits.gather_candidates(number * piece, words, keep);
        })?;
        let total = counts.iter().sum();
        if total == words.len() {
            return self.order(digits, words, spare, indices);
        }
        let mut rest = &mut *spare;
        let moves =
            words.chunks(piece).zip(counts).map(|(words, count)| (&words[..count], take(&mut rest, count)));
        self.each(moves, |(from, to)| to.copy_from_slice(from))?;
        self.order(digits, &mut spare[..total], &mut words[..total], indices)
    }

    /// One piece for each thread, since each piece of a pass costs the caller a step for every bucket.
    fn piece_length(self, length: usize) -> usize {
        length.div_ceil((length / TASK_WORDS).clamp(1, self.team.size())).min(MOST_PASSED_WORDS)
    }

    fn each<T: Send>(self, items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) -> Result<()> {
        self.team.try_for_each(items, &|item| {
            task(item);
            Ok(())
        })
    }

    /// Fills `indices` from the least of `words`, which hold the first digit. `spare` is as long as they are.
    fn order(self, digits: Digits, words: &mut [u64], spare: &mut [u64], indices: &mut [i32]) -> Result<()> {
        if words.len() <= self.short_length {
            digits.order(words, spare, indices.len());
            write_indices(words, indices);
            return Ok(());
        }
        let piece = self.piece_length(words.len());
        let (differences, is_sorted) = self.survey(words, piece)?;
        let least_shift = match digits.rest() {
            None if is_sorted => {
                let pieces = words.chunks(piece).zip(indices.chunks_mut(piece));
                return self.each(pieces, |(words, indices)| write_indices(words, indices));
            }
            Some(rest) if differences >> 32 == 0 => {
                self.each(words.chunks_mut(piece), |words| rest.load(words))?;
                return self.order(rest, words, spare, indices);
            }
            None if differences >> 32 == 0 => 0,
            // Words that tie in this digit must stay together.
            _ => 32,
        };
        let sizes = self.deal(words, spare, differences.ilog2().saturating_sub(7).max(least_shift), piece)?;
        let (mut words, mut spare, mut indices) = (spare, words, indices);
        let buckets = sizes.into_iter().filter_map(|size| {
            let keep = size.min(indices.len());
            (keep > 0).then(|| (take(&mut words, size), take(&mut spare, size), take(&mut indices, keep)))
        });
        self.team.try_for_each(buckets, &|(words, spare, indices)| self.order(digits, words, spare, indices))
    }

    /// The bits in which the words differ, and whether they ascend.
    fn survey(self, words: &[u64], piece: usize) -> Result<(u64, bool)> {
        let mut findings = vec![(0, false); words.len().div_ceil(piece)];
        self.each(findings.iter_mut().enumerate(), |(number, finding)| {
            // Pieces overlap by one word, so that every pair of neighbours is compared.
            let own = &words[(number * piece).saturating_sub(1)..words.len().min((number + 1) * piece)];
            *finding = (differences(own, words[0]), own.is_sorted());
        })?;
        Ok(findings.into_iter().fold((0, true), |all, own| (all.0 | own.0, all.1 && own.1)))
    }

    /// A stable pass by the eight bits from `shift` on. Returns the sizes of the buckets.
    fn deal(self, from: &[u64], mut to: &mut [u64], shift: u32, piece: usize) -> Result<Vec<usize>> {
        let pieces = from.chunks(piece);
        let mut counts = vec![[0; BUCKETS]; pieces.len()];
        self.each(pieces.clone().zip(&mut counts), |(words, counts)| *counts = count_buckets(words, shift))?;
        let mut places: Vec<[IterMut<u64>; BUCKETS]> =
            counts.iter().map(|_| std::array::from_fn(|_| [].iter_mut())).collect();
        let mut sizes = vec![0; BUCKETS];
        for (bucket, size) in sizes.iter_mut().enumerate() {
            for (places, counts) in places.iter_mut().zip(&counts) {
                places[bucket] = take(&mut to, counts[bucket] as usize).iter_mut();
                *size += counts[bucket] as usize;
            }
        }
        self.each(pieces.zip(&mut places), |(words, places)| {
            // On the task's own stack, the places share no cache line with another's.
            let mut places = std::mem::replace(places, std::array::from_fn(|_| [].iter_mut()));
            for &word in words {
                *places[bucket(word, shift)].next().expect("each word was counted") = word;
            }
        })?;
        Ok(sizes)
    }
}

fn take<'a, T>(items: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    items.split_off_mut(..count).expect("the counts add up")
}
