//! What the threads of one launch have done to global memory: it finds their races, and counts their bytes.
//!
//! Two accesses of a byte race if one of them changes it, one is not atomic, and nothing orders them. A barrier orders
//! the threads of a block, and nothing orders blocks. A shuffle or a vote orders only a warp's loads before its later
//! stores, as when a sum overwrites a term. A `volatile` access is atomic. Plain stores of the same value do not race
//! with each other, since every order gives the same result.

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

const PAGE: usize = 1 << 12;
/// In a mark: a block before the latest has made such an access too.
const EARLIER_BLOCK: u32 = 1 << 31;
/// A mark is the time of a stretch in which no threads meet, which is a multiple of this, plus a lane.
const STRETCH: u32 = 128;
const SEVERAL_LANES: u32 = 64;
const SEVERAL_WARPS: u32 = 65;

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

/// For each kind of access, 0 or the mark of the latest.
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

/// What starts a stretch. Warps run one after another from barrier to barrier, so each of these implies the later ones.
#[derive(Clone, Copy)]
pub enum Start {
    Block,
    Barrier,
    Warp,
    Meeting,
}

#[derive(Default)]
pub struct Watch {
    /// The time of the latest of each [`Start`].
    starts: [u32; 4],
    has_marks: bool,
    bytes: [u64; 2],
    /// The address of each store that followed another with no order, and the bytes that it found.
    doubtful: Vec<(usize, Vec<u8>)>,
}

impl Watch {
    pub fn start(&mut self, start: Start) -> Result<(), String> {
        let latest = self.starts[Start::Meeting as usize];
        let time = if std::mem::take(&mut self.has_marks) || latest == 0 { latest + STRETCH } else { latest };
        self.starts[start as usize..].fill(time);
        if time < EARLIER_BLOCK { Ok(()) } else { Err("the launch is too long to simulate".into()) }
    }

    /// Notes an access that is about to happen, at `offset` in its allocation.
    pub fn access(
        &mut self,
        history: &mut History,
        (address, offset, size): (usize, usize, usize),
        kind: Kind,
        lane: u32,
    ) -> Result<(), String> {
        let [block, barrier, warp, meeting] = self.starts;
        let (now, end) = (meeting + lane, offset + size);
        self.has_marks = true;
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
            let is_other_warps =
                |mark: u32| mark >= barrier && (mark < warp || mark % STRETCH == SEVERAL_WARPS);
            let is_other_lanes = |mark: u32, kind: Kind| {
                mark >= if kind == Kind::Load { meeting } else { warp } && mark % STRETCH != lane
            };
            let unordered = |kind: Kind| {
                let mark = marks[kind as usize];
                let is_far = mark != 0 && !(block..EARLIER_BLOCK).contains(&mark);
                if is_far || is_other_warps(mark) || is_other_lanes(mark, kind) { mark } else { 0 }
            };
            let rival = match kind {
                Kind::Load => unordered(Kind::Store).max(unordered(Kind::AtomicStore)),
                Kind::Store => {
                    unordered(Kind::Load).max(unordered(Kind::AtomicLoad)).max(unordered(Kind::AtomicStore))
                }
                Kind::AtomicLoad => unordered(Kind::Store),
                Kind::AtomicStore => unordered(Kind::Load).max(unordered(Kind::Store)),
            };
            if rival != 0 {
                let is_near = (block..EARLIER_BLOCK).contains(&rival);
                let cause = if is_near { "a barrier is missing" } else { "another block uses it" };
                return Err(format!("a race on global memory at {address:#x}: {cause}"));
            }
            if kind == Kind::Store && unordered(Kind::Store) != 0 {
                let piece = address + at - offset;
                // SAFETY: the piece lies in the allocation.
                self.doubtful
                    .push((piece, unsafe { slice::from_raw_parts(piece as *const u8, length) }.to_vec()));
            }
            let mark = &mut marks[kind as usize];
            let latest = *mark & !EARLIER_BLOCK;
            if latest < block {
                self.bytes[0] += if latest == 0 { length as u64 } else { 0 };
                self.bytes[1] += length as u64;
                *mark = if latest == 0 { now } else { now | EARLIER_BLOCK };
            } else {
                let who = match is_other_lanes(latest, kind) {
                    _ if is_other_warps(latest) => SEVERAL_WARPS,
                    true => SEVERAL_LANES,
                    false => lane,
                };
                *mark = *mark & EARLIER_BLOCK | (meeting + who);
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
