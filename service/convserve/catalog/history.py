"""Layers' earlier versions, as `.versions/NAME/ORDER-DIGEST.safetensors` in the store's folder.

Each step is one link, rename or unlink, so a crash at any point leaves a history that is sound.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from convserve.catalog.files import FILE_MODE, FOLDER_MODE, flush_to_disk, sync, temporary_file
from convserve.catalog.layer_file import claimed_version
from convserve.errors import DataLoss

_KEPT = re.compile(r"([0-9]{1,30})-([0-9a-f]{64})\.safetensors")


class Cap(NamedTuple):
    versions: int  # of each layer, besides its current version
    nbytes: int  # of all layers together


DEFAULT_CAP = Cap(3, 2 << 30)


class Stored(NamedTuple):
    order: int  # about when it was last replaced, in nanoseconds; never less than an earlier one's
    digest: str
    path: Path
    nbytes: int
    written: float  # Unix time
    current: bool = False


class History:
    def __init__(self, store: Path, cap: Cap) -> None:
        self.is_on = bool(cap.versions and cap.nbytes)
        self._store = store
        self._folder = store / ".versions"
        self._cap = cap

    def of(self, name: str) -> list[Stored]:
        """The latest first, less any whose hard link a `cp` over the layer's file has spoilt."""
        return [it for it in self._listed(name) if _version_in(it.path) == it.digest]

    def with_current(self, name: str, current: Path) -> list[Stored]:
        digest = _version_in(current)
        found = [it._replace(current=it.digest == digest) for it in self.of(name)]
        if digest and not any(it.current for it in found):
            with suppress(FileNotFoundError):
                status = current.stat()
                found.insert(0, Stored(0, digest, current, status.st_size, status.st_mtime, True))
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other threads and servers. `add`, `drop` and `prune` need it."""
        self._folder.mkdir(FOLDER_MODE, exist_ok=True)
        with open(self._folder / ".lock", "ab", opener=partial(os.open, mode=FILE_MODE)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def add(self, name: str, source: Path, as_latest: bool) -> None:
        """Keeps the file's version. One that is kept already moves only `as_latest`."""
        if not self.is_on or not (digest := _version_in(source)):
            return
        kept, folder = self.of(name), self._folder / name
        order = max([time.time_ns(), *(it.order + 1 for it in kept)])
        path = folder / f"{order}-{digest}.safetensors"
        if (earlier := next((it for it in kept if it.digest == digest), None)) is None:
            folder.mkdir(FOLDER_MODE, exist_ok=True)
            self._link_or_copy(source, path)
        elif as_latest:
            os.rename(earlier.path, path)
        for changed in (folder, self._folder, self._store):
            sync(changed)

    def drop(self, name: str, digest: str) -> None:
        for it in self._listed(name):
            if it.digest == digest:
                it.path.unlink(missing_ok=True)

    def prune(self, name: str, current: Path) -> None:
        """The oldest go first: this layer's beyond the count, then any layer's beyond the bytes."""
        sound, digest = self.of(name), _version_in(current)
        others = [it for it in sound if it.digest != digest]
        spoilt = [it for it in self._listed(name) if it not in sound]
        for it in (*spoilt, *others[self._cap.versions :]):
            it.path.unlink(missing_ok=True)
        names = (it for it in os.listdir(self._folder) if it[0] != ".")
        total = 0
        for it in sorted((it for name in names for it in self._listed(name)), reverse=True):
            if total + it.nbytes <= self._cap.nbytes:
                total += it.nbytes
            else:
                it.path.unlink(missing_ok=True)

    def forget(self, name: str) -> None:
        if (self._folder / name).exists():
            with self.locked(), suppress(FileNotFoundError):
                shutil.rmtree(self._folder / name)
                sync(self._folder)

    def _listed(self, name: str) -> list[Stored]:
        found = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for path in (self._folder / name).iterdir():
                if match := _KEPT.fullmatch(path.name):
                    with suppress(FileNotFoundError):
                        size, written = (status := path.stat()).st_size, status.st_mtime
                        found.append(Stored(int(match[1]), match[2], path, size, written))
        return sorted(found, reverse=True)

    def _link_or_copy(self, source: Path, path: Path) -> None:
        try:
            os.link(source.resolve(), path)
        except OSError:  # such as another user's file, which Linux does not let us link
            with source.open("rb") as old, temporary_file(self._store) as (file, temporary):
                shutil.copyfileobj(old, file)
                flush_to_disk(file)
                os.rename(temporary, path)


def _version_in(path: Path) -> str:
    try:
        digest = claimed_version(path) if path.is_file() else ""
    except (DataLoss, FileNotFoundError, PermissionError):
        return ""
    return digest if re.fullmatch("[0-9a-f]{64}", digest) else ""
