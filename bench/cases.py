"""Convolution cases: their shapes and data, and seeded random layers like those that people run."""

import math
import random
from typing import Any

import numpy as np
from harness import HERE, Array, Case, aligned, read_cases

PASSES = ("fwd", "input_grad", "weight_grad")
SETTINGS = ("stride", "padding", "dilation", "groups", "transposed")
MOST_FLOPS, MOST_ELEMENTS = 3e9, 6e6


def named() -> list[Case]:
    return read_cases(HERE / "layers.jsonl")


def reported() -> list[Case]:
    """Layers on which users of other libraries met a cliff."""
    return read_cases(HERE / "reported.jsonl")


def shapes(case: Case) -> tuple[list[int], list[int], list[int]]:
    """The shapes of x, w and y, as PyTorch orders them."""
    axes = list(zip(*(case[key] for key in ("size", "kernel", "stride", "padding", "dilation")), strict=True))
    inputs, outputs, groups = case["in_channels"], case["out_channels"], case["groups"]
    if case["transposed"]:
        size, w = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes], [inputs, outputs // groups]
    else:
        size, w = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes], [outputs, inputs // groups]
    return [case["batch"], inputs, *case["size"]], w + case["kernel"], [case["batch"], outputs, *size]


def flops(case: Case) -> int:
    x, w, y = shapes(case)
    return 2 * math.prod(w) * x[0] * math.prod((x if case["transposed"] else y)[2:])


def describe(case: Case) -> str:
    x, w, _ = shapes(case)
    plain = {"stride": {1}, "padding": {0}, "dilation": {1}, "groups": {1}, "transposed": {False}}
    settings = [f"{key}={case[key]}" for key in SETTINGS if set(np.ravel(case[key]).tolist()) != plain[key]]
    return " ".join(text.replace(" ", "") for text in [str(x), "by", str(w), *settings])


def operands(case: Case) -> list[Array]:
    """x, w and dy. A block of prime length is repeated, which is quicker than drawing every value."""
    blocks = np.random.default_rng(0).standard_normal((3, 65521), dtype=np.float32)
    return [aligned(np.resize(block, shape)) for block, shape in zip(blocks, shapes(case), strict=True)]


def channels_last(array: Array) -> Array:
    return np.moveaxis(aligned(np.moveaxis(array, 1, -1)), -1, 1)


def job(case: Case, which: str, layout: str) -> dict[str, Any]:
    """The case as `tilewright.plan` takes it."""
    import tilewright as tw

    x, w, _ = shapes(case)
    layer = tw.ConvParams.from_shapes(x, w, **{key: case[key] for key in SETTINGS})
    return {"name": case["name"], "layer": layer.to_dict(), "pass": which, "layout": f"channels_{layout}"}


def random_layers(count: int, seed: int) -> list[Case]:
    """The first `count` layers of the seed's sequence, taking the families in turn."""
    rng, families = random.Random(seed), list(dict.fromkeys(case["family"] for case in named()))
    layers: list[Case] = []
    while len(layers) < count:
        family = families[len(layers) % len(families)]
        case = {"name": f"{family}.{len(layers)}", "family": family} | _draw(rng, family)
        sizes = shapes(case)
        most_flops = 5e6 if family == "tiny" else MOST_FLOPS
        if min(sizes[2]) > 0 and flops(case) <= most_flops and max(map(math.prod, sizes)) <= MOST_ELEMENTS:
            layers.append(case)
    return layers


def _draw(rng: random.Random, family: str) -> Case:
    def spread(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def channels(low: int, high: int) -> int:
        """Half are the round numbers of published networks, and half what pruning or concatenation leaves."""
        count = spread(low, high)
        return -(-count // 8) * 8 if rng.random() < 0.5 else count

    pick = rng.choice
    inputs, outputs, groups = channels(8, 512), channels(8, 512), 1
    side = spread(7, 224)
    size = [side, pick([side, max(3, round(side * rng.uniform(0.5, 2)))])]
    kernel, stride, dilation = [3, 3], 1, 1
    match family:
        case "dense3x3":
            inputs, outputs = pick([(inputs, outputs)] * 4 + [(inputs, inputs), (3, outputs), (inputs, pick([1, 3]))])
        case "pointwise":
            inputs, outputs, kernel, stride = channels(8, 2048), channels(8, 2048), [1, 1], pick([1, 1, 1, 2])
        case "strided":
            inputs = pick([inputs, inputs, 3, 1])
            taps, stride = pick([(3, 2), (4, 2), (5, 2), (7, 2), (2, 2), (8, 4)])
            kernel = [taps] * 2
        case "depthwise":
            inputs = outputs = groups = channels(8, 1200)
            kernel, stride = [pick([3, 3, 3, 5, 5, 7, 9, 13])] * 2, pick([1, 1, 2])
        case "grouped":
            groups, width = pick([2, 3, 4, 8, 16, 32]), pick([1, 2, 3, 4, 6, 8, 12, 16, 24, 48])
            inputs, outputs = groups * width, groups * width * pick([1, 1, 2])
            kernel, stride = [pick([1, 3, 3, 3, 5])] * 2, pick([1, 1, 1, 2])
        case "dilated":
            dilation = pick([2, 2, 3, 4, 6, 8, 12, 18])
        case "transposed":
            outputs = pick([outputs, outputs, 3])
            taps, stride = pick([(4, 2), (3, 2), (2, 2), (5, 2), (8, 4), (3, 1)])
            kernel, size = pick([([taps] * 2, size), ([taps] * 2, size), ([taps], [side * 8])])
        case "audio1d":
            size, kernel = [spread(50, 16000)], [pick([2, 3, 3, 5, 7, 9, 11, 15, 31, 41, 64])]
            stride, dilation = pick([(1, 1), (1, 1), (2, 1), (4, 1), (1, 3), (1, 8)])
            inputs, groups = pick([(inputs, 1), (inputs, 1), (1, 1), (outputs, outputs)])
        case "volume3d":
            outputs, size = channels(4, 128), [spread(4, 48), *[spread(7, 64)] * 2]
            inputs, groups = pick([(channels(4, 128), 1)] * 3 + [(1, 1), (outputs, outputs)])
            kernel, stride = pick([[3, 3, 3], [3, 3, 3], [1, 3, 3], [3, 1, 1], [5, 5, 5]]), pick([1, 1, 2])
        case "wide_kernel":
            inputs, outputs = channels(1, 192), channels(1, 192)
            kernel = pick([[5, 5], [7, 7], [9, 9], [11, 11], [1, 7], [7, 1], [3, 9], [15, 15]])
        case _:
            inputs, outputs, size = spread(1, 32), spread(1, 32), [spread(4, 40), spread(4, 40)]
            kernel = [pick([1, 2, 3, 3, 5])] * 2
    padded = rng.random() < 0.8
    padding = [(max(k - stride, 0) if family == "transposed" else dilation * (k - 1)) // 2 * padded for k in kernel]
    return {
        "batch": pick([1, 1, 1, 1, 2, 3, 4, 8, 16, 32]),
        "in_channels": inputs,
        "out_channels": outputs,
        "size": size,
        "kernel": kernel,
        "stride": [stride] * len(size),
        "padding": padding,
        "dilation": [dilation] * len(size),
        "groups": groups,
        "transposed": family == "transposed",
    }
