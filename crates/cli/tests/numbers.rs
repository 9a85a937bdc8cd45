//! `cast`, `reduce` and `matmul`.

mod common;

use std::fs;

use common::Sandbox;
use serde_json::{Value, json};
use tilewright::{Cast, DType, Element, Format, Rounding, View};
use tilewright_files::{StoredTensor, read_tensor, write_tensor};

fn write<T: Element>(sandbox: &Sandbox, name: &str, values: &[T], shape: &[usize]) {
    write_tensor(&sandbox.path(name).into_os_string().into(), &View::new(values, shape).unwrap()).unwrap();
}

fn read(sandbox: &Sandbox, name: &str) -> StoredTensor {
    read_tensor(&sandbox.path(name).into_os_string().into()).unwrap()
}

fn values(sandbox: &Sandbox, name: &str) -> Vec<f64> {
    read(sandbox, name).view().scalars().map(|value| value.to_f64()).collect()
}

fn safetensors(header: &Value, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn header(sandbox: &Sandbox, name: &str) -> Value {
    let bytes = fs::read(sandbox.path(name)).unwrap();
    serde_json::from_slice(&bytes[8..][..u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize]).unwrap()
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{:<117}\n", format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// A folder with `model.safetensors`: two float tensors, an empty one, a count, and one in a format that is only copied.
fn checkpoint() -> Sandbox {
    let sandbox = Sandbox::new();
    let floats = [1000.0f32, -3.0, 1e-9, 0.015625, 0.001953125].map(f32::to_le_bytes).concat();
    let header = json!({
        "__metadata__": {"format": "pt"},
        "large": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]},
        "small.bias": {"dtype": "F32", "shape": [2, 1], "data_offsets": [12, 20]},
        "empty": {"dtype": "F16", "shape": [0, 4], "data_offsets": [20, 20]},
        "exotic": {"dtype": "F8_E8M0", "shape": [1], "data_offsets": [20, 21]},
        "steps": {"dtype": "I64", "shape": [], "data_offsets": [21, 29]},
    });
    let data = [&floats[..], &[7], &12345i64.to_le_bytes()].concat();
    fs::write(sandbox.path("model.safetensors"), safetensors(&header, &data)).unwrap();
    sandbox
}

