"""Draws the JSON of `benchmarks.filters` as time against the kernel's size."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.cpu_chart import COLOURS, main

PICTURE = "1080p rgb uint8"
PANELS = {"gaussian": "Gaussian", "box": "box", "arbitrary": "arbitrary", "fir": "FIR"}


def draw(results: dict) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (family, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        own = (it for it in results["jobs"] if it["family"] == family and it["threads"] == 1)
        rows = [it for it in own if family == "fir" or it["input"] == PICTURE]
        widths = [row["width"] for row in rows]
        for key, label, colour in (
            ("peer_seconds", "the fastest peer", "grey"),
            ("seconds", "convserve", COLOURS[0]),
        ):
            axes.plot(
                widths,
                [1e3 * row[key] for row in rows],
                "o-",
                color=colour,
                label=label,
                markersize=3,
            )
        axes.set_xscale("log")
        axes.set_xticks(widths, map(str, widths), fontsize=7)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_ylim(bottom=0)
        axes.set_xlabel("taps" if family == "fir" else "kernel width")
        axes.set_title(f"{title}, {rows[0]['input']}", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("ms on one thread")
    figure.axes[0].legend(frameon=False)
    figure.suptitle(results["setting"], x=0.01, ha="left", fontsize=9)
    return figure


if __name__ == "__main__":
    main(draw, __doc__)
