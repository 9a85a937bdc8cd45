//! Plain arrays of any width: the fallback, and the definition that the instruction sets are tested against.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};

use half::f16;

use crate::bits::{read_some, write_some};
use crate::{Bits, Kernel, Vector, intrinsics};

/// `N` lanes in an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plain<const N: usize>(pub [f32; N]);

macro_rules! operator {
    ($($operator:ident $method:ident),*) => {$(
        impl<const N: usize> $operator for Plain<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..N {
                    self.0[lane] = self.0[lane].$method(other.0[lane]);
                }
                self
            }
        }
    )*};
}

operator!(Add add, Sub sub, Mul mul, Div div);

impl<const N: usize> Vector for Plain<N> {
    const LANES: usize = N;
    const REGISTERS: usize = 16;
    type Mask = usize;

    unsafe fn enter<K: Kernel>(args: &K::Args) -> K::Output {
        // SAFETY: the caller vouches for the arguments.
        unsafe { K::run::<Self>(args) }
    }

    #[inline]
    unsafe fn splat(value: f32) -> Self {
        Self([value; N])
    }

    #[inline]
    unsafe fn first(count: usize) -> usize {
        count
    }

    #[inline]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for every lane.
        Self(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(never)]
    unsafe fn load_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for the first `count` lanes.
        Self(from_fn(|lane| if lane < count { unsafe { from.add(lane).read_unaligned() } } else { 0.0 }))
    }

    #[inline]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for every lane.
        unsafe { to.cast::<[f32; N]>().write(self.0) }
    }

    #[inline(never)]
    unsafe fn store_masked(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the first `count` lanes.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count.min(N)) }
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline]
    fn abs(self) -> Self {
        Self(self.0.map(f32::abs))
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        other.if_less(self, self, other)
    }

    #[inline]
    fn min(self, other: Self) -> Self {
        self.if_less(other, self, other)
    }

    #[inline]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }

    #[inline]
    fn if_nan(self, then: Self, otherwise: Self) -> Self {
        Self(from_fn(|lane| if self.0[lane].is_nan() { then.0[lane] } else { otherwise.0[lane] }))
    }

    #[inline]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(from_fn(|lane| if self.0[lane] < other.0[lane] { then.0[lane] } else { otherwise.0[lane] }))
    }

    #[inline]
    fn less_bits(self, other: Self) -> u32 {
        (0..N).map(|lane| u32::from(self.0[lane] < other.0[lane]) << lane).sum()
    }

    #[inline]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline]
    fn zip(self, other: Self) -> (Self, Self) {
        let half = |start: usize| Self(from_fn(|lane| [self, other][lane % 2].0[start + lane / 2]));
        (half(0), half(N / 2))
    }

    #[inline]
    fn unzip(self, other: Self) -> (Self, Self) {
        let parity = |odd: usize| Self(from_fn(|lane| [self, other][2 * lane / N].0[(2 * lane + odd) % N]));
        (parity(0), parity(1))
    }
}

impl<const N: usize> Plain<N> {
    #[inline(always)]
    fn on_bits(self, other: Self, operation: impl Fn(u32, u32) -> u32) -> Self {
        Self(from_fn(|lane| f32::from_bits(operation(self.0[lane].to_bits(), other.0[lane].to_bits()))))
    }
}

impl<const N: usize> Bits for Plain<N> {
    intrinsics! {
        fn and(self, other: Self) -> Self = self.on_bits(other, |a, b| a & b);
        fn or(self, other: Self) -> Self = self.on_bits(other, |a, b| a | b);
        fn add_bits(self, other: Self) -> Self = self.on_bits(other, u32::wrapping_add);
        fn min_bits(self, other: Self) -> Self = self.on_bits(other, |a, b| (a as i32).min(b as i32) as u32);
        fn max_bits(self, other: Self) -> Self = self.on_bits(other, |a, b| (a as i32).max(b as i32) as u32);
        fn shift_left(self, count: u32) -> Self = self.on_bits(self, |bits, _| bits << count);
        fn shift_right(self, count: u32) -> Self = self.on_bits(self, |bits, _| bits >> count);
        fn if_bits_less(self, other: Self, then: Self, otherwise: Self) -> Self = Self(from_fn(|lane| {
            if (self.0[lane].to_bits() as i32) < other.0[lane].to_bits() as i32 { then.0[lane] } else { otherwise.0[lane] }
        }));
        fn permute(self, lanes: Self) -> Self = Self(lanes.0.map(|lane| self.0[lane.to_bits() as usize % N]));
        #[unsafe] fn load_u8(from: *const u8, count: usize) -> Self =
            Self(read_some(from, count).map(|bits| f32::from_bits(bits.into())));
        #[unsafe] fn load_u16(from: *const u16, count: usize) -> Self =
            Self(read_some(from, count).map(|bits| f32::from_bits(bits.into())));
        #[unsafe] fn load_f16(from: *const u16, count: usize) -> Self =
            Self(read_some(from, count).map(|bits| f16::from_bits(bits).to_f32_const()));
        #[unsafe] fn store_u8(self, to: *mut u8, count: usize) = write_some(self.0.map(|x| x.to_bits() as u8), to, count);
        #[unsafe] fn store_u16(self, to: *mut u16, count: usize) = write_some(self.0.map(|x| x.to_bits() as u16), to, count);
        #[unsafe] fn store_f16(self, to: *mut u16, count: usize) =
            write_some(self.0.map(|x| f16::from_f32_const(x).to_bits()), to, count);
        #[unsafe] fn store_streaming(self, to: *mut f32) = self.store(to);
    }
}
