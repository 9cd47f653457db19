//! What the other threads of a pool can see of one.

use std::ptr;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::job::Job;
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Condvar, Mutex, spin_until};

/// How deeply jobs nest. One that would lie deeper runs on its caller's thread.
pub(crate) const LEVELS: usize = 8;

pub(crate) const NOBODY: usize = usize::MAX;

/// What a seat's thread may be asked to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Busy,
    /// It would help with the job at this address and those nested in it, or with any if that is 0.
    Idle(usize),
    /// It should try the job at this level of the `host`'s seat first, and begin with this share.
    Invited {
        host: usize,
        level: usize,
        share: usize,
    },
}

impl State {
    /// Jobs are aligned, so the low bits are free. A seat or a share has at most 13 bits.
    fn encode(self) -> usize {
        match self {
            Self::Busy => 1,
            Self::Idle(scope) => scope,
            Self::Invited { host, level, share } => (host << 13 | share) << 5 | level << 2 | 2,
        }
    }

    fn decode(word: usize) -> Self {
        match word & 3 {
            0 => Self::Idle(word),
            1 => Self::Busy,
            _ => Self::Invited { host: word >> 18, level: word >> 2 & 7, share: word >> 5 & 0x1fff },
        }
    }
}

/// A worker has its seat for good; a caller from outside has one for the length of its job.
pub(crate) struct Seat {
    /// By level, the jobs that the thread owns and wants help with. Others only read this.
    pub open: CachePadded<[AtomicPtr<Job<'static>>; LEVELS]>,
    /// By level, the seat whose job the thread may be using, or [`NOBODY`]. As with a hazard pointer, the job's owner
    /// waits for that to end.
    pub visiting: CachePadded<[AtomicUsize; LEVELS]>,
    state: CachePadded<AtomicUsize>,
    is_taken: CachePadded<AtomicBool>,
    is_asleep: AtomicBool,
    sleep: (Mutex<()>, Condvar),
}

impl Seat {
    pub fn new() -> Self {
        Self {
            open: CachePadded::new(std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut()))),
            visiting: CachePadded::new(std::array::from_fn(|_| AtomicUsize::new(NOBODY))),
            state: CachePadded::new(AtomicUsize::new(State::Busy.encode())),
            is_taken: CachePadded::new(AtomicBool::new(false)),
            is_asleep: AtomicBool::new(false),
            sleep: (Mutex::new(()), Condvar::new()),
        }
    }

    pub fn try_take(&self) -> bool {
        !self.is_taken.load(Relaxed) && !self.is_taken.swap(true, Acquire)
    }

    pub fn give_up(&self) {
        self.is_taken.store(false, Release);
    }

    pub fn state(&self) -> State {
        State::decode(self.state.load(SeqCst))
    }

    /// Only the seat's own thread calls this.
    pub fn replace_state(&self, state: State) -> State {
        State::decode(self.state.swap(state.encode(), SeqCst))
    }

    /// Changes the state, if it still is `from`, and wakes the thread.
    pub fn invite(&self, from: State, to: State) -> bool {
        let is_invited = self.state.compare_exchange(from.encode(), to.encode(), SeqCst, SeqCst).is_ok();
        if is_invited {
            self.wake();
        }
        is_invited
    }

    /// Waits until `condition` holds. Whoever makes it hold must then call [`Self::wake`].
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        if spin_until(&mut condition) {
            return;
        }
        let mut guard = self.sleep.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_asleep.store(true, SeqCst);
        while !condition() {
            guard = self.sleep.1.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.is_asleep.store(false, SeqCst);
    }

    pub fn wake(&self) {
        if self.is_asleep.load(SeqCst) {
            drop(self.sleep.0.lock());
            self.sleep.1.notify_one();
        }
    }
}
