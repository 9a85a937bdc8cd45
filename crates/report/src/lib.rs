//! Results as tables.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod run;
mod table;

pub use run::{Measurement, RunReport};
pub use table::{Align, printable, table};
