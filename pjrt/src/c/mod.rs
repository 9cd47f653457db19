//! The C side: the function table, and the translation of each call.
//!
//! Every call comes through [`enter`]. A function here is `unsafe` when it follows pointers in its arguments,
//! and its contract is then the C API's: each pointer is null or valid for the size given beside it, and each
//! handle is null or was made by this plugin and is not destroyed. Comments call that *the caller's contract*.

/// Defines entries that answer from one handle, and follow no pointer.
macro_rules! getters {
    (<B> |$handle:ident: $type:ty, $args:ident| $(fn $name:ident($arguments:ident) $body:block)*) => {$(
        #[inline]
        pub(super) fn $name<B: Backend>($handle: $type, $args: &mut sys::$arguments) -> Result<()> {
            $body;
            Ok(())
        }
    )*};
    (|$handle:ident: $type:ty, $args:ident| $(fn $name:ident($arguments:ident) $body:block)*) => {$(
        #[inline]
        pub(super) fn $name($handle: $type, $args: &mut sys::$arguments) -> Result<()> {
            $body;
            Ok(())
        }
    )*};
}

mod buffer;
mod channels;
mod client;
mod convert;
mod device;
mod event;
mod executable;
mod execute;
mod handlers;
mod import;
mod layouts;
mod partitioners;
mod profiler;
mod status;
mod table;
mod topology;
mod transfer;
mod xspace;

use std::ptr;

pub(crate) use convert::primitive_type;
pub(crate) use device::Directory;
use ferrule_pjrt_sys::{self as sys, Versioned};
pub(crate) use partitioners::ask as ask_partitioner;
pub(crate) use status::from_parts;
pub(crate) use table::Tables;

use crate::error::catch_panic;
use crate::{Error, Result};

/// The one door from C: checks the size of the arguments, stops panics, and makes the error.
///
/// A newer caller's extra fields are left alone. An older caller, whose struct has at least `oldest_size`
/// bytes, is served from a copy in which the missing fields are zero.
///
/// # Safety
/// `args` is null, or points to as many bytes as its `struct_size` says.
#[inline]
unsafe fn enter<Args: Versioned>(
    name: &'static str,
    args: *mut Args,
    oldest_size: usize,
    body: impl FnOnce(&mut Args) -> Result<()>,
) -> *mut sys::PJRT_Error {
    // SAFETY: the struct starts with its size.
    let size = unsafe { args.cast::<usize>().as_ref() }.copied().unwrap_or(0);
    // A tiny call from JAX comes through here twenty times, so all that is rare lies elsewhere.
    if size < Args::STRUCT_SIZE || log::max_level() == log::LevelFilter::Trace {
        // SAFETY: as promised.
        return status::to_raw(unsafe { enter_slowly(name, args, size, oldest_size, body) });
    }
    // SAFETY: the whole struct is there, and the caller leaves it to us during the call.
    status::to_raw(catch_panic(|| body(unsafe { &mut *args })))
}

/// # Safety
/// `args` points to `size` bytes, which is what its `struct_size` says.
#[cold]
#[inline(never)]
unsafe fn enter_slowly<Args: Versioned>(
    name: &str,
    args: *mut Args,
    size: usize,
    oldest_size: usize,
    body: impl FnOnce(&mut Args) -> Result<()>,
) -> Result<()> {
    catch_panic(|| {
        log::trace!("{name}");
        if size < oldest_size {
            return Err(too_short(name, size, oldest_size));
        }
        // SAFETY: `size` bytes are there.
        let mut copy = (size < Args::STRUCT_SIZE).then(|| unsafe { widen(args) });
        // SAFETY: with no copy the whole struct is there, and the caller leaves it to us during the call.
        let outcome = body(copy.as_mut().unwrap_or_else(|| unsafe { &mut *args }));
        if let Some(copy) = &copy {
            // SAFETY: both structs have `size` bytes.
            unsafe { ptr::copy_nonoverlapping(ptr::from_ref(copy).cast::<u8>(), args.cast(), size) };
        }
        outcome
    })
}

#[cold]
fn too_short(name: &str, size: usize, oldest_size: usize) -> Error {
    Error::invalid_argument(format!(
        "the arguments of {name} are null or too short: struct_size is {size}, and must be at least {oldest_size}"
    ))
}

/// Copies the fields that both sides know; the others are zero.
///
/// # Safety
/// `value` points to as many bytes as its `struct_size` says.
unsafe fn widen<T: Versioned>(value: *const T) -> T {
    let mut copy = T::default();
    // SAFETY: the count is within both structs.
    unsafe {
        let (from, to) = (value.cast::<u8>(), ptr::from_mut(&mut copy).cast());
        match value.cast::<usize>().read() {
            size if size < T::STRUCT_SIZE => ptr::copy_nonoverlapping(from, to, size),
            // A constant count needs no call.
            _ => ptr::copy_nonoverlapping(from, to, T::STRUCT_SIZE),
        }
    }
    copy
}

/// A Rust type that C holds as a pointer to the opaque type `Raw`.
trait Handle: Sized {
    type Raw;
    /// What to call it in an error.
    const NAME: &'static str;

    /// A pointer that lives as long as `self`, which C must not destroy.
    fn as_raw(&self) -> *mut Self::Raw {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// A pointer that C must destroy.
    fn into_raw(self) -> *mut Self::Raw {
        Box::into_raw(Box::new(self)).cast()
    }

    /// # Safety
    /// `raw` is null, or points to a `Self` that lives for `'a`.
    #[inline]
    unsafe fn from_raw<'a>(raw: *const Self::Raw) -> Result<&'a Self> {
        // SAFETY: as promised.
        unsafe { raw.cast::<Self>().as_ref() }.ok_or_else(|| null(Self::NAME))
    }

    /// # Safety
    /// `raw` is null, or came from [`into_raw`](Self::into_raw) and is not used again.
    unsafe fn reclaim(raw: *mut Self::Raw) -> Option<Box<Self>> {
        // SAFETY: as promised.
        (!raw.is_null()).then(|| unsafe { Box::from_raw(raw.cast()) })
    }
}

#[cold]
fn null(what: &str) -> Error {
    Error::invalid_argument(format!("the pointer to the {what} is null"))
}

/// Raw pointers that may cross threads: either ours, to data that is never written and lives as long as they
/// do, or the caller's, which the C API lets us use from any thread.
#[repr(transparent)]
struct Portable<T>(T);

/// Types in which only the C API's raw pointers keep the compiler from sharing them.
trait CPointers {}

impl<T> CPointers for *mut T {}
impl<T> CPointers for *const T {}
impl<T: CPointers> CPointers for Vec<T> {}
impl<T: CPointers> CPointers for &[T] {}
impl CPointers for sys::PJRT_Client_Create_Args {}
impl CPointers for sys::PJRT_Client_CreateViewOfDeviceBuffer_Args {}
impl CPointers for sys::PJRT_Memory {}
impl CPointers for sys::PJRT_NamedValue {}
impl CPointers for sys::PJRT_RecvCallbackInfo {}
impl CPointers for sys::PJRT_SendCallbackInfo {}

// SAFETY: see the type. Using a raw pointer takes `unsafe` again, with its own reason.
unsafe impl<T: CPointers> Send for Portable<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: CPointers> Sync for Portable<T> {}

impl<T> Portable<T> {
    /// A method, so that a closure captures the wrapper and not its field.
    fn get(&self) -> &T {
        &self.0
    }
}
