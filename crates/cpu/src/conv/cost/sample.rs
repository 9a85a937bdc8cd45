//! The largest block of one class of variants, which stands for all of them.

use tilewright_core::conv::steps_within;
use tilewright_kernels::Loop;
use tilewright_kernels::product::{W, Window, X, Y};

use super::{Model, accuracy};
use crate::conv::block::Shape;
use crate::conv::choice::{Choice, InputStaging, Order, WeightStaging};
use crate::conv::problem::{BATCH, Class, GROUPS, IN_CHANNELS, LEADING, OUT_CHANNELS, PerDim, outputs_dim, taps_dim};
use crate::conv::scheme::{AxisWork, Scheme, positions};
use crate::conv::tiles::{Tiles, ceil_div};

/// How padding cuts an axis's outputs into stretches that meet the same taps.
#[derive(Clone, Copy, Debug)]
pub(in crate::conv) struct Edges {
    /// The share of products that meet no padding.
    pub density: f64,
    /// The outputs that lack some taps.
    pub outputs: usize,
    /// How many stretches they form.
    pub stretches: usize,
}

impl Edges {
    pub fn new(window: &Window) -> Self {
        let &Window { inputs, taps, outputs, stride, dilation, offset } = window;
        let low = (-offset).max(0) as usize;
        let high = (offset + window.span() as i64 - inputs as i64).max(0) as usize;
        if low + high == 0 {
            return Self { density: 1.0, outputs: 0, stretches: 0 };
        }
        let edge = (low.div_ceil(stride) + high.div_ceil(stride)).min(outputs);
        let stretches = (low.div_ceil(dilation).min(taps) + high.div_ceil(dilation).min(taps)).min(edge);
        let probes = outputs.min(32);
        let present = |probe: usize| {
            let output = (2 * probe + 1) * outputs / (2 * probes);
            steps_within(offset + (output * stride) as i64, dilation, taps, inputs).len()
        };
        let density = (0..probes).map(present).sum::<usize>().max(1) as f64 / (probes * taps) as f64;
        Self { density, outputs: edge, stretches }
    }
}

/// Numbers of blocks along the four kinds of dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counts {
    /// Groups, and the variants in the class.
    pub groups: f64,
    /// The batch and the outputs.
    pub field: f64,
    pub channels: f64,
    pub summed: f64,
}

impl Counts {
    pub fn kept(&self) -> f64 {
        self.groups * self.field * self.channels
    }

    pub fn all(&self) -> f64 {
        self.kept() * self.summed
    }

    /// How many different blocks an operand has.
    pub fn of(&self, operand: usize) -> f64 {
        self.groups * [self.field * self.summed, self.channels * self.summed, self.field * self.channels][operand]
    }
}

/// One operand's block, or one panel of it.
pub(super) struct Forms {
    /// In the caller's tensor.
    pub callers: Shape,
    /// Before any transform; the caller's if it is not copied.
    pub natural: Shape,
    pub copied: bool,
    /// As the product reads it, for one position.
    pub product: Shape,
    /// The floats of scratch that the natural and the transformed forms take.
    pub floats: [f64; 2],
}

pub(super) struct Sample<'a> {
    pub model: &'a Model<'a>,
    pub choice: &'a Choice,
    pub scheme: &'a Scheme,
    pub class: &'a Class,
    pub axes: &'a [AxisWork],
    pub edges: &'a [Edges],
    pub is_fast: bool,
    pub positions: f64,
    /// The block's length in each dimension.
    pub lens: PerDim<usize>,
    /// How many blocks there are.
    pub count: Counts,
    /// How many of the largest block they add up to.
    pub share: Counts,
    /// Panels in a block, and how many of the largest they add up to.
    pub panels: (f64, f64),
    pub forms: [Forms; 3],
    pub depth: usize,
    pub error: f64,
}

