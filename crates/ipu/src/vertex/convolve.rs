//! One tile's share of a convolution, by any of the five methods.
//!
//! The methods compute the same sums. They differ in their cycles, and in how many products they add in float before
//! the sum is rounded into a half partial.

use std::ops::Range;

use tilewright_core::conv::{Axis, Relation};
use tilewright_core::{Cast, ConvParams, DType, Dims, Pass};

use crate::method::{Engine, Work, WorkAxis};
use crate::program::{Cycles, Operand, Output, PADDING, Piece, Region, Vertex};
use crate::{Machine, Method};

/// The output channels that the simulation carries at once.
const LANES: usize = 8;

/// Reads `[groups, batch, *field, channels]` and `[groups, outputs, *taps, channels]`, and writes the partial sums
/// `[groups, batch, *field, outputs]`.
#[derive(Debug)]
pub(crate) struct Convolve {
    pub engine: Engine,
    pub layer: ConvParams,
    /// The axes whose taps the vertex walks as more input channels.
    pub expanded_axes: Dims<usize>,
    /// Whether it rounds to nearest even when the tile rounds stochastically.
    pub always_nearest: bool,
}

/// Only the products of these outputs and taps.
pub(crate) fn restricted(relation: &Relation, outputs: &Range<usize>, taps: &Range<usize>) -> Relation {
    let signed = |range: &Range<usize>| range.start as i64..range.end as i64;
    let by_tap = relation.restricted(signed(outputs)).for_pass(Pass::WeightGrad);
    by_tap.restricted(signed(taps)).for_pass(Pass::WeightGrad)
}

/// One product's place in a tile's operands.
#[derive(Clone, Copy, Default)]
struct Meeting {
    position: usize,
    tap: usize,
    /// Taps with the same number are added up before the partial is rounded.
    fold: usize,
}

impl Convolve {
    /// The work of a tile with these weights and outputs, before any expansion.
    pub fn work(&self, weights: &Region, outputs: &Region) -> Work {
        let (blocks, last) = (self.engine.candidate.blocks(), outputs.len() - 1);
        let axes = self.layer.axes.iter().enumerate().map(|(index, axis)| WorkAxis {
            outputs: outputs[2 + index].len() as u64,
            taps: weights[2 + index].len() as u64,
            input_dilation: axis.input.dilation as u64,
            stride: axis.output.stride as u64,
        });
        let is_dense = |(index, axis)| self.expanded_axes.contains(&index) || Work::is_dense(axis);
        Work {
            groups: (outputs[0].len() as u64).div_ceil(blocks[0]),
            inputs: (weights[last].len() as u64).div_ceil(blocks[1]),
            outputs: (outputs[last].len() as u64).div_ceil(blocks[2]),
            batch: outputs[1].len() as u64,
            axes: axes.collect(),
            writes_one_run: outputs[1].len() == 1 && self.layer.axes.iter().enumerate().all(is_dense),
        }
    }

    /// For each axis and output of a tile, the products that it has along that axis.
    fn meetings(&self, input: &Region, weights: &Region, outputs: &Region) -> Vec<Vec<Vec<Meeting>>> {
        let (folded_axis, fold) = self.engine.fold(self.layer.axes.len());
        let along = |(index, axis): (usize, &Axis)| {
            let (relation, taps, first) = (axis.relation(), &weights[2 + index], input[2 + index].start);
            let fold = if index == folded_axis { fold.min(taps.len() as u64) as usize } else { 1 };
            let meeting = |output: usize, tap: usize| {
                let position = relation.input_at(output as i64, (taps.start + tap) as i64)? as usize - first;
                Some(Meeting { position, tap, fold: tap / fold })
            };
            outputs[2 + index]
                .clone()
                .map(|output| (0..taps.len()).filter_map(|tap| meeting(output, tap)).collect())
                .collect()
        };
        self.layer.axes.iter().enumerate().map(along).collect()
    }
}

impl Vertex for Convolve {
    fn name(&self) -> &str {
        self.engine.candidate.method.name()
    }

