//! Plan constraints, in PopLibs' JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright_core::{Error, Result, ensure};

use crate::Precision;
use crate::parse::{self, Quoted};

/// A count that may be left open.
pub(crate) type Count = Option<Quoted<NonZeroU32>>;

/// A list of axes that may be left open.
pub(crate) type Axes = Option<Vec<Quoted<usize>>>;

/// Declares a JSON object whose keys are all optional and are left out when unset.
macro_rules! optional_keys {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($(#[$key:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$key])* #[serde(skip_serializing_if = "is_unset")] pub(crate) $field: $type,)*
        }
    };
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

optional_keys! {
    /// Decisions that a plan must keep to. The default leaves all of them open.
    pub struct Constraints {
        method: Option<MethodConstraint>,
        conv_groups_per_group: Count,
        in_chans_per_group: Count,
        partial_chans_per_group: Count,
        #[serde(rename = "0")]
        chip: ChipLevel,
        #[serde(rename = "1")]
        tile: TileLevel,
    }
}

optional_keys! {
    pub(crate) struct ChipLevel {
        transform: ChipTransform,
        partition: SplitConstraints,
    }
}

optional_keys! {
    pub(crate) struct ChipTransform {
        swap_operands: Option<Quoted<bool>>,
        expand_dims: Axes,
        out_chan_flatten_dims: Axes,
        combine_conv_groups_factor: Option<Vec<Quoted<NonZeroU32>>>,
    }
}

optional_keys! {
    pub(crate) struct SplitConstraints {
        field_split: BTreeMap<usize, Quoted<NonZeroU32>>,
        kernel_split: BTreeMap<usize, Quoted<NonZeroU32>>,
        batch_split: Count,
        conv_group_split: Count,
        in_chan_split: ChannelSplit,
        out_chan_split: ChannelSplit,
    }
}

optional_keys! {
    pub(crate) struct ChannelSplit {
        parallel: Count,
        serial: Count,
    }
}

optional_keys! {
    pub(crate) struct TileLevel {
        transform: TileTransform,
    }
}

optional_keys! {
    pub(crate) struct TileTransform {
        expand_dims: Axes,
    }
}

optional_keys! {
    /// The decisions that PopLibs' schema cannot pin. They lie inside `method`, where PopLibs ignores unknown keys.
    pub(crate) struct Extension {
        partials_type: Option<Precision>,
        chains: Count,
        broadcast_input_before_loop: Option<bool>,
        joint: Option<bool>,
        backward: Option<Box<Constraints>>,
        weight_update: Option<Box<Constraints>>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with a type")]
pub(crate) struct MethodConstraint {
    #[serde(rename = "type")]
    pub kind: MethodKind,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub conv_units: Count,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub conv_input_load_elems: Count,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub window_width: Count,
    /// Read and then ignored, as in PopLibs.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub conv_unit_chains_required: Count,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub use_limited_version: Option<Quoted<bool>>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub tilewright: Extension,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum MethodKind {
    Amp,
    Slic,
    Hmac,
    Vmac,
    OuterProduct,
}

impl MethodConstraint {
    pub fn new(kind: MethodKind) -> Self {
        Self {
            kind,
            conv_units: None,
            conv_input_load_elems: None,
            window_width: None,
            conv_unit_chains_required: None,
            use_limited_version: None,
            tilewright: Extension::default(),
        }
    }
}

/// The value of a count, if it is pinned.
pub(crate) fn pinned(count: Count) -> Option<u64> {
    count.map(|count| count.0.get().into())
}

/// Whether a count is open or pinned to `value`.
pub(crate) fn allows(count: Count, value: u64) -> bool {
    pinned(count).is_none_or(|wanted| wanted == value)
}

/// A count pinned to `value`.
pub(crate) fn pin(value: u64) -> Count {
    u32::try_from(value).ok().and_then(NonZeroU32::new).map(Quoted)
}

impl Constraints {
    /// Reads PopLibs' JSON from text.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        ensure!(
            text.trim_start().starts_with('{'),
            "malformed plan constraints: {:?} is not a JSON object; give the text itself, not a file's name",
            &text[..text.floor_char_boundary(60)]
        );
        let malformed = |error| Error::Invalid(format!("malformed plan constraints: {error}"));
        Self::from_value(serde_json::from_str(text).map_err(malformed)?)
    }

    /// Reads PopLibs' JSON.
    pub fn from_value(value: Value) -> Result<Self> {
        parse::typed("malformed plan constraints", value)
    }

    /// The constraints as PopLibs' JSON.
    pub fn to_value(&self) -> Value {
        serde_json::json!(self)
    }

    pub(crate) fn extension(&self) -> Option<&Extension> {
        self.method.as_ref().map(|method| &method.tilewright)
    }

    /// Checks that every axis named is one of `rank`.
    pub(crate) fn check_axes(&self, rank: usize) -> Result<()> {
        let ChipLevel { transform, partition } = &self.chip;
        let highest = |axes: &Axes| axes.iter().flatten().map(|axis| axis.0).max();
        for (key, axis) in [
            ("expandDims", highest(&transform.expand_dims).max(highest(&self.tile.transform.expand_dims))),
            ("outChanFlattenDims", highest(&transform.out_chan_flatten_dims)),
            ("fieldSplit", partition.field_split.keys().copied().max()),
            ("kernelSplit", partition.kernel_split.keys().copied().max()),
        ] {
            let axis = axis.unwrap_or(0);
            ensure!(axis < rank, "malformed plan constraints: {key} names axis {axis}; the axes are 0 to {}", rank - 1);
        }
        Ok(())
    }
}
