//! Ctrl-C, while the main thread of the process is inside the plugin.
//!
//! Python only notes the signal, and raises `KeyboardInterrupt` once its call returns. So for the length of a call
//! that may take long, a handler of ours stands in front of the host's. It is put there only if the host says that
//! the signal ends what the caller is doing: a program that handles SIGINT to save its work must get its results.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use super::process::PerProcess;
use crate::{Code, Error, Result};

/// Answers whether SIGINT would now end the work of the main thread, on which it is called.
pub(crate) type Question = extern "C" fn() -> bool;

/// A wait that ends this soon never asks the host, which may have to wait for a lock of its own to answer.
const UNWATCHED_WAIT: Duration = Duration::from_micros(500);
/// How often a wait looks for the signal.
const WAIT_SLICE: Duration = Duration::from_millis(10);

static QUESTION: OnceLock<Question> = OnceLock::new();
static HOSTS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static NEVER: AtomicBool = AtomicBool::new(false);

/// Until a host has called this, signals are left alone.
pub(crate) fn enable(question: Question) {
    QUESTION.get_or_init(|| question);
}

extern "C" fn handle(signal: c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
    // SAFETY: the address was stored before this handler was installed, and is that of a handler of this type.
    let next =
        unsafe { mem::transmute::<usize, extern "C" fn(c_int)>(HOSTS_HANDLER.load(Ordering::Acquire)) };
    next(signal);
}

fn own_handler() -> libc::sighandler_t {
    handle as extern "C" fn(c_int) as libc::sighandler_t
}

/// Installs `action` for SIGINT, if there is one, and gives the one before.
fn swap_action(action: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and both pointers are good for the call.
    unsafe {
        let mut earlier = mem::zeroed();
        libc::sigaction(libc::SIGINT, action.map_or(ptr::null(), ptr::from_ref), &mut earlier);
        earlier
    }
}

fn is_main_thread() -> bool {
    thread_local! {
        static ANSWER: PerProcess<bool> = const { PerProcess::new() };
    }
    // SAFETY: neither call takes an argument, or can fail. Old C libraries have no `gettid`.
    let ask = || unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) };
    ANSWER.try_with(|answer| *answer.get_or_init(ask)).unwrap_or(false)
}

/// Watches for Ctrl-C while it lives, where that is possible.
pub(crate) enum Watch {
    Off,
    /// Holds the host's action, to put it back.
    Outermost(libc::sigaction),
    /// In a callback of a launch that is watched already.
    Nested,
}

impl Watch {
    pub(crate) fn start() -> Self {
        if !QUESTION.get().is_some_and(|question| is_main_thread() && question()) {
            return Self::Off;
        }
        let action = swap_action(None);
        if action.sa_sigaction == own_handler() {
            return Self::Nested;
        }
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            || action.sa_flags & libc::SA_SIGINFO != 0
        {
            return Self::Off;
        }
        INTERRUPTED.store(false, Ordering::Relaxed);
        HOSTS_HANDLER.store(action.sa_sigaction, Ordering::Release);
        swap_action(Some(&libc::sigaction { sa_sigaction: own_handler(), ..action }));
        Self::Outermost(action)
    }

    /// Set by the signal.
    pub(crate) fn flag(&self) -> &'static AtomicBool {
        if matches!(self, Self::Off) { &NEVER } else { &INTERRUPTED }
    }

    /// The error for work that the signal has cut short, if it came.
    pub(crate) fn interruption(&self) -> Option<Error> {
        self.flag().load(Ordering::Relaxed).then(|| {
            // A callback may have used the signal up. The host must act on it before anyone meets the error.
            // SAFETY: the host has a handler for it.
            unsafe { libc::raise(libc::SIGINT) };
            Error::new(Code::Cancelled, "the computation was interrupted")
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Self::Outermost(action) = self else { return };
        let latest = swap_action(Some(action));
        // A callback has installed a handler, which stays.
        if latest.sa_sigaction != own_handler() {
            swap_action(Some(&latest));
        }
    }
}

/// Calls `wait`, which blocks for at most the time that it is given, until it answers `true`. Fails on Ctrl-C.
pub(crate) fn wait_until(mut wait: impl FnMut(Duration) -> bool) -> Result<()> {
    if wait(UNWATCHED_WAIT) {
        return Ok(());
    }
    let watch = Watch::start();
    let slice = if matches!(watch, Watch::Off) { Duration::MAX } else { WAIT_SLICE };
    while !wait(slice) {
        watch.interruption().map_or(Ok(()), Err)?;
    }
    Ok(())
}
