//! `run`, `plan`, `conv` and `targets`.

mod common;

use std::fs;
use std::process::Stdio;

use common::Sandbox;
use serde_json::{Value, json};
use tilewright::View;
use tilewright_files::{read_tensor, write_tensor};

const LAYER: &str = "--input 1,16,14,14 --weights 32,16,3,3";

fn job(name: &str, pass: &str) -> Value {
    let layer = json!({
        "batch": 2, "groups": 2, "in_channels_per_group": 5, "out_channels_per_group": 3,
        "input_size": [9, 11], "kernel_size": [3, 2], "input": {"pad_lower": [1, 0]}, "output": {"stride": [2, 1]},
    });
    json!({"name": name, "pass": pass, "layer": layer})
}

/// A folder with `jobs.jsonl`, `x.npy`, `w.safetensors` and `bias.npy`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let jobs = ["fwd", "input_grad", "weight_grad"].map(|pass| format!("{}\n", job(pass, pass)));
    fs::write(sandbox.path("jobs.jsonl"), jobs.concat()).unwrap();
    for (name, values, shape) in [
        ("x.npy", &[1.0f32, 2.0, 3.0][..], &[1, 1, 3][..]),
        ("w.safetensors", &[1.0, 10.0], &[1, 1, 2]),
        ("bias.npy", &[-25.0], &[1]),
        ("empty.npy", &[], &[0, 1, 3]),
    ] {
        write_tensor(&sandbox.path(name).into_os_string().into(), &View::new(values, shape).unwrap()).unwrap();
    }
    sandbox
}

fn values(sandbox: &Sandbox, name: &str) -> Vec<f32> {
    read_tensor(&sandbox.path(name).into_os_string().into()).unwrap().view().to_vec().unwrap()
}

#[test]
fn run_checks_every_convolution_of_resnet50() {
    let report = Sandbox::new().json("run --seconds 0");
    let layers = report["layers"].as_array().unwrap();
    assert_eq!(layers.len(), 53);
    // The network's published 4.09 billion multiply-adds, less its classifier's 2048 x 1000.
    assert_eq!(layers.iter().map(|layer| layer["flops"].as_f64().unwrap()).sum::<f64>(), 2.0 * 4_087_136_256.0);
    for layer in layers {
        assert!((1e-9..1e-5).contains(&layer["error"].as_f64().unwrap()) && layer["seconds"].as_f64() > Some(0.0));
    }
}

#[test]
fn run_prints_a_row_for_each_job_and_keeps_names_as_text() {
    let sandbox = sandbox();
    let (table, notes) = sandbox.expect(0, "run jobs.jsonl --seconds 0 --layout last --batch 3");
    let rows: Vec<_> = table.lines().skip(2).take(5).filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!((rows, notes.as_str()), (vec!["layer", "fwd", "input_grad", "weight_grad", "total"], ""));

    fs::write(sandbox.path("odd.jsonl"), job("a\n\u{1b}[2J", "fwd").to_string()).unwrap();
    for command in ["run odd.jsonl --seconds 0", "plan odd.jsonl"] {
        assert!(sandbox.expect(0, command).0.contains(r"a\n\u{1b}[2J"));
    }
    assert_eq!(sandbox.json("run jobs.jsonl --seconds 0 --batch 0")["layers"][2]["correct"], true);
}

#[test]
fn plan_prints_constraints_that_give_it_again() {
    let sandbox = Sandbox::new();
    let plan = &sandbox.json(&format!("plan {LAYER}"))[0];
    let pinned = &sandbox.json(&format!("plan {LAYER} --option plan_constraints={}", plan["constraints"]))[0];
    assert_eq!((&pinned["time"], &pinned["decisions"]), (&plan["time"], &plan["decisions"]));
    let text = sandbox.expect(0, &format!("plan {LAYER}")).0;
    assert!(text.contains(plan["method"].as_str().unwrap()) && text.contains(&plan["constraints"].to_string()));
}

#[test]
fn tuning_is_saved_used_and_ignored_elsewhere() {
    let sandbox = sandbox();
    let file = sandbox.path("tilewright-tuning.json");
    assert!(sandbox.expect(0, "run jobs.jsonl --tune --seconds 0").1.contains("saved 3 plan(s)"));
    let mut tuning: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let plans = sandbox.json("plan jobs.jsonl --tuning tilewright-tuning.json");
    assert_eq!(tuning["version"], 1);
    assert!((0..3).all(|at| plans[at]["constraints"] == tuning["plans"][at]["constraints"]));

    tuning["machine"]["l2_bytes"] = 1.into();
    fs::write(&file, tuning.to_string()).unwrap();
    let note = sandbox.expect(0, "run jobs.jsonl --seconds 0 --tuning tilewright-tuning.json").1;
    assert!(note.contains("ignored, as it was tuned on another machine: its l2_bytes is 1"), "{note}");
    sandbox.refuses("run jobs.jsonl --tune", "another machine");
    sandbox.refuses("run jobs.jsonl --tune --tuning jobs.jsonl", "not a tuning file");
    assert_eq!(fs::read_to_string(&file).unwrap(), tuning.to_string());
}

