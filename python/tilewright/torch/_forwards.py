"""What takes the place of each kind of module's `forward`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules import module as module_hooks
from torch.overrides import TorchFunctionMode

from tilewright.torch import _functional, _fusion, _normalization
from tilewright.torch._fusion import NORMALIZATIONS
from tilewright.torch._normalization import NO_CLAMP

Forward = Callable[..., Any]

_CONVOLUTIONS = {nn.Conv1d: _functional.conv1d, nn.Conv2d: _functional.conv2d, nn.Conv3d: _functional.conv3d}
_LAYERS = (*_CONVOLUTIONS, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Linear, *NORMALIZATIONS)
_CONVOLUTION_NAMES = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_REPLACEMENTS = {getattr(F, name): getattr(_functional, name) for name in (*_CONVOLUTION_NAMES, "linear")}
_REPLACEMENTS[F.batch_norm] = _normalization.batch_norm


class _Redirect(TorchFunctionMode):
    """Sends calls of PyTorch's functional forms to ours."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def _redirected(stock: Forward) -> Forward:
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with _Redirect():
            return stock(self, *args, **kwargs)

    return forward


def _convolution(stock: Forward, ours: Callable[..., Tensor]) -> Forward:
    padded = _redirected(stock)

    def forward(self: Any, input: Tensor) -> Tensor:
        if self.padding_mode != "zeros":
            return padded(self, input)
        return ours(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)

    return forward


def _linear() -> Forward:
    return lambda self, input: _functional.linear(input, self.weight, self.bias)


def _batch_norm(stock: Forward) -> Forward:
    def forward(self: Any, input: Tensor) -> Tensor:
        y = None if is_compiling() else _normalization.through_layer(self, input, NO_CLAMP)
        return stock(self, input) if y is None else y

    return forward


def _sequential(stock: Forward) -> Forward:
    def forward(self: Any, input: Any) -> Any:
        if is_compiling() or module_hooks._has_any_global_hook():
            return stock(self, input)
        return _fusion.run_in_turn(list(self), input)

    return forward


def gains_from(module: nn.Module) -> bool:
    """False for a sequence in which nothing can be fused."""
    return type(module).forward is not nn.Sequential.forward or _fusion.has_a_pair(list(module))


def forward_for(kind: Any) -> Forward | None:
    """The new `forward` of a class, if it has one. It keeps the old one's signature."""
    ours = _choose(kind, kind.forward)
    return ours and wraps(kind.forward)(ours)


def _choose(kind: Any, stock: Forward) -> Forward | None:
    # PyTorch's own are known, and need no watching.
    for layer, function in _CONVOLUTIONS.items():
        if stock is layer.forward and kind._conv_forward is layer._conv_forward:
            return _convolution(stock, function)
    if stock is nn.Linear.forward:
        return _linear()
    if stock is nn.BatchNorm2d.forward:
        return _batch_norm(stock)
    if stock is nn.Sequential.forward:
        return _sequential(stock)
    names = getattr(getattr(stock, "__code__", None), "co_names", ())
    # Many a model names a layer `conv1d`, and only calls that.
    calls_functional = _CONVOLUTION_NAMES.intersection(names) and {"F", "functional", "torch"}.intersection(names)
    return _redirected(stock) if issubclass(kind, _LAYERS) or calls_functional else None
