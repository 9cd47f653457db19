//! StableHLO: the IR, its readers, a verifier and a reference evaluator.
//!
//! The IR differs from the specification in three ways, all settled by the readers: every shape is static,
//! tuples are flattened into their leaves, and a token is a scalar of type [`ElementType::Token`].

#![forbid(unsafe_code)]

mod attributes;
mod error;
pub mod evaluate;
mod literal;
mod module;
mod op;
mod sharding;
mod types;

pub use attributes::*;
pub use error::{Error, ErrorKind, Result};
pub use literal::Literal;
pub use module::*;
pub use op::*;
pub use sharding::*;
pub use types::*;
