"""Draws the JSON of `benchmarks.gpu_layers` as a bar chart, with a panel for each case."""

from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cpu_chart import COLOURS, main

_THICKNESS = 0.42


def _draw_case(axes: Axes, rows: list[dict]) -> None:
    rows = sorted(rows, key=lambda it: it["untuned"] / it["cudnn"])
    for side, plan, colour in zip((-0.5, 0.5), ("untuned", "tuned"), COLOURS, strict=True):
        ratios = [it["cudnn"] / it[plan] for it in rows]
        places = [row + side * _THICKNESS for row in range(len(rows))]
        label = f"{plan}: geometric mean {geometric_mean(ratios):.2f}"
        bars = axes.barh(places, ratios, _THICKNESS, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--", label="cuDNN")
    axes.set_yticks(range(len(rows)), [it["layer"] for it in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("times as fast as cuDNN")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)


def draw(results: dict) -> Figure:
    rows = results["rows"]
    cases = sorted({it["case"] for it in rows})
    figure = Figure(figsize=(8, 1.3 * len(cases) + 0.27 * len(rows)), layout="constrained")
    for axes, case in zip(figure.subplots(len(cases), squeeze=False).flat, cases, strict=True):
        _draw_case(axes, [it for it in rows if it["case"] == case])
        axes.set_title(f"{case.replace('-', ', batch ', 1)} ({results['card']})", loc="left")
    return figure


if __name__ == "__main__":
    main(draw, __doc__)
