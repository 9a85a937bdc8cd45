//! Jobs, tensors and checks that the tests share.

use fastrand::Rng;
use serde_json::Value;
use tilewright_core::conv::{Geometry, Padding, Role, reference};
use tilewright_core::{Cast, ConvParams, Epilogue, Format, MemoryOrder, Pass, Scalar, Tensor};
use tilewright_ipu::{Job, Machine, Options, Precision, Simulation};

/// A seeded generator for each case of a property test; `TILEWRIGHT_TEST_CASES` asks for more of them.
pub fn cases(usual: u64) -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("TILEWRIGHT_TEST_CASES").map_or(usual, |cases| cases.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

pub fn machine(name: &str, tiles: u64) -> Machine {
    Machine::builtin(name).unwrap().with_tiles(tiles).unwrap()
}

/// A layer whose output is as large as its input.
pub fn same(x: &[usize], w: &[usize]) -> ConvParams {
    let geometry = Geometry { padding: Padding::Same, groups: x[1] / w[1], ..Geometry::default() };
    ConvParams::from_shapes(x, w, &geometry).unwrap()
}

pub fn job(machine: Machine, input: Precision, layer: ConvParams, options: Value) -> Job {
    Job { options: Options::from_value(options).unwrap(), ..Job::new(machine, input, layer) }
}

/// A 3x3 layer of ResNet-50 in half on a whole Mk2.
pub fn resnet(options: Value) -> Job {
    job(machine("ipu2", 1472), Precision::Half, same(&[4, 128, 28, 28], &[128, 128, 3, 3]), options)
}

pub fn tensor(format: impl Into<Format>, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensor {
    let mut tensor = Tensor::zeros(format, shape, MemoryOrder::ChannelsFirst).unwrap();
    tensor.view_mut().assign_scalars(values.into_iter().map(Scalar::Float), &Cast::default());
    tensor
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.view().scalars().map(Scalar::to_f64).collect()
}

/// Whole numbers so small that every format holds them, and half holds the sums of their products.
pub fn small_integers(rng: &mut Rng, layer: &ConvParams, role: Role) -> Vec<f64> {
    (0..layer.shape(role).iter().product()).map(|_| rng.i8(-2..=2).into()).collect()
}

/// Runs a pass of the job's layer on operands in the job's input type.
pub fn simulate(job: &Job, simulation: &Simulation, operands: [&[f64]; 2]) -> Vec<f64> {
    let shapes = simulation.pass().roles().map(|role| job.layer.shape(role));
    let [first, second] = [0, 1].map(|at| tensor(job.input_type.dtype(), &shapes[at], operands[at].iter().copied()));
    let mut out =
        tensor(job.output_type.dtype(), &shapes[2], std::iter::repeat_n(f64::NAN, shapes[2].iter().product()));
    simulation.run(&first.view(), &second.view(), &Epilogue::default(), &mut out.view_mut()).unwrap();
    values(&out)
}

/// Checks a pass's plan, and that simulating it on small integers gives exactly the reference's result.
pub fn assert_exact(rng: &mut Rng, job: &Job, pass: Pass) -> Simulation {
    let simulation = Simulation::new(job, pass).unwrap_or_else(|error| panic!("{error}: {pass:?} of {job:?}"));
    simulation.plan().check().unwrap();
    let [first, second] = [0, 1].map(|at| small_integers(rng, &job.layer, pass.roles()[at]));
    let is_right =
        simulate(job, &simulation, [&first, &second]) == reference::convolve(&job.layer, pass, &first, &second);
    assert!(is_right, "{pass:?} of {job:?}\n{}", simulation.plan());
    simulation
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: tilewright_core::Result<T>, causes: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message:?} lacks one of {causes:?}");
}
