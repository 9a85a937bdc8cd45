//! Where a tensor's elements lie.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Error, Result, ensure};

/// One value per axis; usual ranks need no allocation.
pub type Dims<T> = SmallVec<[T; 6]>;

/// The two dense orders of a `(batch, channels, *spatial)` tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryOrder {
    /// Row-major: the last axis is contiguous.
    #[default]
    ChannelsFirst,
    /// The second axis is contiguous.
    ChannelsLast,
}

/// A shape, and the step in elements along each axis. Steps may be negative or zero.
#[derive(Eq)]
pub struct Layout {
    shape: Dims<usize>,
    strides: Dims<isize>,
    span: Range<isize>,
}

// Every call copies and compares its layouts, and the derived forms go element by element or through the C library.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: dims(&self.shape), strides: dims(&self.strides), span: self.span() }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").field("shape", &self.shape).field("strides", &self.strides).finish()
    }
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.shape.iter().eq(other.shape()) && self.strides.iter().eq(other.strides())
    }
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape.iter().zip(&self.strides).for_each(|axis| axis.hash(state));
    }
}

#[inline]
fn dims<T: Copy + Default>(values: &[T]) -> Dims<T> {
    match values.len() {
        len @ ..=6 => {
            Dims::from_buf_and_len(std::array::from_fn(|at| values.get(at).copied().unwrap_or_default()), len)
        }
        _ => Dims::from_slice(values),
    }
}

impl Layout {
    /// Checks that the element count and the farthest offsets fit in an address.
    #[inline]
    pub fn new(shape: &[usize], strides: &[isize]) -> Result<Self> {
        ensure!(shape.len() == strides.len(), "shape {shape:?} and strides {strides:?} differ in length");
        check_size(shape)?;
        let mut layout = Self { shape: dims(shape), strides: dims(strides), span: 0..0 };
        let (mut below, mut above) = (0usize, 0usize);
        for (stride, &size) in layout.strides.iter_mut().zip(shape) {
            // The stride of a one-element axis means nothing, so it must not tell two layouts apart.
            *stride = if size > 1 { *stride } else { 0 };
            let side = if *stride < 0 { &mut below } else { &mut above };
            *side = side.saturating_add(size.saturating_sub(1).saturating_mul(stride.unsigned_abs()));
        }
        ensure!(
            below.saturating_add(above) <= MAX_ELEMENTS,
            "strides {strides:?} of shape {shape:?} overflow an address"
        );
        if shape.iter().all(|&size| size > 0) {
            layout.span = -(below as isize)..above as isize + 1;
        }
        Ok(layout)
    }

    /// Row-major and without gaps.
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        Self::dense(shape, MemoryOrder::ChannelsFirst)
    }

    /// Without gaps, in the given order.
    pub fn dense(shape: &[usize], order: MemoryOrder) -> Result<Self> {
        check_size(shape)?;
        let mut innermost_first: Dims<usize> = (0..shape.len()).rev().collect();
        if order == MemoryOrder::ChannelsLast && shape.len() > 2 {
            innermost_first[..shape.len() - 1].rotate_right(1);
        }
        let mut strides = Dims::from_elem(0, shape.len());
        let mut step = 1;
        for axis in innermost_first {
            strides[axis] = step as isize;
            step *= shape[axis].max(1);
        }
        Self::new(shape, &strides)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis, in elements; 0 where the axis has fewer than two elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// The offsets that elements span, relative to the element at index zero.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.span.clone()
    }

    /// The dense order that these strides resemble; channels first where they fit both.
    pub fn order(&self) -> MemoryOrder {
        let steps = |axis: usize| self.strides.get(axis).map(|stride| stride.unsigned_abs()).filter(|&step| step > 0);
        match (steps(1), (2..self.shape.len()).filter_map(steps).min()) {
            (Some(channel), Some(spatial)) if channel < spatial => MemoryOrder::ChannelsLast,
            _ => MemoryOrder::ChannelsFirst,
        }
    }

    /// The same elements seen with a shape that this one broadcasts to.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        let fits = self.shape.len() <= shape.len() && pairs.all(|(&own, &size)| own == size || own == 1);
        ensure!(fits, "shape {:?} does not broadcast to {shape:?}", self.shape);
        let added = std::iter::repeat_n(0, shape.len() - self.shape.len());
        Self::new(shape, &added.chain(self.strides.iter().copied()).collect::<Dims<_>>())
    }

    /// The layout without gaps whose axes lie in the same order in memory. Broadcast axes keep their places.
    pub fn compact(&self) -> Self {
        let mut order: Dims<usize> = (0..self.shape.len()).rev().collect();
        let mut stepping: Dims<usize> = order.iter().copied().filter(|&axis| self.strides[axis] != 0).collect();
        stepping.sort_by_key(|&axis| self.strides[axis].unsigned_abs());
        order.iter_mut().filter(|axis| self.strides[**axis] != 0).zip(stepping).for_each(|(place, axis)| *place = axis);
        let (mut strides, mut step) = (self.strides.clone(), 1);
        for axis in order {
            strides[axis] = if self.shape[axis] > 1 { step as isize } else { 0 };
            step *= self.shape[axis].max(1);
        }
        Self { shape: self.shape.clone(), strides, span: 0..self.len() as isize }
    }

    /// Whether two indices might share an element. Axes that interleave count as sharing.
    pub fn may_alias(&self) -> bool {
        let (shape, strides) = (self.shape(), self.strides());
        // Each axis must step past all that the axes with no longer steps reach together.
        let interleaves = |axis: usize| {
            let step = strides[axis].unsigned_abs();
            let inner = (0..shape.len()).filter(|&other| other != axis && strides[other].unsigned_abs() <= step);
            step <= inner.map(|other| strides[other].unsigned_abs() * (shape[other] - 1)).sum()
        };
        !self.is_empty() && (0..shape.len()).any(|axis| shape[axis] > 1 && interleaves(axis))
    }

    /// Each element's offset, in row-major order of the indices.
    pub fn offsets(&self) -> impl Iterator<Item = isize> + '_ {
        let mut index = Dims::from_elem(0, self.shape.len());
        let mut next = 0;
        (0..self.len()).map(move |_| {
            let offset = next;
            for axis in (0..index.len()).rev() {
                index[axis] += 1;
                if index[axis] < self.shape[axis] {
                    next += self.strides[axis];
                    break;
                }
                next -= self.strides[axis] * (index[axis] - 1) as isize;
                index[axis] = 0;
            }
            offset
        })
    }
}

/// Leaves room to count bytes of the widest format, and to add two offsets.
const MAX_ELEMENTS: usize = isize::MAX as usize / 16;

#[inline]
fn check_size(shape: &[usize]) -> Result<()> {
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= MAX_ELEMENTS => Ok(()),
        _ => Err(Error::Invalid(format!("shape {shape:?} overflows: a tensor holds at most {MAX_ELEMENTS} elements"))),
    }
}
