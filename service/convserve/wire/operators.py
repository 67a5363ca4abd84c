"""Any op as an Operator message, and back. A new op needs no message of its own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.errors import invalid, shown
from convserve.ops.sizes import Arithmetic, Extent
from convserve.v1 import pipeline_pb2 as pb
from convserve.wire.sizes import decode_size, encode_size

PlaceWeights = Callable[[Array], pb.Weights]
ReadWeights = Callable[[str, pb.Weights], object]

_Argument = pb.Operator.Argument
_SCALARS = {bool: "flag", int: "whole", float: "real", str: "text"}
_LONGEST_LIST = 2 * checks.MAX_RANK


def encode_operator(tag: str, arguments: Mapping[str, Any], place: PlaceWeights) -> pb.Operator:
    return pb.Operator(op=tag, arguments={k: _encode(v, place) for k, v in arguments.items()})


def decode_operator(message: pb.Operator, read: ReadWeights) -> tuple[str, dict[str, Any]]:
    given = sorted(message.arguments.items())
    return message.op, {name: _decode(name, value, read) for name, value in given}


def _encode(value: Any, place: PlaceWeights) -> _Argument:
    if isinstance(value, np.ndarray):
        return _Argument(array=place(value))
    if isinstance(value, Extent | Arithmetic):
        return _Argument(size=encode_size(value))
    if isinstance(value, tuple):
        return _Argument(list=pb.Operator.List(items=(_encode(it, place) for it in value)))
    return _Argument(**{_SCALARS[type(value)]: value})


def _decode(name: str, argument: _Argument, read: ReadWeights, inner: bool = False) -> object:
    match argument.WhichOneof("value"):
        case "array" if not inner:
            return read(name, argument.array)
        case "size":
            return decode_size(argument.size)
        case "list" if not inner:
            items = argument.list.items[: _LONGEST_LIST + 1]
            return tuple(_decode(name, it, read, inner=True) for it in items)
        case "whole" | "real" | "flag" | "text" as kind:
            return getattr(argument, kind)
        case kind:
            raise invalid(f"argument {shown(name)}", kind, "a value, an array or a list of values")
