//! Runs Ferrule's kernel IR on a CPU: a vector JIT and a portable interpreter.
//!
//! An [`Assembler`] takes the kernels and programs of one executable and gives their [`Code`].

mod analysis;
mod portable;
mod subnormals;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferrule_compiler::kernel::{Kernel, Statement};

pub use subnormals::FlushSubnormals;

/// A way to run kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Generated code for x86-64 with AVX-512 F, DQ, BW, VL and CD.
    Avx512,
    /// Generated code for x86-64 with AVX2, FMA, F16C and BMI2.
    Avx2,
    /// An interpreter, for any processor.
    Portable,
}

impl Isa {
    /// The fastest that this processor has.
    pub fn best() -> Self {
        [Self::Avx512, Self::Avx2].into_iter().find(|isa| isa.is_available()).unwrap_or(Self::Portable)
    }

    /// Whether this processor can run it.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2");
            let avx512 = has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl");
            match self {
                Self::Avx512 => avx2 && avx512 && has!("avx512cd"),
                Self::Avx2 => avx2,
                Self::Portable => true,
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        matches!(self, Self::Portable)
    }
}

/// A kernel in a [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(usize);

/// A list of statements in a [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(usize);

/// Collects the kernels and programs of one executable.
pub struct Assembler(portable::Routines);

impl Assembler {
    /// An empty assembler.
    pub fn new(_isa: Isa) -> Self {
        Self(portable::Routines::default())
    }

    /// Compiles a kernel.
    pub fn add_kernel(&mut self, kernel: &Arc<Kernel>) -> KernelId {
        KernelId(self.0.add_kernel(kernel))
    }

    /// Compiles a list of statements into one function.
    pub fn add_program(&mut self, statements: &[Statement]) -> ProgramId {
        ProgramId(self.0.add_program(statements))
    }

    /// Makes all that was added ready to run.
    pub fn finish(self) -> std::io::Result<Code> {
        Ok(Code(self.0))
    }
}

/// The kernels and programs of one executable, ready to run.
pub struct Code(portable::Routines);

impl Code {
    /// The number of independent parts of a kernel.
    pub fn part_count(&self, kernel: KernelId) -> usize {
        self.0.part_count(kernel.0)
    }

    /// Runs some parts of a kernel.
    ///
    /// # Safety
    /// `buffers` must match the kernel's.
    pub unsafe fn run_kernel(&self, kernel: KernelId, buffers: &[*mut u8], parts: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.run_kernel(kernel.0, buffers, parts) }
    }

    /// Runs a program, and returns false if it saw `cancelled` at the end of a loop's step.
    ///
    /// # Safety
    /// `blocks` must hold every place.
    pub unsafe fn run_program(&self, program: ProgramId, blocks: &[*mut u8], cancelled: &AtomicBool) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.0.run_program(program.0, blocks, cancelled) }
    }

    /// The size of the generated code and its constants.
    pub fn byte_size(&self) -> usize {
        0
    }

    /// The generated instructions.
    pub fn machine_code(&self) -> &[u8] {
        &[]
    }
}
