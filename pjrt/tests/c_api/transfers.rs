//! Data on its way in and out.

use std::ptr;

use ferrule_pjrt_sys::{self as sys, Versioned};

use crate::client::{Buffer, Client, U8, assert_fails, finish, layout};

#[test]
fn a_host_array_may_have_any_strides() {
    let (client, mut random) = (Client::new(), fastrand::Rng::with_seed(1));
    let types = [
        (U8, 1),
        (sys::PJRT_Buffer_Type_U16, 2),
        (sys::PJRT_Buffer_Type_F32, 4),
        (sys::PJRT_Buffer_Type_F64, 8),
        (sys::PJRT_Buffer_Type_C128, 16),
    ];
    for _ in 0..400 {
        let (element, size) = random.choice(types).unwrap();
        let rank = random.usize(0..5);
        let shape: Vec<i64> = (0..rank).map(|_| random.i64(0..if rank > 2 { 5 } else { 40 })).collect();
        // Dense strides are chosen often, since runs of them are merged.
        let (mut strides, mut dense) = (vec![0; rank], size);
        for (stride, extent) in strides.iter_mut().zip(&shape).rev() {
            let odd = random.i64(-50..50);
            *stride = random.choice([dense, dense, -dense, 0, odd]).unwrap();
            dense = *stride * extent;
        }
        let offsets: Vec<i64> = shape.iter().zip(&strides).fold(vec![0], |outer, (&extent, stride)| {
            outer.iter().flat_map(|start| (0..extent).map(move |index| start + index * stride)).collect()
        });
        // The memory ends where the array does, so that a memory checker sees any read beyond.
        let (lowest, highest) = (*offsets.iter().min().unwrap_or(&0), *offsets.iter().max().unwrap_or(&0));
        let memory: Vec<u8> = (lowest..highest + size).map(|_| random.u8(..)).collect();
        let element_at = |offset: &i64| &memory[(offset - lowest) as usize..][..size as usize];
        let expected: Vec<u8> = offsets.iter().flat_map(element_at).copied().collect();

        let first = memory.as_ptr().wrapping_offset(-lowest as isize);
        let buffer = client.upload_strided(element, first, &shape, &strides).unwrap();
        assert_eq!(buffer.read().unwrap(), expected, "{shape:?} of {size} bytes, strides {strides:?}");
    }
}

#[test]
fn the_unused_bits_of_narrow_elements_are_cleared() {
    let client = Client::new();
    let buffer = client.upload_strided(sys::PJRT_Buffer_Type_S4, [0xFF, 0x07, 0xF8].as_ptr(), &[3], &[]);
    assert_eq!(buffer.unwrap().read().unwrap(), [0x0F, 0x07, 0x08]);
}

#[test]
fn impossible_arrays_are_refused_and_the_client_goes_on() {
    let (client, data) = (Client::new(), [0u8; 8].as_ptr());
    let invalid = sys::PJRT_Error_Code_INVALID_ARGUMENT;
    assert_fails(client.upload_strided(U8, data, &[-1], &[]), invalid, "negative");
    assert_fails(client.upload_strided(U8, data, &[2, 2], &[1]), invalid, "strides");
    assert_fails(client.upload_strided(U8, data, &[4], &[i64::MAX]), invalid, "strides");
    assert_fails(client.upload_strided(U8, ptr::null(), &[4], &[]), invalid, "null");
    assert_fails(client.upload_strided(999, data, &[4], &[]), invalid, "999");
    assert_fails(client.upload_strided(U8, data, &[1; 257], &[]), invalid, "limit is 256");
    let exhausted = sys::PJRT_Error_Code_RESOURCE_EXHAUSTED;
    assert_fails(client.upload_strided(U8, data, &[1 << 40, 1 << 40], &[0, 0]), exhausted, "too large");
    assert_fails(client.upload_strided(U8, data, &[1 << 40], &[0]), exhausted, "the toy is full");
    assert_eq!(client.upload(&[5]).read().unwrap(), [5]);
}

