//! The function table: every entry, struct sizes of other versions, and the page that lists them.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::Path;
use std::{env, fs, ptr};

use ferrule_pjrt_sys::{self as sys, Versioned};

use crate::client::{Client, Outcome, api, assert_fails, outcome};

/// These return nothing, so their answer cannot be read.
const SILENT: [&str; 2] = ["PJRT_Error_Destroy", "PJRT_Error_Message"];

fn call_at(name: &str, offset: usize, args: *mut usize) -> Outcome {
    let entry = unsafe { ptr::from_ref(api()).byte_add(offset) };
    if SILENT.contains(&name) {
        unsafe { entry.cast::<unsafe extern "C" fn(*mut usize)>().read()(args) };
        return Ok(());
    }
    outcome(unsafe { entry.cast::<unsafe extern "C" fn(*mut usize) -> *mut sys::PJRT_Error>().read()(args) })
}

/// The answer to arguments that are longer than any known today, and all null.
fn answer_to_nulls(name: &str, offset: usize) -> Outcome {
    let mut args = [0; 64];
    args[0] = size_of_val(&args);
    call_at(name, offset, args.as_mut_ptr())?;
    // Three entries need nothing to make something.
    match name {
        "PJRT_Event_Create" => attempt!(PJRT_Event_Destroy { event: args[2] as _ }).map(drop),
        "PJRT_ExecuteContext_Create" => {
            attempt!(PJRT_ExecuteContext_Destroy { context: args[2] as _ }).map(drop)
        }
        "PJRT_Client_Create" => {
            let client = args[offset_of!(sys::PJRT_Client_Create_Args, client) / 8] as _;
            attempt!(PJRT_Client_Destroy { client }).map(drop)
        }
        _ => Ok(()),
    }
}

#[test]
fn no_entry_is_null() {
    assert_eq!(api().entries().filter(|&(_, _, is_set)| is_set).count(), 138);
}

#[test]
fn every_entry_refuses_null_or_truncated_arguments() {
    for (name, offset, _) in api().entries() {
        let null = call_at(name, offset, ptr::null_mut());
        if SILENT.contains(&name) {
            continue;
        }
        assert_fails(null, sys::PJRT_Error_Code_INVALID_ARGUMENT, "null");
        if name != "PJRT_Plugin_Attributes" {
            let mut size = Box::new(8);
            assert_fails(call_at(name, offset, &mut *size), sys::PJRT_Error_Code_INVALID_ARGUMENT, name);
        }
    }
}

#[test]
fn null_handles_are_errors_and_never_panics() {
    for (name, offset, _) in api().entries() {
        match answer_to_nulls(name, offset) {
            Ok(()) => {
                let needs_no_handle = ["_Create", "_Destroy", "_Initialize", "Plugin_Attributes", "_Message"];
                assert!(needs_no_handle.iter().any(|end| name.ends_with(end)), "{name} accepts null");
            }
            Err((code, message)) => assert!(
                [sys::PJRT_Error_Code_INVALID_ARGUMENT, sys::PJRT_Error_Code_UNIMPLEMENTED].contains(&code),
                "{name}: {message}"
            ),
        }
    }
}

#[test]
fn an_older_callers_struct_is_neither_read_nor_written_past_its_end() {
    let garbage: unsafe extern "C" fn(_) -> _ = unsafe { std::mem::transmute(1usize) };
    let mut args = sys::PJRT_Client_Create_Args {
        struct_size: offset_of!(sys::PJRT_Client_Create_Args, kv_try_get_callback),
        kv_try_get_callback: Some(garbage),
        kv_try_get_user_arg: ptr::dangling_mut(),
        ..Versioned::new()
    };
    outcome(unsafe { api().PJRT_Client_Create.unwrap()(&mut args) }).unwrap();
    let client = Client(args.client);
    assert!(args.kv_try_get_callback.is_some() && !args.kv_try_get_user_arg.is_null());

    let mut options = sys::PJRT_ExecuteOptions {
        struct_size: offset_of!(sys::PJRT_ExecuteOptions, non_donatable_input_indices),
        non_donatable_input_indices: ptr::dangling(),
        num_non_donatable_input_indices: 1000,
        ..Versioned::new()
    };
    let result = client.compile("donate").unwrap().run_with(&client.upload(&[0; 4]), &mut options);
    assert_eq!(result.unwrap().read().unwrap(), [1; 4]);
}

#[test]
fn a_newer_callers_fields_are_left_alone() {
    #[repr(C)]
    struct Longer(sys::PJRT_Client_Devices_Args, [u8; 32]);
    let client = Client::new();
    let known = sys::PJRT_Client_Devices_Args {
        struct_size: size_of::<Longer>(),
        client: client.0,
        ..Versioned::new()
    };
    let mut args = Longer(known, [7; 32]);
    outcome(unsafe { api().PJRT_Client_Devices.unwrap()(ptr::from_mut(&mut args).cast()) }).unwrap();
    assert_eq!((args.0.struct_size, args.0.num_devices, args.1), (size_of::<Longer>(), 2, [7; 32]));
}

/// `FERRULE_BLESS=1` writes the tables again.
#[test]
fn the_manual_lists_each_entry_as_it_answers() {
    const MARK: &str =
        "<!-- The rest is written by the test `the_manual_lists_each_entry_as_it_answers`. -->\n";
    let (mut served, mut refused) = (std::collections::BTreeMap::<_, Vec<_>>::new(), String::new());
    for (name, offset, _) in api().entries() {
        if let Err((sys::PJRT_Error_Code_UNIMPLEMENTED, message)) = answer_to_nulls(name, offset) {
            writeln!(refused, "| `{name}` | {} |", message.split_once(": ").unwrap().1).unwrap();
        } else {
            let (object, verb) = name.rsplit_once('_').unwrap();
            served.entry(object).or_default().push(format!("`{verb}`"));
        }
    }
    let count = served.values().map(Vec::len).sum::<usize>();
    let mut tables = format!(
        "\nOf the {} entries, {count} are served:\n\n| Prefix | Entries |\n|---|---|\n",
        api().entries().count()
    );
    for (object, verbs) in served {
        writeln!(tables, "| `{object}_` | {} |", verbs.join(", ")).unwrap();
    }
    write!(tables, "\nThe others answer `UNIMPLEMENTED`:\n\n| Entry | Reason |\n|---|---|\n{refused}")
        .unwrap();

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/c-api.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, listed) = page.split_once(MARK).unwrap();
    if env::var_os("FERRULE_BLESS").is_some() {
        return fs::write(path, [prose, MARK, &tables].concat()).unwrap();
    }
    assert_eq!(listed, tables, "run this test with FERRULE_BLESS=1");
}
