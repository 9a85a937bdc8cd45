//! The steps that run a network, and where each tensor lies.

mod coalesce;
mod layouts;
mod memory;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use tilewright_core::{DType, Dims, Layout, Result, Tensor};

use crate::network::{Network, Op};
use crate::{Argument, Graph, Id, Kernel, fuse, lower};

/// Runs a schedule that has no inputs and one output. Constants are folded by the kernels that run everything else.
pub type Runner<'a> = &'a dyn Fn(Schedule) -> Result<Tensor>;

/// Memory that tensors lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// The caller's input with this number.
    Input(usize),
    /// What [`Schedule::constant`] gives.
    Constant(Id),
    /// The part of the working memory with this number in [`Schedule::temporaries`].
    Temporary(usize),
    /// The result with this number. It is row-major, and no step reads it.
    Output(usize),
}

/// A tensor in a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The buffer.
    pub buffer: Buffer,
    /// How many elements of the buffer lie before the one at index zero.
    pub origin: usize,
    /// The shape and strides.
    pub layout: Layout,
    /// The format of the elements.
    pub dtype: DType,
}

/// One call of a kernel. It never reads the buffer that it writes.
#[derive(Clone, Debug)]
pub struct Step {
    /// What is computed.
    pub kernel: Kernel,
    /// From what.
    pub inputs: Vec<Place>,
    /// To where.
    pub output: Place,
    /// The graph's node that it comes from; none for the copy of an input or an output.
    pub node: Option<usize>,
}

/// A graph compiled for inputs of known layouts.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// In the order that they run.
    pub steps: Vec<Step>,
    /// The bytes of the working memory that each temporary has while it is needed; each starts on a cache line.
    pub temporaries: Vec<Range<usize>>,
    /// What each input was compiled for.
    pub arguments: Vec<Argument>,
    /// The format and shape of each result.
    pub outputs: Vec<(DType, Dims<usize>)>,
    network: Network,
}

impl Graph {
    /// Infers shapes, folds constants, fuses, and chooses layouts and memory. Weights are not read.
    ///
    /// Given the bytes of a processor's last cache, it also makes the rewrites that suit only such a machine.
    pub fn schedule(&self, arguments: &[Argument], runner: Runner, cache_bytes: Option<usize>) -> Result<Schedule> {
        let network = fuse::fuse(lower::lower(self, arguments, runner)?, runner, cache_bytes)?;
        Schedule::new(network, arguments, true)
    }
}

impl Schedule {
    /// Without `folds`, operations on constants are steps like any other.
    fn new(network: Network, arguments: &[Argument], folds: bool) -> Result<Self> {
        let (mut steps, wholes) = layouts::steps(&network, arguments, folds)?;
        coalesce::remove_copies(&mut steps, &wholes);
        let temporaries = memory::allocate(&steps, &wholes)?;
        let outputs = network.outputs.iter().map(|&id| (network[id].dtype, network.shape(id))).collect();
        Ok(Self { steps, temporaries, arguments: arguments.to_vec(), outputs, network })
    }

    /// Lets only tensors of one size share memory, if the working memory then stays within `limit` bytes.
    ///
    /// Threads take the same share of each tensor, so each then writes lines that its own core holds. Taking a line
    /// from another core can cost more than computing it.
    pub fn keep_threads_apart(&mut self, limit: usize) {
        if let Some(ranges) = memory::separate_sizes(&self.steps, &self.temporaries, limit) {
            self.temporaries = ranges;
        }
    }

    /// The working memory that a run needs for the tensors between its steps.
    pub fn working_bytes(&self) -> usize {
        self.temporaries.iter().map(|bytes| bytes.end).max().unwrap_or(0)
    }

    /// Reads or computes a constant.
    pub fn constant(&self, id: Id, runner: Runner) -> Result<Arc<Tensor>> {
        self.network.evaluate(id, runner)
    }

    /// The bytes that a constant takes.
    pub fn constant_bytes(&self, id: Id) -> usize {
        self.network.len(id) * self.network[id].dtype.size()
    }

    /// A number that is equal for constants that are computed alike, in any schedule of one graph.
    pub fn fingerprint(&self, id: Id) -> u64 {
        let mut hasher = DefaultHasher::new();
        for operation in &self.network.extract(&[id]).operations {
            (format!("{:?}", operation.op), &operation.inputs, &operation.shape, operation.dtype).hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl Network {
    /// The value of a result that is constant.
    pub fn evaluate(&self, id: Id, runner: Runner) -> Result<Arc<Tensor>> {
        match &self[id].op {
            Op::Constant(constant) => constant.tensor().cloned(),
            _ => runner(Schedule::new(self.extract(&[id]), &[], false)?).map(Arc::new),
        }
    }
}

impl Step {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.inputs.iter().chain([&self.output])
    }

    /// Whether it only moves elements.
    pub fn is_copy(&self) -> bool {
        matches!(self.kernel, Kernel::Cast(cast) if !cast.saturate) && self.inputs[0].dtype == self.output.dtype
    }
}
