//! Convolution on the processor that this process runs on.

use std::sync::Arc;

use tilewright_cpu::conv::{self, ConvJob, ConvPlan, DoublePlan};

use crate::plan::Request;
use crate::{
    Constraints, DType, Epilogue, Explanation, Machine, Operands, Options, Result, View, ViewMut, Weights, cache,
    tuning,
};

/// A [`Plan`](crate::Plan) for this processor.
#[derive(Debug)]
pub struct HostPlan {
    pub(crate) plan: Engine,
    options: Options,
}

/// `f64` has an engine of its own; every other format is summed in `f32`.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "plans live behind an Arc, and the larger is the usual one")]
pub(crate) enum Engine {
    Single(ConvPlan),
    Double(DoublePlan),
}

macro_rules! in_either_engine {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        impl Engine {$(
            #[inline]
            pub fn $name(&self, $($argument: $kind),*) -> $result {
                match self {
                    Self::Single(plan) => plan.$name($($argument),*),
                    Self::Double(plan) => plan.$name($($argument),*),
                }
            }
        )*}
    };
}

in_either_engine! {
    fn job() -> &ConvJob;
    fn seconds() -> f64;
    fn scratch_bytes() -> u64;
    fn size_in_bytes() -> usize;
    fn constraints() -> Constraints;
    fn explain() -> Explanation;
    fn run(first: &View, second: conv::Weights, epilogue: &Epilogue, out: &mut ViewMut) -> Result<()>;
}

impl Engine {
    fn shortlist(job: &ConvJob, options: &Options, count: usize) -> Result<Vec<Self>> {
        if job.dtypes.contains(&DType::F64) {
            return Ok(vec![Self::Double(DoublePlan::new(job, Machine::host(), options)?)]);
        }
        Ok(ConvPlan::shortlist(job, Machine::host(), options, count)?.into_iter().map(Self::Single).collect())
    }
}

impl HostPlan {
    /// The tuned plan if there is one, or else the planner's.
    pub(crate) fn cached(request: &Request, options: &Options) -> Result<Arc<Self>> {
        let fits =
            |held: &Self| held.takes(request) && held.plan.job().params == *request.params && held.options == *options;
        cache::get_or_make((request, options), fits, || {
            let job = conv_job(request);
            let best = |options: &Options| Engine::shortlist(&job, options, 1).map(|mut plans| plans.swap_remove(0));
            // A winner may not suit these strides, or this release.
            let tuned = tuning::winner(request, options)
                .and_then(|plan_constraints| best(&Options { plan_constraints, ..options.clone() }).ok());
            let plan = tuned.map_or_else(|| best(options), Ok)?;
            let bytes = plan.size_in_bytes() + size_of::<Options>();
            Ok((Self { plan, options: options.clone() }, bytes))
        })
    }

    /// The planner's best few, best first.
    pub(crate) fn shortlist(request: &Request, options: &Options, count: usize) -> Result<Vec<Arc<Self>>> {
        let plans = Engine::shortlist(&conv_job(request), options, count)?;
        Ok(plans.into_iter().map(|plan| Arc::new(Self { plan, options: options.clone() })).collect())
    }

    /// Whether the request's tensors are the ones that were planned for.
    fn takes(&self, request: &Request) -> bool {
        let job = self.plan.job();
        (job.pass, job.packed, job.dtypes) == (request.pass, request.packed, request.dtypes)
            && job.layouts.each_ref() == request.layouts
    }

    pub(crate) fn run(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        let second = match operands.second {
            Weights::Plain(view) => conv::Weights::Plain(view),
            Weights::Packed(packed) => conv::Weights::Packed(packed),
        };
        self.plan.run(operands.first, second, &operands.epilogue, out)
    }
}

fn conv_job(request: &Request) -> ConvJob {
    let Request { params, pass, layouts, dtypes, packed } = *request;
    ConvJob { params: params.clone(), pass, layouts: layouts.map(Clone::clone), dtypes, packed }
}
