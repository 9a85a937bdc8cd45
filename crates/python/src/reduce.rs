//! `tilewright.reduce`.
#![expect(clippy::too_many_arguments, reason = "Python's keywords")]

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{ReduceCall, Reduction, Target};

use crate::arguments::{self, Chosen, Optional};
use crate::array::{Input, Output};
use crate::dtype;
use crate::error::Result;

#[inline(always)]
pub fn reduction(op: &str, axes: Optional) -> Result<Reduction> {
    let axes = axes.map(|axes| arguments::integers("axes", axes)).transpose()?;
    Ok(Reduction { axes, ..Reduction::all(op.parse()?) })
}

/// Reduces into `out`, or into a new array, whose FP8 scale is `out_scale`.
#[inline(always)]
pub fn run<'py>(
    target: &Target,
    a: &Input<'py>,
    reduction: &Reduction,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    out_scale: i32,
) -> Result<Bound<'py, PyAny>> {
    let (dtype, input) = (dtype::optional(dtype)?, a.view());
    let (call, mut out) = match out {
        Some(out) => {
            let out = Output::given(out, &[Some(a)])?;
            out.check_dtype(dtype)?;
            (ReduceCall::new(target, input, reduction, out.wanted())?, out)
        }
        None => {
            let dtype = dtype.unwrap_or(Reduction::default_dtype(input.dtype()));
            let call = ReduceCall::new(target, input, reduction, dtype.into())?;
            let out = Output::allocate(dtype, call.result_layout().clone(), a)?;
            (call, out)
        }
    };
    out.set_scale(out_scale)?;
    out.fill(call.seconds(), |out| call.run(input, out))
}

/// `scale * op(a)` over `axes`, or over all of them. With `update` the result is combined with what `out` holds.
///
/// `op` is "add", "square_add", "log_add", "mul", "max", "min", "and" or "or". `scales` has the FP8 scales of `a` and
/// of the result.
#[pyfunction]
#[pyo3(
    signature = (a, op, axes=None, *, dtype=None, scale=1.0, out=None, update=false, keepdims=false, scales=None, target=None, **options),
    text_signature = "(a, op, axes=None, *, dtype=None, scale=1.0, out=None, update=False, keepdims=False, scales=None, target='host', **options)"
)]
pub fn reduce<'py>(
    a: &Bound<'py, PyAny>,
    op: &str,
    axes: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    scale: f64,
    out: Optional<'_, 'py>,
    update: bool,
    keepdims: bool,
    scales: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let (mut a, [own_scale, out_scale]) = (Input::new("a", a)?, arguments::scales(scales)?);
    a.set_scale(own_scale)?;
    let reduction = Reduction { keep_dims: keepdims, scale, update, ..reduction(op, axes)? };
    run(&*Chosen::new(target, options)?, &a, &reduction, dtype, out, out_scale)
}

/// How `reduce` would go about it on this processor, and why.
#[pyfunction]
#[pyo3(signature = (a, op, axes=None, *, dtype=None, **options))]
pub fn explain_reduce(
    a: &Bound<PyAny>,
    op: &str,
    axes: Optional,
    dtype: Optional,
    options: Option<&Bound<PyDict>>,
) -> Result<String> {
    let a = Input::new("a", a)?;
    let dtype = dtype::optional(dtype)?.unwrap_or(Reduction::default_dtype(a.view().dtype()));
    let call = ReduceCall::new(&arguments::target(None, options)?, a.view(), &reduction(op, axes)?, dtype.into())?;
    Ok(call.explain().map(|explanation| explanation.to_string()).unwrap_or_default())
}
