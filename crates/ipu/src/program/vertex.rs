//! What a vertex is, and all that it can see.

use std::fmt::Debug;

use tilewright_core::{Cast, Format, Scalar};

use super::Shard;
use crate::Machine;

/// Code that runs on one tile, with the estimator of its cycles.
pub trait Vertex: Debug + Send + Sync {
    /// What profiles call it.
    fn name(&self) -> &str;

    /// How long it takes on pieces of these sizes.
    fn cycles(&self, machine: &Machine, inputs: &[Piece], output: Piece) -> Cycles;

    /// Does its work. It sees its own tile's pieces and nothing else.
    fn run(&self, inputs: &[Operand], output: &mut Output);
}

/// The time that a vertex takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cycles {
    /// The instructions of one worker. A tile's workers run such vertices side by side.
    Worker(u64),
    /// The tile's cycles, for a vertex that uses all the workers.
    Tile(u64),
}

/// One tile's piece of a variable, without its values.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// Which elements these are.
    pub shard: &'a Shard,
    /// Their format.
    pub format: Format,
}

impl Piece<'_> {
    /// The number of elements.
    pub(crate) fn count(&self) -> u64 {
        self.shard.len() as u64
    }

    /// The bytes in one.
    pub(crate) fn size(&self) -> u64 {
        self.format.dtype().size() as u64
    }
}

/// A piece to read.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Which elements these are.
    pub shard: &'a Shard,
    /// Their format.
    pub format: Format,
    /// Their values, row by row. Every format of the chip's arithmetic fits an `f64` exactly.
    pub values: &'a [f64],
}

/// A piece to write. It starts as zeros, and keeps what earlier steps wrote.
#[derive(Debug)]
pub struct Output<'a> {
    /// Which elements these are.
    pub shard: &'a Shard,
    /// Their format.
    pub format: Format,
    /// The innermost loop's counter; 0 outside a loop.
    pub iteration: usize,
    pub(crate) values: &'a mut [f64],
    /// The tile's rounding mode, with random numbers of this call's own.
    pub(crate) rounding: Cast,
}

impl Output<'_> {
    /// The values so far.
    pub fn values(&self) -> &[f64] {
        self.values
    }

    /// Stores a value, rounded to the format as the chip would.
    pub fn set(&mut self, at: usize, value: f64) {
        self.values[at] = converted(Scalar::Float(value), self.format, &self.rounding, at as u64);
    }
}

/// The value that a cast leaves in memory. An unsigned 64-bit integer is held as the signed one with the same bits.
pub(crate) fn converted(value: Scalar, to: Format, cast: &Cast, index: u64) -> f64 {
    use tilewright_core::DType::{F32, U64};
    match (value, to.dtype()) {
        // The chip rounds floats to nearest in any mode.
        (Scalar::Float(value), F32) if !cast.saturate => f64::from(value as f32),
        (_, U64) => cast.encode(value, to, index) as i64 as f64,
        _ => to.decode(cast.encode(value, to, index)).to_f64(),
    }
}

/// What a value in memory stands for.
pub(crate) fn scalar(value: f64, format: Format) -> Scalar {
    if format.dtype().is_float() { Scalar::Float(value) } else { Scalar::Integer((value as i64).into()) }
}
