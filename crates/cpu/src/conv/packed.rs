//! Weights that are packed once for many calls.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tilewright_core::{Cast, DType, MemoryOrder, Result, Tensor, View};
use tilewright_kernels::product::W;

use super::problem::{GROUPS, OUT_CHANNELS, is_summed};
use super::schedule::Schedule;
use crate::Options;

/// Enough for a layer's passes at a few input sizes. The oldest makes way.
const MOST_PACKINGS: usize = 4;

/// A copy of weights that packs itself for each plan at its first use.
#[derive(Debug)]
pub struct PackedWeights {
    tensor: Arc<Tensor>,
    /// Not behind a lock, which a forked child might find held by a thread that it does not have.
    packings: ArcSwap<Vec<(Signature, Arc<Tensor>)>>,
}

/// Whatever decides where each packed weight lies. It leaves out the input's size, so that other sizes share a packing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Signature(Arc<[i64]>);

impl Signature {
    pub fn new(schedule: &Schedule, flushes: bool) -> Self {
        let Schedule { problem, choice, scheme, buffers, .. } = schedule;
        let arrangement = scheme.arrangements[W];
        let mut sizes = vec![
            usize::from(flushes),
            usize::from(problem.rewrite.pair),
            scheme.isa as usize,
            buffers.product[W],
            scheme.panel(choice),
            choice.blocks[GROUPS],
        ];
        sizes.extend([arrangement.inner, arrangement.second.unwrap_or(0), arrangement.dense_up_to]);
        sizes.extend([problem.sizes[GROUPS], problem.sizes[OUT_CHANNELS], problem.axes.len()]);
        sizes.extend(
            (0..choice.blocks.len())
                .filter(|&dim| is_summed(dim))
                .flat_map(|dim| [choice.blocks[dim], problem.sizes[dim]]),
        );
        let mut numbers: Vec<i64> = problem.steps.iter().map(|steps| steps[W] as i64).collect();
        for (axis, algorithm) in problem.axes.iter().zip(&choice.algorithms) {
            sizes.extend(
                algorithm.map_or([0; 3], |algorithm| [algorithm.family as usize, algorithm.outputs, algorithm.taps]),
            );
            numbers.extend([axis.steps[W] as i64, axis.with_taps().len() as i64]);
            for variant in axis.with_taps() {
                sizes.extend([variant.window.taps, variant.window.stride, variant.folds.len()]);
                for fold in &variant.folds {
                    numbers.extend([fold.taps.first, fold.taps.step, fold.taps.len as i64, fold.tap_shift as i64]);
                }
            }
        }
        Self(sizes.into_iter().map(|size| size as i64).chain(numbers).collect())
    }
}

impl PackedWeights {
    /// Copies the weights; later changes to the original are not seen.
    pub fn new(weights: &View) -> Result<Self> {
        let mut tensor = Tensor::zeros(weights.format(), weights.shape(), MemoryOrder::ChannelsFirst)?;
        crate::cast::cast(weights, &mut tensor.view_mut(), &Cast::default(), &Options::default())?;
        Ok(Self::shared(Arc::new(tensor)))
    }

    /// As [`new`](Self::new) without the copy, for weights that nothing can change.
    pub fn shared(tensor: Arc<Tensor>) -> Self {
        Self { tensor, packings: ArcSwap::default() }
    }

    /// The copy, whose layout and format belong in the job.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// The packing with this signature, which `pack` writes if there is none yet.
    pub(super) fn packing(
        &self,
        signature: &Signature,
        floats: usize,
        pack: impl FnOnce(&mut [f32]),
    ) -> Result<Arc<Tensor>> {
        let find = |packings: &[(Signature, Arc<Tensor>)]| {
            packings.iter().find(|each| each.0 == *signature).map(|each| each.1.clone())
        };
        if let Some(packing) = find(&self.packings.load()) {
            return Ok(packing);
        }
        let mut packing = Tensor::zeros(DType::F32, &[floats], MemoryOrder::ChannelsFirst)?;
        crate::threads::prefer_huge_pages(packing.view_mut().bytes_mut());
        pack(packing.view_mut().elements_mut()?);
        let packing = Arc::new(packing);
        self.packings.rcu(|old| {
            let others = old.iter().filter(|each| each.0 != *signature).cloned();
            [(signature.clone(), packing.clone())].into_iter().chain(others).take(MOST_PACKINGS).collect::<Vec<_>>()
        });
        Ok(packing)
    }
}
