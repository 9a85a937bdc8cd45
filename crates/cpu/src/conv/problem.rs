//! The canonical form that every pass takes on the CPU:
//! `y[g, n, co, o] = Σ x[g, n, ci, o * stride + k * dilation + offset] * w[g, co, ci, k]`.
//!
//! Truncation and flips have become strides, and input dilation has become phases.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use tilewright_core::conv::{Phase, Progression, Relation, Role, steps_within};
use tilewright_core::{DType, Dims, Pass};
use tilewright_kernels::product::{Terms, W, Window, X, Y};

use super::ConvJob;
use super::job::Steps;

/// One value for each dimension of the work: the four below, then each axis's outputs and taps.
pub(super) type PerDim<T> = SmallVec<[T; 12]>;

pub(super) const GROUPS: usize = 0;
pub(super) const BATCH: usize = 1;
pub(super) const OUT_CHANNELS: usize = 2;
pub(super) const IN_CHANNELS: usize = 3;

pub(super) const fn outputs_dim(axis: usize) -> usize {
    4 + 2 * axis
}

pub(super) const fn taps_dim(axis: usize) -> usize {
    5 + 2 * axis
}

pub(super) const fn is_summed(dim: usize) -> bool {
    dim >= IN_CHANNELS && dim % 2 == 1
}

/// The three dimensions that each operand has ahead of its spatial axes.
pub(super) const LEADING: [[usize; 3]; 3] =
    [[GROUPS, BATCH, IN_CHANNELS], [GROUPS, OUT_CHANNELS, IN_CHANNELS], [GROUPS, BATCH, OUT_CHANNELS]];

/// The optional rewrites of a pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rewrite {
    /// The operands change places, and so do the batch and the output channels.
    pub swap: bool,
    /// Phases become output channels, so that they share one pass over the input.
    pub fold: bool,
    /// Two neighbouring input channels of a 16-bit format become one element, which kernels read where it lies.
    pub pair: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub rewrite: Rewrite,
    /// Whether the second operand is a gradient, so that long sums run over the batch and the field.
    pub correlates: bool,
    /// The size of each dimension: the largest over the variants, and before folding.
    pub sizes: PerDim<usize>,
    /// Each operand's steps along the first four dimensions.
    pub steps: [[isize; 3]; 4],
    pub terms: Terms,
    /// Each operand's format; `f32` for the bits of a pair.
    pub dtypes: [DType; 3],
    pub axes: Vec<Axis>,
    /// The combinations of variants that have products, gathered by shape.
    pub classes: Vec<Class>,
}

#[derive(Clone, Debug)]
pub(super) struct Class {
    /// How many combinations have this shape.
    pub count: f64,
    /// The largest of their windows on each axis.
    pub windows: Dims<Window>,
}

