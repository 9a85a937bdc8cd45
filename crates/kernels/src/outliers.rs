//! Finding values so much larger than their neighbours that a fast algorithm's rounding would swamp the rest.

use tilewright_vector::{Kernel, Supported, Vector};

use crate::nest::{arrange, iterations, take_inner};
use crate::place::reach;
use crate::{Loop, Nest, Place, for_each_offset};

/// What counts as an outlier. A value is *dwarfed* if the largest one mixed with it is over `ratio` times as large.
/// Zeros are not dwarfed, since they are common and an outlier's rounding error is never zero.
#[derive(Clone, Copy, Debug)]
pub struct OutlierTest {
    /// See above.
    pub ratio: f32,
    /// Chance dwarfs a few values; more than one in this many of those that are mixed and not zero is not chance.
    pub one_in: usize,
    /// Whether one outlier reaches every lane, so that a single vector dwarfed in all of them is not chance either.
    pub lanes_share: bool,
}

/// Each lane's least magnitude that is not zero.
#[derive(Clone, Copy)]
pub(crate) struct LeastMagnitude<V>(V);

impl<V: Vector> LeastMagnitude<V> {
    /// Adding this turns zero into the largest integer, and keeps the order of the rest.
    const SHIFT: u32 = 0x7fff_ffff;

    #[inline(always)]
    pub fn new(any: V) -> Self {
        Self(any.filled(f32::from_bits(Self::SHIFT)))
    }

    #[inline(always)]
    pub fn add(&mut self, magnitude: V) {
        self.0 = self.0.min_bits(magnitude.add_bits(Self::new(magnitude).0));
    }

    /// Zero if there was none.
    #[inline(always)]
    pub fn value(self) -> V {
        self.0.add_bits(self.0.filled(f32::from_bits(Self::SHIFT.wrapping_neg())))
    }
}

/// Tests a block. `lanes` elements lie side by side, `mixed` walks the elements that a transform mixes, and `apart`
/// walks the rest.
pub fn has_outliers(
    isa: Supported,
    place: Place,
    lanes: usize,
    mut apart: Nest<1>,
    mut mixed: Nest<1>,
    test: OutlierTest,
) -> bool {
    let all = [Loop::new(lanes, [1])];
    let from = place.readable(reach(apart.iter().chain(&mixed).chain(&all), 0));
    arrange(&mut mixed, 0);
    arrange(&mut apart, 0);
    if iterations(&mixed) == 0 {
        return false;
    }
    // A fourth mixed loop is tested as if it were apart, which only transforms on four axes would need.
    let (inner, [repeat]) = (take_inner(&mut mixed), take_inner(&mut apart));
    apart.extend(mixed);
    let width = isa.isa().lanes();
    let mut found = false;
    for_each_offset(&apart, [0], &mut |[at]| {
        for first in (0..lanes).step_by(width) {
            let scan = Scan {
                from: from.wrapping_offset(at).wrapping_add(first),
                lanes: width.min(lanes - first),
                repeat,
                mixed: inner,
                test,
            };
            // SAFETY: the reach was checked above.
            found = found || unsafe { isa.run::<Scan>(&scan) };
        }
    });
    found
}

/// Every element that the loops name must be readable.
struct Scan {
    from: *const f32,
    lanes: usize,
    repeat: Loop<1>,
    mixed: [Loop<1>; 3],
    test: OutlierTest,
}

impl Kernel for Scan {
    type Args = Self;
    type Output = bool;

    #[inline(always)]
    unsafe fn run<V: Vector>(scan: &Self) -> bool {
        let [outer, middle, inner] = scan.mixed;
        // SAFETY: every load is of the lanes in use, at an offset that the loops name.
        unsafe {
            let (zero, one, mask) = (V::splat(0.0), V::splat(1.0), V::first(scan.lanes));
            macro_rules! for_each_magnitude {
                ($at:expr, |$magnitude:ident| $body:expr) => {
                    for outer_index in 0..outer.len {
                        for middle_index in 0..middle.len {
                            let [at] = middle.advance(outer.advance($at, outer_index), middle_index);
                            for index in 0..inner.len as isize {
                                let $magnitude =
                                    V::load_masked(scan.from.offset(at + index * inner.steps[0]), mask).abs();
                                $body
                            }
                        }
                    }
                };
            }
            // Chance may dwarf a few values of any group. Among inputs it dwarfs so few that a short group needs less.
            let few = if scan.test.lanes_share { 4 } else { ((iterations(&scan.mixed) - 1) / 2).clamp(1, 4) };
            let (few, share) = (V::splat(few as f32), V::splat(1.0 / scan.test.one_in as f32));
            for index in 0..scan.repeat.len {
                let at = scan.repeat.advance([0], index);
                // Two maxima in turn, so that each waits half as long for the last.
                let (mut largest, mut other, mut least) = (zero, zero, LeastMagnitude::new(zero));
                for_each_magnitude!(at, |magnitude| {
                    (largest, other) = (other, magnitude.max(largest));
                    least.add(magnitude);
                });
                let threshold = largest.max(other) * V::splat(1.0 / scan.test.ratio);
                if least.value().less_bits(threshold) == 0 {
                    continue;
                }
                // Lanes of nothing but zeros, the spare ones included, have no say.
                let live = zero.less_bits(threshold);
                let (mut dwarfed, mut allowed, mut whole_vector) = (zero, few, false);
                let decisive = if scan.test.lanes_share && live.count_ones() >= 4 { live } else { u32::MAX };
                for_each_magnitude!(at, |magnitude| {
                    let small = magnitude.if_less(threshold, magnitude, zero);
                    if decisive != u32::MAX {
                        whole_vector |= magnitude.less_bits(threshold) == decisive && zero.less_bits(small) != 0;
                    }
                    dwarfed = dwarfed + zero.if_less(small, one, zero);
                    allowed = allowed + zero.if_less(magnitude, share, zero);
                });
                if whole_vector || allowed.less_bits(dwarfed) != 0 {
                    return true;
                }
            }
            false
        }
    }
}
