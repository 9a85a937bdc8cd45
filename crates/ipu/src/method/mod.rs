//! The cycles of the five convolution vertices.
//!
//! Each method has an exact count and, beside it, a [`Floor`] that the search prunes with. A constant in a count is a
//! number of instructions: a worker's cost one turn of all the workers, and the supervisor's one cycle.

mod amp;
mod mac;
mod slic;

use num_integer::Integer;
use smallvec::SmallVec;
use tilewright_core::ConvParams;
use tilewright_core::conv::{Axis, OutputStage};

use crate::estimate::quirks::Accounting;
use crate::{Candidate, Job, Method, Precision};

/// A candidate on a machine: all that a vertex's cycles depend on but the amount of work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Engine {
    pub candidate: Candidate,
    pub accounting: Accounting,
    /// The layer's input type, or half where half stands in for quarter.
    input: Precision,
    output: Precision,
    workers: u64,
    /// Bytes per cycle into the matrix engine with 128-bit loads.
    wide_load_rate: u64,
    wide_loads: bool,
}

/// One tile's share of a layer, in blocks of the candidate's sizes.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    pub groups: u64,
    pub inputs: u64,
    pub outputs: u64,
    pub batch: u64,
    /// At least two.
    pub axes: SmallVec<[WorkAxis; 3]>,
    /// Whether the layer lets a vertex treat its outputs as one run that it writes whole.
    pub writes_one_run: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkAxis {
    pub outputs: u64,
    pub taps: u64,
    pub input_dilation: u64,
    pub stride: u64,
}

/// Costs per unit of work that a vertex never goes below, from a least amount of work upwards.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Floor {
    pub fixed: u64,
    /// Per block of groups and of output channels.
    pub per_output_block: u64,
    /// Per block of groups, of input channels and of output channels.
    pub per_block: u64,
    /// Per sweep, which is one block and one [fold](Engine::fold) of taps over all the positions.
    pub per_sweep: u64,
    /// What a worker spends on starting a run of positions.
    pub per_run: f64,
    /// What a worker spends on a position in a sweep.
    pub per_position: f64,
    /// Per output block and position, for clearing the partials.
    pub clearing: f64,
    /// Whether workers can split a position between them.
    pub splits_positions: bool,
}

impl Engine {
    pub fn new(job: &Job, candidate: Candidate, accounting: Accounting) -> Self {
        let machine = &job.machine;
        Self {
            candidate,
            accounting,
            input: if machine.has_fp8() { job.input_type } else { job.input_type.max(Precision::Half) },
            output: job.output_type,
            workers: machine.workers_per_tile,
            wide_load_rate: machine.conv_unit_weight_load_bytes_per_cycle,
            wide_loads: job.options.use_128bit_conv_unit_load,
        }
    }

    pub fn cycles(&self, work: &Work) -> u64 {
        match self.candidate.method {
            Method::Amp { conv_units, .. } => amp::Amp::new(self, conv_units).cycles(work),
            Method::Slic { chains, .. } => slic::cycles(self, chains, work),
            Method::Hmac { .. } => mac::horizontal(self, work),
            Method::Vmac => mac::vertical(self, work),
            Method::OuterProduct => mac::outer_product(self, work),
        }
    }

    /// The same when each tap streams only some outputs: `reaches` has their number for each axis and tap.
    pub fn cycles_within_reach(&self, work: &Work, reaches: &[Vec<u64>]) -> u64 {
        match self.candidate.method {
            Method::Amp { conv_units, .. } => amp::Amp::new(self, conv_units).cycles_within_reach(work, reaches),
            _ => self.cycles(work),
        }
    }

    /// A floor for any work that is at least `least` in every respect.
    pub fn floor(&self, least: &Work) -> Floor {
        match self.candidate.method {
            Method::Amp { conv_units, .. } => amp::Amp::new(self, conv_units).floor(least),
            Method::Slic { chains, .. } => slic::floor(self, chains, least),
            Method::Hmac { .. } => mac::horizontal_floor(self, least),
            Method::Vmac => mac::vertical_floor(self, least),
            Method::OuterProduct => mac::outer_product_floor(self),
        }
    }

