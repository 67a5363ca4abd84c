"""One JSON object a line, on standard error."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message"}


class JsonFormatter(logging.Formatter):
    """A record's message is its event, and its `extra` the other fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class Throttle:
    """Bounds the lines of one event. No subject gets them all, so a noisy one hides no other."""

    PERIOD_SECONDS, MOST, MOST_EACH = 10.0, 20, 5

    def __init__(self) -> None:
        self._period_ends = 0.0
        self._written: Counter[Hashable] = Counter()
        self._skipped = 0

    def admit(self, subject: Hashable) -> int | None:
        """How many lines were skipped since the last, or None if this one is to be skipped."""
        if (now := monotonic()) > self._period_ends:
            self._period_ends = now + self.PERIOD_SECONDS
            self._written.clear()
        if self._written[subject] >= self.MOST_EACH or self._written.total() >= self.MOST:
            self._skipped += 1
            return None
        self._written[subject] += 1
        skipped, self._skipped = self._skipped, 0
        return skipped


def log_as_json(level: str) -> None:
    _relay_native_output()
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Ours alone: a library's debugging lines may quote requests.
    logging.getLogger("convserve").setLevel(level.upper())
    logging.captureWarnings(True)
    sys.unraisablehook = lambda it: logging.error("ignored_error", exc_info=it.exc_value)
    threading.excepthook = lambda it: logging.error("thread_failed", exc_info=it.exc_value)


def _relay_native_output() -> None:
    """Descriptor 2 leads to the relay from here on, and `sys.stderr` to where it led before."""
    with suppress(OSError):  # without the relay, those lines stay as they are
        script = Path(__file__).with_name("relay.py")
        relay = subprocess.Popen(
            [sys.executable, "-I", "-S", script], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )
        assert relay.stdin is not None
        sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
        with relay.stdin:
            os.dup2(relay.stdin.fileno(), 2)
        relay.returncode = 0  # it outlives us, so there is nothing to wait for
