//! Each check of the stand-in, proved by a fault that it must find, beside correct work that it must pass.

#![allow(clippy::undocumented_unsafe_blocks)] // These are C calls throughout, on memory that the stand-in checks.

use std::ffi::CString;
use std::{ptr, slice, thread};

use ferrule_simulator::device::*;
use ferrule_simulator::driver::*;
use ferrule_simulator::graph::*;
use ferrule_simulator::stream::*;
use ferrule_simulator::{image, last_failure};

const WORDS: usize = 64;
const BYTES: usize = 4 * WORDS;

type Outcome<T = ()> = Result<T, String>;

fn check(status: u32) -> Outcome {
    if status == 0 { Ok(()) } else { Err(format!("{status}: {}", last_failure())) }
}

fn made(make: impl FnOnce(*mut usize) -> u32) -> usize {
    let mut handle = 0;
    check(make(&mut handle)).unwrap();
    handle
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Outcome<T>, cause: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// A stream, an array on the device that holds 0, 1, 2 and so on, and page-locked memory of the same size.
struct Bench {
    stream: usize,
    array: usize,
    pinned: usize,
}

impl Bench {
    fn new() -> Self {
        unsafe {
            check(cuInit(0)).unwrap();
            check(cuCtxPushCurrent_v2(made(|context| cuDevicePrimaryCtxRetain(context, 0)))).unwrap();
            let bench = Self {
                stream: made(|stream| cuStreamCreate(stream, 1)),
                array: made(|address| cuMemAlloc_v2(address, BYTES)),
                pinned: made(|address| cuMemHostAlloc(address, BYTES, 0)),
            };
            ptr::copy((0..WORDS as u32).collect::<Vec<_>>().as_ptr(), bench.pinned as *mut u32, WORDS);
            check(cuMemcpyHtoDAsync_v2(bench.array, bench.pinned, BYTES, bench.stream)).unwrap();
            bench
        }
    }

    fn host(&self) -> Vec<u32> {
        unsafe { slice::from_raw_parts(self.pinned as *const u32, WORDS) }.to_vec()
    }

    /// The module and the function of a kernel whose body sees the array `a` and the thread's index `t`.
    fn load(&self, body: &str) -> (usize, usize) {
        let source = format!(
            "struct alignas(16) Four {{ unsigned x[4]; }};\n\
             extern \"C\" __global__ void __launch_bounds__(64) kernel(char* p0) {{\n\
             __shared__ unsigned s[64]; unsigned* a = (unsigned*)p0; unsigned t = threadIdx.x; {body} }}"
        );
        let (image, name) = (image("sm_90", &source), CString::from(c"kernel"));
        let module = made(|module| unsafe { cuModuleLoadData(module, image.as_ptr()) });
        (module, made(|function| unsafe { cuModuleGetFunction(function, module, name.as_ptr()) }))
    }

    fn launch(&self, function: usize, [blocks, threads]: [u32; 2], argument: usize) -> Outcome {
        let parameters = [&raw const argument];
        check(unsafe {
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.stream,
                parameters.as_ptr(),
                ptr::null(),
            )
        })
    }

    fn finish(&self) -> Outcome<Vec<u32>> {
        check(unsafe { cuMemcpyDtoHAsync_v2(self.pinned, self.array, BYTES, self.stream) })?;
        check(unsafe { cuStreamSynchronize(self.stream) })?;
        Ok(self.host())
    }

    fn run_on(&self, body: &str, argument: usize) -> Outcome<Vec<u32>> {
        self.launch(self.load(body).1, [1, 64], argument)?;
        self.finish()
    }
}

fn run(body: &str) -> Outcome<Vec<u32>> {
    let bench = Bench::new();
    bench.run_on(body, bench.array)
}

fn each(value: impl Fn(u32) -> u32) -> Outcome<Vec<u32>> {
    Ok((0..WORDS as u32).map(value).collect())
}

#[test]
fn barriers_order_shared_memory() {
    assert_eq!(run("s[t] = a[t]; __syncthreads(); a[t] = s[63 - t];"), each(|t| 63 - t));
    assert_fails(run("s[t] = a[t]; a[t] = s[t / 2];"), "a barrier is missing");
    assert_fails(run("s[t] = 1; __syncthreads(); a[t] = s[63]; s[t] = 2;"), "a barrier is missing");
    assert_fails(run("if (t < 32) __syncthreads();"), "the same barrier");
    assert_fails(run("if (t < 32) __syncthreads(); else __syncthreads();"), "the same barrier");
}

fn run_two_blocks(body: &str) -> Outcome<Vec<u32>> {
    let bench = Bench::new();
    bench.launch(bench.load(&format!("unsigned b = blockIdx.x; {body}")).1, [2, 32], bench.array)?;
    bench.finish()
}

