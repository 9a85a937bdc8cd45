//! Estimates, limits, curves and constraints.

use serde_json::json;
use tilewright_core::Error;
use tilewright_ipu::Precision::{Float, Half, Quarter};
use tilewright_ipu::{Constraints, Job, Machine, Plan, Split, candidates, memory_curve};

use crate::layers::{product, random_layer};
use crate::support::{cases, job, machine, resnet, same};

fn pinned(job: &Job, constraints: &Constraints) -> Plan {
    let mut job = job.clone();
    job.options.plan_constraints = Constraints::from_json(&constraints.to_value().to_string()).unwrap();
    Plan::new(&job).unwrap()
}

/// These figures stand in a log of PopLibs' planner that Graphcore published.
#[test]
fn the_estimate_reproduces_a_published_log() {
    let layer = job(machine("ipu1", 1216), Half, same(&[4, 256, 14, 14], &[256, 256, 3, 3]), json!({}));
    let update = layer.for_pass(tilewright_core::Pass::WeightGrad);
    let plan = pinned(&update, &Plan::new(&update).unwrap().poplibs_constraints().unwrap());
    let (estimate, tiles) = (plan.pass().estimate, plan.pass().partition.tiles());
    assert_eq!((tiles, plan.temp_bytes(), estimate.each.reduce), (1120, 51072, 3756));
    assert_eq!([estimate.exchange.input, estimate.exchange.weights, estimate.exchange.reduce_first], [4178, 359, 3696]);
}

#[test]
fn candidates_come_by_useful_rate() {
    let listed = |layer| {
        candidates(&job(machine("ipu2", 1472), Half, layer, json!({"partials_type": "half"})), false, false).unwrap()
    };
    assert_eq!(listed(same(&[1, 64, 8, 8], &[64, 64, 3, 3]))[0].summary(), "AMP 1x4x16 on 16 units");
    assert_eq!(listed(same(&[1, 64, 8, 8], &[64, 1, 3, 3]))[0].summary(), "SLIC 4x1x1 on 2 chains");
}

#[test]
fn constraints_give_the_same_plan_and_the_export_is_no_better() {
    for (seed, mut rng) in cases(150) {
        let (layer, pass) = match seed % 3 {
            0 => (
                product([(); 3].map(|()| rng.usize(1..300))),
                rng.choice(["fc_training_fwd", "fc_training_bwd", "fc_training_wu"]),
            ),
            _ => (random_layer(&mut rng, 1e7), rng.choice(["none", "training_fwd", "training_wu", "none_matmul"])),
        };
        let options = json!({
            "pass": pass, "partials_type": rng.choice(["half", "float"]), "enable_tile_level_expand_dims": rng.bool(),
            "available_memory_proportion": rng.choice([0.0, 0.6]),
        });
        let machine = machine(rng.choice(Machine::BUILTIN).unwrap(), rng.u64(1..400));
        let job = job(machine, rng.choice([Float, Half, Quarter]).unwrap(), layer, options);
        let plan = Plan::new(&job).unwrap();
        plan.check().unwrap();
        assert_eq!(pinned(&job, &plan.constraints()).passes(), plan.passes(), "seed {seed}");
        let terms = plan.explain().terms.iter().map(|term| term.time).sum::<f64>();
        assert_eq!(terms, plan.cycles() as f64);

        let export = plan.poplibs_constraints().unwrap();
        assert!(!export.to_value().to_string().contains("tilewright"));
        if seed % 3 > 0 && job.memory_limit().is_some() {
            assert!(pinned(&job, &export).cycles() >= plan.cycles(), "seed {seed}");
        }
    }
}

#[test]
fn a_split_larger_than_its_share_needs_can_win() {
    // PopLibs takes only the smallest split that gives each share.
    let beats_poplibs = |channels: usize| {
        let job = job(machine("ipu2", 1472), Half, same(&[1, 20, 30, 30], &[channels, 20, 3, 3]), json!({}));
        let plan = Plan::new(&job).unwrap();
        plan.cycles() < pinned(&job, &plan.poplibs_constraints().unwrap()).cycles()
    };
    assert!((8..200).step_by(12).any(beats_poplibs));
}

#[test]
fn the_curve_has_the_plan_for_every_limit() {
    let fully_connected = job(machine("ipu2", 64), Half, product([16, 300, 200]), json!({"pass": "fc_training_fwd"}));
    for mut job in [resnet(json!({})), fully_connected] {
        let curve = memory_curve(&job).unwrap();
        assert!(curve.len() > 5 && curve.is_sorted_by(|a, b| a.temp_bytes < b.temp_bytes && a.cycles > b.cycles));
        for pair in curve.windows(2).step_by(4) {
            job.options.memory_limit = Some(pair[1].temp_bytes - 1);
            let plan = Plan::new(&job).unwrap();
            assert_eq!(plan.training_cycles().unwrap_or(plan.cycles()), pair[0].cycles);
        }
        let least = curve[0].temp_bytes;
        job.options.memory_limit = Some(least - 1);
        assert_eq!(Plan::new(&job), Err(Error::MemoryLimit { limit: least - 1, least }));
    }
}

#[test]
fn a_proportion_of_zero_asks_for_the_least_memory() {
    let smallest = Plan::new(&resnet(json!({"available_memory_proportion": 0}))).unwrap();
    assert_eq!(smallest.temp_bytes(), memory_curve(&resnet(json!({}))).unwrap()[0].temp_bytes);
    assert!(smallest.pass().partition.iterations() > 1);
}

#[test]
fn a_joint_plan_keeps_each_weight_on_one_tile_through_a_training_step() {
    let job = job(machine("ipu2", 1472), Half, product([4, 2048, 2048]), json!({"pass": "fc_training_fwd"}));
    let plan = Plan::new(&job).unwrap();
    assert!(plan.is_joint() && plan.pass().partition[Split::Out] == 1);
    assert_eq!(plan.training_cycles(), Some(plan.cycles()));
    let steps = tilewright_ipu::profile(&job, true).unwrap().profile.steps;
    assert!(steps.iter().all(|step| !step.name.contains("w: rearrange")), "{steps:?}");
}
