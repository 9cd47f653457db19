//! Sorts words whose low halves are different indices, on one thread.

/// Fewer words than this are compared.
const LEAST_FOR_RADIX: usize = 192;
pub(super) const BUCKETS: usize = 256;

/// `spare` is no shorter than `words`.
pub(super) fn sort_words(words: &mut [u64], spare: &mut [u64]) {
    if words.len() < LEAST_FOR_RADIX || !words.is_sorted_by_key(|&word| word as u32) {
        return words.sort_unstable();
    }
    if words.is_sorted() {
        return;
    }
    // The indices ascend, so a stable sort by the high halves is enough.
    let (mut to, mut from, mut is_in_place) = (&mut spare[..words.len()], words, true);
    let differences = differences(from, from[0]);
    for shift in (32..64).step_by(8).filter(|shift| (differences >> shift) as u8 != 0) {
        distribute(from, to, shift);
        (from, to, is_in_place) = (to, from, !is_in_place);
    }
    if !is_in_place {
        to.copy_from_slice(from);
    }
}

/// The bits in which any of `words` differs from `other`.
pub(super) fn differences(words: &[u64], other: u64) -> u64 {
    words.iter().fold(0, |bits, word| bits | (word ^ other))
}

/// The eight bits from `shift` on.
#[inline(always)]
pub(super) fn bucket(word: u64, shift: u32) -> usize {
    usize::from((word >> shift) as u8)
}

pub(super) fn count_buckets(words: &[u64], shift: u32) -> [u32; BUCKETS] {
    let mut counts = [0; BUCKETS];
    words.iter().for_each(|&word| counts[bucket(word, shift)] += 1);
    counts
}

/// A stable pass by the byte at `shift`.
fn distribute(from: &[u64], to: &mut [u64], shift: u32) {
    let (mut places, mut total) = (count_buckets(from, shift), 0);
    places.iter_mut().for_each(|place| total += std::mem::replace(place, total));
    for &word in from {
        let place = &mut places[bucket(word, shift)];
        to[*place as usize] = word;
        *place += 1;
    }
}
