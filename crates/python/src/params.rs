//! `tilewright.ConvParams`.

use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use tilewright::Role;

use crate::arguments::{self, Optional, Settings};
use crate::error::{Result, value_error};

/// The shape of a convolution layer, apart from any data or machine.
#[pyclass(module = "tilewright", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct ConvParams(pub tilewright::ConvParams);

#[pymethods]
impl ConvParams {
    /// The layer that takes an input and weights of these shapes, with PyTorch's settings.
    #[staticmethod]
    #[pyo3(
        signature = (x_shape, w_shape, stride=None, padding=None, dilation=None, groups=None, transposed=false, output_padding=None),
        text_signature = "(x_shape, w_shape, stride=1, padding=0, dilation=1, groups=1, transposed=False, output_padding=0)"
    )]
    #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
    fn from_shapes<'py>(
        x_shape: &Bound<PyAny>,
        w_shape: &Bound<PyAny>,
        stride: Optional<'_, 'py>,
        padding: Optional<'_, 'py>,
        dilation: Optional<'_, 'py>,
        groups: Optional<'_, 'py>,
        transposed: bool,
        output_padding: Optional<'_, 'py>,
    ) -> Result<Self> {
        let settings = Settings { stride, padding, dilation, groups, transposed, output_padding };
        let (x, w) = (arguments::counts("x_shape", x_shape)?, arguments::counts("w_shape", w_shape)?);
        Ok(Self(tilewright::ConvParams::from_shapes(&x, &w, &settings.geometry(&x)?)?))
    }

    /// A layer in the schema of job files, which has truncation, dilation, padding and flips at every stage.
    #[staticmethod]
    fn from_dict(layer: &Bound<PyAny>) -> Result<Self> {
        let job = serde_json::json!({"layer": arguments::json(layer)?});
        let job = tilewright::Job::from_json(job).map_err(|error| error.to_string());
        Ok(Self(job.map_err(|message| value_error(message.trim_start_matches("job.").into()))?.layer))
    }

    /// The layer in the schema of job files.
    pub fn to_dict<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        arguments::plain(py, &self.0)
    }

    /// The shape of `x`.
    #[getter]
    fn input_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape(Role::Input))
    }

    /// The shape of `w`.
    #[getter]
    fn weight_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape(Role::Weights))
    }

    /// The shape of the result.
    #[getter]
    fn output_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape(Role::Output))
    }

    /// The multiply-adds of one pass by the definition, without those that meet padding.
    #[getter]
    fn multiply_adds(&self) -> u128 {
        self.0.multiply_adds() as u128
    }

    fn __repr__(&self, py: Python) -> Result<String> {
        Ok(format!("ConvParams.from_dict({:?})", self.to_dict(py)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        Ok((PyType::new::<Self>(py).getattr("from_dict")?, (self.to_dict(py)?,)))
    }
}
