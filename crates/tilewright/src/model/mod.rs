//! Whole networks, read from ONNX files or built operator by operator.
//!
//! ```
//! use tilewright::{Activation, DType, Geometry, Graph, Model, Target, Tensor, View};
//!
//! let mut graph = Graph::new();
//! let x = graph.input("x", DType::F32, [1.into(), 1.into(), "length".into()]);
//! let w = graph.constant(Tensor::from_slice(&[1.0f32, -1.0], &[1, 1, 2])?);
//! let differences = graph.conv(x, w, None, &Geometry::default())?;
//! let falls = graph.activation(differences, Activation::Relu)?;
//! graph.output("falls", falls)?;
//!
//! let model = Model::new(graph, &Target::default())?;
//! let outputs = model.run(&[View::new(&[5.0f32, 2.0, 4.0], &[1, 1, 3])?])?;
//! assert_eq!(outputs[0].view().to_vec::<f32>()?, [3.0, 0.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod constants;
mod profile;
mod program;
mod survey;
mod work;

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use program::Program;
pub use survey::{Footprint, Layer, Survey, SurveySettings};
use tilewright_core::ensure;
use tilewright_graph::{Argument, Constant, in_context};
pub use tilewright_graph::{Attribute, Dimension, Graph, Input, OPSETS, Value, operator_names};

use crate::{Cast, Layout, MemoryOrder, Result, Target, Tensor, View};
use constants::Constants;

/// How many kinds of input a model stays compiled for. The one unused for longest makes way.
const KEPT_PROGRAMS: usize = 16;

/// Reads an ONNX model to run on this processor.
pub fn load_onnx(path: impl AsRef<Path>) -> Result<Model> {
    Model::load_onnx(path, &Target::default())
}

/// A graph on a target. It is compiled for each shape of input at its first use, and may be called from many threads.
#[derive(Debug)]
pub struct Model {
    graph: Graph,
    target: Target,
    decide_shapes: Vec<bool>,
    constants: Constants,
    /// The most recently used first. Not behind a lock, which a forked child might find held.
    programs: ArcSwap<Vec<Arc<Program>>>,
}

impl Model {
    /// Reads an ONNX file and its external data, neither of which is needed afterwards.
    pub fn load_onnx(path: impl AsRef<Path>, target: &Target) -> Result<Self> {
        let path = path.as_ref();
        Self::new(Graph::read_onnx(path)?, target).map_err(in_context(|| path.display().to_string()))
    }

    /// A graph whose inputs have fixed shapes is compiled at once, so that its faults show here.
    pub fn new(graph: Graph, target: &Target) -> Result<Self> {
        graph.read_constants()?;
        let (decide_shapes, target) = (graph.inputs_that_decide_shapes(), target.clone());
        let model =
            Self { graph, target, decide_shapes, constants: Constants::default(), programs: ArcSwap::default() };
        if let Ok(arguments) = row_major(&model.graph, &[])
            && !model.decide_shapes.contains(&true)
        {
            model.compile(&arguments)?;
        }
        Ok(model)
    }

    /// The graph, with its inputs and outputs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Computes the outputs, which are row-major. Inputs may have any strides.
    pub fn run(&self, inputs: &[View]) -> Result<Vec<Tensor>> {
        let program = self.prepare(inputs)?;
        let mut outputs = program.allocate_outputs()?;
        program.run(inputs, &mut outputs.iter_mut().map(Tensor::view_mut).collect::<Vec<_>>())?;
        Ok(outputs)
    }

    /// The program for inputs like these, which can write to arrays of the caller's own.
    pub fn prepare(&self, inputs: &[View]) -> Result<Arc<Program>> {
        let declared = self.graph.inputs();
        let listed = || declared.iter().map(Input::to_string).collect::<Vec<_>>().join(", ");
        ensure!(
            inputs.len() == declared.len(),
            "{} input(s) were given, but the model takes {}",
            inputs.len(),
            listed()
        );
        declared.iter().zip(inputs).try_for_each(|(input, view)| input.check(view.dtype(), view.shape()))?;
        match self.programs.load().iter().enumerate().find(|(_, program)| program.takes(inputs)) {
            Some((0, latest)) => return Ok(latest.clone()),
            Some((_, earlier)) => return Ok(self.put_first(earlier.clone())),
            None => {}
        }
        let argument = |(view, &decides): (&View, &bool)| {
            if !decides {
                return Ok(Argument::Layout(view.layout().clone()));
            }
            let mut values = Tensor::zeros(view.dtype(), view.shape(), MemoryOrder::ChannelsFirst)?;
            Target::default().cast(view, &mut values.view_mut(), &Cast::default())?;
            Ok(Argument::Values(Constant::new(values)))
        };
        self.compile(&inputs.iter().zip(&self.decide_shapes).map(argument).collect::<Result<Vec<_>>>()?)
    }

    fn compile(&self, arguments: &[Argument]) -> Result<Arc<Program>> {
        let mut schedule = self.graph.schedule(arguments, &program::fold, work::cache_bytes(&self.target))?;
        work::suit_threads(&mut schedule, &self.target);
        Ok(self.put_first(Arc::new(Program::new(&self.graph, schedule, &self.target, &self.constants)?)))
    }

    fn put_first(&self, program: Arc<Program>) -> Arc<Program> {
        self.programs.rcu(|old| {
            let others = old.iter().filter(|other| !Arc::ptr_eq(other, &program));
            [&program].into_iter().chain(others).take(KEPT_PROGRAMS).cloned().collect::<Vec<_>>()
        });
        program
    }
}

/// Row-major inputs, with these values for named dimensions.
fn row_major(graph: &Graph, dimensions: &[(String, usize)]) -> Result<Vec<Argument>> {
    let argument = |input: &Input| Ok(Argument::Layout(Layout::contiguous(&input.shape_with(dimensions)?)?));
    graph.inputs().iter().map(argument).collect()
}
