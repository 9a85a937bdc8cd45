//! Vertices that move values within a tile without changing them.

use crate::estimate::support::Support;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Cycles, Operand, Output, PADDING, Piece, Vertex};
use crate::{Machine, Precision};

/// Cycles to copy or fill a piece in one contiguous run.
fn stream_cycles(machine: &Machine, piece: Piece) -> Cycles {
    Cycles::Tile((piece.count() * piece.size()).div_ceil(machine.memcpy_bytes_per_cycle))
}

/// How much a vertex can move at a time when it changes the order of elements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unit {
    /// A whole load.
    Load,
    /// One element.
    Element,
}

impl Unit {
    fn count_in(self, piece: Piece) -> u64 {
        match self {
            Self::Load => (piece.count() * piece.size()).div_ceil(DATA_PATH_BYTES),
            Self::Element => piece.count(),
        }
    }
}

/// The tile's part of a rearrangement.
///
/// A variable's elements always have the same order here, and the exchange carries the reordering. On the chip they
/// lie in blocks, and this is the work of taking those apart or putting them together.
#[derive(Debug)]
pub(crate) enum Regroup {
    /// Copies the piece as it is.
    Copy,
    /// Collects each unit from its own place.
    Gather(Unit),
    /// Makes another axis the innermost.
    Transpose(Unit),
}

impl Vertex for Regroup {
    fn name(&self) -> &str {
        match self {
            Self::Copy => "copy",
            Self::Gather(_) => "gather",
            Self::Transpose(_) => "transpose",
        }
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        match *self {
            Self::Copy => stream_cycles(machine, output),
            Self::Gather(unit) => Cycles::Tile(unit.count_in(output) * machine.overheads.gather),
            Self::Transpose(unit) => Cycles::Tile(unit.count_in(output) * machine.overheads.transpose),
        }
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        output.values.copy_from_slice(inputs[0].values);
    }
}

/// Transposes a joint plan's weights where they lie: `[groups, 1, 1, rows, columns]`, padded in the columns.
#[derive(Debug)]
pub(crate) struct TransposeInPlace(pub Unit);

impl Vertex for TransposeInPlace {
    fn name(&self) -> &str {
        "transpose"
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        Regroup::Transpose(self.0).cycles(machine, &[], output)
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let (from, to) = (inputs[0].shard.sizes(), output.shard.sizes());
        for (at, value) in output.values.iter_mut().enumerate() {
            let (group, row, column) = (at / (to[3] * to[4]), at / to[4] % to[3], at % to[4]);
            *value =
                if column < from[3] { inputs[0].values[(group * from[3] + column) * from[4] + row] } else { PADDING };
        }
    }
}

/// Copies between a variable with a row for each iteration and one that holds the current row.
#[derive(Debug)]
pub(crate) struct Slice {
    pub support: Support,
    pub precision: Precision,
    /// Whether it writes the row, as opposed to reading it.
    pub updates: bool,
}

impl Vertex for Slice {
    fn name(&self) -> &str {
        if self.updates { "dynamic update" } else { "dynamic slice" }
    }

    fn cycles(&self, _: &Machine, _: &[Piece], output: Piece) -> Cycles {
        Cycles::Tile(self.support.slice(output.shard.part.len() as u64, self.precision))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let len = output.shard.part.len();
        let row = output.iteration * len..(output.iteration + 1) * len;
        match self.updates {
            true => output.values[row].copy_from_slice(inputs[0].values),
            false => output.values.copy_from_slice(&inputs[0].values[row]),
        }
    }
}

/// Writes one value everywhere.
#[derive(Debug)]
pub(crate) struct Fill(pub f64);

impl Vertex for Fill {
    fn name(&self) -> &str {
        "fill"
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        stream_cycles(machine, output)
    }

    fn run(&self, _: &[Operand], output: &mut Output) {
        output.values.fill(self.0);
    }
}

/// Stores the tile's cycle counter. The simulator keeps no clock, so it stores zero; a profile has the cycles.
#[derive(Debug)]
pub(crate) struct ReadClock;

impl Vertex for ReadClock {
    fn name(&self) -> &str {
        "cycle counter"
    }

    fn cycles(&self, _: &Machine, _: &[Piece], _: Piece) -> Cycles {
        // Its two halves are read and stored.
        Cycles::Worker(4)
    }

    fn run(&self, _: &[Operand], output: &mut Output) {
        output.values.fill(0.0);
    }
}
