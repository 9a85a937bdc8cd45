//! The cycles of the vertices around the products: reducing, casting, slicing and adding.

use smallvec::SmallVec;

use crate::{Job, Machine, Precision};

/// The costs of those vertices on one machine under one job's options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Support {
    workers: u64,
    multi_stage: bool,
    fast_reduce: bool,
    contiguous_bytes: u64,
}

impl Support {
    pub fn new(job: &Job) -> Self {
        let (multi_stage, fast_reduce) = (job.options.enable_multi_stage_reduce, job.options.enable_fast_reduce);
        Self { multi_stage, fast_reduce, ..Self::plain(&job.machine) }
    }

    /// Under the default options.
    pub fn plain(machine: &Machine) -> Self {
        let (workers, contiguous_bytes) = (machine.workers_per_tile, machine.contiguous_reduce_bytes);
        Self { workers, multi_stage: true, fast_reduce: false, contiguous_bytes }
    }

    pub fn cast(&self, elements: u64, from: Precision, to: Precision) -> u64 {
        self.workers * (26 + elements.div_ceil(self.workers).div_ceil(from.max(to).vector()))
    }

    /// Copying `elements` out of a larger variable, or into one, at a place known only at run time.
    pub fn slice(&self, elements: u64, of: Precision) -> u64 {
        let (start_up, vector) = match of {
            Precision::Float => (63, 2),
            Precision::Half => (63, 4),
            Precision::Quarter => (148, 4),
        };
        25 + self.workers * (start_up + 2 * (elements.div_ceil(self.workers) / vector))
    }

    pub fn add_in_place(&self, elements: u64, of: Precision) -> u64 {
        11 + self.workers * (58 + 3 * elements.div_ceil(self.workers).div_ceil(of.vector()))
    }

    fn stage_count(&self, depth: u64) -> u32 {
        match depth {
            _ if !self.multi_stage => 1,
            ..16 => 1,
            16..125 => 2,
            _ => 3,
        }
    }

    /// How many partials each stage of a reduction adds up; empty for a depth of 1.
    pub fn fan_ins(&self, mut depth: u64) -> SmallVec<[u64; 3]> {
        let mut fan_ins = SmallVec::new();
        for next in intermediate_depths(depth, self.stage_count(depth)).0 {
            fan_ins.push(depth.div_ceil(next));
            depth = depth.div_ceil(depth.div_ceil(next));
        }
        fan_ins.extend((depth > 1).then_some(depth));
        fan_ins
    }

    /// Cycles per vector of outputs: for each partial but the first, and besides.
    fn contiguous_loop(&self, from: Precision) -> (u64, u64) {
        (if self.fast_reduce { 1 } else { 2 }, 9 - 2 * from.is_float())
    }

    /// Adding `fan_in` rows of `outputs` partials.
    pub fn stage(&self, outputs: u64, fan_in: u64, from: Precision, to: Precision) -> u64 {
        let vector = 2 * from.vector();
        let (vectors, rest) = (outputs / vector, outputs % vector);
        if rest == 0 && (self.fast_reduce || (fan_in - 1) * outputs * from.size() <= self.contiguous_bytes) {
            let (per_row, besides) = self.contiguous_loop(from);
            let per_vector = per_row * (fan_in - 1) + besides + to.is_float();
            return 33 + self.workers * (20 + per_vector * vectors.div_ceil(self.workers));
        }
        let pieces = vectors + u64::from(rest.count_ones());
        let (turns, tail) = match (pieces % self.workers, rest) {
            (0, _) | (_, 0) => (pieces.div_ceil(self.workers), 0),
            _ => (pieces / self.workers, 2 * fan_in + 11 + 2 * from.is_float()),
        };
        self.workers * (32 + tail + (3 * fan_in + 8 - 2 * from.is_float() + to.is_float()) * turns)
    }

    /// What a [stage](Self::stage) that reads at least `partials` never goes below, for any fan-in in a range.
    fn stage_floor(&self, partials: f64, [least, most]: [u64; 2], from: Precision) -> f64 {
        let (per_row, besides) = self.contiguous_loop(from);
        let per_vector = |fan_in| per_row * (fan_in - 1) + besides;
        let by_size = partials * per_vector(most) as f64 / (most * 2 * from.vector()) as f64;
        let start_up = (33 + 20 * self.workers).min(32 * self.workers);
        start_up as f64 + by_size.max((self.workers * per_vector(least)) as f64)
    }

    /// A floor on the cycles of reducing at least `partials` per tile at any depth in a range above 1, and on the
    /// partials that the later stages receive.
    pub fn reduction_floor(&self, mut partials: f64, [least, most]: [u64; 2], from: Precision) -> (f64, f64) {
        if least < most {
            let later_stages = f64::from(self.stage_count(least) - 1) * self.stage_floor(0.0, [2, 2], from);
            return (self.stage_floor(partials, [2, most], from) + later_stages, 0.0);
        }
        let (mut cycles, mut received) = (0.0, -partials);
        for fan_in in self.fan_ins(least) {
            cycles += self.stage_floor(partials, [fan_in; 2], from);
            received += partials;
            partials /= fan_in as f64;
        }
        (cycles, received)
    }
}

/// The depths between the stages that share the adding most evenly, and the sum of their fan-ins.
fn intermediate_depths(depth: u64, stages: u32) -> (SmallVec<[u64; 2]>, f64) {
    if stages == 1 {
        return (SmallVec::new(), depth as f64);
    }
    let root = (depth as f64).powf(f64::from(stages - 1) / f64::from(stages)) as u64;
    let [lower, upper] = [root, root + 1].map(|next| {
        let (mut depths, cost) = intermediate_depths(next, stages - 1);
        depths.insert(0, next);
        (depths, depth as f64 / next as f64 + cost)
    });
    if lower.1 < upper.1 { lower } else { upper }
}
