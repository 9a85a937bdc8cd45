//! Running tasks on several cores.

/// How many threads a job uses by default.
pub fn count() -> usize {
    1
}

/// Calls `work(worker, task)` once for each task, on at most `workers` threads, and returns when all are done.
///
/// `worker` is below `workers`, and no two calls with the same `worker` overlap.
pub fn for_each_task(_workers: usize, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    (0..tasks).for_each(|task| work(0, task));
}
