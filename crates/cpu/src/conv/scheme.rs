//! What follows from a choice of lanes and algorithms, whatever the blocks: layouts, and what can be used in place.

use tilewright_core::conv::Progression;
use tilewright_core::{DType, Dims};
use tilewright_kernels::product::{W, Window, X, Y};
use tilewright_kernels::transform::{Algorithm, Stage, strip_floats};
use tilewright_vector::Isa;

use super::block::{AXES, Arrangement, MAX_FLOATS, stagger};
use super::choice::{Choice, InputStaging, Lanes, WeightStaging};
use super::problem::{
    BATCH, GROUPS, IN_CHANNELS, LEADING, OUT_CHANNELS, Problem, Variant, is_summed, outputs_dim, taps_dim,
};
use super::tiles::{MAX_LINES, Tiles, fitted};

pub(super) const STAGES: [Stage; 3] = [Stage::Input, Stage::Weights, Stage::Output];

/// Room between two axes' transforms: half of a small first cache.
const STRIP_FLOATS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) struct Scheme {
    pub isa: Isa,
    pub arrangements: [Arrangement; 3],
    /// Whether the caller's tensor is `f32`, contiguous where the staged block would be, and needs no folding.
    pub usable: [bool; 3],
    /// The axis that a sliding kernel slides along.
    pub slide_axis: Option<usize>,
    /// Whether lanes along the last axis would skip inputs, so that the axis has to be expanded.
    pub expands: bool,
    /// Whether outliers are sought among the inputs alone, because too few outputs share each one to show it.
    pub watches_input: bool,
}

/// One axis of one block.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxisWork {
    /// The window on the block of the input that the first transform, or else the product, reads.
    pub window: Window,
    /// Whether that block holds a row of inputs for each tap, or for each output.
    pub expanded: bool,
    pub tiles: Option<Tiles>,
}

impl AxisWork {
    /// An operand's length on this axis before any transform.
    #[inline]
    pub fn natural_len(&self, operand: usize) -> usize {
        [self.window.inputs, self.window.taps, self.window.outputs][operand]
    }

    /// An operand's length on this axis as the product reads it.
    #[inline]
    pub fn product_len(&self, operand: usize) -> usize {
        self.tiles.map_or(self.natural_len(operand), |tiles| tiles.count(STAGES[operand]))
    }
}

/// How many positions a block's transforms give.
#[inline]
pub(super) fn positions(axes: &[AxisWork]) -> usize {
    axes.iter().filter_map(|axis| axis.tiles).map(|tiles| tiles.algorithm.positions()).product()
}

/// The size of each of a worker's buffers, in floats.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Buffers {
    /// Each operand's block, or one panel of it, copied but not transformed.
    pub natural: [usize; 3],
    /// The same as the product uses it; for a direct input, `natural` serves.
    pub product: [usize; 3],
    /// How many of `product` are held at once.
    pub copies: [usize; 3],
    /// Between two axes' transforms.
    pub strip: usize,
}

impl Buffers {
    pub fn floats(&self) -> usize {
        let each = |operand: usize| {
            self.natural[operand] + self.product[operand].saturating_mul(self.copies[operand]).min(MAX_FLOATS)
        };
        each(X) + each(W) + each(Y) + self.strip
    }
}

/// The axes that these lanes can slide along, those where tiles share the most first; only `None` if there are none.
pub(super) fn slide_axes(problem: &Problem, lanes: Lanes, algorithms: &[Option<Algorithm>]) -> Dims<Option<usize>> {
    let reuse = |axis: usize| {
        let window = problem.axes[axis].variants[0].window;
        let window =
            fitted(algorithms[axis], &window).map_or(window, |algorithm| Tiles::new(algorithm, window).transformed());
        let outputs = if window.taps > 1 { window.outputs.div_ceil(window.dilation) } else { window.outputs };
        (window.taps.div_ceil(window.stride).min(3) * outputs.min(3), window.taps.min(3), outputs.min(7))
    };
    let rank = if lanes.slides() { problem.axes.len() - usize::from(lanes.along_last_axis()) } else { 0 };
    let mut axes: Dims<Option<usize>> = (0..rank).rev().map(Some).collect();
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.map(reuse)));
    axes.extend((rank == 0).then_some(None));
    axes
}

