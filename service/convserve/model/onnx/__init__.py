"""Import from ONNX. It happens on the client's side: a server parses no ONNX."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING

from convserve.errors import FailedPrecondition
from convserve.model.metadata import LabelsLike, with_labels
from convserve.model.pipeline import Pipeline
from convserve.ops.detect import Detect
from convserve.ops.image import Image

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(
    model: "str | PathLike[str] | ModelProto",
    outputs: str | Sequence[str] | None = None,
    *,
    image: Image | Mapping[str, Image] | None = None,
    detect: Detect | None = None,
    labels: LabelsLike | None = None,
) -> Pipeline:
    """The network in an ONNX file, or in an `onnx.ModelProto`.

    `outputs` names the tensors or nodes to stop at; what they do not need is left out.
    `image` puts an image stage before the model's input, or before each input that it names.
    `detect` turns a detector's outputs into boxes. `labels` names the classes, in place of the
    names in the file's metadata.
    """
    if find_spec("onnx") is None:
        raise FailedPrecondition("reading ONNX needs the onnx package: pip install onnx.")
    from convserve.model.onnx.importer import import_model

    network = import_model(model, outputs, image)
    metadata = network.metadata if labels is None else with_labels(network.metadata, labels)
    return (
        network.changed(detect=detect, metadata=metadata)
        if detect or labels is not None
        else network
    )
