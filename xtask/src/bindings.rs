//! `cargo xtask bindings`.

use std::env;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::header;
use crate::project::Project;
use crate::python::Environment;

const MAIN_HEADER: &str = "xla/pjrt/c/pjrt_c_api.h";

pub fn run(project: &Project, environment: &Environment, only_check: bool) -> Result<()> {
    let shell = &project.shell;
    let include = match env::var_os("PJRT_INCLUDE_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => std::path::absolute(folder)?,
        None => header::pinned(project, environment)?,
    };
    ensure!(
        include.join(MAIN_HEADER).is_file(),
        "PJRT_INCLUDE_DIR: {} has no {MAIN_HEADER}",
        include.display()
    );

    // PyPI's libclang comes without `stddef.h` and its kin, so the C compiler lends its own.
    let builtin_headers = cmd!(shell, "cc -print-file-name=include").read()?;
    let build = project.target.join("bindgen");
    let out = shell.create_dir(build.join("generated"))?;
    (project.cargo().args(["run", "--locked", "--manifest-path=xtask/bindgen/Cargo.toml", "--target-dir"]))
        .arg(build)
        .args(["--", "pjrt-sys/wrapper.h"])
        .args([&out, &include, &builtin_headers.into()])
        .env("LIBCLANG_PATH", environment.package_folder("clang")?.join("native"))
        .run()?;
    for name in ["bindings.rs", "structs.rs"] {
        let (path, text) = (format!("pjrt-sys/src/generated/{name}"), shell.read_file(out.join(name))?);
        if shell.read_file(&path)? != text {
            ensure!(!only_check, "{path} is not what the header gives; run `cargo xtask bindings`");
            shell.write_file(path, text)?;
        }
    }

    let test = ["test", "--package=ferrule-pjrt-sys", "--test=layout", "--", "--ignored"];
    Ok(project.cargo().args(test).env("PJRT_INCLUDE_DIR", include).run()?)
}
