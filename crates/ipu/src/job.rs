//! What to plan.

use tilewright_core::conv::{Axis, Rewrite};
use tilewright_core::{ConvParams, Error, Result, ensure};
use tilewright_planner::{Goal, Objective};

use crate::{Machine, Options, Pass, Precision};

/// The most multiply-adds, padding's included, that a layer may have. Cycle counts then fit in 64 bits.
const MAX_VOLUME: f64 = (1u64 << 48) as f64;

/// The longest that a spatial axis may be at any stage.
const MAX_AXIS: usize = 1 << 26;

/// One layer on one machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    /// The machine.
    pub machine: Machine,
    /// The type of the input and of the weights.
    pub input_type: Precision,
    /// The type of the output.
    pub output_type: Precision,
    /// The layer.
    pub layer: ConvParams,
    /// The options.
    pub options: Options,
}

impl Job {
    /// A job with default options, whose output is of the input's type, or half for quarter input.
    pub fn new(machine: Machine, input_type: Precision, layer: ConvParams) -> Self {
        Self { machine, input_type, output_type: input_type.max(Precision::Half), layer, options: Options::default() }
    }

    /// The most temporary bytes that a tile may use, or `None` if the job asks for the least possible.
    pub fn memory_limit(&self) -> Option<u64> {
        let proportion = self.options.available_memory_proportion.0;
        let bytes = (proportion > 0.0).then_some((proportion * self.machine.bytes_per_tile as f64) as u64);
        self.options.memory_limit.or(bytes)
    }

    pub(crate) fn goal(&self) -> Goal {
        match self.memory_limit() {
            Some(memory_limit) => Goal { objective: Objective::Time, memory_limit, keep: 1 },
            None => Goal { objective: Objective::Memory, memory_limit: u64::MAX, keep: 1 },
        }
    }

    /// The type that vertices are asked to accumulate in.
    pub(crate) fn partials_type(&self) -> Precision {
        match self.input_type {
            Precision::Quarter => Precision::Half,
            _ => self.options.partials_type.max(self.output_type),
        }
    }

    /// Checks everything that does not need a search.
    pub fn validate(&self) -> Result<()> {
        self.machine.validate()?;
        self.options.validate()?;
        self.layer.validate()?;
        let (input, output) = (self.input_type, self.output_type);
        if output == Precision::Quarter || (input, output) == (Precision::Quarter, Precision::Float) {
            let valid = if input == Precision::Quarter { "half" } else { "half or float" };
            return Err(Error::UnsupportedType(format!(
                "{input} input gives {valid} output on a tile machine, not {output}"
            )));
        }
        let lengths = |axis: &Axis| axis.staged_input_size().max(axis.output_size()).max(axis.kernel_size);
        let longest = self.layer.axes.iter().map(lengths).max().unwrap_or(0);
        ensure!(longest <= MAX_AXIS, "the layer has an axis of {longest} elements; a tile machine takes up to 2^26");
        ensure!(is_countable(&self.layer), "the layer has over 2^48 multiply-adds, more than a tile machine takes");
        self.options.plan_constraints.check_axes(self.layer.axes.len().max(2))
    }

    /// The job for one pass of a training step on this job's layer: a layer of its own, with the `pass` option to match.
    ///
    /// The job must be [valid](Self::validate).
    pub fn for_pass(&self, pass: tilewright_core::Pass) -> Self {
        let passes = if self.options.pass.is_matmul() { Pass::FC_TRAINING } else { Pass::CONV_TRAINING };
        let mut job = self.clone();
        job.options.pass = passes[pass as usize];
        let extension = self.options.plan_constraints.extension().cloned().unwrap_or_default();
        let own = [None, extension.backward, extension.weight_update].into_iter().nth(pass as usize).flatten();
        job.options.plan_constraints = own.map_or(job.options.plan_constraints, |own| *own);
        job.layer = derivation(pass).map_or(job.layer, |rewrite| rewrite.apply(&self.layer.canonical()));
        // An empty output makes an empty kernel, for which a truncated one stands in.
        for axis in job.layer.axes.iter_mut().filter(|axis| axis.kernel_size == 0) {
            (axis.kernel_size, axis.kernel.truncate_upper) = (1, 1);
        }
        job
    }
}

/// The transform that turns a pass into a layer of its own.
pub(crate) fn derivation(pass: tilewright_core::Pass) -> Option<Rewrite> {
    [None, Some(Rewrite::Backward), Some(Rewrite::WeightUpdate)][pass as usize]
}

/// Whether a layer is small enough for every count of its cycles and bytes to fit in 64 bits.
pub(crate) fn is_countable(layer: &ConvParams) -> bool {
    let counts = [layer.batch, layer.groups, layer.in_channels_per_group, layer.out_channels_per_group];
    let axis = |axis: &Axis| (axis.output_size().saturating_mul(axis.kernel_size)).max(axis.input_size);
    counts.into_iter().chain(layer.axes.iter().map(axis)).map(|n| n.max(1) as f64).product::<f64>() <= MAX_VOLUME
}
