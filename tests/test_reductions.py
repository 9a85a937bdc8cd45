"""Reductions and element-wise expressions against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import tilewright as tw
from support import ISAS, assert_close, channels_last, ones, randn

DEFINITIONS = {
    "add": np.sum,
    "square_add": lambda a, axes: np.sum(a * a, axes),
    "log_add": lambda a, axes: np.log(np.sum(np.exp(a), axes)),
    "mul": np.prod,
    "max": np.max,
    "min": np.min,
    "and": np.all,
    "or": np.any,
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", DEFINITIONS)
def test_every_set_of_axes_on_any_strides(op, isa):
    a = randn(3, 37, 2, 19)
    a = {"mul": 1 + a / 100, "and": a > -2.5, "or": a > 2.5}.get(op, a)
    for view in (a, channels_last(a), a[::-1, ::2], np.broadcast_to(a[:1], a.shape)):
        for axes in itertools.chain.from_iterable(itertools.combinations(range(4), n) for n in range(5)):
            got, expected = tw.reduce(view, op, axes, isa=isa), DEFINITIONS[op](view.astype(np.float64), axes)
            assert (got.dtype, got.shape) == (a.dtype, expected.shape)
            assert_close(got, expected)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["max", "min"])
def test_any_number_of_nans_on_either_side_wins(op, dtype, isa):
    for length in (2, 4, 70):
        # Row `n` starts with `n + 1` NaNs.
        a = np.where(np.tri(length), np.nan, 42).astype(dtype)
        for rows in (a, a[:, ::-1].copy(), np.asfortranarray(a), np.asfortranarray(a[:, ::-1])):
            assert np.isnan(tw.reduce(rows, op, 1, isa=isa).astype(float)).all()
        for infinity in (np.inf, -np.inf):
            assert tw.reduce(np.full(length, infinity, dtype), op, isa=isa).astype(float) == infinity


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("value", [1e30, 1e-30])
def test_squares_beyond_float32_fit_a_wider_result(value, isa):
    squares = tw.reduce(np.float32([value, value]), "square_add", dtype="float64", isa=isa)
    assert_close(np.sqrt(squares), 2**0.5 * value, 1e-7)


def test_scale_update_and_output_type():
    a = randn(50, 7).astype(np.float16)
    exact = a.astype(np.float64)
    assert_close(tw.reduce(a, "add", 0, scale=1 / 50, dtype="float32"), exact.mean(0))
    assert tw.reduce(a, "max", -1, keepdims=True).shape == (50, 1) and tw.reduce(a, "add").shape == ()
    total = np.full(7, 2.0, np.float32)
    assert tw.reduce(a, "square_add", [0], out=total, update=True, scale=-3) is total
    assert_close(total, 2 - 3 * (exact**2).sum(0))
    running = np.full(7, -np.inf)
    for part in np.split(a, 5):
        tw.reduce(part, "log_add", 0, out=running, update=True)
    assert_close(running, np.log(np.exp(exact).sum(0)), 1e-14)


@pytest.mark.parametrize("dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_wrap(dtype):
    a = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (70, 45), dtype) | 1
    for axis in (0, 1):
        for op, ufunc in {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.items():
            np.testing.assert_array_equal(tw.reduce(a, op, axis), ufunc.reduce(a, axis, dtype), strict=True)


def test_fp8_is_read_with_its_scale_into_float32():
    a = randn(300, 5).astype(ml_dtypes.float8_e4m3fnuz)
    got = tw.reduce(a, "add", 0, scales=[-4])
    assert got.dtype == np.float32
    assert_close(got, a.astype(np.float64).sum(0) / 16)


def test_the_result_keeps_the_order_of_axes_and_the_plan_is_explained():
    a = channels_last(randn(2, 8, 5, 6))
    assert tw.reduce(a, "add", 2).strides == (192, 4, 32)
    assert "short rows" in tw.explain_reduce(randn(5000, 2), "add", 1)


def test_a_bf16_bias_gradient_does_not_stall():
    layer = tw.Conv(tw.ConvParams.from_shapes((1, 1, 80, 80), (2, 1, 3, 3), stride=2, padding=1))
    assert layer.bias_grad(ones(1, 2, 40, 40).astype(ml_dtypes.bfloat16)).astype(float).tolist() == [1600, 1600]


def test_a_reversed_array_through_dlpack():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert tw.reduce(Foreign(np.arange(12).reshape(3, 4)[:, ::-1]), "add", 0).tolist() == [21, 18, 15, 12]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"axes": [0, -2]}, ValueError, "names axis 0 twice"),
        ({"axes": 2}, ValueError, "the input's axes are -2 to 1"),
        ({"axes": [0.5]}, TypeError, "must be an integer"),
        ({"op": "mean"}, ValueError, "must be one of add, square_add"),
        ({"op": "and"}, TypeError, "and takes bool"),
        ({"op": "max", "axes": 1}, ValueError, "max of no values"),
        ({"dtype": "int32"}, TypeError, "gives a float"),
        ({"scale": float("nan")}, ValueError, "must be finite"),
        ({"update": True}, ValueError, "give out"),
        ({"out": np.empty(2)}, ValueError, "out has shape"),
        ({"scales": [1]}, ValueError, "float32 has none"),
    ],
)
def test_bad_arguments_are_named(keywords, error, message):
    with pytest.raises(error, match=message):
        tw.reduce(ones(3, 0), **{"op": "add"} | keywords)


def test_an_expression_broadcasts_mixes_types_and_works_in_place():
    x, gain, mask = channels_last(randn(2, 6, 5, 7)), randn(6, 1, 1).astype(np.float16), randn(5, 7) > 0
    inputs, formula = {"x": x, "gain": gain, "mask": mask}, "where(mask, relu(x * gain + 1), -exp(x))"
    expected = np.where(mask, np.maximum(x.astype(np.float64) * gain + 1, 0), -np.exp(x.astype(np.float64)))
    got = tw.elementwise(formula, inputs)
    assert (got.dtype, got.strides) == (x.dtype, x.strides)
    assert_close(got, expected)
    assert tw.elementwise("x > 0", {"x": x}).dtype == bool
    assert tw.elementwise(formula, inputs, out=x) is x
    np.testing.assert_array_equal(x, got)


def test_a_bad_expression_is_named():
    a = randn(4, 4)
    for formula, inputs, keywords, message in [
        ("a +", {"a": a}, {}, "expected"),
        ("a + c", {"a": a}, {}, "c"),
        ("a + b", {"a": a, "b": randn(3)}, {}, "do not broadcast"),
        ("a + b", {"a": a, "b": a.T}, {"out": a}, "overlaps"),
        ("1", {}, {}, "inputs is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            tw.elementwise(formula, inputs, **keywords)
