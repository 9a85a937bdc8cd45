//! One tensor in a file of either format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tilewright::{Cast, Format, Layout, MemoryOrder, Target, Tensor, View};

use crate::error::invalid;
use crate::safetensors::Listed;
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
        let colon = |text: &str| Some(text.to_ascii_lowercase().find(".safetensors:")? + ".safetensors".len());
        match path.to_str().and_then(|text| Some(text.split_at(colon(text)?))) {
            Some((file, name)) => Self { file: file.into(), name: Some(name[1..].into()) },
            None => Self { file: path.into(), name: None },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Npy,
    Safetensors,
}

impl TensorPath {
    /// Checks that a tensor may be written here: the name tells the format, and no other tensors would be lost.
    pub fn check(&self) -> Result<()> {
        FileError::blame(&self.file, || match FileKind::of(&self.file)? {
            FileKind::Npy => Ok(()),
            FileKind::Safetensors => safetensors::check_replaceable(self),
        })
    }
}

impl FileKind {
    pub fn of(file: &Path) -> io::Result<Self> {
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
    /// Reads the elements that come next in a file, which is known to hold them all.
    pub(crate) fn read(file: &mut File, format: Format, layout: Layout) -> io::Result<Self> {
        let mut elements = Tensor::zeros(format, &[layout.len()], MemoryOrder::ChannelsFirst).map_err(invalid)?;
        file.read_exact(elements.view_mut().bytes_mut())?;
        Ok(Self { elements, layout })
    }

    /// The elements.
    pub fn view(&self) -> View<'_> {
        self.elements.view().rearranged(0, self.layout.clone()).expect("sized for its layout")
    }
}

/// Reads one tensor, and no more of the file than that.
pub fn read_tensor(path: &TensorPath) -> Result<StoredTensor> {
    FileError::blame(&path.file, || match (FileKind::of(&path.file)?, &mut File::open(&path.file)?) {
        (FileKind::Npy, file) => npy::Header::read(file, None)?.read_elements(file),
        (FileKind::Safetensors, file) => safetensors::read(file, path.name.as_deref()),
    })
}

/// Writes a file that holds one tensor, in row-major order, whole or not at all.
pub fn write_tensor(path: &TensorPath, tensor: &View) -> Result<()> {
    write_atomically(&path.file, |file| {
        match FileKind::of(&path.file)? {
            FileKind::Npy => npy::write_header(file, tensor.dtype(), tensor.shape())?,
            FileKind::Safetensors => {
                safetensors::check_replaceable(path)?;
                let name = path.name.as_deref().unwrap_or(safetensors::ONLY_NAME);
                safetensors::write_header(file, HashMap::new(), &[Listed::new(name, tensor.format(), tensor.shape())?])?
            }
        }
        match Layout::contiguous(tensor.shape()).is_ok_and(|row_major| row_major == *tensor.layout()) {
            true => file.write_all(tensor.bytes()),
            false => file.write_all(row_major(tensor)?.view().bytes()),
        }
    })
}

pub(crate) fn row_major(tensor: &View) -> io::Result<Tensor> {
    let mut copy = Tensor::zeros(tensor.format(), tensor.shape(), MemoryOrder::ChannelsFirst).map_err(invalid)?;
    Target::default().cast(tensor, &mut copy.view_mut(), &Cast::default()).map_err(invalid)?;
    Ok(copy)
}
