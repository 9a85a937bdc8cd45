//! The decisions for one pass.

use serde_json::{Value, json};
use tilewright_core::ConvParams;

use crate::constraints::{ChannelSplit, Extension, MethodConstraint, pin};
use crate::estimate::{Model, Origin};
use crate::parse::Quoted;
use crate::transform::Transformed;
use crate::{Candidate, Constraints, Estimate, Method, Partition, Pass, Precision, Split, Transform};

/// How one pass is computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassPlan {
    /// Which pass this is.
    pub pass: Pass,
    /// The vertex.
    pub candidate: Candidate,
    /// The parts that each thing is split into.
    pub partition: Partition,
    /// The elements in the unit that each split deals out.
    pub grains: Partition,
    /// Whether the input is sent once, before a loop over output channels.
    pub broadcast_input_before_loop: bool,
    /// The type in which partial sums leave a tile.
    pub result_type: Precision,
    /// The estimate.
    pub estimate: Estimate,
    pub(crate) transformed: Transformed,
    pub(crate) origin: Origin,
}

impl PassPlan {
    pub(crate) fn new(model: &Model, partition: Partition, broadcast: bool) -> Self {
        Self {
            pass: model.pass,
            candidate: *model.candidate(),
            grains: model.grains.clone(),
            broadcast_input_before_loop: broadcast,
            result_type: model.result_type,
            estimate: model.estimate(&partition, broadcast),
            transformed: model.transformed.clone(),
            origin: model.origin,
            partition,
        }
    }

    /// What is done to the layer before it is split.
    pub fn transform(&self) -> &Transform {
        &self.transformed.transform
    }

    /// The layer after that, before its channels are padded to whole blocks.
    pub fn transformed_layer(&self) -> &ConvParams {
        &self.transformed.layer
    }

    /// Every decision that PopLibs' schema has a key for.
    pub(crate) fn pins(&self) -> Constraints {
        let (transform, partition) = (self.transform(), &self.partition);
        let mut method = MethodConstraint::new(self.candidate.method.kind());
        match self.candidate.method {
            Method::Amp { conv_units, input_load_elems } => {
                (method.conv_units, method.conv_input_load_elems) = (pin(conv_units), pin(input_load_elems));
            }
            Method::Hmac { use_limited_version: false } => method.use_limited_version = Some(Quoted(false)),
            _ => {}
        }
        let mut pins = Constraints { method: Some(method), ..Constraints::default() };
        [pins.conv_groups_per_group, pins.in_chans_per_group, pins.partial_chans_per_group] =
            self.candidate.blocks().map(pin);

        let axes = |axes: &[usize]| Some(axes.iter().copied().map(Quoted).collect());
        let pinned = &mut pins.chip.transform;
        pinned.swap_operands = Some(Quoted(transform.swap_operands));
        pinned.expand_dims = axes(&transform.expand_dims);
        pinned.out_chan_flatten_dims = axes(&transform.out_chan_flatten_dims);
        pinned.combine_conv_groups_factor = pin(transform.combine_conv_groups_factor as u64).map(|factor| vec![factor]);
        pins.tile.transform.expand_dims = axes(&transform.tile_expand_dims);

        let by_axis = |split: fn(usize) -> Split| {
            (0..partition.rank()).filter_map(move |axis| Some((axis, pin(partition[split(axis)])?)))
        };
        let channels =
            |parallel, serial| ChannelSplit { parallel: pin(partition[parallel]), serial: pin(partition[serial]) };
        let splits = &mut pins.chip.partition;
        (splits.field_split, splits.kernel_split) = (by_axis(Split::Field).collect(), by_axis(Split::Kernel).collect());
        (splits.batch_split, splits.conv_group_split) = (pin(partition[Split::Batch]), pin(partition[Split::Groups]));
        splits.in_chan_split = channels(Split::In, Split::InSerial);
        splits.out_chan_split = channels(Split::Out, Split::OutSerial);
        pins
    }

    /// Every decision; `training` holds those that concern the other passes.
    pub(crate) fn constraints(&self, training: Extension) -> Constraints {
        let mut constraints = self.pins();
        if let Some(method) = &mut constraints.method {
            method.tilewright = Extension {
                partials_type: Some(self.candidate.partial_type),
                chains: if let Method::Slic { chains, .. } = self.candidate.method { pin(chains) } else { None },
                broadcast_input_before_loop: (self.partition[Split::OutSerial] > 1)
                    .then_some(self.broadcast_input_before_loop),
                ..training
            };
        }
        constraints
    }

    /// The plan, the transformed layer and the estimate.
    pub(crate) fn to_value(&self, output_type: Precision) -> Value {
        let (partition, grains, estimate) = (&self.partition, &self.grains, &self.estimate);
        let by_axis =
            |of: &Partition, split: fn(usize) -> Split| (0..of.rank()).map(|axis| of[split(axis)]).collect::<Value>();
        let mut plan = json!(self.candidate);
        plan["transform"] = json!(self.transform());
        plan["partition"] = json!({
            "field_split": by_axis(partition, Split::Field),
            "kernel_split": by_axis(partition, Split::Kernel),
            "batch_split": partition[Split::Batch],
            "conv_group_split": partition[Split::Groups],
            "in_chan_split_parallel": partition[Split::In],
            "in_chan_split_serial": partition[Split::InSerial],
            "out_chan_split_parallel": partition[Split::Out],
            "out_chan_split_serial": partition[Split::OutSerial],
            "field_grain": by_axis(grains, Split::Field),
            "conv_group_grain": grains[Split::Groups],
            "in_chan_grain": grains[Split::In],
            "out_chan_grain": grains[Split::Out],
        });
        plan["types"] = json!({
            "tile_partial": self.candidate.partial_type,
            "tile_result": self.result_type,
            "reduce_partial": self.result_type,
            "result": output_type,
        });
        plan["joint"] = json!(self.origin != Origin::Alone);
        plan["broadcast_input_before_loop"] = json!(self.broadcast_input_before_loop);
        plan["tiles_used"] = json!(partition.tiles());
        json!({
            "plan": plan,
            "transformed_layer": self.transformed_layer(),
            "estimate": {
                "cycles": estimate.cycles(),
                "temp_bytes": estimate.temp_bytes(),
                "cycle_terms": Value::from_iter(estimate.once.listed().chain(estimate.each.listed())),
                "byte_terms": estimate.bytes,
                "exchange_items": estimate.exchange,
            },
        })
    }
}