#[test]
fn a_checkpoint_goes_to_fp8_and_back_with_a_scale_for_each_tensor() {
    let sandbox = checkpoint();
    let report = sandbox.json("cast model.safetensors -o fp8.safetensors --to f143");
    let column = |name: &str| Value::from_iter(report["tensors"].as_array().unwrap().iter().map(|it| it[name].clone()));
    assert_eq!(column("name"), json!(["empty", "exotic", "large", "small.bias", "steps"]));
    assert_eq!(column("scale"), json!([0, null, 3, -13, null]));
    let large = &report["tensors"][2]["accuracy"];
    assert_eq!(
        (&large["overflowed"], &large["underflowed"], &large["max_error"]),
        (&json!(0), &json!(1), &json!(24.0))
    );
    let stored = header(&sandbox, "fp8.safetensors");
    assert_eq!(stored["__metadata__"]["tilewright.scales"], r#"{"large":3,"small.bias":-13}"#);
    assert_eq!((&stored["large"]["dtype"], &stored["steps"]["data_offsets"]), (&json!("F8_E4M3FNUZ"), &json!([0, 8])));

    let (text, _) = sandbox.expect(0, "cast fp8.safetensors -o back.safetensors --to float32");
    assert!(text.contains("float8_e4m3fnuz x 2^-13") && text.contains("3 of 5 tensors cast to float32"), "{text}");
    assert_eq!(header(&sandbox, "back.safetensors")["__metadata__"], json!({"format": "pt"}));
    for file in ["fp8", "back"] {
        assert_eq!(values(&sandbox, &format!("{file}.safetensors:large")), [1024.0, -3.0, 0.0]);
        assert_eq!(values(&sandbox, &format!("{file}.safetensors:small.bias")), [0.015625, 0.001953125]);
        assert_eq!(values(&sandbox, &format!("{file}.safetensors:steps")), [12345.0]);
    }
    assert_eq!(fs::read(sandbox.path("back.safetensors")).unwrap().last(), Some(&7), "the copied tensor is narrowest");
    assert_eq!(sandbox.expect(0, "reduce fp8.safetensors:large --op max").0, "1024.0\n");
}

#[test]
fn settings_choose_the_scale_the_overflow_and_what_is_kept() {
    let sandbox = checkpoint();
    let report = sandbox.json("cast model.safetensors -o a.safetensors --to e4m3 --scale -1 --saturate --keep bias");
    assert_eq!(report["accuracy"]["overflowed"], 1);
    assert_eq!(values(&sandbox, "a.safetensors:large"), [224.0, -3.0, 0.0]);
    assert_eq!(read(&sandbox, "a.safetensors:small.bias").view().dtype(), DType::F32);
    let (_, notes) = sandbox.expect(0, "cast a.safetensors -o b.safetensors --to f16 --keep large --keep lrage");
    assert_eq!(notes, "--keep lrage: no tensor's name contains this\n");
    assert_eq!(read(&sandbox, "b.safetensors:large").view().format(), Format::new(DType::E4M3, -1).unwrap());
    sandbox.expect(0, "cast model.safetensors:steps -o steps.npy --to u8 --saturate");
    assert_eq!(values(&sandbox, "steps.npy"), [255.0]);
}

#[test]
fn pieces_of_a_long_tensor_join_up() {
    let (sandbox, len) = (Sandbox::new(), (1 << 20) + 1000);
    let input: Vec<f32> = (0..len).map(|at| at as f32 / 7.0).collect();
    write(&sandbox, "x.npy", &input, &[len]);
    sandbox.expect(0, "cast x.npy -o y.safetensors --to e5m2 --rounding stochastic --seed 5");
    let (input, cast) = (View::new(&input, &[len]).unwrap(), Rounding::from_name("stochastic", 5).unwrap());
    let format = tilewright::best_format(&input, DType::E5M2).unwrap();
    let whole = tilewright::cast(&input, format, &Cast { saturate: false, rounding: cast }).unwrap();
    let got = read(&sandbox, "y.safetensors");
    assert!(got.view().format() == format && format.scale() == 2 && got.view().bytes() == whole.view().bytes());
}

#[test]
fn npy_files_are_read_as_numpy_saves_them() {
    let (sandbox, six) = (Sandbox::new(), [0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0]);
    let brain = six.map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes()).concat();
    for (contents, flag) in [
        (npy(">f4", "False", "(2, 3)", &six.map(f32::to_be_bytes).concat()), ""),
        (npy(">i2", "True", "(2, 3)", &[0i16, 3, 1, 4, 2, 5].map(i16::to_be_bytes).concat()), ""),
        (npy("<u2", "False", "(2, 3)", &brain), "--from bf16"),
        (npy("<V2", "False", "(2, 3)", &brain), "--from bf16"),
    ] {
        fs::write(sandbox.path("x.npy"), contents).unwrap();
        sandbox.expect(0, &format!("cast x.npy -o y.npy --to float16 {flag}"));
        assert_eq!(values(&sandbox, "y.npy"), six.map(f64::from));
    }
    sandbox.refuses("cast x.npy -o y.npy --to f16", "`cast --from TYPE` reads them");
    sandbox.refuses("cast x.npy -o y.npy --to f16 --from e4m3", "not of the size of float8_e4m3fn");
    sandbox.refuses("cast y.npy -o z.npy --to f32 --from bf16", "it holds float16, not bfloat16");
}

