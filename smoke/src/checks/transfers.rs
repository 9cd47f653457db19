//! Data on its way in and out.

use std::ptr;

use anyhow::{Context, Result, ensure};
use ferrule_pjrt_sys::{self as sys, Versioned};

use super::{Aligned, Bench, COUNT, optional};
use crate::kernels::{multiply_add_values, numbers};
use crate::objects::{Buffer, Event, HostArray};
use crate::plugin::call;

/// An element type: its name, its number, and the bits that carry its value.
type Type = (&'static str, sys::PJRT_Buffer_Type, usize);

macro_rules! types {
    ($($name:ident $bits:literal)*) => { [$((stringify!($name).split_at("PJRT_Buffer_Type_".len()).1, sys::$name, $bits)),*] };
}

/// The types that every API version from 0.81 has.
const TYPES: &[Type] = &types! {
    PJRT_Buffer_Type_PRED 1
    PJRT_Buffer_Type_S2 2 PJRT_Buffer_Type_S4 4 PJRT_Buffer_Type_S8 8
    PJRT_Buffer_Type_S16 16 PJRT_Buffer_Type_S32 32 PJRT_Buffer_Type_S64 64
    PJRT_Buffer_Type_U2 2 PJRT_Buffer_Type_U4 4 PJRT_Buffer_Type_U8 8
    PJRT_Buffer_Type_U16 16 PJRT_Buffer_Type_U32 32 PJRT_Buffer_Type_U64 64
    PJRT_Buffer_Type_F4E2M1FN 4 PJRT_Buffer_Type_F8E3M4 8 PJRT_Buffer_Type_F8E4M3 8 PJRT_Buffer_Type_F8E4M3FN 8
    PJRT_Buffer_Type_F8E4M3FNUZ 8 PJRT_Buffer_Type_F8E4M3B11FNUZ 8 PJRT_Buffer_Type_F8E5M2 8
    PJRT_Buffer_Type_F8E5M2FNUZ 8 PJRT_Buffer_Type_F8E8M0FNU 8
    PJRT_Buffer_Type_BF16 16 PJRT_Buffer_Type_F16 16 PJRT_Buffer_Type_F32 32 PJRT_Buffer_Type_F64 64
    PJRT_Buffer_Type_C64 64 PJRT_Buffer_Type_C128 128
};

/// A view of a pool of elements: its shape, and its strides and start in elements. No strides is row-major.
type View = (&'static [i64], &'static [i64], i64);

/// Sends each view of each type through the device. A plugin may refuse a type other than F32 as UNIMPLEMENTED.
fn round_trips(bench: &Bench, views: &[View]) -> Result<()> {
    for (&(name, element, bits), &(shape, strides, start)) in
        TYPES.iter().flat_map(|type_| views.iter().map(move |view| (type_, view)))
    {
        let what = format!("{name}{shape:?} with strides {strides:?}");
        let (size, mask) = (bits.div_ceil(8), (1u16 << bits.min(8)) - 1);
        let mut pool = vec![0u128; 2048];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut pool);
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = ((index as u32).wrapping_mul(0x9E37_79B1) >> 19) as u8 & mask as u8;
        }
        let position = |mut index: i64| match strides {
            [] => index,
            _ => shape.iter().zip(strides).rev().fold(start, |position, (extent, stride)| {
                let coordinate = index % extent;
                index /= extent;
                position + coordinate * stride
            }),
        };
        let expected: Vec<u8> = (0..shape.iter().product())
            .flat_map(|index| &bytes[position(index) as usize * size..][..size])
            .copied()
            .collect();

        let byte_strides: Vec<_> = strides.iter().map(|stride| stride * size as i64).collect();
        let array = HostArray {
            byte_strides: &byte_strides,
            ..HostArray::new(element, shape, &bytes[start as usize * size..])
        };
        let buffer = match bench.client.upload(bench.device(), array) {
            Err(status)
                if status.code == sys::PJRT_Error_Code_UNIMPLEMENTED
                    && element != sys::PJRT_Buffer_Type_F32 =>
            {
                continue;
            }
            outcome => outcome.with_context(|| what.clone())?,
        };
        let reported = call!(bench.api, PJRT_Buffer_ElementType { buffer: buffer.raw })?.type_;
        ensure!(
            reported == element && buffer.shape()? == shape,
            "{what}: the buffer has another type or shape"
        );
        let actual = buffer.download::<u8>(expected.len()).with_context(|| what.clone())?;
        // The unused bits of a narrow element are the plugin's to choose.
        let wrong =
            actual.iter().zip(&expected).position(|(actual, expected)| actual & mask as u8 != *expected);
        ensure!(wrong.is_none(), "{what}: byte {} came back changed", wrong.unwrap_or(0));
    }
    Ok(())
}

