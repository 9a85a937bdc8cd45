//! What to fetch while a block's products run.

use tilewright_kernels::Lookahead;
use tilewright_kernels::product::{W, X, Y};

use super::{Geometry, Worker};
use crate::conv::block::{Block, Region, advance};
use crate::conv::choice::WeightStaging;
use crate::conv::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, is_summed};
use crate::conv::schedule::Task;
use crate::conv::scheme::{AxisWork, positions};

impl<'a> Worker<'a> {
    /// Lists what the block after this one reads and this one does not, and the results that are written soonest.
    pub(super) fn look_ahead(
        &self,
        lookahead: &mut Lookahead,
        block: &Region,
        geometry: &Geometry,
        task: &Region,
        next: Option<&Task>,
    ) {
        let sizes = &self.schedule.choice.blocks;
        let stages_result = self.is_fast() || !self.schedule.scheme.usable[Y];
        let mut add = |worker: &Worker, following: &Region, operand: usize| {
            let lacks = |dim: usize| match operand {
                X => dim == OUT_CHANNELS,
                W => dim != GROUPS && dim != OUT_CHANNELS && !is_summed(dim),
                _ => is_summed(dim),
            };
            let moves = (0..block.len()).any(|dim| !lacks(dim) && following[dim] != block[dim]);
            if moves || (operand != X && worker.variant_indices != self.variant_indices) {
                let Block { place, shape, .. } = worker.whole_block(operand, following);
                lookahead.add(place, &shape);
            }
        };
        let mut add_operands = |worker: &Worker, following: &Region| {
            if !stages_result {
                add(worker, following, Y);
            }
            if self.schedule.choice.weights != WeightStaging::Ahead {
                add(worker, following, W);
            }
            add(worker, following, X);
        };
        let mut following = Region::from_slice(block);
        if advance(&mut following, task, sizes, is_summed) {
            add_operands(self, &following);
        } else {
            if let Some(next) = next.filter(|next| next.region.iter().all(|cut| cut.len > 0)) {
                following.copy_from_slice(&next.region);
                following.iter_mut().zip(sizes).for_each(|(cut, &size)| cut.len = cut.len.min(size));
                add_operands(
                    &Worker::new(self.schedule, self.isa, self.tensors, self.scratch, &next.variants),
                    &following,
                );
            }
            if stages_result {
                let Block { place, shape, .. } = self.whole_block(Y, block);
                lookahead.add(place, &shape);
            }
        }
        let pairs = |work: &AxisWork| (work.product_len(W) * work.product_len(Y)) as f64;
        let leading = [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS].map(|dim| block[dim].len as f64);
        let products = leading.into_iter().chain(geometry.axes.iter().map(pairs)).product::<f64>();
        // Padding may be skipped, so aim to finish a little early.
        lookahead.spread_over(0.85 * products * (positions(&geometry.axes) as f64) / self.isa.isa().lanes() as f64);
    }

    /// The part of the caller's tensor that a block uses; with folded phases, about that.
    fn whole_block(&self, operand: usize, region: &Region) -> Block<'a> {
        if operand == X {
            return self.callers_input(region, &self.geometry(region));
        }
        let mut whole: Option<(Block, usize)> = None;
        self.for_each_piece(region, |piece| match &mut whole {
            Some((_, pieces)) => *pieces += 1,
            None if operand == W => whole = Some((self.callers_block(W, &piece.real, piece.taps()), 1)),
            None => whole = Some((self.callers_block(Y, &piece.real, piece.outputs()), 1)),
        });
        let (mut block, mut pieces) = whole.expect("a region has a piece");
        // The other phases fill the gaps, those of the last axis first.
        for (axis, each) in self.schedule.problem.axes.iter().rev().zip(block.shape.iter_mut().rev()) {
            let phases = axis.variants[0].folds.len();
            if phases > 1 && pieces >= phases {
                (each.len, each.steps[0], pieces) =
                    (each.len * phases, each.steps[0] / phases as isize, pieces / phases);
            }
        }
        block
    }
}
