//! Running a job on made-up data, to time a plan and to check it.

mod sample;

use std::time::{Duration, Instant};

use crate::ipu::{self, Precision};
use crate::{
    Cast, DType, Epilogue, Job, MemoryOrder, Operands, PackedWeights, Plan, Result, Target, Tensor, ViewMut, Weights,
};

/// Calls are timed in batches at least this long, so that reading the clock does not count.
const SHORTEST_BATCH: f64 = 20e-6;

/// Seeded, zero-mean operands for a job, and room for its result.
#[derive(Debug)]
pub struct Trial<'a> {
    job: &'a Job,
    first: Tensor,
    second: Tensor,
    packed: Option<PackedWeights>,
    result: Tensor,
}

impl<'a> Trial<'a> {
    /// Allocates and fills the job's tensors.
    pub fn new(job: &'a Job) -> Result<Self> {
        job.layer.validate()?;
        let (roles, dtypes, mut random) = (job.pass.roles(), job.dtypes()?, fastrand::Rng::with_seed(0));
        // All are allocated before any is touched, so that a job too large for the machine fails at once.
        let [first, second, result] =
            [0, 1, 2].map(|at| Tensor::zeros(dtypes[at], &job.layer.shape(roles[at]), job.order(roles[at])));
        let (mut first, mut second, result) = (first?, second?, result?);
        fill(&mut first, &mut random)?;
        fill(&mut second, &mut random)?;
        let packed = job.packs().then(|| PackedWeights::new(&second.view())).transpose()?;
        Ok(Self { job, first, second, packed, result })
    }

    /// Runs the plan once.
    pub fn run(&mut self, plan: &Plan) -> Result<()> {
        self.with_operands(|operands, out| plan.run(operands, out))
    }

    /// The seconds that one call takes: the lower quartile over about `budget`, after a call to warm up.
    ///
    /// If that call alone takes ten times the budget and half a second, it is the only one.
    pub fn time(&mut self, plan: &Plan, budget: Duration) -> Result<f64> {
        let mut per_call = |calls: u32| -> Result<f64> {
            self.with_operands(|operands, out| {
                let start = Instant::now();
                (0..calls).try_for_each(|_| plan.run(operands, out))?;
                Ok(start.elapsed().as_secs_f64() / f64::from(calls))
            })
        };
        let warm_up = per_call(1)?;
        if warm_up > 10.0 * budget.as_secs_f64().max(0.05) {
            return Ok(warm_up);
        }
        let start = Instant::now();
        let mut samples = vec![per_call(1)?];
        let calls = (SHORTEST_BATCH / samples[0]).clamp(1.0, 1000.0) as u32;
        while start.elapsed() < budget {
            samples.push(per_call(calls)?);
        }
        samples.sort_by(f64::total_cmp);
        Ok(samples[samples.len() / 4])
    }

    /// The relative RMS error of the last result against the definition in `f64`, over a seeded sample of elements.
    pub fn error(&self) -> Result<f64> {
        let [first, second, result] = [&self.first, &self.second, &self.result].map(as_f64);
        Ok(sample::relative_error(&self.job.layer, self.job.pass, [&first?.view(), &second?.view(), &result?.view()]))
    }

    /// The largest [`error`](Self::error) that the job's result format allows, and its partial sums on a tile machine.
    pub fn tolerance(&self) -> f64 {
        let stored: f64 = match self.result.dtype() {
            DType::F64 | DType::F32 => 1e-5,
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            _ => 0.25,
        };
        let sums_in_half = |job: ipu::Job| {
            let partials = job.options.partials_type.min(job.options.inter_tile_partials_type);
            job.input_type == Precision::Quarter || partials == Precision::Half
        };
        // Each rounding to half adds about 2e-4, at random; this allows for ten thousand.
        if self.job.on_tiles().is_ok_and(sums_in_half) { stored.max(2e-2) } else { stored }
    }

    fn with_operands<T>(&mut self, work: impl FnOnce(&Operands, &mut ViewMut) -> T) -> T {
        let (first, second) = (self.first.view(), self.second.view());
        let second = self.packed.as_ref().map_or(Weights::Plain(&second), Weights::Packed);
        let operands = Operands { pass: self.job.pass, first: &first, second, epilogue: Epilogue::default() };
        work(&operands, &mut self.result.view_mut())
    }
}

fn fill(tensor: &mut Tensor, random: &mut fastrand::Rng) -> Result<()> {
    if tensor.dtype() != DType::F32 {
        let mut floats = Tensor::zeros_like(DType::F32, tensor.layout())?;
        fill(&mut floats, random)?;
        return Target::default().cast(&floats.view(), &mut tensor.view_mut(), &Cast::default());
    }
    tensor.view_mut().elements_mut::<f32>()?.fill_with(|| 2.0 * random.f32() - 1.0);
    Ok(())
}

fn as_f64(tensor: &Tensor) -> Result<Tensor> {
    let mut wide = Tensor::zeros(DType::F64, tensor.shape(), MemoryOrder::ChannelsFirst)?;
    Target::default().cast(&tensor.view(), &mut wide.view_mut(), &Cast::default())?;
    Ok(wide)
}
