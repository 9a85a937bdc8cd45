//! One tensor in a file of either format.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tilewright::{DType, Layout, MemoryOrder, Tensor, View};

use crate::error::invalid;
use crate::{FileError, Result, npy, safetensors, write_atomically};

const SAFETENSORS: &str = "safetensors";

/// `FILE.npy`, `FILE.safetensors` or `FILE.safetensors:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorPath {
    /// The file.
    pub file: PathBuf,
    /// The tensor, in a file that may hold several.
    pub name: Option<String>,
}

impl From<std::ffi::OsString> for TensorPath {
    fn from(path: std::ffi::OsString) -> Self {
        match path.to_str().and_then(|path| path.split_once(".safetensors:")) {
            Some((stem, name)) => Self { file: format!("{stem}.{SAFETENSORS}").into(), name: Some(name.into()) },
            None => Self { file: path.into(), name: None },
        }
    }
}

enum Format {
    Npy,
    Safetensors,
}

impl TensorPath {
    /// Checks that the file's name tells its format.
    pub fn check(&self) -> Result<()> {
        FileError::blame(&self.file, || Format::of(&self.file).map(drop))
    }
}

impl Format {
    fn of(file: &Path) -> io::Result<Self> {
        match file.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "npy" => Ok(Self::Npy),
            Some(extension) if extension == SAFETENSORS => Ok(Self::Safetensors),
            _ => Err(invalid("a tensor file's name must end in .npy or .safetensors")),
        }
    }
}

/// A tensor as its file lays it out.
#[derive(Debug)]
pub struct StoredTensor {
    pub(crate) elements: Tensor,
    pub(crate) layout: Layout,
}

impl StoredTensor {
    /// Reads the elements that come next in a file, once it is known to hold them all.
    pub(crate) fn read(file: &mut File, dtype: DType, layout: Layout) -> io::Result<Self> {
        let needed = (layout.len() * dtype.size()) as u64;
        let held = file.metadata()?.len().saturating_sub(file.stream_position()?);
        if held < needed {
            let shape = layout.shape();
            return Err(invalid(format!(
                "truncated: {dtype} of shape {shape:?} needs {needed} bytes, but {held} follow"
            )));
        }
        let mut elements = Tensor::zeros(dtype, &[layout.len()], MemoryOrder::ChannelsFirst).map_err(invalid)?;
        file.read_exact(elements.view_mut().bytes_mut())?;
        Ok(Self { elements, layout })
    }

    /// The elements.
    pub fn view(&self) -> View<'_> {
        View::from_bytes(self.elements.view().into_bytes(), self.elements.dtype(), 0, self.layout.clone())
            .expect("sized for its layout")
    }
}

/// Reads one tensor, and no more of the file than that.
pub fn read_tensor(path: &TensorPath) -> Result<StoredTensor> {
    FileError::blame(&path.file, || match Format::of(&path.file)? {
        Format::Npy => npy::read(&mut File::open(&path.file)?),
        Format::Safetensors => safetensors::read(&mut File::open(&path.file)?, path.name.as_deref()),
    })
}

/// Writes a file that holds one tensor, in row-major order, whole or not at all.
pub fn write_tensor(path: &TensorPath, tensor: &View) -> Result<()> {
    write_atomically(&path.file, |file| {
        match Format::of(&path.file)? {
            Format::Npy => npy::write_header(file, tensor)?,
            Format::Safetensors => safetensors::write_header(file, &path.file, path.name.as_deref(), tensor)?,
        }
        write_elements(file, tensor)
    })
}

fn write_elements(file: &mut impl Write, tensor: &View) -> io::Result<()> {
    if Layout::contiguous(tensor.shape()).is_ok_and(|row_major| row_major == *tensor.layout()) {
        return file.write_all(tensor.bytes());
    }
    let (size, origin) = (tensor.dtype().size(), tensor.origin());
    let element = |offset| &tensor.bytes()[origin.wrapping_add_signed(offset) * size..][..size];
    tensor.layout().offsets().try_for_each(|offset| file.write_all(element(offset)))
}
