//! Which tile gets which part of a layer.

use std::ops::Range;

use tilewright_core::conv::{Move, Rewrite, Rewritten, Role};
use tilewright_core::{ConvParams, Dims, Noise, Pass as Gradient};

use crate::estimate::Origin;
use crate::partition::share;
use crate::program::{Region, Shard};
use crate::search::renamed;
use crate::vertex::convolve::restricted;
use crate::{Job, Partition, PassPlan, Split};

/// One iteration of a pass, dealt out to the tiles.
pub(crate) struct Tiling<'a> {
    plan: &'a PassPlan,
    /// The transformed layer's channels for one iteration, padded to whole grains.
    pub layer: ConvParams,
    /// Each tile in use, with the part that it has of each split.
    tiles: Vec<(usize, Partition)>,
}

/// The tile on which a layer starts and whether it runs downwards. A hash of the shape spreads the layers of a network.
fn dither(job: &Job) -> (usize, bool) {
    let layer = &job.layer;
    // A joint plan's passes must agree, and these three only trade places among them.
    let channels = layer.batch + layer.in_channels_per_group + layer.out_channels_per_group;
    let sizes = layer.axes.iter().flat_map(|axis| [axis.input_size, axis.kernel_size]).chain([layer.groups, channels]);
    let noise = sizes.fold(Noise::new(0), |noise, size| Noise::new(noise.at(size as u64).to_bits()));
    ((noise.at(0) * job.machine.tiles as f64) as usize & !1, noise.at(1) < 0.5)
}

impl<'a> Tiling<'a> {
    /// `first_tile` matters where layers run side by side; a layer alone may be dithered.
    pub fn new(job: &Job, plan: &'a PassPlan, first_tile: Option<usize>) -> Self {
        let (partition, whole) = (&plan.partition, plan.transformed_layer());
        let padded = [Split::Groups, Split::In, Split::Out].map(|split| {
            let iterations = split.serial().map_or(1, |serial| partition[serial]);
            ((split.size_in(whole) as u64).div_ceil(plan.grains[split] * iterations) * plan.grains[split]) as usize
        });

        // Tiles that need the same input are neighbours, to pool their buses; a joint plan's gradients keep the
        // forward pass's order, so that each weight stays on its tile.
        let others = Split::parallel(partition.rank()).filter(|split| ![Split::Out, Split::In].contains(split));
        let order = [Split::Out, Split::In].into_iter().chain(others);
        let order =
            order.map(|split| if plan.origin == Origin::JointGradient { renamed(plan.pass, split) } else { split });
        let dithered = || if job.options.enable_conv_dithering { dither(job) } else { (0, false) };
        let ((first, downwards), count) =
            (first_tile.map_or_else(dithered, |first| (first, false)), job.machine.tiles as usize);
        let tile = |index: u64| {
            let (mut parts, mut rest) = (Partition::whole(partition.rank()), index);
            order.clone().for_each(|split| (parts[split], rest) = (rest % partition[split], rest / partition[split]));
            (if downwards { first + count + 1 - index as usize } else { first + index as usize } % count, parts)
        };
        Self { plan, layer: Rewrite::Pad(padded).apply(whole), tiles: (0..partition.tiles()).map(tile).collect() }
    }

    /// The iterations that each have a slice of their own of a tensor.
    pub fn slices(&self, role: Role) -> usize {
        let (inputs, outputs) = (self.plan.partition[Split::InSerial], self.plan.partition[Split::OutSerial]);
        [inputs, inputs * outputs, outputs][role as usize] as usize
    }

    /// Continues a chain that ends in the transformed layer, to the channels of all the iterations.
    pub fn pad(&self, chain: &mut Rewritten) {
        let layer = &self.layer;
        let (inputs, outputs) = (self.slices(Role::Input), self.slices(Role::Output));
        chain.push(Rewrite::Pad([
            layer.groups,
            inputs * layer.in_channels_per_group,
            outputs * layer.out_channels_per_group,
        ]));
    }

