"""Damaged, unsupported and oversized models, and wrong calls, are refused with the cause."""

import numpy as np
import pytest
import tilewright as tw
from onnx_support import RandomGraph, assert_same, onnx, parse, save, witness
from support import ones, randn

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def small():
    text = "(float[1,1,5,5] x) => (float[1,4] y) { c = Conv(x, w) y = Reshape(c, s) }"
    return parse(text, w=randn(1, 1, 4, 4), s=[1, -1])


def test_every_unsupported_node_is_listed(tmp_path):
    body = "[one] a = NonZero(x) [two] b = Relu(x) [three] c = my.domain.Relu(x) [four] y, i = MaxPool(x)"
    with pytest.raises(ValueError, match="3 node") as error:
        tw.load_onnx(save(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"), tmp_path))
    assert '"one" (NonZero), "three" (my.domain.Relu), "four" (MaxPool) with indices' in str(error.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Relu(a) [loop] a = Add(x, a)", 'cycle through node "loop"'),
        ("y = Relu(nothing)", 'gives "nothing"'),
        ("y = Relu(x) y = Neg(x)", "name of another value"),
        ("[bad] y = Reshape(x, huge)", r'"bad" \(Reshape\): shape \[1, 1, 2\] cannot become'),
        ("y = ConstantOfShape(huge)", "limit of 8 GiB"),
        ("y = Expand(x, long)", "limit of 8 GiB"),
        ("y = MaxPool<kernel_shape=[100000], pads=[99999, 99999]>(x)", "limit of 2\\^26 taps"),
        ("y = Conv<group=0>(x, x)", "group is 0"),
        ("y = Conv<strides=[0]>(x, x)", "strides is"),
        ('y = Conv<auto_pad="SAME">(x, x)', "must be one of NOTSET"),
        ("y = ConvTranspose<strides=[2], pads=[2, 2]>(x, x)", "leaves none"),
        ("y = Softmax<axis=3>(x)", "axis 3"),
        ("y = Gather(x, huge)", "outside an axis of 1"),
    ],
)
def test_faults_in_the_graph(tmp_path, body, cause):
    model = parse(f"(float[1,1,2] x) => (float[] y) {{ {body} }}", huge=[1 << 20, 1 << 20], long=[1 << 40, 1, 2])
    with pytest.raises(ValueError, match=cause):
        tw.load_onnx(save(model, tmp_path))


@pytest.mark.parametrize("opset", [10, 1000])
def test_other_opsets(tmp_path, opset):
    with pytest.raises(ValueError, match=f"opset is {opset}"):
        tw.load_onnx(save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", opset), tmp_path))


def test_nodes_may_come_in_any_order(tmp_path):
    model = tw.load_onnx(save(parse("(float[1] x) => (float[1] y) { y = Neg(a) a = Add(x, x) }"), tmp_path))
    assert model(ones(1))[0] == -2


def test_missing_and_truncated_files(tmp_path):
    path, whole = tmp_path / "model.onnx", small().SerializeToString()
    with pytest.raises(FileNotFoundError):
        tw.load_onnx(path)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.onnx: it is truncated"):
            tw.load_onnx(path)


def test_changed_settings_never_panic(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for seed in range(300):
        graph = RandomGraph(seed)
        wild = int(rng.choice([0, -1, -7, 3, 2**31 - 1, 2**62, -(2**63)]))
        lists = [each.ints for node in graph.model.graph.node for each in node.attribute if each.ints]
        lists += [tensor.dims for tensor in graph.model.graph.initializer if tensor.dims]
        chosen = graph.pick(lists)
        chosen[int(rng.integers(len(chosen)))] = wild
        try:
            tw.load_onnx(save(graph.model, tmp_path))
        except ValueError:
            refused += 1
    assert refused > 150


def test_every_tensor_may_be_external(tmp_path):
    model, x = tw.load_onnx(save(small(), tmp_path, **EXTERNAL)), randn(1, 1, 5, 5)
    (tmp_path / "weights.bin").unlink()
    assert_same(model(x), witness(small(), x))


def test_short_and_missing_external_data(tmp_path):
    path, data = save(small(), tmp_path, **EXTERNAL), tmp_path / "weights.bin"
    data.write_bytes(bytes(16))
    with pytest.raises(ValueError, match=r'tensor "w".*weights\.bin: it has 16 bytes, too few for 64'):
        tw.load_onnx(path)
    data.unlink()
    with pytest.raises(ValueError, match=r'tensor "w".*weights\.bin: No such file'):
        tw.load_onnx(path)


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "link.bin"])
def test_external_data_outside_the_folder(tmp_path, location):
    model = onnx.load(save(small(), tmp_path, **EXTERNAL), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(folder=tmp_path)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        tw.load_onnx(inner / "model.onnx")


def test_a_download_cache_of_links(tmp_path):
    save(small(), tmp_path, **EXTERNAL)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(tmp_path / name)
    assert tw.load_onnx(snapshot / "model.onnx")(ones(1, 1, 5, 5))[0].shape == (1, 4)


def test_wrong_calls(tmp_path):
    model, x = tw.load_onnx(save(small(), tmp_path)), ones(1, 1, 5, 5)
    with pytest.raises(ValueError, match=r'"x" \(float32 \[1, 1, 5, 5\]\) was given shape \[1, 1, 5, 4\]'):
        model(x[..., :4])
    with pytest.raises(TypeError, match="was given float64"):
        model(x.astype(float))
    for inputs, named in [((), {}), ((x, x), {}), ((), {"z": x}), ((x,), {"x": x})]:
        with pytest.raises(TypeError, match="the model takes"):
            model(*inputs, **named)


def test_an_index_out_of_range_at_run_time(tmp_path):
    model = tw.load_onnx(save(parse("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=ones(3)), tmp_path))
    with pytest.raises(ValueError, match="index 3 is outside an axis of 3"):
        model(np.array([3]))
