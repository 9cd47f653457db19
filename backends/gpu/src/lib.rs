//! What the GPU plugins share: a generator of kernels, a cache of their binaries, a pool of memory, launches.
//!
//! A plugin implements [`Driver`] for its vendor's API, and exports [`Gpu`] of that.

#![warn(missing_docs)]

mod backend;
mod binaries;
mod buffer;
mod cache;
mod calls;
mod commands;
mod compile;
mod completion;
mod described;
mod device;
mod driver;
mod generate;
mod graphs;
mod handler;
mod loaded;
mod moves;
mod nodes;
pub mod offline;
mod pool;
mod run;
mod share;
mod stream;
mod target;
mod tasks;
mod transfer;
pub mod vendor;

use ferrule_threads::lock;

pub use backend::Gpu;
pub use described::{Described, Model};
pub use driver::{
    Dialect, Driver, GraphSupport, Grid, Links, Plan, Pointer, Properties, Ranges, Reclaim, Source, Stage,
    Transfer,
};
pub use generate::traffic::Traffic;
pub use nodes::{Node, Work};