#[test]
fn a_refused_cast_leaves_every_file_as_it_was() {
    let sandbox = checkpoint();
    let model = fs::read(sandbox.path("model.safetensors")).unwrap();
    let scaled = |notes: Value| {
        let tensor = json!({"dtype": "F8_E5M2", "shape": [1], "data_offsets": [0, 1]});
        safetensors(&json!({"__metadata__": notes, "w": tensor}), &[0])
    };
    for (name, contents) in [
        ("old", b"precious".to_vec()),
        ("short", model[..model.len() - 1].to_vec()),
        ("huge", [u64::MAX.to_le_bytes(), [b'{'; 8]].concat()),
        ("garbled", [&model[..9], b"\x01", &model[10..]].concat()),
        ("steep", scaled(json!({"tilewright.scales": r#"{"w": 99}"#}))),
        ("renamed", scaled(json!({"tilewright.scales": r#"{"v": 1}"#}))),
        ("newer", scaled(json!({"tilewright.version": "2"}))),
    ] {
        fs::write(sandbox.path(&format!("{name}.safetensors")), contents).unwrap();
    }
    for (input, flags, cause) in [
        ("short", "--to f16", "truncated"),
        ("huge", "--to f16", "over the limit of 100 MB"),
        ("garbled", "--to f16", "its header is damaged"),
        ("steep", "--to f16", "from -32 to 31"),
        ("renamed", "--to f16", "a scale for \"v\", but no such tensor"),
        ("newer", "--to f16", "version \"2\""),
        ("model", "--to f143 --scale 32", "from -32 to 31"),
        ("model", "--to f16 --scale 1", "float16 has none"),
        ("model", "--to int8 --rounding stochastic", "needs a float format"),
        ("model", "--to f16 --rtol 0.01", "1 of the 3 values of \"large\" would move"),
    ] {
        sandbox.refuses(&format!("cast {input}.safetensors -o old.safetensors {flags}"), cause);
    }
    sandbox.refuses("cast model.safetensors -o ./model.safetensors --to f16", "it is the input");
    sandbox.refuses("cast model.safetensors -o y.npy --to f16", "5 tensors need a whole .safetensors file");
    sandbox.refuses("cast model.safetensors:large -o y.npy --to bf16", "use .safetensors");
    assert_eq!(fs::read(sandbox.path("model.safetensors")).unwrap(), model);
    assert_eq!(fs::read(sandbox.path("old.safetensors")).unwrap(), b"precious");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 8);
    sandbox.expect(0, "cast model.safetensors -o old.safetensors --to f16 --rtol 0.01 --atol 1e-6");
}

#[test]
fn reduce_prints_writes_and_updates() {
    let sandbox = Sandbox::new();
    write(&sandbox, "x.npy", &[1.0f32, 2.0, 3.0, 4.0, 5.0, f32::INFINITY], &[2, 3]);
    write(&sandbox, "bytes.npy", &[200u8, 100, 3, 4], &[2, 2]);
    assert_eq!(sandbox.expect(0, "reduce x.npy --op min --axes -1 --keepdims --scale -0.5").0, "-0.5\n-2.0\n");
    let printed = sandbox.json("reduce x.npy --axes 0");
    assert_eq!(printed, json!({"shape": [3], "dtype": "float32", "values": [5.0, 7.0, "inf"]}));
    assert!(sandbox.expect(0, "reduce x.npy --explain").1.contains("reduced axes"));
    sandbox.expect(0, "reduce bytes.npy --axes 1 --dtype int32 -o total.npy");
    sandbox.expect(0, "reduce bytes.npy --axes 1 --op square-add --scale 2 -o total.npy --update");
    for (flags, cause) in [
        ("--axes 0,-2", "names axis 0 twice"),
        ("--axes 2", "the input's axes are -2 to 1"),
        ("--op and", "and takes bool"),
        ("--update", "out has shape [2], but the reduction gives []"),
    ] {
        sandbox.refuses(&format!("reduce bytes.npy -o total.npy {flags}"), cause);
    }
    assert_eq!(values(&sandbox, "total.npy"), [100_300.0, 57.0]);
}

#[test]
fn matmul_takes_either_form_of_weights() {
    let sandbox = Sandbox::new();
    write(&sandbox, "a.npy", &[1.0f32, 2.0, 3.0, 4.0], &[2, 2]);
    write(&sandbox, "bias.npy", &[-10.0f32, 0.0], &[2]);
    sandbox.expect(0, "matmul a.npy a.npy -o c.npy");
    assert_eq!(values(&sandbox, "c.npy"), [7.0, 10.0, 15.0, 22.0]);
    sandbox.expect(0, "matmul a.npy a.npy --linear --bias bias.npy --activation relu -o c.npy");
    assert_eq!(values(&sandbox, "c.npy"), [0.0, 11.0, 1.0, 25.0]);
    sandbox.refuses("matmul a.npy bias.npy --linear -o c.npy", "they must be (..., in) and (out, in)");
}
