//! A plan for any target.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::{ConvParams, DType, Explanation, HostPlan, Layout, Operands, Pass, Result, Target, ViewMut, json};

/// How one pass of a layer is done on one target. Clones share the plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Plan {
    /// For this processor.
    Host(Arc<HostPlan>),
}

/// What a plan is wanted for; tensors are in the order of [`Pass::roles`].
#[derive(Clone, Copy, Hash)]
pub(crate) struct Request<'a> {
    pub params: &'a ConvParams,
    pub pass: Pass,
    pub layouts: [&'a Layout; 3],
    pub dtypes: [DType; 3],
    pub packed: bool,
}

impl Plan {
    pub(crate) fn new(request: &Request, target: &Target) -> Result<Self> {
        match target {
            Target::Host(options) => HostPlan::cached(request, options).map(Self::Host),
        }
    }

    /// The memory that the plan itself takes, for a cache to count.
    pub(crate) fn size_in_bytes(&self) -> usize {
        match self {
            Self::Host(host) => host.plan.size_in_bytes(),
        }
    }

    /// Does the pass, on tensors with the layouts and formats that it was planned for.
    pub fn run(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        match self {
            Self::Host(plan) => plan.run(operands, out),
        }
    }

    /// The time that [`run`](Self::run) is expected to take here; none if the target is simulated.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Self::Host(host) => Some(host.plan.seconds()),
        }
    }

    /// The estimate in the target's clock cycles.
    pub fn cycles(&self) -> u64 {
        match self {
            Self::Host(host) => (host.plan.seconds() * crate::Machine::host().clock_hz).round() as u64,
        }
    }

    /// The cycles of all three passes, where the job asked for them to be planned together.
    pub fn training_cycles(&self) -> Option<u64> {
        match self {
            Self::Host(_) => None,
        }
    }

    /// The temporary memory that a run needs.
    pub fn temp_bytes(&self) -> u64 {
        match self {
            Self::Host(host) => host.plan.scratch_bytes(),
        }
    }

    /// The value for the `plan_constraints` option that gives this plan again.
    pub fn constraints(&self) -> Value {
        match self {
            Self::Host(host) => json::write(host.plan.constraints()),
        }
    }

    /// What was chosen, the estimate's terms and the runners-up.
    pub fn explain(&self) -> Explanation {
        match self {
            Self::Host(host) => host.plan.explain(),
        }
    }

    /// The explanation and the constraints as one object.
    pub fn to_json(&self) -> Value {
        let mut explanation = self.explain();
        let decisions = explanation.decisions.drain(..).map(|(name, value)| (name, Value::from(value))).collect();
        let mut object = json::write(explanation);
        object["decisions"] = Value::Object(decisions);
        object["constraints"] = self.constraints();
        object
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}
