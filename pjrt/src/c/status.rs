//! `PJRT_Error`.

use std::ffi::{c_char, c_void};
use std::ptr;

use ferrule_pjrt_sys::{self as sys, Versioned};

use super::{Handle, convert};
use crate::{Code, Error, Result};

/// Newer callers may use the table at the start, older ones the entries of `PJRT_Api`.
#[repr(C)]
pub(super) struct Status {
    base: sys::PJRT_Error,
    error: Error,
}

impl Handle for Status {
    type Raw = sys::PJRT_Error;
    const NAME: &str = "error";
}

const FUNCTIONS: &sys::PJRT_Error_FunctionTable = {
    unsafe extern "C" fn destroy(raw: *mut sys::PJRT_Error) {
        // SAFETY: the caller's contract.
        drop(unsafe { Status::reclaim(raw) });
    }
    unsafe extern "C" fn message(raw: *const sys::PJRT_Error, text: *mut *const c_char, size: *mut usize) {
        // SAFETY: the caller's contract; it found this function through a live error.
        unsafe { (*text, *size) = convert::chars((*raw.cast::<Status>()).error.message()) };
    }
    unsafe extern "C" fn get_code(raw: *const sys::PJRT_Error) -> sys::PJRT_Error_Code {
        // SAFETY: the caller found this function through a live error.
        unsafe { (*raw.cast::<Status>()).error.code() as sys::PJRT_Error_Code }
    }
    extern "C" fn for_each_payload(
        _: *const sys::PJRT_Error,
        _: sys::PJRT_Error_PayloadVisitor,
        _: *mut c_void,
    ) {
    }
    &sys::PJRT_Error_FunctionTable {
        struct_size: sys::PJRT_Error_FunctionTable::STRUCT_SIZE,
        instance_size: size_of::<sys::PJRT_Error>(),
        extension_start: ptr::null_mut(),
        destroy: Some(destroy),
        message: Some(message),
        get_code: Some(get_code),
        for_each_payload: Some(for_each_payload),
    }
};

#[inline]
pub(super) fn to_raw(outcome: Result<()>) -> *mut sys::PJRT_Error {
    outcome.map_or_else(allocate, |()| ptr::null_mut())
}

#[cold]
fn allocate(error: Error) -> *mut sys::PJRT_Error {
    log::debug!("{:?}: {error}", error.code());
    Status { base: sys::PJRT_Error { vtable: FUNCTIONS }, error }.into_raw()
}

/// Takes back an error that a callback made with [`CALLBACK_ERROR`].
///
/// # Safety
/// `raw` is null or such an error.
pub(super) unsafe fn from_callback(raw: *mut sys::PJRT_Error) -> Result<()> {
    // SAFETY: as promised.
    unsafe { Status::reclaim(raw) }.map_or(Ok(()), |status| Err(status.error))
}

/// The outcome that a code and a message stand for.
///
/// # Safety
/// `message` is null or has `size` bytes.
pub(crate) unsafe fn from_parts(
    code: sys::PJRT_Error_Code,
    message: *const c_char,
    size: usize,
) -> Result<()> {
    use Code::*;
    const CODES: [Code; 16] = [
        Cancelled,
        Unknown,
        InvalidArgument,
        DeadlineExceeded,
        NotFound,
        AlreadyExists,
        PermissionDenied,
        ResourceExhausted,
        FailedPrecondition,
        Aborted,
        OutOfRange,
        Unimplemented,
        Internal,
        Unavailable,
        DataLoss,
        Unauthenticated,
    ];
    if code == sys::PJRT_Error_Code_OK {
        return Ok(());
    }
    // SAFETY: as promised.
    let message = unsafe { convert::text(message, size) }.unwrap_or_default();
    Err(Error::new(CODES.into_iter().find(|known| *known as u32 == code).unwrap_or(Unknown), message))
}

/// How the caller's callbacks make an error for us.
pub(super) const CALLBACK_ERROR: sys::PJRT_CallbackError = {
    unsafe extern "C" fn make(
        code: sys::PJRT_Error_Code,
        message: *const c_char,
        size: usize,
    ) -> *mut sys::PJRT_Error {
        // SAFETY: the caller's contract.
        to_raw(unsafe { from_parts(code, message, size) })
    }
    Some(make)
};

pub(super) fn message(status: &Status, args: &mut sys::PJRT_Error_Message_Args) -> Result<()> {
    (args.message, args.message_size) = convert::chars(status.error.message());
    Ok(())
}

pub(super) fn code(status: &Status, args: &mut sys::PJRT_Error_GetCode_Args) -> Result<()> {
    args.code = status.error.code() as sys::PJRT_Error_Code;
    Ok(())
}

/// Errors carry no payloads, so there is nothing to visit.
pub(super) fn for_each_payload(_: &Status, _: &mut sys::PJRT_Error_ForEachPayload_Args) -> Result<()> {
    Ok(())
}
