"""What ModelMetadata and ModelConfig say of a layer."""

from typing import Any, NamedTuple

import numpy as np

from convserve.catalog.version import Version
from convserve.checks import Shape
from convserve.model.metadata import GIVEN_LABELS
from convserve.model.pipeline import Pipeline
from convserve.server.rpc.open_inference.shapes import ANY, takes_batches, tensor_shapes
from convserve.wire.inference import DATATYPE_NAMES, message

PLATFORM = "convserve"

_MAX_BATCH_SIZE = 65536  # the field wants a number; the server's limits are on bytes and work


class _Tensor(NamedTuple):
    name: str
    datatype: str
    shape: Shape


class Description:
    """Making one tries the pipeline at many shapes, so it belongs on a thread."""

    def __init__(self, pipeline: Pipeline) -> None:
        inputs, outputs = tensor_shapes(pipeline)
        frames = pipeline.image_stages
        self.takes_batches = takes_batches(pipeline, inputs, outputs)
        self._inputs = [
            _Tensor(name, "UINT8" if name in frames else _datatype(pipeline, name), shape or ())
            for name, shape in inputs.items()
        ]
        self._outputs = [
            _Tensor(name, _datatype(pipeline, pipeline.outputs[name]), shape or ())
            for name, shape in outputs.items()
        ]
        if pipeline.detect is not None:
            shapes = list(outputs.values())
            batch = next((it[0] for it in shapes if it), ANY)
            grid = next((it[2:] for it in shapes if it and len(it) == 4), (ANY, ANY))
            self._outputs = [
                _Tensor(name, DATATYPE_NAMES[np.dtype(dtype)], shape)
                for name, (shape, dtype) in pipeline.detect.result_shapes(
                    batch, (ANY, *grid)
                ).items()
            ]

    def metadata(self, layer: Version) -> Any:
        return message(
            "ModelMetadataResponse",
            name=layer.name,
            versions=[layer.digest],
            platform=PLATFORM,
            inputs=[it._asdict() for it in self._inputs],
            outputs=[it._asdict() for it in self._outputs],
        )

    def config(self, layer: Version) -> Any:
        """As in Triton, `dims` leave out the batch axis of a model that takes batches."""
        inputs, outputs = (
            [
                {"name": name, "data_type": f"TYPE_{kind}", "dims": shape[self.takes_batches :]}
                for name, kind, shape in tensors
            ]
            for tensors in (self._inputs, self._outputs)
        )
        config = {
            "name": layer.name,
            "platform": PLATFORM,
            "backend": PLATFORM,
            "max_batch_size": _MAX_BATCH_SIZE * self.takes_batches,
            "input": inputs,
            "output": outputs,
        }
        if metadata := dict(layer.pipeline.metadata):
            if metadata.pop(GIVEN_LABELS, None):
                metadata["names"] = repr(dict(layer.pipeline.labels))
            # Where Ultralytics's client looks, and as it expects to find it.
            config["parameters"] = {"metadata": {"string_value": repr(metadata)}}
        return message("ModelConfigResponse", config=config)


def _datatype(pipeline: Pipeline, tensor: str) -> str:
    return DATATYPE_NAMES[np.dtype(pipeline.types[tensor])]
