//! The lifetimes of buffers and events.

use std::ffi::c_void;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrule_pjrt_sys as sys;

use super::{Bench, COUNT, optional, refused};
use crate::objects::Buffer;
use crate::plugin::{call, fetch, list};

pub fn copies(bench: &Bench) -> Result<()> {
    let (api, (source, values)) = (bench.api, bench.vector(1)?);
    let home = call!(api, PJRT_Buffer_Memory { buffer: source.raw })?.memory;
    let mut copies = Vec::new();
    for device in &bench.devices {
        let memories = fetch!(
            list,
            memories,
            num_memories,
            api,
            PJRT_Device_AddressableMemories { device: device.raw }
        )?;
        for dst_memory in memories.into_iter().filter(|&memory| memory != home) {
            let raw =
                optional(call!(api, PJRT_Buffer_CopyToMemory { buffer: source.raw, dst_memory }))?.dst_buffer;
            copies.push(Buffer { api, raw });
            ensure!(
                call!(api, PJRT_Buffer_Memory { buffer: raw })?.memory == dst_memory,
                "a copy is in the wrong memory"
            );
        }
    }
    for device in &bench.devices[1..] {
        let raw =
            optional(call!(api, PJRT_Buffer_CopyToDevice { buffer: source.raw, dst_device: device.raw }))?
                .dst_buffer;
        copies.push(Buffer { api, raw });
        ensure!(
            call!(api, PJRT_Buffer_Device { buffer: raw })?.device == device.raw,
            "a copy is on the wrong device"
        );
    }
    drop(source);
    copies.iter().try_for_each(|copy| copy.expect("a copy whose source is destroyed", &values))
}

pub fn deletion(bench: &Bench) -> Result<()> {
    let (api, (x, _), (y, _)) = (bench.api, bench.vector(1)?, bench.vector(2)?);
    let earlier = x.ready_event()?;
    ensure!(!x.is_deleted()?, "a new buffer says that it is deleted");
    call!(api, PJRT_Buffer_Delete { buffer: x.raw })?;
    ensure!(x.is_deleted()?, "a deleted buffer says that it is not");
    earlier.wait().context("the ready event from before the deletion")?;
    refused("reading a deleted buffer", x.download::<f32>(COUNT))?;
    refused(
        "running on a deleted buffer",
        bench.program("")?.start(&[&x, &y], &[]).and_then(|(_, done)| done.wait()),
    )?;
    call!(api, PJRT_Buffer_Destroy {}).context("with a null buffer")?;
    call!(api, PJRT_Event_Destroy {}).context("with a null event")?;
    call!(api, PJRT_LoadedExecutable_Destroy {}).context("with a null executable")?;
    Ok(())
}

pub fn external(bench: &Bench) -> Result<()> {
    let (api, (vector, values)) = (bench.api, bench.vector(1)?);
    let buffer = vector.raw;
    vector.ready_event()?.wait()?;
    optional(call!(api, PJRT_Buffer_IncreaseExternalReferenceCount { buffer }))?;
    let address = (call!(api, PJRT_Buffer_IsOnCpu { buffer })?.is_on_cpu)
        .then(|| call!(api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer { buffer }))
        .transpose()?;
    call!(api, PJRT_Buffer_Delete { buffer })?;
    // These would reuse the memory, had it been freed.
    let _others = (2..10).map(|seed| bench.vector(seed)).collect::<Result<Vec<_>>>()?;
    // SAFETY: the external reference keeps the memory, which is the host's.
    let is_intact =
        address.is_none_or(|args| unsafe { list(args.device_memory_ptr.cast::<f32>(), COUNT) } == values);
    ensure!(is_intact, "the memory changed after deletion, under an external reference");
    call!(api, PJRT_Buffer_DecreaseExternalReferenceCount { buffer })?;
    refused("giving up a reference twice", call!(api, PJRT_Buffer_DecreaseExternalReferenceCount { buffer }))
}

pub fn events(bench: &Bench) -> Result<()> {
    const RUNS: usize = 20;
    unsafe extern "C" fn notify(error: *mut sys::PJRT_Error, sender: *mut c_void) {
        // SAFETY: the sender is never freed.
        let _ = unsafe { &*sender.cast::<Sender<bool>>() }.send(error.is_null());
    }
    let (sender, receiver) = channel::<bool>();
    let user_arg = Box::into_raw(Box::new(sender)).cast::<c_void>();
    let (api, program, (x, _), (y, _)) = (bench.api, bench.program("")?, bench.vector(1)?, bench.vector(2)?);
    let mut kept = Vec::new();
    for _ in 0..RUNS {
        let (results, done) = program.start(&[&x, &y], &[])?;
        call!(api, PJRT_Event_OnReady { event: done.raw, callback: Some(notify), user_arg })?;
        drop(done);
        let ready = results[0].ready_event()?;
        ready.wait()?;
        ready.wait().context("waiting a second time")?;
        ensure!(
            call!(api, PJRT_Event_IsReady { event: ready.raw })?.is_ready,
            "an awaited event is not ready"
        );
        call!(api, PJRT_Event_Error { event: ready.raw })?;
        call!(api, PJRT_Event_OnReady { event: ready.raw, callback: Some(notify), user_arg })?;
        kept.push(results);
    }
    for count in 0..2 * RUNS {
        let is_fine = receiver
            .recv_timeout(Duration::from_secs(5))
            .with_context(|| format!("{count} of {} callbacks ran", 2 * RUNS))?;
        ensure!(is_fine, "the callback of a good run got an error");
    }
    ensure!(receiver.recv_timeout(Duration::from_millis(50)).is_err(), "a callback ran twice");
    Ok(())
}
