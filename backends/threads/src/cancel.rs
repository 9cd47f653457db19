//! Lets long work find out that nobody wants it any more, without a flag in every signature.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static FLAG: Cell<*const AtomicBool> = const { Cell::new(ptr::null()) };
}

/// Calls `work`. In it, and in the tasks that it gives to a pool, [`is_cancelled`] reads `flag`.
#[inline]
pub fn cancellable<T>(flag: &AtomicBool, work: impl FnOnce() -> T) -> T {
    // SAFETY: the flag is borrowed for the whole call.
    unsafe { Cancellation(flag).around(work) }
}

/// Whether the flag of the innermost [`cancellable`] is set. Work that may last should ask every few milliseconds,
/// and then give up with an error.
#[inline]
pub fn is_cancelled() -> bool {
    with_cancellation(|flag| flag.load(Ordering::Relaxed))
}

/// Shows `work` the flag that [`is_cancelled`] reads, for generated code to poll.
#[inline]
pub fn with_cancellation<T>(work: impl FnOnce(&AtomicBool) -> T) -> T {
    static NEVER: AtomicBool = AtomicBool::new(false);
    // SAFETY: the call of `around` that put a flag here is further up the stack.
    work(unsafe { FLAG.get().as_ref() }.unwrap_or(&NEVER))
}

/// A thread's flag, on its way to another.
#[derive(Clone, Copy)]
pub(crate) struct Cancellation(*const AtomicBool);

impl Cancellation {
    pub fn current() -> Self {
        Self(FLAG.get())
    }

    /// # Safety
    /// The flag must live until `work` returns.
    #[inline]
    pub unsafe fn around<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(*const AtomicBool);
        impl Drop for Restore {
            fn drop(&mut self) {
                FLAG.set(self.0);
            }
        }
        let _restore = Restore(FLAG.replace(self.0));
        work()
    }
}
