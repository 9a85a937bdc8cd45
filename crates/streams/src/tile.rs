//! Moving small rectangles of elements between strided tensors and dense buffers.

use std::mem::MaybeUninit;

use tilewright_core::{View, ViewMut};

use crate::Converter;

/// The most elements in a tile.
pub const TILE: usize = 4096;

/// Rows at least this long are converted where they lie.
const LONG_ROW: usize = 16;

/// A tensor's element at index zero, for threads that each keep to their own part of it.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    at: *mut u8,
    size: usize,
}

// SAFETY: it is only an address; every access through it is unsafe, and says which elements it may touch.
unsafe impl Sync for Base {}
// SAFETY: as above.
unsafe impl Send for Base {}

impl Base {
    /// For reading only.
    #[inline]
    pub fn of(view: &View) -> Self {
        Self::new(view.bytes().as_ptr().cast_mut(), view.dtype().size()).offset(view.origin() as isize)
    }

    /// For reading and writing.
    #[inline]
    pub fn of_mut(view: &mut ViewMut) -> Self {
        Self::new(view.bytes_mut().as_mut_ptr(), view.dtype().size()).offset(view.origin() as isize)
    }

    /// Elements of `size` bytes from this address.
    #[inline]
    pub fn new(at: *mut u8, size: usize) -> Self {
        Self { at, size }
    }

    /// This many elements further on.
    #[inline(always)]
    pub fn offset(self, elements: isize) -> Self {
        Self { at: self.at.wrapping_offset(elements * self.size as isize), ..self }
    }

    /// The address.
    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.at
    }
}

/// Rows and columns.
pub(crate) type Extent = [usize; 2];

/// A tile's first element in a tensor, and the steps between its rows and between its columns.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub base: Base,
    pub steps: [isize; 2],
}

/// Room for a tile of any format.
#[repr(align(64))]
pub(crate) struct Buffer(MaybeUninit<[u64; TILE]>);

impl Buffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

impl Window {
    #[inline]
    pub fn dense(at: *mut u8, size: usize, [_, columns]: Extent) -> Self {
        Self { base: Base::new(at, size), steps: [columns as isize, 1] }
    }

    #[inline]
    pub fn is_dense(&self, [rows, columns]: Extent) -> bool {
        (self.steps[1] == 1 || columns == 1) && (self.steps[0] == columns as isize || rows == 1)
    }

    #[inline]
    fn has_runs(&self, extent: Extent) -> bool {
        self.steps[1] == 1 && extent[1] >= LONG_ROW || self.is_dense(extent)
    }

    #[inline]
    fn row(&self, row: usize) -> *mut u8 {
        self.base.offset(row as isize * self.steps[0]).at
    }
}

impl Converter {
    /// Casts a tile. `indices` has the first element's index and the steps of rows and columns, for stochastic rounding.
    ///
    /// # Safety
    /// The tile is readable in `from` and writable in `to`, which do not overlap. Unless both are dense it has at most
    /// [`TILE`] elements.
    #[inline]
    pub(crate) unsafe fn run_tile(&self, from: Window, to: Window, extent: Extent, indices: Option<[isize; 3]>) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            if from.has_runs(extent) && to.has_runs(extent) {
                self.run_rows(from, to, extent, indices)
            } else if self.is_copy() {
                copy(from, to, extent)
            } else {
                self.run_through_buffers(from, to, extent, indices)
            }
        }
    }

    #[inline]
    unsafe fn run_rows(&self, from: Window, to: Window, extent: Extent, indices: Option<[isize; 3]>) {
        let in_order = indices.is_none_or(|[_, row, column]| row == column * extent[1] as isize);
        let is_one_run = from.is_dense(extent) && to.is_dense(extent) && in_order;
        let [rows, columns] = if is_one_run { [1, extent[0] * extent[1]] } else { extent };
        let [first, row_step, column_step] = indices.unwrap_or_default();
        for row in 0..rows {
            let indices = [(first + row as isize * row_step) as u64, column_step as u64];
            // SAFETY: each row is a run of the tile.
            unsafe { self.run_indexed(from.row(row), to.row(row), columns, indices) }
        }
    }

    #[inline(never)]
    unsafe fn run_through_buffers(&self, from: Window, to: Window, extent: Extent, indices: Option<[isize; 3]>) {
        let (mut before, mut after) = (Buffer::new(), Buffer::new());
        let staged = |window: Window, buffer: &mut Buffer| {
            (!window.has_runs(extent)).then(|| Window::dense(buffer.pointer(), window.base.size, extent))
        };
        let (source, target) = (staged(from, &mut before), staged(to, &mut after));
        // SAFETY: a buffer holds any tile, and the caller vouches for the windows.
        unsafe {
            source.inspect(|&source| copy(from, source, extent));
            self.run_rows(source.unwrap_or(from), target.unwrap_or(to), extent, indices);
            target.inspect(|&target| copy(target, to, extent));
        }
    }
}

/// Copies a tile between windows whose elements have one size.
unsafe fn copy(mut from: Window, mut to: Window, mut extent: Extent) {
    if extent[0] > extent[1] && extent[1] < 8 {
        // A short inner loop is mostly overhead.
        from.steps.reverse();
        to.steps.reverse();
        extent.reverse();
    }
    // SAFETY: the caller vouches for the windows.
    unsafe {
        match from.base.size {
            1 => copy_as::<u8>(from, to, extent),
            2 => copy_as::<u16>(from, to, extent),
            4 => copy_as::<u32>(from, to, extent),
            _ => copy_as::<u64>(from, to, extent),
        }
    }
}

unsafe fn copy_as<T: Copy>(from: Window, to: Window, [rows, columns]: Extent) {
    for row in 0..rows {
        let (source, target) = (from.row(row).cast::<T>(), to.row(row).cast::<T>());
        // SAFETY: the caller vouches for every element of the tile.
        let copy_row = |steps: [isize; 2]| unsafe {
            (0..columns as isize).for_each(|at| target.offset(at * steps[1]).write(source.offset(at * steps[0]).read()))
        };
        // Constant steps let the compiler vectorise broadcasts, reversals and every second element.
        match [from.steps[1], to.steps[1]] {
            [0, 1] => copy_row([0, 1]),
            [-1, 1] => copy_row([-1, 1]),
            [2, 1] => copy_row([2, 1]),
            [step, 1] => copy_row([step, 1]),
            steps => copy_row(steps),
        }
    }
}
