//! Positions in buffers.

use std::marker::PhantomData;
use std::ops::Range;

use tilewright_core::{DType, Format, View, ViewMut};
use tilewright_streams::Converter;
use tilewright_vector::Supported;

use crate::Loop;

/// How a buffer of another format than `f32` is read or written. Only copies and the epilogue take such buffers.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    pub(crate) converter: Converter,
    pub(crate) size: usize,
    format: Format,
    writes: bool,
}

impl Codec {
    /// For a buffer to read; `None` for `f32`.
    #[inline]
    pub fn reading(isa: Supported, format: Format) -> Option<Self> {
        Self::new(format, false, || Converter::widening(isa, format))
    }

    /// For a buffer to write; `None` for `f32`.
    #[inline]
    pub fn writing(isa: Supported, format: Format) -> Option<Self> {
        Self::new(format, true, || Converter::narrowing(isa, format))
    }

    #[inline]
    fn new(format: Format, writes: bool, converter: impl Fn() -> Converter) -> Option<Self> {
        let size = format.dtype().size();
        (format.dtype() != DType::F32).then(|| Self { converter: converter(), size, format, writes })
    }
}

/// A position in a buffer that kernels may walk from. Like a `&[Cell<f32>]`, it can be copied but not sent.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    start: *mut u8,
    len: usize,
    offset: isize,
    writable: bool,
    pub(crate) codec: Option<&'a Codec>,
    buffer: PhantomData<&'a ()>,
}

impl<'a> Place<'a> {
    /// The start of a buffer to read.
    #[inline]
    pub fn reading(buffer: &'a [f32]) -> Self {
        Self::wide(buffer.as_ptr().cast_mut(), buffer.len(), false)
    }

    /// The start of a buffer to read and write.
    #[inline]
    pub fn writing(buffer: &'a mut [f32]) -> Self {
        Self::wide(buffer.as_mut_ptr(), buffer.len(), true)
    }

    #[inline]
    pub(crate) fn wide(start: *mut f32, len: usize, writable: bool) -> Self {
        Self { start: start.cast(), len, offset: 0, writable, codec: None, buffer: PhantomData }
    }

    #[inline]
    fn tensor(bytes: *mut [u8], origin: usize, format: Format, codec: Option<&'a Codec>, writable: bool) -> Self {
        let fits = |codec: &Codec| (codec.format, codec.writes) == (format, writable);
        assert!(codec.map_or(format.dtype() == DType::F32, fits), "the codec does not suit a tensor of {format}");
        let len = bytes.len() >> format.dtype().size().trailing_zeros();
        Self { start: bytes.cast(), len, offset: origin as isize, writable, codec, buffer: PhantomData }
    }

    /// Whether the buffer holds `f32`.
    #[inline]
    pub fn is_wide(self) -> bool {
        self.codec.is_none()
    }

    /// The position `offset` elements on, which may lie outside the buffer until it is used.
    #[inline]
    #[must_use]
    pub fn at(self, offset: isize) -> Self {
        Self { offset: self.offset + offset, ..self }
    }

    /// The `len` elements from here, as a buffer of their own.
    #[inline]
    #[must_use]
    pub fn limited(self, len: usize) -> Self {
        Self::wide(self.readable(0..len as isize).cast_mut(), len, self.writable)
    }

    /// A pointer to here, through which the `f32` at the offsets in `reach` may be read.
    #[inline]
    pub fn readable(self, reach: Range<isize>) -> *const f32 {
        assert!(self.codec.is_none(), "the buffer does not hold f32");
        self.checked(reach, size_of::<f32>()).cast()
    }

    /// A pointer to here, through which the `f32` at the offsets in `reach` may be read and written.
    #[inline]
    pub fn writable(self, reach: Range<isize>) -> *mut f32 {
        assert!(self.writable, "the buffer is read-only");
        self.readable(reach).cast_mut()
    }

    /// The address of here, not to be read, and the size of an element.
    #[inline]
    pub(crate) fn address(self) -> (*const u8, usize) {
        let size = self.codec.map_or(size_of::<f32>(), |codec| codec.size);
        (self.checked(0..0, size), size)
    }

    /// The codec, and a pointer to here through which it may read, or else write, the offsets in `reach`.
    #[inline]
    pub(crate) fn coded(self, reach: Range<isize>, writes: bool) -> (&'a Codec, *mut u8) {
        let codec = self.codec.filter(|codec| codec.writes == writes).expect("the buffer has no such codec");
        (codec, self.checked(reach, codec.size))
    }

    #[inline]
    fn checked(self, reach: Range<isize>, size: usize) -> *mut u8 {
        assert!(
            reach.is_empty() || (self.offset + reach.start >= 0 && self.offset + reach.end <= self.len as isize),
            "offsets {reach:?} from element {} leave a buffer of {}",
            self.offset,
            self.len
        );
        self.start.wrapping_offset(self.offset.wrapping_mul(size as isize))
    }
}

/// The offsets that one operand of some loops reaches.
#[inline]
pub(crate) fn reach<'a, const N: usize>(loops: impl IntoIterator<Item = &'a Loop<N>>, operand: usize) -> Range<isize> {
    let mut reach = 0..1;
    for each in loops {
        let Some(last) = each.len.checked_sub(1) else { return 0..0 };
        let far = last as isize * each.steps[operand];
        reach = reach.start + far.min(0)..reach.end + far.max(0);
    }
    reach
}

/// A place that several threads use at once.
#[derive(Clone, Copy, Debug)]
pub struct SharedPlace<'a>(Place<'a>);

// SAFETY: the constructors admit only buffers that nobody writes, or whose writers keep apart.
unsafe impl Sync for SharedPlace<'_> {}

impl<'a> SharedPlace<'a> {
    /// A tensor's element at index zero, to read. Other formats than `f32` need their codec.
    #[inline]
    pub fn reading(tensor: &'a View, codec: Option<&'a Codec>) -> Self {
        let bytes = std::ptr::from_ref(tensor.bytes()).cast_mut();
        Self(Place::tensor(bytes, tensor.origin(), tensor.format(), codec, false))
    }

    /// A tensor's element at index zero, to write. Other formats than `f32` need their codec.
    ///
    /// # Safety
    /// While one thread may be writing an element, no other reads or writes it.
    #[inline]
    pub unsafe fn writing(tensor: &'a mut ViewMut, codec: Option<&'a Codec>) -> Self {
        let (origin, format) = (tensor.origin(), tensor.format());
        Self(Place::tensor(tensor.bytes_mut(), origin, format, codec, true))
    }

    /// A tensor of 16-bit elements, to read two at a time as the bits of an `f32`, which need not be aligned.
    #[inline]
    pub fn reading_pairs(tensor: &'a View) -> Self {
        assert!(tensor.dtype().size() == 2 && tensor.origin() == 0, "{tensor:?} cannot be read in pairs");
        Self(Place::wide(tensor.bytes().as_ptr().cast_mut().cast(), tensor.bytes().len() / 4, false))
    }

    /// The start of a buffer to write.
    ///
    /// # Safety
    /// As for [`writing`](Self::writing).
    #[inline]
    pub unsafe fn scratch(buffer: &'a mut [f32]) -> Self {
        Self(Place::writing(buffer))
    }

    /// The position `offset` elements on.
    #[inline]
    #[must_use]
    pub fn at(self, offset: isize) -> Self {
        Self(self.0.at(offset))
    }

    /// This thread's handle.
    #[inline]
    pub fn get(self) -> Place<'a> {
        self.0
    }
}
