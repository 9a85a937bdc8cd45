//! NEON: 32 registers of 4 lanes. It has no masked moves, so those go lane by lane.

use std::arch::aarch64::*;

use crate::{Kernel, Plain, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32);

impl Vector for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    type Mask = usize;

    unsafe fn enter<K: Kernel>(args: &K::Args) -> K::Output {
        // SAFETY: the caller vouches for the arguments.
        unsafe { K::run::<Self>(args) }
    }

    intrinsics! {
        #[unsafe] fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        #[unsafe] fn first(count: usize) -> usize = count;
        #[unsafe] fn load(from: *const f32) -> Self = Self(vld1q_f32(from));
        #[unsafe] fn load_masked(from: *const f32, count: usize) -> Self =
            Self::load(Plain::<4>::load_masked(from, count).0.as_ptr());
        #[unsafe] fn store(self, to: *mut f32) = vst1q_f32(to, self.0);
        #[unsafe] fn store_masked(self, to: *mut f32, count: usize) =
            Plain(std::mem::transmute::<float32x4_t, [f32; 4]>(self.0)).store_masked(to, count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn abs(self) -> Self = Self(vabsq_f32(self.0));
        fn max(self, other: Self) -> Self = other.if_less(self, self, other);
        fn min(self, other: Self) -> Self = self.if_less(other, self, other);
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0));
        fn less_bits(self, other: Self) -> u32 =
            vaddvq_u32(vandq_u32(vcltq_f32(self.0, other.0), vld1q_u32([1, 2, 4, 8].as_ptr())));
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn zip(self, other: Self) -> (Self, Self) = (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)));
        fn unzip(self, other: Self) -> (Self, Self) = (Self(vuzp1q_f32(self.0, other.0)), Self(vuzp2q_f32(self.0, other.0)));
    }
}
