//! The steps of a schedule as commands for a stream.

use std::rc::Rc;
use std::sync::Arc;

use ferrule_compiler::kernel::{BlockOffset, Kernel};
use ferrule_compiler::{Action, Call, Span};
use ferrule_pjrt::{Error, Result};
use ferrule_stablehlo::{Intrinsic, OpKind};
use rustc_hash::FxHashMap;

use crate::generate::{self, ALIGNMENT, Argument, Launches};
use crate::loaded::Access;
use crate::vendor::WORKSPACE_ALIGNMENT;
use crate::vendor::convolution::ARRAY_ALIGNMENT;
use crate::{Grid, Plan, Properties, Source, Stage, calls};

/// How the vendor's libraries make a call, if they do.
type Library<'a, Routine> = dyn Fn(&Call) -> Result<Option<Plan<Routine>>> + 'a;

pub(crate) enum Command<Routine> {
    /// `function` is a position in [`Translator::into_sources`].
    Launch {
        function: usize,
        grid: Grid,
        places: Vec<BlockOffset>,
    },
    Call {
        routine: Routine,
        places: Vec<BlockOffset>,
    },
    Copy {
        from: BlockOffset,
        to: BlockOffset,
        byte_size: usize,
    },
}

impl<Routine> Command<Routine> {
    pub fn places(&self) -> Vec<BlockOffset> {
        match self {
            Self::Launch { places, .. } | Self::Call { places, .. } => places.clone(),
            Self::Copy { from, to, .. } => vec![*from, *to],
        }
    }
}

/// Translates the steps of one schedule, for one device.
pub(crate) struct Translator<'a, Routine> {
    properties: &'a Properties,
    library: &'a Library<'a, Routine>,
    kernels: &'a [Arc<Kernel>],
    private_blocks: Vec<usize>,
    /// The block after the schedule's own, which each step uses afresh.
    pub workspace_block: usize,
    /// Its start holds the counters of the loops around the step.
    counter_bytes: usize,
    workspace_used: usize,
    loop_state: Option<BlockOffset>,
    pub workspace_bytes: usize,
    /// The distinct kernels, and the position of each.
    sources: FxHashMap<Source, usize>,
    /// For each of them, the parameters that are read only in all of its launches.
    read_only: Vec<Vec<usize>>,
    /// By the kernel's position in the schedule, and the misalignments of its buffers.
    generated: FxHashMap<(usize, Vec<usize>), Rc<Launches>>,
    commands: Vec<Command<Routine>>,
}

fn misalignments(places: &[BlockOffset]) -> Vec<usize> {
    places.iter().map(|place| place.byte_offset % ALIGNMENT).collect()
}

fn overlap(a: Span, b: Span) -> bool {
    let reaches =
        |a: Span, b: Span| b.place.byte_offset <= a.place.byte_offset.saturating_add(a.byte_size.max(1) - 1);
    a.place.block == b.place.block && reaches(a, b) && reaches(b, a)
}

impl<'a, Routine> Translator<'a, Routine> {
    pub fn new(
        properties: &'a Properties,
        library: &'a Library<'a, Routine>,
        kernels: &'a [Arc<Kernel>],
        accesses: &[Access],
    ) -> Self {
        let (sources, read_only, generated, commands) = Default::default();
        Self {
            properties,
            library,
            kernels,
            private_blocks: (0..accesses.len()).filter(|&block| accesses[block] == Access::Private).collect(),
            workspace_block: accesses.len(),
            counter_bytes: 0,
            workspace_used: 0,
            loop_state: None,
            workspace_bytes: 0,
            sources,
            read_only,
            generated,
            commands,
        }
    }

    pub fn step(&mut self, step: &Action) -> Result<Vec<Command<Routine>>> {
        let properties = self.properties;
        self.workspace_used = self.counter_bytes;
        match step {
            Action::Kernel { kernel: position, places, .. } => {
                let (kernel, key) = (&self.kernels[*position], (*position, misalignments(places)));
                let launches = match self.generated.get(&key) {
                    Some(launches) => launches.clone(),
                    None => Rc::new(generate::kernel(kernel, &key.1, properties)?),
                };
                self.kernel(kernel, &launches, places);
                self.generated.insert(key, launches);
            }
            Action::Native(..) | Action::Parallel { .. } => {
                let mut native = generate::native(step, self.kernels, &self.private_blocks, properties)?;
                let scratch = (native.scratch_bytes > 0).then(|| self.scratch(native.scratch_bytes));
                self.loop_state = scratch.filter(|_| native.is_sliced).map(|state| state.span.place);
                native.arguments.extend(scratch);
                self.launch(&native.source, &native.arguments);
            }
            Action::Call { call, operands, results, .. } => self.call(call, operands, results)?,
            Action::While { .. } | Action::Case { .. } => {
                unreachable!("these are not single steps")
            }
        }
        Ok(std::mem::take(&mut self.commands))
    }

    /// Where the last step's kernel keeps its place, if it is a loop that runs in slices.
    pub fn take_loop_state(&mut self) -> Option<BlockOffset> {
        self.loop_state.take()
    }

    /// A word of the workspace that steps leave alone until [`leave_loop`](Self::leave_loop).
    pub fn enter_loop(&mut self) -> BlockOffset {
        self.workspace_used = self.counter_bytes;
        self.counter_bytes += WORKSPACE_ALIGNMENT;
        self.scratch(size_of::<u64>()).span.place
    }

    pub fn leave_loop(&mut self) {
        self.counter_bytes -= WORKSPACE_ALIGNMENT;
    }

