"""`convserve register` and `convserve pack`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from convserve.cli.commands.register_options import (
    File,
    Labels,
    LayerFlags,
    Outputs,
    Replace,
    load,
    serving_options,
)
from convserve.cli.commands.register_stages import DetectFlags, ImageFlags
from convserve.cli.connection import Connection, connected
from convserve.cli.files.access import refuse_overwriting
from convserve.cli.options import Command, Json, Name, grouped, option
from convserve.cli.terminal import print_json, print_line, print_note, size_text, version_text
from convserve.errors import Error

if TYPE_CHECKING:
    from convserve.client import Client
    from convserve.model.options import LayerOptions
    from convserve.model.pipeline import Pipeline


def _defining(command: Command) -> Command:
    command = grouped("frames", ImageFlags)(grouped("layer", LayerFlags)(command))
    return grouped("options", serving_options)(grouped("boxes", DetectFlags)(command))


def _summary(nodes: int, weight_bytes: int, version: str) -> str:
    count = "1 node" if nodes == 1 else f"{nodes} nodes"
    return f"{count}, {size_text(weight_bytes)} of weights, version {version_text(version)}"


def _is_fp32(pipeline: "Pipeline", options: "LayerOptions") -> bool:
    from convserve import ops

    quantised = any(isinstance(node.op, ops.Quantize) for node in pipeline.nodes)
    return options.precision == "fp32" and not quantised


def _with_half_arithmetic(client: "Client") -> list[str]:
    """The server's devices on which fp16 is likely to be faster."""
    from convserve.model.precision import has_half_arithmetic

    with suppress(Error):  # the layer is registered, and advice is no reason to say otherwise
        real = (it for it in client.devices() if it.is_gpu or it.name == "cpu")
        return [it.name for it in real if it.available and has_half_arithmetic(it.features)]
    return []


@connected
@_defining
def register(
    name: Name,
    file: File,
    layer: LayerFlags,
    frames: ImageFlags,
    boxes: DetectFlags,
    options: "LayerOptions",
    connection: Connection,
    outputs: Outputs = None,
    labels: Labels = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Register a layer or an ONNX model with a server."""
    pipeline = load(file, outputs, labels, layer, frames, boxes)
    with connection.open() as client:
        connection.wait_for_start(client)
        info = client.register(name, pipeline, replace=replace, **vars(options))
        fast = _with_half_arithmetic(client) if _is_fp32(pipeline, options) else []
    if fast:
        print_note(
            f"{' and '.join(fast)} can compute in half precision, which is faster than fp32. "
            f"`convserve tune {name}` measures what --precision fp16 would gain and change."
        )
    for change in info.changes:
        print_note(change)
    if as_json:
        print_json(info)
    else:
        print_line(
            f"Registered {name}: {_summary(info.node_count, info.weight_bytes, info.version)}"
        )


@_defining
def pack(
    name: Name,
    file: File,
    layer: LayerFlags,
    frames: ImageFlags,
    boxes: DetectFlags,
    options: "LayerOptions",
    data_dir: Annotated[Path, option("DIR", "Where to write NAME.safetensors.")] = Path(),
    outputs: Outputs = None,
    labels: Labels = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write a layer's store file, to copy into servers' folders."""
    from convserve.catalog.store import Store
    from convserve.engine.lower.signature import Signature

    store = Store(data_dir)
    sources = file, labels, Path(layer.bias) if layer.bias else None
    refuse_overwriting("the store file (see --data-dir)", store.path(name), sources)
    pipeline = load(file, outputs, labels, layer, frames, boxes)
    for shape in options.tune_shapes:
        Signature.of_shapes(pipeline, shape.ordered(pipeline), shape.layout).shapes(pipeline)
    record = store.write(name, pipeline, options, replace)
    if as_json:
        print_json({"name": name, "path": str(record.path), "version": record.digest})
    else:
        summary = _summary(len(pipeline.nodes), record.weight_bytes, record.digest)
        print_line(f"Wrote {record.path}: {summary}")
