//! The ways to do one reduction.

use std::iter::successors;

use tilewright_core::{DType, Dims, Result, ensure};
use tilewright_planner::{Cost, Goal, Objective, Ranking, Space, search};
use tilewright_streams::TILE;
use tilewright_streams::reduce::{self, Axis, FAN_IN, MOST_OUTPUTS, Method, Schedule};

use super::ReduceJob;
use super::cost::Estimate;
use crate::crew::Crew;
use crate::{Machine, Options};

/// Vectors in a piece when they lie along the reduced axis. Memory idles between pieces, and threads share whole ones.
const VECTORS_IN_A_PIECE: usize = 4096;
/// Rows in a piece when vectors lie along the kept axis.
const ROWS_IN_A_PIECE: usize = 256;
/// A folded row has at least this many elements.
const FOLDED_WIDTH: usize = 128;
/// The columns of a staged piece when vectors lie along the kept axis.
const STAGED_COLUMNS: usize = 256;

/// A job with its axes sorted by stride and merged.
pub(super) struct Merged<'a> {
    pub job: &'a ReduceJob,
    pub machine: &'a Machine,
    pub crew: Crew,
    pub working: DType,
    /// Where the merged axes start in the input and the output.
    pub origins: [isize; 2],
    kept: Dims<Axis>,
    reduced: Dims<Axis>,
}

/// A schedule with its threads and its estimate.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub schedule: Schedule,
    pub workers: usize,
    pub estimate: Estimate,
}

impl Choice {
    pub fn scratch_bytes(&self) -> u64 {
        scratch_bytes(&self.schedule, self.workers)
    }

    pub fn decisions(&self) -> Vec<(String, String)> {
        let schedule = &self.schedule;
        let describe = |axes: &[Axis]| {
            axes.iter().map(|axis| format!("{} (stride {})", axis.size, axis.input)).collect::<Vec<_>>().join(", ")
        };
        let side_by_side = match schedule.method {
            Method::Folded(count) | Method::StridedOuter(count) => count,
            _ => 1,
        };
        let decisions = [
            ("kept axes", describe(&schedule.kept)),
            ("reduced axes", describe(&schedule.reduced)),
            ("inputs side by side", side_by_side.to_string()),
            ("partial results", schedule.working.to_string()),
            ("blocks", format!("{} of {} outputs", schedule.blocks(), schedule.block)),
            ("pieces of a block", format!("{} of {} steps", schedule.pieces(), schedule.piece)),
            ("parts of a block", schedule.parts().to_string()),
            ("threads", self.workers.to_string()),
        ];
        decisions.map(|(name, value)| (name.into(), value)).into()
    }
}

fn scratch_bytes(schedule: &Schedule, workers: usize) -> u64 {
    schedule.shared_bytes().saturating_add(workers * schedule.worker_bytes()) as u64
}

impl<'a> Merged<'a> {
    /// The job is checked and its input is not empty.
    pub fn new(job: &'a ReduceJob, machine: &'a Machine, crew: Crew) -> Result<Self> {
        let [input, out] = &job.layouts;
        ensure!(!out.may_alias(), "an output's elements must not overlap, but it has {out:?}");
        let out_strides = job.reduction.output_strides(input.shape().len(), out)?;
        let (mut axes, mut origins) = (Dims::<Axis>::new(), [0, 0]);
        for ((&size, &input), output) in input.shape().iter().zip(input.strides()).zip(out_strides) {
            // Going backwards along an axis changes nothing but the order of a sum.
            let (sign, last) = if input < 0 { (-1, size as isize - 1) } else { (1, 0) };
            origins = [origins[0] + last * input, origins[1] + last * output];
            axes.extend((size > 1).then_some(Axis { size, input: sign * input, output: sign * output }));
        }
        axes.sort_by_key(|axis| (axis.input == 0, axis.input));
        let [kept, reduced] =
            [false, true].map(|reduced| merge(axes.iter().filter(|axis| (axis.output == 0) == reduced)));
        let working = reduce::working_dtype(job.reduction.op, job.dtypes[0], job.dtypes[1]);
        Ok(Self { job, machine, crew, working, origins, kept, reduced })
    }

    /// The best choice of each of up to `count` families, best first.
    pub fn search(&self, options: &Options, count: usize) -> Result<Vec<Choice>> {
        let goal =
            Goal { objective: Objective::Time, memory_limit: options.memory_limit.unwrap_or(u64::MAX), keep: count };
        let mut space = Schedules { merged: self, families: self.families(), threads: self.crew.threads };
        if options.reproducible {
            // Only the family decides the order of a sum, so it is chosen as for one thread.
            let alone = Schedules { families: space.families.clone(), threads: 1, ..space };
            let best = search(&alone, goal)?.swap_remove(0).choice.schedule;
            space
                .families
                .retain(|family| *family == Schedule { block: family.block, pieces_per_part: 1, ..best.clone() });
        }
        Ok(search(&space, goal)?.into_iter().map(|ranked| ranked.choice).collect())
    }

    /// Working values in a vector.
    pub fn lanes(&self) -> usize {
        self.crew.isa.isa().lanes() * 4 / self.working.size()
    }

