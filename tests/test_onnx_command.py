"""`tilewright run` and `tilewright plan` on models, with their page and their trace."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from onnx_support import assert_same, onnx, parse, save, witness
from support import randn

HOSTILE = '</summary><script>document.title="ran"</script><img src=x onerror="document.title=`ran`">\x1b[2J'


@pytest.fixture
def run(command, tmp_path):
    def run(arguments, fails=False):
        done = subprocess.run([command, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == fails, done.stderr
        return done.stderr if fails else json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


@pytest.fixture
def classifier(tmp_path):
    body = "c = Conv(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, m)"
    model = parse(f"(float[n,3,8,32] x) => (float[n,6] y) {{ {body} }}", w=randn(4, 3, 1, 5), m=randn(4, 6))
    model.graph.node[0].name = HOSTILE
    save(model, tmp_path)
    np.save(tmp_path / "x.npy", randn(1, 3, 8, 32))
    return model


def test_outputs_and_top_classes(run, classifier, tmp_path):
    [expected] = witness(classifier, randn(1, 3, 8, 32))
    run("run model.onnx --input x=x.npy --output y.npy")
    assert_same([np.load(tmp_path / "y.npy")], [expected])
    (tmp_path / "labels.txt").write_text("a\r\nb\r\nc\r\nd\r\ne\r\nf\r\n\r\n", "utf-8-sig", newline="")
    data = run("run model.onnx --input x.npy --labels labels.txt --top 6 --profile --json")
    classes, order = data["outputs"][0]["classes"], np.argsort(-expected[0])
    assert [each["label"] for each in classes] == ["abcdef"[at] for at in order]
    assert classes[0]["probability"] == pytest.approx(np.exp(expected).max() / np.exp(expected).sum(), 1e-4)
    assert [step["operator"] for step in data["profile"]["layers"]] == ["Conv+Relu", "GlobalAveragePool", "Gemm"]
    assert all(step["measured_seconds"] > 0 for step in data["profile"]["layers"])


def test_pictures(run, tmp_path):
    image = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    (exif := image.Exif())[0x0112] = 6  # to be turned clockwise
    image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.PNG", exif=exif)
    save(parse("(float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Identity(x) }"), tmp_path)
    run("run model.onnx --input turned.PNG -o y.npy")
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0].transpose(1, 2, 0), expected, atol=1e-5)

    framed = np.pad(np.full((32, 32, 3), [200, 100, 50], np.uint8), [(0, 0), (32, 32), (0, 0)])
    image.fromarray(framed).save(tmp_path / "wide.jpg", quality=100, subsampling=0)
    save(parse("(uint8[1,4,4,3] x) => (uint8[1,4,4,3] y) { y = Identity(x) }"), tmp_path)
    run("run model.onnx --input wide.jpg -o y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.full((1, 4, 4, 3), [200, 100, 50]), atol=2)


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [
        *(("été.png", mode, 1) for mode in ("1", "L", "LA", "P", "RGBA")),
        *(("été.JPEG", mode, 1) for mode in ("L", "CMYK")),
        *(("été.jpg", "RGB", orientation) for orientation in range(2, 9)),
    ],
)
def test_pictures_as_people_save_them(run, tmp_path, name, mode, orientation):
    image, operations = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageOps")
    down, across = np.mgrid[:24, :32].astype(np.uint8)
    (exif := image.Exif())[0x0112] = orientation
    image.fromarray(np.dstack([8 * across, 10 * down, across + down])).convert(mode).save(tmp_path / name, exif=exif)
    save(parse("(uint8[1,h,w,3] x) => (uint8[1,h,w,3] y) { y = Identity(x) }"), tmp_path)
    run(f"run model.onnx --input {name} -o y.npy")
    with image.open(tmp_path / name) as saved:
        expected = np.asarray(operations.exif_transpose(saved).convert("RGB"), int)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0], expected, atol=4)


@pytest.mark.usefixtures("classifier")
@pytest.mark.parametrize(("name", "progressive"), [("cut.png", False), ("cut.jpg", False), ("cut.jpg", True)])
def test_half_a_picture_is_refused(run, tmp_path, name, progressive):
    pixels, path = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), tmp_path / name
    pytest.importorskip("PIL.Image").fromarray(pixels).save(path, progressive=progressive)
    os.truncate(path, path.stat().st_size // 2)
    assert name in run(f"run model.onnx --input {name}", fails=True)


@pytest.mark.usefixtures("classifier")
def test_a_photograph_with_stray_bytes(run, tmp_path):
    pytest.importorskip("PIL.Image").new("RGB", (40, 30), "teal").save(path := tmp_path / "odd.jpg")
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"stray\xff\xdb", 1) + b"a trailer")
    run("run model.onnx --input odd.jpg")


def test_grey_is_pillows(run, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    (picture := pytest.importorskip("PIL.Image").fromarray(pixels)).save(tmp_path / "colour.png")
    save(parse("(uint8[1,1,h,w] x) => (uint8[1,1,h,w] y) { y = Identity(x) }"), tmp_path)
    run("run model.onnx --input colour.png -o y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0, 0], np.asarray(picture.convert("L"), int), atol=1)


def test_a_large_picture_is_refused_at_its_own_size(run, tmp_path):
    pytest.importorskip("PIL.Image").new("L", (8193, 8192)).save(tmp_path / "large.png", compress_level=1)
    save(parse("(float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Identity(x) }"), tmp_path)
    assert "2^26 pixels" in run("run model.onnx --input large.png", fails=True)


@pytest.mark.parametrize("kind", ["<f4", ">f4", "<f8", ">f8"])
def test_an_input_in_fortran_order_and_any_float_format(run, classifier, tmp_path, kind):
    np.save(tmp_path / "x.npy", randn(1, 3, 8, 32).astype(kind, "F"))
    run("run model.onnx --input x.npy -o y.npy")
    assert_same([np.load(tmp_path / "y.npy")], witness(classifier, randn(1, 3, 8, 32)))


@pytest.mark.usefixtures("classifier")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run model.onnx", 'input "x" (float32 [n, 3, 8, 32]) needs a picture'),
        ("run model.onnx --input x.npy --input x.npy", "the model takes 1"),
        ("run model.onnx --input gone.jpg", "gone.jpg"),
        ("run model.onnx --input x.npy -o y.txt", "must end in .npy"),
        ("run model.onnx --input x.npy --dim m=1", 'no input has a dimension "m"'),
        ("run model.onnx --input x.npy --mean nan", "--mean must be finite"),
        ("run x.npy", "a picture or a tensor is a model's input"),
        ("plan model.onnx", 'dimension "n"; give it with --dim'),
        ("plan model.onnx --dim n=1 --dim m=1", 'no input has a dimension "m"'),
        ("plan model.onnx --dim n=99999999999", "limit of 8 GiB"),
        ("plan model.onnx --dim n=1 --target ipu2 --memory-limit 16", "the least that would do"),
    ],
)
def test_refusals(run, arguments, cause):
    assert cause in run(arguments, fails=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan model.onnx --report ./model.onnx", "would replace model.onnx"),
        ("plan model.onnx --report weights.bin", "weights.bin, which"),
        ("plan model.onnx --report new --trace here/new", "would replace new"),
        ("run --tune --trace tilewright-tuning.json", "would replace tilewright-tuning.json"),
        ("run model.onnx --input x=x.npy --trace x.npy", "would replace x.npy"),
        ("run model.onnx --input x.npy -o y.npy --trace y.npy", "would replace y.npy"),
        ("run model.onnx --input x.npy -o y.npy -o here/y.npy", "twice"),
        ("run model.onnx --input x.npy -o o.safetensors:y -o o.safetensors:z", "twice"),
    ],
)
def test_one_file_for_two_purposes_is_refused(run, tmp_path, arguments, cause):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    model = parse("(float[4] x) => (float[4] y, float[4] z) { y = Add(x, w) z = Neg(x) }", w=randn(4))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.save(tmp_path / "x.npy", randn(4))
    (tmp_path / "here").symlink_to(".")
    before = contents()
    assert cause in run(arguments, fails=True)
    assert contents() == before


@pytest.mark.usefixtures("classifier")
def test_a_plan_for_the_ipu(run):
    plan = run("plan model.onnx --dim n=1 --target ipu2 --json")
    conv, _, product = plan["layers"]
    assert (conv["shape"], conv["flops"]) == ([1, 4, 8, 28], 2 * 13440)
    assert plan["estimate"] == conv["estimate"] + product["estimate"]
    assert plan["not_costed"] == {"GlobalAveragePool": 1}
    assert plan["fit"]["fits"]
    assert not run("plan model.onnx --batch 100 --target ipu2 --tiles 2 --json")["fit"]["fits"]
    assert len(run("plan model.onnx --dim n=1 --target ipu2 --poplibs --json")) == 2
    training = run("plan model.onnx --dim n=1 --target ipu2 --training --json")["layers"][3:]
    assert [layer["operator"] for layer in training] == ["input_grad", "weight_grad", "weight_grad"]
    assert "\x1b" not in run("plan model.onnx --dim n=1 --target ipu2")


def test_names_in_any_case(run):
    run("plan --input 1,32,4 --weights 32,32,3 --padding SAME --input-type Quarter --target ipu21 --tiles 4")


@pytest.mark.parametrize("target", ["host", "ipu2"])
def test_constraints_give_the_same_plan(run, tmp_path, target):
    save(parse("(float[1,16,14,14] x, float[32,16,3,3] w) => (float[] y) { y = Conv(x, w) }"), tmp_path)
    first = run(f"plan model.onnx --target {target} --json")["layers"][0]
    constraints = json.dumps(first["constraints"], separators=",:")
    again = run(f"plan model.onnx --target {target} --json --option plan_constraints={constraints}")["layers"][0]
    assert [again[key] for key in ("method", "estimate")] == [first[key] for key in ("method", "estimate")]


def test_planning_needs_no_weights(run, tmp_path):
    model = parse("(float[1,8,6,6] x) => (float[] y) { y = Conv<group=8>(x, w) }", w=randn(8, 1, 3, 3))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="gone.bin", size_threshold=0)
    (tmp_path / "gone.bin").unlink()
    layer = run("plan model.onnx --target ipu2 --json")["layers"][0]
    assert (np.prod(layer["shape"]), layer["flops"]) == (128, 2 * 1152)


@pytest.mark.usefixtures("classifier")
def test_the_trace(run, tmp_path):
    run("run model.onnx --input x.npy --trace trace.json")
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if "dur" in event]
    measured = [event for event in slices if event["tid"] == 2]
    assert [event["name"] for event in measured] == [HOSTILE, "p", "y"]
    assert measured[2]["ts"] == pytest.approx(measured[0]["dur"] + measured[1]["dur"])
    assert len(slices) > len(measured) + 2


@pytest.mark.usefixtures("classifier")
@pytest.mark.parametrize(
    "arguments",
    ["run model.onnx --input x.npy", "plan model.onnx --dim n=1 --target ipu2", "run --only layer1 --seconds 0"],
)
def test_a_trace_keeps_the_rules_of_its_format(run, tmp_path, arguments):
    run(f"{arguments} --trace trace.json")
    open_until = {}
    for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
        ends = open_until.setdefault((event["pid"], event["tid"]), [])
        if event["ph"] == "M":
            assert event["name"] in ("process_name", "thread_name") and event["args"]["name"]
            continue
        start, length = round(1000 * event["ts"]), round(1000 * event["dur"])
        assert event["ph"] == "X" and event["name"] and min(start, length) >= 0
        ends[:] = [end for end in ends if end > start]
        assert all(start + length <= end for end in ends), "slices on one track must nest"
        ends.append(start + length)
    assert any(open_until.values())


@pytest.mark.usefixtures("classifier")
@pytest.mark.parametrize(
    ("arguments", "name", "maps"),
    [
        ("run model.onnx --input x.npy", "&lt;/summary&gt;&lt;script&gt;", 0),
        ("plan model.onnx --dim n=1 --target ipu2", "&lt;/summary&gt;&lt;script&gt;", 2),
        ("run --input 1,8,9,9 --weights 8,8,3,3 --seconds 0", "[1, 8, 9, 9]", 0),
        ("plan --input 1,8,9,9 --weights 8,8,3,3 --target ipu1", "[1, 8, 9, 9]", 1),
    ],
)
def test_the_page_in_a_browser(run, tmp_path, arguments, name, maps):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    run(f"{arguments} --report page.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + (" --no-sandbox" if os.geteuid() == 0 else "")
    page, profile = (tmp_path / "page.html").as_uri(), f"--user-data-dir={tmp_path / 'profile'}"
    shown = subprocess.run([browser, *flags.split(), profile, page], capture_output=True, text=True, check=True).stdout
    tags = re.sub(r'"[^"]*"', '""', shown)
    assert name in shown
    assert not re.search(r"<(script|img|link)|NaN", tags + "".join(re.findall(r'(?:cx|cy|y|points)="[^"]*"', shown)))
    assert all(heading in shown for heading in ("Time by layer", "Roofline", "Runners-up", "<circle"))
    assert shown.count('aria-label="memory by tile"') == maps
