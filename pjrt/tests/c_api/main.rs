//! The C API, as a client sees it, over a back end that is just enough to provoke the core.
//!
//! What holds for any plugin is in `ferrule-smoke --full`; here is what Ferrule promises beyond that.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each block plays a caller that keeps the C API's contract"
)]

#[macro_use]
mod client;
mod buffers;
mod launches;
mod queries;
mod table;
mod toy;
mod transfers;
