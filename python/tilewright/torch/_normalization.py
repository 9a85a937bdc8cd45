"""Batch normalisation, with the ReLU or ReLU6 after it. A compiler fuses these itself, so this is for eager calls."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from tilewright import _native
from tilewright.torch._operator import CHANNELS_LAST, may_take

Clamp = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)


def takes(x: Any, *lists: Any) -> bool:
    """Whether `x` is dense, with more than one value in a channel, and each list is None or has one for each."""
    if is_compiling() or not may_take(x, *lists) or x.dtype is not torch.float32 or x.dim() < 2:
        return False
    channels = x.shape[1:2]
    for values in lists:
        if values is not None and (values.dtype is not x.dtype or values.shape != channels or values.stride(0) != 1):
            return False
    dense = x.is_contiguous() or x.is_contiguous(memory_format=CHANNELS_LAST.get(x.dim(), torch.contiguous_format))
    return bool(dense and x.numel() > channels[0])


def _forward(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float, clamp: Clamp) -> Tensor:
    y = torch.empty_like(x)
    _native.batch_norm(x, (weight, bias, mean, variance, eps, clamp, torch.get_num_threads()), y)
    return y


class TilewrightBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_batch: bool, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*arguments[:5])
        ctx.from_batch, ctx.settings = from_batch, arguments[5:]
        return _forward(*arguments)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *lists = ctx.saved_tensors
        if torch.is_grad_enabled() or not (takes(x, *lists) and may_take(dy) and torch._C._has_storage(dy)):
            grads = _differentiable_gradients(ctx, dy, x, *lists)
        else:
            dx, parameters = torch.empty_like(x), x.new_empty(2, x.shape[1])
            dy = dy if dy.stride() == x.stride() else torch.empty_like(x).copy_(dy)
            settings: Any = (*lists, *ctx.settings, torch.get_num_threads())
            _native.batch_norm_grad(x, dy, settings, ctx.from_batch, dx, parameters)
            grads = dx, *parameters.unbind()
        wanted = (grad if needed else None for grad, needed in zip(grads, ctx.needs_input_grad[1:4], strict=True))
        return None, *wanted, None, None, None, None


def _differentiable_gradients(
    ctx: Any, dy: Tensor, x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    """The same gradients from PyTorch's operators, for second derivatives and batches of gradients."""
    eps, (least, most) = ctx.settings
    if (least, most) != NO_CLAMP:
        y = F.batch_norm(x.detach(), mean, variance, weight, bias, eps=eps)
        dy = torch.where((y <= least) | (y >= most), 0, dy)
    statistics = mean, variance, mean, (variance + eps).rsqrt()
    wanted = [True, weight is not None, bias is not None]
    return tuple(torch.ops.aten.native_batch_norm_backward(dy, x, weight, *statistics, ctx.from_batch, eps, wanted))


def normalize(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    from_batch: bool,
    momentum: float,
    eps: float,
    clamp: Clamp,
) -> Tensor:
    """`F.batch_norm` and a clamp, for arguments that `takes` accepts."""
    mean, variance = running_mean, running_var
    if from_batch:
        moments = x.new_empty(2, x.shape[1])
        _native.channel_moments(x, moments, torch.get_num_threads())
        mean, variance = moments.unbind()
        count = x.numel() // x.shape[1]
        # As in PyTorch, this leaves the buffers' version counters alone.
        if running_mean is not None:
            running_mean.data.lerp_(mean, momentum)
        if running_var is not None:
            running_var.data.lerp_(variance * (count / (count - 1)), momentum)
    if torch.is_grad_enabled():
        return TilewrightBatchNorm.apply(from_batch, x, weight, bias, mean, variance, eps, clamp)
    return _forward(x, weight, bias, mean, variance, eps, clamp)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.batch_norm`. Tilewright computes it on dense `float32` tensors."""
    lists = running_mean, running_var, weight, bias
    if takes(input, *lists) and eps > 0 and (training or (running_mean is not None and running_var is not None)):
        return normalize(input, *lists, training, momentum, eps, NO_CLAMP)
    return F.batch_norm(input, *lists, training, momentum, eps)


def through_layer(layer: Any, x: Tensor, clamp: Clamp) -> Tensor | None:
    """What one of PyTorch's own batch normalisation layers and a clamp give, or None if the call is not ours."""
    mean, variance, weight, bias = layer.running_mean, layer.running_var, layer.weight, layer.bias
    if layer.training and not layer.track_running_stats:
        mean = variance = None
    if not takes(x, mean, variance, weight, bias) or layer.eps <= 0 or (mean is None) != (variance is None):
        return None
    layer._check_input_dim(x)
    momentum = layer.momentum or 0.0
    if layer.training and layer.track_running_stats and layer.num_batches_tracked is not None:
        layer.num_batches_tracked.add_(1)
        momentum = 1 / float(layer.num_batches_tracked) if layer.momentum is None else momentum
    return normalize(x, mean, variance, weight, bias, layer.training or mean is None, momentum, layer.eps, clamp)
