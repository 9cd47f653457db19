//! Settings from the environment, as people type them.

use std::env::{self, VarError};

use ferrule_pjrt::{Error, Result};
use ferrule_threads::Threads;

/// A setting without the spaces around it; `None` if it is unset or empty.
pub fn text(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(error) => Err(Error::invalid_argument(format!("{name}: {error}"))),
    }
}

/// A whole number from 1 to `most`.
pub fn count(name: &str, most: usize) -> Result<Option<usize>> {
    let parse = |value: String| {
        let count = value.parse().ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| {
            Error::invalid_argument(format!(
                "{name} is {value:?}; it must be a whole number from 1 to {most}"
            ))
        })
    };
    text(name)?.map(parse).transpose()
}

/// `FERRULE_THREADS`, or else the number of processors that this process may use.
pub fn thread_count() -> Result<usize> {
    Ok(count("FERRULE_THREADS", Threads::MOST)?.unwrap_or_else(Threads::default_count))
}

/// One of some names, in any letter case.
///
/// ```
/// let is_fast = ferrule_runtime::settings::choice("MY_PLUGIN_MODE", &[("fast", true), ("exact", false)])?;
/// assert_eq!(is_fast, None);
/// # Ok::<(), ferrule_pjrt::Error>(())
/// ```
pub fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let parse = |value: String| {
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&value));
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(choice, _)| choice).collect();
            Error::invalid_argument(format!("{name} is {value:?}; it must be one of {}", names.join(", ")))
        })
    };
    text(name)?.map(parse).transpose()
}

/// On or off, in any of the usual words.
pub fn switch(name: &str) -> Result<Option<bool>> {
    choice(name, &[("1", true), ("0", false), ("on", true), ("off", false), ("true", true), ("false", false)])
}
