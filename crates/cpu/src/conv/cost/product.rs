//! What a block's products take.

use tilewright_kernels::product::{SlideOrder, W, Window, X, Y, max_rows, slide_outputs};
use tilewright_kernels::{Loop, Nest, arrange};

use super::features::{Feature, Features};
use super::sample::{Sample, crowding, missed};
use crate::conv::block::AXES;
use crate::conv::choice::Lanes;
use crate::conv::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS};
use crate::conv::tiles::ceil_div;

/// Cycles from the start of a multiply-add to its result.
const LATENCY: f64 = 4.0;
const LOADS_PER_CYCLE: f64 = 2.0;

/// Some products of the same shape: a block's middle, or one kind of its edges.
#[derive(Clone, Copy)]
struct Stretch {
    /// How many there are, and how many of this size they add up to.
    count: f64,
    share: f64,
    /// The outputs on the axes that neither lanes nor a window run along.
    outputs: usize,
    /// The outputs or taps on the last axis, if lanes run along them.
    lanes: usize,
    /// The taps on the other axes.
    taps: f64,
}

/// How a tile's innermost summed loop walks.
#[derive(Clone, Copy)]
struct Walk {
    len: f64,
    /// In the input and the weights.
    steps: [isize; 2],
}

impl Sample<'_> {
    /// Returns the least cycles that the multiply-adds take, and how often tiles stop to prefetch.
    pub fn count_products(&self, features: &mut Features) -> (f64, f64) {
        let stops = |features: &Features| features[Feature::Tiles] + 3.0 * features[Feature::SlideRuns];
        let least = |features: &Features| {
            features[Feature::TileCycles] + features[Feature::DotCycles] + features[Feature::SlideCycles]
        };
        let before = (least(features), stops(features));
        let whole = Stretch { count: self.count.all(), share: self.share.all(), outputs: 1, lanes: 1, taps: 1.0 };
        self.count_stretches(0, whole, self.walk(), features);
        features[Feature::Blocks] += self.count.all();
        features[Feature::Panels] += self.count.all() * self.panels.0;
        (least(features) - before.0, stops(features) - before.1)
    }

    fn window(&self, axis: usize) -> Window {
        let work = &self.axes[axis];
        work.tiles.map_or(work.window, |tiles| tiles.transformed())
    }

    fn walk(&self) -> Walk {
        let [x, w] = [X, W].map(|operand| &self.forms[operand].product);
        let mut summed = Nest::from_slice(&[Loop::new(x[2].len, [x[2].steps[0], w[2].steps[0]])]);
        for axis in 0..self.axes.len() {
            let (window, dim) = (self.window(axis), AXES + axis);
            summed.push(Loop::new(window.taps, [x[dim].steps[0] * window.dilation as isize, w[dim].steps[0]]));
        }
        arrange(&mut summed, if self.choice.lanes == Lanes::Outputs { X } else { W });
        let enough = summed.iter().map(|each| each.len).max().unwrap_or(0).min(16);
        let inner = summed.iter().rfind(|each| each.len >= enough).unwrap_or(&Loop::ONCE);
        Walk { len: inner.len as f64, steps: inner.steps }
    }

    fn count_stretches(&self, axis: usize, so_far: Stretch, walk: Walk, features: &mut Features) {
        let Some(work) = self.axes.get(axis) else {
            features[Feature::Stretches] += so_far.count * self.panels.0;
            return match self.choice.lanes.slides() {
                true => self.count_slide(so_far, features),
                false => self.count_tiles(so_far, walk, features),
            };
        };
        let (window, edges, whole) = (self.window(axis), self.edges[axis], self.class.windows[axis]);
        let phases = work.tiles.map_or(1.0, |tiles| tiles.tap_phases as f64);
        if self.scheme.slide_axis == Some(axis) {
            return self.count_stretches(axis + 1, Stretch { taps: so_far.taps * phases, ..so_far }, walk, features);
        }
        let mut count = |count: f64, outputs: f64, taps: f64| {
            let len = ((outputs + 0.5) as usize).max(1);
            let mut next =
                Stretch { count: so_far.count * count, share: so_far.share * count * outputs / len as f64, ..so_far };
            match self.choice.lanes {
                _ if axis + 1 < self.axes.len() || !self.choice.lanes.along_last_axis() => {
                    (next.outputs, next.taps) = (next.outputs * len, next.taps * taps * phases);
                }
                Lanes::Taps => (next.outputs, next.lanes) = (next.outputs * len, (taps as usize).max(1)),
                _ => (next.lanes, next.taps) = (len, next.taps * taps),
            }
            self.count_stretches(axis + 1, next, walk, features);
        };
        let (outputs, taps) = (window.outputs as f64, window.taps as f64);
        if !self.is_clipped(axis) || edges.outputs == 0 {
            return count(1.0, outputs, taps);
        }
        if let Some(interior) = self.choice.lanes.interior_taps(&whole, axis + 1 == self.axes.len()) {
            let edge_share = 1.0 - interior.len() as f64 / whole.taps as f64;
            count(1.0, outputs, taps * (1.0 - edge_share));
            let stretches = (edges.outputs as f64).min(edge_share * whole.taps as f64) * taps / whole.taps as f64;
            if axis + 3 >= self.axes.len() && stretches > 0.0 {
                count(
                    stretches,
                    (outputs * (1.0 - (1.0 - edges.density) / edge_share)).max(1.0),
                    taps * edge_share / stretches,
                );
            }
            return;
        }
        // Past three axes, one kind of stretch stands for both, or the combinations would be too many.
        let edge_share = edges.outputs as f64 / whole.outputs as f64;
        let stretches = edges.stretches as f64 * outputs / whole.outputs as f64;
        if axis + 3 < self.axes.len() {
            return count(stretches + 1.0, outputs / (stretches + 1.0), taps * edges.density);
        }
        if edges.outputs < whole.outputs {
            count(1.0, outputs * (1.0 - edge_share), taps);
        }
        let stretches = stretches.max(edge_share);
        count(
            stretches,
            outputs * edge_share / stretches,
            (taps * (1.0 - (1.0 - edges.density) / edge_share)).max(1.0),
        );
    }

    fn count_tiles(&self, mut stretch: Stretch, walk: Walk, features: &mut Features) {
        let (isa, lanes, machine) = (self.scheme.isa, self.choice.lanes, self.model.machine);
        let [groups, batch, out_channels, in_channels] =
            [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS].map(|dim| self.lens[dim]);
        let (width, field) = (isa.lanes(), batch * stretch.outputs);
        let mut batches = groups as f64 * self.positions;
        let mut terms = stretch.taps * in_channels as f64;
        let (mut inner, mut a_step, mut b_step) = (walk.len.min(terms), walk.steps[X], walk.steps[W]);
        let (rows, columns) = match lanes {
            Lanes::OutChannels => {
                // All the blocks of channels are taken as one, since the last may end in a narrow strip.
                (stretch.count, stretch.share) =
                    (stretch.count / self.count.channels, stretch.share / self.share.channels);
                (field, ceil_div(self.model.problem.extent(OUT_CHANNELS), width))
            }
            Lanes::Outputs => {
                (batches, a_step, b_step) = (batches * field as f64, b_step, a_step);
                (out_channels, ceil_div(stretch.lanes, width))
            }
            _ => {
                let len = if lanes == Lanes::Taps { stretch.lanes } else { in_channels };
                inner = ceil_div(len, width) as f64;
                terms = inner * if lanes == Lanes::Taps { terms } else { stretch.taps };
                (a_step, b_step) = (width as isize, width as isize);
                (field, out_channels)
            }
        };
        let vectors = self.choice.vectors;
        let tiles =
            ceil_div(rows, max_rows(isa.registers(), vectors, lanes.are_summed(), self.model.problem.terms)) as f64;
        let vectors = if lanes == Lanes::OutChannels { vectors.min(ceil_div(out_channels, width)) } else { vectors };
        let (height, whole, rest) = (rows as f64 / tiles, (columns / vectors) as f64, (columns % vectors) as f64);
        let cycles = |vectors: f64| {
            (height * vectors / machine.fma_per_cycle).max((height + vectors) / LOADS_PER_CYCLE).max(LATENCY)
        };
        let cycles = whole * cycles(vectors as f64) + if rest > 0.0 { cycles(rest) } else { 0.0 };
        let (rows, columns, strips) = (rows as f64, columns as f64, whole + rest.min(1.0));
        let runs = ceil_div(terms as usize, self.depth).max(1) as f64;
        let (repeats, run) = (stretch.share * batches, terms / runs);

        let (row_loads, column_loads) = (repeats * terms * rows * strips, repeats * terms * tiles * columns);
        let sums = repeats * runs * rows * columns;
        features[Feature::Tiles] += repeats * runs * tiles * strips;
        features[Feature::TileSteps] += repeats * tiles * strips * terms / inner;
        features[Feature::KernelCalls] += stretch.count * batches * runs * strips * (1.0 + rows / 276.0);
        let lists = if lanes == Lanes::OutChannels { strips } else { 1.0 } * stretch.count;
        features[Feature::ListEntries] += lists * (rows + terms / inner * if runs > 1.0 { batches } else { 1.0 });

        // What a strip's tiles share stays in the first cache if it is small.
        let shared = run * (vectors.min(columns as usize) * width) as f64;
        let row_floats = if lanes.are_summed() { width as f64 } else { 1.0 };
        let leaves =
            missed(shared + run * height * row_floats, machine.l1_bytes).max(crowding(b_step) * (run / 32.0).min(1.0));
        let column_lines = repeats * terms * columns * (1.0 + (tiles - 1.0) * leaves) * width as f64 / 16.0;
        features[Feature::ColumnLines] += column_lines;
        let far = |step: isize| step.unsigned_abs() > 128;
        let line_each = !lanes.are_summed() && a_step.unsigned_abs() >= 32;
        let row_lines =
            if line_each { row_loads / height * (1.0 + height / 16.0) } else { row_loads * row_floats / 16.0 };
        let fresh = 1.0 / strips + (1.0 - 1.0 / strips) * missed(shared + run * rows * row_floats, machine.l1_bytes);
        features[Feature::RowLines] += row_lines * fresh * if line_each { 1.0 } else { stretch.taps.sqrt().recip() };
        features[Feature::StridedLines] += f64::from(far(a_step)) * row_lines + f64::from(far(b_step)) * column_lines;
        features[Feature::StridedLines] +=
            f64::from(line_each && !far(a_step)) * row_lines * missed(shared + run * 16.0, machine.l1_bytes);
        features[Feature::CrowdedLines] += crowding(a_step) * row_lines + crowding(b_step) * column_lines;

        let unaligned = |operand: usize| {
            let off_vector =
                |each: &Loop<1>| each.len > 1 && each.steps[0] != 1 && each.steps[0] & (width as isize - 1) != 0;
            let shifts = operand == X && lanes.along_last_axis() && !self.scheme.expands && {
                let window = self.window(self.axes.len() - 1);
                window.taps > 1 && window.outputs > 1
            };
            f64::from(shifts || self.forms[operand].product.iter().any(off_vector))
        };
        if lanes.are_summed() {
            // Each pair is widened into two terms.
            let widening = if self.model.problem.rewrite.pair { 2.0 } else { 1.0 };
            features[Feature::DotCycles] += widening * repeats * terms * tiles * cycles;
            features[Feature::DotLoads] += widening * (row_loads + column_loads);
            features[Feature::DotSums] += sums;
            features[Feature::UnalignedLoads] += unaligned(X) * row_loads + unaligned(W) * column_loads;
        } else {
            features[Feature::TileCycles] += repeats * terms * tiles * cycles;
            features[Feature::TileLoads] += row_loads + column_loads;
            features[Feature::Accumulators] += sums;
            let loaded = if lanes == Lanes::Outputs { X } else { W };
            features[Feature::UnalignedLoads] += unaligned(loaded) * column_loads + 2.0 * unaligned(Y) * sums;
        }
    }

    fn count_slide(&self, stretch: Stretch, features: &mut Features) {
        let (isa, machine) = (self.scheme.isa, self.model.machine);
        let [groups, batch, out_channels, in_channels] =
            [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS].map(|dim| self.lens[dim]);
        let (lanes, others) = if self.choice.lanes == Lanes::Groups { (groups, 1) } else { (stretch.lanes, groups) };
        let (width, mut steps) = (isa.lanes(), stretch.taps * in_channels as f64);
        let vectors = ceil_div(lanes, width) as f64;
        let lines = stretch.share * self.positions * (others * batch * out_channels * stretch.outputs) as f64 * vectors;
        let (mut window, mut padded, mut density, mut x_step) = (Window::POINT, false, 1.0, 0);
        if let Some(axis) = self.scheme.slide_axis {
            window = self.window(axis);
            x_step = self.forms[X].product[AXES + axis].steps[0] * (window.stride * window.dilation) as isize;
            if self.axes[axis].tiles.is_none() {
                (padded, density) = (self.edges[axis].outputs > 0, self.edges[axis].density);
            } else if window.dilation >= window.outputs && window.outputs > 1 {
                (steps, window.taps) = (steps * window.taps as f64, 1);
            }
        }
        let phases = if window.taps == 1 { 1 } else { window.dilation.min(window.outputs) };
        let outputs = ceil_div(window.outputs, phases);
        let height = slide_outputs(isa, outputs);
        let (whole, rest) = (outputs / height, outputs % height);
        let last = if rest > 0 { slide_outputs(isa, rest) } else { 0 };
        let (tiles, covered) = ((phases * (whole + rest.min(1))) as f64, (phases * (whole * height + last)) as f64);
        let tap_phases = window.stride.min(window.taps);
        let (taps, runs) = (window.taps as f64, (tap_phases * ceil_div(ceil_div(window.taps, tap_phases), 7)) as f64);

        let repeats = lines * steps;
        let inputs = repeats * (covered * runs + tiles * (taps - runs));
        let (products, loads) = (repeats * covered * taps * density, inputs * density + repeats * tiles * taps);
        let chains = (height * if height <= 3 { 3 } else { 1 }) as f64;
        features[Feature::SlideCycles] +=
            (products / machine.fma_per_cycle.min(chains / LATENCY)).max(loads / LOADS_PER_CYCLE);
        features[Feature::SlideLoads] += loads;
        let edge_tiles =
            f64::from(padded) * (2.0 + 2.0 * (1.0 - density) * tiles) * outputs as f64 / self.outputs_in_all(outputs);
        let edge_share = ((edge_tiles + f64::from(last > rest)) * phases as f64 / tiles).min(1.0);
        let partial = f64::from(lanes % width > 0) / vectors;
        features[Feature::SlideEdgeLoads] += inputs * (partial + (1.0 - partial) * edge_share);
        features[Feature::SlideRuns] += repeats * tiles * runs;
        let order = SlideOrder::new(isa, &window, steps as usize, lanes, self.depth);
        let flushes = ceil_div(steps as usize, order.steps_at_once).max(1) as f64;
        features[Feature::SlideOutputs] += lines * covered * flushes;
        // Each list of steps crosses the whole block again.
        let operands = self.product_floats(X) + self.product_floats(W);
        features[Feature::CrossedLines] += (flushes - 1.0).min(4.0) * missed(operands, machine.l2_bytes) * loads / 32.0;

        // One call covers the two innermost of the other loops.
        let result = &self.forms[Y].product;
        let lane_dim = if self.choice.lanes == Lanes::Groups { 0 } else { result.len() - 1 };
        let mut kept: Nest<1> = Nest::from_slice(&[Loop::new(ceil_div(lanes, width), [1])]);
        let others = |dim: &usize| *dim != lane_dim && self.scheme.slide_axis.is_none_or(|axis| AXES + axis != *dim);
        kept.extend((0..result.len()).filter(others).map(|dim| result[dim]));
        kept.retain(|each| each.len > 1);
        kept.sort_unstable_by_key(|each| each.steps[0].unsigned_abs());
        let inner = |at: usize| kept.get(at).map_or(self.positions, |each| each.len as f64);
        let per_call = (inner(0) * inner(1)).min(lines / stretch.share);
        features[Feature::SlideCalls] += lines / per_call * tiles * flushes * (1.0 + runs / 4.0);
        features[Feature::ListEntries] += stretch.count * steps;

        // Neighbouring rows share their inputs, if those outlast one turn of the innermost loop.
        let turn = if order.follows_reuse { 1.0 } else { inner(0) }
            * order.steps_at_once as f64
            * (height as f64 * runs + 2.0 * taps)
            * width as f64;
        let leaves = missed(turn, machine.l1_bytes);
        let sharers =
            (stretch.taps.min(order.steps_at_once as f64).min(stretch.outputs as f64)).max(out_channels as f64);
        features[Feature::SlideLines] += loads * (leaves + (1.0 - leaves) / sharers) * width as f64 / 16.0;
        features[Feature::CrowdedLines] += crowding(x_step) * inputs * (height as f64 / 14.0);
        let off_vector =
            |each: &Loop<1>| each.len > 1 && each.steps[0] != 1 && each.steps[0] & (width as isize - 1) != 0;
        let shifts = self.choice.lanes == Lanes::SlidingOutputs
            && !self.scheme.expands
            && self.window(self.axes.len() - 1).taps > 1;
        features[Feature::UnalignedLoads] += f64::from(shifts || self.forms[X].product.iter().any(off_vector)) * inputs
            + 2.0 * f64::from(result.iter().any(off_vector)) * lines * covered;
    }

    /// The outputs in one phase of the whole sliding axis, given those in a block's.
    fn outputs_in_all(&self, in_block: usize) -> f64 {
        let scale = |axis: usize| self.class.windows[axis].outputs as f64 / self.axes[axis].window.outputs as f64;
        in_block as f64 * self.scheme.slide_axis.map_or(1.0, scale)
    }
}
