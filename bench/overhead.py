"""What a cached call through Python adds to the same plan run from Rust, on a layer of next to no work."""

import timeit

import numpy as np
import tilewright as tw

CALLS = [
    "layer.forward(x, packed, out=out)",
    "layer.forward(x, w, bias, out=out)",
    "layer.forward(x, packed)",
    "tw.conv(x, w, padding=1, out=out)",
    "tw.conv(x, w, padding=1)",
]


def main() -> None:
    x, w, out = (np.ones(shape, np.float32) for shape in [(1, 2, 2, 2), (2, 2, 3, 3), (1, 2, 2, 2)])
    layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape, padding=1))
    names = {"tw": tw, "layer": layer, "x": x, "w": w, "out": out, "bias": np.ones(2, np.float32)}
    names["packed"] = layer.pack(w)
    print(f"{'us':40}{'call':>8}{'plan':>8}{'added':>8}")
    for call in CALLS:
        job, timer = {"layer": layer.params, "packed": "packed" in call}, timeit.Timer(call, globals=names)
        # In turn, so that both see the same clock speeds.
        rounds = [(timer.timeit(500) / 500, tw.time_plans(job, candidates=1, seconds=1e-3)[0][1]) for _ in range(100)]
        total, plan = np.median(rounds, axis=0)
        print(f"{call:40}{total * 1e6:8.2f}{plan * 1e6:8.2f}{(total - plan) * 1e6:8.2f}")


if __name__ == "__main__":
    main()
