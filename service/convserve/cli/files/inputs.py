"""From the files on a command line to the arrays that a layer takes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files import pictures
from convserve.cli.files.arrays import SUFFIXES, read_array, read_arrays
from convserve.cli.terminal import shape_text
from convserve.client.records import LayerDetails
from convserve.errors import InvalidArgument, invalid, shown
from convserve.model.pipeline import Input


def read_inputs(layer: LayerDetails, arguments: Sequence[str], layout: str) -> dict[str, Array]:
    """Each argument is FILE or INPUT=FILE. One .npz or safetensors file may hold them all."""
    declared = {item.name: item for item in layer.inputs}
    if len(arguments) == 1 < len(declared) and _split(layer, arguments[0])[0] is None:
        return read_arrays(Path(arguments[0]))
    given = [_split(layer, argument) for argument in arguments]
    files = {name or default: path for (name, path), default in zip(given, declared, strict=False)}
    if len(arguments) != len(declared) or files.keys() != declared.keys():
        raise invalid("the list of files", arguments, f"one for each of {shown(list(declared))}")
    return {name: _read(layer, declared[name], path, layout) for name, path in files.items()}


def sends_raw_pixels(layer: LayerDetails, arguments: Sequence[str]) -> bool:
    staged = any(node.op == "image" for node in layer.nodes)
    return not staged and any(Path(it).suffix.lower() not in SUFFIXES for it in arguments)


def _split(layer: LayerDetails, argument: str) -> tuple[str | None, Path]:
    for item in layer.inputs:
        if argument.startswith(f"{item.name}="):
            return item.name, Path(argument[len(item.name) + 1 :])
    return None, Path(argument)


def _read(layer: LayerDetails, item: Input, path: Path, layout: str) -> Array:
    if path.suffix.lower() in SUFFIXES:
        return read_array(path)
    readers = {node.op: node.arguments for node in layer.nodes if item.name in node.inputs}
    if "image" in readers:
        return pictures.read_frame(path, readers["image"]["format"])
    declared = item.shape if item.shape and len(item.shape) == 4 else (None,) * 4
    _, channels, *size = declared
    if "conv" in readers:
        channels = readers["conv"]["weight"][1] * readers["conv"].get("groups", 1)
    elif channels not in (1, 3, 4) and declared[3] in (1, 3, 4):
        _, *size, channels = declared  # the model itself takes its channels last
        layout = "nhwc"
    pixels = pictures.read_picture(path, channels)[np.newaxis]
    _, height, width, _ = pixels.shape
    if size[0] not in (None, height) or size[1] not in (None, width):
        raise InvalidArgument(
            f"{shown(str(path))} is {width} wide and {height} high, but input {shown(item.name)} "
            f"takes {shape_text(declared)}. "
            "Register the model with --image or --imagenet to have pictures resized."
        )
    return pixels if layout == "nhwc" else pixels.transpose(0, 3, 1, 2)
