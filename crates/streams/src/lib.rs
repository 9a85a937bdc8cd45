//! Kernels that pass over their data once: casts, reductions and element-wise expressions.
#![warn(missing_docs)]

mod activation;
pub mod codec;
mod convert;
pub mod map;
mod math;
pub mod reduce;
pub mod rows;
pub mod survey;
pub mod taps;
mod tile;
mod walk;

pub use activation::activate;
pub use convert::Converter;
pub use tile::{Base, TILE};
pub use walk::Walk;
