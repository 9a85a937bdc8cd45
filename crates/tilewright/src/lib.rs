//! Tensor operators, each planned for the machine that runs it.
//!
//! Tensors are `(batch, channels, *spatial)` and weights `(out, in / groups, *kernel)`, with any strides.
//!
//! ```
//! use tilewright::{Epilogue, Geometry, Padding, View, conv};
//!
//! let x = View::new(&[1.0f32, 2.0, 3.0], &[1, 1, 3])?;
//! let w = View::new(&[1.0f32, 10.0], &[1, 1, 2])?;
//! let geometry = Geometry { padding: Padding::Same, ..Geometry::default() };
//! let y = conv(&x, &w, &geometry, &Epilogue::default())?;
//! assert_eq!(y.view().to_vec::<f32>()?, [21.0, 32.0, 3.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! [`Conv`] adds gradients, packed weights, outputs of the caller's own and a [`Target`] with its options. A [`Job`]
//! is planned without data.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod cache;
mod call;
mod cast;
mod conv;
mod host;
pub mod ipu;
mod job;
mod json;
pub mod map;
pub mod model;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod plan;
mod product;
mod reduce;
mod target;
pub mod trial;
pub mod tuning;

pub use call::{Call, Wanted};
pub use cast::{best_format, cast, cast_accuracy, largest_magnitude};
pub use conv::{Conv, Operands, Weights, conv, conv_transpose};
pub use host::HostPlan;
pub use job::Job;
pub use model::{Graph, Model, load_onnx};
pub use plan::Plan;
pub use product::{Product, ProductCall, linear, linear_input_grad, linear_weight_grad, matmul};
pub use reduce::{ReduceCall, reduce};
pub use target::Target;
pub use tilewright_core::conv::{Axis, Geometry, OperandStage, OutputStage, Padding, Role};
pub use tilewright_core::{
    Activation, Bool, Cast, CastAccuracy, ConvParams, DType, Dims, E4M3, E5M2, Element, Epilogue, Error, F143, F152,
    Format, Layout, MemoryOrder, Noise, Pass, ReduceOp, Reduction, Result, Rounding, Scalar, Tensor, Tolerance, View,
    ViewMut, bf16, f16, zeroed,
};
pub use tilewright_cpu::cast::cast_bytes;
pub use tilewright_cpu::conv::{Constraints, PackedWeights};
pub use tilewright_cpu::normalize;
pub use tilewright_cpu::threads::{Executor, set_executor, share_openmp};
pub use tilewright_cpu::{Isa, Machine, Options, measure_peak_gflops};
pub use tilewright_planner::{Explanation, Unit};

/// Runs the guide's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
