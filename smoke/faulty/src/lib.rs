//! The plugin at `SOUND_PLUGIN`, with the fault that the check called `FAULT` is there to find.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, ptr, thread};

use ferrule_pjrt_sys::{self as sys, Entry, Versioned};

/// The address of the sound plugin's table.
static SOUND: AtomicUsize = AtomicUsize::new(0);

/// Replaces an entry with `$body`, in which `$real` calls the sound one and keeps its error.
macro_rules! replace {
    ($table:ident.$name:ident, |$args:ident, $real:pat_param| $body:expr) => {{
        type Args = <sys::$name as Entry>::Args;
        #[allow(unused_unsafe, unreachable_code)]
        unsafe extern "C" fn entry(args: *mut Args) -> *mut sys::PJRT_Error {
            let mut error = ptr::null_mut();
            // SAFETY: the caller keeps the C API's contract; a body breaks only the plugin's side of it.
            unsafe {
                let sound = (*(SOUND.load(Relaxed) as *const sys::PJRT_Api)).$name.unwrap();
                let ($args, $real) = (&mut *args, &mut |args: &mut Args| error = sound(args));
                $body
            }
            error
        }
        $table.$name = Some(entry);
    }};
}

/// Makes a change, and then calls the sound entry.
macro_rules! before {
    ($table:ident.$name:ident, |$args:ident| $change:expr) => {
        replace!($table.$name, |$args, real| {
            $change;
            real($args)
        })
    };
}

/// Calls the sound entry, and then makes a change.
macro_rules! after {
    ($table:ident.$name:ident, |$args:ident| $change:expr) => {
        replace!($table.$name, |$args, real| {
            real($args);
            $change
        })
    };
}

fn plant(table: &mut sys::PJRT_Api, fault: &str) {
    match fault {
        "table" => table.PJRT_Client_DmaMap = None,
        "attributes" => after!(table.PJRT_Plugin_Attributes, |args| {
            args.attributes = Box::leak(Box::new(sys::PJRT_NamedValue::new()))
        }),
        "struct-sizes" => {
            before!(table.PJRT_Client_Devices, |args| args.struct_size = size_of_val(args))
        }
        "required" => replace!(table.PJRT_Device_LocalHardwareId, |_args, _| std::process::abort()),
        "devices" => after!(table.PJRT_Device_IsAddressable, |args| args.is_addressable = false),
        "kernels" => before!(table.PJRT_Client_Compile, |args| {
            let program = *args.program;
            let code = std::slice::from_raw_parts(program.code.cast(), program.code_size);
            let code = String::from_utf8_lossy(code).replace(".multiply", ".subtract").leak();
            args.program =
                Box::leak(Box::new(sys::PJRT_Program { code: code.as_mut_ptr().cast(), ..program }))
        }),
        "types" => before!(table.PJRT_Client_BufferFromHostBuffer, |args| {
            if args.type_ == sys::PJRT_Buffer_Type_BF16 {
                args.type_ = sys::PJRT_Buffer_Type_F16
            }
        }),
        "strides" => {
            before!(table.PJRT_Client_BufferFromHostBuffer, |args| args.num_byte_strides = 0)
        }
        "empty" => before!(table.PJRT_Client_BufferFromHostBuffer, |args| {
            if args.num_dims > 0 && *args.dims == 0 {
                args.client = ptr::null_mut()
            }
        }),
        "host-memory" => {
            static LENT: AtomicUsize = AtomicUsize::new(0);
            after!(table.PJRT_Client_BufferFromHostBuffer, |args| LENT.store(args.data as usize, Relaxed));
            after!(table.PJRT_Buffer_ToHostBuffer, |args| {
                ptr::copy(LENT.load(Relaxed) as *const u8, args.dst.cast(), args.dst_size)
            })
        }
        "raw-copy" => before!(table.PJRT_Buffer_CopyRawToHost, |args| args.offset = 0),
        "staged" => {
            before!(table.PJRT_AsyncHostToDeviceTransferManager_TransferData, |args| args.offset = 0)
        }
        "copies" => after!(table.PJRT_Buffer_Memory, |args| args.memory = ptr::null_mut()),
        "deletion" => replace!(table.PJRT_Buffer_Delete, |_args, _| ()),
        "external" => replace!(table.PJRT_Buffer_DecreaseExternalReferenceCount, |_args, _| ()),
        "events" => replace!(table.PJRT_Event_OnReady, |args, real| (0..2).for_each(|_| real(args))),
        "description" => {
            after!(table.PJRT_Executable_OutputElementTypes, |args| args.num_output_types = 1)
        }
        "in-flight" => replace!(table.PJRT_LoadedExecutable_Destroy, |_args, _| loop {
            thread::park()
        }),
        "donation" => before!(table.PJRT_LoadedExecutable_Execute, |args| {
            (*args.options).num_non_donatable_input_indices = 0
        }),
        "serialization" => {
            after!(table.PJRT_Executable_Serialize, |args| args.serialized_bytes_size -= 1)
        }
        "errors" => after!(table.PJRT_Error_GetCode, |args| args.code = sys::PJRT_Error_Code_OK),
        "threads" => before!(table.PJRT_Client_Compile, |args| {
            static FIRST: OnceLock<thread::ThreadId> = OnceLock::new();
            if *FIRST.get_or_init(|| thread::current().id()) != thread::current().id() {
                args.program = ptr::null()
            }
        }),
        "no device" => {
            after!(table.PJRT_Client_AddressableDevices, |args| args.num_addressable_devices = 0)
        }
        _ => {}
    }
}

#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const sys::PJRT_Api {
    // SAFETY: the tests name a plugin whose table is as long as ours, and it is never closed.
    let table = unsafe {
        let library =
            Box::leak(Box::new(libloading::Library::new(env::var("SOUND_PLUGIN").unwrap()).unwrap()));
        let sound = library.get::<extern "C" fn() -> *const sys::PJRT_Api>("GetPjrtApi").unwrap()();
        SOUND.store(sound as usize, Relaxed);
        Box::leak(Box::new(*sound))
    };
    plant(table, &env::var("FAULT").unwrap());
    table
}
