//! `cargo xtask dist`. Wheels are made with Python's tools, so the work is in `python/ferrule_release`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use crate::header;
use crate::project::Project;
use crate::python::Environment;

#[derive(Args)]
pub struct Options {
    /// Any of cpu, cuda12, cuda13, rocm and oneapi; by default all. The sdist comes with cpu.
    back_ends: Vec<String>,
    /// Make release candidate N: the version ends in rcN.
    #[arg(long, value_name = "N")]
    rc: Option<u32>,
    /// Make a nightly build: the version ends in .devYYYYMMDD.
    #[arg(long, conflicts_with = "rc")]
    nightly: bool,
    /// Where the results go; by default `dist` in the checkout.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The processor, x86_64 or aarch64, or its Linux triple; by default this machine's.
    #[arg(long, value_parser = parse_target)]
    target: Option<&'static str>,
}

fn parse_target(text: &str) -> Result<&'static str> {
    let text = text.trim().to_lowercase().replace("x86-64", "x86_64");
    let architecture = text.strip_suffix("-unknown-linux-gnu").unwrap_or(&text);
    (["x86_64", "aarch64"].into_iter().find(|known| *known == architecture))
        .context("there are wheels for Linux on x86_64 and aarch64")
}

pub fn run(project: &Project, environment: &Environment, options: Options) -> Result<()> {
    let out = options.out.map_or(Ok(project.shell.current_dir().join("dist")), std::path::absolute)?;
    let folders = [
        ("--out", out),
        ("--include", header::pinned(project, environment)?),
        ("--build-folder", project.target.join("dist")),
        ("--xtask", std::env::current_exe()?),
    ];
    let command = environment.python().args(["-m", "ferrule_release"]).env("PYTHONPATH", "python");
    (folders.into_iter().fold(command, |command, (name, path)| command.arg(name).arg(path)))
        .args(options.rc.map(|number| format!("--rc={number}")))
        .args(options.nightly.then_some("--nightly"))
        .args(options.target.map(|architecture| format!("--architecture={architecture}")))
        .args(options.back_ends)
        .quiet()
        .run()
        .ok()
        .context("no release was made")
}

#[cfg(test)]
mod tests {
    use super::parse_target;

    #[test]
    fn a_target_is_read_as_people_type_it() {
        for text in ["aarch64", " AArch64 ", "aarch64-unknown-linux-gnu"] {
            assert_eq!(parse_target(text).unwrap(), "aarch64");
        }
        assert_eq!(parse_target("x86-64").unwrap(), "x86_64");
        for text in ["", "aarch64-apple-darwin", "x86_64-unknown-linux-musl"] {
            assert!(parse_target(text).is_err(), "{text:?}");
        }
    }
}
