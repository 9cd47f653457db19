//! Runs a grid, one block at a time, with a coroutine for each thread.
//!
//! A thread runs until it meets others, at a barrier or a shuffle. Blocks go last first, so that a kernel that
//! counts on their order fails.

use std::sync::Mutex;
use std::{ptr, slice};

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::Launch;
use super::global::{History, Kind, Start, Watch};
use crate::memory::{Allocation, SHADOW, View};
use crate::report::Failure;

const STACK_BYTES: usize = 1 << 20;
// The kinds of access and of meeting, as in the shim.
const WRITE: u32 = 1;
const ATOMIC: u32 = 2;
const UNALIGNED: u32 = 4;
const VOLATILE: u32 = 8;
const BARRIER: u32 = 0;
const SHUFFLE: u32 = 1;
const PARTIAL_MASK: u32 = 2;
const VOTE: u32 = 4;
/// Stands for more than one thread.
const SEVERAL: u32 = u32::MAX;

type Result<T = ()> = std::result::Result<T, String>;
type Entry = unsafe extern "C" fn(*const usize);
type Thread = Coroutine<u32, Stop, (), DefaultStack>;

/// Addresses in a module's library.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Layout {
    start: usize,
    shared_start: usize,
    shared_end: usize,
    host: *mut *mut (),
}

/// The state of a launch. The shim knows the fields up to `meet`.
#[repr(C)]
struct Host<'a> {
    thread: u32,
    block: u32,
    threads: u32,
    blocks: u32,
    access: unsafe extern "C" fn(*mut Host, usize, usize, u32),
    meet: unsafe extern "C" fn(*mut Host, u32, u32, u32) -> u32,
    yielder: *const Yielder<u32, Stop>,
    stack_base: usize,
    layout: Layout,
    view: &'a View<'a>,
    /// The allocations that have been touched so far.
    known: Vec<(Allocation, History)>,
    watch: Watch,
    warp_width: u32,
    shared: Vec<SharedByte>,
    /// Counts barriers and blocks. Accesses in one epoch have no order.
    epoch: u32,
    first_epoch_of_block: u32,
}

/// The epoch and the thread of the latest accesses.
#[derive(Clone, Copy, Default)]
struct SharedByte {
    written: (u32, u32),
    read: (u32, u32),
}

#[derive(PartialEq)]
enum Stop {
    Barrier {
        site: u32,
    },
    Shuffle {
        value: u32,
        lane: u32,
    },
    /// It asks for the votes of 32 lanes, from the given one on.
    Vote {
        is_set: bool,
        first: u32,
    },
    Fault(String),
    End,
}

impl Host<'_> {
    fn check(&mut self, address: usize, size: usize, kind: u32) -> Result {
        if kind & UNALIGNED == 0 && address & (size - 1) != 0 {
            return Err(format!("{size} bytes at {address:#x}: misaligned"));
        }
        let Layout { start, shared_start, shared_end, .. } = self.layout;
        let is_read = kind & WRITE == 0;
        if self.stack_base.wrapping_sub(address) <= STACK_BYTES {
            Ok(())
        } else if address >= shared_start && address + size <= shared_end {
            self.check_shared(address - shared_start, size, kind)
        } else if (start..shared_start).contains(&address) && is_read {
            Ok(())
        } else {
            self.check_global(address, size, kind)
        }
    }

    fn check_global(&mut self, address: usize, size: usize, kind: u32) -> Result {
        let holds = |(known, _): &(Allocation, _)| {
            address >= known.start && address + size <= known.start + known.byte_size
        };
        let which = self.known.iter().position(holds).unwrap_or(self.known.len());
        if which == self.known.len() {
            match self.view.find(address, size) {
                Ok(allocation) => self.known.push((allocation, History::default())),
                Err(Failure::Fault(message)) => return Err(message),
                Err(other) => return Err(format!("{other:?}")),
            }
        }
        // SAFETY: every byte of an allocation has a shadow.
        let written = unsafe { slice::from_raw_parts_mut((address + SHADOW) as *mut u8, size) };
        // A word that is partly written passes, since narrow atomics work on the word around their element.
        if kind & WRITE == 0 && written.iter().all(|&byte| byte == 0) {
            return Err(format!("{size} bytes at {address:#x}: read of uninitialised memory"));
        }
        if kind & WRITE != 0 {
            written.fill(1);
        }
        let (allocation, history) = &mut self.known[which];
        let range = (address, address - allocation.start, size);
        let mut note = |kind| self.watch.access(history, range, kind, self.thread % self.warp_width);
        match (kind & (ATOMIC | VOLATILE), kind & WRITE != 0) {
            (0, false) => note(Kind::Load),
            (0, true) => note(Kind::Store),
            (VOLATILE, false) => note(Kind::AtomicLoad),
            (VOLATILE, true) => note(Kind::AtomicStore),
            _ => note(Kind::AtomicLoad).and_then(|()| note(Kind::AtomicStore)),
        }
    }

    fn check_shared(&mut self, offset: usize, size: usize, kind: u32) -> Result {
        let now = (self.epoch, self.thread);
        let conflicts = |(epoch, thread)| epoch == now.0 && thread != now.1;
        for byte in &mut self.shared[offset..offset + size] {
            if conflicts(byte.written) || (kind & WRITE != 0 && conflicts(byte.read)) {
                return Err(format!("a race on shared memory at {offset}: a barrier is missing"));
            }
            if kind & WRITE != 0 {
                byte.written = now;
            } else if byte.written.0 < self.first_epoch_of_block {
                return Err(format!("read of uninitialised shared memory at {offset}"));
            } else if kind & ATOMIC == 0 {
                byte.read = if conflicts(byte.read) { (now.0, SEVERAL) } else { now };
            }
        }
        Ok(())
    }
}

