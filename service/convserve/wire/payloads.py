"""Tensors' bytes are written and read around protobuf, not through it.

Protobuf copies a bytes field when it is set, serialised, parsed and read. Here a payload is
copied once, into the outgoing message, and is a view of the incoming one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from google.protobuf.message import DecodeError, Message

from convserve.errors import InvalidArgument, ResourceExhausted

Buffer: TypeAlias = bytes | memoryview
Payload: TypeAlias = Callable[[bytes], Buffer]
# By field number: None for a payload, or the places of the payloads inside a nested message.
Places: TypeAlias = Mapping[int, "Places | None"]
M = TypeVar("M", bound=Message)

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
HEADER_BYTES = 6

_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# Protobuf copies a smaller message faster than Python finds its fields.
_WORTH_SCANNING = 64 << 10
# A message with more fields is left to protobuf, so that none keeps Python busy.
_MAX_FIELDS = 1024


def header(field: int, length: int) -> bytes:
    """The start of a length-delimited field numbered below 16.

    The length always takes five bytes, which parsers accept, so offsets are known beforehand.
    """
    if length > MAX_MESSAGE_BYTES:
        raise too_large(length)
    return bytes(
        (
            field << 3 | _LENGTH_DELIMITED,
            length & 127 | 128,
            length >> 7 & 127 | 128,
            length >> 14 & 127 | 128,
            length >> 21 & 127 | 128,
            length >> 28,
        )
    )


def too_large(length: int) -> ResourceExhausted:
    return ResourceExhausted(
        f"the message would be {length} bytes; protobuf holds at most {MAX_MESSAGE_BYTES}. "
        "Use shared memory or a smaller dtype."
    )


def parse(kind: type[M], data: bytes, places: Places) -> tuple[M, Payload]:
    """The message, and a function from one of its payload fields' values to the real bytes."""
    payload: Payload = bytes
    if len(data) >= _WORTH_SCANNING:
        scan = _Scan(data)
        with suppress(_Unusual):
            data, payload = scan.without_payloads(0, len(data), places), scan.payload
    try:
        return kind.FromString(data), payload
    except DecodeError:
        raise InvalidArgument(f"the message is not a {kind.DESCRIPTOR.name}.") from None


class _Unusual(Exception):
    """Protobuf is the judge of this message."""


class _Scan:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._views: list[memoryview] = []
        self._fields = 0

    def payload(self, marker: bytes) -> Buffer:
        return self._views[int.from_bytes(marker)] if marker else b""

    def without_payloads(self, at: int, end: int, places: Places) -> bytes:
        """The message between these offsets, with each payload's index in its stead."""
        kept: list[Any] = []
        uncopied = at
        while at < end:
            start = at
            field, body, at = self._field(at, end)
            if field in places:
                inner = places[field]
                rest = self.without_payloads(body, at, inner) if inner else self._mark(body, at)
                kept += self._data[uncopied:start], header(field, len(rest)), rest
                uncopied = at
        kept.append(memoryview(self._data)[uncopied:end])
        return b"".join(kept)

    def _mark(self, start: int, end: int) -> bytes:
        self._views.append(memoryview(self._data)[start:end])
        return (len(self._views) - 1).to_bytes(2)

    def _field(self, at: int, end: int) -> tuple[int, int, int]:
        """Its number if it is length-delimited, else 0; and where its value starts and ends."""
        tag, body = self._varint(at, end)
        field, wire_type = 0, tag & 7
        if wire_type == _LENGTH_DELIMITED:
            length, body = self._varint(body, end)
            field, after = tag >> 3, body + length
        elif wire_type == 0:
            after = self._varint(body, end)[1]
        else:
            after = body + _FIXED_WIDTHS.get(wire_type, end)
        self._fields += 1
        if after > end or self._fields > _MAX_FIELDS:
            raise _Unusual
        return field, body, after

    def _varint(self, at: int, end: int) -> tuple[int, int]:
        value = shift = 0
        while at < end and shift < 70:
            byte = self._data[at]
            at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value, at
            shift += 7
        raise _Unusual
