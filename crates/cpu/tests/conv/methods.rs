//! Every method, transform and vector width gives the reference's result.

use std::collections::BTreeSet;

use fastrand::Rng;
use tilewright_core::conv::OutputStage;
use tilewright_core::{Activation, DType, Error, Layout, MemoryOrder, Pass};
use tilewright_cpu::conv::{Algorithm, Constraints, ConvPlan, Family, InputStaging, Lanes, Order, WeightStaging};
use tilewright_cpu::{Machine, Options};
use tilewright_vector::Supported;

use crate::case::{Case, layer, noise, seeds};
use crate::samples::{ROUNDS, Sample, options};

pub const LANES: [Lanes; 6] =
    [Lanes::OutChannels, Lanes::Groups, Lanes::Outputs, Lanes::SlidingOutputs, Lanes::InChannels, Lanes::Taps];

pub fn toom_cook(outputs: usize, taps: usize) -> Option<Algorithm> {
    Some(Algorithm { family: Family::ToomCook, outputs, taps })
}

pub fn fourier(outputs: usize, taps: usize) -> Option<Algorithm> {
    Some(Algorithm { family: Family::Fourier, outputs, taps })
}

fn random_algorithm(random: &mut Rng) -> Option<Algorithm> {
    let taps = random.usize(2..8);
    match random.u8(..6) {
        0 | 1 => None,
        2 => fourier(random.usize(2..33), taps * random.usize(1..5)),
        _ => toom_cook(random.usize(2..=9 - taps), taps),
    }
}

/// A plan under random constraints, which are drawn in stages since the later ones depend on the rewritten pass.
pub fn random_plan(random: &mut Rng, case: &Case) -> ConvPlan {
    let mut options = options(random);
    let mut plan = case.plan(&options).unwrap();
    for stage in [0, 1, 1, 2, 2, 3, 3, 3] {
        let (now, mut wanted) = (plan.constraints(), options.plan_constraints.clone());
        let rank = now.algorithms.as_ref().map_or(0, Vec::len);
        match stage {
            0 => {
                (wanted.swap_operands, wanted.fold_phases) =
                    random.choice([(Some(true), None), (None, Some(true))]).unwrap()
            }
            1 => {
                let fast = random.bool();
                wanted.algorithms = Some((0..rank).map(|_| random_algorithm(random).filter(|_| fast)).collect());
                wanted.slide_axis = (random.u8(..4) == 0).then(|| random.usize(..3));
                (wanted.lanes, wanted.swap_operands) = (random.choice(LANES), now.swap_operands);
            }
            2 => {
                wanted.input = random.choice([InputStaging::InPlace, InputStaging::Packed, InputStaging::Padded]);
                wanted.weights = random.choice([WeightStaging::InPlace, WeightStaging::PerBlock, WeightStaging::Ahead]);
                wanted.vectors = random.bool().then(|| random.usize(1..7));
            }
            _ => {
                let mut blocks = now.blocks.unwrap();
                let leading =
                    [&mut blocks.groups, &mut blocks.batch, &mut blocks.out_channels, &mut blocks.in_channels];
                for block in leading.into_iter().chain(&mut blocks.outputs).chain(&mut blocks.taps) {
                    *block = if random.u8(..5) == 0 { random.usize(block.div_ceil(4)..=*block) } else { *block };
                }
                wanted.prefetch = Some(random.bool());
                wanted.order = random.choice([Order::InputStays, Order::WeightsStay]);
                (wanted.blocks, wanted.summed_parts, wanted.workers) =
                    (Some(blocks), Some(random.usize(1..3)), options.threads);
            }
        }
        let attempt = Options { plan_constraints: wanted, ..options.clone() };
        match case.plan(&attempt) {
            Ok(met) => (plan, options) = (met, attempt),
            Err(error) => assert!(matches!(error, Error::Unsatisfiable(_)), "{error}"),
        }
    }
    plan
}

#[test]
fn random_jobs_under_random_constraints() {
    let mut seen = BTreeSet::new();
    for seed in seeds(2 * ROUNDS) {
        let random = &mut Rng::with_seed(seed);
        let case = Case::random(random);
        let expected = case.expected();
        case.check(&case.plan(&options(random)).unwrap(), &expected);
        for _ in 0..2 {
            let plan = random_plan(random, &case);
            case.check(&plan, &expected);
            let Constraints { lanes, algorithms, input, weights, swap_operands, fold_phases, summed_parts, .. } =
                plan.constraints();
            let families = algorithms.unwrap().into_iter().flatten().map(|algorithm| format!("{:?}", algorithm.family));
            seen.extend(families.chain([
                format!("{lanes:?}"),
                format!("input {input:?}"),
                format!("weights {weights:?}"),
            ]));
            seen.extend([
                format!("swap {swap_operands:?}"),
                format!("fold {fold_phases:?}"),
                format!("{}", summed_parts > Some(1)),
            ]);
        }
    }
    assert_eq!(seen.len(), 2 + 6 + 3 + 3 + 2 + 2 + 2, "some choice was never made: {seen:?}");
}

