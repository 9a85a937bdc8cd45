//! Arguments other than arrays. Errors name the argument and say what it takes.

use std::ops::Deref;
use std::sync::LazyLock;

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};
use serde_json::{Map, Value};
use tilewright::{Activation, Dims, Geometry, Padding, Target};

use crate::error::{Raise, Result, type_error, value_error};
use crate::params::ConvParams;

const DEEPEST_JSON: usize = 32;

/// An argument that may be left out.
pub type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

fn wrong_type(name: &str, value: &Bound<PyAny>, wanted: &str) -> Raise {
    type_error(format!("{name} is {value:?}; it must be {wanted}"))
}

/// An integer that is not negative.
pub fn count(name: &str, value: &Bound<PyAny>) -> Result<usize> {
    value.extract().map_err(|error: PyErr| match error.is_instance_of::<PyOverflowError>(value.py()) {
        true => value_error(format!("{name} has the value {value}, which is negative or overflows")),
        false => wrong_type(name, value, "an integer"),
    })
}

/// An integer within `T`'s range.
#[inline(always)]
pub fn integer<T: TryFrom<i64>>(name: &str, value: &Bound<PyAny>) -> Result<T> {
    let out_of_range = || value_error(format!("{name} has the value {value}, which is out of range"));
    match value.extract::<i64>() {
        Ok(whole) => whole.try_into().map_err(|_| out_of_range()),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => Err(out_of_range()),
        Err(_) => Err(wrong_type(name, value, "an integer")),
    }
}

/// One such integer or a sequence of them.
#[inline(always)]
pub fn integers<T: TryFrom<i64>>(name: &str, value: &Bound<PyAny>) -> Result<Dims<T>> {
    items(value, |item| integer(name, item)).unwrap_or_else(|| Ok([integer(name, value)?].into_iter().collect()))
}

/// The FP8 scale of each operand and then of the result, which may be left out.
#[inline(always)]
pub fn scales<const N: usize>(value: Optional) -> Result<[i32; N]> {
    let Some(value) = value else { return Ok([0; N]) };
    match integers("scales", value)? {
        given if (N - 1..=N).contains(&given.len()) => Ok(std::array::from_fn(|at| *given.get(at).unwrap_or(&0))),
        _ => Err(value_error(format!("scales is {value}; give an exponent for each operand, then any for the result"))),
    }
}

/// Each item of a sequence, or none if the value is not one.
#[inline(always)]
fn items<T>(value: &Bound<PyAny>, read: impl Fn(&Bound<PyAny>) -> Result<T>) -> Option<Result<Dims<T>>> {
    if let Ok(tuple) = value.cast::<PyTuple>() {
        return Some(tuple.iter_borrowed().map(|item| read(&item)).collect());
    }
    if let Ok(list) = value.cast_exact::<PyList>() {
        return Some(list.iter().map(|item| read(&item)).collect());
    }
    if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() {
        return None;
    }
    Some((0..value.len().ok()?).map(|index| read(&value.get_item(index)?)).collect())
}

/// One integer or a sequence of them.
#[inline(always)]
pub fn counts(name: &str, value: &Bound<PyAny>) -> Result<Dims<usize>> {
    items(value, |item| count(name, item)).unwrap_or_else(|| Ok(Dims::from_buf_and_len([count(name, value)?; 6], 1)))
}

#[inline(always)]
fn padding(value: &Bound<PyAny>, rank: usize) -> Result<Padding> {
    if let Ok(text) = value.cast::<PyString>() {
        return match text.to_str()? {
            "same" => Ok(Padding::Same),
            "valid" => Ok(Padding::all(0)),
            other => Err(value_error(format!("padding is {other:?}; the names are \"same\" and \"valid\""))),
        };
    }
    let pair = |item: &Bound<PyAny>| match counts("padding", item)?[..] {
        [both] => Ok((both, both)),
        [low, high] => Ok((low, high)),
        _ => Err(value_error(format!("padding has {item:?} for one axis; give a number or (low, high)"))),
    };
    let pairs = match items(value, pair) {
        Some(pairs) => pairs?,
        None => return Ok(Padding::all(count("padding", value)?)),
    };
    // With one axis, two numbers can only be its ends.
    if rank == 1 && pairs.len() == 2 && counts("padding", value).is_ok() {
        return Ok(Padding::Explicit(Dims::from_elem(pair(value)?, 1)));
    }
    Ok(Padding::Explicit(pairs))
}

/// A convolution's settings as the caller gave them.
pub struct Settings<'a, 'py> {
    pub stride: Optional<'a, 'py>,
    pub padding: Optional<'a, 'py>,
    pub dilation: Optional<'a, 'py>,
    pub groups: Optional<'a, 'py>,
    pub transposed: bool,
    pub output_padding: Optional<'a, 'py>,
}

