//! Tensors, jobs and tuning results on disk.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod atomic;
mod error;
mod jobs;
mod npy;
mod safetensors;
mod tensors;

pub use atomic::write_atomically;
pub use error::{FileError, Result};
pub use jobs::{parse_jobs, read_jobs};
pub use tensors::{StoredTensor, TensorPath, read_tensor, write_tensor};
