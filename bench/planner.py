"""How good and how quick the planner is: its regret against the best timed candidate, and the time of a cold plan."""

import argparse
import itertools
import os
import statistics
import time
from dataclasses import dataclass
from typing import Any

import cases
import harness


@dataclass
class Subject:
    label: str
    job: dict[str, Any]


def regret(subjects: list[Subject], args: argparse.Namespace) -> None:
    import tilewright as tw

    def line(label: str, plan: tw.Plan, seconds: float) -> str:
        return f"\n        {label:6}{plan.method}: {seconds * 1e6:.1f} us, estimated {(plan.seconds or 0) * 1e6:.1f}"

    rows, misses = [], []
    for done, subject in enumerate(subjects):
        harness.progress(f"{done}/{len(subjects)}")
        timed = tw.time_plans(subject.job, candidates=args.candidates, seconds=args.budget)
        (chosen, seconds), (best, least) = timed[0], min(timed, key=lambda pair: pair[1])
        misses.append((chosen.seconds or seconds) / seconds)
        rows.append((seconds / least, subject.label + line("chose", chosen, seconds) + line("best", best, least)))
    harness.progress("")
    for ratio, text in sorted(rows, reverse=True)[: args.worst]:
        print(f"{ratio:6.2f}x {text}")
    ratios = [ratio for ratio, _ in rows]
    mean, within = statistics.geometric_mean(ratios), sum(ratio <= 1.05 for ratio in ratios)
    print(f"chosen over best timed: mean {mean:.3f}, worst {max(ratios):.2f}; {within} of {len(rows)} within 5%")
    print(f"estimate over measured: median {statistics.median(misses):.2f}, {min(misses):.2f} to {max(misses):.2f}")


def cold(subjects: list[Subject], args: argparse.Namespace) -> None:
    import tilewright as tw

    def seconds(job: dict[str, Any]) -> float:
        tw.clear_cache()
        start = time.perf_counter()
        tw.plan(job)
        return time.perf_counter() - start

    first = seconds(subjects[0].job)
    # The lesser of two, so that the worst case is a job and not an interrupt.
    passes = [[seconds(subject.job) for subject in subjects] for _ in range(2)]
    rows = sorted(zip(map(min, *passes), (subject.label for subject in subjects), strict=True), reverse=True)
    for took, label in rows[: args.worst]:
        print(f"{took * 1e3:8.3f} ms {label}")
    median = statistics.median(took for took, _ in rows)
    print(f"{len(rows)} cold plans: median {median * 1e3:.3f} ms, worst {rows[0][0] * 1e3:.3f} ms")
    print(f"the process's first plan, with detection of the machine: {first * 1e3:.3f} ms")


def main() -> None:
    measures = {"regret": regret, "cold": cold}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("measure", choices=measures)
    cli.add_argument("--count", type=int, default=300, help="how many random layers")
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--named", action="store_true", help="add the named and the reported layers")
    cli.add_argument("--only", default="", help="keep the cases whose name or family contains this")
    cli.add_argument("--pass", dest="which", choices=cases.PASSES, help="by default, the three in turn")
    cli.add_argument("--layout", choices=("first", "last"), help="by default, the two in turn")
    cli.add_argument("--threads", type=int)
    cli.add_argument("--candidates", type=int, default=8)
    cli.add_argument("--budget", type=float, default=0.006, help="seconds for each candidate")
    cli.add_argument("--worst", type=int, default=10, help="how many of the worst cases to print")
    args = cli.parse_args()
    if args.threads:
        os.environ["TILEWRIGHT_THREADS"] = str(args.threads)

    layers = cases.random_layers(args.count, args.seed) + (cases.named() + cases.reported() if args.named else [])
    passes, layouts = [args.which] if args.which else cases.PASSES, [args.layout] if args.layout else ["first", "last"]
    variants = itertools.cycle(itertools.product(passes, layouts))
    subjects = [
        Subject(f"{case['name']} {which}, channels {layout}: {cases.describe(case)}", cases.job(case, which, layout))
        for case, (which, layout) in zip(harness.keep(layers, args.only), variants, strict=False)
    ]
    measures[args.measure](subjects, args)


if __name__ == "__main__":
    main()