impl Class {
    pub fn taps(&self) -> f64 {
        self.windows.iter().map(|window| window.taps as f64).product()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Axis {
    /// Each operand's step between stored neighbours.
    pub steps: [isize; 3],
    /// The layer's axis that this is; the innermost, if several were flattened into it.
    pub source: usize,
    /// Convolutions that share the axis's outputs out among them; those without taps come last.
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
pub(super) struct Variant {
    /// With no taps, the outputs are zero.
    pub window: Window,
    pub inputs: Progression,
    /// The phases that this computes side by side.
    pub folds: SmallVec<[Fold; 1]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fold {
    pub taps: Progression,
    pub outputs: Progression,
    /// Where the first tap and output lie in the variant's window.
    pub tap_shift: usize,
    pub output_shift: usize,
    /// This phase's variant in the problem without folding.
    pub unfolded: usize,
}

impl Problem {
    /// `None` if the rewrite does not apply.
    pub fn new(job: &ConvJob, rewrite: Rewrite) -> Option<Self> {
        let roles = job.pass.roles();
        let mut operands = [X, W, Y].map(|index| job.steps(roles[index], job.layouts[index].strides()));
        let mut dtypes = job.dtypes;
        if rewrite.swap {
            operands.swap(X, W);
            dtypes.swap(X, W);
        }
        let mut axes: Vec<Axis> = Vec::new();
        let mut folded = false;
        for (source, axis) in job.params.axes.iter().enumerate() {
            let relation = axis.relation().for_pass(job.pass);
            let relation = if rewrite.swap { relation.swapped() } else { relation };
            let outputs = axis.size(roles[Y]);
            if roles.iter().all(|&role| axis.size(role) == 1) && relation.products() == 1 {
                continue;
            }
            let variants = variants(&relation, outputs, rewrite.fold);
            folded |= variants.first().is_some_and(|variant| variant.folds.len() > 1);
            let axis = Axis { steps: operands.map(|steps| steps.spatial[source]), source, variants };
            if !axes.last_mut().is_some_and(|outer| outer.absorb(&axis)) {
                axes.push(axis);
            }
        }
        let params = &job.params;
        let counts = Steps {
            batch: params.batch as isize,
            group: params.groups as isize,
            input: params.in_channels_per_group as isize,
            output: params.out_channels_per_group as isize,
            spatial: &[],
        };
        let mut sizes: PerDim<usize> = leading(counts, job.pass, rewrite).iter().map(|&size| size as usize).collect();
        for axis in &axes {
            let windows = axis.variants.iter().map(|variant| variant.window);
            sizes.push(windows.clone().map(|window| window.outputs).max().unwrap_or(0));
            sizes.push(windows.map(|window| window.taps).max().unwrap_or(0));
        }
        let by_operand = operands.map(|steps| leading(steps, job.pass, rewrite));
        let steps = std::array::from_fn(|dim| by_operand.map(|steps| steps[dim]));
        let correlates = job.pass == Pass::WeightGrad;
        let classes = if sizes.contains(&0) { Vec::new() } else { classes(&axes) };
        let problem = Self { rewrite, correlates, sizes, steps, terms: Terms::Single, dtypes, axes, classes };
        (folded == rewrite.fold)
            .then_some(problem)
            .and_then(|problem| if rewrite.pair { problem.paired() } else { Some(problem) })
    }

    /// `None` unless the operands have one 16-bit format, and every pair of their channels lies side by side.
    fn paired(mut self) -> Option<Self> {
        self.terms = match self.dtypes {
            [DType::BF16, DType::BF16, _] => Terms::BrainPairs,
            [DType::F16, DType::F16, _] => Terms::HalfPairs,
            _ => return None,
        };
        if self.steps[IN_CHANNELS][..Y] != [1, 1] || !self.sizes[IN_CHANNELS].is_multiple_of(2) {
            return None;
        }
        let others = self.steps[..IN_CHANNELS].iter_mut().chain(self.axes.iter_mut().map(|axis| &mut axis.steps));
        for step in others.flat_map(|steps| &mut steps[..Y]) {
            *step = (*step >= 0 && *step % 2 == 0).then_some(*step / 2)?;
        }
        self.sizes[IN_CHANNELS] /= 2;
        self.dtypes[..Y].fill(DType::F32);
        Some(self)
    }

    /// The operand that is the pass's first, where no-data markers may lie.
    pub fn data(&self) -> usize {
        if self.rewrite.swap { W } else { X }
    }

    /// How many phases the first variants compute side by side, which no others exceed.
    pub fn folds(&self) -> usize {
        self.axes.iter().map(|axis| axis.variants.first().map_or(1, |variant| variant.folds.len())).product()
    }

    /// The size of a dimension, with the folds among the output channels.
    pub fn extent(&self, dim: usize) -> usize {
        self.sizes[dim] * if dim == OUT_CHANNELS { self.folds() } else { 1 }
    }

    /// How many elements of an operand the products use.
    pub fn elements(&self, operand: usize) -> f64 {
        let on_axis = |axis: &Axis| {
            let folds = axis.variants.iter().flat_map(|variant| &variant.folds);
            match operand {
                X => axis
                    .variants
                    .iter()
                    .map(|variant| variant.inputs.len * variant.inputs.step.unsigned_abs() as usize)
                    .max()
                    .unwrap_or(0),
                W => folds.map(|fold| fold.taps.len).sum(),
                _ => folds.map(|fold| fold.outputs.len).sum(),
            }
        };
        LEADING[operand]
            .iter()
            .map(|&dim| self.sizes[dim])
            .chain(self.axes.iter().map(on_axis))
            .map(|len| len as f64)
            .product()
    }

    /// The steps, over the result's three leading dimensions and its axes, of another tensor of the result's shape.
    /// `None` if it cannot be flattened as the result was.
    pub fn result_steps(&self, job: &ConvJob, strides: &[isize]) -> Option<Dims<isize>> {
        let role: Role = job.pass.roles()[Y];
        let steps = job.steps(role, strides);
        let by_dim = leading(steps, job.pass, self.rewrite);
        let mut result: Dims<isize> = LEADING[Y].iter().map(|&dim| by_dim[dim]).collect();
        let mut first = 0;
        for axis in &self.axes {
            let mut next = steps.spatial[axis.source];
            for source in (first..=axis.source).rev() {
                let size = job.params.axes[source].size(role);
                if size > 1 && steps.spatial[source] != next {
                    return None;
                }
                next *= size as isize;
            }
            result.push(steps.spatial[axis.source]);
            first = axis.source + 1;
        }
        Some(result)
    }
}

/// A layer's four leading values, in the order of the dimensions that they are in a pass.
fn leading(steps: Steps, pass: Pass, rewrite: Rewrite) -> [isize; 4] {
    let [batch, out_channels, in_channels] = match pass {
        Pass::Forward => [steps.batch, steps.output, steps.input],
        Pass::InputGrad => [steps.batch, steps.input, steps.output],
        Pass::WeightGrad => [steps.input, steps.output, steps.batch],
    };
    if rewrite.swap {
        [steps.group, out_channels, batch, in_channels]
    } else {
        [steps.group, batch, out_channels, in_channels]
    }
}

fn classes(axes: &[Axis]) -> Vec<Class> {
    axes.iter().fold(vec![Class { count: 1.0, windows: Dims::new() }], |classes, axis| {
        let mut shapes: Vec<(f64, Window)> = Vec::new();
        for &Variant { window, .. } in axis.with_taps() {
            let key = |window: &Window| (window.taps, window.stride, window.dilation);
            match shapes.iter_mut().find(|shape| key(&shape.1) == key(&window)) {
                Some((count, largest)) => {
                    (largest.outputs, largest.inputs) =
                        (largest.outputs.max(window.outputs), largest.inputs.max(window.inputs));
                    *count += 1.0;
                }
                None => shapes.push((1.0, window)),
            }
        }
        let extended = |class: &Class, &(count, window): &(f64, Window)| Class {
            count: class.count * count,
            windows: class.windows.iter().copied().chain([window]).collect(),
        };
        classes.iter().flat_map(|class| shapes.iter().map(move |shape| extended(class, shape))).collect()
    })
}

/// The phases of an axis that has `outputs` stored outputs, and then the margins that no product reaches.
fn variants(relation: &Relation, outputs: usize, fold: bool) -> Vec<Variant> {
    let relation = &relation.restricted(reached(relation));
    let mut phases: Vec<Phase> = relation.phases().map(without_idle_taps).collect();
    phases.sort_by_key(|phase| phase.taps.len == 0 || phase.inputs.len == 0);
    let mut variants: Vec<Variant> =
        phases.into_iter().enumerate().map(|(index, phase)| Variant::new(index, phase)).collect();
    let mut index = variants.len();
    if let Some(folded) = fold.then(|| Variant::folding(&variants)).flatten() {
        variants = vec![folded];
    }
    for margin in [0..relation.output.range.start, relation.output.range.end..outputs as i64] {
        // Even an empty axis has one variant.
        if !margin.is_empty() || (outputs == 0 && variants.is_empty()) {
            let nothing = Progression { first: 0, step: 1, len: 0 };
            let outputs = Progression { first: margin.start, step: 1, len: (margin.end - margin.start) as usize };
            variants.push(Variant::new(
                index,
                Phase { inputs: nothing, taps: nothing, outputs, stride: 1, dilation: 1, offset: 0 },
            ));
            index += 1;
        }
    }
    variants
}

/// The outputs from the first that has a product to the last. A fast algorithm would leave rounding errors in the others.
fn reached(relation: &Relation) -> Range<i64> {
    let ends = |phase: Phase| {
        let span = (phase.taps.len.checked_sub(1)? * phase.dilation, phase.inputs.len.checked_sub(1)?);
        let own = steps_within(phase.offset + span.0 as i64, phase.stride, phase.outputs.len, span.0 + span.1 + 1);
        (!own.is_empty()).then(|| phase.outputs.at(own.start as i64)..phase.outputs.at(own.end as i64 - 1) + 1)
    };
    relation.phases().filter_map(ends).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// A phase without the first and last taps that meet only padding.
fn without_idle_taps(phase: Phase) -> Phase {
    let span = phase.outputs.len.saturating_sub(1) * phase.stride;
    let busy = steps_within(phase.offset + span as i64, phase.dilation, phase.taps.len, span + phase.inputs.len);
    let taps = Progression { first: phase.taps.at(busy.start as i64), len: busy.len(), ..phase.taps };
    Phase { taps, offset: phase.offset + (busy.start * phase.dilation) as i64, ..phase }
}

impl Variant {
    fn new(index: usize, phase: Phase) -> Self {
        let Phase { inputs, taps, outputs, stride, dilation, offset } = phase;
        let tap_count = if inputs.len == 0 { 0 } else { taps.len };
        Self {
            window: Window { inputs: inputs.len, taps: tap_count, outputs: outputs.len, stride, dilation, offset },
            inputs,
            folds: smallvec![Fold { taps, outputs, tap_shift: 0, output_shift: 0, unfolded: index }],
        }
    }

    /// One convolution that does the work of all the phases. Each is shifted, by taps where it has some to spare and
    /// otherwise by outputs, until all meet the same inputs.
    fn folding(phases: &[Self]) -> Option<Self> {
        let longest = phases.iter().max_by_key(|phase| phase.window.taps).filter(|_| phases.len() > 1)?;
        let Window { taps, dilation, .. } = longest.window;
        let alike = |phase: &Self| {
            let window = phase.window;
            window.taps > 0
                && window.stride == 1
                && phase.inputs == longest.inputs
                && (window.taps == 1 || window.dilation == dilation)
        };
        if !phases.iter().all(alike) {
            return None;
        }
        let offset = phases.iter().map(|phase| phase.window.offset).min()?;
        let shifted = phases.iter().map(|phase| {
            let ahead = (phase.window.offset - offset) as usize;
            let tap_shift = (ahead / dilation).min(taps - phase.window.taps);
            Fold { tap_shift, output_shift: ahead - tap_shift * dilation, ..phase.folds[0] }
        });
        let folds: SmallVec<_> = shifted.collect();
        let outputs = folds.iter().map(|fold: &Fold| fold.output_shift + fold.outputs.len).max()?;
        Some(Self { window: Window { outputs, offset, ..longest.window }, inputs: longest.inputs, folds })
    }
}

impl Axis {
    /// The variants that have products.
    pub fn with_taps(&self) -> &[Variant] {
        &self.variants[..self.variants.partition_point(|variant| variant.window.taps > 0)]
    }

    /// An operand's step between neighbours in the first variant.
    #[inline]
    pub fn phase_step(&self, operand: usize) -> isize {
        let Variant { inputs, folds, .. } = &self.variants[0];
        [inputs, &folds[0].taps, &folds[0].outputs][operand].step as isize * self.steps[operand]
    }

    /// The operand other than the input that walks this axis in step with it, if the axis is no more than that.
    fn plain_partner(&self) -> Option<usize> {
        let [Variant { window, inputs, folds }] = &self.variants[..] else { return None };
        let [Fold { taps, outputs, .. }] = folds[..] else { return None };
        let whole = [*inputs, taps, outputs].iter().all(|each| each.first == 0 && (each.step == 1 || each.len == 1));
        let unpadded = whole && window.offset == 0 && window.taps > 0 && window.inputs == window.span();
        match (window.taps, window.outputs) {
            (1, _) if unpadded && window.stride == 1 => Some(Y),
            (_, 1) if unpadded && window.dilation == 1 => Some(W),
            _ => None,
        }
    }

    /// Flattens the next axis into this one, if the two are plain and lie in memory as one would.
    fn absorb(&mut self, inner: &Self) -> bool {
        let Some(partner) = self.plain_partner().filter(|&partner| Some(partner) == inner.plain_partner()) else {
            return false;
        };
        let inner_len = inner.variants[0].window.inputs;
        let nested =
            [X, partner].iter().all(|&operand| self.steps[operand] == inner.steps[operand] * inner_len as isize);
        if !nested || inner_len < 2 {
            return false;
        }
        let len = self.variants[0].window.inputs * inner_len;
        let along = |operand: usize| Progression { first: 0, step: 1, len: if operand == partner { len } else { 1 } };
        let phase =
            Phase { inputs: along(partner), taps: along(W), outputs: along(Y), stride: 1, dilation: 1, offset: 0 };
        *self = Self { variants: vec![Variant::new(0, phase)], ..*inner };
        true
    }
}
