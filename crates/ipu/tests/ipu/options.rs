//! Each option's effect on the plan or the program.

use serde_json::{Value, json};
use tilewright_core::Pass;
use tilewright_ipu::Precision::{Float, Half};
use tilewright_ipu::program::Profile;
use tilewright_ipu::{Constraints, Job, Options, PassPlan, Plan, Simulation, Transform, candidates};

use crate::layers::product;
use crate::support::{job, machine, resnet, same, simulate};

fn plan(job: Job) -> PassPlan {
    Plan::new(&job).unwrap().pass().clone()
}

fn profile(job: Job) -> Profile {
    tilewright_ipu::profile(&job, false).unwrap().profile
}

fn has_step(profile: &Profile, name: &str) -> bool {
    profile.steps.iter().any(|step| step.name.contains(name))
}

/// A job under the constraints of its own plan, with one option changed.
fn repinned(mut job: Job, change: impl FnOnce(&mut Options)) -> Job {
    job.options.plan_constraints = Plan::new(&job).unwrap().poplibs_constraints().unwrap();
    change(&mut job.options);
    job
}

fn deep_product(options: Value) -> Job {
    job(machine("ipu1", 1216), Half, product([16, 40_000, 16]), options)
}

#[test]
fn poplibs_names_and_quoted_values_are_read() {
    let theirs = json!({
        "availableMemoryProportion": "0.25", "pass": "TRAINING_WU", "partialsType": "half", "partialsType.interTile": "half",
        "partialsType.interIPU": "half", "use128BitConvUnitLoad": "true", "enableMultiStageReduce": "false",
        "planConstraints": r#"{"0": {"partition": {"batchSplit": "2"}}}"#, "disableSRForAMPVertices": "true",
    });
    let ours = json!({
        "available_memory_proportion": 0.25, "pass": "training_wu", "partials_type": "half", "inter_tile_partials_type": "half",
        "inter_ipu_partials_type": "half", "use_128bit_conv_unit_load": true, "enable_multi_stage_reduce": false,
        "plan_constraints": {"0": {"partition": {"batchSplit": 2}}}, "disable_sr_for_amp_vertices": true,
    });
    assert_eq!(Options::from_value(theirs).unwrap(), Options::from_value(ours.clone()).unwrap());
    assert_ne!(Options::from_value(ours).unwrap(), Options::default());
}

#[test]
fn narrower_partials_are_faster() {
    let [float, between, half] =
        [json!({}), json!({"partialsType.interTile": "half"}), json!({"partialsType": "half"})]
            .map(|options| plan(resnet(options)));
    assert_eq!(
        [&float, &between, &half].map(|plan| (plan.candidate.partial_type, plan.result_type)),
        [(Float, Float), (Float, Half), (Half, Half)]
    );
    assert!(half.estimate.cycles() < between.estimate.cycles() && between.estimate.cycles() < float.estimate.cycles());
}

#[test]
fn wide_loads_and_fast_reductions_shorten_their_own_steps() {
    let wide = |on| repinned(resnet(json!({})), |options| options.use_128bit_conv_unit_load = on);
    assert!(plan(wide(true)).estimate.each.partial_calc < plan(wide(false)).estimate.each.partial_calc);
    assert!(profile(wide(true)).cycles < profile(wide(false)).cycles);
    let pins = json!({"method": {"type": "AMP"}, "0": {"partition": {"inChanSplit": {"parallel": 4}}}});
    let fast = |on| {
        job(
            machine("ipu1", 4),
            Half,
            product([32, 256, 32]),
            json!({"enable_fast_reduce": on, "plan_constraints": pins}),
        )
    };
    assert!(plan(fast(true)).estimate.each.reduce < plan(fast(false)).estimate.each.reduce);
    assert!(profile(fast(true)).cycles < profile(fast(false)).cycles);
}

#[test]
fn a_deep_reduction_has_one_stage_if_told_to() {
    let stages = |on: bool| {
        let profile = profile(deep_product(json!({"enable_multi_stage_reduce": on})));
        profile.steps.iter().filter(|step| step.name == "forward: reduce").count()
    };
    assert!(stages(false) == 1 && stages(true) > 1);
}

#[test]
fn transforms_can_be_turned_off_and_on() {
    let stem = |options| job(machine("ipu2", 1472), Half, same(&[4, 3, 64, 64], &[32, 3, 5, 5]), options);
    let untouched = Transform { combine_conv_groups_factor: 1, ..Transform::default() };
    assert_ne!(*plan(stem(json!({}))).transform(), untouched);
    assert_eq!(*plan(stem(json!({"disable_transformations": true}))).transform(), untouched);

    let layer =
        tilewright_core::ConvParams::from_shapes(&[1, 64, 30, 30], &[64, 64, 3, 3], &Default::default()).unwrap();
    let expanded =
        |on: bool| plan(job(machine("ipu2", 1472), Half, layer.clone(), json!({"enableTileLevelExpandDims": on})));
    assert!(
        expanded(false).transform().tile_expand_dims.is_empty()
            && !expanded(true).transform().tile_expand_dims.is_empty()
    );
}

