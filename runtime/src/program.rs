//! A schedule as a flat list of instructions, so that a device can stop at any of them and go on later.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_compiler::kernel::BlockOffset;
use ferrule_compiler::{Action, Call, Span, Step, is_foreign};
use ferrule_pjrt::ffi::Invocation;
use ferrule_pjrt::{Code, Error, HostChannels, Result};
use ferrule_stablehlo::{Intrinsic, Location, LocationId, Module, OpKind};
use ferrule_threads::{Team, Threads, cancellable};
use rustc_hash::FxBuildHasher;

use crate::exchange::Exchange;
use crate::foreign::ForeignCall;
use crate::host::HostRoutine;
use crate::{Engine, Origin, Run, program_error};

enum Instruction {
    Segment(usize),
    Foreign(Box<ForeignCall>, Origin),
    Host {
        call: HostCall,
        origin: Origin,
        operands: Vec<Span>,
        results: Vec<Span>,
    },
    /// The position of a collective in [`ControlFlow::stops`].
    SyncPoint(usize),
    Jump(usize),
    /// Enters a loop of so many steps.
    Count(usize),
    /// Takes one of the innermost counted loop's steps, or else leaves the loop.
    CountDown {
        exit: usize,
    },
    JumpUnless {
        predicate: BlockOffset,
        target: usize,
    },
    /// The last target is for any selector out of range.
    Switch {
        selector: BlockOffset,
        targets: Vec<usize>,
    },
}

enum HostCall {
    Routine(Box<HostRoutine>),
    Send { channel: i64 },
    Recv { channel: i64 },
    Seed,
}

pub(crate) struct ControlFlow {
    instructions: Vec<Instruction>,
    pub stops: Vec<SyncPoint>,
}

/// A collective, at which a device waits for others.
pub(crate) struct SyncPoint {
    pub exchange: Exchange,
    pub origin: Origin,
    pub operand: Span,
    pub result: Span,
    /// The instruction to go on from.
    pub next: usize,
}

/// What one device's run has from its launch.
pub(crate) struct RunContext<'a> {
    /// The device's position in the launch.
    pub position: usize,
    pub invocation: Invocation<'a>,
    pub host: &'a dyn HostChannels,
    pub cancelled: &'a AtomicBool,
    pub threads: &'a Threads,
}

impl ControlFlow {
    /// Also gives the segments that the program refers to.
    pub fn new<'a, E: Engine>(
        engine: &E,
        module: &Module,
        steps: &'a [Step],
        device_count: usize,
    ) -> Result<(Self, Vec<&'a [Step]>)> {
        let takes = &|call: &Call| engine.takes(call);
        let mut flattener = Flattener {
            module,
            takes,
            takes_control_flow: E::RUNS_CONTROL_FLOW,
            device_count,
            instructions: Vec::new(),
            stops: Vec::new(),
            segments: Vec::new(),
        };
        flattener.steps(steps)?;
        Ok((Self { instructions: flattener.instructions, stops: flattener.stops }, flattener.segments))
    }

    /// The same in every process for programs whose collectives fit together.
    pub fn signature(&self) -> u64 {
        FxBuildHasher.hash_one(self.stops.iter().map(|stop| &stop.exchange).collect::<Vec<_>>())
    }

    /// The most host memory that any of its decompositions and FFTs works in.
    pub fn workspace_bytes(&self, threads: &Threads) -> usize {
        let bytes = |instruction: &Instruction| match instruction {
            Instruction::Host { call: HostCall::Routine(routine), .. } => {
                routine.workspace_bytes(Team::new(threads))
            }
            _ => 0,
        };
        self.instructions.iter().map(bytes).max().unwrap_or(0)
    }

    pub fn has_transfers(&self) -> bool {
        let is_transfer = |call: &HostCall| matches!(call, HostCall::Send { .. } | HostCall::Recv { .. });
        self.instructions
            .iter()
            .any(|instruction| matches!(instruction, Instruction::Host { call, .. } if is_transfer(call)))
    }

    /// Runs from the instruction `next` to the end, or to a stop. `steps_left` has an entry for each
    /// counted loop around it.
    pub fn run(
        &self,
        mut next: usize,
        steps_left: &mut Vec<usize>,
        run: &mut impl Run,
        run_context: &RunContext,
    ) -> Result<Option<usize>> {
        while let Some(instruction) = self.instructions.get(next) {
            next += 1;
            match instruction {
                Instruction::Segment(position) => run.segment(*position)?,
                Instruction::Foreign(call, origin) => {
                    let _span = origin.span();
                    call.run(run, run_context.invocation)?;
                }
                Instruction::Host { call, origin, operands, results } => {
                    let _span = origin.span();
                    run.on_host(operands, results, &mut |operands, results| {
                        call.run(operands, results, run_context)
                    })?;
                }
                Instruction::SyncPoint(number) => return Ok(Some(*number)),
                Instruction::Jump(_) if run_context.cancelled.load(Ordering::Relaxed) => {
                    return Err(cancelled());
                }
                Instruction::Jump(target) => next = *target,
                Instruction::Count(steps) => steps_left.push(*steps),
                Instruction::CountDown { exit } => match steps_left.pop() {
                    Some(steps @ 1..) => steps_left.push(steps - 1),
                    _ => next = *exit,
                },
                Instruction::JumpUnless { predicate, target } => {
                    if read(run, *predicate)? == [0] {
                        next = *target;
                    }
                }
                Instruction::Switch { selector, targets } => {
                    let selected = u32::from_le_bytes(read(run, *selector)?) as usize;
                    next = targets[selected.min(targets.len() - 1)];
                }
            }
        }
        Ok(None)
    }
}

