//! Completion that arrives later.
//!
//! An event completes exactly once. Callbacks run on the completing thread, with no lock held.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{Code, Error, Result};

/// Locks a mutex whose data stays valid across a panic, as all of this crate's do.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct Shared {
    outcome: OnceLock<Result<()>>,
    callbacks: Mutex<Vec<Callback>>,
    completed: Condvar,
}

/// The success or failure of some work, now or later. Clones watch the same work.
#[derive(Clone)]
pub struct Event(Option<Arc<Shared>>);

/// The right to complete an [`Event`]. Dropping it unused fails the event, so that nobody waits for ever.
pub struct Promise(Arc<Shared>);

impl Event {
    /// An event that has succeeded. It allocates nothing.
    pub const fn ready() -> Self {
        Self(None)
    }

    /// An event that is not complete, and the promise that completes it.
    pub fn pending() -> (Self, Promise) {
        let shared = Arc::<Shared>::default();
        (Self(Some(shared.clone())), Promise(shared))
    }

    /// The outcome, if there is one yet.
    pub fn poll(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |shared| shared.outcome.get().cloned())
    }

    /// Blocks until the event is complete.
    pub fn wait(&self) -> Result<()> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let mut guard = lock(&shared.callbacks);
        loop {
            if let Some(outcome) = shared.outcome.get() {
                return outcome.clone();
            }
            guard = shared.completed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Calls `callback` with the outcome: at once if there is one, or else on the thread that brings it.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let Some(shared) = &self.0 else { return callback(Ok(())) };
        let mut callbacks = lock(&shared.callbacks);
        match shared.outcome.get() {
            None => callbacks.push(Box::new(callback)),
            Some(outcome) => {
                drop(callbacks);
                callback(outcome.clone());
            }
        }
    }
}

impl Promise {
    /// Completes the event, and runs its callbacks on this thread.
    pub fn complete(self, outcome: Result<()>) {
        self.0.complete(outcome);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.0.outcome.get().is_none() {
            self.0.complete(Err(Error::new(Code::Cancelled, "the work was abandoned before it finished")));
        }
    }
}

impl Shared {
    fn complete(&self, outcome: Result<()>) {
        let callbacks = {
            let mut callbacks = lock(&self.callbacks);
            self.outcome.get_or_init(|| outcome.clone());
            std::mem::take(&mut *callbacks)
        };
        self.completed.notify_all();
        for callback in callbacks {
            callback(outcome.clone());
        }
    }
}
