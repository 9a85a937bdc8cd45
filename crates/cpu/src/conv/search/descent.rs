//! Improving a family's choice one decision at a time.

use tilewright_core::Dims;
use tilewright_kernels::product::{W, X};
use tilewright_kernels::transform::Algorithm;
use tilewright_planner::Cost;

use super::Rules;
use crate::conv::choice::{Choice, InputStaging, Lanes, Order, WeightStaging};
use crate::conv::cost::Model;
use crate::conv::problem::{BATCH, IN_CHANNELS, OUT_CHANNELS, PerDim, outputs_dim, taps_dim};
use crate::conv::schedule::longest_sum;
use crate::conv::scheme::Scheme;
use crate::conv::tiles::{ceil_div, fitted};

/// Weights packed ahead take at most this many floats, and this many more for each weight.
const PACKED_FLOATS: (f64, f64) = (4e6, 10.0);
const MOST_SWEEPS: usize = 5;
/// A sweep that saves less than this share is the last.
const WORTHWHILE: f64 = 0.004;

/// A choice and its cost.
#[derive(Clone, Debug)]
pub(super) struct Point {
    pub choice: Choice,
    pub cost: Cost,
    /// Bytes over the limit.
    pub excess: u64,
}

impl Point {
    pub fn beats(&self, other: &Self) -> bool {
        (self.excess, self.cost.time) < (other.excess, other.cost.time * 0.9995)
    }
}

/// One family, with the values that each of its decisions may take.
pub(super) struct Method<'a> {
    pub model: &'a Model<'a>,
    pub rules: &'a Rules<'a>,
    pub lanes: Lanes,
    pub algorithms: Dims<Option<Algorithm>>,
    pub scheme: Scheme,
    /// Each dimension's size, and what its blocks should be multiples of.
    pub sizes: PerDim<usize>,
    pub units: PerDim<usize>,
    pub vectors: Dims<usize>,
    pub inputs: Dims<InputStaging>,
    pub weights: Dims<WeightStaging>,
    pub orders: Dims<Order>,
    pub prefetches: Dims<bool>,
}

fn allowed<T: Copy + PartialEq>(wanted: Option<T>, possible: impl IntoIterator<Item = (T, bool)>) -> Dims<T> {
    let keep = |&(value, is_possible): &(T, bool)| is_possible && wanted.is_none_or(|wanted| wanted == value);
    possible.into_iter().filter(keep).map(|(value, _)| value).collect()
}

impl<'a> Method<'a> {
    pub fn new(
        model: &'a Model,
        rules: &'a Rules,
        lanes: Lanes,
        algorithms: &[Option<Algorithm>],
        scheme: Scheme,
    ) -> Self {
        let (problem, constraints) = (model.problem, rules.constraints);
        let sizes: PerDim<usize> = (0..problem.sizes.len()).map(|dim| problem.extent(dim).max(1)).collect();
        let mut units = PerDim::from_elem(1, sizes.len());
        for (axis, &algorithm) in algorithms.iter().enumerate() {
            let window =
                problem.axes[axis].with_taps().iter().map(|variant| variant.window).max_by_key(|window| window.taps);
            if let Some((window, algorithm)) = window.and_then(|window| Some((window, fitted(algorithm, &window)?))) {
                units[outputs_dim(axis)] = algorithm.outputs * window.dilation;
                units[taps_dim(axis)] = algorithm.taps * window.stride;
            }
        }
        if let Some(dim) = lanes.dim(algorithms.len()) {
            units[dim] = rules.isa.lanes();
        }
        let direct = algorithms.iter().all(Option::is_none);
        let pads = (0..algorithms.len()).any(|axis| algorithms[axis].is_none() && scheme.slide_axis != Some(axis));
        let padding = model.edges.iter().flatten().any(|edges| edges.outputs > 0) || constraints.input.is_some();
        let inputs = [
            (InputStaging::InPlace, scheme.usable[X]),
            (InputStaging::Padded, !rules.careful && !problem.rewrite.pair && (scheme.expands || (pads && padding))),
            (InputStaging::Packed, !scheme.expands),
        ];
        let weights = [
            (WeightStaging::Ahead, !problem.correlates && !problem.rewrite.swap && !rules.careful),
            (WeightStaging::PerBlock, true),
            (WeightStaging::InPlace, scheme.usable[W] && direct),
        ];
        let large = 8.0 * model.floats.iter().sum::<f64>() > rules.machine.l2_bytes as f64;
        Self {
            vectors: allowed(
                constraints.vectors,
                lanes.vectors(rules.isa, problem.terms).map(|vectors| (vectors, true)),
            ),
            inputs: allowed(constraints.input, inputs),
            weights: allowed(constraints.weights, weights),
            orders: allowed(constraints.order, [(Order::InputStays, true), (Order::WeightsStay, true)]),
            prefetches: allowed(
                constraints.prefetch,
                [(large, true), (false, large), (true, !large && constraints.prefetch.is_some())],
            ),
            algorithms: Dims::from_slice(algorithms),
            model,
            rules,
            lanes,
            scheme,
            sizes,
            units,
        }
    }

