//! CUDA and ROCm: the stand-in driver under each library's name, and the vendor's real compiler behind it.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use xshell::cmd;

use super::Simulation;
use crate::gpu::Plugin;

pub const FAULT_LOG: &str = "faults";

#[derive(Args)]
#[group(id = "stand-in")]
#[command(next_help_heading = "For cuda and rocm")]
pub struct Options {
    /// The chip, such as sm_80, gfx90a or gfx1100 [default: sm_90 or gfx942].
    #[arg(long, value_name = "NAME")]
    architecture: Option<String>,
    /// The version of CUDA, and so of NVRTC.
    #[arg(long, value_name = "MAJOR", default_value_t = 13, value_parser = clap::value_parser!(u8).range(12..=13))]
    cuda: u8,
    /// The number of GPUs.
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    devices: u8,
    /// The state of the vendor's libraries for products, convolutions, FFTs, decompositions and collectives.
    #[arg(long, value_enum, ignore_case = true, default_value_t = Libraries::Present)]
    libraries: Libraries,
    /// Installs nvdisasm or llvm-objdump too, and puts it on the path.
    #[arg(long)]
    disassembler: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Libraries {
    Present,
    Absent,
    /// They are there, but find no algorithm for any product, convolution or FFT.
    Declining,
}

/// Builds all that is needed, and gives the folder that holds it.
pub fn prepare(simulation: &mut Simulation, plugin: Plugin, options: &Options) -> Result<PathBuf> {
    let shell = &simulation.project.shell;
    cmd!(shell, "g++ --version")
        .quiet()
        .read()
        .context("the simulated GPU runs kernels through g++; install it")?;
    let (prefix, default) = if plugin == Plugin::Cuda { ("sm_", "sm_90") } else { ("gfx", "gfx942") };
    let architecture = options.architecture.as_deref().unwrap_or(default).trim().to_lowercase();
    ensure!(architecture.starts_with(prefix), "{architecture:?} is no architecture such as {default}");

    let built = plugin.build(simulation.project, &["simulator"])?;
    let (stand_in, links) =
        (built.join("libferrule_simulator.so"), shell.create_dir(simulation.scratch.join("lib"))?);
    simulation.set("FERRULE_GPU_LIBRARY_PATH", "");
    let [required, optional] =
        if plugin == Plugin::Cuda { cuda(simulation, options.cuda)? } else { rocm(simulation)? };
    for name in required.iter().chain(optional.iter().filter(|_| options.libraries != Libraries::Absent)) {
        symlink(&stand_in, links.join(name))?;
    }
    if options.disassembler {
        let program = disassembler(simulation, plugin)?;
        symlink(&program, links.join(program.file_name().context("a program has a name")?))?;
        simulation.prepend("PATH", &links)?;
    }
    simulation.prepend("LD_LIBRARY_PATH", &links)?;
    simulation.prepend("FERRULE_GPU_LIBRARY_PATH", &links)?;
    simulation.set("FERRULE_SIMULATOR", stand_in);
    simulation.set("FERRULE_SIMULATOR_ARCHITECTURE", architecture);
    simulation.set("FERRULE_SIMULATOR_CACHE", shell.create_dir(simulation.folder("cache/host"))?);
    simulation.set("FERRULE_SIMULATOR_CUDA", options.cuda.to_string());
    simulation.set("FERRULE_SIMULATOR_DEVICES", options.devices.to_string());
    simulation.set("FERRULE_SIMULATOR_FAULTS", simulation.scratch.join(FAULT_LOG));
    simulation.set("FERRULE_SIMULATOR_SCRATCH", simulation.scratch);
    let state = options.libraries.to_possible_value().context("every state has a name")?;
    simulation.set("FERRULE_SIMULATOR_LIBRARIES", state.get_name());
    Ok(built)
}

/// Installs the vendor's disassembler, and gives its path.
fn disassembler(simulation: &Simulation, plugin: Plugin) -> Result<PathBuf> {
    if plugin == Plugin::Cuda {
        let environment = simulation.pip("nvdisasm-13", &["nvidia-cuda-nvdisasm==13.*"])?;
        Ok(nvidia_folder(simulation, &environment)?.join("cu13/bin/nvdisasm"))
    } else {
        Ok(simulation.conda("llvm-tools-19", &["llvm-tools=19"])?.join("bin/llvm-objdump"))
    }
}

/// Where NVIDIA's packages lie in a virtual environment.
fn nvidia_folder(simulation: &Simulation, environment: &Path) -> Result<PathBuf> {
    let python = simulation.project.shell.read_dir(environment.join("lib"))?.pop();
    Ok(python.context("pip installed nothing")?.join("site-packages/nvidia"))
}

/// Installs NVRTC, and gives the names of the required and of the optional libraries.
fn cuda(simulation: &mut Simulation, major: u8) -> Result<[Vec<String>; 2]> {
    let (package, version, folder) = match major {
        12 => ("nvidia-cuda-nvrtc-cu12", "12.9", "cuda_nvrtc"),
        _ => ("nvidia-cuda-nvrtc", "13.0", "cu13"),
    };
    let environment = simulation.pip(&format!("nvrtc-{version}"), &[&format!("{package}=={version}.*")])?;
    let folder = nvidia_folder(simulation, &environment)?.join(folder).join("lib");
    let compiler = [format!("libnvrtc-builtins.so.{version}"), format!("libnvrtc.so.{major}")];
    simulation.set("FERRULE_SIMULATOR_COMPILER", env::join_paths(compiler.map(|name| folder.join(name)))?);
    let versioned = [
        ("cublas", major),
        ("cublasLt", major),
        ("cudnn", 9),
        ("cufft", major - 1),
        ("cusolver", major - 1),
        ("cusparse", 12),
        ("cupti", major),
        ("nccl", 2),
    ];
    Ok([
        vec!["libcuda.so.1".into(), format!("libnvrtc.so.{major}")],
        versioned.map(|(name, version)| format!("lib{name}.so.{version}")).into(),
    ])
}

/// The same for hiprtc. The plugin asks the real library behind it which architectures it knows.
fn rocm(simulation: &mut Simulation) -> Result<[Vec<String>; 2]> {
    let folder = simulation.conda("rocm-6.3", &["hip-runtime-amd=6.3", "rocm-comgr=6.3"])?.join("lib");
    simulation.set("FERRULE_SIMULATOR_COMPILER", folder.join("libhiprtc.so.6"));
    // It needs a newer C++ library than the system's, which JAX would otherwise have loaded first.
    simulation.prepend("LD_PRELOAD", &folder.join("libstdc++.so.6"))?;
    simulation.set("FERRULE_GPU_LIBRARY_PATH", folder);
    Ok([
        vec!["libamdhip64.so.6".into(), "libhiprtc.so.6".into()],
        [
            ("hipblaslt", 0),
            ("MIOpen", 1),
            ("rccl", 1),
            ("rocblas", 4),
            ("rocfft", 0),
            ("rocsolver", 0),
            ("rocsparse", 1),
        ]
        .map(|(name, version)| format!("lib{name}.so.{version}"))
        .into(),
    ])
}
