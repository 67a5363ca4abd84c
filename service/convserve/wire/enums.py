"""Protobuf enums as the model's words: DATA_TYPE_FLOAT16 is "float16"."""

from functools import cache
from typing import Any

from google.protobuf.descriptor import EnumDescriptor

from convserve import checks
from convserve.errors import invalid
from convserve.v1 import service_pb2, tensor_pb2


class Words:
    def __init__(self, enum: EnumDescriptor) -> None:
        prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
        self._words = {
            value.number: value.name.removeprefix(prefix).lower().replace("_strict", "-strict")
            for value in enum.values
            if value.number
        }
        self._numbers = {word: number for number, word in self._words.items()}

    def __contains__(self, word: object) -> bool:
        return word in self._numbers

    def number(self, field: str, word: object) -> Any:
        return self._numbers[checks.one_of(field, word, self._numbers)]

    def word(self, field: str, number: int, default: str = "") -> str:
        """`default` stands for the unspecified value."""
        if number and number not in self._words:
            raise invalid(field, number, "one of " + ", ".join(self._numbers))
        return self._words.get(number, default)


words_of = cache(Words)

DTYPES = words_of(tensor_pb2.DataType.DESCRIPTOR)
LAYOUTS = words_of(tensor_pb2.Layout.DESCRIPTOR)
PRECISIONS = words_of(service_pb2.Precision.DESCRIPTOR)
EFFORTS = words_of(service_pb2.TuneLayerRequest.Effort.DESCRIPTOR)
KEEPS = words_of(service_pb2.RunStreamRequest.Keep.DESCRIPTOR)
