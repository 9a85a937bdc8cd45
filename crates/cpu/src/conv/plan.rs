//! From a job to its plan.

use std::sync::OnceLock;

use tilewright_core::{DType, Pass, Result};
use tilewright_kernels::product::Y;
use tilewright_planner::{Explanation, Goal, Objective, RunnerUp, Unit, search};

use super::choice::{Choice, Constraints};
use super::cost::{Features, Model};
use super::packed::Signature;
use super::problem::{BATCH, Problem, Rewrite, Variant};
use super::schedule::{Schedule, Scratch};
use super::scheme::Scheme;
use super::search::{Plans, Rules};
use super::{ConvJob, explain};
use crate::crew::Crew;
use crate::{Machine, Options};

/// The scratch that a plan may use unless the caller says otherwise, and how much more for each thread.
const DEFAULT_MEMORY: (u64, u64) = (192 << 20, 4 << 20);
/// The floats that a worker has for computing a block again: enough to be quick, or under a limit, enough to finish.
const REPAIR_FLOATS: [usize; 2] = [16 << 10, 256];
/// A reproducible plan is the one for this many threads, and for this batch with and without spatial axes.
const REPRODUCIBLE: (usize, [usize; 2]) = (8, [4, 256]);
const RUNNERS_UP: usize = 4;

/// How one job is done.
#[derive(Clone, Debug)]
pub struct ConvPlan {
    pub(super) job: ConvJob,
    pub(super) crew: Crew,
    pub(super) schedule: Schedule,
    pub(super) scratch: Scratch,
    pub(super) signature: Signature,
    /// For blocks where a bad value may have spread; most plans never need it.
    careful: OnceLock<Box<Schedule>>,
    features: Features,
    machine: Machine,
    options: Options,
}

impl ConvPlan {
    /// The plan with the lowest estimate.
    pub fn new(job: &ConvJob, machine: &Machine, options: &Options) -> Result<Self> {
        Ok(Self::ranked(job, machine, options, 1)?.swap_remove(0))
    }

    /// The plan that [`new`](Self::new) gives, then good ones of other methods, up to `count`: the ones worth timing.
    pub fn shortlist(job: &ConvJob, machine: &Machine, options: &Options, count: usize) -> Result<Vec<Self>> {
        // A search that keeps several plans looks wider, so its first need not be the planner's own choice.
        let own = Self::new(job, machine, options)?;
        let mut rivals = if count > 1 { Self::ranked(job, machine, options, count)? } else { Vec::new() };
        rivals.retain(|rival| rival.constraints() != own.constraints());
        Ok([own].into_iter().chain(rivals).take(count.max(1)).collect())
    }

    /// Up to `count` plans that differ in method, best first and at least one.
    fn ranked(job: &ConvJob, machine: &Machine, options: &Options, count: usize) -> Result<Vec<Self>> {
        job.validate()?;
        let crew = Crew::new(machine, options)?;
        let rules = rules(job, machine, options, &crew, count);
        let problems = problems(job, options);
        let goal = Goal { objective: Objective::Time, memory_limit: rules.memory_limit, keep: count };
        let ranked = if options.reproducible {
            let standard: Vec<Problem> = problems.iter().map(with_standard_batch).collect();
            let constraints = Constraints { workers: None, ..options.plan_constraints.clone() };
            let rules = Rules { threads: REPRODUCIBLE.0, constraints: &constraints, ..rules };
            search(&Plans::new(&standard, rules), goal)?
        } else {
            search(&Plans::new(&problems, rules), goal)?
        };
        let plan = |(index, choice): (usize, Choice)| {
            let problem = problems[index].clone();
            let choice = if options.reproducible { with_own_workers(&problem, choice, &rules) } else { choice };
            let (schedule, scratch, features) = work_out(problem, choice, &rules);
            let signature = Signature::new(&schedule, crew.flush_denormals);
            let (job, machine, options) = (job.clone(), machine.clone(), options.clone());
            Self { job, crew, schedule, scratch, signature, careful: OnceLock::new(), features, machine, options }
        };
        Ok(ranked.into_iter().map(|ranked| plan(ranked.choice)).collect())
    }

