//! Running tasks on several cores, and what each thread needs to do so: scratch and a floating-point mode.

mod float_mode;
#[cfg(unix)]
mod openmp;
mod placement;
mod pool;
mod scratch;

use std::sync::OnceLock;

pub use float_mode::with_denormals_flushed;
#[cfg(unix)]
pub use openmp::share_openmp;
pub use pool::KeepAwake;
pub use scratch::{prefer_huge_pages, with_scratch};
use tilewright_core::{Error, Result};

use float_mode::FloatMode;

/// The most threads that work on one job.
pub const MAX_THREADS: usize = 1024;

/// Something that runs tasks on threads, such as a thread pool that the application already has.
pub trait Executor: Sync {
    /// Does what [`for_each_task`] promises, except for carrying over the floating-point mode.
    fn run(&self, workers: usize, tasks: usize, work: &(dyn Fn(usize, usize) + Sync));
}

static EXECUTOR: OnceLock<&'static dyn Executor> = OnceLock::new();

/// Sends all later work to `executor` in place of the built-in pool. Returns false if one was set already.
///
/// # Safety
/// The executor keeps [`for_each_task`]'s promises: kernels write through pointers on the strength of them.
pub unsafe fn set_executor(executor: &'static dyn Executor) -> bool {
    EXECUTOR.set(executor).is_ok()
}

/// There is no OpenMP runtime to share on this system.
#[cfg(not(unix))]
pub fn share_openmp(_library: &std::path::Path) -> bool {
    false
}

/// How many threads a job uses by default: `TILEWRIGHT_THREADS`, or what affinity and the container's quota allow.
pub fn count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| requested().ok().flatten().unwrap_or_else(cores))
}

pub(crate) fn requested() -> Result<Option<usize>> {
    let Some(text) = crate::machine::variable("TILEWRIGHT_THREADS") else { return Ok(None) };
    match text.parse() {
        Ok(threads @ 1..=MAX_THREADS) => Ok(Some(threads)),
        _ => Err(Error::Invalid(format!("TILEWRIGHT_THREADS is {text:?}; it must be from 1 to {MAX_THREADS}"))),
    }
}

fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
}

/// Where one of `parts` even, contiguous shares of `0..count` starts. The longer ones come first.
#[inline]
pub(crate) fn share_start(count: usize, parts: usize, part: usize) -> usize {
    part * (count / parts) + part.min(count % parts)
}

/// Calls `work(worker, task)` once for each task, on at most `workers` threads, and returns when all are done.
///
/// `worker` is below `workers`, and no two calls with the same `worker` overlap. The caller is worker 0. Each worker
/// starts on its own contiguous share of the tasks, then takes from the others, and computes in the caller's
/// floating-point mode. A panic in a task reaches the caller once every worker has stopped.
#[inline]
pub fn for_each_task(workers: usize, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    let workers = workers.min(tasks);
    if workers <= 1 {
        return (0..tasks).for_each(|task| work(0, task));
    }
    let mode = FloatMode::current();
    let executor = EXECUTOR.get().copied().unwrap_or(&pool::Pool);
    executor.run(workers, tasks, &move |worker, task| mode.scope(|| work(worker, task)));
}
