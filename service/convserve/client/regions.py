"""The client's side of shared memory: sealed memfds, each attached over its own socket."""

import fcntl
import math
import mmap
import os
import socket
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from convserve import checks
from convserve.checks import Array
from convserve.errors import FailedPrecondition, ResourceExhausted, Unavailable, shown
from convserve.v1.tensor_pb2 import Attachment
from convserve.wire import tensors
from convserve.wire.calls import Span
from convserve.wire.failures import decode_failure

_ATTACH_SECONDS = 10.0
_SCRATCH_STEP = 1 << 20
_MOST_IDLE = 32  # or one burst of calls would keep all the server's regions


class Region(mmap.mmap):
    """Lives as long as any array in it. The server's hold on it ends with its socket."""

    _memfd: int
    _address: int
    _link: socket.socket | None = None
    _id = ""

    @classmethod
    def create(cls, size: int) -> Self:
        try:
            memfd = os.memfd_create("convserve", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            try:
                os.ftruncate(memfd, size)
                fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
                region = cls(memfd, size)
            except BaseException:
                os.close(memfd)
                raise
        except (OSError, OverflowError) as error:
            raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
        region._memfd = memfd
        region._address = _address_of(np.frombuffer(region, np.uint8))
        return region

    def __del__(self) -> None:
        if hasattr(self, "_memfd"):
            self.detach()
            os.close(self._memfd)

    def offset_of(self, array: Array) -> int:
        return _address_of(array) - self._address

    def attach(self, path: str) -> str:
        """The region's id. It is attached again if the server has gone since."""
        if self._link is not None:
            try:
                self._link.recv(1)
            except BlockingIOError:
                return self._id
            except OSError:
                pass
            self.detach()
        link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._id = _hand_over(link, path, self._memfd)
        except BaseException:
            link.close()
            raise
        link.setblocking(False)
        self._link = link
        return self._id

    def detach(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None


def _address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _hand_over(link: socket.socket, path: str, memfd: int) -> str:
    link.settimeout(_ATTACH_SECONDS)
    problem = f"cannot reach the server's shared-memory socket {shown(path)}"
    try:
        link.connect(path)
        with suppress(BrokenPipeError):  # a full server answers without waiting for it
            socket.send_fds(link, [b"\0"], [memfd])
        answer = Attachment.FromString(link.recv(4096))
    except (FileNotFoundError, PermissionError) as error:
        raise FailedPrecondition(
            f"{problem}: {error.strerror}. The server must be on this box, and the socket's mode "
            "must admit this user. If it is mounted elsewhere, pass that path as shared_memory=."
        ) from None
    except OSError as error:
        raise Unavailable(f"{problem}: {error}.") from None
    if answer.HasField("failure"):
        raise decode_failure(answer.failure)
    if not answer.region:
        raise Unavailable(f"{problem}: it closed without an answer.")
    return answer.region


class Regions:
    """One client's regions: its callers' arrays, and scratch for arrays that live elsewhere."""

    def __init__(self, path: str) -> None:
        self.path = path  # empty until the server has been asked
        self._mine: weakref.WeakSet[Region] = weakref.WeakSet()
        self._idle: list[Region] = []
        self._lock = threading.Lock()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        lengths = checks.wholes("shape", (shape,) if np.isscalar(shape) else shape, 1)
        kind = tensors.checked_dtype("dtype", dtype)
        return np.ndarray(lengths, kind, self._create(math.prod(lengths) * kind.itemsize))

    def span_of(self, array: object) -> Span | None:
        """Where the array lies, if the server can use it in place."""
        if not tensors.travels_as_it_is(array) or not array.flags.aligned:
            return None
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if not (isinstance(owner, Region) and owner in self._mine):
            return None
        return self.span(owner, owner.offset_of(array), array.nbytes)

    def span(self, region: Region, offset: int, length: int) -> Span:
        with self._lock:
            return Span(region.attach(self.path), offset, length)

    def borrow(self, size: int) -> Region:
        """Scratch for one call. After a failure the server may still write to it: drop it."""
        with suppress(IndexError):
            if len(region := self._idle.pop()) >= size:
                return region
        return self._create(size + -size % _SCRATCH_STEP)

    def give_back(self, region: Region) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(region)

    def close(self) -> None:
        with self._lock:
            self._idle.clear()
            for region in self._mine:
                region.detach()

    def _create(self, size: int) -> Region:
        region = Region.create(size)
        with self._lock:
            self._mine.add(region)
        return region
