//! What moves between a core's second cache and what lies beyond it.

use tilewright_kernels::Loop;
use tilewright_kernels::product::{W, X, Y};

use super::features::{Feature, Features};
use super::sample::{Sample, elements, missed};
use crate::conv::block::Shape;
use crate::conv::choice::{Order, WeightStaging};
use crate::conv::problem::OUT_CHANNELS;

/// The cycles that one line takes to stream from the last cache, and from memory.
const STREAMING: [f64; 2] = [3.0, 9.0];

impl Sample<'_> {
    /// The cache lines that a whole block of the caller's tensor touches, and how many separate runs they form.
    pub fn footprint(&self, operand: usize) -> (f64, f64) {
        let mut shape = Shape::from_slice(&self.forms[operand].callers);
        if operand != X {
            let channels = self.lens[OUT_CHANNELS];
            let own = channels.min(self.model.problem.sizes[OUT_CHANNELS]);
            shape[if operand == W { 1 } else { 2 }].len = own;
            if let Some(last) = shape.last_mut().filter(|_| own < channels) {
                // The other phases fill the gaps.
                let phases = (channels / own).min(last.steps[0].unsigned_abs().max(1));
                *last = Loop::new(last.len * channels / own, [last.steps[0] / phases as isize]);
            }
        }
        shape.retain(|each| each.len > 1 && each.steps[0] != 0);
        shape.sort_unstable_by_key(|each| each.steps[0].unsigned_abs());
        let per_line = 64 / self.model.problem.dtypes[operand].size();
        let (mut run, mut joined) = (1, 0);
        for each in &shape {
            let step = each.steps[0].unsigned_abs();
            if step >= run + per_line {
                break;
            }
            (run, joined) = (run + step * (each.len - 1), joined + 1);
        }
        let runs = elements(&shape[joined..]);
        let lines = if run % per_line == 0 { run as f64 } else { (run + per_line - 1) as f64 } / per_line as f64;
        (runs * lines, runs)
    }

    /// `multiplying` is the least cycles that the products take.
    pub fn count_traffic(&self, stagings: [f64; 3], multiplying: f64, features: &mut Features) {
        let (model, count, share) = (self.model, self.count, self.share);
        let (l2, workers) = (model.machine.l2_bytes, self.choice.workers as f64);
        let footprints = [X, W, Y].map(|operand| self.footprint(operand));
        let callers = footprints.map(|(lines, _)| lines * 16.0);
        let ahead = self.choice.weights == WeightStaging::Ahead;
        let staged = [X, W, Y].map(|operand| self.is_fast || self.forms[operand].copied);
        let product =
            [X, W, Y].map(|operand| if staged[operand] { self.product_floats(operand) } else { callers[operand] });
        let held_result = if count.summed > 1.0 { product[Y] } else { product[Y] / self.panels.1 };
        let weights = if ahead { product[W] } else { callers[W] };

        // What passes through the cache in one block, and in one task.
        let extra = |operand: usize| if staged[operand] { product[operand] } else { 0.0 };
        let natural = f64::from(self.is_fast) * self.forms[X].floats[0];
        let scratch = extra(X) + natural + if ahead { 0.0 } else { extra(W) } + f64::from(staged[Y]) * held_result;
        let block = scratch + callers[X] + weights + callers[Y];
        let task = scratch + (callers[X] + weights) * share.summed + callers[Y];
        let filters = share.channels * self.class.count;
        let (input_again, weights_again) = match self.choice.order {
            Order::InputStays => (task, task + (weights * share.summed + callers[Y]) * (filters - 1.0)),
            Order::WeightsStay => (task + (callers[X] * share.summed + callers[Y]) * (share.field - 1.0), task),
        };
        let all_weights = weights * share.of(W);
        let everything = model.floats[X] + model.floats[Y] + all_weights + scratch * workers;
        let cold = missed(everything / workers.sqrt(), l2);
        let distant = missed(everything * 1.3, model.machine.l3_bytes);

        // Blocks that overlap share their margins through the cache, and variants share their inputs.
        let once = (model.floats[X] / (callers[X] * share.of(X))).min(1.0);
        let reads = if staged[X] { stagings[X] } else { count.channels };
        let again = (reads - 1.0) * missed(input_again, l2) + (1.0 - once) * missed(2.0 * task, l2);
        let passes = share.of(X) * (cold * once + again);
        let mut streamed = 0.0;
        let mut add = |staged: bool, lines: f64, runs: f64, features: &mut Features| {
            streamed += if staged { 0.0 } else { lines };
            features[if staged { Feature::FetchedLines } else { Feature::StreamedLines }] += lines;
            features[if staged { Feature::FetchedRuns } else { Feature::StreamedRuns }] += runs;
        };
        add(staged[X], passes * footprints[X].0, passes * footprints[X].1, features);
        let mut far = passes.min(share.of(X) * reads)
            * footprints[X].0
            * if model.floats[X] > everything / 4.0 { 1.0 } else { once / reads };

        let reads = if staged[W] && !ahead { stagings[W] } else { count.field };
        let sharers = if self.choice.order == Order::InputStays { workers.min(count.field) } else { 1.0 };
        let passes = share.of(W) * (cold * sharers.min(reads) + (reads - sharers).max(0.0) * missed(weights_again, l2));
        if ahead {
            add(false, passes * weights / 16.0, 0.0, features);
            let packing = stagings[W] * share.of(W);
            add(true, packing * cold * footprints[W].0, packing * cold * footprints[W].1, features);
            features[Feature::WrittenLines] +=
                packing * weights / 16.0 * missed(all_weights, l2).max(0.5 * f64::from(workers > 1.0));
        } else {
            add(staged[W], passes * footprints[W].0, passes * footprints[W].1, features);
        }
        far += passes * weights / 16.0 * if all_weights > everything / 4.0 { 1.0 } else { 1.0 / reads };
        if !model.problem.correlates && stagings[W] == 0.0 {
            features[Feature::ColdWeightLines] += all_weights / 16.0;
        }

        let written = cold * share.of(Y);
        features[if staged[Y] { Feature::WrittenLines } else { Feature::StreamedResultLines }] +=
            written * footprints[Y].0;
        features[if staged[Y] { Feature::FetchedRuns } else { Feature::StreamedRuns }] += written * footprints[Y].1;
        features[Feature::DistantLines] += distant * (far + written * footprints[Y].0);

        // A block's input is read once for each panel, and its results once for each summed block.
        let between_panels = missed(product[X] + (weights + product[Y]) / self.panels.1, l2);
        let rereads = product[X] * (self.panels.0 - 1.0) * between_panels * share.all();
        let restaged =
            (extra(X) + natural) * stagings[X] * share.of(X) + extra(W) * f64::from(!ahead) * count.field * share.of(W);
        let results = product[Y] * (share.all() - if staged[Y] { 0.0 } else { share.kept() });
        let between_results = if count.summed > 1.0 { missed(block, l2) } else { between_panels };
        add(false, rereads / 16.0, 0.0, features);
        features[Feature::SpilledLines] += (restaged * missed(block, l2) + results * between_results) / 16.0;
        streamed += if staged[Y] { 0.0 } else { written * footprints[Y].0 };
        let streaming = streamed * (STREAMING[0] + distant * (STREAMING[1] - STREAMING[0]));
        features[Feature::StarvedCycles] += (streaming - 0.5 * multiplying).max(0.0);
    }
}
