//! `PJRT_Event`.

use std::sync::{Arc, Mutex};

use ferrule_pjrt_sys as sys;

use super::{Handle, Portable, null, status};
use crate::checked::contents::Progress;
use crate::event::lock;
use crate::{Code, Error, Event, Promise, Result};

pub(super) struct EventHandle {
    event: Event,
    /// Only an event that the caller made has one.
    promise: Mutex<Option<Promise>>,
    /// Keeps the work wanted, even if its results are deleted.
    _progress: Option<Arc<Progress>>,
}

impl Handle for EventHandle {
    type Raw = sys::PJRT_Event;
    const NAME: &str = "event";
}

/// Stands for every event that has succeeded by the time it is handed out, as a short launch's has.
static SUCCEEDED: EventHandle =
    EventHandle { event: Event::ready(), promise: Mutex::new(None), _progress: None };

#[inline]
pub(super) unsafe fn destroy(args: &mut sys::PJRT_Event_Destroy_Args) -> Result<()> {
    if args.event != SUCCEEDED.as_raw() {
        // SAFETY: the caller's contract; every other event came from `into_raw`.
        drop(unsafe { EventHandle::reclaim(args.event) });
    }
    Ok(())
}

#[inline]
pub(super) fn succeeded() -> *mut sys::PJRT_Event {
    SUCCEEDED.as_raw()
}

#[inline]
pub(super) fn to_raw(event: Event) -> *mut sys::PJRT_Event {
    if let Some(Ok(())) = event.poll() {
        return succeeded();
    }
    EventHandle { event, promise: Mutex::new(None), _progress: None }.into_raw()
}

/// The event of some results' being ready, for a caller who means to wait for them.
pub(super) fn awaiting(progress: Arc<Progress>) -> *mut sys::PJRT_Event {
    progress.mark_awaited();
    EventHandle { event: progress.ready.clone(), promise: Mutex::new(None), _progress: Some(progress) }
        .into_raw()
}

#[inline]
pub(super) fn is_ready(handle: &EventHandle, args: &mut sys::PJRT_Event_IsReady_Args) -> Result<()> {
    args.is_ready = handle.event.poll().is_some();
    Ok(())
}

#[inline]
pub(super) fn error(handle: &EventHandle, _: &mut sys::PJRT_Event_Error_Args) -> Result<()> {
    handle
        .event
        .poll()
        .unwrap_or_else(|| Err(Error::new(Code::FailedPrecondition, "the event is not ready yet")))
}

pub(super) fn wait(handle: &EventHandle, _: &mut sys::PJRT_Event_Await_Args) -> Result<()> {
    handle.event.wait()
}

#[inline]
pub(super) unsafe fn on_ready(handle: &EventHandle, args: &mut sys::PJRT_Event_OnReady_Args) -> Result<()> {
    let (callback, argument) = (args.callback.ok_or_else(|| null("callback"))?, Portable(args.user_arg));
    // The callback may destroy the handle.
    let event = handle.event.clone();
    // SAFETY: the caller's contract.
    event.on_ready(move |outcome| unsafe { callback(status::to_raw(outcome), *argument.get()) });
    Ok(())
}

pub(super) fn create(args: &mut sys::PJRT_Event_Create_Args) -> Result<()> {
    let (event, promise) = Event::pending();
    args.event = EventHandle { event, promise: Mutex::new(Some(promise)), _progress: None }.into_raw();
    Ok(())
}

pub(super) unsafe fn set(handle: &EventHandle, args: &mut sys::PJRT_Event_Set_Args) -> Result<()> {
    let promise = lock(&handle.promise).take().ok_or_else(|| {
        Error::new(
            Code::FailedPrecondition,
            "the event is set already, or did not come from PJRT_Event_Create",
        )
    })?;
    // SAFETY: the caller's contract.
    promise.complete(unsafe {
        status::from_parts(args.error_code, args.error_message, args.error_message_size)
    });
    Ok(())
}
