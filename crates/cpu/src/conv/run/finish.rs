//! From a block of sums to the caller's tensor: the inverse transform, the copy and the epilogue.

use tilewright_core::conv::{Progression, steps_within};
use tilewright_core::{Activation, Dims};
use tilewright_kernels::product::{Fused, Window, Y};
use tilewright_kernels::transform::{UNEVEN, Verdict};
use tilewright_kernels::{Loop, OutlierTest, Place, SharedPlace, activate, copy, finish, limits};

use super::stage::{Piece, part_of, strided_block};
use super::{Geometry, Worker};
use crate::conv::block::{Block, Cut, Region};
use crate::conv::choice::Lanes;
use crate::conv::problem::outputs_dim;
use crate::conv::scheme::AxisWork;

/// An outlier's rounding error is a few millionths of its results, so those this much smaller are right to a thousandth.
const OUTPUT_OUTLIERS: OutlierTest = OutlierTest { ratio: UNEVEN, one_in: 16, lanes_share: true };

/// An epilogue in the problem's terms.
pub(in crate::conv) struct Finish<'a> {
    /// The bias and the residual, with their steps over the result's leading dimensions and axes.
    pub addends: [Option<(SharedPlace<'a>, Dims<isize>)>; 2],
    pub activation: Option<Activation>,
}

impl<'a> Worker<'a> {
    /// Where the product puts a panel's sums; `copy` picks among the panels that are held at once.
    pub(super) fn result_block(&self, panel: &Region, geometry: &Geometry, copy: usize) -> Block<'a> {
        match self.is_fast() {
            true => self.spectral_block(Y, panel, geometry, self.product_buffer(Y, copy)),
            false => self.natural_result(panel, geometry, || self.product_buffer(Y, copy)),
        }
    }

    fn natural_result(&self, panel: &Region, geometry: &Geometry, buffer: impl Fn() -> Place<'a>) -> Block<'a> {
        if !self.schedule.scheme.usable[Y] {
            return self.lay_out(Y, panel, geometry, AxisWork::natural_len, buffer()).0;
        }
        self.callers_block(Y, panel, self.plain_outputs(panel))
    }

    /// What tiles apply of the epilogue, if they can leave no more than an activation. The panel holds whole sums.
    pub(super) fn fused(&self, panel: &Region, geometry: &Geometry, result: &Block) -> Option<Fused<'a>> {
        let (finish, lanes) = (self.tensors.finish?, self.schedule.choice.lanes);
        let [lane_dim, other_dim] = match lanes {
            Lanes::OutChannels => [2, 0],
            Lanes::Groups if finish.addends[1].is_none() => [0, 2],
            _ => return None,
        };
        // One product must write each result: none may lack taps, or have them in several stretches.
        let in_one_stretch = |(axis, work): (usize, &AxisWork)| {
            let Window { inputs, taps, outputs, stride, dilation, offset } = work.window;
            let has_taps =
                |output: usize| !steps_within(offset + (output * stride) as i64, dilation, taps, inputs).is_empty();
            let is_cut = lanes.interior_taps(&work.window, false).is_some_and(|interior| interior.len() < taps);
            self.schedule.scheme.slide_axis == Some(axis)
                || (inputs >= dilation && has_taps(0) && has_taps(outputs - 1) && !is_cut)
        };
        let is_plain = !self.is_fast() && self.schedule.scheme.usable[Y] && result.shape[other_dim].len == 1;
        if !is_plain || !geometry.axes.iter().enumerate().all(in_one_stretch) {
            return None;
        }
        let mut places = [None; 2];
        for (index, (place, steps)) in
            finish.addends.iter().enumerate().filter_map(|(index, addend)| Some((index, addend.as_ref()?)))
        {
            let block = strided_block(place.get(), steps.iter().copied(), Y, panel, self.plain_outputs(panel));
            let alike = |(own, results): (&Loop<1>, &Loop<1>)| own.len == 1 || own == results;
            let suits = match index {
                0 => block
                    .shape
                    .iter()
                    .enumerate()
                    .all(|(dim, each)| each.len == 1 || each.steps == [isize::from(dim == lane_dim)]),
                _ => block.shape.iter().zip(&result.shape).all(alike),
            };
            places[index] = Some((suits && block.place.is_wide()).then_some(block.place)?);
        }
        Some(Fused {
            bias: places[0],
            residual: places[1],
            limits: limits(finish.activation).unwrap_or(Fused::NONE.limits),
        })
    }

    /// Applies what tiles could not.
    pub(super) fn activate(&self, results: &Block) {
        let activation = self.tensors.finish.and_then(|finish| finish.activation);
        if let Some(activation) = activation.filter(|_| limits(activation).is_none()) {
            activate(self.isa, results.place, results.shape.iter().copied().collect(), activation);
        }
    }

    /// A panel's outputs on each axis, where phases are not folded.
    fn plain_outputs(&self, panel: &Region) -> impl Iterator<Item = (Progression, Cut)> {
        self.variants.iter().enumerate().map(|(axis, variant)| (variant.folds[0].outputs, panel[outputs_dim(axis)]))
    }

    /// Returns false if a bad value may have spread.
    pub(super) fn finish(&self, panel: &Region, geometry: &Geometry, mut sums: Block<'a>) -> bool {
        let scheme = &self.schedule.scheme;
        let mut sound = true;
        if self.is_fast() {
            let natural = self.natural_result(panel, geometry, || self.natural_buffer(Y));
            sound = match self.transform(Y, &natural, &sums, geometry, true) {
                Verdict::Even => true,
                Verdict::Uneven => scheme.watches_input || !self.results_have_outliers(panel, &natural),
                Verdict::NotFinite => false,
            };
            sums = natural;
        }
        if scheme.usable[Y] {
            self.apply_epilogue(panel);
        } else {
            self.for_each_piece(panel, |piece| self.deliver(&part_of(&sums, Y, &piece.local), piece));
        }
        sound
    }

    /// Folded phases compute a few results that nobody wants, and that may be mere rounding errors.
    fn results_have_outliers(&self, panel: &Region, results: &Block) -> bool {
        let mut found = false;
        self.for_each_piece(panel, |piece| {
            found = found || self.has_outliers(Y, &part_of(results, Y, &piece.local), OUTPUT_OUTLIERS)
        });
        found
    }

    /// Finishes a region that has no products.
    pub(super) fn write_zeros(&self, region: &Region) {
        self.for_each_piece(region, |piece| self.deliver(&constant(&0.0, piece), piece));
    }

    /// Applies the epilogue to a region of the caller's tensor.
    pub fn apply_epilogue(&self, region: &Region) {
        if self.tensors.finish.is_some() {
            self.for_each_piece(region, |piece| self.deliver(&self.destination(piece), piece));
        }
    }

    fn destination(&self, piece: &Piece) -> Block<'a> {
        self.callers_block(Y, &piece.real, piece.outputs())
    }

    /// Writes a piece's sums to the caller's tensor, through the epilogue.
    fn deliver(&self, sums: &Block, piece: &Piece) {
        let target = self.destination(piece);
        let Some(Finish { addends, activation }) = self.tensors.finish else {
            return copy(self.isa, sums.place, target.place, sums.paired_with(&target));
        };
        let [bias, residual] = addends.each_ref().map(|addend| match addend {
            Some((place, steps)) => strided_block(place.get(), steps.iter().copied(), Y, &piece.real, piece.outputs()),
            // Adding a negative zero changes nothing, not even a zero's sign.
            None => constant(&-0.0, piece),
        });
        let blocks = [sums, &bias, &residual, &target];
        let each_loop = |(dim, each): (usize, &Loop<1>)| Loop::new(each.len, blocks.map(|block| block.step(dim)));
        let nest = target.shape.iter().enumerate().map(each_loop).collect();
        finish(self.isa, blocks.map(|block| block.place), nest, *activation);
    }
}

/// A block of a piece's results that holds one value throughout.
fn constant<'a>(value: &'a f32, piece: &Piece) -> Block<'a> {
    strided_block(Place::reading(std::slice::from_ref(value)), std::iter::repeat(0), Y, &piece.real, piece.outputs())
}
