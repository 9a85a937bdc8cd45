//! Kernels that pass over their data once: casts, reductions and element-wise expressions.
#![warn(missing_docs)]

mod activation;
pub mod codec;
mod convert;
#[allow(dead_code)]
mod math;

pub use activation::activate;
pub use convert::Converter;