#[test]
fn barriers_order_global_memory() {
    assert_eq!(run("unsigned x = a[63 - t]; __syncthreads(); a[t] = x;"), each(|t| 63 - t));
    assert_fails(run("a[t] = a[63 - t];"), "a barrier is missing");
    assert_fails(run("unsigned x = a[63]; if (t == 63) a[63] = x + 1;"), "a barrier is missing");
    assert_fails(run("if (t == 0) { Four x = *(Four*)a; } if (t == 1) p0[15] = 1;"), "a barrier is missing");
}

#[test]
fn a_shuffle_orders_only_its_warps_loads() {
    assert_eq!(run("unsigned x = __shfl_sync(~0u, a[t ^ 1], t); a[t] = x;"), each(|t| t ^ 1));
    assert_fails(run("unsigned x = __shfl_sync(~0u, a[t ^ 32], t); a[t] = x;"), "a barrier is missing");
    assert_fails(
        run("unsigned x = __shfl_sync(~0u, a[0], t); if (t == 63) a[0] = 1;"),
        "a barrier is missing",
    );
    assert_fails(run("a[t] = 1; __shfl_sync(~0u, t, t); s[t] = a[t ^ 1];"), "a barrier is missing");
}

#[test]
fn nothing_orders_blocks() {
    assert_eq!(run_two_blocks("a[32 * b + t] += 1;"), each(|t| t + 1));
    assert_eq!(run_two_blocks("p0[4 * t + b] = 0;"), each(|t| if t < 32 { 0 } else { t }));
    assert_fails(run_two_blocks("a[t] += 1;"), "another block");
    // The block that runs second reads the word too, and passes a barrier before it writes.
    assert_fails(
        run_two_blocks("unsigned x = a[0]; __syncthreads(); if (b + t == 0) a[0] = 9;"),
        "another block",
    );
}

#[test]
fn only_equal_stores_may_meet() {
    assert_eq!(run_two_blocks("a[0] = 5;"), each(|t| if t == 0 { 5 } else { t }));
    assert_fails(run_two_blocks("a[t] = b;"), "unequal values");
    assert_fails(run("a[t / 2] = t;"), "unequal values");
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let atomics = "atomicAdd(a, 1u); *(volatile unsigned*)(a + 1) = *(volatile unsigned*)a;";
    assert_eq!(run_two_blocks(atomics), each(|t| if t < 2 { 64 } else { t }));
    assert_fails(run_two_blocks("if (b) a[t] = 0; else atomicAdd(a + t, 1u);"), "another block");
    assert_fails(run_two_blocks("if (b) atomicAdd(a + t, 1u); else a[32 + t] = a[t];"), "another block");
}

#[test]
fn shuffles_need_whole_warps() {
    assert_eq!(run("a[t] = __shfl_sync(~0u, a[t], t ^ 5);"), each(|t| t ^ 5));
    assert_fails(run("if (t % 2) a[t] = __shfl_sync(~0u, t, 1);"), "only 16 of a warp's 32 lanes");
}

#[test]
fn votes_need_whole_warps() {
    assert_eq!(run("a[t] = __ballot_sync(~0u, t % 33 == 1);"), each(|t| if t < 32 { 2 } else { 4 }));
    assert_fails(run("if (t % 2) a[t] = __ballot_sync(~0u, 1);"), "only some of a warp's lanes");
}

#[test]
fn accesses_stay_in_bounds() {
    assert_fails(run("a[t + 1] = 0;"), "out of bounds, at 256");
    assert_fails(run("a[t] = a[(int)t - 1];"), "out of bounds, at -4");
    assert_fails(run("atomicAdd(a + 64, 1u);"), "out of bounds, at 256");
    assert_fails(run("s[t + 2] = 0;"), "out of bounds");
    assert_fails(run("unsigned own[4]; own[t] = 0;"), "out of bounds of its array");
}

#[test]
fn accesses_are_aligned() {
    let copy = |offset| format!("if (t == 0) {{ Four four = *(Four*)(a + {offset}); *(Four*)a = four; }}");
    assert_eq!(run(&copy(4)), each(|t| if t < 4 { t + 4 } else { t }));
    assert_fails(run(&copy(2)), "misaligned");
    assert_fails(run("*(unsigned*)(p0 + 2) = 0;"), "misaligned");
}

#[test]
fn memory_is_written_before_it_is_read() {
    let fresh =
        |bench: Bench| Bench { array: made(|address| unsafe { cuMemAlloc_v2(address, BYTES) }), ..bench };
    let run_fresh = |body| {
        let bench = fresh(Bench::new());
        bench.run_on(body, bench.array)
    };
    assert_eq!(run_fresh("a[t] = 7;"), each(|_| 7));
    assert_fails(run_fresh("a[t] += 1;"), "uninitialised memory");
    assert_fails(run_fresh("if (t > 0) a[t] = 7;"), "uninitialised memory");
    assert_fails(run("a[t] = s[t];"), "uninitialised shared memory");
}