impl Scheme {
    /// `None` if the problem lacks what these lanes run along.
    pub fn new(
        problem: &Problem,
        lanes: Lanes,
        algorithms: &[Option<Algorithm>],
        slide_axis: Option<usize>,
        isa: Isa,
    ) -> Option<Self> {
        let rank = problem.axes.len();
        lanes.dim(rank)?;
        let last = (AXES + rank).saturating_sub(1);
        // Indices into `LEADING`: the input's channels, as its caller sees them, and the output channels.
        let (channels, weights_out, result_out) = (if problem.correlates { 1 } else { 2 }, 1, 2);
        let few_outputs = problem.extent(OUT_CHANNELS) < problem.sizes[GROUPS];
        let inner = match lanes {
            Lanes::OutChannels => [channels, weights_out, result_out],
            Lanes::Groups => [0; 3],
            Lanes::Outputs | Lanes::SlidingOutputs => [last, if few_outputs { 0 } else { weights_out }, last],
            Lanes::InChannels => [2, 2, result_out],
            Lanes::Taps => [last, last, result_out],
        };
        let arrangements = [X, W, Y].map(|operand| Arrangement {
            inner: inner[operand],
            second: (operand == W && inner[W] == weights_out && !problem.correlates).then_some(2),
            dense_up_to: if lanes.steps()[operand] == 1 { isa.lanes() / 2 } else { isa.lanes() },
            width: isa.lanes(),
            staggered: operand != W,
        });
        let lane_step = |window: Window| if lanes == Lanes::Taps { window.dilation } else { window.stride };
        let last_variants = problem.axes.last().map_or(&[][..], |axis| axis.with_taps());
        let expands = lanes.along_last_axis() && last_variants.iter().any(|variant| lane_step(variant.window) > 1);
        let usable = [X, W, Y].map(|operand| {
            let contiguous = |variant: &Variant| {
                let along: Progression = [variant.inputs, variant.folds[0].taps, variant.folds[0].outputs][operand];
                along.len == 1 || along.step as isize * problem.axes[rank - 1].steps[operand] == 1
            };
            let contiguous = match LEADING[operand].get(inner[operand]) {
                Some(&dim) => problem.sizes[dim] == 1 || problem.steps[dim][operand] == 1,
                None => last_variants.iter().all(contiguous),
            };
            // An operand that lanes do not step through may lie anyhow, unless it is to be transformed.
            let free = lanes.steps()[operand] == 0 && algorithms.iter().all(Option::is_none);
            let wide = problem.dtypes[operand] == DType::F32;
            wide && (contiguous || free) && if operand == X { !expands } else { !problem.rewrite.fold }
        });
        let watches_input = lanes != Lanes::OutChannels || problem.sizes[OUT_CHANNELS] < 3;
        Some(Self { isa, arrangements, usable, slide_axis, expands, watches_input })
    }

    /// How many output channels are multiplied, and packed, at a time.
    #[inline]
    pub fn panel(&self, choice: &Choice) -> usize {
        let block = choice.blocks[OUT_CHANNELS];
        // Few rows meet each weight once, so weights that lie in place are best read a whole row at a time.
        let streams =
            choice.weights == WeightStaging::InPlace && choice.algorithms.is_empty() && choice.blocks[BATCH] <= 4;
        if choice.lanes == Lanes::OutChannels && !streams {
            block.min(choice.vectors * self.isa.lanes())
        } else {
            block
        }
    }

    /// Whether an operand's blocks are copied, apart from any transform.
    #[inline]
    pub fn copies(&self, choice: &Choice, operand: usize, fast: bool) -> bool {
        match operand {
            X => choice.input != InputStaging::InPlace,
            W if !fast => choice.weights != WeightStaging::InPlace,
            _ => !self.usable[operand],
        }
    }