    /// What a dimension's blocks are multiples of, once they are this long.
    fn unit(&self, choice: &Choice, dim: usize, len: usize) -> usize {
        let panel = choice.vectors * self.units[dim];
        if dim == OUT_CHANNELS && self.lanes == Lanes::OutChannels && len > panel { panel } else { self.units[dim] }
    }

    /// The block that cuts a dimension into this many pieces, as evenly as its unit allows.
    pub fn block(&self, choice: &Choice, dim: usize, pieces: usize) -> usize {
        let len = ceil_div(self.sizes[dim], pieces.max(1));
        let unit = self.unit(choice, dim, len);
        (ceil_div(len, unit) * unit).min(self.sizes[dim])
    }

    /// Settles what follows from the other decisions, and costs the choice. `None` if it is not valid.
    pub fn point(&self, mut choice: Choice) -> Option<Point> {
        let (rules, problem) = (self.rules, self.model.problem);
        let channels = choice.blocks[OUT_CHANNELS];
        // Packed weights are found by panel, so a block must start on one.
        if channels < self.sizes[OUT_CHANNELS] {
            choice.blocks[OUT_CHANNELS] =
                channels.next_multiple_of(self.scheme.panel(&choice)).min(self.sizes[OUT_CHANNELS]);
            if rules.constraints.blocks.is_some() && choice.blocks[OUT_CHANNELS] != channels {
                return None;
            }
        }
        if rules.separate_samples && choice.needs_watching() {
            choice.blocks[BATCH] = 1;
        }
        let parts =
            if rules.shares_sums && !problem.rewrite.fold { longest_sum(problem, &choice.blocks).1.max(1) } else { 1 };
        let tasks = self.model.kept_tasks(&choice.blocks).max(1);
        choice.summed_parts = match rules.constraints.summed_parts {
            Some(wanted) => (1..=parts).contains(&wanted).then_some(wanted)?,
            None => choice.summed_parts.min(parts),
        };
        choice.workers = match rules.constraints.workers {
            Some(wanted) => (1..=rules.threads).contains(&wanted).then_some(wanted)?,
            None => choice.workers.min(tasks.saturating_mul(choice.summed_parts)),
        };
        let estimate = self.model.estimate(&choice, &self.scheme, rules.repair_floats)?;
        if estimate.packed_floats as f64 > PACKED_FLOATS.0 + PACKED_FLOATS.1 * problem.elements(W) {
            return None;
        }
        // A direct sum is never refused, but one that would drift gives way to one that would not.
        let time = estimate.features.cycles(rules.isa) * estimate.error.max(1.0).powi(2);
        let bytes = 4 * estimate.scratch.floats() as u64;
        Some(Point { choice, cost: Cost { time, bytes }, excess: bytes.saturating_sub(rules.memory_limit) })
    }

    /// Takes a change if it is for the better.
    pub fn attempt(&self, best: &mut Point, change: impl FnOnce(&mut Choice)) -> bool {
        let mut choice = best.choice.clone();
        change(&mut choice);
        let point = if choice == best.choice { None } else { self.point(choice) };
        point.filter(|point| point.beats(best)).map(|point| *best = point).is_some()
    }

