"""An ONNX file's contents, checked as far as they can be without knowing its operators."""

import difflib
import graphlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import inliner, numpy_helper

from convserve.checks import Array
from convserve.errors import InvalidArgument, Unimplemented, invalid, shown
from convserve.model.metadata import within_limit

STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # before it, operators broadcast in another way
NEWEST_OPSET = 29  # raise it only after comparing the changed operators with their import rules

_NARROW = np.dtype(np.int8, metadata={"narrow": True})
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export it to ONNX first",
}


def label(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "") or node.op_type)


def computable(array: Array) -> Array:
    """Every kind of float as float32, and integers of a few bits as int8 marked as narrow."""
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind in "OSUc":
        raise invalid("a constant's type", str(array.dtype), "real numbers")
    return array.astype(_NARROW if "int" in array.dtype.name else np.float32, copy=False)


class ModelFile:
    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        if isinstance(source, onnx.ModelProto):
            model, self._folder = source, ""
        elif isinstance(source, str | os.PathLike):
            model, self._folder = _parse(Path(source)), os.path.dirname(source)
        else:
            raise invalid("model", source, "a path or an onnx.ModelProto")
        self.opset = _opset(model)
        texts = ((it.key, it.value) for it in model.metadata_props)  # bytes, if not UTF-8
        self.metadata = within_limit({k: v for k, v in texts if type(k) is type(v) is str})
        self.graph = (inliner.inline_local_functions(model) if model.functions else model).graph
        self.initialisers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.inputs = {it.name: it for it in self.graph.input if it.name not in self.initialisers}
        self._nodes = list(self.graph.node)
        self._producers: dict[str, int] = {}
        for index, node in enumerate(self._nodes):
            for name in filter(None, node.output):
                if self._has(name):
                    raise InvalidArgument(f"the model defines tensor {shown(name)} twice.")
                self._producers[name] = index

    def _has(self, name: str) -> bool:
        return name in self._producers or name in self.inputs or name in self.initialisers

    def array(self, tensor: onnx.TensorProto) -> Array:
        try:
            return computable(numpy_helper.to_array(tensor, self._folder))
        except (onnx.checker.ValidationError, OSError, ValueError, TypeError, KeyError) as error:
            files = [entry.value for entry in tensor.external_data if entry.key == "location"]
            place = f" from {shown(files[0])}, which must lie whole beside the model"
            raise InvalidArgument(
                f"cannot read tensor {shown(tensor.name)}{place if files else ''}: {error!s:.300}"
            ) from None

    def outputs(self, wanted: str | Sequence[str] | None) -> dict[str, str]:
        """Each output's tensor. A node's name stands for its first result."""
        if wanted is None:
            wanted = [item.name for item in self.graph.output]
        results = {node.name: node.output[0] for node in self._nodes if node.name and node.output}
        found = {}
        for name in [wanted] if isinstance(wanted, str) else wanted:
            found[name] = name if self._has(name) else results.get(name, "")
            if not found[name]:
                close = difflib.get_close_matches(name, map(str, self._producers))
                hint = f", such as {shown(close)}" if close else ""
                raise invalid("an output", name, f"the name of a tensor or node of the model{hint}")
        return found

    def nodes_for(self, tensors: Collection[str]) -> list[onnx.NodeProto]:
        """The nodes that these tensors need, in an order in which they can run."""
        sources: dict[int, list[int]] = {}
        waiting = [self._producers[name] for name in tensors if name in self._producers]
        while waiting:
            if (index := waiting.pop()) not in sources:
                sources[index] = self._sources(self._nodes[index])
                waiting += sources[index]
        if all(source < index for index in sources for source in sources[index]):
            return [self._nodes[index] for index in sorted(sources)]
        try:
            return [self._nodes[i] for i in graphlib.TopologicalSorter(sources).static_order()]
        except graphlib.CycleError as error:
            cycle = [label(self._nodes[index]) for index in error.args[1][:-1]]
            raise InvalidArgument(f"the model's nodes {shown(cycle)} form a cycle.") from None

    def _sources(self, node: onnx.NodeProto) -> list[int]:
        for name in filter(None, node.input):
            if not self._has(name):
                field = f"an input of node {shown(label(node))}"
                raise invalid(field, name, "an input, an initialiser or a node's result")
        return [self._producers[name] for name in node.input if name in self._producers]


def _parse(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {shown(str(path))}: {error.strerror}.") from None
    for start, what in _OTHER_FILES.items():
        if content.startswith(start):
            raise InvalidArgument(f"{shown(str(path))} is {what}.")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    # A file cut between two fields still parses, but its opsets come after its graph.
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidArgument(
            f"{shown(str(path))} ({len(content):,} bytes) is truncated, damaged or not ONNX."
        )
    return model


def _opset(model: onnx.ModelProto) -> int:
    versions = [it.version for it in model.opset_import if it.domain in STANDARD_DOMAINS]
    installed = int(onnx.defs.onnx_opset_version())
    version = int(min(versions, default=min(installed, NEWEST_OPSET)))
    if version < OLDEST_OPSET:
        raise Unimplemented(
            f"the model's opset is {version}; expected {OLDEST_OPSET} or later. "
            "onnx.version_converter can raise it."
        )
    if version > max(installed, NEWEST_OPSET):
        raise Unimplemented(
            f"the model's opset is {version}, in which operators may mean something new. Export it "
            f"with opset {NEWEST_OPSET} or lower, or upgrade the onnx package, which ends at "
            f"{installed}, so that each operator can be checked."
        )
    return min(version, installed)


def revised_in(kind: str, opset: int) -> int | None:
    """The opset that last changed a standard operator, if it is newer than the import rules."""
    if opset <= NEWEST_OPSET:
        return None
    since = int(onnx.defs.get_schema(kind, opset).since_version)
    return since if since > NEWEST_OPSET else None
