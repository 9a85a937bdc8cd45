//! NumPy's `.npy` format.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriterBuilder};
use tilewright::{DType, Layout, ViewMut};

use crate::StoredTensor;
use crate::error::invalid;

/// The magic string, the version and the header's length.
const PREAMBLE_BYTES: u64 = 10;

/// NumPy's own limit on a header's length.
const LONGEST_HEADER: usize = 10_000;

/// The header's parser takes exponential time in the depth of brackets. An array of numbers opens just two.
fn refuse_nesting(file: &mut File) -> io::Result<()> {
    let mut start = Vec::new();
    Read::take(&mut *file, LONGEST_HEADER as u64 + 12).read_to_end(&mut start)?;
    file.rewind()?;
    let (length, rest) = match start.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]) as usize, rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
        _ => return Ok(()),
    };
    if length > LONGEST_HEADER {
        return Err(invalid(format!("its header has {length} bytes, above the limit of {LONGEST_HEADER}")));
    }
    match rest.iter().take(length).filter(|byte| b"{[(".contains(byte)).count() {
        ..=2 => Ok(()),
        _ => Err(invalid("its header describes records, or something other than an array of numbers")),
    }
}

/// What a file's header says.
pub(crate) struct Header {
    pub dtype: DType,
    pub layout: Layout,
    /// Whether the bytes of each element are in the other order than this machine's.
    pub swapped: bool,
}

impl Header {
    /// Checks it against the file's length, and leaves the file at the start of the data. `given` says what the elements
    /// are, if the file has only their size or their bits as integers.
    pub fn read(file: &mut File, given: Option<DType>) -> io::Result<Self> {
        let size = file.metadata()?.len();
        refuse_nesting(file)?;
        let header = NpyHeader::from_reader(&mut *file).map_err(|error| {
            match size < PREAMBLE_BYTES || error.kind() == io::ErrorKind::UnexpectedEof {
                true => invalid("truncated: it ends inside its header"),
                false => invalid(format!("not a .npy file: {error}")),
            }
        })?;
        let npyz::DType::Plain(stored) = header.dtype() else { return Err(invalid("it holds records, not numbers")) };
        let dtype = match (given, dtype(&stored)) {
            (None, named) => named?,
            (Some(given), Ok(named)) if named.is_float() && named != given => {
                return Err(invalid(format!("it holds {named}, not {given}")));
            }
            (Some(given), _) if stored.num_bytes() == Some(given.size()) => given,
            (Some(given), _) => return Err(invalid(format!("its elements are {stored}, not of the size of {given}"))),
        };
        let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
        let mut layout = Layout::contiguous(&shape).map_err(invalid)?;
        let (needed, held) = ((layout.len() * dtype.size()) as u64, size.saturating_sub(file.stream_position()?));
        if held < needed {
            return Err(invalid(format!(
                "truncated: {dtype} of shape {shape:?} needs {needed} bytes, but {held} follow"
            )));
        }
        if header.order() == Order::Fortran {
            shape.reverse();
            let strides: Vec<isize> =
                Layout::contiguous(&shape).map_err(invalid)?.strides().iter().rev().copied().collect();
            layout = Layout::new(layout.shape(), &strides).map_err(invalid)?;
        }
        let swapped = ![Endianness::of_machine(), Endianness::Irrelevant].contains(&stored.endianness());
        Ok(Self { dtype, layout, swapped })
    }

    pub fn read_elements(self, file: &mut File) -> io::Result<StoredTensor> {
        let mut tensor = StoredTensor::read(file, self.dtype.into(), self.layout)?;
        if self.swapped {
            swap_bytes(&mut tensor.elements.view_mut());
        }
        Ok(tensor)
    }
}

pub(crate) fn swap_bytes(elements: &mut ViewMut) {
    let size = elements.dtype().size();
    elements.bytes_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
}

pub(crate) fn write_header(file: &mut impl Write, dtype: DType, shape: &[usize]) -> io::Result<()> {
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(stored_type(dtype)?))
        .shape(&shape.iter().map(|&size| size as u64).collect::<Vec<_>>())
        .writer(file)
        .write_header_only()?;
    Ok(())
}

pub(crate) fn stored_type(wanted: DType) -> io::Result<TypeStr> {
    let (order, size) = (Endianness::of_machine().to_str(), wanted.size());
    ["f", "i", "u", "b"]
        .into_iter()
        .filter_map(|kind| format!("{order}{kind}{size}").parse::<TypeStr>().ok())
        .find(|stored| dtype(stored).is_ok_and(|dtype| dtype == wanted))
        .ok_or_else(|| invalid(format!("a .npy file cannot hold {wanted}; use .safetensors")))
}

fn dtype(stored: &TypeStr) -> io::Result<DType> {
    let bits = stored.size_field().saturating_mul(8);
    let name = match stored.type_char() {
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Bool => "bool".into(),
        TypeChar::RawData if bits <= 16 => {
            return Err(invalid("it holds raw bytes, as NumPy saves bfloat16 and FP8; `cast --from TYPE` reads them"));
        }
        _ => stored.to_string(),
    };
    name.parse().map_err(invalid)
}
