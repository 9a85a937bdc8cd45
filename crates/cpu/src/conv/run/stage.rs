//! Bringing blocks of the operands into the form that the product reads.

use arrayvec::ArrayVec;
use smallvec::SmallVec;
use tilewright_core::Dims;
use tilewright_core::conv::{Progression, steps_within};
use tilewright_kernels::product::{W, X, Y};
use tilewright_kernels::transform::{AxisLines, MAX_AXES, Separable, Verdict};
use tilewright_kernels::{Loop, Nest, OutlierTest, Place, copy, fill_zeros, has_outliers};

use super::{Geometry, Worker};
use crate::conv::block::{AXES, Block, Cut, Region, Shape, stagger};
use crate::conv::choice::{InputStaging, Lanes, WeightStaging};
use crate::conv::problem::{Fold, LEADING, OUT_CHANNELS, outputs_dim, taps_dim};
use crate::conv::scheme::{AxisWork, STAGES};
use crate::conv::tiles::Lines;

/// Among inputs, a no-data marker is a million times its neighbours, while chance makes about one value in a thousand
/// this small.
const INPUT_OUTLIERS: OutlierTest = OutlierTest { ratio: 8192.0, one_in: 128, lanes_share: false };

/// Results show a marker too, unless zero weights hide it. Beside that test, this one need only find a lone marker, and
/// can let pass the many tiny values of a smooth activation.
const LONE_OUTLIERS: OutlierTest = OutlierTest { ratio: 32768.0, one_in: 4, lanes_share: false };

/// Whatever decides where a padded block's zeros are.
pub(super) type Margins = SmallVec<[i64; 20]>;

/// The part of a region that lies in one phase of each axis.
pub(super) struct Piece<'a> {
    pub folds: Dims<&'a Fold>,
    /// The part, counted in those phases' own channels, outputs and taps.
    pub real: Region,
    /// The same part, counted from the region's start.
    pub local: Region,
}

impl Piece<'_> {
    /// The piece's taps on each axis.
    pub fn taps(&self) -> impl Iterator<Item = (Progression, Cut)> {
        self.folds.iter().enumerate().map(|(axis, fold)| (fold.taps, self.real[taps_dim(axis)]))
    }

    /// The piece's outputs on each axis.
    pub fn outputs(&self) -> impl Iterator<Item = (Progression, Cut)> {
        self.folds.iter().enumerate().map(|(axis, fold)| (fold.outputs, self.real[outputs_dim(axis)]))
    }
}

impl<'a> Worker<'a> {
    /// The input's block, and whether it has outliers. If that is `known`, the block is staged already.
    pub(super) fn stage_input(
        &self,
        block: &Region,
        geometry: &Geometry,
        known: Option<bool>,
        zeros: &mut Margins,
    ) -> (Block<'a>, bool) {
        let mut natural = self.callers_input(block, geometry);
        if self.schedule.choice.input != InputStaging::InPlace {
            let (staged, floats) = self.lay_out(X, block, geometry, AxisWork::natural_len, self.natural_buffer(X));
            if known.is_none() {
                self.copy_input(&natural, &staged, floats, geometry, zeros);
            }
            natural = staged;
        }
        if !self.is_fast() {
            return (natural, false);
        }
        let spectral = self.spectral_block(X, block, geometry, self.product_buffer(X, 0));
        let outliers = known.unwrap_or_else(|| self.transform_data(X, &natural, &spectral, geometry));
        (spectral, outliers)
    }

    /// Transforms an operand. Returns whether it is the layer's data, and has outliers.
    fn transform_data(&self, operand: usize, natural: &Block, spectral: &Block, geometry: &Geometry) -> bool {
        let is_data = operand == self.schedule.problem.data();
        let is_only_test = self.schedule.scheme.watches_input;
        let verdict = self.transform(operand, natural, spectral, geometry, is_data && !is_only_test);
        match is_only_test {
            true => is_data && self.has_outliers(operand, natural, INPUT_OUTLIERS),
            false => verdict != Verdict::Even && self.has_outliers(operand, natural, LONE_OUTLIERS),
        }
    }

