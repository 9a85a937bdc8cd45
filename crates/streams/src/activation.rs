//! Activations on runs of `f32`.

use std::f32::consts::FRAC_1_SQRT_2;

use tilewright_core::Activation;
use tilewright_vector::{Kernel, Supported, Vector};

use crate::codec::{Single, for_each_vector};
use crate::math::{clamp, erfc_of_positive, tanh, times_sigmoid};

/// `sqrt(8 / pi)`.
const GELU_SLOPE: f32 = 1.595_769;

/// Applies an activation in place.
#[inline]
pub fn activate(isa: Supported, activation: Activation, values: &mut [f32]) {
    let (to, len) = (values.as_mut_ptr(), values.len());
    // SAFETY: both pointers are the slice's.
    unsafe { isa.run::<Activate>(&Activate { activation, from: to, to, len }) }
}

/// `len` values are readable at `from` and writable at `to`; the two runs are the same or apart.
pub(crate) struct Activate {
    pub activation: Activation,
    pub from: *const f32,
    pub to: *mut f32,
    pub len: usize,
}

/// Writes `$value` for each vector `$x` of a run. The caller vouches for the instructions and both runs.
macro_rules! map_vectors {
    ($vector:ty, $from:expr, $to:expr, $len:expr, |$x:ident| $value:expr) => {
        for_each_vector!($vector, $len, |at, count| {
            // SAFETY: `at` and `count` stay within the runs.
            let $x: $vector = unsafe { Single::read($from.add(at), count) };
            let value = $value;
            // SAFETY: as above.
            unsafe { Single::write(value, $to.add(at), count) }
        })
    };
}

pub(crate) use map_vectors;

impl Kernel for Activate {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&Self { activation, from, to, len }: &Self) {
        macro_rules! each {
            (|$x:ident| $value:expr) => {
                map_vectors!(V, from, to, len, |$x| $value)
            };
        }
        match activation {
            Activation::Relu => each!(|x| x.filled(0.0).max(x)),
            Activation::Relu6 => each!(|x| clamp(x, 0.0, 6.0)),
            Activation::LeakyRelu(slope) => each!(|x| x.if_less(x.filled(0.0), x * x.filled(slope), x)),
            Activation::Sigmoid => each!(|x| times_sigmoid(x.filled(1.0), x)),
            Activation::Tanh => each!(|x| tanh(x)),
            Activation::Gelu => each!(|x| {
                let tail = erfc_of_positive(x.abs() * x.filled(FRAC_1_SQRT_2), x * x.filled(0.5) * x) * x.filled(0.5);
                gated(x, x.if_less(x.filled(0.0), tail, x.filled(1.0) - tail))
            }),
            Activation::GeluTanh => {
                each!(|x| times_sigmoid(x, x * (x * x).mul_add(x.filled(0.044715 * GELU_SLOPE), x.filled(GELU_SLOPE))))
            }
            Activation::Silu => each!(|x| times_sigmoid(x, x)),
            Activation::HardSigmoid => each!(|x| hard_sigmoid(x)),
            Activation::HardSwish => each!(|x| gated(x, hard_sigmoid(x))),
        }
    }
}

#[inline(always)]
fn hard_sigmoid<V: Vector>(x: V) -> V {
    clamp((x + x.filled(3.0)) * x.filled(1.0 / 6.0), 0.0, 1.0)
}

/// `x * gate`, where minus infinity times a closed gate is zero.
#[inline(always)]
fn gated<V: Vector>(x: V, gate: V) -> V {
    x.filled(f32::MIN).max(x) * gate
}
