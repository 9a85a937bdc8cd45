//! Plans chosen by timing, kept in a file and preferred to the planner's estimate.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tilewright_core::ensure;

use crate::plan::Request;
use crate::trial::Trial;
use crate::{
    Constraints, ConvParams, DType, Error, Job, Machine, MemoryOrder, Options, Pass, Plan, Result, Target, cache, json,
};

const VERSION: u64 = 1;

/// Candidates take turns this often, so that a busy moment does not fall on one alone.
const ROUNDS: u32 = 3;

/// A rival must take under this share of the first choice's time: less of a gain is noise.
const WINNING_SHARE: f64 = 0.98;

static WINNERS: ArcSwapOption<HashMap<Key, Constraints>> = ArcSwapOption::const_empty();

/// The calls that share a winner. It leaves out exact strides, so a job stands for slices of its tensors too.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    params: ConvParams,
    pass: Pass,
    order: MemoryOrder,
    dtypes: [DType; 3],
    packed: bool,
    options: Options,
}

impl Key {
    fn new(request: &Request, options: &Options) -> Self {
        let Request { params, pass, layouts, dtypes, packed } = *request;
        Self { params: params.clone(), pass, order: layouts[0].order(), dtypes, packed, options: options.clone() }
    }

    fn of(job: &Job) -> Result<Self> {
        job.with_request(|request, target| match target {
            Target::Host(options) => Ok(Self::new(request, options)),
            Target::Tiles(_) => Err(job.not_timed()),
        })
    }
}

/// The winners of timings on one machine: the contents of a tuning file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    version: u64,
    machine: Value,
    plans: Vec<Winner>,
}

/// Held as JSON so that an entry that this release cannot use does not spoil the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Winner {
    job: Value,
    constraints: Value,
    seconds: f64,
}

impl Winner {
    fn key(&self) -> Result<Key> {
        Key::of(&Job::from_json(self.job.clone())?)
    }
}

/// A candidate and its measured time.
#[derive(Clone, Debug)]
pub struct Timed {
    /// The candidate.
    pub plan: Plan,
    /// The time of one call.
    pub seconds: f64,
}

/// What came of [installing](Tuning::install) a tuning file. It prints as a message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Installed {
    /// This many plans are now preferred.
    Plans(usize),
    /// Some entries could not be used.
    Partly {
        /// How many plans are now preferred.
        plans: usize,
        /// How many were passed over.
        skipped: usize,
        /// What is wrong with the first of those.
        cause: String,
    },
    /// Nothing was installed: the file was timed on a machine that differs from this one in this way.
    OtherMachine(String),
}

impl fmt::Display for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plans(count) => write!(f, "using {count} tuned plan(s)"),
            Self::Partly { plans, skipped, cause } => {
                write!(f, "using {plans} tuned plan(s) and passing over {skipped}; the first is {cause}")
            }
            Self::OtherMachine(difference) => write!(f, "ignored, as it was tuned on another machine: {difference}"),
        }
    }
}

impl Default for Tuning {
    /// No winners yet, on this machine.
    fn default() -> Self {
        Self { version: VERSION, machine: this_machine(), plans: Vec::new() }
    }
}

