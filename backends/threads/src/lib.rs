//! The pool of threads, their floating-point mode, and what a `fork` does to them.

#![warn(missing_docs)]

mod cancel;
mod float_mode;
mod fork;
mod pool;
mod sync;
mod team;

pub use cancel::{cancellable, is_cancelled};
pub use float_mode::FlushSubnormals;
pub use fork::Generation;
pub use pool::Threads;
pub use sync::lock;
pub use team::{Cancelled, Team, check_cancelled};
