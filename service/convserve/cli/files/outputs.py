"""A call's outputs, written to the file that `--out` names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.arrays import write_arrays
from convserve.cli.files.picture_reading import Picture
from convserve.cli.files.picture_writing import is_picture, write_result
from convserve.cli.graph import Graph
from convserve.cli.terminal import shape_text
from convserve.client.records import LayerDetails
from convserve.errors import InvalidArgument, invalid


def check_destination(out: Path, outputs: int) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz") and not is_picture(out):
        raise invalid("--out", str(out), "a .npy or .npz file, or a picture such as .png")
    if outputs > 1 and suffix != ".npz":
        raise invalid("--out", str(out), f"a .npz file, since the layer has {outputs} outputs")


def write_outputs(
    out: Path,
    layer: LayerDetails,
    outputs: Mapping[str, Array],
    layout: str,
    sources: Sequence[Picture],
    stretch: bool | None,
) -> list[str]:
    """Returns notes on what a picture could not hold as it was."""
    if not is_picture(out):
        write_arrays(out, outputs)
        return []
    ((name, result),) = outputs.items()
    if result.ndim != 4:
        raise InvalidArgument(f"the output is {shape_text(result.shape)}; a picture needs 4 axes.")
    result = result.astype(np.float32, copy=False)  # it may be a mask, or a class for each pixel
    if layout == "nhwc":
        result = result.transpose(0, 3, 1, 2)
    if Graph.of(layer).channels_last(layer.output_nodes[name], result.shape):
        result = result.transpose(0, 3, 1, 2)
    return write_result(out, result, sources, stretch)