    /// The job that this plan does.
    pub fn job(&self) -> &ConvJob {
        &self.job
    }

    /// The estimate.
    pub fn seconds(&self) -> f64 {
        self.features.cycles(self.crew.isa.isa()) / self.machine.clock_hz
    }

    /// What the estimate is made from.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The scratch that a run uses, over all threads.
    pub fn scratch_bytes(&self) -> u64 {
        4 * self.scratch.floats() as u64
    }

    /// The memory that the plan itself takes, for a cache to count.
    pub fn size_in_bytes(&self) -> usize {
        let folds =
            self.schedule.problem.axes.iter().flat_map(|axis| &axis.variants).map(|variant| variant.folds.len());
        // Twice over, for the careful schedule.
        2 * (size_of::<Self>() + folds.sum::<usize>() * size_of::<Variant>())
    }

    /// Constraints that give this plan again.
    pub fn constraints(&self) -> Constraints {
        self.schedule.choice.constraints()
    }

    /// Has the independent checker confirm that each product is summed once and each output written once, within the
    /// memory limit.
    pub fn check(&self) -> Result<()> {
        self.schedule.describe(self.scratch_bytes()).check(self.options.memory_limit.unwrap_or(u64::MAX))
    }

    /// What was chosen and why. This searches again, to find the runners-up.
    pub fn explain(&self) -> Explanation {
        let method = explain::method(&self.schedule.choice);
        let rivals = Self::ranked(&self.job, &self.machine, &self.options, RUNNERS_UP + 1).unwrap_or_default();
        let runner_up = |rival: &Self| RunnerUp {
            method: explain::method(&rival.schedule.choice),
            time: rival.seconds(),
            temp_bytes: rival.scratch_bytes(),
        };
        Explanation {
            runners_up: rivals.iter().map(runner_up).filter(|rival| rival.method != method).take(RUNNERS_UP).collect(),
            method,
            decisions: explain::decisions(&self.schedule),
            unit: Unit::Seconds,
            time: self.seconds(),
            terms: explain::terms(&self.features, self.crew.isa.isa(), self.machine.clock_hz),
            temp_bytes: self.scratch_bytes(),
        }
    }

    /// A direct schedule that keeps bad values in place, within one worker's scratch.
    pub(super) fn careful(&self) -> &Schedule {
        // Searching outside the cell's lock keeps a `fork` meanwhile from leaving it held.
        self.careful.get().unwrap_or_else(|| {
            let rewrite = Rewrite { fold: false, ..self.schedule.choice.rewrite };
            let problem = Problem::new(&self.job, rewrite).expect("every pass has a form without folding");
            let (constraints, memory_limit) = (&Constraints::default(), 4 * self.scratch.each as u64);
            let usual = rules(&self.job, &self.machine, &self.options, &self.crew, 1);
            let rules = Rules {
                threads: 1,
                constraints,
                memory_limit,
                packed: false,
                careful: true,
                shares_sums: false,
                ..usual
            };
            let searched = [if self.options.reproducible { with_standard_batch(&problem) } else { problem.clone() }];
            let goal = Goal { objective: Objective::Time, memory_limit, keep: 1 };
            let mut ranked =
                search(&Plans::new(&searched, rules), goal).expect("blocks of one element fit the least scratch");
            let schedule = Box::new(work_out(problem, ranked.swap_remove(0).choice.1, &rules).0);
            self.careful.get_or_init(|| schedule)
        })
    }
}

