//! Simulated layers against the reference.

use fastrand::Rng;
use serde_json::{Value, json};
use tilewright_core::conv::{Geometry, Role, reference};
use tilewright_core::{Activation, ConvParams, DType, Epilogue, Format, Pass};
use tilewright_ipu::Precision::{Float, Half, Quarter};
use tilewright_ipu::{Job, Machine, MultiPlan, Plan, Precision, Simulation, lower};

use crate::layers::{product, random_layer};
use crate::support::{assert_exact, cases, job, machine, same, simulate, small_integers, tensor, values};

fn random_job(rng: &mut Rng, layer: ConvParams, passes: &[&str]) -> Job {
    let mut options = json!({"pass": rng.choice(passes), "partials_type": rng.choice(["half", "float"])});
    options["available_memory_proportion"] = json!(rng.choice([0.0, 0.6, 0.6]));
    options["inter_tile_partials_type"] = json!(rng.choice(["half", "float"]));
    for flag in [
        "enableTileLevelExpandDims",
        "enableConvDithering",
        "enableFastReduce",
        "gatherConvOutput",
        "use128BitConvUnitLoad",
        "insertTransformsCycleCountProgs",
    ] {
        options[flag] = (rng.u8(..3) == 0).into();
    }
    let machine = machine(rng.choice(Machine::BUILTIN).unwrap(), rng.choice([1, 2, 7, 16, 61, 300]).unwrap());
    job(machine, rng.choice([Float, Half, Quarter]).unwrap(), layer, options)
}

#[test]
fn random_layers_are_exact_in_every_pass() {
    for (_, mut rng) in cases(150) {
        let layer = random_layer(&mut rng, 2e5);
        let job = random_job(&mut rng, layer, &["none", "training_fwd", "inference_fwd", "none_matmul"]);
        Pass::ALL.into_iter().for_each(|pass| drop(assert_exact(&mut rng, &job, pass)));
    }
}

/// The planner's own choices leave most of the space untried.
#[test]
fn random_layers_are_exact_under_random_constraints() {
    let (mut tried, mut planned) = (0, 0);
    for (_, mut rng) in cases(700) {
        let layer = random_layer(&mut rng, 1e5);
        let mut job = random_job(&mut rng, layer, &["none"]);
        let mut pins = json!({"method": {"type": rng.choice(["AMP", "AMP", "SLIC", "HMAC", "VMAC", "OUTER_PRODUCT"])}});
        let (axes, parts) = (json!(rng.choice([&[0][..], &[1], &[1, 0]])), json!(rng.u8(2..4)));
        let choices = [
            ("/0/transform/swapOperands", json!(true)),
            ("/0/transform/expandDims", axes.clone()),
            ("/0/transform/outChanFlattenDims", json!([rng.u8(..2)])),
            ("/1/transform/expandDims", axes),
            ("/0/partition/kernelSplit/0", parts.clone()),
            ("/0/partition/inChanSplit/parallel", parts.clone()),
            ("/0/partition/inChanSplit/serial", parts.clone()),
            ("/0/partition/outChanSplit/serial", parts),
        ];
        for (path, value) in choices.into_iter().filter(|_| rng.u8(..5) == 0) {
            *path.split('/').skip(1).fold(&mut pins, |object, key| &mut object[key]) = value;
        }
        job.options.plan_constraints = tilewright_ipu::Constraints::from_value(pins).unwrap();
        tried += 1;
        if Plan::new(&job).is_ok() {
            planned += 1;
            assert_exact(&mut rng, &job, Pass::Forward);
        }
    }
    assert!(3 * planned > tried, "only {planned} of {tried} sets of constraints could be met");
}

/// The plan under these constraints, once its result has been checked.
fn forced(target: &str, input: Precision, layer: ConvParams, partials: &str, constraints: Value) -> Value {
    let job =
        job(machine(target, 256), input, layer, json!({"partials_type": partials, "plan_constraints": constraints}));
    assert_exact(&mut Rng::with_seed(0), &job, Pass::Forward).plan().to_value()["plan"].take()
}

