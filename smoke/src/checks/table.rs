//! The function table, and the questions that JAX asks when it starts.

use std::collections::HashSet;
use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::ptr;

use anyhow::{Context, Result, ensure};
use ferrule_pjrt_sys::{self as sys, Versioned};

use super::{Bench, refused};
use crate::objects::Client;
use crate::plugin::{Api, call, fetch, list, text};

const OLDEST_MINOR_FOR_JAX: i32 = 29;

pub fn table(api: &Api) -> Result<()> {
    let (minor, size) = (api.version().1, api.table.struct_size);
    ensure!(
        minor >= OLDEST_MINOR_FOR_JAX,
        "JAX refuses API version 0.{minor}; the oldest is 0.{OLDEST_MINOR_FOR_JAX}"
    );
    let needed = if minor >= sys::PJRT_API_MINOR as i32 {
        sys::PJRT_Api::STRUCT_SIZE
    } else {
        offset_of!(sys::PJRT_Api, PJRT_Compile)
    };
    ensure!(
        size >= needed && size.is_multiple_of(8),
        "the table has {size} bytes, and version 0.{minor} needs at least {needed}"
    );
    let null: Vec<_> = api
        .table
        .entries()
        .filter(|&(_, offset, is_set)| offset < size && !is_set)
        .map(|(name, ..)| name)
        .collect();
    ensure!(null.is_empty(), "null entries, which should return UNIMPLEMENTED: {}", null.join(", "));

    let (mut next, mut seen) = (api.table.extension_start, HashSet::new());
    // SAFETY: the chain is the plugin's, and lives as long as the process.
    while let Some(extension) = unsafe { next.as_ref() } {
        ensure!(seen.insert(next), "the chain of extensions is a loop");
        let (kind, size) = (extension.type_, extension.struct_size);
        ensure!(
            size >= sys::PJRT_Extension_Base::STRUCT_SIZE,
            "the extension of type {kind} has a struct_size of {size}"
        );
        next = extension.next;
    }
    Ok(())
}

pub fn attributes(api: &Api) -> Result<()> {
    for attribute in fetch!(list, attributes, num_attributes, api, PJRT_Plugin_Attributes {})? {
        // SAFETY: the plugin's attributes live as long as the process.
        let name = unsafe { text(attribute.name, attribute.name_size) };
        ensure!(
            !name.is_empty() && attribute.type_ <= sys::PJRT_NamedValue_kBool,
            "the attribute {name:?} has no name or no known type"
        );
        if name.starts_with("stablehlo_") && name.ends_with("_version") {
            ensure!(attribute.type_ == sys::PJRT_NamedValue_kInt64List, "{name} is not a list of integers");
            // SAFETY: as above; the type says which member of the union is set.
            let version = unsafe { list(attribute.__bindgen_anon_1.int64_array_value, attribute.value_size) };
            ensure!(
                version.len() == 3 && version.iter().all(|&part| part >= 0),
                "{name} is {version:?}, not three numbers"
            );
        }
    }
    Ok(())
}

pub fn struct_sizes(bench: &Bench) -> Result<()> {
    #[repr(C)]
    struct Longer {
        args: sys::PJRT_Client_Devices_Args,
        newer: [u64; 4],
    }
    let (api, name) = (bench.api, "PJRT_Client_Devices");
    let args = sys::PJRT_Client_Devices_Args {
        struct_size: size_of::<Longer>(),
        client: bench.client.raw,
        ..Versioned::new()
    };
    let mut longer = Longer { args, newer: [u64::MAX; 4] };
    // SAFETY: the struct is as long as it says.
    unsafe { api.invoke(name, api.table.PJRT_Client_Devices, ptr::from_mut(&mut longer).cast()) }
        .context("with longer arguments")?;
    ensure!(
        longer.args.num_devices > 0 && longer.newer == [u64::MAX; 4],
        "{name} mishandles longer arguments"
    );

    let mut short = sys::PJRT_Client_Devices_Args {
        struct_size: offset_of!(sys::PJRT_Client_Devices_Args, devices),
        ..args
    };
    // SAFETY: the struct is longer than it says.
    refused("a struct with no room for the answer", unsafe {
        api.invoke(name, api.table.PJRT_Client_Devices, &mut short)
    })?;
    ensure!(short.num_devices == 0, "{name} wrote past struct_size");
    Ok(())
}

