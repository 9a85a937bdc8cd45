//! Casts, reductions and expressions against their definitions.

mod casts;
mod maps;
mod reductions;
mod samples;
