"""Bad arguments get an error that names the cause, and leave `out` as it was."""

import re

import numpy as np
import pytest
import tilewright as tw
from support import ones

X, W = ones(1, 4, 6, 6), ones(2, 4, 3, 3)
LAYER = tw.ConvParams.from_shapes(X.shape, W.shape).to_dict()


def raises(kind, *parts):
    return pytest.raises(kind, match=".*".join(map(re.escape, parts)))


@pytest.mark.parametrize(
    ("keywords", "kind", "parts"),
    [
        ({"groups": 0}, ValueError, ["groups is 0"]),
        ({"groups": 3}, ValueError, ["3 groups"]),
        ({"groups": 2}, ValueError, ["4 channels", "2 group"]),
        ({"groups": -1}, ValueError, ["groups", "-1"]),
        ({"groups": "2"}, TypeError, ["groups", "integer"]),
        ({"stride": 0}, ValueError, ["stride", "is 0"]),
        ({"stride": (1, 0)}, ValueError, ["stride on axis 1"]),
        ({"stride": (1, 1, 1)}, ValueError, ["stride", "2 spatial axes"]),
        ({"stride": ()}, ValueError, ["stride", "2 spatial axes"]),
        ({"stride": 1.5}, TypeError, ["stride", "1.5"]),
        ({"dilation": 0}, ValueError, ["dilation", "is 0"]),
        ({"dilation": 3}, ValueError, ["spans 7", "padded input's 6"]),
        ({"padding": -1}, ValueError, ["padding", "-1"]),
        ({"padding": "full"}, ValueError, ["full", "same", "valid"]),
        ({"padding": [(1, 2, 3), 1]}, ValueError, ["padding", "(low, high)"]),
        ({"padding": 2**55}, ValueError, ["overflows"]),
        ({"padding": 2**35}, ValueError, ["overflows"]),
        ({"padding": 2**70}, ValueError, ["padding", "overflows"]),
        ({"bias": ones(3)}, ValueError, ["bias", "[3]", "[2]"]),
        ({"bias": [1.0, 2.0]}, TypeError, ["bias is a list"]),
        ({"residual": ones(1, 2, 4, 5)}, ValueError, ["residual", "[1, 2, 4, 5]", "[1, 2, 4, 4]"]),
        ({"activation": "rleu"}, ValueError, ["rleu", "relu"]),
        ({"activation": 3}, TypeError, ["activation"]),
        ({"dtype": np.complex64}, TypeError, ["dtype", "complex64"]),
        ({"target": "gpu"}, ValueError, ["gpu", "host"]),
        ({"target": 1}, TypeError, ["target"]),
        ({"strides": 2}, ValueError, ["strides"]),
        ({"threads": 0}, ValueError, ["threads"]),
        ({"threads": "two"}, ValueError, ["threads", "two"]),
        ({"memory_limit": -1}, ValueError, ["memory_limit", "-1"]),
        ({"isa": "mmx"}, ValueError, ["isa", "mmx", "avx2"]),
        ({"plan_constraints": {"colour": 1}}, ValueError, ["plan_constraints", "colour"]),
    ],
)
def test_bad_keywords(keywords, kind, parts):
    out = 7 * ones(1, 2, 4, 4)
    with raises(kind, *parts):
        tw.conv(X, W, **keywords)
    with pytest.raises(kind):
        tw.conv(X, W, out=out, **keywords)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("x", "w", "kind", "parts"),
    [
        (ones(1, 3, 2, 2), ones(4, 3, 3, 3), ValueError, ["spans 3", "padded input's 2"]),
        (ones(1, 1, 1, 1), ones(1, 1, 1, 0), ValueError, ["kernel", "is 0"]),
        (X, ones(2, 5, 3, 3), ValueError, ["[1, 4, 6, 6]", "[2, 5, 3, 3]"]),
        (X, ones(2, 4, 3), ValueError, ["number of axes"]),
        (ones(4), ones(4), ValueError, ["(batch, channels"]),
        (np.ones((), np.float32), W, ValueError, ["(batch, channels"]),
        (X.tolist(), W, TypeError, ["x is a list"]),
        (X, None, TypeError, ["w is a NoneType"]),
        (X.astype(np.complex64), W, TypeError, ["x", "complex64"]),
        (X.astype(object), W, TypeError, ["x", "object"]),
        (X.astype(np.int32), W.astype(np.int32), TypeError, ["int32"]),
        (np.ma.masked_array(X, X > 0), W, TypeError, ["x", "masked"]),
        (tw.pack(X), W, TypeError, ["x is a PackedWeights"]),
    ],
)
def test_bad_operands(x, w, kind, parts):
    with raises(kind, *parts):
        tw.conv(x, w)


