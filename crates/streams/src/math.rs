//! Elementary functions on vectors, good to a few units in the last place.
//!
//! Each polynomial is a minimax fit on the interval that its function reduces to, highest power first.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use tilewright_vector::Vector;

use crate::codec::bits;

/// Adding this rounds a small number to an integer, which then stands in the sum's low bits.
const ROUNDER: f32 = (3 << 22) as f32;
/// `ln 2` in two parts, the first short enough that its multiples are exact.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

const EXP: [f32; 7] = [0.001_395_050_7, 0.008_368_902, 0.041_666_206, 0.166_665_18, 0.5, 1.0, 1.0];
const LOG: [f32; 9] = [
    -0.078_220_74,
    0.130_033_58,
    -0.132_084_88,
    0.141_636_95,
    -0.166_112_35,
    0.200_030_06,
    -0.250_015_17,
    0.333_333_08,
    -0.499_999_88,
];
const TANH: [f32; 6] = [-0.005_910_618, 0.020_809_807, -0.053_788_133, 0.133_319_78, -0.333_333_02, 1.0];
const ERF: [f32; 7] =
    [7.853_858e-5, -8.010_192_5e-4, 0.005_188_327_7, -0.026_853_811, 0.112_835_854, -0.376_126_26, FRAC_2_SQRT_PI];
const ERFC: [f32; 9] = [
    0.041_435_43,
    -0.141_213_12,
    0.085_849_72,
    0.085_815_296,
    0.081_254_36,
    0.192_749_3,
    0.202_053_84,
    0.226_419_6,
    0.225_635_62,
];

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.filled(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, x.filled(coefficient));
    }
    sum
}

/// Keeps NaN.
#[inline(always)]
pub fn clamp<V: Vector>(x: V, least: f32, most: f32) -> V {
    x.filled(most).min(x.filled(least).max(x))
}

#[inline(always)]
fn with_sign_of<V: Vector>(magnitude: V, x: V) -> V {
    magnitude.or(x.and(x.filled(-0.0)))
}

/// `exp(x)` for `x` from -87 to 0, with an error that is small beside 1.
#[inline(always)]
pub fn exp_of_negative<V: Vector>(x: V) -> V {
    let rounded = x.mul_add(x.filled(LOG2_E), x.filled(ROUNDER));
    let rest = (rounded - x.filled(ROUNDER)).mul_add(x.filled(-LN_2), x);
    polynomial(rest, EXP).add_bits(rounded.shift_left(23))
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let (x, rounder) = (clamp(x, -104.0, 89.0), x.filled(ROUNDER));
    let power = x.mul_add(x.filled(LOG2_E), rounder) - rounder;
    let rest = power.mul_add(x.filled(-LN_2_PARTS[1]), power.mul_add(x.filled(-LN_2_PARTS[0]), x));
    // The power of two goes on in two halves, each of which fits an exponent field.
    let first = power.mul_add(x.filled(0.5), rounder);
    let second = power - (first - rounder) + rounder;
    polynomial(rest, EXP) * first.shift_left(23).add_bits(x.filled(1.0)) * second.shift_left(23).add_bits(x.filled(1.0))
}

/// `log(x * 2^extra)` for a positive normal `x`.
#[inline(always)]
pub fn log_of_normal<V: Vector>(x: V, extra: V) -> V {
    const ROOT_HALF: u32 = 0x3f35_04f3;
    let shifted = x.add_bits(bits(x, 1f32.to_bits() - ROOT_HALF));
    let power = shifted.shift_right(23).or(x.filled(ROUNDER)) - x.filled(ROUNDER + 127.0) + extra;
    let rest = shifted.and(bits(x, 0x7f_ffff)).add_bits(bits(x, ROOT_HALF)) - x.filled(1.0);
    power.mul_add(x.filled(LN_2), polynomial(rest, LOG).mul_add(rest * rest, rest))
}

#[inline(always)]
pub fn log<V: Vector>(x: V) -> V {
    let (zero, normal) = (x.filled(0.0), x.filled(f32::MIN_POSITIVE));
    let scaled = x.if_less(normal, x * x.filled((1 << 23) as f32), x);
    let positive = log_of_normal(scaled, x.if_less(normal, x.filled(-23.0), zero));
    let finite = zero.if_less(x, positive, x.if_less(zero, x.filled(f32::NAN), x.filled(f32::NEG_INFINITY)));
    x.if_less(x.filled(f32::INFINITY), finite, x)
}

/// `factor * sigmoid(x)`, which is zero for a very negative `x` whatever the factor.
#[inline(always)]
pub fn times_sigmoid<V: Vector>(factor: V, x: V) -> V {
    // Within these bounds the power of two fits an exponent field in one piece.
    let (bounded, rounder, one) = (clamp(x, -88.0, 87.0), x.filled(ROUNDER), x.filled(1.0));
    let rounded = bounded.mul_add(x.filled(-LOG2_E), rounder);
    let power = rounder - rounded;
    let rest = power.mul_add(x.filled(LN_2_PARTS[1]), power.mul_add(x.filled(LN_2_PARTS[0]), x.filled(0.0) - bounded));
    let divisor = polynomial(rest, EXP).mul_add(rounded.shift_left(23).add_bits(one), one);
    x.if_less(x.filled(-88.0), x.filled(0.0), factor) / divisor
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let (size, one) = (x.abs(), x.filled(1.0));
    let large = one - x.filled(2.0) / (exp(size + size) + one);
    with_sign_of(size.if_less(x.filled(0.6), size * polynomial(x * x, TANH), large), x)
}

/// `erfc(x)` for `x` that is not negative, given its square.
#[inline(always)]
pub fn erfc_of_positive<V: Vector>(x: V, square: V) -> V {
    let t = x.filled(1.0) / x.mul_add(x.filled(0.4), x.filled(1.0));
    exp(x.filled(0.0) - square) * t * polynomial(t, ERFC)
}

#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let (size, one) = (x.abs(), x.filled(1.0));
    with_sign_of(size.if_less(one, size * polynomial(x * x, ERF), one - erfc_of_positive(size, x * x)), x)
}
