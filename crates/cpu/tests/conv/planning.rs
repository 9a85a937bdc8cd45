//! Constraints, memory limits and other machines.

use fastrand::Rng;
use tilewright_core::{ConvParams, DType, Error, Layout, MemoryOrder, Pass};
use tilewright_cpu::conv::{Constraints, ConvJob, ConvPlan, Lanes};
use tilewright_cpu::{Machine, Options};

use crate::case::{Case, layer, seeds};
use crate::methods::{random_plan, toom_cook};
use crate::samples::{ROUNDS, options};

fn job(params: ConvParams, pass: Pass) -> ConvJob {
    let layouts = pass.roles().map(|role| Layout::contiguous(&params.shape(role)).unwrap());
    ConvJob { params, pass, layouts, dtypes: [DType::F32; 3], packed: false }
}

#[test]
fn a_plans_constraints_give_it_again() {
    for seed in seeds(ROUNDS / 2) {
        let random = &mut Rng::with_seed(seed);
        let (case, options) = (Case::random(random), options(random));
        let plan = case.plan(&options).unwrap();
        let again = case.plan(&Options { plan_constraints: plan.constraints(), ..options }).unwrap();
        assert_eq!((again.constraints(), again.seconds()), (plan.constraints(), plan.seconds()));
        let explanation = random_plan(random, &case).explain();
        let terms: f64 = explanation.terms.iter().map(|term| term.time).sum();
        assert!((terms / explanation.time - 1.0).abs() < 1e-9, "{explanation}");
    }
}

#[test]
fn a_refused_memory_limit_names_the_least_that_does() {
    let mut refusals = 0;
    for seed in seeds(ROUNDS / 3) {
        let random = &mut Rng::with_seed(seed);
        let (case, options) = (Case::random(random), options(random));
        let within = |limit: u64| case.plan(&Options { memory_limit: Some(limit), ..options.clone() });
        let plan = match within(random.choice([0, 0, 3000, 20_000]).unwrap()) {
            Err(Error::MemoryLimit { least, .. }) => {
                refusals += 1;
                assert!(within(least - 1).is_err());
                within(least)
            }
            other => other,
        };
        case.check(&plan.unwrap(), &case.expected());
    }
    assert!(refusals > 0);
}

#[test]
fn constraints_that_cannot_be_met_are_named() {
    let case = Case::new(
        &mut Rng::new(),
        layer(&[1, 4, 8, 8], &[4, 4, 3, 3], [1; 4], false),
        Pass::Forward,
        MemoryOrder::default(),
    );
    let free = Constraints::default;
    for (plan_constraints, cause) in [
        (Constraints { vectors: Some(9), ..free() }, "vectors is 9"),
        (Constraints { workers: Some(0), ..free() }, "workers is 0"),
        (Constraints { fold_phases: Some(true), ..free() }, "transposed"),
        (Constraints { algorithms: Some(vec![None]), ..free() }, "has 2 axes"),
        (Constraints { algorithms: Some(vec![toom_cook(9, 3), None]), ..free() }, "at most 8 points"),
        (
            Constraints { algorithms: Some(vec![toom_cook(2, 3); 2]), lanes: Some(Lanes::Outputs), ..free() },
            "lanes run along",
        ),
    ] {
        let message = case.plan(&Options { plan_constraints, ..Options::default() }).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn plans_for_64_cores_keep_them_all_busy() {
    let machine = Machine { threads: 64, l3_bytes: 256 << 20, ..Machine::host().clone() };
    for params in [
        layer(&[32, 64, 56, 56], &[64, 64, 3, 3], [1; 4], false),
        layer(&[1, 256, 128, 128], &[256, 256, 3, 3], [1; 4], false),
        layer(&[32, 1024, 14, 14], &[256, 1024, 1, 1], [1, 0, 1, 1], false),
        layer(&[32, 96, 56, 56], &[96, 1, 7, 7], [1, 3, 1, 96], false),
        layer(&[32, 3, 224, 224], &[64, 3, 7, 7], [2, 3, 1, 1], false),
    ] {
        for pass in Pass::ALL {
            let job = job(params.clone(), pass);
            let plan = |plan_constraints| {
                ConvPlan::new(&job, &machine, &Options { plan_constraints, ..Options::default() }).unwrap()
            };
            // Cores share their memory, so only the rest can shrink in proportion.
            let working = |plan: &ConvPlan| -> f64 {
                plan.explain().terms.iter().filter(|term| term.name != "memory").map(|term| term.time).sum()
            };
            let all = plan(Constraints::default());
            let one = plan(Constraints { workers: Some(1), ..all.constraints() });
            assert_eq!(all.constraints().workers, Some(64), "{}", all.explain());
            assert!(working(&one) / working(&all) > 48.0, "{}{}", one.explain(), all.explain());
        }
    }
}

#[test]
fn huge_layers_plan_within_the_default_memory() {
    for params in [
        layer(&[1, 1, 64, 64, 64], &[1, 1, 25, 25, 25], [1, 0, 1, 1], false),
        layer(&[1, 28, 514, 514, 258], &[32, 28, 3, 3, 3], [1; 4], false),
        layer(&[1 << 20, 4096, 9], &[1 << 16, 4096, 3], [1; 4], false),
        layer(&[1, 1, 1 << 36], &[1, 1, 1 << 20], [1, 0, 1, 1], false),
        layer(&[1, 1026, 224], &[1026, 1, 1024], [256, 0, 1, 1], true),
    ] {
        for pass in Pass::ALL {
            let plan = ConvPlan::new(
                &job(params.clone(), pass),
                Machine::host(),
                &Options { threads: Some(2), ..Options::default() },
            );
            assert!(plan.unwrap().scratch_bytes() <= 200 << 20);
        }
    }
}
