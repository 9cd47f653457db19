//! A safe layer for writing PJRT plugins.
//!
//! Implement [`Backend`] and name the type in [`export_plugin!`], in a crate of type `cdylib`.

#![warn(missing_docs)]
#![allow(dead_code)]

mod array;
mod backend;
mod device;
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

/// Defines `GetPjrtApi`, the one symbol of a plugin, for a type that implements [`Backend`].
#[macro_export]
macro_rules! export_plugin {
    ($backend:ty) => {
        const _: &str = <$backend as $crate::Backend>::PLATFORM_NAME;
    };
}
