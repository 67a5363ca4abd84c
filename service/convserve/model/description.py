"""A pipeline as plain data: a JSON-ready description and the arrays that it names."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument
from convserve.model.pipeline import Input, Node, Pipeline
from convserve.ops.base import OPS
from convserve.ops.detect import Detect
from convserve.ops.sizes import Arithmetic, Extent


def describe(pipeline: Pipeline) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays: dict[str, Array] = {}
    plain = partial(_plain, arrays=arrays)

    def arguments(index: int, op: Any) -> dict[str, object]:
        values = {field.name: getattr(op, field.name) for field in fields(op)}
        values |= {name: None for name, it in op.implied(values).items() if values[name] == it}
        return {name: plain(v, f"{index}.{name}") for name, v in values.items() if v is not None}

    description: dict[str, Any] = {
        "inputs": [
            {"name": it.name, "shape": plain(it.shape, "")}
            | ({"dtype": it.dtype} if it.dtype else {})
            for it in pipeline.inputs
        ],
        "nodes": [
            {
                "name": node.name,
                "inputs": list(node.inputs),
                "op": node.op.tag,
                "arguments": arguments(index, node.op),
            }
            for index, node in enumerate(pipeline.nodes)
        ],
        "outputs": [list(output) for output in pipeline.outputs.items()],
    }
    if pipeline.detect is not None:
        settings = vars(pipeline.detect).items()
        description["detect"] = {name: plain(it, "") for name, it in settings if it is not None}
    return description, arrays


# These two are not nested: a recursive closure is a cycle, and would keep the arrays alive.
def _plain(value: object, array_name: str, arrays: dict[str, Array]) -> object:
    match value:
        case np.ndarray():
            arrays[array_name] = value
            return {"array": array_name}
        case Extent(tensor, axis):
            return {"extent": [tensor, axis]}
        case Arithmetic(kind, left, right):
            return {"arithmetic": [kind, _plain(left, "", arrays), _plain(right, "", arrays)]}
        case tuple():
            return [_plain(item, "", arrays) for item in value]
        case float() if math.isinf(value):
            return {"infinity": 1 if value > 0 else -1}
    return value


def _rich(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"extent": [tensor, axis]}:
            return Extent(tensor, axis)
        case {"arithmetic": [kind, left, right]}:
            return Arithmetic(kind, _rich(left, arrays), _rich(right, arrays))
        case {"infinity": sign}:
            return math.copysign(math.inf, sign)
        case list():
            return tuple(_rich(item, arrays) for item in value)
    return value


def rebuild(description: Any, arrays: Mapping[str, Array], metadata: Any = None) -> Pipeline:
    """The inverse of `describe`, for data that may be damaged."""

    def node(entry: Any) -> Node:
        kind = OPS[checks.one_of("op", entry["op"], OPS)]
        arguments = {name: _rich(value, arrays) for name, value in entry["arguments"].items()}
        op = kind.from_fields(**kind.implied(arguments) | arguments)
        return Node(entry["name"], op, entry["inputs"])

    try:
        inputs = [Input(**entry) for entry in description["inputs"]]
        nodes, outputs = map(node, description["nodes"]), dict(description["outputs"])
        detect = Detect(**description["detect"]) if "detect" in description else None
        return Pipeline(inputs, nodes, outputs, detect=detect, metadata=metadata or {})
    except InvalidArgument:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as e:
        raise InvalidArgument(f"the pipeline's description is malformed: {e!r:.200}") from None


def content_hash(description: object, arrays: Mapping[str, Array]) -> str:
    """SHA-256 of any JSON-ready description and its arrays. Stored files depend on it."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
