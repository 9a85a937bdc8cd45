//! Reading a file's tensors in pieces.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use safetensors::Dtype;
use tilewright::{DType, Format, Layout, MemoryOrder, Tensor, View};

use crate::error::invalid;
use crate::safetensors::{self as checkpoint, Listed};
use crate::tensors::{FileKind, row_major};
use crate::{TensorPath, npy};

/// The most elements in a piece.
pub(crate) const PIECE: usize = 1 << 20;

/// One tensor of a file.
pub(crate) struct Entry {
    pub name: String,
    pub stored: Dtype,
    /// None for the formats that can only be copied.
    pub format: Option<Format>,
    pub shape: Vec<usize>,
    /// Where its elements start in the file.
    pub start: u64,
    pub bytes: u64,
}

impl Entry {
    /// Its line in the header of a new file, perhaps under another name or in another format.
    pub fn listed(&self, name: Option<&str>, to: Option<Format>) -> io::Result<Listed> {
        let name = name.unwrap_or(&self.name);
        match to.or(self.format) {
            Some(format) => Listed::new(name, format, &self.shape),
            None => Ok(Listed { name: name.into(), stored: self.stored, scale: 0, shape: self.shape.clone() }),
        }
    }
}

/// A file's elements, in row-major order.
pub(crate) struct Source {
    file: File,
    swapped: bool,
    /// A tensor in Fortran order, which is read whole.
    transposed: Option<Tensor>,
    /// A checkpoint's metadata; none if one tensor was asked for.
    pub notes: Option<HashMap<String, String>>,
}

impl Source {
    /// Checks the header against the file's length. `from` says what a `.npy` file's elements are.
    pub fn open(path: &TensorPath, from: Option<DType>) -> io::Result<(Self, Vec<Entry>)> {
        let kind = FileKind::of(&path.file)?;
        let mut source = Self { file: File::open(&path.file)?, swapped: false, transposed: None, notes: None };
        if kind == FileKind::Safetensors {
            if from.is_some() {
                return Err(invalid("a .safetensors file names its own formats, so none may be given for it"));
            }
            let (notes, mut entries) = checkpoint::read_entries(&mut source.file)?;
            match &path.name {
                None => source.notes = Some(notes),
                Some(name) => entries = vec![checkpoint::select(entries, Some(name))?],
            }
            return Ok((source, entries));
        }
        let header = npy::Header::read(&mut source.file, from)?;
        let (dtype, shape) = (header.dtype, header.layout.shape().to_vec());
        let (start, bytes) = (source.file.stream_position()?, (header.layout.len() * dtype.size()) as u64);
        if Layout::contiguous(&shape).is_ok_and(|layout| layout == header.layout) {
            source.swapped = header.swapped;
        } else {
            source.transposed = Some(row_major(&header.read_elements(&mut source.file)?.view())?);
        }
        let (name, stored) = (checkpoint::ONLY_NAME.into(), checkpoint::stored_type(dtype)?);
        Ok((source, vec![Entry { name, stored, format: Some(dtype.into()), shape, start, bytes }]))
    }

    /// Lends a tensor's elements a run at a time; as bytes, if it has no format.
    pub fn for_each_piece(&mut self, entry: &Entry, mut take: impl FnMut(&View) -> io::Result<()>) -> io::Result<()> {
        let format = entry.format.unwrap_or(DType::U8.into());
        let (size, whole) = (format.dtype().size(), self.transposed.as_ref().map(Tensor::view));
        let len = entry.bytes as usize / size;
        let mut room = Tensor::zeros(format, &[len.min(PIECE)], MemoryOrder::default()).map_err(invalid)?;
        self.file.seek(SeekFrom::Start(entry.start))?;
        for start in (0..len).step_by(PIECE) {
            let layout = Layout::contiguous(&[PIECE.min(len - start)]).map_err(invalid)?;
            if let Some(whole) = &whole {
                take(&whole.clone().rearranged(start, layout).map_err(invalid)?)?;
                continue;
            }
            let mut piece = room.view_mut().rearranged(0, layout).map_err(invalid)?;
            self.file.read_exact(piece.bytes_mut())?;
            if self.swapped {
                npy::swap_bytes(&mut piece);
            }
            take(&piece.view())?;
        }
        Ok(())
    }
}
