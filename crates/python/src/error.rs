//! The library's errors as Python's.

use std::io;

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use tilewright::Error;
use tilewright_files::FileError;

pub type Result<T> = std::result::Result<T, Raise>;

/// An exception, which `?` makes from either side's errors.
pub struct Raise(PyErr);

pub fn value_error(message: String) -> Raise {
    Raise(PyValueError::new_err(message))
}

pub fn type_error(message: String) -> Raise {
    Raise(PyTypeError::new_err(message))
}

impl From<Error> for Raise {
    fn from(error: Error) -> Self {
        match error {
            Error::UnsupportedType(message) => type_error(message),
            Error::OutOfMemory(_) => Self(PyMemoryError::new_err(error.to_string())),
            _ => value_error(error.to_string()),
        }
    }
}

impl From<FileError> for Raise {
    fn from(error: FileError) -> Self {
        match error.cause.kind() {
            io::ErrorKind::InvalidData => value_error(error.to_string()),
            kind => Self(io::Error::new(kind, error.to_string()).into()),
        }
    }
}

impl From<PyErr> for Raise {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Raise> for PyErr {
    fn from(raise: Raise) -> Self {
        raise.0
    }
}