#[test]
fn each_method_matches_the_reference_in_each_of_its_types() {
    let (dense, depthwise) = (same(&[2, 20, 6, 7], &[12, 20, 3, 3]), same(&[2, 18, 6, 9], &[18, 1, 3, 5]));
    let outer = same(&[2, 1, 5, 5], &[12, 1, 1, 1]);
    let narrow = [(Half, "float"), (Half, "half"), (Quarter, "half")];
    let every = [&[(Float, "float")][..], &narrow].concat();
    for (method, layer, types) in [
        ("AMP", &dense, &every[..]),
        ("HMAC", &dense, &every),
        ("SLIC", &depthwise, &narrow),
        ("VMAC", &depthwise, &narrow),
        ("OUTER_PRODUCT", &outer, &every[..3]),
    ] {
        for (target, &(input, partials)) in
            Machine::BUILTIN.iter().flat_map(|target| types.iter().map(move |types| (target, types)))
        {
            let plan = forced(target, input, layer.clone(), partials, json!({"method": {"type": method}}));
            assert_eq!(plan["method"], method.to_lowercase());
            let reads_quarter = input == Quarter && *target == "ipu21" && ["AMP", "SLIC"].contains(&method);
            assert_eq!(plan["input_type"] == "quarter", reads_quarter, "{method} on {target}");
        }
    }
}

#[test]
fn each_transform_matches_the_reference() {
    let valid = |x: &[usize], w: &[usize], geometry| ConvParams::from_shapes(x, w, &geometry).unwrap();
    let dense = valid(&[2, 16, 6, 7], &[5, 16, 3, 3], Geometry::default());
    let upsampling = valid(
        &[1, 3, 4, 5],
        &[3, 2, 1, 1],
        Geometry { transposed: true, stride: [2].into_iter().collect(), ..Geometry::default() },
    );
    let chip = |transform: Value| json!({"0": {"transform": transform}});
    for (layer, constraints, name, expected) in [
        (dense.clone(), chip(json!({"swapOperands": true})), "swap_operands", json!(true)),
        (dense.clone(), chip(json!({"expandDims": [0, 1]})), "expand_dims", json!([1, 0])),
        (dense.clone(), chip(json!({"outChanFlattenDims": [1]})), "out_chan_flatten_dims", json!([1])),
        (dense, json!({"1": {"transform": {"expandDims": [1, 0]}}}), "tile_expand_dims", json!([1, 0])),
        (
            same(&[2, 10, 9], &[10, 1, 3]),
            chip(json!({"combineConvGroupsFactor": [4]})),
            "combine_conv_groups_factor",
            json!(4),
        ),
        (same(&[2, 4, 9], &[4, 4, 3]), json!({}), "extra_field_dims", json!(1)),
        (same(&[2, 4, 3, 3], &[4, 4, 1, 1]), chip(json!({"swapOperands": false})), "flatten_dims", json!([0, 1, 2])),
        (upsampling, json!({}), "dilate_post_conv", json!([1, 0])),
    ] {
        assert_eq!(forced("ipu2", Half, layer, "float", constraints)["transform"][name], expected, "{name}");
    }
}

#[test]
fn loops_and_reductions_of_one_two_and_three_stages_match_the_reference() {
    for (partition, stages, times) in [
        (json!({"inChanSplit": {"parallel": 5, "serial": 3}}), 1, 3),
        (json!({"inChanSplit": {"parallel": 20, "serial": 1}, "outChanSplit": {"serial": 2}}), 2, 2),
        (json!({"inChanSplit": {"parallel": 130, "serial": 1}}), 3, 1),
    ] {
        let mut pins = json!({"method": {"type": "HMAC"}, "0": {"partition": partition}});
        pins["0"]["transform"] = json!({"swapOperands": false});
        let job = job(machine("ipu2", 256), Float, product([3, 260, 4]), json!({"plan_constraints": pins}));
        let profile = assert_exact(&mut Rng::with_seed(0), &job, Pass::Forward).program().unwrap().profile().unwrap();
        let reductions = profile.steps.iter().filter(|step| step.name == "forward: reduce");
        assert_eq!(reductions.map(|step| step.times).collect::<Vec<_>>(), vec![times; stages]);
    }
}

