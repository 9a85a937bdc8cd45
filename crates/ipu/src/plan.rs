//! A job's plan.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use tilewright_core::conv::Rewrite;
use tilewright_core::{Error, Pass as Gradient, Result};
use tilewright_planner::{Goal, Objective, Space};

use crate::constraints::Extension;
use crate::estimate::Origin;
use crate::search::{Brief, Rules, Search};
use crate::{Constraints, Job, Pass, PassPlan};

/// How a job is done, and what that is estimated to cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    job: Job,
    /// The job's own pass, or all three passes of a fully connected layer in training.
    passes: Vec<PassPlan>,
}

impl Plan {
    /// The plan with the fewest cycles within the job's memory limit, and then the fewest bytes.
    ///
    /// # Errors
    /// [`Error::MemoryLimit`], with the least memory that would do, if no plan fits, and [`Error::Unsatisfiable`] if
    /// none meets the constraints.
    pub fn new(job: &Job) -> Result<Self> {
        let plan = Self::search(job, Rules::Ours)?;
        if let Some(stem) = &job.options.plan_constraints_output_filename {
            plan.write_constraints(stem)?;
        }
        Ok(plan)
    }

    pub(crate) fn from_passes(job: &Job, passes: Vec<PassPlan>) -> Self {
        Self { job: job.clone(), passes }
    }

    fn search(job: &Job, rules: Rules) -> Result<Self> {
        job.validate()?;
        let goal = job.goal();
        if let Some(passes) = passes(job, goal, rules)? {
            return Ok(Self::from_passes(job, passes));
        }
        let smallest = passes(job, Goal { objective: Objective::MemoryAlone, memory_limit: u64::MAX, keep: 1 }, rules)?;
        Err(match smallest {
            Some(passes) => Error::MemoryLimit { limit: goal.memory_limit, least: totals(&passes).1 },
            None => unsatisfiable(job)?,
        })
    }

    /// The job that this plan does.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The plan of the job's own pass.
    pub fn pass(&self) -> &PassPlan {
        self.passes.iter().find(|plan| plan.pass == self.job.options.pass).unwrap_or(&self.passes[0])
    }

    /// The job's own pass, or the forward, backward and weight-update passes where they were planned together.
    pub fn passes(&self) -> &[PassPlan] {
        &self.passes
    }

    /// Whether one layout of the weights serves all three passes.
    pub fn is_joint(&self) -> bool {
        self.passes[0].origin == Origin::JointForward
    }

    /// The passes that [`cycles`](Self::cycles) and [`temp_bytes`](Self::temp_bytes) cover.
    pub(crate) fn counted(&self) -> &[PassPlan] {
        let is_whole = self.is_joint() && self.job.options.pass == Pass::FcTrainingFwd;
        if is_whole { &self.passes } else { std::slice::from_ref(self.pass()) }
    }

    /// The estimate. As in PopLibs, that of a joint forward pass covers all three passes.
    pub fn cycles(&self) -> u64 {
        totals(self.counted()).0
    }

    /// The most temporary memory on any tile.
    pub fn temp_bytes(&self) -> u64 {
        totals(self.counted()).1
    }

    /// The estimate for all three passes, if they were planned together.
    pub fn training_cycles(&self) -> Option<u64> {
        (self.passes.len() > 1).then(|| totals(&self.passes).0)
    }

    /// Constraints that give exactly this plan again.
    pub fn constraints(&self) -> Constraints {
        let own = |pass: usize| {
            self.passes.get(pass).filter(|_| !self.is_joint()).map(|plan| plan.constraints(Extension::default()).into())
        };
        let joint = Pass::FC_TRAINING.contains(&self.job.options.pass).then_some(self.is_joint());
        self.passes[0].constraints(Extension { joint, backward: own(1), weight_update: own(2), ..Extension::default() })
    }

    /// Constraints for PopLibs itself: the best plan that its rules allow, in the keys that it accepts.
    ///
    /// PopLibs applies one set of constraints to every pass that it plans, so those of a fully connected layer in
    /// training are for its forward pass, or its joint plan.
    pub fn poplibs_constraints(&self) -> Result<Constraints> {
        let plan = Self::search(&self.job, Rules::PopLibs)?;
        let (mut pins, transform) = (plan.passes[0].pins(), plan.passes[0].transform());
        // It refuses these; left open, they come out the same, as no other choice beats this plan.
        let rank = self.job.layer.axes.len();
        let pinned = &mut pins.chip.transform;
        for axes in [&mut pinned.expand_dims, &mut pinned.out_chan_flatten_dims, &mut pins.tile.transform.expand_dims] {
            axes.take_if(|axes| axes.iter().any(|axis| axis.0 >= rank));
        }
        let merges = !transform.expand_dims.is_empty() || !transform.out_chan_flatten_dims.is_empty();
        pinned.combine_conv_groups_factor.take_if(|_| merges && transform.combine_conv_groups_factor > 1);
        // Any list for the tile, even an empty one, would turn expansion there on.
        pins.tile.transform.expand_dims.take_if(|axes| axes.is_empty());
        Ok(pins)
    }

