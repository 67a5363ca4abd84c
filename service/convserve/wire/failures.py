"""Our errors as gRPC statuses and Failure messages, and back."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from convserve.errors import Code, Error, Stopping, error_for
from convserve.v1.tensor_pb2 import Failure

_DETAILS_KEY = "grpc-status-details-bin"
# A status carries its message three times, once escaped, and clients refuse 8 KiB of metadata.
_MAX_MESSAGE_BYTES = 1200
_RETRY_DELAY_MS = 50
_NOBODY_THERE = re.compile("refused|no such file|no route|unreachable|resolv|permission", re.I)


class DestinationTooSmall(Error):
    code = Code.OUT_OF_RANGE
    required_bytes = 0


class Status(NamedTuple):
    """The arguments of a gRPC context's `abort`."""

    code: grpc.StatusCode
    details: str
    trailing_metadata: tuple[tuple[str, bytes], ...]


def encode_failure(error: Error) -> Failure:
    text = error.message.encode(errors="backslashreplace")
    if len(text) > _MAX_MESSAGE_BYTES:
        text = text[:_MAX_MESSAGE_BYTES] + b"..."
    return Failure(
        code=error.code,
        message=text.decode(errors="ignore"),
        retryable=error.retryable,
        required_bytes=error.required_bytes if isinstance(error, DestinationTooSmall) else 0,
        stopping=isinstance(error, Stopping),
    )


def decode_failure(failure: Failure) -> Error:
    if failure.stopping:
        return Stopping(failure.message)
    error = error_for(Code(failure.code), failure.message, retryable=failure.retryable)
    if isinstance(error, DestinationTooSmall):
        error.required_bytes = failure.required_bytes
    return error


def status_of(error: Error) -> Status:
    failure = encode_failure(error)
    status = status_pb2.Status(code=failure.code, message=failure.message)
    status.details.add().Pack(failure)
    if error.retryable:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(_RETRY_DELAY_MS)
        status.details.add().Pack(retry)
    metadata = ((_DETAILS_KEY, status.SerializeToString()),)
    return Status(grpc.StatusCode[error.code.name], failure.message, metadata)


def error_of(failed: Any, hint: str = "") -> Error:
    """The error that a failed call, blocking or asynchronous, stands for.

    `hint` is added if something is at the address, but no connection came about.
    """
    metadata: Iterable[tuple[str, Any]] = failed.trailing_metadata() or ()
    details = next((value for key, value in metadata if key == _DETAILS_KEY), b"")
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(details).details:
            if detail.Unpack(failure := Failure()):
                return decode_failure(failure)
    code, message = Code[failed.code().name], failed.details() or failed.code().name
    if hint and code is Code.UNAVAILABLE and not _NOBODY_THERE.search(message):
        message = f"{message.rstrip('.')}. {hint}"
    return error_for(code, message)
