//! The vertices of general reductions, and the choice among them.

use std::ops::Range;

use num_integer::Integer;
use tilewright_core::ReduceOp::{Add, And, LogAdd, Max, Min, Or, SquareAdd};
use tilewright_core::{DType, ReduceOp, Scalar};

use crate::Machine;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Cycles, Operand, Output, Piece, Vertex, converted, scalar};

/// The bytes of state that a specialised vertex takes.
const SPECIALISED_STATE: usize = 12;

/// The bytes of state that a general vertex takes, and more for each of its reductions.
const GENERAL_STATE: [usize; 2] = [22, 8];

/// The shapes of work that have a vertex of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Specialisation {
    /// Single outputs, each from a contiguous run.
    Continuous,
    /// One output.
    SingleInput,
    /// Whole vectors of outputs, from rows at one stride.
    Strided,
    /// The same with a second, outer stride.
    StridedOuter,
    /// Any single outputs.
    ScalarRegions,
    /// Anything.
    Default,
}

/// What a stage of a reduction computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub op: ReduceOp,
    pub from: DType,
    pub to: DType,
    pub scale: f64,
    pub update: bool,
}

/// One worker's part of a tile's partials, which are `[_, steps, blocks, rows, width]` and lose the steps and rows.
#[derive(Clone, Debug)]
pub(crate) struct Reduce {
    pub operation: Operation,
    /// Steps, blocks, rows and width.
    pub sizes: [usize; 4],
    /// Its reductions, which number the first axis and the blocks together.
    pub reductions: Range<usize>,
    /// Its outputs in each.
    pub columns: Range<usize>,
    pub specialisation: Specialisation,
}

impl Reduce {
    /// Vertices for one worker's list: the first kind that takes it, or one specialised vertex for each reduction
    /// where that needs less state than a general one for all.
    pub fn for_worker(self, machine: &Machine) -> Vec<Self> {
        let is_general =
            |vertex: &Self| matches!(vertex.specialisation, Specialisation::ScalarRegions | Specialisation::Default);
        let (count, whole) = (self.reductions.len(), self.specialised(machine));
        if is_general(&whole) && SPECIALISED_STATE * count < GENERAL_STATE[0] + GENERAL_STATE[1] * count {
            let single = |at: usize| Self { reductions: at..at + 1, ..whole.clone() }.specialised(machine);
            let singles: Vec<_> = whole.reductions.clone().map(single).collect();
            if !singles.iter().any(is_general) {
                return singles;
            }
        }
        vec![whole]
    }

    fn specialised(self, machine: &Machine) -> Self {
        let (Operation { op, from, to, scale, update }, [steps, blocks, rows, width]) = (self.operation, self.sizes);
        let (outputs, is_single) = (self.columns.len(), self.reductions.len() == 1);
        let fills = |elements: usize, of: DType, bytes: u64| ((elements * of.size()) as u64).is_multiple_of(bytes);
        let (word, load) = (machine.atomic_store_bytes, DATA_PATH_BYTES);
        let (sums, orders) = (matches!(op, Add | SquareAdd | LogAdd), matches!(op, Max | Min));
        let gathers_cheaply = steps == 1 || fills(if width == 1 { rows } else { 1 }, from, word);
        let is_strided = is_single
            && (sums || orders)
            && to.is_float()
            && fills(outputs, to, word)
            && [outputs, width, blocks * rows * width].iter().all(|&elements| fills(elements, from, load));
        let specialisation = match outputs {
            1 if width == 1 && (sums || orders) && gathers_cheaply => Specialisation::Continuous,
            1 if is_single && sums && scale == 1.0 && !update && fills(1, from, word) => Specialisation::SingleInput,
            _ if is_strided && steps > 1 => Specialisation::StridedOuter,
            _ if is_strided => Specialisation::Strided,
            1 => Specialisation::ScalarRegions,
            _ => Specialisation::Default,
        };
        Self { specialisation, ..self }
    }

    /// The partials in a load, the accumulators, and the cycles of one step.
    fn widths(&self) -> [u64; 3] {
        let Operation { op, from, .. } = self.operation;
        let load = DATA_PATH_BYTES / from.size() as u64;
        let is_strided = matches!(self.specialisation, Specialisation::Strided | Specialisation::StridedOuter);
        let accumulators = match op {
            LogAdd if self.specialisation == Specialisation::Strided => load,
            _ if op != LogAdd && from.is_float() => 2 * load,
            _ => 1,
        };
        let step = match (op, from) {
            (LogAdd, DType::F16) if is_strided => 13,
            (LogAdd, _) if is_strided => 23,
            (LogAdd, _) => 20,
            _ => 1,
        };
        [load, accumulators, step]
    }

