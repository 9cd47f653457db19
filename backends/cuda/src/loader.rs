//! Opens NVIDIA's driver: the system's, or a forward-compatible one where that is too old.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, ptr};

use ferrule_gpu::vendor::{Library, or_warn};
use ferrule_pjrt::{Code, Error, Result};

/// The toolkit's `libcuda.so`, with no version, is a stub for linkers.
const DRIVER: &str = "libcuda.so.1";
const KERNEL_VERSION: &str = "/sys/module/nvidia/version";

ferrule_gpu::functions! {
    /// What CUDA has of its own.
    DeviceFunctions {
        Init(c_uint);
        DriverGetVersion(*mut c_int);
        GetErrorString(u32, *mut *const c_char);
        DeviceGetCount(*mut c_int);
        DeviceGet(*mut c_int, c_int);
        DeviceGetName(*mut c_char, c_int, c_int);
        DeviceTotalMem(*mut usize, c_int);
        DeviceGetAttribute(*mut c_int, u32, c_int);
        DeviceCanAccessPeer(*mut c_int, c_int, c_int);
        DevicePrimaryCtxRetain(*mut usize, c_int);
        DevicePrimaryCtxRelease(c_int);
        CtxPushCurrent(usize);
        CtxPopCurrent(*mut usize);
        CtxEnablePeerAccess(usize, c_uint);
        FuncSetAttribute(usize, u32, c_int);
        MemcpyPeerAsync(usize, usize, usize, usize, usize, usize);
    }
}

ferrule_gpu::functions! {
    /// The functions for loops and branches in graphs.
    ConditionalFunctions {
        GraphConditionalHandleCreate(*mut usize, usize, usize, c_uint, c_uint);
        GraphAddDependencies(usize, *const usize, *const usize, *const c_void, usize);
        GraphAddNode(*mut usize, usize, *const usize, *const c_void, usize, *mut c_void);
    }
}

pub fn function_name(name: &str) -> String {
    let second_versions = [
        "CtxPopCurrent",
        "CtxPushCurrent",
        "DevicePrimaryCtxRelease",
        "DeviceTotalMem",
        "EventDestroy",
        "GraphAddDependencies",
        "GraphAddKernelNode",
        "GraphAddNode",
        "GraphExecKernelNodeSetParams",
        "MemAlloc",
        "MemFree",
        "MemGetInfo",
        "MemcpyDtoDAsync",
        "MemcpyDtoHAsync",
        "MemcpyHtoDAsync",
        "StreamBeginCapture",
        "StreamDestroy",
    ];
    format!("cu{name}{}", if second_versions.contains(&name) { "_v2" } else { "" })
}

impl DeviceFunctions {
    pub fn describe(&self, status: u32) -> String {
        let mut text = ptr::null();
        // SAFETY: the driver's texts are static.
        unsafe {
            (self.GetErrorString)(status, &mut text);
            if text.is_null() {
                "unknown error".into()
            } else {
                CStr::from_ptr(text).to_string_lossy().into_owned()
            }
        }
    }
}

pub fn not_found(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::NotFound, format!("{cause}; install NVIDIA's driver, 525 or later"))
}

/// The driver for a wheel of CUDA `major`. A process can have only one, which all its libraries share.
pub fn open(major: Option<i64>) -> Result<Library> {
    static OPENED: OnceLock<libloading::Library> = OnceLock::new();
    let handle = match OPENED.get() {
        Some(handle) => handle,
        None => {
            // SAFETY: the driver is made to be opened at run time.
            let handle = compatible(major).map_or_else(|| unsafe { libloading::Library::new(DRIVER) }, Ok);
            let missing = format!("cannot open {DRIVER}; looked in LD_LIBRARY_PATH and the system's folders");
            let handle = handle.map_err(|_| not_found(missing))?;
            OPENED.get_or_init(|| handle)
        }
    };
    Ok(Library::new(handle, Path::new(DRIVER)))
}

/// The driver of a `cuda-compat` package, if it is needed and the GPU accepts it, as those for data centres do.
fn compatible(major: Option<i64>) -> Option<libloading::Library> {
    // SAFETY: this opens nothing that is not open.
    if unsafe { libloading::os::unix::Library::open(Some(DRIVER), libc::RTLD_NOLOAD | libc::RTLD_LAZY) }
        .is_ok()
    {
        return None;
    }
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).chain(["/usr/local/cuda".into()]);
    let folders = roots
        .map(|root| root.join("compat"))
        .chain(variable("CONDA_PREFIX").map(|root| root.join("cuda-compat")));
    let path = choose_compatible(&fs::read_to_string(KERNEL_VERSION).ok()?, major, folders)?;
    // SAFETY: as for the system's driver, and the signature is `cuInit`'s.
    let started = unsafe {
        libloading::Library::new(&path).and_then(|handle| {
            let status = handle.get::<unsafe extern "C" fn(c_uint) -> u32>("cuInit")?(0);
            Ok((handle, status))
        })
    };
    let outcome = match started {
        Ok((handle, 0)) => Ok(handle),
        Ok((_, status)) => Err(Error::unimplemented(format!("cuInit gave status {status}"))),
        Err(error) => Err(Error::internal(error)),
    };
    or_warn(&path.display().to_string(), outcome)
}

/// The first driver in these folders that serves CUDA `major`, unless the kernel's own does.
fn choose_compatible(
    kernel: &str,
    major: Option<i64>,
    folders: impl IntoIterator<Item = PathBuf>,
) -> Option<PathBuf> {
    let least = if major == Some(13) { 580 } else { 525 };
    let release = |version: &str| version.trim().split('.').next()?.parse::<u32>().ok();
    release(kernel).filter(|&release| release < least)?;
    folders.into_iter().map(|folder| folder.join(DRIVER)).find(|path| {
        let file = path.canonicalize().unwrap_or_default();
        let version = file.file_name().and_then(|name| name.to_str()?.strip_prefix("libcuda.so."));
        version.and_then(release) >= Some(least)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compatible_driver_is_taken_only_where_it_is_needed_and_new_enough() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["560.35.03", "580.65.06"].map(|version| {
            let (folder, file) = (root.path().join(version), format!("libcuda.so.{version}"));
            fs::create_dir(&folder).and_then(|()| fs::write(folder.join(&file), "")).unwrap();
            std::os::unix::fs::symlink(file, folder.join(DRIVER)).unwrap();
            folder
        });
        let chosen = |kernel, major| choose_compatible(kernel, Some(major), folders.clone());
        assert_eq!(chosen("535.161.08\n", 13), Some(folders[1].join(DRIVER)));
        assert_eq!(chosen("470.82\n", 12), Some(folders[0].join(DRIVER)));
        assert_eq!([chosen("535.161.08", 12), chosen("580.1", 13), chosen("", 13)], [None, None, None]);
    }
}
