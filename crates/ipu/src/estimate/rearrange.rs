//! The estimate for bringing the three tensors into the layouts that a plan needs.

use num_integer::Integer;

use super::{Model, Origin, quirks};
use crate::transform::channel_counts;
use crate::{Pass, Precision, Split};

/// What must happen to one tensor.
#[derive(Clone, Copy, Debug, Default)]
struct Rearrangement {
    /// Of the whole padded tensor; 0 if it stays as it is.
    elements: u64,
    /// Whether it goes to other tiles, as opposed to being regrouped where it lies.
    moves: bool,
    /// Whether a tile's share is rounded up to whole elements, not just to whole bytes.
    whole_elements: bool,
    /// A copy takes five cycles for this many bytes.
    bytes_per_five_cycles: u64,
}

/// What must happen to the input, the weights and the output.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rearrangements([Rearrangement; 3]);

/// The cost of one tensor's rearrangement to one tile.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rearranged {
    pub bytes: u64,
    pub copy: u64,
    pub exchange: u64,
}

impl Rearrangements {
    pub fn new(model: &Model) -> Self {
        let Model { job, pass, transformed, .. } = *model;
        let (transform, [_, inputs, outputs]) = (&transformed.transform, channel_counts(&transformed.layer));
        let [pads_inputs, pads_outputs] = model.pads_channels();
        let (update, swapped, alone) =
            (pass == Pass::TrainingWu, transform.swap_operands, model.origin == Origin::Alone);
        let combined = transform.combine_conv_groups_factor > 1;
        let both_operands =
            update || !transform.expand_dims.is_empty() || swapped != pass.is_matmul() || combined || pads_inputs;
        let output_channels = !transform.out_chan_flatten_dims.is_empty() || pads_outputs;
        let moves = [
            both_operands || pass == Pass::FcTrainingWu || (alone && pass == Pass::FcTrainingBwd),
            both_operands || output_channels,
            swapped != (update || pass.is_matmul())
                || output_channels
                || combined
                || (alone && pass == Pass::FcTrainingWu),
        ];
        let (block, usual_block) = (model.grains[Split::Out], job.input_type.weights_per_unit());
        let regroups = [
            false,
            pass == Pass::TrainingFwd && !block.is_multiple_of(usual_block),
            !pass.is_fully_connected() && block != usual_block,
        ];

        let axes = 0..model.axes().len();
        let field = |axis| model.padded(Split::Field(axis));
        let taps = |axis| model.padded(Split::Kernel(axis));
        let [groups, batch, padded_inputs, padded_outputs] =
            [Split::Groups, Split::Batch, Split::In, Split::Out].map(|split| model.padded(split));
        let elements = [
            groups
                * batch
                * padded_inputs
                * axes.clone().map(|axis| model.span(axis, field(axis), taps(axis))).product::<u64>(),
            groups * padded_inputs * padded_outputs * axes.clone().map(taps).product::<u64>(),
            groups * batch * padded_outputs * axes.map(field).product::<u64>(),
        ];
        let size = quirks::rearranged_element_size(job.input_type, job.output_type);
        Self(std::array::from_fn(|tensor| {
            let precision = if tensor == 2 { job.output_type } else { job.input_type };
            let run = if moves[tensor] && tensor < 2 { inputs * outputs } else { outputs };
            let aligned = run.is_multiple_of(precision.max(Precision::Half).vector());
            let atom = if moves[tensor] { size } else { job.machine.memcpy_bytes_per_cycle.min(block * size) };
            Rearrangement {
                elements: if moves[tensor] || regroups[tensor] { elements[tensor] } else { 0 },
                moves: moves[tensor],
                whole_elements: tensor == 2 || !moves[tensor],
                bytes_per_five_cycles: atom * (3 + u64::from(aligned)),
            }
        }))
    }
}

impl Model<'_> {
    /// Whether any tensor is rearranged.
    pub fn rearranges(&self) -> bool {
        self.rearrangements.0.iter().any(|tensor| tensor.elements > 0)
    }

    /// The temporary bytes that no plan goes below. A rearranged tensor has two copies, but for an input that is sent
    /// before a loop.
    pub fn bytes_floor(&self) -> u64 {
        let [input, weights, output] = self.rearranged(self.job.machine.tiles, None).map(|tensor| tensor.bytes);
        input.max(2 * weights.max(output))
    }

    /// The cost for the input, the weights and the output on `tiles` tiles. `serial` is the iterations over input and
    /// output channels, or `None` for a floor over all of them.
    pub(super) fn rearranged(&self, tiles: u64, serial: Option<[u64; 2]>) -> [Rearranged; 3] {
        let (job, tensors) = (self.job, &self.rearrangements.0);
        let size = quirks::rearranged_element_size(job.input_type, job.output_type);
        let mut costs = tensors.map(|Rearrangement { elements, moves, whole_elements, bytes_per_five_cycles }| {
            if elements == 0 {
                return Rearranged::default();
            }
            let elements =
                quirks::elements_rearranged(elements, serial.map_or(1, |[inputs, outputs]| inputs * outputs));
            let bytes =
                if whole_elements { elements.div_ceil(tiles) * size } else { (elements * size).div_ceil(tiles) };
            let exchange = if moves { job.machine.exchange_cycles(bytes) } else { 0 };
            Rearranged { bytes, copy: (5 * bytes).div_ceil(bytes_per_five_cycles), exchange }
        });
        if job.options.experimental_conv_transforms_estimates
            && self.transformed.transform.extra_field_dims == 0
            && self.rearranges()
        {
            let atoms = serial.map_or([8; 2], |serial| self.atoms(serial).map(|atom| atom * size));
            for (cost, atom) in costs.iter_mut().zip(atoms) {
                let cycles_per_kib = [5271, 5271, 3200, 451][atom.trailing_zeros().min(3) as usize];
                cost.copy = 587 + cycles_per_kib * cost.bytes / 1024;
            }
        }
        costs
    }

    /// The elements of the input and of the weights that stay together in a rearrangement.
    fn atoms(&self, [in_serial, out_serial]: [u64; 2]) -> [u64; 2] {
        let ([groups, inputs, outputs], blocks) = (self.transformed.swapped_counts, self.candidate().blocks());
        let input = blocks[0].gcd(&groups) * blocks[1].min(inputs.div_ceil(in_serial));
        [input, input * blocks[2].min(outputs.div_ceil(out_serial))]
    }
}
