//! Owned tensors.

use crate::{DType, Element, Error, Format, Layout, MemoryOrder, Result, View, ViewMut};

const CACHE_LINE: usize = 64;

/// A dense tensor that owns its elements and starts on a cache line.
pub struct Tensor {
    storage: Vec<u8>,
    format: Format,
    layout: Layout,
}

impl Tensor {
    /// A tensor of zeros, or an error if the system has no room for it.
    pub fn zeros(format: impl Into<Format>, shape: &[usize], order: MemoryOrder) -> Result<Self> {
        Self::zeros_like(format, &Layout::dense(shape, order)?)
    }

    /// As [`zeros`](Self::zeros), with the shape of a layout and its order of axes in memory.
    pub fn zeros_like(format: impl Into<Format>, layout: &Layout) -> Result<Self> {
        let (format, layout) = (format.into(), layout.compact());
        let bytes = layout.len() * format.dtype().size();
        let storage = bytemuck::try_zeroed_vec(bytes + CACHE_LINE).map_err(|()| Error::OutOfMemory(bytes))?;
        Ok(Self { storage, format, layout })
    }

    /// A row-major copy of a slice.
    pub fn from_slice<T: Element>(data: &[T], shape: &[usize]) -> Result<Self> {
        let source = View::new(data, shape)?;
        let mut tensor = Self::zeros(T::DTYPE, shape, MemoryOrder::ChannelsFirst)?;
        tensor.view_mut().bytes_mut().copy_from_slice(source.bytes());
        Ok(tensor)
    }

    /// The format of the elements.
    pub fn dtype(&self) -> DType {
        self.format.dtype()
    }

    /// The format with its FP8 scale.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The elements, to read.
    pub fn view(&self) -> View<'_> {
        View::from_bytes(&self.storage[self.start()..], self.dtype(), 0, self.layout.clone())
            .and_then(|view| view.with_scale(self.format.scale()))
            .expect("sized for its layout")
    }

    /// The elements, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let start = self.start();
        ViewMut::from_bytes(&mut self.storage[start..], self.format.dtype(), 0, self.layout.clone())
            .and_then(|view| view.with_scale(self.format.scale()))
            .expect("sized for its layout")
    }

    fn start(&self) -> usize {
        self.storage.as_ptr().addr().wrapping_neg() % CACHE_LINE
    }
}

/// Zeros for a row-major tensor that another library will own, or an error if the system has no room for them.
pub fn zeroed<T: Element>(shape: &[usize]) -> Result<Vec<T>> {
    let len = Layout::contiguous(shape)?.len();
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len * size_of::<T>()))
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        // A copy of the storage would start elsewhere in a cache line.
        let mut copy = Self { storage: vec![0; self.storage.len()], format: self.format, layout: self.layout.clone() };
        copy.view_mut().bytes_mut().copy_from_slice(self.view().bytes());
        copy
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.view().fmt(f)
    }
}
