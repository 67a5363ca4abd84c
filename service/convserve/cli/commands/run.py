"""`convserve run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Device, Json, Layout, Name, numbers, option

_TOP = 5
_RAW_PIXELS = (
    "Note: the model has no image stage, so it was given pixels of 0 to 255. "
    "If it expects them normalised, register it with --imagenet or --image."
)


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
    from convserve.cli.commands import run_classes, run_report
    from convserve.cli.files.inputs import read_inputs, sends_raw_pixels

    names = run_classes.read_labels(labels) if labels else None
    box = None if crop is None else numbers("--crop", crop, int)
    with connection.open() as client:
        layer = client.get(name)
        if out is not None:
            run_report.check_destination(out, len(layer.outputs))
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
        run_report.save(out, reply, layout, stretch)
    first, *others = reply.outputs.values()
    guesses = None
    if (
        top
        or labels
        or (not (out or others) and first.ndim == 2 and run_classes.holds_scores(first))
    ):
        guesses = run_classes.best(first, top or _TOP, names)
    if guesses and sends_raw_pixels(layer, files):
        print(_RAW_PIXELS, file=sys.stderr)
    if as_json:
        run_report.print_reply_json(reply, guesses)
    else:
        run_report.print_reply(reply, guesses, out)
