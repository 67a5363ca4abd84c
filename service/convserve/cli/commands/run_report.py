"""A call's reply, printed or written to a file."""

from pathlib import Path

import numpy as np

from convserve.cli.commands import run_classes
from convserve.cli.commands.run_classes import Guess
from convserve.cli.files import arrays, pictures
from convserve.cli.terminal import print_json, print_line, print_table, shape_text, timing_cells
from convserve.client.records import Reply
from convserve.errors import InvalidArgument, invalid


def print_reply(reply: Reply, guesses: list[list[Guess]] | None, written: Path | None) -> None:
    if guesses:
        run_classes.print_guesses(guesses)
    else:
        _print_outputs(reply)
    if reply.kernels:
        print()
        print_kernels(reply)
    saved = f"; wrote {written}" if written else ""
    print_line(f"Ran on {reply.device}: {time_summary(reply)}{saved}")


def print_reply_json(reply: Reply, guesses: list[list[Guess]] | None) -> None:
    shapes = {name: {"shape": array.shape} for name, array in reply.outputs.items()}
    print_json({**vars(reply), "outputs": shapes, "classes": guesses})


def time_summary(reply: Reply) -> str:
    phases = reply.phases
    return f"{phases.compute * 1e3:.2f} ms computing, {phases.total * 1e3:.2f} ms in the server"


def check_destination(out: Path, outputs: int) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz") and not pictures.is_picture(out):
        raise invalid("--out", str(out), "a .npy or .npz file, or a picture such as .png")
    if outputs > 1 and suffix != ".npz":
        raise invalid("--out", str(out), f"a .npz file, since the layer has {outputs} outputs")


def save(out: Path, reply: Reply, layout: str, stretch: bool) -> None:
    if not pictures.is_picture(out):
        arrays.write_arrays(out, reply.outputs)
        return
    result = reply.output
    if result.ndim != 4:
        raise InvalidArgument(f"the output is {shape_text(result.shape)}; a picture needs 4 axes.")
    # An ONNX model may put its channels last itself.
    if layout == "nhwc" or (result.shape[3] in (1, 3) and result.shape[1] > 4 < result.shape[2]):
        result = result.transpose(0, 3, 1, 2)
    pictures.write_picture(out, pictures.result_picture(result, stretch))


def _print_outputs(reply: Reply) -> None:
    with np.errstate(all="ignore"):
        rows = [
            (name, shape_text(y.shape), *(f"{it:.5g}" for it in (y.min(), y.mean(), y.max())))
            for name, y in reply.outputs.items()
        ]
    print_table(("output", "shape", ">min", ">mean", ">max"), rows)


def print_kernels(reply: Reply) -> None:
    rows = (
        (it.node, it.algorithm, it.stage, *timing_cells(it.seconds, it.operations))
        for it in reply.kernels
    )
    print_table(("node", "algorithm", "stage", ">ms", ">GFLOP/s"), rows)
