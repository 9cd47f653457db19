//! Work that one thread owns and others may help with. It lives on its owner's stack.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::cancel::Cancellation;
use crate::float_mode::FloatMode;
use crate::lock;
use crate::pool::Position;

/// Some tasks, and the way that threads take them.
pub(crate) trait Work: Sync {
    /// Runs tasks until none is left to take. `share` is where this thread should begin.
    fn run(&self, position: &Position<'_>, share: usize);

    /// Whether a task may be there to take.
    fn is_available(&self) -> bool;

    /// Whether no task will ever be there to take again.
    fn is_spent(&self) -> bool;
}

pub(crate) struct Job<'a> {
    pub work: &'a dyn Work,
    /// The job of whose task this one is a part.
    pub parent: Option<&'a Job<'a>>,
    /// The number of its ancestors.
    pub level: usize,
    /// The seat of its owner.
    pub owner: usize,
    pub mode: FloatMode,
    pub cancellation: Cancellation,
    has_panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    pub fn new(work: &'a dyn Work, parent: Option<&'a Job<'a>>, owner: usize) -> Self {
        Self {
            work,
            parent,
            level: parent.map_or(0, |parent| parent.level + 1),
            owner,
            mode: FloatMode::current(),
            cancellation: Cancellation::current(),
            has_panicked: AtomicBool::new(false),
            panic: Mutex::new(None),
        }
    }

    pub fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Whether this is the job at `scope` or is nested in it. Every job lies within 0.
    pub fn lies_within(&self, scope: usize) -> bool {
        scope == 0 || std::iter::successors(Some(self), |job| job.parent).any(|job| job.address() == scope)
    }

    /// Runs a task, unless an earlier one has panicked.
    #[inline]
    pub fn guard(&self, task: impl FnOnce()) {
        if !self.has_panicked.load(Relaxed)
            && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(task))
        {
            self.has_panicked.store(true, Relaxed);
            lock(&self.panic).get_or_insert(payload);
        }
    }

    pub fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        let take = || self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.has_panicked.load(Relaxed).then(take).flatten()
    }
}
