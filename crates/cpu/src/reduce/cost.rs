//! What a reduction's schedule costs, in cycles.

use tilewright_core::{DType, ReduceOp};
use tilewright_planner::Term;
use tilewright_streams::reduce::{Method, Schedule};

use super::space::Merged;

const CACHE_LINE: f64 = 64.0;
/// Finding a piece and calling its kernel.
const PER_PIECE: f64 = 60.0;
const PER_BLOCK: f64 = 40.0;
/// Offering a job to other threads, which may be asleep, and gathering their results.
const DISPATCH: f64 = 8000.0;
/// Lines' worth of delay at a jump in memory, until the prefetcher follows.
const LINES_PER_JUMP: f64 = 3.0;

/// The time of one call, by cause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    arithmetic: f64,
    staging: f64,
    memory: f64,
    overhead: f64,
    threads: f64,
}

impl Estimate {
    pub fn new(merged: &Merged, schedule: &Schedule, workers: usize) -> Self {
        let (lanes, parts) = (merged.lanes(), schedule.parts());
        let (blocks, pieces) = (schedule.blocks() as f64, schedule.pieces() as f64);
        let (kept, reduced) = (schedule.kept[0], schedule.reduced[0]);
        // The last block and piece are short, so the mean sizes count.
        let mean = |size: usize, most: usize| size as f64 / size.div_ceil(most) as f64;
        let (block, piece) = (mean(kept.size, schedule.block), mean(reduced.size, schedule.piece));
        let (step, vectors) = (vector_cycles(merged), |len: f64| (len / lanes as f64).ceil());
        let along = |rows: f64, len: f64| rows * (vectors(len) * step + 3.0 * step + 4.0);
        let short = |rows: f64, len: f64| match merged.working == DType::F32 && 2.0 * len <= lanes as f64 {
            true => vectors(rows) * (len as usize).next_power_of_two() as f64 * (step + 1.5),
            false => along(rows, len),
        };
        let across = |rows: f64, len: f64| vectors(len) * (rows * step.max(0.75) + 4.0);

        // The tile's rows and columns, each with its step in the input.
        let (by_output, by_input) = ((block, kept.input), (piece, reduced.input));
        let (arithmetic, tile) = match schedule.method {
            Method::Contiguous => (along(block, piece), [by_output, by_input]),
            Method::ShortRows => (short(block, piece), [by_output, by_input]),
            Method::Strided => (across(piece, block), [by_input, by_output]),
            Method::Folded(fold) => {
                let fold = fold as f64;
                (across(piece / fold + 1.0, fold * block) + across(1.5 * fold, block), [by_input, by_output])
            }
            Method::StridedOuter(inner) => {
                let width = block * inner as f64;
                (across(piece, width) + short(block, inner as f64), [by_input, (width, 1)])
            }
        };
        let [(rows, _), (columns, column_step)] = tile;
        let staging = match column_step {
            _ if !schedule.staged => 0.0,
            1 if tile[0].1 as f64 == columns => rows * columns * 2.0 / lanes as f64,
            1 if columns >= 16.0 => rows * (10.0 + 2.0 * vectors(columns)),
            _ => rows * columns + 4.0 * rows.min(columns),
        };
        let merging = if pieces > 1.0 { 2.0 * step * vectors(block) } else { 0.0 };
        let writing = if kept.output == 1 { vectors(block) } else { 2.0 * block };

        // A worker's share of the whole: whole parts, and some of one more for a late start.
        let (units, unit) = (blocks * parts as f64, (schedule.pieces_per_part as f64).min(pieces) / (blocks * pieces));
        let share = match workers {
            1 => 1.0,
            _ => ((units / workers as f64).ceil() + 0.25).min(units) * unit,
        }
        .min(1.0 / workers as f64 + 1.25 * unit);
        let combining = if parts > 1 { units * (PER_PIECE + 4.0 * vectors(block)) } else { 0.0 };
        let leaves = blocks * pieces * share;
        Self {
            arithmetic: leaves * (arithmetic + merging),
            staging: leaves * staging,
            memory: leaves * lines(tile, merged.job.dtypes[0].size() as f64) * line_cycles(merged),
            overhead: leaves * PER_PIECE + blocks * share * (PER_BLOCK + writing),
            threads: combining + if workers > 1 { DISPATCH + 100.0 * workers as f64 } else { 0.0 },
        }
    }

    /// No schedule of this family takes fewer cycles.
    pub fn bound(merged: &Merged, family: &Schedule, threads: usize) -> f64 {
        let per_vector = vector_cycles(merged) + if family.staged { 2.0 } else { 0.0 };
        merged.job.layouts[0].len() as f64 / merged.lanes() as f64 * per_vector / threads as f64
    }

    pub fn cycles(&self) -> f64 {
        self.parts().iter().map(|part| part.1).sum()
    }

    pub fn terms(&self, clock_hz: f64) -> Vec<Term> {
        self.parts().map(|(name, cycles)| Term { name, time: cycles / clock_hz }).into()
    }

    fn parts(&self) -> [(&'static str, f64); 5] {
        [
            ("arithmetic", self.arithmetic),
            ("staging", self.staging),
            ("memory", self.memory),
            ("overhead", self.overhead),
            ("threads", self.threads),
        ]
    }
}

/// Taking in one vector of inputs.
fn vector_cycles(merged: &Merged) -> f64 {
    match merged.job.reduction.op {
        ReduceOp::LogAdd if merged.working == DType::F64 => 20.0 * merged.lanes() as f64,
        ReduceOp::LogAdd => 5.0,
        ReduceOp::Max | ReduceOp::Min => 0.75,
        _ => 0.5,
    }
}

/// The cache lines that a tile costs.
fn lines(mut tile: [(f64, isize); 2], element_bytes: f64) -> f64 {
    tile.sort_by_key(|&(len, step)| (len <= 1.0, step));
    let [(len, step), (runs, run_step)] = tile.map(|(len, step)| (len, step as f64 * element_bytes));
    let run = len * step.clamp(element_bytes, CACHE_LINE);
    let jumps = if run_step < len * step + CACHE_LINE { 1.0 } else { runs };
    runs * run / CACHE_LINE + jumps * LINES_PER_JUMP
}

/// Bringing one line from the nearest level that holds the whole input.
fn line_cycles(merged: &Merged) -> f64 {
    match merged.job.layouts[0].span().len() * merged.job.dtypes[0].size() {
        bytes if bytes <= merged.machine.l1_bytes => 0.0,
        bytes if bytes <= merged.machine.l2_bytes => 0.5,
        bytes if bytes <= merged.machine.l3_bytes => 1.5,
        _ => 5.0,
    }
}
