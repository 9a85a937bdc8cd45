//! What to compute, apart from any machine: number formats, strided views, layers and their reference results.
#![forbid(unsafe_code)]

pub mod conv;
mod dtype;
mod epilogue;
mod error;
mod layout;
mod tensor;
mod view;

pub use conv::{ConvParams, Pass};
pub use dtype::{Bool, DType, E4M3, E5M2, Element, F143, F152};
pub use epilogue::{Activation, Epilogue};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use layout::{Dims, Layout, MemoryOrder};
pub use tensor::Tensor;
pub use view::{Strided, View, ViewMut};