pub fn types(bench: &Bench) -> Result<()> {
    round_trips(bench, &[(&[7], &[], 0), (&[3, 5, 67], &[], 0)])
}

pub fn strides(bench: &Bench) -> Result<()> {
    round_trips(
        bench,
        &[
            (&[37, 41], &[41, 1], 0),
            (&[37, 41], &[1, 37], 0),
            (&[5, 6, 7], &[7, 35, 1], 0),
            (&[5, 7], &[40, 3], 2),
            (&[5, 7], &[-7, 1], 28),
            (&[9], &[-2], 16),
            (&[5, 7], &[0, 1], 0),
            (&[5, 7], &[1, 0], 0),
        ],
    )
}

pub fn empty(bench: &Bench) -> Result<()> {
    round_trips(bench, &[(&[], &[], 0), (&[0], &[], 0), (&[3, 0, 2], &[], 0), (&[0, 4], &[4, 1], 0)])
}

pub fn host_memory(bench: &Bench) -> Result<()> {
    let values = numbers(COUNT, 1);
    let mut memory = Aligned::new(&values);
    let upload =
        |memory: &Aligned, semantics| bench.client.start_upload(bench.device(), memory.array(), semantics);

    let (buffer, _) = upload(&memory, sys::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall)?;
    memory.0.fill(99.0);
    buffer.expect("after the caller reused memory that it lent for the call only", &values)?;

    memory.0.copy_from_slice(&values);
    let (buffer, released) = upload(&memory, sys::PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes)?;
    released.wait()?;
    memory.0.fill(99.0);
    buffer.expect("after the caller reused memory that the plugin had released", &values)?;

    memory.0.copy_from_slice(&values);
    let (buffer, released) = upload(&memory, sys::PJRT_HostBufferSemantics_kImmutableZeroCopy)?;
    if call!(bench.api, PJRT_Event_IsReady { event: released.raw })?.is_ready {
        memory.0.fill(99.0);
    }
    buffer.expect("with memory that the plugin may share until it releases it", &values)?;
    drop(buffer);
    Ok(released.wait()?)
}

pub fn raw_copy(bench: &Bench) -> Result<()> {
    let (api, (buffer, values)) = (bench.api, bench.vector(1)?);
    let mut part = [0f32; 100];
    let dst = part.as_mut_ptr().cast();
    let args = optional(call!(
        api,
        PJRT_Buffer_CopyRawToHost { buffer: buffer.raw, dst, offset: 40, transfer_size: 400 }
    ))?;
    optional(Event { api, raw: args.event }.wait())?;
    ensure!(part == values[10..110], "bytes 40 to 440 are not those of the array");
    Ok(())
}

pub fn staged(bench: &Bench) -> Result<()> {
    let (api, client) = (bench.api, bench.client.raw);
    let memory = call!(api, PJRT_Device_DefaultMemory { device: bench.device().raw })?.memory;
    let dimensions = [COUNT as i64];
    let mut shape = sys::PJRT_ShapeSpec {
        dims: dimensions.as_ptr(),
        num_dims: 1,
        element_type: sys::PJRT_Buffer_Type_F32,
        ..Versioned::new()
    };
    let transfer_manager = optional(call!(
        api,
        PJRT_Client_CreateBuffersForAsyncHostToDevice {
            client,
            shape_specs: ptr::from_mut(&mut shape),
            num_shape_specs: 1,
            memory
        }
    ))?
    .transfer_manager;
    let size = call!(api, PJRT_AsyncHostToDeviceTransferManager_BufferSize { transfer_manager })?.buffer_size;
    ensure!(size >= COUNT * 4, "a buffer for {COUNT} floats has {size} bytes");
    let x = Buffer {
        api,
        raw: call!(api, PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager })?
            .buffer_out,
    };
    let ready = x.ready_event()?;
    ensure!(
        !call!(api, PJRT_Event_IsReady { event: ready.raw })?.is_ready,
        "the buffer is ready before its data was sent"
    );

    let (x_values, (y, y_values)) = (numbers(COUNT, 1), bench.vector(2)?);
    let program = bench.program("")?;
    let (results, done) = program.start(&[&x, &y], &[])?;
    for (start, end) in [(0, 1000), (1000, COUNT)] {
        let args = call!(
            api,
            PJRT_AsyncHostToDeviceTransferManager_TransferData {
                transfer_manager,
                data: x_values[start..].as_ptr().cast(),
                offset: start as i64 * 4,
                transfer_size: (end - start) as i64 * 4,
                is_last_transfer: end == COUNT,
            }
        )?;
        Event { api, raw: args.done_with_h2d_transfer }.wait()?;
    }
    done.wait()?;
    call!(api, PJRT_AsyncHostToDeviceTransferManager_Destroy { transfer_manager })?;
    results[0]
        .expect("a run that started before its argument arrived", &multiply_add_values(&x_values, &y_values))
}
