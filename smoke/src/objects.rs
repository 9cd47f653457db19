//! Owning wrappers for a plugin's handles, and the few calls that most checks need.

use std::ffi::c_void;
use std::{fmt, ptr};

use anyhow::{Result, ensure};
use bytemuck::Pod;
use ferrule_pjrt_sys::{self as sys, Versioned};
use prost::Message;

use crate::plugin::{Api, Status, call, fetch};

macro_rules! handle {
    ($($type:ident($raw:ident, $destroy:ident, $field:ident);)*) => {$(
        pub struct $type {
            pub api: &'static Api,
            pub raw: *mut sys::$raw,
        }

        // SAFETY: the C API's handles may be used from any thread.
        unsafe impl Sync for $type {}

        impl Drop for $type {
            fn drop(&mut self) {
                // The check `required` reports a plugin that cannot destroy.
                let _ = call!(self.api, $destroy { $field: self.raw });
            }
        }
    )*};
}

handle! {
    Client(PJRT_Client, PJRT_Client_Destroy, client);
    Buffer(PJRT_Buffer, PJRT_Buffer_Destroy, buffer);
    Event(PJRT_Event, PJRT_Event_Destroy, event);
    Loaded(PJRT_LoadedExecutable, PJRT_LoadedExecutable_Destroy, executable);
    Executable(PJRT_Executable, PJRT_Executable_Destroy, executable);
}

/// The plugin loads, and finds nothing to run on.
#[derive(Debug)]
pub struct NoDevice(String);

impl fmt::Display for NoDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the plugin loads, but has no device here: {}", self.0)
    }
}

impl std::error::Error for NoDevice {}

pub struct Device {
    pub raw: *mut sys::PJRT_Device,
    pub description: *mut sys::PJRT_DeviceDescription,
    pub id: i32,
    pub kind: String,
}

// SAFETY: as for the other handles.
unsafe impl Sync for Device {}

/// An array in our memory.
#[derive(Clone, Copy)]
pub struct HostArray<'a> {
    pub element: sys::PJRT_Buffer_Type,
    pub shape: &'a [i64],
    pub data: *const c_void,
    /// Empty for a row-major array.
    pub byte_strides: &'a [i64],
}

impl<'a> HostArray<'a> {
    pub fn new<T>(element: sys::PJRT_Buffer_Type, shape: &'a [i64], data: &'a [T]) -> Self {
        Self { element, shape, data: data.as_ptr().cast(), byte_strides: &[] }
    }

    pub fn floats(shape: &'a [i64], data: &'a [f32]) -> Self {
        Self::new(sys::PJRT_Buffer_Type_F32, shape, data)
    }
}

impl Client {
    pub fn create(api: &'static Api) -> Result<(Self, Vec<Device>)> {
        const ABSENT: [sys::PJRT_Error_Code; 3] = [
            sys::PJRT_Error_Code_NOT_FOUND,
            sys::PJRT_Error_Code_UNAVAILABLE,
            sys::PJRT_Error_Code_FAILED_PRECONDITION,
        ];
        let client = match call!(api, PJRT_Client_Create {}) {
            Err(status) if ABSENT.contains(&status.code) => return Err(NoDevice(status.message).into()),
            created => Self { api, raw: created?.client },
        };
        let local = fetch!(
            list,
            addressable_devices,
            num_addressable_devices,
            api,
            PJRT_Client_AddressableDevices { client: client.raw }
        )?;
        ensure!(!local.is_empty(), NoDevice("its client lists none".into()));
        let describe = |raw| {
            let description = call!(api, PJRT_Device_GetDescription { device: raw })?.device_description;
            let id = call!(api, PJRT_DeviceDescription_Id { device_description: description })?.id;
            let kind = fetch!(
                text,
                device_kind,
                device_kind_size,
                api,
                PJRT_DeviceDescription_Kind { device_description: description }
            )?;
            Ok(Device { raw, description, id, kind })
        };
        Ok((client, local.into_iter().map(describe).collect::<Result<_>>()?))
    }

    /// The name and the version.
    pub fn platform(&self) -> Result<(String, String)> {
        let (api, client) = (self.api, self.raw);
        Ok((
            fetch!(text, platform_name, platform_name_size, api, PJRT_Client_PlatformName { client })?,
            fetch!(
                text,
                platform_version,
                platform_version_size,
                api,
                PJRT_Client_PlatformVersion { client }
            )?,
        ))
    }

    /// Starts a transfer. The array must live until the event is complete.
    pub fn start_upload(
        &self,
        device: &Device,
        array: HostArray<'_>,
        host_buffer_semantics: sys::PJRT_HostBufferSemantics,
    ) -> Result<(Buffer, Event), Status> {
        let api = self.api;
        let args = call!(
            api,
            PJRT_Client_BufferFromHostBuffer {
                client: self.raw,
                data: array.data,
                type_: array.element,
                dims: array.shape.as_ptr(),
                num_dims: array.shape.len(),
                byte_strides: if array.byte_strides.is_empty() {
                    ptr::null()
                } else {
                    array.byte_strides.as_ptr()
                },
                num_byte_strides: array.byte_strides.len(),
                host_buffer_semantics,
                device: device.raw,
            }
        )?;
        Ok((Buffer { api, raw: args.buffer }, Event { api, raw: args.done_with_host_buffer }))
    }

    pub fn upload(&self, device: &Device, array: HostArray<'_>) -> Result<Buffer, Status> {
        let (buffer, done) =
            self.start_upload(device, array, sys::PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes)?;
        done.wait().map(|()| buffer)
    }

