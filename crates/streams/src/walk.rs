//! Covering tensors of one shape with tiles.

use std::ops::Range;

use smallvec::SmallVec;
use tilewright_core::Dims;

use crate::tile::{Extent, Window};
use crate::{Base, Converter};

/// One value for each tensor of a walk.
type PerTensor<T> = SmallVec<[T; 4]>;

/// A tile that reads one tensor across its rows is about this wide, so that whole cache lines of both are used.
const CROSSING_COLUMNS: usize = 64;
/// A smaller tile is mostly overhead.
const SMALL_TILE: usize = 128;

/// Tiles that cover several tensors of one shape, in the memory order of the first.
#[derive(Debug)]
pub struct Walk {
    /// Innermost first. The first is the tiles' columns.
    axes: Dims<Axis>,
    row_axis: usize,
}

#[derive(Debug)]
struct Axis {
    size: usize,
    /// How much of it one tile covers.
    block: usize,
    strides: PerTensor<isize>,
}

/// One tile of a walk.
pub(crate) struct Place<'a> {
    walk: &'a Walk,
    pub extent: Extent,
    offsets: PerTensor<isize>,
}

impl Walk {
    /// Merges the axes that every tensor allows, and picks tiles of at most `capacity` elements. `shape` has no zeros.
    pub fn new(shape: &[usize], strides: &[&[isize]], capacity: usize) -> Self {
        let mut order: Dims<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        order.sort_unstable_by_key(|&axis| strides[0][axis].unsigned_abs());
        let mut axes = Dims::<Axis>::new();
        for axis in order {
            let (size, strides) = (shape[axis], strides.iter().map(|strides| strides[axis]).collect::<PerTensor<_>>());
            let continues =
                |inner: &Axis| inner.strides.iter().zip(&strides).all(|(a, b)| a * inner.size as isize == *b);
            match axes.last_mut() {
                Some(inner) if continues(inner) => inner.size *= size,
                _ => axes.push(Axis { size, block: 1, strides }),
            }
        }
        while axes.len() < 2 {
            axes.push(Axis { size: 1, block: 1, strides: PerTensor::from_elem(1, strides.len()) });
        }

        let step = |axis: usize, tensor: usize| axes[axis].strides[tensor].unsigned_abs();
        let crossing = (1..strides.len()).find_map(|tensor| {
            let finer = (1..axes.len())
                .filter(|&axis| axes[axis].size > 1 && (1..step(0, tensor)).contains(&step(axis, tensor)));
            finer.min_by_key(|&axis| step(axis, tensor))
        });
        let mut row_axis = crossing.unwrap_or(1);
        if axes[0].size * axes[row_axis].size < SMALL_TILE {
            row_axis = (1..axes.len()).max_by_key(|&axis| axes[axis].size).unwrap_or(1);
        }
        let widest = if crossing.is_some() { (capacity / axes[row_axis].size).max(CROSSING_COLUMNS) } else { capacity };
        axes[0].block = axes[0].size.min(widest).min(capacity);
        axes[row_axis].block = axes[row_axis].size.min(capacity / axes[0].block);
        Self { axes, row_axis }
    }

    /// How many tiles there are.
    pub fn tiles(&self) -> usize {
        self.axes.iter().map(|axis| axis.size.div_ceil(axis.block)).product()
    }

    #[inline]
    pub(crate) fn place(&self, mut tile: usize) -> Place<'_> {
        let mut place =
            Place { walk: self, extent: [1, 1], offsets: PerTensor::from_elem(0, self.axes[0].strides.len()) };
        for (number, axis) in self.axes.iter().enumerate() {
            let blocks = axis.size.div_ceil(axis.block);
            let start = tile % blocks * axis.block;
            tile /= blocks;
            for (offset, stride) in place.offsets.iter_mut().zip(&axis.strides) {
                *offset += start as isize * stride;
            }
            if number == 0 || number == self.row_axis {
                place.extent[usize::from(number == 0)] = axis.block.min(axis.size - start);
            }
        }
        place
    }

    /// Casts some tiles of the walk's second tensor into its first. A third gives indices for stochastic rounding.
    ///
    /// # Safety
    /// The bases are those of tensors with the walk's strides and the converter's formats, which do not overlap. The
    /// walk's tiles have at most [`TILE`](crate::TILE) elements, and nothing else touches these of `to`.
    pub unsafe fn cast(&self, tiles: Range<usize>, converter: &Converter, from: Base, to: Base) {
        for place in tiles.map(|tile| self.place(tile)) {
            // SAFETY: a place lies within each tensor.
            unsafe { converter.run_tile(place.window(1, from), place.window(0, to), place.extent, place.indices(2)) }
        }
    }
}

impl Place<'_> {
    #[inline]
    fn steps(&self, tensor: usize) -> [isize; 2] {
        [self.walk.row_axis, 0].map(|axis| self.walk.axes[axis].strides[tensor])
    }

    #[inline]
    pub fn window(&self, tensor: usize, base: Base) -> Window {
        Window { base: base.offset(self.offsets[tensor]), steps: self.steps(tensor) }
    }

    /// The first offset and the steps in one tensor, if the walk has so many.
    #[inline]
    pub fn indices(&self, tensor: usize) -> Option<[isize; 3]> {
        self.offsets.get(tensor).map(|&first| [first, self.steps(tensor)[0], self.steps(tensor)[1]])
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.extent[0] * self.extent[1]
    }
}
