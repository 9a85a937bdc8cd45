//! Where a tensor's elements lie.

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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims<usize>,
    strides: Dims<isize>,
}

impl Layout {
    /// Checks that the element count and the farthest offsets fit in an address.
    pub fn new(shape: &[usize], strides: &[isize]) -> Result<Self> {
        ensure!(shape.len() == strides.len(), "shape {shape:?} and strides {strides:?} differ in length");
        check_size(shape)?;
        let reach = shape.iter().zip(strides).try_fold(0usize, |reach, (&size, &stride)| {
            reach.checked_add(size.saturating_sub(1).checked_mul(stride.unsigned_abs())?)
        });
        ensure!(reach.is_some_and(|n| n <= MAX_ELEMENTS), "strides {strides:?} of shape {shape:?} overflow an address");
        // The stride of a one-element axis means nothing, so it must not tell two layouts apart.
        let strides = shape.iter().zip(strides).map(|(&size, &stride)| if size > 1 { stride } else { 0 }).collect();
        Ok(Self { shape: Dims::from_slice(shape), strides })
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
        self.shape.contains(&0)
    }

    /// The offsets that elements span, relative to the element at index zero.
    pub fn span(&self) -> Range<isize> {
        if self.is_empty() {
            return 0..0;
        }
        self.shape.iter().zip(&self.strides).fold(0..1, |span, (&size, &stride)| {
            let reach = (size - 1) as isize * stride;
            span.start + reach.min(0)..span.end + reach.max(0)
        })
    }

    /// The dense order that these strides resemble; channels first where they fit both.
    pub fn order(&self) -> MemoryOrder {
        let steps = |axis: usize| self.strides.get(axis).map(|stride| stride.unsigned_abs()).filter(|&step| step > 0);
        match (steps(1), (2..self.shape.len()).filter_map(steps).min()) {
            (Some(channel), Some(spatial)) if channel < spatial => MemoryOrder::ChannelsLast,
            _ => MemoryOrder::ChannelsFirst,
        }
    }

    /// Whether two indices might share an element. Axes that interleave count as sharing.
    pub fn may_alias(&self) -> bool {
        let axes = self.strides.iter().map(|stride| stride.unsigned_abs()).zip(self.shape.iter().copied());
        let mut axes: Dims<(usize, usize)> = axes.filter(|&(_, size)| size > 1).collect();
        axes.sort_unstable();
        let nested = axes.iter().try_fold(0, |reach, &(step, size)| (step > reach).then(|| reach + step * (size - 1)));
        nested.is_none() && !self.is_empty()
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

fn check_size(shape: &[usize]) -> Result<()> {
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= MAX_ELEMENTS => Ok(()),
        _ => Err(Error::Invalid(format!("shape {shape:?} overflows: a tensor holds at most {MAX_ELEMENTS} elements"))),
    }
}
