//! A plan as the independent checker sees it.

use std::ops::Range;

use tilewright_core::Result;
use tilewright_core::conv::Role;
use tilewright_planner::check::Schedule;

use crate::lower::Tiling;
use crate::{Job, PassPlan, Plan, Split};

impl Plan {
    /// Checks, from the pieces that its program gives each tile, that every product is summed once, every output is
    /// written once, and the temporary memory is within the job's limit.
    pub fn check(&self) -> Result<()> {
        let limit = self.job().memory_limit().unwrap_or(u64::MAX);
        self.passes().iter().try_for_each(|pass| schedule(self.job(), pass).check(limit))
    }
}

fn schedule(job: &Job, plan: &PassPlan) -> Schedule {
    let (tiling, layer) = (Tiling::new(job, plan, None), plan.transformed_layer());
    let (rank, sizes) = (layer.axes.len(), |split: Split| split.size_in(layer));
    let mut schedule = Schedule {
        kept: [Split::Groups, Split::Batch]
            .into_iter()
            .chain((0..rank).map(Split::Field))
            .chain([Split::Out])
            .map(sizes)
            .collect(),
        summed: (0..rank).map(Split::Kernel).chain([Split::In]).map(sizes).collect(),
        bytes: plan.estimate.temp_bytes(),
        ..Schedule::default()
    };
    // Channels come last, and each iteration has the next slice of them.
    let sliced = |region: &[Range<usize>], offset: usize| {
        let (channels, others) = region.split_last().expect("every tensor has channels");
        others
            .iter()
            .cloned()
            .chain(std::iter::once(channels.start + offset..channels.end + offset))
            .collect::<Vec<_>>()
    };
    for (outputs, weights) in tiling.needed(Role::Output).iter().zip(tiling.needed(Role::Weights)) {
        for slice in 0..tiling.slices(Role::Output) {
            let kept = sliced(&outputs.region, slice * tiling.layer.out_channels_per_group);
            for slice in 0..tiling.slices(Role::Input) {
                let summed = sliced(&weights.region[2..], slice * tiling.layer.in_channels_per_group);
                schedule.sums.push([&kept[..], &summed].concat());
            }
            // The other rows are added to the first.
            schedule.writes.extend((outputs.rows.start == 0).then_some(kept));
        }
    }
    schedule
}
