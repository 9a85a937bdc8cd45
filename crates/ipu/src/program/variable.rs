//! Tensors spread over tiles.

use std::ops::Range;

use tilewright_core::{Dims, Format, Result, ensure};

use crate::partition::share;

/// A range on each of a tensor's axes.
pub type Region = Dims<Range<usize>>;

/// Names a variable of one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariableId(pub(crate) usize);

/// Rows of one shape, such as a loop's slices or each tile's partial sums, with the pieces that each tile holds.
///
/// Pieces may overlap, as copies of one value, and need not cover the variable: what no tile holds reads as zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// What profiles and errors call it.
    pub name: String,
    /// The format of its elements, with an FP8 scale.
    pub format: Format,
    /// How many rows it has; 1 for a plain tensor.
    pub rows: usize,
    /// The shape of each row.
    pub shape: Dims<usize>,
    /// At most one piece for each tile.
    pub shards: Vec<Shard>,
    /// Each piece takes a whole number of this many bytes.
    pub alignment: u64,
}

/// One tile's piece of a variable: for each of some rows, a run of the elements of a region in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    /// The tile that holds it.
    pub tile: usize,
    /// The rows.
    pub rows: Range<usize>,
    /// The region of each.
    pub region: Region,
    /// The run of that region's elements.
    pub part: Range<usize>,
}

fn volume(region: &[Range<usize>]) -> usize {
    region.iter().map(Range::len).product()
}

