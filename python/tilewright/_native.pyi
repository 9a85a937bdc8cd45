from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar, final

import numpy as np

# A NumPy array or any DLPack array on the CPU. Results are of the first operand's library.
_Array: TypeAlias = Any
_Like = TypeVar("_Like")
_PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Padding: TypeAlias = SupportsIndex | Sequence[_PerAxis] | Literal["same", "valid"]
_Activation: TypeAlias = str | tuple[str, float]
_Path: TypeAlias = str | PathLike[str]
# NumPy's, ml_dtypes' or PyTorch's type, or its name.
_DType: TypeAlias = Any
_Scales: TypeAlias = Sequence[int] | int
_Rounding: TypeAlias = Literal["nearest", "stochastic"]
# Weight, bias, mean, variance, epsilon, clamp and threads.
_NormSettings: TypeAlias = tuple[_Array | None, _Array | None, _Array, _Array, float, tuple[float, float], int]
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
    def pack(self, w: _Array, *, scale: int = 0) -> PackedWeights: ...
    def forward(
        self,
        x: _Like,
        w: _Array | PackedWeights,
        bias: _Array | None = None,
        out: _Like | None = None,
        *,
        activation: _Activation | None = None,
        residual: _Array | None = None,
        dtype: _DType | None = None,
        scales: _Scales | None = None,
    ) -> _Like: ...
    def input_grad(
        self,
        dy: _Like,
        w: _Array | PackedWeights,
        out: _Like | None = None,
        *,
        dtype: _DType | None = None,
        scales: _Scales | None = None,
    ) -> _Like: ...
    def weight_grad(
        self,
        x: _Like,
        dy: _Array,
        out: _Like | None = None,
        *,
        dtype: _DType | None = None,
        scales: _Scales | None = None,
    ) -> _Like: ...
    def bias_grad(self, dy: _Like, out: _Like | None = None, *, dtype: _DType | None = None) -> _Like: ...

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
    def poplibs_constraints(self) -> dict[str, Any]: ...
    def to_dict(self) -> dict[str, Any]: ...

@final
class MultiPlan:
    @property
    def plans(self) -> list[Plan]: ...
    @property
    def first_tiles(self) -> list[int] | None: ...
    @property
    def cycles(self) -> int: ...
    @property
    def sequential_cycles(self) -> int: ...
    def profile(self) -> Profile: ...

@final
class Step:
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Literal["sync", "exchange", "compute"]: ...
    @property
    def cycles(self) -> int: ...
    @property
    def times(self) -> int: ...
    @property
    def tiles(self) -> int: ...
    @property
    def live_bytes(self) -> int: ...
    @property
    def vertices(self) -> list[str]: ...

@final
class Profile:
    @property
    def cycles(self) -> int: ...
    @property
    def steps(self) -> list[Step]: ...
    @property
    def peak_bytes(self) -> int: ...
    @property
    def tile_bytes(self) -> list[int]: ...
    @property
    def lowered_memory_limit(self) -> int | None: ...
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
    dtype: _DType | None = None,
    scales: _Scales | None = None,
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
    dtype: _DType | None = None,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def matmul(
    a: _Like,
    b: _Array | PackedWeights,
    bias: _Array | None = None,
    *,
    out: _Like | None = None,
    activation: _Activation | None = None,
    residual: _Array | None = None,
    dtype: _DType | None = None,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def linear(
    x: _Like,
    w: _Array | PackedWeights,
    bias: _Array | None = None,
    *,
    out: _Like | None = None,
    activation: _Activation | None = None,
    residual: _Array | None = None,
    dtype: _DType | None = None,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def linear_input_grad(
    dy: _Like,
    w: _Array | PackedWeights,
    *,
    out: _Like | None = None,
    dtype: _DType | None = None,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def linear_weight_grad(
    x: _Like,
    dy: _Array,
    *,
    out: _Like | None = None,
    dtype: _DType | None = None,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def cast(
    a: _Like,
    dtype: _DType | None = None,
    out: _Like | None = None,
    *,
    scale: _Scales = 0,
    saturate: bool = False,
    rounding: _Rounding = "nearest",
    seed: int = 0,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def cast_accuracy(
    a: _Array,
    dtype: _DType,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    scale: _Scales = 0,
    saturate: bool = False,
    rounding: _Rounding = "nearest",
    seed: int = 0,
) -> dict[str, Any]: ...
def best_scale(a: _Array, dtype: _DType) -> int: ...
def to_metadata(dtype: _DType, scale: int = 0) -> int: ...
def from_metadata(byte: int) -> tuple[np.dtype[Any], int]: ...
def reduce(
    a: _Like,
    op: str,
    axes: _PerAxis | None = None,
    *,
    dtype: _DType | None = None,
    scale: float = 1.0,
    out: _Like | None = None,
    update: bool = False,
    keepdims: bool = False,
    scales: _Scales | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Like: ...
def explain_reduce(
    a: _Array, op: str, axes: _PerAxis | None = None, *, dtype: _DType | None = None, **options: Any
) -> str: ...
def elementwise(
    formula: str,
    inputs: dict[str, _Array],
    *,
    out: _Array | None = None,
    dtype: _DType | None = None,
    target: _Path = "host",
    **options: Any,
) -> _Array: ...
def pack(w: _Array, *, scale: int = 0) -> PackedWeights: ...
def plan(job: _Job) -> Plan: ...
def candidates(job: _Job, joint: bool = False, tile_expand_dims: bool = False) -> list[dict[str, Any]]: ...
def profile(job: _Job, training: bool = False) -> Profile: ...
def profile_reduce(
    shape: _PerAxis,
    input_type: _DType,
    op: str,
    axes: _PerAxis | None = None,
    *,
    dtype: _DType | None = None,
    target: _Path,
    **options: Any,
) -> Profile: ...
def profile_cast(shape: _PerAxis, input_type: _DType, dtype: _DType, *, target: _Path, **options: Any) -> Profile: ...
def memory_curve(job: _Job) -> list[Plan]: ...
def plan_together(jobs: Sequence[_Job]) -> MultiPlan: ...
def describe_target(target: _Path = "host", **options: Any) -> dict[str, Any]: ...
def cache_info() -> dict[str, int]: ...
def set_cache_limit(limit: int) -> None: ...
def channel_moments(x: _Array, out: _Array, threads: int) -> None: ...
def batch_norm(x: _Array, settings: _NormSettings, out: _Array) -> None: ...
def batch_norm_grad(
    x: _Array, dy: _Array, settings: _NormSettings, from_batch: bool, dx: _Array, parameters: _Array
) -> None: ...
def share_openmp(library: _Path) -> bool: ...
def clear_cache() -> None: ...
def load_tuning(path: _Path) -> int: ...
def clear_tuning() -> None: ...
def tune(
    jobs: Sequence[_Job], path: _Path | None = None, *, candidates: int = 8, seconds: float = 0.03
) -> list[Plan]: ...
def time_plans(job: _Job, *, candidates: int = 8, seconds: float = 0.03) -> list[tuple[Plan, float]]: ...

@final
class Model:
    def __call__(self, *inputs: _Array, **named: _Array) -> list[_Array]: ...
    def profile(self, *inputs: _Array, seconds: float = 0.5) -> list[dict[str, Any]]: ...
    @property
    def inputs(self) -> list[dict[str, Any]]: ...
    @property
    def output_names(self) -> list[str]: ...

def load_onnx(path: _Path, target: _Path = "host", **options: Any) -> Model: ...
