//! One run of a schedule on one device.
//!
//! All safety here rests on the schedule, which the runtime keeps to: every place and span lies inside its
//! block, and only blocks that the run has to itself are written.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ferrule_compiler::Span;
use ferrule_compiler::kernel::BlockOffset;
use ferrule_memory::Block;
use ferrule_pjrt::ffi::{CallSite, Invocation};
use ferrule_pjrt::{Error, Event, Result, profile, trace};
use ferrule_runtime::{HostWork, Origin, Run, cancelled};
use smallvec::{SmallVec, smallvec};

use crate::buffer::{Buffer, Lease};
use crate::commands::Command;
use crate::completion::Completion;
use crate::generate::Progress;
use crate::graphs::Recording;
use crate::handler::HandlerDevice;
use crate::loaded::{Access, Loaded};
use crate::nodes::Binder;
use crate::tasks::{Batch, Kind, List, Loop, Task};
use crate::{Driver, Node, Work};

/// A loop that the device drives cannot be stopped, so it gets about this long at a time.
const SLICE: Duration = Duration::from_millis(50);
const STEPS_AHEAD: usize = 64;

/// One run on one device.
pub struct GpuRun<'a, D: Driver> {
    loaded: &'a Loaded<D>,
    completion: &'a Completion<D>,
    cancelled: &'a AtomicBool,
    buffers: Vec<&'a Buffer<D>>,
    /// The memory of each buffer on the device, and then the workspace.
    blocks: Vec<Arc<Lease<D>>>,
}

/// Whether each step is timed by the host's clock, and so runs alone and in no graph.
fn is_timed() -> bool {
    (trace::is_on() && !trace::device::is_on()) || profile::is_on()
}

impl<'a, D: Driver> GpuRun<'a, D> {
    pub(crate) fn new(
        loaded: &'a Loaded<D>,
        completion: &'a Completion<D>,
        buffers: &[&'a Buffer<D>],
        cancelled: &'a AtomicBool,
    ) -> Result<Self> {
        if let Some(position) = buffers.iter().position(|buffer| !Arc::ptr_eq(&buffer.device, &loaded.device))
        {
            return Err(Error::invalid_argument(format!(
                "argument {position} is on another device than the program"
            )));
        }
        let mut blocks = Vec::with_capacity(buffers.len() + 1);
        for (buffer, &access) in buffers.iter().zip(&loaded.accesses) {
            let block = buffer.make_resident(matches!(access, Access::Read | Access::Update))?;
            if access != Access::Read {
                block.set_written(None);
            }
            blocks.push(block);
        }
        blocks.push(loaded.device.allocate(loaded.workspace_bytes)?);
        loaded.first_run.call_once(|| loaded.device.driver.make_room());
        loaded.device.run_count.fetch_add(1, Ordering::Relaxed);
        Ok(Self { loaded, completion, cancelled, buffers: buffers.to_vec(), blocks })
    }

    fn binder(&self) -> Binder<'_, D> {
        Binder { functions: &self.loaded.functions, blocks: &self.blocks }
    }

    fn list(&self, list: &List<D>) -> Result<()> {
        list.batches.iter().try_for_each(|batch @ Batch { tasks, recording, .. }| {
            let _scope = batch.scope();
            let nodes = || self.binder().nodes(tasks.iter());
            match recording {
                Some(recording) if self.replay(recording, 0, &tasks[0].origin, nodes)? => Ok(()),
                _ => tasks.iter().try_for_each(|task| self.task(task)),
            }
        })
    }

