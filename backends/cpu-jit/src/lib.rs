//! Runs Ferrule's kernel IR on a CPU: a vector JIT and a portable interpreter.
//!
//! An [`Assembler`] takes the kernels and programs of one executable and gives their [`Code`].

mod jit;
mod portable;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferrule_compiler::kernel::{Kernel, Statement};
pub use ferrule_isa::Isa;
use ferrule_memory::OutOfMemory;
use ferrule_threads::{Threads, with_cancellation};

/// A kernel in a [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(usize);

/// Two kernels that give the same bits as a scan of few long rows, and have many more parts: as many as each other.
#[derive(Clone, Copy, Debug)]
pub struct ScanPasses {
    /// Writes only the scratch memory.
    pub totals: KernelId,
    /// A call for some parts needs each part before them to have been run by either kernel.
    pub results: KernelId,
    /// Both take this much memory, aligned to 64, as one more buffer.
    pub scratch_bytes: usize,
}

/// A list of statements in a [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(usize);

/// Evaluates the same expression for either engine.
macro_rules! either {
    ($engine:expr, $name:ident => $expression:expr) => {
        match $engine {
            Engine::Native($name) => $expression,
            Engine::Portable($name) => $expression,
        }
    };
}

enum Engine {
    Native(jit::Functions),
    Portable(portable::Routines),
}

/// Collects the kernels and programs of one executable.
pub struct Assembler {
    isa: Isa,
    kernels: Vec<Arc<Kernel>>,
    programs: Vec<Vec<Statement>>,
}

impl Assembler {
    /// An empty assembler. If the processor lacks `isa`, it prepares code for the interpreter.
    pub fn new(isa: Isa) -> Self {
        Self {
            isa: if isa.is_available() { isa } else { Isa::Portable },
            kernels: Vec::new(),
            programs: Vec::new(),
        }
    }

    /// Adds a kernel.
    pub fn add_kernel(&mut self, kernel: &Arc<Kernel>) -> KernelId {
        self.kernels.push(kernel.clone());
        KernelId(self.kernels.len() - 1)
    }

    /// Adds a list of statements, to become one function.
    pub fn add_program(&mut self, statements: Vec<Statement>) -> ProgramId {
        self.programs.push(statements);
        ProgramId(self.programs.len() - 1)
    }

    /// Compiles all that was added. It fails if the system refuses executable memory.
    pub fn finish(self, threads: &Threads) -> std::io::Result<Code> {
        let Self { isa, kernels, programs } = self;
        Ok(Code(match isa {
            Isa::Portable => Engine::Portable(portable::Routines::new(&kernels, &programs)),
            _ => Engine::Native(jit::Functions::new(isa == Isa::Avx512, &kernels, &programs, threads)?),
        }))
    }
}

/// The instructions for some kernels and a program, for a disassembler. The processor need not have `isa`, nor be
/// an x86 at all.
pub fn machine_code(isa: Isa, kernels: &[Arc<Kernel>], program: &[Statement]) -> std::io::Result<Vec<u8>> {
    let programs = Vec::from_iter((!program.is_empty()).then(|| program.to_vec()));
    Ok(Assembler { isa, kernels: kernels.to_vec(), programs }
        .finish(&Threads::new(1))?
        .machine_code()
        .to_vec())
}

/// The kernels and programs of one executable, ready to run. Dropping it unmaps their code.
pub struct Code(Engine);

impl Code {
    /// The number of parts of a kernel that threads may share: from 1 to 1,024, of about equal cost.
    ///
    /// The results do not depend on how the parts are grouped or ordered. Neighbouring parts are best run
    /// together, in one call.
    pub fn part_count(&self, kernel: KernelId) -> usize {
        either!(&self.0, engine => engine.part_count(kernel.0))
    }

    /// Whether a kernel's parts take less time each, the more of them a call has.
    pub fn wants_long_runs(&self, kernel: KernelId) -> bool {
        either!(&self.0, engine => engine.wants_long_runs(kernel.0))
    }

    /// Another way to run a scan, for when it has fewer parts than there are threads.
    pub fn scan_passes(&self, kernel: KernelId) -> Option<ScanPasses> {
        let ([totals, results], scratch_bytes) = either!(&self.0, engine => engine.scan_passes(kernel.0))?;
        Some(ScanPasses { totals: KernelId(totals), results: KernelId(results), scratch_bytes })
    }

    /// Runs some of a kernel's parts, and returns false if it stopped because the thread's work
    /// [is cancelled](ferrule_threads::is_cancelled). It fails if there is no room for a frame that is too large for the
    /// stack.
    ///
    /// # Safety
    /// `kernel` must pass [`Kernel::verify`] and come from the assembler that made this code, and `parts` must end by
    /// [`Code::part_count`]. Each of `buffers` must point to what the kernel's buffer at that position
    /// describes, and only the kernel's other parts may write to them meanwhile.
    #[inline]
    pub unsafe fn run_kernel(
        &self,
        kernel: KernelId,
        buffers: &[*mut u8],
        parts: Range<usize>,
    ) -> Result<bool, OutOfMemory> {
        // SAFETY: the caller's promise.
        with_cancellation(|flag| unsafe {
            either!(&self.0, engine => engine.run_kernel(kernel.0, buffers, parts, flag))
        })
    }

    /// Runs a program, and returns false if it stopped because it saw `cancelled` after a loop's step.
    ///
    /// # Safety
    /// `program` must come from the assembler that made this code, and its kernels pass [`Kernel::verify`].
    /// Each place in it must lie in its block,
    /// and hold what the statement expects there; nothing else may write to the blocks meanwhile.
    #[inline]
    pub unsafe fn run_program(
        &self,
        program: ProgramId,
        blocks: &[*mut u8],
        cancelled: &AtomicBool,
    ) -> Result<bool, OutOfMemory> {
        // SAFETY: the caller's promise.
        unsafe { either!(&self.0, engine => engine.run_program(program.0, blocks, cancelled)) }
    }

    /// The size of the generated instructions and their constants.
    pub fn byte_size(&self) -> usize {
        either!(&self.0, engine => engine.bytes().len())
    }

    /// The generated instructions, for a disassembler. The interpreter has none.
    pub fn machine_code(&self) -> &[u8] {
        either!(&self.0, engine => engine.machine_code())
    }
}
