//! The real FFT as a fast algorithm's three transforms.
//!
//! FFT libraries put one signal's samples side by side in a vector. Here each lane is a signal of its own, which needs
//! no shuffles and leaves the positions where the product kernels want them.
//!
//! A spectrum of `N` reals holds frequency `k`'s real part at `k` and its imaginary part at `N - k`. The product
//! `(a + ib)(c + id)` takes three positions: `(a + b)c`, `a(d - c)` and `b(c + d)`. All positions are then real, so
//! these transforms nest with each other and with Toom-Cook's.

use std::f64::consts::TAU;

use tilewright_vector::{Vector, WithVector};

use super::line::{Access, LineFn, Linear, Lines};
use super::{Algorithm, Stage};

/// The three real products are larger than the complex one that they make.
pub(super) const ERROR_GAIN: f64 = 2.0;

pub(super) const fn positions(size: usize) -> usize {
    size / 2 * 3 - 1
}

const LONGEST: usize = 64;

/// `cos(2πk / LONGEST)` over a quarter turn.
const COSINES: [f32; LONGEST / 4 + 1] = {
    let mut table = [0.0; LONGEST / 4 + 1];
    let mut k = 0;
    while k < LONGEST / 4 {
        let angle = TAU * k as f64 / LONGEST as f64;
        let (mut sum, mut term, mut order) = (0.0, 1.0, 0.0);
        while order < 30.0 {
            (sum, term, order) = (sum + term, -term * angle * angle / ((order + 1.0) * (order + 2.0)), order + 2.0);
        }
        table[k] = sum as f32;
        k += 1;
    }
    table
};

/// `(cos, sin, -sin)` of `2πk / size`, below a quarter turn.
#[inline(always)]
fn twiddle<V: Vector>(_proof: V, k: usize, size: usize) -> (V, V, V) {
    let index = k * (LONGEST / size);
    let sine = COSINES[LONGEST / 4 - index];
    // SAFETY: holding a vector proves the instruction set.
    unsafe { (V::splat(COSINES[index]), V::splat(sine), V::splat(-sine)) }
}

/// An FFT of this array's length.
trait Fft<V>: Sized {
    /// Samples to their spectrum.
    fn forward(self, zero: V) -> Self;
    /// The transpose of `forward`: the inverse, but for a scale on each frequency.
    fn backward(self, zero: V) -> Self;
}

impl<V: Vector> Fft<V> for [V; 2] {
    #[inline(always)]
    fn forward(self, _: V) -> Self {
        [self[0] + self[1], self[0] - self[1]]
    }

    #[inline(always)]
    fn backward(self, zero: V) -> Self {
        self.forward(zero)
    }
}

macro_rules! radix_two {
    ($($size:literal)*) => {$(
        impl<V: Vector> Fft<V> for [V; $size] {
            #[inline(always)]
            fn forward(mut self, zero: V) -> Self {
                const HALF: usize = $size / 2;
                let (mut even, mut odd) = ([zero; HALF], [zero; HALF]);
                for index in 0..HALF {
                    (even[index], odd[index]) = (self[2 * index], self[2 * index + 1]);
                }
                let (even, odd) = (even.forward(zero), odd.forward(zero));
                (self[0], self[HALF]) = (even[0] + odd[0], even[0] - odd[0]);
                (self[HALF / 2], self[$size - HALF / 2]) = (even[HALF / 2], zero - odd[HALF / 2]);
                for k in (1..HALF).take(HALF / 2 - 1) {
                    let (cos, sin, minus_sin) = twiddle(zero, k, $size);
                    let re = odd[HALF - k].mul_add(sin, odd[k] * cos);
                    let im = odd[k].mul_add(minus_sin, odd[HALF - k] * cos);
                    (self[k], self[$size - k]) = (even[k] + re, even[HALF - k] + im);
                    (self[HALF - k], self[HALF + k]) = (even[k] - re, im - even[HALF - k]);
                }
                self
            }

            #[inline(always)]
            fn backward(mut self, zero: V) -> Self {
                const HALF: usize = $size / 2;
                let (mut even, mut odd) = ([zero; HALF], [zero; HALF]);
                (even[0], odd[0]) = (self[0] + self[HALF], self[0] - self[HALF]);
                (even[HALF / 2], odd[HALF / 2]) = (self[HALF / 2], zero - self[$size - HALF / 2]);
                for k in (1..HALF).take(HALF / 2 - 1) {
                    let (cos, sin, minus_sin) = twiddle(zero, k, $size);
                    let (re, im) = (self[k] - self[HALF - k], self[$size - k] + self[HALF + k]);
                    (even[k], even[HALF - k]) = (self[k] + self[HALF - k], self[$size - k] - self[HALF + k]);
                    (odd[k], odd[HALF - k]) = (im.mul_add(minus_sin, re * cos), re.mul_add(sin, im * cos));
                }
                let (even, odd) = (even.backward(zero), odd.backward(zero));
                for index in 0..HALF {
                    (self[2 * index], self[2 * index + 1]) = (even[index], odd[index]);
                }
                self
            }
        }
    )*};
}

