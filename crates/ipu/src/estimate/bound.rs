//! A floor on the estimate over a whole range of partitions.
//!
//! Each split's share is at least what the range's largest split gives. That alone is weak, as the splits cannot all be
//! large at once: so each product of shares is also at least its whole divided by the tiles that are left for it.

use smallvec::SmallVec;

use super::{Estimate, Model};
use crate::method::Work;
use crate::{Partition, Split};

/// Every partition between two, split by split, that fits on some number of tiles.
#[derive(Clone, Debug)]
pub(crate) struct Ranges {
    pub least: Partition,
    pub most: Partition,
    pub tiles: u64,
}

impl Ranges {
    /// The most tiles that any of the partitions uses. The least must fit.
    pub fn most_tiles(&self) -> u64 {
        let (mut fixed, mut open) = (1, SmallVec::<[[u64; 2]; 10]>::new());
        for split in Split::parallel(self.least.rank()) {
            match [self.least[split], self.most[split]] {
                [least, most] if least == most => fixed *= least,
                range => open.push(range),
            }
        }
        open.sort_unstable_by_key(|[least, most]| most - least);
        fixed * largest_product(&open, self.tiles / fixed, &mut PRODUCT_TRIES.clone())
    }
}

/// Past this many tries, a product is taken to reach its limit; wide ranges nearly always do.
const PRODUCT_TRIES: u32 = 64;

/// What no product of one number from each range exceeds, among those within a limit; 0 if there are none.
fn largest_product(ranges: &[[u64; 2]], limit: u64, tries: &mut u32) -> u64 {
    let Some((&[least, most], rest)) = ranges.split_first() else { return limit.min(1) };
    if rest.is_empty() {
        return if least <= limit { most.min(limit) } else { 0 };
    }
    let mut largest = 0;
    for factor in (least..=most.min(limit)).rev() {
        *tries = tries.saturating_sub(1);
        if *tries == 0 || largest == limit {
            return limit;
        }
        if limit / factor * factor > largest {
            largest = largest.max(factor * largest_product(rest, limit / factor, tries));
        }
    }
    largest
}

/// The least that three numbers with this product add up to, if one of them is at least `largest`.
fn least_sum(product: f64, largest: f64) -> u64 {
    let largest = if largest.powi(3) >= product { largest.max(1.0) } else { product.cbrt() };
    ((largest + 2.0 * (product / largest).sqrt()) * (1.0 - 1e-12)) as u64
}

/// What no partition in a range goes below.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bound {
    /// By [phase](super::Phases).
    pub phases: [f64; 5],
    /// In all, which can be more than the phases add up to, as they cannot all be least at once.
    pub cycles: f64,
    pub bytes: u64,
}

/// The product of some shares, over all iterations.
#[derive(Clone, Copy)]
struct Factor {
    /// With each split at its largest.
    least: f64,
    /// How many times larger it is if the splits get no tiles beyond their least.
    growth: f64,
}

impl std::ops::Mul for Factor {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self { least: self.least * other.least, growth: self.growth * other.growth }
    }
}

impl Factor {
    const ONE: Self = Self::fixed(1.0);

    const fn fixed(value: f64) -> Self {
        Self { least: value, growth: 1.0 }
    }

    /// `count` dealt out in at least `parts` parts, of at least `share` each.
    fn dealt(count: u64, parts: u64, share: u64) -> Self {
        let at_least = parts * share;
        Self { least: share as f64, growth: if count > at_least { count as f64 / at_least as f64 } else { 1.0 } }
    }

    /// The floor when the splits can grow by a factor of `1 / scarcity` between them.
    fn floor(self, scarcity: f64) -> f64 {
        self.least * (self.growth * scarcity).max(1.0)
    }
}

