//! The cost model: what a choice would take on a machine, from the shape of its largest block.

mod features;
mod prices;
mod product;
mod sample;
mod staging;
mod traffic;

use tilewright_core::Dims;
use tilewright_kernels::product::{W, X, Y};

use features::Feature;
pub use features::{FEATURES, Features};
pub(super) use prices::prices;
pub(super) use sample::Edges;
use sample::Sample;

use super::block::MAX_FLOATS;
use super::choice::{Choice, WeightStaging};
use super::problem::{GROUPS, OUT_CHANNELS, Problem, is_summed};
use super::schedule::{Scratch, longest_sum, packed_floats};
use super::scheme::{Buffers, Scheme};
use super::search::Rules;
use super::tiles::ceil_div;
use crate::Machine;

/// The relative error that a plan may expect: well short of the 1e-5 that is promised.
const ERROR_BOUND: f64 = 7e-6;
/// The relative error of one rounding to `f32`, as a root mean square.
const ROUNDING: f64 = 2.6e-8;
/// Terms to sum in a register, in order of preference.
const DEPTHS: [usize; 7] = [512, 256, 128, 64, 32, 2048, 8192];

/// Estimates the choices for one problem.
pub(super) struct Model<'a> {
    pub problem: &'a Problem,
    pub machine: &'a Machine,
    /// Whether packing weights ahead is done once for all calls.
    pub packed: bool,
    /// Whether weights come from memory at each call.
    pub cold_weights: bool,
    /// For each class and axis.
    pub edges: Vec<Dims<Edges>>,
    /// Each operand's floats, counting a narrow element as its share of one.
    pub floats: [f64; 3],
}

#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub features: Features,
    pub buffers: Buffers,
    pub scratch: Scratch,
    /// The floats that weights take if packed ahead.
    pub packed_floats: usize,
    pub depth: usize,
    /// The expected error over its bound.
    pub error: f64,
}

/// The best depth for a sum of `terms`, added to the result `at_once` at most, and its error over the bound.
pub(super) fn accuracy(gain: f64, terms: f64, at_once: f64) -> (usize, f64) {
    let error = |depth: usize| {
        let run = at_once.min(depth as f64);
        gain * (ROUNDING / ERROR_BOUND) * (6.0 + (run + terms / run) / 2.0).sqrt()
    };
    let mut best = (0, f64::INFINITY);
    for depth in DEPTHS {
        let error = error(depth);
        if error <= 1.0 {
            return (depth, error);
        }
        best = if error < best.1 { (depth, error) } else { best };
    }
    best
}

impl<'a> Model<'a> {
    pub fn new(problem: &'a Problem, rules: &Rules<'a>) -> Self {
        let Rules { machine, packed, cold_weights, .. } = *rules;
        let edges = problem.classes.iter().map(|class| class.windows.iter().map(Edges::new).collect()).collect();
        let floats = [X, W, Y].map(|operand| problem.elements(operand) * problem.dtypes[operand].size() as f64 / 4.0);
        Self { problem, machine, packed, cold_weights, edges, floats }
    }

    /// `None` if a block has too many tiles, or a fast algorithm would be too inaccurate.
    pub fn estimate(&self, choice: &Choice, scheme: &Scheme, least_scratch: usize) -> Option<Estimate> {
        let problem = self.problem;
        let (mut features, mut buffers) = (Features::ZERO, Buffers::default());
        let (mut depth, mut error, mut whole_tasks, mut ahead) = (DEPTHS[0], 0.0, 0.0, 0.0);
        let (shared, summed_blocks) = longest_sum(problem, &choice.blocks);
        let parts = ceil_div(summed_blocks, ceil_div(summed_blocks, choice.summed_parts).max(1)).max(1);
        let mut tasks = 0.0;
        for (class, edges) in problem.classes.iter().zip(&self.edges) {
            let axes = scheme.largest_block(choice, &class.windows);
            scheme.make_room(problem, choice, &axes, &mut buffers)?;
            let mut sample = Sample::new(self, choice, scheme, class, &axes, edges);
            (sample.depth, sample.error) = sample.accuracy();
            if sample.error > 1.0 && sample.is_fast {
                return None;
            }
            if sample.error >= error {
                (depth, error) = (sample.depth, sample.error);
            }
            let multiplying = sample.count_products(&mut features);
            let stagings = sample.stagings();
            sample.count_staging(stagings, &mut features);
            sample.count_traffic(stagings, multiplying, &mut features);
            tasks += sample.count.kept() * parts as f64;
            whole_tasks += sample.share.kept();
            ahead += class.count * stagings[W];
        }

        // The share of the work that the slowest thread does.
        let part = ceil_div(summed_blocks, parts) * choice.blocks[shared];
        let whole_tasks = whole_tasks * (problem.sizes[shared] as f64 / part as f64).max(1.0);
        let workers = choice.workers as f64;
        if choice.workers > 1 && tasks > 0.0 {
            let rounds = ((tasks as usize).div_ceil(choice.workers) as f64 * whole_tasks / tasks).max(1.0);
            // Threads never start or run quite together, and small tasks even that out.
            features.scale((rounds + 0.08) / whole_tasks);
            let packs = choice.weights == WeightStaging::Ahead && ahead > 0.0;
            features[Feature::Dispatches] = 1.0 + f64::from(packs) + f64::from(parts > 1);
            features[Feature::Workers] = workers - 1.0;
        }
        features[Feature::Calls] = 1.0;
        features[Feature::SharedLines] *= workers - 1.0;
        let partials = (parts - 1) as f64 * self.floats[Y];
        features[Feature::CopiedVectors] += 2.0 * partials / scheme.isa.lanes() as f64 / workers;
        features[Feature::FetchedLines] += 2.0 * partials / 16.0 / workers;

        let packed_floats = packed_floats(problem, choice, scheme, &buffers);
        let scratch = Scratch {
            each: buffers.floats().max(if choice.needs_watching() { least_scratch } else { 0 }).next_multiple_of(16),
            workers: choice.workers,
            weights: if self.packed { 0 } else { packed_floats },
            partial: (self.floats[Y] as usize).min(MAX_FLOATS).next_multiple_of(16),
            parts,
        };
        let own = scratch.each as f64 + scratch.weights as f64 / workers;
        features[Feature::ScratchLines] = (own - self.machine.l2_bytes as f64 / 2.0).max(0.0) / 16.0;
        Some(Estimate { features, buffers, scratch, packed_floats, depth, error })
    }

    /// Whether the tensors are large enough to come partly from memory.
    pub fn is_distant(&self) -> bool {
        12.0 * self.floats.iter().sum::<f64>() > self.machine.l3_bytes as f64
    }

    /// The most tasks that these blocks give, without sharing sums.
    pub fn kept_tasks(&self, blocks: &[usize]) -> usize {
        let problem = self.problem;
        let count = |dim: usize| {
            ceil_div(if dim == OUT_CHANNELS { problem.extent(dim) } else { problem.sizes[dim] }, blocks[dim])
        };
        let variants = problem.axes.iter().map(|axis| axis.with_taps().len());
        (GROUPS..blocks.len()).filter(|&dim| !is_summed(dim)).map(count).chain(variants).fold(1, usize::saturating_mul)
    }
}
