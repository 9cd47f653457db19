//! Sorts plain unsigned words in place.

use crate::{Result, Threads};

pub(super) trait Word: Copy + Ord + Send + Sync {}
impl Word for u32 {}
impl Word for u64 {}

pub(super) fn sort_words<W: Word>(words: &mut [W], threads: &Threads) -> Result<()> {
    let mut pieces = vec![words];
    while pieces.len() < threads.count() && pieces[0].len() >= 1 << 15 {
        pieces = pieces
            .into_iter()
            .flat_map(|piece| {
                let (low, _, high) = piece.select_nth_unstable(piece.len() / 2);
                [low, high]
            })
            .collect();
    }
    threads.for_each(pieces, <[W]>::sort_unstable);
    Ok(())
}
