"""The operator `tilewright::convolution`.

A layer ties three tensors together, and any one of them follows from the other two. So one operator gives the output
and both gradients, and its own gradients, to any order, are calls to itself.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from tilewright import Conv, ConvParams
from tilewright.torch._operator import CHANNELS_LAST, define

_SCHEMA = (
    "(Tensor? input, Tensor? weight, Tensor? grad_output, Tensor? bias, SymInt[] size, bool channels_last,"
    " SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups)"
    " -> Tensor"
)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would give this tensor's results in a channels-last format."""
    return suggest_memory_format(tensor) is not torch.contiguous_format


def _allocate(
    x: Any, w: Any, _dy: Any, _bias: Any, size: Sequence[int], channels_last: bool, *_geometry: Any
) -> Tensor:
    order = CHANNELS_LAST[len(size)] if channels_last else torch.contiguous_format
    return torch.empty(size, dtype=(w if x is None else x).dtype, device="cpu", memory_format=order)


@lru_cache(maxsize=1024)
def _layer(
    threads: int,
    forward: bool,
    x_shape: Sequence[int],
    w_shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Conv:
    ends = list(zip(padding[::2], padding[1::2], strict=True))
    params = ConvParams.from_shapes(x_shape, w_shape, stride, ends, dilation, groups, transposed, output_padding)
    # Every later layer amplifies the rounding of a network's first, and Winograd saves little on so few channels.
    is_stem = forward and x_shape[1] <= 4 and math.prod(w_shape[2:]) <= 7**3
    return Conv(params, threads=threads, direct_only=is_stem)


def _compute(x: Any, w: Any, dy: Any, bias: Any, size: Sequence[int], channels_last: bool, *geometry: Any) -> Tensor:
    if (x is None) + (w is None) + (dy is None) != 1 or not (bias is None or dy is None):
        raise ValueError("give two of input, weight and grad_output, and a bias only with the first two")
    if type(geometry[0]) is list:  # as the dispatcher passes them
        size, *geometry = (tuple(item) if type(item) is list else item for item in (size, *geometry))  # type: ignore[assignment]
    x_shape, w_shape = size if x is None else x.shape, size if w is None else w.shape
    layer = _layer(torch.get_num_threads(), dy is None, x_shape, w_shape, *geometry)
    out = _allocate(x, w, dy, bias, size, channels_last)
    if dy is None:
        return layer.forward(x, w, bias, out)
    return layer.input_grad(dy, w, out) if x is None else layer.weight_grad(x, dy, out)


def activated(
    x: Tensor, w: Tensor, bias: Any, size: Sequence[int], channels_last: bool, geometry: Any, activation: Any
) -> Tensor:
    """A layer's output and its activation in one pass, with no gradient."""
    layer = _layer(torch.get_num_threads(), True, x.shape, w.shape, *geometry)
    return layer.forward(x, w, bias, _allocate(x, w, None, bias, size, channels_last), activation=activation)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tensors, (_, _, channels_last, *ctx.geometry) = inputs[:3], inputs[3:]
    needed = ctx.needs_input_grad[:3]
    # A tensor serves only the other's gradient, so frozen weights keep no activations alive.
    ctx.save_for_backward(*(tensor if sum(needed) > own else None for tensor, own in zip(tensors, needed, strict=True)))
    ctx.sizes = [None if tensor is None else tensor.shape for tensor in tensors]
    # The weights' gradient lies as they do, or autograd would copy it.
    w = tensors[1]
    ctx.orders = channels_last, w is not None and w.dim() in CHANNELS_LAST and not w.is_contiguous(), channels_last


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    known = [grad if size is None else tensor for tensor, size in zip(ctx.saved_tensors, ctx.sizes, strict=True)]
    grads: list[Tensor | None] = [None] * 12
    for role in range(3):
        if ctx.needs_input_grad[role]:
            others = [None if index == role else tensor for index, tensor in enumerate(known)]
            grads[role] = convolution(*others, None, ctx.sizes[role], ctx.orders[role], *ctx.geometry)
    if ctx.needs_input_grad[3]:
        grads[3] = grad.sum([0, *range(2, grad.dim())])
    return tuple(grads)


convolution = define("convolution", _SCHEMA, _compute, _allocate, _save, _backward)
"""Computes whichever of the first three arguments is None, with shape `size`. `padding` has both ends of each axis."""
