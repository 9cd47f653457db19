//! Memory, modules and launches, which CUDA and HIP offer under two names.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{Arc, Weak};
use std::{ptr, slice};

use crate::device::BLOCK_THREADS;
use crate::kernel::{Launch, Module};
use crate::machine::{Handle, Machine, current_device};
use crate::memory::{Owner, View};
use crate::report::{Failure, Result, give};
use crate::settings;

const NOT_FOUND: u32 = 500;

const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
/// A function has this much dynamic shared memory without asking.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

/// A module and its image.
struct Loaded(Arc<Module>, String);

struct Function {
    module: Weak<Module>,
    kernel: usize,
    name: String,
    /// The dynamic shared memory that it uses, and the most that a launch may give it.
    shared_bytes: [u32; 2],
}

/// What a kernel's `ARENA(bytes)` asks of a launch. On AMD's chips an arena is static.
fn arena_bytes(image: &str, name: &str) -> Option<u32> {
    let body = image.split_once(&format!(" {name}("))?.1.split("__global__").next()?;
    let bytes = body.split_once("ARENA(")?.1.split_once(')')?.0.parse().ok();
    bytes.filter(|_| settings::architecture().starts_with("sm_"))
}

/// From the table of compute capabilities in CUDA's programming guide.
fn most_shared_bytes() -> u32 {
    match &settings::architecture()[..] {
        "sm_70" => 96 << 10,
        "sm_75" => 64 << 10,
        "sm_80" | "sm_87" => 163 << 10,
        "sm_90" | "sm_100" | "sm_103" | "sm_110" => 227 << 10,
        _ => 99 << 10,
    }
}

fn alive(module: &Weak<Module>) -> Result<Arc<Module>> {
    module.upgrade().ok_or_else(|| Failure::Misuse("the kernel's module has been unloaded".into()))
}

