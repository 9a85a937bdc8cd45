//! Accuracy, bad values and repeatability, under every method.

use fastrand::Rng;
use tilewright_core::conv::Role;
use tilewright_core::{ConvParams, MemoryOrder, Pass, Scalar};
use tilewright_cpu::conv::{Constraints, ConvPlan, PackedWeights, Weights};
use tilewright_cpu::{Machine, Options};

use crate::case::{Case, error, layer, random_layer, seeds};
use crate::methods::{fourier, random_plan, toom_cook};
use crate::samples::{ROUNDS, Sample};

const LAST: MemoryOrder = MemoryOrder::ChannelsLast;

fn with_value(sample: &Sample, at: usize, value: f64) -> Sample {
    let mut values = sample.values();
    values[at] = value;
    sample.clone().filled(values.into_iter().map(Scalar::Float))
}

#[test]
fn every_candidate_for_a_long_sum_is_accurate() {
    let random = &mut Rng::with_seed(0);
    for (params, pass) in [
        (layer(&[1, 1024, 12, 12], &[16, 1024, 3, 3], [1; 4], false), Pass::Forward),
        (layer(&[1, 48, 6, 12, 12], &[16, 48, 3, 3, 3], [1; 4], false), Pass::Forward),
        (layer(&[1, 32, 20, 20], &[16, 32, 7, 7], [1, 3, 1, 1], false), Pass::Forward),
        (layer(&[1, 16, 40, 40], &[16, 1, 25, 25], [1, 12, 1, 16], false), Pass::Forward),
        (layer(&[8, 4, 64, 64], &[16, 4, 3, 3], [1; 4], false), Pass::WeightGrad),
    ] {
        let case = Case::new(random, params, pass, LAST);
        let expected = case.expected();
        for plan in ConvPlan::shortlist(&case.job(), Machine::host(), &Options::default(), 6).unwrap() {
            let error = error(&case.run(&plan).values(), &expected);
            assert!(error < 9e-6, "{error} under {}", plan.explain());
        }
    }
}

#[test]
fn a_nan_or_an_infinity_reaches_only_the_results_that_use_it() {
    for seed in seeds(ROUNDS) {
        let random = &mut Rng::with_seed(seed);
        let (params, pass) = (random_layer(random), random.choice(Pass::ALL).unwrap());
        let mut case = Case::new(random, params, pass, LAST);
        let operand = &mut case.tensors[random.usize(..2)];
        if let Some(at) = random.choice(0..operand.view().layout().len()) {
            *operand = with_value(operand, at, random.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).unwrap());
        }
        case.check(&random_plan(random, &case), &case.expected());
    }
}

#[test]
fn a_no_data_marker_leaves_other_results_right() {
    let random = &mut Rng::with_seed(0);
    let dense = layer(&[1, 16, 20, 20], &[16, 16, 3, 3], [1; 4], false);
    let depthwise = layer(&[1, 16, 20, 20], &[16, 1, 5, 5], [1, 2, 1, 16], false);
    let long = layer(&[1, 16, 200], &[16, 16, 17], [1, 8, 1, 1], false);
    for (params, algorithms) in [
        (&dense, vec![toom_cook(6, 3); 2]),
        (&dense, vec![toom_cook(4, 3); 2]),
        (&dense, vec![toom_cook(4, 3), None]),
        (&depthwise, vec![toom_cook(4, 5); 2]),
        (&depthwise, vec![fourier(12, 5), None]),
        (&long, vec![fourier(48, 17)]),
        (&long, vec![toom_cook(4, 4)]),
    ] {
        for marker in [1e6, -1e7, 1e20].into_iter().cycle().take(12) {
            let mut case = Case::new(random, params.clone(), Pass::Forward, LAST);
            let at = random.usize(..case.tensors[0].view().layout().len());
            case.tensors[0] = with_value(&case.tensors[0], at, marker);
            let plan_constraints = Constraints { algorithms: Some(algorithms.clone()), ..Constraints::default() };
            let plan = case.plan(&Options { plan_constraints, ..Options::default() }).unwrap();
            let expected = case.tensors[2].clone().filled(case.expected().into_iter().map(Scalar::Float));
            case.run(&plan).assert_close(&expected, 1e-3, &(marker, plan.constraints()));
        }
    }
}