def test_grouped_kernel_wider_than_its_input():
    with raises(ValueError, "wider than the padded input"):
        tw.conv(ones(1, 6, 2, 2), ones(4, 3, 3, 3), groups=2)


@pytest.mark.parametrize("target", ["host", "ipu2"])
def test_transposed_layer_with_no_outputs(target):
    with raises(ValueError, "padding", "leaves none"):
        tw.conv_transpose(ones(1, 1, 2, 2), ones(1, 1, 2, 2), stride=2, padding=2, target=target)


def test_a_layer_names_both_shapes():
    layer = tw.Conv(tw.ConvParams.from_shapes((1, 3, 8, 8), (32, 3, 5, 5)))
    x, small = ones(1, 3, 8, 8), ones(32, 3, 3, 3)
    for call in (lambda: layer.forward(x, small), lambda: layer.pack(small), lambda: layer.forward(x, tw.pack(small))):
        with raises(ValueError, "w has shape [32, 3, 3, 3]", "[32, 3, 5, 5]"):
            call()
    with raises(ValueError, "dy has shape [1, 3, 8, 8]", "[1, 32, 4, 4]"):
        layer.weight_grad(x, x)
    with raises(ValueError, "out has shape [1, 32, 4, 5]", "[1, 32, 4, 4]"):
        layer.forward(x, ones(32, 3, 5, 5), out=ones(1, 32, 4, 5))


def test_errors_come_before_a_huge_result_is_allocated():
    with raises(ValueError, "bias"):
        tw.conv(X, W, ones(3), padding=2**24)
    with raises(MemoryError, "cannot allocate"):
        tw.conv(X, W, padding=2**24)


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"groups": 0}, ["groups is 0"]),
        ({"batch": -1}, ["layer.batch", "-1"]),
        ({"batch": 2**62}, ["overflows"]),
        ({"kernel_size": [3]}, ["differ in length"]),
        ({"output": {"stride": [0, 1]}}, ["stride", "is 0"]),
        ({"input": {"pad_lower": [1]}}, ["input.pad_lower", "2 spatial axes"]),
        ({"input": {"truncate_lower": [7, 0]}}, ["truncation"]),
        ({"input": {"padding": [1, 1]}}, ["layer.input", "padding", "pad_lower"]),
    ],
)
def test_bad_layers(change, parts):
    with raises(ValueError, *parts):
        tw.ConvParams.from_dict(LAYER | change)
    with raises(ValueError, *parts):
        tw.plan({"layer": LAYER | change})


@pytest.mark.parametrize(
    ("job", "parts"),
    [
        ({}, ["missing field `layer`"]),
        ([], ["a job is an object"]),
        ({"layer": LAYER, "pass": "sideways"}, ["job.pass", "sideways", "input_grad"]),
        ({"layer": LAYER, "input_type": "float7"}, ["input_type", "float7", "float32"]),
        ({"layer": LAYER, "tiles": 4}, ["tiles"]),
        ({"layer": LAYER, "pass": "weight_grad", "packed": True}, ["packed"]),
        ({"layer": LAYER, "version": 2, "novelty": 1}, ["version is 2"]),
    ],
)
def test_bad_jobs(job, parts):
    with raises(ValueError, *parts):
        tw.plan(job)


def test_a_job_that_contains_itself():
    job = {}
    job["layer"] = job
    with raises(ValueError, "nest"):
        tw.plan(job)
