//! Arrays of other libraries, through DLPack.

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDeviceType};
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tilewright::{DType, Dims, Layout};

use crate::dtype;
use crate::error::{Result, type_error, value_error};

/// Memory that another library has lent.
pub struct Loan {
    /// The element at index zero.
    pub data: *mut u8,
    pub dtype: DType,
    pub layout: Layout,
    pub writable: bool,
    /// Ends the loan when dropped.
    pub keeper: ImportedDlpack,
}

pub fn borrow(name: &str, object: &Bound<PyAny>) -> Result<Loan> {
    if !object.hasattr(intern!(object.py(), "__dlpack__"))? {
        let kind = object.get_type().name()?;
        return Err(type_error(format!("{name} is a {kind}; it must be a NumPy array or a DLPack array on the CPU")));
    }
    let refused = |error: &dyn std::fmt::Display| value_error(format!("{name} cannot be read through DLPack: {error}"));
    let keeper = from_dlpack(object.as_borrowed(), None, None).map_err(|error| refused(&error))?;
    let tensor = keeper.validate().map_err(|error| refused(&error))?;
    if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&tensor.device().device_type) {
        return Err(value_error(format!("{name} is not in the CPU's memory; copy it there first")));
    }
    let dtype = dtype::named(name, &type_name(tensor.dtype()))?;
    let shape: Dims<usize> = tensor.shape().iter().map(|&size| size as usize).collect();
    let layout = match tensor.strides() {
        Some(strides) => Layout::new(&shape, &strides.iter().map(|&stride| stride as isize).collect::<Dims<_>>())?,
        None => Layout::contiguous(&shape)?,
    };
    if tensor.data_ptr().is_null() && !layout.is_empty() {
        return Err(value_error(format!("{name} has no data")));
    }
    let data = tensor.data_ptr().cast_mut().cast::<u8>().wrapping_add(tensor.byte_offset() as usize);
    // What is written to a copy would not reach the caller.
    let writable = !keeper.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
    Ok(Loan { data, dtype, layout, writable, keeper })
}

/// Whether this is a PyTorch view whose values are the negatives of those in memory, which DLPack does not tell.
pub fn is_lazily_negated(object: &Bound<PyAny>) -> PyResult<bool> {
    let method = object.get_type().getattr_opt(intern!(object.py(), "is_neg"))?;
    method.map_or(Ok(false), |is_neg| is_neg.call1((object,))?.is_truthy())
}

/// A NumPy array as an array of `example`'s library, without copying.
pub fn convert_like<'py>(array: &Bound<'py, PyAny>, example: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CONVERT.import(array.py(), "tilewright._foreign", "convert_like")?.call1((array, example))
}

fn type_name(dtype: DLDataType) -> String {
    let bits = dtype.bits;
    match dtype.code {
        _ if dtype.lanes != 1 => format!("a vector of {} lanes", dtype.lanes),
        DLDataTypeCode::FLOAT => format!("float{bits}"),
        DLDataTypeCode::BFLOAT => format!("bfloat{bits}"),
        DLDataTypeCode::INT => format!("int{bits}"),
        DLDataTypeCode::UINT => format!("uint{bits}"),
        DLDataTypeCode::COMPLEX => format!("complex{bits}"),
        DLDataTypeCode::BOOL if bits == 8 => "bool".into(),
        DLDataTypeCode::FLOAT8_E4M3FN => "float8_e4m3fn".into(),
        DLDataTypeCode::FLOAT8_E4M3FNUZ => "float8_e4m3fnuz".into(),
        DLDataTypeCode::FLOAT8_E5M2 => "float8_e5m2".into(),
        DLDataTypeCode::FLOAT8_E5M2FNUZ => "float8_e5m2fnuz".into(),
        DLDataTypeCode(code) => format!("with DLPack code {code} and {bits} bits"),
    }
}
