//! `tilewright.conv`, `conv_transpose`, `Conv` and packed weights.
#![expect(clippy::too_many_arguments, reason = "Python's keywords")]

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tilewright::{Call, Epilogue, Operands, Pass, Role, Wanted, Weights};

use crate::arguments::{self, Optional, Settings};
use crate::array::{Input, Output};
use crate::dtype;
use crate::error::{Result, type_error};
use crate::params::ConvParams;

/// A copy of weights that packs itself for each plan at its first use.
#[pyclass(module = "tilewright", frozen)]
pub struct PackedWeights(pub tilewright::PackedWeights);

#[pymethods]
impl PackedWeights {
    /// The shape of the weights.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.tensor().shape())
    }

    /// The type of the weights.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::descriptor(py, self.0.tensor().dtype()).cloned()
    }
}

/// Copies weights that many calls will use. Later changes to `w` are not seen.
#[pyfunction]
pub fn pack(py: Python, w: &Bound<PyAny>) -> Result<PackedWeights> {
    let w = Input::new("w", w)?;
    let view = w.view();
    Ok(PackedWeights(py.detach(|| tilewright::PackedWeights::new(view))?))
}

/// An operand that may be packed.
pub enum WeightsInput<'a, 'py> {
    Plain(Input<'py>),
    Packed(&'a tilewright::PackedWeights),
}

impl<'a, 'py> WeightsInput<'a, 'py> {
    #[inline(always)]
    pub fn new(name: &'static str, object: &'a Bound<'py, PyAny>) -> Result<Self> {
        match object.cast_exact::<PackedWeights>() {
            Ok(packed) => Ok(Self::Packed(&packed.get().0)),
            Err(_) => Ok(Self::Plain(Input::new(name, object)?)),
        }
    }

    pub fn weights(&self) -> Weights<'_> {
        match self {
            Self::Plain(input) => Weights::Plain(input.view()),
            Self::Packed(packed) => Weights::Packed(packed),
        }
    }

    pub fn plain(&self) -> Option<&Input<'py>> {
        match self {
            Self::Plain(input) => Some(input),
            Self::Packed(_) => None,
        }
    }
}

/// What the caller asked to have done with a pass's result.
#[derive(Default)]
pub struct Finish<'a, 'py> {
    pub bias: Optional<'a, 'py>,
    pub residual: Optional<'a, 'py>,
    pub activation: Optional<'a, 'py>,
    pub dtype: Optional<'a, 'py>,
    pub out: Optional<'a, 'py>,
}

#[inline(always)]
fn run<'py>(
    prepare: impl FnOnce(&Operands, Wanted) -> tilewright::Result<Arc<Call>>,
    pass: Pass,
    first: &Input<'py>,
    second: &WeightsInput<'_, 'py>,
    finish: &Finish<'_, 'py>,
) -> Result<Bound<'py, PyAny>> {
    let (bias, residual) = (Input::optional("bias", finish.bias)?, Input::optional("residual", finish.residual)?);
    let epilogue = Epilogue {
        bias: bias.as_ref().map(Input::view),
        residual: residual.as_ref().map(Input::view),
        activation: arguments::activation(finish.activation)?,
    };
    let operands = Operands { pass, first: first.view(), second: second.weights(), epilogue };
    let dtype = finish.dtype.map(|dtype| dtype::argument("dtype", dtype)).transpose()?;
    let (call, out) = match finish.out {
        Some(out) => {
            let out = Output::given(out, &[Some(first), second.plain(), bias.as_ref(), residual.as_ref()])?;
            if let Some(dtype) = dtype.filter(|&dtype| dtype != out.dtype()) {
                return Err(type_error(format!("dtype is {dtype}, but out holds {}", out.dtype())));
            }
            (prepare(&operands, Wanted { dtype: out.dtype(), layout: Some(out.layout()) })?, out)
        }
        None => {
            let dtype = dtype.unwrap_or(first.view().dtype());
            let call = prepare(&operands, dtype.into())?;
            let out = Output::allocate(dtype, call.result_layout().clone(), first)?;
            (call, out)
        }
    };
    out.fill(call.plan().seconds(), |out| call.plan().run(&operands, out))
}

