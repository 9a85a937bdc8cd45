//! AMP: a block of weights rests in the matrix engine while positions stream through it.

use std::collections::BTreeMap;

use super::{Engine, Floor, Work};
use crate::Candidate;
use crate::Precision::{Float, Half, Quarter};

/// The rows of the outermost kernel axis that it takes to fill the engine.
pub(super) fn kernel_rows(candidate: &Candidate) -> u64 {
    (candidate.input_type.weights_per_unit() / candidate.in_chans_per_group).max(1)
}

pub(super) struct Amp<'a> {
    engine: &'a Engine,
    units: u64,
    /// Times that the engine is filled for one block of output channels.
    passes: u64,
    /// Cycles to fill it.
    load: u64,
    kernel_rows: u64,
}

/// A worker's cycles for a run of one position, of two, of three, and for each one more.
struct Run([u64; 4]);

impl Run {
    fn cycles(&self, len: u64) -> u64 {
        let [one, two, three, more] = self.0;
        match len {
            1 => one,
            2 => two,
            _ => three + more * (len - 3),
        }
    }

    /// The largest start-up cost that, with the cost of each position, no run goes below.
    fn start_up(&self) -> u64 {
        (1..=3).map(|len| self.cycles(len).saturating_sub(len * self.0[3])).min().unwrap_or(0)
    }
}

impl<'a> Amp<'a> {
    pub fn new(engine: &'a Engine, units: u64) -> Self {
        let (candidate, kernel_rows) = (&engine.candidate, kernel_rows(&engine.candidate));
        let bytes = units * Half.weights_per_unit() * Half.size();
        // Weights from four kernel rows lie too far apart for wide loads.
        let slowdown = if engine.wide_loads && kernel_rows != 4 { 1 } else { 2 };
        let load = (slowdown * bytes).div_ceil(engine.wide_load_rate);
        let passes = candidate.partial_chans_per_group.div_ceil(units);
        Self { engine, units, passes, load, kernel_rows }
    }

    pub fn cycles(&self, work: &Work) -> u64 {
        if self.is_pointwise(work) {
            return self.pointwise(work);
        }
        let (outer_taps, inner_taps) = self.folded_taps(work);
        self.general(work, outer_taps * inner_taps * self.sweep(work))
    }

    pub fn cycles_within_reach(&self, work: &Work, reaches: &[Vec<u64>]) -> u64 {
        if self.is_pointwise(work) {
            return self.pointwise(work);
        }
        // Each shape that a sweep has, with the number of sweeps that have it.
        let mut sweeps = vec![(work.clone(), 1)];
        for (axis, reach) in reaches.iter().enumerate() {
            let mut counts = BTreeMap::new();
            for fold in reach.chunks(if axis == 0 { self.kernel_rows as usize } else { 1 }) {
                *counts.entry(fold.iter().copied().max().unwrap_or(0)).or_insert(0) += 1;
            }
            let narrowed = |(sweep, times): &(Work, u64), (&outputs, count): (&u64, &u64)| {
                let mut sweep = sweep.clone();
                (sweep.axes[axis].outputs, sweep.axes[axis].input_dilation) = (outputs, 1);
                (outputs > 0).then_some((sweep, times * count))
            };
            sweeps = sweeps.iter().flat_map(|sweep| counts.iter().filter_map(|count| narrowed(sweep, count))).collect();
        }
        self.general(work, sweeps.iter().map(|(sweep, times)| times * self.sweep(sweep)).sum())
    }

    fn is_pointwise(&self, work: &Work) -> bool {
        self.kernel_rows == 1 && work.is_pointwise()
    }

    /// Whether the half vertex writes 32 bytes of partials per position, which its loop is scheduled for.
    fn is_wide_half(&self) -> bool {
        self.engine.input == Half && (self.engine.float_partials() == 1 || self.units >= 16)
    }

    /// `first` is 1 on the first block of input channels, which overwrites the partials.
    fn pointwise_run(&self, first: u64) -> Run {
        let stores = self.units / 2;
        Run(match self.engine.input {
            Float => [
                47 + first * (2 + stores),
                46 + first * (2 + 2 * stores),
                46 + first * (2 + 3 * stores),
                8 + first * stores,
            ],
            Half if self.is_wide_half() => [26 - first, 35 - first, 31 - first, 4],
            Half => [39 + 4 * first, 40 + 6 * first, 41 + 8 * first, 4 + 2 * first],
            Quarter => [35 - 5 * first, 40 - 5 * first, 44 - 5 * first, 4],
        })
    }

