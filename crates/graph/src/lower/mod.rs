//! From a graph's operators to a network's few operations, which infers every shape on the way.

mod call;
mod conv;
mod elementwise;
mod index;
mod normalize;
mod pool;
mod reduce;
mod resize;
mod shape;

use std::sync::Arc;

use call::Call;
use tilewright_core::{DType, Layout, Result, ensure};

use crate::graph::Source;
use crate::network::{Network, Op};
use crate::{Constant, Graph, Id, Runner, in_context};

/// What a graph is compiled for, for one of its inputs.
#[derive(Clone, Debug)]
pub enum Argument {
    /// Any values, laid out like this.
    Layout(Layout),
    /// These values, because they decide a shape.
    Values(Arc<Constant>),
}

#[derive(Debug)]
enum Lowering {
    One(fn(&mut Call) -> Result<Id>),
    Several(fn(&mut Call) -> Result<Vec<Id>>),
}

#[derive(Debug)]
pub(crate) struct Operator {
    pub name: &'static str,
    /// Inputs from this position on are settings, such as axes and sizes, whose values are needed to compile it.
    pub first_setting: usize,
    lowering: Lowering,
}

impl Operator {
    const fn new(name: &'static str, lower: fn(&mut Call) -> Result<Id>) -> Self {
        Self { name, first_setting: usize::MAX, lowering: Lowering::One(lower) }
    }

    const fn several(name: &'static str, lower: fn(&mut Call) -> Result<Vec<Id>>) -> Self {
        Self { name, first_setting: usize::MAX, lowering: Lowering::Several(lower) }
    }

    const fn settings_from(self, first_setting: usize) -> Self {
        Self { first_setting, ..self }
    }

    /// Whether its result depends on more than its inputs' shapes.
    pub fn reads_values(&self) -> bool {
        !matches!(self.name, "Shape" | "Size")
    }
}

fn operators() -> impl Iterator<Item = &'static Operator> {
    let families = [
        conv::OPERATORS,
        elementwise::OPERATORS,
        index::OPERATORS,
        normalize::OPERATORS,
        pool::OPERATORS,
        reduce::OPERATORS,
        resize::OPERATORS,
        shape::OPERATORS,
    ];
    families.into_iter().flatten()
}

pub(crate) fn operator(name: &str) -> Option<&'static Operator> {
    operators().find(|operator| operator.name == name)
}

/// The name of every operator that a graph may use.
pub fn operator_names() -> impl Iterator<Item = &'static str> {
    operators().map(|operator| operator.name)
}

/// A graph's value in the network. One of 16-bit floats is held, and computed with, as `f32`.
#[derive(Clone, Copy)]
struct Lowered {
    id: Id,
    declared: DType,
}

impl Lowered {
    fn new(network: &mut Network, id: Id) -> Result<Self> {
        let declared = network[id].dtype;
        let narrow = matches!(declared, DType::F16 | DType::BF16);
        Ok(Self { id: if narrow { network.cast(id, DType::F32)? } else { id }, declared })
    }
}

pub(crate) fn lower(graph: &Graph, arguments: &[Argument], runner: Runner) -> Result<Network> {
    let (given, wanted) = (arguments.len(), graph.inputs.len());
    ensure!(given == wanted, "the model takes {wanted} input(s), not {given}");
    let mut network = Network::default();
    let mut values = vec![None; graph.sources.len()];
    for (value, source) in values.iter_mut().zip(&graph.sources) {
        let id = match source {
            Source::Constant(constant) => network.constant(constant.clone())?,
            &Source::Input(index) => match (&arguments[index], &graph.inputs[index]) {
                (Argument::Values(constant), _) => network.constant(constant.clone())?,
                (Argument::Layout(layout), input) => network
                    .add(Op::Input(index), &[], layout.shape(), input.dtype)
                    .map_err(in_context(|| format!("input {input}")))?,
            },
            Source::Node => continue,
        };
        *value = Some(Lowered::new(&mut network, id)?);
    }
    for (index, node) in graph.nodes.iter().enumerate() {
        network.origin = Some(index);
        let inputs = node.inputs.iter().map(|input| input.and_then(|value| values[value.0])).collect();
        let mut call = Call { network: &mut network, node, inputs, opset: graph.opset, runner };
        let results = call.lower().map_err(in_context(|| format!("node {:?} ({})", node.name, node.operator.name)))?;
        node.outputs.iter().zip(results).for_each(|(output, result)| values[output.0] = Some(result));
    }
    network.origin = None;
    for Lowered { id, declared } in graph.outputs.iter().filter_map(|(_, value)| values[value.0]) {
        let output = network.cast(id, declared)?;
        network.outputs.push(output);
    }
    Ok(network.extract(&network.outputs))
}
