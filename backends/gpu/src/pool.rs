//! The books of a device's memory: what is in use, and what is kept for the next allocation of its size.
//!
//! Whoever gets a block next queues its work after that of the last owner, and need not wait. Only giving memory
//! back to the driver must.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ferrule_pjrt::MemoryStats;
use rustc_hash::FxHashMap;

/// Sizes are multiples of this, which keeps the word around any byte inside its block.
const SMALLEST: usize = 256;
/// Large sizes are multiples of a GPU's page.
const PAGE: usize = 2 << 20;
/// Blocks up to this size are cut from slabs, so that a loop which keeps its small results rarely asks the driver.
const LARGEST_CUT: usize = 128 << 10;
const MOST_CUTS: usize = 1024;
/// The driver can take longer than a step to allocate, so larger blocks get slabs too once many are in use.
const LARGEST_SLAB: usize = 64 << 20;
/// One block in use holds its whole slab, so those of a size take only one part in so many of the memory.
const SLAB_SHARE: usize = 64;

/// An allocation of the driver's, or a part of one.
pub(crate) struct Allocation<Memory> {
    pub memory: Arc<Memory>,
    pub start: usize,
    /// No other block of this pool has had it, even at the same address.
    pub id: usize,
    pub byte_size: usize,
}

struct Spare<Memory, Use> {
    block: Allocation<Memory>,
    last_use: Use,
    since: Instant,
}

pub(crate) struct Pool<Memory, Use> {
    /// By size and id.
    spares: BTreeMap<(usize, usize), Spare<Memory, Use>>,
    spare_bytes: usize,
    /// How many blocks of each size are in use.
    lent_counts: FxHashMap<usize, usize>,
    next_id: usize,
    statistics: MemoryStats,
}

/// The size of the block for a request: at most an eighth more, so that similar requests share blocks.
pub(crate) fn size_class(byte_size: usize) -> Option<usize> {
    let byte_size = byte_size.max(SMALLEST);
    byte_size.checked_next_multiple_of((1 << (byte_size.ilog2() - 3)).clamp(SMALLEST, PAGE))
}

impl<Memory, Use: Default> Pool<Memory, Use> {
    pub fn new(memory_bytes: usize) -> Self {
        let statistics = MemoryStats { bytes_limit: Some(memory_bytes), ..MemoryStats::default() };
        let (spares, lent_counts) = Default::default();
        let mut pool = Self { spares, spare_bytes: 0, lent_counts, next_id: 0, statistics };
        pool.reset_peaks();
        pool
    }

    /// A spare block of a size. It is the oldest, so that a loop soon repeats its addresses and its graph needs
    /// few updates. One that is not preferred serves only if there are several.
    pub fn reuse(
        &mut self,
        byte_size: usize,
        is_preferred: impl Fn(&Use) -> bool,
    ) -> Option<(Allocation<Memory>, Use)> {
        let spares = || self.spares.range((byte_size, 0)..=(byte_size, usize::MAX));
        let preferred = spares().find(|(_, spare)| is_preferred(&spare.last_use));
        let key = *preferred.or_else(|| spares().nth(1).and(spares().next()))?.0;
        let Spare { block, last_use, .. } = self.spares.remove(&key)?;
        self.spare_bytes -= byte_size;
        Some((self.lend(block), last_use))
    }

    /// How many blocks of a size class to get from the driver at once.
    pub fn slab_count(&self, byte_size: usize) -> usize {
        let least = if byte_size <= LARGEST_CUT { (PAGE / byte_size).min(MOST_CUTS) } else { 1 };
        let lent = self.lent_counts.get(&byte_size).unwrap_or(&0);
        let share = self.statistics.bytes_limit.unwrap_or(0) / SLAB_SHARE / byte_size;
        (lent / 2).min(LARGEST_SLAB / byte_size).min(share.saturating_sub(*lent)).min(MOST_CUTS).max(least)
    }

    /// Enters new memory for `count` blocks in the books, and lends the first.
    pub fn add(&mut self, memory: Memory, byte_size: usize, count: usize) -> Allocation<Memory> {
        let first = self.number(Arc::new(memory), byte_size);
        for position in 1..count {
            let block = self.number(first.memory.clone(), byte_size);
            self.keep(Allocation { start: position * byte_size, ..block }, Use::default());
        }
        self.lend(first)
    }

    /// Gives memory an id, and leaves it out of the books.
    pub fn number(&mut self, memory: Arc<Memory>, byte_size: usize) -> Allocation<Memory> {
        self.next_id += 1;
        Allocation { memory, start: 0, id: self.next_id, byte_size }
    }

