//! The floating-point control register: rounding, and the treatment of denormal numbers.

/// A thread's floating-point control bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FloatMode(u32);

/// Runs `work` with denormal operands and results taken as zero, if `enabled`, then restores the thread's mode.
///
/// Tasks that `work` starts inherit the mode. On processors other than x86-64 and AArch64 nothing changes.
#[inline]
pub fn with_denormals_flushed<R>(enabled: bool, work: impl FnOnce() -> R) -> R {
    if enabled { FloatMode(register::read() | register::FLUSH).scope(work) } else { work() }
}

impl FloatMode {
    #[inline]
    pub(super) fn current() -> Self {
        Self(register::read())
    }

    /// Runs `work` in this mode, and restores the thread's own even if it panics.
    #[inline]
    pub(super) fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(FloatMode);

        impl Drop for Restore {
            fn drop(&mut self) {
                register::write(self.0.0);
            }
        }

        // The compiler takes arithmetic to be free of the mode, and would move it across the switch if it could see it.
        #[inline(never)]
        fn opaque<R>(work: impl FnOnce() -> R) -> R {
            std::hint::black_box(std::hint::black_box(work)())
        }

        let before = Self::current();
        let _restore = (before != self).then(|| {
            register::write(self.0);
            Restore(before)
        });
        opaque(work)
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: u32 = 1 << 15 | 1 << 6;
    /// These record past exceptions, and control nothing.
    const STATUS: u32 = 0x3f;

    #[inline]
    fn whole() -> u32 {
        let mut bits = 0u32;
        // SAFETY: every x86-64 has the register, and `bits` is four writable bytes.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn read() -> u32 {
        whole() & !STATUS
    }

    pub fn write(control: u32) {
        let bits = control | whole() & STATUS;
        // SAFETY: the bits came from the register, with at most the flush bits added, so none is reserved.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR's flush-to-zero bit, which covers operands too.
    pub const FLUSH: u32 = 1 << 24;

    #[inline]
    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: user code may read the register on every AArch64.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits as u32
    }

    pub fn write(control: u32) {
        // SAFETY: the bits came from the register, with at most the flush bit added, so none is reserved.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(control), options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const FLUSH: u32 = 0;

    pub fn read() -> u32 {
        0
    }

    pub fn write(_control: u32) {}
}
