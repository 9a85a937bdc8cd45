//! Several convolutions side by side, each on tiles of its own.

use tilewright_core::{Result, ensure};

use crate::constraints::pin;
use crate::estimate::Phases;
use crate::lower::{Ending, lower_layer};
use crate::plan::best;
use crate::program::Program;
use crate::search::Brief;
use crate::{Job, PassPlan, Plan, Split};

/// The tiles that are kept for each convolution that is still to be planned.
const RESERVED_TILES: u64 = 50;

/// How much slower the largest convolution may get for each other one, to free tiles for it.
const SLOWDOWN: f64 = 1.1;

/// Plans for several convolutions on one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MultiPlan {
    /// One for each job, in their order.
    pub plans: Vec<Plan>,
    /// Where each starts if they run side by side; `None` if they run one after another.
    pub first_tiles: Option<Vec<u64>>,
    /// The estimate for them all.
    pub cycles: u64,
    /// The estimate if each had the machine to itself, one after another.
    pub sequential_cycles: u64,
}

impl MultiPlan {
    /// Plans the largest job as a reference and hides the others' phases behind its own, as far as they fit. The jobs
    /// run one after another where that fails or is slower.
    pub fn new(jobs: &[Job]) -> Result<Self> {
        ensure!(!jobs.is_empty(), "there are no jobs to plan together");
        ensure!(
            jobs.iter().all(|job| job.machine == jobs[0].machine),
            "jobs planned together need the same target and tiles"
        );
        let plans: Vec<_> = jobs.iter().map(Plan::new).collect::<Result<_>>()?;
        let sequential_cycles = plans.iter().map(|plan| plan.pass().estimate.cycles()).sum();
        let sequential = Self { plans, first_tiles: None, cycles: sequential_cycles, sequential_cycles };
        let Some(passes) = side_by_side(jobs) else { return Ok(sequential) };

        let longest = |phase: usize| passes.iter().map(|pass| pass.estimate.phases()[phase]).max().unwrap_or(0);
        let cycles = (0..Phases::default().len()).map(longest).sum();
        if cycles >= sequential_cycles {
            return Ok(sequential);
        }
        let starts =
            passes.iter().scan(0, |next, pass| Some(std::mem::replace(next, *next + tiles_taken(&jobs[0], pass))));
        let first_tiles = Some(starts.collect());
        let plans = jobs.iter().zip(passes).map(|(job, pass)| Plan::from_passes(job, vec![pass])).collect();
        Ok(Self { plans, first_tiles, cycles, sequential_cycles })
    }

    /// One program for them all. Its inputs are each job's two operands in turn, and it has one output for each job.
    pub fn program(&self) -> Result<Program> {
        let lowered = |(index, plan): (usize, &Plan)| {
            let (job, first_tile) = (plan.job(), self.first_tiles.as_ref().map(|tiles| tiles[index] as usize));
            let operands = [job.input_type.dtype().into(); 2];
            lower_layer(
                (job, plan.pass()),
                (&job.layer, tilewright_core::Pass::Forward),
                operands,
                Ending::plain(job),
                first_tile,
            )
        };
        let mut programs = self.plans.iter().enumerate().map(lowered);
        let first = programs.next().expect("there is at least one job")?;
        programs.try_fold(first, |all, next| Ok(all.joined(next?, self.first_tiles.is_some())))
    }
}

/// A plan's tiles, and those that share a bus with its last.
fn tiles_taken(job: &Job, pass: &PassPlan) -> u64 {
    pass.partition.tiles().next_multiple_of(job.machine.tiles_per_shared_exchange_bus)
}

fn on_tiles(job: &Job, tiles: u64, brief: Brief) -> Option<PassPlan> {
    let job = Job { machine: job.machine.clone().with_tiles(tiles).ok()?, ..job.clone() };
    best(&job, job.goal(), brief).ok()??.pop()
}

fn side_by_side(jobs: &[Job]) -> Option<Vec<PassPlan>> {
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    order.sort_by(|&a, &b| jobs[a].layer.multiply_adds().total_cmp(&jobs[b].layer.multiply_adds()));
    let largest = order.pop().filter(|_| !order.is_empty())?;
    let (job, mut free) = (&jobs[largest], jobs[0].machine.tiles);

    let mut reference = on_tiles(job, free.checked_sub(RESERVED_TILES * order.len() as u64)?, Brief::default())?;
    let allowed = reference.estimate.cycles() as f64 * SLOWDOWN.powi(order.len() as i32);
    // More tiles never make the best plan slower, so bisection finds the fewest.
    let mut too_few = 0;
    while too_few + 1 < reference.partition.tiles() {
        let tiles = too_few.midpoint(reference.partition.tiles());
        match on_tiles(job, tiles, Brief::default()).filter(|pass| pass.estimate.cycles() as f64 <= allowed) {
            Some(pass) => reference = pass,
            None => too_few = tiles,
        }
    }

    let (mut hidden_by, serial) =
        (reference.estimate.phases(), [Split::InSerial, Split::OutSerial].map(|split| pin(reference.partition[split])));
    free = free.checked_sub(tiles_taken(job, &reference))?;
    let mut passes = vec![(largest, reference)];
    for (done, &index) in order.iter().enumerate() {
        let mut job = jobs[index].clone();
        let splits = &mut job.options.plan_constraints.chip.partition;
        splits.in_chan_split.serial = splits.in_chan_split.serial.or(serial[0]);
        splits.out_chan_split.serial = splits.out_chan_split.serial.or(serial[1]);
        let later = (order.len() - done - 1) as u64;
        let tiles = free.saturating_sub(RESERVED_TILES * later).max(free / (later + 1));
        let pass = on_tiles(&job, tiles, Brief { hidden_by: Some(hidden_by), ..Brief::default() })?;
        hidden_by = std::array::from_fn(|phase| hidden_by[phase].max(pass.estimate.phases()[phase]));
        free = free.saturating_sub(tiles_taken(&job, &pass));
        passes.push((index, pass));
    }
    passes.sort_by_key(|pass| pass.0);
    Some(passes.into_iter().map(|pass| pass.1).collect())
}
