//! What a plugin supplies: one device of its vendor's API.

use std::ffi::CStr;
use std::ops::DerefMut;

use ferrule_compiler::Call;
use ferrule_compiler::kernel::{BlockOffset, Kernel};
use ferrule_pjrt::{CreateOptions, Error, Result, Value};
use ferrule_runtime::Job;

use crate::Node;

/// One GPU, and one stream on it that does its work in order.
///
/// Any thread may call any method, or drop any handle, so a driver with a current context sets it each time.
/// The methods that queue work, and [`fence`](Self::fence), are never called by two threads at once. The
/// driver outlives its handles, and a handle outlives the queued work that uses it.
pub trait Driver: Send + Sync + Sized + 'static {
    /// One allocation on the device, aligned to at least 128 bytes. Dropping it frees it.
    type Memory: Send + Sync + 'static;
    /// Page-locked host memory, aligned to at least 16 bytes.
    type Pinned: DerefMut<Target = [u8]> + Send + 'static;
    /// A point in the stream.
    type Fence: Send + Sync + 'static;
    /// A loaded kernel. It keeps its module loaded.
    type Function: Send + Sync + 'static;
    /// A call of a vendor's library, with all but its addresses settled. `Infallible` if there are none.
    type Routine: Send + Sync + 'static;
    /// Recorded launches and calls. `Infallible` if the driver records none.
    type Graph: Send + Sync + 'static;

    /// The name of the platform, such as `ferrule_cuda`.
    const PLATFORM_NAME: &'static str;

    /// Opens every device. With none, the error is `NotFound` and says what was looked for and what to install.
    fn open(options: &CreateOptions) -> Result<Vec<Self>>;

    /// A GPU by the name of its [`Model`](crate::Model), to compile for with no device and no driver.
    fn describe(_name: &str, _options: &CreateOptions) -> Result<crate::Described> {
        Err(Error::unimplemented(format!(
            "{} compiles only for the devices that it has opened",
            Self::PLATFORM_NAME
        )))
    }

    /// The facts that shape kernels.
    fn properties(&self) -> &Properties;

    /// The same device with another stream, for copies that overlap with kernels. The two share all handles.
    fn with_new_stream(&self) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Takes the way to make room for what the driver's libraries allocate by themselves.
    fn set_reclaim(&self, _reclaim: Reclaim) {}

    /// Called before a program's first run, in which the driver and its libraries may load code and allocate.
    fn make_room(&self) {}

    /// Allocates at least one byte. Running out is `ResourceExhausted`, and leaves the device usable.
    fn allocate(&self, byte_size: usize) -> Result<Self::Memory>;

    /// Allocates host memory for transfers.
    fn allocate_pinned(&self, byte_size: usize) -> Result<Self::Pinned>;

    /// The address of an allocation, if the API has addresses.
    fn address(&self, memory: &Self::Memory) -> Option<usize>;

    /// A handle for another library's allocation, which dropping does not free.
    fn adopt(&self, _address: usize) -> Option<Self::Memory> {
        None
    }

    /// The stream's handle, if other libraries can queue work on it.
    fn stream(&self) -> Option<isize> {
        None
    }

    /// Blocks until another library's stream has done what is queued on it now.
    ///
    /// # Safety
    /// `stream` is a live stream of this driver.
    unsafe fn wait_for_stream(&self, _stream: isize) -> Result<()> {
        Err(ferrule_pjrt::Error::unimplemented("the driver has no streams"))
    }

    /// Runs code of the user's, which expects the device to be the thread's current one.
    fn as_current(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }

    /// How to name work for the vendor's profiler, if one is watching.
    fn ranges(&self) -> Option<&Ranges> {
        None
    }

    /// Compiles a module, with no contraction of a product and a sum and no fast maths, and with correctly
    /// rounded division and square root. Many threads compile at once.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    /// Loads what [`compile`](Self::compile) gave, perhaps in another process, and finds the named kernels.
    ///
    /// # Safety
    /// `binary` is all of what it gave: a vendor's loader takes no length.
    unsafe fn load(&self, binary: &[u8], names: &[&str]) -> Result<Vec<Self::Function>>;

    /// Lets a function be launched with so much dynamic shared memory. It is called for each that has any.
    fn allow_shared(&self, _function: &Self::Function, _byte_size: u32) -> Result<()> {
        Ok(())
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// `from` is a non-empty part of a [`Pinned`](Self::Pinned), left alone until a later fence is reached.
    /// Here and below, every range on the device lies inside its allocation.
    unsafe fn upload(&self, from: *const [u8], to: Pointer<'_, Self>) -> Result<()>;

    /// Queues a copy to the host.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    unsafe fn download(&self, from: Pointer<'_, Self>, to: *mut [u8]) -> Result<()>;

    /// Queues a copy of at least one byte within the device.
    ///
    /// # Safety
    /// The two ranges do not overlap.
    unsafe fn copy(&self, from: Pointer<'_, Self>, to: Pointer<'_, Self>, byte_size: usize) -> Result<()>;

    /// Whether [`copy_from_peer`](Self::copy_from_peer) and [`follow`](Self::follow) work with another device.
    fn reaches(&self, _peer: &Self) -> bool {
        false
    }

    /// Queues a copy of at least one byte from another device.
    ///
    /// # Safety
    /// This device [`reaches`](Self::reaches) it.
    unsafe fn copy_from_peer(
        &self,
        _peer: &Self,
        _from: Pointer<'_, Self>,
        _to: Pointer<'_, Self>,
        _byte_size: usize,
    ) -> Result<()> {
        Err(Error::unimplemented("the driver does not copy between devices"))
    }

    /// Queues a kernel. In CUDA and HIP each argument is one `char*` parameter; in OpenCL it is two, a buffer
    /// and a `ulong` offset.
    ///
    /// # Safety
    /// The grid and the arguments are those that the kernel was written for.
    unsafe fn launch(
        &self,
        function: &Self::Function,
        grid: Grid,
        arguments: &[Pointer<'_, Self>],
    ) -> Result<()>;

    /// Marks the end of what is queued now, and sees that the device starts on it.
    fn fence(&self) -> Result<Self::Fence>;

    /// Blocks until the stream has reached a fence. A fault in the work before it is the error.
    fn wait(&self, fence: &Self::Fence) -> Result<()>;

    /// Makes the work that is queued later wait for a fence of another stream.
    fn follow(&self, fence: &Self::Fence) -> Result<()> {
        self.wait(fence)
    }

    /// Whether [`plan`](Self::plan) has a plan for an FFT or a decomposition, which otherwise runs on the host.
    fn takes(&self, _call: &Call) -> bool {
        false
    }

    /// How the vendor's libraries make a call. It is asked of what [`takes`](Self::takes) accepted, and of each
    /// product, convolution and sort, for which `None` chooses generated kernels.
    fn plan(&self, _call: &Call) -> Result<Option<Plan<Self::Routine>>> {
        Ok(None)
    }

    /// Queues a routine.
    ///
    /// # Safety
    /// The arguments are the places of the routine's [`Stage`].
    unsafe fn call(&self, routine: &Self::Routine, arguments: &[Pointer<'_, Self>]) -> Result<()>;

    /// Whether a routine may be part of a graph.
    fn is_recordable(&self, _routine: &Self::Routine) -> bool {
        false
    }

    /// What a graph can hold.
    fn graph_support(&self) -> GraphSupport {
        GraphSupport::Absent
    }

    /// Makes a graph, and does not run it. After an error, its work is queued one by one for a while.
    ///
    /// # Safety
    /// As for queuing the work of each node.
    unsafe fn build(&self, _nodes: &[Node<'_, Self>]) -> Result<Self::Graph> {
        Err(Error::unimplemented("the driver has no graphs"))
    }

    /// Gives a graph other addresses, and its loops other limits, for its later replays.
    ///
    /// # Safety
    /// `nodes` differ in nothing else from those that it was built of.
    unsafe fn update(&self, _graph: &mut Self::Graph, _nodes: &[Node<'_, Self>]) -> Result<()> {
        Err(Error::unimplemented("the driver has no graphs"))
    }

    /// Queues a graph.
    ///
    /// # Safety
    /// All that the recorded work refers to is still alive.
    unsafe fn replay(&self, graph: &Self::Graph) -> Result<()>;

    /// Links this process's devices with all of the job's. Without links, collectives pass through the host and
    /// the job must be one process.
    fn link(_drivers: &[&Self], _job: &Job) -> Result<Box<dyn Links<Self>>> {
        Err(Error::unimplemented(format!("{} cannot link devices or processes", Self::PLATFORM_NAME)))
    }
}

/// What a driver's graphs can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphSupport {
    /// It has no graphs.
    Absent,
    /// Launches, copies and recordable calls, at the addresses that they were built with.
    Fixed,
    /// The same, and [`Driver::update`] works.
    Updated,
    /// Also loops and branches.
    ControlFlow,
}

/// The ways from each device of a job to each other.
pub trait Links<D: Driver>: Send {
    /// Queues transfers on their devices' streams, all at once. Between two devices they pair up in their order.
    ///
    /// # Safety
    /// `drivers` are those that were linked, and nothing else queues work on them. Every range lies inside its
    /// allocation.
    unsafe fn queue(&self, drivers: &[&D], transfers: &[Transfer<'_, D>]) -> Result<()>;
}

/// One device's half of a copy between two.
pub struct Transfer<'a, D: Driver> {
    /// The device's position among those of this process.
    pub device: usize,
    /// Where the bytes start.
    pub bytes: Pointer<'a, D>,
    /// At least one.
    pub byte_size: usize,
    /// The id of the other device.
    pub peer: usize,
    /// Whether the bytes leave the device, or arrive.
    pub is_sent: bool,
}

/// Frees a device's spare memory, and tells whether there was any. A routine must not call it.
pub type Reclaim = Box<dyn Fn() -> bool + Send + Sync>;

/// Calls a function that queues work, inside a range with a name.
pub type Ranges = Box<dyn Fn(&CStr, &mut dyn FnMut()) + Send + Sync>;

/// A position in an allocation.
#[allow(missing_docs)]
pub struct Pointer<'a, D: Driver> {
    pub memory: &'a D::Memory,
    pub byte_offset: usize,
}

impl<D: Driver> Clone for Pointer<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver> Copy for Pointer<'_, D> {}

/// The language that a device's compiler reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Dialect {
    Cuda,
    Hip,
    OpenCl,
}

/// What a device is and can do.
#[derive(Clone, Debug, PartialEq)]
pub struct Properties {
    /// The model, such as `NVIDIA H100`.
    pub name: String,
    /// Its number in the driver, by which other libraries know it.
    pub ordinal: usize,
    /// Further facts, which JAX shows as attributes of the device.
    pub attributes: Vec<(String, Value)>,
    /// All but the source that decides a binary: the compiler's version, its options and the architecture.
    pub compiler: String,
    /// The language of its kernels.
    pub dialect: Dialect,
    /// The threads that exchange values by shuffles: a power of two, and 1 for no shuffles.
    pub warp_width: usize,
    /// The most threads in a block; at least 64.
    pub block_threads: usize,
    /// The most static shared memory in a block; at least 32 KiB.
    pub shared_bytes: usize,
    /// The most bytes of parameters that a kernel may have.
    pub parameter_bytes: usize,
    /// The number of multiprocessors or compute units.
    pub processor_count: usize,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// Whether it has 64-bit floats.
    pub has_f64: bool,
    /// Whether each kernel must be compiled in a module of its own.
    pub compiles_singly: bool,
}

/// The size of a launch, in one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// The number of blocks. Times `threads`, it is below 2^32.
    pub blocks: u32,
    /// The threads in each.
    pub threads: u32,
    /// The dynamic shared memory of each. Only CUDA's kernels have any.
    pub shared_bytes: u32,
}

/// The work that makes one [`Call`].
pub struct Plan<Routine> {
    /// The size of the scratch memory, which starts with any contents.
    pub workspace_bytes: usize,
    /// What to do, in order, and the arguments of each. The blocks of the places are the call's operands, then
    /// its results, then the workspace. An operand or a result is only sure to be aligned for its elements,
    /// but a convolution's are aligned to 16 bytes.
    pub stages: Vec<(Stage<Routine>, Vec<BlockOffset>)>,
}

/// One part of a [`Plan`].
#[allow(clippy::large_enum_variant)] // A plan has a few stages, and lives only while a program is loaded.
pub enum Stage<Routine> {
    /// A call of the vendor's library.
    Routine(Routine),
    /// A kernel to generate.
    Kernel(Kernel),
    /// A kernel that is already written.
    Source(Source),
}

/// A kernel in the subset of C that all dialects share, with the names that `generate/prelude/` defines.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The statements. They see their arguments as `GLOBAL char* p0`, `p1` and so on.
    pub body: String,
    /// The number of arguments.
    pub parameter_count: usize,
    /// The launch that it is written for.
    pub grid: Grid,
    /// What it moves beyond one pass over the arrays of its kernel or call.
    pub traffic: crate::Traffic,
    /// The arguments whose memory nothing writes during a launch, as far as that is known.
    pub read_only: Vec<usize>,
}
