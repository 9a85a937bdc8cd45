"""Runs neighbours in a `Sequential` as one, where nothing can see the values between them."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import profiler

from tilewright.torch import _convolution, _functional, _normalization
from tilewright.torch._operator import may_take

NORMALIZATIONS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CLAMPS: dict[type, Callable[[Any], _normalization.Clamp]] = {
    nn.ReLU: lambda _: (0.0, math.inf),
    **dict.fromkeys((nn.ReLU6, nn.Hardtanh), lambda layer: (layer.min_val, layer.max_val)),
}
_ACTIVATIONS: dict[type, Callable[[Any], Any]] = {
    nn.ReLU: lambda _: "relu",
    nn.ReLU6: lambda layer: "relu6" if (layer.min_val, layer.max_val) == (0, 6) else None,
    nn.LeakyReLU: lambda layer: ("leaky_relu", layer.negative_slope),
    nn.SiLU: lambda _: "silu",
    nn.GELU: lambda layer: {"none": "gelu", "tanh": "gelu_tanh"}.get(layer.approximate),
    nn.Hardswish: lambda _: "hard_swish",
}
# The result, and how many layers it stands for.
Fused = tuple[Tensor, int] | None


def has_a_pair(layers: Sequence[Any]) -> bool:
    """Whether any two neighbours are of kinds that fuse."""
    return any(
        (isinstance(first, NORMALIZATIONS) and type(second) in _CLAMPS)
        or (isinstance(first, _CONVOLUTIONS) and isinstance(second, (*NORMALIZATIONS, *_ACTIVATIONS)))
        for first, second in pairwise(layers)
    )


def run_in_turn(layers: Sequence[Any], x: Any) -> Any:
    """What calling each layer on the last one's result gives."""
    at, padded = 0, [*layers, None, None]
    while at < len(layers):
        layer, fused = layers[at], None
        kind = _unwatched_kind(layer)
        if kind in NORMALIZATIONS:
            fused = _normalize_and_clamp(layer, padded[at + 1], x)
        elif kind in _CONVOLUTIONS and not torch.is_grad_enabled():
            fused = _convolve_and_finish(layer, padded[at + 1 : at + 3], x)
        x, count = fused or (layer(x), 1)
        at += count
    return x


def _unwatched_kind(layer: Any) -> Any:
    """An accelerated layer's own class, or an activation's; None if a hook would notice that it is not called."""
    kind = type(layer).__dict__.get("_tilewright_stock", type(layer))
    if kind is type(layer) and kind not in _ACTIVATIONS and kind not in _CLAMPS:
        return None
    watched = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return None if watched or "forward" in layer.__dict__ else kind


def _normalize_and_clamp(norm: Any, after: Any, x: Any) -> Fused:
    clamp = _CLAMPS.get(_unwatched_kind(after))
    y = None if clamp is None else _normalization.through_layer(norm, x, clamp(after))
    return None if y is None else (y, 2)


def _convolve_and_finish(conv: Any, after: Sequence[Any], x: Any) -> Fused:
    """A convolution with the normalisation and activation after it, for inference."""
    norm = after[0] if _unwatched_kind(after[0]) in NORMALIZATIONS else None
    last = after[norm is not None]
    name_of = _ACTIVATIONS.get(_unwatched_kind(last))
    activation = name_of and name_of(last)
    w, bias = conv.weight, conv.bias
    if (norm is None and activation is None) or conv.padding_mode != "zeros" or torch.is_autocast_enabled("cpu"):
        return None
    if x is None or not may_take(x, w, bias) or x.dim() != w.dim() or not x.dtype is w.dtype is torch.float32:
        return None
    layer = _functional.describe(x, w, False, conv.groups, conv.stride, conv.padding, conv.dilation, 0)
    if layer is None or (bias is not None and bias.dtype is not w.dtype):
        return None
    (size, geometry), channels_last = layer, _functional.either_is_channels_last(x, w)
    if norm is not None:
        # Scaling the weights saves a sweep over the output, which is no gain where they are the larger.
        folded = _fold(norm, w, bias) if w.numel() < math.prod(size) else None
        if folded is None:
            return None
        norm._check_input_dim(x)
        w, bias = folded
    with profiler.record_function("tilewright::convolution") if profiler._is_profiler_enabled else nullcontext():
        y = _convolution.activated(x, w, bias, size, channels_last, geometry, activation)
    return y, 1 + (norm is not None) + (activation is not None)


def _fold(norm: Any, w: Tensor, bias: Any) -> tuple[Tensor, Tensor] | None:
    """The weights and bias of a layer that is also its normalisation. Made anew at each call, so never stale."""
    mean, variance, gain, shift = lists = norm.running_mean, norm.running_var, norm.weight, norm.bias
    if norm.training or mean is None or variance is None or not may_take(*lists):
        return None
    if mean.dtype is not w.dtype or mean.shape != w.shape[:1]:
        return None
    scale = (variance + norm.eps).rsqrt_()
    scale = scale if gain is None else scale.mul_(gain)
    centre = mean if bias is None else mean - bias
    folded = -centre * scale if shift is None else torch.addcmul(shift, centre, scale, value=-1)
    return w * scale.view(-1, *[1] * (w.dim() - 1)), folded
