"""Convolutions and matrix products in formats other than float32."""

import ml_dtypes
import numpy as np
import pytest
import tilewright as tw
from support import ISAS, assert_accurate, assert_close, channels_last, ones, randn, reference, winograd

BF16, F143 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz
FP8 = [F143, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
NARROW = [np.float16, BF16, *FP8]

LAYERS = [
    ((2, 19, 13, 11), (21, 19, 3, 3), {"padding": 1}),
    ((1, 20, 9, 40), (20, 1, 3, 5), {"padding": 2, "groups": 20}),
    ((3, 6, 70), (10, 3, 4), {"stride": 3, "dilation": 2, "padding": 5, "groups": 2}),
    ((1, 5, 4, 5, 6), (5, 7, 2, 3, 2), {"stride": 3, "transposed": True, "output_padding": 1}),
    ((2, 70, 6, 6), (270, 70, 1, 1), {}),
    ((3, 90), (33, 90), {}),
    ((0, 3, 8), (2, 3, 3), {}),
    ((2, 0, 8), (2, 0, 3), {}),
]


def passes(x_shape, w_shape, settings, dtype, arrange, **options):
    """For each pass: a function that computes it, and the exact result."""
    layer = tw.Conv(tw.ConvParams.from_shapes(x_shape, w_shape, **settings), **options)
    x, w, dy = (randn(*shape).astype(dtype) for shape in (x_shape, w_shape, layer.params.output_shape))
    y, (dx, dw) = reference(x, w, **settings), reference(x, w, dy, **settings)
    x, dy, packed = arrange(x), arrange(dy), layer.pack(w)
    yield lambda **keywords: layer.forward(x, w, **keywords), y
    yield lambda **keywords: layer.forward(x, packed, **keywords), y
    yield lambda **keywords: layer.input_grad(dy, w, **keywords), dx
    yield lambda **keywords: layer.weight_grad(x, dy, **keywords), dw


def assert_rounded_once(got, exact):
    """Each element is what some value within float32's error of the exact one rounds to."""
    slack = 2e-5 * np.abs(exact).max(initial=0)
    low, high = (tw.cast(np.asarray(exact + shift), got.dtype).astype(np.float64) for shift in (-slack, slack))
    assert got.shape == exact.shape and ((low <= got.astype(np.float64)) & (got.astype(np.float64) <= high)).all()


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_layers_sum_in_float32_and_round_once(dtype, path):
    for layer in LAYERS:
        for compute, exact in passes(*layer, dtype, path.arrange, isa=path.isa):
            assert_accurate(compute(dtype=np.float32), exact)
            got = compute()
            assert got.dtype == dtype
            assert_rounded_once(got, exact)


def test_float64_layers_have_float64_accuracy(path):
    def reversed_twice(a):
        return path.arrange(a[..., ::-1])[..., ::-1]

    for layer in LAYERS:
        for arrange, threads in [(path.arrange, 1), (reversed_twice, 3)]:
            for compute, exact in passes(*layer, np.float64, arrange, isa=path.isa, threads=threads):
                got = compute()
                assert got.shape == exact.shape
                assert_close(got, exact, 1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, BF16])
def test_the_epilogue_is_applied_before_rounding(dtype):
    x, w, bias, residual = (randn(*shape).astype(dtype) for shape in [(2, 6, 7, 9), (8, 3, 3, 3), (16,), (2, 8, 7, 9)])
    got = tw.conv(x, w, bias[::-2], padding=1, groups=2, residual=channels_last(residual), activation="relu")
    exact = reference(x, w, padding=1, groups=2) + bias[::-2, None, None].astype(float) + residual.astype(float)
    assert_rounded_once(got, np.maximum(exact, 0))


@pytest.mark.parametrize("dtype", FP8)
def test_scales_multiply_the_operands_and_divide_the_result(dtype):
    x, w = randn(1, 16, 12, 12).astype(dtype), randn(8, 16, 3, 3).astype(F143)
    exact, matrix, product = reference(x, w) * 2.0**-7, w.reshape(8, 144), x.reshape(16, 144)
    for weights in (w, tw.pack(w, scale=-10)):
        assert_accurate(tw.conv(x, weights, scales=(3, -10), dtype="float32"), exact)
        assert_rounded_once(tw.conv(x, weights, scales=(3, -10, -6)), exact * 64)
    exact = product.astype(float) @ matrix.astype(float).T
    assert_accurate(tw.linear(product, matrix, scales=(1, 2), dtype="float32"), exact * 8)
    assert_accurate(tw.linear(product.astype(np.float32), tw.pack(matrix, scale=-1)), exact / 2)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BF16, F143])
