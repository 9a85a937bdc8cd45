//! Running one axis's transform over lines of vectors.

use std::marker::PhantomData;

use tilewright_vector::{Kernel, Vector};

use crate::Loop;
use crate::product::{all_finite, load, store};

/// Where one tile or chunk lies along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// The index of its first element on the axis, which may lie in the padding.
    pub start: isize,
    /// Its offset among the transformed values.
    pub slot: isize,
    /// The first of its elements that exists. The others are zero, or are not written.
    pub first: u8,
    /// One past the last that exists.
    pub end: u8,
    /// Whether it shares few elements with the lines before it.
    pub opens_group: bool,
}

/// The index of the untransformed side in a transform's steps.
pub(super) const NATURAL: usize = 0;
/// The index of the transformed side.
pub(super) const SPECTRAL: usize = 1;

/// Lines to transform, each repeated over three loops. Every element that exists, and every position, must be valid.
pub(super) struct LineArgs {
    pub natural: *mut f32,
    pub spectral: *mut f32,
    pub lines: *const [Line],
    /// What a line's `start` is multiplied by.
    pub axis_step: isize,
    /// The steps between a line's elements, and between its positions.
    pub steps: [isize; 2],
    pub repeats: [Loop<2>; 3],
    /// The lanes in use.
    pub lanes: usize,
}

/// Returns whether every element written to the natural side was finite.
pub(super) type LineFn = unsafe fn(&LineArgs) -> bool;

/// One line's elements and positions. Without `EDGE`, every element and lane exists.
pub(super) struct Access<V: Vector, const EDGE: bool> {
    natural: *mut f32,
    spectral: *mut f32,
    steps: [isize; 2],
    /// Bit `n` is set if element `n` exists.
    present: u64,
    masked: bool,
    mask: V::Mask,
    pub zero: V,
    total: V,
}

impl<V: Vector, const EDGE: bool> Access<V, EDGE> {
    /// Holding a vector proves the instruction set.
    #[inline(always)]
    pub fn splat(&self, value: f32) -> V {
        // SAFETY: `zero` is a vector.
        unsafe { V::splat(value) }
    }

    /// # Safety
    /// `index` is below the transform's elements.
    #[inline(always)]
    pub unsafe fn element(&self, index: usize) -> V {
        if EDGE && self.present & (1 << index) == 0 {
            return self.zero;
        }
        // SAFETY: the element exists.
        unsafe { load(self.natural.wrapping_offset(index as isize * self.steps[NATURAL]), EDGE, self.mask) }
    }

    /// # Safety
    /// `index` is below the transform's elements.
    #[inline(always)]
    pub unsafe fn set_element(&mut self, index: usize, value: V) {
        if !EDGE || self.present & (1 << index) != 0 {
            self.total = self.total + value;
            let to = self.natural.wrapping_offset(index as isize * self.steps[NATURAL]);
            // SAFETY: the element exists.
            unsafe { store(value, to, EDGE && self.masked, self.mask) }
        }
    }

    /// The positions in turn.
    ///
    /// # Safety
    /// No more calls than the transform has positions.
    #[inline(always)]
    pub unsafe fn next_position(&mut self) -> V {
        // SAFETY: the position is valid.
        let value = unsafe { load(self.spectral, EDGE, self.mask) };
        self.spectral = self.spectral.wrapping_offset(self.steps[SPECTRAL]);
        value
    }

    /// Writes the positions in turn.
    ///
    /// # Safety
    /// No more calls than the transform has positions.
    #[inline(always)]
    pub unsafe fn push_position(&mut self, value: V) {
        // SAFETY: the position is valid.
        unsafe { store(value, self.spectral, EDGE && self.masked, self.mask) };
        self.spectral = self.spectral.wrapping_offset(self.steps[SPECTRAL]);
    }
}

/// A linear map between a line's elements and its positions, in either direction.
pub(super) trait Linear {
    /// How many elements a whole line has.
    const ELEMENTS: usize;
    /// Whether it is short enough to be worth a second copy without checks.
    const SHORT: bool;

    /// # Safety
    /// As for [`LineArgs`].
    unsafe fn apply<V: Vector, const EDGE: bool>(line: &mut Access<V, EDGE>);
}

pub(super) struct Lines<T>(PhantomData<T>);

impl<T: Linear> Lines<T> {
    /// # Safety
    /// As for [`LineArgs`].
    #[inline(always)]
    unsafe fn repeat<V: Vector, const EDGE: bool>(args: &LineArgs, line: &Line, mut total: V) -> V {
        let [outer, middle, inner] = args.repeats;
        let present = ((1u128 << line.end) - (1u128 << line.first)) as u64;
        let (steps, masked) = (args.steps, args.lanes < V::LANES);
        // SAFETY: the caller vouches for the instruction set and the line.
        unsafe {
            let (zero, mask) = (V::splat(0.0), V::first(args.lanes));
            for outer_index in 0..outer.len {
                for middle_index in 0..middle.len {
                    let at = middle
                        .advance(outer.advance([line.start * args.axis_step, line.slot], outer_index), middle_index);
                    let mut natural = args.natural.wrapping_offset(at[NATURAL]);
                    let mut spectral = args.spectral.wrapping_offset(at[SPECTRAL]);
                    for _ in 0..inner.len {
                        let mut access =
                            Access::<V, EDGE> { natural, spectral, steps, present, masked, mask, zero, total: zero };
                        T::apply(&mut access);
                        total = total + access.total;
                        natural = natural.wrapping_offset(inner.steps[NATURAL]);
                        spectral = spectral.wrapping_offset(inner.steps[SPECTRAL]);
                    }
                }
            }
        }
        total
    }
}

impl<T: Linear> Kernel for Lines<T> {
    type Args = LineArgs;
    type Output = bool;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &LineArgs) -> bool {
        // SAFETY: the unchecked form runs only where every element and lane exists.
        unsafe {
            let mut total = V::splat(0.0);
            for line in &*args.lines {
                let whole = line.first == 0 && usize::from(line.end) == T::ELEMENTS && args.lanes == V::LANES;
                total = if const { T::SHORT } && whole {
                    Self::repeat::<V, false>(args, line, total)
                } else {
                    Self::repeat::<V, true>(args, line, total)
                };
            }
            all_finite(total)
        }
    }
}
