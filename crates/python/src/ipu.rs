//! What only tile machines have: candidates, profiles, memory curves and layers side by side.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{Cast, Job, Layout, Reduction, ipu};

use crate::arguments::{self, Optional};
use crate::error::Result;
use crate::plan::{Plan, job as read_job};
use crate::{dtype, reduce};

/// The vertices that could compute a job's layer as it stands, most promising first.
#[pyfunction]
#[pyo3(signature = (job, joint=false, tile_expand_dims=false))]
pub fn candidates<'py>(job: &Bound<'py, PyAny>, joint: bool, tile_expand_dims: bool) -> Result<Bound<'py, PyAny>> {
    arguments::plain(job.py(), &ipu::candidates(&read_job(job)?.on_tiles()?, joint, tile_expand_dims)?)
}

/// The cycles and the memory of a job's tile program, or of its layer's whole training step. It needs no data.
#[pyfunction]
#[pyo3(signature = (job, training=false))]
pub fn profile(py: Python, job: &Bound<PyAny>, training: bool) -> Result<Profile> {
    let job = read_job(job)?;
    Ok(Profile(py.detach(|| job.profile(training))?))
}

/// The profile of reducing an array of this shape and type, as `reduce` would on a tile machine.
#[pyfunction]
#[pyo3(signature = (shape, input_type, op, axes=None, *, dtype=None, target, **options))]
pub fn profile_reduce(
    shape: &Bound<PyAny>,
    input_type: &Bound<PyAny>,
    op: &str,
    axes: Optional,
    dtype: Optional,
    target: &Bound<PyAny>,
    options: Option<&Bound<PyDict>>,
) -> Result<Profile> {
    let (shape, from) = (arguments::counts("shape", shape)?, dtype::argument("input_type", input_type)?);
    let to = dtype::optional(dtype)?.unwrap_or(Reduction::default_dtype(from));
    let (machine, reduction) = (machine(target, options)?, reduce::reduction(op, axes)?);
    Ok(Profile(ipu::lower::reduce(&machine, &shape, from.into(), to.into(), &reduction)?.profile()?.into()))
}

/// The profile of casting an array of this shape and type, as `cast` would on a tile machine.
#[pyfunction]
#[pyo3(signature = (shape, input_type, dtype, *, target, **options))]
pub fn profile_cast(
    shape: &Bound<PyAny>,
    input_type: &Bound<PyAny>,
    dtype: &Bound<PyAny>,
    target: &Bound<PyAny>,
    options: Option<&Bound<PyDict>>,
) -> Result<Profile> {
    let len = Layout::contiguous(&arguments::counts("shape", shape)?)?.len();
    let (from, to) = (dtype::argument("input_type", input_type)?, dtype::argument("dtype", dtype)?);
    Ok(Profile(
        ipu::lower::cast(&machine(target, options)?, len, from.into(), to.into(), &Cast::default())?.profile()?.into(),
    ))
}

fn machine(target: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> Result<ipu::Machine> {
    Ok(arguments::target(Some(target), options)?.on_tiles()?.machine.clone())
}

/// A job's best plan at every memory limit, from the smallest to the fastest.
#[pyfunction]
pub fn memory_curve(py: Python, job: &Bound<PyAny>) -> Result<Vec<Plan>> {
    let job = read_job(job)?;
    Ok(py.detach(|| job.memory_curve())?.into_iter().map(|point| Plan(point.plan.into())).collect())
}

/// Plans jobs to run side by side, each on tiles of its own.
#[pyfunction]
pub fn plan_together(py: Python, jobs: Vec<Bound<PyAny>>) -> Result<MultiPlan> {
    let jobs = jobs.iter().map(read_job).collect::<Result<Vec<_>>>()?;
    Ok(MultiPlan(py.detach(|| Job::plan_together(&jobs))?))
}

/// Plans for several layers on one tile machine.
#[pyclass(module = "tilewright", frozen)]
pub struct MultiPlan(ipu::MultiPlan);

#[pymethods]
impl MultiPlan {
    /// One for each job.
    #[getter]
    fn plans(&self) -> Vec<Plan> {
        self.0.plans.iter().map(|plan| Plan(plan.clone().into())).collect()
    }

    /// Where each starts; `None` if they run one after another.
    #[getter]
    fn first_tiles(&self) -> Option<Vec<u64>> {
        self.0.first_tiles.clone()
    }

    /// The estimate for them all.
    #[getter]
    fn cycles(&self) -> u64 {
        self.0.cycles
    }

    /// The estimate if each had the machine to itself, one after another.
    #[getter]
    fn sequential_cycles(&self) -> u64 {
        self.0.sequential_cycles
    }

    /// The profile of one program for them all.
    fn profile(&self, py: Python) -> Result<Profile> {
        Ok(Profile(py.detach(|| self.0.program()?.profile())?.into()))
    }

    fn __repr__(&self) -> String {
        format!("<MultiPlan: {} layers, {} cycles>", self.0.plans.len(), self.0.cycles)
    }
}

/// What a tile program does, step by step. Printing it gives a table.
#[pyclass(module = "tilewright", frozen)]
pub struct Profile(ipu::JobProfile);

#[pymethods]
impl Profile {
    /// The sum of the steps' cycles.
    #[getter]
    fn cycles(&self) -> u64 {
        self.0.profile.cycles
    }

    /// The steps in order; one in a loop is listed once.
    #[getter]
    fn steps(&self) -> Vec<Step> {
        let step = |ipu::program::StepProfile { name, kind, cycles, times, tiles, live_bytes, vertices }| Step {
            name,
            kind: kind.name(),
            cycles,
            times,
            tiles,
            live_bytes,
            vertices,
        };
        self.0.profile.steps.iter().cloned().map(step).collect()
    }

    /// The most live bytes on any tile, operands and results included.
    #[getter]
    fn peak_bytes(&self) -> u64 {
        self.0.profile.peak_bytes
    }

    /// The most live bytes on each tile.
    #[getter]
    fn tile_bytes(&self) -> Vec<u64> {
        self.0.profile.tile_bytes.clone()
    }

    /// The memory limit that was planned for, if the job's own gave a program that overflows a tile.
    #[getter]
    fn lowered_memory_limit(&self) -> Option<u64> {
        self.0.lowered_memory_limit
    }

    /// The profile as plain data.
    fn to_dict<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        arguments::plain(py, &self.0)
    }

    fn __str__(&self) -> String {
        self.0.to_string().trim_end().into()
    }

    fn __repr__(&self) -> String {
        format!("<Profile: {} steps, {} cycles>", self.0.profile.steps.len(), self.cycles())
    }
}

/// One step of a profile.
#[pyclass(module = "tilewright", frozen, get_all)]
pub struct Step {
    /// What the step is for.
    name: String,
    /// "sync", "exchange" or "compute".
    kind: &'static str,
    /// The slowest tile's cycles, over all the times that the step runs.
    cycles: u64,
    /// How many times it runs.
    times: u64,
    /// The tiles that take part.
    tiles: u64,
    /// The live bytes on the fullest tile.
    live_bytes: u64,
    /// The kinds of vertex in a compute set.
    vertices: Vec<String>,
}

#[pymethods]
impl Step {
    fn __repr__(&self) -> String {
        format!("<Step: {} ({}), {} cycles>", self.name, self.kind, self.cycles)
    }
}
