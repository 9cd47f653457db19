//! Turns StableHLO into a schedule of kernels and library calls, for any target.
//!
//! [`compile`] lists the stages. Every pass takes time close to linear in the size of the program.

#![forbid(unsafe_code)]

mod classify;
mod combiner;
mod counter;
mod effects;
mod fuse;
pub mod kernel;
mod lower;
mod open_loops;
pub mod pairs;
mod partition;
mod pipeline;
mod plan;
mod print;
mod restructure;
mod scalar;
mod schedule;
mod simplify;
mod target;
pub mod tile;
mod verify;

pub use classify::{is_foreign, is_python_callback};
pub use open_loops::has_open_loop;
pub use partition::{CustomOp, CustomPartition, Devices, Distribution, Partitioned, Partitioner, partition};
pub use pipeline::{Compiled, Stage, compile};
pub use schedule::{
    Action, Addend, Block, BufferId, Call, Product, ProductDimension, ProductStart, Schedule, Span, Step,
};
pub use simplify::expand::ANNOTATIONS;
pub use target::{LoopDivision, ProductSize, Target, TileLimits};
pub use verify::{Violation, verify_simplified};
