//! A choice worked out into tasks and buffers.

use smallvec::SmallVec;
use tilewright_core::Dims;
use tilewright_kernels::product::W;
use tilewright_planner::check;

use super::block::{Cut, MAX_FLOATS, Region, for_each_block};
use super::choice::{Choice, Order, WeightStaging};
use super::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, PerDim, Problem, is_summed, outputs_dim, taps_dim};
use super::scheme::{Buffers, Scheme};

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub problem: Problem,
    pub choice: Choice,
    pub scheme: Scheme,
    pub buffers: Buffers,
    /// The most terms to sum in a register.
    pub depth: usize,
    /// The size of a task in each dimension.
    task_sizes: PerDim<usize>,
    /// What a task's number counts through, fastest first, and how far.
    counters: SmallVec<[(Counter, usize); 8]>,
}

/// How a call's scratch is shared out, in floats.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scratch {
    /// For each worker.
    pub each: usize,
    pub workers: usize,
    /// For weights that are packed ahead.
    pub weights: usize,
    /// For a copy of the result, which each of the parts of a sum after the first has.
    pub partial: usize,
    pub parts: usize,
}

impl Scratch {
    pub fn floats(&self) -> usize {
        let (workers, partials) = (self.each.saturating_mul(self.workers), self.partial.saturating_mul(self.parts - 1));
        workers.saturating_add(partials).saturating_add(self.weights).min(MAX_FLOATS)
    }
}

#[derive(Clone, Copy, Debug)]
enum Counter {
    Dim(usize),
    Variant(usize),
}

/// One worker's job at a time.
#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    /// Each axis's variant.
    pub variants: Dims<usize>,
    pub region: Region,
    /// Which of the tasks that share these sums this is.
    pub part: usize,
}

/// The summed dimension that has the most blocks, and how many.
pub(super) fn longest_sum(problem: &Problem, blocks: &[usize]) -> (usize, usize) {
    let counts = (0..blocks.len())
        .rev()
        .filter(|&dim| is_summed(dim))
        .map(|dim| (dim, problem.sizes[dim].div_ceil(blocks[dim])));
    counts.max_by_key(|&(_, count)| count).unwrap_or((IN_CHANNELS, 1))
}

impl Schedule {
    pub fn new(problem: Problem, choice: Choice, scheme: Scheme, buffers: Buffers, depth: usize) -> Self {
        let rank = problem.axes.len();
        let size = |dim: usize| if is_summed(dim) { problem.sizes[dim].max(1) } else { choice.blocks[dim] };
        let mut task_sizes: PerDim<usize> = (0..choice.blocks.len()).map(size).collect();
        let (shared, count) = longest_sum(&problem, &choice.blocks);
        task_sizes[shared] = choice.blocks[shared] * count.div_ceil(choice.summed_parts).max(1);

        let field = (0..rank).rev().map(|axis| Counter::Dim(outputs_dim(axis))).chain([Counter::Dim(BATCH)]);
        let variants = (0..rank).rev().map(Counter::Variant);
        let filters = [Counter::Dim(OUT_CHANNELS)].into_iter().chain(variants).chain([Counter::Dim(GROUPS)]);
        let inner: SmallVec<[Counter; 12]> = match choice.order {
            Order::InputStays => filters.chain(field).collect(),
            Order::WeightsStay => field.chain(filters).collect(),
        };
        let count = |counter: Counter| match counter {
            Counter::Dim(dim) => problem.extent(dim).div_ceil(task_sizes[dim]).max(usize::from(is_summed(dim))),
            Counter::Variant(axis) => problem.axes[axis].variants.len(),
        };
        let all = inner.into_iter().chain([Counter::Dim(shared)]);
        let counters = all.map(|counter| (counter, count(counter))).filter(|&(_, count)| count != 1).collect();
        Self { problem, choice, scheme, buffers, depth, task_sizes, counters }
    }

    pub fn tasks(&self) -> usize {
        self.counters.iter().map(|&(_, count)| count).product()
    }

    /// A task by its number. Its region may be empty, where its variant is smaller than the largest.
    pub fn task(&self, mut number: usize) -> Task {
        let region = self.task_sizes.iter().map(|&len| Cut { start: 0, len }).collect();
        let mut task = Task { variants: Dims::from_elem(0, self.problem.axes.len()), region, part: 0 };
        for &(counter, count) in &self.counters {
            let index = number % count;
            number /= count;
            match counter {
                Counter::Variant(axis) => task.variants[axis] = index,
                Counter::Dim(dim) => {
                    task.region[dim].start = index * self.task_sizes[dim];
                    task.part = if is_summed(dim) { index } else { 0 };
                }
            }
        }
        self.clip(&task.variants, &mut task.region);
        task
    }

    /// Cuts a region down to what these variants have.
    pub fn clip(&self, variants: &[usize], region: &mut [Cut]) {
        let mut folds = 1;
        for (axis, &variant) in variants.iter().enumerate() {
            let variant = &self.problem.axes[axis].variants[variant];
            region[outputs_dim(axis)] = region[outputs_dim(axis)].within(0, variant.window.outputs);
            region[taps_dim(axis)] = region[taps_dim(axis)].within(0, variant.window.taps);
            folds *= variant.folds.len();
        }
        for dim in [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS] {
            region[dim] = region[dim].within(0, self.problem.sizes[dim] * if dim == OUT_CHANNELS { folds } else { 1 });
        }
    }

