//! The IPU and tile machines like it: plans, profiles, memory curves and the simulator.
//!
//! ```
//! use tilewright::{ConvParams, Geometry, Job};
//!
//! let layer = ConvParams::from_shapes(&[4, 64, 14, 14], &[64, 64, 3, 3], &Geometry::default())?;
//! let job = Job { target: "ipu2".into(), input_type: Some("half".into()), ..Job::new(layer) };
//! let (plan, curve) = (job.plan()?, job.memory_curve()?);
//! assert_eq!(curve.last().map(|fastest| fastest.cycles), Some(plan.cycles()));
//! println!("{}", job.profile(true)?); // a whole training step
//! # Ok::<(), tilewright::Error>(())
//! ```

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};
use tilewright_core::ensure;
pub use tilewright_ipu::*;

use crate::plan::Request;
use crate::{ConvParams, DType, Error, Operands, Product, Result, Target, ViewMut, Weights, json};

/// A tile machine, with the options of its planner and its simulator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileTarget {
    /// The machine.
    pub machine: Machine,
    /// The options.
    pub options: Options,
}

impl From<TileTarget> for Target {
    fn from(target: TileTarget) -> Self {
        Self::Tiles(Arc::new(target))
    }
}

impl Target {
    /// The tile machine and its options; an error for the host.
    pub fn on_tiles(&self) -> Result<&TileTarget> {
        let Self::Tiles(target) = self else {
            let names = Machine::BUILTIN.join(", ");
            return Err(Error::Invalid(format!(
                "target is the host, but this needs a tile machine: {names} or a .toml file"
            )));
        };
        Ok(target)
    }

    /// The target with a tile machine's `pass` option set to suit a product, unless the caller has set it.
    pub(crate) fn for_product(&self, product: Product) -> Cow<'_, Self> {
        match self {
            Self::Tiles(target) if target.options.pass == Pass::None => {
                let mut target = TileTarget::clone(target);
                target.options.pass = if product == Product::Matmul { Pass::NoneMatmul } else { Pass::FcInferenceFwd };
                Cow::Owned(target.into())
            }
            _ => Cow::Borrowed(self),
        }
    }
}

impl TileTarget {
    pub(crate) fn named(name: &str, options: &Map<String, Value>) -> Result<Self> {
        let mut options: Map<String, Value> = json::read("options", options.clone().into())?;
        let mut take = |key| options.remove(key).unwrap_or_default();
        let tiles: Option<u64> = json::read("tiles", take("tiles"))?;
        // The simulator meets these two of the host's options as it is.
        let threads: Option<usize> = json::read("options.threads", take("threads"))?;
        ensure!(threads != Some(0), "threads is 0; it must be at least 1");
        json::read::<Option<bool>>("options.direct_only", take("direct_only"))?;
        for option in ["reproducible", "flush_denormals", "isa"] {
            ensure!(!options.contains_key(option), "{option} is an option of the host, but the target is {name}");
        }
        let machine = Machine::named(name)?;
        let tiles = tiles.unwrap_or(machine.tiles);
        Ok(Self { machine: machine.with_tiles(tiles)?, options: Options::from_value(options.into())? })
    }

    /// The job for a layer with operands and a result of these formats. A result that no vertex writes is cast.
    fn job(&self, layer: &ConvParams, [first, second, result]: [DType; 3]) -> Result<Job> {
        let input = Precision::of(first)?;
        if Precision::of(second)? != input {
            let message = format!("a tile machine multiplies operands of one width, not {first} and {second}");
            return Err(Error::UnsupportedType(message));
        }
        let mut job = Job { options: self.options.clone(), ..Job::new(self.machine.clone(), input, layer.clone()) };
        match Precision::of(result) {
            Ok(output) if input.min(output) > Precision::Quarter => job.output_type = output,
            _ => lower::check_cast(job.output_type.dtype(), result)?,
        }
        Ok(job)
    }
}

/// A [`Plan`](crate::Plan) for a tile machine.
#[derive(Debug)]
pub struct TilePlan {
    /// The job of the forward layer.
    job: Job,
    planned: Simulation,
    /// What runs: the same, unless its program overflows a tile. Only lowering shows that, which planning need not do.
    fitted: OnceLock<Result<Simulation>>,
}

impl TilePlan {
    /// A generous count of a plan's own memory.
    pub(crate) const BYTES: usize = 4 * size_of::<Self>();

    pub(crate) fn new(request: &Request, target: &TileTarget) -> Result<Self> {
        let job = target.job(request.params, request.dtypes)?;
        Ok(Self { planned: Simulation::planned(&job, request.pass)?, job, fitted: OnceLock::new() })
    }

    /// The decisions and the estimate.
    pub fn plan(&self) -> &Plan {
        self.planned.plan()
    }

    /// The method, its block sizes and its transforms.
    pub fn summary(&self) -> String {
        self.plan().pass().summary()
    }

    /// How many tiles multiply.
    pub fn tiles_used(&self) -> u64 {
        self.plan().pass().partition.tiles()
    }

    /// The cycles and the memory of the pass's program.
    pub fn profile(&self) -> Result<JobProfile> {
        profile(self.plan().job(), false)
    }

    /// The pass's best plan at every memory limit, from the smallest to the fastest.
    pub fn memory_curve(&self) -> Result<Vec<CurvePoint>> {
        memory_curve(self.plan().job())
    }

    pub(crate) fn run(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        let (planned, given) = (self.planned.pass(), operands.pass);
        ensure!(planned == given, "the plan is for the pass {planned:?}, not {given:?}");
        // Fitting outside the cell's lock keeps a `fork` meanwhile from leaving it held.
        let fitted = self.fitted.get().unwrap_or_else(|| {
            let fitted = Simulation::new(&self.job, planned);
            self.fitted.get_or_init(|| fitted)
        });
        let simulation = fitted.as_ref().map_err(Clone::clone)?;
        match operands.second {
            Weights::Plain(second) => simulation.run(operands.first, second, &operands.epilogue, out),
            Weights::Packed(packed) => simulation.run(operands.first, &packed.tensor().view(), &operands.epilogue, out),
        }
    }
}

/// A plan of a curve, or of several made together. It runs as the forward pass of its own job's layer.
impl From<Plan> for crate::Plan {
    fn from(plan: Plan) -> Self {
        let (job, planned) = (plan.job().clone(), Simulation::from(plan));
        Self::Tiles(Arc::new(TilePlan { job, fitted: Ok(planned.clone()).into(), planned }))
    }
}

impl crate::Job {
    /// The job as a tile machine's planner takes it. A gradient becomes the layer that computes it.
    pub fn on_tiles(&self) -> Result<Job> {
        self.layer.validate()?;
        let job = self.target()?.on_tiles()?.job(&self.layer, self.dtypes()?)?;
        if self.pass == crate::Pass::Forward {
            return Ok(job);
        }
        job.validate().map(|()| job.for_pass(self.pass))
    }

    /// The cycles and the memory of the job's program on a tile machine, or of its layer's whole training step.
    pub fn profile(&self, training: bool) -> Result<JobProfile> {
        profile(&self.on_tiles()?, training)
    }

    /// The job's best plan on a tile machine at every memory limit, from the smallest to the fastest.
    pub fn memory_curve(&self) -> Result<Vec<CurvePoint>> {
        memory_curve(&self.on_tiles()?)
    }

    /// Plans jobs to run side by side on one tile machine.
    pub fn plan_together(jobs: &[Self]) -> Result<MultiPlan> {
        MultiPlan::new(&jobs.iter().map(Self::on_tiles).collect::<Result<Vec<_>>>()?)
    }
}