    /// A strided vertex's cycles to finish and store one vector of outputs.
    fn finishing(&self) -> u64 {
        let Operation { op, from, to, update, .. } = self.operation;
        let by_types = match op {
            Add => [[8, 10], [7, 12], [5, 7], [5, 8]],
            LogAdd => [[8, 23], [8, 57], [4, 15], [4, 29]],
            SquareAdd => [[1, 1], [1, 1], [4, 6], [4, 7]],
            _ => [[8, 11], [8, 11], [4, 6], [4, 7]],
        };
        by_types[2 * usize::from(from == DType::F32) + usize::from(to == DType::F32)][usize::from(update)]
    }

    fn worker_cycles(&self, machine: &Machine) -> u64 {
        let (Operation { op, from, to, update, .. }, [load, accumulators, step]) = (self.operation, self.widths());
        let [steps, _, rows, width] = self.sizes.map(|size| size as u64);
        let (count, outputs, partials) = (self.reductions.len() as u64, self.columns.len() as u64, steps * rows);
        let (update, adds) = (u64::from(update), u64::from(matches!(op, Add | SquareAdd)));
        let vector = if adds == 1 { accumulators } else { load };
        let pieces = if outputs == width { steps } else { partials };
        let gathering = if pieces > 1 {
            count * (pieces.max(partials / load) * machine.overheads.gather.div_ceil(machine.workers_per_tile))
        } else {
            0
        };
        match self.specialisation {
            Specialisation::Continuous => {
                17 + update + 2 * (partials % 2) + count * (12 + step * (partials / accumulators.min(load))) + gathering
            }
            Specialisation::SingleInput => {
                let loads = vector / vector.min(load);
                17 + loads.max(step) * partials / vector
                    + partials % vector
                    + 5 * u64::from(to != DType::F32)
                    + gathering
            }
            Specialisation::Strided | Specialisation::StridedOuter => {
                16 + outputs.div_ceil(vector.min(load).gcd(&width))
                    * (3 + self.finishing() + steps * (3 + step * rows.saturating_sub(1)))
            }
            _ if matches!(op, And | Or | LogAdd) => {
                let per_element = 24 + if op == LogAdd { 12 } else { 1 } + u64::from(from != to);
                31 + count * (8 + 22 * pieces + partials * outputs * per_element)
            }
            _ => {
                let store = |width: u64| (2 + update) * width.min(DATA_PATH_BYTES / to.size() as u64) + adds;
                let pass = |width: u64, per_row: u64| {
                    2 * adds + store(width) + 10 * pieces + partials * (per_row + width / width.min(load))
                };
                let tails = (0..vector.ilog2()).map(|bit| 1 << bit).filter(|width| outputs & width != 0);
                let tails: u64 = tails.map(|width| 2 + pass(width, 5)).sum();
                33 + count
                    * (24 + 2 * u64::from(vector.ilog2()) + outputs / vector * (4 + pass(vector, 5 + 2 * adds)) + tails)
            }
        }
    }
}

impl Vertex for Reduce {
    fn name(&self) -> &str {
        match self.specialisation {
            Specialisation::Continuous => "reduce, continuous",
            Specialisation::SingleInput => "reduce, single input",
            Specialisation::Strided => "reduce, strided",
            Specialisation::StridedOuter => "reduce, strided outer",
            Specialisation::ScalarRegions => "reduce, scalar regions",
            Specialisation::Default => "reduce, default",
        }
    }

    fn cycles(&self, machine: &Machine, _: &[Piece], _: Piece) -> Cycles {
        Cycles::Worker(self.worker_cycles(machine))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let (Operation { op, from, scale, update, .. }, [steps, blocks, rows, width]) = (self.operation, self.sizes);
        // Floats and halves alike are combined in float registers.
        let combine = |op: ReduceOp, a, b| match op.step(a, b) {
            Scalar::Float(value) => Scalar::Float((value as f32).into()),
            integer => integer,
        };
        // Where a vector holds partials of one output, each accumulator takes its own share of them.
        let lanes = if width == 1 { self.widths()[1] as usize } else { 1 };
        let mut accumulators = vec![None; lanes];
        for (reduction, column) in
            self.reductions.clone().flat_map(|at| self.columns.clone().map(move |column| (at, column)))
        {
            let (outer, block) = reduction.div_rem(&blocks);
            accumulators.fill(op.identity());
            for partial in 0..steps * rows {
                let row = ((outer * steps + partial / rows) * blocks + block) * rows + partial % rows;
                let (value, so_far) =
                    (scalar(inputs[0].values[row * width + column], from.into()), &mut accumulators[partial % lanes]);
                *so_far = Some(so_far.map_or(value, |so_far| combine(op, so_far, value)));
            }
            let merged = accumulators.iter().flatten().copied().reduce(|a, b| combine(op.merging(), a, b));
            let (at, format) = (reduction * width + column, output.format);
            let Some(mut result) = merged.map(|merged| combine(ReduceOp::Mul, merged, scalar(scale, format))) else {
                continue;
            };
            if update {
                result = combine(op.merging(), scalar(output.values[at], format), result);
            }
            output.values[at] = converted(result, format, &output.rounding, at as u64);
        }
    }
}
