//! The planner, the lowering and the simulator, through the crate's public items.

mod bad_input;
mod casts;
mod layers;
mod options;
mod plans;
mod programs;
mod reductions;
mod simulation;
mod support;
