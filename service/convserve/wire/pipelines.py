"""Pipelines as messages, and back.

An op's message has the fields of its dataclass under the same names, so each field is converted
by its protobuf type, and the op's own constructor checks the values.
"""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid, shown
from convserve.model.description import OPS
from convserve.model.ops.base import Op
from convserve.model.ops.window import Padding
from convserve.model.pipeline import MAX_NODE_INPUTS, Input, Node, Pipeline
from convserve.model.sizes import Arithmetic, Extent, Size
from convserve.v1 import pipeline_pb2 as pb
from convserve.wire.enums import words_of

PlaceWeights = Callable[[Array], pb.Weights]
ReadWeights = Callable[[str, pb.Weights], object]

_SAME = {"same": pb.Padding.SAME_UPPER, "same_lower": pb.Padding.SAME_LOWER}
_ARITHMETIC = words_of(pb.Size.Arithmetic.Kind.DESCRIPTOR)
# Protobuf does not send 0 or an empty list, so these required fields are never missing.
_ZERO_IS_A_VALUE = {
    "pad": ("before", "after"),
    "reshape": ("shape",),
    "slice": ("starts", "ends"),
    "split": ("index",),
    "transpose": ("order",),
}
_REQUIRED = {
    tag: [name for name, it in inspect.signature(op).parameters.items() if it.default is it.empty]
    for tag, op in OPS.items()
}


def encode_pipeline(pipeline: Pipeline, place: PlaceWeights) -> pb.Pipeline:
    return pb.Pipeline(
        inputs=map(encode_input, pipeline.inputs),
        nodes=(_encode_node(node, place) for node in pipeline.nodes),
        outputs=(pb.Pipeline.Output(name=name, node=it) for name, it in pipeline.outputs.items()),
    )


def decode_pipeline(message: pb.Pipeline, read: ReadWeights) -> Pipeline:
    outputs = {output.name: output.node for output in message.outputs}
    if len(outputs) < len(message.outputs):
        raise invalid("outputs", [output.name for output in message.outputs], "each name once")
    nodes = [_decode_node(node, read) for node in message.nodes]
    return Pipeline(map(decode_input, message.inputs), nodes, outputs)


def encode_input(item: Input) -> pb.Pipeline.Input:
    if item.shape is None:
        return pb.Pipeline.Input(name=item.name)
    lengths = (-1 if length is None else length for length in item.shape)
    return pb.Pipeline.Input(name=item.name, shape=pb.Pipeline.Shape(lengths=lengths))


def decode_input(message: pb.Pipeline.Input) -> Input:
    if not message.HasField("shape"):
        return Input(message.name)
    lengths = message.shape.lengths[: checks.MAX_RANK + 1]
    return Input(message.name, tuple(None if length == -1 else length for length in lengths))


def decode_arguments(node: pb.Node, read: ReadWeights) -> tuple[str, dict[str, Any]]:
    """The op's tag, and the arguments that the message gives its constructor."""
    tag = node.WhichOneof("op")
    if tag is None:
        raise InvalidArgument("op is missing, or newer than this version of convserve.")
    message = getattr(node, tag)
    given = {field.name: (field, value) for field, value in message.ListFields()}
    for name in _ZERO_IS_A_VALUE.get(tag, ()):
        given.setdefault(name, (message.DESCRIPTOR.fields_by_name[name], getattr(message, name)))
    arguments = {}
    for field, value in given.values():
        if isinstance(value, Message | int | float):
            arguments[field.name] = _decode_value(field, value, read)
        else:
            items = value[: checks.MAX_RANK + 1]
            arguments[field.name] = tuple(_decode_value(field, item, read) for item in items)
    return tag, arguments


def _encode_node(node: Node, place: PlaceWeights) -> pb.Node:
    op: Any = node.op
    described = pb.Node.DESCRIPTOR.fields_by_name[op.tag].message_type
    assert described is not None
    values = ((field.name, getattr(op, field.name)) for field in fields(op))
    arguments: Any = {
        name: _encode_value(described.fields_by_name[name], value, place)
        for name, value in values
        if value is not None and (name != "activation" or value != "none")
    }
    return pb.Node(name=node.name, inputs=node.inputs, **{op.tag: arguments})


def _decode_node(message: pb.Node, read: ReadWeights) -> Node:
    try:
        tag, arguments = decode_arguments(message, read)
        if missing := [name for name in _REQUIRED[tag] if name not in arguments]:
            raise InvalidArgument(f"{tag}.{missing[0]} is missing.")
        op: Op = OPS[tag].from_fields(**arguments)
    except InvalidArgument as error:
        raise InvalidArgument(f"node {shown(message.name)}: {error}") from None
    return Node(message.name, op, message.inputs[: MAX_NODE_INPUTS + 1])


def _encode_value(field: Any, value: Any, place: PlaceWeights) -> object:
    if field.enum_type:
        return words_of(field.enum_type).number(field.name, value)
    match field.message_type and field.message_type.name:
        case "Weights":
            return place(value)
        case "Pair":
            return pb.Pair(height=value[0], width=value[1])
        case "Padding" if isinstance(value, str):
            return pb.Padding(same=_SAME[value])
        case "Padding":
            return pb.Padding(top=value[0], left=value[1], bottom=value[2], right=value[3])
        case "Size":
            return [_encode_size(size) for size in value]
    return value


def _decode_value(field: FieldDescriptor, value: object, read: ReadWeights) -> object:
    match value:
        case pb.Weights():
            return read(field.name, value)
        case pb.Pair():
            return value.height, value.width
        case pb.Padding():
            return _decode_padding(value)
        case pb.Size():
            return _decode_size(value)
        case int() if field.enum_type:
            return words_of(field.enum_type).word(field.name, value)
    return value


def _decode_padding(padding: pb.Padding) -> Padding:
    sides = padding.top, padding.left, padding.bottom, padding.right
    if not padding.same:
        return sides
    named = next((name for name, number in _SAME.items() if number == padding.same), None)
    if named is None or any(sides):
        raise invalid("padding.same", padding.same, "SAME_UPPER or SAME_LOWER, and no sides")
    return named


def _encode_size(size: Size) -> pb.Size:
    match size:
        case Extent(tensor, axis):
            return pb.Size(extent=pb.Size.Extent(tensor=tensor, axis=axis))
        case Arithmetic(kind, left, right):
            both = pb.Size.Arithmetic(left=_encode_size(left), right=_encode_size(right))
            both.kind = _ARITHMETIC.number("kind", kind)
            return pb.Size(arithmetic=both)
    return pb.Size(value=size)


def _decode_size(size: pb.Size) -> Size:
    match size.WhichOneof("term"):
        case "extent":
            return Extent(size.extent.tensor, size.extent.axis)
        case "arithmetic":
            both = size.arithmetic
            left, right = _decode_size(both.left), _decode_size(both.right)
            return Arithmetic(_ARITHMETIC.word("kind", both.kind), left, right)
    return size.value
