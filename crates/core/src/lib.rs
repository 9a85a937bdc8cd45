//! What to compute, apart from any machine: number formats, strided views, layers and their reference results.
#![forbid(unsafe_code)]

mod cast;
pub mod conv;
mod dtype;
mod epilogue;
mod error;
mod format;
mod layout;
pub mod map;
mod reduce;
pub mod resample;
mod tensor;
mod view;

pub use cast::{Cast, CastAccuracy, Noise, Rounding, Tolerance, sticky_f64};
pub use conv::{ConvParams, Pass};
pub use dtype::{Bool, DType, E4M3, E5M2, Element, F143, F152};
pub use epilogue::{Activation, Epilogue};
pub use error::{Error, Result};
pub use format::{FloatEncoding, Format, Scalar};
pub use half::{bf16, f16};
pub use layout::{Dims, Layout, MemoryOrder};
pub use reduce::{ReduceOp, Reduction};
pub use tensor::{Tensor, zeroed};
pub use view::{Strided, View, ViewMut};
