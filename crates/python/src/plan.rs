//! `tilewright.plan`.

use pyo3::prelude::*;
use tilewright::Job;

use crate::arguments;
use crate::error::{Result, value_error};

/// How a job is done. Printing it explains it.
#[pyclass(module = "tilewright", frozen)]
pub struct Plan(pub tilewright::Plan);

#[pymethods]
impl Plan {
    /// A short name for the method.
    #[getter]
    fn method(&self) -> String {
        self.0.explain().method
    }

    /// The estimate in seconds; `None` for a simulated target.
    #[getter]
    fn seconds(&self) -> Option<f64> {
        self.0.seconds()
    }

    /// The estimate in the target's clock cycles.
    #[getter]
    fn cycles(&self) -> u64 {
        self.0.cycles()
    }

    /// The cycles of all three passes, where the job asked for them to be planned together.
    #[getter]
    fn training_cycles(&self) -> Option<u64> {
        self.0.training_cycles()
    }

    /// The temporary memory that a run needs.
    #[getter]
    fn temp_bytes(&self) -> u64 {
        self.0.temp_bytes()
    }

    /// The value for the `plan_constraints` option that gives this plan again.
    #[getter]
    fn constraints<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        arguments::plain(py, &self.0.constraints())
    }

    /// The best plan within PopLibs' own rules, as constraints that it accepts. For tile machines only.
    fn poplibs_constraints<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let plan = self.0.on_tiles().ok_or_else(|| value_error("PopLibs has no plans for the host".into()))?.plan();
        arguments::plain(py, &py.detach(|| plan.poplibs_constraints())?.to_value())
    }

    /// The explanation and the constraints as plain data.
    fn to_dict<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        arguments::plain(py, &self.0.to_json())
    }

    fn __str__(&self) -> String {
        self.0.to_string().trim_end().into()
    }

    fn __repr__(&self) -> String {
        let explanation = self.0.explain();
        format!("<Plan: {}, {}>", explanation.method, explanation.unit.format(explanation.time))
    }
}

pub fn job(job: &Bound<PyAny>) -> Result<Job> {
    Ok(Job::from_json(arguments::json(job)?)?)
}

/// Plans a job, given as a dict with a "layer", without running it.
#[pyfunction]
pub fn plan(py: Python, job: &Bound<PyAny>) -> Result<Plan> {
    let job = self::job(job)?;
    Ok(Plan(py.detach(|| job.plan())?))
}
