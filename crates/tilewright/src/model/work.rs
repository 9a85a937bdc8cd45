//! One step of a schedule, planned for a target.

use tilewright_core::ensure;
use tilewright_cpu::reduce::{ReduceJob, ReducePlan};
use tilewright_cpu::{cast, map, resample, rows};
use tilewright_graph::{Buffer, Kernel, Schedule, Step};

use crate::map::MapInput;
use crate::plan::Request;
use crate::{
    Cast, DType, Dims, Epilogue, Layout, Machine, Operands, Options, PackedWeights, Pass, Plan, Result, Target, View,
    ViewMut, Weights,
};

/// The plan of a kernel that has one.
#[derive(Debug)]
pub(super) enum Work {
    Conv(Plan),
    Reduce(Box<ReducePlan>),
    Unplanned,
}

/// The options of the steps that run on this processor, which on a tile machine are all but the convolutions.
pub(super) fn host_options(target: &Target) -> Options {
    if let Target::Host(options) = target { options.clone() } else { Options::default() }
}

/// What a graph needs to rewrite itself for this processor. Those rewrites depend on the batch size and change bits.
pub(super) fn cache_bytes(target: &Target) -> Option<usize> {
    matches!(target, Target::Host(options) if !options.reproducible).then(|| Machine::host().l3_bytes)
}

/// Lays the working memory out for several threads, as far as the last cache has room.
pub(super) fn suit_threads(schedule: &mut Schedule, target: &Target) {
    let machine = Machine::host();
    if matches!(target, Target::Host(options) if options.threads.unwrap_or(machine.threads) > 1) {
        schedule.keep_threads_apart(machine.l3_bytes);
    }
}

/// The target, told to expect weights from memory if the schedule's are more than the last cache holds.
pub(super) fn suited_to(schedule: &Schedule, target: &Target) -> Target {
    let weights = schedule.steps.iter().filter(|step| packs(step)).map(|step| step.inputs[1].layout.len());
    match target {
        Target::Host(options) if weights.sum::<usize>() * size_of::<f32>() > Machine::host().l3_bytes => {
            Target::Host(Options { cold_weights: true, ..options.clone() })
        }
        _ => target.clone(),
    }
}

/// Whether the step's second operand is a constant that is packed ahead of the call.
pub(super) fn packs(step: &Step) -> bool {
    matches!(step.kernel, Kernel::Conv(_)) && matches!(step.inputs[1].buffer, Buffer::Constant(_))
}

impl Work {
    pub fn new(step: &Step, target: &Target) -> Result<Self> {
        let (first, out) = (&step.inputs.first().unwrap_or(&step.output), &step.output);
        Ok(match &step.kernel {
            Kernel::Conv(convolution) => {
                let (packed, second) = (packs(step), &step.inputs[1].layout);
                let second = if packed { &Layout::contiguous(second.shape())? } else { second };
                let (params, layouts) = (&convolution.params, [&first.layout, second, &out.layout]);
                let request = Request { params, pass: Pass::Forward, layouts, dtypes: [DType::F32; 3], packed };
                // The simulator has no axis for groups.
                let on_host = convolution.is_stack() && matches!(target, Target::Tiles(_));
                Self::Conv(Plan::new(&request, &if on_host { Target::default() } else { target.clone() })?)
            }
            Kernel::Reduce(reduction) => {
                let (layouts, dtypes) = ([first.layout.clone(), out.layout.clone()], [first.dtype, out.dtype]);
                let job = ReduceJob { reduction: reduction.clone(), layouts, dtypes };
                Self::Reduce(Box::new(ReducePlan::new(&job, Machine::host(), &host_options(target))?))
            }
            _ => Self::Unplanned,
        })
    }

    /// `inputs` has the copy that `packed` holds in the weights' place.
    pub fn run(
        &self,
        kernel: &Kernel,
        inputs: &[View],
        packed: Option<&PackedWeights>,
        out: &mut ViewMut,
        options: &Options,
    ) -> Result<()> {
        match (kernel, self) {
            (Kernel::Conv(convolution), Self::Conv(plan)) => {
                let epilogue = Epilogue {
                    bias: inputs.get(2).filter(|_| convolution.bias),
                    residual: inputs.last().filter(|_| convolution.residual),
                    activation: convolution.activation,
                };
                let second = packed.map_or(Weights::Plain(&inputs[1]), Weights::Packed);
                plan.run(&Operands { pass: Pass::Forward, first: &inputs[0], second, epilogue }, out)
            }
            (Kernel::Reduce(_), _) if inputs.get(1).is_some_and(|needed| !needed.bytes().contains(&1)) => Ok(()),
            (Kernel::Reduce(_), Self::Reduce(plan)) => plan.run(&inputs[0], out),
            (Kernel::Map(expr), _) => {
                map::map(expr, &inputs.iter().map(MapInput::Tensor).collect::<Dims<_>>(), out, options)
            }
            (Kernel::Cast(settings), _) => cast::cast(&inputs[0], out, settings, options),
            (Kernel::Resample(resampling), _) => resample::resample(resampling, &inputs[0], out, options),
            (&Kernel::Rows(op), _) => rows::rows(op, &inputs[0], &inputs[1..], out, options),
            (&Kernel::Gather(axis), _) => gather(axis, &inputs[0], &inputs[1], out, options),
            (Kernel::Conv(_) | Kernel::Reduce(_), _) => unreachable!("`new` plans these"),
        }
    }
}

fn gather(axis: usize, data: &View, indices: &View, out: &mut ViewMut, options: &Options) -> Result<()> {
    let (size, bytes) = (data.shape()[axis] as i64, data.dtype().size());
    let mut shape = Dims::from_slice(data.shape());
    shape[axis] = 1;
    let (from, to) = (Layout::new(&shape, data.layout().strides())?, Layout::new(&shape, out.layout().strides())?);
    let adjacent = from == to && to == Layout::contiguous(&shape)?;
    let (values, steps) = (indices.elements::<i64>()?, [data.layout().strides()[axis], out.layout().strides()[axis]]);
    for (place, offset) in indices.layout().offsets().enumerate() {
        let index = values[indices.origin().wrapping_add_signed(offset)];
        ensure!((-size..size).contains(&index), "index {index} is outside an axis of {size}");
        let source = data.origin().wrapping_add_signed(index.rem_euclid(size) as isize * steps[0]);
        let target = out.origin().wrapping_add_signed(place as isize * steps[1]);
        if adjacent {
            let len = to.len() * bytes;
            out.bytes_mut()[target * bytes..][..len].copy_from_slice(&data.bytes()[source * bytes..][..len]);
        } else {
            let mut slice = out.reborrow().rearranged(target, to.clone())?;
            cast::cast(&data.clone().rearranged(source, from.clone())?, &mut slice, &Cast::default(), options)?;
        }
    }
    Ok(())
}
