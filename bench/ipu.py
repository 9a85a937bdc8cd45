"""How long planning, profiling and simulating for a tile machine take here, and what its number formats cost."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import cases
import numpy as np
import tilewright as tw

# Channels and image side of ResNet-50's four 3x3 layers.
RESNET = [(64, 56), (128, 28), (256, 14), (512, 7)]
ARITHMETIC: dict[str, tuple[str, dict[str, Any]]] = {
    "float": ("float32", {}),
    "half": ("float16", {}),
    "half, half partials": ("float16", {"partials_type": "half"}),
    "the same, rounded stochastically": ("float16", {"partials_type": "half", "stochastic_rounding": 0}),
    "quarter": ("float8_e4m3fnuz", {}),
}


def seconds(call: Callable[..., object], *arguments: object) -> float:
    tw.clear_cache()
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def planning(target: str) -> None:
    jobs = [
        cases.job(case, which, "first") | {"target": target, "input_type": "half"}
        for case in cases.named()
        for which in ("fwd", "input_grad", "weight_grad")
    ]
    print(f"{len(jobs)} jobs on {target}: median and worst")
    calls: dict[str, Callable[..., object]] = {"plan": tw.plan, "memory curve": tw.memory_curve, "profile": tw.profile}
    for name, call in calls.items():
        times = [seconds(call, job) for job in jobs]
        print(f"{name:14}{statistics.median(times) * 1e3:8.1f} ms{max(times) * 1e3:8.1f} ms")


def simulation(target: str) -> None:
    print(f"ResNet-50's 3x3 layers at batch 4 on {target}: the most of the four")
    print(f"{'':34}{'simulate':>10}{'profile':>10}{'cycles':>9}{'error':>9}")
    rng = np.random.default_rng(0)
    for name, (dtype, options) in ARITHMETIC.items():
        rows = []
        for channels, side in RESNET:
            x = rng.standard_normal((4, channels, side, side), np.float32)
            w = rng.standard_normal((channels, channels, 3, 3), np.float32)
            exact = tw.conv(x.astype(np.float64), w.astype(np.float64), padding=1)
            params = tw.ConvParams.from_shapes(x.shape, w.shape, padding=1)
            y = np.empty(exact.shape, "float32" if dtype == "float32" else "float16")
            layer = tw.Conv(params, target, **options)
            job = {"target": target, "input_type": dtype, "layer": params, "options": options}
            simulating = seconds(functools.partial(layer.forward, out=y), tw.cast(x, dtype), tw.cast(w, dtype))
            error = float(np.linalg.norm(y - exact) / np.linalg.norm(exact))
            rows.append([simulating, seconds(tw.profile, job), tw.profile(job).cycles, error])
        simulating, profiling, cycles, error = np.max(rows, axis=0)
        print(f"{name:34}{simulating:8.2f} s{profiling * 1e3:7.1f} ms{cycles:9.0f}{error:9.1e}")


if __name__ == "__main__":
    suites = {"planning": planning, "simulation": simulation}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("suite", choices=suites)
    cli.add_argument("--target", default="ipu21")
    args = cli.parse_args()
    suites[args.suite](args.target)
