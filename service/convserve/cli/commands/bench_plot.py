"""The picture that `convserve bench --plot` draws."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from convserve.cli.commands.bench_workload import Level
from convserve.cli.files.access import handling


def draw(levels: Sequence[Level], title: str, path: Path) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rate, latency, parts = (figure.add_subplot(1, 3, place) for place in (1, 2, 3))
    places = range(len(levels))
    rate.plot(places, [level.calls_per_second for level in levels], marker="o")
    rate.set(title="Throughput", ylabel="calls a second")
    for name in ("p50", "p90", "p99"):
        latency.plot(places, [getattr(it, name) * 1e3 for it in levels], marker="o", label=name)
    latency.set(title="Latency", ylabel="ms")
    latency.legend()
    below = np.zeros(len(levels))
    for name in levels[0].parts:
        heights = np.array([level.parts[name] * 1e3 for level in levels])
        parts.bar(places, heights, bottom=below, label=name)
        below += heights
    parts.set(title="Where a call's time goes", ylabel="mean ms")
    parts.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    for axes in (rate, latency, parts):
        axes.set_xticks(places, [str(level.callers) for level in levels])
        axes.set(xlabel="callers", ylim=(0, None))
    with handling("write", path):
        figure.savefig(path)
