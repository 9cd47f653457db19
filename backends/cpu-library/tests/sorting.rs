//! Sorting against the standard library's stable sort.

use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use ferrule_cpu_library::{Error, Keys, argsort};
use ferrule_threads::{Team, Threads, cancellable};

fn random_keys(rng: &mut Rng, count: usize) -> Vec<u64> {
    let mask = rng.choice([0, 1, 0xff, 0x3_0000_0003, u64::MAX, u64::MAX, u64::MAX << 20]).unwrap();
    let flip = rng.choice([0, u64::MAX]).unwrap();
    let mut keys: Vec<u64> = (0..count).map(|_| (rng.u64(..) & mask) ^ flip).collect();
    match rng.u8(0..8) {
        0 => keys.sort_unstable(),
        1 => keys.sort_unstable_by_key(|key| !key),
        _ => {}
    }
    keys
}

#[test]
fn random_rows_sort_as_the_standard_library_does() {
    let threads = [1, 3, 16].map(Threads::new);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let most = rng.choice([4, 40, 300, 300, 3000, 3000, 200_000]).unwrap();
        let length = rng.usize(0..most);
        let rows = rng.usize(0..=(30_000 / (length + 1)).clamp(1, 40));
        let threads = &threads[rng.usize(0..3)];
        let is_wide: Vec<bool> = (0..rng.choice([1, 1, 2, 3]).unwrap()).map(|_| rng.bool()).collect();
        let wide: Vec<Vec<u64>> = is_wide.iter().map(|_| random_keys(rng, rows * length)).collect();
        let narrow: Vec<Vec<u32>> =
            wide.iter().map(|keys| keys.iter().map(|&key| key as u32).collect()).collect();
        let keys =
            |array: usize| if is_wide[array] { Keys::U64(&wide[array]) } else { Keys::U32(&narrow[array]) };
        let keys: Vec<Keys> = (0..is_wide.len()).map(keys).collect();
        let keep = [length, rng.usize(0..=length), rng.usize(0..=length.min(9))][rng.usize(0..3)];

        let mut expected = Vec::new();
        for row in 0..rows {
            let key = |array: usize, index: i32| match keys.get(array) {
                Some(Keys::U32(keys)) => u64::from(keys[row * length + index as usize]),
                Some(Keys::U64(keys)) => keys[row * length + index as usize],
                None => 0,
            };
            let mut order: Vec<i32> = (0..length as i32).collect();
            order.sort_by_cached_key(|&index| [0, 1, 2].map(|array| key(array, index)));
            expected.extend_from_slice(&order[..keep]);
        }
        let mut indices = vec![-1; rows * keep];
        argsort(&keys, rows, length, keep, &mut indices, Team::new(threads)).unwrap();
        assert!(indices == expected, "argsort, seed {seed}");
    }
}

#[test]
fn mismatched_sizes_are_refused() {
    let threads = Threads::new(1);
    assert!(argsort(&[Keys::U32(&[1, 2, 3])], 1, 2, 2, &mut [0; 2], Team::new(&threads)).is_err());
    assert!(argsort(&[Keys::U32(&[1, 2])], 1, 2, 3, &mut [0; 3], Team::new(&threads)).is_err());
    assert!(argsort(&[], 1, 2, 2, &mut [0; 2], Team::new(&threads)).is_err());
}

/// Each kind of keys takes another way through the sort of a long row: crowded buckets, ties, and order.
#[test]
fn long_rows_sort_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(1);
    let kinds: [fn(&mut Rng, u64) -> u64; 5] = [
        |rng, _| rng.u64(..) >> rng.u32(0..64),
        |rng, _| rng.u64(0..3) << 32 | rng.u64(0..2),
        |rng, index| if index % 50_000 == 7 { rng.u64(..) } else { 5 },
        |_, index| index << 32 | index,
        |_, index| !(index << 32 | index),
    ];
    for (size, rows, length) in [(1, 1, 1_100_000), (2, 3, 90_000), (64, 2, 300_000)] {
        let threads = Threads::new(size);
        for (number, kind) in kinds.iter().enumerate() {
            let wide: Vec<u64> = (0..rows * length).map(|index| kind(rng, index as u64)).collect();
            let narrow: Vec<u32> = wide.iter().map(|&key| key as u32).collect();
            for (keys, mask) in [(Keys::U64(&wide), u64::MAX), (Keys::U32(&narrow), u32::MAX.into())] {
                let order = |row: &[u64]| {
                    let mut pairs: Vec<(u64, i32)> = row.iter().map(|key| key & mask).zip(0..).collect();
                    pairs.sort_unstable();
                    pairs
                };
                let orders: Vec<_> = wide.chunks(length).map(order).collect();
                for keep in [1, 1000, length / 3, length] {
                    let mut indices = vec![-1; rows * keep];
                    argsort(&[keys], rows, length, keep, &mut indices, Team::new(&threads)).unwrap();
                    let expected = orders.iter().flat_map(|order| &order[..keep]).map(|pair| pair.1);
                    assert!(expected.eq(indices), "kind {number}, {keep} of {length}, {size} threads");
                }
            }
        }
    }
}

#[test]
fn a_cancelled_sort_says_so() {
    let (keys, threads) = (vec![0; 1 << 17], Threads::new(1));
    let sort = || argsort(&[Keys::U32(&keys)], 1, keys.len(), 1, &mut [0], Team::new(&threads));
    assert_eq!(cancellable(&AtomicBool::new(true), sort), Err(Error::Cancelled));
}
