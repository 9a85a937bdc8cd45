"""How Tilewright shares a process: beside PyTorch's threads, between calls, with too many threads, and over time."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import tilewright as tw
import torch


def microseconds(call: Callable[[], object]) -> float:
    def run() -> None:
        call()

    return float(harness.time_run(harness.Run(run), 0.3)["seconds"]) * 1e6


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 64, 56, 56), np.float32), rng.standard_normal((64, 64, 3, 3), np.float32)
    packed, matrix = tw.pack(w), torch.ones(256, 256)

    def ours() -> object:
        return tw.conv(x, packed, padding=1)

    alone, crowded = microseconds(ours), microseconds(lambda: tw.conv(x, packed, padding=1, threads=8))
    print(f"alone: {alone:.0f} us; on 8 threads: {crowded:.0f} us")

    small, small_w = np.ones((1, 4, 96, 96), np.float32), np.ones((4, 4, 3, 3), np.float32)
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(500):
        tw.conv(small, small_w)
        time.sleep(0.001)
    print(f"a small call each millisecond: {(time.process_time() - cpu) / (time.perf_counter() - wall):.0%} of a core")

    theirs = microseconds(lambda: matrix @ matrix)
    both = microseconds(lambda: (ours(), matrix @ matrix))
    print(f"in turn with a PyTorch product of {theirs:.0f} us: {both:.0f} us, {both / (alone + theirs):.2f}x their sum")

    wide, levels = np.ones((1, 64, 50, 2009), np.float32), []
    for call, width in enumerate(rng.permutation(range(10, 2010)), 1):
        tw.conv(wide[..., :width], packed, padding=1)
        if call % 250 == 0:
            levels.append(f"{resident_mib():.0f}")
    print(f"resident MiB after each 250 of 2000 widths: {' '.join(levels)}; plan cache {tw.cache_info()}")


if __name__ == "__main__":
    main()
