//! Tensors in a model's file, and beside it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tilewright_core::{DType, Dims, Error, MemoryOrder, Result, Tensor, ensure};

use super::proto;
use crate::{Constant, check_size};

/// The format that ONNX gives this number.
pub fn dtype(code: i64) -> Result<DType> {
    use DType::*;
    let lacking = match code {
        1..=7 => return Ok([F32, U8, I8, U16, I16, I32, I64][code as usize - 1]),
        9..=13 => return Ok([Bool, F16, F64, U32, U64][code as usize - 9]),
        16..=20 => return Ok([BF16, E4M3, F143, E5M2, F152][code as usize - 16]),
        8 => "strings".into(),
        14 | 15 => "complex numbers".into(),
        21..=23 => "4-bit numbers".into(),
        _ => format!("elements of ONNX type {code}"),
    };
    Err(Error::UnsupportedType(format!("{lacking} are not supported")))
}

/// The tensor, or where to find it. `model` is the model's own file, if it has one.
pub fn constant(tensor: &proto::Tensor, model: Option<&Path>) -> Result<Arc<Constant>> {
    let dtype = dtype(tensor.data_type.into())?;
    let shape: Option<Dims<usize>> = tensor.dims.iter().map(|&length| length.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| Error::Invalid(format!("shape {:?} has a negative length", tensor.dims)))?;
    let needed = check_size(dtype, &shape)?;
    if tensor.data_location == 1 {
        return Ok(Constant::external(dtype, shape, ExternalData::new(tensor, needed, model)?));
    }
    let listed: Vec<u8> = match dtype {
        DType::F32 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            tensor.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect()
        }
        _ => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect(),
    };
    let bytes = if listed.is_empty() { &tensor.raw_data[..] } else { &listed };
    ensure!(bytes.len() == needed, "{dtype} of shape {shape:?} needs {needed} bytes, but it has {}", bytes.len());
    let mut elements = Tensor::zeros(dtype, &shape, MemoryOrder::ChannelsFirst)?;
    elements.view_mut().bytes_mut().copy_from_slice(bytes);
    Ok(Constant::new(elements))
}

/// Where a tensor lies in a file beside the model.
pub struct ExternalData {
    tensor: String,
    model: PathBuf,
    pub file: PathBuf,
    offset: u64,
    bytes: u64,
}

impl ExternalData {
    fn new(tensor: &proto::Tensor, bytes: usize, model: Option<&Path>) -> Result<Self> {
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str, default: u64| match entry(key) {
            Some(text) => text.parse().map_err(|_| Error::Invalid(format!("its external {key} is {text:?}"))),
            None => Ok(default),
        };
        let location = entry("location").ok_or_else(|| Error::Invalid("its external data has no location".into()))?;
        let model =
            model.ok_or_else(|| Error::Invalid(format!("its data is in {location:?}; load the model by path")))?;
        ensure!(
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            "its external data {location:?} is outside the model's folder"
        );
        let (bytes, length) = (bytes as u64, number("length", bytes as u64)?);
        ensure!(length == bytes, "its shape needs {bytes} bytes, but its external length is {length}");
        // The working directory may change before the data is read.
        let model = std::path::absolute(model).map_err(|error| Error::Invalid(error.to_string()))?;
        let file = model.parent().unwrap_or(&model).join(location);
        Ok(Self { tensor: tensor.name.clone(), model, file, offset: number("offset", 0)?, bytes })
    }

    pub fn read(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let blame = |error| Error::Invalid(format!("tensor {:?}: {}: {error}", self.tensor, self.file.display()));
        let mut file = self.open().map_err(blame)?;
        let mut tensor = Tensor::zeros(dtype, shape, MemoryOrder::ChannelsFirst)?;
        file.read_exact(tensor.view_mut().bytes_mut()).map_err(blame)?;
        Ok(tensor)
    }

    fn open(&self) -> io::Result<File> {
        let Self { offset, bytes, .. } = *self;
        let real = self.file.canonicalize()?;
        // A download cache links the model and its data alike into one other folder.
        let folders = [self.model.with_file_name("").canonicalize()?, self.model.canonicalize()?.with_file_name("")];
        if !folders.iter().any(|folder| real.starts_with(folder)) {
            return Err(io::Error::other("it is a link to a file outside the model's folder"));
        }
        let metadata = real.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let length = metadata.len();
        if offset.saturating_add(bytes) > length {
            return Err(io::Error::other(format!("it has {length} bytes, too few for {bytes} from offset {offset}")));
        }
        let mut file = File::open(real)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }
}
