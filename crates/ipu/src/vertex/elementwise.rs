//! Vertices that work element by element on tensors of the same shape, or on the rows of one.

use tilewright_core::Activation;
use tilewright_core::map::Expr;

use crate::estimate::support::Support;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Cycles, Operand, Output, Piece, Vertex};
use crate::{Machine, Precision};

/// A worker's instructions to fetch its pointers and its share of the work.
const START_UP: u64 = 20;

/// Cycles for all the workers to spend `instructions` on each vector of a piece.
pub(super) fn per_vector(machine: &Machine, piece: Piece, instructions: u64) -> Cycles {
    let vectors = (piece.count() * piece.size()).div_ceil(DATA_PATH_BYTES);
    Cycles::Tile(machine.workers_per_tile * (START_UP + instructions * vectors.div_ceil(machine.workers_per_tile)))
}

/// Adds up the rows of a convolution's partial sums, in float.
#[derive(Debug)]
pub(crate) struct AddRows {
    pub support: Support,
    pub from: Precision,
    pub to: Precision,
}

impl Vertex for AddRows {
    fn name(&self) -> &str {
        "add partials"
    }

    fn cycles(&self, _: &Machine, inputs: &[Piece], output: Piece) -> Cycles {
        Cycles::Tile(self.support.stage(output.count(), inputs[0].shard.rows.len() as u64, self.from, self.to))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let mut sums = vec![0f32; output.shard.len()];
        for row in inputs[0].values.chunks(sums.len()) {
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += value as f32);
        }
        sums.into_iter().enumerate().for_each(|(at, sum)| output.set(at, sum.into()));
    }
}

/// `output += input`, for the sums of a loop's iterations.
#[derive(Debug)]
pub(crate) struct Accumulate {
    pub support: Support,
    pub precision: Precision,
}

impl Vertex for Accumulate {
    fn name(&self) -> &str {
        "add in place"
    }

    fn cycles(&self, _: &Machine, _: &[Piece], output: Piece) -> Cycles {
        Cycles::Tile(self.support.add_in_place(output.count(), self.precision))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        ScaledAdd { keep: 1.0, scale: 1.0 }.run(inputs, output);
    }
}

/// `output = keep * output + scale * input`.
#[derive(Debug)]
pub(crate) struct ScaledAdd {
    pub keep: f32,
    pub scale: f32,
}

impl Vertex for ScaledAdd {
    fn name(&self) -> &str {
        "scaled add"
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        // One instruction loads, and another loads and stores; the arithmetic runs beside them.
        per_vector(machine, output, 2)
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        for (at, &value) in inputs[0].values.iter().enumerate() {
            output.set(at, (self.keep * output.values[at] as f32 + self.scale * value as f32).into());
        }
    }
}

/// `output = activation(output + bias + residual)` on a run of `[batch, channels, field]`. It reads the bias and then
/// the residual, where it has them.
#[derive(Debug)]
pub(crate) struct Finish {
    pub has_bias: bool,
    pub activation: Option<Activation>,
}

impl Vertex for Finish {
    fn name(&self) -> &str {
        "epilogue"
    }

    fn cycles(&self, machine: &Machine, inputs: &[Piece], output: Piece) -> Cycles {
        // A load and a store, an addition for each operand and one instruction for the activation.
        per_vector(machine, output, 2 + inputs.len() as u64 + u64::from(self.activation.is_some()))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let (sizes, (bias, residual)) = (output.shard.sizes(), inputs.split_at(self.has_bias.into()));
        for (at, index) in output.shard.part.clone().enumerate() {
            let channel = index / sizes[2] % sizes[1];
            let bias = bias.iter().map(|bias| bias.values[channel - bias.shard.region[0].start]);
            let terms = bias.chain(residual.iter().map(|residual| residual.values[at]));
            let sum = terms.fold(output.values[at] as f32, |sum, term| sum + term as f32).into();
            output.set(at, self.activation.map_or(sum, |activation| activation.apply(sum)));
        }
    }
}

/// Evaluates an expression, and rounds its value once.
#[derive(Debug)]
pub(crate) struct Evaluate(pub Expr);

impl Vertex for Evaluate {
    fn name(&self) -> &str {
        "expression"
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], output: Piece) -> Cycles {
        // An instruction for each load and operation, and the store.
        per_vector(machine, output, self.0.nodes().len() as u64 + 1)
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let mut elements = vec![0.0; inputs.len()];
        for at in 0..output.shard.len() {
            elements.iter_mut().zip(inputs).for_each(|(element, input)| *element = input.values[at]);
            output.set(at, self.0.evaluate(&elements));
        }
    }
}
