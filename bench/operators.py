"""Casts, reductions, matrix products and narrow convolutions through Python, beside NumPy and PyTorch."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import harness
import ml_dtypes
import numpy as np
from harness import Array, Case, Run, aligned

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "and": np.logical_and}


def dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def operands(case: Case) -> list[Array]:
    arrays = []
    for seed, shape in enumerate(case["shapes"]):
        values = np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
        if case.get("op") == "mul":
            values = 1 + values / 1000
        arrays.append(aligned(values > -4 if case["dtype"] == "bool" else values.astype(dtype(case["dtype"]))))
    if case["family"].startswith("matmul"):
        arrays[1] = np.swapaxes(arrays[1], -1, -2)  # stored as a fully connected layer stores it
    return arrays


def cast_output(case: Case) -> Array:
    return aligned(np.empty(case["shapes"][0], dtype(case["to"])))


def numpy(case: Case, args: Namespace) -> list[Run]:
    a, *rest = operands(case)
    if "to" in case:
        out = cast_output(case)
        return [Run(lambda: np.copyto(out, a, casting="unsafe"))]
    if case["dtype"] not in ("float32", "float64", "bool") or "groups" in case:
        return []
    if rest:
        return [Run(lambda: a @ rest[0])]
    ufunc, axes = UFUNCS.get(case["op"]), tuple(case["axes"])
    return [Run(lambda: ufunc.reduce(a, axes))] if ufunc else []


def pytorch(case: Case, args: Namespace) -> list[Run]:
    import torch

    def tensor(array: Array) -> Any:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

    a, *rest = map(tensor, operands(case))
    if "to" in case:
        out = tensor(cast_output(case))
        return [Run(lambda: out.copy_(a))]
    if "groups" in case:
        # Its narrow convolutions are slower than widening first, or missing.
        wide = torch.promote_types(a.dtype, torch.float32) if a.itemsize > 1 else torch.float32
        settings = {"padding": "same", "groups": case["groups"]}
        return [Run(lambda: torch.conv2d(a.to(wide), rest[0].to(wide), **settings).to(a.dtype))]
    if rest:
        return [Run(lambda: a @ rest[0])]
    axes = case["axes"]
    calls = {
        "add": lambda: a.sum(axes),
        "square_add": lambda: torch.linalg.vector_norm(a, dim=axes).square(),
        "log_add": lambda: a.logsumexp(axes),
        "mul": lambda: a.prod(axes[0]),
        "max": lambda: a.amax(axes),
        "min": lambda: a.amin(axes),
        "and": lambda: a.all(axes),
    }
    return [Run(calls[case["op"]])]


def tilewright(case: Case, args: Namespace) -> list[Run]:
    import tilewright as tw

    a, *rest = operands(case)
    if "to" in case:
        out = cast_output(case)
        return [Run(lambda: tw.cast(a, out=out))]
    if "groups" in case:
        return [Run(lambda: tw.conv(a, rest[0], padding="same", groups=case["groups"]))]
    if rest:
        return [Run(lambda: tw.matmul(a, rest[0]))]
    return [Run(lambda: tw.reduce(a, case["op"], case["axes"]))]


def main() -> None:
    cli = harness.parser(__doc__, budget=0.1, rounds=2)
    cli.add_argument("--cases", type=Path, default=harness.HERE / "operators.jsonl")
    args = cli.parse_args()
    cases = harness.keep(harness.read_cases(args.cases), args.only)
    results = harness.compare(cases, {"numpy": numpy, "pytorch": pytorch, harness.OURS: tilewright}, args)
    harness.print_rows(cases, results)
    harness.print_summary(cases, results)


if __name__ == "__main__":
    main()
