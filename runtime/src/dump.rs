//! `FERRULE_DUMP`: each stage of each compile, as numbered files.

use std::fmt::{Display, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use ferrule_pjrt::{Error, Result};

use crate::settings;

/// The longest part of a folder's name that comes from the program.
const NAME_LENGTH: usize = 80;

/// The record of one compile. It writes nothing unless the setting names a folder.
pub(crate) struct Dump {
    folder: Option<PathBuf>,
    stage_count: usize,
    stage_start: Instant,
    timings: String,
}

impl Dump {
    /// Starts the record of a program that has been read since `start`.
    pub fn new(program_name: &str, start: Instant) -> Result<Self> {
        static COMPILES: AtomicUsize = AtomicUsize::new(0);
        let folder = settings::text("FERRULE_DUMP")?.map(|root| {
            let safe = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
            let name: String = program_name.chars().take(NAME_LENGTH).map(safe).collect();
            PathBuf::from(root).join(format!(
                "{}-{:04}-{name}",
                std::process::id(),
                COMPILES.fetch_add(1, Ordering::Relaxed)
            ))
        });
        Ok(Self { folder, stage_count: 0, stage_start: start, timings: String::new() })
    }

    /// Records a stage that has just ended.
    pub fn text(&mut self, file_name: &str, contents: &dyn Display) -> Result<()> {
        self.stage(file_name, || contents.to_string())
    }

    /// The same, for contents that need not be text.
    pub fn stage<T: AsRef<[u8]>>(&mut self, file_name: &str, contents: impl FnOnce() -> T) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        self.stage_count += 1;
        let file_name = format!("{}-{file_name}", self.stage_count);
        let _ =
            writeln!(self.timings, "{file_name}: {:.3} ms", self.stage_start.elapsed().as_secs_f64() * 1e3);
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(folder.join(file_name), contents()))
            .and_then(|()| std::fs::write(folder.join("timings.txt"), &self.timings))
            .map_err(|error| {
                Error::invalid_argument(format!(
                    "FERRULE_DUMP: cannot write to {}: {error}",
                    folder.display()
                ))
            })?;
        self.stage_start = Instant::now();
        Ok(())
    }
}
