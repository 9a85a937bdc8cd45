//! NEON: 32 registers of 4 lanes. It has no masked moves, so those go lane by lane.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use crate::bits::{read_some, write_some};
use crate::{Bits, Kernel, Plain, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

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
            Plain(transmute::<float32x4_t, [f32; 4]>(self.0)).store_masked(to, count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn abs(self) -> Self = Self(vabsq_f32(self.0));
        fn max(self, other: Self) -> Self = other.if_less(self, self, other);
        fn min(self, other: Self) -> Self = self.if_less(other, self, other);
        fn maximum(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn minimum(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn if_nan(self, then: Self, otherwise: Self) -> Self = Self(vbslq_f32(vceqq_f32(self.0, self.0), otherwise.0, then.0));
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0));
        fn less_bits(self, other: Self) -> u32 =
            vaddvq_u32(vandq_u32(vcltq_f32(self.0, other.0), vld1q_u32([1, 2, 4, 8].as_ptr())));
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn zip(self, other: Self) -> (Self, Self) = (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)));
        fn unzip(self, other: Self) -> (Self, Self) = (Self(vuzp1q_f32(self.0, other.0)), Self(vuzp2q_f32(self.0, other.0)));
    }
}

impl Neon {
    intrinsics! {
        fn bits(self) -> uint32x4_t = vreinterpretq_u32_f32(self.0);
        fn of(bits: uint32x4_t) -> Self = Self(vreinterpretq_f32_u32(bits));
    }
}

impl Bits for Neon {
    intrinsics! {
        fn and(self, other: Self) -> Self = Self::of(vandq_u32(self.bits(), other.bits()));
        fn or(self, other: Self) -> Self = Self::of(vorrq_u32(self.bits(), other.bits()));
        fn add_bits(self, other: Self) -> Self = Self::of(vaddq_u32(self.bits(), other.bits()));
        fn min_bits(self, other: Self) -> Self =
            Self(vreinterpretq_f32_s32(vminq_s32(vreinterpretq_s32_f32(self.0), vreinterpretq_s32_f32(other.0))));
        fn max_bits(self, other: Self) -> Self =
            Self(vreinterpretq_f32_s32(vmaxq_s32(vreinterpretq_s32_f32(self.0), vreinterpretq_s32_f32(other.0))));
        fn shift_left(self, count: u32) -> Self = Self::of(vshlq_u32(self.bits(), vdupq_n_s32(count as i32)));
        fn shift_right(self, count: u32) -> Self = Self::of(vshlq_u32(self.bits(), vdupq_n_s32(-(count as i32))));
        fn if_bits_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(vbslq_f32(vcltq_s32(vreinterpretq_s32_f32(self.0), vreinterpretq_s32_f32(other.0)), then.0, otherwise.0));
        fn permute(self, lanes: Self) -> Self = {
            let bytes = vreinterpretq_u8_u32(vmlaq_n_u32(vdupq_n_u32(0x0302_0100), lanes.bits(), 0x0404_0404));
            Self(vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), bytes)))
        };
        #[unsafe] fn load_u8(from: *const u8, count: usize) -> Self =
            Self::of(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(u32::from_le_bytes(read_some(from, count)).into())))));
        #[unsafe] fn load_u16(from: *const u16, count: usize) -> Self =
            Self::of(vmovl_u16(transmute::<[u16; 4], uint16x4_t>(read_some(from, count))));
        #[unsafe] fn load_f16(from: *const u16, count: usize) -> Self = {
            let narrow = transmute::<[u16; 4], uint16x4_t>(read_some(from, count));
            let wide: float32x4_t;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) narrow, options(pure, nomem, nostack));
            Self(wide)
        };
        #[unsafe] fn store_u8(self, to: *mut u8, count: usize) = {
            let halves = vmovn_u32(self.bits());
            let bytes = vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves)));
            write_some(vget_lane_u32::<0>(bytes).to_le_bytes(), to, count)
        };
        #[unsafe] fn store_u16(self, to: *mut u16, count: usize) =
            write_some(transmute::<uint16x4_t, [u16; 4]>(vmovn_u32(self.bits())), to, count);
        #[unsafe] fn store_f16(self, to: *mut u16, count: usize) = {
            let narrow: uint16x4_t;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) narrow, in(vreg) self.0, options(pure, nomem, nostack));
            write_some(transmute::<uint16x4_t, [u16; 4]>(narrow), to, count)
        };
        #[unsafe] fn store_streaming(self, to: *mut f32) = self.store(to);
    }
}