impl Tuning {
    /// Reads a tuning file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let blame = |error: &dyn fmt::Display| Error::Invalid(format!("{}: {error}", path.display()));
        let text = File::open(path).map(DecodeReaderBytes::new).and_then(std::io::read_to_string);
        Self::parse(&text.map_err(|error| blame(&error))?).map_err(|error| blame(&error))
    }

    /// Reads the text of a tuning file.
    pub fn parse(text: &str) -> Result<Self> {
        let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::Invalid(format!("not a tuning file: {error}")))?;
        let version = file.get("version").and_then(Value::as_u64).unwrap_or(VERSION);
        ensure!(
            version <= VERSION,
            "the tuning file has version {version}; this release reads up to version {VERSION}"
        );
        json::read("tuning", file)
    }

    /// The text of the tuning file.
    pub fn to_text(&self) -> String {
        format!("{:#}\n", json::write(self))
    }

    /// How the machine that this was timed on differs from this one, if it does.
    pub fn machine_difference(&self) -> Option<String> {
        let here = this_machine();
        let (name, value) = here.as_object()?.iter().find(|&(name, value)| self.machine[name] != *value)?;
        Some(format!("its {name} is {}, and this one's is {value}", self.machine[name]))
    }

    /// Times up to `candidates` plans for about `budget` each, and records the fastest in place of any earlier winner.
    ///
    /// Returns the candidates in the planner's order, and the winner's place among them.
    pub fn tune(&mut self, job: &Job, candidates: usize, budget: Duration) -> Result<(Vec<Timed>, usize)> {
        if let Some(difference) = self.machine_difference() {
            return Err(Error::Invalid(format!("the tuning file is for another machine: {difference}")));
        }
        let key = Key::of(job)?;
        let timed = time_shortlist(job, if key.options.reproducible { 1 } else { candidates }, budget)?;
        let fastest = (0..timed.len()).min_by(|&a, &b| timed[a].seconds.total_cmp(&timed[b].seconds)).unwrap_or(0);
        let place = if timed[fastest].seconds < WINNING_SHARE * timed[0].seconds { fastest } else { 0 };
        self.plans.retain(|winner| winner.key().ok().as_ref() != Some(&key));
        let Timed { plan, seconds } = &timed[place];
        self.plans.push(Winner { job: job.to_json(), constraints: plan.constraints(), seconds: *seconds });
        Ok((timed, place))
    }

    /// Makes every later call in this process prefer these winners, beside any that were installed before.
    pub fn install(&self) -> Installed {
        if let Some(difference) = self.machine_difference() {
            return Installed::OtherMachine(difference);
        }
        let (mut winners, mut first_fault) = (Vec::<(Key, Constraints)>::new(), None);
        for (number, winner) in self.plans.iter().enumerate() {
            match winner.key().and_then(|key| Ok((key, json::read("constraints", winner.constraints.clone())?))) {
                Ok(usable) => winners.push(usable),
                Err(error) => first_fault = first_fault.or(Some(format!("plans[{number}]: {error}"))),
            }
        }
        WINNERS.rcu(|installed| {
            let mut all = installed.as_deref().cloned().unwrap_or_default();
            all.extend(winners.iter().cloned());
            Some(Arc::new(all))
        });
        cache::clear();
        let (plans, skipped) = (winners.len(), self.plans.len() - winners.len());
        first_fault.map_or(Installed::Plans(plans), |cause| Installed::Partly { plans, skipped, cause })
    }
}

/// Goes back to the planner's own choices.
pub fn uninstall() {
    WINNERS.store(None);
    cache::clear();
}

/// Times up to `candidates` of the planner's best plans for about `budget` each. Its own choice comes first.
pub fn time_shortlist(job: &Job, candidates: usize, budget: Duration) -> Result<Vec<Timed>> {
    ensure!(candidates > 0, "candidates is 0; it must be at least 1");
    let plans = job.shortlist(candidates)?;
    let mut trial = Trial::new(job)?;
    let mut timed: Vec<_> = plans.into_iter().map(|plan| Timed { plan, seconds: f64::INFINITY }).collect();
    for _ in 0..ROUNDS {
        for candidate in &mut timed {
            candidate.seconds = candidate.seconds.min(trial.time(&candidate.plan, budget / ROUNDS)?);
        }
    }
    Ok(timed)
}

pub(crate) fn winner(request: &Request, options: &Options) -> Option<Constraints> {
    // Reproducible bits must not depend on a timing, which holds for one batch size and thread count only.
    WINNERS.load().as_ref().filter(|_| !options.reproducible)?.get(&Key::new(request, options)).cloned()
}

/// What stays the same from run to run; the clock does not.
fn this_machine() -> Value {
    let Machine { name, isa, threads, l1_bytes, l2_bytes, l3_bytes, .. } = Machine::host();
    json!({"name": name, "isa": isa, "threads": threads, "l1_bytes": l1_bytes, "l2_bytes": l2_bytes, "l3_bytes": l3_bytes})
}