def test_products_follow_numpy(dtype, isa):
    shapes = [((33, 70), (70, 45)), ((1, 300), (300, 50)), ((5, 7, 20), (5, 20, 18)), ((2, 1, 3, 9), (4, 9, 5))]
    shapes += [((40,), (3, 40, 6)), ((2, 6, 40), (40,)), ((17,), (17,)), ((4, 0), (0, 4)), ((0, 3, 2), (2, 5))]
    for shape_a, shape_b in shapes:
        a, b = randn(*shape_a).astype(dtype), randn(*shape_b, seed=1).astype(dtype)
        exact = np.asarray(a.astype(np.float64) @ b.astype(np.float64))
        for left, right in [(a, b), (np.asfortranarray(a), np.asfortranarray(b)), (a, tw.pack(b))]:
            got = tw.matmul(left, right, isa=isa)
            assert got.dtype == dtype and got.flags.c_contiguous
            assert_rounded_once(got, exact)


def test_a_fully_connected_layer_and_its_gradients():
    x, w, bias, dy = randn(5, 3, 40).swapaxes(0, 1), randn(21, 40), randn(21), randn(3, 5, 21)
    wide_x, wide_w = x.astype(np.float64), w.astype(np.float64)
    assert_accurate(tw.linear(x, w, bias, activation="tanh"), np.tanh(wide_x @ wide_w.T + bias))
    assert_accurate(tw.linear_input_grad(dy, w), dy @ wide_w)
    assert_accurate(tw.linear_weight_grad(x, dy), np.einsum("abo,abi->oi", dy, wide_x))


def test_a_reproducible_product_has_the_same_bits_on_any_threads_and_batch():
    for x, w in [(randn(9, 56), randn(56, 444)), (randn(9, 3000), randn(3000, 500))]:
        whole = tw.matmul(x, w, reproducible=True, threads=1)
        for threads in (1, 6):
            np.testing.assert_array_equal(tw.matmul(x[3], w, reproducible=True, threads=threads), whole[3])


def test_a_bf16_kernel_as_large_as_its_input(path):
    assert path.conv(*[ones(1, 1, 2, 2).astype(BF16)] * 2).astype(float).item() == 4


def test_float16_storage_keeps_its_accuracy_under_every_method():
    w = np.random.default_rng(0).uniform(-1, 1, (64, 64, 3, 3)).astype(np.float16)
    packed = tw.pack(w)
    for size in range(3, 31):
        x = np.random.default_rng(size).uniform(-1, 1, (1, 64, size, size)).astype(np.float16)
        exact = reference(x, w)
        for constraints in [{}, winograd(2), winograd(4)] if size > 3 else [{}]:
            assert_rounded_once(tw.conv(channels_last(x), packed, plan_constraints=constraints), exact)


def test_a_wide_float64_blur_keeps_to_a_small_scratch():
    x, line = randn(1, 3, 512, 512).astype(np.float64), np.exp(-(np.linspace(-3, 3, 65) ** 2))
    got = tw.conv(x, np.broadcast_to(np.outer(line, line), (3, 1, 65, 65)), padding=32, groups=3, memory_limit=1 << 18)
    for axis in (2, 3):
        x = np.apply_along_axis(np.convolve, axis, x, line, "same")
    assert_close(got, x, 1e-13)


def test_float64_skips_padding_and_keeps_bad_values_in_place():
    w = np.ones((1, 2, 3, 3))
    w[0, 0, 0, 0] = -np.inf
    assert tw.conv(np.ones((1, 2, 3, 3)), w, padding=1)[0, 0, :2].tolist() == [[8, 12, 8], [12, -np.inf, -np.inf]]
    x = np.ones((1, 1, 50))
    x[0, 0, 20] = np.nan
    assert np.flatnonzero(np.isnan(tw.conv(x, np.ones((1, 1, 3)), padding=1))).tolist() == [19, 20, 21]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: tw.matmul(a, a), ValueError, r"a has shape \[2, 3\] and b has \[2, 3\]"),
        (lambda a: tw.matmul(a.astype(int), a.T), TypeError, "products need floats"),
        (lambda a: tw.matmul(a.astype(float), a.T), TypeError, "all or none of them must be float64"),
        (lambda a: tw.linear(a, a, ones(3)), ValueError, "one value a column"),
        (lambda a: tw.linear(a, a, residual=a), ValueError, "residual: shape"),
        (lambda a: tw.linear(a, a, out=ones(2, 3)), ValueError, "out has shape"),
        (lambda a: tw.linear(a, a, scales=(1, 0)), ValueError, "x: the scale is 1, but float32 has none"),
        (lambda a: tw.linear(a, a.astype(F143), scales=(0, 40)), ValueError, "from -32 to 31"),
        (lambda a: tw.linear(a, a.astype(F143), scales=1), ValueError, "an exponent for each operand"),
        (lambda a: tw.linear(a, tw.pack(a.astype(F143)), scales=(0, 1)), ValueError, "packed with scale=0"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ones(2, 3))