    /// The move from a padded group-major tensor to one row for each slice.
    pub fn slicing(&self, role: Role) -> Move {
        let ([groups, leading, field, channels], columns) = (self.layer.group_major(role), self.slices(role));
        match role == Role::Weights && self.slices(Role::Output) > 1 {
            true => Move::Transpose { rows: groups, columns, inner: leading * field * channels },
            false => Move::Transpose { rows: groups * leading * field, columns, inner: channels },
        }
    }

    /// The group-major shape of one slice.
    pub fn shape(&self, role: Role) -> Dims<usize> {
        let [groups, leading, _, channels] = self.layer.group_major(role);
        [groups, leading]
            .into_iter()
            .chain(self.layer.axes.iter().map(|axis| axis.size(role)))
            .chain([channels])
            .collect()
    }

    fn range(&self, parts: &Partition, split: Split) -> Range<usize> {
        let (size, grain) = (split.size_in(&self.layer), self.plan.grains[split] as usize);
        let grains = share(size.div_ceil(grain), self.plan.partition[split] as usize, parts[split] as usize);
        grains.start * grain..size.min(grains.end * grain)
    }

    fn region(&self, parts: &Partition, role: Role, along: impl Fn(usize) -> Range<usize>) -> Region {
        let [leading, channels] =
            [[Split::Batch, Split::In], [Split::Out, Split::In], [Split::Batch, Split::Out]][role as usize];
        let outer = [Split::Groups, leading].map(|split| self.range(parts, split));
        outer.into_iter().chain((0..self.layer.axes.len()).map(along)).chain([self.range(parts, channels)]).collect()
    }

    /// A tile's place among those that differ from it only in these splits, and their number.
    fn among(&self, parts: &Partition, first: Split, spatial: fn(usize) -> Split) -> (usize, usize) {
        let splits = [first].into_iter().chain((0..self.layer.axes.len()).map(spatial));
        let partition = &self.plan.partition;
        splits.fold((0, 1), |(place, count), split| {
            (place + count * parts[split] as usize, count * partition[split] as usize)
        })
    }

    /// What each tile's vertex reads of an operand or, with a row for each tile that adds to it, writes of the output.
    pub fn needed(&self, role: Role) -> Vec<Shard> {
        let relations: Vec<_> = self.layer.axes.iter().map(|axis| axis.relation()).collect();
        let shard = |(tile, parts): &(usize, Partition)| {
            let region = self.region(parts, role, |axis| {
                let [outputs, taps] = [Split::Field(axis), Split::Kernel(axis)].map(|split| self.range(parts, split));
                match role {
                    Role::Input => {
                        restricted(&relations[axis], &outputs, &taps).for_pass(Gradient::InputGrad).active_outputs()
                    }
                    Role::Weights => taps,
                    Role::Output => outputs,
                }
            });
            let row = if role == Role::Output { self.among(parts, Split::In, Split::Kernel).0 } else { 0 };
            Shard { rows: row..row + 1, ..Shard::new(*tile, region) }
        };
        self.tiles.iter().map(shard).collect()
    }

    /// Where an operand lives: each element once, on one of the tiles that need it.
    pub fn homes(&self, role: Role) -> Vec<Shard> {
        let shard = |(tile, parts): &(usize, Partition)| {
            let region = self.region(parts, role, |axis| {
                let (outputs, sizes) = (self.range(parts, Split::Field(axis)), &self.layer.axes[axis]);
                let input_under =
                    |output: usize| (output as u128 * sizes.input_size as u128 / sizes.output_size() as u128) as usize;
                if role == Role::Input {
                    input_under(outputs.start)..input_under(outputs.end)
                } else {
                    self.range(parts, Split::Kernel(axis))
                }
            });
            let (place, sharers) = match role {
                Role::Input => self.among(parts, Split::Out, Split::Kernel),
                _ => self.among(parts, Split::Batch, Split::Field),
            };
            let grain = (self.plan.grains[Split::Groups] * self.plan.grains[Split::In]) as usize;
            Shard { rows: 0..self.slices(role), ..Shard::new(*tile, region).dealt(sharers, place, grain) }
        };
        self.tiles.iter().map(shard).collect()
    }
}
