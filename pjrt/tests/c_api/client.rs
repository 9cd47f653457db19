//! The caller's side of the C API.

use std::ffi::c_char;
use std::ptr::{self, null_mut};

use ferrule_pjrt_sys::{self as sys, Versioned};

use crate::toy::Toy;

/// A code and a message.
pub type Outcome<T = ()> = Result<T, (sys::PJRT_Error_Code, String)>;

pub const U8: sys::PJRT_Buffer_Type = sys::PJRT_Buffer_Type_U8;

pub fn api() -> &'static sys::PJRT_Api {
    unsafe { &*ferrule_pjrt::api::<Toy>().cast() }
}

pub fn extension<T>(kind: sys::PJRT_Extension_Type) -> &'static T {
    let chain = std::iter::successors(unsafe { api().extension_start.as_ref() }, |base| unsafe {
        base.next.as_ref()
    });
    unsafe { &*ptr::from_ref(chain.into_iter().find(|base| base.type_ == kind).unwrap()).cast() }
}

/// Calls an entry with the given fields set, and gives the arguments as it left them.
macro_rules! attempt {
    ($name:ident $fields:tt) => { attempt!(crate::client::api(), $name $fields) };
    ($table:expr, $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        type Args = <ferrule_pjrt_sys::$name as ferrule_pjrt_sys::Entry>::Args;
        let mut args = Args { $($field $(: $value)?,)* ..ferrule_pjrt_sys::Versioned::new() };
        let function = $table.$name.unwrap();
        crate::client::outcome(unsafe { function(&mut args) }).map(|()| args)
    }};
}

macro_rules! call {
    ($($call:tt)*) => { attempt!($($call)*).unwrap() };
}

pub fn outcome(error: *mut sys::PJRT_Error) -> Outcome {
    if error.is_null() {
        return Ok(());
    }
    let code = call!(PJRT_Error_GetCode { error }).code;
    let mut args = sys::PJRT_Error_Message_Args { error, ..Versioned::new() };
    unsafe { api().PJRT_Error_Message.unwrap()(&mut args) };
    let message = text(args.message, args.message_size);
    unsafe {
        api().PJRT_Error_Destroy.unwrap()(&mut sys::PJRT_Error_Destroy_Args { error, ..Versioned::new() })
    };
    Err((code, message))
}

#[track_caller]
pub fn assert_fails<T>(outcome: Outcome<T>, code: sys::PJRT_Error_Code, words: &str) {
    let (actual, message) = outcome.err().expect("the call succeeded");
    assert!(actual == code && message.contains(words), "code {actual}: {message}");
}

pub fn list<T: Clone>(first: *const T, count: usize) -> Vec<T> {
    unsafe { std::slice::from_raw_parts(first, count) }.to_vec()
}

pub fn text(first: *const c_char, size: usize) -> String {
    String::from_utf8_lossy(&list(first.cast(), size)).into_owned()
}

/// Waits for an event, and destroys it.
pub fn finish(event: *mut sys::PJRT_Event) -> Outcome {
    let outcome = attempt!(PJRT_Event_Await { event }).map(drop);
    call!(PJRT_Event_Destroy { event });
    outcome
}

pub fn program(code: &str) -> sys::PJRT_Program {
    let (code, code_size) = (code.as_ptr().cast_mut().cast(), code.len());
    sys::PJRT_Program { code, code_size, format: c"mlir".as_ptr(), format_size: 4, ..Versioned::new() }
}

pub fn layout(minor_to_major: &[i64]) -> sys::PJRT_Buffer_MemoryLayout {
    let mut layout = sys::PJRT_Buffer_MemoryLayout::new();
    layout.__bindgen_anon_1.tiled = sys::PJRT_Buffer_MemoryLayout_Tiled {
        minor_to_major: minor_to_major.as_ptr(),
        minor_to_major_size: minor_to_major.len(),
        ..Versioned::new()
    };
    layout
}

pub struct Client(pub *mut sys::PJRT_Client);
pub struct Buffer(pub *mut sys::PJRT_Buffer);
pub struct Loaded(pub *mut sys::PJRT_LoadedExecutable);

