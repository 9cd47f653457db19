//! Running out of memory: the error, the second try, and room for allocations that cannot fail.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::mapping::Mapping;
use crate::{release_idle, trim_heap_later};

/// What must stay free for handles, lists, frames and messages.
const HEADROOM_BYTES: usize = 4 << 20;
/// No machine has this much, and sums of a few such sizes do not overflow.
const MOST_BYTES: usize = 1 << 48;

/// The bytes of all live reservations.
pub(crate) static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// The system had no room for this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub usize);

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Out of memory allocating {} bytes", self.0)
    }
}

impl std::error::Error for OutOfMemory {}

/// Whether the system would grant the headroom and all reservations now.
pub(crate) fn has_headroom() -> bool {
    Mapping::total(HEADROOM_BYTES + RESERVED.load(SeqCst)).is_some()
}

/// Calls `allocate`, which asks for about `bytes` bytes; if it fails, once more after idle memory has gone back.
#[inline]
pub(crate) fn with_retry<T>(bytes: usize, allocate: impl Fn() -> Option<T>) -> Result<T, OutOfMemory> {
    if bytes > MOST_BYTES {
        return Err(OutOfMemory(bytes));
    }
    let again = || {
        release_idle();
        allocate()
    };
    allocate().or_else(again).ok_or(OutOfMemory(bytes))
}

/// Room for code that allocates by itself, and aborts if it cannot.
///
/// The system had that room when the reservation was made, and this crate leaves it free until the reservation is
/// dropped. Other libraries in the process know nothing of it.
#[derive(Debug)]
#[must_use = "the room is only kept while the reservation lives"]
pub struct Reservation(usize);

impl Reservation {
    /// Room for `bytes` bytes.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        with_retry(bytes, || {
            RESERVED.fetch_add(bytes, SeqCst);
            Some(Self(bytes)).filter(|_| Mapping::plain(HEADROOM_BYTES + bytes).is_some() && has_headroom())
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, SeqCst);
        if self.0 >= crate::heap::NOTABLE_BYTES {
            trim_heap_later();
        }
    }
}
