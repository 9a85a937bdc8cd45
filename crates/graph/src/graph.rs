//! A model as its author wrote it, and the builder for one.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tilewright_core::conv::{Geometry, Padding};
use tilewright_core::{Activation, DType, Error, Result, Tensor, ensure};

use crate::lower::{self, Operator};
use crate::{Constant, MAX_RANK, OPSETS};

/// A tensor in a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

/// The length of an input's axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Always this.
    Fixed(usize),
    /// Given by each call.
    Named(String),
}

/// What a graph takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// What callers know it by.
    pub name: String,
    /// The format of its elements.
    pub dtype: DType,
    /// Its axes; none if even their number is open.
    pub shape: Option<Vec<Dimension>>,
}

/// An operator's setting, of one of the kinds that ONNX has.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Tensor(Arc<Constant>),
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Input(usize),
    Constant(Arc<Constant>),
    Node,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    pub operator: &'static Operator,
    pub inputs: Vec<Option<Value>>,
    pub outputs: Vec<Value>,
    pub attributes: Vec<(String, Attribute)>,
}

/// Operators and the tensors between them. Operators have the names and meanings that ONNX gives them.
///
/// Shapes are checked when the graph is compiled for its inputs.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) opset: i64,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<(String, Value)>,
    pub(crate) sources: Vec<Source>,
    /// Each after those that it reads.
    pub(crate) nodes: Vec<Node>,
}

impl Default for Graph {
    fn default() -> Self {
        Self { opset: *OPSETS.end(), inputs: vec![], outputs: vec![], sources: vec![], nodes: vec![] }
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// The inputs, in the order that a call gives them.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Checks that each dimension that is given a value is one that some input leaves open.
    pub fn check_dimensions(&self, dimensions: &[(String, usize)]) -> Result<()> {
        for (name, _) in dimensions {
            let mut known = self.inputs.iter().flat_map(|input| input.shape.iter().flatten());
            ensure!(known.any(|known| *known == Dimension::Named(name.clone())), "no input has a dimension {name:?}");
        }
        Ok(())
    }

    /// The outputs' names, in the order that a call returns them.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|(name, _)| name.as_str())
    }

    /// The name and the operator of the node with this number.
    pub fn node(&self, index: usize) -> Option<(&str, &'static str)> {
        self.nodes.get(index).map(|node| (node.name.as_str(), node.operator.name))
    }

    /// The file of each constant that is external data.
    pub fn external_files(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter_map(|source| match source {
            Source::Constant(constant) => Some(constant.external.as_ref()?.file.as_path()),
            _ => None,
        })
    }

    /// Reads all external data, so that the graph needs its files no longer.
    pub fn read_constants(&self) -> Result<()> {
        self.sources.iter().try_for_each(|source| match source {
            Source::Constant(constant) => constant.tensor().map(drop),
            _ => Ok(()),
        })
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, dtype: DType, shape: impl IntoIterator<Item = Dimension>) -> Value {
        self.add_input(Input { name: name.into(), dtype, shape: Some(shape.into_iter().collect()) })
    }

