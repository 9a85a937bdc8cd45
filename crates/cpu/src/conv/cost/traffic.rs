//! What moves between a core's second cache and what lies beyond it.

use tilewright_kernels::product::{W, X, Y};
use tilewright_kernels::{Loop, MOST_AT_ONCE, Runs};

use super::features::{Feature, Features};
use super::sample::{Forms, Sample, missed};
use crate::conv::block::{AXES, Shape};
use crate::conv::choice::{Lanes, Order, WeightStaging};
use crate::conv::problem::{BATCH, IN_CHANNELS, OUT_CHANNELS};

/// The cycles that one line takes to stream from the last cache, and from memory.
const STREAMING: [f64; 2] = [3.0, 9.0];

impl Sample<'_> {
    /// The cache lines that a whole block of the caller's tensor touches, and how many separate runs they form.
    fn footprint(&self, operand: usize) -> (f64, f64) {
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
        let runs = Runs::new(&shape, self.model.problem.dtypes[operand].size());
        let spanned = if runs.bytes.is_multiple_of(64) { runs.bytes } else { runs.bytes + 60 };
        (runs.count() * spanned as f64 / 64.0, runs.count())
    }

    /// The share of a caller's block that is first touched in an order other than a few ascending streams.
    fn scatter(&self, operand: usize, (lines, runs): (f64, f64)) -> f64 {
        let (Forms { callers, copied, .. }, lanes) = (&self.forms[operand], self.choice.lanes);
        let inner = callers[self.scheme.arrangements[operand].inner];
        // The lines that are taken side by side before moving far, and how many such streams take turns.
        let (piece, streams) = if *copied {
            (if inner.steps == [1] { lines } else { 18.0 }, if inner.steps == [1] { 1 } else { inner.len.min(288) / 2 })
        } else if self.is_fast {
            let whole = inner.len <= 64 || self.axes.iter().filter(|work| work.tiles.is_some()).count() == 1;
            (if whole { lines } else { 4.0 }, if whole { 1 } else { usize::MAX })
        } else if lanes == Lanes::Groups {
            let in_order =
                self.scheme.slide_axis.is_some_and(|axis| axis + 1 < self.axes.len()) && !self.model.problem.correlates;
            let height = self
                .scheme
                .slide_axis
                .map_or(1, |axis| callers[AXES + axis].len.min(14 * self.class.windows[axis].stride + 2));
            (
                1.0,
                if inner.len <= self.scheme.isa.lanes() {
                    1
                } else if in_order {
                    2 * height
                } else {
                    usize::MAX
                },
            )
        } else if lanes == Lanes::OutChannels && operand != X || lanes == Lanes::Outputs && operand != W {
            // Strips of columns cut each row.
            let strip = self.choice.vectors * self.scheme.isa.lanes();
            let across = match (operand, lanes) {
                (Y, Lanes::Outputs) => self.lens[OUT_CHANNELS],
                (Y, _) => self.lens[BATCH],
                _ => self.lens[IN_CHANNELS],
            };
            let streams = if inner.len > strip { across } else { 1 };
            (strip as f64 / 16.0, if self.panels.0 > 1.0 { usize::MAX } else { streams })
        } else {
            // A tile's rows take turns, each along its summed loop.
            let along = callers[2].steps[0].unsigned_abs() > 16 && !lanes.along_last_axis();
            (1.0, if along { callers[2].len } else { 1 })
        };
        let short = |lines: f64| 1.0 / (1.0 + lines / 12.0);
        (((streams as f64 - 12.0) / 24.0).clamp(0.0, 1.0) * short(piece)).max(short(lines / runs))
    }

    /// `multiplying` is the least cycles that the products take, and `stops` how often they prefetch.
    pub fn count_traffic(&self, stagings: [f64; 3], (multiplying, stops): (f64, f64), features: &mut Features) {
        let (model, count, share) = (self.model, self.count, self.share);
        let (l2, workers) = (model.machine.l2_bytes, self.choice.workers as f64);
        let footprints = [X, W, Y].map(|operand| self.footprint(operand));
        let scatters = [X, W, Y].map(|operand| self.scatter(operand, footprints[operand]));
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
        let filters = share.channels * share.groups;
        let (input_again, weights_again) = match self.choice.order {
            Order::InputStays => (task, task + (weights * share.summed + callers[Y]) * (filters - 1.0)),
            Order::WeightsStay => (task + (callers[X] * share.summed + callers[Y]) * (share.field - 1.0), task),
        };
        let all_weights = weights * share.of(W);
        let everything = model.floats[X] + model.floats[Y] + all_weights + scratch * workers;
        let cold = missed(everything / workers.sqrt(), l2);
        let distant = missed(everything * 1.8, model.machine.l3_bytes);

        // Blocks that overlap share their margins through the cache, and variants share their inputs.
        let once = (model.floats[X] / (callers[X] * share.of(X))).min(1.0);
        let reads = if staged[X] { stagings[X] } else { count.channels };
        let again = (reads - 1.0) * missed(input_again, l2) + (1.0 - once) * missed(2.0 * task, l2);
        let passes = share.of(X) * (cold * once + again);
        let mut traffic = Traffic { features, streamed: 0.0, prefetched: 0.0, distant: 0.0 };
        // Each worker's first block comes unannounced, and so does what a block's few tiles cannot ask for.
        let wanted =
            [X, W, Y].map(|operand| f64::from(operand != W || !ahead) * footprints[operand].0 * share.of(operand));
        let asked =
            f64::from(self.choice.prefetch) * (MOST_AT_ONCE as f64 * stops / wanted.iter().sum::<f64>()).min(1.0);
        let announced = |blocks: f64| {
            asked
                * (1.0 - workers / blocks).max(0.0)
                * (1.0 - missed(block + callers[X] + callers[Y] + weights * f64::from(!ahead), l2))
        };
        let from_memory = |floats: f64, reads: f64| distant * if floats > everything / 4.0 { 1.0 } else { 1.0 / reads };
        let kind = |staged: bool| if staged { FETCHED } else { STREAMED };
        let ahead_of_time = announced(count.of(X) * reads);
        traffic.add(kind(staged[X]), passes, footprints[X], ahead_of_time, from_memory(model.floats[X], reads));
        traffic.scatter(
            scatters[X] * passes * (1.0 - ahead_of_time),
            footprints[X],
            from_memory(model.floats[X], reads),
        );
        let mut listed = share.of(X) * reads * footprints[X].0;

        let reads = if staged[W] && !ahead { stagings[W] } else { count.field };
        let sharers = if self.choice.order == Order::InputStays { workers.min(count.field) } else { 1.0 };
        if model.cold_weights && stagings[W] == 0.0 {
            traffic.add(PACKED, share.of(W) * (1.0 - distant), (weights / 16.0, 0.0), 0.0, 1.0);
        }
        let passes = share.of(W) * (cold * sharers.min(reads) + (reads - sharers).max(0.0) * missed(weights_again, l2));
        if ahead {
            traffic.add(PACKED, passes, (weights / 16.0, 0.0), 0.0, from_memory(all_weights, reads));
            let packing = stagings[W] * share.of(W);
            traffic.add(FETCHED, packing * cold, footprints[W], 0.0, distant);
            let leaves = missed(all_weights, l2).max(0.5 * f64::from(workers > 1.0));
            traffic.add(WRITTEN, packing * leaves, (weights / 16.0, 0.0), 0.0, distant);
        } else {
            traffic.add(
                kind(staged[W]),
                passes,
                footprints[W],
                announced(count.of(W) * reads),
                from_memory(all_weights, reads),
            );
            let unannounced = passes * (1.0 - announced(count.of(W) * reads));
            traffic.scatter(scatters[W] * unannounced, footprints[W], from_memory(all_weights, reads));
            listed += share.of(W) * reads * footprints[W].0 * f64::from(count.of(W) > 1.0);
        }
        let ahead_of_time = announced(if staged[Y] { f64::INFINITY } else { count.kept() });
        traffic.add(
            if staged[Y] { WRITTEN } else { STORED },
            cold * share.of(Y),
            footprints[Y],
            ahead_of_time,
            distant,
        );
        traffic.scatter(0.5 * scatters[Y] * cold * share.of(Y) * (1.0 - ahead_of_time), footprints[Y], distant);
        listed += share.of(Y) * footprints[Y].0;

        // A block's input is read once for each panel, and its results once for each summed block.
        let crowding = if staged[X] { 1.0 } else { Runs::new(&self.forms[X].callers, size_of::<f32>()).crowding() };
        let between_panels = missed(crowding * product[X] + (weights + product[Y]) / self.panels.1, l2);
        let rereads = (self.panels.0 - 1.0) * between_panels * share.all();
        traffic.add(STREAMED, rereads, (product[X] / 16.0, if staged[X] { 0.0 } else { footprints[X].1 }), 0.0, 0.0);
        let restaged =
            (extra(X) + natural) * stagings[X] * share.of(X) + extra(W) * f64::from(!ahead) * count.field * share.of(W);
        let results = product[Y] * (share.all() - if staged[Y] { 0.0 } else { share.kept() });
        let between_results = if count.summed > 1.0 { missed(block, l2) } else { between_panels };

        let Traffic { features, streamed, prefetched, distant: unhidden } = traffic;
        let spilled = (restaged * missed(block, l2) + results * between_results) / 16.0;
        features[Feature::SpilledLines] += spilled;
        features[Feature::RevisitedLines] += f64::from(!staged[Y]) * results * between_results / 16.0;
        features[Feature::FarSpilledLines] +=
            spilled * (scratch * workers * 4.0 / model.machine.l3_bytes as f64).min(1.0);
        if self.choice.lanes.slides() {
            let lines = (product[X] + product[Y]) / 16.0 * share.all();
            features[Feature::CrossedLines] +=
                lines * missed(block, l2) * (0.1 + distant.max(missed(4.0 * block, model.machine.l3_bytes)));
        }
        features[Feature::StarvedCycles] += (streamed - 0.5 * multiplying).max(0.0);
        let starved = prefetched.min(streamed + prefetched - 0.8 * multiplying).max(0.0);
        features[Feature::StarvedPrefetchCycles] += starved;
        features[Feature::StarvedScatteredCycles] += starved * scatters[X].max(scatters[Y]) * distant;
        features[Feature::DistantRuns] += distant * (share.of(X) * footprints[X].1 + share.of(Y) * footprints[Y].1);
        features[Feature::DistantLines] += unhidden;
        // Neighbouring layers share the field out among their threads, so any other split trades lines between cores.
        let splits_field = count.field >= workers && (self.choice.order == Order::InputStays || filters == 1.0);
        if !splits_field && !model.problem.correlates {
            let floats = model.floats[X] + model.floats[Y];
            features[Feature::TradedLines] +=
                floats / 16.0 * (1.0 - 1.0 / workers) * (1.0 - missed(floats / workers, 2 * l2));
        }
        if self.choice.prefetch {
            features[Feature::Prefetches] += count.all();
            features[Feature::PrefetchedLines] += listed;
            features[Feature::PrefetchedRuns] += share.all() * (footprints[X].1 + footprints[Y].1 / count.summed);
        }
        if !model.problem.correlates && stagings[W] == 0.0 {
            features[Feature::ColdWeightLines] += all_weights / 16.0;
        }
    }
}

