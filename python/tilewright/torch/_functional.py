"""Drop-in forms of `torch.nn.functional`'s convolutions. PyTorch gets what they do not take, invalid calls included."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from tilewright.torch._convolution import convolution, is_channels_last
from tilewright.torch._operator import may_take

PerAxis = int | Sequence[int]

_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# Below this many multiply-adds, a call through Python costs more than a product saves.
_SMALLEST_PRODUCT = 1 << 21


def _per_axis(value: Any, rank: int, least: int) -> tuple[int, ...] | None:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, rank) or not all(type(item) is int and least <= item < 1 << 31 for item in values):
        return None
    return values * (rank // len(values))


def _describe(
    x_shape: Sequence[int], w_shape: Sequence[int], transposed: bool, groups: Any, *settings: Any
) -> tuple[tuple[int, ...], tuple[Any, ...]] | None:
    """The output's shape and the operator's geometry, or None if the layer is empty or not valid for PyTorch."""
    rank, padding = len(w_shape) - 2, settings[1]
    named = isinstance(padding, str)
    stride, dilation = _per_axis(settings[0], rank, 1), _per_axis(settings[2], rank, 1)
    amounts, extra = _per_axis(0 if named else padding, rank, 0), _per_axis(settings[3], rank, 0)
    if stride is None or dilation is None or amounts is None or extra is None or type(groups) is not int:
        return None
    if named and (transposed or not (padding == "valid" or (padding == "same" and max(stride) == 1))):
        return None
    if groups < 1 or w_shape[0] % groups or x_shape[1] != (w_shape[0] if transposed else w_shape[1] * groups):
        return None
    size, ends = [x_shape[0], w_shape[1] * groups if transposed else w_shape[0]], []
    for axis in range(rank):
        length, reach = x_shape[axis + 2], (w_shape[axis + 2] - 1) * dilation[axis]
        low, high = (reach // 2, reach - reach // 2) if named and padding == "same" else (amounts[axis], amounts[axis])
        if extra[axis] >= max(stride[axis], dilation[axis]):
            return None
        if transposed:
            size.append((length - 1) * stride[axis] + reach + 1 + extra[axis] - low - high)
        else:
            size.append((length + low + high - reach - 1) // stride[axis] + 1)
        ends += [low, high]
    if any(length < 1 for length in (*size, *x_shape, *w_shape)):
        return None
    return tuple(size), (stride, tuple(ends), dilation, transposed, extra, groups)


_remembered = lru_cache(maxsize=1024, typed=True)(_describe)


def describe(x: Tensor, w: Tensor, *settings: Any) -> tuple[tuple[int, ...], tuple[Any, ...]] | None:
    """As `_describe`, but an eager call with the same shapes and settings as an earlier one only looks it up."""
    if is_compiling():
        return _describe(x.shape, w.shape, *settings)
    try:
        return _remembered(x.shape, w.shape, *settings)
    except TypeError:  # a list cannot be a key
        return _describe(x.shape, w.shape, *settings)


_ORDERS: dict[tuple[Any, ...], bool] = {}


def either_is_channels_last(x: Tensor, w: Tensor) -> bool:
    if is_compiling():
        return is_channels_last(x) or is_channels_last(w)
    key = x.shape, x.stride(), w.shape, w.stride()
    found = _ORDERS.get(key)
    if found is None:
        if len(_ORDERS) >= 1024:
            _ORDERS.clear()
        found = _ORDERS[key] = is_channels_last(x) or is_channels_last(w)
    return found


def _operands(x: Any, w: Any, bias: Any) -> list[Any] | None:
    """The tensors as autocast would have them, or None if they are not ours to take."""
    tensors = [x, w, bias]
    if x is None or w is None or not may_take(x, w, bias):
        return None
    if torch.is_autocast_enabled("cpu"):
        narrow = torch.get_autocast_dtype("cpu")
        eligible = (torch.float32, torch.bfloat16, torch.float16)
        x, w, bias = tensors = [t.to(narrow) if t is not None and t.dtype in eligible else t for t in tensors]
    dtype = x.dtype
    return tensors if dtype in _DTYPES and w.dtype is dtype and (bias is None or bias.dtype is dtype) else None


def _convolve(rank: int, transposed: bool, x: Any, w: Any, bias: Any, groups: Any, *settings: Any) -> Tensor | None:
    tensors = _operands(x, w, bias)
    if tensors is None or w.dim() != rank + 2 or x.dim() not in (rank + 1, rank + 2):
        return None
    x, w, bias = tensors
    batched = x.dim() == rank + 2
    x = x if batched else x.unsqueeze(0)
    layer = describe(x, w, transposed, groups, *settings)
    if layer is None or (bias is not None and bias.shape != layer[0][1:2]):
        return None
    y = convolution(x, w, None, bias, layer[0], either_is_channels_last(x, w), *layer[1])
    return y if batched else y.squeeze(0)


def _plain(rank: int, stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> Tensor:
        y = _convolve(rank, False, input, weight, bias, groups, stride, padding, dilation, 0)
        return stock(input, weight, bias, stride, padding, dilation, groups) if y is None else y

    return _named_after(stock, conv)


def _transposed(rank: int, stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
    ) -> Tensor:
        y = _convolve(rank, True, input, weight, bias, groups, stride, padding, dilation, output_padding)
        return stock(input, weight, bias, stride, padding, output_padding, groups, dilation) if y is None else y

    return _named_after(stock, conv_transpose)


def _named_after(stock: Callable[..., Tensor], ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    ours.__name__ = ours.__qualname__ = stock.__name__
    ours.__doc__ = f"As `torch.nn.functional.{stock.__name__}`, computed by Tilewright."
    return ours


conv1d, conv2d, conv3d = _plain(1, F.conv1d), _plain(2, F.conv2d), _plain(3, F.conv3d)
conv_transpose1d = _transposed(1, F.conv_transpose1d)
conv_transpose2d = _transposed(2, F.conv_transpose2d)
conv_transpose3d = _transposed(3, F.conv_transpose3d)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`. Tilewright computes the large `float32` products."""
    tensors = None if torch.is_autocast_enabled("cpu") else _operands(input, weight, bias)
    if (
        tensors is None
        or input.dtype is not torch.float32
        or weight.dim() != 2
        or input.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
        or input.numel() * weight.shape[0] < _SMALLEST_PRODUCT
    ):
        return F.linear(input, weight, bias)
    rows, outputs = input.reshape(-1, weight.shape[1]), weight.shape[0]
    y = convolution(rows, weight, None, bias, (rows.shape[0], outputs), False, (), (), (), False, (), 1)
    return y.view(*input.shape[:-1], outputs)