    pub(super) fn callers_input(&self, block: &Region, geometry: &Geometry) -> Block<'a> {
        let along = self.variants.iter().zip(&geometry.sources).map(|(variant, source)| (variant.inputs, source.0));
        self.callers_block(X, block, along)
    }

    fn copy_input(&self, source: &Block, staged: &Block, floats: usize, geometry: &Geometry, zeros: &mut Margins) {
        let mut margins: Margins = staged.shape.iter().map(|dim| dim.len as i64).collect();
        let mut inside = staged.clone();
        let mut padded = false;
        for (axis, (work, (_, window))) in geometry.axes.iter().zip(&geometry.sources).enumerate() {
            margins.extend([window.inputs as i64, window.offset, work.window.offset]);
            if work.expanded {
                margins.extend([window.outputs, window.taps, window.stride, window.dilation].map(|value| value as i64));
            } else {
                inside.place =
                    inside.place.at((work.window.offset - window.offset) as isize * inside.step(AXES + axis));
            }
            padded |= work.expanded || work.window.inputs > window.inputs;
        }
        if padded && *zeros != margins {
            fill_zeros(self.isa, staged.place, &[Loop::new(floats, [1])]);
        }
        *zeros = margins;
        let Some(work) = geometry.axes.last().filter(|work| work.expanded) else {
            return copy(self.isa, source.place, inside.place, source.paired_with(&inside));
        };

        // One row for each tap, or for each output, with the inputs that it meets side by side.
        let (last, window) = (source.shape.len() - 1, geometry.sources[geometry.sources.len() - 1].1);
        let (by_output, by_tap) = ((window.outputs, window.stride), (window.taps, window.dilation));
        let ((rows, row_step), (lanes, lane_step), pitch) = match self.schedule.choice.lanes {
            Lanes::Taps => (by_output, by_tap, work.window.stride),
            _ => (by_tap, by_output, work.window.dilation),
        };
        for row in 0..rows {
            let start = window.offset + (row * row_step) as i64;
            let present = steps_within(start, lane_step, lanes, window.inputs);
            let mut nest = source.paired_with(&inside);
            nest[last] = Loop::new(present.len(), [source.step(last) * lane_step as isize, 1]);
            let from = source.place.at((start as isize + (present.start * lane_step) as isize) * source.step(last));
            copy(self.isa, from, inside.place.at((row * pitch + present.start) as isize), nest);
        }
    }

    /// One panel of the weights, the `index`th of its block, and whether it has outliers. Unless `pack`, it is staged already.
    pub(super) fn stage_weights(
        &self,
        panel: &Region,
        geometry: &Geometry,
        index: usize,
        pack: bool,
    ) -> (Block<'a>, bool) {
        let schedule = self.schedule;
        let in_place = || {
            let along =
                self.variants.iter().enumerate().map(|(axis, variant)| (variant.folds[0].taps, panel[taps_dim(axis)]));
            self.callers_block(W, panel, along)
        };
        let place = match (schedule.choice.weights, self.tensors.packed) {
            (WeightStaging::InPlace, _) => return (in_place(), false),
            (_, None) => self.product_buffer(W, index),
            (_, Some(packed)) => {
                let floats = schedule.buffers.product[W];
                packed.at((schedule.packed_index(self.variant_indices, panel) * floats) as isize).limited(floats)
            }
        };
        let gathered = |place: Place<'a>, pack: bool| {
            let (staged, floats) = self.lay_out(W, panel, geometry, AxisWork::natural_len, place);
            if pack {
                self.gather_weights(panel, &staged, floats);
            }
            staged
        };
        if !self.is_fast() {
            return (gathered(place, pack), false);
        }
        let spectral = self.spectral_block(W, panel, geometry, place);
        let outliers = pack && {
            let natural = if schedule.scheme.usable[W] { in_place() } else { gathered(self.natural_buffer(W), true) };
            self.transform_data(W, &natural, &spectral, geometry)
        };
        (spectral, outliers)
    }

    fn gather_weights(&self, panel: &Region, staged: &Block, floats: usize) {
        if self.variants.iter().any(|variant| variant.folds.iter().any(|fold| fold.taps.len < variant.window.taps)) {
            fill_zeros(self.isa, staged.place, &[Loop::new(floats, [1])]);
        }
        self.for_each_piece(panel, |piece| {
            let source = self.callers_block(W, &piece.real, piece.taps());
            let target = part_of(staged, W, &piece.local);
            copy(self.isa, source.place, target.place, source.paired_with(&target));
        });
    }

    /// Splits a region into its phases.
    pub(super) fn for_each_piece(&self, region: &Region, mut visit: impl FnMut(&Piece<'a>)) {
        let (channels, whole) = (self.schedule.problem.sizes[OUT_CHANNELS], region[OUT_CHANNELS]);
        let mut piece = Piece {
            folds: self.variants.iter().map(|variant| &variant.folds[0]).collect(),
            real: Region::from_slice(region),
            local: region.iter().map(|cut| Cut { start: 0, len: cut.len }).collect(),
        };
        if !self.schedule.problem.rewrite.fold {
            return visit(&piece);
        }
        for number in whole.start / channels..whole.end().div_ceil(channels) {
            let mut place = |dim: usize, shift: usize, len: usize| {
                let cut = region[dim].within(shift, shift + len);
                piece.real[dim] = Cut { start: cut.start - shift, ..cut };
                piece.local[dim] = Cut { start: cut.start - region[dim].start, ..cut };
            };
            place(OUT_CHANNELS, number * channels, channels);
            let mut rest = number;
            for (axis, variant) in self.variants.iter().enumerate().rev() {
                let fold = &variant.folds[rest % variant.folds.len()];
                rest /= variant.folds.len();
                place(outputs_dim(axis), fold.output_shift, fold.outputs.len);
                place(taps_dim(axis), fold.tap_shift, fold.taps.len);
                piece.folds[axis] = fold;
            }
            visit(&piece);
        }
    }

    /// A region of one of the caller's tensors, given a cut of a progression on each axis.
    pub(super) fn callers_block(
        &self,
        operand: usize,
        region: &Region,
        along: impl Iterator<Item = (Progression, Cut)>,
    ) -> Block<'a> {
        let problem = &self.schedule.problem;
        let steps = LEADING[operand].map(|dim| problem.steps[dim][operand]);
        let steps = steps.into_iter().chain(problem.axes.iter().map(|axis| axis.steps[operand]));
        strided_block(self.tensors.places[operand], steps, operand, region, along)
    }

    /// A staged block at `place`, and how many floats it spans.
    pub(super) fn lay_out(
        &self,
        operand: usize,
        region: &Region,
        geometry: &Geometry,
        len: fn(&AxisWork, usize) -> usize,
        place: Place<'a>,
    ) -> (Block<'a>, usize) {
        let mut shape = Shape::new();
        shape.extend(LEADING[operand].map(|dim| Loop::new(region[dim].len, [0])));
        shape.extend(geometry.axes.iter().map(|axis| Loop::new(len(axis, operand), [0])));
        let floats = self.schedule.scheme.arrangements[operand].lay_out(&mut shape);
        (Block::new(place, shape), floats)
    }

    pub(super) fn spectral_block(
        &self,
        operand: usize,
        region: &Region,
        geometry: &Geometry,
        place: Place<'a>,
    ) -> Block<'a> {
        let (block, floats) = self.lay_out(operand, region, geometry, AxisWork::product_len, place);
        Block { position_step: stagger(floats) as isize, ..block }
    }

    /// Transforms an operand's block, or the result's back.
    pub(super) fn transform(
        &self,
        operand: usize,
        natural: &Block,
        spectral: &Block,
        geometry: &Geometry,
        watched: bool,
    ) -> Verdict {
        let stage = STAGES[operand];
        let transformed =
            || geometry.axes.iter().enumerate().filter_map(|(axis, work)| Some((AXES + axis, work.tiles?)));
        let mut lines = Lines::new();
        transformed().for_each(|(dim, tiles)| tiles.list(stage, spectral.step(dim), &mut lines));
        let (mut axes, mut rest) = (ArrayVec::<AxisLines, MAX_AXES>::new(), &lines[..]);
        for (dim, tiles) in transformed() {
            let lines = rest.split_off(..tiles.count(stage)).expect("each axis listed its lines");
            axes.push(AxisLines {
                algorithm: tiles.algorithm,
                lines,
                axis: natural.shape[dim],
                spacing: tiles.spacing(stage),
            });
        }
        let inner = self.schedule.scheme.arrangements[operand].inner;
        let others = (0..natural.shape.len()).filter(|&dim| dim != inner && !self.is_transformed(dim));
        let block = Separable {
            stage,
            watched,
            natural: natural.place,
            spectral: spectral.place,
            position_step: spectral.position_step,
            axes: &axes,
            lanes: natural.shape[inner].len,
            others: others
                .map(|dim| Loop::new(natural.shape[dim].len, [natural.step(dim), spectral.step(dim)]))
                .collect(),
            scratch: self.strip_buffer(),
        };
        block.run(self.isa)
    }

    pub(super) fn has_outliers(&self, operand: usize, natural: &Block, test: OutlierTest) -> bool {
        let inner = self.schedule.scheme.arrangements[operand].inner;
        let loops = |mixed: bool| -> Nest<1> {
            (0..natural.shape.len())
                .filter(|&dim| dim != inner && self.is_transformed(dim) == mixed)
                .map(|dim| natural.shape[dim])
                .collect()
        };
        has_outliers(self.isa, natural.place, natural.shape[inner].len, loops(false), loops(true), test)
    }

    fn is_transformed(&self, dim: usize) -> bool {
        dim >= AXES && self.algorithms[dim - AXES].is_some()
    }
}

