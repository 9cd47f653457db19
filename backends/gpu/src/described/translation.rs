//! The kernels and launches that a device would make of a schedule.

use ferrule_compiler::{Action, Call, Schedule, Span, Step};
use ferrule_pjrt::Result;
use ferrule_stablehlo::OpKind;

use crate::commands::{Command, Translator};
use crate::generate::traffic;
use crate::loaded::Access;
use crate::vendor::{WORKSPACE_ALIGNMENT, convolution, product};
use crate::{Dialect, Plan, Properties, Source, Stage, calls};

/// A loop counts for each of its steps if their number is known, and else for one. Every branch counts.
#[derive(Default)]
pub(crate) struct Translation {
    pub sources: Vec<Source>,
    /// What a library wants for itself is known only on a device.
    pub workspace_bytes: usize,
    /// Kernels, copies and calls.
    pub launches: f64,
    pub moved_bytes: f64,
    pub cached_bytes: f64,
}

/// The plan of a product or a convolution, if the vendor's library is there and accepts it.
fn outline(call: &Call, dialect: Dialect) -> Option<Plan<()>> {
    match call {
        Call::Product(sizes) => product::outline(sizes, dialect),
        Call::Op { kind: OpKind::Convolution(_), .. } => convolution::outline(call, dialect),
        _ => None,
    }
}

/// Lists each action that runs, with how often it does.
fn flatten<'a>(steps: &'a [Step], times: f64, actions: &mut Vec<(&'a Action, f64)>) {
    for Step { action, .. } in steps {
        match action {
            Action::While { body, trip_count: Some(count), .. } => {
                flatten(body, times * *count as f64, actions)
            }
            Action::While { .. } | Action::Case { .. } => {
                action.regions().for_each(|inner| flatten(inner, times, actions))
            }
            _ => actions.push((action, times)),
        }
    }
}

impl Translation {
    pub fn new(schedule: &Schedule, properties: &Properties, uses_libraries: bool) -> Result<Self> {
        let outline = |call: &Call| outline(call, properties.dialect).filter(|_| uses_libraries);
        let library = |call: &Call| Ok(outline(call));
        let mut translator =
            Translator::new(properties, &library, &schedule.kernels, &Access::of_blocks(schedule));
        let (mut steps, mut launched, mut whole) = (Vec::new(), Vec::new(), Self::default());
        flatten(&schedule.steps, 1.0, &mut steps);
        for (step, times) in steps {
            let mut planned_bytes = 0;
            let moved_bytes = match step {
                Action::While { .. } | Action::Case { .. } => continue,
                Action::Kernel { kernel, .. } => traffic::of_kernel(&schedule.kernels[*kernel]),
                // Such a kernel reports all that it moves. Its workspace has no partial results.
                Action::Native(..) | Action::Parallel { .. } => {
                    planned_bytes = usize::MAX;
                    0.0
                }
                Action::Call { call, operands, results, .. } => {
                    let arrays =
                        operands.iter().chain(results).map(|&Span { byte_size, .. }| byte_size as f64).sum();
                    let Some(plan) = outline(call).or_else(|| calls::plan(call, properties)) else {
                        whole.launches += times;
                        whole.moved_bytes += times * arrays;
                        continue;
                    };
                    planned_bytes = plan.workspace_bytes.next_multiple_of(WORKSPACE_ALIGNMENT);
                    plan_traffic(&plan, arrays)
                }
            };
            for command in translator.step(step)? {
                whole.launches += times;
                if let Command::Launch { function, .. } = command {
                    launched.push((function, times));
                }
            }
            let workspace_bytes = std::mem::take(&mut translator.workspace_bytes);
            whole.workspace_bytes = whole.workspace_bytes.max(workspace_bytes);
            // The rest of the workspace holds partial results, which one launch writes and the next reads.
            whole.moved_bytes +=
                times * (moved_bytes + 2.0 * workspace_bytes.saturating_sub(planned_bytes) as f64);
        }
        whole.sources = translator.into_sources();
        for (function, times) in launched {
            let traffic = whole.sources[function].traffic;
            whole.moved_bytes += times * traffic.moved_bytes as f64;
            whole.cached_bytes += times * traffic.cached_bytes as f64;
        }
        Ok(whole)
    }
}

/// The kernels of a plan count as any others. Its routines together count for the call's own arrays.
fn plan_traffic(plan: &Plan<()>, array_bytes: f64) -> f64 {
    let (mut kernel_bytes, mut routine_bytes) = (0.0, 0.0);
    for (stage, _) in &plan.stages {
        match stage {
            Stage::Kernel(kernel) => kernel_bytes += traffic::of_kernel(kernel),
            Stage::Routine(()) | Stage::Source(_) => routine_bytes = array_bytes,
        }
    }
    kernel_bytes + routine_bytes
}
