//! `tilewright.load_onnx` and the model that it gives.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tilewright::model::Dimension;
use tilewright::{Layout, View};
use tilewright_files::FileError;

use crate::arguments::{self, Optional};
use crate::array::{Input, Output};
use crate::error::{Result, type_error};

/// A network on a target. Call it with its inputs, in order or by name, for a list of its outputs.
#[pyclass(module = "tilewright", frozen)]
pub struct Model(tilewright::Model);

/// Reads an ONNX model, and any external data that it has.
#[pyfunction]
#[pyo3(signature = (path, target=None, **options), text_signature = "(path, target='host', **options)")]
pub fn load_onnx(py: Python, path: PathBuf, target: Optional, options: Option<&Bound<PyDict>>) -> Result<Model> {
    let target = arguments::target(target, options)?;
    std::fs::metadata(&path).map_err(|cause| FileError { path: path.clone(), cause })?;
    Ok(Model(py.detach(|| tilewright::Model::load_onnx(&path, &target))?))
}

impl Model {
    fn borrow<'py>(&self, inputs: &Bound<'py, PyTuple>, named: Option<&Bound<'py, PyDict>>) -> Result<Vec<Input<'py>>> {
        let (declared, mut arrays) = (self.0.graph().inputs(), inputs.iter().collect::<Vec<_>>());
        let rest = declared.get(arrays.len()..).unwrap_or_default();
        for input in rest {
            arrays.extend(named.map(|named| named.get_item(&input.name)).transpose()?.flatten());
        }
        let by_name = named.map_or(0, |named| named.len());
        if arrays.len() != declared.len() || by_name != rest.len() {
            let listed = declared.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            let names = named.map_or(String::new(), |named| format!(" and {} by name", named.keys()));
            return Err(type_error(format!("the model takes [{listed}], but got {} in order{names}", inputs.len())));
        }
        arrays.iter().map(|array| Input::new("an input", array)).collect()
    }
}

#[pymethods]
impl Model {
    #[pyo3(signature = (*inputs, **named))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let (py, inputs) = (inputs.py(), self.borrow(inputs, named)?);
        let views: Vec<View> = inputs.iter().map(|input| input.view().clone()).collect();
        let program = py.detach(|| self.0.prepare(&views))?;
        let allocate = |(dtype, shape): &(_, tilewright::Dims<usize>)| {
            Output::allocate_in(py, *dtype, Layout::contiguous(shape)?, inputs.first())
        };
        let mut outputs = program.outputs().iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut written: Vec<_> = outputs.iter_mut().map(Output::view_mut).collect();
        py.detach(|| program.run(&views, &mut written))?;
        drop(written);
        outputs.into_iter().map(|output| output.fill(Some(0.0), |_| Ok(()))).collect()
    }

    /// Runs the model for about `seconds`, and gives each step's name, operator, method, estimate and measured time.
    #[pyo3(signature = (*inputs, seconds=0.5))]
    fn profile<'py>(&self, inputs: &Bound<'py, PyTuple>, seconds: f64) -> Result<Bound<'py, PyAny>> {
        let (py, inputs, budget) = (inputs.py(), self.borrow(inputs, None)?, crate::settings::duration(seconds)?);
        let views: Vec<View> = inputs.iter().map(|input| input.view().clone()).collect();
        let describe = |layer: &tilewright::model::Layer| {
            let (mut object, plan) = (serde_json::json!(layer), layer.plan.as_ref());
            object["method"] = plan.map(|plan| plan.explain().method).into();
            object["estimated_seconds"] = plan.and_then(tilewright::Plan::seconds).into();
            object
        };
        let survey = py.detach(|| self.0.profile(&views, budget))?;
        arguments::plain(py, &survey.layers.iter().map(describe).collect::<Vec<_>>())
    }

    /// For each input, its "name", "dtype" and "shape", in which a dimension that calls choose has a name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => serde_json::json!(length),
            Dimension::Named(name) => serde_json::json!(name),
        };
        let describe = |input: &tilewright::model::Input| {
            let shape = input.shape.as_ref().map(|shape| shape.iter().map(dimension).collect::<Vec<_>>());
            serde_json::json!({"name": input.name, "dtype": input.dtype, "shape": shape})
        };
        arguments::plain(py, &self.0.graph().inputs().iter().map(describe).collect::<Vec<_>>())
    }

    /// The name of each output.
    #[getter]
    fn output_names(&self) -> Vec<&str> {
        self.0.graph().output_names().collect()
    }

    fn __repr__(&self) -> String {
        let inputs: Vec<_> = self.0.graph().inputs().iter().map(ToString::to_string).collect();
        format!("<Model: {} -> {:?}>", inputs.join(", "), self.output_names())
    }
}
