//! Softmax and normalisation of rows, each of which is read from memory once.

use tilewright_core::resample::RowOp;
use tilewright_vector::{Kernel, MAX_LANES, Vector};

use crate::codec::{Single, for_each_vector};
use crate::math::exp_of_negative;

const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
/// A sum moves to `f64` after this many elements, so that a long row does not stall it.
const SUM_BLOCK: usize = 2048;
/// Short rows are taken this many at a time, as each waits on its own sums across lanes.
const TOGETHER: usize = 4;

/// Some evenly spaced rows of `len` adjacent elements.
///
/// As a [`Kernel`] it needs each row readable at `from` and writable at `to`, and `len` values readable at each of
/// `scale` and `bias` if it normalises.
pub struct Rows {
    /// What is done to each.
    pub op: RowOp,
    /// The first row.
    pub from: *const f32,
    /// Its result.
    pub to: *mut f32,
    /// The steps between rows, and between their results.
    pub steps: [isize; 2],
    /// How many rows.
    pub count: usize,
    /// The elements in a row.
    pub len: usize,
    /// A normalisation's factors.
    pub scale: *const f32,
    /// A normalisation's addends.
    pub bias: *const f32,
}

/// `values` in the first `count` lanes, and `rest` in the others.
#[inline(always)]
fn only<V: Vector>(values: V, count: usize, rest: f32) -> V {
    if count >= V::LANES {
        return values;
    }
    // SAFETY: holding a vector proves the instructions, and the array has enough lanes for any.
    unsafe { V::load(LANE_NUMBERS.as_ptr()) }.if_less(values.filled(count as f32), values, values.filled(rest))
}

/// For each of `N` rows, the sum over its vectors of `$term`.
macro_rules! sums {
    ($len:expr, |$row:ident, $at:ident, $count:ident| $term:expr) => {{
        let mut totals = [0.0; N];
        for start in (0..$len).step_by(SUM_BLOCK) {
            let mut partial = [V::splat(0.0); N];
            for_each_vector!(V, SUM_BLOCK.min($len - start), |within, $count| for $row in 0..N {
                let $at = start + within;
                partial[$row] = partial[$row] + only($term, $count, 0.0);
            });
            for row in 0..N {
                totals[row] += f64::from(partial[row].sum());
            }
        }
        totals
    }};
}

impl Kernel for Rows {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(rows: &Self) {
        let in_groups = rows.count - rows.count % TOGETHER;
        // SAFETY: the caller vouches for the instructions and for each of the rows.
        unsafe {
            for first in (0..in_groups).step_by(TOGETHER) {
                rows.group::<V, TOGETHER>(first);
            }
            for first in in_groups..rows.count {
                rows.group::<V, 1>(first);
            }
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "an iterator's closure would not be compiled for the instruction set")]
impl Rows {
    #[inline(always)]
    unsafe fn group<V: Vector, const N: usize>(&self, first: usize) {
        let from = std::array::from_fn(|row| self.from.wrapping_offset((first + row) as isize * self.steps[0]));
        let to = std::array::from_fn(|row| self.to.wrapping_offset((first + row) as isize * self.steps[1]));
        // SAFETY: the caller vouches for the instructions and for these rows.
        unsafe {
            match self.op {
                RowOp::Normalize { centre, epsilon } => self.normalize::<V, N>(from, to, centre, epsilon),
                RowOp::Softmax | RowOp::LogSoftmax => self.softmax::<V, N>(from, to),
            }
        }
    }

    #[inline(always)]
    unsafe fn normalize<V: Vector, const N: usize>(
        &self,
        from: [*const f32; N],
        to: [*mut f32; N],
        centre: bool,
        epsilon: f32,
    ) {
        let share = 1.0 / self.len as f64;
        // SAFETY: every access is of `count` lanes from `at`, which lie within a row, the scale and the bias.
        unsafe {
            let (mut means, mut factors) = ([V::splat(0.0); N], [V::splat(0.0); N]);
            if centre {
                let totals = sums!(self.len, |row, at, count| Single::read::<V>(from[row].add(at), count));
                for row in 0..N {
                    means[row] = V::splat((totals[row] * share) as f32);
                }
            }
            let squares = sums!(self.len, |row, at, count| {
                let centred = Single::read::<V>(from[row].add(at), count) - means[row];
                centred * centred
            });
            for row in 0..N {
                factors[row] = V::splat(1.0 / ((squares[row] * share) as f32 + epsilon).sqrt());
            }
            for_each_vector!(V, self.len, |at, count| {
                let (scale, bias) = (Single::read(self.scale.add(at), count), Single::read(self.bias.add(at), count));
                for row in 0..N {
                    let centred = Single::read::<V>(from[row].add(at), count) - means[row];
                    Single::write((centred * factors[row]).mul_add(scale, bias), to[row].add(at), count);
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn softmax<V: Vector, const N: usize>(&self, from: [*const f32; N], to: [*mut f32; N]) {
        // SAFETY: every access is of `count` lanes from `at`, which lie within a row.
        unsafe {
            let mut largest = [V::splat(f32::NEG_INFINITY); N];
            for_each_vector!(V, self.len, |at, count| for row in 0..N {
                largest[row] =
                    only(Single::read::<V>(from[row].add(at), count), count, f32::NEG_INFINITY).max(largest[row]);
            });
            for _ in 0..V::LANES.ilog2() {
                for row in 0..N {
                    let (even, odd) = largest[row].unzip(largest[row]);
                    largest[row] = even.max(odd);
                }
            }
            let totals = sums!(self.len, |row, at, count| {
                let x = Single::read::<V>(from[row].add(at), count) - largest[row];
                // Zero below the range of the exponential, and NaN for NaN.
                let power = x.filled(-87.0).if_less(x, exp_of_negative(x), x.filled(0.0).max(x));
                Single::write(power, to[row].add(at), count);
                power
            });
            for row in 0..N {
                if self.op == RowOp::Softmax {
                    let factor = V::splat(1.0 / totals[row] as f32);
                    for_each_vector!(V, self.len, |at, count| {
                        Single::write(Single::read::<V>(to[row].add(at), count) * factor, to[row].add(at), count)
                    });
                } else {
                    let logarithm = V::splat(totals[row].ln() as f32);
                    for_each_vector!(V, self.len, |at, count| {
                        let x = Single::read::<V>(from[row].add(at), count) - largest[row];
                        Single::write(x - logarithm, to[row].add(at), count)
                    });
                }
            }
        }
    }
}