    fn replay<'n>(
        &self,
        recording: &Recording<D>,
        slice_steps: usize,
        first: &Origin,
        nodes: impl Fn() -> Vec<Node<'n, D>>,
    ) -> Result<bool> {
        if is_timed() {
            return Ok(false);
        }
        let ids = recording
            .blocks
            .iter()
            .map(|&block| self.blocks[block].block().id)
            .chain([slice_steps])
            .collect();
        // SAFETY: tasks never change, and the ids name every block that they use.
        self.in_range(format_args!("graph from {first}"), || unsafe {
            recording.replay(&self.loaded.device, ids, nodes)
        })
    }

    /// Names the work for the vendor's profiler, if one is watching.
    fn in_range<T>(&self, name: impl ToString, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(within) = self.loaded.device.driver.ranges() else { return work() };
        let (mut work, mut outcome) = (Some(work), None);
        within(&CString::new(name.to_string()).unwrap_or_default(), &mut || {
            outcome = work.take().map(|work| work())
        });
        outcome.unwrap_or_else(|| Err(Error::internal("a profiler's range did not run its work")))
    }

    fn task(&self, task: &Task<D>) -> Result<()> {
        let _scope = task.scope();
        match &task.kind {
            Kind::Commands(commands) => self.commands(commands, &task.origin),
            Kind::Sliced { commands, state } => {
                let mut is_resumed = false;
                loop {
                    let progress = Progress::before(std::mem::replace(&mut is_resumed, true));
                    // SAFETY: the words lie in the run's own workspace.
                    unsafe { self.loaded.device.upload(&progress, self.binder().pointer(*state)) }?;
                    self.commands(commands, &task.origin)?;
                    if self.read(*state)? == Progress::DONE {
                        return Ok(());
                    }
                    self.go_on()?;
                }
            }
            Kind::While(own) => self.repeat(own, &task.origin),
            Kind::Case { selector, branches } => {
                let selected = u32::from_le_bytes(self.read(*selector)?) as usize;
                self.list(&branches[selected.min(branches.len() - 1)])
            }
        }
    }

    fn repeat(&self, own: &Loop<D>, origin: &Origin) -> Result<()> {
        if let Some(count) = own.trip_count {
            return self.count(&own.body, count);
        }
        self.list(&own.condition)?;
        let mut goes_on = self.read(own.predicate)? != [0];
        while goes_on {
            self.go_on()?;
            let (start, steps) = (Instant::now(), own.slice_steps.load(Ordering::Relaxed));
            let nodes =
                || vec![Node { after: smallvec![], name: origin, work: self.binder().steps(own, steps) }];
            let is_sliced =
                own.slice.as_ref().map_or(Ok(false), |slice| self.replay(slice, steps, origin, nodes))?;
            if !is_sliced {
                self.list(&own.body).and_then(|()| self.list(&own.condition))?;
            }
            goes_on = self.read(own.predicate)? != [0];
            if is_sliced && goes_on {
                let next = if start.elapsed() < SLICE { steps.saturating_mul(2) } else { steps.div_ceil(2) };
                own.slice_steps.store(next, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Queues the steps of a loop, never so far ahead of the device that cancelling them would come too late.
    fn count(&self, body: &List<D>, count: usize) -> Result<()> {
        let (device, mut behind) = (&self.loaded.device, None);
        for step in 1..=count {
            self.go_on().and_then(|()| self.list(body))?;
            if step % STEPS_AHEAD == 0 {
                behind.replace(device.mark()?).map_or(Ok(()), |mark| device.driver.wait(&mark))?;
            }
        }
        Ok(())
    }

    fn go_on(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(cancelled()) } else { Ok(()) }
    }

    /// A value that the host must have to go on.
    fn read<const N: usize>(&self, place: BlockOffset) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.download(place, &mut bytes).map(|()| bytes)
    }

    fn download(&self, place: BlockOffset, to: &mut [u8]) -> Result<()> {
        log::debug!("waiting for the device");
        // SAFETY: the schedule's values lie inside their blocks.
        unsafe { self.loaded.device.download(self.binder().pointer(place), to) }
    }

    fn commands(&self, commands: &[Command<D::Routine>], origin: &Origin) -> Result<()> {
        let device = &self.loaded.device;
        let settle = || if is_timed() { device.synchronize() } else { Ok(()) };
        settle()?;
        let _span = is_timed().then(|| origin.span());
        // SAFETY: each command was made for these places, and `Loaded` waits for the stream before it goes.
        let issue = |driver: &D, command| unsafe {
            match self.binder().command(command) {
                Work::Launch { function, grid, arguments } => driver.launch(function, grid, &arguments),
                Work::Call { routine, arguments } => driver.call(routine, &arguments),
                Work::Copy { from, to, byte_size } => driver.copy(from, to, byte_size),
                Work::Loop { .. } | Work::Switch { .. } => unreachable!("a command is no control flow"),
            }
        };
        self.in_range(origin, || {
            device.queue(|driver| commands.iter().try_for_each(|command| issue(driver, command)))
        })?;
        settle()
    }
}

impl<D: Driver> Run for GpuRun<'_, D> {
    fn segment(&mut self, position: usize) -> Result<()> {
        self.list(&self.loaded.segments[position])
    }

    fn on_host(&mut self, operands: &[Span], results: &[Span], work: &mut HostWork<'_>) -> Result<()> {
        let copies = |spans: &[Span]| {
            spans.iter().map(|span| Block::new(span.byte_size)).collect::<Result<Vec<_>, _>>()
        };
        let (mut inputs, mut outputs) = (copies(operands)?, copies(results)?);
        for (span, input) in operands.iter().zip(&mut inputs) {
            self.download(span.place, input.as_mut_slice())?;
        }
        let inputs: Vec<&[u8]> = inputs.iter().map(Block::as_slice).collect();
        let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(Block::as_mut_slice).collect();
        work(&inputs, &mut outputs)?;
        // SAFETY: each span lies inside a block that the run owns.
        let upload = |(span, bytes): (&Span, &mut [u8])| unsafe {
            self.loaded.device.upload(bytes, self.binder().pointer(span.place))
        };
        results.iter().zip(outputs).try_for_each(upload)
    }

    /// The stream's lock is not held, since the handler may allocate. Recording has another stream.
    fn call_handler(&mut self, site: &CallSite, spans: &[Span], invocation: Invocation<'_>) -> Result<()> {
        let device = HandlerDevice(&self.loaded.device);
        let addresses = spans.iter().map(|span| device.address(self.binder().pointer(span.place)));
        let addresses = addresses.collect::<Result<SmallVec<[usize; 8]>>>()?;
        // SAFETY: the spans were planned for the site's types, and the results lie in blocks that the run owns.
        let outcome =
            device.0.driver.as_current(&mut || unsafe { site.run(&addresses, &device, invocation) });
        device.0.note_foreign_work();
        outcome.and_then(|()| if is_timed() { device.0.synchronize() } else { Ok(()) })
    }

    fn finish(self) -> Result<Event> {
        let end = self.loaded.device.mark()?;
        let all = self.buffers.iter().zip(&self.blocks).zip(&self.loaded.accesses);
        for ((buffer, block), _) in all.filter(|&(_, &access)| access != Access::Read) {
            block.set_written(Some(end.clone()));
            // SAFETY: the block stands in for this range, which the run has to itself.
            buffer.host_range().map_or(Ok(()), |range| unsafe { block.read(0, range) })?;
        }
        Ok(self.completion.event(end))
    }
}
