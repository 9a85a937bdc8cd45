//! `tilewright.cast`, and what helps to choose one.
#![expect(clippy::too_many_arguments, reason = "Python's keywords")]

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{Cast, DType, Format, Rounding, Tolerance};

use crate::arguments::{self, Chosen, Optional};
use crate::array::{Input, Output, with_short_runs};
use crate::dtype;
use crate::error::{Result, type_error, value_error};

/// A generous time for casting one element.
const SECONDS_PER_ELEMENT: f64 = 2e-10;

/// Gives the input its scale, and returns the result's format. One number is the scale of whichever side is FP8.
#[inline(always)]
fn apply_scale(scale: Optional, input: &mut Input, to: DType) -> Result<Format> {
    let Some(scale) = scale else { return Ok(to.into()) };
    let [from_scale, to_scale] = match (&arguments::integers::<i32>("scale", scale)?[..], input.view().dtype().is_fp8())
    {
        (&[from, to], _) => [from, to],
        (&[only], false) => [0, only],
        (&[only], true) if !to.is_fp8() || only == 0 => [only, 0],
        _ => return Err(value_error(format!("scale is {scale}; give the input's and the result's as a pair"))),
    };
    input.set_scale(from_scale)?;
    Ok(Format::new(to, to_scale)?)
}

#[inline(always)]
fn settings(saturate: bool, rounding: &str, seed: Optional) -> Result<Cast> {
    let seed = seed.map_or(Ok(0), |seed| arguments::count("seed", seed))?;
    Ok(Cast { saturate, rounding: Rounding::from_name(rounding, seed as u64)? })
}

/// `a` in another number format, each value rounded once.
///
/// An FP8 element's value is what its bits say times `2**scale`; from FP8 to FP8, `scale` is a pair. Overflow gives the
/// format's infinity or NaN, and integers wrap, unless `saturate` clamps them. `rounding` is "nearest" or "stochastic".
#[pyfunction]
#[pyo3(
    signature = (a, dtype=None, out=None, *, scale=None, saturate=false, rounding="nearest", seed=None, target=None, **options),
    text_signature = "(a, dtype=None, out=None, *, scale=0, saturate=False, rounding='nearest', seed=0, target='host', **options)"
)]
pub fn cast<'py>(
    a: &Bound<'py, PyAny>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    scale: Optional<'_, 'py>,
    saturate: bool,
    rounding: &str,
    seed: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let (how, dtype) = (settings(saturate, rounding, seed)?, dtype::optional(dtype)?);
    if let (Some(out), None, None, None) = (out.filter(|_| how == Cast::default()), scale, target, options) {
        let quick = |input: &[u8], from, out: &mut [u8], to| {
            dtype.is_none_or(|dtype| dtype == to).then(|| tilewright::cast_bytes(input, from, out, to))
        };
        if let Some(done) = with_short_runs(a, out, quick) {
            return Ok(done.map(|()| out.clone())?);
        }
    }
    let (mut a, target) = (Input::new("a", a)?, Chosen::new(target, options)?);
    let mut out = match (out, dtype) {
        (Some(out), _) => Output::given(out, &[Some(&a)])?,
        (None, Some(dtype)) => Output::allocate(dtype, a.view().layout().compact(), &a)?,
        (None, None) => return Err(type_error("cast needs dtype or out".into())),
    };
    out.check_dtype(dtype)?;
    out.set_scale(apply_scale(scale, &mut a, out.dtype())?.scale())?;
    let a = a.view();
    let seconds = target.host_options().map(|_| a.layout().len() as f64 * SECONDS_PER_ELEMENT);
    out.fill(seconds, |out| target.cast(a, out, &how))
}

/// The least scale under which no finite value of `a` overflows an FP8 type, and so the fewest underflow.
#[pyfunction]
pub fn best_scale(py: Python, a: &Bound<PyAny>, dtype: &Bound<PyAny>) -> Result<i32> {
    let (a, dtype) = (Input::new("a", a)?, dtype::argument("dtype", dtype)?);
    let a = a.view();
    Ok(py.detach(|| tilewright::best_format(a, dtype))?.scale())
}

/// What `cast` would do to the values. They survive if each moves by at most `atol + rtol * abs(value)`.
#[pyfunction]
#[pyo3(
    signature = (a, dtype, *, rtol=0.0, atol=0.0, scale=None, saturate=false, rounding="nearest", seed=None),
    text_signature = "(a, dtype, *, rtol=0.0, atol=0.0, scale=0, saturate=False, rounding='nearest', seed=0)"
)]
pub fn cast_accuracy<'py>(
    a: &Bound<'py, PyAny>,
    dtype: &Bound<'py, PyAny>,
    rtol: f64,
    atol: f64,
    scale: Optional<'_, 'py>,
    saturate: bool,
    rounding: &str,
    seed: Optional<'_, 'py>,
) -> Result<Bound<'py, PyAny>> {
    let (py, mut a, how) = (a.py(), Input::new("a", a)?, settings(saturate, rounding, seed)?);
    let (to, a) = (apply_scale(scale, &mut a, dtype::argument("dtype", dtype)?)?, a.view());
    let found = py.detach(|| tilewright::cast_accuracy(a, to, &how, Tolerance { relative: rtol, absolute: atol }))?;
    let figures = serde_json::json!({
        "survives": found.survives(),
        "count": found.count,
        "beyond_tolerance": found.beyond_tolerance,
        "overflowed": found.overflowed,
        "underflowed": found.underflowed,
        "max_error": found.max_error,
        "relative_error": found.relative_error(),
    });
    arguments::plain(py, &figures)
}

/// The IPU's metadata byte for one of its two FP8 types and a scale.
#[pyfunction]
#[pyo3(signature = (dtype, scale=None), text_signature = "(dtype, scale=0)")]
pub fn to_metadata(dtype: &Bound<PyAny>, scale: Optional) -> Result<u8> {
    let scale = scale.map_or(Ok(0), |scale| arguments::integer("scale", scale))?;
    Ok(Format::new(dtype::argument("dtype", dtype)?, scale)?.metadata()?)
}

/// The FP8 type and the scale in the IPU's metadata byte.
#[pyfunction]
pub fn from_metadata<'py>(byte: &Bound<'py, PyAny>) -> Result<(Bound<'py, PyAny>, i32)> {
    let format = Format::from_metadata(arguments::integer("byte", byte)?)?;
    Ok((dtype::descriptor(byte.py(), format.dtype())?.clone().into_any(), format.scale()))
}
