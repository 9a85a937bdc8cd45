//! Number formats and NumPy's descriptors of them, matched by name.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use tilewright::DType;

use crate::error::{Result, type_error};

static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];

/// NumPy's descriptor of a format.
pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    let slot = DType::ALL.iter().position(|&known| known == dtype).expect("ALL has every format");
    let descriptor = DESCRIPTORS[slot].get_or_try_init(py, || {
        let name = dtype.name();
        let found =
            PyArrayDescr::new(py, name).or_else(|_| PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(name)?));
        found.map(Bound::unbind)
    })?;
    Ok(descriptor.bind(py))
}

/// The format of a descriptor that was seen before: the quick case, which also means native byte order.
#[inline]
pub fn known(descr: &Bound<PyArrayDescr>) -> Option<DType> {
    let slot = DESCRIPTORS.iter().position(|slot| slot.get(descr.py()).is_some_and(|known| descr.is(known)))?;
    Some(DType::ALL[slot])
}

/// The format of the argument called `name`, whatever its byte order.
pub fn of(name: &str, descr: &Bound<PyArrayDescr>) -> Result<DType> {
    let py = descr.py();
    // An unpickled array has a descriptor of its own.
    let same_type = |slot: &PyOnceLock<Py<PyArrayDescr>>| slot.get(py).is_some_and(|d| d.bind(py).num() == descr.num());
    if let Some(slot) = DESCRIPTORS.iter().position(same_type) {
        return Ok(DType::ALL[slot]);
    }
    let dtype = named(name, descr.getattr(intern!(py, "name"))?.extract()?)?;
    descriptor(py, dtype)?;
    Ok(dtype)
}

/// The format that an argument names: a string, one of PyTorch's types, or anything that `numpy.dtype` takes.
#[inline]
pub fn argument(name: &str, value: &Bound<PyAny>) -> Result<DType> {
    if let Ok(descr) = value.cast::<PyArrayDescr>() {
        return known(descr).map_or_else(|| of(name, descr), Ok);
    }
    if let Some(dtype) = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok()?.parse().ok()) {
        return Ok(dtype);
    }
    match PyArrayDescr::new(value.py(), value) {
        Ok(descr) => of(name, &descr),
        Err(_) => named(name, value.str()?.to_str()?.trim_start_matches("torch.")),
    }
}

/// The `dtype` argument.
#[inline]
pub fn optional(value: Option<&Bound<PyAny>>) -> Result<Option<DType>> {
    value.map(|value| argument("dtype", value)).transpose()
}

pub fn named(argument: &str, name: &str) -> Result<DType> {
    name.parse().map_err(|error| type_error(format!("{argument}: {error}")))
}
