//! What a caller may ask of the CPU's planner.

use serde::{Deserialize, Serialize};
use tilewright_vector::Isa;

use crate::conv::Constraints;

/// Planner options for the CPU. The defaults keep every promise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The most threads to use; by default, the machine's.
    pub threads: Option<usize>,
    /// The most scratch bytes, over all threads.
    pub memory_limit: Option<u64>,
    /// Give the same bits on any thread count and batch size.
    pub reproducible: bool,
    /// Keep to methods that sum the products of the definition: no Winograd and no FFT.
    pub direct_only: bool,
    /// Treat denormal numbers as zero for the length of the call.
    pub flush_denormals: bool,
    /// Expect packed weights to come from memory at each call, as a large network's do, and not from the caches.
    pub cold_weights: bool,
    /// A narrower instruction set than the machine's best.
    pub isa: Option<Isa>,
    /// Decisions that the plan must keep to.
    pub plan_constraints: Constraints,
}