    /// Where the panel that starts this region lies among weights that are packed ahead, in panels.
    pub fn packed_index(&self, variants: &[usize], region: &[Cut]) -> usize {
        let variants = variants.iter().zip(&self.problem.axes);
        let first = variants.fold(0, |index, (variant, axis)| index * axis.with_taps().len() + variant);
        packed_dims(&self.problem, &self.choice, &self.scheme).fold(first, |index, (dim, size, count)| {
            if count == 1 { index } else { index * count + region[dim].start / size }
        })
    }

    /// The floats that weights take when packed ahead.
    pub fn packed_floats(&self) -> usize {
        packed_floats(&self.problem, &self.choice, &self.scheme, &self.buffers)
    }

    /// The tasks that pack weights ahead: a panel each, with all its summed blocks.
    pub fn packing_tasks(&self) -> usize {
        let panels = packed_dims(&self.problem, &self.choice, &self.scheme).take(2).map(|(_, _, count)| count);
        self.problem.axes.iter().map(|axis| axis.with_taps().len()).chain(panels).product()
    }

    pub fn packing_task(&self, mut number: usize) -> Task {
        let mut next = |count: usize| {
            let index = number % count;
            number /= count;
            index
        };
        let mut region: Region =
            (0..self.choice.blocks.len()).map(|dim| Cut { start: 0, len: self.problem.extent(dim) }).collect();
        let mut panels: Dims<_> = packed_dims(&self.problem, &self.choice, &self.scheme).take(2).collect();
        panels.reverse();
        for (dim, len, count) in panels {
            region[dim] = Cut { start: next(count) * len, len };
        }
        let variants: Dims<usize> = self.problem.axes.iter().map(|axis| next(axis.with_taps().len())).collect();
        self.clip(&variants, &mut region);
        Task { variants, region, part: 0 }
    }

    /// Every block of every task, for the independent checker. An axis's outputs are numbered variant by variant, and
    /// its taps run on past a variant's last, so that the whole is a box.
    pub fn describe(&self, bytes: u64) -> check::Schedule {
        let dims = 0..self.choice.blocks.len();
        let (kept, summed): (Vec<usize>, Vec<usize>) = dims.partition(|&dim| !is_summed(dim));
        let axes = &self.problem.axes;
        let before =
            |axis: usize, variant: usize| axes[axis].variants[..variant].iter().map(|each| each.window.outputs).sum();
        let mut sizes: Vec<usize> = (0..self.choice.blocks.len()).map(|dim| self.problem.extent(dim)).collect();
        (0..axes.len()).for_each(|axis| sizes[outputs_dim(axis)] = before(axis, axes[axis].variants.len()));
        let pick = |dims: &[usize]| dims.iter().map(|&dim| sizes[dim]).collect();
        let mut described = check::Schedule { kept: pick(&kept), summed: pick(&summed), bytes, ..Default::default() };
        for task in (0..self.tasks()).map(|number| self.task(number)) {
            let ranges = |block: &Region, dims: &[usize]| {
                let mut ranges: Vec<_> = block.iter().map(|cut| cut.start..cut.end()).collect();
                let mut folds = 1;
                for (axis, &variant) in task.variants.iter().enumerate() {
                    let (first, variant): (usize, _) = (before(axis, variant), &axes[axis].variants[variant]);
                    let (outputs, taps) = (block[outputs_dim(axis)], block[taps_dim(axis)]);
                    ranges[outputs_dim(axis)] = first + outputs.start..first + outputs.end();
                    if taps.end() == variant.window.taps && (taps.len > 0 || taps.start == 0) {
                        ranges[taps_dim(axis)].end = usize::MAX;
                    }
                    folds *= variant.folds.len();
                }
                if block[OUT_CHANNELS].len > 0 && block[OUT_CHANNELS].end() == folds * self.problem.sizes[OUT_CHANNELS]
                {
                    ranges[OUT_CHANNELS].end = usize::MAX;
                }
                dims.iter().map(|&dim| ranges[dim].clone()).collect::<Vec<_>>()
            };
            if task.part == 0 {
                described.writes.push(ranges(&task.region, &kept));
            }
            let all = [&kept[..], &summed].concat();
            for_each_block(&task.region, &self.choice.blocks, is_summed, |block| {
                described.sums.push(ranges(block, &all))
            });
        }
        described
    }
}

/// The dimensions that packed weights are cut along, outermost first, each with the size and number of its blocks.
fn packed_dims<'a>(
    problem: &'a Problem,
    choice: &'a Choice,
    scheme: &Scheme,
) -> impl Iterator<Item = (usize, usize, usize)> + 'a {
    let panel = scheme.panel(choice);
    [GROUPS, OUT_CHANNELS].into_iter().chain((0..choice.blocks.len()).filter(|&dim| is_summed(dim))).map(move |dim| {
        let size = if dim == OUT_CHANNELS { panel } else { choice.blocks[dim] };
        (dim, size, super::tiles::ceil_div(problem.extent(dim), size))
    })
}

/// The floats that weights take when packed ahead; 0 if they are not.
pub(super) fn packed_floats(problem: &Problem, choice: &Choice, scheme: &Scheme, buffers: &Buffers) -> usize {
    if choice.weights != WeightStaging::Ahead {
        return 0;
    }
    let counts = problem
        .axes
        .iter()
        .map(|axis| axis.with_taps().len())
        .chain(packed_dims(problem, choice, scheme).map(|dim| dim.2));
    counts.fold(buffers.product[W], |floats, count| floats.saturating_mul(count).min(MAX_FLOATS))
}
