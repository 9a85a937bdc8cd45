"""Draws the lead by family from the --json files of layers.py: a panel for each pass, a bar for each thread count."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import harness
import matplotlib
from matplotlib.figure import Figure

TITLES = {"fwd": "Forward", "input_grad": "Input gradient", "weight_grad": "Weight gradient"}
COLOURS = ["#1f5fa8", "#e0912f", "#4c9a6a", "#8a5fb0"]


def mean_leads(paths: list[Path]) -> dict[str, dict[int, dict[str, float]]]:
    """By pass, thread count and family."""
    means: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
    for path in paths:
        run = json.loads(path.read_text())
        leads = harness.leads_by_family(run["cases"], run["results"])
        leads["all"] = [lead for family in leads.values() for lead in family]
        by_family = {family: statistics.geometric_mean(values) for family, values in leads.items()}
        means[run["settings"]["which"]][run["settings"]["threads"]] = by_family
    return means


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("results", nargs="+", type=Path)
    cli.add_argument("-o", "--output", type=Path, default=harness.HERE.parent / "docs/leads.svg")
    args = cli.parse_args()
    means = mean_leads(args.results)
    passes = [which for which in TITLES if which in means]
    families = list(dict.fromkeys(name for runs in means.values() for run in runs.values() for name in run))
    counts = sorted({threads for runs in means.values() for threads in runs})

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilewright", "font.size": 9})
    figure = Figure(
        figsize=(1 + 3 * len(passes), 1.3 + 0.2 * len(families) * max(len(counts), 1.5)), layout="constrained"
    )
    panels = figure.subplots(1, len(passes), sharey=True, squeeze=False)[0]
    height, legend = 0.8 / len(counts), {}
    for panel, which in zip(panels, passes, strict=True):
        for threads, leads in sorted(means[which].items()):
            slot = counts.index(threads)
            places = [families.index(family) - 0.4 + (slot + 0.5) * height for family in leads]
            bars = panel.barh(places, list(leads.values()), height, color=COLOURS[slot % len(COLOURS)])
            panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
            legend[f"{threads} thread{'s' * (threads > 1)}"] = bars
        panel.axvline(1, color="black", linewidth=0.8, linestyle="--", zorder=0)
        panel.set_title(TITLES[which])
        panel.margins(x=0.15, y=0.02)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(families)), families)
    panels[0].invert_yaxis()
    figure.legend(list(legend.values()), list(legend), loc="outside upper right", ncols=len(legend), frameon=False)
    figure.supxlabel("Lead: the fastest peer's time over Tilewright's (geometric mean)", fontsize=9)
    figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