radix_two!(4 8 16 32 64);

/// Elements to positions. The weights take the conjugate, which makes the product a correlation, and the scale.
struct Spread<const SIZE: usize, const WEIGHTS: bool>;
/// Positions to outputs.
struct Gather<const SIZE: usize>;

macro_rules! transforms {
    ($($size:literal)*) => {
        $(
            impl<const WEIGHTS: bool> Linear for Spread<$size, WEIGHTS> {
                const ELEMENTS: usize = $size;
                const SHORT: bool = false;

                #[inline(always)]
                unsafe fn apply<V: Vector, const EDGE: bool>(line: &mut Access<V, EDGE>) {
                    let mut samples = [line.zero; $size];
                    let (once, twice) = (line.splat(1.0 / $size as f32), line.splat(2.0 / $size as f32));
                    // SAFETY: this reads `SIZE` elements and writes `positions(SIZE)` positions.
                    unsafe {
                        for index in 0..$size {
                            samples[index] = line.element(index);
                        }
                        line.watch(&samples);
                        let spectrum = samples.forward(line.zero);
                        for real in [spectrum[0], spectrum[$size / 2]] {
                            line.push_position(if WEIGHTS { real * once } else { real });
                        }
                        for k in 1..$size / 2 {
                            let (re, im) = (spectrum[k], spectrum[$size - k]);
                            let (c, minus_d) = (re * twice, im * twice);
                            let three = if WEIGHTS { [c, line.zero - (c + minus_d), c - minus_d] } else { [re + im, re, im] };
                            for value in three {
                                line.push_position(value);
                            }
                        }
                    }
                }
            }

            impl Linear for Gather<$size> {
                const ELEMENTS: usize = $size;
                const SHORT: bool = false;

                #[inline(always)]
                unsafe fn apply<V: Vector, const EDGE: bool>(line: &mut Access<V, EDGE>) {
                    let mut spectrum = [line.zero; $size];
                    // SAFETY: this reads `positions(SIZE)` positions and writes `SIZE` elements.
                    unsafe {
                        (spectrum[0], spectrum[$size / 2]) = (line.next_position(), line.next_position());
                        for k in 1..$size / 2 {
                            let (first, second, third) = (line.next_position(), line.next_position(), line.next_position());
                            (spectrum[k], spectrum[$size - k]) = (first - third, first + second);
                        }
                        line.set_elements(&spectrum.backward(line.zero));
                    }
                }
            }
        )*

        impl WithVector for Select {
            type Output = LineFn;

            fn call<V: Vector>(self) -> LineFn {
                match (self.0.fourier_size(), self.1) {
                    $(
                        ($size, Stage::Input) => V::enter::<Lines<Spread<$size, false>>>,
                        ($size, Stage::Weights) => V::enter::<Lines<Spread<$size, true>>>,
                        ($size, Stage::Output) => V::enter::<Lines<Gather<$size>>>,
                    )*
                    _ => unreachable!("no transform for {:?}", self.0),
                }
            }
        }
    };
}

/// Finds the kernel for one of an algorithm's transforms.
pub(super) struct Select(pub Algorithm, pub Stage);

transforms!(16 32 64);
