//! A job with its data, and random ones.

use fastrand::Rng;
use tilewright_core::conv::{Axis, Geometry, OperandStage, OutputStage, Padding, Role, reference};
use tilewright_core::{
    Activation, ConvParams, DType, Epilogue, Format, Layout, MemoryOrder, Pass, Result, Scalar, Tensor, View,
};
use tilewright_cpu::conv::{ConvJob, ConvPlan, PackedWeights, Weights};
use tilewright_cpu::{Machine, Options};

use crate::samples::{Sample, spacing};

pub struct Case {
    pub params: ConvParams,
    pub pass: Pass,
    /// The two operands, and the result before the call.
    pub tensors: [Sample; 3],
    pub packed: bool,
    /// Elements between a cache line and the start of the first operand.
    pub skipped: usize,
    pub bias: Option<Sample>,
    pub residual: Option<Sample>,
    pub activation: Option<Activation>,
}

/// The same seeds every time, unless `TILEWRIGHT_SEED` asks for others.
pub fn seeds(count: usize) -> std::ops::Range<u64> {
    let first = std::env::var("TILEWRIGHT_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() << 20);
    first..first + count as u64
}

pub fn noise(random: &mut Rng, sample: Sample) -> Sample {
    sample.filled(std::iter::repeat_with(|| Scalar::Float(2.0 * random.f64() - 1.0)))
}

pub fn layer(
    x: &[usize],
    w: &[usize],
    [stride, padding, dilation, groups]: [usize; 4],
    transposed: bool,
) -> ConvParams {
    let (stride, dilation) = ([stride][..].into(), [dilation][..].into());
    let geometry =
        Geometry { stride, padding: Padding::all(padding), dilation, groups, transposed, ..Geometry::default() };
    ConvParams::from_shapes(x, w, &geometry).unwrap()
}

/// Any stages, with sizes on both sides of a vector's.
pub fn random_layer(random: &mut Rng) -> ConvParams {
    loop {
        let (rank, exotic) = (random.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 4]).unwrap(), random.u8(..3) == 0);
        let mut size = |most: &[usize]| {
            let most = most[random.usize(..most.len())];
            random.usize(1..=most)
        };
        let [batch, groups] = [size(if rank == 0 { &[3, 90] } else { &[1, 4] }), size(&[1, 1, 3, 40])];
        let [in_channels_per_group, out_channels_per_group] = [(); 2].map(|()| size(&[1, 4, 20, 110]));
        let axes = (0..rank).map(|_| random_axis(random, rank, exotic)).collect();
        let transposed_weights = random.bool();
        let layer =
            ConvParams { batch, groups, in_channels_per_group, out_channels_per_group, axes, transposed_weights };
        if layer.validate().is_ok()
            && layer.nominal_flops() < 1.5e6
            && layer.shape(Role::Output).iter().product::<usize>() < 50_000
        {
            return layer;
        }
    }
}

fn random_axis(random: &mut Rng, rank: usize, exotic: bool) -> Axis {
    let longest = [150, 36, 11, 5][rank - 1];
    let taps = if random.u8(..4) == 0 { random.usize(1..longest / 2 + 2) } else { random.usize(1..6) };
    let mut axis = Axis::plain(random.usize(1..=longest), taps);
    let sometimes = |random: &mut Rng| if random.u8(..3) == 0 { random.usize(1..4) } else { 0 };
    if exotic {
        let mut operand = || {
            let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = [(); 5].map(|()| sometimes(random));
            OperandStage {
                truncate_lower,
                truncate_upper,
                dilation: gap + 1,
                pad_lower,
                pad_upper,
                flip: random.bool(),
            }
        };
        (axis.input, axis.kernel) = (operand(), operand());
        let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = [(); 5].map(|()| sometimes(random));
        axis.output = OutputStage { truncate_lower, truncate_upper, stride: gap + 1, pad_lower, pad_upper };
    } else if random.u8(..6) > 0 {
        (axis.input.pad_lower, axis.input.pad_upper) = (random.usize(..=taps), random.usize(..=taps));
        *[&mut axis.output.stride, &mut axis.input.dilation, &mut axis.kernel.dilation][random.usize(..3)] +=
            sometimes(random);
    } else {
        axis.kernel_size = 1;
    }
    axis
}

impl Case {
    /// Dense `f32` tensors of zero-mean values.
    pub fn new(random: &mut Rng, params: ConvParams, pass: Pass, order: MemoryOrder) -> Self {
        let tensors = pass.roles().map(|role| {
            let order = if role == Role::Weights { MemoryOrder::ChannelsFirst } else { order };
            noise(random, Sample::laid_out(DType::F32.into(), Layout::dense(&params.shape(role), order).unwrap()))
        });
        Self { params, pass, tensors, packed: false, skipped: 0, bias: None, residual: None, activation: None }
    }

