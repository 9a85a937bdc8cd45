//! Pools and interpolation, with lanes along an axis that they leave alone.

use tilewright_core::resample::AxisTaps;
use tilewright_vector::{Kernel, Vector};

use crate::codec::{Single, for_each_vector};

/// Vectors that share one walk over the taps.
const BLOCK: usize = 4;

/// Every result along one axis, for a run of `lanes` adjacent elements.
///
/// As a [`Kernel`] it needs that run to be readable at each tap and writable at each result.
pub struct Line<'a> {
    /// The input's element at index zero of this axis and of those that `outer` covers.
    pub from: *const f32,
    /// The first result.
    pub to: *mut f32,
    /// The steps along the axis, in the input and in the result.
    pub steps: [isize; 2],
    /// The taps along the axis.
    pub taps: &'a AxisTaps,
    /// The offset and weight of each combination of taps along the other axes.
    pub outer: &'a [(isize, f32)],
    /// How many adjacent elements are treated alike.
    pub lanes: usize,
    /// Whether to take the largest tap in place of the weighted sum.
    pub maximum: bool,
    /// The result that has no taps.
    pub fill: f32,
}

impl Kernel for Line<'_> {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(line: &Self) {
        // SAFETY: the caller's promise is the same.
        unsafe { if line.maximum { line.results::<V, true>() } else { line.results::<V, false>() } }
    }
}

impl Line<'_> {
    #[inline(always)]
    unsafe fn results<V: Vector, const MAXIMUM: bool>(&self) {
        let in_blocks = self.lanes - self.lanes % (BLOCK * V::LANES);
        for result in 0..self.taps.lengths().1 {
            for lane in (0..in_blocks).step_by(BLOCK * V::LANES) {
                // SAFETY: the block lies within the run.
                unsafe { self.vectors::<V, MAXIMUM, BLOCK>(result, lane, V::LANES) };
            }
            for_each_vector!(V, self.lanes - in_blocks, |lane, count| {
                // SAFETY: `count` lanes from here lie within the run.
                unsafe { self.vectors::<V, MAXIMUM, 1>(result, in_blocks + lane, count) }
            });
        }
    }

    /// `N` vectors of `count` lanes each, from `lane` on, of one result.
    #[inline(always)]
    unsafe fn vectors<V: Vector, const MAXIMUM: bool, const N: usize>(&self, result: usize, lane: usize, count: usize) {
        let taps = self.taps.of(result);
        // Adding to a negative zero leaves every value as it is.
        let neutral = if MAXIMUM { f32::NEG_INFINITY } else { -0.0 };
        let start = if taps.is_empty() || self.outer.is_empty() { self.fill } else { neutral };
        // SAFETY: the caller vouches for the instructions, and for these lanes of each tap and of the result.
        unsafe {
            let mut totals = [V::splat(start); N];
            for &(offset, outer_weight) in self.outer {
                for tap in taps {
                    let from = self.from.offset(offset + tap.index as isize * self.steps[0]).add(lane);
                    let weight = V::splat(outer_weight * tap.weight);
                    for (vector, total) in totals.iter_mut().enumerate() {
                        let value: V = Single::read(from.add(vector * V::LANES), count);
                        *total = if MAXIMUM { total.maximum(value) } else { value.mul_add(weight, *total) };
                    }
                }
            }
            let to = self.to.offset(result as isize * self.steps[1]).add(lane);
            for (vector, total) in totals.into_iter().enumerate() {
                Single::write(total, to.add(vector * V::LANES), count);
            }
        }
    }
}
