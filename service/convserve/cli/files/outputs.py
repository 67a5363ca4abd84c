"""A call's outputs, written to the file that `--out` names."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.arrays import write_arrays
from convserve.cli.files.inputs import Inputs
from convserve.cli.files.picture_writing import is_picture, write_result
from convserve.cli.files.sounds import Sound, is_sound, write_sound
from convserve.cli.graph import Graph
from convserve.cli.terminal import shape_text
from convserve.client.records import LayerDetails
from convserve.errors import InvalidArgument, invalid


def check_destination(out: Path, outputs: int, inputs: Inputs) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz") and not (is_picture(out) or is_sound(out)):
        raise invalid("--out", str(out), "a .npy, .npz or .wav file, or a picture such as .png")
    if is_sound(out) and not inputs.sounds:
        raise invalid("--out", str(out), "another kind of file, since no input gives a sample rate")
    if outputs > 1 and suffix != ".npz":
        raise invalid("--out", str(out), f"a .npz file, since the layer has {outputs} outputs")


def write_outputs(
    out: Path,
    layer: LayerDetails,
    outputs: Mapping[str, Array],
    layout: str,
    inputs: Inputs,
    stretch: bool | None,
) -> list[str]:
    """Returns notes on what a picture or a sound could not hold as it was."""
    if not (is_picture(out) or is_sound(out)):
        write_arrays(out, outputs)
        return []
    ((name, result),) = outputs.items()
    if is_sound(out):
        return write_sound(out, _channels_of(result, layout, inputs.sounds[0]), inputs.sounds[0])
    if result.ndim in (2, 3) and any(node.op == "filter" for node in layer.nodes):
        result, layout = np.atleast_3d(result)[None], "nhwc"
    if result.ndim != 4:
        raise InvalidArgument(f"the output is {shape_text(result.shape)}; a picture needs 4 axes.")
    result = result.astype(np.float32, copy=False)  # it may be a mask, or a class for each pixel
    if layout == "nhwc":
        result = result.transpose(0, 3, 1, 2)
    if Graph.of(layer).channels_last(layer.output_nodes[name], result.shape):
        result = result.transpose(0, 3, 1, 2)
    return write_result(out, result, inputs.raw_pictures, stretch)


def _channels_of(result: Array, layout: str, source: Sound) -> Array:
    """As [channels, samples]."""
    if result.ndim == 4 and layout == "nhwc":
        result = result.transpose(0, 3, 1, 2)
    channels = result.reshape(-1, result.shape[-1]) if result.ndim else result
    if channels.shape[-1:] != source.samples.shape[-1:]:
        raise InvalidArgument(
            f"the output is {shape_text(result.shape)}, so not {source.samples.shape[1]} samples "
            "long, and its sample rate is unknown. Write it to a .npy file."
        )
    return channels.astype(np.float32, copy=False)
