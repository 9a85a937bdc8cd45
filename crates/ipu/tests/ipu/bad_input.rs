//! Options, constraints, machines and layers that are refused, or are strange and must not panic.

use serde_json::{Value, json};
use tilewright_ipu::Precision::{Float, Half, Quarter};
use tilewright_ipu::{ConvUnits, Job, Machine, Options, Plan, lower, profile};

use crate::layers::{product, random_layer};
use crate::support::{assert_exact, assert_refused, cases, job, machine, resnet, same};

#[test]
fn a_bad_option_is_named() {
    for (options, causes) in [
        (json!({"partial_type": "half"}), &["\"partial_type\"", "did you mean \"partials_type\""][..]),
        (json!({"availableMemory": 0.3}), &["did you mean \"availableMemoryProportion\""]),
        (json!({"pass": "training"}), &["pass", "training_fwd"]),
        (json!({"partials_type": "quarter"}), &["partials_type", "half or float"]),
        (json!({"available_memory_proportion": -0.1}), &["-0.1", "0 (least memory) or more"]),
        (json!({"enable_fast_reduce": "maybe"}), &["enable_fast_reduce", "boolean"]),
        (json!({"partialsType": "half", "partials_type": "half"}), &["give only one"]),
        (json!({"planConstraints": "plan.json"}), &["plan.json", "not a file's name"]),
    ] {
        assert_refused(Options::from_value(options), causes);
    }
}

#[test]
fn malformed_and_unsatisfiable_constraints_say_why() {
    let plan = |constraints: Value| {
        let options = Options::from_value(json!({"plan_constraints": constraints}))?;
        Plan::new(&Job { options, ..resnet(json!({})) })
    };
    let partition = |splits: Value| json!({"0": {"partition": splits}});
    for (constraints, causes) in [
        (json!("{\"method\": "), &["malformed", "line 1"][..]),
        (json!({"2": {}}), &["malformed", "unknown field `2`"]),
        (json!({"method": {"convUnits": 8}}), &["missing field `type`"]),
        (json!({"method": {"type": "FFT"}}), &["FFT", "OUTER_PRODUCT"]),
        (partition(json!({"batchSplit": 0})), &["0.partition.batchSplit", "nonzero"]),
        (partition(json!({"fieldSplit": {"2": 1}})), &["fieldSplit names axis 2"]),
        (partition(json!({"kernelSplit": {"1": 2}})), &["no plan", "innermost kernel axis"]),
        (partition(json!({"fieldSplit": {"0": 28, "1": 28}, "batchSplit": 4})), &["no plan", "1472 tiles"]),
        (json!({"method": {"type": "AMP", "convUnits": 5}}), &["no plan", "no vertex"]),
        (json!({"0": {"transform": {"combineConvGroupsFactor": [4]}}}), &["no plan", "no transform"]),
    ] {
        assert_refused(plan(constraints), causes);
    }
}

#[test]
fn a_machine_file_reads_back_however_it_was_saved() {
    let machine = Machine { name: "wide".into(), exchange_bytes_per_cycle: 16, ..machine("ipu21", 100) };
    let text = machine.to_toml().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.clone().into_bytes(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        let path = folder.path().join("my machine.TOML");
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Machine::named(path.to_str().unwrap()).unwrap(), machine);
    }
    let short = "base = 'ipu21'\nname = 'wide'\ntiles = 100\nexchange_bytes_per_cycle = 16";
    assert_eq!(Machine::from_toml(short).unwrap(), machine);
}

#[test]
fn a_nonsensical_machine_file_is_refused() {
    for (text, causes) in [
        ("", &["missing field `tiles`"][..]),
        ("tiles = ", &["line 1"]),
        ("base = 'ipu3'", &["unknown tile machine \"ipu3\""]),
        ("base = 'ipu2'\nname = \"a\\u001b[2J\"", &["no control characters"]),
        ("version = 2", &["version is 2"]),
        ("base = 'ipu2'\ntile = 4", &["did you mean \"tiles\""]),
        ("base = 'ipu2'\ntiles = 0", &["tiles is 0", "from 1"]),
        ("base = 'ipu2'\ntiles = -4", &["tiles", "-4"]),
        ("base = 'ipu2'\nbytes_per_tile = '624KiB'", &["bytes_per_tile", "624KiB"]),
        ("base = 'ipu2'\nworkers_per_tile = 0", &["workers_per_tile is 0"]),
        ("base = 'ipu2'\n[conv_units]\nhalf_half = 12", &["conv_units.half_half is 12", "power of two"]),
        ("base = 'ipu2'\n[overheads]\nsynch = 1", &["synch", "`sync`"]),
    ] {
        assert_refused(Machine::from_toml(text), causes);
    }
    assert_refused(Machine::named("no such.toml"), &["machine file no such.toml"]);
}

#[test]
fn any_valid_machine_computes_the_right_result() {
    for (_, mut rng) in cases(120) {
        let [float_float, half_float, half_half, quarter_half] =
            [(); 4].map(|()| rng.choice([0, 2, 4, 16, 64, 256]).unwrap());
        let machine = Machine {
            workers_per_tile: rng.choice([1, 4, 7, 64]).unwrap(),
            exchange_bytes_per_cycle: rng.choice([1, 3, 4096]).unwrap(),
            tiles_per_shared_exchange_bus: rng.choice([1, 3, 64]).unwrap(),
            conv_units: ConvUnits { float_float, half_float, half_half, quarter_half },
            bytes_per_tile: 1 << 30,
            repeat_count_max: 16,
            ..machine("ipu2", rng.u64(1..50))
        };
        let is_product = rng.u8(..3) == 0;
        let layer = if is_product { product([(); 3].map(|()| rng.usize(1..50))) } else { random_layer(&mut rng, 1e5) };
        let options = json!({"partials_type": rng.choice(["half", "float"]), "pass": if is_product { "fc_training_fwd" } else { "none" }});
        let job = job(machine, rng.choice([Float, Half, Quarter]).unwrap(), layer, options);
        let pass = rng.choice(tilewright_core::Pass::ALL).unwrap();
        assert_exact(&mut rng, &job, pass).program().unwrap().profile().unwrap();
    }
}

#[test]
fn a_layer_too_large_for_the_machine_is_refused_quickly() {
    let on_mk2 = |layer| Job::new(machine("ipu2", 1472), Float, layer);
    assert_refused(Plan::new(&on_mk2(product([1 << 20; 3]))), &["2^48"]);
    assert_refused(Plan::new(&on_mk2(same(&[1, 1, 1 << 30], &[1, 1, 1]))), &["2^26"]);
    assert_refused(Plan::new(&on_mk2(same(&[64, 256, 512, 512], &[256, 256, 3, 3]))), &["the least that would do"]);
    assert_refused(profile(&on_mk2(product([1, 20_000, 20_000])), false), &["overflows"]);
    assert_refused(
        lower::cast(&machine("ipu2", 1472), 1 << 50, Float.dtype().into(), Half.dtype().into(), &Default::default()),
        &["overflows"],
    );
}

#[test]
fn a_profile_of_an_expanded_axis_lists_none_of_its_elements() {
    let pins = json!({"0": {"transform": {"swapOperands": false, "expandDims": [1]}}});
    let (machine, options) =
        (Machine { bytes_per_tile: 1 << 32, ..machine("ipu2", 64) }, json!({"plan_constraints": pins}));
    let expanded = profile(&job(machine, Half, same(&[1, 1, 1 << 22], &[1, 1, 4097]), options), false).unwrap();
    assert!(expanded.profile.peak_bytes > (2 << 34) / 64);
}
