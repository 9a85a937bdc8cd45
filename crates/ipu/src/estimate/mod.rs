//! PopLibs' estimate of a plan's cycles and temporary bytes, for the most loaded tile.

mod bound;
mod model;
pub(crate) mod quirks;
mod rearrange;
pub(crate) mod support;
mod terms;

pub(crate) use bound::{Bound, Ranges};
pub(crate) use model::{Model, Origin};

use serde::Serialize;

/// Declares a set of named terms that lists the ones that are not zero.
macro_rules! terms {
    ($(#[$doc:meta])* $name:ident { $($(#[$term_doc:meta])* $term:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$term_doc])* pub $term: u64,)*
        }

        impl $name {
            /// The terms that are not zero, by name.
            pub fn listed(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($term), self.$term),)*].into_iter().filter(|term| term.1 > 0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.listed())
            }
        }
    };
}

terms! {
    /// Cycles outside the loop over a serial split.
    OnceCycles {
        /// Rearranging an input that is sent once for all iterations.
        broadcast_copy,
        /// Sending it.
        broadcast_exchange,
        /// Laying the weights out so that they can be sliced.
        rearrange_before_slice,
        /// Casting the sums of a loop over input channels.
        output_cast,
    }
}

terms! {
    /// Cycles in each iteration.
    LoopCycles {
        /// Taking this iteration's slice of the operands.
        dynamic_slice,
        /// Rearranging tensors on their tiles.
        transform_copy,
        /// Rearranging tensors between tiles.
        transform_exchange,
        /// Sending operands and partial sums.
        exchange,
        /// Padding a tile's operands to what its vertex needs.
        tile_transform,
        /// Casting quarters to halves.
        input_cast,
        /// The products.
        partial_calc,
        /// Adding up the tiles' partial sums.
        reduce,
        /// Putting this iteration's slice into the output.
        dynamic_update,
        /// Adding this iteration's sums to the earlier ones.
        add_in_place,
    }
}

terms! {
    /// Temporary bytes. The first three last through the loop; of the others, only the largest counts.
    ByteTerms {
        /// An input that is sent once for all iterations.
        broadcast,
        /// Weights laid out for slicing.
        rearrange_before_slice,
        /// The running sums of a loop over input channels.
        add_in_place,
        /// Tensors being rearranged.
        transform,
        /// Padding on the tile, which is live together with `conv`.
        tile_transform,
        /// The vertex's operands and partial sums.
        conv,
        /// Partial sums gathered for a reduction.
        reduce,
        /// Weights on their way to being laid out for slicing.
        during_rearrange,
    }
}

terms! {
    /// What the `exchange` cycles are for.
    ExchangeItems {
        /// The input.
        input,
        /// The weights.
        weights,
        /// Partial sums, to the first stage of their reduction.
        reduce_first,
        /// Partial sums, to the later stages.
        reduce_rest,
    }
}

/// One pass's estimate, term by term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    /// The iterations of the loop; 1 without a serial split.
    pub iterations: u64,
    /// Cycles outside the loop.
    pub once: OnceCycles,
    /// Cycles in each iteration.
    pub each: LoopCycles,
    /// Temporary bytes.
    pub bytes: ByteTerms,
    /// The parts of the exchange term.
    pub exchange: ExchangeItems,
}

/// Cycles over all iterations by phase: rearrangement, exchange, products, reduction and slicing.
pub(crate) type Phases = [u64; 5];

impl Estimate {
    /// The cycles of the whole pass.
    pub fn cycles(&self) -> u64 {
        self.phases().iter().sum()
    }

    /// The most temporary bytes that are live at once.
    pub fn temp_bytes(&self) -> u64 {
        let bytes = &self.bytes;
        let peak = bytes.transform.max(bytes.tile_transform + bytes.conv).max(bytes.reduce).max(bytes.during_rearrange);
        bytes.broadcast + bytes.rearrange_before_slice + bytes.add_in_place + peak
    }

    pub(crate) fn phases(&self) -> Phases {
        let Self { iterations, once, each, .. } = self;
        let rearranging = each.transform_copy + each.transform_exchange + each.tile_transform + each.input_cast;
        let slicing = each.dynamic_slice + each.dynamic_update + each.add_in_place;
        [
            iterations * rearranging + once.broadcast_copy,
            iterations * each.exchange + once.broadcast_exchange,
            iterations * each.partial_calc,
            iterations * each.reduce,
            iterations * slicing + once.rearrange_before_slice + once.output_cast,
        ]
    }
}