    /// The decisions and every term of the estimate.
    pub fn to_value(&self) -> Value {
        let output_type = self.job.output_type;
        let mut value = self.pass().to_value(output_type);
        (value["cycles"], value["temp_bytes"]) = (json!(self.cycles()), json!(self.temp_bytes()));
        value["constraints"] = self.constraints().to_value();
        if let Some(cycles) = self.training_cycles() {
            value["training_cycles"] = json!(cycles);
            for (name, plan) in ["bwd", "wu"].into_iter().zip(&self.passes[1..]) {
                match self.is_joint() {
                    true => value[format!("joint_{name}_estimate")] = plan.to_value(output_type)["estimate"].take(),
                    false => value[format!("separate_{name}")] = plan.to_value(output_type),
                }
            }
        }
        value
    }

    fn write_constraints(&self, stem: &Path) -> Result<()> {
        let mut path = stem.as_os_str().to_owned();
        path.push(match self.job.options.pass {
            Pass::TrainingBwd | Pass::FcTrainingBwd => "_BWD.json",
            Pass::TrainingWu | Pass::FcTrainingWu => "_WU.json",
            _ => "_FWD.json",
        });
        let text = format!("{:#}\n", self.constraints().to_value());
        let write = || -> std::io::Result<()> {
            let folder = Path::new(&path).parent().filter(|folder| !folder.as_os_str().is_empty());
            let mut file = tempfile::Builder::new()
                .make_in(folder.unwrap_or(Path::new(".")), |path| std::fs::File::create_new(path))?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|error| Error::Invalid(format!("cannot write plan constraints to {}: {error}", path.display())))
    }
}

/// The cycles of passes that run one after another, and the most bytes that any needs.
pub(crate) fn totals(passes: &[PassPlan]) -> (u64, u64) {
    let estimates = passes.iter().map(|plan| &plan.estimate);
    estimates.fold((0, 0), |(cycles, bytes), estimate| (cycles + estimate.cycles(), bytes.max(estimate.temp_bytes())))
}

/// The best plan of one search, if any meets the goal.
pub(crate) fn best(job: &Job, goal: Goal, brief: Brief) -> Result<Option<Vec<PassPlan>>> {
    Ok(Search::new(job, brief)?.best(goal).pop())
}

/// The job's own pass, or the three that it is planned with.
fn passes(job: &Job, goal: Goal, rules: Rules) -> Result<Option<Vec<PassPlan>>> {
    if job.options.pass == Pass::FcTrainingFwd {
        return training(job, goal, rules);
    }
    let joint = forward_of(job)
        .and_then(|forward| training(&forward, goal, rules).ok()?)
        .filter(|passes| passes[0].origin == Origin::JointForward);
    if joint.is_some() && goal.objective == Objective::Time {
        return Ok(joint);
    }
    let alone = best(job, goal, Brief { rules, ..Brief::default() })?;
    Ok([joint, alone].into_iter().flatten().min_by_key(|passes| totals(passes).1))
}

/// Why a job has no plan at any memory limit.
pub(crate) fn unsatisfiable(job: &Job) -> Result<Error> {
    let (may_join, may_separate) = training_forms(job);
    let joint = job.options.pass == Pass::FcTrainingFwd && !may_separate;
    Ok(Error::Unsatisfiable(match joint && !may_join {
        true => "a joint plan needs a matrix product with equal input and output types".into(),
        false => Search::new(job, Brief { joint, ..Brief::default() })?.obstacle(),
    }))
}

/// Whether a forward job may have a joint plan, and whether it may have three separate ones.
pub(crate) fn training_forms(job: &Job) -> (bool, bool) {
    let is_product = job.layer.axes.iter().all(|axis| axis.is_plain() && (axis.input_size, axis.kernel_size) == (1, 1));
    let wanted = job.options.plan_constraints.extension().and_then(|extension| extension.joint);
    (is_product && job.input_type == job.output_type && wanted != Some(false), wanted != Some(true))
}

/// The forward job of a fully connected gradient, if it may have a joint plan.
fn forward_of(job: &Job) -> Option<Job> {
    // On a product, each of these undoes itself.
    let rewrite = match job.options.pass {
        Pass::FcTrainingBwd => Rewrite::Backward,
        Pass::FcTrainingWu => Rewrite::WeightUpdate,
        _ => return None,
    };
    let mut forward = training_forms(job).0.then(|| Job { layer: rewrite.apply(&job.layer), ..job.clone() })?;
    forward.options.pass = Pass::FcTrainingFwd;
    Some(forward)
}

/// The three passes of a fully connected layer: joint, unless separate plans are better.
fn training(job: &Job, goal: Goal, rules: Rules) -> Result<Option<Vec<PassPlan>>> {
    let (may_join, may_separate) = training_forms(job);
    let joint = if may_join { best(job, goal, Brief { rules, joint: true, ..Brief::default() })? } else { None };
    let separate = if may_separate { separate(job, goal, rules)? } else { None };
    let key = |(cycles, bytes)| if goal.objective == Objective::Time { (cycles, 0) } else { (bytes, cycles) };
    Ok([joint, separate].into_iter().flatten().min_by_key(|passes| key(totals(passes))))
}

fn separate(job: &Job, goal: Goal, rules: Rules) -> Result<Option<Vec<PassPlan>>> {
    let mut passes = Vec::new();
    for pass in Gradient::ALL {
        let job = job.for_pass(pass);
        job.validate()?;
        let Some(plan) = best(&job, goal, Brief { rules, ..Brief::default() })? else { return Ok(None) };
        passes.extend(plan);
    }
    Ok(Some(passes))
}
