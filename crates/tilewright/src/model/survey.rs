//! What each layer of a model, or each of some jobs, is expected to cost. No weights are read.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::{Map, Value};
use tilewright_core::ensure;
use tilewright_graph::{Buffer, Convolution, Graph, Kernel, Place, Schedule, Step, in_context};

use super::program::{fold, label};
use super::row_major;
use super::work::{Work, cache_bytes, suited_to};
use crate::{DType, Job, MemoryOrder, Pass, Plan, Result, Target, json};

/// How a model is surveyed.
#[derive(Clone, Debug, Default)]
pub struct SurveySettings {
    /// The machine, as [`Target::named`] takes it; the host by default.
    pub target: Option<String>,
    /// Its planner's options.
    pub options: Map<String, Value>,
    /// The values of the inputs' named dimensions.
    pub dimensions: Vec<(String, usize)>,
    /// The format that a tile machine computes in; by default `float16` if an input is, and otherwise `float32`.
    pub dtype: Option<DType>,
    /// Whether both gradients of each convolution and product are planned too.
    pub training: bool,
}

/// One step of a model, or one job.
#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    /// The node's or the job's name.
    pub name: String,
    /// The node's operator, and what was fused into it.
    pub operator: String,
    /// The result's shape.
    pub shape: Vec<usize>,
    /// The direct method's operations, for a convolution or a product.
    pub flops: f64,
    /// The bytes of its operands and its result.
    pub bytes: f64,
    /// The time that it took, if it ran on this processor.
    pub measured_seconds: Option<f64>,
    /// The convolution or product by itself.
    pub job: Option<Job>,
    /// The job's plan. Other steps have no estimate.
    #[serde(skip)]
    pub plan: Option<Plan>,
}

/// What a model keeps in memory, over all tiles on a tile machine.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Footprint {
    /// The weights as the model stores them, and their gradients in training.
    pub weight_bytes: u64,
    /// The most that inputs, outputs and the tensors between steps take at once; in training all of those are kept.
    pub activation_bytes: u64,
}

/// Layers on one target.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The machine.
    pub target: Target,
    /// In the order that they run.
    pub layers: Vec<Layer>,
    /// For a model.
    pub footprint: Option<Footprint>,
}

impl Layer {
    /// A job with its plan.
    pub fn of_job(job: &Job, plan: Plan) -> Result<Self> {
        let shapes = job.pass.roles().map(|role| job.layer.shape(role));
        let bytes = shapes
            .iter()
            .zip(job.dtypes()?)
            .map(|(shape, dtype)| shape.iter().product::<usize>() as f64 * dtype.size() as f64);
        Ok(Self {
            name: job.name.clone().unwrap_or_default(),
            operator: json::write(job.pass).as_str().unwrap_or_default().into(),
            shape: shapes[2].to_vec(),
            flops: job.layer.nominal_flops(),
            bytes: bytes.sum(),
            measured_seconds: None,
            job: Some(job.clone()),
            plan: Some(plan),
        })
    }

    pub(super) fn of_step(graph: &Graph, step: &Step, work: &Work) -> Self {
        let (name, operator) = step.node.and_then(|node| graph.node(node)).unwrap_or(("output", "Copy"));
        let convolution = if let Kernel::Conv(convolution) = &step.kernel { Some(convolution) } else { None };
        let job = |convolution: &Convolution| Job {
            name: Some(name.into()),
            layout: MemoryOrder::ChannelsLast,
            ..Job::new(convolution.params.clone())
        };
        Self {
            name: name.into(),
            operator: match convolution {
                Some(convolution) => with_fused(operator, convolution),
                None if step.is_copy() && step.node.is_some() => format!("{operator} (copy)"),
                None => operator.into(),
            },
            shape: step.output.layout.shape().to_vec(),
            flops: convolution.map_or(0.0, |convolution| convolution.params.nominal_flops()),
            bytes: step.inputs.iter().chain([&step.output]).map(bytes).sum::<usize>() as f64,
            measured_seconds: None,
            job: convolution.map(job),
            plan: if let Work::Conv(plan) = work { Some(plan.clone()) } else { None },
        }
    }
}

/// The bytes of a tensor's distinct elements.
fn bytes(place: &Place) -> usize {
    let axes = place.layout.shape().iter().zip(place.layout.strides());
    axes.map(|(&length, &stride)| if stride == 0 { length.min(1) } else { length }).product::<usize>()
        * place.dtype.size()
}

