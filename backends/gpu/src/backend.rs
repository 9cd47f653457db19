//! The back end that a [`Driver`] makes.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use ferrule_compiler::{Action, Call, Schedule, Step, Target, is_foreign};
use ferrule_pjrt::{
    Backend, Chip, CreateOptions, DeviceInfo, ForeignMemory, HostArray, MemoryKind, MemoryStats, Place,
    Result, Value,
};
use ferrule_runtime::{Engine, Job, Move, Permit, settings};
use ferrule_stablehlo::OpKind;
use ferrule_threads::Threads;
use once_cell::sync::OnceCell;

use crate::binaries::Binaries;
use crate::buffer::Buffer;
use crate::cache::Cache;
use crate::completion::Completion;
use crate::device::Device;
use crate::loaded::{Loaded, Segments};
use crate::moves::Mover;
use crate::run::GpuRun;
use crate::target::GpuTarget;
use crate::transfer::HostRange;
use crate::{Driver, calls, compile, described, lock};

/// A PJRT back end for the devices of a driver.
pub struct Gpu<D: Driver> {
    job: Job,
    mover: Mover<D>,
    /// These lists have this process's devices alone.
    completions: Vec<Completion<D>>,
    devices: Vec<Arc<Device<D>>>,
    cache: Cache,
    threads: Threads,
    uses_libraries: bool,
    target: GpuTarget,
    host_fallbacks: AtomicUsize,
}

/// A schedule, and its code on each device that has needed it.
pub struct Code<D: Driver> {
    work: Segments,
    loaded: Vec<OnceCell<Loaded<D>>>,
}

impl<D: Driver> Gpu<D> {
    /// A back end for some devices, of which there is at least one. `uses_libraries` allows vendors' routines.
    pub fn new(drivers: Vec<D>, uses_libraries: bool) -> Result<Self> {
        Self::in_job(drivers, uses_libraries, &CreateOptions::default())
    }

    fn in_job(drivers: Vec<D>, uses_libraries: bool, options: &CreateOptions) -> Result<Self> {
        let describe = |driver: &D| {
            let properties = driver.properties();
            let mut device = described::device_info(properties);
            device.attributes.push(("ordinal".into(), Value::Integer(properties.ordinal as i64)));
            device
        };
        let job = Job::join(options, D::PLATFORM_NAME, drivers.iter().map(describe).collect())?;
        let devices: Vec<_> = drivers.into_iter().map(Device::new).collect::<Result<_>>()?;
        let completions = devices.iter().cloned().map(Completion::start).collect::<Result<_>>()?;
        let has_f64 = devices.iter().all(|device| device.driver.properties().has_f64);
        Ok(Self {
            target: GpuTarget::new(devices[0].driver.properties(), uses_libraries, has_f64),
            mover: Mover::new(devices.clone(), &job)?,
            job,
            completions,
            devices,
            cache: Cache::from_settings()?,
            threads: Threads::new(settings::thread_count()?),
            uses_libraries,
            host_fallbacks: 0.into(),
        })
    }

    /// How many ops of the programs compiled so far run on the host, callbacks aside. Each is also logged.
    pub fn host_fallbacks(&self) -> usize {
        self.host_fallbacks.load(Ordering::Relaxed)
    }

    /// A device's position among those of this process.
    fn local(&self, id: usize) -> usize {
        id - self.job.first_device()
    }

    fn loaded<'a>(&self, code: &'a Code<D>, device: usize) -> Result<&'a Loaded<D>> {
        code.loaded[device].get_or_try_init(|| {
            Loaded::new(&code.work, &self.devices[device], &self.cache, self.uses_libraries)
        })
    }

    fn is_host_fallback(&self, call: &Call) -> bool {
        match call {
            Call::Op { kind: OpKind::Send { .. } | OpKind::Recv { .. } | OpKind::Collective(_), .. } => false,
            Call::Op { kind: OpKind::CustomCall(call), .. } if is_foreign(call) => false,
            Call::Op { kind: OpKind::Intrinsic(_), .. } => false,
            _ => !self.takes(call),
        }
    }
}

impl<D: Driver> Backend for Gpu<D> {
    type Buffer = Buffer<D>;

    const PLATFORM_NAME: &'static str = D::PLATFORM_NAME;
    const IMPORT_ALIGNMENT: usize = crate::generate::ALIGNMENT;

    ferrule_runtime::forward_to_executable!();

    fn create(options: &CreateOptions) -> Result<Self> {
        crate::vendor::tuning::check_setting()?;
        let uses_libraries = described::uses_libraries()?;
        Self::in_job(D::open(options)?, uses_libraries, options)
    }

    fn chip(model: &str, options: &CreateOptions) -> Result<Box<dyn Chip>> {
        Ok(Box::new(D::describe(model, options)?))
    }

    fn platform_version(&self) -> String {
        described::platform_version(self.devices[0].driver.properties())
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        self.job.devices().to_vec()
    }

