//! Runs: panics, donation, host channels, order and cancellation.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ferrule_pjrt_sys::{self as sys, Versioned};

use crate::client::{Client, assert_fails, finish, list};
use crate::toy::spin_marks;

fn await_marks(name: &str, count: usize) {
    let start = Instant::now();
    while spin_marks(name).load(Ordering::SeqCst) < count {
        assert!(start.elapsed() < Duration::from_secs(120), "the program {name} never made mark {count}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_panic_is_an_error_of_its_call_and_the_client_goes_on() {
    let (client, internal) = (Client::new(), sys::PJRT_Error_Code_INTERNAL);
    let buffer = client.upload(&[0; 4]);
    let run = |code| client.compile(code)?.run(&buffer)?.read();
    assert_fails(run("panic early"), internal, "the compiler fell over");
    assert_fails(run("short panic"), internal, "the kernel fell over");
    assert_fails(run("long panic"), internal, "the kernel fell over");
    assert_eq!([run("short increment").unwrap(), run("long increment").unwrap()], [[1; 4]; 2]);
}

/// The program `donate` answers with whether it had the only reference to its argument.
#[test]
fn a_donated_buffer_is_unique_unless_someone_still_reads_it() {
    let client = Client::new();
    let (program, buffer) = (client.compile("donate").unwrap(), client.upload(&[9; 4]));
    let mut keep = sys::PJRT_ExecuteOptions {
        non_donatable_input_indices: &0,
        num_non_donatable_input_indices: 1,
        ..Versioned::new()
    };
    assert_eq!(program.run_with(&buffer, &mut keep).unwrap().read().unwrap(), [0; 4]);
    assert_eq!(program.run(&buffer).unwrap().read().unwrap(), [1; 4]);

    let shared = client.upload(&[9; 4]);
    call!(PJRT_Buffer_IncreaseExternalReferenceCount { buffer: shared.0 });
    assert_eq!(program.run(&shared).unwrap().read().unwrap(), [0; 4]);

    let promised = client.compile("long increment").unwrap().run(&client.upload(&[9; 4])).unwrap();
    promised.read().unwrap();
    assert_eq!(program.run(&promised).unwrap().read().unwrap(), [1; 4]);
}

#[test]
fn a_refused_call_donates_nothing() {
    let client = Client::new();
    let (program, short) = (client.compile("donate").unwrap(), client.upload(&[1, 2]));
    assert_fails(
        program.run(&short),
        sys::PJRT_Error_Code_INVALID_ARGUMENT,
        "expected ui8[4], and got ui8[2]",
    );
    assert_eq!(short.read().unwrap(), [1, 2]);
    call!(PJRT_LoadedExecutable_Delete { executable: program.0 });
    assert!(call!(PJRT_LoadedExecutable_IsDeleted { executable: program.0 }).is_deleted);
    assert_fails(program.run(&client.upload(&[0; 4])), sys::PJRT_Error_Code_INVALID_ARGUMENT, "deleted");
}

#[test]
fn host_channels_carry_data_and_errors() {
    unsafe extern "C" fn take(
        chunk: *mut sys::PJRT_Chunk,
        make_error: *mut sys::PJRT_CallbackError,
        _: usize,
        _: bool,
        kept: *mut c_void,
    ) -> *mut sys::PJRT_Error {
        let (chunk, kept) = unsafe { (*chunk, &mut *kept.cast::<Vec<u8>>()) };
        *kept = list(chunk.data.cast(), chunk.size);
        unsafe { chunk.deleter.unwrap()(chunk.data, chunk.deleter_arg) };
        match kept[0] {
            0 => unsafe { (*make_error).unwrap()(sys::PJRT_Error_Code_OUT_OF_RANGE, c"zero".as_ptr(), 4) },
            _ => null_mut(),
        }
    }
    /// Gives the bytes back in reverse, one by one, up to the first zero.
    unsafe extern "C" fn give(stream: *mut sys::PJRT_CopyToDeviceStream, kept: *mut c_void) {
        assert_eq!(call!(PJRT_CopyToDeviceStream_TotalBytes { stream }).total_bytes, 4);
        for byte in unsafe { &mut *kept.cast::<Vec<u8>>() }.iter_mut().rev().take_while(|byte| **byte != 0) {
            let mut chunk =
                sys::PJRT_Chunk { data: ptr::from_mut(byte).cast(), size: 1, ..Default::default() };
            finish(call!(PJRT_CopyToDeviceStream_AddChunk { stream, chunk: &mut chunk }).transfer_complete)
                .unwrap();
        }
        call!(PJRT_CopyToDeviceStream_Destroy { stream });
    }
    let mut kept = Vec::<u8>::new();
    let user_arg = ptr::from_mut(&mut kept).cast();
    let mut send = sys::PJRT_SendCallbackInfo { channel_id: 1, user_arg, send_callback: Some(take) };
    let mut recv = sys::PJRT_RecvCallbackInfo { channel_id: 2, user_arg, recv_callback: Some(give) };
    let (mut sends, mut receives) = (&raw mut send, &raw mut recv);
    let mut options = sys::PJRT_ExecuteOptions {
        send_callbacks: &mut sends,
        recv_callbacks: &mut receives,
        num_send_ops: 1,
        num_recv_ops: 1,
        ..Versioned::new()
    };
    let client = Client::new();
    let program = client.compile("ask").unwrap();
    let mut ask = |bytes: [u8; 4]| program.run_with(&client.upload(&bytes), &mut options)?.read();
    assert_fails(ask([0, 2, 3, 4]), sys::PJRT_Error_Code_OUT_OF_RANGE, "zero");
    assert_fails(ask([1, 0, 3, 4]), sys::PJRT_Error_Code_ABORTED, "closed channel 2");
    assert_eq!(ask([1, 2, 3, 4]).unwrap(), [4, 3, 2, 1]);
    assert_fails(program.run(&client.upload(&[1; 4])), sys::PJRT_Error_Code_INVALID_ARGUMENT, "channel 1");
}

#[test]
fn eight_threads_chain_short_and_long_runs_in_order() {
    let client = Client::new();
    let programs = ["short increment", "long increment"].map(|code| client.compile(code).unwrap());
    let start = client.upload(&[0; 4]);
    std::thread::scope(|scope| {
        for seed in 0..8 {
            let (programs, start) = (&programs, &start);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut value = programs[1].run(start).unwrap();
                for _ in 1..250 {
                    value = programs[random.usize(..2)].run(&value).unwrap();
                }
                assert_eq!(value.read().unwrap(), [250; 4]);
            });
        }
    });
}

