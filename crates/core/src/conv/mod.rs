//! The general layer and its algebra.

mod canonical;
mod geometry;
mod moves;
mod params;
mod picks;
pub mod reference;
mod relation;
mod rewrite;
mod rewritten;
mod schema;

pub use geometry::{Geometry, Padding};
pub use moves::Move;
pub use params::{Axis, ConvParams, OperandStage, OutputStage, Pass, Role};
pub use picks::Picks;
pub use relation::{Index, Phase, Progression, Relation, steps_within};
pub use rewrite::Rewrite;
pub use rewritten::Rewritten;
