//! What memory buys: every plan that no other beats in both cycles and bytes.

use tilewright_core::{Pass as Gradient, Result};

use crate::plan::{totals, training_forms, unsatisfiable};
use crate::search::{Brief, Search};
use crate::{Job, Pass, PassPlan, Plan};

/// One point of a job's curve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CurvePoint {
    /// The least memory limit that gives this plan.
    pub temp_bytes: u64,
    /// The estimate; for a fully connected forward pass in training, that of all three passes.
    pub cycles: u64,
    /// The plan.
    pub plan: Plan,
}

/// The job's best plan at every memory limit, from the smallest plan to the fastest. Its own limit is ignored.
pub fn memory_curve(job: &Job) -> Result<Vec<CurvePoint>> {
    job.validate()?;
    let mut plans = if job.options.pass == Pass::FcTrainingFwd { training(job)? } else { frontier(job, false)? };
    if plans.is_empty() {
        return Err(unsatisfiable(job)?);
    }
    plans.sort_by_key(|passes| (totals(passes).1, totals(passes).0));
    let mut curve: Vec<CurvePoint> = Vec::new();
    for passes in plans {
        let (cycles, temp_bytes) = totals(&passes);
        if curve.last().is_none_or(|smaller| cycles < smaller.cycles) {
            let mut job = job.clone();
            job.options.memory_limit = Some(temp_bytes);
            curve.push(CurvePoint { temp_bytes, cycles, plan: Plan::from_passes(&job, passes) });
        }
    }
    Ok(curve)
}

fn frontier(job: &Job, joint: bool) -> Result<Vec<Vec<PassPlan>>> {
    Ok(Search::new(job, Brief { joint, ..Brief::default() })?.frontier())
}

/// The joint plans, and the best three separate ones at each limit where one of them changes.
fn training(job: &Job) -> Result<Vec<Vec<PassPlan>>> {
    let (may_join, may_separate) = training_forms(job);
    let mut plans = if may_join { frontier(job, true)? } else { Vec::new() };
    if may_separate {
        let passes: Vec<_> = Gradient::ALL
            .iter()
            .map(|&pass| Ok(frontier(&job.for_pass(pass), false)?.concat()))
            .collect::<Result<_>>()?;
        for limit in passes.iter().flatten().map(|plan| plan.estimate.temp_bytes()) {
            let best = |plans: &Vec<PassPlan>| plans.iter().rfind(|plan| plan.estimate.temp_bytes() <= limit).cloned();
            plans.extend(passes.iter().map(best).collect::<Option<_>>());
        }
    }
    Ok(plans)
}
