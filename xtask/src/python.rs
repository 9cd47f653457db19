//! Virtual environments under the target folder, with the checkout installed in editable form.
//!
//! There is one for each Python version and pinned JAX. What goes into it is in `pyproject.toml`; pip runs
//! again only when that changes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Cmd, cmd};

use crate::project::Project;

const OLDEST_PYTHON: (u32, u32) = (3, 11);

/// Which Python and JAX the commands use.
#[derive(Args)]
pub struct Choice {
    /// The Python that makes the virtual environment.
    #[arg(long = "python", value_name = "PATH", env = "PYTHON", default_value = "python3", global = true)]
    interpreter: PathBuf,
    /// A version of JAX, in place of the newest that this Python can install.
    #[arg(long, value_name = "VERSION", global = true, value_parser = parse_version)]
    jax: Option<String>,
}

/// A version also names a folder, so it may hold nothing but what versions are made of.
fn parse_version(text: &str) -> Result<String> {
    let version = text.trim().trim_start_matches(['v', 'V']);
    let is_version = version.starts_with(|first: char| first.is_ascii_digit())
        && version.chars().all(|character| character.is_ascii_alphanumeric() || character == '.');
    ensure!(is_version, "expected a version such as 0.10.2");
    Ok(version.to_owned())
}

pub struct Environment<'a> {
    project: &'a Project,
    folder: PathBuf,
}

impl<'a> Environment<'a> {
    /// An environment that has the plugin's package and a dependency group of `pyproject.toml`.
    pub fn prepare(project: &'a Project, choice: &Choice, group: &str) -> Result<Self> {
        let shell = &project.shell;
        let (major, minor) = python_version(project, choice)?;
        let pin = choice.jax.as_ref().map(|version| format!("-jax{version}")).unwrap_or_default();
        let folder = project.target.join(format!("venv/python{major}.{minor}{pin}"));
        let environment = Self { project, folder: folder.clone() };

        // An editable install holds the paths of the checkout and the library, so they are inputs too.
        let inputs = [
            format!("{:?} {:?}\n", shell.current_dir(), project.cpu_plugin()),
            shell.read_file("pyproject.toml")?,
            shell.read_file("python/ferrule_build/hook.py")?,
        ]
        .concat();
        let stamp = folder.join(format!("installed-{group}"));
        if shell.read_file(&stamp).is_ok_and(|installed| installed == inputs) {
            return Ok(environment);
        }

        create(project, choice, &folder)?;
        let pip = || environment.python().args(["-m", "pip", "install", "--quiet"]);
        pip().arg("pip>=25.1").run()?; // The first with dependency groups.
        pip()
            .args(["--editable", ".", "--group", group])
            .args(choice.jax.as_ref().map(|version| format!("jax=={version}")))
            .env("FERRULE_BUILD_LIBRARY", project.cpu_plugin())
            .run()?;
        shell.write_file(stamp, inputs)?;
        Ok(environment)
    }

    /// The folder of an installed package.
    pub fn package_folder(&self, name: &str) -> Result<PathBuf> {
        let script = "import importlib, sys; print(importlib.import_module(sys.argv[1]).__path__[0])";
        Ok(self.python().args(["-c", script, name]).read()?.into())
    }

    pub fn python(&self) -> Cmd<'_> {
        self.project.shell.cmd(self.folder.join("bin/python"))
    }
}

fn create(project: &Project, choice: &Choice, folder: &Path) -> Result<()> {
    let interpreter = &choice.interpreter;
    cmd!(project.shell, "{interpreter} -m venv {folder}")
        .run()
        .context("Python could not make a virtual environment; on Debian, install python3-venv")
}

/// Makes an empty environment, and starts the command that installs packages with its pip.
pub fn bare_pip<'a>(project: &'a Project, choice: &Choice, folder: &Path) -> Result<Cmd<'a>> {
    create(project, choice, folder)?;
    let options = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
    Ok(project.shell.cmd(folder.join("bin/python")).args(options))
}

fn python_version(project: &Project, choice: &Choice) -> Result<(u32, u32)> {
    let interpreter = &choice.interpreter;
    let advice = format!(
        "Ferrule needs Python {}.{} or later; name one with --python or PYTHON",
        OLDEST_PYTHON.0, OLDEST_PYTHON.1
    );
    let script = "import sys; print('%d.%d' % sys.version_info[:2])";
    let output = cmd!(project.shell, "{interpreter} -c {script}").read().context(advice.clone())?;
    let version = output
        .trim()
        .split_once('.')
        .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
        .with_context(|| format!("{} is not a Python. {advice}", interpreter.display()))?;
    ensure!(version >= OLDEST_PYTHON, "{} is Python {output}. {advice}", interpreter.display());
    Ok(version)
}

#[cfg(test)]
mod tests {
    use super::parse_version;

    #[test]
    fn a_version_is_read_as_people_type_it() {
        for text in ["0.10.2", " 0.10.2\n", "v0.10.2"] {
            assert_eq!(parse_version(text).unwrap(), "0.10.2");
        }
        for text in ["", "latest", "0.10/../..", "0.10.2 numpy"] {
            assert!(parse_version(text).is_err(), "{text:?}");
        }
    }
}
