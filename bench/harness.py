"""Times engines side by side. Each runs in a process of its own, so that idle thread pools disturb nobody."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("TILEWRIGHT_BENCH_HOME", Path.home() / ".cache/tilewright-bench"))
OURS = "tilewright"
# Our results are compared with this engine's, on a sample of elements.
WITNESS = "pytorch"
# How far the two may differ, by the bytes in an element.
TOLERANCES = {4: 1e-4, 2: 1e-2, 1: 1e-1}
RESULT_MARK = "RESULT "

Array = NDArray[Any]
Case = dict[str, Any]
# For each case and engine: "seconds", and perhaps "note" and "sample".
Results = dict[str, dict[str, dict[str, Any]]]


@dataclass
class Run:
    """One engine's call for one case. It returns the result, or None if that is in a layout of the engine's own."""

    call: Callable[[], Any]
    note: str = ""


# An engine offers one run for each way that it can do the case; the fastest counts.
Engine = Callable[[Case, argparse.Namespace], list[Run]]


def read_cases(path: Path) -> list[Case]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def aligned(array: Array) -> Array:
    """A row-major copy that starts on a cache line, as the peers' own buffers do."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def time_run(run: Run, budget: float) -> dict[str, Any]:
    """The lower quartile of repeated calls after a first one, which is the only one if it takes over two seconds."""
    start = time.perf_counter()
    result = run.call()
    first = time.perf_counter() - start
    timing: dict[str, Any] = {"note": run.note}
    if result is not None:
        # NumPy cannot read PyTorch's narrow types.
        values = np.asarray(result.double() if hasattr(result, "double") else result)
        timing["tolerance"] = TOLERANCES.get(getattr(result, "itemsize", 4), TOLERANCES[4])
        values = np.atleast_1d(values)
        picks = np.random.default_rng(0).integers(values.size, size=128)
        timing["sample"] = values[np.unravel_index(picks, values.shape)].astype(float).tolist()
    samples = [first] if first > 2 else []
    deadline = time.perf_counter() + (budget if first <= 2 else 0)
    while len(samples) < (1 if first > 5 * budget else 5) or time.perf_counter() < deadline:
        start = time.perf_counter()
        run.call()
        samples.append(time.perf_counter() - start)
    return timing | {"seconds": sorted(samples)[len(samples) // 4]}


def parser(description: str | None, budget: float, rounds: int) -> argparse.ArgumentParser:
    cli = argparse.ArgumentParser(description=description)
    cli.add_argument("--only", default="", help="keep the cases whose name or family contains this")
    cli.add_argument("--engines", help="separated by commas; by default, all")
    cli.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    cli.add_argument("--rounds", type=int, default=rounds)
    cli.add_argument("--budget", type=float, default=budget, help="seconds for each case, engine and round")
    cli.add_argument("--json", type=Path, help="also write the results here")
    cli.add_argument("--peers-from", type=Path, help="take the peers' times from the --json of an earlier run")
    cli.add_argument("--worker", help=argparse.SUPPRESS)
    return cli


def keep(cases: list[Case], only: str) -> list[Case]:
    kept = [case for case in cases if only in case["name"] or only in case["family"]]
    return kept or sys.exit(f"no case's name or family contains {only!r}")


def compare(cases: list[Case], engines: Mapping[str, Engine], args: argparse.Namespace, **settings: Any) -> Results:
    """Times every engine on every case, and checks our results. In a worker process it does not return."""
    if args.worker:
        for case in cases:
            if timings := [time_run(run, args.budget) for run in engines[args.worker](case, args)]:
                fastest = min(timings, key=lambda timing: timing["seconds"])
                print("\n" + RESULT_MARK + json.dumps([case["name"], fastest]), flush=True)
        sys.exit()

    names = args.engines.split(",") if args.engines else list(engines)
    if unknown := set(names) - set(engines):
        sys.exit(f"no engine {', '.join(unknown)}; the engines are {', '.join(engines)}")
    settings["threads"] = args.threads
    results: Results = {case["name"]: {} for case in cases}
    if args.peers_from:
        results, names = earlier_peers(args.peers_from, cases, settings), [OURS]
    for name in names * args.rounds:
        for case_name, timing in run_worker(name, args.threads, len(cases)):
            if timing["seconds"] < results[case_name].get(name, {"seconds": math.inf})["seconds"]:
                results[case_name][name] = timing
    if args.json:
        args.json.write_text(json.dumps({"settings": settings, "cases": cases, "results": results}))
    if wrong := [name for name, row in results.items() if not agrees(row)]:
        sys.exit(f"results differ from {WITNESS}'s on {', '.join(wrong)}")
    return results


def earlier_peers(path: Path, cases: list[Case], settings: dict[str, Any]) -> Results:
    earlier = json.loads(path.read_text())
    if earlier["settings"] != settings or any(case not in earlier["cases"] for case in cases):
        sys.exit(f"{path} has other cases or settings: {earlier['settings']}")
    rows = {case["name"]: earlier["results"][case["name"]] for case in cases}
    return {name: {engine: timing for engine, timing in row.items() if engine != OURS} for name, row in rows.items()}


def run_worker(engine: str, threads: int, count: int) -> list[tuple[str, dict[str, Any]]]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= {"OMP_NUM_THREADS": str(threads), "TILEWRIGHT_THREADS": str(threads), "ORT_DISABLE_TELEMETRY": "1"}
    # Freed memory stays in the process, or page faults would tax whichever engine allocates its results.
    env |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
    if (runtime := HOME / "dnnl/lib/libstdc++.so.6").exists():
        env["LD_PRELOAD"] = str(runtime)  # oneDNN needs a newer one than NumPy would load
    timings, chatter = [], []
    command = [sys.executable, *sys.argv, "--worker", engine]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as worker:
        for line in worker.stdout or ():
            if line.startswith(RESULT_MARK):
                timings.append(json.loads(line.removeprefix(RESULT_MARK)))
                progress(f"{engine} {len(timings)}/{count}")
            elif line.strip():
                chatter.append(line)
    progress("")
    if worker.returncode:
        last = timings[-1][0] if timings else "none"
        sys.exit(f"{''.join(chatter[-12:])}{engine} failed with status {worker.returncode}; last case done: {last}")
    return timings


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{text:40}\r", end="", file=sys.stderr)


def agrees(row: dict[str, dict[str, Any]]) -> bool:
    """Both sides round, so this finds faults; the tests hold the accuracy."""
    if "sample" not in row.get(OURS, {}) or "sample" not in row.get(WITNESS, {}):
        return True
    ours, theirs = np.array(row[OURS]["sample"]), np.array(row[WITNESS]["sample"])
    return bool(np.linalg.norm(ours - theirs) <= row[OURS]["tolerance"] * np.linalg.norm(theirs))


def lead(row: dict[str, dict[str, Any]]) -> float | None:
    """The fastest peer's time over ours."""
    peers = [timing["seconds"] for engine, timing in row.items() if engine != OURS]
    return min(peers) / row[OURS]["seconds"] if peers and OURS in row else None


def leads_by_family(cases: list[Case], results: Results) -> dict[str, list[float]]:
    leads = defaultdict(list)
    for case in cases:
        if value := lead(results[case["name"]]):
            leads[case["family"]].append(value)
    return leads


def print_rows(cases: list[Case], results: Results, describe: Callable[[Case], str] = lambda case: "") -> None:
    engines = list(dict.fromkeys(engine for row in results.values() for engine in row))
    print(f"{'ms':24}" + "".join(f"{engine:>12}" for engine in engines) + "    lead")
    for case in cases:
        row = results[case["name"]]
        cells = [f"{row[engine]['seconds'] * 1e3:12.4f}" if engine in row else f"{'-':>12}" for engine in engines]
        cells.append(f"{value:7.2f}x" if (value := lead(row)) else f"{'-':>8}")
        remarks = filter(None, [describe(case), row.get(OURS, {}).get("note")])
        print(f"{case['name']:24}{''.join(cells)}  {'; '.join(remarks)}".rstrip())


def print_summary(cases: list[Case], results: Results) -> None:
    families = leads_by_family(cases, results)
    if not families:
        return
    families["all"] = [value for values in families.values() for value in values]
    print(f"\n{'lead over the fastest peer':28}{'cases':>6}{'mean':>9}{'worst':>9}")
    for family, values in families.items():
        print(f"{family:28}{len(values):6}{statistics.geometric_mean(values):8.2f}x{min(values):8.2f}x")