/// Gives way to the scheduler. After a fault, it never returns.
unsafe fn stop(host: *mut Host, reason: Stop) -> u32 {
    // SAFETY: the yielder is the running thread's. Other threads replace it meanwhile.
    unsafe {
        let yielder = (*host).yielder;
        let answer = (*yielder).suspend(reason);
        (*host).yielder = yielder;
        answer
    }
}

unsafe extern "C" fn access(host: *mut Host, address: usize, size: usize, kind: u32) {
    // SAFETY: the shim passes the host of the running launch, which nothing else borrows now.
    unsafe {
        if let Err(message) = (*host).check(address, size, kind) {
            stop(host, Stop::Fault(message));
        }
    }
}

unsafe extern "C" fn meet(host: *mut Host, kind: u32, value: u32, lane: u32) -> u32 {
    let reason = match kind {
        BARRIER => Stop::Barrier { site: value },
        SHUFFLE => Stop::Shuffle { value, lane },
        VOTE => Stop::Vote { is_set: value != 0, first: lane },
        PARTIAL_MASK => Stop::Fault("only shuffles of whole warps are simulated".into()),
        _ => Stop::Fault(format!("index {} is out of bounds of its array", value as i32)),
    };
    // SAFETY: as in `access`.
    unsafe { stop(host, reason) }
}

/// The threads of one block.
struct Block<'a> {
    host: *mut Host<'a>,
    entry: Entry,
    arguments: *const usize,
    stacks: &'a mut Vec<DefaultStack>,
    /// Those that have started and not ended, and where their stacks are.
    waiting: Vec<Option<(Thread, usize)>>,
}

