//! From plans, reductions and casts to tile programs.

mod cast;
mod layer;
mod layout;
mod map;
mod pass;
mod reduce;
mod stages;
mod tiling;
mod training;

pub use cast::{accuracy_check, cast, check_cast};
pub use layer::gemm;
pub(crate) use layer::{Ending, lower_layer};
pub use map::map;
pub use reduce::reduce;
pub(crate) use tiling::Tiling;
pub use training::training_step;
