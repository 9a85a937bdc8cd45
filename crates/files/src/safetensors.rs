//! The `.safetensors` format: a length, a JSON header and little-endian data.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tilewright::{DType, Format, Layout};

use crate::error::invalid;
use crate::source::Entry;
use crate::{StoredTensor, TensorPath};

/// The name of a file's only tensor, unless it is given one.
pub(crate) const ONLY_NAME: &str = "tensor";

/// The metadata with each FP8 tensor's scale as a JSON object, and with the version of that convention.
const SCALES_KEY: &str = "tilewright.scales";
const VERSION_KEY: &str = "tilewright.version";
const VERSION: &str = "1";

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
fn read_header(file: &mut File) -> io::Result<Metadata> {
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

/// The metadata other than scales, and the tensors in the order of their data.
pub(crate) fn read_entries(file: &mut File) -> io::Result<(HashMap<String, String>, Vec<Entry>)> {
    let (header, data) = (read_header(file)?, file.stream_position()?);
    let mut notes = header.metadata().clone().unwrap_or_default();
    if let Some(version) = notes.remove(VERSION_KEY).filter(|version| version != VERSION) {
        return Err(invalid(format!(
            "its scales are of version {version:?}, and this release reads version {VERSION}"
        )));
    }
    let damaged = |error: &dyn std::fmt::Display| invalid(format!("its {SCALES_KEY} are damaged: {error}"));
    let scales: Option<Result<HashMap<String, i32>, _>> =
        notes.remove(SCALES_KEY).map(|text| serde_json::from_str(&text));
    let mut scales = scales.transpose().map_err(|error| damaged(&error))?.unwrap_or_default();
    let mut entries = Vec::new();
    for (name, TensorInfo { dtype: stored, shape, data_offsets: (start, end) }) in header.tensors() {
        Layout::contiguous(shape).map_err(invalid)?;
        let format = dtype(*stored).ok().map(|dtype| Format::new(dtype, scales.remove(&name).unwrap_or(0)));
        let format = format.transpose().map_err(|error| damaged(&format!("for {name:?}, {error}")))?;
        let (start, bytes) = (data + *start as u64, (end - start) as u64);
        entries.push(Entry { name, stored: *stored, format, shape: shape.clone(), start, bytes });
    }
    // A tensor that another tool renamed would silently lose its scale.
    if let Some(name) = scales.keys().min() {
        return Err(damaged(&format!("there is a scale for {name:?}, but no such tensor")));
    }
    entries.sort_by(|a, b| (a.start, &a.name).cmp(&(b.start, &b.name)));
    Ok((notes, entries))
}

/// The tensor of this name, or the only one, if its format is known.
pub(crate) fn select(mut entries: Vec<Entry>, name: Option<&str>) -> io::Result<Entry> {
    let count = entries.len();
    let Some(place) = entries.iter().position(|entry| name.map_or(count == 1, |name| entry.name == name)) else {
        let problem =
            name.map_or("name a tensor, as in FILE.safetensors:NAME".into(), |name| format!("no tensor {name:?}"));
        let listed: Vec<_> = entries.iter().take(LISTED_NAMES).map(|entry| &entry.name).collect();
        return Err(invalid(format!("{problem}; it holds {count}, starting with {listed:?}")));
    };
    dtype(entries[place].stored)?;
    Ok(entries.swap_remove(place))
}

pub(crate) fn read(file: &mut File, name: Option<&str>) -> io::Result<StoredTensor> {
    let entry = select(read_entries(file)?.1, name)?;
    file.seek(SeekFrom::Start(entry.start))?;
    let format = entry.format.expect("a selected tensor has a format");
    StoredTensor::read(file, format, Layout::contiguous(&entry.shape).map_err(invalid)?)
}

/// Checks that a file of one tensor may replace what is at `path`.
pub(crate) fn check_replaceable(path: &TensorPath) -> io::Result<()> {
    // `FILE:NAME` looks like a request to change one tensor, and the others would be lost.
    let held = File::open(&path.file).and_then(|mut old| read_header(&mut old)).map_or(vec![], |old| old.offset_keys());
    if held.len() > 1 || held.first().zip(path.name.as_ref()).is_some_and(|(old, new)| old != new) {
        return Err(io::Error::other("it holds other tensors, which would be lost; write to another file"));
    }
    Ok(())
}

/// A tensor that a new header lists.
pub(crate) struct Listed {
    pub name: String,
    pub stored: Dtype,
    pub scale: i32,
    pub shape: Vec<usize>,
}

impl Listed {
    pub fn new(name: &str, format: Format, shape: &[usize]) -> io::Result<Self> {
        if name == "__metadata__" {
            return Err(invalid("no tensor may be called __metadata__"));
        }
        Ok(Self { name: name.into(), stored: stored_type(format.dtype())?, scale: format.scale(), shape: shape.into() })
    }
}

/// Writes the header for tensors whose data follow in this order.
pub(crate) fn write_header(
    file: &mut impl Write,
    mut notes: HashMap<String, String>,
    tensors: &[Listed],
) -> io::Result<()> {
    let scales: BTreeMap<_, _> = tensors.iter().filter(|it| it.scale != 0).map(|it| (&it.name, it.scale)).collect();
    if !scales.is_empty() {
        notes.extend([(SCALES_KEY.into(), serde_json::to_string(&scales)?), (VERSION_KEY.into(), VERSION.into())]);
    }
    let mut end = 0;
    let infos = tensors.iter().map(|Listed { name, stored, shape, .. }| {
        let start = end;
        end += shape.iter().product::<usize>() * stored.bitsize() / 8;
        (name.clone(), TensorInfo { dtype: *stored, shape: shape.clone(), data_offsets: (start, end) })
    });
    let header = Metadata::new((!notes.is_empty()).then_some(notes), infos.collect()).map_err(invalid)?;
    // Sorted, so that the same input gives the same file.
    let mut header = serde_json::to_value(header)?;
    header.sort_all_objects();
    let mut text = serde_json::to_vec(&header)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    file.write_all(&(text.len() as u64).to_le_bytes())?;
    file.write_all(&text)
}

fn dtype(stored: Dtype) -> io::Result<DType> {
    let name =
        DTYPE_NAMES.iter().find(|pair| pair.0 == stored).map_or_else(|| stored.to_string(), |pair| pair.1.into());
    name.parse().map_err(invalid)
}

pub(crate) fn stored_type(dtype: DType) -> io::Result<Dtype> {
    let found = DTYPE_NAMES.iter().find(|pair| pair.1 == dtype.name());
    found.map(|pair| pair.0).ok_or_else(|| invalid(format!("a .safetensors file cannot hold {dtype}")))
}
