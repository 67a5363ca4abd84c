"""Sizes that follow from a call's shapes as messages, and back."""

from convserve.ops.sizes import Arithmetic, Extent, Size
from convserve.v1 import pipeline_pb2 as pb
from convserve.wire.enums import words_of

_ARITHMETIC = words_of(pb.Size.Arithmetic.Kind.DESCRIPTOR)


def encode_size(size: Size) -> pb.Size:
    match size:
        case Extent(tensor, axis):
            return pb.Size(extent=pb.Size.Extent(tensor=tensor, axis=axis))
        case Arithmetic(kind, left, right):
            both = pb.Size.Arithmetic(left=encode_size(left), right=encode_size(right))
            both.kind = _ARITHMETIC.number("kind", kind)
            return pb.Size(arithmetic=both)
    return pb.Size(value=size)


def decode_size(size: pb.Size) -> Size:
    match size.WhichOneof("term"):
        case "extent":
            return Extent(size.extent.tensor, size.extent.axis)
        case "arithmetic":
            both = size.arithmetic
            left, right = decode_size(both.left), decode_size(both.right)
            return Arithmetic(_ARITHMETIC.word("kind", both.kind), left, right)
    return size.value
