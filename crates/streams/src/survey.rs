//! Looking over a tensor's values: how large they are, and what a cast would do to them.

use std::ops::Range;
use std::slice;

use tilewright_core::{Cast, CastAccuracy, DType, Format, Tolerance};
use tilewright_vector::{Kernel, Supported, Vector};

use crate::tile::{Buffer, Window};
use crate::{Base, Converter, Walk};

/// The elements in a tile of a survey's walk; its buffers then share L1.
pub const TILE: usize = 1024;

/// Independent sums, which the compiler may keep in vectors.
const LANES: usize = 16;

/// Some tiles of a tensor, which is the first of its walk.
pub struct Survey<'a> {
    /// The instructions to use.
    pub isa: Supported,
    /// Its tiles have at most [`TILE`] elements. A second tensor gives indices for stochastic rounding.
    pub walk: &'a Walk,
    /// The tensor.
    pub base: Base,
    /// Its format.
    pub format: Format,
    /// The tiles to look at.
    pub tiles: Range<usize>,
}

impl Survey<'_> {
    /// The largest finite magnitude, or 0.
    ///
    /// # Safety
    /// The base is that of a readable tensor with the walk's strides and the format.
    pub unsafe fn largest(&self) -> f64 {
        let (widen, mut buffer) = (Converter::new(self.isa, self.format, DType::F64, &Cast::default()), Buffer::new());
        let largest = self.tiles.clone().map(|tile| self.walk.place(tile)).map(|place| {
            let values = Window::dense(buffer.pointer(), 8, place.extent);
            // SAFETY: the caller vouches for the tensor, and the converter fills the buffer that the kernel reads.
            unsafe {
                widen.run_tile(place.window(0, self.base), values, place.extent, None);
                self.isa.run::<Largest>(&(values.base.pointer().cast_const().cast(), place.len()))
            }
        });
        largest.fold(0.0, f64::max)
    }

    /// What a cast would do.
    ///
    /// # Safety
    /// As for [`largest`](Self::largest).
    pub unsafe fn accuracy(&self, to: Format, cast: &Cast, tolerance: Tolerance) -> CastAccuracy {
        let widen = |format: Format| Converter::new(self.isa, format, DType::F64, &Cast::default());
        let (before, narrow, after) = (widen(self.format), Converter::new(self.isa, self.format, to, cast), widen(to));
        let range = match (to.float_encoding(), to.dtype().integer_range()) {
            // Halfway to the value that the format would have next.
            (Some(encoding), _) => {
                let limit = encoding.largest() + (encoding.largest() - encoding.decode(encoding.max_code - 1)) / 2.0;
                let limit = if encoding.encode(limit, false) == encoding.max_code { limit.next_up() } else { limit };
                [-limit, limit]
            }
            (_, Some((least, most))) => [(least as f64 - 1.0).min((least as f64).next_down()), most as f64 + 1.0],
            (None, None) => [f64::NEG_INFINITY, f64::INFINITY],
        };
        let mut buffers = [Buffer::new(), Buffer::new(), Buffer::new()];
        let [original, narrowed, restored] = buffers.each_mut().map(Buffer::pointer);
        let figures = self.tiles.clone().map(|tile| self.walk.place(tile)).map(|place| {
            let (source, extent, len) = (place.window(0, self.base), place.extent, place.len());
            // SAFETY: the caller vouches for the tensor, and the converters fill the buffers that the kernel reads.
            unsafe {
                before.run_tile(source, Window::dense(original, 8, extent), extent, None);
                narrow.run_tile(source, Window::dense(narrowed, to.dtype().size(), extent), extent, place.indices(1));
                after.run(narrowed, restored, len);
                self.isa.run::<Compare>(&Compare { runs: [original.cast(), restored.cast()], len, range, tolerance })
            }
        });
        figures.fold(CastAccuracy::default(), CastAccuracy::merge)
    }
}

/// Takes a readable run.
struct Largest;

impl Kernel for Largest {
    type Args = (*const f64, usize);
    type Output = f64;

    #[inline(always)]
    unsafe fn run<V: Vector>(&(values, len): &Self::Args) -> f64 {
        // Magnitudes order as their bits do, and a maximum of integers vectorises.
        let mut largest = 0;
        // SAFETY: the caller vouches for the run.
        for value in unsafe { slice::from_raw_parts(values, len) } {
            largest = largest.max(if value.is_finite() { value.abs().to_bits() as i64 } else { 0 });
        }
        f64::from_bits(largest as u64)
    }
}

/// Both runs are readable and writable up to the next multiple of [`LANES`].
struct Compare {
    /// The values before and after.
    runs: [*mut f64; 2],
    len: usize,
    /// Values at or beyond these overflow.
    range: [f64; 2],
    tolerance: Tolerance,
}

impl Kernel for Compare {
    type Args = Self;
    type Output = CastAccuracy;

    #[inline(always)]
    unsafe fn run<V: Vector>(&Self { runs, len, range, tolerance }: &Self) -> CastAccuracy {
        let padded = len.next_multiple_of(LANES);
        // SAFETY: the caller vouches for the runs, and zeros fill what was not written.
        let [before, after] = runs.map(|run| unsafe {
            run.add(len).write_bytes(0, padded - len);
            slice::from_raw_parts_mut(run, padded)
        });
        let (mut beyond_tolerance, mut overflowed, mut underflowed, mut max_error) = (0, 0, 0, 0);
        for (value, error) in before.iter_mut().zip(after.iter_mut()) {
            let (x, y) = (*value, *error);
            let (moved, finite) = ((y - x).abs(), x.is_finite() & y.is_finite());
            let close = finite & (moved <= tolerance.absolute + tolerance.relative * x.abs());
            beyond_tolerance += u64::from(!(close | (x == y) | (x.is_nan() & y.is_nan())));
            overflowed += u64::from(x.is_finite() & ((x <= range[0]) | (x >= range[1]) | !y.is_finite()));
            underflowed += u64::from((x.abs() > 0.0) & (y == 0.0) & (x > range[0]) & (x < range[1]));
            (*value, *error) = if finite { (x, moved) } else { (0.0, 0.0) };
            max_error = max_error.max(error.to_bits() as i64);
        }
        let (value_squares, error_squares) = (sum_of_squares(before), sum_of_squares(after));
        let (count, max_error) = (len as u64, f64::from_bits(max_error as u64));
        CastAccuracy { count, beyond_tolerance, overflowed, underflowed, max_error, error_squares, value_squares }
    }
}

#[inline(always)]
fn sum_of_squares(values: &[f64]) -> f64 {
    let mut sums = [0.0; LANES];
    for chunk in values.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            sums[lane] += chunk[lane] * chunk[lane];
        }
    }
    sums.iter().sum()
}
