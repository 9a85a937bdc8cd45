//! One call of a plan: its tensors and scratch, and its tasks on threads.

use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;
use tilewright_core::conv::Role;
use tilewright_core::{Dims, Epilogue, MemoryOrder, Result, Tensor, View, ViewMut, ensure};
use tilewright_kernels::product::{W, X, Y};
use tilewright_kernels::{Codec, Loop, Nest, Place, SharedPlace, finish};

use super::block::has_results;
use super::choice::WeightStaging;
use super::job::check_dtype;
use super::run::{Finish, Staged, Tensors, Worker};
use super::{ConvPlan, Weights};
use crate::threads::{for_each_task, with_denormals_flushed, with_scratch};

/// Elements that one task adds up, of the parts of a sum.
const PARTIAL_RUN: usize = 8 << 10;

/// A bias or a residual, with its steps in the problem's terms.
type Addend<'a> = (View<'a>, Dims<isize>);

struct Call<'a> {
    plan: &'a ConvPlan,
    places: [SharedPlace<'a>; 3],
    scratch: SharedPlace<'a>,
    finish: Option<&'a Finish<'a>>,
}

impl ConvPlan {
    /// Does the job. Tensors must have the job's layouts and formats.
    pub fn run(&self, first: &View, second: Weights, epilogue: &Epilogue, out: &mut ViewMut) -> Result<()> {
        let copy;
        let (second, packed) = match second {
            Weights::Plain(view) => (view, None),
            Weights::Packed(packed) => {
                copy = packed.tensor().view();
                (&copy, Some(packed))
            }
        };
        ensure!(packed.is_some() == self.job.packed, "the plan and the call differ in whether the weights are packed");
        self.job.check_operand(X, first.dtype(), first.layout())?;
        self.job.check_operand(W, second.dtype(), second.layout())?;
        self.job.check_operand(Y, out.dtype(), out.layout())?;

        let isa = self.crew.isa;
        let mut residual_copy = None;
        let addends = self.addends(epilogue, out.shape(), &mut residual_copy)?;
        let codecs =
            addends.each_ref().map(|addend| addend.as_ref().and_then(|(view, _)| Codec::reading(isa, view.format())));
        let addend = |at: usize| {
            addends[at].as_ref().map(|(view, steps)| (SharedPlace::reading(view, codecs[at].as_ref()), steps.clone()))
        };
        let finish =
            (!epilogue.is_empty()).then(|| Finish { addends: [addend(0), addend(1)], activation: epilogue.activation });
        if out.layout().is_empty() {
            return Ok(());
        }

        let codecs = [
            Codec::reading(isa, first.format()),
            Codec::reading(isa, second.format()),
            Codec::writing(isa, out.format()),
        ];
        // SAFETY: no two tasks write the same results, and the parts of a sum are added only after all have ended.
        let result = unsafe { SharedPlace::writing(out, codecs[Y].as_ref()) };
        let operand = |view, index: usize| match self.schedule.choice.rewrite.pair {
            true => SharedPlace::reading_pairs(view),
            false => SharedPlace::reading(view, codecs[index].as_ref()),
        };
        let mut places = [operand(first, X), operand(second, W), result];
        if self.schedule.choice.rewrite.swap {
            places.swap(X, W);
        }
        with_scratch(self.scratch.floats(), |scratch| {
            // SAFETY: each worker has a stretch of its own; the rest is written in one round and read in the next.
            let scratch = unsafe { SharedPlace::scratch(scratch) };
            let call = Call { plan: self, places, scratch, finish: finish.as_ref() };
            with_denormals_flushed(self.crew.flush_denormals, || {
                match (self.schedule.choice.weights, packed) {
                    (WeightStaging::Ahead, Some(packed)) => {
                        // SAFETY: each task packs panels of its own.
                        let pack = |floats: &mut [f32]| call.pack(unsafe { SharedPlace::scratch(floats) });
                        let packing = packed.packing(&self.signature, self.schedule.packed_floats(), pack)?;
                        call.compute(Some(SharedPlace::reading(&packing.view(), None)));
                    }
                    (WeightStaging::Ahead, None) => {
                        let weights = call.scratch.at((self.scratch.each * self.scratch.workers) as isize);
                        call.pack(weights);
                        call.compute(Some(weights));
                    }
                    _ => call.compute(None),
                }
                Ok(())
            })
        })?
    }

