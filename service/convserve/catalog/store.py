"""The folder of layers: one file a name, which several servers may share."""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from convserve.catalog.layer_file import Content, claimed_version
from convserve.errors import (
    AlreadyExists,
    DataLoss,
    Error,
    FailedPrecondition,
    ResourceExhausted,
    shown,
)
from convserve.model.options import LayerOptions, checked_layer_name
from convserve.model.pipeline import Pipeline

SUFFIX = ".safetensors"
_FOLDER_MODE, _FILE_MODE = 0o770, 0o660  # less the umask: weights are never world-readable
_DRAFT_PREFIX = ".draft-"
_DRAFT_GRACE_SECONDS = 5  # between creating a draft and locking it


class Stamp(NamedTuple):
    """Changes whenever a file's content may have."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class Record:
    """A layer that is on disk."""

    path: Path
    stamp: Stamp
    digest: str
    pipeline: Pipeline
    options: LayerOptions
    weight_bytes: int


class Store:
    """Holds no state but the folder, so any thread or process may use it at any time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / (checked_layer_name(name) + SUFFIX)

    def create(self) -> None:
        missing = [it for it in (self.folder, *self.folder.parents) if not it.is_dir()]
        with _refusals(f"create the folder {shown(str(self.folder))}"):
            self.folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
            for folder in missing:
                _sync(folder.parent)

    def stamp(self, name: str) -> Stamp | None:
        with _refusals(f"look for layer {shown(name)}"):
            return _stamp(self.path(name))

    def scan(self) -> dict[str, Stamp]:
        """Every layer file by its stem, which may not be a valid name. Clears away dead drafts."""
        found = {}
        with _refusals(f"list the folder {shown(str(self.folder))}"):
            files = os.listdir(self.folder)
        for file in files:
            with suppress(OSError):  # one unreachable entry must not hide the rest
                if file.startswith(_DRAFT_PREFIX):
                    _remove_if_abandoned(self.folder / file)
                elif (
                    file.endswith(SUFFIX) and file[0] != "." and (it := _stamp(self.folder / file))
                ):
                    found[file.removesuffix(SUFFIX)] = it
        return found

    def read(self, name: str) -> Record:
        path = self.path(name)
        try:
            with _refusals(f"read store file {path.name}"):
                content, stamp = _read(path)
                return Record(path, stamp, content.digest, *content.layer(), content.nbytes)
        except DataLoss as error:
            raise DataLoss(f"store file {path.name} is damaged: {error}") from None

    def write(
        self, name: str, pipeline: Pipeline, options: LayerOptions, replace: bool = False
    ) -> Record:
        """Returns once the layer would survive a power cut. A failure leaves the old one whole."""
        path, content = self.path(name), Content.of(pipeline, options)
        self.create()
        with _refusals(f"store layer {shown(name)}"):
            stamp = None
            while stamp is None:
                stamp = _reuse(path, content, replace) or _put(path, content, replace)
            _sync(self.folder)
        return Record(path, stamp, content.digest, pipeline, options, content.nbytes)

    def delete(self, name: str) -> bool:
        """Whether there was such a file."""
        with _refusals(f"delete layer {shown(name)}"):
            if _stamp(self.path(name)) is None:
                return False
            self.path(name).unlink(missing_ok=True)
            _sync(self.folder)
        return True


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None


def _read(path: Path) -> tuple[Content, Stamp]:
    # Not mapped: a file that `cp` overwrites under a mapping kills the reader with SIGBUS.
    with path.open("rb") as file:
        stamp = Stamp.of(os.fstat(file.fileno()))
        return Content.decode(file.read()), stamp


def _reuse(path: Path, content: Content, replace: bool) -> Stamp | None:
    """The stamp of the file, if it already holds this content."""
    if not os.path.lexists(path):
        return None
    holds = "is in a file that cannot be read"
    with suppress(DataLoss, FileNotFoundError, PermissionError):
        if _stamp(path):
            version = claimed_version(path)
            if version == content.digest:
                present, stamp = _read(path)
                if present.digest == version:
                    _sync(path)  # whoever copied it here may not have
                    return stamp
            holds = f"has other content, version {shown(version)}"
    if replace or not os.path.lexists(path):
        return None
    raise AlreadyExists(f"layer {shown(path.stem)} {holds}. To overwrite it, set replace.")


def _put(path: Path, content: Content, replace: bool) -> Stamp | None:
    """None if another writer took the name first."""
    draft = path.with_name(_DRAFT_PREFIX + secrets.token_hex(8))
    with open(draft, "xb", opener=partial(os.open, mode=_FILE_MODE)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(content.encode())
            file.flush()
            os.fsync(file.fileno())
            if replace:
                os.rename(draft, path)
            else:
                os.link(draft, path)  # unlike a rename, it fails if the name is taken
        except FileExistsError:
            return None
        finally:
            draft.unlink(missing_ok=True)
        return Stamp.of(os.fstat(file.fileno()))


def _remove_if_abandoned(draft: Path) -> None:
    """A live writer holds its draft's lock."""
    if _stamp(draft) and time.time() - draft.stat().st_mtime > _DRAFT_GRACE_SECONDS:
        with draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EROFS):  # a file system with nothing to sync
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _refusals(action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ResourceExhausted(f"there is no memory to {action}.", retryable=True) from None
    except OSError as error:
        passing = error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        kind: type[Error] = ResourceExhausted if passing or full else FailedPrecondition
        raise kind(f"cannot {action}: {error.strerror}.", retryable=passing) from None
