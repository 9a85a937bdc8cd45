//! What a block's copies and transforms take.

use tilewright_core::DType;
use tilewright_kernels::product::{W, Window, X, Y};
use tilewright_kernels::transform::Family;
use tilewright_kernels::{CopyWork, Loop, Nest, arrange};

use super::features::{Feature, Features};
use super::sample::{Sample, crowding, elements, missed};
use crate::conv::block::AXES;
use crate::conv::choice::Lanes;
use crate::conv::problem::OUT_CHANNELS;
use crate::conv::scheme::STAGES;
use crate::conv::tiles::ceil_div;

impl Sample<'_> {
    pub fn count_staging(&self, stagings: [f64; 3], features: &mut Features) {
        for operand in [X, W, Y].into_iter().filter(|&operand| stagings[operand] > 0.0) {
            let panels = if operand == X { (1.0, 1.0) } else { self.panels };
            let count = stagings[operand] * self.count.of(operand) * panels.0;
            let share = stagings[operand] * self.share.of(operand) * panels.1;
            let forms = &self.forms[operand];
            if forms.copied {
                self.count_copy(operand, count, share, features);
            }
            if self.is_fast {
                features[Feature::Transforms] += count;
                self.count_transform(operand, share, features);
            }
            let scratch = forms.floats[0] + forms.floats[1];
            let leaves = missed(2.0 * scratch, self.model.machine.l1_bytes);
            features[Feature::StagedLines] +=
                share * leaves * (scratch + f64::from(self.is_fast) * forms.floats[0]) / 16.0;
        }
    }

    fn count_copy(&self, operand: usize, mut count: f64, mut share: f64, features: &mut Features) {
        let (problem, forms, width) = (self.model.problem, &self.forms[operand], self.scheme.isa.lanes());
        let pair =
            |(callers, staged): (&Loop<1>, &Loop<1>)| Loop::new(callers.len, [callers.steps[0], staged.steps[0]]);
        let mut nest: Nest<2> = forms.callers.iter().zip(&forms.natural).map(pair).collect();
        if operand != X {
            // Each phase is copied by itself.
            let channels = &mut nest[if operand == W { 1 } else { 2 }];
            let pieces = (channels.len as f64 / problem.sizes[OUT_CHANNELS] as f64).max(1.0);
            (channels.len, count, share) =
                (channels.len.min(problem.sizes[OUT_CHANNELS]), count * pieces, share * pieces);
        } else if let Some(work) = self.axes.last().filter(|work| work.expanded) {
            let (whole, last) = (self.class.windows[self.axes.len() - 1], nest.len() - 1);
            let (rows, lanes, step) = match self.choice.lanes {
                Lanes::Taps => (work.window.outputs, work.window.taps, whole.dilation),
                _ => (work.window.taps, work.window.outputs, whole.stride),
            };
            nest[last] = Loop::new(lanes, [nest[last].steps[0] * step as isize, 1]);
            (count, share) = (count * rows as f64, share * rows as f64);
        }
        if problem.dtypes[operand] != DType::F32 {
            // The converter is called once for each contiguous row.
            let mut stored: Nest<1> = nest.iter().map(|each| Loop::new(each.len, [each.steps[0]])).collect();
            arrange(&mut stored, 0);
            let row = stored.last().filter(|row| row.steps == [1]).map_or(1, |row| row.len.max(1));
            let all = share * nest.iter().map(|each| each.len as f64).product::<f64>();
            features[Feature::ConvertedVectors] += all / width as f64 + 6.0 * all / row as f64;
        }
        if operand == Y {
            nest.iter_mut().for_each(|each| each.steps.reverse());
        }
        let work = CopyWork::of(width, nest);
        features[Feature::Copies] += count;
        features[Feature::CopiedVectors] += share * work.vectors;
        features[Feature::CopiedRows] += share * work.rows;
        features[Feature::TransposedVectors] += share * work.transposed;
        features[Feature::CopiedScalars] += share * work.scalars;
        let inner = forms.callers[self.scheme.arrangements[operand].inner];
        features[Feature::CrowdedStagedLines] += share * work.transposed * crowding(inner.steps[0]);
        if operand == X && self.class.windows.iter().zip(self.edges).any(|(_, edges)| edges.outputs > 0) {
            let padded = elements(&forms.natural) > elements(&forms.callers) || self.count.field > 1.0;
            let refills = if self.count.field > self.model.problem.sizes[1] as f64 { 0.5 } else { 0.0 };
            let padded = padded && self.choice.input == crate::conv::InputStaging::Padded;
            features[Feature::CopiedVectors] += f64::from(padded) * refills * share * forms.floats[0] / width as f64;
        }
    }

    /// Whether a block is searched for outliers. Results are if chance makes them look uneven: in lines of one
    /// output, or in vectors of few lanes.
    fn scans(&self, operand: usize, lanes: usize) -> bool {
        if self.scheme.watches_input {
            return operand == self.model.problem.data();
        }
        let first = self
            .axes
            .iter()
            .zip(&self.class.windows)
            .find_map(|(work, whole)| Some((work.tiles?.algorithm.outputs, whole)));
        let has_short_line =
            |(tile, whole): (usize, &Window)| ceil_div(whole.outputs, whole.dilation) % tile == 1 || tile == 2;
        operand == Y
            && (matches!(lanes % self.scheme.isa.lanes(), 1 | 2)
                || self.choice.rewrite.fold
                || first.is_some_and(has_short_line))
    }

    fn count_transform(&self, operand: usize, share: f64, features: &mut Features) {
        let (stage, width) = (STAGES[operand], self.scheme.isa.lanes());
        let (natural, arrangement) = (&self.forms[operand].natural, self.scheme.arrangements[operand]);
        let mut lanes = natural[arrangement.inner].len;
        let mut all = elements(natural) / lanes as f64;
        // Short rows join the next dimension's, unless that is transformed.
        let next =
            arrangement.second.or(self.axes.last().filter(|work| work.tiles.is_none()).map(|_| natural.len() - 1));
        if let Some(next) = next.filter(|&next| next != arrangement.inner && lanes <= arrangement.dense_up_to)
            && natural[next].steps[0] == lanes as isize
        {
            (lanes, all) = (lanes * natural[next].len, all / natural[next].len as f64);
        }
        let vectors = ceil_div(lanes, width) as f64;
        let partial = f64::from(lanes % width > 0) / vectors;
        let mut values = share * all * vectors;
        if self.scans(operand, lanes) {
            features[Feature::ScannedVectors] += values;
        }
        let (mut first, mut earlier) = (true, 1.0);
        let fast_axes = self.axes.iter().filter(|work| work.tiles.is_some()).count();
        for (axis, work) in self.axes.iter().enumerate() {
            let Some(tiles) = work.tiles else { continue };
            let (algorithm, count) = (tiles.algorithm, tiles.count(stage) as f64);
            let (positions, moved) = (algorithm.positions() as f64, tiles.elements(stage) as f64);
            let lines = values / natural[AXES + axis].len.max(1) as f64 * count;
            let operations = lines * algorithm.operations(stage) as f64;
            let edge = match algorithm.family {
                Family::ToomCook => {
                    features[Feature::ToomCookOperations] += operations;
                    let whole = self.class.windows[axis];
                    let ends = if operand == X { 2.0 } else { 0.7 } * (tiles.spacing(stage) as f64).min(count);
                    let in_block = if operand == W { 1.0 } else { work.window.outputs as f64 / whole.outputs as f64 };
                    partial + (1.0 - partial) * (ends * in_block / count).min(1.0)
                }
                Family::Fourier => {
                    // The longest transform does not fit the registers.
                    features[if algorithm.inputs() > 32 {
                        Feature::LongFourierOperations
                    } else {
                        Feature::FourierOperations
                    }] += operations;
                    1.0
                }
            };
            features[Feature::TransformLines] += lines;
            features[Feature::TransformMoves] += lines * (positions + moved);
            features[Feature::TransformEdgeMoves] += lines * edge * (positions + moved);
            if std::mem::take(&mut first) {
                let step = natural[AXES + axis].steps[0] * tiles.spacing(stage) as isize;
                features[Feature::CrowdedStagedLines] += lines * moved * crowding(step) * moved / 8.0;
            }
            let run = if fast_axes == 1 { lines / share / count } else { vectors.min(8.0) * earlier * 4.0 };
            features[Feature::TransformCalls] += lines / run.clamp(1.0, 64.0);
            (values, earlier) = (lines * positions, earlier * positions);
        }
    }
}