fn with_fused(operator: &str, convolution: &Convolution) -> String {
    let activation = convolution.activation.map(|activation| format!("{activation:?}"));
    let activation = activation.as_deref().and_then(|name| name.split('(').next());
    [Some(operator), convolution.residual.then_some("Add"), activation]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("+")
}

impl Footprint {
    /// With `f32` tensors held in `dtype`.
    pub(super) fn of(schedule: &Schedule, dtype: DType, training: bool) -> Self {
        let (mut weights, mut given, mut seen) = (0, 0, HashSet::new());
        for place in schedule.steps.iter().flat_map(|step| step.inputs.iter().chain([&step.output])) {
            match place.buffer {
                _ if !seen.insert(place.buffer) => {}
                Buffer::Constant(id) => weights += schedule.constant_bytes(id),
                Buffer::Input(_) | Buffer::Output(_) => given += bytes(place),
                Buffer::Temporary(_) => {}
            }
        }
        let kept = if training { schedule.temporaries.iter().map(|bytes| bytes.len()).sum() } else { 0 };
        let narrowed = |bytes: usize| (bytes / size_of::<f32>() * dtype.size()) as u64;
        Self {
            weight_bytes: narrowed(weights * if training { 2 } else { 1 }),
            activation_bytes: narrowed(given + kept + schedule.working_bytes()),
        }
    }
}

impl Survey {
    /// Plans a graph's convolutions and products.
    pub fn of_graph(graph: &Graph, settings: &SurveySettings) -> Result<Self> {
        graph.check_dimensions(&settings.dimensions)?;
        let name = settings.target.as_deref().unwrap_or("host");
        let target = Target::named(name, &settings.options)?;
        let on_tiles = matches!(target, Target::Tiles(_));
        let halves = on_tiles && graph.inputs().iter().any(|input| input.dtype == DType::F16);
        let dtype = settings.dtype.unwrap_or(if halves { DType::F16 } else { DType::F32 });
        ensure!(on_tiles || dtype == DType::F32, "the host runs models in float32, not {dtype}");
        let mut options = settings.options.clone();
        if on_tiles {
            options.entry("pass").or_insert(if settings.training { "training_fwd" } else { "inference_fwd" }.into());
        }

        let schedule = graph.schedule(
            &row_major(graph, &settings.dimensions)?,
            &fold,
            cache_bytes(&target).filter(|_| !settings.training),
        )?;
        let target = suited_to(&schedule, &target);
        let (mut layers, mut gradients, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for step in &schedule.steps {
            let context = || in_context(|| label(graph, step));
            let work = if on_tiles { Work::Unplanned } else { Work::new(step, &target).map_err(context())? };
            let mut layer = Layer::of_step(graph, step, &work);
            let mut plan = |job: &Job| {
                known.entry((job.layer.clone(), job.pass)).or_insert_with(|| job.plan()).clone().map_err(context())
            };
            if let Some(job) = &mut layer.job {
                (job.target, job.options, job.input_type) = (name.into(), options.clone(), Some(dtype.to_string()));
                layer.plan = Some(layer.plan.map_or_else(|| plan(job), Ok)?);
                layer.bytes *= dtype.size() as f64 / size_of::<f32>() as f64;
                let is_first = matches!(step.inputs[0].buffer, Buffer::Input(_));
                for pass in [Pass::WeightGrad, Pass::InputGrad] {
                    if settings.training && !(is_first && pass == Pass::InputGrad) {
                        let job = Job { pass, ..job.clone() };
                        gradients.push(Layer::of_job(&job, plan(&job)?)?);
                    }
                }
            }
            layers.push(layer);
        }
        layers.extend(gradients.into_iter().rev());
        Ok(Self { target, layers, footprint: Some(Footprint::of(&schedule, dtype, settings.training)) })
    }

    /// Jobs with their plans, which must all be for one machine.
    pub fn of_jobs(jobs: &[Job], plans: &[Plan]) -> Result<Self> {
        let target = jobs.first().map_or(Ok(Target::default()), Job::target)?;
        for job in jobs {
            ensure!(
                job.target()?.describe() == target.describe(),
                "a report is for one machine, but the jobs name several"
            );
        }
        let layers = jobs.iter().zip(plans).map(|(job, plan)| Layer::of_job(job, plan.clone()));
        Ok(Self { target, layers: layers.collect::<Result<_>>()?, footprint: None })
    }

    /// The convolutions and products, each by itself.
    pub fn jobs(&self) -> Vec<Job> {
        self.layers.iter().filter_map(|layer| layer.job.clone()).collect()
    }
}
