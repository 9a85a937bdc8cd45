//! AVX2 with FMA and F16C: 16 registers of 8 lanes.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::bits::{read_some, write_some};
use crate::{Bits, Kernel, MAX_LANES, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

impl Avx2 {
    pub(crate) fn detected() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
    }

    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
        fn of(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
        fn swap_middle_quarters(self) -> Self =
            Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(self.0))));
        fn zip_fours(vectors: [Self; MAX_LANES]) -> [Self; MAX_LANES] = {
            let mut next = vectors;
            for (first, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                next[to] = Self(_mm256_unpacklo_ps(vectors[first].0, vectors[first + 2].0));
                next[to + 1] = Self(_mm256_unpackhi_ps(vectors[first].0, vectors[first + 2].0));
            }
            next
        };
    }
}

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    /// The lanes as a vector for loads, and their count for stores.
    type Mask = (__m256i, usize);

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<K: Kernel>(args: &K::Args) -> K::Output {
        // SAFETY: the caller vouches for the instruction set and the arguments.
        unsafe { K::run::<Self>(args) }
    }

    /// In pieces of 8, 4, 2 and 1 lanes, because the masked instruction takes a dozen cycles on Zen 3 and earlier. As
    /// assembly, its branches add nothing to the time that kernels take to compile.
    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn store_masked(self, to: *mut f32, (_, count): Self::Mask) {
        // SAFETY: the caller vouches for `count` lanes, and the pieces add up to that.
        unsafe {
            std::arch::asm!(
                "test {count:l}, 8", "jz 2f",
                "vmovups [{to}], {value}", "jmp 5f",
                "2: test {count:l}, 4", "jz 3f",
                "vmovups [{to}], {value:x}", "vextractf128 {value:x}, {value}, 1", "add {to}, 16",
                "3: test {count:l}, 2", "jz 4f",
                "vmovlps [{to}], {value:x}", "vmovhlps {value:x}, {value:x}, {value:x}", "add {to}, 8",
                "4: test {count:l}, 1", "jz 5f",
                "vmovss [{to}], {value:x}",
                "5:",
                value = inout(ymm_reg) self.0 => _,
                to = inout(reg) to => _,
                count = in(reg) count,
                options(nostack),
            );
        }
    }

    intrinsics! {
        #[unsafe] fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        #[unsafe] fn first(count: usize) -> Self::Mask = {
            let count = count.min(8);
            (_mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)), count)
        };
        #[unsafe] fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        #[unsafe] fn load_masked(from: *const f32, mask: Self::Mask) -> Self = Self(_mm256_maskload_ps(from, mask.0));
        #[unsafe] fn store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn abs(self) -> Self = Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn if_nan(self, then: Self, otherwise: Self) -> Self =
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0)));
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)));
        fn less_bits(self, other: Self) -> u32 = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) as u32;
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn zip(self, other: Self) -> (Self, Self) = {
            let (low, high) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        };
        fn unzip(self, other: Self) -> (Self, Self) = (
            Self(_mm256_shuffle_ps::<0b10_00_10_00>(self.0, other.0)).swap_middle_quarters(),
            Self(_mm256_shuffle_ps::<0b11_01_11_01>(self.0, other.0)).swap_middle_quarters(),
        );
        // Moves between a register's halves are slow, so they are made once, after two rounds within the halves.
        fn transpose(vectors: [Self; MAX_LANES]) -> [Self; MAX_LANES] = {
            let mut result = Self::zip_fours(Self::zip_fours(vectors));
            for row in 0..4 {
                let (low, high) = (result[row].0, result[row + 4].0);
                result[row] = Self(_mm256_permute2f128_ps::<0x20>(low, high));
                result[row + 4] = Self(_mm256_permute2f128_ps::<0x31>(low, high));
            }
            result
        };
    }
}

impl Bits for Avx2 {
    intrinsics! {
        fn and(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(_mm256_or_ps(self.0, other.0));
        fn add_bits(self, other: Self) -> Self = Self::of(_mm256_add_epi32(self.bits(), other.bits()));
        fn min_bits(self, other: Self) -> Self = Self::of(_mm256_min_epi32(self.bits(), other.bits()));
        fn max_bits(self, other: Self) -> Self = Self::of(_mm256_max_epi32(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self = Self::of(_mm256_sllv_epi32(self.bits(), _mm256_set1_epi32(count as i32)));
        fn shift_right(self, count: u32) -> Self = Self::of(_mm256_srlv_epi32(self.bits(), _mm256_set1_epi32(count as i32)));
        fn if_bits_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            Self(_mm256_blendv_ps(otherwise.0, then.0, Self::of(_mm256_cmpgt_epi32(other.bits(), self.bits())).0));
        fn permute(self, lanes: Self) -> Self = Self(_mm256_permutevar8x32_ps(self.0, lanes.bits()));
        #[unsafe] fn load_u8(from: *const u8, count: usize) -> Self =
            Self::of(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_ne_bytes(read_some(from, count)))));
        #[unsafe] fn load_u16(from: *const u16, count: usize) -> Self =
            Self::of(_mm256_cvtepu16_epi32(transmute::<[u16; 8], __m128i>(read_some(from, count))));
        #[unsafe] fn load_f16(from: *const u16, count: usize) -> Self =
            Self(_mm256_cvtph_ps(transmute::<[u16; 8], __m128i>(read_some(from, count))));
        #[unsafe] fn store_u8(self, to: *mut u8, count: usize) = {
            let bytes = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400));
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256::<1>(bytes));
            write_some(_mm_cvtsi128_si64(joined).to_ne_bytes(), to, count)
        };
        #[unsafe] fn store_u16(self, to: *mut u16, count: usize) = {
            let halves = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi64x(0x0d0c_0908_0504_0100));
            let joined = _mm256_castsi256_si128(Self::of(halves).swap_middle_quarters().bits());
            write_some(transmute::<__m128i, [u16; 8]>(joined), to, count)
        };
        #[unsafe] fn store_f16(self, to: *mut u16, count: usize) =
            write_some(transmute::<__m128i, [u16; 8]>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)), to, count);
        #[unsafe] fn store_streaming(self, to: *mut f32) = _mm256_stream_ps(to, self.0);
    }
}
