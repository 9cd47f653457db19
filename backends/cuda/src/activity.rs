//! CUPTI's records of kernels and copies, which give JAX's profiler the device's own times.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use cudarc::cupti::sys::{
    CUpti_ActivityExternalCorrelation, CUpti_ActivityFlag, CUpti_ActivityKernel10,
    CUpti_ActivityKind as Kind, CUpti_ActivityMemcpy6, CUpti_ActivityMemset4, CUpti_ExternalCorrelationKind,
    CUptiResult,
};
use ferrule_gpu::functions;
use ferrule_gpu::vendor::{Optional, or_warn};
use ferrule_pjrt::trace::device::{self, Activity, Tracer};
use ferrule_pjrt::trace::{Label, MOST_EVENTS};
use ferrule_pjrt::{Error, Result};

use crate::toolkit::Toolkit;

type Listen = extern "C" fn(*mut c_void, u32, u32, *const c_void);
type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(usize, u32, *mut u8, usize, usize);

functions!(Functions {
    Subscribe(*mut usize, Listen, *mut c_void);
    Unsubscribe(usize);
    GetTimestamp(*mut u64);
    ActivityRegisterCallbacks(Request, Complete);
    ActivityEnable(u32);
    ActivityDisable(u32);
    ActivityFlushAll(u32);
    ActivityGetNextRecord(*mut u8, usize, *mut *mut c_void);
    ActivityGetNumDroppedRecords(usize, u32, *mut usize);
    ActivityPushExternalCorrelationId(u32, u64);
    ActivityPopExternalCorrelationId(u32, *mut u64);
});

const KERNEL: u32 = Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
const COPY: u32 = Kind::CUPTI_ACTIVITY_KIND_MEMCPY as u32;
const FILL: u32 = Kind::CUPTI_ACTIVITY_KIND_MEMSET as u32;
const CORRELATION: u32 = Kind::CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION as u32;
/// A call is tied to our scope only if the call itself is recorded. Libraries launch through the runtime.
const CALLS: [u32; 2] = [Kind::CUPTI_ACTIVITY_KIND_DRIVER as u32, Kind::CUPTI_ACTIVITY_KIND_RUNTIME as u32];
const KINDS: [u32; 6] = [CALLS[0], CALLS[1], CORRELATION, KERNEL, COPY, FILL];
const OUR_SCOPES: u32 = CUpti_ExternalCorrelationKind::CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2 as u32;

/// Marks the number of a call whose kernel ran in a graph. The numbers have 32 bits.
const IN_GRAPH: u64 = 1 << 32;

/// Records are aligned to 8 bytes.
const BUFFER_WORDS: usize = 1 << 19;

/// CUPTI's callbacks take no argument of ours.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    functions: Functions,
    subscriber: usize,
    /// One moment, by CUPTI's clock and by ours.
    origin: (u64, Instant),
    /// Until the end, a kernel's `scope` holds the number of the call that launched it.
    activities: Vec<Activity>,
    /// By the number of a call.
    scopes: HashMap<u64, u64>,
    lost: usize,
}

fn session() -> MutexGuard<'static, Option<Session>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Cupti {
    toolkit: Arc<Toolkit>,
    functions: Optional<Functions>,
}

/// CUPTI is opened when a trace first starts.
pub fn offer(toolkit: &Arc<Toolkit>) {
    device::offer(Cupti { toolkit: toolkit.clone(), functions: Optional::default() });
}

fn function_name(name: &str) -> String {
    format!("cupti{name}")
}

fn check(function: &str, status: u32) -> Result<()> {
    const TAKEN: u32 = CUptiResult::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED as u32;
    match status {
        0 => Ok(()),
        TAKEN => Err(Error::internal("another profiler has it, such as Nsight or that of JAX's CUDA plugin")),
        _ => Err(Error::internal(format!("{} failed with status {status}", function_name(function)))),
    }
}

impl Cupti {
    fn functions(&self) -> Option<Functions> {
        let open = || {
            let library = self.toolkit.search.open(&self.toolkit.names("cupti", 0))?;
            // SAFETY: a test compares these functions with NVIDIA's header.
            unsafe { Functions::find(&library, function_name) }
        };
        self.functions.get("CUPTI", open).copied()
    }
}

