//! NVIDIA's driver, and its devices.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUdevice_attribute as Attribute, CUresult};
use ferrule_compiler::Call;
use ferrule_gpu::vendor::{
    Conditionals, Context, Current, Library, Routine, StreamFunctions, Vendor, visible_devices,
};
use ferrule_gpu::{Described, Dialect, GraphSupport, Grid, Plan, Properties, Ranges};
use ferrule_pjrt::{Code, CreateOptions, Error, Result, Value};

use crate::compile::Compiler;
use crate::graph::{self, CONDITIONALS_VERSION, ConditionalNodes};
use crate::library::Libraries;
use crate::loader::{self, ConditionalFunctions, DeviceFunctions, function_name, not_found};
use crate::toolkit::Toolkit;

/// What every version of CUDA allows.
const PARAMETER_BYTES: usize = 4096;

/// One GPU.
pub struct Device {
    context: Arc<Context>,
    properties: Properties,
    primary: Arc<Primary>,
    conditionals: Option<ConditionalNodes>,
    ranges: Option<Ranges>,
    compiler: Compiler,
    libraries: Libraries,
    toolkit: Arc<Toolkit>,
}

/// A failure while the devices are opened means that there is none to use.
fn check(driver: &DeviceFunctions, function: &str, status: u32) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let advice = "see whether `nvidia-smi` lists one, and that CUDA_VISIBLE_DEVICES does not hide it";
    let message =
        format!("no NVIDIA GPU can be used: {function} says \"{}\"; {advice}", driver.describe(status));
    Err(Error::new(Code::NotFound, message))
}

/// Calls a function of the driver while the devices are opened.
macro_rules! opening {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        check(&$driver, concat!("cu", stringify!($name)), ($driver.$name)($($argument),*))
    };
}

/// A device's primary context, which every CUDA library in the process shares.
struct Primary {
    driver: DeviceFunctions,
    device: c_int,
    context: usize,
}

struct Selection(Arc<Primary>);

impl Current for Selection {
    fn enter(&self) -> Result<c_int, u32> {
        // SAFETY: the context is retained.
        match unsafe { (self.0.driver.CtxPushCurrent)(self.0.context) } {
            0 => Ok(0),
            status => Err(status),
        }
    }

    fn leave(&self, _previous: c_int) {
        // SAFETY: this pops what `enter` pushed.
        unsafe { (self.0.driver.CtxPopCurrent)(&mut 0) };
    }

    fn describe(&self, status: u32) -> String {
        self.0.driver.describe(status)
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all handles that used it are gone.
        unsafe { (self.driver.DevicePrimaryCtxRelease)(self.device) };
    }
}

/// The tables of the driver.
#[derive(Clone, Copy)]
struct Functions {
    driver: DeviceFunctions,
    streams: StreamFunctions,
    conditionals: Option<ConditionalFunctions>,
}

