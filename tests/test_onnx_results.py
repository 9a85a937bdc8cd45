"""Models give what ONNX Runtime and the specification give, and are compiled to the steps that they should be."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tilewright as tw
from onnx_support import RandomGraph, assert_same, parse, save, witness
from support import ISAS, channels_last, ones, randn, row, run_python


@pytest.fixture
def load(tmp_path):
    return lambda model, **options: tw.load_onnx(save(model, tmp_path), **options)


def steps(model, *inputs):
    """But for the copy that makes an output row-major."""
    return [step["operator"] for step in model.profile(*inputs, seconds=0) if step["name"] != "output"]


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_random_graphs(load, first):
    for seed in range(first, first + 50):
        graph = RandomGraph(seed)
        x, model = randn(*graph.shape, seed=seed), load(graph.model)
        for given in (x, channels_last(x), x[..., ::-1].copy()[..., ::-1]):
            assert_same(model(given), witness(graph.model, x), 1e-4)


KERNELS = [
    "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)",
    'Resize<mode="linear">(x, , scales)',
    'Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , scales)',
    "Softmax<axis=1>(x)",
    "LogSoftmax(x)",
    "LayerNormalization(x, nine, nine)",
    "ArgMax<axis=1>(x)",
]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("node", KERNELS)
def test_kernels_on_each_instruction_set(load, isa, node):
    kind = "int64" if "Arg" in node else "float"
    text = f"(float[n,c,10,9] x) => ({kind}[?,?,?,?] y) {{ y = {node} }}"
    source = parse(text, scales=np.float32([1, 1, 2, 3]), nine=randn(9))
    model = load(source, isa=isa)
    for channels in (1, 3, 16, 87, 700):
        x = randn(2, channels, 10, 9)
        for given in (x, channels_last(x)):
            assert_same(model(given), witness(source, x))


def test_bad_values_stay_in_their_rows_and_windows(load):
    softmax = load(parse("(float[3,3] x) => (float[3,3] y) { y = Softmax(x) }"))
    [y] = softmax(np.float32([[0, -np.inf, 0], [1, np.nan, 2], [1e30, 0, -1e30]]))
    np.testing.assert_array_equal(y, [[0.5, 0, 0.5], [np.nan] * 3, [1, 0, 0]])
    pool = load(parse("(float[1,1,4] x) => (float[1,1,3] y) { y = MaxPool<kernel_shape=[2]>(x) }"))
    np.testing.assert_array_equal(pool(row(1, np.nan, -np.inf, -np.inf))[0], row(np.nan, np.nan, -np.inf))


def test_normalisation_of_long_rows_far_from_zero(load):
    x = randn(2, 300_000) + 1000
    model = load(parse("(float[2,n] x) => (float[2,n] y) { y = LayerNormalization(x, one) }", one=ones(1)))
    wide = x.astype(float)
    np.testing.assert_allclose(model(x)[0], (wide - wide.mean(1)[:, None]) / wide.std(1)[:, None], atol=2e-4)


@pytest.mark.parametrize(
    ("node", "x", "w", "expected"),
    [
        ('Conv<auto_pad="SAME_UPPER", dilations=[2]>', ones(1, 1, 22), ones(1, 1, 3), row(2, 2, *[3] * 18, 2, 2)),
        ('Conv<auto_pad="SAME_UPPER", dilations=[2,2]>', ones(1, 4, 22, 27), ones(1, 4, 3, 3), (1, 1, 22, 27)),
        ('Conv<auto_pad="SAME_UPPER", strides=[10]>', row(*range(500)), row(1, 0, 0, 0, 0), row(*range(0, 500, 10))),
        ('Conv<auto_pad="SAME_LOWER", strides=[10]>', row(*range(500)), row(1, 0, 0, 0, 0), row(*range(0, 500, 10))),
        ('Conv<auto_pad="SAME_UPPER">', row(1, 2, 3, 4), row(1, 1), row(3, 5, 7, 4)),
        ('Conv<auto_pad="SAME_LOWER">', row(1, 2, 3, 4), row(1, 1), row(1, 3, 5, 7)),
        ('Conv<auto_pad="VALID">', row(1, 2, 3, 4), row(1, 1), row(3, 5, 7)),
        ("ConvTranspose<strides=[2], output_shape=[6]>", row(1, 2, 3), row(1, 1, 1), row(1, 3, 2, 5, 3, 3)),
        (
            'ConvTranspose<strides=[2], output_shape=[6], auto_pad="SAME_LOWER">',
            *(row(1, 2, 3), row(1, 1, 1), row(1, 3, 2, 5, 3, 3)),
        ),
        (
            'ConvTranspose<strides=[2], output_shape=[6], auto_pad="SAME_UPPER">',
            *(row(1, 2, 3), row(1, 1, 1), row(1, 1, 3, 2, 5, 3)),
        ),
        ('ConvTranspose<auto_pad="SAME_UPPER">', ones(1, 3, 32, 32), ones(3, 2, 3, 3), (1, 2, 32, 32)),
        (
            'ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2], output_padding=[1,1]>',
            *(ones(1, 2, 3, 3), ones(2, 1, 3, 3), (1, 1, 6, 6)),
        ),
    ],
)
def test_automatic_padding(load, node, x, w, expected):
    [y] = load(parse(f"(float{list(x.shape)} x) => (float[] y) {{ y = {node}(x, w) }}", w=w))(x)
    np.testing.assert_equal(y.shape if isinstance(expected, tuple) else y, expected)


def test_no_window_starts_in_the_padding(load):
    pool = "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>"
    [y] = load(parse(f"(float[1,1,5,5] x) => (float[] y) {{ y = {pool}(x) }}"))(ones(1, 1, 5, 5))
    np.testing.assert_array_equal(y, ones(1, 1, 3, 3), strict=True)


NUMBERS = {"one": 1, "half": 0.5, "root": 2**0.5, "three": 3, "six": 6, "zero": 0, "a": 0.044715, "b": 0.7978845608}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()}
WEIGHTS |= {"w": randn(8, 8, 3, 3) / 8, "m": randn(8, 8), "v": 1 + randn(8) ** 2, "pads": [0, 0, 0, 1, 0, 0, 2, 1]}
CONV = "Conv<pads=[1,1,1,1]>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"c = {CONV}(x, w) n = BatchNormalization(c, v, v, v, v) s = Add(x, n) y = Relu(s)", ["Conv+Add+Relu"]),
        ("p = Pad(x, pads) c = Conv(p, w, v) y = Clip(c, zero, six)", ["Conv+Relu6"]),
        ("p = Pad(x, pads, one) y = Conv(p, w)", ["Pad (copy)"] * 4 + ["Conv"]),
        (f"c = {CONV}(x, w) s = Sigmoid(c) y = Mul(s, c)", ["Conv+Silu"]),
        (f"c = {CONV}(x, w) d = Div(c, root) e = Erf(d) f = Add(e, one) g = Mul(c, f) y = Mul(g, half)", ["Conv+Gelu"]),
        (
            f"c = {CONV}(x, w) p = Pow(c, three) q = Mul(a, p) r = Add(c, q) s = Mul(r, b) t = Tanh(s)"
            " u = Add(t, one) h = Mul(half, c) y = Mul(h, u)",
            ["Conv+GeluTanh"],
        ),
        (
            f"c = {CONV}(x, w) d = Add(c, three) e = Clip(d, zero, six) f = Div(e, six) y = Mul(c, f)",
            ["Conv+HardSwish"],
        ),
        (f"c = {CONV}(x, w) y = Clip(c, zero, three)", ["Conv+Relu", "Clip"]),
        (
            f"c = {CONV}(x, w) d = {CONV}(c, w) j = Concat<axis=1>(c, d) y = GlobalMaxPool(j)",
            ["Conv", "Conv", "Concat (copy)", "GlobalMaxPool"],
        ),
        (
            f"c = {CONV}(x, w) f = {CONV}(x, w) j = Concat<axis=1>(c, f) y = GlobalMaxPool(j)",
            ["Conv", "Conv", "GlobalMaxPool"],
        ),
        (
            "t = Transpose<perm=[0,2,3,1]>(x) p = MatMul(t, m) q = Add(p, v) r = Mul(q, v)"
            " u = Transpose<perm=[0,3,1,2]>(r) s = Add(u, x) y = GlobalMaxPool(s)",
            ["MatMul+Add", "GlobalMaxPool"],
        ),
        ("e = Exp(x) f = Add(e, one) g = Log(f) y = Mul(g, x)", ["Mul"]),
    ],
)
def test_fusion(load, body, expected):
    source = parse(f"(float[1,8,6,6] x) => (float[?,?,?,?] y) {{ {body} }}", **WEIGHTS)
    x, model = randn(1, 8, 6, 6), load(source)
    assert_same(model(x), witness(source, x))
    assert steps(model, x) == expected


@pytest.mark.parametrize("batch", [1, 2])
def test_a_gate_scales_the_weights_of_one_sample(load, batch):
    body = "p = GlobalAveragePool(x) g = Sigmoid(p) s = Mul(g, x) y = Conv<pads=[1,0,1,0]>(s, w)"
    source = parse(f"(float[n,8,12,12] x) => (float[?,?,?,?] y) {{ {body} }}", w=randn(5, 8, 3, 2))
    x, model = randn(batch, 8, 12, 12), load(source)
    assert_same(model(x), witness(source, x))
    [scaled] = [step["shape"] for step in model.profile(x, seconds=0) if step["operator"] == "Mul"]
    assert np.prod(scaled) == (5 * 8 * 3 * 2 if batch == 1 else x.size)


@pytest.mark.parametrize(
    ("settings", "last"),
    [("pads=[1,1,1,1]", "Add(p, x)"), ("strides=[2,2], pads=[0,0,1,1]", "Relu(p)"), ("dilations=[3,1]", "Relu(p)")],
)
def test_chains_beyond_the_cache_run_in_bands(load, settings, last):
    body = f"e = Conv(x, a) r = Relu(e) d = Conv<group=32, {settings}>(r, b) p = Conv(d, c) y = {last}"
    weights = {"a": randn(32, 2, 1, 1), "b": randn(32, 1, 3, 3), "c": randn(2, 32, 1, 1)}
    source = parse(f"(float[2,2,h,w] x) => (float[?,?,?,?] y) {{ {body} }}", **weights)
    x, model = randn(2, 2, 103, tw.describe_target()["l3_bytes"] // (400 * 103)), load(source)
    assert_same(model(x), witness(source, x))
    assert len(steps(model, x)) >= 6
    assert len(steps(load(source, reproducible=True), x)) == 3


DYNAMIC = """(float[n,8,h,w] x, float[n,?] z) => (float[n,?] y, int64[4] s) {
    c = Conv(x, k)  s = Shape(c)  b = Gather(s, first)  to = Concat<axis=0>(b, rest)  f = Reshape(c, to)
    y = Concat<axis=1>(f, z) }"""


def test_shapes_change_between_calls_and_threads(load):
    source = parse(DYNAMIC, k=randn(4, 8, 3, 3), first=[0], rest=[-1])
    model = load(source)
    assert model.inputs[0] == {"name": "x", "dtype": "float32", "shape": ["n", 8, "h", "w"]}
    assert model.output_names == ["y", "s"]
    calls = [(randn(1 + size % 3, 8, size, 5), randn(1 + size % 3, 2)) for size in range(3, 25)] * 2
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(calls, pool.map(lambda pair: model(pair[0], z=pair[1]), calls), strict=True):
            assert_same(outputs, witness(source, *inputs))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking_while_other_threads_call_a_model(tmp_path):
    body = " ".join(f"v{at + 1} = Conv<pads=[1,1]>(v{at}, w)" for at in range(30))
    path = save(parse(f"(float[1,8,n] v0) => (float[] v30) {{ {body} }}", w=ones(8, 8, 3) / 24), tmp_path)
    script = f"""
        import signal, threading, time
        model, stop, children = tw.load_onnx({str(path)!r}), [], []

        def churn(step):
            while not stop:
                step += 1
                model(ones(1, 8, 5 + step % 40))

        for start in (0, 7):
            threading.Thread(target=churn, args=[start]).start()
        for _ in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(model(ones(1, 8, 6))[0].shape != (1, 8, 6))
            children.append(child)
            time.sleep(0.003)
        stop.append(True)
        print({{os.waitpid(child, 0)[1] for child in children}})
    """
    assert run_python(script) == "{0}"


def test_an_input_that_decides_a_shape(load):
    model = load(parse("(float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"))
    assert [model(ones(6), np.array(shape))[0].shape for shape in ([2, 3], [3, -1], [2, 3])] == [(2, 3), (3, 2), (2, 3)]


def test_norms_whose_squares_leave_the_range(load):
    body = "y = ReduceL2(x, axes) z = LpNormalization(x)"
    model = load(parse(f"(float[2,2] x) => (float[2,1] y, float[2,2] z) {{ {body} }}", axes=np.array([1])))
    for size in (1e30, 1, 1e-30):
        norms, units = model(np.float32([[3 * size, 4 * size], [3, 4]]))
        np.testing.assert_allclose(norms, [[5 * size], [5]], rtol=1e-6)
        np.testing.assert_allclose(units, [[0.6, 0.8]] * 2, rtol=1e-6)


def test_an_empty_batch(load):
    text = (
        "(float[n,8,6,6] x) => (float[n,8] y) { c = Conv(x, w) p = GlobalAveragePool(c) f = Flatten(p) y = Gemm(f, m) }"
    )
    assert load(parse(text, **WEIGHTS))(ones(0, 8, 6, 6))[0].shape == (0, 8)


def test_half_precision_is_computed_in_single(load):
    x, w = randn(1, 8, 6, 6).astype(np.float16), randn(8, 8, 3, 3).astype(np.float16)
    text = "({0}[1,8,6,6] x) => ({0}[1,8,4,4] y) {{ c = Conv(x, w) y = Softmax<axis=1>(c) }}"
    [wide] = witness(parse(text.format("float"), w=w.astype(np.float32)), x.astype(np.float32))
    assert_same(load(parse(text.format("float16"), w=w))(x), [wide.astype(np.float16)], 2e-4)


@pytest.mark.parametrize(("saturate", "expected"), [(1, [448, 448, -448, 0.3125]), (0, [np.nan, 448, np.nan, 0.3125])])
def test_cast_to_fp8(load, saturate, expected):
    model = load(parse(f"(float[4] x) => (float8e4m3fn[4] y) {{ y = Cast<to=17, saturate={saturate}>(x) }}"))
    [y] = model(np.float32([1000, 464, -1000, 0.3]))
    assert y.dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_array_equal(y.astype(np.float32), expected)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_follows_its_opset(load, opset):
    source, x = parse("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", opset), randn(2, 3, 4)
    assert_same(load(source)(x), witness(source, x))


def test_on_the_simulated_ipu(load):
    body = "c = Conv(x, w, v) r = Relu(c) p = GlobalMaxPool(r) f = Flatten(p) y = MatMul(f, m)"
    text = f"(float[1,8,6,6] x) => (float[1,8] y) {{ {body} }}"
    source, x = parse(text, **WEIGHTS), randn(1, 8, 6, 6)
    assert_same(load(source, target="ipu2", tiles=8)(x), witness(source, x))


def test_a_partly_dilated_pool_counts_the_whole_overhang(load):
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], dilations=[1,2], ceil_mode=1, count_include_pad=1>"
    [y] = load(parse(f"(float[1,1,8,8] x) => (float[] y) {{ y = {pool}(x) }}"))(ones(1, 1, 8, 8))
    np.testing.assert_allclose(y[0, 0, -1], [2 / 3, 2 / 3, 4 / 9], 1e-6)


def test_an_integer_mean_does_not_wrap(load):
    [y] = load(parse("(int32[2] x) => (int32[] y) { y = ReduceMean(x) }"))(np.full(2, 2**31 - 1, np.int32))
    assert y.tolist() == [2**31 - 1]