    /// Any layer, pass, strides, formats and epilogue.
    pub fn random(random: &mut Rng) -> Self {
        let (params, pass) = (random_layer(random), random.choice(Pass::ALL).unwrap());
        let order = random.choice([MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast]).unwrap();
        let mut case = Self::new(random, params, pass, order);
        let (strided, narrow) = (random.u8(..3) == 0, random.u8(..5) == 0);
        let sample = |random: &mut Rng, shape: &[usize], like: Option<&Sample>| {
            let dtypes = [DType::F32, DType::F16, DType::BF16, DType::F143];
            let dtype = dtypes[if narrow { random.usize(..4) } else { 0 }];
            let format = Format::new(dtype, if dtype.is_fp8() { random.i32(0..3) } else { 0 }).unwrap();
            let sample = match like.filter(|_| !strided) {
                Some(like) => Sample::laid_out(format, like.view().layout().clone()),
                None => Sample::strided(random, format, shape),
            };
            noise(random, sample)
        };
        case.tensors = case.tensors.map(|tensor| sample(random, tensor.view().shape(), Some(&tensor)));
        case.packed = pass != Pass::WeightGrad && random.bool();
        if random.bool() {
            let shape = case.tensors[2].view().shape().to_vec();
            case.bias = (pass != Pass::WeightGrad && random.bool()).then(|| sample(random, &shape[1..2], None));
            let like = random.bool().then_some(&case.tensors[2]);
            case.residual = random.bool().then(|| sample(random, &shape, like));
            case.activation = random.bool().then(|| Activation::NAMED[random.usize(..10).min(random.usize(..10))].1);
        }
        case
    }

    pub fn job(&self) -> ConvJob {
        let views = self.tensors.each_ref().map(Sample::view);
        let mut layouts = views.each_ref().map(|view| view.layout().clone());
        if self.packed {
            layouts[1] = Layout::contiguous(views[1].shape()).unwrap();
        }
        let dtypes = views.map(|view| view.dtype());
        ConvJob { params: self.params.clone(), pass: self.pass, layouts, dtypes, packed: self.packed }
    }

    pub fn plan(&self, options: &Options) -> Result<ConvPlan> {
        ConvPlan::new(&self.job(), Machine::host(), options)
    }

    pub fn run(&self, plan: &ConvPlan) -> Sample {
        let (first, second, mut out) = (self.tensors[0].view(), self.tensors[1].view(), self.tensors[2].clone());
        out.view_mut().assign_scalars(std::iter::repeat(Scalar::Float(f64::NAN)), &Default::default());
        let mut moved =
            Tensor::zeros(first.format(), &[first.layout().span().len() + self.skipped], MemoryOrder::default())
                .unwrap();
        moved.view_mut().bytes_mut()[self.skipped * first.dtype().size()..].copy_from_slice(first.bytes());
        let moved = View::from_bytes(
            moved.view().into_bytes(),
            first.dtype(),
            first.origin() + self.skipped,
            first.layout().clone(),
        );
        let first = moved.unwrap().with_scale(first.format().scale()).unwrap();
        let packed = self.packed.then(|| PackedWeights::new(&second).unwrap());
        let (bias, residual) = (self.bias.as_ref().map(Sample::view), self.residual.as_ref().map(Sample::view));
        let epilogue = Epilogue { bias: bias.as_ref(), residual: residual.as_ref(), activation: self.activation };
        let second = packed.as_ref().map_or(Weights::Plain(&second), Weights::Packed);
        plan.run(&first, second, &epilogue, &mut out.view_mut()).unwrap();
        out
    }

    /// The result by the definition, in `f64` and row-major.
    pub fn expected(&self) -> Vec<f64> {
        let mut sums =
            reference::convolve(&self.params, self.pass, &self.tensors[0].values(), &self.tensors[1].values());
        let field: usize = self.tensors[2].view().shape()[2..].iter().product();
        let (bias, residual) = (self.bias.as_ref().map(Sample::values), self.residual.as_ref().map(Sample::values));
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum += bias.as_ref().map_or(0.0, |bias| bias[at / field % bias.len()]);
            *sum += residual.as_ref().map_or(0.0, |residual| residual[at]);
            *sum = self.activation.map_or(*sum, |activation| activation.apply(*sum));
        }
        sums
    }

    /// Checks every result, and that the gaps between them are untouched.
    pub fn check(&self, plan: &ConvPlan, expected: &[f64]) {
        plan.check().unwrap();
        let expected = self.tensors[2].clone().filled(expected.iter().copied().map(Scalar::Float));
        let tolerance = 1e-4 + spacing(expected.view().dtype());
        self.run(plan).assert_close(&expected, tolerance, &(plan.job(), plan.constraints()));
    }
}

/// The relative error, as a root mean square.
pub fn error(got: &[f64], expected: &[f64]) -> f64 {
    let squares = |value: &dyn Fn(usize) -> f64| (0..expected.len()).map(|at| value(at).powi(2)).sum::<f64>();
    (squares(&|at| got[at] - expected[at]) / squares(&|at| expected[at])).sqrt()
}