impl<'a> Sample<'a> {
    #[inline]
    pub fn new(
        model: &'a Model,
        choice: &'a Choice,
        scheme: &'a Scheme,
        class: &'a Class,
        axes: &'a [AxisWork],
        edges: &'a [Edges],
    ) -> Self {
        let (problem, width) = (model.problem, scheme.isa.lanes());
        let lane_dim = choice.lanes.dim(axes.len());
        let mut lens = PerDim::new();
        let mut cut = |size: usize, unit: usize| {
            let dim = lens.len();
            let (len, unit) = (choice.blocks[dim].min(size), if Some(dim) == lane_dim { width } else { unit });
            lens.push(len);
            if len == size {
                return (1.0, 1.0);
            }
            let (whole, rest) = (size / len, size % len);
            ((whole + rest.min(1)) as f64, whole as f64 + ceil_div(rest, unit) as f64 / ceil_div(len, unit) as f64)
        };
        let [groups, mut field, channels, mut summed] =
            [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS].map(|dim| cut(problem.extent(dim), 1));
        for (work, whole) in axes.iter().zip(&class.windows) {
            let units = |tiles: Tiles| (tiles.algorithm.outputs, tiles.algorithm.taps * whole.stride);
            let (tile, chunk) = work.tiles.map_or((1, 1), units);
            let (outputs, taps) = (cut(whole.outputs, tile), cut(whole.taps, chunk));
            (field, summed) = ((field.0 * outputs.0, field.1 * outputs.1), (summed.0 * taps.0, summed.1 * taps.1));
        }
        let count = Counts { groups: groups.0 * class.count, field: field.0, channels: channels.0, summed: summed.0 };
        let share = Counts { groups: groups.1 * class.count, field: field.1, channels: channels.1, summed: summed.1 };

        let (is_fast, positions) = (axes.iter().any(|axis| axis.tiles.is_some()), positions(axes) as f64);
        let panel = scheme.panel(choice).min(lens[OUT_CHANNELS]);
        let panels = (
            ceil_div(lens[OUT_CHANNELS], panel) as f64,
            ceil_div(lens[OUT_CHANNELS], width) as f64 / ceil_div(panel, width) as f64,
        );
        let forms = [X, W, Y].map(|operand| {
            let mut callers = Shape::new();
            for dim in LEADING[operand] {
                callers.push(Loop::new(
                    if dim == OUT_CHANNELS { panel } else { lens[dim] },
                    [problem.steps[dim][operand]],
                ));
            }
            for (axis, whole) in class.windows.iter().enumerate() {
                let window = Window { outputs: lens[outputs_dim(axis)], taps: lens[taps_dim(axis)], ..*whole };
                let len = [window.span().min(whole.inputs), window.taps, window.outputs][operand];
                callers.push(Loop::new(len, [problem.axes[axis].phase_step(operand)]));
            }
            let staged = |len: fn(&AxisWork, usize) -> usize| {
                let mut shape = Shape::from_slice(&callers);
                axes.iter().zip(&mut shape[3..]).for_each(|(axis, each)| each.len = len(axis, operand));
                let floats = scheme.arrangements[operand].lay_out(&mut shape);
                (shape, floats as f64)
            };
            let copied = scheme.copies(choice, operand, is_fast);
            let (natural, natural_floats) =
                if copied { staged(AxisWork::natural_len) } else { (Shape::from_slice(&callers), 0.0) };
            let (product, floats) =
                if is_fast { staged(AxisWork::product_len) } else { (Shape::from_slice(&natural), 0.0) };
            Forms { callers, natural, copied, product, floats: [natural_floats, floats * positions] }
        });
        let (depth, error) = (0, 0.0);
        Self {
            model,
            choice,
            scheme,
            class,
            axes,
            edges,
            is_fast,
            positions,
            lens,
            count,
            share,
            panels,
            forms,
            depth,
            error,
        }
    }

    /// The depth of sums, and the error over its bound.
    pub fn accuracy(&self) -> (usize, f64) {
        let (mut gain, mut at_once) = (1.0, self.lens[IN_CHANNELS] as f64);
        for work in self.axes {
            gain *= work.tiles.map_or(1.0, |tiles| tiles.algorithm.error_gain());
            at_once *= work.product_len(W) as f64;
        }
        let lanes = if self.choice.lanes.are_summed() { self.scheme.isa.lanes() as f64 } else { 1.0 };
        let at_once = (at_once / lanes).max(1.0);
        accuracy(gain, at_once * self.count.summed, at_once)
    }

    /// Whether products skip this axis's padding, stretch by stretch.
    pub fn is_clipped(&self, axis: usize) -> bool {
        self.choice.input != InputStaging::Padded
            && self.axes[axis].tiles.is_none()
            && self.scheme.slide_axis != Some(axis)
    }

    /// How many times over each operand is staged.
    pub fn stagings(&self) -> [f64; 3] {
        let (choice, count) = (self.choice, self.count);
        // A block that stays is staged again by each worker that takes over a part of its tasks.
        let again = |stays: bool, uses: f64, blocks: f64| match stays && count.summed == 1.0 {
            true => (1.0
                + (choice.workers - 1) as f64 / blocks * f64::from(!(blocks as usize).is_multiple_of(choice.workers)))
            .min(uses),
            false => uses,
        };
        let input_stays = choice.order == Order::InputStays || count.field == 1.0;
        let one_filter = count.channels * count.groups == 1.0 && self.model.problem.classes.len() == 1;
        let weights_stay = choice.order == Order::WeightsStay || one_filter;
        let weights = match choice.weights {
            WeightStaging::InPlace => 0.0,
            WeightStaging::PerBlock => again(weights_stay, count.field, count.of(W)),
            WeightStaging::Ahead => f64::from(!self.model.packed),
        };
        [again(input_stays, count.channels, count.of(X)), weights, 1.0]
    }

    /// The floats that a whole block of an operand takes as the product reads it.
    pub fn product_floats(&self, operand: usize) -> f64 {
        let Forms { callers, floats: [natural, transformed], copied, .. } = &self.forms[operand];
        let panel = match (self.is_fast, copied) {
            (true, _) => *transformed,
            (false, true) => *natural,
            (false, false) => elements(callers),
        };
        if operand == X { panel } else { panel * self.panels.1 }
    }
}

#[inline]
pub(super) fn elements(shape: &[Loop<1>]) -> f64 {
    shape.iter().map(|each| each.len as f64).product()
}

/// The share of a working set of this many floats that is gone from a cache by its next use.
#[inline]
pub(super) fn missed(floats: f64, cache_bytes: usize) -> f64 {
    ((4.0 * floats / cache_bytes as f64 - 0.6) / 0.9).clamp(0.0, 1.0)
}

/// Whether a walk by this step meets only a few sets of the first cache: 1 if just one, and less for more.
#[inline]
pub(super) fn crowding(step: isize) -> f64 {
    match step.trailing_zeros() {
        ..7 | isize::BITS => 0.0,
        7 => 0.15,
        8 => 0.4,
        9 => 0.7,
        _ => 1.0,
    }
}