    /// The bias and the residual, with their steps. A residual whose axes cannot be flattened as the result's were is
    /// copied first.
    fn addends<'a>(
        &self,
        epilogue: &Epilogue<'a>,
        shape: &[usize],
        copy: &'a mut Option<Tensor>,
    ) -> Result<[Option<Addend<'a>>; 2]> {
        let (job, problem) = (&self.job, &self.schedule.problem);
        let mut addends = [None, None];
        if let Some(bias) = epilogue.bias {
            check_dtype("bias", bias.dtype())?;
            let leading = shape.len() - job.params.axes.len();
            let channels: usize = shape[1..leading].iter().product();
            ensure!(job.pass.roles()[Y] != Role::Weights, "a weight gradient takes no bias");
            ensure!(bias.shape() == [channels], "bias has shape {:?}, but must have shape [{channels}]", bias.shape());
            let mut strides = Dims::from_elem(0, shape.len());
            strides[1] = bias.layout().strides()[0] * if leading == 3 { shape[2] as isize } else { 1 };
            strides[leading - 1] = bias.layout().strides()[0];
            addends[0] = problem.result_steps(job, &strides).map(|steps| (bias.clone(), steps));
        }
        if let Some(residual) = epilogue.residual {
            check_dtype("residual", residual.dtype())?;
            ensure!(
                residual.shape() == shape,
                "residual has shape {:?}, but must have shape {shape:?}",
                residual.shape()
            );
            let with_steps =
                |view: View<'a>| problem.result_steps(job, view.layout().strides()).map(|steps| (view, steps));
            addends[1] = with_steps(residual.clone());
            if addends[1].is_none() {
                let copy = copy.insert(Tensor::zeros(residual.format(), shape, MemoryOrder::ChannelsFirst)?);
                crate::cast::cast(residual, &mut copy.view_mut(), &Default::default(), &Default::default())?;
                addends[1] = with_steps(copy.view());
            }
        }
        Ok(addends)
    }
}

impl<'a> Call<'a> {
    fn worker<'b>(&'b self, worker: usize, tensors: Tensors<'b>, variants: &'b [usize]) -> Worker<'b> {
        let each = self.plan.scratch.each;
        let scratch = self.scratch.at((worker * each) as isize).get().limited(each);
        Worker::new(&self.plan.schedule, self.plan.crew.isa, tensors, scratch, variants)
    }

    fn tensors(&self, packed: Option<SharedPlace<'a>>) -> Tensors<'a> {
        Tensors { places: self.places.map(SharedPlace::get), packed: packed.map(SharedPlace::get), finish: self.finish }
    }

    /// Where the sums of a part after the first go.
    fn partial(&self, part: usize) -> Place<'a> {
        let scratch = self.plan.scratch;
        let start = scratch.each * scratch.workers + scratch.weights + (part - 1) * scratch.partial;
        self.scratch.at(start as isize).get().limited(scratch.partial)
    }

    fn pack(&self, packed: SharedPlace) {
        let schedule = &self.plan.schedule;
        let tasks = if schedule.problem.classes.is_empty() { 0 } else { schedule.packing_tasks() };
        for_each_task(schedule.choice.workers, tasks, &|worker, number| {
            let task = schedule.packing_task(number);
            let tensors = Tensors { packed: Some(packed.get()), ..self.tensors(None) };
            self.worker(worker, tensors, &task.variants).pack_ahead(&task.region);
        });
    }

    fn compute(&self, packed: Option<SharedPlace>) {
        let (schedule, shares_sums) = (&self.plan.schedule, self.plan.scratch.parts > 1);
        let compute = |worker: usize, number: usize, staged: &mut Staged| {
            let task = schedule.task(number);
            let next = (schedule.choice.prefetch && number + 1 < schedule.tasks()).then(|| schedule.task(number + 1));
            let mut tensors = Tensors { packed: packed.map(SharedPlace::get), ..self.tensors(None) };
            tensors.finish = tensors.finish.filter(|_| !shares_sums);
            if task.part > 0 {
                tensors.places[Y] = self.partial(task.part);
            }
            let worker = self.worker(worker, tensors, &task.variants);

            if !worker.compute(&task.region, staged, next.as_ref()) {
                worker.repair(&task.region, self.plan.careful());
                *staged = Staged::default();
            }
        };
        if schedule.choice.workers == 1 {
            let mut staged = Staged::default();
            (0..schedule.tasks()).for_each(|number| compute(0, number, &mut staged));
        } else {
            on_threads(schedule.choice.workers, schedule.tasks(), &compute);
        }
        if shares_sums {
            self.add_parts();
        }
    }

    fn add_parts(&self) {
        let (plan, schedule) = (self.plan, &self.plan.schedule);
        let (workers, len) = (schedule.choice.workers, plan.job.layouts[Y].len());
        for_each_task(workers, len.div_ceil(PARTIAL_RUN), &|_, run| {
            let start = run * PARTIAL_RUN;
            let nest = Nest::from_slice(&[Loop::new(PARTIAL_RUN.min(len - start), [1, 0, 1, 1])]);
            let result = self.places[Y].get().at(start as isize);
            for part in 1..plan.scratch.parts {
                let places = [result, Place::reading(&[-0.0]), self.partial(part).at(start as isize), result];
                finish(plan.crew.isa, places, nest.clone(), None);
            }
        });
        let first_parts = if self.finish.is_some() { schedule.tasks() / plan.scratch.parts } else { 0 };
        for_each_task(workers, first_parts, &|worker, number| {
            let task = schedule.task(number);
            if has_results(&task.region) {
                self.worker(worker, self.tensors(None), &task.variants).apply_epilogue(&task.region);
            }
        });
    }
}

/// Apart from the single thread's path, which should not pay for this stack frame.
#[inline(never)]
fn on_threads(workers: usize, tasks: usize, compute: &(dyn Fn(usize, usize, &mut Staged) + Sync)) {
    let mut staged = SmallVec::<[Mutex<Staged>; 32]>::new();
    staged.resize_with(workers, Mutex::default);
    for_each_task(workers, tasks, &|worker, number| {
        compute(worker, number, &mut staged[worker].lock().unwrap_or_else(PoisonError::into_inner));
    });
}
