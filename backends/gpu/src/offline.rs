//! Compiling for a typical GPU of each vendor, on a machine that need have none.

use std::convert::Infallible;

use ferrule_compiler::{Action, Schedule, Step, Target};
use ferrule_pjrt::Result;

use crate::commands::Translator;
use crate::target::GpuTarget;
use crate::{Dialect, Plan, Properties, calls, generate};

/// The compiler's choices for such a GPU.
pub fn target(dialect: Dialect) -> &'static dyn Target {
    GpuTarget::new(dialect, true, true)
}

/// The source of a schedule's kernels, with those that stand in for the vendor's products and convolutions.
pub fn source(dialect: Dialect, schedule: &Schedule) -> Result<String> {
    let (properties, library) = (&properties(dialect), &|_: &_| Ok(None::<Plan<Infallible>>));
    let mut steps = Vec::new();
    Step::walk(&schedule.steps, &mut |step| match step {
        Action::While { .. } | Action::Case { .. } => {}
        Action::Call { call, .. } if !calls::is_generated(call) => {}
        _ => steps.push(step),
    });
    let mut translator = Translator::new(properties, library, &schedule.kernels, schedule.blocks.len());
    steps.into_iter().try_for_each(|step| translator.step(step).map(drop))?;
    let define = |(number, source)| generate::definition(&format!("kernel{number}"), source, properties);
    let definitions: String = translator.into_sources().iter().enumerate().map(define).collect();
    Ok(generate::prelude(dialect) + &definitions)
}

/// Figures that are usual for each vendor's chips for data centres.
fn properties(dialect: Dialect) -> Properties {
    let (warp_width, shared_bytes, parameter_bytes, processor_count) = match dialect {
        Dialect::Cuda => (32, 48 << 10, 4096, 132),
        Dialect::Hip => (64, 64 << 10, 4096, 304),
        Dialect::OpenCl => (16, 128 << 10, 2048, 448),
    };
    Properties {
        name: String::new(),
        ordinal: 0,
        attributes: Vec::new(),
        compiler: String::new(),
        dialect,
        warp_width,
        block_threads: 1024,
        shared_bytes,
        parameter_bytes,
        processor_count,
        memory_bytes: usize::MAX,
        has_f64: true,
        compiles_singly: false,
    }
}
