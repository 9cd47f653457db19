//! The profiler extension. Its callers do not all set `struct_size`, so no entry reads it.

use std::mem::offset_of;
use std::ptr;
use std::sync::Mutex;

use ferrule_pjrt_sys::{self as sys, Entry};

use super::{Handle, convert, xspace};
use crate::error::catch_panic;
use crate::event::lock;
use crate::{Error, Result, trace};

#[derive(Default)]
struct Profiler(Mutex<Session>);

#[derive(Default)]
struct Session {
    is_recording: bool,
    /// What was last recorded, serialized.
    data: Vec<u8>,
}

impl Handle for Profiler {
    type Raw = sys::PLUGIN_Profiler;
    const NAME: &str = "profiler";
}

impl Profiler {
    fn start(&self) -> Result<()> {
        trace::start().map(|()| lock(&self.0).is_recording = true)
    }

    fn stop(&self) {
        let mut session = lock(&self.0);
        if std::mem::take(&mut session.is_recording) {
            session.data = trace::stop().as_ref().map(xspace::encode).unwrap_or_default();
        }
    }
}

struct Failure(Error);

impl Handle for Failure {
    type Raw = sys::PLUGIN_Profiler_Error;
    const NAME: &str = "error";
}

unsafe extern "C" fn destroy_error(args: *mut sys::PLUGIN_Profiler_Error_Destroy_Args) {
    // SAFETY: the caller's contract.
    drop(unsafe { args.as_ref().and_then(|args| Failure::reclaim(args.error)) });
}

unsafe extern "C" fn error_message(args: *mut sys::PLUGIN_Profiler_Error_Message_Args) {
    // SAFETY: the caller's contract.
    unsafe {
        if let Some(args) = args.as_mut() {
            let message = Failure::from_raw(args.error).map_or("", |failure| failure.0.message());
            (args.message, args.message_size) = convert::chars(message);
        }
    }
}

macro_rules! entry {
    ($name:ident: |$args:ident| $body:expr) => {{
        unsafe extern "C" fn serve(
            args: *mut <sys::$name as Entry>::Args,
        ) -> *mut sys::PLUGIN_Profiler_Error {
            // SAFETY: the caller's contract.
            let outcome = catch_panic(|| unsafe {
                let $args = args.as_mut().ok_or_else(|| super::null("arguments"))?;
                $body
            });
            outcome.map_or_else(|error| Failure(error).into_raw(), |()| ptr::null_mut())
        }
        Some(serve)
    }};
}

extern "C" fn destroy_nothing(_: *mut sys::PLUGIN_Profiler_ConsumeResult_Destroy_Args) {}

fn not_continuous() -> Result<()> {
    Err(Error::unimplemented("a trace cannot be read while it is recorded; stop it, and collect its data"))
}

pub(super) const API: &sys::PLUGIN_Profiler_Api = &sys::PLUGIN_Profiler_Api {
    // jaxlib 0.10 crashes on any other size, and later ones take it to mean that the last three are missing.
    struct_size: offset_of!(sys::PLUGIN_Profiler_Api, consume),
    priv_: ptr::null_mut(),
    error_destroy: Some(destroy_error),
    error_message: Some(error_message),
    error_get_code: entry!(PLUGIN_Profiler_Error_GetCode: |args| {
        Failure::from_raw(args.error).map(|failure| args.code = failure.0.code() as i32)
    }),
    create: entry!(PLUGIN_Profiler_Create: |args| {
        args.profiler = Profiler::default().into_raw();
        Ok(())
    }),
    destroy: entry!(PLUGIN_Profiler_Destroy: |args| {
        Profiler::reclaim(args.profiler).inspect(|profiler| profiler.stop());
        Ok(())
    }),
    start: entry!(PLUGIN_Profiler_Start: |args| Profiler::from_raw(args.profiler)?.start()),
    stop: entry!(PLUGIN_Profiler_Stop: |args| Profiler::from_raw(args.profiler).map(Profiler::stop)),
    // The header has the caller come back with a buffer of its own; jaxlib reads ours.
    collect_data: entry!(PLUGIN_Profiler_CollectData: |args| {
        let data = &mut lock(&Profiler::from_raw(args.profiler)?.0).data;
        if args.buffer.is_null() {
            args.buffer = data.as_mut_ptr();
        } else {
            ptr::copy(data.as_ptr(), args.buffer, data.len());
        }
        args.buffer_size_in_bytes = data.len();
        Ok(())
    }),
    consume: entry!(PLUGIN_Profiler_Consume: |_args| not_continuous()),
    consume_result_destroy: Some(destroy_nothing),
    serialize: entry!(PLUGIN_Profiler_Serialize: |_args| not_continuous()),
};
