//! The GPU plugins, and how any Python is shown one without installing it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use crate::project::Project;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Plugin {
    Cuda,
    Rocm,
    Oneapi,
}

impl Plugin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::Oneapi => "oneapi",
        }
    }

    pub fn library_name(self) -> String {
        format!("libferrule_{}.so", self.name())
    }

    /// Builds the plugin, the smoke test and some more crates, and gives the folder that holds them.
    pub fn build(self, project: &Project, more: &[&str]) -> Result<PathBuf> {
        let names = [self.name(), "smoke"].into_iter().chain(more.iter().copied());
        let packages = names.map(|name| format!("--package=ferrule-{name}"));
        project.cargo().args(["build", "--release"]).args(packages).run()?;
        Ok(project.target.join("release"))
    }

    /// Writes the Python package where JAX finds it if `site` is on the module path. Gives the path at which the
    /// package expects its library.
    pub fn write_package(self, project: &Project, site: &Path) -> Result<PathBuf> {
        // Either CUDA package also serves the other version.
        let name = if self == Self::Cuda { "cuda13" } else { self.name() };
        let package = project.shell.create_dir(site.join(format!("jax_plugins/ferrule_{name}_pjrt")))?;
        copy_sources(project, "python/ferrule_pjrt", &package)?;
        Ok(package.join(self.library_name()))
    }
}

/// Copies the Python and C files of a folder of the checkout. An unchanged one is left alone, since another
/// process may be reading it.
pub fn copy_sources(project: &Project, from: impl AsRef<Path>, to: &Path) -> Result<()> {
    let shell = &project.shell;
    for path in shell.read_dir(from)? {
        let target = to.join(path.file_name().unwrap_or_default());
        if path.is_dir() {
            copy_sources(project, &path, &target)?;
        } else if path.extension().is_some_and(|extension| extension == "py" || extension == "c") {
            let text = shell.read_file(&path)?;
            if !shell.read_file(&target).is_ok_and(|old| old == text) {
                shell.write_file(target, text)?;
            }
        }
    }
    Ok(())
}