    fn lend(&mut self, block: Allocation<Memory>) -> Allocation<Memory> {
        *self.lent_counts.entry(block.byte_size).or_default() += 1;
        let books = &mut self.statistics;
        books.bytes_in_use += block.byte_size;
        books.peak_bytes_in_use = books.peak_bytes_in_use.max(Some(books.bytes_in_use));
        books.largest_allocation_bytes = books.largest_allocation_bytes.max(Some(block.byte_size));
        books.allocation_count = books.allocation_count.map(|count| count + 1);
        block
    }

    fn keep(&mut self, block: Allocation<Memory>, last_use: Use) {
        self.spare_bytes += block.byte_size;
        self.spares.insert((block.byte_size, block.id), Spare { block, last_use, since: Instant::now() });
    }

    pub fn take_back(&mut self, block: Allocation<Memory>, last_use: Use) {
        self.statistics.bytes_in_use -= block.byte_size;
        self.lent_counts.entry(block.byte_size).and_modify(|count| *count -= 1);
        self.keep(block, last_use);
    }

    /// Removes the allocations whose blocks have all been spare since a time.
    pub fn remove_spares(&mut self, since: Instant) -> Vec<Arc<Memory>> {
        let mut in_use = FxHashMap::default();
        for Spare { block: Allocation { memory, .. }, .. } in
            self.spares.values().filter(|spare| spare.since <= since)
        {
            *in_use.entry(Arc::as_ptr(memory)).or_insert(Arc::strong_count(memory)) -= 1;
        }
        let removed =
            self.spares.extract_if(.., |_, spare| in_use.get(&Arc::as_ptr(&spare.block.memory)) == Some(&0));
        let remove = |(_, Spare { block, .. }): (_, Spare<Memory, Use>)| {
            self.spare_bytes -= block.byte_size;
            block.memory
        };
        removed.map(remove).collect()
    }

    pub fn statistics(&self) -> MemoryStats {
        MemoryStats { pool_bytes: Some(self.statistics.bytes_in_use + self.spare_bytes), ..self.statistics }
    }

    pub fn reset_peaks(&mut self) {
        let books = &mut self.statistics;
        books.peak_bytes_in_use = Some(books.bytes_in_use);
        (books.allocation_count, books.largest_allocation_bytes) = (Some(0), Some(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_wastes_little() {
        for size in (0..40).flat_map(|shift| [0, 1, 3 << shift >> 1].map(|more| (1 << shift) + more)) {
            let class = size_class(size).unwrap();
            assert!(class >= size && class - size <= (size / 8).clamp(SMALLEST, PAGE), "{size}");
            assert_eq!((class % SMALLEST, size_class(class)), (0, Some(class)));
        }
        assert_eq!((size_class(0), size_class(usize::MAX)), (Some(SMALLEST), None));
    }

    #[test]
    fn only_blocks_that_stayed_spare_are_given_back() {
        let mut pool = Pool::new(1 << 20);
        let blocks =
            [("first", 256), ("second", 256), ("large", 512)].map(|(name, size)| pool.add(name, size, 1));
        blocks.into_iter().rev().for_each(|block| pool.take_back(block, ()));
        let period_start = Instant::now();
        std::thread::sleep(std::time::Duration::from_millis(2));
        assert!(pool.reuse(1024, |()| true).is_none());
        let (reused, ()) = pool.reuse(256, |()| true).unwrap();
        assert_eq!(*reused.memory, "first");
        pool.take_back(reused, ());

        assert_eq!(pool.remove_spares(period_start), ["second", "large"].map(Arc::new));
        let books = pool.statistics();
        assert_eq!(
            (books.bytes_in_use, books.peak_bytes_in_use, books.pool_bytes),
            (0, Some(1024), Some(256))
        );
    }

    #[test]
    fn a_loop_that_keeps_large_results_rarely_asks_the_driver() {
        let (mut pool, mut requests) = (Pool::<(), ()>::new(1 << 40), 0);
        for kept in 1..=1000 {
            if pool.reuse(PAGE, |()| true).is_none() {
                pool.add((), PAGE, pool.slab_count(PAGE));
                requests += 1;
            }
            assert!(pool.spare_bytes <= (kept * PAGE / 2).min(LARGEST_SLAB));
        }
        assert!(requests < 50, "{requests}");
        pool.statistics.bytes_limit = Some(SLAB_SHARE * 1000 * PAGE);
        assert_eq!(pool.slab_count(PAGE), 1);
    }

    #[test]
    fn a_slab_is_given_back_whole_or_not_at_all() {
        let mut pool = Pool::new(1 << 20);
        let first = pool.add("slab", 256, 3);
        let (second, ()) = pool.reuse(256, |()| true).unwrap();
        assert_eq!((first.start, second.start), (0, 256));
        pool.take_back(first, ());
        assert!(pool.remove_spares(Instant::now()).is_empty());
        pool.take_back(second, ());
        assert_eq!((pool.remove_spares(Instant::now()).len(), pool.statistics().pool_bytes), (3, Some(0)));
    }
}
