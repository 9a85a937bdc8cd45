//! The product of two staged blocks. Each axis is cut into stretches of outputs that meet the same taps, so that
//! padding is never multiplied and costs nothing.

use std::ops::Range;

use tilewright_core::conv::steps_within;
use tilewright_kernels::product::{self, Fused, Product, Tiling, W, Window, X, Y};
use tilewright_kernels::{Lookahead, Loop, Nest, fill_zeros};

use super::{Blocks, Worker};
use crate::conv::block::AXES;
use crate::conv::choice::Lanes;
use crate::conv::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, is_summed, outputs_dim, taps_dim};
use crate::conv::scheme::{AxisWork, positions};
use crate::conv::tiles::ceil_div;

struct Multiplication<'b, 'a> {
    worker: &'b Worker<'a>,
    blocks: Blocks<'b, 'a>,
    axes: &'b [AxisWork],
    /// The dimension that lanes run along.
    lane_dim: Option<usize>,
    product: Product<'a>,
    /// The window of a sliding kernel, and its steps.
    slide: (Window, [isize; 3]),
    lookahead: &'b mut Lookahead,
    finite: bool,
}

impl<'a> Worker<'a> {
    /// Multiplies the first two blocks into the third. Returns whether every sum was finite.
    pub(super) fn multiply(
        &self,
        blocks: Blocks<'_, 'a>,
        axes: &[AxisWork],
        (accumulate, fused): (bool, Fused<'a>),
        lookahead: &mut Lookahead,
    ) -> bool {
        let lanes = self.schedule.choice.lanes;
        let [x, w, y] = blocks;
        let product = Product {
            places: blocks.map(|block| block.place),
            lanes: Loop::new(1, lanes.steps()),
            kept: Nest::new(),
            summed: Nest::new(),
            accumulate,
            fused,
            // A fast algorithm's last transform sees any bad sum.
            watched: self.schedule.choice.needs_watching() && !self.is_fast(),
            result_is_far: self.schedule.scheme.usable[Y] && !self.is_fast(),
        };
        let lane_dim = lanes.dim(axes.len());
        let slide = (Window::POINT, [0; 3]);
        let mut all = Multiplication { worker: self, blocks, axes, lane_dim, product, slide, lookahead, finite: true };
        all.product.kept.push(Loop::new(positions(axes), blocks.map(|block| block.position_step)));
        all.push(GROUPS, Loop::new(y.shape[0].len, [x.step(0), w.step(0), y.step(0)]));
        all.push(BATCH, Loop::new(y.shape[1].len, [x.step(1), 0, y.step(1)]));
        all.push(OUT_CHANNELS, Loop::new(y.shape[2].len, [0, w.step(1), y.step(2)]));
        all.push(IN_CHANNELS, Loop::new(x.shape[2].len, [x.step(2), w.step(2), 0]));
        all.cut_axis(0);
        all.finite
    }
}

impl Multiplication<'_, '_> {
    #[inline]
    fn push(&mut self, dim: usize, each: Loop<3>) {
        if Some(dim) == self.lane_dim {
            self.product.lanes.len = each.len;
        } else if each.len != 1 {
            if is_summed(dim) { &mut self.product.summed } else { &mut self.product.kept }.push(each);
        }
    }

    /// Adds the loops of this axis and the ones after it, running a kernel for each combination of stretches.
    fn cut_axis(&mut self, axis: usize) {
        let Some(work) = self.axes.get(axis) else { return self.run_kernel() };
        let steps = self.blocks.map(|block| block.step(AXES + axis));
        let window = work.tiles.map_or(work.window, |tiles| tiles.transformed());
        let (kept, summed) = (self.product.kept.len(), self.product.summed.len());
        if let Some(tiles) = work.tiles {
            let phase_steps = [steps[X] * window.inputs as isize, steps[W] * window.taps as isize, 0];
            self.product.summed.push(Loop::new(tiles.tap_phases, phase_steps));
        }
        if self.worker.schedule.scheme.slide_axis == Some(axis) {
            self.slide = (window, steps);
            if work.tiles.is_some() && window.dilation >= window.outputs && window.outputs > 1 {
                // No two tiles share an input, so sliding over the chunks would gain nothing.
                self.push(taps_dim(axis), Loop::new(window.taps, [steps[X] * window.dilation as isize, steps[W], 0]));
                self.slide.0 = Window { inputs: window.outputs, taps: 1, ..window };
            }
            self.cut_axis(axis + 1);
        } else if let Some(interior) =
            self.worker.schedule.choice.lanes.interior_taps(&window, axis + 1 == self.axes.len())
        {
            // The taps that every output has come first, since they write what the others add to.
            let accumulate = self.product.accumulate;
            self.add_stretch(axis, &window, 0..window.outputs, interior.clone());
            self.product.accumulate = true;
            for edge in [0..interior.start, interior.end..window.taps] {
                let edges = stretches(window.exchanged(), edge).filter(|(_, outputs)| !outputs.is_empty());
                edges.for_each(|(taps, outputs)| self.add_stretch(axis, &window, outputs, taps));
            }
            self.product.accumulate = accumulate;
        } else {
            stretches(window, 0..window.outputs)
                .for_each(|(outputs, taps)| self.add_stretch(axis, &window, outputs, taps));
        }
        self.product.kept.truncate(kept);
        self.product.summed.truncate(summed);
    }

