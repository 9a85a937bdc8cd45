//! The command on tile machines.

mod common;

use common::Sandbox;

const LAYER: &str = "--input 2,32,9,9 --weights 32,32,3,3 --padding 1 --input-type half --tiles 48";

#[test]
fn plan_gives_plans_profiles_curves_candidates_and_constraints() {
    let sandbox = Sandbox::new();
    let asked = |flags: &str| sandbox.json(&format!("plan {LAYER} --target ipu2 {flags}"))[0].take();
    let plan = asked("");
    assert!(plan["plan"]["tiles_used"].as_u64().unwrap() <= 48);
    assert_eq!(asked("--curve")["curve"].as_array().unwrap().last().unwrap()["cycles"], plan["cycles"]);
    assert!(asked("--profile-training")["cycles"].as_u64() > asked("--profile")["cycles"].as_u64());
    assert_eq!(asked("--candidates")["candidates"][0]["method"], "amp");
    let pinned = asked(&format!("--option planConstraints={}", asked("--poplibs")["constraints"]));
    assert!(pinned["cycles"].as_u64() >= plan["cycles"].as_u64());

    assert!(sandbox.expect(0, &format!("plan {LAYER} --target ipu2 --profile")).0.contains("forward: convolve"));
    assert_eq!(sandbox.json("plan --target ipu2 --only layer4.2 --together")["plans"].as_array().unwrap().len(), 3);
    sandbox.refuses("plan --only layer4.2 --curve", "needs a tile machine");
    sandbox.refuses(&format!("plan {LAYER} --target ipu2 --memory-limit 8"), "the least that would do");
}

#[test]
fn run_simulates_and_checks() {
    let sandbox = Sandbox::new();
    let error = |flags: &str| {
        let layer = sandbox.json(&format!("run {LAYER} --target ipu2 {flags}"))["layers"][0].take();
        assert!(layer["correct"] == true && layer["seconds"].is_null() && layer["predicted_unit"] == "cycles");
        layer["error"].as_f64().unwrap()
    };
    assert!(error("--option partials_type=half") > 1.5 * error(""));
    sandbox.refuses(&format!("run {LAYER} --target ipu2 --tune"), "simulated");
}

#[test]
fn a_printed_machine_can_be_changed_and_used() {
    let sandbox = Sandbox::new();
    let text = sandbox.expect(0, "targets --toml ipu2").0;
    std::fs::write(sandbox.path("slow.toml"), text.replace("half_float = 8", "half_float = 2")).unwrap();
    let cycles = |target: &str| sandbox.json(&format!("plan {LAYER} --target {target}"))[0]["cycles"].as_u64();
    assert!(cycles("slow.toml") > cycles("ipu2"));
}