#[test]
fn the_pass_and_the_experimental_estimate_change_the_cost_of_rearranging() {
    let copying = |change: fn(&mut Options)| {
        plan(repinned(resnet(json!({"partialsType": "half"})), change)).estimate.each.transform_copy
    };
    let update = copying(|options| options.pass = tilewright_ipu::Pass::TrainingWu);
    assert!(copying(|_| {}) == 0 && update > 0);
    assert_ne!(
        update,
        copying(|options| (options.pass, options.experimental_conv_transforms_estimates) =
            (tilewright_ipu::Pass::TrainingWu, true))
    );
}

#[test]
fn slic_and_vmac_can_be_kept_to_sixteen_groups() {
    let options = json!({"partialsType": "half", "experimental.slicVmac16": true});
    let listed =
        candidates(&job(machine("ipu2", 64), Half, same(&[1, 64, 8, 8], &[64, 1, 3, 3]), options), false, false)
            .unwrap();
    let grouped: Vec<_> =
        listed.iter().filter(|candidate| ["SLIC", "VMAC"].contains(&candidate.method.name())).collect();
    assert!(!grouped.is_empty() && grouped.iter().all(|candidate| candidate.conv_groups_per_group == 16));
}

#[test]
fn constraints_are_written_to_a_file_named_for_the_pass() {
    let folder = tempfile::tempdir().unwrap();
    for (pass, suffix) in [("inference_fwd", "FWD"), ("training_bwd", "BWD"), ("training_wu", "WU")] {
        let plan =
            Plan::new(&resnet(json!({"pass": pass, "planConstraintsOutputFilename": folder.path().join("Layer")})))
                .unwrap();
        let text = std::fs::read_to_string(folder.path().join(format!("Layer_{suffix}.json"))).unwrap();
        assert_eq!(Constraints::from_json(&text).unwrap(), plan.constraints());
        assert_eq!(Constraints::from_json(&format!("\u{feff}{text}")).unwrap(), plan.constraints());
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn dithering_moves_a_small_layer_to_other_tiles() {
    let first_tile = |channels, on: bool| {
        let job = job(
            machine("ipu2", 1472),
            Half,
            same(&[1, channels, 4, 4], &[16, channels, 1, 1]),
            json!({"enableConvDithering": on, "remapOutputTensor": false}),
        );
        profile(job).tile_bytes.iter().position(|&bytes| bytes > 0).unwrap()
    };
    assert_eq!([16, 32].map(|channels| first_tile(channels, false)), [0, 0]);
    assert_ne!(first_tile(16, true), first_tile(32, true));
}

#[test]
fn remapping_gathering_and_cycle_counts_add_steps() {
    let one_channel_at_a_time = |mut options: Value| {
        options["plan_constraints"] = json!({"method": {"type": "HMAC"}, "0": {"transform": {"swapOperands": false}}});
        profile(job(machine("ipu2", 16), Half, same(&[1, 8, 6, 6], &[16, 8, 3, 3]), options))
    };
    let usual = one_channel_at_a_time(json!({}));
    assert!(has_step(&usual, "result: rearrange") && !has_step(&usual, "cycle counter"));
    assert!(!has_step(&one_channel_at_a_time(json!({"remapOutputTensor": false})), "result: rearrange"));
    assert!(has_step(&one_channel_at_a_time(json!({"insertTransformsCycleCountProgs": true})), "cycle counter"));
    let gathered = one_channel_at_a_time(json!({"gatherConvOutput": true}));
    assert_eq!(
        (gathered.steps.len(), &gathered.steps[usual.steps.len()].vertices[..]),
        (usual.steps.len() + 1, &["copy".to_string()][..])
    );
}

#[test]
fn amp_vertices_can_be_kept_from_rounding_stochastically() {
    let result = |mut options: Value| {
        (options["partialsType"], options["planConstraints"]) = (json!("half"), json!({"method": {"type": "AMP"}}));
        let job = job(machine("ipu2", 1), Half, product([8, 512, 16]), options);
        simulate(&job, &Simulation::new(&job, Pass::Forward).unwrap(), [&[0.3; 8 * 512], &[0.7; 16 * 512]])
    };
    assert_ne!(result(json!({"stochastic_rounding": 1})), result(json!({})));
    assert_eq!(result(json!({"stochastic_rounding": 1, "disableSRForAMPVertices": true})), result(json!({})));
}
