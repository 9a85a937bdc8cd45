//! One pass under one transform and one candidate: all that its estimate depends on but the partition.

use smallvec::SmallVec;
use tilewright_core::conv::{Axis, OutputStage};

use super::quirks::Accounting;
use super::rearrange::Rearrangements;
use super::support::Support;
use crate::candidate::SLIC_WINDOW;
use crate::method::{Engine, Work, WorkAxis};
use crate::transform::{Transformed, channel_counts};
use crate::{Candidate, Job, Method, Partition, Pass, Precision, Split};

/// How a pass came by its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It was planned by itself.
    Alone,
    /// It is the forward pass of a joint plan.
    JointForward,
    /// It follows from that forward pass.
    JointGradient,
}

#[derive(Clone, Debug)]
pub(crate) struct Model<'a> {
    pub job: &'a Job,
    pub transformed: &'a Transformed,
    pub pass: Pass,
    pub origin: Origin,
    pub engine: Engine,
    /// The elements in the unit that each split deals out.
    pub grains: Partition,
    /// How many such units there are.
    pub counts: Partition,
    /// The type in which partial sums leave a tile.
    pub result_type: Precision,
    pub(super) support: Support,
    pub(super) rearrangements: Rearrangements,
    writes_one_run: bool,
}

/// The grains of a plan that follow from its candidate.
fn grains(job: &Job, transformed: &Transformed, candidate: &Candidate, joint: bool) -> Partition {
    let axes = &transformed.layer.axes;
    let mut grains = Partition::whole(axes.len());
    [grains[Split::Groups], grains[Split::In], grains[Split::Out]] = candidate.blocks();
    // Two tiles must not write halves of one word.
    let shares_words = job.output_type == Precision::Half
        && grains[Split::Out] % 2 == 1
        && axes[axes.len() - 1].output_size().is_multiple_of(2);
    grains[Split::Field(axes.len() - 1)] = if joint { grains[Split::In] } else { 1 + u64::from(shares_words) };
    grains
}

impl<'a> Model<'a> {
    /// The model of a pass that is searched for.
    pub fn new(job: &'a Job, transformed: &'a Transformed, candidate: Candidate, origin: Origin) -> Self {
        let grains = grains(job, transformed, &candidate, origin != Origin::Alone);
        Self::with_grains(job, transformed, candidate, (job.options.pass, origin), grains)
    }

    pub fn with_grains(
        job: &'a Job,
        transformed: &'a Transformed,
        candidate: Candidate,
        (pass, origin): (Pass, Origin),
        grains: Partition,
    ) -> Self {
        let layer = &transformed.layer;
        let mut counts = Partition::whole(layer.axes.len());
        for split in Split::parallel(layer.axes.len()) {
            counts[split] = (split.size_in(layer) as u64).div_ceil(grains[split]).max(1);
        }
        let writes_one_run = match transformed.transform.tile_expand_dims.is_empty() {
            true => Work::layer_writes_one_run(layer),
            false => Work::layer_writes_one_run(&transformed.tile_layer()),
        };
        let mut model = Self {
            job,
            transformed,
            pass,
            origin,
            engine: Engine::new(job, candidate, Accounting::Estimate),
            grains,
            counts,
            result_type: candidate.partial_type.min(job.options.inter_tile_partials_type),
            support: Support::new(job),
            rearrangements: Rearrangements::default(),
            writes_one_run,
        };
        model.rearrangements = Rearrangements::new(&model);
        model
    }

    pub fn candidate(&self) -> &Candidate {
        &self.engine.candidate
    }

    pub(super) fn axes(&self) -> &[Axis] {
        &self.transformed.layer.axes
    }

    /// Whether the method can compute the layer under some partition.
    pub fn is_possible(&self) -> bool {
        let (axes, [_, inputs, _]) = (self.axes(), self.candidate().blocks());
        let last = &axes[axes.len() - 1];
        let fills_engine = inputs == self.candidate().input_type.weights_per_unit();
        if self.transformed.transform.tile_expand_dims.contains(&0) && !fills_engine {
            return false;
        }
        match self.candidate().method {
            Method::Slic { window_width, .. } => {
                let slides = |axis: &Axis| {
                    let kernel = &axis.kernel;
                    !axis.input.flip
                        && !kernel.flip
                        && (kernel.dilation, kernel.pad_lower, kernel.pad_upper) == (1, 0, 0)
                };
                window_width == SLIC_WINDOW && last.output.stride <= 2 && axes.iter().all(slides)
            }
            Method::OuterProduct => {
                let is_row =
                    |axis: &Axis| axis.output == OutputStage::default() && axis.input.dilation == 1 && !axis.input.flip;
                last.kernel_size == 1 && axes.iter().all(is_row)
            }
            _ => true,
        }
    }

