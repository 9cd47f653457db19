//! The less common ways to make a buffer, and events that the caller makes.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_pjrt_sys::{self as sys, Versioned};

use crate::client::{Buffer, Client, U8, assert_fails, finish};

#[test]
fn an_uninitialized_buffer_holds_zeros() {
    let client = Client::new();
    let args = call!(PJRT_Client_CreateUninitializedBuffer {
        client: client.0,
        shape_dims: &3,
        shape_num_dims: 1,
        shape_element_type: sys::PJRT_Buffer_Type_U16,
        device: client.device(0),
    });
    assert_eq!(Buffer(args.buffer).read().unwrap(), [0; 6]);
}

#[test]
fn an_error_buffer_poisons_what_is_made_from_it() {
    let client = Client::new();
    let args = call!(PJRT_Client_CreateErrorBuffer {
        client: client.0,
        error_code: sys::PJRT_Error_Code_ABORTED,
        error_message: c"upstream".as_ptr(),
        error_message_size: 8,
        shape_dims: &4,
        shape_num_dims: 1,
        shape_element_type: U8,
        memory: client.memory(),
    });
    let failed = Buffer(args.buffer);
    let result = client.compile("short increment").unwrap().run(&failed).unwrap();
    let copy =
        Buffer(call!(PJRT_Buffer_CopyToDevice { buffer: result.0, dst_device: client.device(1) }).dst_buffer);
    for buffer in [failed, result, copy] {
        assert_fails(buffer.read(), sys::PJRT_Error_Code_ABORTED, "upstream");
    }
}

#[test]
fn work_on_an_alias_waits_until_it_is_fulfilled() {
    let client = Client::new();
    let (alias, fulfill_alias_buffer_cb) = client.alias();
    let result = client.compile("short increment").unwrap().run(&alias).unwrap();
    let copy =
        Buffer(call!(PJRT_Buffer_CopyToDevice { buffer: result.0, dst_device: client.device(1) }).dst_buffer);
    drop((alias, result));
    assert!(!copy.is_ready());
    let value = client.upload(&[1, 2, 3, 4]);
    call!(PJRT_Client_FulfillAliasBuffer { client: client.0, buffer: value.0, fulfill_alias_buffer_cb });
    assert_eq!(copy.read().unwrap(), [2, 3, 4, 5]);
}

#[test]
fn an_alias_of_another_type_fails() {
    let client = Client::new();
    let ((alias, fulfill_alias_buffer_cb), value) = (client.alias(), client.upload(&[1]));
    let outcome = attempt!(PJRT_Client_FulfillAliasBuffer { buffer: value.0, fulfill_alias_buffer_cb });
    assert_fails(outcome, sys::PJRT_Error_Code_INVALID_ARGUMENT, "ui8[1]");
    assert_fails(alias.read(), sys::PJRT_Error_Code_INVALID_ARGUMENT, "ui8[1]");
}

#[test]
fn a_view_releases_its_memory_once_and_only_if_it_was_made() {
    unsafe extern "C" fn count(_: *mut c_void, releases: *mut c_void) {
        unsafe { &*releases.cast::<AtomicUsize>() }.fetch_add(1, Ordering::SeqCst);
    }
    let (client, mut memory, releases) = (Client::new(), [1u8, 2, 3], AtomicUsize::new(0));
    let device_buffer_ptr = memory.as_mut_ptr().cast();
    let view = |id| {
        attempt!(PJRT_Client_CreateViewOfDeviceBuffer {
            client: client.0,
            device_buffer_ptr,
            dims: &3,
            num_dims: 1,
            element_type: U8,
            device: client.device(id),
            on_delete_callback: Some(count),
            on_delete_callback_arg: ptr::from_ref(&releases).cast_mut().cast(),
        })
    };
    assert_fails(view(0), sys::PJRT_Error_Code_INVALID_ARGUMENT, "copy it instead");
    let buffer = Buffer(view(1).unwrap().buffer);
    assert_eq!((buffer.read().unwrap(), releases.load(Ordering::SeqCst)), (vec![1, 2, 3], 0));
    drop(buffer);
    assert_eq!(releases.load(Ordering::SeqCst), 1);
}

#[test]
fn a_bitcast_keeps_the_bytes_and_their_number() {
    let client = Client::new();
    let buffer = client.upload(&[1, 2, 3, 4]);
    let cast = |element_type| attempt!(PJRT_Buffer_Bitcast { buffer: buffer.0, element_type });
    let word = Buffer(cast(sys::PJRT_Buffer_Type_U32).unwrap().out_buffer);
    assert_eq!(call!(PJRT_Buffer_ElementType { buffer: word.0 }).type_, sys::PJRT_Buffer_Type_U32);
    assert_eq!(word.read().unwrap(), [1, 2, 3, 4]);
    assert_fails(cast(sys::PJRT_Buffer_Type_U64), sys::PJRT_Error_Code_INVALID_ARGUMENT, "sizes differ");
}

#[test]
fn a_buffer_donated_with_a_dependency_waits_for_it() {
    let client = Client::new();
    let buffer = client.upload(&[7]);
    let args = call!(PJRT_Buffer_DonateWithControlDependency { buffer: buffer.0 });
    let (heir, callback_data) = (Buffer(args.out_buffer), args.callback_data);
    assert!(call!(PJRT_Buffer_IsDeleted { buffer: buffer.0 }).is_deleted && !heir.is_ready());
    let mut done =
        sys::PJRT_Buffer_DonateWithControlDependency_Callback_Args { callback_data, ..Versioned::new() };
    unsafe { args.dependency_ready_callback.unwrap()(&mut done) };
    assert_eq!(heir.read().unwrap(), [7]);
}

#[test]
fn another_clients_objects_are_refused() {
    let (client, other) = (Client::new(), Client::new());
    let buffer = other.upload(&[0; 4]);
    let invalid = sys::PJRT_Error_Code_INVALID_ARGUMENT;
    assert_fails(client.compile("short increment").unwrap().run(&buffer), invalid, "another client");
    let copy = attempt!(PJRT_Buffer_CopyToMemory { buffer: buffer.0, dst_memory: client.memory() });
    assert_fails(copy, invalid, "another client");
}

#[test]
fn the_callers_event_is_set_once() {
    let event = call!(PJRT_Event_Create {}).event;
    assert_fails(attempt!(PJRT_Event_Error { event }), sys::PJRT_Error_Code_FAILED_PRECONDITION, "not ready");
    let error_code = sys::PJRT_Error_Code_UNAVAILABLE;
    call!(PJRT_Event_Set { event, error_code, error_message: c"gone".as_ptr(), error_message_size: 4 });
    assert_fails(attempt!(PJRT_Event_Set { event }), sys::PJRT_Error_Code_FAILED_PRECONDITION, "already");
    assert_fails(finish(event), error_code, "gone");
}
