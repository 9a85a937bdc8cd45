"""Each operation through Python and the command, in fresh processes: tiny, usual, and ten times that."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tilewright as tw
from harness import HERE

# A sample's shape, the weights' shape, and the command's arguments.
OPERATIONS: dict[str, tuple[tuple[int, ...], tuple[int, ...], str]] = {
    "conv": ((44, 37, 41), (52, 44, 3, 3), "conv x.npy w.npy --padding 1"),
    "matmul": ((90, 700), (700, 330), "matmul x.npy w.npy"),
    "reduce": ((90, 700), (1,), "reduce x.npy --op log_add --axes -1"),
    "cast": ((90, 700), (1,), "cast x.npy --to float16"),
    "model": ((44, 37, 41), (52, 44, 3, 3), "run model.onnx --input x.npy"),
}
BATCHES = [1, 100, 1000]


def write_inputs(name: str, batch: int) -> None:
    import onnx

    rng, (sample, weights, _) = np.random.default_rng(batch), OPERATIONS[name]
    np.save("x.npy", rng.standard_normal((batch, *sample), np.float32))
    np.save("w.npy", w := rng.standard_normal(weights, np.float32))
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[n,44,37,41] x) => (float[n,52,1,1] y) { c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "model.onnx")


def time_python(name: str) -> None:
    x, w = np.load("x.npy"), np.load("w.npy")
    calls: dict[str, Callable[[], Any]] = {
        "conv": partial(tw.conv, x, w, padding=1),
        "matmul": partial(tw.matmul, x, w),
        "reduce": partial(tw.reduce, x, "log_add", axes=[-1]),
        "cast": partial(tw.cast, x, np.float16),
    }
    start = time.perf_counter()
    call = calls.get(name) or partial(tw.load_onnx("model.onnx"), x)
    call()
    print(json.dumps([time.perf_counter() - start, min(timeit.repeat(call, number=1, repeat=5))]))


def time_command(arguments: list[str]) -> tuple[float, float]:
    """The seconds and the peak bytes."""
    start = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--command", type=Path, default=HERE.parent / "target/release/tilewright")
    cli.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    args = cli.parse_args()
    if args.worker:
        name, *batch = args.worker
        return write_inputs(name, int(batch[0])) if batch else time_python(name)

    # Workers hold the data, since a child's peak memory starts from its parent's.
    worker, command = [sys.executable, str(Path(__file__).resolve()), "--worker"], str(args.command.resolve())
    print(f"{'':8}{'input, MB':>10}{'first call, ms':>16}{'later, ms':>11}{'command, ms':>13}{'its peak, MB':>14}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, (_, _, arguments) in OPERATIONS.items():
            for size in BATCHES:
                subprocess.run([*worker, name, str(size)], check=True)
                first, later = json.loads(subprocess.check_output([*worker, name]))
                seconds, peak = time_command([command, *arguments.split(), "-o", "y.npy"])
                cells = f"{os.path.getsize('x.npy') / 1e6:10.1f}{first * 1e3:16.2f}{later * 1e3:11.2f}"
                print(f"{name:8}{cells}{seconds * 1e3:13.1f}{peak / 1e6:14.0f}")


if __name__ == "__main__":
    main()
