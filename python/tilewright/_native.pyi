from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import DTypeLike

# A NumPy array or any DLPack array on the CPU. Results are of the first operand's library.
_Array: TypeAlias = Any
_Like = TypeVar("_Like")
_PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Padding: TypeAlias = SupportsIndex | Sequence[_PerAxis] | Literal["same", "valid"]
_Activation: TypeAlias = str | tuple[str, float]
_Path: TypeAlias = str | PathLike[str]
_Job: TypeAlias = dict[str, Any]

__version__: str

@final
class ConvParams:
    @staticmethod
    def from_shapes(
        x_shape: Sequence[SupportsIndex],
        w_shape: Sequence[SupportsIndex],
        stride: _PerAxis = 1,
        padding: _Padding = 0,
        dilation: _PerAxis = 1,
        groups: SupportsIndex = 1,
        transposed: bool = False,
        output_padding: _PerAxis = 0,
    ) -> ConvParams: ...
    @staticmethod
    def from_dict(layer: dict[str, Any]) -> ConvParams: ...
    def to_dict(self) -> dict[str, Any]: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def weight_shape(self) -> tuple[int, ...]: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def multiply_adds(self) -> int: ...

@final
class PackedWeights:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

@final
class Conv:
    def __new__(cls, params: ConvParams, target: _Path = "host", **options: Any) -> Conv: ...
    @property
    def params(self) -> ConvParams: ...
    def pack(self, w: _Array) -> PackedWeights: ...
    def forward(
        self,
        x: _Like,
        w: _Array | PackedWeights,
        bias: _Array | None = None,
        out: _Like | None = None,
        *,
        activation: _Activation | None = None,
        residual: _Array | None = None,
        dtype: DTypeLike | None = None,
    ) -> _Like: ...
    def input_grad(
        self, dy: _Like, w: _Array | PackedWeights, out: _Like | None = None, *, dtype: DTypeLike | None = None
    ) -> _Like: ...
    def weight_grad(
        self, x: _Like, dy: _Array, out: _Like | None = None, *, dtype: DTypeLike | None = None
    ) -> _Like: ...

@final
class Plan:
    @property
    def method(self) -> str: ...
    @property
    def seconds(self) -> float | None: ...
    @property
    def cycles(self) -> int: ...
    @property
    def training_cycles(self) -> int | None: ...
    @property
    def temp_bytes(self) -> int: ...
    @property
    def constraints(self) -> dict[str, Any]: ...
    def to_dict(self) -> dict[str, Any]: ...

def conv(
    x: _Like,
    w: _Array | PackedWeights,
    bias: _Array | None = None,
    stride: _PerAxis = 1,
    padding: _Padding = 0,
    dilation: _PerAxis = 1,
    groups: SupportsIndex = 1,
    *,
    out: _Like | None = None,
    activation: _Activation | None = None,
    residual: _Array | None = None,
    dtype: DTypeLike | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def conv_transpose(
    x: _Like,
    w: _Array | PackedWeights,
    bias: _Array | None = None,
    stride: _PerAxis = 1,
    padding: _Padding = 0,
    dilation: _PerAxis = 1,
    groups: SupportsIndex = 1,
    output_padding: _PerAxis = 0,
    *,
    out: _Like | None = None,
    activation: _Activation | None = None,
    residual: _Array | None = None,
    dtype: DTypeLike | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def pack(w: _Array) -> PackedWeights: ...
def plan(job: _Job) -> Plan: ...
def describe_target(target: _Path = "host", **options: Any) -> dict[str, Any]: ...
def cache_info() -> dict[str, int]: ...
def set_cache_limit(limit: int) -> None: ...
def clear_cache() -> None: ...
def load_tuning(path: _Path) -> int: ...
def clear_tuning() -> None: ...
def tune(
    jobs: Sequence[_Job], path: _Path | None = None, *, candidates: int = 8, seconds: float = 0.03
) -> list[Plan]: ...
def time_plans(job: _Job, *, candidates: int = 8, seconds: float = 0.03) -> list[tuple[Plan, float]]: ...
