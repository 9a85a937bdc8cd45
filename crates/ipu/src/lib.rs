//! The IPU and tile machines like it: a planner, tile programs, a profiler and a simulator.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod candidate;
mod check;
mod constraints;
mod curve;
mod estimate;
mod explain;
mod fit;
mod job;
pub mod lower;
mod machine;
mod method;
mod options;
mod parse;
mod partition;
mod pass_plan;
mod plan;
mod precision;
pub mod program;
mod run;
mod search;
mod together;
mod transform;
mod vertex;

pub use candidate::{Candidate, Method, candidates};
pub use constraints::Constraints;
pub use curve::{CurvePoint, memory_curve};
pub use estimate::{ByteTerms, Estimate, ExchangeItems, LoopCycles, OnceCycles};
pub use fit::{JobProfile, profile};
pub use job::Job;
pub use machine::{ConvUnits, Machine, Overheads};
pub use options::{Options, Pass, Proportion};
pub use partition::{Partition, Split};
pub use pass_plan::PassPlan;
pub use plan::Plan;
pub use precision::Precision;
pub use run::{Simulation, cast, map, reduce, survives_cast};
pub use together::MultiPlan;
pub use transform::Transform;
