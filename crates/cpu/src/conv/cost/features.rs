//! What the cost model counts. An estimate is the sum of each count times its fitted price.

use std::ops::{Index, IndexMut};

use tilewright_vector::Isa;

use super::prices::prices;

macro_rules! features {
    ($($term:literal: [$($(#[$doc:meta])* $name:ident,)*])*) => {
        #[derive(Clone, Copy, Debug)]
        pub(super) enum Feature {
            $($($(#[$doc])* $name,)*)*
        }

        /// The name of each thing that the cost model counts, and the term of an explanation that it belongs to.
        pub const FEATURES: &[(&str, &str)] = &[$($((stringify!($name), $term),)*)*];
    };
}

features! {
    "products": [
        /// The cycles that a register tile's instructions need, at the least.
        TileCycles,
        TileLoads,
        /// Loads that straddle cache lines.
        UnalignedLoads,
        DotCycles,
        DotLoads,
        SlideCycles,
        SlideLoads,
        /// Loads in sliding tiles that test each input.
        SlideEdgeLoads,
    ]
    "tile overheads": [
        Accumulators,
        Tiles,
        /// Entries of a tile's list of steps.
        TileSteps,
        /// Accumulators whose lanes are added up.
        DotSums,
        SlideRuns,
        SlideOutputs,
        SlideCalls,
        KernelCalls,
        ListEntries,
        /// Combinations of stretches, each a product of its own.
        Stretches,
    ]
    "transforms": [
        ToomCookOperations,
        FourierOperations,
        LongFourierOperations,
        TransformMoves,
        /// Moves under a mask or a test.
        TransformEdgeMoves,
        /// Vectors that a line's kernel is run on.
        TransformLines,
        TransformCalls,
        Transforms,
        ScannedVectors,
    ]
    "copies": [
        CopiedVectors,
        CopiedRows,
        TransposedVectors,
        CopiedScalars,
        ConvertedVectors,
        Copies,
    ]
    "second cache": [
        /// Lines of the operand that a tile loads as vectors.
        ColumnLines,
        /// Lines of the operand that it broadcasts.
        RowLines,
        /// Lines that a tile reaches by long steps, which hardware does not prefetch.
        StridedLines,
        /// Lines that crowd into a few sets of the first cache.
        CrowdedLines,
        SlideLines,
        StagedLines,
        CrowdedStagedLines,
    ]
    "memory": [
        /// Lines from beyond the second cache that products read, and can hide.
        StreamedLines,
        /// Those of them that hold packed weights, which tiles prefetch.
        PackedLines,
        /// The same, read by copies and transforms.
        FetchedLines,
        StreamedResultLines,
        WrittenLines,
        /// Separate runs among those lines, each of which starts the prefetcher again.
        StreamedRuns,
        FetchedRuns,
        /// Lines that come in an order that hardware does not foresee, and those of them from beyond the last cache.
        ScatteredLines,
        DistantScatteredLines,
        /// Lines that products fetch for the next block, and the runs that they form.
        PrefetchedLines,
        PrefetchedRuns,
        /// Blocks that list such lines.
        Prefetches,
        /// Lines of scratch that do not stay in the second cache.
        SpilledLines,
        /// The same, times how far the scratch outgrows that cache.
        FarSpilledLines,
        /// Lines of the caller's result that leave the second cache between the parts of a sum.
        RevisitedLines,
        /// Lines of blocks that sliding tiles cross several times, and that do not stay in the second cache.
        CrossedLines,
        /// Lines from beyond the last cache.
        DistantLines,
        /// Cycles of streaming that the products are too few to hide.
        StarvedCycles,
        StarvedPrefetchCycles,
        StarvedScatteredCycles,
        DistantRuns,
        /// Lines of weights, which in a network arrive from memory.
        ColdWeightLines,
        /// Lines of a worker's scratch beyond twice its second cache, which push the caller's data out.
        ScratchLines,
        /// Lines that in a network come from, or go to, another core's second cache.
        TradedLines,
        /// Lines beyond the second cache, times the share of them that other threads move.
        SharedLines,
    ]
    "overheads": [
        Calls,
        Blocks,
        Panels,
        Dispatches,
        Workers,
    ]
}

pub(super) const COUNT: usize = FEATURES.len();

/// How much a plan does of each of [`FEATURES`], on its slowest thread.
#[derive(Clone, Copy, Debug)]
pub struct Features(pub [f64; COUNT]);

impl Features {
    pub(super) const ZERO: Self = Self([0.0; COUNT]);

    /// The estimate in cycles.
    #[inline]
    pub fn cycles(&self, isa: Isa) -> f64 {
        // Four sums in turn, so that each waits less for the last.
        let (mut sums, prices) = ([0.0; 4], prices(isa));
        (0..COUNT).for_each(|at| sums[at % 4] += self.0[at] * prices[at]);
        sums.iter().sum()
    }

    #[inline]
    pub(super) fn scale(&mut self, factor: f64) {
        self.0.iter_mut().for_each(|count| *count *= factor);
    }
}

impl Index<Feature> for Features {
    type Output = f64;

    #[inline]
    fn index(&self, feature: Feature) -> &f64 {
        &self.0[feature as usize]
    }
}

impl IndexMut<Feature> for Features {
    #[inline]
    fn index_mut(&mut self, feature: Feature) -> &mut f64 {
        &mut self.0[feature as usize]
    }
}