#[test]
fn conv_works_on_files() {
    let sandbox = sandbox();
    let result = sandbox.json("conv x.npy w.safetensors -o y.npy --padding 0:1 --bias bias.npy --activation relu");
    assert_eq!((&result["shape"], values(&sandbox, "y.npy")), (&json!([1, 1, 3]), vec![0.0, 7.0, 0.0]));
    sandbox.expect(0, "conv x.npy w.safetensors:tensor -o y.safetensors:y --transposed --stride 2");
    assert_eq!(values(&sandbox, "y.safetensors:y"), [1.0, 10.0, 2.0, 20.0, 3.0, 30.0]);
    sandbox.expect(0, "conv x.npy w.safetensors -o x.npy --padding same --residual x.npy");
    assert_eq!(values(&sandbox, "x.npy"), [22.0, 34.0, 6.0]);
    assert_eq!(sandbox.json("conv empty.npy w.safetensors -o y.npy")["shape"], json!([0, 1, 2]));
}

#[test]
fn bad_input_names_its_cause_and_spares_the_output() {
    let sandbox = sandbox();
    let whole = fs::read(sandbox.path("x.npy")).unwrap();
    fs::write(sandbox.path("cut.npy"), &whole[..whole.len() - 1]).unwrap();
    fs::write(sandbox.path("y.npy"), "old").unwrap();
    let files = || fs::read_dir(sandbox.path("")).unwrap().count();
    let before = files();
    for (arguments, cause) in [
        ("x.npy w.safetensors --groups 0", "groups is 0"),
        ("x.npy w.safetensors --stride 0", "stride on axis 0 is 0"),
        ("w.safetensors x.npy", "wider than the padded input"),
        ("x.npy bias.npy", "same number of axes"),
        ("x.npy w.safetensors --bias x.npy", "bias has shape [1, 1, 3]"),
        ("x.npy w.safetensors --padding 36028797018963968", "overflows"),
        ("cut.npy w.safetensors", "cut.npy: truncated"),
        ("none.npy w.safetensors", "none.npy: "),
        ("x.npy w.safetensors --option colour=red", "colour"),
    ] {
        sandbox.refuses(&format!("conv {arguments} -o y.npy"), cause);
    }
    sandbox.refuses("conv x.npy w.safetensors -o y.txt", "must end in .npy or .safetensors");
    sandbox.refuses("conv x.npy w.safetensors -o none/y.npy", "none/y.npy: ");
    assert_eq!((fs::read_to_string(sandbox.path("y.npy")).unwrap().as_str(), files()), ("old", before));

    sandbox.refuses("run none.jsonl", "none.jsonl: ");
    sandbox.refuses("run jobs.jsonl --only nothing", "no job's name contains");
    sandbox.refuses("run jobs.jsonl --stride 2", "go with --input");
    sandbox.refuses("run jobs.jsonl --batch 100000000000000", "cannot allocate");
    sandbox.refuses("plan jobs.jsonl --target abacus", "abacus");
}

#[test]
fn a_memory_limit_is_kept_or_the_least_is_named() {
    let sandbox = Sandbox::new();
    let output = sandbox.command(&format!("plan {LAYER} --memory-limit 16")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    let limit: u64 = match message.split_once("the least that would do is ") {
        Some((_, least)) => least.trim_end_matches(" bytes\n").parse().unwrap(),
        None => 16,
    };
    let layer = &sandbox.json(&format!("run {LAYER} --seconds 0 --memory-limit {limit}"))["layers"][0];
    assert!(layer["temp_bytes"].as_u64().unwrap() <= limit);
}

#[test]
fn targets_describes_the_host() {
    let sandbox = Sandbox::new();
    let output = sandbox.command("targets host --json").env("TILEWRIGHT_THREADS", "3").output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["host"]["threads"], 3);
    assert!(sandbox.expect(0, "targets").0.contains("l2_bytes"));
}

#[test]
fn jobs_come_from_a_pipe_and_a_closed_one_is_no_error() {
    let sandbox = sandbox();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let jobs = fs::File::open(sandbox.path("jobs.jsonl")).unwrap();
    let output = sandbox.command("plan -").stdin(jobs).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
