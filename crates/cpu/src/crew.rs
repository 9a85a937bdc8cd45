//! The instructions and threads that one call may use.

use std::ops::Range;
use std::sync::OnceLock;

use tilewright_core::{Error, Result, ensure};
use tilewright_vector::Supported;

use crate::{Machine, Options, threads};

/// Less work than this, in cycles, is not worth another thread.
const CYCLES_PER_WORKER: f64 = 16_000.0;
/// Enough that a worker which starts late leaves most of its share to the others.
const TASKS_PER_WORKER: usize = 8;

/// A call's options, checked against the machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crew {
    pub isa: Supported,
    pub threads: usize,
    pub flush_denormals: bool,
}

impl Crew {
    #[inline]
    pub fn new(machine: &Machine, options: &Options) -> Result<Self> {
        let isa = options.isa.unwrap_or(machine.isa);
        let isa = isa
            .supported()
            .ok_or_else(|| Error::Invalid(format!("isa is {}, which this processor lacks", isa.name())))?;
        let threads = options.threads.unwrap_or(machine.threads);
        ensure!(threads > 0, "threads is 0; it must be at least 1");
        Ok(Self { isa, threads: threads.min(threads::MAX_THREADS), flush_denormals: options.flush_denormals })
    }

    /// The same, with no more threads than work of this many cycles can keep busy.
    #[inline]
    pub fn for_cycles(self, cycles: f64) -> Self {
        Self { threads: ((cycles / CYCLES_PER_WORKER) as usize).clamp(1, self.threads), ..self }
    }

    /// The same, with no more threads than the memory limit has room for.
    pub fn within(self, options: &Options, bytes_each: usize) -> Result<Self> {
        let (limit, least) = (options.memory_limit.unwrap_or(u64::MAX), bytes_each as u64);
        match limit.checked_div(least).unwrap_or(u64::MAX).min(self.threads as u64) {
            0 => Err(Error::MemoryLimit { limit, least }),
            threads => Ok(Self { threads: threads as usize, ..self }),
        }
    }

    /// Calls `work` on ranges that make up `0..units`.
    #[inline]
    pub fn share(self, units: usize, work: impl Fn(Range<usize>) + Sync) {
        threads::with_denormals_flushed(self.flush_denormals, || {
            if self.threads == 1 {
                return work(0..units);
            }
            let tasks = units.min(self.threads * TASKS_PER_WORKER);
            let start = |task: usize| threads::share_start(units, tasks, task);
            threads::for_each_task(self.threads, tasks, &|_, task| work(start(task)..start(task + 1)));
        })
    }

    /// As [`share`](Self::share), lending each call this many floats.
    #[inline]
    pub fn share_with_scratch(
        self,
        units: usize,
        floats: usize,
        work: impl Fn(Range<usize>, &mut [f32]) + Sync,
    ) -> Result<()> {
        let failure = OnceLock::new();
        self.share(units, |range| {
            if let Err(error) = threads::with_scratch(floats, |scratch| work(range, scratch)) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
