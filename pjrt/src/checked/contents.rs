//! The value of an array, which may not exist yet.
//!
//! A promised value passes two marks. It is *defined* when the back end has returned its buffer, which later
//! launches may then take, and *ready* when that buffer holds the data. The core keeps one reference to a
//! back end's buffer for each [`Contents`] and no other, so that a donated one can be unique.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use super::interrupt;
use super::queue::{Control, Queue};
use crate::{Error, Event, Promise, Result};

pub(crate) enum Contents<T> {
    Ready(Arc<T>),
    Promised(Arc<Slot<T>>),
}

impl<T> Clone for Contents<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Ready(value) => Self::Ready(value.clone()),
            Self::Promised(slot) => Self::Promised(slot.clone()),
        }
    }
}

pub(crate) struct Slot<T> {
    value: OnceLock<Arc<T>>,
    progress: Arc<Progress>,
}

/// What all results of one piece of work share. While it lives, the work is wanted.
pub(crate) struct Progress {
    pub(crate) defined: Event,
    pub(crate) ready: Event,
    /// The job, if the work is queued.
    job: Option<(Arc<Queue>, Arc<Control>)>,
}

impl Progress {
    /// Notes that someone is about to wait for a result.
    pub(crate) fn mark_awaited(&self) {
        if let Some((queue, control)) = self.unfinished_job() {
            control.expendable.store(true, Ordering::SeqCst);
            queue.note_wait(&self.defined);
        }
    }

    /// Waits for one of the two marks, well or badly reached. Fails only on Ctrl-C, which gives the job up.
    pub(crate) fn wait_unless_interrupted(&self, mark: &Event) -> Result<()> {
        interrupt::wait_until(|timeout| mark.wait_for(timeout).is_some()).inspect_err(|_| {
            if let Some((queue, control)) = self.unfinished_job() {
                control.expendable.store(true, Ordering::SeqCst);
                queue.set_aside();
            }
        })
    }

    /// In the child of a `fork`, all that the parent began has failed.
    fn unfinished_job(&self) -> Option<&(Arc<Queue>, Arc<Control>)> {
        self.job.as_ref().filter(|_| self.defined.poll().is_none())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let Some((queue, control)) = self.unfinished_job().filter(|(_, control)| control.is_pure) else {
            return;
        };
        control.unwanted.store(true, Ordering::SeqCst);
        if control.expendable.load(Ordering::SeqCst) {
            queue.abandon();
        }
    }
}

/// The producer's end of some promised values. Dropping it fails them.
pub(crate) struct Producer<T> {
    slots: Vec<Weak<Slot<T>>>,
    defined: Promise,
    ready: Promise,
}

impl<T> Producer<T> {
    /// Promises `count` values, and gives the event of their being ready.
    pub(crate) fn new(
        count: usize,
        job: Option<(Arc<Queue>, Arc<Control>)>,
    ) -> (Self, Vec<Contents<T>>, Event) {
        let ((defined_event, defined), (ready_event, ready)) = (Event::pending(), Event::pending());
        let progress = Arc::new(Progress { defined: defined_event, ready: ready_event.clone(), job });
        let slots: Vec<_> = (0..count)
            .map(|_| Arc::new(Slot { value: OnceLock::new(), progress: progress.clone() }))
            .collect();
        let producer = Self { slots: slots.iter().map(Arc::downgrade).collect(), defined, ready };
        (producer, slots.into_iter().map(Contents::Promised).collect(), ready_event)
    }

    /// Promises one value.
    pub(crate) fn single(job: Option<(Arc<Queue>, Arc<Control>)>) -> (Self, Contents<T>) {
        let (producer, mut values, _) = Self::new(1, job);
        (producer, values.swap_remove(0))
    }

    /// Defines the values, which are ready once `done` is.
    pub(crate) fn define(self, values: impl IntoIterator<Item = Arc<T>>, done: Event) {
        for (slot, value) in self.slots.iter().zip(values) {
            if let Some(slot) = slot.upgrade() {
                slot.value.get_or_init(|| value);
            }
        }
        self.defined.complete(Ok(()));
        done.on_ready(move |outcome| self.ready.complete(outcome));
    }

    pub(crate) fn fail(self, error: Error) {
        self.defined.complete(Err(error.clone()));
        self.ready.complete(Err(error));
    }

    /// Gives the single value, or the reason that there is none.
    pub(crate) fn finish(self, value: Result<Arc<T>>) {
        match value {
            Ok(value) => self.define([value], Event::ready()),
            Err(error) => self.fail(error),
        }
    }
}

impl<T> Contents<T> {
    pub(crate) fn failed(error: Error) -> Self {
        let (producer, contents) = Producer::single(None);
        producer.fail(error);
        contents
    }

    pub(crate) fn progress(&self) -> Option<&Arc<Progress>> {
        match self {
            Self::Ready(_) => None,
            Self::Promised(slot) => Some(&slot.progress),
        }
    }

    pub(crate) fn ready(&self) -> Event {
        self.progress().map_or(Event::ready(), |progress| progress.ready.clone())
    }

    /// Waits until the value is defined, and trades this reference for one to it.
    pub(crate) fn into_defined(self) -> Result<Arc<T>> {
        let slot = match self {
            Self::Ready(value) => return Ok(value),
            Self::Promised(slot) => slot,
        };
        slot.progress.defined.wait()?;
        slot.value.get().cloned().ok_or_else(|| Error::internal("a result was never defined"))
    }

    /// Waits until the value is ready, and trades this reference for one to it.
    pub(crate) fn into_ready(self) -> Result<Arc<T>> {
        self.ready().wait()?;
        self.into_defined()
    }
}
