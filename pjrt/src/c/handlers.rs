//! The FFI extension, through which handlers and the types of their state are registered.
//!
//! Its entry takes one function, where a handler may have one for each stage. So a platform's name may end in
//! `/instantiate`, `/prepare` or `/initialize`; such a stage joins the next handler of its target.

use std::ffi::c_void;

use ferrule_pjrt_sys as sys;

use super::{convert, null};
use crate::ffi::registry::{self, EXECUTE, STAGE_NAMES};
use crate::{Error, Result};

pub(super) unsafe fn register(args: &mut sys::PJRT_FFI_Register_Handler_Args) -> Result<()> {
    // SAFETY: the caller's contract, by which `handler` is null or such a function.
    let (target, platform, handler) = unsafe {
        (
            convert::text(args.target_name, args.target_name_size)?,
            convert::text(args.platform_name, args.platform_name_size)?,
            std::mem::transmute::<*mut c_void, sys::XLA_FFI_Handler>(args.handler),
        )
    };
    let stage = match platform.split_once('/') {
        None => EXECUTE,
        Some((_, stage)) => STAGE_NAMES.iter().position(|&name| name == stage).ok_or_else(|| {
            Error::invalid_argument(format!("{target}: the stage {stage:?} is none of {STAGE_NAMES:?}"))
        })?,
    };
    registry::add_handler(&target, stage, Some(handler.ok_or_else(|| null("handler"))?));
    Ok(())
}

pub(super) unsafe fn register_type(args: &mut sys::PJRT_FFI_Type_Register_Args) -> Result<()> {
    // SAFETY: the caller's contract.
    let (name, info) =
        unsafe { (convert::bytes(args.type_name, args.type_name_size)?, args.type_info.as_ref()) };
    args.type_id = registry::add_type(name, args.type_id, info.and_then(|info| info.deleter));
    Ok(())
}