    /// Adds weights, or any other tensor that is the same for every call.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.add(Source::Constant(Constant::new(tensor)))
    }

    /// Makes a value the next output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.check(value)?;
        self.outputs.push((name.into(), value));
        Ok(())
    }

    /// Adds an operator with one result, such as `"Add"` or `"Softmax"`.
    pub fn apply(&mut self, operator: &str, inputs: &[Value], attributes: &[(&str, Attribute)]) -> Result<Value> {
        let inputs = inputs.iter().copied().map(Some).collect();
        let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        Ok(self.add_node("", operator, inputs, attributes, 1)?[0])
    }

    /// Adds any operator. An input that is left out is `None`, and an empty name is replaced by the node's number.
    pub fn add_node(
        &mut self,
        name: &str,
        operator: &str,
        inputs: Vec<Option<Value>>,
        attributes: Vec<(String, Attribute)>,
        results: usize,
    ) -> Result<Vec<Value>> {
        let operator =
            lower::operator(operator).ok_or_else(|| Error::Invalid(format!("there is no operator {operator:?}")))?;
        inputs.iter().flatten().try_for_each(|&value| self.check(value))?;
        let index = self.nodes.len();
        let name = if name.is_empty() { format!("{}_{index}", operator.name) } else { name.into() };
        let outputs: Vec<_> = (0..results).map(|_| self.add(Source::Node)).collect();
        self.nodes.push(Node { name, operator, inputs, outputs: outputs.clone(), attributes });
        Ok(outputs)
    }

    /// Adds a convolution, or a transposed one.
    pub fn conv(&mut self, x: Value, w: Value, bias: Option<Value>, geometry: &Geometry) -> Result<Value> {
        let ints = |values: &[usize]| Attribute::Ints(values.iter().map(|&value| value as i64).collect());
        let padding = match &geometry.padding {
            Padding::Same => ("auto_pad", Attribute::Text("SAME_UPPER".into())),
            Padding::Explicit(ends) => {
                let (low, high): (Vec<_>, Vec<_>) = ends.iter().copied().unzip();
                ("pads", ints(&[low, high].concat()))
            }
        };
        let attributes = [
            padding,
            ("strides", ints(&geometry.stride)),
            ("dilations", ints(&geometry.dilation)),
            ("output_padding", ints(&geometry.output_padding)),
            ("group", Attribute::Int(geometry.groups as i64)),
        ];
        let inputs: Vec<_> = [x, w].into_iter().chain(bias).collect();
        self.apply(if geometry.transposed { "ConvTranspose" } else { "Conv" }, &inputs, &attributes)
    }

    /// Adds an activation.
    pub fn activation(&mut self, x: Value, activation: Activation) -> Result<Value> {
        let (operator, attribute) = match activation {
            Activation::Relu6 => {
                return self.apply("Clip", &[x], &[("min", Attribute::Float(0.0)), ("max", Attribute::Float(6.0))]);
            }
            Activation::Relu => ("Relu", None),
            Activation::LeakyRelu(slope) => ("LeakyRelu", Some(("alpha", Attribute::Float(slope)))),
            Activation::Sigmoid => ("Sigmoid", None),
            Activation::Tanh => ("Tanh", None),
            Activation::Gelu => ("Gelu", None),
            Activation::GeluTanh => ("Gelu", Some(("approximate", Attribute::Text("tanh".into())))),
            Activation::Silu => ("Swish", None),
            Activation::HardSigmoid => ("HardSigmoid", Some(("alpha", Attribute::Float(1.0 / 6.0)))),
            Activation::HardSwish => ("HardSwish", None),
        };
        self.apply(operator, &[x], attribute.as_slice())
    }

    pub(crate) fn add_input(&mut self, input: Input) -> Value {
        self.inputs.push(input);
        self.add(Source::Input(self.inputs.len() - 1))
    }

    pub(crate) fn add(&mut self, source: Source) -> Value {
        self.sources.push(source);
        Value(self.sources.len() - 1)
    }

    fn check(&self, value: Value) -> Result<()> {
        ensure!(value.0 < self.sources.len(), "{value:?} belongs to another graph");
        Ok(())
    }

    /// Whether each input's values, and not just its shape, decide the shape of some tensor.
    pub fn inputs_that_decide_shapes(&self) -> Vec<bool> {
        let mut decides = vec![false; self.sources.len()];
        for node in self.nodes.iter().rev() {
            let all = node.operator.reads_values() && node.outputs.iter().any(|output| decides[output.0]);
            for (position, input) in node.inputs.iter().enumerate() {
                if let Some(input) = input {
                    decides[input.0] |= all || position >= node.operator.first_setting;
                }
            }
        }
        let inputs = self.sources.iter().zip(decides).filter(|(source, _)| matches!(source, Source::Input(_)));
        inputs.map(|(_, decides)| decides).collect()
    }
}

impl Input {
    /// The shape, given the values of named dimensions. An error asks for one that is missing.
    pub fn shape_with(&self, dimensions: &[(String, usize)]) -> Result<Vec<usize>> {
        let name = &self.name;
        let shape = self.shape.as_ref().ok_or_else(|| {
            Error::Invalid(format!("the model does not say what shape input {name:?} has; give the input itself"))
        })?;
        let length = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => Ok(*length),
            Dimension::Named(wanted) => dimensions
                .iter()
                .find(|(name, _)| name == wanted)
                .map(|&(_, length)| length)
                .ok_or_else(|| Error::Invalid(format!("input {self} needs a value for its dimension {wanted:?}"))),
        };
        shape.iter().map(length).collect()
    }

    /// Checks a tensor that is given for this input.
    pub fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        if dtype != self.dtype {
            return Err(Error::UnsupportedType(format!("input {self} was given {dtype}")));
        }
        let fits = |(dimension, &length): (&Dimension, &usize)| match dimension {
            Dimension::Fixed(fixed) => *fixed == length,
            Dimension::Named(_) => true,
        };
        let matches = |wanted: &Vec<Dimension>| wanted.len() == shape.len() && wanted.iter().zip(shape).all(fits);
        ensure!(self.shape.as_ref().is_none_or(matches), "input {self} was given shape {shape:?}");
        ensure!(shape.len() <= MAX_RANK, "input {self} was given {} axes; the limit is {MAX_RANK}", shape.len());
        Ok(())
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = |shape: &Vec<Dimension>| shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "{:?} ({} [{}])", self.name, self.dtype, self.shape.as_ref().map_or("...".into(), axes))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl From<usize> for Dimension {
    fn from(length: usize) -> Self {
        Self::Fixed(length)
    }
}

impl From<&str> for Dimension {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}
