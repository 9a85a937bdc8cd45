//! `tilewright.matmul` and fully connected layers.
#![expect(clippy::too_many_arguments, reason = "Python's keywords")]

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{Pass, Product};

use crate::arguments::{Chosen, Optional};
use crate::error::Result;
use crate::operands::{Finish, run};

#[inline(always)]
fn multiply<'py>(
    (product, pass): (Product, Pass),
    arrays: [&Bound<'py, PyAny>; 2],
    finish: &Finish<'_, 'py>,
    target: &tilewright::Target,
) -> Result<Bound<'py, PyAny>> {
    run(
        |operands, wanted| Ok(product.prepare(target, operands, wanted)?),
        pass,
        product.argument_names(pass),
        arrays,
        finish,
    )
}

/// `activation(a @ b + bias + residual)`, with NumPy's rules for leading axes and vectors. `b` may be packed.
#[pyfunction]
#[pyo3(
    signature = (a, b, bias=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(a, b, bias=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn matmul<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    bias: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    activation: Optional<'_, 'py>,
    residual: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let finish = Finish { bias, residual, activation, dtype, scales, out };
    multiply((Product::Matmul, Pass::Forward), [a, b], &finish, &*Chosen::new(target, options)?)
}

/// A fully connected layer, `activation(x @ w.T + bias + residual)`, with `w` of shape `(out, in)`, which may be packed.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(x, w, bias=None, *, out=None, activation=None, residual=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn linear<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    bias: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    activation: Optional<'_, 'py>,
    residual: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let finish = Finish { bias, residual, activation, dtype, scales, out };
    multiply((Product::Linear, Pass::Forward), [x, w], &finish, &*Chosen::new(target, options)?)
}

/// The gradient of `linear`'s input, from that of its output.
#[pyfunction]
#[pyo3(
    signature = (dy, w, *, out=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(dy, w, *, out=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn linear_input_grad<'py>(
    dy: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let finish = Finish { dtype, scales, out, ..Finish::default() };
    multiply((Product::Linear, Pass::InputGrad), [dy, w], &finish, &*Chosen::new(target, options)?)
}

/// The gradient of `linear`'s weights, summed over every leading axis.
#[pyfunction]
#[pyo3(
    signature = (x, dy, *, out=None, dtype=None, scales=None, target=None, **options),
    text_signature = "(x, dy, *, out=None, dtype=None, scales=None, target='host', **options)"
)]
pub fn linear_weight_grad<'py>(
    x: &Bound<'py, PyAny>,
    dy: &Bound<'py, PyAny>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let finish = Finish { dtype, scales, out, ..Finish::default() };
    multiply((Product::Linear, Pass::WeightGrad), [x, dy], &finish, &*Chosen::new(target, options)?)
}
