//! The `.safetensors` format: a length, a JSON header and little-endian data.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tilewright::{DType, Layout, View};

use crate::StoredTensor;
use crate::error::invalid;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const LISTED_NAMES: usize = 8;

const DTYPE_NAMES: [(Dtype, &str); 17] = [
    (Dtype::F64, "float64"),
    (Dtype::F32, "float32"),
    (Dtype::F16, "float16"),
    (Dtype::BF16, "bfloat16"),
    (Dtype::F8_E4M3, "float8_e4m3fn"),
    (Dtype::F8_E5M2, "float8_e5m2"),
    (Dtype::F8_E4M3FNUZ, "float8_e4m3fnuz"),
    (Dtype::F8_E5M2FNUZ, "float8_e5m2fnuz"),
    (Dtype::I64, "int64"),
    (Dtype::I32, "int32"),
    (Dtype::I16, "int16"),
    (Dtype::I8, "int8"),
    (Dtype::U64, "uint64"),
    (Dtype::U32, "uint32"),
    (Dtype::U16, "uint16"),
    (Dtype::U8, "uint8"),
    (Dtype::BOOL, "bool"),
];

/// Reads the header, checks it against the file's length, and leaves the file at the start of the data.
pub(crate) fn read_header(file: &mut File) -> io::Result<Metadata> {
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|_| invalid("truncated: it ends inside its header"))?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(invalid(format!(
            "not a .safetensors file: a header of {length} bytes is over the limit of 100 MB"
        )));
    }
    let Some(held) = size.checked_sub(8 + length) else { return Err(invalid("truncated: it ends inside its header")) };
    let header: Metadata = serde_json::from_str(&io::read_to_string(Read::take(&mut *file, length))?)
        .map_err(|error| invalid(format!("its header is damaged: {error}")))?;
    if held < header.data_len() as u64 {
        return Err(invalid(format!("truncated: its tensors need {} bytes, but {held} follow", header.data_len())));
    }
    Ok(header)
}

pub(crate) fn read(file: &mut File, name: Option<&str>) -> io::Result<StoredTensor> {
    let header = read_header(file)?;
    let names = header.offset_keys();
    let only = if let [only] = &names[..] { Some(only.as_str()) } else { None };
    let Some(info) = name.or(only).and_then(|name| header.info(name)) else {
        let problem =
            name.map_or("name a tensor, as in FILE.safetensors:NAME".into(), |name| format!("no tensor {name:?}"));
        let (count, listed) = (names.len(), &names[..names.len().min(LISTED_NAMES)]);
        return Err(invalid(format!("{problem}; it holds {count}, starting with {listed:?}")));
    };
    file.seek_relative(info.data_offsets.0 as i64)?;
    StoredTensor::read(file, dtype(info.dtype)?, Layout::contiguous(&info.shape).map_err(invalid)?)
}

/// Writes the header of a file that holds one tensor and will replace `path`.
pub(crate) fn write_header(file: &mut impl Write, path: &Path, name: Option<&str>, tensor: &View) -> io::Result<()> {
    // `FILE:NAME` looks like a request to change one tensor, and the others would be lost.
    let held = File::open(path).and_then(|mut old| read_header(&mut old)).map_or(vec![], |old| old.offset_keys());
    if held.len() > 1 || held.first().zip(name).is_some_and(|(old, new)| old != new) {
        return Err(io::Error::other("it holds other tensors, which would be lost; write to another file"));
    }
    let data_offsets = (0, tensor.layout().len() * tensor.dtype().size());
    let info = TensorInfo { dtype: stored_type(tensor.dtype())?, shape: tensor.shape().into(), data_offsets };
    let header = Metadata::new(None, vec![(name.unwrap_or("tensor").into(), info)]).map_err(invalid)?;
    write_metadata(file, &header)
}

pub(crate) fn write_metadata(file: &mut impl Write, header: &Metadata) -> io::Result<()> {
    let mut text = serde_json::to_vec(header)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    file.write_all(&(text.len() as u64).to_le_bytes())?;
    file.write_all(&text)
}

pub(crate) fn dtype(stored: Dtype) -> io::Result<DType> {
    let name =
        DTYPE_NAMES.iter().find(|pair| pair.0 == stored).map_or_else(|| stored.to_string(), |pair| pair.1.into());
    name.parse().map_err(invalid)
}

pub(crate) fn stored_type(dtype: DType) -> io::Result<Dtype> {
    let found = DTYPE_NAMES.iter().find(|pair| pair.1 == dtype.name());
    found.map(|pair| pair.0).ok_or_else(|| invalid(format!("a .safetensors file cannot hold {dtype}")))
}
