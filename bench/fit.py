"""Fits the prices of the CPU's cost model to timed plans of random layers."""

import argparse
import json
import math
import random
import statistics
import subprocess
from pathlib import Path
from typing import Any

import cases
import harness
import numpy as np
from harness import HERE, Array, Case

MEASURE = HERE.parent / "target/release/examples/measure"
PRICES = HERE.parent / "crates/cpu/src/conv/cost/prices"
# Repeated calls keep weights in cache, scratch mapped and data on one core, so timings cannot show these prices.
UNSEEN = {"ColdWeightLines": 0.3, "ScratchLines": 8.0, "TradedLines": 5.0}
# Nor can they tell these apart, which nearly every plan of a job pays alike. They come from direct comparisons.
FIXED = UNSEEN | {"StarvedScatteredCycles": 0.7, "Calls": 300.0, "Dispatches": 2000.0, "Workers": 400.0}

Record = dict[str, Any]


def request(case: Case, which: str, layout: str, threads: int) -> Record:
    """The case as the `measure` example takes it, asking for the planner's choice alone."""
    layer = cases.job(case, which, layout)["layer"]
    job = {"layer": layer, "pass": which, "layout": f"channels_{layout}", "packed": which == "fwd"}
    return job | {"options": {"threads": threads}, "methods": 1, "changes": 0, "seconds": 0}


def ask(requests: list[Record]) -> tuple[Record, list[Record]]:
    """The example's header, and its answers."""
    lines = "".join(json.dumps(each) + "\n" for each in requests)
    output = subprocess.run([MEASURE], input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    header, *answers = map(json.loads, output.splitlines())
    return header, answers


def varied(rng: random.Random, case: Case) -> Record:
    """Any pass, layout and format. Some layers become matrix products, some crowd the caches, and some outgrow them."""
    if case["family"] == "pointwise" and case["groups"] == 1 and rng.random() < 0.4:
        case |= {key: 2 ** rng.randint(6, 11) for key in ("in_channels", "out_channels")}
        case["batch"], case["size"] = 1, [min(size, 28) for size in case["size"]]
    if case["family"] == "pointwise" and rng.random() < 0.5:
        rows = rng.choice([1, 3, 16, case["batch"] * math.prod(case["size"])])
        case |= {"batch": rows} | {key: [] for key in ("size", "kernel", "stride", "padding", "dilation")}
    x, _, y = cases.shapes(case)
    if rng.random() < 0.5:
        room = min(rng.choice([1e6, 4e6, 12e6]) / (math.prod(x) + math.prod(y)), 1.5e9 / cases.flops(case))
        case["batch"] *= max(1, min(int(room), 64))
    asked = request(case, rng.choice(["fwd", *cases.PASSES]), rng.choice(["first", "last"]), rng.choice([1, 1, 2]))
    return asked | {"dtype": "bfloat16" if rng.random() < 0.06 else "float32"}


def measure(args: argparse.Namespace) -> None:
    rng = random.Random(args.seed)
    effort = {"methods": args.methods, "changes": args.changes, "seconds": 0.002}
    requests = [
        varied(rng, case) | effort for case in harness.keep(cases.random_layers(args.count, args.seed), args.only)
    ]
    with args.samples.open("a") as samples:
        for asked, answer in zip(requests, ask(requests)[1], strict=True):
            plans = [{key: plan[key] for key in ("constraints", "seconds")} for plan in answer["plans"]]
            samples.write(json.dumps({"request": asked, "plans": plans}) + "\n")


def recount(samples: Path) -> tuple[Record, Array, Array, Array]:
    """The header, then for each timed plan its counts under today's model, its cycles and its job's number."""
    requests, seconds, jobs = [], [], []
    for number, sample in enumerate(map(json.loads, samples.read_text().splitlines())):
        for plan in sample["plans"]:
            options = sample["request"]["options"] | {"plan_constraints": plan["constraints"]}
            requests.append(sample["request"] | {"options": options, "methods": 1, "changes": 0, "seconds": 0})
            seconds.append(plan["seconds"])
            jobs.append(number)
    header, answers = ask(requests)
    valid = [at for at, answer in enumerate(answers) if answer["plans"]]
    counts = np.array([answers[at]["plans"][0]["features"] for at in valid])
    return header, counts, np.array(seconds)[valid] * header["machine"]["clock_hz"], np.array(jobs)[valid]


def fit(names: list[str], counts: Array, cycles: Array, jobs: Array) -> Array:
    """Prices of at least zero. Choosing needs the differences within a job more than the job's level."""
    from scipy.optimize import least_squares, nnls

    shares, prices = counts / cycles[:, None], np.array([FIXED.get(name, 0.0) for name in names])
    free = np.array([name not in FIXED for name in names])
    known = shares @ (prices * [name not in UNSEEN for name in names])
    scale = np.maximum(np.sqrt((shares[:, free] ** 2).mean(axis=0)), 1e-12)
    shares = shares[:, free] / scale
    _, job, sizes = np.unique(jobs, return_inverse=True, return_counts=True)

    def centred(values: Array) -> Array:
        sums = np.zeros((len(sizes), values.shape[1]))
        np.add.at(sums, job, values)
        centred: Array = values - 0.7 * (sums / sizes[:, None])[job]
        return centred

    start = nnls(shares, np.ones(len(shares)))[0] + 1e-4
    solution = least_squares(
        lambda scaled: centred(np.log(known + shares @ scaled)[:, None])[:, 0],
        start,
        lambda scaled: centred(shares / (known + shares @ scaled)[:, None]),
        bounds=(0, np.inf),
        loss="soft_l1",
        f_scale=0.08,
        max_nfev=60,
    )
    prices[free] = solution.x / scale
    return prices


def solve(args: argparse.Namespace) -> None:
    header, counts, cycles, jobs = recount(args.samples)
    names = header["features"]
    prices = fit(names, counts, cycles, jobs)
    estimates = counts @ prices
    regrets = [cycles[jobs == job][estimates[jobs == job].argmin()] / cycles[jobs == job].min() for job in set(jobs)]
    print(f"{len(cycles)} plans of {len(regrets)} jobs")
    print(f"median error {np.median(abs(estimates / cycles - 1)):.1%}")
    print(f"regret: mean {statistics.geometric_mean(regrets) - 1:.1%}, worst {max(regrets) - 1:.0%}")
    rows = "".join(f"    {price:.4f}, // {name}\n" for name, price in zip(names, prices, strict=True))
    (PRICES / f"{header['machine']['isa']}.rs").write_text(
        "//! The cycles that one of each feature takes. Written by `bench/fit.py`.\n\n"
        "#[rustfmt::skip]\n#[allow(clippy::approx_constant)]\n"
        f"pub(super) const PRICES: [f64; {len(names)}] = [\n{rows}];\n"
    )


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("step", choices=["measure", "solve"], help="add timings to the samples, or rewrite the prices")
    cli.add_argument("samples", type=Path, help="a JSON Lines file")
    cli.add_argument("--count", type=int, default=500, help="layers to measure")
    cli.add_argument("--only", default="", help="keep those whose family contains this")
    cli.add_argument("--seed", type=int, default=1000, help="keep it apart from the sweep's")
    cli.add_argument("--methods", type=int, default=5, help="the planner's best few, for each layer")
    cli.add_argument("--changes", type=int, default=5, help="random changes to them")
    args = cli.parse_args()
    (measure if args.step == "measure" else solve)(args)


if __name__ == "__main__":
    main()
