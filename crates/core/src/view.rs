//! Borrowed tensors with any strides.

use std::ops::Range;

use crate::{Cast, DType, Element, Error, Format, Layout, Result, Scalar, ensure};

/// A tensor to read.
pub type View<'a> = Strided<&'a [u8]>;

/// A tensor to write. No two of its indices share an element.
pub type ViewMut<'a> = Strided<&'a mut [u8]>;

/// Elements of one format laid out in exactly the bytes that they span.
#[derive(Clone)]
pub struct Strided<Bytes> {
    bytes: Bytes,
    format: Format,
    layout: Layout,
}

impl<Bytes: AsRef<[u8]>> Strided<Bytes> {
    /// The format of the elements.
    pub fn dtype(&self) -> DType {
        self.format.dtype()
    }

    /// The format with its FP8 scale.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The same FP8 elements, with values of `2^scale` times what their bits say.
    pub fn with_scale(mut self, scale: i32) -> Result<Self> {
        self.set_scale(scale).map(|()| self)
    }

    /// As [`with_scale`](Self::with_scale), in place.
    #[inline]
    pub fn set_scale(&mut self, scale: i32) -> Result<()> {
        if scale != self.format.scale() {
            self.format = Format::new(self.dtype(), scale)?;
        }
        Ok(())
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The bytes from the lowest element to the highest.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }

    /// How many elements lie before the one at index zero; above 0 only with negative strides.
    pub fn origin(&self) -> usize {
        self.layout.span().start.unsigned_abs()
    }

    /// [`bytes`](Self::bytes) as elements.
    pub fn elements<T: Element>(&self) -> Result<&[T]> {
        self.expect_dtype(T::DTYPE)?;
        Ok(bytemuck::try_cast_slice(self.bytes()).unwrap_or_default())
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let (elements, origin) = (self.elements::<T>()?, self.origin());
        Ok(self.layout.offsets().map(|offset| elements[origin.wrapping_add_signed(offset)]).collect())
    }

    /// The values in row-major order, whatever the format. For references and checks: it is slow.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> + '_ {
        let (origin, size) = (self.origin(), self.dtype().size());
        self.layout.offsets().map(move |offset| {
            let mut bits = [0; 8];
            bits[low_bytes(size)].copy_from_slice(&self.bytes()[origin.wrapping_add_signed(offset) * size..][..size]);
            self.format.decode(u64::from_ne_bytes(bits))
        })
    }

    fn expect_dtype(&self, wanted: DType) -> Result<()> {
        if self.dtype() == wanted {
            return Ok(());
        }
        Err(Error::UnsupportedType(format!("the tensor holds {}, not {wanted}", self.dtype())))
    }
}

impl<'a> View<'a> {
    /// A row-major view of a slice.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::with_layout(data, 0, exactly(data.len(), shape)?)
    }

    /// A view whose element at index zero is `data[origin]`.
    pub fn with_layout<T: Element>(data: &'a [T], origin: usize, layout: Layout) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice(data), T::DTYPE, origin, layout)
    }

    /// Other elements of the same [`bytes`](Self::bytes), among which the one at index zero is number `origin`.
    #[inline]
    pub fn rearranged(self, origin: usize, layout: Layout) -> Result<Self> {
        let format = self.format;
        Ok(Self { format, ..Self::from_bytes(self.bytes, format.dtype(), origin, layout)? })
    }

    /// As [`with_layout`](Self::with_layout), for a format known only at run time. `origin` counts elements.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, origin: usize, layout: Layout) -> Result<Self> {
        Ok(Self { bytes: &bytes[spanned(bytes, dtype, origin, &layout)?], format: dtype.into(), layout })
    }

    /// [`bytes`](Self::bytes), for as long as the tensor is borrowed.
    pub fn into_bytes(self) -> &'a [u8] {
        self.bytes
    }
}

impl<'a> ViewMut<'a> {
    /// A row-major view of a slice.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let layout = exactly(data.len(), shape)?;
        Self::with_layout(data, 0, layout)
    }

    /// A view whose element at index zero is `data[origin]`.
    pub fn with_layout<T: Element>(data: &'a mut [T], origin: usize, layout: Layout) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice_mut(data), T::DTYPE, origin, layout)
    }

    /// Other elements of the same [`bytes`](Self::bytes), among which the one at index zero is number `origin`.
    #[inline]
    pub fn rearranged(self, origin: usize, layout: Layout) -> Result<Self> {
        let format = self.format;
        Ok(Self { format, ..Self::from_bytes(self.bytes, format.dtype(), origin, layout)? })
    }

    /// As [`with_layout`](Self::with_layout), for a format known only at run time. `origin` counts elements.
    #[inline]
    pub fn from_bytes(bytes: &'a mut [u8], dtype: DType, origin: usize, layout: Layout) -> Result<Self> {
        ensure!(
            !layout.may_alias(),
            "an output's elements must not overlap, but shape {:?} has strides {:?}",
            layout.shape(),
            layout.strides()
        );
        let range = spanned(bytes, dtype, origin, &layout)?;
        Ok(Self { bytes: &mut bytes[range], format: dtype.into(), layout })
    }

    /// The bytes from the lowest element to the highest.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// [`bytes_mut`](Self::bytes_mut) as elements.
    pub fn elements_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect_dtype(T::DTYPE)?;
        Ok(bytemuck::try_cast_slice_mut(self.bytes).unwrap_or_default())
    }

    /// Casts values to the format and writes them in row-major order. For references and checks: it is slow.
    pub fn assign_scalars(&mut self, values: impl IntoIterator<Item = Scalar>, cast: &Cast) {
        let (origin, size) = (self.origin(), self.dtype().size());
        for ((offset, value), index) in self.layout.offsets().zip(values).zip(0..) {
            let bits = cast.encode(value, self.format, index).to_ne_bytes();
            self.bytes[origin.wrapping_add_signed(offset) * size..][..size].copy_from_slice(&bits[low_bytes(size)]);
        }
    }

    /// The same elements, borrowed for a shorter time.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { bytes: self.bytes, format: self.format, layout: self.layout.clone() }
    }

    /// The same elements, to read.
    pub fn view(&self) -> View<'_> {
        View { bytes: self.bytes, format: self.format, layout: self.layout.clone() }
    }
}

impl<Bytes> std::fmt::Debug for Strided<Bytes> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.format, self.layout)
    }
}

/// Where the low `size` bytes of a `u64` lie in memory.
fn low_bytes(size: usize) -> Range<usize> {
    if cfg!(target_endian = "little") { 0..size } else { 8 - size..8 }
}

fn exactly(len: usize, shape: &[usize]) -> Result<Layout> {
    let layout = Layout::contiguous(shape)?;
    ensure!(layout.len() == len, "shape {shape:?} needs {} elements, but the buffer has {len}", layout.len());
    Ok(layout)
}

#[inline]
fn spanned(bytes: &[u8], dtype: DType, origin: usize, layout: &Layout) -> Result<Range<usize>> {
    let (span, size) = (layout.span(), dtype.size());
    if span.is_empty() {
        return Ok(0..0);
    }
    ensure!(bytes.as_ptr().addr() & (size - 1) == 0, "{dtype} data must start at a multiple of {size} bytes");
    let len = bytes.len() >> size.trailing_zeros();
    match (origin.checked_add_signed(span.start), origin.checked_add_signed(span.end)) {
        (Some(start), Some(end)) if end <= len => Ok(start * size..end * size),
        _ => Err(Error::Invalid(format!(
            "shape {:?} with strides {:?} from element {origin} leaves a buffer of {len} elements",
            layout.shape(),
            layout.strides()
        ))),
    }
}
