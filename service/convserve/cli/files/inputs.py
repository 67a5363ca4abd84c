"""From the files on a command line to the arrays that a layer takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.arrays import SUFFIXES, ArrayFile, read_array
from convserve.cli.files.frames import read_frame
from convserve.cli.files.picture_reading import Picture, read_picture
from convserve.cli.files.sounds import Sound, is_sound, read_sound
from convserve.cli.graph import Graph
from convserve.cli.terminal import shape_text
from convserve.client.records import LayerDetails
from convserve.errors import InvalidArgument, invalid, shown
from convserve.model.pipeline import Input, Pipeline
from convserve.ops.image import Image


@dataclass
class Inputs:
    paths: list[Path]
    arrays: dict[str, Array] = field(default_factory=dict)
    raw_pictures: list[Picture] = field(default_factory=list)  # those that meet no image stage
    sounds: list[Sound] = field(default_factory=list)


def read_inputs(layer: LayerDetails | Pipeline, arguments: Sequence[str], layout: str) -> Inputs:
    """Each argument is FILE or INPUT=FILE. One .npz or safetensors file may hold them all."""
    declared = {item.name: item for item in layer.inputs}
    given = [_split(layer, argument) for argument in arguments]
    inputs = Inputs([path for _, path in given])
    if len(given) == 1 < len(declared) and given[0][0] is None:
        inputs.arrays.update(ArrayFile(given[0][1]))
        return inputs
    files = {name or default: path for (name, path), default in zip(given, declared, strict=False)}
    if len(arguments) != len(declared) or files.keys() != declared.keys():
        raise invalid("the list of files", arguments, f"one for each of {shown(list(declared))}")
    graph = Graph.of(layer)
    for name, path in files.items():
        stage = next((node for node in graph.readers(name) if node.op == "image"), None)
        if path.suffix.lower() in SUFFIXES:
            inputs.arrays[name] = read_array(path)
        elif is_sound(path):
            inputs.sounds.append(sound := read_sound(path))
            inputs.arrays[name] = _signal_for(declared[name], sound.samples, layout)
        elif stage is not None:
            own = layer.image_stages[name] if isinstance(layer, Pipeline) else None
            inputs.arrays[name] = read_frame(path, own or Image(**stage.arguments))
        else:
            picture, x = _picture_for(graph, declared[name], path)
            inputs.raw_pictures.append(picture)
            inputs.arrays[name] = x.transpose(0, 2, 3, 1) if layout == "nhwc" else x
    return inputs


def _split(layer: LayerDetails | Pipeline, argument: str) -> tuple[str | None, Path]:
    for item in layer.inputs:
        if argument.startswith(f"{item.name}="):
            return item.name, Path(argument[len(item.name) + 1 :])
    return None, Path(argument)


def _signal_for(item: Input, samples: Array, layout: str) -> Array:
    """An image of one row, unless the model declares [batch, channels, samples] or fewer axes."""
    rank = 4 if item.shape is None else len(item.shape)
    if rank == 4:
        return samples.T[None, None] if layout == "nhwc" else samples[None, :, None]
    return samples[0] if rank == len(samples) == 1 else samples[None] if rank == 3 else samples


def _picture_for(graph: Graph, item: Input, path: Path) -> tuple[Picture, Array]:
    """The picture, and its pixels with the axes that the model itself takes."""
    declared = item.shape if item.shape and len(item.shape) == 4 else (None,) * 4
    axes = (0, 1, 2, 3) if graph.channels_last(item.name, declared) else (0, 3, 1, 2)
    _, *size, channels = (declared[axes.index(axis)] for axis in range(4))
    for node in graph.readers(item.name):
        if node.op == "conv":
            weight = node.arguments["weight"]  # a server gives only its shape
            channels = getattr(weight, "shape", weight)[1] * node.arguments.get("groups", 1)
    picture = read_picture(path, channels)
    height, width, _ = picture.pixels.shape
    if size[0] not in (None, height) or size[1] not in (None, width):
        raise InvalidArgument(
            f"{shown(str(path))} is {width} wide and {height} high, but input {shown(item.name)} "
            f"takes {shape_text(declared)}. "
            "Register the model with --image or --imagenet to have pictures resized."
        )
    return picture, picture.pixels[np.newaxis].transpose(axes)
