"""One JSON object a line, on standard error."""

import json
import logging
from collections import Counter
from collections.abc import Hashable
from datetime import UTC, datetime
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
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Ours alone: a library's debugging lines may quote requests.
    logging.getLogger("convserve").setLevel(level.upper())
    logging.captureWarnings(True)