fn rules<'a>(job: &ConvJob, machine: &'a Machine, options: &'a Options, crew: &Crew, keep: usize) -> Rules<'a> {
    let (result, correlates) = (&job.layouts[Y], job.pass == Pass::WeightGrad);
    let dense = result.span() == (0..result.len() as isize) && job.dtypes[Y] == DType::F32;
    let threads = if options.reproducible { REPRODUCIBLE.0 } else { crew.threads };
    Rules {
        machine,
        isa: crew.isa.isa(),
        multiplies_pairs: machine.doubles_bf16 && crew.isa.multiplies_pairs(),
        threads: crew.threads,
        constraints: &options.plan_constraints,
        memory_limit: options.memory_limit.unwrap_or(DEFAULT_MEMORY.0 + DEFAULT_MEMORY.1 * threads as u64),
        packed: job.packed,
        cold_weights: options.cold_weights,
        direct_only: options.direct_only,
        careful: false,
        separate_samples: options.reproducible && !correlates,
        shares_sums: dense && (correlates || !options.reproducible),
        repair_floats: REPAIR_FLOATS[usize::from(options.memory_limit.is_some())],
        keep,
    }
}

/// The rewrites of a job that apply, and that the options allow.
fn problems(job: &ConvJob, options: &Options) -> Vec<Problem> {
    let Constraints { swap_operands, fold_phases, pair_channels, .. } = options.plan_constraints;
    let plain = Problem::new(job, Rewrite::default()).expect("every pass has a plain form");
    let may_swap = plain.correlates || (job.params.axes.is_empty() && !job.packed && !options.reproducible);
    let may_fold = plain.axes.iter().any(|axis| axis.with_taps().len() > 1);
    let may_pair = job.dtypes[0].size() == 2 && !plain.correlates;
    let rewrites = [(false, true, false), (true, false, false), (false, false, true), (true, false, true)];
    let applies =
        |&(swap, fold, pair): &(bool, bool, bool)| (!swap || may_swap) && (!fold || may_fold) && (!pair || may_pair);
    let rewritten = |(swap, fold, pair)| Problem::new(job, Rewrite { swap, fold, pair });
    let others: Vec<Problem> = rewrites.into_iter().filter(applies).filter_map(rewritten).collect();
    let wanted = |problem: &Problem| {
        let Rewrite { swap, fold, pair } = problem.rewrite;
        [(swap_operands, swap), (fold_phases, fold), (pair_channels, pair)]
            .iter()
            .all(|&(wanted, is)| wanted.is_none_or(|wanted| wanted == is))
    };
    [plain].into_iter().chain(others).filter(wanted).collect()
}

/// The same problem for any batch, unless the batch is summed.
fn with_standard_batch(problem: &Problem) -> Problem {
    let mut standard = problem.clone();
    if !problem.correlates && !problem.classes.is_empty() {
        standard.sizes[BATCH] = REPRODUCIBLE.1[usize::from(problem.axes.is_empty())];
        standard.steps[BATCH] = [(1 << 30) + 16, 0, (1 << 30) + 16];
    }
    standard
}

/// A choice with as many workers as suit this problem. They do not change its results.
fn with_own_workers(problem: &Problem, choice: Choice, rules: &Rules) -> Choice {
    let (model, scheme) = (Model::new(problem, rules), scheme(problem, &choice, rules));
    let time = |choice: &Choice| {
        let estimate = model.estimate(choice, &scheme, rules.repair_floats);
        let fits = estimate.filter(|estimate| 4 * estimate.scratch.floats() as u64 <= rules.memory_limit);
        fits.map_or(f64::INFINITY, |estimate| estimate.features.cycles(rules.isa))
    };
    let choices = (1..=rules.threads).map(|workers| Choice { workers, ..choice.clone() });
    choices.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(choice)
}

fn scheme(problem: &Problem, choice: &Choice, rules: &Rules) -> Scheme {
    Scheme::new(problem, choice.lanes, &choice.algorithms, choice.slide_axis, rules.isa)
        .expect("the search chose these lanes")
}

fn work_out(problem: Problem, choice: Choice, rules: &Rules) -> (Schedule, Scratch, Features) {
    let scheme = scheme(&problem, &choice, rules);
    let estimate = Model::new(&problem, rules).estimate(&choice, &scheme, rules.repair_floats);
    let estimate = estimate.expect("the search costed this choice");
    (Schedule::new(problem, choice, scheme, estimate.buffers, estimate.depth), estimate.scratch, estimate.features)
}
