//! What goes wrong: at the crate's border, and within one entry of a batch.

use std::fmt;

use ferrule_memory::OutOfMemory;
use ferrule_threads::Cancelled;

/// Why a routine could not be made or run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The sizes, the buffers or a sparse matrix's indices make no sense.
    Invalid(String),
    /// The system had no room for the working space.
    OutOfMemory(OutOfMemory),
    /// Nobody wants the results any more, and they are unfinished.
    Cancelled,
}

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

/// Why a method stops early.
pub(crate) enum Stop {
    /// The problem has no answer, or the iteration did not find it. The results are NaN.
    NoAnswer,
    OutOfMemory(OutOfMemory),
    Cancelled,
}

pub(crate) type Result<T, E = Stop> = std::result::Result<T, E>;

impl From<OutOfMemory> for Stop {
    fn from(cause: OutOfMemory) -> Self {
        Self::OutOfMemory(cause)
    }
}

impl From<Cancelled> for Stop {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

/// `None` where there is no answer.
pub(crate) fn answer<T, E: From<OutOfMemory> + From<Cancelled>>(outcome: Result<T>) -> Result<Option<T>, E> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Stop::NoAnswer) => Ok(None),
        Err(Stop::OutOfMemory(cause)) => Err(cause.into()),
        Err(Stop::Cancelled) => Err(Cancelled.into()),
    }
}
