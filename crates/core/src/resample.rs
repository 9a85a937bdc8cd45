//! Pools and interpolation: each result is made from a few inputs, which are chosen along each axis separately.

use std::ops::Range;

use crate::{Result, ensure};

/// The most taps along one axis, over all its results.
const MAX_TAPS: usize = 1 << 26;

/// One input that a result reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap {
    /// Its place along the axis.
    pub index: usize,
    /// Its share of a sum.
    pub weight: f32,
}

/// The taps of every result along one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisTaps {
    input_len: usize,
    taps: Vec<Tap>,
    results: Vec<Range<usize>>,
}

impl AxisTaps {
    /// Has `fill` list the taps of each of `len` results, up to `width` apiece.
    pub fn new(input_len: usize, len: usize, width: usize, mut fill: impl FnMut(usize, &mut Vec<Tap>)) -> Result<Self> {
        ensure!(
            len.saturating_mul(width.max(1)) <= MAX_TAPS,
            "{len} windows of {width} on one axis are past the limit of 2^26 taps"
        );
        let (mut taps, mut results, mut own) = (Vec::new(), Vec::with_capacity(len), Vec::new());
        for result in 0..len {
            fill(result, &mut own);
            results.push(taps.len()..taps.len() + own.len());
            taps.append(&mut own);
        }
        ensure!(taps.iter().all(|tap| tap.index < input_len), "a tap lies outside an axis of {input_len}");
        Ok(Self { input_len, taps, results })
    }

    /// The lengths of the input and of the result.
    pub fn lengths(&self) -> (usize, usize) {
        (self.input_len, self.results.len())
    }

    /// The taps of one result; each is inside the input.
    #[inline]
    pub fn of(&self, result: usize) -> &[Tap] {
        &self.taps[self.results[result].clone()]
    }

    /// The mean number of taps of a result.
    pub fn width(&self) -> f64 {
        self.taps.len() as f64 / self.results.len().max(1) as f64
    }

    /// Whether each result is the input at its own place.
    pub fn is_identity(&self) -> bool {
        self.results.len() == self.input_len
            && (0..self.input_len).all(|index| self.of(index) == [Tap { index, weight: 1.0 }])
    }
}

/// A result's taps are every combination of its taps along the axes, with their weights multiplied.
#[derive(Clone, Debug, PartialEq)]
pub struct Resampling {
    /// One for each axis; none where the axis is left as it is.
    pub axes: Vec<Option<AxisTaps>>,
    /// Whether a result is its largest tap, or NaN if any is, in place of their weighted sum.
    pub maximum: bool,
    /// The result that has no taps.
    pub fill: f32,
}

/// An operation on each run along a tensor's last axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOp {
    /// `exp(x) / sum(exp(x))`.
    Softmax,
    /// The logarithm of that.
    LogSoftmax,
    /// `x / sqrt(mean(x * x) + epsilon) * scale + bias`, with a scale and a bias for each place in the run.
    Normalize {
        /// Whether the run's mean is first taken from `x`.
        centre: bool,
        /// Keeps the root above zero.
        epsilon: f32,
    },
}
