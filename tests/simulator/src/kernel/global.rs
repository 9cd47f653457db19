//! What the threads of one launch have done to global memory: it finds their races, and counts their bytes.
//!
//! Two accesses of a byte race if one of them changes it, one is not atomic, and nothing orders them. Only a barrier
//! orders threads, and nothing orders blocks. A `volatile` access is atomic. Plain stores of the same value do not
//! race with each other, since every order gives the same result.

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

const PAGE: usize = 1 << 12;
/// In a mark: a block before the latest has made such an access too.
const EARLIER_BLOCK: u32 = 1 << 31;

/// The bytes loaded and stored so far, each once for a launch, and then each once for a block.
static BYTES: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// For tests of what the plugins count. An atomic update is both a load and a store.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_simulator_bytes(for_each_block: bool) -> u64 {
    BYTES[usize::from(for_each_block)].load(Ordering::Relaxed)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Load,
    Store,
    AtomicLoad,
    AtomicStore,
}

/// For each kind of access, 0 or the time of the latest.
type Marks = [u32; 4];

/// A page has marks for pieces as large as its smallest access, so most accesses look at one.
#[derive(Clone, Default)]
struct Page {
    piece_bits: u32,
    marks: Vec<Marks>,
}

/// The pages of one allocation.
#[derive(Default)]
pub struct History(Vec<Page>);

/// Each thread has a time of its own between two barriers, and the first time after a barrier stands for several.
#[derive(Default)]
pub struct Watch {
    block_start: u32,
    barrier: u32,
    next: u32,
    bytes: [u64; 2],
    /// The address of each store that followed another with no order, and the bytes that it found.
    doubtful: Vec<(usize, Vec<u8>)>,
}

impl Watch {
    pub fn start_block(&mut self) {
        self.block_start = self.next + 1;
    }

    /// At a barrier, and at the start of a block.
    pub fn order(&mut self, threads: u32) -> Result<(), String> {
        self.barrier = self.next + 1;
        self.next = self.barrier + threads;
        if self.next < EARLIER_BLOCK { Ok(()) } else { Err("the launch is too long to simulate".into()) }
    }

    /// Notes an access that is about to happen, at `offset` in its allocation.
    pub fn access(
        &mut self,
        history: &mut History,
        (address, offset, size): (usize, usize, usize),
        kind: Kind,
        thread: u32,
    ) -> Result<(), String> {
        let (now, end) = (self.barrier + 1 + thread, offset + size);
        let piece_bits = (offset | size | 16).trailing_zeros();
        if history.0.len() <= (end - 1) / PAGE {
            history.0.resize((end - 1) / PAGE + 1, Page::default());
        }
        let mut at = offset;
        while at < end {
            let page = &mut history.0[at / PAGE];
            if page.marks.is_empty() {
                *page = Page { piece_bits, marks: vec![[0; 4]; PAGE >> piece_bits] };
            } else if piece_bits < page.piece_bits {
                let finer = (0..PAGE >> piece_bits).map(|at| page.marks[at << piece_bits >> page.piece_bits]);
                *page = Page { piece_bits, marks: finer.collect() };
            }
            let (marks, length) = (&mut page.marks[(at % PAGE) >> page.piece_bits], 1 << page.piece_bits);
            let is_unordered =
                |mark: u32| mark != 0 && mark != now && (mark < self.block_start || mark >= self.barrier);
            let [load, store, atomic_load, atomic_store] = *marks;
            let rival = match kind {
                Kind::Load | Kind::AtomicLoad | Kind::AtomicStore if is_unordered(store) => store,
                Kind::Load | Kind::Store if is_unordered(atomic_store) => atomic_store,
                Kind::Store | Kind::AtomicStore if is_unordered(load) => load,
                Kind::Store if is_unordered(atomic_load) => atomic_load,
                _ => 0,
            };
            if rival != 0 {
                let is_near = (self.block_start..EARLIER_BLOCK).contains(&rival);
                let cause = if is_near { "a barrier is missing" } else { "another block uses it" };
                return Err(format!("a race on global memory at {address:#x}: {cause}"));
            }
            if kind == Kind::Store && is_unordered(store) {
                let piece = address + at - offset;
                // SAFETY: the piece lies in the allocation.
                self.doubtful
                    .push((piece, unsafe { slice::from_raw_parts(piece as *const u8, length) }.to_vec()));
            }
            let mark = &mut marks[kind as usize];
            let latest = *mark & !EARLIER_BLOCK;
            if latest < self.block_start {
                self.bytes[0] += if latest == 0 { length as u64 } else { 0 };
                self.bytes[1] += length as u64;
                *mark = if latest == 0 { now } else { now | EARLIER_BLOCK };
            } else {
                let is_shared = latest >= self.barrier && latest != now;
                *mark = *mark & EARLIER_BLOCK | if is_shared { self.barrier } else { now };
            }
            at += length;
        }
        Ok(())
    }

    /// When a thread stops, its stores have happened.
    pub fn check_stores(&mut self) -> Result<(), String> {
        while let Some((address, found)) = self.doubtful.pop() {
            // SAFETY: nothing is freed during a launch.
            if unsafe { slice::from_raw_parts(address as *const u8, found.len()) } != found {
                return Err(format!(
                    "a race on global memory at {address:#x}: two threads store unequal values"
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        BYTES.iter().zip(self.bytes).for_each(|(total, bytes)| _ = total.fetch_add(bytes, Ordering::Relaxed));
    }
}