impl Device {
    fn new(ordinal: c_int, functions: Functions, toolkit: &Arc<Toolkit>) -> Result<Self> {
        let (driver, mut device, mut name, mut memory_bytes, mut primary) =
            (functions.driver, 0, [0; 256], 0, 0);
        // SAFETY: each pointer is a place for its result, and the last byte of the name stays 0.
        let name = unsafe {
            opening!(driver, DeviceGet(&mut device, ordinal))?;
            opening!(driver, DeviceTotalMem(&mut memory_bytes, device))?;
            opening!(driver, DeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
            CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned()
        };
        let attribute = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: `value` is a place for the result.
            unsafe { opening!(driver, DeviceGetAttribute(&mut value, attribute as u32, device)) }?;
            Ok::<_, Error>(value as usize)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let compiler = Compiler::find(toolkit, (10 * major + minor) as i32)?;
        let properties = Properties {
            name,
            ordinal: ordinal as usize,
            attributes: vec![("compute_capability".into(), Value::String(format!("{major}.{minor}")))],
            compiler: compiler.description.clone(),
            dialect: Dialect::Cuda,
            warp_width: attribute(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            block_threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            parameter_bytes: PARAMETER_BYTES,
            processor_count: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory_bytes,
            has_f64: true,
            compiles_singly: false,
        };
        // SAFETY: `primary` is a place for the result.
        unsafe { opening!(driver, DevicePrimaryCtxRetain(&mut primary, device)) }?;
        let retained = Arc::new(Primary { driver, device, context: primary });
        let context = Context::new(functions.streams, Selection(retained.clone()), &properties);
        let conditionals = |functions| ConditionalNodes { functions, context: context.clone(), primary };
        Ok(Self {
            primary: retained,
            conditionals: functions.conditionals.map(conditionals),
            ranges: crate::ranges::find(&toolkit.search),
            libraries: Libraries::new(&context, toolkit),
            toolkit: toolkit.clone(),
            context,
            properties,
            compiler,
        })
    }
}

impl Vendor for Device {
    type KernelNode = CUDA_KERNEL_NODE_PARAMS;

    const PLATFORM_NAME: &'static str = "ferrule_cuda";
    const HAS_PARALLEL_NODES: bool = true;

    fn open(options: &CreateOptions) -> Result<Vec<Self>> {
        let major =
            if let Some(&Value::Integer(major)) = options.get("cuda_major") { Some(major) } else { None };
        let (library, mut version, mut count) = (loader::open(major)?, 0, 0);
        // SAFETY: a test compares these functions with NVIDIA's header, and each pointer is a place for its result.
        let driver = unsafe {
            let driver = DeviceFunctions::find(&library, function_name)?;
            opening!(driver, Init(0))?;
            opening!(driver, DriverGetVersion(&mut version))?;
            opening!(driver, DeviceGetCount(&mut count))?;
            driver
        };
        if count == 0 {
            check(&driver, "cuDeviceGetCount", CUresult::CUDA_ERROR_NO_DEVICE as u32)?;
        }
        let too_old = || not_found(format!("the driver serves CUDA {} only", version / 1000));
        let toolkit = Arc::new(Toolkit::new(options, version / 1000).ok_or_else(too_old)?);
        crate::activity::offer(&toolkit);
        // SAFETY: as above.
        let functions = unsafe {
            let conditionals = (version >= CONDITIONALS_VERSION)
                .then(|| ConditionalFunctions::find(&library, function_name));
            Functions {
                driver,
                streams: StreamFunctions::find(&library, function_name)?,
                conditionals: conditionals.transpose()?,
            }
        };
        visible_devices(options, count)?
            .into_iter()
            .map(|ordinal| Self::new(ordinal, functions, &toolkit))
            .collect()
    }

    fn describe(name: &str, options: &CreateOptions) -> Result<Described> {
        crate::compile::describe(name, options)
    }

    fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn ranges(&self) -> Option<&Ranges> {
        self.ranges.as_ref()
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.compiler.compile(source)
    }

    unsafe fn allow_shared(&self, function: usize, byte_size: u32) -> u32 {
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32;
        // SAFETY: the caller's.
        unsafe { (self.primary.driver.FuncSetAttribute)(function, attribute, byte_size as c_int) }
    }

    fn plan(&self, call: &Call) -> Option<Plan<Routine>> {
        self.libraries.plan(call)
    }

    fn kernel_node(function: usize, grid: Grid, parameters: *mut *mut usize) -> Self::KernelNode {
        graph::kernel_node(function, grid, parameters)
    }

    fn graph_support(&self) -> GraphSupport {
        if self.conditionals.is_some() { GraphSupport::ControlFlow } else { GraphSupport::Updated }
    }

    fn conditionals(&self) -> Option<&dyn Conditionals> {
        self.conditionals.as_ref().map(|nodes| nodes as _)
    }

    fn open_peer(&self, peer: &Self) {
        let (Primary { driver, device, .. }, mut is_possible) = (&*self.primary, 0);
        // It fails if access is open already, and copies work either way.
        // SAFETY: the pointer is a place for the result, and the peer's context is retained.
        _ = self.context.call("reach another GPU", |_| unsafe {
            (driver.DeviceCanAccessPeer)(&mut is_possible, *device, peer.primary.device);
            if is_possible == 0 { 0 } else { (driver.CtxEnablePeerAccess)(peer.primary.context, 0) }
        });
    }

    unsafe fn copy_from_peer(
        &self,
        peer: &Self,
        from: usize,
        to: usize,
        byte_size: usize,
        stream: usize,
    ) -> u32 {
        let Primary { driver, context, .. } = *self.primary;
        // SAFETY: the caller's.
        unsafe { (driver.MemcpyPeerAsync)(to, context, from, peer.primary.context, byte_size, stream) }
    }

    fn link_library(&self) -> Result<Library> {
        let package = format!("nvidia-nccl-cu{}", self.toolkit.majors[0]);
        let library = self.toolkit.search.open(&["libnccl.so.2"]);
        library.map_err(|error| {
            Error::new(error.code(), format!("{error}. Install NCCL: `pip install {package}`"))
        })
    }
}
