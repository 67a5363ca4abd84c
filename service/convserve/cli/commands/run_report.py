"""A call's reply, printed."""

from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.commands import run_classes
from convserve.cli.commands.run_classes import RankedClass
from convserve.cli.terminal import print_json, print_line, print_table, shape_text, timing_cells
from convserve.client.records import Reply


def print_reply(reply: Reply, ranked: list[list[RankedClass]] | None, written: Path | None) -> None:
    if ranked:
        run_classes.print_classes(ranked)
    else:
        _print_outputs(reply)
    print_times(reply, written)


def print_times(reply: Reply, written: Path | None) -> None:
    if reply.kernels:
        print()
        print_kernels(reply)
    saved = f"; wrote {written}" if written else ""
    print_line(f"Ran on {reply.device}: {time_summary(reply)}{saved}")


def print_reply_json(reply: Reply, **findings: object) -> None:
    shapes = {name: {"shape": array.shape} for name, array in reply.outputs.items()}
    described = {name: it for name, it in vars(reply).items() if name != "legend"}
    print_json({**described, "outputs": shapes, **findings})


def time_summary(reply: Reply) -> str:
    phases = reply.phases
    return f"{phases.compute * 1e3:.2f} ms computing, {phases.total * 1e3:.2f} ms in the server"


def _print_outputs(reply: Reply) -> None:
    rows = [(name, shape_text(y.shape), *_spread(y)) for name, y in reply.outputs.items()]
    print_table(("output", "shape", ">min", ">mean", ">max"), rows)


def _spread(y: Array) -> tuple[str, str, str]:
    if not y.size:
        return "", "", ""
    low, high = (f"{it:.5g}" if y.dtype.kind == "f" else str(it) for it in (y.min(), y.max()))
    with np.errstate(all="ignore"):
        return low, f"{y.mean():.5g}", high


def print_kernels(reply: Reply) -> None:
    rows = (
        (it.node, it.algorithm, it.stage, *timing_cells(it.seconds, it.operations))
        for it in reply.kernels
    )
    print_table(("node", "algorithm", "stage", ">ms", ">GFLOP/s"), rows)
