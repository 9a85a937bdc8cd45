//! Tilewright's convolutions for [candle](https://github.com/huggingface/candle), with gradients.
//!
//! [`ConvExt`] adds methods to tensors, and [`Conv`] is a layer. Both take any number of spatial axes, groups and
//! transposition, on CPU tensors of `f32`, `f64`, `f16` or `bf16` with any strides.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod layer;
mod methods;
mod operator;

pub use layer::Conv;
pub use methods::ConvExt;
pub use tilewright::{Geometry, Padding};

/// Runs the guide's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Guide;
