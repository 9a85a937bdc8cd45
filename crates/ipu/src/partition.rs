//! How a layer's work is split among tiles and over time.

use std::ops::{Index, IndexMut, Range};

use smallvec::SmallVec;
use tilewright_core::ConvParams;

/// One of the things that a plan splits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Input channels, over the iterations of a loop.
    InSerial,
    /// Output channels, over the iterations of a loop.
    OutSerial,
    /// Groups, among tiles.
    Groups,
    /// Input channels, among tiles.
    In,
    /// Output channels, among tiles.
    Out,
    /// Samples, among tiles.
    Batch,
    /// An axis's outputs, among tiles.
    Field(usize),
    /// An axis's taps, among tiles.
    Kernel(usize),
}

impl Split {
    fn position(self) -> usize {
        match self {
            Self::InSerial => 0,
            Self::OutSerial => 1,
            Self::Groups => 2,
            Self::In => 3,
            Self::Out => 4,
            Self::Batch => 5,
            Self::Field(axis) => 6 + 2 * axis,
            Self::Kernel(axis) => 7 + 2 * axis,
        }
    }

    /// The splits among tiles of a layer with `rank` spatial axes.
    pub fn parallel(rank: usize) -> impl Iterator<Item = Self> + Clone {
        let spatial = (0..rank).flat_map(|axis| [Self::Field(axis), Self::Kernel(axis)]);
        [Self::Groups, Self::In, Self::Out, Self::Batch].into_iter().chain(spatial)
    }

    /// How many elements a layer has to split.
    pub fn size_in(self, layer: &ConvParams) -> usize {
        match self {
            Self::Groups => layer.groups,
            Self::In | Self::InSerial => layer.in_channels_per_group,
            Self::Out | Self::OutSerial => layer.out_channels_per_group,
            Self::Batch => layer.batch,
            Self::Field(axis) => layer.axes[axis].output_size(),
            Self::Kernel(axis) => layer.axes[axis].kernel_size,
        }
    }

    /// The split over time of the same channels.
    pub(crate) fn serial(self) -> Option<Self> {
        match self {
            Self::In => Some(Self::InSerial),
            Self::Out => Some(Self::OutSerial),
            _ => None,
        }
    }
}

/// A number for each [`Split`]; in a plan, the number of parts.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Partition(SmallVec<[u64; 12]>);

impl Clone for Partition {
    // The search copies these at every node, and the derived copy goes element by element.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Index<Split> for Partition {
    type Output = u64;

    #[inline]
    fn index(&self, split: Split) -> &u64 {
        &self.0[split.position()]
    }
}

impl IndexMut<Split> for Partition {
    #[inline]
    fn index_mut(&mut self, split: Split) -> &mut u64 {
        &mut self.0[split.position()]
    }
}

impl Partition {
    /// Everything in one part.
    pub fn whole(rank: usize) -> Self {
        Self(SmallVec::from_elem(1, 6 + 2 * rank))
    }

    /// The number of spatial axes.
    pub fn rank(&self) -> usize {
        self.0.len() / 2 - 3
    }

    /// The tiles in use.
    pub fn tiles(&self) -> u64 {
        self.0[2..].iter().fold(1, |tiles, &parts| parts.saturating_mul(tiles))
    }

    /// The iterations of the loop.
    pub fn iterations(&self) -> u64 {
        self[Split::InSerial] * self[Split::OutSerial]
    }

    /// The tiles whose partial sums make one output.
    pub fn depth(&self) -> u64 {
        (0..self.rank()).map(|axis| self[Split::Kernel(axis)]).product::<u64>() * self[Split::In]
    }

    /// The tiles that need the same weights.
    pub fn weight_sharers(&self) -> u64 {
        (0..self.rank()).map(|axis| self[Split::Field(axis)]).product::<u64>() * self[Split::Batch]
    }

    /// The parts over both tiles and time.
    #[inline]
    pub(crate) fn parts(&self, split: Split) -> u64 {
        self[split] * split.serial().map_or(1, |serial| self[serial])
    }

    pub(crate) fn exchange(&mut self, a: Split, b: Split) {
        self.0.swap(a.position(), b.position());
    }
}

/// One of `parts` pieces of `0..len` that differ in length by at most one.
pub(crate) fn share(len: usize, parts: usize, part: usize) -> Range<usize> {
    let edge = |part: usize| (len as u128 * part as u128).div_ceil(parts as u128) as usize;
    edge(part)..edge(part + 1)
}
