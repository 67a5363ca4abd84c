"""Draws the JSON of `benchmarks.cpu_networks` as a bar chart."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

COLOURS = ("#1f5fa8", "#8fbce6")


def draw(results: dict) -> Figure:
    runs = results["runs"]
    ratios = [{row["network"]: row["speed_up"] for row in run["networks"]} for run in runs]
    models = sorted(ratios[0], key=ratios[0].__getitem__, reverse=True)
    figure = Figure(figsize=(8, 1.3 + 0.27 * len(models)), layout="constrained")
    axes, thickness = figure.add_subplot(), 0.84 / len(runs)
    for position, (run, ratio) in enumerate(zip(runs, ratios, strict=True)):
        threads = f"{run['threads']} thread{'s' * (run['threads'] > 1)}"
        bars = axes.barh(
            [row + thickness * (position - (len(runs) - 1) / 2) for row in range(len(models))],
            [ratio[model] for model in models],
            thickness,
            color=COLOURS[position % len(COLOURS)],
            label=f"{threads}: geometric mean {geometric_mean(ratio.values()):.2f}",
        )
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--", label="the fastest peer")
    axes.set_yticks(range(len(models)), models, fontsize=9)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.set_xlabel(f"times as fast as the best of {', '.join(results['peers'])}")
    axes.set_title(f"convserve untuned, fp32 ({results['machine']})", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


def main(draw: Callable[[dict], Figure], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "convserve"}):
        draw(json.loads(options.results.read_text())).savefig(options.picture)


if __name__ == "__main__":
    main(draw, __doc__)
