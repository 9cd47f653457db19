//! oneAPI: the plugin as it is shipped, on Intel's OpenCL runtime for CPUs or under Oclgrind.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use super::Simulation;
use crate::gpu::Plugin;

const INTEL_VERSION: &str = "2026.2.1";
const OCLGRIND_LIBRARIES: [&str; 3] = [
    "/usr/lib/oclgrind/liboclgrind-rt.so",
    "/usr/lib64/oclgrind/liboclgrind-rt.so",
    "/usr/local/lib/liboclgrind-rt.so",
];

#[derive(Args)]
#[group(id = "oneapi")]
#[command(next_help_heading = "For oneapi")]
pub struct Options {
    /// Run kernels under Oclgrind, and fail if it sees a race or an access out of bounds.
    #[arg(long)]
    oclgrind: bool,
}

/// What Oclgrind reports. Each context truncates its log, so only a pipe keeps everything.
pub struct Reports {
    writer: PipeWriter,
    reader: JoinHandle<io::Result<String>>,
}

impl Reports {
    /// Fails if there are any, once the command has ended.
    pub fn check(self) -> Result<()> {
        drop(self.writer);
        let text = self.reader.join().map_err(|_| anyhow!("cannot read Oclgrind's reports"))??;
        ensure!(text.trim().is_empty(), "Oclgrind reports:\n{text}");
        Ok(())
    }
}

/// Builds and installs all that is needed, and gives the folder that holds the plugin.
pub fn prepare(simulation: &mut Simulation, options: &Options) -> Result<(PathBuf, Option<Reports>)> {
    // The loader finds only the drivers that are named in this folder.
    let vendors = simulation.project.shell.create_dir(simulation.scratch.join("vendors"))?;
    simulation.set("OCL_ICD_VENDORS", &vendors);
    simulation.set("FERRULE_ONEAPI_DEVICES", "all");
    let reports = if options.oclgrind {
        Some(oclgrind(simulation)?)
    } else {
        intel(simulation, &vendors).map(|()| None)?
    };
    Ok((Plugin::Oneapi.build(simulation.project, &[])?, reports))
}

fn intel(simulation: &mut Simulation, vendors: &Path) -> Result<()> {
    // The runtime needs the second package, and does not say so.
    let packages = ["intel-opencl-rt", "intel-cmplr-lib-rt"].map(|name| format!("{name}=={INTEL_VERSION}"));
    let folder =
        simulation.pip(&format!("intel-opencl-{INTEL_VERSION}"), &[&packages[0], &packages[1]])?.join("lib");
    let driver = folder.join("libintelocl.so").into_os_string();
    simulation.project.shell.write_file(vendors.join("intel.icd"), driver.as_encoded_bytes())?;
    simulation.set("OPENCL_DYLIB_PATH", folder.join("libOpenCL.so.1"));
    // That loader needs the libraries beside it, and has no run path to them.
    simulation.prepend("LD_LIBRARY_PATH", &folder)
}

fn oclgrind(simulation: &mut Simulation) -> Result<Reports> {
    let library = OCLGRIND_LIBRARIES.into_iter().find(|path| Path::new(path).exists());
    let missing = || format!("found none of {}; install the package oclgrind", OCLGRIND_LIBRARIES.join(", "));
    simulation.set("OPENCL_DYLIB_PATH", library.with_context(missing)?);
    let (reader, writer) = io::pipe()?;
    simulation.set("OCLGRIND_LOG", format!("/proc/{}/fd/{}", std::process::id(), writer.as_raw_fd()));
    simulation.set("OCLGRIND_MAX_ERRORS", "3");
    simulation.set("OCLGRIND_CHECK_API", "1");
    simulation.set("OCLGRIND_DATA_RACES", "1");
    Ok(Reports { writer, reader: thread::spawn(|| io::read_to_string(reader)) })
}
