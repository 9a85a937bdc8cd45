//! A thin layer over vector instructions, so that each kernel is written once.
//!
//! A [`Kernel`] is generic over a [`Vector`]. [`Vector::enter`] compiles it for one instruction set, and [`Isa`] picks
//! the set at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bits;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;

use std::ops::{Add, Div, Mul, Sub};

pub use bits::{Bits, finish_streaming};
pub use isa::{Isa, Supported, WithVector};
pub use plain::Plain;

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// Code to compile once for each instruction set.
pub trait Kernel {
    /// What it works on.
    type Args;
    /// What it returns.
    type Output;

    /// The body. Mark it `#[inline(always)]`, with everything that it calls, or it loses the instruction set.
    ///
    /// # Safety
    /// The processor has `V`'s instructions, and the kernel's own conditions on `args` hold.
    unsafe fn run<V: Vector>(args: &Self::Args) -> Self::Output;
}

/// A register of `f32` lanes.
///
/// # Safety of the methods
/// Making a vector or a mask is unsafe, and needs a processor with this type's instructions; holding one proves that,
/// so arithmetic is safe. Loads and stores also need the lanes that they touch to be valid, but no alignment.
#[allow(clippy::missing_safety_doc)]
pub trait Vector:
    Bits + Div<Output = Self> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + 'static
{
    /// Lanes in a vector; a power of two.
    const LANES: usize;
    /// Vector registers in the instruction set.
    const REGISTERS: usize;
    /// Selects the first few lanes.
    type Mask: Copy;

    /// Runs a kernel with this type's instructions enabled.
    unsafe fn enter<K: Kernel>(args: &K::Args) -> K::Output;

    /// The same value in every lane.
    unsafe fn splat(value: f32) -> Self;
    /// The first `count` lanes, at most all of them.
    unsafe fn first(count: usize) -> Self::Mask;
    /// Reads every lane.
    unsafe fn load(from: *const f32) -> Self;
    /// Reads the masked lanes alone; the others are zero.
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self;
    /// Writes every lane.
    unsafe fn store(self, to: *mut f32);
    /// Writes the masked lanes alone.
    unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask);

    /// Writes the first `count` lanes, at least one, to every other element. Those between are not touched.
    #[inline(always)]
    unsafe fn store_spaced(self, to: *mut f32, count: usize) {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the array holds any vector, and the caller vouches for the elements.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for (lane, &value) in lanes.iter().enumerate().take(count.min(Self::LANES)) {
                to.add(2 * lane).write(value);
            }
        }
    }

    /// `self * factor + addend`, fused where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `addend` plus the two products of each lane's pair of `bf16`, with denormal numbers as zero. It also needs
    /// [`Supported::multiplies_pairs`].
    #[inline(always)]
    unsafe fn mul_add_pairs(self, _factor: Self, _addend: Self) -> Self {
        unreachable!("only AVX-512 multiplies pairs")
    }
    /// The magnitude.
    fn abs(self) -> Self;
    /// The larger; `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    /// The smaller; `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// The larger; NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        self.if_nan(self, self.max(other))
    }
    /// The smaller; NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        self.if_nan(self, self.min(other))
    }
    /// The square root.
    fn sqrt(self) -> Self;
    /// Another vector, with `value` in every lane.
    #[inline(always)]
    fn filled(self, value: f32) -> Self {
        // SAFETY: holding a vector proves the instruction set.
        unsafe { Self::splat(value) }
    }
    /// `then` where `self` is NaN, else `otherwise`.
    fn if_nan(self, then: Self, otherwise: Self) -> Self;
    /// `then` where `self < other`, else `otherwise`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// Bit `n` is set if lane `n` of `self` is less than that of `other`.
    fn less_bits(self, other: Self) -> u32;
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The lanes of both in turn: the first halves, then the second halves.
    fn zip(self, other: Self) -> (Self, Self);
    /// The even lanes of both, then the odd lanes. Undoes [`zip`](Self::zip).
    fn unzip(self, other: Self) -> (Self, Self);

    /// Interleaves the first `ways` vectors lane by lane. `ways` is a power of two, and a constant once inlined.
    #[inline(always)]
    fn zip_all(vectors: [Self; MAX_LANES], ways: usize) -> [Self; MAX_LANES] {
        #[inline(always)]
        fn round<V: Vector>(vectors: [V; MAX_LANES], ways: usize, needed: bool) -> [V; MAX_LANES] {
            let mut next = vectors;
            for pair in 0..if needed { ways / 2 } else { 0 } {
                (next[2 * pair], next[2 * pair + 1]) = vectors[pair].zip(vectors[pair + ways / 2]);
            }
            next
        }
        round(round(round(round(vectors, ways, ways > 1), ways, ways > 2), ways, ways > 4), ways, ways > 8)
    }

    /// Transposes the first [`LANES`](Self::LANES) vectors.
    #[inline(always)]
    fn transpose(vectors: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
        Self::zip_all(vectors, Self::LANES)
    }
}

/// Asks for a cache line ahead of its use. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], but only as far as the second cache.
#[inline(always)]
pub fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Defines methods from one expression of intrinsics each.
macro_rules! intrinsics {
    ($($(#[$safety:ident])? fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($safety)? fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: a safe method holds a vector, which proves the instruction set; an unsafe one has the caller's
            // word for that and for its pointers.
            unsafe { $body }
        }
    )*};
}

/// Implements `+`, `-` and `*` on a wrapped register.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            crate::intrinsics! { fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0)); }
        }
    )*};
}

pub(crate) use intrinsics;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use operators;
