//! Ending a decomposition early, when its run is cancelled.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use ferrule_memory::Reservation;
use ferrule_threads::{Cancelled, check_cancelled};

use crate::product::packing_bytes;

/// Below this order any decomposition takes a few milliseconds, and its steps are so short that asking would show.
const LEAST_ORDER: usize = 64;
/// How often a thread that only waits asks.
const PATIENCE: Duration = Duration::from_millis(10);
/// The address space of a new thread: its stack, and what glibc maps to align an arena for it.
const THREAD_BYTES: usize = 136 << 20;

/// For each step of a method on a matrix of this order.
#[inline(always)]
pub(crate) fn poll(order: usize) -> Result<(), Cancelled> {
    if order < LEAST_ORDER { Ok(()) } else { check_cancelled() }
}

/// Calls a routine of `faer`'s, which cannot be interrupted, and which allocates about `bytes`.
///
/// A long one gets a thread of its own, which inherits the floating-point mode. A cancelled run leaves that thread
/// behind, to finish and free what `work` owns. Where the system has no room for a thread, the caller does the work.
pub(crate) fn abandonable<T: Send + 'static>(
    is_long: bool,
    bytes: usize,
    work: impl Fn() -> T + Send + Sync + 'static,
) -> Result<T, Cancelled> {
    if !is_long || Reservation::new(bytes.saturating_add(THREAD_BYTES + packing_bytes())).is_err() {
        return Ok(work());
    }
    check_cancelled()?;
    let (work, (is_running, end)) = (Arc::new(work), mpsc::channel::<()>());
    let shared = Arc::clone(&work);
    let helper = thread::Builder::new().name("ferrule-linalg".into()).spawn(move || {
        let _is_running = is_running;
        shared()
    });
    let Ok(helper) = helper else { return Ok(work()) };
    while end.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
        check_cancelled()?;
    }
    Ok(helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
}
