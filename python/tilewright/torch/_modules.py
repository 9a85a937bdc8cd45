"""Changes a model's modules in place.

A module keeps its identity and all of its state. Only its class changes, to a subclass of the same name.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from tilewright.torch._forwards import forward_for, gains_from

Module = TypeVar("Module", bound=nn.Module)


def accelerate(module: Module) -> Module:
    """Makes `module` and the modules in it compute with Tilewright where it can, in place, and returns it."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module is a {type(module).__name__}; it must be a torch.nn.Module")
    for part in filter(gains_from, module.modules()):
        _change_class(part, _accelerated)
    return module


def restore(module: Module) -> Module:
    """Undoes `accelerate`, in place, and returns `module`."""
    for part in module.modules():
        _change_class(part, _stock)
    return module


def replaced(module: nn.Module) -> dict[str, nn.Module]:
    """The modules that `accelerate` has changed, by name."""
    classes = ((name, part, parametrize.type_before_parametrizations(part)) for name, part in module.named_modules())
    return {name: part for name, part, kind in classes if _stock(kind) is not kind}


def _change_class(module: nn.Module, change: Callable[[type], type]) -> None:
    kind: type = type(module)
    if not parametrize.is_parametrized(module):
        if change(kind) is not kind:
            module.__class__ = change(kind)
    elif change(kind.__base__ or kind) is not kind.__base__:
        # PyTorch expects its own generated class on top. Deep copies share that class, so this module gets a new one.
        module.__class__ = type(kind.__name__, (change(kind.__bases__[0]),), dict(vars(kind)))


def _stock(kind: type) -> type:
    stock: type = vars(kind).get("_tilewright_stock", kind)
    return stock


@cache
def _accelerated(kind: Any) -> type:
    stock: type = kind
    # Scripted and quantized modules have kernels of their own, and a traced one has a class of its own.
    foreign = kind.__module__.startswith(("torch.jit", "torch.ao.nn.quantized", "torch.fx", "torch._dynamo"))
    forward = None if foreign or _stock(kind) is not kind else forward_for(kind)
    if forward is None:
        return stock

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _rebuild, (kind,), *kind.__reduce_ex__(self, max(protocol, 2))[2:]

    members = {
        "forward": forward,
        "_tilewright_stock": kind,
        "__module__": kind.__module__,
        "__doc__": kind.__doc__,
        "__reduce_ex__": reduce,
    }
    if getattr(kind, "cls_to_become", None) is not None:
        members["cls_to_become"] = _accelerated(kind.cls_to_become)
    changed: type = type(kind)(kind.__name__, (kind,), members)
    return changed


def _rebuild(kind: type) -> Any:
    """An empty accelerated module for pickle to fill. Saved models refer to this function by name."""
    return object.__new__(_accelerated(kind))