#[test]
fn host_pointers_are_not_device_pointers() {
    let pageable = vec![0u32; WORDS];
    assert_fails(Bench::new().run_on("a[t] = 0;", pageable.as_ptr() as usize), "a pageable host pointer");
    let bench = Bench::new();
    assert_fails(bench.run_on("a[t] = 0;", bench.pinned), "a host pointer used as a device pointer");
}

#[test]
fn memory_and_modules_outlive_queued_work() {
    let bench = Bench::new();
    check(unsafe { cuMemFree_v2(bench.array) }).unwrap();
    assert_fails(bench.finish(), "use after free");
    assert_fails(check(unsafe { cuMemFree_v2(bench.array) }), "no live allocation");

    let bench = Bench::new();
    let (module, function) = bench.load("");
    bench.launch(function, [1, 1], bench.array).unwrap();
    check(unsafe { cuModuleUnload(module) }).unwrap();
    assert_fails(bench.finish(), "has been unloaded");
}

#[test]
fn launches_keep_to_the_limits() {
    let bench = Bench::new();
    let (_, function) = bench.load("");
    assert_fails(bench.launch(function, [1, 65], bench.array), "the limit is 64");
    for blocks in [0, 1 << 31, 1 << 26] {
        assert_fails(bench.launch(function, [blocks, 64], bench.array), "past the limit");
    }
}

#[test]
fn each_thread_needs_a_context() {
    let stream = Bench::new().stream;
    let outcome = thread::spawn(move || check(unsafe { cuStreamSynchronize(stream) })).join().unwrap();
    assert_fails(outcome, "no current context");
}

#[test]
fn a_stream_does_only_what_is_waited_for() {
    let bench = Bench::new();
    let (_, function) = bench.load("a[t] += 1;");
    let event = made(|event| unsafe { cuEventCreate(event, 3) });
    let add_and_download = || {
        bench.launch(function, [1, 64], bench.array).unwrap();
        check(unsafe { cuMemcpyDtoHAsync_v2(bench.pinned, bench.array, BYTES, bench.stream) }).unwrap();
    };
    add_and_download();
    check(unsafe { cuEventRecord(event, bench.stream) }).unwrap();
    add_and_download();
    assert_eq!(Ok(bench.host()), each(|t| t));
    check(unsafe { cuEventSynchronize(event) }).unwrap();
    assert_eq!(Ok(bench.host()), each(|t| t + 1));
    assert_eq!(bench.finish(), each(|t| t + 2));
}

#[test]
fn streams_are_ordered_only_by_their_waits() {
    // The second stream overwrites what the first has yet to download.
    let outcome = |waits: bool| unsafe {
        let bench = Bench::new();
        let ((_, function), event) = (bench.load("a[t] = 7;"), made(|event| cuEventCreate(event, 3)));
        let other = Bench { stream: made(|stream| cuStreamCreate(stream, 1)), ..bench };
        check(cuStreamSynchronize(bench.stream)).unwrap();
        check(cuMemcpyDtoHAsync_v2(bench.pinned, bench.array, BYTES, bench.stream)).unwrap();
        check(cuEventRecord(event, bench.stream)).unwrap();
        if waits {
            check(cuStreamWaitEvent(other.stream, event, 0)).unwrap();
        }
        other.launch(function, [1, 64], bench.array).unwrap();
        check(cuStreamSynchronize(bench.stream)).map(|()| bench.host())
    };
    assert_eq!([outcome(true), outcome(false)], [each(|t| t), each(|_| 7)]);
}

#[test]
fn a_wait_that_would_spin_is_refused() {
    let _bench = Bench::new();
    let event = made(|event| unsafe { cuEventCreate(event, 2) });
    assert_fails(check(unsafe { cuEventSynchronize(event) }), "keeps a core busy");
}

#[test]
fn a_graph_runs_when_it_is_launched() {
    let bench = Bench::new();
    let (_, function) = bench.load("atomicAdd(a + t, blockIdx.x);");
    unsafe {
        check(cuStreamBeginCapture_v2(bench.stream, 2)).unwrap();
        bench.launch(function, [3, 64], bench.array).unwrap();
        assert_fails(check(cuStreamSynchronize(bench.stream)), "being captured");
        let graph = made(|graph| cuStreamEndCapture(bench.stream, graph));
        let executable = made(|executable| cuGraphInstantiateWithFlags(executable, graph, 0));
        (0..2).for_each(|_| check(cuGraphLaunch(executable, bench.stream)).unwrap());
    }
    assert_eq!(bench.finish(), each(|t| t + 6));
}

#[test]
fn running_out_of_memory_is_no_fault() {
    let bench = Bench::new();
    assert_eq!(unsafe { cuMemAlloc_v2(&mut 0, 1 << 40) }, 2);
    assert_eq!(bench.finish(), each(|t| t));
}
