//! The general layer and its algebra.

mod geometry;
mod params;
pub mod reference;
mod relation;
mod schema;

pub use geometry::{Geometry, Padding};
pub use params::{Axis, ConvParams, OperandStage, OutputStage, Pass, Role};
pub use relation::{Index, Phase, Progression, Relation, steps_within};
