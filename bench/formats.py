"""Large casts and reductions beside the memory's bandwidth, and narrow products beside the same ones in f32."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import harness
import numpy as np
import operators
import tilewright as tw
from harness import Array, Run, aligned

CASTS = [("float32", "float16"), ("float32", "bfloat16"), ("bfloat16", "float32"), ("float32", "int8")]
CASTS += [("float32", "float8_e4m3fn"), ("bfloat16", "float8_e4m3fn"), ("float8_e4m3fnuz", "float32")]
REDUCTIONS = [("add", "float32", 1), ("add", "float32", 0), ("max", "float32", 1), ("max", "float32", 0)]
REDUCTIONS += [("square_add", "bfloat16", 1), ("add", "float16", 0), ("log_add", "float32", 1)]
COLUMNS = 4096


def seconds(call: Callable[[], Any], budget: float) -> float:
    def discard() -> None:
        call()

    return float(harness.time_run(Run(discard), budget)["seconds"])


def memory_rates(source: Array, target: Array, args: argparse.Namespace) -> tuple[float, float]:
    """Bytes a second that NumPy reads, and that the C library's copy reads and writes, on the same threads."""
    parts = [np.array_split(array.reshape(-1).view(np.uint32), args.threads) for array in (target, source)]
    with ThreadPoolExecutor(args.threads) as pool:
        read = seconds(lambda: list(pool.map(np.max, parts[1])), args.budget)
        copy = seconds(lambda: list(pool.map(np.copyto, *parts)), args.budget)
    return source.nbytes / read, 2 * source.nbytes / copy


def bandwidth(args: argparse.Namespace) -> None:
    rows = (args.megabytes << 20) // (4 * COLUMNS)
    source, target = (aligned(np.zeros((rows, COLUMNS), np.float32)) for _ in range(2))
    pattern = np.random.default_rng(0).standard_normal(COLUMNS, np.float32)
    read, copy = memory_rates(source, target, args)
    print(f"memory: reads {read / 1e9:.1f} GB/s, copies {copy / 1e9:.1f} GB/s\n{'':40}{'GB/s':>8}{'share':>8}")

    def seen_as(array: Array, name: str, count: int) -> Array:
        return array.reshape(-1).view(operators.dtype(name))[:count].reshape(-1, COLUMNS)

    def report(label: str, size: int, call: Callable[[], Any], limit: float) -> None:
        rate = size / seconds(call, args.budget)
        print(f"{label:40}{rate / 1e9:8.1f}{rate / limit:8.0%}")

    for names in CASTS:
        count = source.nbytes // max(operators.dtype(name).itemsize for name in names)
        a, out = seen_as(source, names[0], count), seen_as(target, names[1], count)
        a[...] = pattern.astype(a.dtype)
        report(" to ".join(names), a.nbytes + out.nbytes, partial(tw.cast, a, out=out, threads=args.threads), copy)
    for op, name, axis in REDUCTIONS:
        a = seen_as(source, name, source.nbytes)
        a[...] = pattern.astype(a.dtype)
        report(f"{op} of {name}, axis {axis}", a.nbytes, partial(tw.reduce, a, op, axis, threads=args.threads), read)


def narrow(args: argparse.Namespace) -> None:
    print(f"{'ms':40}{'narrow':>8}{'f32':>8}{'ratio':>8}")
    for case in harness.keep(harness.read_cases(harness.HERE / "operators.jsonl"), "_narrow"):
        call: Any = partial(tw.conv, padding="same", groups=case["groups"]) if "groups" in case else tw.matmul
        pairs = [operators.operands(case | {"dtype": name}) for name in (case["dtype"], "float32")]
        # In turn, so that both see the same clock speeds.
        rounds = [
            [seconds(partial(call, *pair, threads=args.threads), args.budget / 3) for pair in pairs] for _ in range(3)
        ]
        own, wide = np.min(rounds, axis=0)
        print(f"{case['name']:40}{own * 1e3:8.3f}{wide * 1e3:8.3f}{own / wide:7.2f}x")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("part", choices=["bandwidth", "narrow"])
    cli.add_argument("--threads", type=int, default=tw.describe_target()["threads"])
    cli.add_argument("--megabytes", type=int, default=512, help="the larger tensor of each cast or reduction")
    cli.add_argument("--budget", type=float, default=0.15, help="seconds for each case")
    args = cli.parse_args()
    (bandwidth if args.part == "bandwidth" else narrow)(args)


if __name__ == "__main__":
    main()
