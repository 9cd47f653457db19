//! A safe layer for writing PJRT plugins.
//!
//! Implement [`Backend`] and name the type in [`export_plugin!`], in a crate of type `cdylib`.

#![warn(missing_docs)]

mod array;
mod backend;
mod c;
mod device;
mod engine;
mod error;
mod event;
mod host;
mod launch;
mod program;

pub use array::{ArrayType, ElementType};
pub use backend::Backend;
pub use device::{CreateOptions, DeviceInfo, KeyValueStore, MemoryKind, MemoryStats, Place, Value};
pub use error::{Code, Error, Result};
pub use event::{Event, Promise};
pub use host::{ForeignMemory, HostArray};
pub use launch::{HostChannels, Launch, LaunchDevice, Outcome};
pub use program::{CompileOptions, Cost, Description, MemoryUse, Port, Program, Sharding};

/// The address of the `PJRT_Api` that serves a back end, for a client in the same program, such as a test.
pub fn api<B: Backend>() -> *const std::ffi::c_void {
    std::ptr::from_ref(c::Tables::<B>::API).cast()
}

/// Defines `GetPjrtApi`, the one symbol of a plugin, for a type that implements [`Backend`].
#[macro_export]
macro_rules! export_plugin {
    ($backend:ty) => {
        /// The plugin's table of PJRT functions.
        #[unsafe(no_mangle)]
        pub extern "C" fn GetPjrtApi() -> *const ::std::ffi::c_void {
            $crate::api::<$backend>()
        }
    };
}
