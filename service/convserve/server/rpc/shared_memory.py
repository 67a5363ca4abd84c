"""Regions that callers share with the server: sealed memfds, passed over a Unix socket."""

import asyncio
import logging
import mmap
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from google.protobuf.message import DecodeError

from convserve.errors import Error, FailedPrecondition, InvalidArgument, ResourceExhausted, shown
from convserve.scheduling.tasks import Tasks
from convserve.server.rpc.listeners import claim_socket
from convserve.server.rpc.region import Region
from convserve.server.settings import Settings
from convserve.v1 import tensor_pb2
from convserve.v1.tensor_pb2 import Attachment
from convserve.wire import memfd
from convserve.wire.calls import Span
from convserve.wire.failures import encode_failure

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10.0
_MOST_HANDSHAKES = 256
_LONGEST_PACKET = 256


class SharedMemory:
    """A region's id is its only key, and is told to its owner alone. It belongs to the loop."""

    def __init__(self, settings: Settings) -> None:
        self.path = settings.shared_memory_socket and settings.shared_memory_socket.absolute()
        self._settings = settings
        self._regions: dict[str, Region] = {}
        self._links = self.nbytes = 0
        self._tasks = Tasks()

    def __contains__(self, region: str) -> bool:
        return region in self._regions

    def __len__(self) -> int:
        return len(self._regions)

    def view(self, field: str, span: Span) -> memoryview:
        memory = self.find(field, span.region).memory
        if span.offset + span.length > len(memory):
            raise InvalidArgument(
                f"{field} is {span.length} bytes at offset {span.offset}; "
                f"its region has only {len(memory)}."
            )
        return memory[span.offset : span.offset + span.length]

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

    def find(self, field: str, region: str) -> Region:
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
        most = self._settings.shared_memory_max_regions
        if self._links > most + _MOST_HANDSHAKES:
            raise _full(f"{self._links} sockets are open", "regions")
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            await _readable(link)
        packet, files, _, _ = socket.recv_fds(link, _LONGEST_PACKET, 1)
        if not files:
            return await self._recall(link, packet)
        try:
            if len(self._regions) >= most:
                raise _full(f"{most} regions are attached", "regions")
            region = self._map(files[0])
        finally:
            os.close(files[0])
        return await self._keep_attached(link, region)

    async def _keep_attached(self, link: socket.socket, region: Region) -> None:
        name = secrets.token_urlsafe(16)
        self._regions[name] = region
        self.nbytes += len(region.memory)
        try:
            link.send(Attachment(region=name).SerializeToString())
            await _readable(link)
        finally:
            del self._regions[name]
            self.nbytes -= len(region.memory)
            await region.until_unwritten()

    async def _recall(self, link: socket.socket, packet: bytes) -> None:
        try:
            span = Span.decode(tensor_pb2.Span.FromString(packet))
        except DecodeError:
            raise InvalidArgument(
                "the packet has no descriptor; expected a memfd as SCM_RIGHTS, or a Span."
            ) from None
        await self.find("the span", span.region).recall(span)
        link.send(Attachment(region=span.region).SerializeToString())

    def _map(self, file: int) -> Region:
        status, most = _checked_memfd(file), self._settings.shared_memory_max_bytes
        if status.st_size > most:
            raise ResourceExhausted(
                f"the region has {status.st_size} bytes; --shared-memory-max-bytes allows {most}."
            )
        if self.nbytes + status.st_size > most:
            raise _full(f"{self.nbytes} of {most} bytes are attached", "bytes")
        try:
            return Region(memoryview(mmap.mmap(file, status.st_size)), status.st_ino)
        except OSError as error:
            raise InvalidArgument(
                f"the memfd cannot be mapped for reading and writing: {error.strerror}."
            ) from None


def _checked_memfd(file: int) -> os.stat_result:
    """Touching a page that cannot be supplied is SIGBUS: one cut off, or a missing huge page."""
    try:
        seals = memfd.seals_of(file)
    except OSError:
        raise InvalidArgument("the descriptor is not a memfd.") from None
    if not seals & memfd.SEAL_SHRINK:
        raise InvalidArgument("the memfd is not sealed; expected F_SEAL_SHRINK.")
    status = os.fstat(file)
    with open(memfd.create("ordinary"), "rb") as ordinary:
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