    /// Compiles StableHLO text for one device.
    pub fn compile(&self, device: &Device, code: &str) -> Result<Loaded, Status> {
        let assignment = DeviceAssignment {
            replica_count: 1,
            computation_count: 1,
            computation_devices: vec![ComputationDevices { replica_device_ids: vec![device.id.into()] }],
        };
        let build = BuildOptions {
            device_ordinal: -1,
            num_replicas: 1,
            num_partitions: 1,
            device_assignment: Some(assignment),
        };
        let options = CompileOptions { build_options: Some(build) }.encode_to_vec();
        let program = sys::PJRT_Program {
            code: code.as_ptr().cast_mut().cast(),
            code_size: code.len(),
            format: c"mlir".as_ptr(),
            format_size: 4,
            ..Versioned::new()
        };
        let args = call!(
            self.api,
            PJRT_Client_Compile {
                client: self.raw,
                program: &program,
                compile_options: options.as_ptr().cast(),
                compile_options_size: options.len(),
            }
        )?;
        Ok(Loaded { api: self.api, raw: args.executable })
    }
}

impl Event {
    pub fn wait(&self) -> Result<(), Status> {
        call!(self.api, PJRT_Event_Await { event: self.raw }).map(drop)
    }
}

impl Buffer {
    pub fn shape(&self) -> Result<Vec<i64>, Status> {
        fetch!(list, dims, num_dims, self.api, PJRT_Buffer_Dimensions { buffer: self.raw })
    }

    pub fn is_deleted(&self) -> Result<bool, Status> {
        Ok(call!(self.api, PJRT_Buffer_IsDeleted { buffer: self.raw })?.is_deleted)
    }

    pub fn ready_event(&self) -> Result<Event, Status> {
        Ok(Event { api: self.api, raw: call!(self.api, PJRT_Buffer_ReadyEvent { buffer: self.raw })?.event })
    }

    /// Copies the array out in row-major order, as `count` values.
    pub fn download<T: Pod>(&self, count: usize) -> Result<Vec<T>, Status> {
        let order: Vec<i64> = (0..self.shape()?.len() as i64).rev().collect();
        let mut layout = sys::PJRT_Buffer_MemoryLayout::new();
        layout.__bindgen_anon_1.tiled = sys::PJRT_Buffer_MemoryLayout_Tiled {
            minor_to_major: order.as_ptr(),
            minor_to_major_size: order.len(),
            ..Versioned::new()
        };
        let mut values = vec![T::zeroed(); count];
        let (dst, dst_size) = (values.as_mut_ptr().cast(), size_of_val(&values[..]));
        let args = call!(
            self.api,
            PJRT_Buffer_ToHostBuffer { src: self.raw, host_layout: &mut layout, dst, dst_size }
        )?;
        Event { api: self.api, raw: args.event }.wait().map(|()| values)
    }

    /// Checks that the buffer holds exactly `expected`.
    pub fn expect<T: Pod + PartialEq + fmt::Debug>(&self, what: &str, expected: &[T]) -> Result<()> {
        let actual = self.download::<T>(expected.len())?;
        match actual.iter().zip(expected).position(|(actual, expected)| actual != expected) {
            None => Ok(()),
            Some(index) => anyhow::bail!(
                "{what}: value {index} is {:?}, and should be {:?}",
                actual[index],
                expected[index]
            ),
        }
    }
}

impl Loaded {
    pub fn executable(&self) -> Result<Executable, Status> {
        let args = call!(self.api, PJRT_LoadedExecutable_GetExecutable { loaded_executable: self.raw })?;
        Ok(Executable { api: self.api, raw: args.executable })
    }

    /// Starts a run. The arguments at the positions `kept` are not donated.
    pub fn start(&self, arguments: &[&Buffer], kept: &[i64]) -> Result<(Vec<Buffer>, Event), Status> {
        let (api, executable) = (self.api, self.executable()?);
        let mut results = vec![
            ptr::null_mut();
            call!(api, PJRT_Executable_NumOutputs { executable: executable.raw })?
                .num_outputs
        ];
        let arguments: Vec<_> = arguments.iter().map(|buffer| buffer.raw).collect();
        let mut options = sys::PJRT_ExecuteOptions {
            non_donatable_input_indices: kept.as_ptr(),
            num_non_donatable_input_indices: kept.len(),
            ..Versioned::new()
        };
        let (argument_list, result_list, mut done) =
            (arguments.as_ptr(), results.as_mut_ptr(), ptr::null_mut());
        call!(
            api,
            PJRT_LoadedExecutable_Execute {
                executable: self.raw,
                options: &mut options,
                argument_lists: &argument_list,
                num_devices: 1,
                num_args: arguments.len(),
                output_lists: &result_list,
                device_complete_events: &mut done,
            }
        )?;
        Ok((results.into_iter().map(|raw| Buffer { api, raw }).collect(), Event { api, raw: done }))
    }

    /// Runs a program of one result to its end.
    pub fn run(&self, arguments: &[&Buffer]) -> Result<Buffer> {
        let (mut results, done) = self.start(arguments, &[])?;
        done.wait()?;
        ensure!(results.len() == 1, "a program with one result gave {}", results.len());
        Ok(results.remove(0))
    }
}

// The parts of XLA's `CompileOptionsProto` that place a program on a device.

#[derive(Message)]
struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    build_options: Option<BuildOptions>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
    #[prost(message, optional, tag = "9")]
    device_assignment: Option<DeviceAssignment>,
}

#[derive(Message)]
struct DeviceAssignment {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    computation_count: i32,
    #[prost(message, repeated, tag = "3")]
    computation_devices: Vec<ComputationDevices>,
}

#[derive(Message)]
struct ComputationDevices {
    #[prost(int64, repeated, tag = "1")]
    replica_device_ids: Vec<i64>,
}