    /// Each method on each pair of axes worth trying, with the largest block that it allows.
    fn families(&self) -> Vec<Schedule> {
        // The finest axis reads memory best; the longest spreads the overheads.
        let candidates = |axes: &[Axis]| {
            let longest = (0..axes.len()).rev().max_by_key(|&axis| axes[axis].size).filter(|&axis| axis > 0);
            [0].into_iter().chain(longest)
        };
        let readable = reduce::reads(self.working, self.job.dtypes[0], self.job.dtypes[1]);
        let mut families = Vec::new();
        for (kept, reduced) in candidates(&self.kept).flat_map(|kept| candidates(&self.reduced).map(move |r| (kept, r)))
        {
            let (kept, reduced) = (to_front(&self.kept, kept), to_front(&self.reduced, reduced));
            let (across, along) = (kept[0], reduced[0]);
            let mut offer = |method, staged: bool, [block, piece]: [usize; 2]| {
                let piece = piece.min(along.size).min(if staged { TILE } else { usize::MAX });
                let block = block.min(across.size).min(if staged { TILE / piece } else { usize::MAX });
                let (working, kept, reduced) = (self.working, kept.clone(), reduced.clone());
                families.push(Schedule { method, working, staged, kept, reduced, block, piece, pieces_per_part: 1 });
            };
            let adjacent = |axis: Axis| readable && (axis.input == 1 || axis.size == 1);

            let long = [MOST_OUTPUTS, VECTORS_IN_A_PIECE * self.lanes()];
            if self.working == DType::F32 && (2..=self.lanes() / 2).contains(&along.size) {
                let dense = adjacent(along) && across.input == along.size as isize && self.job.dtypes[0] == DType::F32;
                offer(Method::ShortRows, !dense, long);
            }
            offer(Method::Contiguous, !adjacent(along), long);

            if adjacent(across) {
                offer(Method::Strided, false, [MOST_OUTPUTS, ROWS_IN_A_PIECE]);
            } else {
                offer(Method::Strided, true, [MOST_OUTPUTS, TILE / across.size.min(STAGED_COLUMNS)]);
            }
            if (2..FOLDED_WIDTH).contains(&across.size) {
                let whole_vectors = self.lanes() >> across.size.trailing_zeros().min(self.lanes().ilog2());
                let fold =
                    FOLDED_WIDTH.div_ceil(across.size).next_multiple_of(whole_vectors).min(MOST_OUTPUTS / across.size);
                let dense = adjacent(across) && along.input == across.size as isize;
                let piece = if dense { fold * ROWS_IN_A_PIECE } else { TILE / across.size / fold * fold };
                if along.size >= 2 * fold {
                    offer(Method::Folded(fold), !dense, [across.size, piece]);
                }
            }
        }
        if let ([inner, outer, ..], across) = (&self.reduced[..], self.kept[0])
            && readable
            && inner.input == 1
            && across.input == inner.size as isize
            && inner.size <= MOST_OUTPUTS / 2
        {
            families.push(Schedule {
                method: Method::StridedOuter(inner.size),
                working: self.working,
                staged: false,
                kept: self.kept.clone(),
                reduced: Dims::from_slice(&self.reduced[1..]),
                block: across.size.min(MOST_OUTPUTS / inner.size),
                piece: outer.size.min(ROWS_IN_A_PIECE),
                pieces_per_part: 1,
            });
        }
        families
    }
}

/// Joins axes that continue each other. An axis of size 1 stands in where there are none.
fn merge<'a>(axes: impl Iterator<Item = &'a Axis>) -> Dims<Axis> {
    let mut merged = Dims::<Axis>::new();
    for &axis in axes {
        match merged.last_mut() {
            Some(inner)
                if [inner.input, inner.output].map(|step| step * inner.size as isize) == [axis.input, axis.output] =>
            {
                inner.size *= axis.size
            }
            _ => merged.push(axis),
        }
    }
    merged.extend(merged.is_empty().then_some(Axis { size: 1, input: 0, output: 0 }));
    merged
}

fn to_front(axes: &Dims<Axis>, axis: usize) -> Dims<Axis> {
    let mut axes = axes.clone();
    axes[..=axis].rotate_right(1);
    axes
}

struct Schedules<'a> {
    merged: &'a Merged<'a>,
    families: Vec<Schedule>,
    threads: usize,
}

impl Space for Schedules<'_> {
    type Family = Schedule;
    type Choice = Choice;

    fn families(&self) -> Vec<(Schedule, Cost)> {
        let bound = |family: &Schedule| Cost { time: Estimate::bound(self.merged, family, self.threads), bytes: 0 };
        self.families.iter().map(|family| (family.clone(), bound(family))).collect()
    }

    fn explore(&self, family: &Schedule, ranking: &mut Ranking<Choice>) {
        let (mut schedule, size, lanes) = (family.clone(), family.kept[0].size, self.merged.lanes());
        let even = |block: usize| {
            let share = size.div_ceil(size.div_ceil(block));
            if share > lanes { share.next_multiple_of(lanes).min(block) } else { share }
        };
        let divisible = !matches!(family.method, Method::Folded(_));
        for block in successors(Some(family.block), |&block| (divisible && block > 1).then(|| block.div_ceil(2))) {
            schedule.block = even(block);
            let pieces = schedule.pieces();
            for pieces_per_part in successors(Some(1), |&span| (span < pieces).then(|| span * FAN_IN)) {
                schedule.pieces_per_part = pieces_per_part;
                let most = self.threads.min(schedule.blocks() * schedule.parts());
                for workers in successors(Some(most), |&workers| (workers > 1).then(|| workers.div_ceil(2))) {
                    let estimate = Estimate::new(self.merged, &schedule, workers);
                    let cost = Cost { time: estimate.cycles(), bytes: scratch_bytes(&schedule, workers) };
                    ranking.offer(cost, || Choice { schedule: schedule.clone(), workers, estimate });
                }
            }
        }
    }

    fn obstacle(&self) -> String {
        "no reduction kernel takes these axes".into()
    }
}
