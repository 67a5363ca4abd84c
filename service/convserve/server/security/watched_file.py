"""A file that says who is admitted, and that may be edited while the server runs."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from convserve.catalog.files import Stamp

_SETTLING_SECONDS, _MOST_READS = 0.1, 5


class Content(NamedTuple):
    data: bytes  # empty if the file cannot be read, so that it admits nobody
    problem: str | None = None


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._last: Content | None = None
        self._last_stamp: Stamp | None = None

    def read(self) -> Content:
        """A change counts once two reads agree on it, since saving empties a file for a moment."""
        content = self._read_once()
        for _ in range(_MOST_READS):
            if self._last in (None, content):
                break
            time.sleep(_SETTLING_SECONDS)
            self._last, content = content, self._read_once()
        self._last = content
        return content

    def _read_once(self) -> Content:
        stamp = None
        with suppress(OSError):
            stamp = Stamp.of(self.path.stat())
        try:
            content = Content(self.path.read_bytes())
        except OSError as error:
            # A server that is out of descriptors can still see that the file has not changed.
            if self._last and stamp and stamp == self._last_stamp:
                return self._last
            content, stamp = Content(b"", str(error.strerror)), None
        self._last_stamp = stamp
        return content