/// A region of a tensor in an operand's role, whose leading dimensions and stored axes have these steps.
#[inline]
pub(super) fn strided_block<'a>(
    origin: Place<'a>,
    steps: impl Iterator<Item = isize>,
    operand: usize,
    region: &Region,
    along: impl Iterator<Item = (Progression, Cut)>,
) -> Block<'a> {
    let leading = LEADING[operand].into_iter().map(|dim| (Progression { first: 0, step: 1, len: 0 }, region[dim]));
    let mut block = Block::new(origin, Shape::new());
    for ((progression, cut), step) in leading.chain(along).zip(steps) {
        block.place = block.place.at(progression.at(cut.start as i64) as isize * step);
        block.shape.push(Loop::new(cut.len, [progression.step as isize * step]));
    }
    block
}

/// The part of a staged block of the weights or the result that a piece fills.
pub(super) fn part_of<'a>(block: &Block<'a>, operand: usize, local: &Region) -> Block<'a> {
    let mut part = block.clone();
    part.narrow(if operand == Y { 2 } else { 1 }, local[OUT_CHANNELS]);
    for axis in 0..block.shape.len() - AXES {
        part.narrow(AXES + axis, local[if operand == Y { outputs_dim(axis) } else { taps_dim(axis) }]);
    }
    part
}
