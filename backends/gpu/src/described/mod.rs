//! Compiling for a GPU that is only named, with no device and no driver.
//!
//! The kernels are those of a device whose libraries accept every product and convolution. Loading plans the
//! libraries' calls, and compiles whatever further kernels those plans need.

mod models;
mod translation;

use ferrule_compiler::Schedule;
use ferrule_pjrt::{Chip, DeviceInfo, Precompiled, Program, Result, Value};
use ferrule_runtime::{Generated, Threads, settings};

pub use self::models::Model;
pub(crate) use self::translation::Translation;
use crate::Properties;
use crate::cache::Cache;
use crate::compile::{self, Compile, Definitions};
use crate::target::GpuTarget;

/// A model of GPU, and the vendor's compiler for it.
pub struct Described {
    properties: Properties,
    compiler: Option<Box<Compile<'static>>>,
    uses_libraries: bool,
    cache: Cache,
    threads: Threads,
}

impl Described {
    /// `description` is what [`Properties::compiler`] would be on such a device with this compiler.
    pub fn new(
        model: Model,
        description: String,
        compile: impl Fn(&str) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let compiler = Some(Box::new(compile) as _);
        Ok(Self { properties: model.properties(description), compiler, ..Self::without_compiler(model)? })
    }

    /// For a vendor whose compiler is part of the driver. Kernels are written and counted, and loading compiles them.
    pub fn without_compiler(model: Model) -> Result<Self> {
        Ok(Self {
            properties: model.properties("no compiler".into()),
            compiler: None,
            uses_libraries: uses_libraries()?,
            cache: Cache::from_settings()?,
            threads: Threads::new(settings::thread_count()?),
        })
    }

    fn generate(&self, schedule: &Schedule) -> Result<Generated> {
        let Translation { sources, workspace_bytes, launches, moved_bytes, cached_bytes } =
            Translation::new(schedule, &self.properties, self.uses_libraries)?;
        let definitions = Definitions::new(&self.properties, &sources);
        let binaries = match &self.compiler {
            Some(compiler) => compile::binaries(&definitions, compiler, &self.cache)?.encode(),
            None => Vec::new(),
        };
        Ok(Generated {
            listing: definitions.listing(),
            extension: compile::extension(self.properties.dialect),
            workspace_bytes,
            binaries,
            counts: vec![
                ("launches".into(), launches),
                ("bytes moved".into(), moved_bytes),
                ("bytes read again from cache".into(), cached_bytes),
            ],
        })
    }
}

impl Chip for Described {
    fn device(&self) -> DeviceInfo {
        device_info(&self.properties)
    }

    fn platform_version(&self) -> String {
        platform_version(&self.properties)
    }

    fn compile(&self, program: Program<'_>) -> Result<Precompiled> {
        let target = &GpuTarget::new(&self.properties, self.uses_libraries, self.properties.has_f64);
        ferrule_runtime::precompile(program, target, &self.threads, |schedule| self.generate(schedule))
    }
}

// A real device answers with these three too, so that the two agree.

pub(crate) fn uses_libraries() -> Result<bool> {
    Ok(settings::switch("FERRULE_GPU_LIBRARIES")?.unwrap_or(true))
}

pub(crate) fn platform_version(properties: &Properties) -> String {
    format!("{} ({})", ferrule_runtime::version(), properties.compiler)
}

pub(crate) fn device_info(properties: &Properties) -> DeviceInfo {
    let mut attributes = properties.attributes.clone();
    attributes.push(("core_count".into(), Value::Integer(properties.processor_count as i64)));
    DeviceInfo { kind: properties.name.clone(), process_index: 0, attributes }
}
