"""Tuning results on disk. All of it is disposable: what is missing or damaged is tuned again."""

import fcntl
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_log = logging.getLogger(__name__)


class Record(NamedTuple):
    level: str  # "fast" or "full"
    algorithm: str
    candidate: str
    refined_from: str  # the variant whose refinement it is, or itself
    seconds: float


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class TuningCache:
    """One file for each key, so that processes and twin boxes can share a folder.

    Without a folder, or where it cannot be written, results last as long as the object.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = None if directory is None else Path(directory, "tuning")
        self._written: dict[str, Record] = {}

    def read(self, *key: object) -> Record | None:
        name = _digest(*key)
        if name in self._written or self._directory is None:
            return self._written.get(name)
        with suppress(OSError, ValueError, TypeError):
            checksum, *fields = json.loads((self._directory / f"{name}.json").read_bytes())
            if checksum == _digest(name, *fields):
                return Record(*fields)
        return None

    def write(self, record: Record, *key: object) -> None:
        name = _digest(*key)
        self._written[name] = record
        if self._directory is None:
            return
        try:
            self._directory.mkdir(0o770, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._directory, delete=False) as file:
                json.dump([_digest(name, *record), *record], file)
            os.chmod(file.name, 0o640)
            os.replace(file.name, self._directory / f"{name}.json")
        except OSError as error:
            _log.warning("a tuning result was not saved: %s", error)

    @contextmanager
    def attempt(self, *key: object, durable: bool = False) -> Iterator[None]:
        """Leaves a mark if the process dies inside. `durable` covers a box that freezes, too."""
        with ExitStack() as stack:
            if self._directory is not None:
                mark = self._directory / f"{_digest(*key)}.trying"
                with suppress(OSError):
                    self._directory.mkdir(0o770, parents=True, exist_ok=True)
                    file = stack.enter_context(mark.open("w"))
                    stack.callback(mark.unlink, missing_ok=True)
                    fcntl.flock(file, fcntl.LOCK_SH)
                    if durable:
                        os.fsync(file.fileno())
            yield

    def was_fatal(self, *key: object) -> bool:
        """Whether a process died in this attempt. One that is still at it holds the mark's lock."""
        if self._directory is None:
            return False
        try:
            with (self._directory / f"{_digest(*key)}.trying").open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True