#[test]
fn a_marker_that_few_results_show_is_found_among_the_inputs() {
    let random = &mut Rng::with_seed(0);
    let params = layer(&[1, 32, 20, 20], &[16, 32, 3, 3], [1; 4], false);
    for (pass, swap) in [(Pass::Forward, false), (Pass::WeightGrad, false), (Pass::WeightGrad, true)] {
        for marker in [1e6, -1e9].into_iter().cycle().take(24) {
            let mut case = Case::new(random, params.clone(), pass, LAST);
            case.tensors[0] = with_value(
                &case.tensors[0],
                random.usize(..32) * 400 + random.choice([0, 19, 210, 399]).unwrap(),
                marker,
            );
            let pruned = case.tensors[1]
                .values()
                .into_iter()
                .map(|value| Scalar::Float(value * f64::from(random.u8(..10) == 0)));
            case.tensors[1] = case.tensors[1].clone().filled(pruned);
            let fast = if pass == Pass::Forward { toom_cook(4, 3) } else { toom_cook(3, 4) };
            let algorithms = random.choice([vec![fast, fast], vec![fast, None], vec![None, fast]]);
            let plan_constraints = Constraints { algorithms, swap_operands: Some(swap), ..Constraints::default() };
            let plan = case.plan(&Options { plan_constraints, ..Options::default() }).unwrap();
            let expected = case.tensors[2].clone().filled(case.expected().into_iter().map(Scalar::Float));
            case.run(&plan).assert_close(&expected, 1e-3, &(marker, plan.constraints()));
        }
    }
}

#[test]
fn reproducible_results_are_the_same_on_any_threads_and_batch() {
    for seed in seeds(ROUNDS / 4) {
        let random = &mut Rng::with_seed(seed);
        let (params, pass) =
            (ConvParams { batch: random.usize(2..7), ..random_layer(random) }, random.choice(Pass::ALL).unwrap());
        let order = random.choice([MemoryOrder::ChannelsFirst, LAST]).unwrap();
        let case = Case::new(random, params.clone(), pass, order);
        let run = |case: &Case, threads: usize| {
            case.run(&case.plan(&Options { reproducible: true, threads: Some(threads), ..Options::default() }).unwrap())
                .values()
        };
        let whole = run(&case, 1);
        assert!([3, 7, 64].iter().all(|&threads| run(&case, threads) == whole), "seed {seed}");
        if pass.roles()[2] != Role::Weights {
            let mut alone = Case::new(random, ConvParams { batch: 1, ..params }, pass, order);
            alone.tensors[0] = alone.tensors[0].clone().filled(case.tensors[0].view().scalars());
            alone.tensors[1] = case.tensors[1].clone();
            assert!(whole.starts_with(&run(&alone, 2)), "seed {seed}");
        }
    }
}

#[test]
fn one_set_of_packed_weights_serves_every_size_and_pass() {
    let random = &mut Rng::with_seed(0);
    for transposed in [false, true] {
        let case = |random: &mut Rng, size: usize, pass: Pass| {
            let params = layer(&[1, 24, size, 9], &[24, 24, 3, 3], [1 + usize::from(transposed), 1, 1, 1], transposed);
            Case { packed: true, ..Case::new(random, params, pass, LAST) }
        };
        let weights = case(random, 5, Pass::Forward).tensors[1].clone();
        let packed = PackedWeights::new(&weights.view()).unwrap();
        for size in 1..24 {
            let pass = random.choice([Pass::Forward, Pass::InputGrad]).unwrap();
            let mut case = case(random, size, pass);
            case.tensors[1] = weights.clone();
            let (plan, mut out) = (random_plan(random, &case), case.tensors[2].clone());
            plan.run(&case.tensors[0].view(), Weights::Packed(&packed), &Default::default(), &mut out.view_mut())
                .unwrap();
            assert!(error(&out.values(), &case.expected()) < 1e-5);
        }
    }
}

#[test]
fn direct_only_keeps_to_direct_methods() {
    let params = layer(&[1, 64, 28, 28], &[64, 64, 3, 3], [1; 4], false);
    let case = Case::new(&mut Rng::new(), params, Pass::Forward, LAST);
    let is_fast = |direct_only: bool| {
        let plan = case.plan(&Options { direct_only, ..Options::default() }).unwrap();
        plan.constraints().algorithms.unwrap().iter().any(Option::is_some)
    };
    assert!(is_fast(false) && !is_fast(true));
}
