//! Plain arrays of any width: the fallback, and the definition that the instruction sets are tested against.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use crate::{Kernel, Vector};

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

operator!(Add add, Sub sub, Mul mul);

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
        Self(unsafe { from.cast::<[f32; N]>().read() })
    }

    #[inline(never)]
    unsafe fn load_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for the first `count` lanes.
        Self(from_fn(|lane| if lane < count { unsafe { from.add(lane).read() } } else { 0.0 }))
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
