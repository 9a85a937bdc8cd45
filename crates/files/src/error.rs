//! Errors that name their file.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error names a file.
pub type Result<T> = std::result::Result<T, FileError>;

/// A file that could not be read or written, or whose contents are wrong.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What went wrong; of kind [`io::ErrorKind::InvalidData`] if the contents are at fault.
    pub cause: io::Error,
}

impl FileError {
    /// Runs `work` and blames the file for its error.
    pub(crate) fn blame<T>(path: &Path, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().map_err(|cause| Self { path: path.into(), cause })
    }
}

/// The error for contents that are wrong.
pub(crate) fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.to_string())
}
