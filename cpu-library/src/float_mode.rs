//! A thread's floating-point control register, which says whether subnormal numbers are flushed.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

#[derive(Clone, Copy)]
pub(crate) struct FloatMode(u64);

impl FloatMode {
    pub fn current() -> Self {
        let mut bits = 0u64;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: stores four bytes into `bits`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: reads a register that user code may read.
        unsafe {
            asm!("mrs {}, fpcr", inout(reg) bits, options(nostack, preserves_flags));
        }
        Self(bits)
    }

    /// Makes this the mode of the calling thread.
    pub fn install(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the value came from the same register of another thread, whose work this one takes over.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the value came from the same register of another thread, whose work this one takes over.
        unsafe {
            asm!("msr fpcr, {}", in(reg) self.0, options(nostack, preserves_flags));
        }
    }
}
