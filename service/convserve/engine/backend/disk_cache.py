"""A folder of disposable files, such as tuning results. Processes and twin boxes can share it."""

import hashlib
import logging
import os
import uuid
from contextlib import suppress
from pathlib import Path

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 4096  # what the smallest file takes on disk
_SWEEPS = 8  # the folder is measured this often while as much as it may hold is written


def digest(key: object) -> str:
    """Names the file of any value that has a faithful `repr`."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def _checksum(name: str, content: bytes) -> bytes:
    # With the name in it, a file under another's name counts as damaged.
    return hashlib.sha256(name.encode() + content).digest()


class DiskCache:
    """A damaged file counts as missing. Past `most_bytes`, the least recently used are deleted."""

    def __init__(self, folder: Path | None, most_bytes: int) -> None:
        self.folder = folder
        self.failure: str | None = None  # why the last write failed, if it did
        self._most_bytes = most_bytes
        self._room = 0  # bytes that may be written before the next sweep

    def load(self, key: object) -> bytes | None:
        if self.folder is None:
            return None
        path = self.folder / digest(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(path.name, content) else None

    def store(self, key: object, content: bytes) -> bool:
        """Whether it was written. The first of a run of failures is logged."""
        if self.folder is None:
            return False
        name, temporary = digest(key), self.folder / f".{uuid.uuid4().hex}"
        try:
            self.folder.mkdir(0o770, parents=True, exist_ok=True)
            self._make_room(self.folder, len(content) + _BLOCK_BYTES)
            temporary.touch(0o660)
            temporary.write_bytes(_checksum(name, content) + content)
            temporary.replace(self.folder / name)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            failure = f"{self.folder} cannot be written: {error.strerror}"
            if self.failure is None:
                _log.warning("cache_write_failed", extra={"cause": failure})
            self.failure = failure
            return False
        self.failure = None
        return True

    def _make_room(self, folder: Path, nbytes: int) -> None:
        self._room -= nbytes
        if self._room >= 0:
            return
        self._room = self._most_bytes // _SWEEPS
        files = []
        for path in folder.iterdir():
            with suppress(FileNotFoundError):  # another process may be sweeping too
                status = path.stat()
                files.append((status.st_mtime, status.st_size + _BLOCK_BYTES, path))
        kept = nbytes + self._room
        for _, size, path in sorted(files, reverse=True):
            kept += size
            if kept > self._most_bytes:
                path.unlink(missing_ok=True)
