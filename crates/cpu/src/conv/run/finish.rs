//! From a block of sums to the caller's tensor: the inverse transform, the copy and the epilogue.

use tilewright_core::{Activation, Dims};
use tilewright_kernels::product::Y;
use tilewright_kernels::transform::{UNEVEN, Verdict};
use tilewright_kernels::{Loop, OutlierTest, Place, SharedPlace, copy, finish};

use super::stage::{Piece, part_of, strided_block};
use super::{Geometry, Worker};
use crate::conv::block::{Block, Region};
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
        let along = self
            .variants
            .iter()
            .enumerate()
            .map(|(axis, variant)| (variant.folds[0].outputs, panel[outputs_dim(axis)]));
        self.callers_block(Y, panel, along)
    }

    /// Returns false if a bad value may have spread.
    pub(super) fn finish(&self, panel: &Region, geometry: &Geometry, mut sums: Block<'a>) -> bool {
        let scheme = &self.schedule.scheme;
        let mut sound = true;
        if self.is_fast() {
            let natural = self.natural_result(panel, geometry, || self.natural_buffer(Y));
            sound = match self.transform(Y, &natural, &sums, geometry) {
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
