//! `tilewright.elementwise`.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::map::{Expr, MapInput, default_result};

use crate::arguments::{self, Optional};
use crate::array::{Input, Output};
use crate::dtype;
use crate::error::{Result, value_error};

/// A generous time for one step of a formula on one element.
const SECONDS_PER_STEP: f64 = 2e-10;

/// Evaluates a formula such as `"relu(a * b + 1)"` in one pass. `inputs` names its arrays, which broadcast.
///
/// `out` may be one of the inputs.
#[pyfunction]
#[pyo3(signature = (formula, inputs, *, out=None, dtype=None, target=None, **options), text_signature = "(formula, inputs, *, out=None, dtype=None, target='host', **options)")]
pub fn elementwise<'py>(
    formula: &str,
    inputs: &Bound<'py, PyDict>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    target: Optional<'_, 'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let names: Vec<String> = inputs.keys().extract()?;
    let expr = Expr::parse(formula, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
    // An input that is the output is not borrowed twice.
    let apart = |array: &Bound<'py, PyAny>| out.is_none_or(|out| !out.is(array));
    let borrowed = inputs.values().iter().map(|array| Input::optional("an input", Some(&array).filter(|a| apart(a))));
    let borrowed = borrowed.collect::<Result<Vec<_>>>()?;
    let (dtype, target) = (dtype::optional(dtype)?, arguments::target(target, options)?);
    let out = match (out, borrowed.iter().flatten().next()) {
        (Some(out), _) => Output::given(out, &borrowed.iter().map(Option::as_ref).collect::<Vec<_>>())?,
        (None, Some(first)) => {
            let (default, layout) =
                default_result(&expr, &borrowed.iter().flatten().map(Input::view).collect::<Vec<_>>())?;
            Output::allocate(dtype.unwrap_or(default), layout, first)?
        }
        (None, None) => return Err(value_error("inputs is empty; give an array, or out".into())),
    };
    out.check_dtype(dtype)?;
    let views = borrowed.iter().map(|input| input.as_ref().map_or(MapInput::Output, |it| MapInput::Tensor(it.view())));
    let (views, steps) = (views.collect::<Vec<_>>(), out.layout().len() as f64 * expr.nodes().len() as f64);
    out.fill(target.host_options().map(|_| steps * SECONDS_PER_STEP), |out| target.map(&expr, &views, out))
}
