//! Reductions.

use std::sync::Arc;

use tilewright_core::ensure;
use tilewright_cpu::reduce::{ReduceJob, ReducePlan};

use crate::{
    Conv, DType, Explanation, Layout, Machine, Options, ReduceOp, Reduction, Result, Role, Target, Tensor, View,
    ViewMut, Wanted, cache, ipu,
};

/// Reduces on this processor. The result has the input's format, or `f32` for FP8, and its order of axes in memory.
pub fn reduce(input: &View, reduction: &Reduction) -> Result<Tensor> {
    Target::default().reduce_as(input, reduction, Reduction::default_dtype(input.dtype()))
}

/// A reduction that has been checked and planned. Fronts that allocate results themselves ask for one, then run it.
#[derive(Debug)]
pub struct ReduceCall {
    job: ReduceJob,
    /// Whether the result's layout is the one chosen when none is asked for.
    default_result: bool,
    target: Target,
    plan: Option<ReducePlan>,
}

impl ReduceCall {
    /// Checks and plans a reduction of tensors like `input`. The process's cache keeps it.
    pub fn new(target: &Target, input: &View, reduction: &Reduction, wanted: Wanted) -> Result<Arc<Self>> {
        ensure!(!reduction.update || wanted.layout.is_some(), "update needs an output to update; give out");
        let dtypes = [input.dtype(), wanted.dtype];
        let Reduction { op, axes, keep_dims, update, .. } = reduction;
        let key = (input.layout(), dtypes, op, axes, keep_dims, update, reduction.scale.to_bits(), wanted.layout);
        let fits = |held: &Self| {
            let ReduceJob { reduction: planned, layouts: [from, to], dtypes: formats } = &held.job;
            (planned, from, formats, &held.target) == (reduction, input.layout(), &dtypes, target)
                && wanted.layout.map_or(held.default_result, |layout| layout == to)
        };
        cache::get_or_make(key, fits, || {
            let result = wanted.layout.map_or_else(|| reduction.output_layout(input.layout()), |to| Ok(to.clone()))?;
            let job = ReduceJob { reduction: reduction.clone(), layouts: [input.layout().clone(), result], dtypes };
            reduction.check((input.shape(), dtypes[0]), (job.layouts[1].shape(), dtypes[1]))?;
            let on_host = |options: &Options| ReducePlan::new(&job, Machine::host(), options);
            let plan = target.host_options().map(on_host).transpose()?;
            let call = Self { job, default_result: wanted.layout.is_none(), target: target.clone(), plan };
            Ok((call, size_of::<Self>()))
        })
    }

    /// The shape and strides of the result.
    pub fn result_layout(&self) -> &Layout {
        &self.job.layouts[1]
    }

    /// The time that [`run`](Self::run) is expected to take; none if the target is simulated.
    pub fn seconds(&self) -> Option<f64> {
        self.plan.as_ref().map(ReducePlan::seconds)
    }

    /// What was chosen and why; none if the target is simulated.
    pub fn explain(&self) -> Option<Explanation> {
        self.plan.as_ref().map(ReducePlan::explain)
    }

    /// Reduces tensors with the layouts and formats that it was planned for.
    pub fn run(&self, input: &View, out: &mut ViewMut) -> Result<()> {
        match (&self.target, &self.plan) {
            (Target::Tiles(target), _) => {
                ipu::reduce(&target.machine, input, &self.job.reduction, target.options.stochastic_rounding, out)
            }
            (Target::Host(_), plan) => plan.as_ref().expect("the host has a plan").run(input, out),
        }
    }
}

impl Target {
    /// Writes a reduction of `input`, or with [`Reduction::update`] combines it with what `out` holds.
    pub fn reduce(&self, input: &View, out: &mut ViewMut, reduction: &Reduction) -> Result<()> {
        let wanted = Wanted { dtype: out.dtype(), layout: Some(out.layout()) };
        ReduceCall::new(self, input, reduction, wanted)?.run(input, out)
    }

    /// A reduction in a new tensor of any format.
    pub fn reduce_as(&self, input: &View, reduction: &Reduction, dtype: DType) -> Result<Tensor> {
        let call = ReduceCall::new(self, input, reduction, dtype.into())?;
        let mut out = Tensor::zeros_like(dtype, call.result_layout())?;
        call.run(input, &mut out.view_mut())?;
        Ok(out)
    }
}

impl Conv {
    /// The gradient of the bias, from that of the output.
    pub fn bias_grad(&self, dy: &View) -> Result<Tensor> {
        self.target().reduce_as(dy, &self.bias_reduction(dy)?, Reduction::default_dtype(dy.dtype()))
    }

    /// Writes the gradient of the bias.
    pub fn bias_grad_into(&self, dy: &View, out: &mut ViewMut) -> Result<()> {
        self.target().reduce(dy, out, &self.bias_reduction(dy)?)
    }

    /// The reduction that gives the gradient of the bias, once `dy` is known to suit the layer.
    pub fn bias_reduction(&self, dy: &View) -> Result<Reduction> {
        self.params().check_shape(Role::Output, "dy", dy.shape())?;
        let axes = [0].into_iter().chain(2..dy.shape().len() as isize).collect();
        Ok(Reduction { axes: Some(axes), ..Reduction::all(ReduceOp::Add) })
    }
}
