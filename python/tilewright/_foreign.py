"""Returns results in the library that the input came from."""

import sys
from functools import cache
from typing import Any

from numpy.typing import NDArray


@cache
def _library_of(kind: type) -> Any:
    """The package that defines an array type or one of its bases, if it takes DLPack."""
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
    return next((package for package in packages if hasattr(package, "from_dlpack")), None)


def convert_like(result: NDArray[Any], example: Any) -> Any:
    """`result` as an array of `example`'s library, without copying; as it is if that library is not known."""
    kind: type = type(example)
    library = _library_of(kind)
    if library is None and hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    if library is None:
        return result
    if result.dtype.type.__module__ == "numpy":
        return library.from_dlpack(result)
    # NumPy exports only its own types, so bfloat16 and FP8 cross as integers.
    return library.from_dlpack(result.view(f"i{result.itemsize}")).view(getattr(library, result.dtype.name))
