//! The PJRT headers. They are a dependency, which Google ships in a wheel of TensorFlow.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::project::Project;
use crate::python::Environment;

/// The wheel that has version 0.115 of the API, and the platform that picks this very file.
const WHEEL: &str = "tensorflow-cpu==2.22.0";
const SHA256: &str = "8650f30f7d78344c8d0169dd3f3e27dc918970c27f74fe6b73c71dd54fe3d73e";
const PLATFORM: [&str; 3] =
    ["--python-version=3.11", "--platform=manylinux_2_27_x86_64", "--only-binary=:all:"];

const EXTRACT: &str = "\
import pathlib, sys, zipfile
archive = zipfile.ZipFile(next(pathlib.Path(sys.argv[1]).glob('*.whl')))
parts = ('xla/pjrt/c/', 'xla/ffi/api/c_api.h', 'xla/backends/profiler/plugin/', 'LICENSE')
wanted = tuple('tensorflow/include/' + part for part in parts)
archive.extractall(sys.argv[1], [name for name in archive.namelist() if name.startswith(wanted)])";

/// A folder with the headers of PJRT, the FFI and the profiler, and their `LICENSE`. The first call downloads
/// 294 MB.
pub fn pinned(project: &Project, environment: &Environment) -> Result<PathBuf> {
    let (shell, cache) = (&project.shell, project.target.join("pjrt-headers"));
    let (include, download) = (cache.join(SHA256), cache.join("download"));
    if !include.is_dir() {
        let requirement = download.join("requirement.txt");
        shell.write_file(&requirement, format!("{WHEEL} --hash=sha256:{SHA256}\n"))?;
        let pip = environment.python().args(["-m", "pip", "download", "--quiet", "--no-deps"]).args(PLATFORM);
        (pip.arg("--requirement").arg(requirement).arg("--dest").arg(&download).run())
            .with_context(|| format!("cannot download {WHEEL}, which has the PJRT headers"))?;
        environment.python().args(["-c", EXTRACT]).arg(&download).quiet().run()?;
        std::fs::rename(download.join("tensorflow/include"), &include)?;
        shell.remove_path(download)?;
    }
    Ok(include)
}
