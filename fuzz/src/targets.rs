//! The readers, each with valid inputs to start from. What is read is also used: planned and, if small, run.

use std::fs;
use std::str::from_utf8;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tilewright::ipu::Machine;
use tilewright::map::Expr;
use tilewright::trial::Trial;
use tilewright::tuning::{self, Tuning};
use tilewright::{Graph, Job, MemoryOrder, Model, Role, Tensor, View};
use tilewright_files::{TensorPath, parse_jobs, read_tensor, write_tensor};

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// None if the input was refused.
    pub run: fn(&[u8]) -> Option<()>,
}

pub const ALL: &[Target] = &[
    Target { name: "jobs", seeds: || texts(jobs().map(|job| job.to_json())), run: run_jobs },
    Target { name: "constraints", seeds: constraint_seeds, run: run_constraints },
    Target { name: "tuning", seeds: tuning_seeds, run: run_tuning },
    Target { name: "machine", seeds: machine_seeds, run: run_machine },
    Target { name: "tensors", seeds: tensor_seeds, run: run_tensors },
    Target { name: "expressions", seeds: expression_seeds, run: run_expression },
    Target { name: "onnx", seeds: onnx_seeds, run: run_onnx },
];

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<Vec<u8>> {
    items.into_iter().map(|item| item.to_string().into_bytes()).collect()
}

/// Small jobs with every field written out: two for the host, then two for the IPU.
fn jobs() -> [Job; 4] {
    let stage = json!({"truncate_lower": [0, 0], "truncate_upper": [0, 0], "dilation": [1, 1], "pad_lower": [0, 0],
        "pad_upper": [0, 0], "flip": [false, false]});
    let output = json!({"truncate_lower": [0, 0], "truncate_upper": [0, 0], "stride": [1, 2], "pad_lower": [0, 0],
        "pad_upper": [0, 1]});
    let general = json!({"batch": 2, "groups": 2, "in_channels_per_group": 5, "out_channels_per_group": 17,
        "input_size": [9, 8], "kernel_size": [3, 3], "input": stage, "kernel": stage, "output": output});
    let depthwise = json!({"batch": 1, "groups": 20, "in_channels_per_group": 1, "out_channels_per_group": 1,
        "input_size": [40], "kernel_size": [5], "input": {"pad_lower": [4], "dilation": [2]}});
    let options =
        json!({"threads": 2, "memory_limit": 1000000, "reproducible": false, "direct_only": false, "isa": "plain"});
    [
        json!({"layer": general, "input_type": "float", "output_type": "float", "packed": false, "options": options}),
        json!({"layer": depthwise, "pass": "weight_grad", "layout": "channels_last"}),
        json!({"layer": general, "target": "ipu2", "tiles": 8, "input_type": "half"}),
        json!({"layer": depthwise, "target": "ipu1", "tiles": 4, "pass": "input_grad"}),
    ]
    .map(|job| Job::from_json(job).expect("a valid job"))
}

fn is_small(shape: &[usize]) -> bool {
    shape.iter().map(|&size| size.max(1) as f64).product::<f64>() < 2e4
}

fn exercise(job: &Job) -> Option<()> {
    let plan = job.plan().ok()?;
    let sizes = [Role::Input, Role::Weights, Role::Output].map(|role| job.layer.shape(role));
    if !sizes.iter().all(|shape| is_small(shape)) || job.layer.nominal_flops() > 1e6 {
        return Some(());
    }
    let mut trial = Trial::new(job).ok()?;
    trial.run(&plan).ok()?;
    let error = trial.error().ok()?;
    // Narrow formats and sums of a few terms have errors of their own; a misplaced product is far larger.
    let exact = job.dtypes().ok()? == [tilewright::DType::F32; 3];
    assert!(!exact || error < 1e-3, "the error is {error}");
    Some(())
}

fn run_jobs(bytes: &[u8]) -> Option<()> {
    let jobs = parse_jobs(from_utf8(bytes).ok()?).ok()?;
    // Any other target is a path.
    jobs.iter().take(2).filter(|job| tilewright::Target::NAMES.contains(&&*job.target)).try_for_each(exercise)
}

fn constraint_seeds() -> Vec<Vec<u8>> {
    let of = |(number, job): (usize, Job)| {
        let plans = job.shortlist(8).unwrap_or_else(|_| vec![job.plan().expect("a plan")]);
        plans.into_iter().map(move |plan| json!([number, plan.constraints()]))
    };
    texts(jobs().into_iter().enumerate().flat_map(of))
}

fn run_constraints(bytes: &[u8]) -> Option<()> {
    let (number, constraints): (usize, Value) = serde_json::from_slice(bytes).ok()?;
    let mut job = jobs().into_iter().nth(number % 4)?;
    job.options.insert("plan_constraints".into(), constraints);
    exercise(&job)
}

fn tuning_seeds() -> Vec<Vec<u8>> {
    let mut tuning = Tuning::default();
    jobs()[..2].iter().for_each(|job| drop(tuning.tune(job, 4, Duration::ZERO).expect("a job for the host")));
    texts([tuning.to_text()])
}