    /// How a block treats an axis, given its window on the inputs that exist.
    #[inline]
    pub fn axis_work(&self, choice: &Choice, axis: usize, algorithm: Option<Algorithm>, window: Window) -> AxisWork {
        let padded = choice.input == InputStaging::Padded && algorithm.is_none() && self.slide_axis != Some(axis);
        let expanded = self.expands && axis + 1 == choice.algorithms.len();
        let pitch = |len: usize| len.next_multiple_of(self.isa.lanes());
        let Window { taps, outputs, .. } = window;
        let window = match choice.lanes {
            Lanes::Taps if expanded => {
                Window { inputs: outputs * pitch(taps), stride: pitch(taps), dilation: 1, offset: 0, ..window }
            }
            _ if expanded => {
                Window { inputs: taps * pitch(outputs), stride: 1, dilation: pitch(outputs), offset: 0, ..window }
            }
            _ if padded => Window { inputs: window.span(), offset: 0, ..window },
            _ => window,
        };
        AxisWork { window, expanded, tiles: algorithm.map(|algorithm| Tiles::new(algorithm, window)) }
    }

    /// The axes of the largest block of a class.
    #[inline]
    pub fn largest_block(&self, choice: &Choice, windows: &[Window]) -> Dims<AxisWork> {
        let largest = |(axis, whole): (usize, &Window)| {
            let (outputs, taps) = (choice.blocks[outputs_dim(axis)], choice.blocks[taps_dim(axis)]);
            let window = Window { outputs: outputs.min(whole.outputs), taps: taps.min(whole.taps), ..*whole };
            let window = Window { inputs: window.span().min(whole.inputs), ..window };
            self.axis_work(choice, axis, fitted(choice.algorithms[axis], whole), window)
        };
        windows.iter().enumerate().map(largest).collect()
    }

    /// Grows `buffers` to hold a block with these axes. `None` if the block has too many tiles.
    pub fn make_room(
        &self,
        problem: &Problem,
        choice: &Choice,
        axes: &[AxisWork],
        buffers: &mut Buffers,
    ) -> Option<()> {
        let blocks = &choice.blocks;
        let (panel, fast) = (self.panel(choice), axes.iter().any(|axis| axis.tiles.is_some()));
        let panels = blocks[OUT_CHANNELS].div_ceil(panel);
        let one_sum = (0..blocks.len()).all(|dim| !is_summed(dim) || blocks[dim] >= problem.sizes[dim]);
        buffers.copies =
            [1, if choice.weights == WeightStaging::PerBlock { panels } else { 0 }, if one_sum { 1 } else { panels }];
        let leading = |operand: usize| match operand {
            X => [blocks[GROUPS], blocks[BATCH], blocks[IN_CHANNELS]],
            W => [blocks[GROUPS], panel, blocks[IN_CHANNELS]],
            _ => [blocks[GROUPS], blocks[BATCH], panel],
        };
        for operand in [X, W, Y] {
            let floats = |len: fn(&AxisWork, usize) -> usize| {
                let mut lens: smallvec::SmallVec<[usize; 8]> = smallvec::SmallVec::from_slice(&leading(operand));
                lens.extend(axes.iter().map(|axis| len(axis, operand)));
                stagger(self.arrangements[operand].floats(&lens))
            };
            let natural = if self.copies(choice, operand, fast) { floats(AxisWork::natural_len) } else { 0 };
            let (natural, product) = match operand {
                _ if fast => (natural, floats(AxisWork::product_len).saturating_mul(positions(axes)).min(MAX_FLOATS)),
                X => (natural, 0),
                _ => (0, natural),
            };
            buffers.natural[operand] = buffers.natural[operand].max(natural);
            buffers.product[operand] = buffers.product[operand].max(product);
            if fast {
                buffers.strip = buffers.strip.max(self.strip(axes, operand)?);
            }
        }
        Some(())
    }

    /// Room for at least one round of the last transformed axis's lines.
    fn strip(&self, axes: &[AxisWork], operand: usize) -> Option<usize> {
        let stage = STAGES[operand];
        let mut sizes = Dims::new();
        let mut round = 0;
        for axis in axes {
            let Some(tiles) = axis.tiles else { continue };
            if tiles.count(stage) > MAX_LINES {
                return None;
            }
            sizes.push((tiles.algorithm.positions(), axis.natural_len(operand)));
            round = (tiles.elements(stage) + 1) * tiles.spacing(stage);
        }
        let last = sizes.last_mut()?;
        last.1 = last.1.min(round);
        let least = strip_floats(self.isa.lanes(), &sizes);
        Some(if least == 0 { 0 } else { least.max(STRIP_FLOATS) })
    }
}
