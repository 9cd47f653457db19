//! Pages from the operating system.

use std::ptr;

/// A multiple of every page size in use.
pub(crate) const GRANULE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
const HUGE_PAGE: usize = 2 << 20;

/// Anonymous pages, which start as zeros and are unmapped on drop.
#[derive(Debug)]
pub(crate) struct Mapping {
    pub start: *mut u8,
    pub length: usize,
}

// SAFETY: a mapping owns its pages.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Pages at any address.
    pub fn plain(length: usize) -> Option<Self> {
        Self::with_flags(length, 0)
    }

    /// Pages that stand for many allocations. The limits on totals apply, but not Linux's refusal of any one mapping
    /// that is larger than all memory.
    pub fn total(length: usize) -> Option<Self> {
        Self::with_flags(length, libc::MAP_NORESERVE)
    }

    fn with_flags(length: usize, flags: libc::c_int) -> Option<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: asks for new pages at an address of the system's choice.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start: start.cast(), length })
    }

    /// Huge pages, where they fit. `length` is a multiple of [`GRANULE`].
    pub fn new(length: usize) -> Option<Self> {
        if length < HUGE_PAGE {
            return Self::plain(length);
        }
        // Only an aligned range can have huge pages: map more, and trim both ends.
        let base = std::mem::ManuallyDrop::new(Self::plain(length + HUGE_PAGE)?).start;
        let lead = base.addr().next_multiple_of(HUGE_PAGE) - base.addr();
        let start = base.wrapping_add(lead);
        drop(Self { start: base, length: lead });
        drop(Self { start: start.wrapping_add(length), length: HUGE_PAGE - lead });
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