    fn process_index(&self) -> usize {
        self.job.process_index()
    }

    fn upload(&self, place: Place, data: &HostArray<'_>) -> Result<Buffer<D>> {
        let (device, bytes) = (&self.devices[self.local(place.device)], data.to_bytes()?);
        if place.memory == MemoryKind::Device {
            // SAFETY: the bytes are borrowed.
            return unsafe { device.receive(HostRange::pageable(&raw const bytes[..])) }.map(Buffer::from);
        }
        let buffer = Buffer::new(device, place.memory, bytes.len())?;
        // SAFETY: the buffer is new, and of this size.
        buffer
            .host_range()
            .inspect(|range| unsafe { range.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) });
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer<D>, byte_offset: usize, destination: &mut [u8]) -> Result<()> {
        // SAFETY: the destination is borrowed.
        unsafe { buffer.read(byte_offset, HostRange::pageable(ptr::from_mut(destination))) }
    }

    fn copy(&self, buffer: &Buffer<D>, byte_size: usize, place: Place) -> Result<Buffer<D>> {
        buffer.copy(byte_size, &self.devices[self.local(place.device)], place.memory)
    }

    fn address(&self, buffer: &Buffer<D>) -> Option<usize> {
        buffer.export()
    }

    fn import(&self, place: Place, memory: ForeignMemory) -> Option<Buffer<D>> {
        (place.memory == MemoryKind::Device).then(|| self.devices[self.local(place.device)].import(memory))?
    }

    fn stream(&self, device: usize) -> Option<isize> {
        self.devices[self.local(device)].driver.stream()
    }

    fn memory_stats(&self, device: usize) -> Option<MemoryStats> {
        Some(lock(&self.devices[self.local(device)].pool).statistics())
    }

    fn reset_memory_stats(&self, device: usize) -> Result<()> {
        lock(&self.devices[self.local(device)].pool).reset_peaks();
        Ok(())
    }
}

impl<D: Driver> Engine for Gpu<D> {
    type Code = Code<D>;
    type Run<'a> = GpuRun<'a, D>;

    const RUNS_CONTROL_FLOW: bool = true;

    fn threads(&self) -> &Threads {
        &self.threads
    }

    fn target(&self) -> &dyn Target {
        &self.target
    }

    fn takes(&self, call: &Call) -> bool {
        calls::is_generated(call)
            || (self.uses_libraries && self.devices.iter().all(|device| device.driver.takes(call)))
    }

    fn load(&self, schedule: &Schedule, segments: &[&[Step]]) -> Result<Code<D>> {
        self.load_with(schedule, segments, &[])
    }

    fn load_with(&self, schedule: &Schedule, segments: &[&[Step]], binaries: &[u8]) -> Result<Code<D>> {
        Step::walk(&schedule.steps, &mut |step| match step {
            Action::Call { call, .. } if self.is_host_fallback(call) => {
                let count = self.host_fallbacks.fetch_add(1, Ordering::Relaxed) + 1;
                log::info!("host fallback {count}: {call}");
            }
            _ => {}
        });
        let binaries = Binaries::for_compiler(binaries, &self.devices[0].driver.properties().compiler);
        let work = Segments::new(schedule, segments, binaries);
        let code = Code { work, loaded: self.devices.iter().map(|_| OnceCell::new()).collect() };
        self.loaded(&code, 0)?;
        Ok(code)
    }

    fn listing<'a>(&self, code: &'a Code<D>) -> (&'a [u8], &'static str) {
        let extension = compile::extension(self.devices[0].driver.properties().dialect);
        (code.loaded[0].get().map_or(&[], |loaded| loaded.listing.as_bytes()), extension)
    }

    fn workspace_bytes(&self, code: &Code<D>) -> usize {
        code.loaded[0].get().map_or(0, |loaded| loaded.workspace_bytes)
    }

    fn allocate(&self, place: Place, byte_size: usize) -> Result<Buffer<D>> {
        Buffer::new(&self.devices[self.local(place.device)], place.memory, byte_size)
    }

    fn byte_size(&self, buffer: &Buffer<D>) -> usize {
        buffer.byte_size()
    }

    fn is_writable(&self, buffer: &Buffer<D>) -> bool {
        buffer.is_writable()
    }

    fn transfer(
        &self,
        _: Permit<Self>,
        moves: &[Move<'_, Buffer<D>>],
        _cancelled: &AtomicBool,
    ) -> Result<()> {
        self.mover.transfer(moves, &self.job)
    }

    fn begin<'a>(
        &'a self,
        _: Permit<Self>,
        code: &'a Code<D>,
        device: usize,
        blocks: &[&'a Buffer<D>],
        cancelled: &'a AtomicBool,
    ) -> Result<GpuRun<'a, D>> {
        let device = self.local(device);
        GpuRun::new(self.loaded(code, device)?, &self.completions[device], blocks, cancelled)
    }
}