impl Settings<'_, '_> {
    /// The settings for an input of shape `x`.
    #[inline(always)]
    pub fn geometry(&self, x: &[usize]) -> Result<Geometry> {
        let mut geometry = Geometry { transposed: self.transposed, ..Geometry::default() };
        for (name, value, setting) in [
            ("stride", self.stride, &mut geometry.stride),
            ("dilation", self.dilation, &mut geometry.dilation),
            ("output_padding", self.output_padding, &mut geometry.output_padding),
        ] {
            if let Some(value) = value {
                *setting = counts(name, value)?;
            }
        }
        if let Some(value) = self.padding {
            geometry.padding = padding(value, x.len().saturating_sub(2))?;
        }
        if let Some(value) = self.groups {
            geometry.groups = count("groups", value)?;
        }
        Ok(geometry)
    }
}

/// A name, or `("leaky_relu", slope)`.
#[inline(always)]
pub fn activation(value: Optional) -> Result<Option<Activation>> {
    let Some(value) = value else { return Ok(None) };
    let parsed = match value.cast::<PyString>() {
        Ok(name) => name.to_str()?.parse(),
        Err(_) => match value.extract::<(String, f64)>() {
            Ok((name, parameter)) => format!("{name}:{parameter}").parse(),
            Err(_) => return Err(wrong_type("activation", value, "a name, or a name and a parameter")),
        },
    };
    Ok(Some(parsed?))
}

/// The target of this name or path, with the call's remaining keywords as its planner's options.
#[inline(always)]
pub fn target(name: Optional, options: Option<&Bound<PyDict>>) -> Result<Target> {
    let name = match name {
        Some(name) if name.is_instance_of::<PyString>() || name.hasattr("__fspath__")? => Some(name.str()?),
        Some(name) => return Err(wrong_type("target", name, "a name or a path")),
        None => None,
    };
    let name = name.as_ref().map_or(Ok("host"), |name| name.to_str())?;
    match options.map(|options| json(options)).transpose()? {
        Some(Value::Object(options)) => Ok(Target::named(name, &options)?),
        _ if name == "host" => Ok(Target::default()),
        _ => Ok(Target::named(name, &Map::new())?),
    }
}

/// As [`target`], for one call: the usual target is neither built nor moved.
pub struct Chosen(Option<Box<Target>>);

impl Chosen {
    #[inline(always)]
    pub fn new(name: Optional, options: Option<&Bound<PyDict>>) -> Result<Self> {
        let named = (name.is_some() || options.is_some()).then(|| target(name, options).map(Box::new));
        named.transpose().map(Self)
    }
}

impl Deref for Chosen {
    type Target = Target;

    #[inline(always)]
    fn deref(&self) -> &Target {
        static HOST: LazyLock<Target> = LazyLock::new(Target::default);
        self.0.as_deref().unwrap_or_else(|| &HOST)
    }
}

/// Plain Python data as JSON. It may hold layers, paths and NumPy's scalars and arrays.
pub fn json(value: &Bound<PyAny>) -> Result<Value> {
    nested_json(value, 0)
}

fn nested_json(value: &Bound<PyAny>, depth: usize) -> Result<Value> {
    if depth > DEEPEST_JSON {
        return Err(value_error(format!("a job or its options nest more than {DEEPEST_JSON} deep")));
    }
    let inner = |item: &Bound<PyAny>| nested_json(item, depth + 1);
    if let Ok(dict) = value.cast::<PyDict>() {
        let entries = dict.iter().map(|(key, item)| Ok((key.str()?.to_string(), inner(&item)?)));
        return Ok(Value::Object(entries.collect::<Result<_>>()?));
    }
    if let Some(list) = items(value, inner) {
        return Ok(Value::Array(list?.into_vec()));
    }
    if let Ok(params) = value.cast::<ConvParams>() {
        return inner(&params.get().to_dict(value.py())?);
    }
    match pythonize::depythonize(value) {
        Ok(scalar) => Ok(scalar),
        Err(_) if value.hasattr("item")? => inner(&value.call_method0("item")?),
        Err(_) if value.hasattr("__fspath__")? => inner(value.str()?.as_any()),
        Err(_) => Err(type_error(format!("{value:?} is not a number, string, list or dict that a job can hold"))),
    }
}

/// Any of the project's descriptions as plain Python data.
pub fn plain<'py>(py: Python<'py>, value: &impl serde::Serialize) -> Result<Bound<'py, PyAny>> {
    Ok(pythonize::pythonize(py, value).map_err(PyErr::from)?)
}