    /// Descends from `best`, for as long as the result might be admitted.
    pub fn improve(&self, mut best: Point, admits: impl Fn(Cost) -> bool) -> Point {
        for sweep in 0..MOST_SWEEPS {
            let before = best.clone();
            if self.rules.constraints.blocks.is_none() {
                (0..self.sizes.len()).rev().for_each(|dim| self.improve_block(&mut best, dim, sweep > 0));
            }
            self.improve_settings(&mut best);
            let saved = 1.0 - best.cost.time / before.cost.time;
            let hope = Cost { time: best.cost.time * (0.95 - saved.min(0.1)), bytes: 0 };
            if best.excess == before.excess && ((saved < WORTHWHILE && sweep > 0) || !admits(hope)) {
                break;
            }
        }
        let is_leading =
            self.rules.constraints.blocks.is_none() && admits(Cost { time: 0.95 * best.cost.time, bytes: 0 });
        if is_leading && self.trade(&mut best) {
            (0..self.sizes.len()).for_each(|dim| self.improve_block(&mut best, dim, true));
            self.improve_settings(&mut best);
        }
        // Copies hide a poor order of access, so the best blocks for reading in place can be far from the best for them.
        if is_leading
            && self.model.is_distant()
            && best.choice.input != self.inputs[0]
            && let Some(mut other) = self.point(Choice { input: self.inputs[0], ..best.choice.clone() })
        {
            for finely in [false, true] {
                self.trade(&mut other);
                (0..self.sizes.len()).for_each(|dim| self.improve_block(&mut other, dim, finely));
            }
            best = if other.beats(&best) { other } else { best };
        }
        best
    }

    /// Tries a larger block in one dimension for a smaller in another, which a full cache allows where neither alone pays.
    fn trade(&self, best: &mut Point) -> bool {
        let dims = 0..self.sizes.len();
        let mut traded = false;
        for (larger, smaller) in dims.clone().flat_map(|larger| dims.clone().map(move |smaller| (larger, smaller))) {
            let pieces = [larger, smaller].map(|dim| ceil_div(self.sizes[dim], best.choice.blocks[dim]));
            // Kernels are short and seldom worth cutting.
            let is_kernel = self.sizes[smaller] < 8 && smaller > IN_CHANNELS;
            if larger != smaller && pieces[0] > 1 && best.choice.blocks[smaller] > self.units[smaller] && !is_kernel {
                let factor = if pieces[0] <= 4 { pieces[0] } else { 2 };
                traded |= self.attempt(best, |choice| {
                    choice.blocks[larger] = self.block(choice, larger, pieces[0] / factor);
                    choice.blocks[smaller] = self.block(choice, smaller, pieces[1] * factor);
                });
            }
        }
        traded
    }

    fn improve_block(&self, best: &mut Point, dim: usize, finely: bool) {
        let size = self.sizes[dim];
        let pieces = |choice: &Choice| ceil_div(size, choice.blocks[dim]);
        let threads = self.rules.threads;
        let few_tasks = self.model.kept_tasks(&best.choice.blocks) < threads;
        let over_limit = best.excess > 0;
        for finer in [true, false] {
            let mut moved = false;
            while self.attempt(best, |choice| {
                let (now, old) = (pieces(choice), choice.blocks[dim]);
                let step = if finely {
                    now.div_ceil(3)
                } else if finer {
                    now
                } else {
                    now.div_ceil(2)
                };
                choice.blocks[dim] = self.block(choice, dim, if finer { now + step } else { now - step });
                if choice.blocks[dim] == old && (!finer || old > self.units[dim] || over_limit) {
                    // Rounding undid the step, so move by a unit.
                    let unit = self.unit(choice, dim, old + usize::from(!finer));
                    choice.blocks[dim] = if finer { (old - 1) / unit * unit } else { (old + unit).min(size) }.max(1);
                }
                // More tasks may be work for more threads.
                if finer && few_tasks {
                    choice.workers = threads;
                }
            }) {
                moved = true;
            }
            if moved {
                return;
            }
        }
    }

    pub fn improve_settings(&self, best: &mut Point) {
        for &input in &self.inputs {
            self.attempt(best, |choice| choice.input = input);
        }
        for &weights in &self.weights {
            self.attempt(best, |choice| choice.weights = weights);
        }
        for &order in &self.orders {
            self.attempt(best, |choice| choice.order = order);
        }
        for &prefetch in &self.prefetches {
            self.attempt(best, |choice| choice.prefetch = prefetch);
        }
        let now = best.choice.vectors;
        for &vectors in self.vectors.iter().filter(|vectors| vectors.abs_diff(now) <= 2) {
            self.attempt(best, |choice| choice.vectors = vectors);
        }
        let threads = self.rules.threads;
        if threads > 1 {
            for workers in [1, best.choice.workers.div_ceil(2), (2 * best.choice.workers).min(threads)] {
                self.attempt(best, |choice| {
                    (choice.workers, choice.summed_parts) = (workers, choice.summed_parts.min(workers))
                });
            }
            for parts in [best.choice.summed_parts.div_ceil(2), (2 * best.choice.summed_parts).min(threads)] {
                self.attempt(best, |choice| (choice.summed_parts, choice.workers) = (parts, choice.workers.max(parts)));
            }
        }
    }
}