/// The shares of one range, by kind.
struct Volumes {
    groups: Factor,
    inputs: Factor,
    outputs: Factor,
    taps: Factor,
    sweeps: Factor,
    positions: Factor,
    /// The least iterations over input channels and over output channels.
    iterations: [Factor; 2],
    scarcity: f64,
}

impl Volumes {
    fn new(model: &Model, ranges: &Ranges, work: &Work) -> Self {
        let (least, counts) = (&ranges.least, &model.counts);
        let dealt = |split, share| Factor::dealt(counts[split], least[split], share);
        let over_time = |split, serial, share: u64| match ranges.most[serial] {
            1 => dealt(split, share),
            _ => dealt(split, (least[serial] * share).max(counts[split].div_ceil(ranges.most[split]))),
        };
        let (folded_axis, fold) = model.engine.fold(work.axes.len());
        let (mut taps, mut sweeps, mut positions) = (Factor::ONE, Factor::ONE, dealt(Split::Batch, work.batch));
        for (index, axis) in work.axes.iter().enumerate() {
            let (field, kernel) = (Split::Field(index), Split::Kernel(index));
            let own_taps = dealt(kernel, axis.taps);
            taps = taps * own_taps;
            sweeps = sweeps
                * match index == folded_axis && fold > 1 {
                    true => Factor::dealt(counts[kernel].div_ceil(fold), least[kernel], axis.taps.div_ceil(fold)),
                    false => own_taps,
                };
            positions = positions * Factor::dealt(model.padded(field), least[field], axis.outputs);
        }
        // Positions can have only a whole number of the tiles that the other splits leave.
        let (used, sharers) = (least.tiles(), least.weight_sharers());
        let most_sharers = ranges.tiles / (used / sharers);
        let fewest = (positions.floor(sharers as f64 / most_sharers as f64) * (1.0 - 1e-12)).ceil();
        let positions = Factor { least: fewest, growth: (positions.growth * positions.least / fewest).max(1.0) };
        Self {
            groups: dealt(Split::Groups, work.groups),
            inputs: over_time(Split::In, Split::InSerial, work.inputs),
            outputs: over_time(Split::Out, Split::OutSerial, work.outputs),
            taps,
            sweeps,
            positions,
            iterations: [Split::InSerial, Split::OutSerial].map(|serial| Factor::fixed(least[serial] as f64)),
            scarcity: used as f64 / ranges.tiles as f64,
        }
    }
}

