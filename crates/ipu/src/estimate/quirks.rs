//! Where PopLibs' estimate departs from what the chip does.
//!
//! Estimates keep every one of these, so that they equal PopLibs' and plans can be compared. Profiles keep none.

use crate::{Candidate, Method, Precision};

/// Whose count of a vertex's cycles is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accounting {
    /// PopLibs' planner's, with the quirks below.
    Estimate,
    /// What the vertex does.
    Actual,
}

impl Accounting {
    fn pick(self, estimated: u64, actual: u64) -> u64 {
        if self == Self::Estimate { estimated } else { actual }
    }

    /// *Float clearing*: partials are cleared at the float rate whatever their type.
    pub fn cleared_per_store(self, partials: Precision) -> u64 {
        self.pick(Precision::Float.vector(), partials.vector())
    }

    /// *Free SLIC weights*: loading them is counted for one block of groups only.
    pub fn slic_weight_loads(self, group_blocks: u64) -> u64 {
        self.pick(1, group_blocks)
    }

    /// *Short first window*: SLIC's first window is counted once, though wide blocks repeat it.
    pub fn slic_first_sweeps(self, repeats: u64) -> u64 {
        self.pick(1, repeats)
    }

    /// *Quarter HMAC*: it is credited with loads of eight quarters, though it reads halves.
    pub fn hmac_load_elements(self, input: Precision) -> u64 {
        self.pick(input.vector(), input.max(Precision::Half).vector())
    }
}

/// *Ranking rates*: the multiply-adds per cycle that order the candidates. AMP's is twice its true float rate, and
/// SLIC's is below its true rate on one-channel blocks.
pub(crate) fn ranking_rate(candidate: &Candidate) -> u64 {
    let vector = candidate.input_type.vector();
    match candidate.method {
        Method::Amp { conv_units, input_load_elems } => conv_units * input_load_elems,
        Method::Slic { .. } => 8 * vector.min(candidate.in_chans_per_group),
        Method::Hmac { .. } | Method::Vmac | Method::OuterProduct => vector,
    }
}

/// *Phantom exchange*: all of a tile's partials are sent, even when no other tile adds to them.
pub(super) fn partials_sent(partials: u64, _depth: u64) -> u64 {
    partials
}

/// *Whole rearrangement*: every iteration of a loop pays for rearranging the whole tensor, not its slice.
pub(super) fn elements_rearranged(whole_tensor: u64, _iterations: u64) -> u64 {
    whole_tensor
}

/// *Output-sized elements*: all three tensors are rearranged as if they were of the output's type.
pub(super) fn rearranged_element_size(_input: Precision, output: Precision) -> u64 {
    output.size()
}

/// *Half-filled engine*: when AMP uses only some units, the kernel rows that it pads to shrink in proportion, though
/// the vertex takes the full number.
pub(super) fn padded_kernel_rows(weights_per_unit: u64, inputs: u64, all_units: u64, units: u64) -> u64 {
    let weights = if inputs == weights_per_unit { inputs } else { weights_per_unit / (all_units / units).max(1) };
    (weights / inputs).max(1)
}

/// *Padding everywhere*: under SLIC every tile pads both ends of every axis, not only the tiles at the ends.
pub(super) fn slic_edge_padding(pad_lower: usize, pad_upper: usize) -> u64 {
    (pad_lower + pad_upper) as u64
}

/// *Small input cast*: casting quarters to halves leaves out the samples, the groups in a block, the weights' groups
/// and output channels, and the memory of the copies. These are the elements counted for the input and the weights.
pub(super) fn elements_cast(field: u64, taps: u64, channels: u64, group_blocks: u64) -> [u64; 2] {
    [field * channels * group_blocks, taps * channels]
}

/// *Free single stage*: partials gathered for a reduction take memory only if it has several stages.
pub(super) fn reduction_bytes(gathered: u64, stages: usize) -> u64 {
    if stages > 1 { gathered } else { 0 }
}

/// *Needless cast*: a loop over input channels ends in a cast even between equal types.
pub(super) fn casts_after_loop(_from: Precision, _to: Precision) -> bool {
    true
}
