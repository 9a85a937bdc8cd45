//! Choosing an instruction set at run time.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use crate::{Kernel, Plain, Vector};

/// An instruction set, whether or not this processor has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isa {
    /// x86-64 with AVX-512 F, DQ, BW and VL.
    Avx512,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// AArch64.
    Neon,
    /// Arrays of four, for any processor.
    Plain,
}

/// An instruction set that this processor has. Only detection makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Supported(Isa);

/// A computation that is generic over the vector type.
pub trait WithVector {
    /// What it returns.
    type Output;
    /// Called with a type whose instructions the processor has.
    fn call<V: Vector>(self) -> Self::Output;
}

impl Isa {
    /// Every instruction set, widest first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Plain];

    /// The name in job files and in `TILEWRIGHT_ISA`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Plain => "plain",
        }
    }

    /// Lanes of `f32` in a vector.
    #[inline]
    pub const fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Plain => 4,
        }
    }

    /// Vector registers.
    #[inline]
    pub const fn registers(self) -> usize {
        match self {
            Self::Avx512 | Self::Neon => 32,
            Self::Avx2 | Self::Plain => 16,
        }
    }

    /// Proof that this processor has the instruction set, if it does.
    pub fn supported(self) -> Option<Supported> {
        let detected = match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => crate::avx512::Avx512::detected(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::avx2::Avx2::detected(),
            Self::Neon => cfg!(target_arch = "aarch64"),
            other => other == Self::Plain,
        };
        detected.then_some(Supported(self))
    }
}

impl Supported {
    /// Every instruction set that this processor has, widest first.
    pub fn all() -> impl Iterator<Item = Self> {
        Isa::ALL.into_iter().filter_map(Isa::supported)
    }

    /// The widest instruction set that this processor has.
    pub fn best() -> Self {
        Self::all().next().unwrap_or(Self(Isa::Plain))
    }

    /// Which instruction set this is.
    #[inline]
    pub fn isa(self) -> Isa {
        self.0
    }

    /// Whether the processor has [`Vector::mul_add_pairs`] in this instruction set.
    #[inline]
    pub fn multiplies_pairs(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Isa::Avx512 {
            return is_x86_feature_detected!("avx512bf16");
        }
        false
    }

    /// Calls `work` with this instruction set's vector type.
    #[inline]
    pub fn with<W: WithVector>(self, work: W) -> W::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => work.call::<crate::avx512::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => work.call::<crate::avx2::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => work.call::<crate::neon::Neon>(),
            _ => work.call::<Plain<4>>(),
        }
    }

    /// A kernel compiled for this instruction set. A call needs only the kernel's own conditions on its arguments.
    #[inline]
    pub fn function<K: Kernel>(self) -> unsafe fn(&K::Args) -> K::Output {
        struct Find<K>(PhantomData<K>);

        impl<K: Kernel> WithVector for Find<K> {
            type Output = unsafe fn(&K::Args) -> K::Output;

            fn call<V: Vector>(self) -> Self::Output {
                V::enter::<K>
            }
        }

        self.with(Find::<K>(PhantomData))
    }

    /// Runs a kernel with this instruction set.
    ///
    /// # Safety
    /// The kernel's own conditions on `args` hold.
    #[inline]
    pub unsafe fn run<K: Kernel>(self, args: &K::Args) -> K::Output {
        struct Run<'a, K: Kernel>(&'a K::Args);

        impl<K: Kernel> WithVector for Run<'_, K> {
            type Output = K::Output;

            #[inline]
            fn call<V: Vector>(self) -> K::Output {
                // SAFETY: `with` passes only detected types, and `run`'s caller vouches for the arguments.
                unsafe { V::enter::<K>(self.0) }
            }
        }

        self.with(Run::<K>(args))
    }
}
