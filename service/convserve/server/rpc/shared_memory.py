"""Regions that callers share with the server: sealed memfds, passed over a Unix socket."""

import asyncio
import fcntl
import logging
import mmap
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from convserve.errors import Error, FailedPrecondition, InvalidArgument, ResourceExhausted, shown
from convserve.scheduling.tasks import Tasks
from convserve.server.rpc.listeners import claim_socket
from convserve.server.settings import Settings
from convserve.v1.tensor_pb2 import Attachment
from convserve.wire.calls import Span
from convserve.wire.failures import encode_failure

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10.0


class _Region(NamedTuple):
    memory: memoryview  # unmapped when the last call's view of it has gone
    file: int


class SharedMemory:
    """A region's id is its only key, and is told to its owner alone. It belongs to the loop."""

    def __init__(self, settings: Settings) -> None:
        self.path = settings.shared_memory_socket and settings.shared_memory_socket.absolute()
        self._settings = settings
        self._regions: dict[str, _Region] = {}
        self._links = self._bytes = 0
        self._tasks = Tasks()

    def __contains__(self, region: str) -> bool:
        return region in self._regions

    def view(self, field: str, span: Span) -> memoryview:
        memory = self._find(field, span.region).memory
        if span.offset + span.length > len(memory):
            raise InvalidArgument(
                f"{field} is {span.length} bytes at offset {span.offset}; "
                f"its region has only {len(memory)}."
            )
        return memory[span.offset : span.offset + span.length]

    def file_of(self, field: str, region: str) -> int:
        return self._find(field, region).file

    @contextmanager
    def listening(self) -> Iterator[None]:
        path = self._settings.shared_memory_socket
        assert path is not None
        with claim_socket(path), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            try:
                listener.bind(str(path))
                path.chmod(self._settings.socket_mode)
            except OSError as error:
                raise FailedPrecondition(f"cannot listen on {shown(str(path))}: {error}.") from None
            listener.listen()
            listener.setblocking(False)
            self._tasks.start(self._accept(listener))
            try:
                yield
            finally:
                self._tasks.cancel()

    def _find(self, field: str, region: str) -> _Region:
        if region in self._regions:
            return self._regions[region]
        if self.path is None:
            raise FailedPrecondition(f"{field} is in shared memory, which is off on this server.")
        raise FailedPrecondition(f"the region of {field} is not attached, or has been released.")

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await _readable(listener)
            try:
                link, _ = listener.accept()
            except OSError as error:  # out of descriptors, perhaps
                log.warning("accept_failed", extra={"cause": error.strerror})
                await asyncio.sleep(1)
                continue
            link.setblocking(False)
            self._tasks.start(self._hold(link))

    async def _hold(self, link: socket.socket) -> None:
        """The region lasts until its socket closes, which the kernel does for a dead caller."""
        self._links += 1
        try:
            with link, suppress(OSError):
                try:
                    await self._serve(link)
                except Error as error:
                    _refuse(link, error)
        finally:
            self._links -= 1

    async def _serve(self, link: socket.socket) -> None:
        if self._links > (most := self._settings.shared_memory_max_regions):
            raise _full(f"{most} regions are attached", "regions")
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            await _readable(link)
        region, name = self._receive(link), secrets.token_urlsafe(16)
        self._regions[name] = region
        self._bytes += len(region.memory)
        try:
            link.send(Attachment(region=name).SerializeToString())
            await _readable(link)
        finally:
            del self._regions[name]
            self._bytes -= len(region.memory)

    def _receive(self, link: socket.socket) -> _Region:
        _, files, _, _ = socket.recv_fds(link, 1, 1)
        if not files:
            raise InvalidArgument("the packet has no descriptor; expected a memfd as SCM_RIGHTS.")
        try:
            return self._map(files[0])
        finally:
            os.close(files[0])

    def _map(self, file: int) -> _Region:
        status, most = _checked_memfd(file), self._settings.shared_memory_max_bytes
        if status.st_size > most:
            raise ResourceExhausted(
                f"the region has {status.st_size} bytes; --shared-memory-max-bytes allows {most}."
            )
        if self._bytes + status.st_size > most:
            raise _full(f"{self._bytes} of {most} bytes are attached", "bytes")
        try:
            return _Region(memoryview(mmap.mmap(file, status.st_size)), status.st_ino)
        except OSError as error:
            raise InvalidArgument(
                f"the memfd cannot be mapped for reading and writing: {error.strerror}."
            ) from None


def _checked_memfd(file: int) -> os.stat_result:
    """Touching a page that cannot be supplied is SIGBUS: one cut off, or a missing huge page."""
    try:
        seals = fcntl.fcntl(file, fcntl.F_GET_SEALS)
    except OSError:
        raise InvalidArgument("the descriptor is not a memfd.") from None
    if not seals & fcntl.F_SEAL_SHRINK:
        raise InvalidArgument("the memfd is not sealed; expected F_SEAL_SHRINK.")
    status = os.fstat(file)
    with open(os.memfd_create("ordinary"), "rb") as ordinary:
        if status.st_dev != os.fstat(ordinary.fileno()).st_dev:
            raise InvalidArgument("the memfd has huge pages; expected one without MFD_HUGETLB.")
    if not status.st_size:
        raise InvalidArgument("the memfd is empty; give it its size before sealing it.")
    return status


def _full(state: str, unit: str) -> ResourceExhausted:
    return ResourceExhausted(f"{state}; see --shared-memory-max-{unit}.", retryable=True)


def _refuse(link: socket.socket, error: Error) -> None:
    link.send(Attachment(failure=encode_failure(error)).SerializeToString())
    # Closing with a packet unread would reset the connection ahead of that answer.
    link.shutdown(socket.SHUT_RDWR)
    link.recv(1)


async def _readable(link: socket.socket) -> None:
    loop, ready, number = asyncio.get_running_loop(), asyncio.Event(), link.fileno()
    loop.add_reader(number, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(number)
