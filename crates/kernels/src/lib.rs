//! The inner loops of CPU convolution, each written once over the vector layer.
//!
//! Every entry point is safe: it takes [`Place`]s and the [`Loop`]s that walk them, asserts once that the loops stay
//! inside their buffers, and uses raw pointers from there on. A planner's mistake is a panic, never a stray access.

// Indexed loops of constant length unroll into registers, where iterators may leave the arrays in memory.
#![allow(clippy::needless_range_loop)]

mod copy;
mod epilogue;
mod lookahead;
mod nest;
mod outliers;
mod place;
pub mod product;
mod relay;
pub mod transform;
mod transpose;

pub use copy::{CopyWork, copy, fill_zeros};
pub use epilogue::{activate, finish, limits};
pub use lookahead::{Lookahead, MOST_AT_ONCE, Runs};
pub use nest::{Loop, Nest, arrange, coalesce, for_each_offset};
pub use outliers::{OutlierTest, has_outliers};
pub use place::{Codec, Place, SharedPlace};
