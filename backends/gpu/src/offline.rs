//! The stages of a compile for a typical GPU of each vendor, on a machine that need have none.

use std::sync::OnceLock;

use ferrule_compiler::{Schedule, Target};
use ferrule_pjrt::Result;

use crate::compile::Definitions;
use crate::described::Translation;
use crate::target::GpuTarget;
use crate::{Dialect, Model};

/// The compiler's choices for such a GPU.
pub fn target(dialect: Dialect) -> &'static dyn Target {
    static TARGETS: [OnceLock<GpuTarget>; 3] = [const { OnceLock::new() }; 3];
    let make = || GpuTarget::new(&Model::typical(dialect).properties(String::new()), true, true);
    TARGETS[dialect as usize].get_or_init(make)
}

/// The source of a schedule's kernels, with those that stand in for the vendor's products and convolutions.
pub fn source(dialect: Dialect, schedule: &Schedule) -> Result<String> {
    let properties = &Model::typical(dialect).properties(String::new());
    Ok(Definitions::new(properties, &Translation::new(schedule, properties, false)?.sources).listing())
}
