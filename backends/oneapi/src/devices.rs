//! Finds the devices, and what each can do.

use cl3::device::{self, get_device_data, get_device_ids, get_device_info};
use cl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use cl3::types::{cl_device_id, cl_device_info, cl_mem_flags};
use ferrule_gpu::{Dialect, Properties};
use ferrule_pjrt::{Code, Error, Result, Value};
use ferrule_runtime::settings;

use crate::api::call;

const INTEL: u32 = 0x8086;
/// From the extension `cl_intel_required_subgroup_size`.
const SUB_GROUP_SIZES: cl_device_info = 0x4108;
/// `CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL`.
const UNRESTRICTED_SIZE: cl_mem_flags = 1 << 23;
/// Best first: 16 is what Intel's compiler picks for most kernels.
const WARP_WIDTHS: [usize; 3] = [16, 32, 8];
const INSTALL: &str = "install Intel's compute runtime (the package intel-opencl-icd)";

/// The devices that `FERRULE_ONEAPI_DEVICES` allows.
pub(crate) fn find() -> Result<Vec<cl_device_id>> {
    let takes_all =
        settings::choice("FERRULE_ONEAPI_DEVICES", &[("gpu", false), ("all", true)])?.unwrap_or(false);
    let platforms = match cl3::platform::get_platform_ids() {
        Err(DLOPEN_RUNTIME_LOAD_FAILED) => {
            let looked = std::env::var("OPENCL_DYLIB_PATH")
                .map_or(String::new(), |paths| format!("at {paths:?} (OPENCL_DYLIB_PATH) and "));
            let message = format!(
                "no OpenCL library was found: looked {looked}for libOpenCL.so.1 on the loader's path; {INSTALL}"
            );
            return Err(Error::new(Code::NotFound, message));
        }
        // The loader reports having no platform as an error.
        platforms => platforms.unwrap_or_default(),
    };
    let devices = platforms
        .into_iter()
        .flat_map(|platform| get_device_ids(platform, device::CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let is_intel_gpu = |&id: &cl_device_id| DeviceQuery(id).is_intel_gpu().unwrap_or(false);
    let (mut found, others): (Vec<_>, Vec<_>) = devices.partition(is_intel_gpu);
    found.extend(others.iter().filter(|_| takes_all));
    if found.is_empty() {
        let names: Vec<_> =
            others.iter().filter_map(|&id| DeviceQuery(id).text(device::CL_DEVICE_NAME).ok()).collect();
        let offered = match &names[..] {
            [] => "no device (it looks for drivers in /etc/OpenCL/vendors, or OCL_ICD_VENDORS)".into(),
            names => format!("only {} (FERRULE_ONEAPI_DEVICES=all allows any device)", names.join(", ")),
        };
        return Err(Error::new(
            Code::NotFound,
            format!("no Intel GPU was found: OpenCL offers {offered}; {INSTALL}"),
        ));
    }
    Ok(found)
}

/// How large a device's buffers may be. Intel's GPUs state a limit of 4 GB or less, and pass it on request.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    stated_bytes: u64,
    memory_bytes: u64,
    can_be_lifted: bool,
}

impl Limits {
    /// What a buffer of this size needs. One that exceeds the memory is left for the driver to refuse.
    pub fn flags(self, byte_size: usize) -> cl_mem_flags {
        let is_past = self.stated_bytes < byte_size as u64 && byte_size as u64 <= self.memory_bytes;
        if self.can_be_lifted && is_past { UNRESTRICTED_SIZE } else { 0 }
    }

    /// Unless the compiler is told, a kernel's offsets into a buffer have 32 bits.
    fn needs_wide_offsets(self) -> bool {
        self.can_be_lifted && self.memory_bytes >= 1 << 32
    }
}

/// Questions to a device.
pub(crate) struct DeviceQuery(pub cl_device_id);

impl DeviceQuery {
    fn get<T: From<cl3::info_type::InfoType>>(&self, name: cl_device_info) -> Result<T> {
        call("clGetDeviceInfo", || get_device_info(self.0, name)).map(T::from)
    }

    fn text(&self, name: cl_device_info) -> Result<String> {
        self.get(name).map(|text: String| text.trim().to_owned())
    }

    fn is_intel_gpu(&self) -> Result<bool> {
        Ok(self.get::<u32>(device::CL_DEVICE_VENDOR_ID)? == INTEL
            && self.get::<u64>(device::CL_DEVICE_TYPE)? & device::CL_DEVICE_TYPE_GPU != 0)
    }

    pub fn limits(&self) -> Result<Limits> {
        // Mesa also drives Intel's GPUs, and has neither this extension nor the flags.
        let is_intels = self.text(device::CL_DEVICE_EXTENSIONS)?.contains("cl_intel_unified_shared_memory");
        Ok(Limits {
            stated_bytes: self.get(device::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            memory_bytes: self.get(device::CL_DEVICE_GLOBAL_MEM_SIZE)?,
            can_be_lifted: is_intels && self.is_intel_gpu()?,
        })
    }

    pub fn build_options(&self) -> Result<String> {
        let mut options = "-cl-std=CL1.2 -w".to_owned();
        if self.get::<u64>(device::CL_DEVICE_SINGLE_FP_CONFIG)? & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            != 0
        {
            options += " -cl-fp32-correctly-rounded-divide-sqrt";
        }
        // A simulator such as Oclgrind claims to be a GPU as well.
        let kinds = self.get::<u64>(device::CL_DEVICE_TYPE)?;
        if kinds & (device::CL_DEVICE_TYPE_CPU | device::CL_DEVICE_TYPE_GPU) == device::CL_DEVICE_TYPE_CPU {
            options += " -DHIDES_THREAD_RANGE";
        }
        if self.limits()?.needs_wide_offsets() {
            options += " -cl-intel-greater-than-4GB-buffer-required";
        }
        Ok(options)
    }

    pub fn properties(&self, ordinal: usize) -> Result<Properties> {
        let (name, version) = (self.text(device::CL_DEVICE_NAME)?, self.text(device::CL_DRIVER_VERSION)?);
        let extensions = self.text(device::CL_DEVICE_EXTENSIONS)?;
        let has = |extension| extensions.split_whitespace().any(|offered| offered == extension);
        let mut warp_width = 1;
        if has("cl_intel_subgroups") && has("cl_intel_required_subgroup_size") {
            let sizes = call("clGetDeviceInfo", || get_device_data(self.0, SUB_GROUP_SIZES))?;
            let is_offered = |width: &usize| sizes.as_chunks().0.contains(&width.to_ne_bytes());
            warp_width = WARP_WIDTHS.into_iter().find(is_offered).unwrap_or(1);
        }
        Ok(Properties {
            compiler: format!("OpenCL {version}, {name}, {}", self.build_options()?),
            name,
            ordinal,
            attributes: vec![("sub_group_size".into(), Value::Integer(warp_width as i64))],
            dialect: Dialect::OpenCl,
            warp_width,
            block_threads: self.get(device::CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            shared_bytes: self.get::<u64>(device::CL_DEVICE_LOCAL_MEM_SIZE)? as usize,
            parameter_bytes: self.get(device::CL_DEVICE_MAX_PARAMETER_SIZE)?,
            processor_count: self.get::<u32>(device::CL_DEVICE_MAX_COMPUTE_UNITS)? as usize,
            memory_bytes: self.get::<u64>(device::CL_DEVICE_GLOBAL_MEM_SIZE)? as usize,
            has_f64: has("cl_khr_fp64"),
            // Intel's compiler for CPUs gets the bounds of a kernel wrong after some others in its module.
            compiles_singly: self.get::<u64>(device::CL_DEVICE_TYPE)? & device::CL_DEVICE_TYPE_CPU != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_of_16_gb_has_buffers_past_its_stated_limit() {
        let arc = Limits { stated_bytes: (4 << 30) - 8192, memory_bytes: 16 << 30, can_be_lifted: true };
        assert!(arc.needs_wide_offsets());
        let flags = [1 << 30, 4 << 30, 16 << 30, 17 << 30].map(|byte_size| arc.flags(byte_size));
        assert_eq!(flags, [0, UNRESTRICTED_SIZE, UNRESTRICTED_SIZE, 0]);

        let other = Limits { can_be_lifted: false, ..arc };
        assert!(!other.needs_wide_offsets() && other.flags(8 << 30) == 0);
    }
}
