//! Tensors with awkward strides, and comparisons.

use fastrand::Rng;
use tilewright_core::{Cast, DType, Format, Layout, MemoryOrder, Scalar, Tensor, View, ViewMut};
use tilewright_cpu::Options;
use tilewright_vector::Supported;

/// How many random cases a test runs; fewer where the tests are usually emulated.
pub const ROUNDS: usize = if cfg!(target_arch = "aarch64") { 100 } else { 600 };

/// A strided tensor within storage of its own.
#[derive(Clone)]
pub struct Sample {
    storage: Tensor,
    layout: Layout,
}

impl Sample {
    /// Row-major.
    pub fn new(format: impl Into<Format>, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        Self::laid_out(format.into(), Layout::contiguous(shape).unwrap()).filled(values.into_iter().map(Scalar::Float))
    }

    /// Row-major half of the time; otherwise with permuted axes, gaps and reversals.
    pub fn strided(random: &mut Rng, format: impl Into<Format>, shape: &[usize]) -> Self {
        let (mut order, plain) = ((0..shape.len()).rev().collect::<Vec<_>>(), random.bool());
        if !plain {
            random.shuffle(&mut order);
        }
        let (mut strides, mut step) = (vec![0; shape.len()], 1);
        for axis in order {
            let (gap, sign) =
                if plain { (1, 1) } else { ([1, 1, 1, 2, 3][random.usize(..5)], [1, 1, -1][random.usize(..3)]) };
            strides[axis] = step * gap * sign;
            step *= gap * shape[axis].max(1) as isize;
        }
        Self::laid_out(format.into(), Layout::new(shape, &strides).unwrap())
    }

    pub fn laid_out(format: Format, layout: Layout) -> Self {
        let mut storage = Tensor::zeros(format, &[layout.span().len()], MemoryOrder::default()).unwrap();
        storage.view_mut().bytes_mut().fill(0x7f);
        Self { storage, layout }
    }

    pub fn filled(mut self, values: impl IntoIterator<Item = Scalar>) -> Self {
        self.view_mut().assign_scalars(values, &Cast::default());
        self
    }

    pub fn broadcast_to(self, shape: &[usize]) -> Self {
        Self { layout: self.layout.broadcast_to(shape).unwrap(), ..self }
    }

    pub fn view(&self) -> View<'_> {
        let (format, origin) = (self.storage.format(), self.layout.span().start.unsigned_abs());
        let view = View::from_bytes(self.storage.view().into_bytes(), format.dtype(), origin, self.layout.clone());
        view.unwrap().with_scale(format.scale()).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.storage.view_mut().rearranged(self.layout.span().start.unsigned_abs(), self.layout.clone()).unwrap()
    }

    pub fn values(&self) -> Vec<f64> {
        self.view().scalars().map(Scalar::to_f64).collect()
    }

    /// Checks the elements and the gaps between them. Floats may differ by `tolerance` times one more than their size.
    pub fn assert_close(&self, expected: &Self, tolerance: f64, context: &dyn std::fmt::Debug) {
        for (got, expected) in self.storage.view().scalars().zip(expected.storage.view().scalars()) {
            let close = match (got, expected) {
                (Scalar::Float(a), Scalar::Float(b)) => {
                    a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs())
                }
                (a, b) => a == b,
            };
            assert!(close, "{got:?} should be {expected:?} in {:?}: {context:?}", self.view());
        }
    }
}

/// Up to four axes and about 20000 elements, of sizes on both sides of the kernels' thresholds.
pub fn shape(random: &mut Rng) -> Vec<usize> {
    loop {
        let size = |random: &mut Rng| {
            let most = [3, 9, 40, 300, 20_000][random.usize(..5)];
            random.usize(1..=most)
        };
        let shape: Vec<usize> = (0..random.usize(..=4)).map(|_| size(random)).collect();
        if shape.iter().product::<usize>() <= 20_000 {
            return shape;
        }
    }
}

pub fn format(random: &mut Rng) -> Format {
    let dtype = random.choice(DType::ALL).unwrap();
    Format::new(dtype, if dtype.is_fp8() { random.i32(-3..=3) } else { 0 }).unwrap()
}

/// Any instruction set here, and more threads than cores at times.
pub fn options(random: &mut Rng) -> Options {
    let isa = random.choice(Supported::all().collect::<Vec<_>>()).map(Supported::isa);
    Options { isa, threads: random.choice([1, 2, 5]), ..Options::default() }
}

/// The spacing of a format's values at 1, but no finer than `f64` arithmetic can promise.
pub fn spacing(dtype: DType) -> f64 {
    Format::from(dtype).float_encoding().map_or(0.0, |encoding| 0.5f64.powi(encoding.mantissa_bits as i32).max(1e-13))
}
