//! A compiled program, and the memory of its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ferrule_compiler::{Block, Schedule, Step};
use ferrule_pjrt::{Description, Error, HostArray, Launch, MemoryKind, Outcome, Place, Result};
use ferrule_stablehlo::{Literal, Module};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use crate::describe::describe;
use crate::dump::Dump;
use crate::program::{Program, Surroundings};
use crate::{Engine, Run, program_error};

/// A run shorter than this gains nothing from another thread.
const SHORT_RUN: Duration = Duration::from_micros(500);
/// Until a run has been timed, one that does less than this, in operations and bytes, counts as short.
const SHORT_WORK: f64 = 4e6;

/// A program that is ready to run on an [`Engine`].
pub struct Executable<E: Engine> {
    simplified: Module,
    program: Program,
    code: E::Code,
    blocks: Vec<Block>,
    /// The memory that each block lives in.
    memories: Vec<MemoryKind>,
    results: Vec<usize>,
    /// The block of constants, on each device that has needed it.
    constants: Vec<OnceCell<Arc<E::Buffer>>>,
    is_short: AtomicBool,
}

impl<E: Engine> Executable<E> {
    /// Does the work of [`Backend::compile`](ferrule_pjrt::Backend::compile).
    pub fn compile(engine: &E, source: ferrule_pjrt::Program<'_>) -> Result<(Self, Description)> {
        let start = Instant::now();
        if source.options.devices.len() > 1 {
            return Err(Error::unimplemented("a program for more than one device"));
        }
        let module = ferrule_stablehlo::read(source.code).map_err(program_error)?;
        let mut dump = Dump::new(&module.name, start)?;
        dump.text("input.mlir", &module)?;
        let simplified = ferrule_compiler::simplify(&module, engine.target()).map_err(program_error)?;
        dump.text("simplified.mlir", &simplified)?;
        let schedule = ferrule_compiler::schedule(&simplified, engine.target());
        dump.text("schedule.txt", &schedule)?;
        let (program, segments) = Program::new(engine, &simplified, &schedule.steps)?;
        let code = engine.load(&schedule, &segments)?;
        let (listing, extension) = engine.listing(&code);
        dump.stage(&format!("code.{extension}"), || listing)?;

        let description = describe(&simplified, &schedule, listing.len())?;
        let mut has_loop = false;
        Step::walk(&schedule.steps, &mut |step| {
            has_loop |= matches!(step, Step::While { .. } | Step::Native(_))
        });
        let is_short = !has_loop && description.cost.flops + description.cost.bytes_accessed < SHORT_WORK;
        let Schedule { blocks, results, .. } = schedule;
        let mut memories = vec![MemoryKind::Device; blocks.len()];
        results.iter().zip(&description.results).for_each(|(&block, port)| memories[block] = port.memory);
        let constants = engine.devices().iter().map(|_| OnceCell::new()).collect();
        let executable = Self {
            simplified,
            program,
            code,
            blocks,
            memories,
            results,
            constants,
            is_short: is_short.into(),
        };
        log::info!("compiled {} in {:.3} ms", description.name, start.elapsed().as_secs_f64() * 1e3);
        Ok((executable, description))
    }

    /// The answer to [`Backend::optimized_program`](ferrule_pjrt::Backend::optimized_program).
    pub fn optimized_program(&self) -> String {
        self.simplified.to_string()
    }

    /// The answer to [`Backend::is_short`](ferrule_pjrt::Backend::is_short).
    pub fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    /// Does the work of [`Backend::execute`](ferrule_pjrt::Backend::execute).
    pub fn execute(&self, engine: &E, launch: Launch<'_, E::Buffer>) -> Result<Outcome<E::Buffer>> {
        let start = Instant::now();
        let Launch { devices, mut arguments, cancelled, host } = launch;
        let device = devices[0].id;
        let blocks = self.blocks(engine, device, arguments.swap_remove(0))?;
        let borrowed: SmallVec<[&E::Buffer; 8]> = blocks.iter().map(|block| &**block).collect();
        let mut run = engine.begin(&self.code, device, &borrowed, cancelled)?;
        self.program.run(&mut run, &Surroundings { position: 0, host, cancelled })?;
        let done = run.finish()?;
        self.is_short.store(start.elapsed() < SHORT_RUN, Ordering::Relaxed);
        Ok(Outcome { results: vec![self.results.iter().map(|&block| blocks[block].clone()).collect()], done })
    }

    /// The memory of one run. The arguments are its first blocks.
    fn blocks(
        &self,
        engine: &E,
        device: usize,
        mut blocks: Vec<Arc<E::Buffer>>,
    ) -> Result<Vec<Arc<E::Buffer>>> {
        blocks.reserve(self.blocks.len() - blocks.len());
        for (block, &memory) in self.blocks.iter().zip(&self.memories) {
            let place = Place { device, memory };
            match *block {
                Block::Parameter(_) => {}
                Block::Donated(position) => {
                    let argument = &mut blocks[position];
                    if !Arc::get_mut(argument).is_some_and(|buffer| engine.is_writable(buffer)) {
                        let main = self.simplified.main();
                        *argument = Arc::new(engine.copy(
                            argument,
                            main.ty(main.body.parameters[position]).byte_size(),
                            place,
                        )?);
                    }
                }
                Block::Constants { byte_size, ref values } => {
                    let upload = || {
                        engine
                            .upload(place, &HostArray::from(&constant_bytes(byte_size, values)?[..]))
                            .map(Arc::new)
                    };
                    blocks.push(self.constants[device].get_or_try_init(upload)?.clone());
                }
                Block::Fresh(byte_size) => blocks.push(Arc::new(engine.allocate(place, byte_size)?)),
            }
        }
        Ok(blocks)
    }
}

fn constant_bytes(byte_size: usize, values: &[(usize, Literal)]) -> Result<Vec<u8>> {
    let mut bytes = bytemuck::try_zeroed_vec(byte_size).map_err(|()| {
        Error::resource_exhausted(format!("out of host memory for {byte_size} bytes of constants"))
    })?;
    for (offset, literal) in values.iter().filter(|(_, literal)| literal.ty().byte_size() > 0) {
        let stored = literal.stored_bytes();
        bytes[*offset..][..literal.ty().byte_size()]
            .chunks_exact_mut(stored.len())
            .for_each(|part| part.copy_from_slice(stored));
    }
    Ok(bytes)
}
