//! Whole networks, apart from any machine.
//!
//! A [`Graph`] is a model as it was written. For inputs of known shapes it is lowered to a few kinds of [`Kernel`],
//! fused, and given layouts and memory. The result is a [`Schedule`]: plain data that a target runs step by step.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod constant;
mod fuse;
mod graph;
mod lower;
mod network;
mod onnx;
mod schedule;
mod strides;

use std::ops::RangeInclusive;

pub use constant::Constant;
pub use graph::{Attribute, Dimension, Graph, Input, Value};
pub use lower::{Argument, operator_names};
pub use network::{Convolution, Id, Kernel};
pub use schedule::{Buffer, Place, Runner, Schedule, Step};
use tilewright_core::{DType, Error, Result, ensure};

/// The versions of ONNX's standard operators that are understood.
pub const OPSETS: RangeInclusive<i64> = 11..=29;
/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most bytes that one tensor may take.
pub const MAX_TENSOR_BYTES: usize = 8 << 30;
/// The most bytes that the tensors between steps may take at once.
pub const MAX_WORKING_BYTES: usize = 64 << 30;

/// A tensor's bytes, if it is within the limits.
fn check_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, "a tensor has {} axes; the limit is {MAX_RANK}", shape.len());
    let bytes = shape.iter().fold(dtype.size(), |bytes, &length| bytes.saturating_mul(length.max(1)));
    ensure!(bytes <= MAX_TENSOR_BYTES, "{dtype} of shape {shape:?} is past the limit of 8 GiB for one tensor");
    Ok(if shape.contains(&0) { 0 } else { bytes })
}

/// Puts the place where an error arose before its message.
pub fn in_context(place: impl FnOnce() -> String) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Invalid(message) => Error::Invalid(format!("{}: {message}", place())),
        Error::UnsupportedType(message) => Error::UnsupportedType(format!("{}: {message}", place())),
        Error::Unsatisfiable(message) => Error::Unsatisfiable(format!("{}: {message}", place())),
        other => other,
    }
}
