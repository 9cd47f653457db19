//! The project's commands: `cargo xtask --help` lists them.
//!
//! Each does its own set-up from cargo and Python alone, and writes only under cargo's target folder.

#![forbid(unsafe_code)]

mod project;
mod python;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::project::Project;
use crate::python::Environment;

/// Builds, tests and measures Ferrule.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Arguments {
    #[command(flatten)]
    python: python::Choice,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Build the CPU plugin, check it, and train a small network on it beside XLA.
    Demo,
    /// Run the tests.
    Test {
        /// Run one part alone.
        #[arg(long)]
        only: Option<Part>,
        /// Arguments for pytest, after `--`.
        #[arg(last = true)]
        pytest: Vec<OsString>,
    },
    /// Measure the CPU plugin against XLA; `bench --help` lists the options.
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check formatting, lints and types, in Rust and Python.
    Lint,
    /// Run Python with JAX and a fresh build of the CPU plugin.
    Python {
        /// Python's arguments; paths start at the root of the checkout.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The tests of every crate.
    Rust,
    /// The tests that drive the built plugin from JAX.
    Jax,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { python, command }: Arguments) -> Result<()> {
    let project = Project::open()?;
    let environment = |group| Environment::prepare(&project, &python, group);
    match command {
        Command::Demo => {
            let environment = environment("demo")?;
            project.build_cpu_plugin()?;
            project.smoke_test()?;
            environment.python().args(["examples/train_digits.py", "ferrule_cpu", "cpu"]).run()?;
        }
        Command::Test { only, pytest } => {
            if only != Some(Part::Jax) {
                project.cargo().args(["test", "--workspace"]).run()?;
            }
            if only != Some(Part::Rust) {
                let environment = environment("test")?;
                project.build_cpu_plugin()?;
                project.smoke_test()?;
                environment.python().args(["-m", "pytest"]).args(pytest).run()?;
            }
        }
        Command::Bench { arguments } => {
            let environment = environment("bench")?;
            project.build_cpu_plugin()?;
            environment.python().args(["-m", "bench"]).args(arguments).run()?;
        }
        Command::Lint => lint(&project, &environment("lint")?)?,
        Command::Python { arguments } => {
            let environment = environment("test")?;
            project.build_cpu_plugin()?;
            environment.python().args(arguments).run()?;
        }
    }
    Ok(())
}

fn lint(project: &Project, environment: &Environment) -> Result<()> {
    project.cargo().args(["fmt", "--all", "--check"]).run()?;
    project.cargo().args(["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]).run()?;
    environment.python().args(["-m", "ruff", "format", "--check"]).run()?;
    environment.python().args(["-m", "ruff", "check"]).run()?;
    environment.python().args(["-m", "mypy"]).run()?;
    Ok(())
}
