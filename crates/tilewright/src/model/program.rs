//! A schedule with its plans and its constants, ready to run.

use std::sync::Arc;

use tilewright_core::ensure;
use tilewright_cpu::threads::{KeepAwake, with_scratch};
use tilewright_graph::{Argument, Buffer, Graph, Place, Schedule, Step, in_context};

use super::constants::Constants;
use super::work::{Work, host_options, packs, suited_to};
use crate::{DType, Dims, Layout, MemoryOrder, Options, PackedWeights, Result, Scalar, Target, Tensor, View, ViewMut};

/// A [`Model`](super::Model) compiled for inputs of one shape and layout.
#[derive(Debug)]
pub struct Program {
    pub(super) schedule: Schedule,
    pub(super) stages: Vec<Stage>,
    input_dtypes: Vec<DType>,
    options: Options,
}

/// What one step needs beside its description.
#[derive(Debug)]
pub(super) struct Stage {
    pub work: Work,
    /// For each input, its tensor if it is a constant that is not packed.
    constants: Vec<Option<Arc<Tensor>>>,
    weights: Option<Arc<PackedWeights>>,
    /// For messages.
    label: String,
}

/// Computes a constant on this processor.
pub(super) fn fold(schedule: Schedule) -> Result<Tensor> {
    let program = Program::new(&Graph::new(), schedule, &Target::default(), &Constants::default())?;
    let mut result = program.allocate_outputs()?.swap_remove(0);
    program.run(&[], &mut [result.view_mut()])?;
    Ok(result)
}

pub(super) fn view_of<'a>(buffer: &'a [u8], place: &Place) -> Result<View<'a>> {
    View::from_bytes(buffer, place.dtype, place.origin, place.layout.clone())
}

pub(super) fn label(graph: &Graph, step: &Step) -> String {
    let node = step.node.and_then(|node| graph.node(node));
    node.map_or("a constant or an output".into(), |(name, operator)| format!("node {name:?} ({operator})"))
}

/// Tells the two zeros apart, and takes any NaN for any other.
fn is_same(pair: (Scalar, Scalar)) -> bool {
    match pair {
        (Scalar::Float(a), Scalar::Float(b)) => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
        (a, b) => a == b,
    }
}

impl Stage {
    fn new(step: &Step, label: String, schedule: &Schedule, target: &Target, shared: &Constants) -> Result<Self> {
        let work = Work::new(step, target).map_err(in_context(|| label.clone()))?;
        let mut stage = Self { work, constants: vec![None; step.inputs.len()], weights: None, label };
        for (position, place) in step.inputs.iter().enumerate() {
            match place.buffer {
                Buffer::Constant(id) if position == 1 && packs(step) => {
                    stage.weights = Some(shared.weights(schedule, id, place)?)
                }
                Buffer::Constant(id) => stage.constants[position] = Some(shared.tensor(schedule, id)?),
                _ => {}
            }
        }
        Ok(stage)
    }
}

impl Program {
    pub(super) fn new(graph: &Graph, schedule: Schedule, target: &Target, shared: &Constants) -> Result<Self> {
        let target = &suited_to(&schedule, target);
        let stages = schedule.steps.iter().map(|step| Stage::new(step, label(graph, step), &schedule, target, shared));
        let input_dtypes = graph.inputs().iter().map(|input| input.dtype).collect();
        Ok(Self { stages: stages.collect::<Result<_>>()?, schedule, input_dtypes, options: host_options(target) })
    }

    /// Whether the inputs have the formats and layouts that it was compiled for, and any values that were compiled in.
    pub(super) fn takes(&self, inputs: &[View]) -> bool {
        let suits = |(argument, view): (&Argument, &View)| match argument {
            Argument::Layout(layout) => layout == view.layout(),
            Argument::Values(values) => {
                values.shape() == view.shape()
                    && values.tensor().is_ok_and(|held| held.view().scalars().zip(view.scalars()).all(is_same))
            }
        };
        inputs.iter().map(View::dtype).eq(self.input_dtypes.iter().copied())
            && self.schedule.arguments.iter().zip(inputs).all(suits)
    }

