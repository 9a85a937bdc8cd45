//! Blocks of the work and of the operands, and how staged blocks are laid out.

use smallvec::SmallVec;
use tilewright_kernels::{Loop, Nest, Place};

use super::problem::{PerDim, is_summed};

/// A stretch of one dimension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cut {
    pub start: usize,
    pub len: usize,
}

/// A box of the work.
pub(super) type Region = PerDim<Cut>;

impl Cut {
    #[inline]
    pub fn end(self) -> usize {
        self.start + self.len
    }

    /// The part that lies in `start..end`.
    #[inline]
    pub fn within(self, start: usize, end: usize) -> Self {
        let start = self.start.max(start);
        Self { start, len: self.end().min(end).saturating_sub(start) }
    }
}

pub(super) fn has_results(region: &Region) -> bool {
    region.iter().enumerate().all(|(dim, cut)| cut.len > 0 || is_summed(dim))
}

/// Calls `visit` on each block of `region`, cutting only the dimensions that `selected` picks.
pub(super) fn for_each_block(
    region: &Region,
    sizes: &[usize],
    selected: impl Fn(usize) -> bool,
    mut visit: impl FnMut(&Region),
) {
    let is_cut = |dim: usize| selected(dim) && region[dim].len > sizes[dim];
    if !(0..region.len()).any(is_cut) {
        return visit(region);
    }
    let mut block = Region::from_slice(region);
    (0..region.len()).filter(|&dim| is_cut(dim)).for_each(|dim| block[dim].len = sizes[dim]);
    loop {
        visit(&block);
        if !advance(&mut block, region, sizes, &selected) {
            return;
        }
    }
}

/// Moves a block on to the next of `region`. Returns false if it was the last.
pub(super) fn advance(block: &mut Region, region: &Region, sizes: &[usize], selected: impl Fn(usize) -> bool) -> bool {
    (0..region.len()).rev().filter(|&dim| selected(dim)).any(|dim| {
        let moves = block[dim].end() < region[dim].end();
        let start = if moves { block[dim].end() } else { region[dim].start };
        block[dim] = Cut { start, len: sizes[dim] }.within(0, region[dim].end());
        moves
    })
}

/// The length and step of an operand's three leading dimensions and then its axes.
pub(super) type Shape = SmallVec<[Loop<1>; 8]>;

/// Where the spatial axes start in a [`Shape`].
pub(super) const AXES: usize = 3;

/// A block of one operand.
#[derive(Clone, Debug)]
pub(super) struct Block<'a> {
    pub place: Place<'a>,
    pub shape: Shape,
    /// The step between a fast algorithm's positions, once transformed.
    pub position_step: isize,
}

impl<'a> Block<'a> {
    #[inline]
    pub fn new(place: Place<'a>, shape: Shape) -> Self {
        Self { place, shape, position_step: 0 }
    }

    #[inline]
    pub fn step(&self, dim: usize) -> isize {
        self.shape[dim].steps[0]
    }

    /// Keeps only `cut` of a dimension.
    #[inline]
    pub fn narrow(&mut self, dim: usize, cut: Cut) {
        self.place = self.place.at(cut.start as isize * self.step(dim));
        self.shape[dim].len = cut.len;
    }

    /// The loops over this block's elements, with steps in it and then in `other`.
    #[inline]
    pub fn paired_with(&self, other: &Block) -> Nest<2> {
        self.shape
            .iter()
            .zip(&other.shape)
            .map(|(own, other)| Loop::new(own.len, [own.steps[0], other.steps[0]]))
            .collect()
    }
}

/// How one operand's staged blocks are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Arrangement {
    /// The dimension of a [`Shape`] that is contiguous.
    pub inner: usize,
    /// A leading dimension that comes next, ahead of the axes.
    pub second: Option<usize>,
    /// Rows up to this long stay dense, so that neighbouring rows join. Longer ones start on whole vectors.
    pub dense_up_to: usize,
    /// Lanes in a vector.
    pub width: usize,
    /// Whether kernels walk across the rows, which must then not all fall in the same few cache sets.
    pub staggered: bool,
}

/// A cache line of `f32`.
pub(super) const LINE: usize = 16;

/// Makes a step an odd number of cache lines, so that a walk along it visits every cache set.
#[inline]
pub(super) fn stagger(step: usize) -> usize {
    step.next_multiple_of(LINE) | LINE
}

impl Arrangement {
    /// The step from one row of `len` elements to the next.
    #[inline]
    pub fn pitch(&self, len: usize) -> usize {
        match (len + self.width - 1) & !(self.width - 1) {
            _ if len <= self.dense_up_to => len,
            pitch if self.staggered && pitch >= 8 * LINE => stagger(pitch),
            pitch => pitch,
        }
    }

    /// Gives `shape` its steps, and returns how many elements it spans.
    #[inline]
    pub fn lay_out(&self, shape: &mut [Loop<1>]) -> usize {
        shape[self.inner].steps = [1];
        let mut size = self.pitch(shape[self.inner].len);
        let rank = shape.len();
        let mut place = |dim: usize, size: &mut usize| {
            shape[dim].steps = [*size as isize];
            *size *= shape[dim].len;
        };
        if let Some(second) = self.second {
            place(second, &mut size);
        }
        (AXES..rank).rev().filter(|&dim| dim != self.inner).for_each(|dim| place(dim, &mut size));
        if self.staggered && size >= 8 * LINE {
            size = stagger(size);
        }
        (0..AXES)
            .rev()
            .filter(|&dim| dim != self.inner && Some(dim) != self.second)
            .for_each(|dim| place(dim, &mut size));
        size
    }

    /// What [`lay_out`](Self::lay_out) returns for these lengths, which no smaller block exceeds.
    #[inline]
    pub fn floats(&self, lens: &[usize]) -> usize {
        let (mut plane, mut planes) = (self.pitch(lens[self.inner]), 1usize);
        for (dim, &len) in lens.iter().enumerate().filter(|&(dim, _)| dim != self.inner) {
            let product = if dim >= AXES || Some(dim) == self.second { &mut plane } else { &mut planes };
            *product = product.saturating_mul(len).min(MAX_FLOATS);
        }
        planes.saturating_mul(if self.staggered && plane >= 8 * LINE { stagger(plane) } else { plane }).min(MAX_FLOATS)
    }
}

/// Sizes stop growing here, far past any memory, so that sums of them cannot overflow.
pub(super) const MAX_FLOATS: usize = 1 << 48;
