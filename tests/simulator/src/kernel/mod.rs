//! Kernels on the host: their source, built by `g++` into a library that reports every access.

mod block;
mod global;

use std::ffi::CString;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use libloading::Library;
use tempfile::TempDir;

use crate::memory::View;
use crate::report::{Failure, Result};
use crate::settings;

const SHIM: &str = concat!(
    include_str!("shim.h"),
    include_str!("atomics.h"),
    include_str!("matrix.h"),
    include_str!("warpgroup.h")
);
const MAGIC: &str = "simulated image for ";
const KERNEL_START: &str = "extern \"C\" __global__ void __launch_bounds__(";
const INVALID_IMAGE: u32 = 200;

/// Without optimisation the build is quickest, and every access stays as it was written.
/// The library binds its own symbols, since a program may export an `_end` too.
const OPTIONS: &str = "-O0 -w -pipe -std=c++17 -shared -fPIC -fvisibility=hidden -fno-exceptions -nostdlib \
    -fno-asynchronous-unwind-tables -ffp-contract=off -fno-strict-aliasing -fsanitize=thread,bounds \
    --param=tsan-instrument-func-entry-exit=0 --param=tsan-distinguish-volatile=1 -Wl,-z,defs,-Bsymbolic -s";

/// What the simulated driver loads, in place of a cubin or a code object.
pub fn image(architecture: &str, source: &str) -> CString {
    CString::new(format!("{MAGIC}{architecture}\n{source}")).expect("the source was a C string")
}

/// The file in the cache for a key, if there is a cache.
pub fn cached(key: &impl Hash, extension: &str) -> Option<PathBuf> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    Some(settings::cache()?.join(format!("{:016x}.{extension}", hasher.finish())))
}

#[derive(Clone, Copy)]
pub struct Signature {
    pub most_threads: u32,
    pub parameter_count: usize,
}

/// The name and signature of each kernel. Every parameter is a pointer.
fn kernels(source: &str) -> Result<Vec<(String, Signature)>> {
    let parse = |text: &str| {
        let (bounds, text) = text.split_once(')')?;
        let (name, text) = text.split_once('(')?;
        let parameter_count = text.split_once(')')?.0.matches('*').count();
        let most_threads = bounds.split(',').next()?.trim().parse().ok()?;
        Some((name.trim().to_owned(), Signature { most_threads, parameter_count }))
    };
    let kernels: Option<_> = source.split(KERNEL_START).skip(1).map(parse).collect();
    kernels.ok_or_else(|| Failure::Misuse(format!("a kernel must start `{KERNEL_START}NUMBER) NAME(`")))
}

fn failed(error: impl std::fmt::Debug) -> Failure {
    Failure::Fault(format!("the kernels cannot be built for the host: {error:?}"))
}

/// The path of a source's library, and the temporary folder that may hold it.
pub fn prepare(source: &str) -> Result<(PathBuf, Option<TempDir>)> {
    let kept = cached(&(SHIM, OPTIONS, source), "so");
    if let Some(path) = kept.clone().filter(|path| path.exists()) {
        return Ok((path, None));
    }
    let mut text = format!("{SHIM}\n#line 1 \"kernels\"\n{source}\n");
    for (position, (name, signature)) in kernels(source)?.iter().enumerate() {
        let arguments: Vec<_> = (0..signature.parameter_count).map(|at| format!("a[{at}]")).collect();
        let start = "extern \"C\" __attribute__((visibility(\"default\"))) UNCHECKED_ void";
        _ = writeln!(
            text,
            "{start} simulator_run{position}(char** a) {{ {name}({}); }}",
            arguments.join(", ")
        );
    }
    let folder = TempDir::new_in(settings::cache().unwrap_or_else(env::temp_dir)).map_err(failed)?;
    let library = folder.path().join("kernels.so");
    build(&text, &library).map_err(|error| Failure::Fault(format!("g++: {error}")))?;
    match kept {
        Some(path) => fs::rename(library, &path).map(|()| (path, None)).map_err(failed),
        None => Ok((library, Some(folder))),
    }
}

fn build(text: &str, library: &Path) -> io::Result<()> {
    let source = library.with_extension("cc");
    fs::write(&source, text)?;
    let mut compiler = Command::new("g++");
    compiler.env_remove("LD_PRELOAD").args(OPTIONS.split_whitespace()).arg(source).arg("-o").arg(library);
    let output = compiler.args(["-lm", "-lc", "-lgcc"]).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr)))
    }
}

pub struct Launch {
    pub kernel: usize,
    pub blocks: u32,
    pub threads: u32,
    pub arguments: Vec<usize>,
}

pub struct Module {
    library: Library,
    kernels: Vec<(String, Signature)>,
    warp_width: usize,
}

impl Module {
    pub fn load(image: &str) -> Result<Self> {
        let parts = image.strip_prefix(MAGIC).and_then(|image| image.split_once('\n'));
        let (architecture, source) = parts.ok_or(Failure::Status(INVALID_IMAGE))?;
        let (device, built) = (settings::architecture(), architecture.split(':').next());
        // NVIDIA's binaries for one chip alone have a suffix.
        require!(
            built == Some(&device) || built == Some(&format!("{device}a")),
            "the image is for {architecture}, and the device is {device}"
        );
        let (path, _folder) = prepare(source)?;
        // SAFETY: the library's only initialiser is empty.
        let library = unsafe { Library::new(path) }.map_err(failed)?;
        Ok(Self { library, kernels: kernels(source)?, warp_width: settings::warp_width(&device) })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.kernels.iter().position(|kernel| kernel.0 == name)
    }

    pub fn signature(&self, kernel: usize) -> Signature {
        self.kernels[kernel].1
    }

    pub fn run(&self, launch: &Launch, view: &View) -> Result {
        // SAFETY: `prepare` and the shim define these symbols with these types.
        let (entry, layout) = unsafe {
            let entry = self.library.get(format!("simulator_run{}", launch.kernel)).map_err(failed)?;
            (*entry, **self.library.get::<*const block::Layout>("simulator_layout").map_err(failed)?)
        };
        block::run(entry, layout, self.warp_width, launch, view)
            .map_err(|message| Failure::Fault(format!("{}: {message}", self.kernels[launch.kernel].0)))
    }
}
