//! The cast vertices, and those that stand in for FP8 instructions on chips without them.

use std::ops::Range;

use tilewright_core::DType::{F16, F32, I8, I16, I32, I64, U8, U64};
use tilewright_core::{Cast, DType, Format, Rounding, Scalar, Tolerance};

use super::elementwise::per_vector;
use crate::Machine;
use crate::program::{Cycles, Operand, Output, Piece, Vertex, converted, scalar};

/// A worker's cycles to convert `count` contiguous elements.
fn core_cycles(count: u64, from: DType, to: DType) -> u64 {
    let vectorised = |width: u64, each: u64| {
        19 + each * (count / width) + u64::from(width.ilog2() + 2 * (count % width).count_ones())
    };
    let unrolled =
        |width: u64, first: u64, each: u64| (count / width).checked_sub(1).map_or(0, |more| first + each * more);
    let bytewise = |each: u64, per_byte: u64| {
        let tail = match count % 8 {
            0 => 2,
            1..=3 => per_byte,
            rest => per_byte * rest,
        };
        4 + unrolled(8, 0, each) + tail
    };
    match (from, to) {
        (F32, F16) => vectorised(4, 2),
        (F16, F32) => vectorised(2, 1),
        (F16, _) if to.is_fp8() => vectorised(8, 2),
        (_, F16) if from.is_fp8() => vectorised(4, 1),
        (_, I64 | U64) => 3 + count * (4 + u64::from(matches!(from, I32 | I16 | I8))),
        (U8, F16) => 4 + unrolled(4, 14, 9) + [2, 12, 14, 22][count as usize % 4],
        (F16, I8 | U8) => 8 + unrolled(4, 19, 16) + [2, 14, 21, 29][count as usize % 4],
        (_, I8 | U8) if from.is_fp8() => bytewise(28, 5),
        (I8 | U8, _) if to.is_fp8() => bytewise(37, 7),
        _ if from.is_fp8() && to.is_fp8() => bytewise(13, 5),
        _ => 19 + 2 * count,
    }
}

/// Which of a tile's elements a cast vertex takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CastShare {
    /// All, shared among the workers.
    AllWorkers,
    /// These runs, on one worker.
    Runs(Vec<Range<usize>>),
}

/// How each value is converted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conversion {
    /// The caller's rounding and clamping; without it, the tile's rounding mode.
    pub cast: Option<Cast>,
    /// Whether FP8 on either side is taken at a scale of 0, whatever its metadata says.
    pub ignores_scale: bool,
}

#[derive(Debug)]
pub(crate) struct CastVertex {
    pub share: CastShare,
    pub conversion: Conversion,
}

impl Vertex for CastVertex {
    fn name(&self) -> &str {
        match &self.share {
            CastShare::AllWorkers => "cast, all workers",
            CastShare::Runs(runs) if runs.len() == 1 => "cast, one worker",
            CastShare::Runs(_) => "cast, 2-D",
        }
    }

    fn cycles(&self, machine: &Machine, inputs: &[Piece], output: Piece) -> Cycles {
        let core = |count| core_cycles(count, inputs[0].format.dtype(), output.format.dtype());
        let workers = machine.workers_per_tile;
        match &self.share {
            CastShare::AllWorkers => Cycles::Tile(12 + workers * (18 + core(output.count().div_ceil(workers)))),
            CastShare::Runs(runs) => {
                let per_run = if runs.len() == 1 { 0 } else { 11 };
                Cycles::Worker(5 + runs.iter().map(|run| per_run + core(run.len() as u64)).sum::<u64>())
            }
        }
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let (from, to, Conversion { cast, ignores_scale }) = (inputs[0].format, output.format, self.conversion);
        // A caller's random numbers follow the element's place in the tensor, so they do not depend on the tiles.
        let cast = cast.map_or(output.rounding, |cast| cast.skip(output.shard.part.start as u64));
        let factor = if ignores_scale { 2f64.powi(to.scale() - from.scale()) } else { 1.0 };
        let whole = 0..output.shard.len();
        let runs = match &self.share {
            CastShare::AllWorkers => std::slice::from_ref(&whole),
            CastShare::Runs(runs) => runs,
        };
        for at in runs.iter().cloned().flatten() {
            let value = inputs[0].values[at] * factor;
            // Clamping is a mode of the arithmetic, which only an overflow sets off: infinity has none.
            let cast = Cast { saturate: cast.saturate && (value.is_finite() || !to.dtype().is_float()), ..cast };
            output.values[at] = converted(scalar(value, from), to, &cast, at as u64);
        }
    }
}

/// Multiplies floats by a power of two, on their way to or from FP8 through half.
#[derive(Debug)]
pub(crate) struct Rescale {
    pub exponent: i32,
    /// The cast to FP8 that follows, if one does.
    pub before: Option<Cast>,
}

/// The same value with the bits that half would round away replaced by one sticky bit, so that the later rounding to
/// FP8 still sees which side of a tie it was on.
fn with_sticky_bit(value: f32) -> f32 {
    /// The sticky bit of a normal half; it is higher where half runs out of bits sooner.
    const STICKY_BIT: i32 = 15;
    let exponent = (value.to_bits() >> 23 & 0xff) as i32 - 127;
    let smallest_half_bit = 23 - (exponent + 24);
    match STICKY_BIT.max(smallest_half_bit) {
        bit @ ..23 if value.is_finite() => {
            let low = (1 << bit) - 1;
            f32::from_bits(value.to_bits() & !low | u32::from(value.to_bits() & low != 0) << bit)
        }
        _ => value,
    }
}

impl Vertex for Rescale {
    fn name(&self) -> &str {
        if self.before.is_some() { "scale with sticky bit" } else { "scale" }
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        // A load, a multiplication and a store; the sticky bit takes a mask, a comparison and a merge for each float.
        per_vector(machine, output, if self.before.is_some() { 9 } else { 3 })
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        for (result, &value) in output.values.iter_mut().zip(inputs[0].values) {
            let scaled = value as f32 * 2f32.powi(self.exponent);
            *result = f64::from(match self.before {
                Some(cast) if cast.saturate && value.is_finite() && scaled.is_infinite() => f32::MAX.copysign(scaled),
                Some(Cast { rounding: Rounding::Nearest, .. }) => with_sticky_bit(scaled),
                _ => scaled,
            });
        }
    }
}

/// Writes, for each value, whether a cast would keep it within a tolerance.
#[derive(Debug)]
pub(crate) struct CheckAccuracy {
    pub to: Format,
    pub tolerance: Tolerance,
}

impl Vertex for CheckAccuracy {
    fn name(&self) -> &str {
        "check accuracy"
    }

    fn cycles(&self, machine: &Machine, inputs: &[Piece], output: Piece) -> Cycles {
        let (count, from, to) =
            (output.count().div_ceil(machine.workers_per_tile), inputs[0].format.dtype(), self.to.dtype());
        // There and back; then a difference, two magnitudes, the allowance, a comparison and a store.
        Cycles::Tile(
            12 + machine.workers_per_tile
                * (18 + core_cycles(count, from, to) + core_cycles(count, to, from) + 6 * count),
        )
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        for (survives, &value) in output.values.iter_mut().zip(inputs[0].values) {
            let cast = converted(Scalar::Float(value), self.to, &Cast::default(), 0);
            let allowed = self.tolerance.absolute + self.tolerance.relative * value.abs();
            let is_same = cast == value || (cast.is_nan() && value.is_nan());
            *survives = u8::from(is_same || (cast.is_finite() && (cast - value).abs() <= allowed)).into();
        }
    }
}
