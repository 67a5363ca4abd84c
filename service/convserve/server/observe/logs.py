"""One JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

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


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Ours alone: a library's debugging lines may quote requests.
    logging.getLogger("convserve").setLevel(level.upper())
    logging.captureWarnings(True)
