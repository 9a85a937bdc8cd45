//! What the whole process shares: the plan cache, tuned plans and the targets' descriptions.

use std::ffi::CString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::cache;
use tilewright::tuning::{self, Installed, Tuning};
use tilewright_files::{FileError, write_atomically};

use crate::arguments::{self, Optional};
use crate::error::{Result, value_error};
use crate::plan::{self, Plan};

/// The bytes that the plan cache holds, and its limit.
#[pyfunction]
pub fn cache_info(py: Python<'_>) -> Result<Bound<'_, PyAny>> {
    arguments::plain(py, &serde_json::json!({"bytes": cache::bytes(), "limit": cache::limit()}))
}

/// Empties the plan cache and gives it a new limit in bytes; 0 turns it off.
#[pyfunction]
pub fn set_cache_limit(limit: &Bound<PyAny>) -> Result<()> {
    cache::set_limit(arguments::count("limit", limit)?);
    Ok(())
}

/// Forgets every plan.
#[pyfunction]
pub fn clear_cache() {
    cache::clear();
}

/// Runs all later work on the OpenMP threads of a loaded shared library, and returns whether it has any.
#[pyfunction]
pub fn share_openmp(library: PathBuf) -> bool {
    tilewright::share_openmp(&library)
}

/// A target's description.
#[pyfunction]
#[pyo3(signature = (target=None, **options), text_signature = "(target='host', **options)")]
pub fn describe_target<'py>(
    py: Python<'py>,
    target: Optional,
    options: Option<&Bound<PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    arguments::plain(py, &arguments::target(target, options)?.describe())
}

/// Makes later calls prefer a tuning file's plans, and returns how many it can use. Another machine's file, or an
/// entry that cannot be read, is ignored with a warning.
#[pyfunction]
pub fn load_tuning(py: Python, path: PathBuf) -> Result<usize> {
    match read(&path)?.install() {
        Installed::Plans(count) => Ok(count),
        ignored => {
            let message = CString::new(format!("{}: {ignored}", path.display())).unwrap_or_default();
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), &message, 1)?;
            Ok(if let Installed::Partly { plans, .. } = ignored { plans } else { 0 })
        }
    }
}

/// Goes back to the planner's own choices.
#[pyfunction]
pub fn clear_tuning() {
    tuning::uninstall();
}

/// Times the best few plans of each job for `seconds` each, and makes later calls prefer the winners, which it returns.
/// They are also added to the tuning file at `path`, if given.
#[pyfunction]
#[pyo3(signature = (jobs, path=None, *, candidates=8, seconds=0.03))]
pub fn tune(
    py: Python,
    jobs: Vec<Bound<PyAny>>,
    path: Option<PathBuf>,
    candidates: isize,
    seconds: f64,
) -> Result<Vec<Plan>> {
    let (jobs, budget) = (jobs.iter().map(plan::job).collect::<Result<Vec<_>>>()?, duration(seconds)?);
    let mut tuning = path.as_deref().filter(|path| path.exists()).map(read).transpose()?.unwrap_or_default();
    let mut winners = Vec::new();
    for job in &jobs {
        let (mut timed, winner) = py.detach(|| tuning.tune(job, candidates.max(0) as usize, budget))?;
        winners.push(Plan(timed.swap_remove(winner).plan));
        py.check_signals()?;
    }
    if let Some(path) = path {
        write_atomically(&path, |file| file.write_all(tuning.to_text().as_bytes()))?;
    }
    let _ = tuning.install();
    Ok(winners)
}

/// The planner's best few plans for a job, its own choice first, each with the seconds that a call takes.
#[pyfunction]
#[pyo3(signature = (job, *, candidates=8, seconds=0.03))]
pub fn time_plans(py: Python, job: &Bound<PyAny>, candidates: isize, seconds: f64) -> Result<Vec<(Plan, f64)>> {
    let (job, budget) = (plan::job(job)?, duration(seconds)?);
    let timed = py.detach(|| tuning::time_shortlist(&job, candidates.max(0) as usize, budget))?;
    Ok(timed.into_iter().map(|timed| (Plan(timed.plan), timed.seconds)).collect())
}

pub fn duration(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| value_error(format!("seconds is {seconds}; it must be 0 or more")))
}

fn read(path: &Path) -> Result<Tuning> {
    std::fs::metadata(path).map_err(|cause| FileError { path: path.into(), cause })?;
    Ok(Tuning::read(path)?)
}
