//! What goes wrong when planning or running a kernel.

use std::fmt;

use ferrule_memory::OutOfMemory;
use ferrule_threads::Cancelled;

/// Why a kernel could not be planned or run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The description contradicts itself, or the slices do not match it.
    Invalid(String),
    /// The system had no room for the working space.
    OutOfMemory(OutOfMemory),
    /// Nobody wants the result any more, and it is unfinished.
    Cancelled,
}

/// The result of planning or running a kernel.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(message) => formatter.write_str(message),
            Self::OutOfMemory(cause) => write!(formatter, "{cause} of working space"),
            Self::Cancelled => formatter.write_str("the run was cancelled"),
        }
    }
}

impl std::error::Error for Error {}

impl From<OutOfMemory> for Error {
    fn from(cause: OutOfMemory) -> Self {
        Self::OutOfMemory(cause)
    }
}

impl From<Cancelled> for Error {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
