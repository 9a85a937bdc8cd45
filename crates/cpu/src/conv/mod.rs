//! Convolution on the CPU.
//!
//! A job becomes a `Problem` (every pass in one form), the search picks a `Choice` for it, and a `Schedule` derives
//! tasks and buffers from the two. Running a task stages blocks of the operands, multiplies them and finishes the result.

mod block;
mod call;
mod choice;
mod cost;
mod double;
mod explain;
mod job;
mod packed;
mod plan;
mod problem;
mod run;
mod schedule;
mod scheme;
mod search;
mod tiles;

pub use choice::{Blocks, Constraints, InputStaging, Lanes, Order, WeightStaging};
pub use cost::{FEATURES, Features};
pub use double::DoublePlan;
pub use job::{ConvJob, Weights};
pub use packed::PackedWeights;
pub use plan::ConvPlan;
pub use tilewright_kernels::transform::{Algorithm, Family};
