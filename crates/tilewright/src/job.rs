//! A layer with everything needed to plan it without data.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tilewright_core::ensure;

use crate::plan::Request;
use crate::{ConvParams, DType, Error, HostPlan, Layout, MemoryOrder, Pass, Plan, Result, Role, Target, json};

/// One pass of a layer on a target: a line of a job file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, which is an object with a `layer`")]
pub struct Job {
    /// The version of this schema.
    #[serde(default = "first_version")]
    pub version: u64,
    /// A label for tables and messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The machine, as [`Target::named`] takes it.
    #[serde(default = "host")]
    pub target: String,
    /// How many tiles of a tile machine to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tiles: Option<usize>,
    /// The operands' format; `float32` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_type: Option<String>,
    /// The result's format; the operands' by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_type: Option<String>,
    /// The layer.
    pub layer: ConvParams,
    /// Which of its tensors is computed.
    #[serde(default)]
    pub pass: Pass,
    /// How the input and the output lie in memory. Weights are row-major.
    #[serde(default)]
    pub layout: MemoryOrder,
    /// Whether the weights are packed ahead of the call; by default, in the forward pass only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<bool>,
    /// The target's planner options.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub options: Map<String, Value>,
}

fn first_version() -> u64 {
    1
}

fn host() -> String {
    "host".into()
}

impl Job {
    /// The latest version of the schema.
    pub const VERSION: u64 = 1;

    /// The forward pass of a layer on this processor, in `float32` with channels first.
    pub fn new(layer: ConvParams) -> Self {
        Self {
            version: Self::VERSION,
            name: None,
            target: host(),
            tiles: None,
            input_type: None,
            output_type: None,
            layer,
            pass: Pass::default(),
            layout: MemoryOrder::default(),
            packed: None,
            options: Map::new(),
        }
    }

    /// Reads a job; an error names the field at fault.
    pub fn from_json(job: Value) -> Result<Self> {
        // Before the other fields, which a later version may have changed.
        let (version, latest) = (job.get("version").and_then(Value::as_u64).unwrap_or(1), Self::VERSION);
        ensure!((1..=latest).contains(&version), "job.version is {version}; this release reads up to version {latest}");
        ensure!(job.is_object(), "a job is an object with a `layer`");
        json::read("job", job)
    }

    /// The job as it is written in a file.
    pub fn to_json(&self) -> Value {
        json::write(self)
    }

    /// The plan that this job runs by.
    pub fn plan(&self) -> Result<Plan> {
        self.with_request(Plan::new)
    }

    /// Up to `count` of the planner's best plans for the host, best first: the ones worth timing.
    pub fn shortlist(&self, count: usize) -> Result<Vec<Plan>> {
        self.with_request(|request, target| match target {
            Target::Host(options) => {
                Ok(HostPlan::shortlist(request, options, count)?.into_iter().map(Plan::Host).collect())
            }
            Target::Tiles(_) => Err(self.not_timed()),
        })
    }

    /// The machine and its options.
    pub fn target(&self) -> Result<Target> {
        let Some(tiles) = self.tiles else { return Target::named(&self.target, &self.options) };
        ensure!(self.target != "host", "the host has no `tiles`; its share of the cores is options.threads");
        // An option wins, as the command's flags are options.
        let tiles = [("tiles".into(), tiles.into())];
        Target::named(&self.target, &tiles.into_iter().chain(self.options.clone()).collect())
    }

    pub(crate) fn not_timed(&self) -> Error {
        Error::Invalid(format!("{} is simulated, so its plans cannot be timed or tuned", self.target))
    }

    /// A number format by any of its names, or `quarter`: PopLibs' for the IPU's two FP8 formats, which cost the same.
    pub fn dtype_named(name: &str) -> Result<DType> {
        if name.trim().eq_ignore_ascii_case("quarter") { Ok(DType::F143) } else { name.parse() }
    }

    /// The formats of the first operand, the second operand and the result.
    pub fn dtypes(&self) -> Result<[DType; 3]> {
        let parse = |field: &str, name: &str| {
            Self::dtype_named(name).map_err(|error| Error::Invalid(format!("job.{field}: {error}")))
        };
        let input = self.input_type.as_deref().map_or(Ok(DType::F32), |name| parse("input_type", name))?;
        let usual_output = if input.is_fp8() && self.target != "host" { DType::F16 } else { input };
        let output = self.output_type.as_deref().map_or(Ok(usual_output), |name| parse("output_type", name))?;
        Ok([input, input, output])
    }

    pub(crate) fn order(&self, role: Role) -> MemoryOrder {
        if role == Role::Weights { MemoryOrder::ChannelsFirst } else { self.layout }
    }

    pub(crate) fn packs(&self) -> bool {
        self.packed.unwrap_or(self.pass == Pass::Forward)
    }

    pub(crate) fn with_request<T>(&self, work: impl FnOnce(&Request, &Target) -> Result<T>) -> Result<T> {
        self.layer.validate()?;
        let (params, pass, packed) = (&self.layer, self.pass, self.packs());
        ensure!(!(packed && pass == Pass::WeightGrad), "job.packed is true, but the weight gradient reads no weights");
        let [first, second, result] = pass.roles().map(|role| Layout::dense(&params.shape(role), self.order(role)));
        let layouts = [&first?, &second?, &result?];
        work(&Request { params, pass, layouts, dtypes: self.dtypes()?, packed }, &self.target()?)
    }
}