/// The program `learner` counts as short once a run has started, and answers with the number of runs that have ended.
#[test]
fn a_short_run_does_not_overtake_a_queued_one_of_its_program() {
    let client = Client::new();
    let (program, buffer) = (client.compile("learner").unwrap(), client.upload(&[9; 4]));
    let first = program.run(&buffer).unwrap();
    await_marks("started", 1);
    let second = program.run(&buffer).unwrap();
    spin_marks("released").store(1, Ordering::SeqCst);
    assert_eq!([first.read().unwrap(), second.read().unwrap()], [[0; 4], [1; 4]]);
}

#[test]
fn a_long_chain_of_failures_needs_no_deep_stack() {
    let client = Client::new();
    let (first, fulfill_alias_buffer_cb) = client.alias();
    let last = (0..20_000).fold(first, |earlier, _| {
        let (alias, fulfill_alias_buffer_cb) = client.alias();
        call!(PJRT_Client_FulfillAliasBuffer { buffer: earlier.0, fulfill_alias_buffer_cb });
        alias
    });
    let status_code = sys::PJRT_Error_Code_ABORTED;
    call!(PJRT_Client_FulfillAliasBuffer { status_code, fulfill_alias_buffer_cb });
    assert_fails(last.read(), status_code, "");
}

#[test]
fn a_run_is_cancelled_once_its_waiter_gives_up_and_drops_it() {
    let client = Client::new();
    let (buffer, increment) = (client.upload(&[0; 4]), client.compile("long increment").unwrap());
    let endless = client.compile("spin abandoned").unwrap().run(&buffer).unwrap();
    let later = increment.run(&endless).unwrap();
    await_marks("abandoned", 1);
    assert!(!later.is_ready());
    drop((endless, later));
    await_marks("abandoned", 2);
    assert_eq!(increment.run(&buffer).unwrap().read().unwrap(), [1; 4]);
}

#[test]
fn a_run_that_proves_long_starts_again_on_a_worker() {
    let client = Client::new();
    let (program, buffer) = (client.compile("surprise twice").unwrap(), client.upload(&[0; 4]));
    let endless = program.run(&buffer).unwrap();
    await_marks("twice", 3);
    assert!(!endless.is_ready());
    drop(endless);
    await_marks("twice", 4);
}

#[test]
fn the_end_of_a_client_cancels_its_work_and_spares_its_buffers() {
    let client = Client::new();
    let buffer = client.upload(&[3; 4]);
    let endless = client.compile("spin closed").unwrap().run(&buffer).unwrap();
    let waiting = client.compile("long increment").unwrap().run(&buffer).unwrap();
    await_marks("closed", 1);
    drop(client);
    for result in [endless, waiting] {
        assert_fails(result.read(), sys::PJRT_Error_Code_CANCELLED, "client was destroyed");
    }
    assert_eq!(buffer.read().unwrap(), [3; 4]);
}
