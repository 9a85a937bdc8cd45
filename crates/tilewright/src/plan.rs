//! A plan for any target.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::ipu::TilePlan;
use crate::{ConvParams, DType, Explanation, HostPlan, Layout, Operands, Pass, Result, Target, ViewMut, json};

/// How one pass of a layer is done on one target. Clones share the plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Plan {
    /// For this processor.
    Host(Arc<HostPlan>),
    /// For a tile machine, which is simulated.
    Tiles(Arc<TilePlan>),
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
            Target::Tiles(target) => Ok(Self::Tiles(Arc::new(TilePlan::new(request, target)?))),
        }
    }

    /// The plan with its profile and its memory curve, if it is for a tile machine.
    pub fn on_tiles(&self) -> Option<&TilePlan> {
        match self {
            Self::Host(_) => None,
            Self::Tiles(plan) => Some(plan),
        }
    }

    /// The memory that the plan itself takes, for a cache to count.
    pub(crate) fn size_in_bytes(&self) -> usize {
        match self {
            Self::Host(host) => host.plan.size_in_bytes(),
            Self::Tiles(_) => TilePlan::BYTES,
        }
    }

    /// Does the pass, on tensors with the layouts and formats that it was planned for.
    pub fn run(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        match self {
            Self::Host(plan) => plan.run(operands, out),
            Self::Tiles(plan) => plan.run(operands, out),
        }
    }

    /// The time that [`run`](Self::run) is expected to take here; none if the target is simulated.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Self::Host(host) => Some(host.plan.seconds()),
            Self::Tiles(_) => None,
        }
    }

    /// The estimate in the target's clock cycles.
    pub fn cycles(&self) -> u64 {
        match self {
            Self::Host(host) => (host.plan.seconds() * crate::Machine::host().clock_hz).round() as u64,
            Self::Tiles(tiles) => tiles.plan().cycles(),
        }
    }

    /// The cycles of all three passes, where the job asked for them to be planned together.
    pub fn training_cycles(&self) -> Option<u64> {
        self.on_tiles()?.plan().training_cycles()
    }

    /// The temporary memory that a run needs.
    pub fn temp_bytes(&self) -> u64 {
        match self {
            Self::Host(host) => host.plan.scratch_bytes(),
            Self::Tiles(tiles) => tiles.plan().temp_bytes(),
        }
    }

    /// The value for the `plan_constraints` option that gives this plan again.
    pub fn constraints(&self) -> Value {
        match self {
            Self::Host(host) => json::write(host.plan.constraints()),
            Self::Tiles(tiles) => tiles.plan().constraints().to_value(),
        }
    }

    /// What was chosen, the estimate's terms and the runners-up.
    pub fn explain(&self) -> Explanation {
        match self {
            Self::Host(host) => host.plan.explain(),
            Self::Tiles(tiles) => tiles.plan().explain(),
        }
    }

    /// The explanation and the constraints as one object.
    pub fn to_json(&self) -> Value {
        let mut explanation = self.explain();
        let decisions = explanation.decisions.drain(..).map(|(name, value)| (name, Value::from(value))).collect();
        let mut object = json::write(explanation);
        object["decisions"] = Value::Object(decisions);
        object["constraints"] = self.constraints();
        if let (Value::Object(object), Some(Value::Object(more))) =
            (&mut object, self.on_tiles().map(|tiles| tiles.plan().to_value()))
        {
            object.extend(more);
        }
        object
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}