pub fn required(bench: &Bench) -> Result<()> {
    // jaxlib skips an entry that the table is too short to hold.
    macro_rules! call_if_present {
        ($name:ident $fields:tt) => {
            (offset_of!(sys::PJRT_Api, $name) < bench.api.table.struct_size).then(|| call!(bench.api, $name $fields)).transpose()
        };
    }
    let (api, client, device) = (bench.api, bench.client.raw, bench.device().raw);
    call!(api, PJRT_Plugin_Attributes {})?;
    ensure!(!bench.client.platform()?.0.is_empty(), "the platform has no name");
    call!(api, PJRT_Client_Devices { client })?;
    for memory in fetch!(
        list,
        addressable_memories,
        num_addressable_memories,
        api,
        PJRT_Client_AddressableMemories { client }
    )? {
        call!(api, PJRT_Memory_Kind { memory })?;
        call!(api, PJRT_Memory_AddressableByDevices { memory })?;
    }
    call_if_present!(PJRT_Client_UpdateGlobalProcessInfo { client })?;
    call!(api, PJRT_Device_IsAddressable { device })?;
    call!(api, PJRT_Device_LocalHardwareId { device })?;
    if let Some(args) = call_if_present!(PJRT_Device_GetAttributes { device })? {
        let free =
            args.attributes_deleter.context("PJRT_Device_GetAttributes left attributes_deleter null")?;
        // SAFETY: the plugin gave the function for this object.
        unsafe { free(args.device_attributes) };
    }
    let device_description = bench.device().description;
    call!(api, PJRT_DeviceDescription_ProcessIndex { device_description })?;
    call!(api, PJRT_DeviceDescription_Attributes { device_description })?;
    call!(api, PJRT_DeviceDescription_DebugString { device_description })?;
    call!(api, PJRT_DeviceDescription_ToString { device_description })?;

    let (vector, _) = bench.vector(0)?;
    let buffer = std::mem::ManuallyDrop::new(vector).raw;
    call!(api, PJRT_Buffer_Device { buffer })?;
    call!(api, PJRT_Buffer_Dimensions { buffer })?;
    call!(api, PJRT_Buffer_ElementType { buffer })?;
    call!(api, PJRT_Buffer_IsOnCpu { buffer })?;
    let event = call!(api, PJRT_Buffer_ReadyEvent { buffer })?.event;
    call!(api, PJRT_Event_Destroy { event })?;
    call!(api, PJRT_Buffer_Delete { buffer })?;
    call!(api, PJRT_Buffer_IsDeleted { buffer })?;
    call!(api, PJRT_Buffer_Destroy { buffer })?;

    let loaded = std::mem::ManuallyDrop::new(bench.program("")?).raw;
    let executable =
        call!(api, PJRT_LoadedExecutable_GetExecutable { loaded_executable: loaded })?.executable;
    call!(api, PJRT_LoadedExecutable_AddressableDevices { executable: loaded })?;
    call_if_present!(PJRT_LoadedExecutable_AddressableDeviceLogicalIds { executable: loaded })?;
    if let Some(args) = call_if_present!(PJRT_LoadedExecutable_GetDeviceAssignment { executable: loaded })? {
        let free =
            args.serialized_device_assignment_deleter.context("the device assignment has a null deleter")?;
        // SAFETY: the plugin gave the function for this object.
        unsafe { free(args.serialized_device_assignment) };
    }
    call!(api, PJRT_Executable_Name { executable })?;
    call!(api, PJRT_Executable_NumReplicas { executable })?;
    call!(api, PJRT_Executable_NumPartitions { executable })?;
    call!(api, PJRT_Executable_Destroy { executable })?;
    call!(api, PJRT_LoadedExecutable_Destroy { executable: loaded })?;

    // JAX walks the payloads of every error.
    extern "C" fn visit(_: *const c_char, _: usize, _: *const c_char, _: usize, _: *mut c_void) {}
    let lookup = api.table.PJRT_Client_LookupDevice.context("PJRT_Client_LookupDevice is null")?;
    // SAFETY: the arguments are complete.
    let error = unsafe {
        lookup(&mut sys::PJRT_Client_LookupDevice_Args { client, id: i32::MAX, ..Versioned::new() })
    };
    ensure!(!error.is_null(), "a device with the id {} was found", i32::MAX);
    call_if_present!(PJRT_Error_ForEachPayload { error, visitor: Some(visit) })?;
    // SAFETY: the error is live.
    refused("an unknown device id", unsafe { api.take_error("PJRT_Client_LookupDevice", error) })?;

    let second = std::mem::ManuallyDrop::new(Client::create(api).context("making a second client")?.0);
    call!(api, PJRT_Client_Destroy { client: second.raw })?;
    Ok(())
}

pub fn devices(bench: &Bench) -> Result<()> {
    let (api, client) = (bench.api, bench.client.raw);
    let all = fetch!(list, devices, num_devices, api, PJRT_Client_Devices { client })?;
    let memories = fetch!(
        list,
        addressable_memories,
        num_addressable_memories,
        api,
        PJRT_Client_AddressableMemories { client }
    )?;
    let process = call!(api, PJRT_Client_ProcessIndex { client })?.process_index;
    for own in &bench.devices {
        let (device, id) = (own.raw, own.id);
        ensure!(all.contains(&device), "the addressable device {id} is not among all devices");
        ensure!(
            call!(api, PJRT_Client_LookupDevice { client, id })?.device == device,
            "looking up {id} gives another device"
        );
        ensure!(
            call!(api, PJRT_Device_IsAddressable { device })?.is_addressable,
            "device {id} denies being addressable"
        );
        let owner = call!(api, PJRT_DeviceDescription_ProcessIndex { device_description: own.description })?
            .process_index;
        ensure!(
            owner == process,
            "the addressable device {id} belongs to process {owner}, and the client to {process}"
        );
        let attached = fetch!(list, memories, num_memories, api, PJRT_Device_AddressableMemories { device })?;
        let default = call!(api, PJRT_Device_DefaultMemory { device })?.memory;
        ensure!(attached.contains(&default), "the default memory of device {id} is not one of its memories");
        let mut kinds = HashSet::new();
        for memory in attached {
            let kind = fetch!(text, kind, kind_size, api, PJRT_Memory_Kind { memory })?;
            let users = fetch!(list, devices, num_devices, api, PJRT_Memory_AddressableByDevices { memory })?;
            ensure!(memories.contains(&memory), "the client does not list the {kind} memory of device {id}");
            ensure!(users.contains(&device), "the {kind} memory of device {id} does not list that device");
            ensure!(kinds.insert(kind), "device {id} has two memories of one kind");
        }
    }
    Ok(())
}
