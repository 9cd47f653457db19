//! The checkout, and what cargo builds in it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

/// The checkout. Its shell starts every command at the root.
pub struct Project {
    pub shell: Shell,
    /// Cargo's target folder, as an absolute path.
    pub target: PathBuf,
}

impl Project {
    pub fn open() -> Result<Self> {
        let shell = Shell::new()?;
        // Read at run time, so that a checkout that has moved is still found.
        let manifest = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        shell.change_dir(Path::new(&manifest).parent().context("xtask is not inside a checkout")?);

        // This program is `<target>/<profile>/xtask`, however the target folder was chosen.
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned();
        Ok(Self { shell, target })
    }

    pub fn cargo(&self) -> Cmd<'_> {
        self.shell.cmd(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
    }

    pub fn cpu_plugin(&self) -> PathBuf {
        self.target.join("release/libferrule_cpu.so")
    }

    pub fn build_cpu_plugin(&self) -> Result<()> {
        Ok(self.cargo().args(["build", "--release", "--package", "ferrule-cpu"]).run()?)
    }

    pub fn smoke_test(&self, options: &[&str]) -> Result<()> {
        let run = ["run", "--quiet", "--release", "--package", "ferrule-smoke", "--"];
        Ok(self.cargo().args(run).args(options).arg(self.cpu_plugin()).run()?)
    }
}