#[test]
fn a_read_follows_the_layout_that_the_caller_asks_for() {
    let client = Client::new();
    let buffer = client.upload_strided(U8, [1, 2, 3, 4, 5, 6].as_ptr(), &[2, 3], &[]).unwrap();
    assert_eq!(buffer.read_as(&mut layout(&[0, 1])).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_fails(buffer.read_as(&mut layout(&[0, 0])), sys::PJRT_Error_Code_INVALID_ARGUMENT, "not an order");
}

#[test]
fn a_raw_copy_stays_inside_its_buffer() {
    let client = Client::new();
    let (buffer, mut part) = (client.upload(&[1, 2, 3, 4]), [0u8; 2]);
    let dst = part.as_mut_ptr().cast();
    for (offset, transfer_size) in [(3, 2), (-1, 2), (1, -1), (i64::MAX, 2)] {
        let outcome = attempt!(PJRT_Buffer_CopyRawToHost { buffer: buffer.0, dst, offset, transfer_size });
        assert_fails(outcome, sys::PJRT_Error_Code_INVALID_ARGUMENT, "outside");
    }

    let later = call!(PJRT_Buffer_CopyRawToHostFuture { buffer: buffer.0, offset: 1, transfer_size: 2 });
    drop(buffer);
    assert!(!call!(PJRT_Event_IsReady { event: later.event }).is_ready);
    let callback_data = later.callback_data;
    let mut args =
        sys::PJRT_Buffer_CopyRawToHostFuture_Callback_Args { callback_data, dst, ..Versioned::new() };
    unsafe { later.future_ready_callback.unwrap()(&mut args) };
    finish(later.event).unwrap();
    assert_eq!(part, [2, 3]);
}

#[test]
fn a_transfer_manager_fills_fails_or_abandons_each_buffer() {
    let (client, dimensions) = (Client::new(), [2, 2]);
    let shape =
        sys::PJRT_ShapeSpec { dims: dimensions.as_ptr(), num_dims: 2, element_type: U8, ..Versioned::new() };
    let mut shapes = [shape; 4];
    let transfer_manager = call!(PJRT_Client_CreateBuffersForAsyncHostToDevice {
        client: client.0,
        shape_specs: shapes.as_mut_ptr(),
        num_shape_specs: 4,
        memory: client.memory(),
    })
    .transfer_manager;
    assert_eq!(call!(PJRT_AsyncHostToDeviceTransferManager_BufferCount { transfer_manager }).buffer_count, 4);
    assert_eq!(
        call!(PJRT_AsyncHostToDeviceTransferManager_Device { transfer_manager }).device_out,
        client.device(0)
    );
    let retrieve = |buffer_index| {
        attempt!(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager, buffer_index })
            .map(|args| Buffer(args.buffer_out))
    };
    let [pieces, literal, failed, abandoned] = [0, 1, 2, 3].map(|index| retrieve(index).unwrap());
    assert_fails(retrieve(0), sys::PJRT_Error_Code_FAILED_PRECONDITION, "already");
    assert_fails(retrieve(4), sys::PJRT_Error_Code_INVALID_ARGUMENT, "no buffer 4");

    let send = |offset, data: &[u8], is_last_transfer| {
        let (data, transfer_size) = (data.as_ptr().cast(), data.len() as i64);
        let args = attempt!(PJRT_AsyncHostToDeviceTransferManager_TransferData {
            transfer_manager,
            data,
            offset,
            transfer_size,
            is_last_transfer,
        })?;
        finish(args.done_with_h2d_transfer)
    };
    send(1, &[2, 3, 4], false).unwrap();
    assert!(!pieces.is_ready());
    send(0, &[1], true).unwrap();
    assert_fails(send(0, &[1], true), sys::PJRT_Error_Code_FAILED_PRECONDITION, "ended");

    let (columns, mut column_major) = ([1u8, 3, 2, 4], layout(&[0, 1]));
    let args = call!(PJRT_AsyncHostToDeviceTransferManager_TransferLiteral {
        transfer_manager,
        buffer_index: 1,
        data: columns.as_ptr().cast(),
        shape_dims: dimensions.as_ptr(),
        shape_num_dims: 2,
        shape_element_type: U8,
        shape_layout: &mut column_major,
    });
    finish(args.done_with_h2d_transfer).unwrap();
    call!(PJRT_AsyncHostToDeviceTransferManager_SetBufferError {
        transfer_manager,
        buffer_index: 2,
        error_code: sys::PJRT_Error_Code_DATA_LOSS,
        error_message: c"lost".as_ptr(),
        error_message_size: 4,
    });
    call!(PJRT_AsyncHostToDeviceTransferManager_Destroy { transfer_manager });

    assert_eq!([pieces.read().unwrap(), literal.read().unwrap()], [[1, 2, 3, 4]; 2]);
    assert_fails(failed.read(), sys::PJRT_Error_Code_DATA_LOSS, "lost");
    assert_fails(abandoned.read(), sys::PJRT_Error_Code_CANCELLED, "abandoned");
}
