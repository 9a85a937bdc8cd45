//! The transforms that the search tries on a layer.

use serde::Serialize;
use tilewright_core::conv::{Axis, Rewrite, Rewritten};
use tilewright_core::{ConvParams, Dims};

use crate::constraints::Axes;
use crate::job::is_countable;
use crate::precision::DATA_PATH_BYTES;
use crate::{Job, Precision};

/// With more eligible axes than this, only runs of innermost axes are tried, not every subset.
const MAX_SUBSET_AXES: usize = 4;

/// The transforms of one plan, in the order in which they apply. Lists of axes run innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Transform {
    /// Axes of one element put in front, to make two. Every list here counts them.
    pub extra_field_dims: usize,
    /// Axes whose input dilation is left until after the products.
    pub dilate_post_conv: Dims<usize>,
    /// Whether input and weights trade places.
    pub swap_operands: bool,
    /// Axes whose taps become input channels.
    pub expand_dims: Dims<usize>,
    /// Axes whose outputs become output channels.
    pub out_chan_flatten_dims: Dims<usize>,
    /// The batch (0) and the plain axes (from 1) that are multiplied into the last one listed; outermost first.
    pub flatten_dims: Dims<usize>,
    /// Groups made into one.
    pub combine_conv_groups_factor: usize,
    /// Axes whose taps become input channels on each tile, after the exchange.
    pub tile_expand_dims: Dims<usize>,
}

/// A transform and what it makes of a layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transformed {
    pub transform: Transform,
    /// The layer that is split among the tiles.
    pub layer: ConvParams,
    /// The groups, input channels and output channels just after the swap.
    pub swapped_counts: [u64; 3],
    /// What leads here from the canonical layer.
    rewrites: Vec<Rewrite>,
}

impl Transform {
    /// Whether an axis has been merged with channels or samples.
    pub(crate) fn merges(&self, axis: usize) -> bool {
        self.expand_dims.contains(&axis)
            || self.out_chan_flatten_dims.contains(&axis)
            || self.flatten_dims.contains(&(axis + 1))
    }
}

/// A layer's groups, input channels and output channels.
pub(crate) fn channel_counts(layer: &ConvParams) -> [u64; 3] {
    [layer.groups, layer.in_channels_per_group, layer.out_channels_per_group].map(|count| count as u64)
}

impl Transformed {
    /// Every transform of the job's layer that its options and constraints allow.
    pub fn all(job: &Job, joint: bool) -> Vec<Self> {
        let (options, pins) = (&job.options, &job.options.plan_constraints.chip.transform);
        let enabled = !options.disable_transformations;
        let swaps: &[bool] = match () {
            () if joint => &[true],
            () if !enabled => &[false],
            () if options.pass.is_matmul() => &[true, false],
            () => &[false, true],
        };
        let start = Self::prepared(&job.layer, enabled);
        if start.layer.axes.iter().any(|axis| axis.output_size() == 0) {
            // There is nothing to compute, and an empty axis cannot become a kernel.
            return vec![start.swapped(false).combined(1)];
        }
        let searched = enabled && !joint;
        let mut all = Vec::new();
        for &swap in swaps.iter().filter(|&&swap| pins.swap_operands.is_none_or(|wanted| wanted.0 == swap)) {
            let swapped = start.clone().swapped(swap);
            if !is_countable(&swapped.layer) {
                continue;
            }
            for axes in subsets(&pins.expand_dims, swapped.axes_where(|axis| searched && is_worth_expanding(axis))) {
                let expanded = swapped.clone().expanded(axes);
                let eligible =
                    expanded.axes_where(|a| searched && a.output_size() != 1 && a.input_size <= a.kernel_size);
                for axes in subsets(&pins.out_chan_flatten_dims, eligible) {
                    let flat = expanded.clone().flattened_into_outputs(axes).flattened();
                    for factor in flat.combine_factors(job, searched) {
                        flat.clone().combined(factor).push_tile_expansions(job, searched, &mut all);
                    }
                }
            }
        }
        all.retain(|transformed| is_countable(&transformed.layer));
        all
    }

    /// The only transform of a product in a joint plan.
    pub fn of_product(layer: &ConvParams) -> Self {
        Self::prepared(layer, false).swapped(true).flattened().combined(1)
    }

    /// Continues a chain that ends in the layer that this transform started from.
    pub fn extend(&self, chain: &mut Rewritten) {
        self.rewrites.iter().for_each(|&rewrite| chain.push(rewrite));
    }

    /// The layer as a tile's vertex sees it.
    pub fn tile_layer(&self) -> ConvParams {
        let expand = |layer, &axis| Rewrite::Expand(axis).apply(&layer);
        self.transform.tile_expand_dims.iter().fold(self.layer.clone(), expand)
    }

    fn push(&mut self, rewrite: Rewrite) {
        self.layer = rewrite.apply(&self.layer);
        self.rewrites.push(rewrite);
    }

