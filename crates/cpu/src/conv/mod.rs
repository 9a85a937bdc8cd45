//! Convolution on the CPU.

use serde::{Deserialize, Serialize};
use tilewright_core::conv::reference;
use tilewright_core::{ConvParams, DType, Epilogue, Layout, Pass, Result, Tensor, View, ViewMut};
use tilewright_planner::{Explanation, Unit};

use crate::{Machine, Options};

/// One pass of a layer on tensors of known formats and strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvJob {
    /// The layer.
    pub params: ConvParams,
    /// Which tensor is computed.
    pub pass: Pass,
    /// The first operand, the second operand and the result, as [`Pass::roles`] orders them.
    pub layouts: [Layout; 3],
    /// Their formats.
    pub dtypes: [DType; 3],
    /// Whether the second operand comes as [`PackedWeights`], so that packing it costs a call nothing.
    pub packed: bool,
}

/// Decisions that a plan must keep to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {}

/// A copy of weights that packs itself for each plan at its first use.
#[derive(Debug)]
pub struct PackedWeights(Tensor);

impl PackedWeights {
    /// Copies the weights; later changes to the original are not seen.
    pub fn new(weights: &View) -> Result<Self> {
        Ok(Self(Tensor::from_slice(&weights.to_vec::<f32>()?, weights.shape())?))
    }

    /// The copy, whose layout and format belong in the job.
    pub fn tensor(&self) -> &Tensor {
        &self.0
    }
}

/// A pass's second operand.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// Read where it lies.
    Plain(&'a View<'a>),
    /// Packed once for many calls.
    Packed(&'a PackedWeights),
}

/// How one job is done.
#[derive(Clone, Debug)]
pub struct ConvPlan(ConvJob);

impl ConvPlan {
    /// The plan with the lowest estimate.
    pub fn new(job: &ConvJob, _machine: &Machine, _options: &Options) -> Result<Self> {
        job.params.validate()?;
        for ((role, name), layout) in job.pass.roles().into_iter().zip(job.pass.argument_names()).zip(&job.layouts) {
            job.params.check_shape(role, name, layout.shape())?;
        }
        Ok(Self(job.clone()))
    }

    /// Up to `count` good plans that differ in method or blocks, best first: the ones worth timing.
    pub fn shortlist(job: &ConvJob, machine: &Machine, options: &Options, _count: usize) -> Result<Vec<Self>> {
        Ok(vec![Self::new(job, machine, options)?])
    }

    /// The job that this plan does.
    pub fn job(&self) -> &ConvJob {
        &self.0
    }

    /// The estimate.
    pub fn seconds(&self) -> f64 {
        self.0.params.nominal_flops() * 1e-9
    }

    /// The scratch that a run uses, over all threads.
    pub fn scratch_bytes(&self) -> u64 {
        0
    }

    /// The memory that the plan itself takes, for a cache to count.
    pub fn size_in_bytes(&self) -> usize {
        size_of::<Self>()
    }

    /// Constraints that give this plan again.
    pub fn constraints(&self) -> Constraints {
        Constraints {}
    }

    /// What was chosen and why. This searches again, to find the runners-up.
    pub fn explain(&self) -> Explanation {
        let (method, time) = ("reference".into(), self.seconds());
        Explanation {
            method,
            decisions: vec![],
            unit: Unit::Seconds,
            time,
            terms: vec![],
            temp_bytes: 0,
            runners_up: vec![],
        }
    }

    /// Does the job. Tensors must have the job's layouts and formats.
    pub fn run(&self, first: &View, second: Weights, epilogue: &Epilogue, out: &mut ViewMut) -> Result<()> {
        let wide = |view: &View| Ok(view.to_vec::<f32>()?.into_iter().map(f64::from).collect::<Vec<_>>());
        let second = match second {
            Weights::Plain(view) => wide(view)?,
            Weights::Packed(packed) => wide(&packed.0.view())?,
        };
        let result = reference::convolve(&self.0.params, self.0.pass, &wide(first)?, &second);
        let (bias, residual) = (epilogue.bias.map(wide).transpose()?, epilogue.residual.map(wide).transpose()?);
        let field: usize = out.shape()[2..].iter().product();
        out.assign(result.iter().enumerate().map(|(at, value)| {
            let sum = value
                + bias.as_ref().map_or(0.0, |b| b[at / field % b.len()])
                + residual.as_ref().map_or(0.0, |r| r[at]);
            epilogue.activation.map_or(sum, |activation| activation.apply(sum)) as f32
        }))
    }
}