    fn cycles(&self, _: &Machine, inputs: &[Piece], output: Piece) -> Cycles {
        let (weights, outputs) = (&inputs[1].shard.region, &output.shard.region);
        let mut work = self.work(weights, outputs);
        self.expanded_axes.iter().for_each(|&axis| work.expand(axis));
        // Each tap streams only the outputs at which it meets an input.
        let reach = |axis: usize| {
            let relation = restricted(&self.layer.axes[axis].relation(), &outputs[2 + axis], &weights[2 + axis]);
            let mut reach = vec![0; weights[2 + axis].len()];
            for phase in relation.phases() {
                for tap in 0..phase.taps.len {
                    reach[phase.taps.at(tap as i64) as usize - weights[2 + axis].start] +=
                        phase.outputs_at(tap).len() as u64;
                }
            }
            reach
        };
        let reaches: Vec<_> = (0..work.axes.len())
            .map(|axis| match self.expanded_axes.contains(&axis) {
                true => vec![work.axes[axis].outputs],
                false => reach(axis),
            })
            .collect();
        Cycles::Tile(self.engine.cycles_within_reach(&work, &reaches))
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let (input, weights) = (&inputs[0], &inputs[1]);
        let (input_sizes, weight_sizes, output_sizes) =
            (input.shard.sizes(), weights.shard.sizes(), output.shard.sizes());
        let spatial = 2..output_sizes.len() - 1;
        let [positions, taps, field] =
            [&input_sizes, &weight_sizes, &output_sizes].map(|sizes| sizes[spatial.clone()].iter().product::<usize>());
        let (batch, channels, outputs) = (output_sizes[1], weight_sizes[spatial.end], output_sizes[spatial.end]);

        let x: Vec<f32> = input.values.iter().map(|&value| value as f32).collect();
        let chunks = outputs.div_ceil(LANES);
        let mut w = vec![[0f32; LANES]; output_sizes[0] * chunks * taps * channels];
        for (filter, values) in weights.values.chunks(taps * channels).enumerate() {
            let (group, channel) = (filter / outputs, filter % outputs);
            let chunk = &mut w[(group * chunks + channel / LANES) * taps * channels..];
            chunk.iter_mut().zip(values).for_each(|(lanes, &value)| lanes[channel % LANES] = value as f32);
        }
        let is_amp = matches!(self.engine.candidate.method, Method::Amp { .. });
        let mut sums = Sums {
            channels,
            half_block: (output.format.dtype() == DType::F16)
                .then_some(self.engine.candidate.in_chans_per_group as usize),
            all_finite: x.iter().chain(w.as_flattened()).all(|value| value.is_finite()),
            rounding: if self.always_nearest && is_amp { Cast::default() } else { output.rounding },
        };

        let by_axis = self.meetings(&input.shard.region, &weights.shard.region, &output.shard.region);
        let (mut meetings, mut outer) = (Vec::new(), Vec::new());
        for position in 0..field {
            meetings.clear();
            meetings.push(Meeting::default());
            let mut inner_field = field;
            for (axis, along) in by_axis.iter().enumerate() {
                inner_field /= along.len();
                std::mem::swap(&mut meetings, &mut outer);
                meetings.clear();
                for outer in &outer {
                    meetings.extend(along[position / inner_field % along.len()].iter().map(|inner| Meeting {
                        position: outer.position * input_sizes[2 + axis] + inner.position,
                        tap: outer.tap * weight_sizes[2 + axis] + inner.tap,
                        fold: outer.fold * weight_sizes[2 + axis] + inner.fold,
                    }));
                }
            }
            meetings.sort_by_key(|meeting| meeting.fold);
            for plane in 0..output_sizes[0] * batch {
                let results = &mut output.values[(plane * field + position) * outputs..][..outputs];
                for (chunk, results) in results.chunks_mut(LANES).enumerate() {
                    let w = &w[(plane / batch * chunks + chunk) * taps * channels..];
                    let partials = sums.of(&meetings, &x[plane * positions * channels..], w, results.len());
                    results.iter_mut().zip(partials).for_each(|(result, partial)| *result = partial.into());
                }
            }
        }
    }
}

/// The chip's arithmetic for the products of one position.
struct Sums {
    channels: usize,
    /// With half partials, the input channels that are added in float between roundings.
    half_block: Option<usize>,
    all_finite: bool,
    rounding: Cast,
}

impl Sums {
    fn of(&mut self, meetings: &[Meeting], x: &[f32], w: &[[f32; LANES]], lanes: usize) -> [f32; LANES] {
        let mut partials = [0.0; LANES];
        let Some(block) = self.half_block else { return self.add(partials, meetings, 0..self.channels, x, w) };
        for first in (0..self.channels).step_by(block) {
            for fold in meetings.chunk_by(|a, b| a.fold == b.fold) {
                partials = self.add(partials, fold, first..self.channels.min(first + block), x, w);
                for (lane, partial) in partials[..lanes].iter_mut().enumerate() {
                    *partial = self.rounding.round((*partial).into(), DType::F16.into(), lane as u64) as f32;
                }
                self.rounding = self.rounding.skip(LANES as u64);
            }
        }
        partials
    }

    #[inline]
    fn add(
        &self,
        mut sums: [f32; LANES],
        meetings: &[Meeting],
        channels: Range<usize>,
        x: &[f32],
        w: &[[f32; LANES]],
    ) -> [f32; LANES] {
        let is_padding = |value: f32| value.to_bits() == (PADDING as f32).to_bits();
        for meeting in meetings {
            let x = &x[meeting.position * self.channels..][channels.clone()];
            let products = x.iter().zip(&w[meeting.tap * self.channels..][channels.clone()]);
            if self.all_finite {
                products.for_each(|(x, w)| sums = std::array::from_fn(|lane| sums[lane] + x * w[lane]));
                continue;
            }
            for (&x, w) in products.filter(|&(&x, _)| !is_padding(x)) {
                sums.iter_mut().zip(w).filter(|&(_, &w)| !is_padding(w)).for_each(|(sum, w)| *sum += x * w);
            }
        }
        sums
    }
}
