//! `tilewright.conv`, `conv_transpose` and `Conv`.
#![expect(clippy::too_many_arguments, reason = "Python's keywords")]

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{Call, Operands, Pass, Role, Wanted};

use crate::arguments::{self, Chosen, Optional, Settings};
use crate::array::Input;
use crate::error::Result;
use crate::operands::{Finish, PackedWeights, pack, run};
use crate::params::ConvParams;
use crate::reduce;

fn convolve<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    settings: &Settings,
    finish: &Finish<'_, 'py>,
    target: &tilewright::Target,
) -> Result<Bound<'py, PyAny>> {
    let prepare = |operands: &Operands, wanted: Wanted| {
        Ok(Call::by_shapes(&settings.geometry(operands.first.shape())?, target, operands, wanted)?)
    };
    run(prepare, Pass::Forward, ["x", "w"], [x, w], finish)
}

/// `activation(convolution of x with w + bias + residual)`.
///
/// `x` is `(batch, channels, *spatial)` and `w` is `(out, in / groups, *kernel)`, with any strides. `padding` is a
/// number, a number or `(low, high)` for each axis, "same" or "valid". Other keywords are the planner's options.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, stride=None, padding=None, dilation=None, groups=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, *, out=None, activation=None, residual=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn conv<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    bias: Optional<'_, 'py>,
    stride: Optional<'_, 'py>,
    padding: Optional<'_, 'py>,
    dilation: Optional<'_, 'py>,
    groups: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    activation: Optional<'_, 'py>,
    residual: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let settings = Settings { stride, padding, dilation, groups, transposed: false, output_padding: None };
    convolve(
        x,
        w,
        &settings,
        &Finish { bias, residual, activation, dtype, scales, out },
        &*Chosen::new(target, options)?,
    )
}

/// The transposed convolution, with `w` of shape `(in, out / groups, *kernel)`. Otherwise as `conv`.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, stride=None, padding=None, dilation=None, groups=None, output_padding=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, output_padding=0, *, out=None, activation=None, residual=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn conv_transpose<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    bias: Optional<'_, 'py>,
    stride: Optional<'_, 'py>,
    padding: Optional<'_, 'py>,
    dilation: Optional<'_, 'py>,
    groups: Optional<'_, 'py>,
    output_padding: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    activation: Optional<'_, 'py>,
    residual: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let settings = Settings { stride, padding, dilation, groups, transposed: true, output_padding };
    convolve(
        x,
        w,
        &settings,
        &Finish { bias, residual, activation, dtype, scales, out },
        &*Chosen::new(target, options)?,
    )
}

/// A layer on a target, with its gradients. Other keywords are the planner's options.
#[pyclass(module = "tilewright", frozen)]
pub struct Conv(tilewright::Conv);

impl Conv {
    fn run<'py>(
        &self,
        pass: Pass,
        arrays: [&Bound<'py, PyAny>; 2],
        finish: &Finish<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let [first, second, _] = pass.argument_names();
        run(|operands, wanted| Ok(self.0.prepare(operands, wanted)?), pass, [first, second], arrays, finish)
    }
}

#[pymethods]
impl Conv {
    #[new]
    #[pyo3(signature = (params, target=None, **options), text_signature = "(params, target='host', **options)")]
    fn new(params: &ConvParams, target: Optional, options: Option<&Bound<PyDict>>) -> Result<Self> {
        Ok(Self(tilewright::Conv::on(params.0.clone(), arguments::target(target, options)?)?))
    }

    /// The layer.
    #[getter]
    fn params(&self) -> ConvParams {
        ConvParams(self.0.params().clone())
    }

    /// Copies weights that many calls will use. Later changes to `w` are not seen.
    #[pyo3(signature = (w, *, scale=None), text_signature = "(self, w, *, scale=0)")]
    fn pack(&self, py: Python, w: &Bound<PyAny>, scale: Optional) -> Result<PackedWeights> {
        self.0.params().check_shape(Role::Weights, "w", Input::new("w", w)?.view().shape())?;
        pack(py, w, scale)
    }

    /// `activation(convolution of x with w + bias + residual)`.
    #[pyo3(signature = (x, w, bias=None, out=None, *, activation=None, residual=None, dtype=None, scales=None))]
    fn forward<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        w: &Bound<'py, PyAny>,
        bias: Optional<'_, 'py>,
        out: Optional<'_, 'py>,
        activation: Optional<'_, 'py>,
        residual: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
        scales: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { bias, residual, activation, dtype, scales, out };
        self.run(Pass::Forward, [x, w], &finish)
    }

    /// The gradient of the input, from that of the output.
    #[pyo3(signature = (dy, w, out=None, *, dtype=None, scales=None))]
    fn input_grad<'py>(
        &self,
        dy: &Bound<'py, PyAny>,
        w: &Bound<'py, PyAny>,
        out: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
        scales: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { dtype, scales, out, ..Finish::default() };
        self.run(Pass::InputGrad, [dy, w], &finish)
    }

    /// The gradient of the weights, from the input and the gradient of the output.
    #[pyo3(signature = (x, dy, out=None, *, dtype=None, scales=None))]
    fn weight_grad<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        dy: &Bound<'py, PyAny>,
        out: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
        scales: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { dtype, scales, out, ..Finish::default() };
        self.run(Pass::WeightGrad, [x, dy], &finish)
    }

    /// The gradient of the bias, from that of the output.
    #[pyo3(signature = (dy, out=None, *, dtype=None))]
    fn bias_grad<'py>(
        &self,
        dy: &Bound<'py, PyAny>,
        out: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let dy = Input::new("dy", dy)?;
        reduce::run(self.0.target(), &dy, &self.0.bias_reduction(dy.view())?, dtype, out, 0)
    }
}
