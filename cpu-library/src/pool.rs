//! Aligned memory for buffers.
//!
//! Small blocks come from `malloc`. Large ones are mapped, and kept for reuse when dropped, because faulting
//! in new pages costs more than most kernels do. Keeping them never raises the peak by much: before a new
//! mapping takes the total past the most that was ever live, the oldest spare mappings are released.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const ALIGNMENT: usize = 64;
const SMALLEST_MAPPED: usize = 64 << 10;
/// A multiple of every page size in use.
const GRANULE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
const HUGE_PAGE: usize = 2 << 20;
/// Blocks start at different offsets below this, so that a loop over several does not fight for one cache set.
const STAGGER: usize = 4 << 10;
const MOST_SPARE_BYTES: usize = 2 << 30;
const MOST_SPARE_MAPPINGS: usize = 1024;
/// How far live and spare mappings together may exceed the peak of the live ones, beside a sixteenth of it.
const SLACK_BYTES: usize = 8 << 20;

/// A source of [`Block`]s. Clones share their memory and their statistics.
#[derive(Clone, Debug, Default)]
pub struct Pool(Arc<Shared>);

/// What a [`Pool`] has handed out. Sizes are the requested ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolStatistics {
    /// The bytes in blocks that are alive.
    pub bytes_in_use: usize,
    /// The most that `bytes_in_use` has been.
    pub peak_bytes_in_use: usize,
    /// The number of blocks ever handed out.
    pub allocation_count: usize,
    /// The size of the largest block ever handed out.
    pub largest_allocation: usize,
    /// The bytes kept for reuse.
    pub spare_bytes: usize,
}

#[derive(Debug, Default)]
struct Shared {
    in_use: AtomicUsize,
    peak: AtomicUsize,
    count: AtomicUsize,
    largest: AtomicUsize,
    mappings: Mutex<Mappings>,
}

#[derive(Debug, Default)]
struct Mappings {
    /// Oldest first.
    spare: VecDeque<Mapping>,
    spare_bytes: usize,
    live_bytes: usize,
    peak_live_bytes: usize,
}

/// Memory aligned to 64 bytes. Its first contents are arbitrary.
#[derive(Debug)]
pub struct Block {
    start: NonNull<u8>,
    length: usize,
    source: Source,
    pool: Pool,
}

#[derive(Debug)]
enum Source {
    Heap(*mut libc::c_void),
    Mapped(Mapping),
}

// SAFETY: a block owns its memory, and safe code can only write it through `&mut`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Pool {
    /// An empty pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// A block of `bytes` bytes, or `None` if the system has no memory for it.
    pub fn allocate(&self, bytes: usize) -> Option<Block> {
        if bytes > isize::MAX as usize / 2 {
            return None;
        }
        let shared = &*self.0;
        let (start, source) = if bytes < SMALLEST_MAPPED {
            // Aligning by hand keeps to `malloc`'s per-thread fast path, which `posix_memalign` leaves.
            // SAFETY: `malloc` takes any size.
            let base = NonNull::new(unsafe { libc::malloc(bytes + ALIGNMENT) })?.as_ptr();
            // SAFETY: does nothing, but the compiler must assume that it initialised the bytes.
            unsafe { std::arch::asm!("/* {} */", in(reg) base, options(nostack, preserves_flags)) };
            (base.cast::<u8>().map_addr(|address| address.next_multiple_of(ALIGNMENT)), Source::Heap(base))
        } else {
            let mapping = self.take_mapping((bytes + STAGGER).next_multiple_of(GRANULE))?;
            let offset = shared.count.load(Relaxed).wrapping_mul(11 * ALIGNMENT) % STAGGER;
            (mapping.start.wrapping_add(offset), Source::Mapped(mapping))
        };
        shared.count.fetch_add(1, Relaxed);
        raise(&shared.peak, shared.in_use.fetch_add(bytes, Relaxed) + bytes);
        raise(&shared.largest, bytes);
        Some(Block { start: NonNull::new(start)?, length: bytes, source, pool: self.clone() })
    }

    /// The figures so far.
    pub fn statistics(&self) -> PoolStatistics {
        PoolStatistics {
            bytes_in_use: self.0.in_use.load(Relaxed),
            peak_bytes_in_use: self.0.peak.load(Relaxed),
            allocation_count: self.0.count.load(Relaxed),
            largest_allocation: self.0.largest.load(Relaxed),
            spare_bytes: self.mappings().spare_bytes,
        }
    }

    fn mappings(&self) -> MutexGuard<'_, Mappings> {
        self.0.mappings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_mapping(&self, length: usize) -> Option<Mapping> {
        let mut mappings = self.mappings();
        let mapping = mappings.reuse(length).or_else(|| {
            let live = mappings.live_bytes + length;
            let peak = mappings.peak_live_bytes.max(live);
            mappings.release_down_to(peak - live + peak / 16 + SLACK_BYTES);
            Mapping::new(length).or_else(|| {
                mappings.release_down_to(0);
                Mapping::new(length)
            })
        })?;
        mappings.live_bytes += mapping.length;
        mappings.peak_live_bytes = mappings.peak_live_bytes.max(mappings.live_bytes);
        Some(mapping)
    }
}