impl Block<'_> {
    fn start(&mut self, start: Start) -> Result {
        // SAFETY: no thread is running.
        unsafe { (*self.host).watch.start(start) }
    }

    /// Runs a thread to its next stop.
    fn step(&mut self, thread: usize, answer: u32) -> Result<Stop> {
        let (host, entry, arguments) = (self.host.cast::<Host<'static>>(), self.entry, self.arguments);
        let (mut coroutine, stack_base) = self.waiting[thread].take().unwrap_or_else(|| {
            let new = || DefaultStack::new(STACK_BYTES).expect("there is room for a stack");
            let stack = self.stacks.pop().unwrap_or_else(new);
            let stack_base = stack.base().get();
            // SAFETY: the host and the arguments outlive the launch, and the shim checks what the kernel does.
            let body = move |yielder: &Yielder<u32, Stop>, _| unsafe {
                (*host).yielder = yielder;
                entry(arguments);
            };
            (Thread::with_stack(stack, body), stack_base)
        });
        // SAFETY: no thread is running.
        unsafe { ((*host).thread, (*host).stack_base) = (thread as u32, stack_base) };
        let outcome = coroutine.resume(answer);
        // SAFETY: as above.
        let stores = unsafe { (*host).watch.check_stores() };
        match outcome {
            CoroutineResult::Return(()) => {
                self.stacks.push(coroutine.into_stack());
                stores.map(|()| Stop::End)
            }
            CoroutineResult::Yield(stop) => {
                self.waiting[thread] = Some((coroutine, stack_base));
                if let Stop::Fault(message) = stop {
                    Err(format!("thread {thread}: {message}"))
                } else {
                    stores.map(|()| stop)
                }
            }
        }
    }

    /// Runs the threads of a warp through their shuffles, to a barrier or to their end.
    fn run_warp(&mut self, first: usize, stops: &mut [Stop], warp_width: usize) -> Result {
        let mut answers = [0; 64];
        self.start(Start::Warp)?;
        loop {
            self.start(Start::Meeting)?;
            for (lane, stop) in stops.iter_mut().enumerate() {
                *stop = self.step(first + lane, answers[lane])?;
            }
            if stops.len() == warp_width && stops.iter().all(|stop| matches!(stop, Stop::Vote { .. })) {
                let vote = |stop: &Stop| u64::from(matches!(stop, Stop::Vote { is_set: true, .. }));
                let votes = stops.iter().rev().fold(0, |votes, stop| votes << 1 | vote(stop));
                let half = if matches!(stops[0], Stop::Vote { first: 0, .. }) { votes } else { votes >> 32 };
                answers.fill(half as u32);
                continue;
            } else if stops.iter().any(|stop| matches!(stop, Stop::Vote { .. })) {
                return Err("only some of a warp's lanes reach a vote".into());
            }
            let shuffling = stops.iter().filter(|stop| matches!(stop, Stop::Shuffle { .. })).count();
            if shuffling == 0 {
                return Ok(());
            } else if shuffling < warp_width {
                return Err(format!("only {shuffling} of a warp's {warp_width} lanes reach a shuffle"));
            }
            for (answer, stop) in answers.iter_mut().zip(&*stops) {
                if let Stop::Shuffle { lane, .. } = *stop
                    && let Stop::Shuffle { value, .. } = stops[lane as usize % warp_width]
                {
                    *answer = value;
                }
            }
        }
    }

    fn run(&mut self, block: u32, stops: &mut [Stop], warp_width: usize) -> Result {
        // SAFETY: here and below, no thread is running.
        unsafe { ((*self.host).block, (*self.host).first_epoch_of_block) = (block, (*self.host).epoch + 1) };
        self.start(Start::Block)?;
        loop {
            // SAFETY: as above.
            unsafe { (*self.host).epoch += 1 };
            self.start(Start::Barrier)?;
            for (warp, stops) in stops.chunks_mut(warp_width).enumerate() {
                self.run_warp(warp * warp_width, stops, warp_width)?;
            }
            if stops.iter().any(|stop| *stop != stops[0]) {
                return Err("not all threads reach the same barrier".into());
            } else if stops[0] == Stop::End {
                return Ok(());
            }
        }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        for (thread, _) in self.waiting.iter_mut().flatten() {
            // SAFETY: a stopped kernel owns nothing.
            unsafe { thread.force_reset() };
        }
    }
}

struct Stacks(Vec<DefaultStack>);

// SAFETY: an idle stack is plain memory.
unsafe impl Send for Stacks {}

pub fn run(entry: Entry, layout: Layout, warp_width: usize, launch: &Launch, view: &View) -> Result {
    static STACKS: Mutex<Stacks> = Mutex::new(Stacks(Vec::new()));
    let &Launch { blocks, threads, .. } = launch;
    let mut host = Host {
        thread: 0,
        block: 0,
        threads,
        blocks,
        access,
        meet,
        yielder: ptr::null(),
        stack_base: 0,
        layout,
        view,
        known: Vec::new(),
        watch: Watch::default(),
        warp_width: warp_width as u32,
        shared: vec![SharedByte::default(); layout.shared_end - layout.shared_start],
        epoch: 0,
        first_epoch_of_block: 0,
    };
    let host = &raw mut host;
    // SAFETY: this is the shim's variable, and the machine's lock lets one launch run at a time.
    unsafe { *layout.host = host.cast() };
    let stacks = &mut STACKS.lock().map_err(|error| error.to_string())?.0;
    let waiting = (0..threads).map(|_| None).collect();
    let mut runner = Block { host, entry, arguments: launch.arguments.as_ptr(), stacks, waiting };
    let mut stops: Vec<_> = (0..threads).map(|_| Stop::End).collect();
    (0..blocks).rev().try_for_each(|block| {
        runner.run(block, &mut stops, warp_width).map_err(|message| format!("block {block}: {message}"))
    })
}
