"""Tensors' bytes are written and read around protobuf, not through it.

Protobuf copies a bytes field when it is set, serialised, parsed and read. Here a payload is
copied at most once, into the outgoing message, and is a view of the incoming one.
"""

from collections.abc import Callable, Mapping
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from convserve.checks import Array
from convserve.errors import InvalidArgument, ResourceExhausted

Buffer: TypeAlias = bytes | memoryview
Payload: TypeAlias = Callable[[bytes], Buffer]
# By field number: None for a payload, or the places of the payloads inside a nested message.
# A nested message without any is taken to be arrays of numbers, which protobuf is left to read.
Places: TypeAlias = Mapping[int, "Places | None"]
M = TypeVar("M", bound=Message)

HEADER_BYTES = 6

_MAX_MESSAGE_BYTES = 2**31 - 1
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# Protobuf copies a smaller message faster than Python finds its fields.
_WORTH_SCANNING = 64 << 10
# A message with more fields is left to protobuf, so that none keeps Python busy.
_MAX_FIELDS = 8192
# Parsed, a request's bytes may take fifty times their size, and its numbers sixteen times.
_MAX_DESCRIPTION_BYTES, _MAX_NUMBER_BYTES = 1 << 20, 32 << 20


def header(field: int, length: int) -> bytes:
    """The start of a length-delimited field numbered below 16.

    The length always takes five bytes, which parsers accept, so offsets are known beforehand.
    """
    check_length(length)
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


def check_length(length: int) -> None:
    if length > _MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the message would be {length} bytes; protobuf holds at most {_MAX_MESSAGE_BYTES}. "
            "Use shared memory or a smaller dtype."
        )


def parse_request(kind: type[M], data: bytes, places: Places) -> tuple[M, Payload]:
    """The message, and a function from one of its payload fields' values to the real bytes."""
    if len(data) < _WORTH_SCANNING:
        return _parsed(kind, data), bytes
    split = _split(data, places)
    return _parsed(kind, _bounded(split)), split.reader(data)


def parse_response(kind: type[M], message: BytesIO, places: Places) -> tuple[M, Payload]:
    """As `parse_request`, without its limits. A large message's payloads can be written to."""
    if len(data := message.getvalue()) < _WORTH_SCANNING:
        return _parsed(kind, data), bytes
    split = _split(data, places)
    del data
    return _parsed(kind, split.rest), split.reader(writable(message).data)


def writable(message: BytesIO) -> Array:
    """Its bytes, which it copies only if something else refers to them too."""
    return np.frombuffer(message.getbuffer(), np.uint8)


def only_payload(data: bytes, places: Places) -> slice | None:
    """Where it lies, if the message has just one."""
    found = _split(data, places).payloads
    return found[0] if found is not None and len(found) == 1 else None


class _Split(NamedTuple):
    rest: bytes
    payloads: list[slice] | None = None  # None if they are still in `rest`
    number_bytes: int = 0

    def reader(self, data: Buffer) -> Payload:
        return bytes if self.payloads is None else partial(_payload, data, self.payloads)


def _split(data: bytes, places: Places) -> _Split:
    scan = _Scan(data)
    try:
        return _Split(scan.without_payloads(0, len(data), places), scan.payloads, scan.number_bytes)
    except _Unusual:
        return _Split(data)


def _bounded(split: _Split) -> bytes:
    if split.number_bytes > _MAX_NUMBER_BYTES:
        raise ResourceExhausted(
            f"the typed contents have {split.number_bytes} bytes; the most is "
            f"{_MAX_NUMBER_BYTES}. Send raw contents."
        )
    if (described := len(split.rest) - split.number_bytes) > _MAX_DESCRIPTION_BYTES:
        raise InvalidArgument(
            f"{described} bytes of the message cannot be read as tensors' values; expected at "
            f"most {_MAX_DESCRIPTION_BYTES}, in a sound message of up to {_MAX_FIELDS} fields."
        )
    return split.rest


def _parsed(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"the message is not a {kind.DESCRIPTOR.name}.") from None


def _payload(data: Buffer, payloads: list[slice], marker: bytes) -> Buffer:
    return memoryview(data)[payloads[int.from_bytes(marker)]] if marker else b""


class _Unusual(Exception):
    """Protobuf is the judge of this message."""


class _Scan:
    def __init__(self, data: bytes) -> None:
        self.payloads: list[slice] = []
        self.number_bytes = 0
        self._data = data
        self._fields = 0

    def without_payloads(self, at: int, end: int, places: Places) -> bytes:
        """The message between these offsets, with each payload's index in its stead."""
        kept: list[Any] = []
        uncopied = at
        while at < end:
            start = at
            field, body, at = self._field(at, end)
            if field not in places:
                continue
            if (inner := places[field]) == {}:
                self.number_bytes += at - body
            else:
                rest = self.without_payloads(body, at, inner) if inner else self._mark(body, at)
                kept += self._data[uncopied:start], header(field, len(rest)), rest
                uncopied = at
        kept.append(memoryview(self._data)[uncopied:end])
        return b"".join(kept)

    def _mark(self, start: int, end: int) -> bytes:
        self.payloads.append(slice(start, end))
        return (len(self.payloads) - 1).to_bytes(2)

    def _field(self, at: int, end: int) -> tuple[int, int, int]:
        """Its number if it is length-delimited, else 0; and where its value starts and ends."""
        tag, body = self._data[at], at + 1
        if tag > 127:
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
