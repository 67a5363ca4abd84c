"""One layer as a safetensors file. Every format ever written must stay readable."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from convserve.catalog.tensor_file import read_metadata, read_tensors, write_tensors
from convserve.checks import Array
from convserve.errors import DataLoss, InvalidArgument, shown
from convserve.model.description import content_hash, describe, rebuild
from convserve.model.options import LayerOptions
from convserve.model.pipeline import Pipeline

FORMAT = "1"


@dataclass(frozen=True)
class Content:
    """A layer as plain data, with the hash that is its version.

    The model's metadata is outside that hash: release 1 did not keep it, and versions must last.
    """

    description: Any
    arrays: Mapping[str, Array]
    digest: str
    metadata: Mapping[str, str]

    @classmethod
    def of(cls, pipeline: Pipeline, options: LayerOptions) -> "Content":
        graph, arrays = describe(pipeline)
        description = {"pipeline": graph, "options": options.describe()}
        return cls(description, arrays, content_hash(description, arrays), pipeline.metadata)

    @classmethod
    def read(cls, file: BinaryIO, size: int) -> "Content":
        """Raises DataLoss, with the cause, unless the file is whole."""
        arrays, metadata = read_tensors(file, size)
        if "convserve.format" not in metadata:
            raise DataLoss("it holds weights but no layer; `convserve pack` makes a layer of them.")
        if (found := metadata["convserve.format"]) != FORMAT:
            raise DataLoss(f"its format is {shown(found)}; this release reads format {FORMAT}.")
        try:
            description = json.loads(metadata["convserve.layer"])
            digest = content_hash(description, arrays)
            about = json.loads(metadata.get("convserve.metadata", "{}"))
        except (LookupError, ValueError, RecursionError):
            raise DataLoss("its description is missing or is not JSON.") from None
        if digest != metadata.get("convserve.version"):
            raise DataLoss("its content does not match the hash in its header.")
        if about and content_hash(about, {}) != metadata.get("convserve.metadata_hash"):
            raise DataLoss("its metadata does not match the hash in its header.")
        return cls(description, arrays, digest, about or {})

    def write(self, file: BinaryIO) -> None:
        metadata = {
            "convserve.format": FORMAT,
            "convserve.layer": json.dumps(self.description),
            "convserve.version": self.digest,
        }
        if about := dict(self.metadata):
            metadata["convserve.metadata"] = json.dumps(about)
            metadata["convserve.metadata_hash"] = content_hash(about, {})
        write_tensors(file, self.arrays, metadata)

    def layer(self) -> tuple[Pipeline, LayerOptions]:
        try:
            match self.description:
                case {"pipeline": graph, "options": options}:
                    return rebuild(graph, self.arrays, self.metadata), LayerOptions.rebuild(options)
        except InvalidArgument as error:
            raise DataLoss(error.message) from None
        raise DataLoss("its description lacks a pipeline or options.")

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


def claimed_version(path: Path) -> str:
    """What the header says, without reading the weights to check it."""
    with path.open("rb") as file:
        return read_metadata(file).get("convserve.version", "")
