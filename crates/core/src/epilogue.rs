//! What follows a convolution or product while its results are still in cache.

use serde::{Deserialize, Serialize};

use crate::View;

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
}

impl Activation {
    /// The definition, in double precision.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Relu => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::LeakyRelu(slope) if x < 0.0 => x * f64::from(slope),
            Self::LeakyRelu(_) => x,
        }
    }
}

impl std::str::FromStr for Activation {
    type Err = crate::Error;

    /// `relu`, `relu6`, `leaky_relu` with a slope of 0.01, or `leaky_relu:SLOPE`.
    fn from_str(text: &str) -> crate::Result<Self> {
        let slope = || text.strip_prefix("leaky_relu:")?.parse().ok().filter(|slope: &f32| slope.is_finite());
        match text {
            "relu" => Ok(Self::Relu),
            "relu6" => Ok(Self::Relu6),
            "leaky_relu" => Ok(Self::LeakyRelu(0.01)),
            _ => slope().map(Self::LeakyRelu).ok_or_else(|| {
                crate::Error::Invalid(format!("activation is {text:?}; it must be relu, relu6 or leaky_relu[:SLOPE]"))
            }),
        }
    }
}
