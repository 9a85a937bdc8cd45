//! Reductions on the CPU.

mod cost;
mod space;

use tilewright_core::{Cast, DType, Dims, Layout, MemoryOrder, Reduction, Result, Tensor, View, ViewMut, ensure};
use tilewright_planner::{Explanation, RunnerUp, Unit};
use tilewright_streams::Base;
use tilewright_streams::reduce::{Method, Reducer};

use crate::crew::Crew;
use crate::{Machine, Options, threads};
use space::{Choice, Merged};

/// Plans that an explanation shows.
const EXPLAINED: usize = 4;

/// A reduction of tensors with known formats and strides.
#[derive(Clone, Debug, PartialEq)]
pub struct ReduceJob {
    /// What to compute.
    pub reduction: Reduction,
    /// The input and the output.
    pub layouts: [Layout; 2],
    /// Their formats.
    pub dtypes: [DType; 2],
}

/// How one reduction is done.
#[derive(Clone, Debug)]
pub struct ReducePlan {
    job: ReduceJob,
    machine: Machine,
    options: Options,
    crew: Crew,
    /// None if the input is empty.
    work: Option<Work>,
}

#[derive(Clone, Debug)]
struct Work {
    choice: Choice,
    /// Where the schedule's axes start, which is not at index zero if a stride is negative.
    origins: [isize; 2],
}

impl ReducePlan {
    /// The plan with the lowest estimate.
    pub fn new(job: &ReduceJob, machine: &Machine, options: &Options) -> Result<Self> {
        Ok(Self::shortlist(job, machine, options, 1)?.swap_remove(0))
    }

    /// Up to `count` plans that differ in method or axes, best first; at least one.
    pub fn shortlist(job: &ReduceJob, machine: &Machine, options: &Options, count: usize) -> Result<Vec<Self>> {
        let [input, out] = [0, 1].map(|tensor| (job.layouts[tensor].shape(), job.dtypes[tensor]));
        job.reduction.check(input, out)?;
        let crew = Crew::new(machine, options)?;
        let plan = |work| Self { job: job.clone(), machine: machine.clone(), options: options.clone(), crew, work };
        if job.layouts[0].is_empty() {
            return Ok(vec![plan(None)]);
        }
        let merged = Merged::new(job, machine, crew)?;
        let choices = merged.search(options, count)?.into_iter();
        Ok(choices.map(|choice| plan(Some(Work { choice, origins: merged.origins }))).collect())
    }

    /// The estimate.
    pub fn seconds(&self) -> f64 {
        self.work.as_ref().map_or(0.0, |work| work.choice.estimate.cycles() / self.machine.clock_hz)
    }

    /// The scratch that a run uses, over all threads.
    pub fn scratch_bytes(&self) -> u64 {
        self.work.as_ref().map_or(0, |work| work.choice.scratch_bytes())
    }

    /// A short name for the kernels.
    pub fn method(&self) -> String {
        let Some(Work { choice: Choice { schedule, .. }, .. }) = &self.work else { return "empty".into() };
        let name = match schedule.method {
            Method::Contiguous => "contiguous",
            Method::ShortRows => "short rows",
            Method::Strided => "strided",
            Method::Folded(_) => "strided, folded",
            Method::StridedOuter(_) => "strided, outer axis",
        };
        format!("{name}{}", if schedule.staged { ", staged" } else { "" })
    }

    /// What was chosen and why. This searches again, to find the runners-up.
    pub fn explain(&self) -> Explanation {
        let rivals = Self::shortlist(&self.job, &self.machine, &self.options, EXPLAINED).unwrap_or_default();
        let rival =
            |plan: &Self| RunnerUp { method: plan.method(), time: plan.seconds(), temp_bytes: plan.scratch_bytes() };
        let choice = self.work.as_ref().map(|work| &work.choice);
        Explanation {
            method: self.method(),
            decisions: choice.map_or_else(Vec::new, Choice::decisions),
            unit: Unit::Seconds,
            time: self.seconds(),
            terms: choice.map_or_else(Vec::new, |choice| choice.estimate.terms(self.machine.clock_hz)),
            temp_bytes: self.scratch_bytes(),
            runners_up: rivals.iter().skip(1).map(rival).collect(),
        }
    }

    /// Does the job. Tensors must have the job's layouts and formats.
    pub fn run(&self, input: &View, out: &mut ViewMut) -> Result<()> {
        let ReduceJob { reduction, layouts, dtypes } = &self.job;
        ensure!(
            [input.layout(), out.layout()] == layouts.each_ref() && [input.dtype(), out.dtype()] == *dtypes,
            "the tensors are {input:?} and {out:?}, but the plan is for {dtypes:?} {layouts:?}"
        );
        let Some(Work { choice: Choice { schedule, workers, .. }, origins }) = &self.work else {
            return self.run_on_nothing(input.shape(), out);
        };
        let tensors = [
            (Base::of(input).offset(origins[0]), input.format()),
            (Base::of_mut(out).offset(origins[1]), out.format()),
        ];
        let (reducer, crew) =
            (Reducer::new(self.crew.isa, schedule, reduction, tensors), Crew { threads: *workers, ..self.crew });
        let (blocks, parts, floats) = (schedule.blocks(), schedule.parts(), schedule.worker_bytes() / 4);
        let reduce_parts = |shared: Base| {
            crew.share_with_scratch(blocks * parts, floats, |units, scratch| {
                for unit in units {
                    // SAFETY: the schedule was made for these tensors, and each task has parts of its own.
                    unsafe { reducer.reduce_part(unit % blocks, unit / blocks, shared, scratch.as_mut_ptr().cast()) }
                }
            })
        };
        if parts == 1 {
            return reduce_parts(Base::new(std::ptr::null_mut(), 1));
        }
        threads::with_scratch(schedule.shared_bytes() / 4, |shared| {
            let shared = Base::new(shared.as_mut_ptr().cast(), 1);
            reduce_parts(shared)?;
            crew.for_cycles(schedule.shared_bytes() as f64 / 16.0).share_with_scratch(
                blocks,
                floats,
                |blocks, scratch| {
                    // SAFETY: every part is done, and each task has blocks of its own.
                    blocks
                        .for_each(|block| unsafe { reducer.combine_parts(block, shared, scratch.as_mut_ptr().cast()) })
                },
            )
        })?
    }

    /// An empty input gives what one with the identity along its empty axes does.
    #[cold]
    fn run_on_nothing(&self, shape: &[usize], out: &mut ViewMut) -> Result<()> {
        let reduction = &self.job.reduction;
        let Some(identity) = reduction.op.identity().filter(|_| !out.layout().is_empty()) else { return Ok(()) };
        let dtype = if out.dtype().is_float() { DType::F64 } else { out.dtype() };
        let mut value = Tensor::zeros(dtype, &[], MemoryOrder::default())?;
        value.view_mut().assign_scalars([identity], &Cast::default());
        let sizes = shape.iter().zip(reduction.reduced_axes(shape.len())?);
        let shape: Dims<_> = sizes.map(|(&size, reduced)| if reduced { 1 } else { size }).collect();
        let input = value.view().rearranged(0, value.layout().broadcast_to(&shape)?)?;
        let layouts = [input.layout().clone(), out.layout().clone()];
        let job = ReduceJob { reduction: reduction.clone(), layouts, dtypes: [dtype, out.dtype()] };
        Self::new(&job, &self.machine, &self.options)?.run(&input, out)
    }
}
