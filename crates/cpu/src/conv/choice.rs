//! The decisions that make a plan.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tilewright_core::Dims;
use tilewright_kernels::product::{Terms, Window, max_rows, max_vectors};
use tilewright_kernels::transform::Algorithm;
use tilewright_vector::Isa;

use super::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, PerDim, Rewrite, outputs_dim, taps_dim};

/// What a vector's lanes run along, which decides the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lanes {
    /// Output channels, with inputs broadcast.
    OutChannels,
    /// Groups, with a window sliding along an axis.
    Groups,
    /// The last axis's outputs, with weights broadcast.
    Outputs,
    /// The last axis's outputs, with a window sliding along another axis.
    SlidingOutputs,
    /// Input channels, which are summed.
    InChannels,
    /// The last axis's taps, which are summed.
    Taps,
}

/// How a block of the first operand reaches the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputStaging {
    /// Read where it lies, with padding skipped.
    InPlace,
    /// Copied into the kernel's order, with padding skipped.
    Packed,
    /// Copied with zeros for padding, so that edges cost what the middle does.
    Padded,
}

/// How the second operand reaches the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightStaging {
    /// Read where it lies.
    InPlace,
    /// Packed by each task that needs it.
    PerBlock,
    /// Packed whole before the tasks, or once for all calls if the weights come packed.
    Ahead,
}

/// Which staged block a thread keeps from one task to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The input's, while output channels change.
    InputStays,
    /// The weights', while the batch and the field change.
    WeightsStay,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Choice {
    pub rewrite: Rewrite,
    pub lanes: Lanes,
    /// Each axis's fast algorithm, if it has one.
    pub algorithms: Dims<Option<Algorithm>>,
    /// The axis that a sliding kernel slides along.
    pub slide_axis: Option<usize>,
    /// Vectors across a register tile.
    pub vectors: usize,
    pub input: InputStaging,
    pub weights: WeightStaging,
    pub order: Order,
    /// Whether products fetch the next block as they run.
    pub prefetch: bool,
    /// The size of a block in each dimension.
    pub blocks: PerDim<usize>,
    /// How many tasks share each sum.
    pub summed_parts: usize,
    /// How many threads work.
    pub workers: usize,
}

/// The size of a block, in the terms of the pass as the CPU rewrites it; see a plan's explanation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blocks {
    /// Groups.
    pub groups: usize,
    /// Samples.
    pub batch: usize,
    /// Output channels.
    pub out_channels: usize,
    /// Input channels.
    pub in_channels: usize,
    /// Outputs on each axis.
    pub outputs: Vec<usize>,
    /// Taps on each axis.
    pub taps: Vec<usize>,
}

/// Decisions that a plan must keep to. Those left out are the planner's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    /// Whether the two operands change places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_operands: Option<bool>,
    /// Whether a transposed axis's phases become output channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold_phases: Option<bool>,
    /// Whether two neighbouring input channels of a 16-bit format are read as one element.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair_channels: Option<bool>,
    /// What lanes run along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Lanes>,
    /// Each axis's fast algorithm, or `None` for the direct one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithms: Option<Vec<Option<Algorithm>>>,
    /// The axis that a sliding kernel slides along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slide_axis: Option<usize>,
    /// Vectors across a register tile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vectors: Option<usize>,
    /// How the first operand is staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<InputStaging>,
    /// How the second operand is staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<WeightStaging>,
    /// The order of the tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// Whether products fetch the next block as they run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefetch: Option<bool>,
    /// The size of a block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<Blocks>,
    /// How many tasks share each sum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summed_parts: Option<usize>,
    /// How many threads work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<usize>,
}

impl Lanes {
    pub(super) const ALL: [Self; 6] =
        [Self::OutChannels, Self::Groups, Self::Outputs, Self::SlidingOutputs, Self::InChannels, Self::Taps];

    /// The dimension that lanes run along, in a problem of `rank` axes; `None` if it has no such dimension.
    pub(super) fn dim(self, rank: usize) -> Option<usize> {
        match self {
            Self::OutChannels => Some(OUT_CHANNELS),
            Self::Groups => Some(GROUPS),
            Self::InChannels => Some(IN_CHANNELS),
            Self::Outputs | Self::SlidingOutputs => rank.checked_sub(1).map(outputs_dim),
            Self::Taps => rank.checked_sub(1).map(taps_dim),
        }
    }