/// The error of a run that nobody waits for any more.
pub fn cancelled() -> Error {
    Error::new(Code::Cancelled, "the run was cancelled")
}

fn read<const N: usize>(run: &mut impl Run, place: BlockOffset) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    run.on_host(&[Span { place, byte_size: N }], &[], &mut |operands, _| {
        bytes.copy_from_slice(operands[0]);
        Ok(())
    })?;
    Ok(bytes)
}

impl HostCall {
    fn new(call: &Call) -> ferrule_stablehlo::Result<Self> {
        let unknown =
            |what: String| ferrule_stablehlo::Error::unsupported(format!("this back end has no {what}"));
        let Call::Op { kind, operands, results } = call else { return Err(unknown("library for it".into())) };
        Ok(match kind {
            &OpKind::Send { channel } => Self::Send { channel },
            &OpKind::Recv { channel } => Self::Recv { channel },
            OpKind::Intrinsic(Intrinsic::Seed) => Self::Seed,
            _ => {
                Self::Routine(HostRoutine::new(kind, operands, results)?.map(Box::new).ok_or_else(|| {
                    match kind {
                        OpKind::CustomCall(call) => unknown(format!("custom call target {:?}", call.target)),
                        _ => unknown(kind.name().into()),
                    }
                })?)
            }
        })
    }

    /// A transfer's last operand and last result are its tokens.
    fn run(&self, operands: &[&[u8]], results: &mut [&mut [u8]], run_context: &RunContext) -> Result<()> {
        let RunContext { position, host, .. } = *run_context;
        match *self {
            Self::Routine(ref routine) => cancellable(run_context.cancelled, || {
                routine.run_shared(operands, results, Team::new(run_context.threads))
            }),
            Self::Send { channel } => {
                operands[..operands.len() - 1].iter().try_for_each(|data| host.send(position, channel, data))
            }
            Self::Recv { channel } => {
                let values = results.len() - 1;
                results[..values].iter_mut().try_for_each(|data| host.recv(position, channel, data))
            }
            Self::Seed => {
                results[0]
                    .chunks_exact_mut(8)
                    .for_each(|word| word.copy_from_slice(&RandomState::new().hash_one(0).to_le_bytes()));
                Ok(())
            }
        }
    }
}

struct Flattener<'a, 'm> {
    module: &'m Module,
    takes: &'m dyn Fn(&Call) -> bool,
    takes_control_flow: bool,
    device_count: usize,
    instructions: Vec<Instruction>,
    stops: Vec<SyncPoint>,
    segments: Vec<&'a [Step]>,
}

