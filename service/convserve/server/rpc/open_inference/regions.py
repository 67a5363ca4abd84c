"""Triton's system shared memory: files in /dev/shm, which callers name.

A name proves nothing about whose file it is. So only names that the operator has set aside are
opened, and a file belongs to the credentials that registered it first. The files cannot be sealed,
and touching a mapping of one that has shrunk is SIGBUS, so they are read and written, never mapped.
"""

import os
import stat
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from convserve.checks import Array
from convserve.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    invalid,
    shown,
)
from convserve.server.settings import Settings
from convserve.wire.calls import Span

_FOLDER = Path("/dev/shm")
_FLAG = "--triton-shared-memory-prefix"
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Window:
    """Bytes of a file. It keeps the file open, also after its region is unregistered."""

    key: str
    file: FileIO
    offset: int
    length: int

    def read(self) -> memoryview:
        data = np.empty(self.length, np.uint8).data
        if os.preadv(self.file.fileno(), [data], self.offset) < self.length:
            raise self._shrunk()
        return data

    def write(self, array: Array) -> None:
        if os.fstat(self.file.fileno()).st_size < self.offset + array.nbytes:
            raise self._shrunk()
        with suppress(OSError):
            if os.pwrite(self.file.fileno(), array.data, self.offset) == array.nbytes:
                return
        raise ResourceExhausted(f"{_FOLDER} has no room for the bytes of {shown(self.key)}.")

    def _shrunk(self) -> FailedPrecondition:
        return FailedPrecondition(f"shared memory {shown(self.key)} has shrunk.")


class Regions:
    """Each owner sees only its own. It belongs to the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._prefixes = tuple(it.lstrip("/") for it in settings.triton_shared_memory_prefix)
        self._most = settings.shared_memory_max_regions
        self._regions: dict[tuple[Hashable, str], Window] = {}

    @property
    def enabled(self) -> bool:
        return bool(self._prefixes)

    def register(self, owner: Hashable, name: str, key: str, offset: int, length: int) -> None:
        if not 0 < len(name) <= _LONGEST_NAME:
            raise invalid("name", name, f"1 to {_LONGEST_NAME} characters")
        self._forget_deleted(owner, name)
        if (owner, name) in self._regions:
            raise AlreadyExists(f"shared memory region {shown(name)} is already registered.")
        if len(self._regions) >= self._most:
            raise ResourceExhausted(
                f"{self._most} regions are registered; see --shared-memory-max-regions."
            )
        file = self._open(key)
        status = os.fstat(file.fileno())
        for (other, _), region in self._regions.items():
            if other != owner and os.path.sameopenfile(region.file.fileno(), file.fileno()):
                raise PermissionDenied(f"another caller has registered {shown(key)}.")
        # A second link could lead to a file whose own name is not allowed.
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            raise PermissionDenied(f"{shown(key)} is not plain shared memory with one name.")
        if offset + length > status.st_size:
            raise invalid("offset + byte_size", offset + length, f"at most {status.st_size}")
        self._regions[owner, name] = Window(key, file, offset, length)

    def unregister(self, owner: Hashable, name: str) -> None:
        """Without a name, all of the owner's."""
        for key in [it for it in self._regions if it[0] == owner and name in ("", it[1])]:
            del self._regions[key]

    def status(self, owner: Hashable, name: str) -> dict[str, dict[str, Any]]:
        own = {key: it for (who, key), it in self._regions.items() if who == owner}
        return {
            key: {"name": key, "key": it.key, "offset": it.offset, "byte_size": it.length}
            for key, it in ({name: self._find(owner, name)} if name else own).items()
        }

    def window(self, owner: Hashable, tensor: str, span: Span) -> Window:
        region = self._find(owner, span.region)
        if span.offset + span.length > region.length:
            raise InvalidArgument(
                f"{shown(tensor)} is {span.length} bytes at offset {span.offset}; "
                f"its region has only {region.length}."
            )
        return Window(region.key, region.file, region.offset + span.offset, span.length)

    def _find(self, owner: Hashable, name: str) -> Window:
        self._check_enabled()
        if (owner, name) not in self._regions:
            raise NotFound(f"there is no shared memory region named {shown(name)}.")
        return self._regions[owner, name]

    def _forget_deleted(self, owner: Hashable, name: str) -> None:
        """Nothing says when a caller has died, but its files are usually deleted afterwards."""
        for key in list(self._regions) if len(self._regions) >= self._most else [(owner, name)]:
            if key in self._regions and not os.fstat(self._regions[key].file.fileno()).st_nlink:
                del self._regions[key]

    def _open(self, key: str) -> FileIO:
        self._check_enabled()
        name = key.lstrip("/")
        if "/" in name or not name.isprintable() or not name.startswith(self._prefixes):
            raise PermissionDenied(f"the key {shown(key)} is not one that {_FLAG} allows.")
        try:
            return FileIO(os.open(_FOLDER / name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "r+")
        except OSError as error:
            raise InvalidArgument(
                f"the server cannot open shared memory {shown(key)}: {error.strerror}."
            ) from None

    def _check_enabled(self) -> None:
        if not self.enabled:
            raise FailedPrecondition(
                f"Triton's shared memory is off on this server; start it with {_FLAG} PREFIX."
            )
