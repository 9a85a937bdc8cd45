//! AVX-512: 32 registers of 16 lanes.

use std::arch::x86_64::*;

use crate::{Bits, Kernel, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

impl Avx512 {
    pub(crate) fn detected() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
    }

    intrinsics! {
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
        fn of(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
        fn pick(self, other: Self, lanes: [i32; 16]) -> Self =
            Self(_mm512_permutex2var_ps(self.0, _mm512_loadu_si512(lanes.as_ptr().cast()), other.0));
    }
}

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Mask = __mmask16;

    #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
    unsafe fn enter<K: Kernel>(args: &K::Args) -> K::Output {
        // SAFETY: the caller vouches for the instruction set and the arguments.
        unsafe { K::run::<Self>(args) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn mul_add_pairs(self, factor: Self, mut addend: Self) -> Self {
        // SAFETY: the caller vouches for the instruction. It is spelled out because `enter` cannot enable it for all.
        unsafe {
            std::arch::asm!(
                "vdpbf16ps {0}, {1}, {2}",
                inout(zmm_reg) addend.0,
                in(zmm_reg) self.0,
                in(zmm_reg) factor.0,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        addend
    }

    intrinsics! {
        #[unsafe] fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        #[unsafe] fn first(count: usize) -> __mmask16 = ((1u32 << count.min(16)) - 1) as __mmask16;
        #[unsafe] fn load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        #[unsafe] fn load_masked(from: *const f32, mask: __mmask16) -> Self = Self(_mm512_maskz_loadu_ps(mask, from));
        #[unsafe] fn store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        #[unsafe] fn store_masked(self, to: *mut f32, mask: __mmask16) = _mm512_mask_storeu_ps(to, mask, self.0);
        #[unsafe] fn store_spaced(self, to: *mut f32, count: usize) = {
            let ((low, high), mask) = (self.zip(self), 0x5555_5555u32 >> (32 - 2 * count.min(16)));
            low.store_masked(to, mask as __mmask16);
            high.store_masked(to.wrapping_add(16), (mask >> 16) as __mmask16);
        };
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn abs(self) -> Self = Self(_mm512_abs_ps(self.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn if_nan(self, then: Self, otherwise: Self) -> Self =
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_ORD_Q>(self.0, self.0), then.0, otherwise.0));
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0));
        fn less_bits(self, other: Self) -> u32 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0).into();
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        fn zip(self, other: Self) -> (Self, Self) = (
            self.pick(other, [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]),
            self.pick(other, [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31]),
        );
        fn unzip(self, other: Self) -> (Self, Self) = (
            self.pick(other, [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]),
            self.pick(other, [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31]),
        );
    }
}

impl Bits for Avx512 {
    intrinsics! {
        fn and(self, other: Self) -> Self = Self::of(_mm512_and_si512(self.bits(), other.bits()));
        fn or(self, other: Self) -> Self = Self::of(_mm512_or_si512(self.bits(), other.bits()));
        fn add_bits(self, other: Self) -> Self = Self::of(_mm512_add_epi32(self.bits(), other.bits()));
        fn min_bits(self, other: Self) -> Self = Self::of(_mm512_min_epi32(self.bits(), other.bits()));
        fn max_bits(self, other: Self) -> Self = Self::of(_mm512_max_epi32(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self = Self::of(_mm512_sllv_epi32(self.bits(), _mm512_set1_epi32(count as i32)));
        fn shift_right(self, count: u32) -> Self = Self::of(_mm512_srlv_epi32(self.bits(), _mm512_set1_epi32(count as i32)));
        fn if_bits_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(_mm512_mask_blend_ps(_mm512_cmplt_epi32_mask(self.bits(), other.bits()), otherwise.0, then.0));
        fn permute(self, lanes: Self) -> Self = Self(_mm512_permutexvar_ps(lanes.bits(), self.0));
        #[unsafe] fn load_u8(from: *const u8, count: usize) -> Self =
            Self::of(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(Self::first(count), from.cast())));
        #[unsafe] fn load_u16(from: *const u16, count: usize) -> Self =
            Self::of(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(Self::first(count), from.cast())));
        #[unsafe] fn load_f16(from: *const u16, count: usize) -> Self =
            Self(_mm512_cvtph_ps(_mm256_maskz_loadu_epi16(Self::first(count), from.cast())));
        #[unsafe] fn store_u8(self, to: *mut u8, count: usize) =
            _mm_mask_storeu_epi8(to.cast(), Self::first(count), _mm512_cvtepi32_epi8(self.bits()));
        #[unsafe] fn store_u16(self, to: *mut u16, count: usize) =
            _mm256_mask_storeu_epi16(to.cast(), Self::first(count), _mm512_cvtepi32_epi16(self.bits()));
        #[unsafe] fn store_f16(self, to: *mut u16, count: usize) =
            _mm256_mask_storeu_epi16(to.cast(), Self::first(count), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        #[unsafe] fn store_streaming(self, to: *mut f32) = _mm512_stream_ps(to, self.0);
    }
}
