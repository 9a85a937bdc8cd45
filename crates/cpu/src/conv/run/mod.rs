//! Running a schedule's tasks.

mod finish;
mod lookahead;
mod multiply;
mod stage;

use tilewright_core::Dims;
use tilewright_kernels::product::{Fused, W, Window, X, Y};
use tilewright_kernels::transform::Algorithm;
use tilewright_kernels::{Lookahead, Place};
use tilewright_vector::Supported;

pub(super) use finish::Finish;

use super::block::{Block, Cut, Region, for_each_block, has_results};
use super::choice::WeightStaging;
use super::problem::{BATCH, OUT_CHANNELS, Variant, is_summed, outputs_dim, taps_dim};
use super::schedule::{Schedule, Task};
use super::scheme::AxisWork;
use super::tiles::fitted;

/// The tensors of one call, as one worker sees them.
#[derive(Clone, Copy)]
pub(super) struct Tensors<'a> {
    /// The first operand, the second operand and the result, after any swap.
    pub places: [Place<'a>; 3],
    /// The weights, if they were packed ahead.
    pub packed: Option<Place<'a>>,
    pub finish: Option<&'a Finish<'a>>,
}

/// What a worker's buffers hold from its last task.
#[derive(Default)]
pub(super) struct Staged {
    /// The input's block, and whether it has outliers.
    input: Option<(BlockId, bool)>,
    weights: Option<BlockId>,
    /// The lengths and margins of the padded input, whose zeros are still in place.
    zeros: stage::Margins,
}

/// The variants, and the region with the dimensions that an operand lacks left empty.
type BlockId = (Dims<usize>, Region);

/// One worker on one combination of variants.
pub(super) struct Worker<'a> {
    schedule: &'a Schedule,
    isa: Supported,
    tensors: Tensors<'a>,
    scratch: Place<'a>,
    variant_indices: &'a [usize],
    variants: Dims<&'a Variant>,
    algorithms: Dims<Option<Algorithm>>,
}

/// One block's axes.
struct Geometry {
    axes: Dims<AxisWork>,
    /// The inputs that exist, and the window on them.
    sources: Dims<(Cut, Window)>,
}

impl<'a> Worker<'a> {
    pub fn new(
        schedule: &'a Schedule,
        isa: Supported,
        tensors: Tensors<'a>,
        scratch: Place<'a>,
        variant_indices: &'a [usize],
    ) -> Self {
        let variants: Dims<&Variant> =
            schedule.problem.axes.iter().zip(variant_indices).map(|(axis, &index)| &axis.variants[index]).collect();
        let algorithms = schedule
            .choice
            .algorithms
            .iter()
            .zip(&variants)
            .map(|(&algorithm, variant)| fitted(algorithm, &variant.window))
            .collect();
        Self { schedule, isa, tensors, scratch, variant_indices, variants, algorithms }
    }

    /// Computes a task's results. Returns false if a bad value may have reached outputs that it should not. `next` is
    /// the task that probably follows.
    pub fn compute(&self, region: &Region, staged: &mut Staged, next: Option<&Task>) -> bool {
        if !has_results(region) {
            return true;
        }
        if region.iter().any(|cut| cut.len == 0) {
            self.write_zeros(region);
            return true;
        }
        let mut sound = true;
        let compute = |kept: &Region| sound &= self.compute_block(kept, staged, next);
        for_each_block(region, &self.schedule.choice.blocks, |dim| !is_summed(dim), compute);
        sound || !self.schedule.choice.needs_watching()
    }

    fn compute_block(&self, kept: &Region, staged: &mut Staged, next: Option<&Task>) -> bool {
        let choice = &self.schedule.choice;
        let (mut sound, mut first) = (true, true);
        for_each_block(kept, &choice.blocks, is_summed, |block| {
            let last = block.iter().zip(kept).all(|(own, whole)| own.end() == whole.end());
            let geometry = self.geometry(block);
            let mut lookahead = Lookahead::default();
            if choice.prefetch {
                self.look_ahead(&mut lookahead, block, &geometry, kept, next);
            }
            let input_id = self.block_id(block, |dim| dim != OUT_CHANNELS);
            let known = staged.input.as_ref().filter(|(id, _)| *id == input_id).map(|&(_, outliers)| outliers);
            let (input, outliers) = self.stage_input(block, &geometry, known, &mut staged.zeros);
            staged.input = Some((input_id, outliers));
            sound &= !outliers;
            let pack = choice.weights == WeightStaging::PerBlock && {
                let id = Some(self.block_id(block, |dim| is_summed(dim) || dim != BATCH && dim < outputs_dim(0)));
                staged.weights != id && {
                    staged.weights = id;
                    true
                }
            };
            self.for_each_panel(block, |index, panel| {
                let (weights, outliers) = self.stage_weights(panel, &geometry, index, pack);
                sound &= !outliers;
                let result = self.result_block(panel, &geometry, if first && last { 0 } else { index });
                let fused = if first && last { self.fused(panel, &geometry, &result) } else { None };
                let addends = (!first, fused.unwrap_or(Fused::NONE));
                sound &= self.multiply([&input, &weights, &result], &geometry.axes, addends, &mut lookahead);
                if fused.is_some() {
                    self.activate(&result);
                } else if last {
                    sound &= self.finish(panel, &geometry, result);
                }
            });
            first = false;
        });
        sound
    }