fn run_tuning(bytes: &[u8]) -> Option<()> {
    let tuning = Tuning::parse(from_utf8(bytes).ok()?).ok()?;
    tuning::uninstall();
    let _ = tuning.install();
    jobs()[..2].iter().for_each(|job| exercise(job).expect("no tuning file stops a job"));
    Some(())
}

fn machine_seeds() -> Vec<Vec<u8>> {
    let machines =
        ["ipu1", "ipu21"].map(|name| Machine::builtin(name).and_then(|m| m.with_tiles(8)).expect("built in"));
    let forms = machines.iter().flat_map(|machine| [machine.to_toml().expect("valid"), json!(machine).to_string()]);
    texts(forms.chain(["base = \"ipu2\"\ntiles = 4".into()]))
}

fn run_machine(bytes: &[u8]) -> Option<()> {
    let machine = match serde_json::from_slice(bytes) {
        Ok(value) => Machine::from_value(value),
        Err(_) => Machine::from_toml(from_utf8(bytes).ok()?),
    };
    let folder = tempdir().expect("room for a folder");
    let path = folder.path().join("machine.toml");
    fs::write(&path, machine.ok()?.to_toml().ok()?).expect("room for a file");
    let [.., first, second] = jobs().map(|job| Job { target: path.display().to_string(), tiles: None, ..job });
    exercise(&first).or(exercise(&second))
}

fn tensor_paths(folder: &TempDir) -> [TensorPath; 2] {
    ["npy", "safetensors"].map(|kind| folder.path().join("tensor").with_extension(kind).into_os_string().into())
}

fn tensor_seeds() -> Vec<Vec<u8>> {
    let write = |path: TensorPath| {
        write_tensor(&path, &View::new(&[1f32; 6], &[1, 2, 3]).expect("six values")).expect("room for a file");
        fs::read(&path.file).expect("it was just written")
    };
    tensor_paths(&tempdir().expect("room for a folder")).map(write).into()
}

fn run_tensors(bytes: &[u8]) -> Option<()> {
    let folder = tempdir().expect("room for a folder");
    let path = &tensor_paths(&folder)[usize::from(!bytes.starts_with(b"\x93"))];
    fs::write(&path.file, bytes).expect("room for a file");
    let tensor = read_tensor(path).ok()?;
    assert!(tensor.view().scalars().count() <= bytes.len());
    Some(())
}

fn expression_seeds() -> Vec<Vec<u8>> {
    texts(["relu(a * b + 1.5e0) ** 2", "where(a < b and not a == 0, -clamp(a, 0, pi), leaky_relu(b / a, 0.1))"])
}

fn run_expression(bytes: &[u8]) -> Option<()> {
    Expr::parse(from_utf8(bytes).ok()?, &["a", "b"]).ok()?.evaluate(&[1.0, -2.0]);
    Some(())
}

/// `relu(conv(x, w))` as a protocol buffer. Real models, copied into the corpus, take the fuzzer to other operators.
fn onnx_seeds() -> Vec<Vec<u8>> {
    let number = |field: u8, value: u8| vec![field << 3, value];
    let nested = |field: u8, parts: &[Vec<u8>]| {
        let body = parts.concat();
        [vec![field << 3 | 2, body.len() as u8 | 0x80, (body.len() >> 7) as u8], body].concat()
    };
    let text = |field: u8, text: &str| nested(field, &[text.into()]);
    let shape = nested(2, &[1, 1, 5].map(|size| nested(1, &[number(1, size)])));
    let graph = [
        nested(1, &[text(1, "x"), text(1, "w"), text(2, "sum"), text(4, "Conv")]),
        nested(1, &[text(1, "sum"), text(2, "y"), text(4, "Relu")]),
        nested(5, &[number(1, 1), number(1, 1), number(1, 2), number(2, 1), text(8, "w"), text(9, "12345678")]),
        nested(11, &[text(1, "x"), nested(2, &[nested(1, &[number(1, 1), shape])])]),
        nested(12, &[text(1, "y")]),
    ];
    vec![[number(1, 8), nested(7, &graph), nested(8, &[number(2, 17)])].concat()]
}

fn run_onnx(bytes: &[u8]) -> Option<()> {
    let model = Model::new(Graph::from_onnx(bytes.to_vec()).ok()?, &tilewright::Target::default()).ok()?;
    let zeros = model.graph().inputs().iter().map(|input| {
        let shape = input.shape_with(&[]).ok().filter(|shape| is_small(shape))?;
        Tensor::zeros(input.dtype, &shape, MemoryOrder::ChannelsFirst).ok()
    });
    let inputs = zeros.collect::<Option<Vec<_>>>()?;
    let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
    if model.prepare(&views).ok()?.allocate_outputs().ok()?.iter().all(|output| is_small(output.shape())) {
        model.run(&views).ok()?;
    }
    Some(())
}