#[test]
fn fully_connected_layers_are_exact_with_joint_and_separate_plans() {
    let mut joint = [0, 0];
    for (_, mut rng) in cases(80) {
        let layer = ConvParams {
            groups: rng.choice([1, 1, 3]).unwrap(),
            ..product([rng.choice([1, 4, 9, 40]).unwrap(), rng.usize(1..90), rng.usize(1..90)])
        };
        let job = random_job(&mut rng, layer, &["fc_training_fwd"]);
        Pass::ALL
            .into_iter()
            .for_each(|pass| joint[usize::from(assert_exact(&mut rng, &job, pass).plan().is_joint())] += 1);
    }
    assert!(joint.iter().all(|&count| count > 20), "{joint:?}");
}

#[test]
fn a_training_step_gives_the_output_the_input_gradient_and_the_new_weights() {
    for (seed, mut rng) in cases(120) {
        let (layer, pass) = match seed % 2 {
            0 => (random_layer(&mut rng, 1e5), "training_fwd"),
            _ => (product([rng.choice([1, 4, 9]).unwrap(), rng.usize(1..90), rng.usize(1..90)]), "fc_training_fwd"),
        };
        let mut job = random_job(&mut rng, layer.clone(), &[pass]);
        job.input_type = job.output_type;
        if layer.multiply_adds() == 0.0 {
            continue;
        }
        let [x, w, dy] = [Role::Input, Role::Weights, Role::Output].map(|role| small_integers(&mut rng, &layer, role));
        let dw = reference::convolve(&layer, Pass::WeightGrad, &x, &dy);
        let expected = [
            reference::convolve(&layer, Pass::Forward, &x, &w),
            reference::convolve(&layer, Pass::InputGrad, &dy, &w),
            w.iter().zip(dw).map(|(w, dw)| w - 0.5 * dw).collect(),
        ];
        let results = lower::training_step(&job, 0.5).unwrap().simulate(vec![x, w, dy], None).unwrap();
        for (name, (result, expected)) in ["y", "dx", "w"].iter().zip(results.iter().zip(&expected)) {
            assert!(result == expected, "seed {seed}: {name} of {job:?}");
        }
    }
}

#[test]
fn a_general_product_scales_and_adds() {
    let job = job(machine("ipu2", 64), Half, product([9, 70, 20]), json!({"pass": "none_matmul"}));
    let [a, b, c] = [Role::Input, Role::Weights, Role::Output]
        .map(|role| small_integers(&mut Rng::with_seed(role as u64), &job.layer, role));
    let sums = reference::convolve(&job.layer, Pass::Forward, &a, &b);
    let expected: Vec<_> = sums.iter().zip(&c).map(|(sum, c)| 2.0 * sum - 3.0 * c).collect();
    assert_eq!(
        lower::gemm(&Plan::new(&job).unwrap(), 2.0, -3.0).unwrap().simulate(vec![a, b, c], None).unwrap(),
        [expected]
    );
}

