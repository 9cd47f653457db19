//! The stages from a program for one device to its schedule, in order.

use std::fmt::{self, Display};

use ferrule_stablehlo::{Error, ErrorKind, FunctionId, Module, Result};
use ferrule_threads::Threads;

use crate::tile::Nest;
use crate::verify::{Violation, verify_simplified};
use crate::{Schedule, Target, fuse, lower, pairs, plan, restructure, simplify};

/// A point in the pipeline at which the program can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The program as it was read.
    Input,
    /// What [`partition`](crate::partition) gave, for a program on several devices.
    Partitioned,
    /// The [`Nest`]s, if there are any.
    Tiled,
    /// One function, with calls inlined and only the ops that can be scheduled.
    Simplified,
    /// Kernels and library calls over values, which have no memory yet.
    Lowered,
    /// The [`Schedule`].
    Scheduled,
}

impl Stage {
    /// The name of a file that holds this stage.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Input => "input.mlir",
            Self::Partitioned => "partitioned.mlir",
            Self::Tiled => "tiled.txt",
            Self::Simplified => "simplified.mlir",
            Self::Lowered => "lowered.txt",
            Self::Scheduled => "schedule.txt",
        }
    }
}

/// A program, compiled for one target.
pub struct Compiled {
    /// What the schedule was made from.
    pub simplified: Module,
    /// What its loops over tiles were made from.
    pub nests: Vec<Nest>,
    /// What to run.
    pub schedule: Schedule,
}

/// Compiles a verified module, a large one on several `threads`, and gives `show` the result of each stage. If `verify` is set, each is then checked.
pub fn compile(
    module: &Module,
    target: &dyn Target,
    threads: &Threads,
    verify: bool,
    show: &mut dyn FnMut(Stage, &dyn Display),
) -> Result<Compiled> {
    let mut finish = |stage, result: &dyn Display, check: &dyn Fn() -> Result<(), Violation>| {
        show(stage, result);
        if verify { check().map_err(|violation| fault(stage, violation)) } else { Ok(()) }
    };

    let mut function = simplify::simplify(module, target)?;
    let pairs = pairs::fuse_pairs(&mut function, target)?;
    let (independent, nests) = restructure::restructure(&mut function, target)?;
    if !nests.is_empty() {
        let text = fmt::from_fn(|out| nests.iter().try_for_each(|nest| writeln!(out, "{nest}")));
        let check = |(at, nest): (usize, &Nest)| nest.verify().map_err(|it| it.within(format!("nest {at}")));
        finish(Stage::Tiled, &text, &|| nests.iter().enumerate().try_for_each(check))?;
    }
    let partial_values = lower::PartialValues::reserve(&mut function, target);
    let simplified = Module {
        name: module.name.clone(),
        functions: vec![function],
        main: FunctionId(0),
        meshes: module.meshes.clone(),
        locations: module.locations.clone(),
    };
    finish(Stage::Simplified, &simplified, &|| verify_simplified(&simplified))?;

    let main = simplified.main();
    let fused = fuse::fuse(main, target);
    let mut lowered = lower::lower(&fused, &independent, &pairs, threads);
    lower::split_reductions(&mut lowered, partial_values, target);
    finish(Stage::Lowered, &lowered, &|| lowered.verify())?;

    let schedule = plan::plan(lowered, target, simplified.locations.clone());
    let sizes = || main.body.parameters.iter().map(|&value| main.ty(value).byte_size()).collect::<Vec<_>>();
    finish(Stage::Scheduled, &schedule, &|| schedule.verify(&sizes()))?;
    Ok(Compiled { simplified, nests, schedule })
}

fn fault(stage: Stage, violation: Violation) -> Error {
    let message = format!("a fault in Ferrule's compiler, found in {}: {violation}", stage.file_name());
    Error { kind: ErrorKind::Internal, message }
}
