//! Turns StableHLO into a schedule of kernels and library calls, for any target.

#![forbid(unsafe_code)]

pub mod kernel;
mod scalar;