#[test]
fn every_algorithm_on_every_small_size() {
    let random = &mut Rng::with_seed(0);
    let toom_cooks = (2..8).flat_map(|taps| (2..=9 - taps).map(move |outputs| toom_cook(outputs, taps)));
    for algorithm in toom_cooks.chain([fourier(8, 8), fourier(26, 7), fourier(32, 32)]) {
        let Algorithm { outputs, taps, .. } = algorithm.unwrap();
        for size in 1..=2 * outputs + 1 {
            let params = layer(&[1, 3, size], &[5, 3, taps + size % 3], [1, taps / 2 + 1, 1, 1], false);
            let case = Case::new(random, params, Pass::Forward, MemoryOrder::ChannelsLast);
            let plan_constraints = Constraints { algorithms: Some(vec![algorithm]), ..Constraints::default() };
            case.check(&case.plan(&Options { plan_constraints, ..options(random) }).unwrap(), &case.expected());
        }
    }
}

#[test]
fn every_kind_of_lanes_on_every_small_length() {
    let random = &mut Rng::with_seed(0);
    for (lanes, len) in LANES.into_iter().flat_map(|lanes| (1..=35).map(move |len| (lanes, len))) {
        let params = match lanes {
            Lanes::OutChannels => layer(&[1, 3, 2, len], &[len, 3, 2, 3], [1, 1, 1, 1], false),
            Lanes::Groups => layer(&[1, len, 2, 36 - len], &[len, 1, 2, len % 9 + 1], [1, 4, 1, len], false),
            Lanes::Outputs | Lanes::SlidingOutputs => {
                layer(&[1, 2, 36 - len, len], &[len % 14 + 1, 2, 3, 3], [1, 1, 1, 1], false)
            }
            Lanes::InChannels => layer(&[1, len, 2, len], &[len % 5 + 1, len, 2, 3], [1, 1, 1, 1], false),
            Lanes::Taps => layer(&[1, 2, 2, len + 3], &[len % 5 + 1, 2, 2, len], [1, 1, 1, 1], false),
        };
        let order = if len % 2 == 0 { MemoryOrder::ChannelsLast } else { MemoryOrder::ChannelsFirst };
        let case = Case::new(random, params, Pass::Forward, order);
        let (expected, plan_constraints) =
            (case.expected(), Constraints { lanes: Some(lanes), ..Constraints::default() });
        for isa in Supported::all() {
            let options =
                Options { isa: Some(isa.isa()), plan_constraints: plan_constraints.clone(), ..Options::default() };
            case.check(&case.plan(&options).unwrap(), &expected);
        }
    }
}

#[test]
fn pairs_of_narrow_channels_at_any_alignment() {
    let mut broadcasts = false;
    for seed in seeds(ROUNDS / 2) {
        let random = &mut Rng::with_seed(seed);
        let [batch, inputs, outputs] = [random.usize(1..30), 2 * random.usize(1..40), random.usize(1..90)];
        let (field, kernel) = random.choice([(&[][..], &[][..]), (&[5, 3], &[1, 1]), (&[4], &[3])]).unwrap();
        let (x, w) = ([&[batch, inputs], field].concat(), [&[outputs, inputs], kernel].concat());
        let mut case = Case::new(random, layer(&x, &w, [1; 4], false), Pass::Forward, MemoryOrder::ChannelsLast);
        let dtype = random.choice([DType::F16, DType::BF16]).unwrap();
        for (tensor, shape) in case.tensors.iter_mut().zip([x, w]) {
            let layout = Layout::dense(&shape, MemoryOrder::ChannelsLast).unwrap();
            *tensor = noise(random, Sample::laid_out(dtype.into(), layout));
        }
        case.skipped = random.usize(..2);
        let lanes = random.choice([None, Some(Lanes::InChannels)]).unwrap();
        let plan_constraints = Constraints { pair_channels: Some(true), lanes, ..Constraints::default() };
        let plan = case.plan(&Options { plan_constraints, ..options(random) }).unwrap();
        broadcasts |= plan.constraints().lanes == Some(Lanes::OutChannels);
        case.check(&plan, &case.expected());
    }
    assert_eq!(broadcasts, Machine::host().doubles_bf16);
}

#[test]
fn epilogues_in_registers() {
    for seed in seeds(ROUNDS) {
        let random = &mut Rng::with_seed(seed);
        let params = crate::case::random_layer(random);
        let lanes =
            if params.out_channels_per_group == 1 && random.bool() { Lanes::Groups } else { Lanes::OutChannels };
        let mut case = Case::new(random, params, Pass::Forward, MemoryOrder::ChannelsLast);
        let channels = case.tensors[2].view().shape()[1];
        case.bias = Some(noise(random, Sample::new(DType::F32, &[channels], [])));
        case.residual = random.bool().then(|| noise(random, case.tensors[2].clone()));
        case.activation = random.choice([Activation::Relu, Activation::Silu]);
        let plan_constraints = Constraints { lanes: Some(lanes), ..Constraints::default() };
        case.check(
            &case.plan(&Options { plan_constraints, direct_only: true, ..options(random) }).unwrap(),
            &case.expected(),
        );
    }
}

#[test]
fn empty_batches_channels_and_axes() {
    let random = &mut Rng::with_seed(0);
    for _ in 0..60 {
        let mut params = crate::case::random_layer(random);
        match (random.usize(..4), params.axes.first_mut()) {
            (3, Some(axis)) => axis.output = OutputStage { truncate_lower: axis.slid_size(), ..OutputStage::default() },
            (size, _) => {
                *[&mut params.batch, &mut params.in_channels_per_group, &mut params.out_channels_per_group][size % 3] =
                    0
            }
        }
        for pass in Pass::ALL {
            let mut case = Case::new(random, params.clone(), pass, MemoryOrder::ChannelsFirst);
            case.packed = pass == Pass::Forward;
            case.check(&random_plan(random, &case), &case.expected());
        }
    }
}
