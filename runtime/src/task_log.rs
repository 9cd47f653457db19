//! `FERRULE_TASK_LOG`: a file that gets the [record](ferrule_threads::task_log) of each run's tasks.

use std::fs::File;
use std::io::Write;

use ferrule_pjrt::{Error, Result};

use crate::settings;

const SETTING: &str = "FERRULE_TASK_LOG";

pub(crate) struct TaskLog {
    path: String,
}

impl TaskLog {
    pub fn from_settings() -> Result<Option<Self>> {
        Ok(settings::text(SETTING)?.map(|path| Self { path }))
    }

    /// Calls `run`, with all its tasks on this thread, and appends their record.
    #[cold]
    pub fn record<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let (outcome, line) = ferrule_threads::task_log::record(run);
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(line.as_bytes())).map_err(|error| {
            Error::invalid_argument(format!("{SETTING}: cannot write {}: {error}", self.path))
        })?;
        outcome
    }
}