impl Model<'_> {
    /// The floor over a range. `settled` says that all its partitions give a tile the same work.
    pub fn bound(&self, ranges: &Ranges, broadcast: bool, settled: bool) -> Bound {
        let (Ranges { least, most, .. }, size) = (ranges, self.job.input_type.size());
        let mut work = self.work(most);
        let volumes = Volumes::new(self, ranges, &work);
        let Volumes { groups, inputs, outputs, taps, positions, iterations: [in_serial, out_serial], scarcity, .. } =
            volumes;
        let iterations = least.iterations() as f64;
        let [group_grain, in_grain, out_grain] =
            [Split::Groups, Split::In, Split::Out].map(|split| self.grains[split] as f64);

        // Elements over all iterations, and then in one.
        let density = self.inputs_per_position(least, &work);
        let each = self.elements(&work).map(|elements| elements as f64);
        let all = [
            (groups * inputs * positions * out_serial).floor(scarcity) * group_grain * in_grain * density,
            (groups * inputs * outputs * taps).floor(scarcity) * group_grain * in_grain * out_grain,
            (groups * outputs * positions * in_serial).floor(scarcity) * group_grain * out_grain,
        ];
        let [input, weights, sums] = [0, 1, 2].map(|tensor| all[tensor].max(each[tensor] * iterations));
        let per_iteration = 1.0 / most.iterations() as f64;
        let each = [0, 1, 2].map(|tensor| each[tensor].max(all[tensor] * per_iteration * (1.0 - 1e-12)) as u64);
        let partials = self.partials(each[2]);

        let mut fixed = Estimate { iterations: least.iterations(), ..Estimate::default() };
        fixed.bytes.conv =
            self.vertex_bytes(each[0] + each[1], partials, self.counts[Split::Groups].div_ceil(least[Split::Groups]));
        // The three tensors are faces of one box of work, so they cannot all be small.
        let volume = (groups * inputs * outputs * positions).floor(scarcity)
            * per_iteration
            * group_grain
            * in_grain
            * out_grain;
        let partial_size = self.candidate().partial_type.size();
        let per_output = partial_size as f64 * (self.candidate().partial_chans_per_group as f64 / out_grain).min(1.0);
        let product =
            (volume * size as f64).powi(2) * (work.groups * work.taps()) as f64 * group_grain * density * per_output;
        let largest = (each[0].max(each[1]) * size).max(partials * partial_size);
        fixed.bytes.conv = fixed.bytes.conv.max(least_sum(product, largest as f64));
        let tiles = most.tiles().min(ranges.tiles);
        let serial = self.serial_splits(most);
        let is_one_loop = least.iterations() == most.iterations();
        self.add_rearrangement(&mut fixed, tiles, is_one_loop.then_some(serial), broadcast.then_some(each[0] * size));
        let depths = [least.depth(), most.depth().min(ranges.tiles / (least.tiles() / least.depth()))];
        if least.iterations() > 1 {
            // However the sums are split, the finished outputs are shared among the tiles.
            let kept = Split::parallel(least.rank()).filter(|split| !matches!(split, Split::In | Split::Kernel(_)));
            let finished =
                self.partials(kept.map(|split| self.padded(split)).product()).div_ceil(tiles * most[Split::OutSerial]);
            self.add_slicing(&mut fixed, partials.div_ceil(depths[1]).max(finished), tiles, serial);
        }

        let input_rate = self.input_rate(least[Split::Out], most[Split::Out]);
        let per_byte = 1.0 / self.job.machine.exchange_bytes_per_cycle as f64;
        let weights = weights * size as f64 * per_byte;
        let mut weights_together = 0.0;
        self.expand_on_tile(&mut work);
        let products = if settled {
            if least[Split::Kernel(0)] == most[Split::Kernel(0)] {
                self.add_tile_preparation(&mut fixed, &work, least, input_rate);
            }
            iterations * self.engine.cycles(&work) as f64
        } else {
            let (products, kept_weights) = self.products_floor(&volumes, &work, least);
            weights_together = weights - kept_weights * size as f64 * per_byte;
            products
        };
        let weights_alone = weights * (1.0 - 1.0 / least.weight_sharers() as f64);
        let input = if broadcast { each[0] as f64 } else { input };
        let input = input * size as f64 * (1.0 - 1.0 / least[Split::Out] as f64) / input_rate as f64;
        let (reduce, later_sums) = self.reduction_floor([each[2], partials], depths, serial[0] == 1);
        let sums = (sums + iterations * later_sums) * self.result_type.size() as f64 * per_byte;

        let mut phases = fixed.phases().map(|cycles| cycles as f64);
        phases[1] += input + weights_alone + sums;
        phases[2] += products;
        phases[3] += iterations * reduce;
        let cycles = phases.iter().sum::<f64>() + (weights_together - weights_alone).max(0.0);
        Bound { phases, cycles, bytes: fixed.temp_bytes() }
    }

    /// The fewest input positions that a tile reads for each of its output positions.
    fn inputs_per_position(&self, least: &Partition, work: &Work) -> f64 {
        let mut density = 1.0;
        for (index, (axis, share)) in
            self.axes().iter().zip(&work.axes).enumerate().filter(|&(index, _)| !self.is_merged(index))
        {
            let field = Split::Field(index);
            let widest = (self.counts[field].div_ceil(least[field]) * self.grains[field]) as f64;
            let window = ((share.taps - 1) * axis.kernel.dilation as u64 + 1) as f64;
            // The ratio moves one way only as the outputs grow, so it is least at one end of their range.
            let overlap = window - share.stride as f64;
            let ratio = share.stride as f64 + overlap / if overlap < 0.0 { share.outputs as f64 } else { widest };
            density *= (ratio / share.input_dilation as f64).min(axis.input.kept(axis.input_size) as f64 / widest);
        }
        density
    }

    /// A floor on the products' cycles, and the most weights that a tile need not receive at that floor.
    ///
    /// A tile keeps more of its weights only by sharing them with fewer tiles, which leaves it more positions. Where
    /// those cost more than the weights would, the two floors hold together.
    fn products_floor(&self, volumes: &Volumes, work: &Work, least: &Partition) -> (f64, f64) {
        let Volumes { groups, inputs, outputs, sweeps, positions, iterations: [in_serial, _], scarcity, .. } = *volumes;
        let (floor, workers) = (self.engine.floor(work), self.job.machine.workers_per_tile as f64);
        let (mut thinning, mut fewest, mut everywhere, mut widest) = (1, work.batch, self.padded(Split::Batch), 1);
        for (index, axis) in work.axes.iter().enumerate() {
            let (field, step) = (Split::Field(index), self.engine.thinning(axis));
            (thinning, fewest) = (thinning * step, fewest * axis.outputs.div_ceil(step));
            everywhere *= self.padded(field);
            if index + 1 == work.axes.len() {
                widest = (self.counts[field].div_ceil(least[field]) * self.grains[field]).div_ceil(step);
            }
        }
        let visited = 1.0 / thinning as f64;
        let blocks = groups * inputs * outputs;
        let all_sweeps = (blocks * sweeps).floor(scarcity);
        let visits = (blocks * sweeps * positions).floor(scarcity) * visited;
        let turns = match floor.splits_positions {
            true => 0.0,
            false => ((fewest as f64).max(positions.least * visited) / workers * (1.0 - 1e-12)).ceil(),
        };
        let one_run_each =
            all_sweeps * workers * floor.per_run + floor.per_position * visits.max(all_sweeps * workers * turns);
        let streaming = one_run_each.max(visits * (floor.per_position + floor.per_run / widest as f64));
        let cycles = (least.iterations() * floor.fixed) as f64
            + floor.per_output_block as f64 * (groups * outputs * in_serial).floor(scarcity)
            + floor.clearing * (groups * outputs * positions * in_serial).floor(scarcity)
            + floor.per_block as f64 * blocks.floor(scarcity)
            + floor.per_sweep as f64 * all_sweeps
            + streaming;

        let (folded_axis, fold) = self.engine.fold(work.axes.len());
        let per_sweep = fold.min(self.counts[Split::Kernel(folded_axis)])
            * self.grains[Split::Groups]
            * self.grains[Split::In]
            * self.grains[Split::Out];
        let kept_per_cycle = per_sweep as f64 / (floor.per_position * visited * everywhere as f64);
        let pays =
            kept_per_cycle * self.job.input_type.size() as f64 <= self.job.machine.exchange_bytes_per_cycle as f64;
        (cycles, if pays { kept_per_cycle * streaming } else { f64::INFINITY })
    }

    /// A floor on one iteration's reduction, and on the sums that its later stages receive.
    fn reduction_floor(&self, [sums, partials]: [u64; 2], [least, most]: [u64; 2], is_final: bool) -> (f64, f64) {
        let (from, to) = (self.result_type, self.job.output_type);
        let cast = || if from != to && is_final { self.support.cast(partials, from, to) as f64 } else { 0.0 };
        if most == 1 {
            return (cast(), 0.0);
        }
        let (cycles, received) = self.support.reduction_floor(partials as f64, [least.max(2), most], from);
        if least == 1 { (cycles.min(cast()), 0.0) } else { (cycles, received * sums as f64 / partials.max(1) as f64) }
    }
}
