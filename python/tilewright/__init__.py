"""Tensor operators, each planned for the machine that runs it.

Arrays are `(batch, channels, *spatial)` and weights `(out, in / groups, *kernel)`, with any strides. NumPy arrays and
any DLPack array on the CPU are used where they lie.
"""

from tilewright._native import (
    Conv,
    ConvParams,
    MultiPlan,
    PackedWeights,
    Plan,
    Profile,
    Step,
    __version__,
    cache_info,
    candidates,
    clear_cache,
    clear_tuning,
    conv,
    conv_transpose,
    describe_target,
    load_tuning,
    memory_curve,
    pack,
    plan,
    plan_together,
    profile,
    set_cache_limit,
    time_plans,
    tune,
)

__all__ = [
    "Conv",
    "ConvParams",
    "MultiPlan",
    "PackedWeights",
    "Plan",
    "Profile",
    "Step",
    "__version__",
    "cache_info",
    "candidates",
    "clear_cache",
    "clear_tuning",
    "conv",
    "conv_transpose",
    "describe_target",
    "load_tuning",
    "memory_curve",
    "pack",
    "plan",
    "plan_together",
    "profile",
    "set_cache_limit",
    "time_plans",
    "tune",
]