    /// The axes that pass a test, innermost first.
    fn axes_where(&self, test: impl Fn(&Axis) -> bool) -> Dims<usize> {
        (0..self.layer.axes.len()).rev().filter(|&axis| test(&self.layer.axes[axis])).collect()
    }

    fn prepared(layer: &ConvParams, defer_dilation: bool) -> Self {
        let transform = Transform { extra_field_dims: 2usize.saturating_sub(layer.axes.len()), ..Transform::default() };
        let mut new = Self { transform, layer: layer.canonical(), swapped_counts: [0; 3], rewrites: Vec::new() };
        (0..new.transform.extra_field_dims).for_each(|_| new.push(Rewrite::AddAxis));
        let deferred = new.axes_where(|axis| defer_dilation && axis.can_defer_dilation());
        deferred.iter().for_each(|&axis| new.push(Rewrite::DeferDilation(axis)));
        new.transform.dilate_post_conv = deferred;
        new
    }

    fn swapped(mut self, swap: bool) -> Self {
        if swap {
            self.push(Rewrite::Swap);
        }
        self.transform.swap_operands = swap;
        self.swapped_counts = channel_counts(&self.layer);
        self
    }

    fn expanded(mut self, axes: Dims<usize>) -> Self {
        axes.iter().for_each(|&axis| self.push(Rewrite::Expand(axis)));
        self.transform.expand_dims = axes;
        self
    }

    fn flattened_into_outputs(mut self, axes: Dims<usize>) -> Self {
        if !axes.is_empty() {
            self.push(Rewrite::Swap);
            for &axis in &axes {
                self.push(Rewrite::Expand(axis));
                self.push(Rewrite::AxisIntoBatch(axis));
            }
            self.push(Rewrite::Swap);
        }
        self.transform.out_chan_flatten_dims = axes;
        self
    }

    fn flattened(mut self) -> Self {
        let plain = self.axes_where(|axis| axis.is_plain());
        if let Some((&innermost, outer)) = plain.split_first() {
            outer.iter().rev().for_each(|&axis| self.push(Rewrite::AxisIntoBatch(axis)));
            self.push(Rewrite::BatchIntoAxis(innermost));
            self.transform.flatten_dims = [0].into_iter().chain(plain.iter().rev().map(|axis| axis + 1)).collect();
        }
        self
    }

    /// Combining pays where a group's input channels fill less than a load.
    fn combine_factors(&self, job: &Job, searched: bool) -> Dims<usize> {
        let (input, channels) = (job.input_type, self.layer.in_channels_per_group as u64);
        let mut factors: Dims<usize> = [1].into_iter().collect();
        if searched
            && self.layer.groups > 1
            && input != Precision::Quarter
            && (1..input.vector() / 2 + 1).contains(&channels)
        {
            factors.extend([1, 2, 4].map(|loads| (loads * input.vector() / channels) as usize));
        }
        if let Some(allowed) = &job.options.plan_constraints.chip.transform.combine_conv_groups_factor {
            factors.retain(|factor| allowed.iter().any(|allowed| allowed.0.get() as usize == *factor));
        }
        factors
    }

    fn combined(mut self, factor: usize) -> Self {
        if factor > 1 {
            self.push(Rewrite::CombineGroups(factor));
        }
        self.transform.combine_conv_groups_factor = factor;
        self
    }

    fn push_tile_expansions(self, job: &Job, searched: bool, all: &mut Vec<Self>) {
        let possible = searched
            && job.options.enable_tile_level_expand_dims
            && self.transform.expand_dims.is_empty()
            && self.layer.in_channels_per_group as u64 * job.input_type.size() >= DATA_PATH_BYTES;
        let eligible = self.axes_where(|axis| possible && is_worth_expanding(axis) && reads_plainly(axis));
        for axes in subsets(&job.options.plan_constraints.tile.transform.expand_dims, eligible) {
            let transform = Transform { tile_expand_dims: axes, ..self.transform.clone() };
            all.push(Self { transform, ..self.clone() });
        }
    }
}

/// Whether an axis's input has neither padding nor dilation.
pub(crate) fn reads_plainly(axis: &Axis) -> bool {
    (axis.input.pad_lower, axis.input.pad_upper, axis.input.dilation) == (0, 0, 1)
}

fn is_worth_expanding(axis: &Axis) -> bool {
    axis.expanded() != *axis && axis.input_size >= axis.kernel_size
}

/// The pinned list, or else the subsets of the eligible axes.
fn subsets(pinned: &Axes, eligible: Dims<usize>) -> Vec<Dims<usize>> {
    if let Some(axes) = pinned {
        let mut axes: Dims<usize> = axes.iter().map(|axis| axis.0).collect();
        axes.sort_unstable_by(|a, b| b.cmp(a));
        axes.dedup();
        return vec![axes];
    }
    if eligible.len() > MAX_SUBSET_AXES {
        return (0..=eligible.len()).map(|count| Dims::from_slice(&eligible[..count])).collect();
    }
    let subset =
        |mask: usize| (0..eligible.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| eligible[bit]).collect();
    (0..1 << eligible.len()).map(subset).collect()
}