fn begin(functions: Functions) -> Result<()> {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    let (mut subscriber, mut now) = (0, 0);
    // SAFETY: each pointer is a place for its result, and the callbacks live as long as the process.
    unsafe {
        // A process has one subscriber at a time, which is how profilers keep off each other's records.
        check("Subscribe", (functions.Subscribe)(&mut subscriber, ignore, ptr::null_mut()))?;
        let timed = check("GetTimestamp", (functions.GetTimestamp)(&mut now));
        let (origin, (activities, scopes, lost)) = ((now, Instant::now()), Default::default());
        *session() = Some(Session { functions, subscriber, origin, activities, scopes, lost });
        let register = || (functions.ActivityRegisterCallbacks)(lend_buffer, read_buffer);
        let enable = |kind| check("ActivityEnable", (functions.ActivityEnable)(kind));
        (timed.and_then(|()| check("ActivityRegisterCallbacks", register())))
            .and_then(|()| KINDS.into_iter().try_for_each(enable))
            .inspect_err(|_| drop(end(functions)))
    }
}

fn end(functions: Functions) -> Option<Session> {
    let mut dropped = 0;
    // SAFETY: `dropped` is a place for the result, and the subscriber is ours. The flush takes the lock.
    unsafe {
        for kind in KINDS {
            (functions.ActivityDisable)(kind);
        }
        (functions.ActivityFlushAll)(CUpti_ActivityFlag::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32);
        (functions.ActivityGetNumDroppedRecords)(0, 0, &mut dropped);
        let session = session().take()?;
        (functions.Unsubscribe)(session.subscriber);
        Some(Session { lost: session.lost + dropped, ..session })
    }
}

impl Tracer for Cupti {
    fn start(&self) -> bool {
        self.functions().and_then(|functions| or_warn("CUPTI", begin(functions))).is_some()
    }

    fn stop(&self) -> Vec<Activity> {
        let Some(Session { mut activities, scopes, lost, .. }) = self.functions().and_then(end) else {
            return Vec::new();
        };
        if lost > 0 {
            log::warn!("the trace lacks {lost} kernels or copies, which were unfinished or too many");
        }
        activities.sort_by_key(|activity| activity.start);
        let mut latest = HashMap::new();
        for Activity { scope, device, .. } in &mut activities {
            let Some(call) = *scope else { continue };
            // No call launches the kernels of a graph's loop or branch. They follow one that steers them.
            let own = scopes.get(&(call & !IN_GRAPH)).copied();
            *scope = own.or_else(|| latest.get(device).copied().filter(|_| call == 0 || call >= IN_GRAPH));
            latest.extend(scope.map(|scope| (*device, scope)));
        }
        activities
    }

    fn enter(&self, scope: u64) {
        // SAFETY: the call takes only numbers.
        self.functions().map(|it| unsafe { (it.ActivityPushExternalCorrelationId)(OUR_SCOPES, scope) });
    }

    fn leave(&self) {
        // SAFETY: the pointer is a place for the result.
        self.functions().map(|it| unsafe { (it.ActivityPopExternalCorrelationId)(OUR_SCOPES, &mut 0) });
    }
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, byte_size: *mut usize, most_records: *mut usize) {
    let words = Box::into_raw(vec![0u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: CUPTI gives a place for each.
    unsafe { (*buffer, *byte_size, *most_records) = (words.cast(), BUFFER_WORDS * size_of::<u64>(), 0) };
}

unsafe extern "C" fn read_buffer(_: usize, _: u32, buffer: *mut u8, _: usize, valid_bytes: usize) {
    if buffer.is_null() {
        return;
    }
    // SAFETY: `lend_buffer` made it, and CUPTI has filled it with records and is done with it.
    unsafe {
        let mut record = ptr::null_mut();
        if let Some(session) = session().as_mut() {
            while (session.functions.ActivityGetNextRecord)(buffer, valid_bytes, &mut record) == 0 {
                session.read(record);
            }
        }
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS)));
    }
}

/// Reads one field alone. Each version of CUPTI has its own length of record, but these fields stay in place.
macro_rules! field {
    ($record:expr, $layout:ident.$field:ident) => {
        ptr::read_unaligned($record.byte_add(mem::offset_of!($layout, $field)).cast())
    };
}

/// The start, the end, the device and the stream.
macro_rules! when_and_where {
    ($record:expr, $layout:ident) => {
        (
            [field!($record, $layout.start), field!($record, $layout.end)],
            [field!($record, $layout.deviceId), field!($record, $layout.streamId)],
        )
    };
}