fn convolve<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    settings: &Settings,
    finish: &Finish<'_, 'py>,
    target: &tilewright::Target,
) -> Result<Bound<'py, PyAny>> {
    let (x, w) = (Input::new("x", x)?, WeightsInput::new("w", w)?);
    let geometry = settings.geometry(x.view().shape())?;
    run(|operands, wanted| Call::by_shapes(&geometry, target, operands, wanted), Pass::Forward, &x, &w, finish)
}

/// `activation(convolution of x with w + bias + residual)`.
///
/// `x` is `(batch, channels, *spatial)` and `w` is `(out, in / groups, *kernel)`, with any strides. `padding` is a
/// number, a number or `(low, high)` for each axis, "same" or "valid". Other keywords are the planner's options.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, stride=None, padding=None, dilation=None, groups=None, *, out=None, activation=None, residual=None, dtype=None, target=None, **options),
    text_signature = "(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, *, out=None, activation=None, residual=None, dtype=None, target='host', **options)"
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
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let settings = Settings { stride, padding, dilation, groups, transposed: false, output_padding: None };
    convolve(x, w, &settings, &Finish { bias, residual, activation, dtype, out }, &arguments::target(target, options)?)
}

/// The transposed convolution, with `w` of shape `(in, out / groups, *kernel)`. Otherwise as `conv`.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, stride=None, padding=None, dilation=None, groups=None, output_padding=None, *, out=None, activation=None, residual=None, dtype=None, target=None, **options),
    text_signature = "(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, output_padding=0, *, out=None, activation=None, residual=None, dtype=None, target='host', **options)"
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
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let settings = Settings { stride, padding, dilation, groups, transposed: true, output_padding };
    convolve(x, w, &settings, &Finish { bias, residual, activation, dtype, out }, &arguments::target(target, options)?)
}

/// A layer on a target, with its gradients. Other keywords are the planner's options.
#[pyclass(module = "tilewright", frozen)]
pub struct Conv(tilewright::Conv);

impl Conv {
    fn run<'py>(
        &self,
        pass: Pass,
        first: &Input<'py>,
        second: &WeightsInput<'_, 'py>,
        finish: &Finish<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        run(|operands, wanted| self.0.prepare(operands, wanted), pass, first, second, finish)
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
    fn pack(&self, py: Python, w: &Bound<PyAny>) -> Result<PackedWeights> {
        self.0.params().check_shape(Role::Weights, "w", Input::new("w", w)?.view().shape())?;
        pack(py, w)
    }

    /// `activation(convolution of x with w + bias + residual)`.
    #[pyo3(signature = (x, w, bias=None, out=None, *, activation=None, residual=None, dtype=None))]
    fn forward<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        w: &Bound<'py, PyAny>,
        bias: Optional<'_, 'py>,
        out: Optional<'_, 'py>,
        activation: Optional<'_, 'py>,
        residual: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { bias, residual, activation, dtype, out };
        self.run(Pass::Forward, &Input::new("x", x)?, &WeightsInput::new("w", w)?, &finish)
    }

    /// The gradient of the input, from that of the output.
    #[pyo3(signature = (dy, w, out=None, *, dtype=None))]
    fn input_grad<'py>(
        &self,
        dy: &Bound<'py, PyAny>,
        w: &Bound<'py, PyAny>,
        out: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { dtype, out, ..Finish::default() };
        self.run(Pass::InputGrad, &Input::new("dy", dy)?, &WeightsInput::new("w", w)?, &finish)
    }

    /// The gradient of the weights, from the input and the gradient of the output.
    #[pyo3(signature = (x, dy, out=None, *, dtype=None))]
    fn weight_grad<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        dy: &Bound<'py, PyAny>,
        out: Optional<'_, 'py>,
        dtype: Optional<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let finish = Finish { dtype, out, ..Finish::default() };
        self.run(Pass::WeightGrad, &Input::new("x", x)?, &WeightsInput::Plain(Input::new("dy", dy)?), &finish)
    }
}
