//! A family's first choices, from which descent starts.

use tilewright_kernels::product::{W, Window, X, Y};

use super::descent::{Method, Point};
use crate::conv::choice::{Choice, InputStaging, Lanes, Order, WeightStaging};
use crate::conv::problem::{LEADING, OUT_CHANNELS, PerDim, is_summed, outputs_dim, taps_dim};
use crate::conv::schedule::longest_sum;
use crate::conv::scheme::STAGES;
use crate::conv::tiles::{MAX_LINES, Tiles, ceil_div, fitted};

/// Floats that cost about as much to fetch as starting a new run does.
const RUN: f64 = 48.0;
/// Less work than this for each thread, in vectors of products, starts on one thread.
const WORTH_A_THREAD: f64 = 12_000.0;

impl Method<'_> {
    /// Each setting's first value, with the whole problem as one block unless the constraints give another.
    fn plainest(&self) -> Option<Choice> {
        let blocks = match &self.rules.constraints.blocks {
            Some(blocks) => {
                let blocks =
                    blocks.per_dim().filter(|blocks| blocks.len() == self.sizes.len() && !blocks.contains(&0))?;
                blocks.iter().zip(&self.sizes).map(|(&block, &size)| block.min(size)).collect()
            }
            None => self.sizes.clone(),
        };
        Some(Choice {
            rewrite: self.model.problem.rewrite,
            lanes: self.lanes,
            algorithms: self.algorithms.clone(),
            slide_axis: self.scheme.slide_axis,
            vectors: *self.vectors.first()?,
            input: *self.inputs.first()?,
            weights: *self.weights.first()?,
            order: *self.orders.first()?,
            prefetch: *self.prefetches.first()?,
            blocks,
            summed_parts: 1,
            workers: 1,
        })
    }

    /// The choice that needs the least memory.
    pub fn smallest(&self) -> Option<Point> {
        let mut choice = self.plainest()?;
        if self.rules.constraints.blocks.is_none() {
            choice.blocks.fill(1);
        }
        let mut points = Vec::new();
        for (&input, &weights) in
            self.inputs.iter().flat_map(|input| self.weights.iter().map(move |weights| (input, weights)))
        {
            points.extend(
                self.vectors
                    .iter()
                    .filter_map(|&vectors| self.point(Choice { input, weights, vectors, ..choice.clone() })),
            );
        }
        points.into_iter().min_by_key(|point| point.cost.bytes)
    }

    /// A choice whose blocks fit the second cache, with the better of a few stagings.
    pub fn start(&self) -> Option<Point> {
        let mut choice = self.plainest()?;
        let (problem, rules) = (self.model.problem, self.rules);
        let lane_dim = self.lanes.dim(self.algorithms.len())?;
        let columns = if self.lanes.are_summed() {
            self.sizes[OUT_CHANNELS]
        } else {
            ceil_div(self.sizes[lane_dim], rules.isa.lanes())
        };
        let widest = match (self.lanes.are_summed(), rules.isa.registers() > 16) {
            (true, true) => 4,
            (false, _) if rules.isa.lanes() > 4 => 4,
            (false, true) => 3,
            (_, false) => 2,
        };
        let wanted = ceil_div(columns, ceil_div(columns, widest));
        choice.vectors = self.vectors.iter().copied().min_by_key(|vectors| vectors.abs_diff(wanted))?;
        if !rules.packed && self.weights.contains(&WeightStaging::PerBlock) && self.weights_outweigh_field() {
            choice.weights = WeightStaging::PerBlock;
        }
        let products = self.sizes.iter().map(|&size| size as f64).product::<f64>() / rules.isa.lanes() as f64;
        choice.workers = ((products / WORTH_A_THREAD) as usize).clamp(1, rules.threads);
        let mut best: Option<Point> = None;
        // Weights that outweigh the field are worth a block that spills, if it reads them fewer times. Tensors that
        // come from memory are worth one that leaves room to prefetch the next.

        for share in [0.14, 0.7].into_iter().chain(self.model.is_distant().then_some(0.07)) {
            let mut choice = choice.clone();
            let cuts = rules.constraints.blocks.is_none() && !problem.classes.is_empty();
            let was_cut = cuts && self.fit_blocks(&mut choice, share * rules.machine.l2_bytes as f64);
            let point = self.weights.iter().fold(self.point(choice.clone()), |point, &weights| {
                point.or_else(|| self.point(Choice { weights, ..choice.clone() }))
            });
            best = best.into_iter().chain(point).reduce(|a, b| if b.beats(&a) { b } else { a });
            if !was_cut {
                break;
            }
        }
        let mut best = best?;
        if let Some(&input) = self
            .inputs
            .iter()
            .find(|&&input| input != choice.input)
            .filter(|_| !choice.is_fast() || choice.input != InputStaging::InPlace)
        {
            self.attempt(&mut best, |choice| choice.input = input);
        }
        if !rules.packed && self.weights.contains(&WeightStaging::InPlace) {
            self.attempt(&mut best, |choice| choice.weights = WeightStaging::InPlace);
        }
        if let [_, other] = self.prefetches[..] {
            self.attempt(&mut best, |choice| choice.prefetch = other);
        }
        Some(best)
    }

    /// Whether the weights are so large beside the field that packing them whole would only send them through memory.
    fn weights_outweigh_field(&self) -> bool {
        let [input, weights, result] = self.model.floats;
        4.0 * weights > self.rules.machine.l2_bytes as f64 / 4.0 && weights > input + result
    }

    /// Halves one dimension after another, always the one that adds the least traffic, until a block holds no more
    /// than `budget` floats and every thread has work. Returns whether the whole was over the budget.
    fn fit_blocks(&self, choice: &mut Choice, budget: f64) -> bool {
        let mut was_cut = false;
        let mut pieces = PerDim::from_elem(1, self.sizes.len());
        let may_share =
            self.rules.shares_sums && 8.0 * self.model.floats[Y] < self.model.floats[X] + self.model.floats[W];
        loop {
            let (held, traffic) = self.weigh(choice);
            let tasks = self.model.kept_tasks(&choice.blocks);
            let parts = if may_share { longest_sum(self.model.problem, &choice.blocks).1 } else { 1 };
            let balanced = |tasks: usize| tasks.is_multiple_of(choice.workers) || tasks >= 6 * choice.workers;
            choice.summed_parts = if balanced(tasks) { 1 } else { parts.min(choice.workers) };
            let fits = held <= budget;
            was_cut |= !fits;
            if fits && balanced(tasks.saturating_mul(choice.summed_parts)) {
                break;
            }
            let mut best = None;
            for dim in (0..pieces.len()).filter(|&dim| !fits || may_share || !is_summed(dim)) {
                let (old, new) = (choice.blocks[dim], self.block(choice, dim, 2 * pieces[dim]));
                if new < old {
                    choice.blocks[dim] = new;
                    let (new_held, new_traffic) = self.weigh(choice);
                    let gain = if fits { 1.0 } else { 1.0 - new_held / held };
                    let price = (new_traffic / traffic - 0.98) / gain.max(1e-3);
                    best =
                        best.filter(|&(_, _, least): &(usize, usize, f64)| least <= price).or(Some((dim, new, price)));
                    choice.blocks[dim] = old;
                }
            }
            let Some((dim, block, _)) = best else { break };
            (choice.blocks[dim], pieces[dim]) = (block, 2 * pieces[dim]);
        }
        let field = (0..pieces.len()).any(|dim| !is_summed(dim) && dim != 0 && dim != OUT_CHANNELS && pieces[dim] > 1);
        if choice.weights == WeightStaging::PerBlock && field && pieces[OUT_CHANNELS] > 1 && self.orders.len() > 1 {
            choice.order = Order::WeightsStay;
        }
        was_cut
    }

    /// The floats that a block holds in cache, and those that all blocks move.
    fn weigh(&self, choice: &Choice) -> (f64, f64) {
        let (problem, blocks) = (self.model.problem, &choice.blocks);
        let mut floats = LEADING.map(|dims| dims.iter().map(|&dim| blocks[dim] as f64).product::<f64>());
        let mut too_many_lines = 1.0;
        for (axis, whole) in problem.classes[0].windows.iter().enumerate() {
            let window = Window { outputs: blocks[outputs_dim(axis)], taps: blocks[taps_dim(axis)], ..*whole };
            let lens = match fitted(self.algorithms[axis], whole) {
                Some(algorithm) => STAGES.map(|stage| {
                    let lines = Tiles::new(algorithm, window).count(stage);
                    too_many_lines *= if lines > MAX_LINES { 1e3 * lines as f64 } else { 1.0 };
                    lines * algorithm.positions()
                }),
                None if self.scheme.expands && axis + 1 == self.algorithms.len() => {
                    [window.taps * window.outputs, window.taps, window.outputs]
                }
                None => [window.span().min(whole.inputs), window.taps, window.outputs],
            };
            floats = [X, W, Y].map(|operand| floats[operand] * lens[operand] as f64);
        }
        let (mut field, mut summed, mut runs) = (1.0, 1.0, [1.0; 3]);
        let count = |dim: usize| ceil_div(self.sizes[dim], blocks[dim]) as f64;
        for dim in (0..blocks.len()).filter(|&dim| blocks[dim] < self.sizes[dim]) {
            *if is_summed(dim) { &mut summed } else { &mut field } *=
                if dim == 0 || dim == OUT_CHANNELS { 1.0 } else { count(dim) };
            for operand in [X, W, Y] {
                let step = match dim.checked_sub(outputs_dim(0)) {
                    Some(at)
                        if operand == [W, Y][at % 2] || (operand == W && choice.weights == WeightStaging::Ahead) =>
                    {
                        0
                    }
                    Some(at) => problem.axes[at / 2].steps[operand],
                    None if operand == W && choice.weights == WeightStaging::Ahead => 0,
                    None => problem.steps[dim][operand],
                };
                runs[operand] += if step == 0 { 0.0 } else { RUN / (step.unsigned_abs() * blocks[dim]) as f64 };
            }
        }
        let (groups, channels) = (count(0), count(OUT_CHANNELS));
        // Ahead of a product, panels of weights stream through the cache, and the results of one are held at a time.
        let panel = if self.lanes == Lanes::OutChannels {
            self.scheme.panel(choice) as f64 / blocks[OUT_CHANNELS] as f64
        } else {
            1.0
        };
        let streams = choice.weights == WeightStaging::Ahead;
        let held = floats[X]
            + floats[W] * if streams { panel } else { 1.0 }
            + floats[Y] * if summed > 1.0 { 1.0 } else { panel };
        let moved = [
            floats[X] * if summed > 1.0 { channels } else { 0.5 + 0.5 * channels },
            floats[W] * channels * if streams { 0.5 } else { 1.0 },
            floats[Y] * channels * (0.5 + 0.5 / summed),
        ];
        let traffic = groups
            * field
            * summed
            * ([X, W, Y].map(|operand| moved[operand] * runs[operand]).iter().sum::<f64>() + 2000.0 * channels);
        (held * too_many_lines, traffic)
    }
}
