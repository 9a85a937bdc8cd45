//! Running one axis's transform over lines of vectors.

use std::marker::PhantomData;

use tilewright_vector::{Kernel, Vector};

use crate::Loop;
use crate::outliers::LeastMagnitude;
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
    /// Whether the elements are a block's own, whose sizes someone wants to know about.
    pub watched: bool,
}

/// What a transform saw of the elements that it read or wrote, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// None is much smaller than those that it was mixed with, except by chance.
    Even,
    /// Some may be. Only a closer look can tell.
    Uneven,
    /// Some are infinite or NaN.
    NotFinite,
}

/// How much smaller than another an element must be to count as uneven. Closer looks must ask for at least this much.
pub const UNEVEN: f32 = 1024.0;

/// The extremes of each lane's magnitudes, zeros aside. They are compared as integers, so NaN is the largest.
#[derive(Clone, Copy)]
pub(super) struct Extremes<V> {
    largest: V,
    /// The least of the lines' largest, and the largest of their least.
    quietest_line: LeastMagnitude<V>,
    highest_floor: V,
}

impl<V: Vector> Extremes<V> {
    #[inline(always)]
    fn new(zero: V) -> Self {
        Self { largest: zero, quietest_line: LeastMagnitude::new(zero), highest_floor: zero }
    }

    #[inline(always)]
    fn add_line(&mut self, least: V, largest: V) {
        self.largest = self.largest.max_bits(largest);
        self.quietest_line.add(largest);
        self.highest_floor = self.highest_floor.max_bits(least);
        if largest.less_bits(least * least.filled(UNEVEN)) == 0 {
            // Uneven in every lane, which needs no other line to show it.
            self.quietest_line.add(least.filled(f32::MIN_POSITIVE));
        }
    }

    #[inline(always)]
    fn verdict(&self) -> Verdict {
        let small = self.quietest_line.value().min_bits(self.highest_floor);
        if !all_finite(self.largest) {
            Verdict::NotFinite
        } else if (small * small.filled(UNEVEN)).less_bits(self.largest) != 0 {
            Verdict::Uneven
        } else {
            Verdict::Even
        }
    }
}

pub(super) type LineFn = unsafe fn(&LineArgs) -> Verdict;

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
    watched: bool,
    extremes: Extremes<V>,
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
    /// `COUNT` is the transform's elements.
    #[inline(always)]
    pub unsafe fn set_elements<const COUNT: usize>(&mut self, values: &[V; COUNT]) {
        for index in 0..COUNT {
            if !EDGE || self.present & (1 << index) != 0 {
                let to = self.natural.wrapping_offset(index as isize * self.steps[NATURAL]);
                // SAFETY: the element exists.
                unsafe { store(values[index], to, EDGE && self.masked, self.mask) }
            }
        }
        self.watch(values);
    }

    /// Notes the magnitudes of a line's elements, if anyone wants to know.
    #[inline(always)]
    pub fn watch<const COUNT: usize>(&mut self, values: &[V; COUNT]) {
        if self.watched {
            let (mut least, mut largest) = (LeastMagnitude::new(self.zero), self.zero);
            for index in 0..COUNT {
                if !EDGE || self.present & (1 << index) != 0 {
                    let magnitude = values[index].abs();
                    least.add(magnitude);
                    largest = largest.max_bits(magnitude);
                }
            }
            self.extremes.add_line(least.value(), largest);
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
    unsafe fn repeat<V: Vector, const EDGE: bool>(
        args: &LineArgs,
        line: &Line,
        mut extremes: Extremes<V>,
    ) -> Extremes<V> {
        let [outer, middle, inner] = args.repeats;
        let present = ((1u128 << line.end) - (1u128 << line.first)) as u64;
        let (steps, masked, watched) = (args.steps, args.lanes < V::LANES, args.watched);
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
                        let mut access = Access::<V, EDGE> {
                            natural,
                            spectral,
                            steps,
                            present,
                            masked,
                            mask,
                            zero,
                            watched,
                            extremes,
                        };
                        T::apply(&mut access);
                        extremes = access.extremes;
                        natural = natural.wrapping_offset(inner.steps[NATURAL]);
                        spectral = spectral.wrapping_offset(inner.steps[SPECTRAL]);
                    }
                }
            }
        }
        extremes
    }
}

impl<T: Linear> Kernel for Lines<T> {
    type Args = LineArgs;
    type Output = Verdict;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &LineArgs) -> Verdict {
        // SAFETY: the unchecked form runs only where every element and lane exists.
        unsafe {
            let mut extremes = Extremes::new(V::splat(0.0));
            for line in &*args.lines {
                let whole = line.first == 0 && usize::from(line.end) == T::ELEMENTS && args.lanes == V::LANES;
                extremes = if const { T::SHORT } && whole {
                    Self::repeat::<V, false>(args, line, extremes)
                } else {
                    Self::repeat::<V, true>(args, line, extremes)
                };
            }
            if args.watched { extremes.verdict() } else { Verdict::Even }
        }
    }
}
