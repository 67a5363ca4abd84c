"""Turns what native libraries print into JSON lines. The server runs this file as a child.

A thread could not do it: a library's last words before a crash would be lost with the process.
"""

import json
import re
import signal
import sys
from datetime import UTC, datetime

_LONGEST_LINE = 2048  # so that a line is written at once, and never inside one of the server's
_ABSEIL = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ (\S+)\] (.*)")  # gRPC's format
_LEVELS = {"I": "info", "W": "warning", "E": "error", "F": "critical"}


def as_json(line: str) -> str:
    entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}
    if match := _ABSEIL.fullmatch(line):
        entry |= {"level": _LEVELS[match[1]], "event": "grpc", "source": match[2], "text": match[3]}
    else:
        entry |= {"level": "warning", "event": "library", "text": line}
    return json.dumps(entry)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # it ends with the server's end
        signal.signal(number, signal.SIG_IGN)
    while data := sys.stdin.buffer.readline(_LONGEST_LINE):
        if text := data.decode(errors="replace").rstrip():
            sys.stderr.buffer.write(as_json(text).encode() + b"\n")
            sys.stderr.buffer.flush()