unsafe impl Sync for Buffer {}
unsafe impl Sync for Loaded {}

impl Drop for Client {
    fn drop(&mut self) {
        call!(PJRT_Client_Destroy { client: self.0 });
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        call!(PJRT_Buffer_Destroy { buffer: self.0 });
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        call!(PJRT_LoadedExecutable_Destroy { executable: self.0 });
    }
}

impl Client {
    pub fn new() -> Self {
        Self(call!(PJRT_Client_Create {}).client)
    }

    pub fn device(&self, id: i32) -> *mut sys::PJRT_Device {
        call!(PJRT_Client_LookupDevice { client: self.0, id }).device
    }

    /// The default memory of the first device.
    pub fn memory(&self) -> *mut sys::PJRT_Memory {
        call!(PJRT_Device_DefaultMemory { device: self.device(0) }).memory
    }

    pub fn upload_strided(
        &self,
        type_: sys::PJRT_Buffer_Type,
        first: *const u8,
        shape: &[i64],
        strides: &[i64],
    ) -> Outcome<Buffer> {
        let args = attempt!(PJRT_Client_BufferFromHostBuffer {
            client: self.0,
            data: first.cast(),
            type_,
            dims: shape.as_ptr(),
            num_dims: shape.len(),
            byte_strides: strides.as_ptr(),
            num_byte_strides: strides.len(),
            memory: self.memory(),
        })?;
        finish(args.done_with_host_buffer).map(|()| Buffer(args.buffer))
    }

    pub fn upload(&self, bytes: &[u8]) -> Buffer {
        self.upload_strided(U8, bytes.as_ptr(), &[bytes.len() as i64], &[]).unwrap()
    }

    pub fn compile(&self, code: &str) -> Outcome<Loaded> {
        let program = program(code);
        Ok(Loaded(attempt!(PJRT_Client_Compile { client: self.0, program: &program })?.executable))
    }

    /// Four bytes that do not exist until the callback is used.
    pub fn alias(&self) -> (Buffer, *mut sys::PJRT_FulfillAliasBufferCallback) {
        let args = call!(PJRT_Client_CreateAliasBuffer {
            client: self.0,
            memory: self.memory(),
            shape_dims: &4,
            shape_num_dims: 1,
            shape_element_type: U8,
        });
        (Buffer(args.alias_buffer), args.fulfill_alias_buffer_cb)
    }
}

impl Buffer {
    pub fn read_as(&self, host_layout: *mut sys::PJRT_Buffer_MemoryLayout) -> Outcome<Vec<u8>> {
        let dst_size = call!(PJRT_Buffer_OnDeviceSizeInBytes { buffer: self.0 }).on_device_size_in_bytes;
        let mut bytes = vec![0xAA; dst_size];
        let dst = bytes.as_mut_ptr().cast();
        finish(attempt!(PJRT_Buffer_ToHostBuffer { src: self.0, host_layout, dst, dst_size })?.event)?;
        Ok(bytes)
    }

    pub fn read(&self) -> Outcome<Vec<u8>> {
        self.read_as(null_mut())
    }

    pub fn is_ready(&self) -> bool {
        let event = call!(PJRT_Buffer_ReadyEvent { buffer: self.0 }).event;
        let is_ready = call!(PJRT_Event_IsReady { event }).is_ready;
        call!(PJRT_Event_Destroy { event });
        is_ready
    }
}

impl Loaded {
    pub fn run_with(&self, argument: &Buffer, options: *mut sys::PJRT_ExecuteOptions) -> Outcome<Buffer> {
        let mut result = null_mut();
        let (arguments, results) = (ptr::from_ref(&argument.0), &raw mut result);
        attempt!(PJRT_LoadedExecutable_Execute {
            executable: self.0,
            options,
            argument_lists: &arguments,
            num_devices: 1,
            num_args: 1,
            output_lists: &results,
        })?;
        Ok(Buffer(result))
    }

    pub fn run(&self, argument: &Buffer) -> Outcome<Buffer> {
        self.run_with(argument, null_mut())
    }
}