    #[inline]
    fn add_stretch(&mut self, axis: usize, window: &Window, outputs: Range<usize>, taps: Range<usize>) {
        let steps = self.blocks.map(|block| block.step(AXES + axis));
        let (kept, summed, places) = (self.product.kept.len(), self.product.summed.len(), self.product.places);
        let input = window.offset as isize + (outputs.start * window.stride + taps.start * window.dilation) as isize;
        let first = [input, taps.start as isize, outputs.start as isize];
        self.product.places = [X, W, Y].map(|operand| places[operand].at(first[operand] * steps[operand]));
        let residual = self.product.fused.residual;
        self.product.fused.residual = residual.map(|residual| residual.at(first[Y] * steps[Y]));
        self.push(outputs_dim(axis), Loop::new(outputs.len(), [steps[X] * window.stride as isize, 0, steps[Y]]));
        self.push(taps_dim(axis), Loop::new(taps.len(), [steps[X] * window.dilation as isize, steps[W], 0]));
        self.cut_axis(axis + 1);
        self.product.kept.truncate(kept);
        self.product.summed.truncate(summed);
        (self.product.places, self.product.fused.residual) = (places, residual);
    }

    fn run_kernel(&mut self) {
        let (worker, product) = (self.worker, &self.product);
        let (isa, schedule) = (worker.isa, worker.schedule);
        let (window, along) = self.slide;
        if product.lanes.len == 0 || product.summed.iter().any(|each| each.len == 0) {
            if !product.accumulate {
                let lanes = (product.lanes.steps[Y] == 1).then_some(product.lanes);
                let loops = product.kept.iter().copied().chain(lanes).chain([Loop::new(window.outputs, along)]);
                fill_zeros(
                    isa,
                    product.places[Y],
                    &loops.map(|each| Loop::new(each.len, [each.steps[Y]])).collect::<Nest<1>>(),
                );
            }
            return;
        }
        let tiling = Tiling { vectors: schedule.choice.vectors, depth: schedule.depth, terms: schedule.problem.terms };
        self.finite &= match schedule.choice.lanes {
            Lanes::OutChannels | Lanes::Outputs => product::broadcast(isa, product, tiling, self.lookahead),
            Lanes::InChannels | Lanes::Taps => product::dot(isa, product, tiling, self.lookahead),
            Lanes::Groups | Lanes::SlidingOutputs => {
                product::slide(isa, product, window, along, tiling.depth, self.lookahead)
            }
        };
    }
}

/// Some outputs in stretches that meet the same taps, each with those taps.
#[inline]
fn stretches(window: Window, mut outputs: Range<usize>) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    std::iter::from_fn(move || {
        let first = outputs.clone().next()?;
        let start = window.offset + (first * window.stride) as i64;
        let taps = steps_within(start, window.dilation, window.taps, window.inputs);
        outputs.start += same_taps(&window, start, taps.clone()).min(outputs.len());
        Some((first..outputs.start, taps))
    })
}

/// For how many outputs the taps stay `present`, from the one whose first tap meets input `start`.
#[inline]
fn same_taps(window: &Window, start: i64, present: Range<usize>) -> usize {
    // Until the tap before the first reaches the inputs, or the last leaves them.
    let until = |taps: usize, bound: usize| match taps.checked_sub(1) {
        Some(tap) => ceil_div((bound as i64 - start - (tap * window.dilation) as i64) as usize, window.stride),
        None => usize::MAX,
    };
    until(present.start, 0).min(until(present.end, window.inputs))
}
