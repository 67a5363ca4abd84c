"""Pipelines as messages, and back.

An op that has a message of its own has there the fields of its dataclass under the same names, so
each is converted by its protobuf type. The op's own constructor checks the values.
"""

import inspect
from dataclasses import fields
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from convserve import checks
from convserve.errors import InvalidArgument, invalid, shown
from convserve.model.pipeline import MAX_NODE_INPUTS, Input, Node, Pipeline
from convserve.ops.base import OPS
from convserve.ops.detect import Detect
from convserve.ops.window import Padding
from convserve.v1 import pipeline_pb2 as pb
from convserve.wire.enums import DTYPES, words_of
from convserve.wire.operators import PlaceWeights, ReadWeights, decode_operator, encode_operator
from convserve.wire.sizes import decode_size, encode_size

_SAME = {"same": pb.Padding.SAME_UPPER, "same_lower": pb.Padding.SAME_LOWER}
# Protobuf does not send 0 or an empty list, so these required fields are never missing.
_ZERO_IS_A_VALUE = {
    "pad": ("before", "after"),
    "reshape": ("shape",),
    "slice": ("starts", "ends"),
    "split": ("index",),
    "transpose": ("order",),
}


def encode_pipeline(pipeline: Pipeline, place: PlaceWeights) -> pb.Pipeline:
    return pb.Pipeline(
        inputs=map(encode_input, pipeline.inputs),
        nodes=(_encode_node(node, place) for node in pipeline.nodes),
        outputs=(pb.Pipeline.Output(name=name, node=it) for name, it in pipeline.outputs.items()),
        detect=None if pipeline.detect is None else _encode_detect(pipeline.detect),
        metadata=pipeline.metadata,
    )


def decode_pipeline(message: pb.Pipeline, read: ReadWeights) -> Pipeline:
    outputs = {output.name: output.node for output in message.outputs}
    if len(outputs) < len(message.outputs):
        raise invalid("outputs", [output.name for output in message.outputs], "each name once")
    nodes = [_decode_node(node, read) for node in message.nodes]
    inputs, metadata = map(decode_input, message.inputs), dict(message.metadata)
    return Pipeline(inputs, nodes, outputs, detect=decode_detect(message), metadata=metadata)


def decode_detect(message: pb.Pipeline) -> Detect | None:
    if not message.HasField("detect"):
        return None
    settings: dict[str, Any] = {}
    for field, value in message.detect.ListFields():
        if field.enum_type:
            value = words_of(field.enum_type).word(field.name, value)
        settings[field.name] = value[:3] if field.name == "keypoints" else value
    return Detect(**settings)


def _encode_detect(detect: Detect) -> pb.Detect:
    settings = dict(vars(detect))
    for name, kind in (("head", pb.Detect.Head), ("task", pb.Detect.Task)):
        settings[name] = words_of(kind.DESCRIPTOR).number(name, settings[name])
    return pb.Detect(**settings)


def encode_input(item: Input) -> pb.Pipeline.Input:
    message = pb.Pipeline.Input(name=item.name)
    if item.dtype:
        message.dtype = DTYPES.number("dtype", item.dtype)
    if item.shape is not None:
        message.shape.CopyFrom(pb.Pipeline.Shape(lengths=(length or -1 for length in item.shape)))
    return message


def decode_input(message: pb.Pipeline.Input) -> Input:
    lengths = (None if n == -1 else n for n in message.shape.lengths[: checks.MAX_RANK + 1])
    shape = tuple(lengths) if message.HasField("shape") else None
    return Input(message.name, shape, DTYPES.word("dtype", message.dtype) or None)


def decode_arguments(node: pb.Node, read: ReadWeights) -> tuple[str, dict[str, Any]]:
    """The op's tag, and the arguments that the message gives its constructor."""
    tag = node.WhichOneof("op")
    if tag is None:
        raise InvalidArgument("op is missing, or newer than this version of convserve.")
    if tag == "operator":
        return decode_operator(node.operator, read)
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
    values = ((field.name, getattr(op, field.name)) for field in fields(op))
    given = {k: v for k, v in values if v is not None and (k != "activation" or v != "none")}
    own = pb.Node.DESCRIPTOR.fields_by_name.get(op.tag)
    known: Any = own.message_type.fields_by_name if own and own.message_type else None
    if known is None or not all(_can_hold(known.get(name), it) for name, it in given.items()):
        operator = encode_operator(op.tag, given, place)
        return pb.Node(name=node.name, inputs=node.inputs, operator=operator)
    arguments: Any = {name: _encode_value(known[name], it, place) for name, it in given.items()}
    return pb.Node(name=node.name, inputs=node.inputs, **{op.tag: arguments})


def _can_hold(field: FieldDescriptor | None, value: object) -> bool:
    return field is not None and (not field.enum_type or value in words_of(field.enum_type))


def _decode_node(message: pb.Node, read: ReadWeights) -> Node:
    try:
        tag, arguments = decode_arguments(message, read)
        kind = OPS[checks.one_of("op", tag, OPS)]
        names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
        for name in arguments:
            checks.one_of(f"an argument of {tag}", name, names)
        for name, parameter in inspect.signature(kind).parameters.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise InvalidArgument(f"{tag}.{name} is missing.")
        op = kind.from_fields(**arguments)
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
            return [encode_size(size) for size in value]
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
            return decode_size(value)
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
