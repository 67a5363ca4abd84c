"""`convserve run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Device, Json, Layout, Name, numbers, option
from convserve.cli.terminal import print_json, print_line, print_table, shape_text, timing_cells
from convserve.errors import InvalidArgument, invalid

if TYPE_CHECKING:
    from convserve.client.records import Reply

_TOP = 5


@connected
def run(
    name: Name,
    files: Annotated[
        list[str],
        typer.Argument(metavar="[INPUT=]FILE...", help="A picture or .npy file for each input."),
    ],
    connection: Connection,
    out: Annotated[
        Path | None, option("FILE", "Write the result: .npy, .npz or a picture.", "--out", "-o")
    ] = None,
    stretch: Annotated[
        bool, option(None, "Map a picture's range onto 0 to 255, not clip it.", "--stretch")
    ] = False,
    top: Annotated[int | None, option("N", "Print the best classes.", min=1)] = None,
    labels: Annotated[Path | None, option("FILE", "Class names, one a line.")] = None,
    layout: Layout = "nchw",
    device: Device = "auto",
    algorithm: Annotated[str | None, option("NAME", "Convolve with this algorithm.")] = None,
    crop: Annotated[str | None, option("X,Y,W,H", "The part of a frame to use.")] = None,
    timings: Annotated[bool, option(None, "Print each kernel's time.", "--timings")] = False,
    as_json: Json = False,
) -> None:
    """Run a layer on a picture or an array."""
    from convserve.cli import classes
    from convserve.cli.inputs import read_inputs

    names = classes.read_labels(labels) if labels else None
    box = None if crop is None else numbers("--crop", crop, int)
    with connection.open() as client:
        layer = client.get(name)
        if out is not None:
            _check_destination(out, len(layer.outputs))
        inputs = read_inputs(layer, files, layout)
        reply = client.run_detailed(
            name,
            inputs,
            kernel_times=timings,
            layout=layout,
            device=device,
            algorithm=algorithm,
            crop=box,
        )
    if out is not None:
        _save(out, reply, layout, stretch)
    first = next(iter(reply.outputs.values()))
    unasked = out is None and len(reply.outputs) == 1 and first.ndim == 2
    guesses = None
    if top or labels or (unasked and classes.holds_scores(first)):
        guesses = classes.best(first, top or _TOP, names)
    if as_json:
        shapes = {name: {"shape": array.shape} for name, array in reply.outputs.items()}
        print_json({**vars(reply), "outputs": shapes, "classes": guesses})
        return
    if guesses:
        classes.print_guesses(guesses)
    else:
        _print_outputs(reply)
    if timings:
        print()
        print_kernels(reply)
    print_line(f"Ran on {reply.device}: {time_summary(reply)}" + (f"; wrote {out}" if out else ""))


def time_summary(reply: "Reply") -> str:
    phases = reply.phases
    return f"{phases.compute * 1e3:.2f} ms computing, {phases.total * 1e3:.2f} ms in the server"


def _check_destination(out: Path, outputs: int) -> None:
    from convserve.cli.pictures import is_picture

    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz") and not is_picture(out):
        raise invalid("--out", str(out), "a .npy or .npz file, or a picture such as .png")
    if outputs > 1 and suffix != ".npz":
        raise invalid("--out", str(out), f"a .npz file, since the layer has {outputs} outputs")


def _save(out: Path, reply: "Reply", layout: str, stretch: bool) -> None:
    from convserve.cli import arrays, pictures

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


def _print_outputs(reply: "Reply") -> None:
    import numpy as np

    with np.errstate(all="ignore"):
        rows = [
            (name, shape_text(y.shape), *(f"{it:.5g}" for it in (y.min(), y.mean(), y.max())))
            for name, y in reply.outputs.items()
        ]
    print_table(("output", "shape", ">min", ">mean", ">max"), rows)


def print_kernels(reply: "Reply") -> None:
    rows = (
        (it.node, it.algorithm, it.stage, *timing_cells(it.seconds, it.operations))
        for it in reply.kernels
    )
    print_table(("node", "algorithm", "stage", ">ms", ">GFLOP/s"), rows)