#[test]
fn layers_side_by_side_have_tiles_of_their_own_and_finish_sooner() {
    let layers = [
        same(&[1, 16, 7, 7], &[16, 16, 1, 1]),
        same(&[1, 32, 7, 7], &[32, 32, 3, 3]),
        same(&[1, 8, 7, 7], &[8, 8, 3, 3]),
    ];
    let together =
        MultiPlan::new(&layers.clone().map(|layer| job(machine("ipu2", 1472), Half, layer, json!({})))).unwrap();
    assert!(together.cycles < together.sequential_cycles);
    let starts = together.first_tiles.clone().unwrap();
    let ends: Vec<_> =
        starts.iter().zip(&together.plans).map(|(first, plan)| first + plan.pass().partition.tiles()).collect();
    assert!(
        ends.iter().zip(starts[1..].iter().chain(&[1472])).all(|(end, next)| end <= next),
        "{starts:?} to {ends:?}"
    );

    let rng = &mut Rng::with_seed(0);
    let operands =
        layers.each_ref().map(|layer| [Role::Input, Role::Weights].map(|role| small_integers(rng, layer, role)));
    let expected = layers.iter().zip(&operands).map(|(layer, [x, w])| reference::convolve(layer, Pass::Forward, x, w));
    let program = together.program().unwrap();
    assert_eq!(program.simulate(operands.concat(), None).unwrap(), expected.collect::<Vec<_>>());
    let alone =
        |plan: &Plan| Simulation::new(plan.job(), Pass::Forward).unwrap().program().unwrap().profile().unwrap().cycles;
    assert!(program.profile().unwrap().cycles < together.plans.iter().map(alone).sum());
}

#[test]
fn layers_with_too_few_tiles_to_share_run_one_after_another() {
    let jobs = [4, 8]
        .map(|channels| job(machine("ipu2", 16), Half, same(&[1, channels, 7, 7], &[8, channels, 3, 3]), json!({})));
    let together = MultiPlan::new(&jobs).unwrap();
    assert_eq!(
        (together.first_tiles, together.cycles),
        (None, jobs.iter().map(|job| Plan::new(job).unwrap().cycles()).sum())
    );
}

/// The sums of `len` ones, each for an output of its own, on one tile.
fn sums_of_ones(len: usize, mut options: Value) -> Vec<f64> {
    // Each block of two channels adds 1, which a half above 2048 cannot take.
    options["plan_constraints"] = json!({"method": {"type": "HMAC"}, "inChansPerGroup": 2});
    let job = job(machine("ipu2", 1), Half, product([1, 2 * len, 16]), options);
    simulate(&job, &Simulation::new(&job, Pass::Forward).unwrap(), [&vec![0.5; 2 * len], &vec![1.0; 32 * len]])
}

#[test]
fn half_partials_stall_where_float_partials_and_stochastic_rounding_do_not() {
    assert_eq!(sums_of_ones(4000, json!({})), [4000.0; 16]);
    assert_eq!(sums_of_ones(4000, json!({"partials_type": "half"})), [2048.0; 16]);
    let seeded = |seed: u64| sums_of_ones(4000, json!({"partials_type": "half", "stochastic_rounding": seed}));
    let mean = seeded(1).iter().sum::<f64>() / 16.0;
    assert!((mean - 4000.0).abs() < 50.0, "{mean}");
    assert!(seeded(1) == seeded(1) && seeded(1) != seeded(2));
}

#[test]
fn each_narrower_type_costs_precision() {
    let (layer, mut rng) = (same(&[1, 256, 6, 6], &[16, 256, 3, 3]), Rng::with_seed(0));
    let mut halves = |role| {
        let shape = layer.shape(role);
        values(&tensor(DType::F16, &shape, (0..shape.iter().product()).map(|_: usize| rng.f64() - 0.5)))
    };
    let (x, w) = (halves(Role::Input), halves(Role::Weights));
    let exact = reference::convolve(&layer, Pass::Forward, &x, &w);
    let error = |input, options| {
        let job = job(machine("ipu21", 4), input, layer.clone(), options);
        let result = simulate(&job, &Simulation::new(&job, Pass::Forward).unwrap(), [&x, &w]);
        (result.iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
            / exact.iter().map(|b| b * b).sum::<f64>())
        .sqrt()
    };
    let errors = [
        error(Float, json!({})),
        error(Half, json!({})),
        error(Half, json!({"partials_type": "half"})),
        error(Quarter, json!({})),
    ];
    // One rounding to half costs about 2e-4, and the hundred or so of half partials several times that.
    let expected = [0.0..2e-6, 1e-4..3e-4, 6e-4..4e-3, 2e-2..6e-2];
    assert!(errors.iter().zip(expected).all(|(error, range)| range.contains(error)), "{errors:?}");
}