    /// The axis, of `rank`, along which the vertex takes several taps at once, and how many it takes at most.
    pub fn fold(&self, rank: usize) -> (usize, u64) {
        match self.candidate.method {
            Method::Amp { .. } => (0, amp::kernel_rows(&self.candidate)),
            Method::Slic { window_width, .. } => (rank - 1, window_width),
            Method::Vmac => (rank - 1, u64::MAX),
            Method::Hmac { .. } | Method::OuterProduct => (0, 1),
        }
    }

    /// A sweep visits one output in this many along an axis; the others meet only the zeros of input dilation.
    pub fn thinning(&self, axis: &WorkAxis) -> u64 {
        match self.candidate.method {
            _ if axis.input_dilation == 1 => 1,
            Method::Amp { .. } => axis.input_dilation / axis.input_dilation.gcd(&axis.stride),
            Method::Hmac { .. } => axis.input_dilation,
            _ => 1,
        }
    }

    /// The rows of positions in a sweep, and their width.
    fn rows(&self, work: &Work) -> (u64, u64) {
        let visited = |axis: &WorkAxis| axis.outputs.div_ceil(self.thinning(axis));
        (work.batch * work.outer().iter().map(visited).product::<u64>(), visited(work.last()))
    }

    /// The most and the least that a worker spends when the positions are dealt out evenly and cut at row ends.
    fn worker_totals(&self, work: &Work, run: impl Fn(u64) -> u64) -> (u64, u64) {
        let (rows, width) = self.rows(work);
        let run = |len| if len == 0 { 0 } else { run(len) };
        let (mut most, mut least, mut start) = (0, u64::MAX, 0);
        for worker in 1..=self.workers {
            let end = worker * rows * width / self.workers;
            let head = (u64::next_multiple_of(start, width) - start).min(end - start);
            let (whole, tail) = (end - start - head).div_rem(&width);
            let total = run(head) + whole * run(width) + run(tail);
            (most, least, start) = (most.max(total), least.min(total), end);
        }
        (most, least)
    }

    /// Cycles to clear `positions` positions of every output block.
    fn clearing(&self, work: &Work, positions: u64) -> u64 {
        let per_worker = (positions * self.candidate.partial_chans_per_group).div_ceil(self.workers);
        self.workers * work.groups * work.outputs * (5 + per_worker.div_ceil(self.cleared_per_store()))
    }

    /// The same per position.
    fn clearing_floor(&self) -> f64 {
        self.candidate.partial_chans_per_group as f64 / self.cleared_per_store() as f64
    }

    fn cleared_per_store(&self) -> u64 {
        self.accounting.cleared_per_store(self.candidate.partial_type)
    }

    fn float_partials(&self) -> u64 {
        self.candidate.partial_type.is_float()
    }
}

impl Work {
    /// Whether every output of an axis has products, from inputs that follow one another.
    pub fn is_dense(axis: &Axis) -> bool {
        let OutputStage { stride, pad_lower, pad_upper, .. } = axis.output;
        axis.input.dilation == stride && pad_lower + pad_upper == 0
    }

    /// The estimate's [`writes_one_run`](Self::writes_one_run), which asks about the whole layer and not a tile's share.
    pub fn layer_writes_one_run(layer: &ConvParams) -> bool {
        layer.batch == 1 && layer.in_channels_per_group > 0 && layer.axes.iter().all(Self::is_dense)
    }

    /// Whether the vertex for one tap and one run applies.
    fn is_pointwise(&self) -> bool {
        self.writes_one_run && self.taps() == 1 && self.outer().iter().all(|axis| axis.outputs == 1)
    }

    pub fn taps(&self) -> u64 {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    /// Outputs over all the spatial axes.
    pub fn field(&self) -> u64 {
        self.axes.iter().map(|axis| axis.outputs).product()
    }

    fn outer(&self) -> &[WorkAxis] {
        &self.axes[..self.axes.len() - 1]
    }

    pub fn last(&self) -> &WorkAxis {
        &self.axes[self.axes.len() - 1]
    }

    /// Moves an axis's taps into the input channels.
    pub fn expand(&mut self, axis: usize) {
        let WorkAxis { outputs, taps, .. } = self.axes[axis];
        self.inputs *= taps;
        self.axes[axis] = WorkAxis { outputs, taps: 1, input_dilation: 1, stride: 1 };
    }
}