    fn pointwise(&self, work: &Work) -> u64 {
        let (engine, Work { groups, inputs, outputs, .. }) = (self.engine, work);
        let idle = if engine.input == Quarter { 17 } else { 0 };
        let [first, later] = [1, 0].map(|first| {
            let run = self.pointwise_run(first);
            let (most, least) = engine.worker_totals(work, |len| run.cycles(len));
            self.load + (engine.workers * most).max(engine.workers * least.max(idle) + 14)
        });
        if engine.input == Quarter {
            return 46 + groups * (21 + outputs * (177 + first + (inputs - 1) * (108 + later)));
        }
        let wide = u64::from(self.is_wide_half());
        let tight = wide + engine.input.is_float();
        let first_block = 23 + tight + outputs * (19 - tight + self.passes * (7 + first));
        let later_block = 16 - tight + outputs * (19 + self.passes * (6 + later));
        50 + engine.workers * wide * (7 + 3 * (inputs * groups - 1))
            + groups * (first_block + (inputs - 1) * later_block)
    }

    fn general_run(&self) -> Run {
        Run(match self.engine.input {
            Float => [27, 38, 39, 8],
            Half => [23, 27 + u64::from(self.is_wide_half()), 28, 4],
            Quarter => [34, 39, 43, 4],
        })
    }

    fn worker_start_up(&self) -> u64 {
        18 - self.engine.float_partials()
    }

    /// The supervisor's cycles for one sweep, weights included.
    fn sweep_overhead(&self) -> u64 {
        let gathering = match self.kernel_rows {
            1 => 18,
            2 => 49,
            _ => 63,
        };
        12 + self.passes * (self.load + gathering)
    }

    /// The fillings of the engine along the outermost kernel axis, and the taps of the other axes.
    fn folded_taps(&self, work: &Work) -> (u64, u64) {
        (work.axes[0].taps.div_ceil(self.kernel_rows), work.taps() / work.axes[0].taps)
    }

    /// The workers' cycles to stream all the positions past one block of weights.
    fn sweep(&self, work: &Work) -> u64 {
        let (workers, run) = (self.engine.workers, self.general_run());
        let (most, least) = self.engine.worker_totals(work, |len| run.cycles(len));
        self.passes * (workers * self.worker_start_up() + (workers * most).max(workers * least + 9))
    }

    /// `sweeps` is the workers' cycles for all the taps of one block.
    fn general(&self, work: &Work, sweeps: u64) -> u64 {
        let (engine, Work { groups, inputs, outputs, .. }) = (self.engine, work);
        let (outer_taps, inner_taps) = self.folded_taps(work);
        let clearing = engine.clearing(work, work.batch * work.field());
        if engine.input == Quarter {
            let block = outer_taps * (136 + 2 * self.load + 86 * (inner_taps - 1)) + sweeps;
            return 83 + groups * (37 + outputs * (58 + inputs * (61 + block))) + clearing;
        }
        let block = outer_taps * (14 + inner_taps * self.sweep_overhead()) + sweeps;
        218 - 6 * engine.float_partials()
            + groups * (23 * outputs + 17 + inputs * (14 + outputs * (14 + block)))
            + clearing
    }

    pub fn floor(&self, least: &Work) -> Floor {
        let (engine, passes, is_quarter) = (self.engine, self.passes, self.engine.input == Quarter);
        // More work can only turn the pointwise vertex into the general one, which costs more by every measure but
        // the start of a run; a pointwise sweep has one run, so that goes with the sweep.
        if self.is_pointwise(least) {
            let (first, later) = (self.pointwise_run(1), self.pointwise_run(0));
            let start_up = engine.workers * first.start_up().min(later.start_up());
            let per_sweep =
                if is_quarter { 108 + self.load + start_up } else { 18 + passes * (6 + self.load + start_up) };
            let clearing = (passes * (first.0[3] - later.0[3])) as f64;
            return Floor {
                fixed: 46,
                per_sweep: per_sweep.min(self.general_floor().per_sweep + engine.workers * passes * 15),
                per_position: (passes * later.0[3]) as f64,
                clearing: clearing.min(engine.clearing_floor()),
                ..Floor::default()
            };
        }
        self.general_floor()
    }

    fn general_floor(&self) -> Floor {
        let (engine, run) = (self.engine, self.general_run());
        let (fixed, per_output_block, per_block, per_sweep) = match engine.input {
            Quarter => (120, 58, 61 + 50 + 2 * self.load, 86),
            _ => (243, 23, 28, self.sweep_overhead()),
        };
        Floor {
            fixed,
            per_output_block: per_output_block + 5 * engine.workers,
            per_block,
            per_sweep: per_sweep + self.passes * engine.workers * self.worker_start_up(),
            per_run: (self.passes * run.start_up()) as f64,
            per_position: (self.passes * run.0[3]) as f64,
            clearing: engine.clearing_floor(),
            splits_positions: false,
        }
    }
}
