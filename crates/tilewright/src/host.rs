//! Convolution on the processor that this process runs on.

use std::sync::Arc;

use tilewright_core::ensure;
use tilewright_cpu::conv::{self, ConvJob, ConvPlan};

use crate::plan::Request;
use crate::{Machine, Operands, Options, Result, ViewMut, Weights, cache, tuning};

/// A [`Plan`](crate::Plan) for this processor.
#[derive(Debug)]
pub struct HostPlan {
    pub(crate) plan: ConvPlan,
    options: Options,
}

impl HostPlan {
    /// The tuned plan if there is one, or else the planner's.
    pub(crate) fn cached(request: &Request, options: &Options) -> Result<Arc<Self>> {
        let fits =
            |held: &Self| held.takes(request) && held.plan.job().params == *request.params && held.options == *options;
        cache::get_or_make((request, options), fits, || {
            let (job, machine) = (conv_job(request, options)?, Machine::host());
            // A winner may not suit these strides, or this release.
            let tuned = tuning::winner(request, options).and_then(|plan_constraints| {
                ConvPlan::new(&job, machine, &Options { plan_constraints, ..options.clone() }).ok()
            });
            let plan = tuned.map_or_else(|| ConvPlan::new(&job, machine, options), Ok)?;
            let bytes = plan.size_in_bytes() + size_of::<Options>();
            Ok((Self { plan, options: options.clone() }, bytes))
        })
    }

    /// The planner's best few, best first.
    pub(crate) fn shortlist(request: &Request, options: &Options, count: usize) -> Result<Vec<Arc<Self>>> {
        let plans = ConvPlan::shortlist(&conv_job(request, options)?, Machine::host(), options, count)?;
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

fn conv_job(request: &Request, options: &Options) -> Result<ConvJob> {
    ensure!(options.threads != Some(0), "threads is 0; it must be at least 1");
    let Request { params, pass, layouts, dtypes, packed } = *request;
    Ok(ConvJob { params: params.clone(), pass, layouts: layouts.map(Clone::clone), dtypes, packed })
}
