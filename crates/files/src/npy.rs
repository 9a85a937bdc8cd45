//! NumPy's `.npy` format.

use std::fs::File;
use std::io::{self, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriterBuilder};
use tilewright::{DType, Layout, View};

use crate::StoredTensor;
use crate::error::invalid;

/// The magic string, the version and the header's length.
const PREAMBLE_BYTES: u64 = 10;

pub(crate) fn read(file: &mut File) -> io::Result<StoredTensor> {
    let too_short = file.metadata()?.len() < PREAMBLE_BYTES;
    let header = NpyHeader::from_reader(&mut *file).map_err(|error| {
        match too_short || error.kind() == io::ErrorKind::UnexpectedEof {
            true => invalid("truncated: it ends inside its header"),
            false => invalid(format!("not a .npy file: {error}")),
        }
    })?;
    let npyz::DType::Plain(stored) = header.dtype() else { return Err(invalid("it holds records, not numbers")) };
    let dtype = dtype(&stored)?;
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let mut layout = Layout::contiguous(&shape).map_err(invalid)?;
    if header.order() == Order::Fortran {
        shape.reverse();
        let strides: Vec<isize> =
            Layout::contiguous(&shape).map_err(invalid)?.strides().iter().rev().copied().collect();
        layout = Layout::new(layout.shape(), &strides).map_err(invalid)?;
    }
    let mut tensor = StoredTensor::read(file, dtype, layout)?;
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&stored.endianness()) {
        tensor.elements.view_mut().bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

pub(crate) fn write_header(file: &mut impl Write, tensor: &View) -> io::Result<()> {
    let (order, size) = (Endianness::of_machine().to_str(), tensor.dtype().size());
    let stored = ["f", "i", "u", "b"]
        .into_iter()
        .filter_map(|kind| format!("{order}{kind}{size}").parse::<TypeStr>().ok())
        .find(|stored| dtype(stored).is_ok_and(|dtype| dtype == tensor.dtype()))
        .ok_or_else(|| invalid(format!("a .npy file cannot hold {}; use .safetensors", tensor.dtype())))?;
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(stored))
        .shape(&shape)
        .writer(file)
        .write_header_only()?;
    Ok(())
}

fn dtype(stored: &TypeStr) -> io::Result<DType> {
    let bits = stored.size_field().saturating_mul(8);
    let name = match stored.type_char() {
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Bool => "bool".into(),
        _ => stored.to_string(),
    };
    name.parse().map_err(invalid)
}
