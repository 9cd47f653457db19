//! The objects behind the C API's handles, and their rules. Nothing here names a C type.

pub(crate) mod buffer;
pub(crate) mod client;
pub(crate) mod contents;
pub(crate) mod executable;
pub(crate) mod form;
pub(crate) mod launch;
pub(crate) mod process;
pub(crate) mod protos;
pub(crate) mod queue;
pub(crate) mod stored;