    /// The format and shape of each output.
    pub fn outputs(&self) -> &[(DType, Dims<usize>)] {
        &self.schedule.outputs
    }

    /// Tensors that [`run`](Self::run) can write.
    pub fn allocate_outputs(&self) -> Result<Vec<Tensor>> {
        self.outputs().iter().map(|(dtype, shape)| Tensor::zeros(*dtype, shape, MemoryOrder::ChannelsFirst)).collect()
    }

    /// Computes row-major outputs from inputs like those that it was prepared for.
    pub fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        self.run_reporting(inputs, outputs, &mut || {})
    }

    /// As [`run`](Self::run), calling `step_done` after each step.
    pub(super) fn run_reporting(
        &self,
        inputs: &[View],
        outputs: &mut [ViewMut],
        step_done: &mut dyn FnMut(),
    ) -> Result<()> {
        let suits = |(out, (dtype, shape)): (&ViewMut, &(DType, Dims<usize>))| {
            out.dtype() == *dtype && Layout::contiguous(shape).is_ok_and(|row_major| row_major == *out.layout())
        };
        let all_suit = outputs.len() == self.outputs().len() && outputs.iter().zip(self.outputs()).all(suits);
        ensure!(all_suit, "the outputs are {outputs:?}, but must be row-major {:?}", self.outputs());
        ensure!(self.takes(inputs), "the inputs are {inputs:?}, which the program was not prepared for");
        let formats = inputs.iter().map(View::format).chain(outputs.iter().map(ViewMut::format));
        for format in formats {
            ensure!(format == format.dtype().into(), "a model's tensors have no scale, but one is {format}");
        }
        let _awake = KeepAwake::begin();
        with_scratch(self.schedule.working_bytes() / size_of::<f32>(), |memory| {
            for (step, stage) in self.schedule.steps.iter().zip(&self.stages) {
                self.run_step(step, stage, bytemuck::cast_slice_mut(memory), inputs, outputs)
                    .map_err(in_context(|| stage.label.clone()))?;
                step_done();
            }
            Ok(())
        })?
    }

    fn run_step(
        &self,
        step: &Step,
        stage: &Stage,
        memory: &mut [u8],
        inputs: &[View],
        outputs: &mut [ViewMut],
    ) -> Result<()> {
        let (Place { buffer, origin, layout, dtype }, temporaries) = (&step.output, &self.schedule.temporaries);
        let written = if let Buffer::Temporary(number) = *buffer { temporaries[number].clone() } else { 0..0 };
        let (below, rest) = memory.split_at_mut(written.start);
        let (own, above) = rest.split_at_mut(written.len());
        let own = if let Buffer::Output(number) = *buffer { outputs[number].bytes_mut() } else { own };
        let mut out = ViewMut::from_bytes(own, *dtype, *origin, layout.clone())?;

        let mut views = Dims::new();
        for (place, constant) in step.inputs.iter().zip(&stage.constants) {
            views.push(match (place.buffer, constant, &stage.weights) {
                (Buffer::Input(number), ..) => view_of(inputs[number].bytes(), place)?,
                (Buffer::Temporary(number), ..) => match temporaries[number].start.checked_sub(written.end) {
                    Some(start) => view_of(&above[start..], place)?,
                    None => view_of(&below[temporaries[number].start..], place)?,
                },
                (_, Some(tensor), _) => view_of(tensor.view().into_bytes(), place)?,
                (_, None, Some(weights)) => weights.tensor().view(),
                (_, None, None) => unreachable!("each constant was fetched, and no step reads an output"),
            });
        }
        stage.work.run(&step.kernel, &views, stage.weights.as_deref(), &mut out, &self.options)
    }
}