impl<'a> Flattener<'a, '_> {
    fn steps(&mut self, mut steps: &'a [Step]) -> Result<()> {
        loop {
            let (segment, rest) =
                steps.split_at(steps.iter().take_while(|step| self.is_on_device(step)).count());
            if !segment.is_empty() {
                self.instructions.push(Instruction::Segment(self.segments.len()));
                self.segments.push(segment);
            }
            let Some((step, rest)) = rest.split_first() else { return Ok(()) };
            self.runtime_step(step)?;
            steps = rest;
        }
    }

    fn is_on_device(&self, step: &Step) -> bool {
        match &step.action {
            Action::Kernel { .. } | Action::Native(..) | Action::Parallel { .. } => true,
            Action::Call { call, .. } => (self.takes)(call),
            control => {
                self.takes_control_flow && control.regions().flatten().all(|inner| self.is_on_device(inner))
            }
        }
    }

    /// Makes room for an instruction whose target is not known yet.
    fn reserve(&mut self) -> usize {
        self.instructions.push(Instruction::Jump(usize::MAX));
        self.instructions.len() - 1
    }

    fn runtime_step(&mut self, step: &'a Step) -> Result<()> {
        match &step.action {
            Action::Call {
                call: call @ Call::Op { kind: OpKind::Collective(collective), operands: types, .. },
                operands,
                results,
                location,
            } => {
                let exchange = Exchange::new(collective, &types[0], self.device_count).map_err(|error| {
                    program_error(error.within(describe(call, *location, &self.module.locations)))
                })?;
                self.instructions.push(Instruction::SyncPoint(self.stops.len()));
                let next = self.instructions.len();
                let origin = Origin::new(step, &self.module.locations);
                self.stops.push(SyncPoint {
                    exchange,
                    origin,
                    operand: operands[0],
                    result: results[0],
                    next,
                });
            }
            Action::Call {
                call: call @ Call::Op { kind: OpKind::CustomCall(custom), operands: from, results: to },
                operands,
                results,
                location,
            } if is_foreign(custom) => {
                let (spans, context) =
                    ([&operands[..], results].concat(), describe(call, *location, &self.module.locations));
                let call = Box::new(ForeignCall::new(custom, [from, to], spans, context)?);
                self.instructions.push(Instruction::Foreign(call, Origin::new(step, &self.module.locations)));
            }
            Action::Call { call, operands, results, location } => {
                let call = HostCall::new(call).map_err(|error| {
                    program_error(error.within(describe(call, *location, &self.module.locations)))
                })?;
                self.instructions.push(Instruction::Host {
                    call,
                    origin: Origin::new(step, &self.module.locations),
                    operands: operands.clone(),
                    results: results.clone(),
                });
            }
            // Not reading the predicate lets a device's queue run ahead.
            Action::While { body, trip_count: Some(steps), .. } => {
                self.instructions.push(Instruction::Count(*steps));
                let start = self.reserve();
                self.steps(body)?;
                self.instructions.push(Instruction::Jump(start));
                self.instructions[start] = Instruction::CountDown { exit: self.instructions.len() };
            }
            Action::While { condition, predicate, body, trip_count: None } => {
                let start = self.instructions.len();
                self.steps(condition)?;
                let exit = self.reserve();
                self.steps(body)?;
                self.instructions.push(Instruction::Jump(start));
                self.instructions[exit] =
                    Instruction::JumpUnless { predicate: *predicate, target: self.instructions.len() };
            }
            Action::Case { selector, branches } => {
                let switch = self.reserve();
                let (mut targets, mut exits) = (Vec::new(), Vec::new());
                for branch in branches {
                    targets.push(self.instructions.len());
                    self.steps(branch)?;
                    exits.push(self.reserve());
                }
                let end = self.instructions.len();
                exits.into_iter().for_each(|exit| self.instructions[exit] = Instruction::Jump(end));
                self.instructions[switch] = Instruction::Switch { selector: *selector, targets };
            }
            Action::Kernel { .. } | Action::Native(..) | Action::Parallel { .. } => {
                unreachable!("these belong to segments")
            }
        }
        Ok(())
    }
}

fn describe(call: &Call, location: Option<LocationId>, locations: &[Location]) -> String {
    match location.map(|id| &locations[id.0 as usize]).filter(|location| !location.file.is_empty()) {
        Some(location) => format!("{}:{}: {call}", location.file, location.line),
        None => call.to_string(),
    }
}

/// Whether a call is a decomposition or an FFT, which [`host_routine`] plans.
pub fn is_routine(call: &Call) -> bool {
    match call {
        Call::Op { kind: OpKind::CustomCall(call), .. } => !is_foreign(call),
        Call::Op { kind, .. } => {
            matches!(kind, OpKind::Fft { .. } | OpKind::Cholesky { .. } | OpKind::TriangularSolve(_))
        }
        Call::Product(_) | Call::Pairs(_) | Call::Argsort { .. } => false,
    }
}

/// The routine for such a call, for an engine that works in host memory. An error names the user's line.
pub fn host_routine(
    call: &Call,
    location: Option<LocationId>,
    locations: &[Location],
) -> Result<Option<HostRoutine>> {
    match is_routine(call).then(|| HostCall::new(call)).transpose() {
        Ok(Some(HostCall::Routine(routine))) => Ok(Some(*routine)),
        Ok(_) => Ok(None),
        Err(error) => Err(program_error(error.within(describe(call, location, locations)))),
    }
}
