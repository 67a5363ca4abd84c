"""A sealed memfd that the server maps too, and the socket over which it is attached."""

import mmap
import os
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

import numpy as np

from convserve.checks import Array
from convserve.client.steps import on_a_thread
from convserve.errors import FailedPrecondition, ResourceExhausted, Unavailable, shown
from convserve.v1.tensor_pb2 import Attachment
from convserve.wire import memfd
from convserve.wire.calls import Span
from convserve.wire.failures import decode_failure

_ATTACH_SECONDS = 10.0


class Region(mmap.mmap):
    """Lives as long as any array in it. The server's hold on it ends with its socket."""

    inherited = False  # through fork, so another process has the same memory
    _memfd: int
    _address: int
    _lock: threading.Lock
    _link: socket.socket | None = None
    _attaching: Future[None] | None = None
    _id = ""
    _epoch = 0

    @classmethod
    def create(cls, size: int) -> Self:
        try:
            file = memfd.create("convserve")
            try:
                os.ftruncate(file, size)
                memfd.seal(file, memfd.SEAL_SHRINK | memfd.SEAL_GROW)
                region = cls(file, size)
            except BaseException:
                os.close(file)
                raise
        except (OSError, OverflowError) as error:
            raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
        region._memfd, region._lock = file, threading.Lock()
        region._address = _address_of(np.frombuffer(region, np.uint8))
        return region

    def __del__(self) -> None:
        if hasattr(self, "_memfd"):
            self.close_link()
            os.close(self._memfd)

    def span(self, offset: int, length: int) -> Span:
        return Span(self._id, offset, length, self._epoch)

    def span_of(self, array: Array) -> Span:
        return self.span(_address_of(array) - self._address, array.nbytes)

    def attach(self, path: str) -> Future[None] | None:
        """What to wait for, unless it is attached. After a server's restart it no longer is."""
        with self._lock:
            if self._link is not None:
                try:
                    self._link.recv(1, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    return None
                except OSError:
                    pass
                self.close_link()
            if self._attaching is None or self._attaching.done():
                self._attaching = on_a_thread(self._connect, path)
            return self._attaching

    def recall(self, path: str, span: Span) -> Future[None]:
        """Done once no call that has been sent so far can write to the span."""
        with self._lock:
            self._epoch += 1
            return on_a_thread(self._recall, path, span._replace(epoch=self._epoch))

    def release(self) -> None:
        """The server closes its end once none of its calls writes here."""
        with self._lock, suppress(OSError):
            if self._link is not None:
                self._link.shutdown(socket.SHUT_WR)

    def close_link(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    def _connect(self, path: str) -> None:
        link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            name = _hand_over(link, path, self._memfd)
        except BaseException:
            link.close()
            raise
        link.settimeout(None)
        with self._lock:
            self._id, self._link = name, link

    def _recall(self, path: str, span: Span) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as asking:
            asking.connect(path)
            asking.send(span.encode().SerializeToString())
            if Attachment.FromString(asking.recv(4096)).region:
                return
        # A server that cannot be asked is stopping or gone. Its end of the link says which.
        link = self._link
        if link is not None and span.region == self._id:
            with suppress(OSError):
                link.shutdown(socket.SHUT_WR)
                link.recv(1)


def _address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _hand_over(link: socket.socket, path: str, file: int) -> str:
    link.settimeout(_ATTACH_SECONDS)
    problem = f"cannot reach the server's shared-memory socket {shown(path)}"
    try:
        link.connect(path)
        with suppress(BrokenPipeError):  # a full server answers without waiting for it
            socket.send_fds(link, [b"\0"], [file])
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
