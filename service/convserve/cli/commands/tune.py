"""`convserve tune`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Device, Json, Layout, Name, call_shape, option
from convserve.cli.terminal import print_json, print_line, print_table, printable, shapes_text
from convserve.errors import InvalidArgument

if TYPE_CHECKING:
    from convserve.client.records import LayerDetails, PlanInfo, TuneProgress

# Rows and bytes in a row that every format takes. The nodes after the stage do not see them.
_ANY_FRAME = [1080, 1920]
_NOTICEABLE = 1.05


@connected
def tune(
    name: Name,
    connection: Connection,
    shape: Annotated[
        list[str] | None,
        option(
            "SHAPE",
            "As you send it: 1,3,224,224, or 1080,1920,3 for a frame. Repeats.  "
            "[default: the layer's own]",
        ),
    ] = None,
    layout: Layout = "nchw",
    device: Device = "auto",
    effort: Annotated[
        str,
        option(
            "EFFORT",
            "fast times the likeliest few ways, for up to about 3 s a convolution; "
            "full times as many as fit in about 40 s.",
        ),
    ] = "fast",
    as_json: Json = False,
) -> None:
    """Time the ways to run a layer, and keep the fastest."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    console, label = Console(stderr=True), TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def advance(progress: "TuneProgress") -> None:
        title = printable(f"{progress.device} at {shapes_text(progress.shapes)}")
        if title not in tasks:
            tasks[title] = bars.add_task(title)
        bars.update(tasks[title], completed=progress.done, total=progress.total)

    with connection.open() as client, bars:
        shapes = [call_shape("--shape", text) for text in shape or ()]
        shapes = shapes or _own_shapes(client.get(name))
        plans = client.tune(
            name, shapes, layout=layout, device=device, effort=effort, progress=advance
        )
    if as_json:
        print_json(plans)
        return
    for plan in plans:
        counts = Counter(step.algorithm for step in plan.steps).most_common()
        print_line(f"Tuned {name} on {plan.device} at {shapes_text(plan.shapes)}")
        if plan.seconds_before and plan.seconds_after:
            before, after = plan.seconds_before * 1e3, plan.seconds_after * 1e3
            gain = (
                "nothing was faster" if before == after else f"{before / after:.2f} times as fast"
            )
            print_line(f"In kernels: {before:.3f} ms before, {after:.3f} ms after, {gain}")
        if plan.fp16_seconds:
            print_line(_fp16_verdict(plan))
        print_table((">nodes", "algorithm"), (row[::-1] for row in counts))


def _fp16_verdict(plan: "PlanInfo") -> str:
    gain = plan.seconds_after / plan.fp16_seconds
    speed = f"{gain:.2f} times as fast" if gain >= _NOTICEABLE else "no faster"
    return (
        f"With --precision fp16: {plan.fp16_seconds * 1e3:.3f} ms, {speed}. On made-up input, "
        f"results move by up to {plan.fp16_difference:.2%} of the largest"
    )


def _own_shapes(layer: "LayerDetails") -> list[dict[str, list[int]]]:
    """None if the server has some; else what the layer's inputs fix, at a batch of one."""
    if layer.tune_shapes:
        return []
    frames = {node.inputs[0] for node in layer.nodes if node.op == "image"}
    shapes = {}
    for item in layer.inputs:
        batch, *rest = item.shape or (None, None)
        shapes[item.name] = [batch or 1, *(n for n in rest if n is not None)]
        if item.name in frames:
            shapes[item.name] = [batch, *_ANY_FRAME] if batch and batch > 1 else _ANY_FRAME
        elif None in rest:
            raise InvalidArgument(f"{layer.name} takes any size; pass --shape, as 1,3,224,224.")
    return [shapes]