impl Session {
    /// # Safety
    /// `record` is one of CUPTI's.
    unsafe fn read(&mut self, record: *mut c_void) {
        let moved =
            |name: &str, bytes: u64| Label { name: name.into(), details: vec![("bytes", bytes.to_string())] };
        // SAFETY: a record starts with its kind, which says what follows. A kernel's name is a C string.
        unsafe {
            match record.cast::<u32>().read() {
                KERNEL => {
                    let name: *const std::ffi::c_char = field!(record, CUpti_ActivityKernel10.name);
                    let name = if name.is_null() { c"kernel" } else { CStr::from_ptr(name) };
                    let label = Label { name: name.to_string_lossy().into(), details: Vec::new() };
                    let call: u32 = field!(record, CUpti_ActivityKernel10.correlationId);
                    let graph: u32 = field!(record, CUpti_ActivityKernel10.graphId);
                    let call = u64::from(call) | if graph == 0 { 0 } else { IN_GRAPH };
                    self.add(label, Some(call), when_and_where!(record, CUpti_ActivityKernel10));
                }
                COPY => {
                    let name = match field!(record, CUpti_ActivityMemcpy6.copyKind) {
                        1u8 => "upload",
                        2 => "download",
                        _ => "copy",
                    };
                    let label = moved(name, field!(record, CUpti_ActivityMemcpy6.bytes));
                    self.add(label, None, when_and_where!(record, CUpti_ActivityMemcpy6));
                }
                FILL => {
                    let label = moved("fill", field!(record, CUpti_ActivityMemset4.bytes));
                    self.add(label, None, when_and_where!(record, CUpti_ActivityMemset4));
                }
                CORRELATION if self.scopes.len() < 4 * MOST_EVENTS => {
                    let kind: u32 = field!(record, CUpti_ActivityExternalCorrelation.externalKind);
                    let call: u32 = field!(record, CUpti_ActivityExternalCorrelation.correlationId);
                    let scope: u64 = field!(record, CUpti_ActivityExternalCorrelation.externalId);
                    self.scopes.extend((kind == OUR_SCOPES).then_some((u64::from(call), scope)));
                }
                _ => {}
            }
        }
    }

    fn add(
        &mut self,
        label: Label,
        call: Option<u64>,
        ([start, end], [device, stream]): ([u64; 2], [u32; 2]),
    ) {
        // Work that has not finished has no times.
        if start == 0 || end < start || self.activities.len() >= MOST_EVENTS {
            self.lost += 1;
            return;
        }
        let duration = Duration::from_nanos(end - start);
        let start = self.origin.1 + Duration::from_nanos(start.saturating_sub(self.origin.0));
        self.activities.push(Activity { label, scope: call, device, stream, start, duration });
    }
}

#[cfg(test)]
mod tests {
    use ferrule_headers::Comparison;

    use super::*;

    macro_rules! offsets {
        ($($layout:ident: $($field:ident $ty:literal)*;)*) => {
            [$($((
                format!(
                    "(std::is_same_v<decltype({0}::{1}), {2}> ? offsetof({0}, {1}) : 999)",
                    stringify!($layout), stringify!($field), $ty
                ),
                mem::offset_of!($layout, $field),
            )),*),*]
        };
    }

    #[test]
    #[ignore = "needs NVIDIA's headers"]
    fn cuptis_functions_and_records_are_nvidias() {
        // Each of these is our callback's type, with the vendor's names for its handles and numbers.
        let preamble = "#include <cupti.h>
            #include <type_traits>
            namespace ours {
            using Listen = void (*)(void*, CUpti_CallbackDomain, uint32_t, const void*);
            using Request = void (*)(uint8_t**, size_t*, size_t*);
            using Complete = void (*)(CUcontext, uint32_t, uint8_t*, size_t, size_t);
            }";
        let offsets = offsets! {
            CUpti_ActivityKernel10: start "uint64_t" end "uint64_t" deviceId "uint32_t" streamId "uint32_t"
                correlationId "uint32_t" graphId "uint32_t" name "const char*";
            CUpti_ActivityMemcpy6: start "uint64_t" end "uint64_t" deviceId "uint32_t" streamId "uint32_t"
                bytes "uint64_t" copyKind "uint8_t";
            CUpti_ActivityMemset4: start "uint64_t" end "uint64_t" deviceId "uint32_t" streamId "uint32_t"
                bytes "uint64_t";
            CUpti_ActivityExternalCorrelation: externalKind "CUpti_ExternalCorrelationKind"
                externalId "uint64_t" correlationId "uint32_t";
        };
        Comparison::new(preamble)
            .functions(Functions::DECLARATIONS, function_name)
            .numbers(offsets)
            .numbers([("CUPTI_ACTIVITY_MEMCPY_KIND_HTOD", 1), ("CUPTI_ACTIVITY_MEMCPY_KIND_DTOH", 2)])
            .check();
    }
}
