"""`convserve bench`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convserve.cli.connection import Connection, connected
from convserve.cli.files.access import refuse_overwriting
from convserve.cli.options import Device, Json, Layout, Name, call_shape, numbers, option
from convserve.cli.terminal import print_json, print_line, print_table, shapes_text
from convserve.errors import FailedPrecondition, invalid

if TYPE_CHECKING:
    from convserve.cli.commands.bench_workload import Level

_MOST_CALLERS = 1024
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@connected
def bench(
    name: Name,
    connection: Connection,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[[INPUT=]FILE...]", help="Inputs; by default random values."),
    ] = None,
    shape: Annotated[
        str | None,
        option("SHAPE", "The random inputs' shape.  [default: the layer's own]", "--shape"),
    ] = None,
    dtype: Annotated[str, option("TYPE", "The random inputs' type.")] = "float32",
    output_dtype: Annotated[
        str, option("TYPE", "float32, float16, uint8, uint16 or int16.")
    ] = "float32",
    layout: Layout = "nchw",
    device: Device = "auto",
    callers: Annotated[str, option("N,N,...", "How many call at once.")] = "1,2,4,8,16",
    seconds: Annotated[
        float,
        option(
            "SECONDS", "How long to measure each count of callers.", "--seconds", min=0, max=3600
        ),
    ] = 2.0,
    shared_memory: Annotated[bool, option(None, "Use shared memory.", "--shared-memory")] = False,
    plot: Annotated[Path | None, option("FILE", "Draw the results: .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a layer's speed, and where the time goes."""
    from convserve.cli.commands.bench_workload import Workload, random_inputs
    from convserve.cli.files.inputs import read_inputs

    counts = numbers("--callers", callers, int)
    if not all(1 <= count <= _MOST_CALLERS for count in counts):
        raise invalid("--callers", callers, f"numbers from 1 to {_MOST_CALLERS}")
    if files and shape:
        raise invalid("--shape", shape, "none, since files are given")
    if plot is not None:
        _check_plot(plot)
    with connection.open(shared_memory=shared_memory) as client:
        layer = client.get(name)
        if files:
            read = read_inputs(layer, files, layout)
            inputs = read.arrays
            if plot is not None:
                refuse_overwriting("--plot", plot, read.paths)
        else:
            inputs = random_inputs(
                layer, call_shape("--shape", shape) if shape else {}, dtype, layout
            )
        options = {"layout": layout, "device": device, "dtype": output_dtype}
        workload = Workload(client, name, inputs, options, shared_memory)
        levels = [workload.measure(count, seconds) for count in counts]
    shapes = {name: array.shape for name, array in inputs.items()}
    title = f"{name}: {shapes_text(shapes)}"
    if as_json:
        print_json({"layer": name, "shapes": shapes, "levels": levels})
    else:
        print_line(title + (", through shared memory" if shared_memory else ""))
        _print_levels(levels)
    if plot is not None:
        from convserve.cli.commands.bench_plot import draw

        draw(levels, title, plot)


def _check_plot(plot: Path) -> None:
    if plot.suffix.lower() not in _PLOT_SUFFIXES or not plot.parent.is_dir():
        raise invalid("--plot", str(plot), "a .png, .svg or .pdf file in a folder that exists")
    if find_spec("matplotlib") is None:
        raise FailedPrecondition("--plot needs Matplotlib: pip install matplotlib.")


def _print_levels(levels: list["Level"]) -> None:
    def ms(*seconds: float) -> list[str]:
        return [f"{it * 1e3:.3f}" for it in seconds]

    print()
    print_table(
        (">callers", ">calls/s", ">p50 ms", ">p90 ms", ">p99 ms", ">batch", ">refused", "devices"),
        (
            (
                it.callers,
                f"{it.calls_per_second:.1f}",
                *ms(it.p50, it.p90, it.p99),
                f"{it.batch_size:.1f}",
                it.refused,
                ", ".join(it.devices),
            )
            for it in levels
        ),
    )
    print("\nMean milliseconds of a call, as the client and the server saw it, and their parts:\n")
    print_table(
        (">callers", ">client", ">server", *(f">{part}" for part in levels[0].parts)),
        ((it.callers, *ms(it.client, it.server, *it.parts.values())) for it in levels),
    )