    /// Whether the method takes only one grain of this split per tile and iteration.
    pub fn takes_one_grain(&self, split: Split) -> bool {
        match (self.candidate().method, split) {
            (Method::Slic { .. }, Split::In | Split::Out) | (Method::Vmac, Split::Out) => true,
            (Method::OuterProduct, Split::Field(axis)) => axis + 1 < self.axes().len(),
            (Method::OuterProduct, Split::Batch | Split::In | Split::Kernel(_)) => true,
            _ => false,
        }
    }

    /// The most iterations that a split of input or output channels may have.
    pub fn most_iterations(&self, split: Split) -> u64 {
        let channels = self.transformed.swapped_counts[if split == Split::In { 1 } else { 2 }];
        channels.div_ceil(self.grains[split]).clamp(1, self.job.machine.tiles)
    }

    /// The share of the most loaded tile, before any expansion on the tile.
    pub(super) fn work(&self, partition: &Partition) -> Work {
        let share = |split| self.counts[split].div_ceil(partition.parts(split));
        let mut axes = SmallVec::new();
        for (index, axis) in self.axes().iter().enumerate() {
            axes.push(WorkAxis {
                outputs: share(Split::Field(index)) * self.grains[Split::Field(index)],
                taps: share(Split::Kernel(index)),
                input_dilation: axis.input.dilation as u64,
                stride: axis.output.stride as u64,
            });
        }
        let [groups, inputs, outputs, batch] = [Split::Groups, Split::In, Split::Out, Split::Batch].map(share);
        Work { groups, inputs, outputs, batch, axes, writes_one_run: self.writes_one_run }
    }

    /// A share as the vertex sees it.
    pub(super) fn expand_on_tile(&self, work: &mut Work) {
        self.transformed.transform.tile_expand_dims.iter().for_each(|&axis| work.expand(axis));
    }

    /// The stored inputs that this many outputs and taps of an axis read.
    pub(super) fn span(&self, axis: usize, outputs: u64, taps: u64) -> u64 {
        let axis = &self.axes()[axis];
        let whole = axis.input.kept(axis.input_size) as u64;
        let reach = (outputs - 1) * axis.output.stride as u64 + (taps - 1) * axis.kernel.dilation as u64;
        match axis.input.dilation as u64 {
            _ if taps == axis.kernel_size as u64 && outputs == axis.output_size() as u64 => whole,
            1 => whole.min(reach + 1),
            dilation => whole.min(reach / dilation + 1),
        }
    }

    /// Whether a tile receives one input per output along an axis, grain padding included.
    pub(super) fn is_merged(&self, axis: usize) -> bool {
        self.origin != Origin::JointGradient && self.transformed.transform.merges(axis)
    }

    /// A tile's elements of the input, the weights and the output.
    pub(super) fn elements(&self, work: &Work) -> [u64; 3] {
        let read = |(index, axis): (usize, &WorkAxis)| match self.is_merged(index) {
            true => axis.outputs,
            false => self.span(index, axis.outputs, axis.taps),
        };
        let groups = work.groups * self.grains[Split::Groups];
        let (inputs, outputs) = (work.inputs * self.grains[Split::In], work.outputs * self.grains[Split::Out]);
        [
            groups * work.batch * inputs * work.axes.iter().enumerate().map(read).product::<u64>(),
            groups * inputs * outputs * work.taps(),
            groups * work.batch * outputs * work.field(),
        ]
    }

    /// The whole layer's size along a split, padded to its grain.
    pub(super) fn padded(&self, split: Split) -> u64 {
        self.counts[split] * self.grains[split]
    }

    /// Whether the input and the output channels fall short of whole blocks.
    pub fn pads_channels(&self) -> [bool; 2] {
        let (counts, blocks) = (channel_counts(&self.transformed.layer), self.candidate().blocks());
        [1, 2].map(|channels| !counts[channels].is_multiple_of(blocks[channels]))
    }
}