#[test]
fn fp8_operands_keep_their_own_formats_and_scales() {
    let (layer, rng) = (same(&[1, 40, 5, 5], &[6, 40, 3, 3]), &mut Rng::with_seed(0));
    let [x, w] = [(Role::Input, DType::F143, 9), (Role::Weights, DType::F152, -12)].map(|(role, dtype, scale)| {
        let scaled = small_integers(rng, &layer, role).into_iter().map(|value| value * 2f64.powi(scale));
        tensor(Format::new(dtype, scale).unwrap(), &layer.shape(role), scaled)
    });
    for target in ["ipu2", "ipu21"] {
        let mut y = tensor(DType::F32, &layer.shape(Role::Output), []);
        let simulation =
            Simulation::new(&Job::new(machine(target, 32), Quarter, layer.clone()), Pass::Forward).unwrap();
        simulation.run(&x.view(), &w.view(), &Epilogue::default(), &mut y.view_mut()).unwrap();
        assert_eq!(values(&y), reference::convolve(&layer, Pass::Forward, &values(&x), &values(&w)));
    }
}

#[test]
fn the_epilogue_follows_the_products_even_where_there_are_none() {
    for (seed, mut rng) in cases(40) {
        let mut layer = random_layer(&mut rng, 1e5);
        match seed % 8 {
            0 => layer.in_channels_per_group = 0,
            1 => layer.batch = 0,
            _ => {}
        }
        let (job, shape) = (random_job(&mut rng, layer.clone(), &["none"]), layer.shape(Role::Output));
        let [x, w] = [Role::Input, Role::Weights]
            .map(|role| tensor(job.input_type.dtype(), &layer.shape(role), small_integers(&mut rng, &layer, role)));
        let bias = tensor(DType::F32, &shape[1..2], (0..shape[1]).map(|channel| channel as f64 - 3.0));
        let residual = tensor(DType::F16, &shape, small_integers(&mut rng, &layer, Role::Output));
        let epilogue =
            Epilogue { bias: Some(&bias.view()), residual: Some(&residual.view()), activation: Some(Activation::Relu) };
        let mut y = tensor(job.output_type.dtype(), &shape, []);
        Simulation::new(&job, Pass::Forward).unwrap().run(&x.view(), &w.view(), &epilogue, &mut y.view_mut()).unwrap();

        let (sums, field) = (
            reference::convolve(&layer, Pass::Forward, &values(&x), &values(&w)),
            shape[2..].iter().product::<usize>(),
        );
        let finished = |(at, (sum, residual)): (usize, (&f64, f64))| {
            (sum + residual + (at / field % shape[1]) as f64 - 3.0).max(0.0)
        };
        assert_eq!(
            values(&y),
            sums.iter().zip(values(&residual)).enumerate().map(finished).collect::<Vec<_>>(),
            "seed {seed}"
        );
    }
}

#[test]
fn an_infinity_reaches_only_the_outputs_that_it_is_a_factor_of() {
    for (seed, mut rng) in cases(150) {
        let layer = random_layer(&mut rng, 5e4);
        let mut job = random_job(&mut rng, layer.clone(), &["none"]);
        job.input_type = job.output_type;
        let pass = Pass::ALL[seed as usize % 3];
        let mut operands = [0, 1].map(|at| small_integers(&mut rng, &layer, pass.roles()[at]));
        let spoilt = &mut operands[rng.usize(..2)];
        rng.choice(spoilt.iter_mut()).into_iter().for_each(|value| *value = f64::INFINITY);
        let result = simulate(&job, &Simulation::new(&job, pass).unwrap(), [&operands[0], &operands[1]]);
        let expected = reference::convolve(&layer, pass, &operands[0], &operands[1]);
        assert!(
            result.iter().zip(expected).all(|(a, b)| *a == b || (a.is_nan() && b.is_nan())),
            "seed {seed}: {pass:?} of {job:?}"
        );
    }
}
