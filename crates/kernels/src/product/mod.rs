//! Sums of products, by three kernels that differ in what their lanes run along.
//!
//! | kernel | lanes | serves |
//! |---|---|---|
//! | [`broadcast`] | an axis of the result that one operand lacks | most layers, and lanes along a spatial axis |
//! | [`dot`] | a summed axis | few outputs |
//! | [`slide`] | an axis of the result, with a window sliding along another | depthwise layers and small groups |

mod contract;
mod slide;
mod slide_kernel;
mod tile;

pub use contract::{broadcast, dot};
pub use slide::{SlideOrder, Window, slide, slide_outputs, slide_taps};
pub(crate) use tile::{all_finite, load, store};
pub use tile::{max_rows, max_vectors};

#[cfg(doc)]
use tilewright_vector::Supported;

use crate::{Loop, Nest, Place};

/// The index of the first operand in a product's steps.
pub const X: usize = 0;
/// The index of the second operand.
pub const W: usize = 1;
/// The index of the result.
pub const Y: usize = 2;

/// `y = Σ x * w` over a nest of loops.
#[derive(Clone, Debug)]
pub struct Product<'a> {
    /// Where `x`, `w` and `y` start.
    pub places: [Place<'a>; 3],
    /// The loop that vector lanes run along. Each of its steps is 0 or 1.
    pub lanes: Loop<3>,
    /// The other loops that index `y`.
    pub kept: Nest<3>,
    /// The other loops that are summed.
    pub summed: Nest<3>,
    /// Whether to add to `y`. Otherwise `y` is written and never read first.
    pub accumulate: bool,
    /// Whether anyone wants to know if the sums were finite. If not, kernels may say that they were.
    pub watched: bool,
    /// Whether `y` may lie beyond the caches, so that a tile should ask for it early.
    pub result_is_far: bool,
    /// Needs lanes that step through `w` and `y`, and no other kept loop that steps through `w`.
    pub fused: Fused<'a>,
}

/// The part of an epilogue that tiles apply in their registers.
#[derive(Clone, Copy, Debug)]
pub struct Fused<'a> {
    /// One value for each lane, which sums start from.
    pub bias: Option<Place<'a>>,
    /// Laid out as `y` is, and added to the sums. Only [`broadcast`] takes it, and not with `accumulate`.
    pub residual: Option<Place<'a>>,
    /// The least and the greatest result.
    pub limits: [f32; 2],
}

impl Fused<'_> {
    /// Changes nothing.
    pub const NONE: Self = Self { bias: None, residual: None, limits: [f32::NEG_INFINITY, f32::INFINITY] };
}

impl Product<'_> {
    /// The bias, or null.
    #[inline]
    fn checked_bias(&self) -> *const f32 {
        self.fused.bias.map_or(std::ptr::null(), |bias| {
            assert!(
                self.lanes.steps[W..] == [1, 1] && self.kept.iter().all(|each| each.len == 1 || each.steps[W] == 0)
            );
            bias.readable(0..self.lanes.len as isize)
        })
    }
}

/// The size of a register tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Vectors across a tile.
    pub vectors: usize,
    /// The most terms to sum in a register before adding them to `y`, which bounds the rounding error.
    pub depth: usize,
    /// What each 32 bits of the operands hold.
    pub terms: Terms,
}

/// What each element of a product's operands holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Terms {
    /// One `f32`.
    #[default]
    Single,
    /// Two neighbouring terms in `bf16`. Broadcast tiles need [`Supported::multiplies_pairs`] for these.
    BrainPairs,
    /// Two in `f16`, for dot tiles only.
    HalfPairs,
}
