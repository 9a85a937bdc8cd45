//! Whole programs that fit their tiles.
//!
//! A plan's limit covers only temporary data, as the estimate counts it. Its program also holds the operands and the
//! results, so it can overflow a tile. A plan for a lower limit meets the job's limit too, and may fit.

use std::fmt;

use serde::Serialize;
use tilewright_core::{Pass as Gradient, Result};

use crate::program::{Profile, Program};
use crate::{Job, Pass, Plan, Simulation, lower};

/// Each new attempt has this share of the last one's limit.
const TIGHTENING: f64 = 0.8;

/// The attempts after the first; the last has about a fifteenth of the limit.
const RETRIES: usize = 12;

/// What `build` makes of the job, or else of the job under the highest lower limit whose program fits. Also returns that
/// limit. If none fits, the error is the first program's overflow.
pub(crate) fn fitted<T>(job: &Job, build: impl Fn(&Job) -> Result<(T, Program)>) -> Result<(T, Program, Option<u64>)> {
    let (built, program) = build(job)?;
    let Err(overflow) = program.check_memory() else { return Ok((built, program, None)) };
    // A limit above the tile's size asks for that plan whether it fits or not.
    if let Some(mut limit) = job.memory_limit().filter(|&limit| limit <= job.machine.bytes_per_tile) {
        let mut job = job.clone();
        for _ in 0..RETRIES {
            limit = (limit as f64 * TIGHTENING) as u64;
            job.options.memory_limit = Some(limit);
            let Ok((built, program)) = build(&job) else { break };
            if program.check_memory().is_ok() {
                return Ok((built, program, Some(limit)));
            }
        }
    }
    Err(overflow)
}

/// The profile of a job's program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JobProfile {
    /// The steps and the memory.
    #[serde(flatten)]
    pub profile: Profile,
    /// The memory limit that was planned for, if the job's own gave a program that overflows a tile.
    pub lowered_memory_limit: Option<u64>,
}

impl From<Profile> for JobProfile {
    fn from(profile: Profile) -> Self {
        Self { profile, lowered_memory_limit: None }
    }
}

/// Lowers a job and profiles the program: a [whole training step](lower::training_step) with `training`, a
/// [general product](lower::gemm) for the pass `none_matmul`, and otherwise the layer alone.
pub fn profile(job: &Job, training: bool) -> Result<JobProfile> {
    // The scale factors change no cycle.
    let lowered = |job: &Job| match job.options.pass {
        _ if training => lower::training_step(job, 1.0),
        Pass::NoneMatmul if job.layer.multiply_adds() > 0.0 => lower::gemm(&Plan::new(job)?, 1.0, 1.0),
        _ => Simulation::planned(job, Gradient::Forward)?.program(),
    };
    job.validate()?;
    let ((), program, lowered_memory_limit) = fitted(job, |job| Ok(((), lowered(job)?)))?;
    Ok(JobProfile { profile: program.profile()?, lowered_memory_limit })
}

impl fmt::Display for JobProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.profile.fmt(f)?;
        self.lowered_memory_limit.map_or(Ok(()), |limit| {
            writeln!(f, "planned for {limit} temporary bytes, as the plan for the job's limit overflows a tile")
        })
    }
}