fn common(a: &Range<usize>, b: &Range<usize>) -> usize {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

impl Shard {
    /// All of a region, in the first row.
    pub fn new(tile: usize, region: Region) -> Self {
        Self { tile, rows: 0..1, part: 0..volume(&region), region }
    }

    /// One of `parts` even runs of this piece's region, cut at multiples of `grain` elements.
    pub fn dealt(self, parts: usize, part: usize, grain: usize) -> Self {
        let len = volume(&self.region);
        let grains = share(len.div_ceil(grain), parts, part);
        Self { part: (grains.start * grain).min(len)..(grains.end * grain).min(len), ..self }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.rows.len() * self.part.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The region's length along each axis.
    pub fn sizes(&self) -> Dims<usize> {
        self.region.iter().map(Range::len).collect()
    }

    /// Whether two tiles hold the same elements.
    pub(crate) fn equals_elsewhere(&self, other: &Self) -> bool {
        (&self.rows, &self.part, &self.region) == (&other.rows, &other.part, &other.region)
    }

    /// How many of this piece's elements are also in `other`, which has the same region or the whole of its own.
    pub(crate) fn overlap(&self, other: &Self) -> usize {
        let per_row = match () {
            () if self.region == other.region => common(&self.part, &other.part),
            () if self.is_empty() || other.part.len() < volume(&other.region) => 0,
            () => self.inside_before(&other.region, self.part.end) - self.inside_before(&other.region, self.part.start),
        };
        common(&self.rows, &other.rows) * per_row
    }

    /// How many of the region's first `count` elements lie in `other`.
    fn inside_before(&self, other: &[Range<usize>], mut count: usize) -> usize {
        let mut inside = 0;
        for (axis, (own, wanted)) in self.region.iter().zip(other).enumerate() {
            let slab = volume(&self.region[axis + 1..]);
            let slab_inside: usize = self.region.iter().zip(other).skip(axis + 1).map(|(a, b)| common(a, b)).product();
            let reached = own.start + count / slab;
            inside += common(&(own.start..reached), wanted) * slab_inside;
            count %= slab;
            if !wanted.contains(&reached) {
                break;
            }
        }
        inside
    }

    /// Visits each contiguous run of the piece, in order, with its place in the whole variable.
    pub(crate) fn for_each_run(&self, shape: &[usize], mut visit: impl FnMut(Range<usize>)) {
        // Inner axes that the region spans whole, and the next one out, make one run.
        let partial = self.region.iter().zip(shape).rposition(|(range, &size)| range.len() < size).unwrap_or(0);
        let (run, row_len) = (volume(self.region.get(partial..).unwrap_or_default()), shape.iter().product::<usize>());
        for row in self.rows.clone() {
            let mut at = self.part.start;
            while at < self.part.end {
                let (mut rest, mut offset, mut stride) = (at, row * row_len, 1);
                for (range, size) in self.region.iter().zip(shape).rev() {
                    offset += (range.start + rest % range.len()) * stride;
                    (rest, stride) = (rest / range.len(), stride * size);
                }
                let len = (run - at % run).min(self.part.end - at);
                visit(offset..offset + len);
                at += len;
            }
        }
    }
}

impl Variable {
    /// A plain tensor with these pieces.
    pub fn new(name: impl Into<String>, format: impl Into<Format>, shape: &[usize], shards: Vec<Shard>) -> Self {
        Self { name: name.into(), format: format.into(), rows: 1, shape: Dims::from_slice(shape), shards, alignment: 8 }
    }

    /// A plain tensor dealt out in row-major order over up to `tiles` tiles, from the first.
    pub fn spread(name: impl Into<String>, format: impl Into<Format>, shape: &[usize], tiles: usize) -> Self {
        /// Smaller pieces would cost more in messages and vertices than they gain.
        const LEAST_BYTES: usize = 128;
        let (format, whole) = (format.into(), Shard::new(0, shape.iter().map(|&size| 0..size).collect()));
        let size = format.dtype().size();
        let used = whole.len().div_ceil(LEAST_BYTES / size).min(tiles);
        let shards = (0..used).map(|tile| Shard { tile, ..whole.clone() }.dealt(used, tile, 8 / size)).collect();
        Self::new(name, format, shape, shards)
    }

    /// Another variable with the same pieces.
    pub fn like(&self, name: impl Into<String>, format: impl Into<Format>) -> Self {
        Self { name: name.into(), format: format.into(), ..self.clone() }
    }

    /// The number of elements in all its rows.
    pub fn len(&self) -> usize {
        self.rows * self.shape.iter().product::<usize>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where a tile's piece is among [`shards`](Self::shards), which a program keeps in the order of their tiles.
    pub(crate) fn place_of(&self, tile: usize) -> Option<usize> {
        self.shards.binary_search_by_key(&tile, |shard| shard.tile).ok()
    }

    /// A tile's piece.
    pub(crate) fn shard_on(&self, tile: usize) -> Option<&Shard> {
        self.place_of(tile).map(|place| &self.shards[place])
    }

    /// The bytes of this many elements.
    pub(crate) fn bytes(&self, elements: usize) -> u64 {
        elements as u64 * self.format.dtype().size() as u64
    }

    /// The memory that a piece takes.
    pub(crate) fn footprint(&self, shard: &Shard) -> u64 {
        self.bytes(shard.len()).next_multiple_of(self.alignment)
    }

    pub(crate) fn validate(&self, tiles: u64) -> Result<()> {
        let Self { name, rows, shape, shards, alignment, .. } = self;
        tilewright_core::Layout::contiguous(&[&[*rows], &shape[..]].concat())?;
        ensure!(*alignment > 0, "the variable {name:?} has an alignment of 0; it must be at least 1");
        for (place, shard) in shards.iter().enumerate() {
            let tile = shard.tile;
            ensure!(
                (tile as u64) < tiles,
                "the variable {name:?} has a piece on tile {tile}, but there are {tiles} tiles"
            );
            ensure!(
                place == 0 || shards[place - 1].tile != tile,
                "the variable {name:?} has two pieces on tile {tile}"
            );
            let is_inside = shard.region.len() == shape.len()
                && shard.region.iter().zip(shape).all(|(range, &size)| range.end <= size)
                && shard.rows.end <= *rows
                && shard.part.end <= volume(&shard.region);
            ensure!(is_inside, "the variable {name:?} is {rows} row(s) of {shape:?}, which do not hold {shard:?}");
        }
        Ok(())
    }
}