    fn for_each_panel(&self, block: &Region, mut visit: impl FnMut(usize, &Region)) {
        let (whole, len) = (block[OUT_CHANNELS], self.schedule.scheme.panel(&self.schedule.choice));
        if whole.len <= len {
            return visit(0, block);
        }
        let mut panel = Region::from_slice(block);
        for (index, start) in (whole.start..whole.end()).step_by(len).enumerate() {
            panel[OUT_CHANNELS] = Cut { start, len }.within(0, whole.end());
            visit(index, &panel);
        }
    }

    /// Packs one panel of the weights, in all its summed blocks, for every task to use.
    pub fn pack_ahead(&self, region: &Region) {
        for_each_block(region, &self.schedule.choice.blocks, is_summed, |block| {
            self.stage_weights(block, &self.geometry(block), 0, true);
        });
    }

    /// Computes a region of this worker's again with a schedule that keeps bad values in place.
    pub fn repair(&self, region: &Region, careful: &Schedule) {
        let tensors = Tensors { packed: None, ..self.tensors };
        self.for_each_piece(region, |piece| {
            let variants: Dims<usize> = piece.folds.iter().map(|fold| fold.unfolded).collect();
            Worker::new(careful, self.isa, tensors, self.scratch, &variants).compute(
                &piece.real,
                &mut Staged::default(),
                None,
            );
        });
    }

    fn block_id(&self, block: &Region, indexes: impl Fn(usize) -> bool) -> BlockId {
        let cuts = block.iter().enumerate().map(|(dim, &cut)| if indexes(dim) { cut } else { Cut::default() });
        (Dims::from_slice(self.variant_indices), cuts.collect())
    }

    fn geometry(&self, block: &Region) -> Geometry {
        let mut geometry = Geometry { axes: Dims::new(), sources: Dims::new() };
        for (axis, variant) in self.variants.iter().enumerate() {
            let (whole, outputs, taps) = (variant.window, block[outputs_dim(axis)], block[taps_dim(axis)]);
            let offset = whole.offset + (outputs.start * whole.stride + taps.start * whole.dilation) as i64;
            let window = Window { outputs: outputs.len, taps: taps.len, offset, ..whole };
            let present = window.present();
            let window = Window { inputs: present.len(), offset: offset - present.start as i64, ..window };
            geometry.sources.push((Cut { start: present.start, len: present.len() }, window));
            geometry.axes.push(self.schedule.scheme.axis_work(
                &self.schedule.choice,
                axis,
                self.algorithms[axis],
                window,
            ));
        }
        geometry
    }

    fn is_fast(&self) -> bool {
        self.algorithms.iter().any(Option::is_some)
    }

    /// The scratch for an operand before its transform.
    fn natural_buffer(&self, operand: usize) -> Place<'a> {
        let natural = &self.schedule.buffers.natural;
        self.scratch.at(natural[..operand].iter().sum::<usize>() as isize).limited(natural[operand])
    }

    /// One of the buffers that the product uses for an operand.
    fn product_buffer(&self, operand: usize, copy: usize) -> Place<'a> {
        let buffers = &self.schedule.buffers;
        let earlier: usize = (X..operand).map(|each| buffers.product[each] * buffers.copies[each]).sum();
        let start = buffers.natural[X] + buffers.natural[W] + buffers.natural[Y] + buffers.strip + earlier;
        assert!(copy < buffers.copies[operand]);
        self.scratch.at((start + copy * buffers.product[operand]) as isize).limited(buffers.product[operand])
    }

    fn strip_buffer(&self) -> (Place<'a>, usize) {
        let buffers = &self.schedule.buffers;
        (self.scratch.at(buffers.natural.iter().sum::<usize>() as isize), buffers.strip)
    }
}

/// The three blocks of a product.
type Blocks<'b, 'a> = [&'b Block<'a>; 3];
