//! Opening a plugin and calling its table.
//!
//! Nothing here can make a faulty plugin safe. We keep our side of the C API's contract, and the full
//! checks run in child processes, so that a plugin that breaks its side is a finding.

use std::ffi::c_char;
use std::path::Path;
use std::{fmt, ptr};

use anyhow::{Context, Result, ensure};
use ferrule_pjrt_sys::{self as sys, Versioned};

/// Calls an entry with the given fields set and the others zero, and returns the arguments as it left them.
macro_rules! call {
    ($api:expr, $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        type Args = <ferrule_pjrt_sys::$name as ferrule_pjrt_sys::Entry>::Args;
        let mut args = Args { $($field $(: $value)?,)* ..<Args as ferrule_pjrt_sys::Versioned>::new() };
        // SAFETY: each use of this macro passes pointers that outlive the call, or the event that it returns.
        unsafe { $api.invoke(stringify!($name), $api.table.$name, &mut args) }.map(|()| args)
    }};
}
pub(crate) use call;

/// An error that the plugin returned.
#[derive(Debug)]
pub struct Status {
    pub entry: &'static str,
    pub code: sys::PJRT_Error_Code,
    pub message: String,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: &str = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS \
            PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL \
            UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
        let code = NAMES.split(' ').nth(self.code as usize).unwrap_or("an unknown code");
        write!(formatter, "{} returned {code}: {}", self.entry, self.message)
    }
}

impl std::error::Error for Status {}

pub struct Api {
    /// A copy of the plugin's table, in which the entries that it is too short to hold are null.
    pub table: sys::PJRT_Api,
}

// SAFETY: the C API may be called from any thread.
unsafe impl Sync for Api {}

impl Api {
    /// Opens a plugin for the rest of the process, and initializes it.
    pub fn open(path: &Path) -> Result<&'static Self> {
        // With no folder in the path, `dlopen` would search the system's libraries.
        let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
        // SAFETY: the user asked us to run this library's code.
        let library = unsafe { libloading::Library::new(&path) }
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mut table = sys::PJRT_Api::default();
        // SAFETY: a plugin's `GetPjrtApi` has this type, and its table is as long as its first field says.
        unsafe {
            let get = (library.get::<unsafe extern "C" fn() -> *const sys::PJRT_Api>("GetPjrtApi"))
                .with_context(|| format!("{} is not a PJRT plugin", path.display()))?;
            let theirs = get();
            ensure!(!theirs.is_null(), "GetPjrtApi returned null");
            let size = theirs.cast::<usize>().read().min(sys::PJRT_Api::STRUCT_SIZE);
            ptr::copy_nonoverlapping(theirs.cast::<u8>(), ptr::from_mut(&mut table).cast(), size - size % 8);
        }
        std::mem::forget(library);
        let api = &*Box::leak(Box::new(Self { table }));
        let (major, minor) = api.version();
        ensure!(
            major == sys::PJRT_API_MAJOR as i32,
            "the plugin has API version {major}.{minor}, and this tool knows 0.x"
        );
        call!(api, PJRT_Plugin_Initialize {})?;
        Ok(api)
    }

    pub fn version(&self) -> (i32, i32) {
        (self.table.pjrt_api_version.major_version, self.table.pjrt_api_version.minor_version)
    }

    /// # Safety
    /// `args` keeps the contract of the entry.
    pub unsafe fn invoke<Args>(
        &self,
        entry: &'static str,
        function: Option<unsafe extern "C" fn(*mut Args) -> *mut sys::PJRT_Error>,
        args: *mut Args,
    ) -> Result<(), Status> {
        let Some(function) = function else {
            return Err(Status {
                entry,
                code: sys::PJRT_Error_Code_UNIMPLEMENTED,
                message: "the table lacks it".into(),
            });
        };
        // SAFETY: as promised.
        unsafe { self.take_error(entry, function(args)) }
    }

    /// Reads and destroys an error.
    ///
    /// # Safety
    /// `error` is null, or a live error of this plugin.
    pub unsafe fn take_error(&self, entry: &'static str, error: *mut sys::PJRT_Error) -> Result<(), Status> {
        if error.is_null() {
            return Ok(());
        }
        let mut code =
            sys::PJRT_Error_GetCode_Args { error, code: sys::PJRT_Error_Code_UNKNOWN, ..Versioned::new() };
        let mut message = sys::PJRT_Error_Message_Args { error, ..Versioned::new() };
        // SAFETY: the error is live until the last of these calls, and its message is copied before that.
        unsafe {
            self.table.PJRT_Error_GetCode.map(|get| get(&mut code));
            self.table.PJRT_Error_Message.inspect(|get| get(&mut message));
            let message = text(message.message, message.message_size);
            (self.table.PJRT_Error_Destroy)
                .inspect(|destroy| destroy(&mut sys::PJRT_Error_Destroy_Args { error, ..Versioned::new() }));
            Err(Status { entry, code: code.code, message })
        }
    }
}

/// Copies a list that the plugin returned.
///
/// # Safety
/// `first` is null or points to `count` values.
pub unsafe fn list<T: Clone>(first: *const T, count: usize) -> Vec<T> {
    // SAFETY: as promised.
    if first.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(first, count) }.to_vec() }
}

/// Copies a string that the plugin returned.
///
/// # Safety
/// As for [`list`].
pub unsafe fn text(first: *const c_char, size: usize) -> String {
    // SAFETY: as promised.
    String::from_utf8_lossy(&unsafe { list(first.cast::<u8>(), size) }).into_owned()
}

/// Makes a call, and copies the list (or with `text`, the string) in two of its output fields.
macro_rules! fetch {
    ($reader:ident, $first:ident, $count:ident, $($call:tt)*) => {
        // SAFETY: the plugin returns a pointer with its count, valid until its owner is destroyed.
        $crate::plugin::call!($($call)*).map(|args| unsafe { $crate::plugin::$reader(args.$first, args.$count) })
    };
}
pub(crate) use fetch;
