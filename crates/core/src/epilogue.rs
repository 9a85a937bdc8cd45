//! What follows a convolution or product while its results are still in cache.

use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, View};

/// `activation(result + bias + residual)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// One value per output channel.
    pub bias: Option<&'a View<'a>>,
    /// A tensor of the result's shape.
    pub residual: Option<&'a View<'a>>,
    /// Applied last.
    pub activation: Option<Activation>,
}

impl Epilogue<'_> {
    /// Whether results are left as they are.
    pub fn is_empty(&self) -> bool {
        self.bias.is_none() && self.residual.is_none() && self.activation.is_none()
    }
}

/// A function of one value. NaN stays NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, 0), 6)`.
    Relu6,
    /// `x` if positive, else `x` times the slope.
    LeakyRelu(f32),
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` times the normal distribution's cumulative function.
    Gelu,
    /// GELU's usual approximation by `tanh`.
    GeluTanh,
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// `relu6(x + 3) / 6`.
    HardSigmoid,
    /// `x * hard_sigmoid(x)`.
    HardSwish,
}

impl Activation {
    /// Every activation by name. Leaky ReLU has its usual slope of 0.01.
    pub const NAMED: [(&str, Self); 10] = [
        ("relu", Self::Relu),
        ("relu6", Self::Relu6),
        ("leaky_relu", Self::LeakyRelu(0.01)),
        ("sigmoid", Self::Sigmoid),
        ("tanh", Self::Tanh),
        ("gelu", Self::Gelu),
        ("gelu_tanh", Self::GeluTanh),
        ("silu", Self::Silu),
        ("hard_sigmoid", Self::HardSigmoid),
        ("hard_swish", Self::HardSwish),
    ];

    /// The definition, in double precision.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        // The limit at minus infinity is zero, which infinity times a closed gate would miss.
        let gated = |gate: f64| x.clamp(f64::MIN, f64::INFINITY) * gate;
        match self {
            Self::Relu => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::LeakyRelu(slope) if x < 0.0 => x * f64::from(slope),
            Self::LeakyRelu(_) => x,
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Gelu => gated(0.5 * libm::erfc(-x * FRAC_1_SQRT_2)),
            Self::GeluTanh => gated(Self::Sigmoid.apply((8.0 / PI).sqrt() * (x + 0.044715 * x * x * x))),
            Self::Silu => gated(Self::Sigmoid.apply(x)),
            Self::HardSigmoid => Self::Relu6.apply(x + 3.0) / 6.0,
            Self::HardSwish => gated(Self::HardSigmoid.apply(x)),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    /// One of [`NAMED`](Self::NAMED), or `leaky_relu:SLOPE`.
    fn from_str(text: &str) -> Result<Self> {
        let named = Self::NAMED.into_iter().find_map(|(name, activation)| (name == text).then_some(activation));
        let slope = || text.strip_prefix("leaky_relu:")?.parse().ok().filter(|slope: &f32| slope.is_finite());
        named.or_else(|| slope().map(Self::LeakyRelu)).ok_or_else(|| {
            let names = Self::NAMED.map(|(name, _)| name).join(", ");
            Error::Invalid(format!("activation is {text:?}; it must be one of {names} or leaky_relu:SLOPE"))
        })
    }
}
