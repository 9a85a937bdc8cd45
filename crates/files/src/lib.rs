//! Tensors, checkpoints, jobs and pictures on disk.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod atomic;
mod convert;
mod error;
#[cfg(feature = "images")]
mod image;
mod jobs;
mod npy;
mod safetensors;
mod source;
mod tensors;

#[cfg(feature = "images")]
pub use self::image::{Preprocessing, is_image, read_image, read_labels};
pub use atomic::{same_destination, write_atomically};
pub use convert::{Conversion, Converted};
pub use error::{FileError, Result};
pub use jobs::{parse_jobs, read_jobs};
pub use tensors::{StoredTensor, TensorPath, read_tensor, write_tensor};
