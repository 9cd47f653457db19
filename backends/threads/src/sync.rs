//! What the pool waits and signals with. `tests/interleavings.rs` puts loom's versions in the place of this file.

use std::cell::Cell;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{Condvar, Mutex};
use std::sync::{MutexGuard, PoisonError};
pub(crate) use std::thread;
use std::time::{Duration, Instant};

pub(crate) use crossbeam_queue::ArrayQueue;

/// How long an idle thread keeps looking for work. Waking a sleeper costs about a third of this.
const PATIENCE: Duration = Duration::from_micros(150);
/// A task may run generated code, a library routine or a pass of the compiler, which recurses.
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    /// Where in a pool this thread is working.
    pub(crate) static POSITION: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
}

/// Locks a mutex whose data stays valid across a panic. A panic is the error of one call, and must not fail later ones.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> Option<thread::JoinHandle<()>> {
    thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(work).ok()
}

/// Polls `condition` for a short while, and says whether it came true.
pub(crate) fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        // The thread that we wait for may need this very processor.
        thread::yield_now();
    }
}