fn raise(record: &AtomicUsize, value: usize) {
    if value > record.load(Relaxed) {
        record.fetch_max(value, Relaxed);
    }
}

impl Mappings {
    /// The closest fit; of equals the newest, which is the likeliest to be in a cache.
    fn reuse(&mut self, length: usize) -> Option<Mapping> {
        let fits = length..=length + length / 4;
        let mut best: Option<(usize, usize)> = None;
        for (index, spare) in self.spare.iter().enumerate().rev() {
            if fits.contains(&spare.length) && best.is_none_or(|(_, shortest)| spare.length < shortest) {
                best = Some((index, spare.length));
                if spare.length == length {
                    break;
                }
            }
        }
        let mapping = self.spare.remove(best?.0)?;
        self.spare_bytes -= mapping.length;
        Some(mapping)
    }

    fn keep(&mut self, mapping: Mapping) {
        self.live_bytes -= mapping.length;
        if mapping.length <= MOST_SPARE_BYTES {
            self.spare_bytes += mapping.length;
            self.spare.push_back(mapping);
            self.release_down_to(MOST_SPARE_BYTES);
        }
    }

    fn release_down_to(&mut self, bytes: usize) {
        while (self.spare_bytes > bytes || self.spare.len() > MOST_SPARE_MAPPINGS)
            && let Some(oldest) = self.spare.pop_front()
        {
            self.spare_bytes -= oldest.length;
        }
    }
}

impl Block {
    /// The first byte. Writing through it is for a caller who knows that nothing else uses those bytes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size in bytes, as requested.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The bytes.
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the block owns `length` initialised bytes at `start`.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.length) }
    }

    /// The bytes, for writing.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the block owns `length` initialised bytes at `start`, and is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.length) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.0.in_use.fetch_sub(self.length, Relaxed);
        match std::mem::replace(&mut self.source, Source::Heap(ptr::null_mut())) {
            // SAFETY: `base` came from `malloc`, and this is its last use.
            Source::Heap(base) => unsafe { libc::free(base) },
            Source::Mapped(mapping) => self.pool.mappings().keep(mapping),
        }
    }
}

/// Anonymous pages, unmapped on drop.
#[derive(Debug)]
struct Mapping {
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping owns its pages.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(length: usize) -> Option<Self> {
        let extra = if length >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: asks for new pages at an address of the system's choice.
        let base = unsafe { libc::mmap(ptr::null_mut(), length + extra, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let base = base.cast::<u8>();
        if extra == 0 {
            return Some(Self { start: base, length });
        }
        // Only an aligned range can have huge pages: trim both ends.
        let lead = base.addr().next_multiple_of(HUGE_PAGE) - base.addr();
        let start = base.wrapping_add(lead);
        drop(Self { start: base, length: lead });
        drop(Self { start: start.wrapping_add(length), length: extra - lead });
        #[cfg(target_os = "linux")]
        // SAFETY: advice about our own pages, which changes no contents.
        unsafe {
            libc::madvise(start.cast(), length, libc::MADV_HUGEPAGE);
        }
        Some(Self { start, length })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: we own these pages, and no block refers to them any more.
            unsafe { libc::munmap(self.start.cast(), self.length) };
        }
    }
}