    /// The widths of tile that there are kernels for.
    pub(super) fn vectors(self, isa: Isa, terms: Terms) -> impl Iterator<Item = usize> {
        let most = if self.slides() { 1 } else { max_vectors(self.are_summed(), terms) };
        // Widening pairs takes registers too, and a tile that leaves none spills its sums.
        let spare = if self.are_summed() && terms != Terms::Single { 2 } else { 0 };
        (1..=most).filter(move |&vectors| {
            let rows = max_rows(isa.registers(), vectors, self.are_summed(), terms);
            rows > 1 && rows * vectors + rows.min(vectors) + 1 + spare <= isa.registers()
        })
    }

    /// The taps that every output has, if padding is better skipped by cutting the taps than the outputs: as in a weight
    /// gradient, where they are the many.
    #[inline]
    pub(super) fn interior_taps(self, window: &Window, is_last_axis: bool) -> Option<Range<usize>> {
        let is_better = window.taps > 2 * window.outputs && window.outputs > 1 && !(self == Self::Taps && is_last_axis);
        is_better.then(|| window.exchanged().interior()).filter(|taps| !taps.is_empty())
    }

    pub(super) fn along_last_axis(self) -> bool {
        matches!(self, Self::Outputs | Self::SlidingOutputs | Self::Taps)
    }

    pub(super) fn slides(self) -> bool {
        matches!(self, Self::Groups | Self::SlidingOutputs)
    }

    pub(super) fn are_summed(self) -> bool {
        matches!(self, Self::InChannels | Self::Taps)
    }

    /// Whether lanes step through each operand.
    pub(super) fn steps(self) -> [isize; 3] {
        match self {
            Self::OutChannels => [0, 1, 1],
            Self::Groups => [1, 1, 1],
            Self::Outputs | Self::SlidingOutputs => [1, 0, 1],
            Self::InChannels | Self::Taps => [1, 1, 0],
        }
    }
}

impl Blocks {
    /// `None` if the two lists differ in length.
    pub(super) fn per_dim(&self) -> Option<PerDim<usize>> {
        let axes = self.outputs.iter().zip(&self.taps).flat_map(|(&outputs, &taps)| [outputs, taps]);
        let leading = [self.groups, self.batch, self.out_channels, self.in_channels];
        (self.outputs.len() == self.taps.len()).then(|| leading.into_iter().chain(axes).collect())
    }
}

impl Choice {
    pub fn is_fast(&self) -> bool {
        self.algorithms.iter().any(Option::is_some)
    }

    /// Whether a bad value can reach outputs that it should not, so that results need checking.
    pub fn needs_watching(&self) -> bool {
        self.is_fast() || self.rewrite.fold || self.input == InputStaging::Padded
    }

    /// The constraints that only this choice meets.
    pub fn constraints(&self) -> Constraints {
        let per_axis =
            |dim: fn(usize) -> usize| (0..self.algorithms.len()).map(|axis| self.blocks[dim(axis)]).collect();
        Constraints {
            swap_operands: Some(self.rewrite.swap),
            fold_phases: Some(self.rewrite.fold),
            pair_channels: Some(self.rewrite.pair),
            lanes: Some(self.lanes),
            algorithms: Some(self.algorithms.to_vec()),
            slide_axis: self.slide_axis,
            vectors: Some(self.vectors),
            input: Some(self.input),
            weights: Some(self.weights),
            order: Some(self.order),
            prefetch: Some(self.prefetch),
            blocks: Some(Blocks {
                groups: self.blocks[GROUPS],
                batch: self.blocks[BATCH],
                out_channels: self.blocks[OUT_CHANNELS],
                in_channels: self.blocks[IN_CHANNELS],
                outputs: per_axis(outputs_dim),
                taps: per_axis(taps_dim),
            }),
            summed_parts: Some(self.summed_parts),
            workers: Some(self.workers),
        }
    }
}
