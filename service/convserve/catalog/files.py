"""Writing a file so that a crash leaves all of it or none, and refusals in users' words."""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from convserve.errors import Error, FailedPrecondition, ResourceExhausted

FOLDER_MODE, FILE_MODE = 0o770, 0o660  # less the umask: weights are never world-readable
TEMPORARY_PREFIX = ".draft-"
_GRACE_SECONDS = 5  # between creating a temporary file and locking it


class Stamp(NamedTuple):
    """Changes whenever a file's content may have."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp_of(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def temporary_file(folder: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """Fill it, `flush_to_disk`, and then rename or link it."""
    path = folder / (TEMPORARY_PREFIX + secrets.token_hex(8))
    with open(path, "xb", opener=partial(os.open, mode=FILE_MODE)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file, path
        finally:
            path.unlink(missing_ok=True)


def flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def remove_if_abandoned(path: Path) -> None:
    """A live writer holds its temporary file's lock."""
    if stamp_of(path) and time.time() - path.stat().st_mtime > _GRACE_SECONDS:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EROFS):  # a file system with nothing to sync
            raise
    finally:
        os.close(descriptor)


@contextmanager
def refusals(action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ResourceExhausted(f"there is no memory to {action}.", retryable=True) from None
    except OSError as error:
        passing = error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        kind: type[Error] = ResourceExhausted if passing or full else FailedPrecondition
        raise kind(f"cannot {action}: {error.strerror}.", retryable=passing) from None
