"""Every error of ours, each with the gRPC status it travels as."""

import reprlib
from enum import IntEnum


class Code(IntEnum):
    """gRPC's status codes, repeated here so that raising one does not import gRPC."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(Exception):
    """`code` is the gRPC status; `retryable` says whether the same call may succeed later."""

    code = Code.UNKNOWN
    retryable = False

    def __init__(self, message: str, *, retryable: bool | None = None) -> None:
        super().__init__(message)
        self.message = message
        if retryable is not None:
            self.retryable = retryable


class Cancelled(Error):
    code = Code.CANCELLED


class InvalidArgument(Error, ValueError):
    code = Code.INVALID_ARGUMENT


class DeadlineExceeded(Error):
    code = Code.DEADLINE_EXCEEDED


class NotFound(Error):
    code = Code.NOT_FOUND


class AlreadyExists(Error):
    code = Code.ALREADY_EXISTS


class PermissionDenied(Error):
    code = Code.PERMISSION_DENIED


class ResourceExhausted(Error):
    code = Code.RESOURCE_EXHAUSTED


class FailedPrecondition(Error):
    code = Code.FAILED_PRECONDITION


class Unimplemented(Error):
    code = Code.UNIMPLEMENTED


class Internal(Error):
    code = Code.INTERNAL


class Unavailable(Error):
    code = Code.UNAVAILABLE
    retryable = True


class DataLoss(Error):
    code = Code.DATA_LOSS


class Unauthenticated(Error):
    code = Code.UNAUTHENTICATED


class DeviceFault(Unavailable):
    """The device or its driver failed. The request itself was sound."""


class Stopping(Unavailable):
    """The server has begun to stop. Another replica can take the call at once."""

    def __init__(self, message: str = "the server is stopping.") -> None:
        super().__init__(message)


def error_for(code: Code, message: str, *, retryable: bool | None = None) -> Error:
    """The error that a status stands for."""
    kind = next((kind for kind in Error.__subclasses__() if kind.code is code), Error)
    error = kind(message, retryable=retryable)
    error.code = code
    return error


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 140
_SHORT.maxlist = _SHORT.maxtuple = 12


def shown(value: object) -> str:
    """A caller's value, escaped and cut short enough for a status message."""
    return _SHORT.repr(list(value) if isinstance(value, tuple) else value)


def invalid(field: str, value: object, expected: str) -> InvalidArgument:
    return InvalidArgument(f"{field} is {shown(value)}; expected {expected}.")
