//! Bisecting the ranges of a family's splits until each is ruled out or holds one partition.

use tilewright_planner::Cost;

use super::{Choice, Family, Rules, Sink};
use crate::constraints::{Count, pinned};
use crate::estimate::{Ranges, quirks};
use crate::{Partition, Split};
use tilewright_core::conv::Rewrite;

/// What to do with a range.
#[derive(Clone, Copy)]
enum Next {
    /// Cut a split's range after this value.
    Cut(Split, u64),
    /// It holds one partition, and the cost is that partition's.
    Offer,
}

struct Node {
    ranges: Ranges,
    cost: Cost,
    next: Next,
}

impl Family<'_> {
    /// A cost that no plan of the family goes below; `None` if it has no plans.
    pub(super) fn floor(&self) -> Option<Cost> {
        // A loop only adds to each term's floor, though it can meet a method's rules where tiles alone cannot.
        let mut ranges = self.pinned_ranges()?;
        (ranges.least[Split::InSerial], ranges.least[Split::OutSerial]) = (1, 1);
        (ranges.most[Split::InSerial], ranges.most[Split::OutSerial]) = (1, 1);
        self.share_tiles(&mut ranges)?;
        Some(Cost { bytes: self.model.bytes_floor(), ..self.bound(&ranges, false, false) })
    }

    pub(super) fn explore(&self, sink: &mut impl Sink) {
        let Some(ranges) = self.pinned_ranges() else { return };
        let pinned_broadcast =
            self.model.job.options.plan_constraints.extension().and_then(|own| own.broadcast_input_before_loop);
        for (looped, broadcast) in [
            (None, false),
            (Some(Split::OutSerial), true),
            (Some(Split::InSerial), false),
            (Some(Split::OutSerial), false),
        ] {
            let mut ranges = ranges.clone();
            for serial in [Split::InSerial, Split::OutSerial] {
                match looped == Some(serial) {
                    true => ranges.least[serial] = ranges.least[serial].max(2),
                    false => ranges.most[serial] = 1,
                }
            }
            let is_allowed = pinned_broadcast.is_none_or(|wanted| wanted == broadcast);
            if let Some(node) = is_allowed.then(|| self.node(ranges, broadcast)).flatten() {
                self.descend(node, broadcast, sink);
            }
        }
    }

    fn descend(&self, node: Node, broadcast: bool, sink: &mut impl Sink) {
        if !sink.admits(node.cost) {
            return;
        }
        let Next::Cut(split, last) = node.next else {
            return sink.take(node.cost, Choice { variant: self.variant, partition: node.ranges.least, broadcast });
        };
        let (mut lower, mut upper) = (node.ranges.clone(), node.ranges);
        (lower.most[split], upper.least[split]) = (last, last + 1);
        let mut halves = [self.node(lower, broadcast), self.node(upper, broadcast)];
        if matches!(&halves, [Some(lower), Some(upper)] if sink.prefers(upper.cost, lower.cost)) {
            halves.swap(0, 1);
        }
        halves.into_iter().flatten().for_each(|half| self.descend(half, broadcast, sink));
    }

    fn node(&self, mut ranges: Ranges, broadcast: bool) -> Option<Node> {
        self.keep_to_counts(&mut ranges)?;
        self.share_tiles(&mut ranges)?;
        if self.model.rearranges() {
            // Rearrangement is spread over the tiles in use, so the last few of them can decide a search.
            ranges.tiles = ranges.most_tiles();
        }
        if let Some(next) = self.cut_between_shares(&ranges) {
            return Some(Node { cost: self.bound(&ranges, broadcast, false), ranges, next });
        }
        // Every partition left gives a tile the same work. Larger splits can still win: they spread rearrangement and
        // reduction over more tiles, and an even split of the output channels pools the buses.
        let Ranges { least, most, .. } = &ranges;
        match Split::parallel(least.rank()).max_by_key(|&split| (most[split] - least[split]) * 1024 / least[split]) {
            Some(split) if least[split] < most[split] && self.brief.rules == Rules::Ours => {
                let next = Next::Cut(split, least[split].midpoint(most[split]));
                Some(Node { cost: self.bound(&ranges, broadcast, true), ranges, next })
            }
            _ if self.brief.rules == Rules::PopLibs && !self.poplibs_considers(least) => None,
            _ => Some(Node { cost: self.cost(least, broadcast), ranges, next: Next::Offer }),
        }
    }

    /// The ranges that the counts and the constraints allow.
    fn pinned_ranges(&self) -> Option<Ranges> {
        let (model, rank) = (&self.model, self.model.counts.rank());
        let (mut least, mut most) = (Partition::whole(rank), model.counts.clone());
        most[Split::Kernel(rank - 1)] = 1;
        most[Split::InSerial] = model.most_iterations(Split::In);
        most[Split::OutSerial] = model.most_iterations(Split::Out);
        if self.brief.joint {
            // Each weight lives on one tile.
            (most[Split::Out], most[Split::InSerial]) = (1, 1);
        }
        let pins = &model.job.options.plan_constraints.chip.partition;
        let pin = |split| -> Count {
            match split {
                Split::InSerial => pins.in_chan_split.serial,
                Split::OutSerial => pins.out_chan_split.serial,
                Split::Groups => pins.conv_group_split,
                Split::In => pins.in_chan_split.parallel,
                Split::Out => pins.out_chan_split.parallel,
                Split::Batch => pins.batch_split,
                Split::Field(axis) => pins.field_split.get(&axis).copied(),
                Split::Kernel(axis) => pins.kernel_split.get(&axis).copied(),
            }
        };
        for split in Split::parallel(rank).chain([Split::InSerial, Split::OutSerial]) {
            if let Some(parts) = pinned(pin(split)) {
                (least[split], most[split]) = ((parts <= most[split]).then_some(parts)?, parts);
            }
            if split.serial().is_none() && self.takes_one_grain(split) {
                least[split] = least[split].max(model.counts[split]);
            }
        }
        Some(Ranges { least, most, tiles: model.job.machine.tiles })
    }

    /// Keeps each product of a parallel and a serial split within its count, or at it if the method needs that.
    fn keep_to_counts(&self, Ranges { least, most, .. }: &mut Ranges) -> Option<()> {
        for (parallel, serial) in [(Split::In, Split::InSerial), (Split::Out, Split::OutSerial)] {
            let count = self.model.counts[parallel];
            if self.takes_one_grain(parallel) {
                least[parallel] = least[parallel].max(count.div_ceil(most[serial]));
                least[serial] = least[serial].max(count.div_ceil(most[parallel]));
            }
            if most[serial] > 1 {
                most[parallel] = most[parallel].min(count / least[serial]);
                most[serial] = most[serial].min(count / least[parallel]);
            }
            (least[serial] <= most[serial]).then_some(())?;
        }
        Some(())
    }

    /// Keeps each split within the tiles that the least of the others leave.
    fn share_tiles(&self, Ranges { least, most, tiles }: &mut Ranges) -> Option<()> {
        let used = Some(least.tiles()).filter(|used| used <= tiles)?;
        for split in Split::parallel(least.rank()) {
            if most[split] > least[split] && most[split].saturating_mul(used) > *tiles * least[split] {
                most[split] = *tiles * least[split] / used;
            }
            (least[split] <= most[split]).then_some(())?;
        }
        Some(())
    }

    /// A cut that separates partitions whose tiles get different work, if there are such.
    fn cut_between_shares(&self, Ranges { least, most, .. }: &Ranges) -> Option<Next> {
        let middle = |split| ((least[split] * most[split]) as f64).sqrt() as u64;
        if let Some(serial) =
            [Split::InSerial, Split::OutSerial].into_iter().find(|&serial| least[serial] < most[serial])
        {
            return Some(Next::Cut(serial, middle(serial)));
        }
        // The floor treats all the positions as one pool, so it loses least by leaving them for last.
        let mut widest = None;
        for split in Split::parallel(least.rank()).filter(|&split| least[split] < most[split]) {
            let count = split
                .serial()
                .map_or(self.model.counts[split], |serial| self.model.counts[split].div_ceil(least[serial]));
            let [larger, smaller] = [least, most].map(|end| count.div_ceil(end[split]));
            let is_position = matches!(split, Split::Batch | Split::Field(_));
            let width = (!is_position, larger as f32 / smaller as f32);
            if larger > smaller && widest.is_none_or(|(other, _, _)| width > other) {
                widest = Some((width, split, count));
            }
        }
        let (_, split, count) = widest?;
        let share = count.div_ceil(middle(split));
        let last_with_share = if share > 1 { (count - 1) / (share - 1) } else { u64::MAX };
        Some(Next::Cut(split, if last_with_share < most[split] { last_with_share } else { count.div_ceil(share) - 1 }))
    }

    /// PopLibs tries only the smallest split that gives each share, and prunes by a rate that SLIC can beat.
    pub(super) fn poplibs_considers(&self, partition: &Partition) -> bool {
        let model = &self.model;
        let is_smallest = |split| {
            let (count, parts) = (model.counts[split], partition.parts(split));
            count.div_ceil(parts) * (parts - 1) < count
        };
        Split::parallel(partition.rank()).all(is_smallest) && {
            let padded = [Split::Groups, Split::In, Split::Out]
                .map(|split| (model.counts[split] * model.grains[split]) as usize);
            let products = Rewrite::Pad(padded).apply(&model.transformed.layer).multiply_adds();
            let cycles = partition.tiles() as f64 * model.estimate(partition, false).phases()[2] as f64;
            (products / quirks::ranking_rate(model.candidate()) as f64).floor() <= cycles
        }
    }
}
