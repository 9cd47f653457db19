//! The floating-point mode that kernels run in.

use std::marker::PhantomData;

/// While it lives, this thread reads subnormal floats as zero and flushes subnormal results to zero, as
/// XLA:CPU's threads do. On processors other than x86-64 and AArch64 it does nothing.
#[must_use = "the mode is restored when the guard is dropped"]
pub struct FlushSubnormals {
    previous: u64,
    /// The mode belongs to a thread, so the guard must stay on it.
    not_send: PhantomData<*const ()>,
}

impl FlushSubnormals {
    /// Sets the mode.
    #[allow(clippy::new_without_default)] // A default value should not change the thread's state.
    pub fn new() -> Self {
        let previous = control::read();
        if previous & control::FLUSH != control::FLUSH {
            control::write(previous | control::FLUSH);
        }
        Self { previous, not_send: PhantomData }
    }
}

impl Drop for FlushSubnormals {
    fn drop(&mut self) {
        if self.previous & control::FLUSH != control::FLUSH {
            control::write(self.previous);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: u64 = 1 << 15 | 1 << 6;

    pub fn read() -> u64 {
        let mut word = 0u32;
        // SAFETY: it writes four bytes, to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut word, options(nostack, preserves_flags)) };
        word.into()
    }

    pub fn write(word: u64) {
        // SAFETY: `word` came from `read`, and differs only in how subnormals are treated.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(word as u32), options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    /// FPCR's flush-to-zero bit.
    pub const FLUSH: u64 = 1 << 24;

    pub fn read() -> u64 {
        let word;
        // SAFETY: reading FPCR has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: u64) {
        // SAFETY: `word` came from `read`, and differs only in how subnormals are treated.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub const FLUSH: u64 = 0;

    pub fn read() -> u64 {
        0
    }

    pub fn write(_: u64) {}
}