/// The features for lines that move in one way and for their runs, and whether products run meanwhile.
type Kind = (Feature, Feature, bool);

const STREAMED: Kind = (Feature::StreamedLines, Feature::StreamedRuns, true);
const PACKED: Kind = (Feature::PackedLines, Feature::StreamedRuns, true);
const STORED: Kind = (Feature::StreamedResultLines, Feature::StreamedRuns, true);
const FETCHED: Kind = (Feature::FetchedLines, Feature::FetchedRuns, false);
const WRITTEN: Kind = (Feature::WrittenLines, Feature::FetchedRuns, false);

struct Traffic<'a> {
    features: &'a mut Features,
    /// The cycles of streaming that run beside the products, unannounced and announced.
    streamed: f64,
    prefetched: f64,
    /// Lines from memory that nothing hides.
    distant: f64,
}

impl Traffic<'_> {
    #[inline]
    fn scatter(&mut self, blocks: f64, (lines, _): (f64, f64), distant: f64) {
        self.features[Feature::ScatteredLines] += blocks * lines;
        self.features[Feature::DistantScatteredLines] += blocks * lines * distant;
    }

    /// Adds `blocks` of these lines and runs, of which a share is prefetched and a share comes from memory.
    #[inline]
    fn add(&mut self, kind: Kind, blocks: f64, (lines, runs): (f64, f64), prefetched: f64, distant: f64) {
        let (cycles, rest) = (STREAMING[0] + distant * (STREAMING[1] - STREAMING[0]), blocks * (1.0 - prefetched));
        self.features[kind.0] += rest * lines;
        self.features[kind.1] += rest * runs;
        self.features[Feature::SharedLines] += blocks * lines;
        self.prefetched += blocks * prefetched * lines * cycles;
        self.streamed += f64::from(kind.2) * rest * lines * cycles;
        self.distant += f64::from(!kind.2) * rest * lines * distant;
    }
}
