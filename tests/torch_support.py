"""Comparisons with stock PyTorch."""

import copy

import torch
from tilewright.torch import accelerate

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def with_gradients(function, arguments, keywords=None, parameters=()):
    """The result, and the gradients of a weighted sum of it."""
    y = function(*arguments, **(keywords or {}))
    weights = torch.arange(y.numel()).remainder(7).sub(2).reshape(y.shape).to(y.dtype)
    leaves = [a for a in (*arguments, *parameters) if torch.is_tensor(a) and a.requires_grad]
    return [y, *torch.autograd.grad(y, leaves, weights)]


def assert_same(got, expected, dtype=torch.float32):
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours.double() - theirs.double()).norm() <= TOLERANCES[dtype] * theirs.double().norm()


def operators_of(function, *arguments, **keywords):
    """The names of the operators that a call runs."""
    with torch.autograd.profiler.profile() as profile:
        function(*arguments, **keywords)
    return {event.name for event in profile.function_events}


def assert_accelerated_like_stock(stock, x, dtype=torch.float32, operator="tilewright::convolution"):
    ours = accelerate(copy.deepcopy(stock))
    got, expected = (with_gradients(net, [x], parameters=list(net.parameters())) for net in (ours, stock))
    assert_same([*got, *ours.buffers()], [*expected, *stock.buffers()], dtype)
    assert (got[0].dtype, got[0].is_contiguous()) == (expected[0].dtype, expected[0].is_contiguous())
    operators = operators_of(ours, x)
    assert operator in operators
    assert "aten::convolution" not in operators
