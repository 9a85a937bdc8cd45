//! The estimate for one partition.

use tilewright_core::Pass as Gradient;
use tilewright_core::conv::Axis;

use super::{Estimate, ExchangeItems, Model, Origin, quirks};
use crate::candidate::SLIC_WINDOW;
use crate::method::{Work, WorkAxis};
use crate::{Method, Partition, Pass, Precision, Split};

impl Model<'_> {
    /// The estimate; `broadcast` sends the input once, before a loop over output channels.
    pub fn estimate(&self, partition: &Partition, broadcast: bool) -> Estimate {
        let (machine, size) = (&self.job.machine, self.job.input_type.size());
        let mut work = self.work(partition);
        let [input, weights, outputs] = self.elements(&work);
        let partials = self.partials(outputs);
        let mut estimate = Estimate { iterations: partition.iterations(), ..Estimate::default() };

        let depth = partition.depth();
        let sharers = [partition[Split::Out], partition.weight_sharers()];
        let input_rate = self.input_rate(sharers[0], sharers[0]);
        estimate.exchange = ExchangeItems {
            input: ((input - input / sharers[0]) * size).div_ceil(input_rate),
            weights: machine.exchange_cycles((weights - weights / sharers[1]) * size),
            reduce_first: machine.exchange_cycles(quirks::partials_sent(outputs, depth) * self.result_type.size()),
            reduce_rest: 0,
        };
        estimate.bytes.conv = self.vertex_bytes(input + weights, partials, work.groups);

        self.expand_on_tile(&mut work);
        estimate.each.partial_calc = self.engine.cycles(&work);
        self.add_tile_preparation(&mut estimate, &work, partition, input_rate);
        let serial = self.serial_splits(partition);
        self.add_reduction(&mut estimate, [outputs, partials], depth, serial[0] == 1);
        self.add_slicing(&mut estimate, partials.div_ceil(depth), partition.tiles(), serial);
        self.add_rearrangement(&mut estimate, partition.tiles(), Some(serial), broadcast.then_some(input * size));
        let ExchangeItems { input, weights, reduce_first, reduce_rest } = estimate.exchange;
        estimate.each.exchange = input + weights + reduce_first + reduce_rest;
        estimate
    }

    /// The partial sums behind this many outputs; more or fewer if a joint plan's vertex has blocks of its own.
    pub(super) fn partials(&self, outputs: u64) -> u64 {
        let (grain, block) = (self.grains[Split::Out], self.candidate().partial_chans_per_group);
        if grain == block { outputs } else { outputs / grain * block }
    }

    /// The iterations over input and over output channels, under the names that they have in a joint plan's forward pass.
    pub(super) fn serial_splits(&self, partition: &Partition) -> [u64; 2] {
        let (inputs, outputs) = (partition[Split::InSerial], partition[Split::OutSerial]);
        if (self.origin, self.pass) == (Origin::JointGradient, Pass::FcTrainingWu) {
            [outputs, inputs]
        } else {
            [inputs, outputs]
        }
    }

    /// The best bytes per cycle for an input that from `least` to `most` neighbouring tiles share.
    pub(super) fn input_rate(&self, least: u64, most: u64) -> u64 {
        let (machine, bus) = (&self.job.machine, self.job.machine.tiles_per_shared_exchange_bus);
        let pooled = self.origin != Origin::JointGradient && least.next_multiple_of(bus) <= most;
        machine.exchange_bytes_per_cycle * if pooled { bus } else { 1 }
    }

    pub(super) fn vertex_bytes(&self, operands: u64, partials: u64, group_blocks: u64) -> u64 {
        let partial_bytes = partials * self.candidate().partial_type.size();
        // SLIC alternates between the partials and a second buffer, and copies its weights out first.
        let is_slic = matches!(self.candidate().method, Method::Slic { .. });
        let slic_buffers = if is_slic { partial_bytes.div_ceil(group_blocks) + 200 } else { 0 };
        operands * self.job.input_type.size() + partial_bytes + slic_buffers
    }

    /// Padding the operands to what the vertex needs, and casting them.
    pub(super) fn add_tile_preparation(
        &self,
        estimate: &mut Estimate,
        work: &Work,
        partition: &Partition,
        input_rate: u64,
    ) {
        let (job, candidate, axes) = (self.job, self.candidate(), self.axes());
        let [group_block, input_block, output_block] = candidate.blocks();
        let channels = work.inputs * input_block;
        if job.input_type != candidate.input_type {
            let read = |(axis, share): (&Axis, &WorkAxis)| {
                axis.relation().restricted(0..share.outputs as i64).for_pass(Gradient::InputGrad).active_outputs().end
                    as u64
            };
            let field = axes.iter().zip(&work.axes).map(read).product();
            let cast = |elements| self.support.cast(elements, job.input_type, candidate.input_type);
            estimate.each.input_cast =
                quirks::elements_cast(field, work.taps(), channels, work.groups).map(cast).iter().sum();
        }

        let (padded_axis, multiple, is_slic) = match candidate.method {
            Method::Amp { conv_units, .. } => {
                let all_units = job.machine.units(job.input_type.max(Precision::Half), candidate.partial_type);
                (
                    0,
                    quirks::padded_kernel_rows(job.input_type.weights_per_unit(), input_block, all_units, conv_units),
                    false,
                )
            }
            Method::Slic { .. } => (axes.len() - 1, SLIC_WINDOW, true),
            _ => return,
        };
        if multiple == 1 {
            return;
        }
        let (size, parts) = (axes[padded_axis].kernel_size as u64, partition[Split::Kernel(padded_axis)]);
        let added_taps = (multiple - (size / parts % multiple).max(size.div_ceil(parts) % multiple)) % multiple;
        let (mut taps, mut field) = (1, 1);
        for (index, (axis, share)) in axes.iter().zip(&work.axes).enumerate() {
            let added = if index == padded_axis { added_taps } else { 0 };
            let mut outputs = share.outputs + added * axis.kernel.dilation as u64;
            if is_slic {
                outputs += (outputs - 1) * (share.input_dilation - 1);
                outputs += quirks::slic_edge_padding(axis.input.pad_lower, axis.input.pad_upper);
            }
            (taps, field) = (taps * (share.taps + added), field * outputs);
        }
        let per_position = work.groups * group_block * channels * job.input_type.size();
        let weight_bytes = per_position * (taps - work.taps()) * work.outputs * output_block;
        let input_bytes = per_position * (field - work.field()) * work.batch;
        estimate.each.tile_transform = job.machine.exchange_cycles(weight_bytes) + input_bytes.div_ceil(input_rate);
        estimate.bytes.tile_transform = weight_bytes + input_bytes;
    }

    fn add_reduction(&self, estimate: &mut Estimate, [mut sent, partials]: [u64; 2], depth: u64, is_final: bool) {
        let (from, to) = (self.result_type, self.job.output_type);
        if depth == 1 {
            estimate.each.reduce = if from != to && is_final { self.support.cast(partials, from, to) } else { 0 };
            return;
        }
        let (fan_ins, mut left) = (self.support.fan_ins(depth), partials.next_multiple_of(depth));
        estimate.bytes.reduce = quirks::reduction_bytes(left * from.size(), fan_ins.len());
        for (stage, &fan_in) in fan_ins.iter().enumerate() {
            let is_last = stage + 1 == fan_ins.len();
            (left, sent) = (left.div_ceil(fan_in), sent.div_ceil(fan_in));
            estimate.each.reduce += self.support.stage(left, fan_in, from, if is_last { to } else { from });
            if !is_last {
                estimate.exchange.reduce_rest += self.job.machine.exchange_cycles(sent * from.size());
            }
        }
    }

    /// The work of a loop, for a tile that ends up with `outputs` outputs in each iteration.
    pub(super) fn add_slicing(
        &self,
        estimate: &mut Estimate,
        outputs: u64,
        tiles: u64,
        [in_serial, out_serial]: [u64; 2],
    ) {
        let iterations = in_serial * out_serial;
        if iterations == 1 {
            return;
        }
        let (job, support, result) = (self.job, &self.support, self.result_type);
        let channels = self.padded(Split::Groups) * self.padded(Split::In);
        let taps: u64 = self.axes().iter().map(|axis| axis.kernel_size as u64).product();
        let weights = (channels * self.padded(Split::Out) * taps).div_ceil(tiles);
        estimate.each.dynamic_slice = support.slice(weights.div_ceil(iterations), job.input_type);
        if in_serial > 1 {
            let field: u64 = self.axes().iter().map(|axis| axis.input_size as u64).product();
            let input = (channels * self.padded(Split::Batch) * field).div_ceil(tiles);
            estimate.each.dynamic_slice += support.slice(input.div_ceil(in_serial), job.input_type);
            estimate.each.add_in_place = support.add_in_place(outputs, result);
            estimate.bytes.add_in_place = outputs * result.size();
            if quirks::casts_after_loop(result, job.output_type) {
                estimate.once.output_cast = support.cast(outputs, result, job.output_type);
            }
        } else {
            estimate.each.dynamic_update = support.slice(outputs.div_ceil(out_serial), result);
        }
        if self.origin == Origin::Alone && self.pass.is_fully_connected() {
            let bytes = weights * job.input_type.size();
            estimate.once.rearrange_before_slice = job.machine.exchange_cycles(bytes) + weights;
            (estimate.bytes.rearrange_before_slice, estimate.bytes.during_rearrange) = (bytes, bytes);
        }
    }

    /// `broadcast` is the bytes of a tile's input if that is sent before the loop.
    pub(super) fn add_rearrangement(
        &self,
        estimate: &mut Estimate,
        tiles: u64,
        serial: Option<[u64; 2]>,
        broadcast: Option<u64>,
    ) {
        let mut tensors = self.rearranged(tiles, serial);
        if let Some(bytes) = broadcast {
            let input = std::mem::take(&mut tensors[0]);
            estimate.once.broadcast_copy = input.copy;
            estimate.once.broadcast_exchange = input.exchange + std::mem::take(&mut estimate.exchange.input);
            estimate.bytes.broadcast = input.bytes + bytes;
            estimate.bytes.conv -= bytes;
        }
        for tensor in tensors {
            estimate.each.transform_copy += tensor.copy;
            estimate.each.transform_exchange += tensor.exchange;
            estimate.bytes.transform = estimate.bytes.transform.max(2 * tensor.bytes);
        }
    }
}