    /// The distinct kernels of all steps so far.
    pub fn into_sources(self) -> Vec<Source> {
        let mut sources: Vec<_> = self.sources.into_iter().collect();
        sources.sort_unstable_by_key(|&(_, position)| position);
        sources
            .into_iter()
            .zip(self.read_only)
            .map(|((source, _), read_only)| Source { read_only, ..source })
            .collect()
    }

    fn scratch(&mut self, byte_size: usize) -> Argument {
        let place = BlockOffset { block: self.workspace_block, byte_offset: self.workspace_used };
        self.workspace_used += byte_size.next_multiple_of(WORKSPACE_ALIGNMENT);
        self.workspace_bytes = self.workspace_bytes.max(self.workspace_used);
        Argument { span: Span { place, byte_size }, is_written: true }
    }

    fn kernel(&mut self, kernel: &Kernel, launches: &Launches, places: &[BlockOffset]) {
        let mut arguments = Argument::of_kernel(kernel, places);
        arguments.extend(launches.scratch_bytes.iter().map(|&byte_size| self.scratch(byte_size)));
        for (source, buffers) in &launches.sources {
            self.launch(source, &Vec::from_iter(buffers.iter().map(|&at| arguments[at])));
        }
    }

    fn call(&mut self, call: &Call, operands: &[Span], results: &[Span]) -> Result<()> {
        let properties = self.properties;
        let vendors = (self.library)(call)?;
        let needs_alignment =
            vendors.is_some() && matches!(call, Call::Op { kind: OpKind::Convolution(_), .. });
        let needs_alignment = needs_alignment
            || matches!(call, Call::Pairs(_) | Call::Op { kind: OpKind::Intrinsic(Intrinsic::SumRows), .. });
        let Plan { workspace_bytes, stages } = (vendors.or_else(|| calls::plan(call, properties)))
            .ok_or_else(|| Error::internal(format!("the driver took {call}, and has no plan for it")))?;
        let spans =
            operands.iter().map(|&span| (span, false)).chain(results.iter().map(|&span| (span, true)));
        let mut blocks: Vec<_> = spans.map(|(span, is_written)| Argument { span, is_written }).collect();
        let mut returns = Vec::new();
        for block in blocks
            .iter_mut()
            .filter(|block| needs_alignment && block.span.place.byte_offset % ARRAY_ALIGNMENT != 0)
        {
            let Span { place, byte_size } = block.span;
            block.span = self.scratch(byte_size).span;
            match block.is_written {
                true => returns.push(Command::Copy { from: block.span.place, to: place, byte_size }),
                false => self.commands.push(Command::Copy { from: place, to: block.span.place, byte_size }),
            }
        }
        blocks.push(self.scratch(workspace_bytes));
        for (stage, places) in stages {
            let resolve = |&BlockOffset { block, byte_offset }: &BlockOffset| {
                let mut argument = blocks[block];
                argument.span.place.byte_offset += byte_offset;
                argument.span.byte_size -= byte_offset;
                argument
            };
            let arguments: Vec<_> = places.iter().map(resolve).collect();
            let places: Vec<_> = arguments.iter().map(|argument| argument.span.place).collect();
            match stage {
                Stage::Routine(routine) => self.commands.push(Command::Call { routine, places }),
                Stage::Source(source) => self.launch(&source, &arguments),
                Stage::Kernel(kernel) => self.kernel(
                    &kernel,
                    &generate::kernel(&kernel, &misalignments(&places), properties)?,
                    &places,
                ),
            }
        }
        self.commands.extend(returns);
        Ok(())
    }

    fn launch(&mut self, source: &Source, arguments: &[Argument]) {
        let most = generate::most_arguments(self.properties);
        if arguments.len() > most {
            return self.launch_packed(source, arguments, most - 1);
        }
        let function = self.sources.get(source).copied().unwrap_or_else(|| {
            self.sources.insert(source.clone(), self.sources.len());
            self.read_only.push((0..arguments.len()).collect());
            self.sources.len() - 1
        });
        let written: Vec<_> = arguments.iter().filter(|argument| argument.is_written).collect();
        self.read_only[function]
            .retain(|&at| !written.iter().any(|other| overlap(other.span, arguments[at].span)));
        let places = arguments.iter().map(|argument| argument.span.place).collect();
        self.commands.push(Command::Launch { function, grid: source.grid, places });
    }

    /// With more arguments than a launch may have, those from `first` on are copied to the workspace and back,
    /// and found there by their distance from one parameter.
    fn launch_packed(&mut self, source: &Source, arguments: &[Argument], first: usize) {
        let (mut packed, mut returns) = (Vec::new(), Vec::new());
        for &Argument { span: Span { place, byte_size }, is_written } in &arguments[first..] {
            let mut moved = place;
            if place.block != self.workspace_block {
                moved = self.scratch(byte_size + ALIGNMENT).span.place;
                moved.byte_offset += place.byte_offset % ALIGNMENT;
                self.commands.push(Command::Copy { from: place, to: moved, byte_size });
                returns.extend(is_written.then_some(Command::Copy { from: moved, to: place, byte_size }));
            }
            packed.push(moved);
        }
        let declare = |(at, place): (usize, &BlockOffset)| {
            let distance = place.byte_offset as i64 - packed[0].byte_offset as i64;
            format!("  GLOBAL char* p{} = p{first} + ({distance}l);\n", first + at)
        };
        let body = packed.iter().enumerate().skip(1).map(declare).chain([source.body.clone()]).collect();
        let mut passed = arguments[..=first].to_vec();
        // It stands for all of them. Any others in the workspace are written too, and so not restricted.
        let span = Span { place: packed[0], byte_size: usize::MAX };
        passed[first] = Argument { span, is_written: true };
        self.launch(&Source { body, parameter_count: first + 1, ..source.clone() }, &passed);
        self.commands.extend(returns);
    }
}
