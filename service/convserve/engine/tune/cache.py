"""Tuning results on disk. All of it is disposable: what is missing or damaged is tuned again."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from convserve.engine.backend.disk_cache import DiskCache, digest

_MOST_BYTES = 64 << 20
_MOST_UNSAVED = 4096  # results kept in memory
_HUNG_SECONDS = 120.0  # no sound candidate takes this long to build and run once


class TuningCache:
    """Without a folder, or where it cannot be written, results last as long as the object."""

    def __init__(self, directory: Path | None = None) -> None:
        self._files = DiskCache(directory and Path(directory, "tuning"), _MOST_BYTES)
        self._marks = directory and Path(directory, "attempts")
        self._unsaved: dict[str, bytes] = {}
        self._attempts: dict[Path, float] = {}  # this process's marks, and when each was made

    @property
    def failure(self) -> str | None:
        """Why the last result was not saved, if it was not."""
        return self._files.failure

    def read(self, *key: object) -> Any:
        """None if nothing is there."""
        content = (self._unsaved and self._unsaved.get(digest(key))) or self._files.load(key)
        return json.loads(content) if content else None

    def write(self, value: object, *key: object) -> None:
        content = json.dumps(value).encode()
        self._unsaved.pop(digest(key), None)
        if not self._files.store(key, content):
            self._unsaved[digest(key)] = content
            if len(self._unsaved) > _MOST_UNSAVED:
                del self._unsaved[next(iter(self._unsaved))]

    @contextmanager
    def attempt(self, *key: object, durable: bool = False) -> Iterator[None]:
        """Leaves a mark if the process dies inside. `durable` covers a box that freezes, too."""
        with ExitStack() as stack:
            if self._marks is not None:
                mark = self._marks / f"{digest(key)}.trying"
                with suppress(OSError):
                    self._marks.mkdir(0o770, parents=True, exist_ok=True)
                    file = stack.enter_context(mark.open("w"))
                    stack.callback(mark.unlink, missing_ok=True)
                    self._attempts[mark] = time.monotonic()
                    stack.callback(self._attempts.pop, mark, None)
                    fcntl.flock(file, fcntl.LOCK_SH)
                    if durable:
                        os.fsync(file.fileno())
            yield

    def withdraw_attempts(self) -> None:
        """For a clean stop, which says nothing against a candidate unless that has hung."""
        for mark, began in self._attempts.copy().items():
            if time.monotonic() - began < _HUNG_SECONDS:
                mark.unlink(missing_ok=True)

    def has_marks(self) -> bool:
        return self._marks is not None and any(self._marks.glob("*.trying"))

    def was_fatal(self, *key: object) -> bool:
        """Whether a process died or hung in this attempt. A live one holds the mark's lock."""
        if self._marks is None:
            return False
        try:
            with (self._marks / f"{digest(key)}.trying").open() as file:
                if time.time() - os.fstat(file.fileno()).st_mtime < _HUNG_SECONDS:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True
