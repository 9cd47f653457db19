//! Completion that arrives later.
//!
//! An event completes exactly once. Callbacks run on the completing thread, with no lock held.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use ferrule_threads::lock;

use crate::checked::process;
use crate::error::catch_panic;
use crate::{Code, Error, Result};

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

struct Shared {
    generation: ferrule_threads::Generation,
    outcome: OnceLock<Result<()>>,
    callbacks: Mutex<Vec<Callback>>,
    completed: Condvar,
}

/// The success or failure of some work, now or later. Clones watch the same work.
///
/// ```
/// let (event, promise) = ferrule_pjrt::Event::pending();
/// assert!(event.poll().is_none());
/// std::thread::spawn(move || promise.complete(Ok(())));
/// assert_eq!(event.wait(), Ok(()));
/// ```
#[derive(Clone)]
pub struct Event(Option<Arc<Shared>>);

/// The right to complete an [`Event`]. Dropping it unused fails the event, so that nobody waits for ever.
///
/// ```
/// let (event, promise) = ferrule_pjrt::Event::pending();
/// drop(promise);
/// assert!(event.wait().is_err());
/// ```
pub struct Promise(Arc<Shared>);

impl Event {
    /// An event that has succeeded. It allocates nothing.
    #[inline]
    pub const fn ready() -> Self {
        Self(None)
    }

    /// An event that is not complete, and the promise that completes it.
    pub fn pending() -> (Self, Promise) {
        let shared = Arc::new(Shared {
            generation: ferrule_threads::Generation::current(),
            outcome: OnceLock::new(),
            callbacks: Mutex::default(),
            completed: Condvar::new(),
        });
        (Self(Some(shared.clone())), Promise(shared))
    }

    /// An event that is complete.
    pub(crate) fn complete(outcome: Result<()>) -> Self {
        let Err(error) = outcome else { return Self::ready() };
        let (event, promise) = Self::pending();
        promise.complete(Err(error));
        event
    }

    /// Completes once all of `events` have, with the first error among them.
    pub fn all(mut events: Vec<Event>) -> Self {
        events.retain(|event| !matches!(event.poll(), Some(Ok(()))));
        if events.len() < 2 {
            return events.pop().unwrap_or(Self::ready());
        }
        let (event, promise) = Self::pending();
        let state = Arc::new((AtomicUsize::new(events.len()), Mutex::new(Some((promise, Ok(()))))));
        for part in events {
            let state = state.clone();
            part.on_ready(move |outcome| {
                let (remaining, pending) = &*state;
                if let Some((_, first @ Ok(()))) = &mut *lock(pending) {
                    *first = outcome;
                }
                if remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
                    let finished = lock(pending).take();
                    finished.into_iter().for_each(|(promise, outcome)| promise.complete(outcome));
                }
            });
        }
        event
    }

    /// Adds this event to `events`, unless it was the last one added.
    pub(crate) fn add_to(&self, events: &mut Vec<Event>) {
        if !events.last().is_some_and(|last| last.is(self)) {
            events.push(self.clone());
        }
    }

    /// Whether the two watch the same work.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// The outcome, if there is one yet.
    #[inline]
    pub fn poll(&self) -> Option<Result<()>> {
        let Some(shared) = &self.0 else { return Some(Ok(())) };
        match shared.outcome.get() {
            None if shared.generation.is_inherited() => Some(Err(process::fork_error())),
            outcome => outcome.cloned(),
        }
    }

    /// Blocks until the event is complete.
    pub fn wait(&self) -> Result<()> {
        let (None, Some(shared)) = (self.poll(), &self.0) else { return self.poll().unwrap_or(Ok(())) };
        let mut guard = lock(&shared.callbacks);
        loop {
            if let Some(outcome) = shared.outcome.get() {
                return outcome.clone();
            }
            guard = shared.completed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Blocks until the event is complete, or `timeout` has passed.
    pub(crate) fn wait_for(&self, timeout: Duration) -> Option<Result<()>> {
        if let (None, Some(shared)) = (self.poll(), &self.0) {
            let callbacks = lock(&shared.callbacks);
            drop(shared.completed.wait_timeout_while(callbacks, timeout, |_| shared.outcome.get().is_none()));
        }
        self.poll()
    }

    /// Calls `callback` with the outcome: at once if there is one, or else on the thread that brings it.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let Some(shared) = &self.0 else { return callback(Ok(())) };
        if let Some(outcome) = self.poll() {
            return callback(outcome);
        }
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
            run_callback(callback, outcome.clone());
        }
    }
}

/// Runs a callback; later, if it is nested so deeply in others that a long chain would overflow the stack.
fn run_callback(callback: Callback, outcome: Result<()>) {
    const MAX_DEPTH: usize = 32;
    thread_local! {
        static DEPTH: Cell<usize> = const { Cell::new(0) };
        static POSTPONED: RefCell<Vec<(Callback, Result<()>)>> = const { RefCell::new(Vec::new()) };
    }
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return POSTPONED.with_borrow_mut(|postponed| postponed.push((callback, outcome)));
    }
    DEPTH.set(depth + 1);
    let mut next = Some((callback, outcome));
    while let Some((callback, outcome)) = next.take() {
        if let Err(error) = catch_panic(|| {
            callback(outcome);
            Ok(())
        }) {
            log::error!("in a completion callback: {error}");
        }
        if depth + 1 == MAX_DEPTH {
            next = POSTPONED.with_borrow_mut(Vec::pop);
        }
    }
    DEPTH.set(depth);
}
