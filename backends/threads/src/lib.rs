//! The pool of threads, their floating-point mode, and what a `fork` does to them.
//!
//! [`Threads`] is the interface. `pool` says how threads find work and wait for it; `parts` and `graph` are the two
//! kinds of work.

#![warn(missing_docs)]

mod cancel;
mod float_mode;
mod fork;
mod graph;
mod job;
mod parts;
mod pool;
mod seat;
mod sync;
pub mod task_log;
mod team;
mod threads;

pub use cancel::{cancellable, is_cancelled, with_cancellation};
pub use float_mode::FlushSubnormals;
pub use fork::Generation;
pub use graph::TaskGraph;
pub use sync::lock;
pub use team::{Cancelled, Team, check_cancelled};
pub use threads::Threads;
