"""Makes a kernel into a PyTorch operator, and tells which calls such operators may take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""The channels-last format of each rank that has one."""


def may_take(*tensors: Any) -> bool:
    """Whether these are ordinary CPU tensors or None, and nothing is watching that knows only PyTorch's operators.

    Tracers and exporters get PyTorch's, so that the files they write load without Tilewright.
    """
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in _PLAIN_TYPES and tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
        ):
            return False
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return False
    if is_compiling():
        return not torch.compiler.is_exporting()
    return not (torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def define(
    name: str,
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Registers `torch.ops.tilewright.<name>` and returns a function that computes it.

    The function goes through PyTorch's dispatcher only when something may need to see the call, since that costs more
    than a small layer does. Both ways use the same kernel and the same gradient.
    """
    qualified = f"tilewright::{name}"
    torch.library.define(qualified, schema, tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(qualified, "cpu", kernel)
    torch.library.register_fake(qualified, fake)
    torch.library.register_autograd(qualified, backward, setup_context=save)
    registered = getattr(torch.ops.tilewright, name).default

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = kernel(*arguments)
        save(ctx, arguments, result)
        return result

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    recorded: Any = type(f"Tilewright{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

    def call(*arguments: Any) -> Any:
        if is_compiling() or torch._C._len_torch_dispatch_stack() or profiler._is_profiler_enabled:
            return registered(*arguments)
        needs_grad = False
        for argument in arguments:
            if isinstance(argument, Tensor):
                # A batch of gradients looks like a plain tensor, but has no memory of its own.
                if type(argument) not in _PLAIN_TYPES or not torch._C._has_storage(argument):
                    return registered(*arguments)
                needs_grad = needs_grad or argument.requires_grad
        if needs_grad and torch.is_grad_enabled():
            return recorded.apply(*arguments)
        return kernel(*arguments)

    return call
