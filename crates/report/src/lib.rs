//! Results as tables, a web page and traces.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod page;
mod run;
mod summary;
mod table;
mod trace;

pub use page::page;
pub use run::{Measurement, RunReport};
pub use summary::{Fit, Row, Summary, threads};
pub use table::{Align, printable, table};
pub use trace::trace;