export!(
    #[alias(hipMalloc)]
    fn cuMemAlloc_v2(machine: &mut Machine, address: *mut usize, byte_size: usize) {
        give(address, machine.memory.allocate(Owner::Device(current_device()?), byte_size)?)
    }

    // Drivers may wait for queued work here, but do not promise to.
    #[alias(hipFree)]
    fn cuMemFree_v2(machine: &mut Machine, address: usize) {
        machine.memory.free(Owner::Device(current_device()?), address)
    }

    #[alias(hipMemGetInfo)]
    fn cuMemGetInfo_v2(machine: &mut Machine, free: *mut usize, total: *mut usize) {
        give(free, machine.memory.free_bytes(current_device()?))?;
        give(total, crate::memory::CAPACITY)
    }

    #[alias(hipMemsetD8Async)]
    fn cuMemsetD8Async(machine: &mut Machine, to: usize, byte: u8, byte_size: usize, stream: Handle) {
        machine.queue(stream, move |view| view.write(to, &vec![byte; byte_size]))
    }

    #[alias(hipHostMalloc)]
    fn cuMemHostAlloc(machine: &mut Machine, address: *mut usize, byte_size: usize, flags: c_uint) {
        current_device()?;
        require!(flags <= 1, "only the default and the portable kind are simulated");
        give(address, machine.memory.allocate(Owner::Pinned, byte_size)?)
    }

    #[alias(hipHostFree)]
    fn cuMemFreeHost(machine: &mut Machine, address: usize) {
        current_device()?;
        machine.memory.free(Owner::Pinned, address)
    }

    // A copy with pageable memory is legal, but stalls the stream, so it is refused too.
    #[alias(hipMemcpyHtoDAsync)]
    fn cuMemcpyHtoDAsync_v2(machine: &mut Machine, to: usize, from: usize, byte_size: usize, stream: Handle) {
        machine.queue(stream, move |view| {
            view.memory.find(Owner::Pinned, from, byte_size)?;
            view.write(to, slice::from_raw_parts(from as *const u8, byte_size))
        })
    }

    #[alias(hipMemcpyDtoHAsync)]
    fn cuMemcpyDtoHAsync_v2(machine: &mut Machine, to: usize, from: usize, byte_size: usize, stream: Handle) {
        machine.queue(stream, move |view| {
            view.memory.find(Owner::Pinned, to, byte_size)?;
            ptr::copy_nonoverlapping(view.read(from, byte_size)?.as_ptr(), to as *mut u8, byte_size);
            Ok(())
        })
    }

    #[alias(hipMemcpyDtoDAsync)]
    fn cuMemcpyDtoDAsync_v2(machine: &mut Machine, to: usize, from: usize, byte_size: usize, stream: Handle) {
        machine.queue(stream, move |view| view.copy(from, to, byte_size))
    }

    // HIP names devices where CUDA names their contexts.
    fn cuMemcpyPeerAsync(
        machine: &mut Machine,
        to: usize,
        to_context: Handle,
        from: usize,
        from_context: Handle,
        byte_size: usize,
        stream: Handle,
    ) {
        machine.copy_between([(from, from_context - 1), (to, to_context - 1)], byte_size, stream)
    }

    fn hipMemcpyPeerAsync(
        machine: &mut Machine,
        to: usize,
        to_device: c_int,
        from: usize,
        from_device: c_int,
        byte_size: usize,
        stream: Handle,
    ) {
        machine.copy_between([(from, from_device as usize), (to, to_device as usize)], byte_size, stream)
    }

    #[alias(hipModuleLoadData)]
    fn cuModuleLoadData(machine: &mut Machine, module: *mut Handle, image: *const c_char) {
        let image = CStr::from_ptr(image).to_string_lossy().into_owned();
        give(module, machine.create_on_device(Loaded(Arc::new(Module::load(&image)?), image))?)
    }

    #[alias(hipModuleGetFunction)]
    fn cuModuleGetFunction(
        machine: &mut Machine,
        function: *mut Handle,
        module: Handle,
        name: *const c_char,
    ) {
        let Loaded(module, image) = machine.get(module)?;
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        let kernel = module.find(&name).ok_or(Failure::Status(NOT_FOUND))?;
        let shared_bytes = [arena_bytes(image, &name).unwrap_or(0), USUAL_SHARED_BYTES];
        let found = Function { module: Arc::downgrade(module), kernel, name, shared_bytes };
        give(function, machine.create_on_device(found)?)
    }

    fn cuFuncSetAttribute(machine: &mut Machine, function: Handle, attribute: c_uint, value: c_int) {
        require!(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute {attribute} is not simulated");
        require!(value as u32 <= most_shared_bytes(), "the chip lacks {value} bytes of shared memory");
        machine.get::<Function>(function)?.shared_bytes[1] = value as u32;
        Ok(())
    }

    #[alias(hipModuleUnload)]
    fn cuModuleUnload(machine: &mut Machine, module: Handle) {
        machine.destroy::<Loaded>(module)
    }

    #[alias(hipModuleLaunchKernel)]
    fn cuLaunchKernel(
        machine: &mut Machine,
        function: Handle,
        blocks: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        threads: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        parameters: *const *const usize,
        extra: *const c_void,
    ) {
        let shape =
            LaunchShape { grid: [blocks, grid_y, grid_z], block: [threads, block_y, block_z], shared_bytes };
        let work = machine.kernel_work(function, shape, parameters, extra)?;
        machine.queue(stream, work)
    }
);

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LaunchShape {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
}

impl Machine {
    /// A launch, with a copy of its parameters.
    pub(crate) unsafe fn kernel_work(
        &mut self,
        function: Handle,
        LaunchShape { grid: [blocks, grid_y, grid_z], block: [threads, block_y, block_z], shared_bytes }: LaunchShape,
        parameters: *const *const usize,
        extra: *const c_void,
    ) -> Result<impl Fn(&View) -> Result + use<>> {
        let &mut Function { ref module, kernel, ref name, shared_bytes: [used, allowed] } =
            self.get(function)?;
        let (module, name) = (module.clone(), name.clone());
        let signature = alive(&module)?.signature(kernel);
        require!(
            [grid_y, grid_z, block_y, block_z] == [1; 4],
            "only launches in one dimension are simulated"
        );
        require!(extra.is_null(), "`extra` is not simulated");
        require!(
            (used..=allowed).contains(&shared_bytes),
            "{shared_bytes} bytes of dynamic shared memory, for a kernel that uses {used} and may have {allowed}"
        );
        let most = signature.most_threads.min(BLOCK_THREADS);
        require!((1..=most).contains(&threads), "a block of {threads} threads, where the limit is {most}");
        // CUDA limits the blocks, and HIP all the threads.
        let fits = (1..1 << 31).contains(&blocks) && blocks.checked_mul(threads).is_some();
        require!(fits, "a grid of {blocks} blocks of {threads} is past the limit");
        // SAFETY: the caller passes a pointer to each of the kernel's parameters.
        let arguments = (0..signature.parameter_count).map(|at| unsafe { **parameters.add(at) }).collect();
        let launch = Launch { kernel, blocks, threads, arguments };
        Ok(move |view: &View| {
            crate::activity::kernel(&name, view.device, || alive(&module)?.run(&launch, view))
        })
    }

    /// Without access the copy is legal, but goes through the host, so it is refused too.
    fn copy_between(&mut self, [from, to]: [(usize, usize); 2], byte_size: usize, stream: Handle) -> Result {
        require!(self.peers.contains(&[to.1, from.1]), "device {} has no access to device {}", to.1, from.1);
        self.queue(stream, move |view| view.copy_between(from, to, byte_size))
    }
}
