//! The one error type of the library crates.

/// A result whose error is Tilewright's.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a job was refused. Messages name the argument, its value and what would be valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value or shape is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The operation does not exist for this number format.
    #[error("{0}")]
    UnsupportedType(String),
    /// No plan meets the constraints.
    #[error("no plan meets the constraints: {0}")]
    Unsatisfiable(String),
    /// Plans exist, but none fits the memory limit.
    #[error("no plan fits the memory limit of {limit} bytes; the least that would do is {least} bytes")]
    MemoryLimit {
        /// The limit that was asked for.
        limit: u64,
        /// The memory of the smallest plan.
        least: u64,
    },
    /// The system refused an allocation.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
