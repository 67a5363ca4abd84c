"""`convserve run`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Device, Json, Layout, Name, numbers, option
from convserve.cli.terminal import print_note
from convserve.errors import InvalidArgument, shown

if TYPE_CHECKING:
    from convserve.checks import Array
    from convserve.client.records import LayerDetails

_TOP = 5


@connected
def run(
    name: Name,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[INPUT=]FILE...", help="A picture, .wav or .npy file for each input."
        ),
    ],
    connection: Connection,
    out: Annotated[
        Path | None,
        option(
            "FILE",
            "Write the result as .npy, .npz, .wav or a picture. Boxes are drawn on the input.",
            "--out",
            "-o",
        ),
    ] = None,
    stretch: Annotated[
        bool | None,
        option(
            None,
            "Spread the result from black to white in a picture, or clip it to 0 to 255.  "
            "[default: stretch if clipping would lose much]",
            "--stretch/--no-stretch",
            show_default=False,
        ),
    ] = None,
    top: Annotated[int | None, option("N", "Print the best classes or boxes.", min=1)] = None,
    labels: Annotated[
        Path | None, option("FILE", "Class names: lines, numbered lines or JSON.")
    ] = None,
    layout: Layout = "nchw",
    device: Device = "auto",
    algorithm: Annotated[str | None, option("NAME", "Convolve with this algorithm.")] = None,
    crop: Annotated[
        list[str] | None, option("X,Y,W,H", "The part of a frame to use. Repeats.")
    ] = None,
    frame_width: Annotated[
        int | None, option("N", "Pixels in a row of a padded .npy frame.")
    ] = None,
    frame_height: Annotated[
        int | None, option("N", "Rows in a padded .npy frame's picture.")
    ] = None,
    score: Annotated[float | None, option("X", "Raise a detector's threshold.")] = None,
    classes: Annotated[str | None, option("NAME[,...]", "Detect only these classes.")] = None,
    timings: Annotated[bool, option(None, "Print each kernel's time.", "--timings")] = False,
    as_json: Json = False,
) -> None:
    """Run a layer on a picture, a sound or an array."""
    from convserve.cli.commands import run_classes, run_detections, run_report
    from convserve.cli.files.access import refuse_overwriting
    from convserve.cli.files.inputs import read_inputs
    from convserve.cli.files.labels import read_labels
    from convserve.cli.files.outputs import check_destination, write_outputs
    from convserve.cli.files.picture_writing import is_picture
    from convserve.cli.graph import Graph

    if stretch is not None and not (out and is_picture(out)):
        raise InvalidArgument("--stretch and --no-stretch are for a picture; name one with --out.")
    boxes = [numbers("--crop", it, int) for it in crop or ()]
    with connection.open() as client:
        layer = client.get(name)
        inputs = read_inputs(layer, files, layout)
        if out is not None:
            count = 1 if layer.detect and is_picture(out) else len(layer.outputs)
            check_destination(out, count, inputs)
            refuse_overwriting("--out", out, [*inputs.paths, labels])
        reply = client.run_detailed(
            name,
            inputs.arrays,
            version=layer.version,  # the graph that the files were read for
            kernel_times=timings,
            layout=layout,
            # A filter would round to the input's type what the file's writer may have to stretch.
            dtype="float32" if inputs.sounds or (out and is_picture(out)) else None,
            device=device,
            algorithm=algorithm,
            crop=boxes[0] if len(boxes) == 1 else boxes or None,
            frame_width=frame_width,
            frame_height=frame_height,
            score=score,
            classes=None if classes is None else [it.strip() for it in classes.split(",")],
        )
    first, *others = reply.outputs.values()
    asked = bool(top or labels)
    if inputs.raw_pictures and (asked or _is_a_network(layer, reply.outputs.values(), layout)):
        raise InvalidArgument(
            f"{shown(name)} has no image stage, so it would get a picture's raw pixels, which few "
            "networks are trained on. Register it with --detect or --imagenet, or with --image rgb "
            "and the --mean and --scale of its training (neither, if it takes 0 to 255)."
        )
    if layer.detect:
        run_detections.report(reply, inputs.paths[0], out, top, labels, as_json)
        return
    ranked = None
    if asked or (not (out or others) and first.ndim == 2 and first.shape[1] > 1):
        final = Graph.of(layer).gives_probabilities(layer.output_nodes[layer.outputs[0]])
        names = read_labels(labels, run_classes.class_count(first)) if labels else layer.labels
        ranked = run_classes.best(first, final, top or _TOP, names)
    if out is not None:
        for note in write_outputs(out, layer, reply.outputs, layout, inputs, stretch):
            print_note(note)
    if as_json:
        run_report.print_reply_json(reply, classes=ranked)
    else:
        run_report.print_reply(reply, ranked, out)


def _is_a_network(layer: "LayerDetails", outputs: Iterable["Array"], layout: str) -> bool:
    """Whether it gives scores or boxes, where a filter would give a picture."""
    pixels = slice(1, 3) if layout == "nhwc" else slice(2, 4)
    pooled = any(node.op in ("global_pool", "pool") for node in layer.nodes)
    return any(y.ndim != 4 or (pooled and y.shape[pixels] == (1, 1)) for y in outputs)
