"""A container's health check: asks the server that is process 1 whether it is ready."""

import os
import sys
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

_FLAG = "--metrics-listen"
_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def metrics_address(arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    """Where to reach a server that was started with these."""
    address = variables.get("CONVSERVE_METRICS_LISTEN") or "127.0.0.1:9464"
    for before, word in zip(("", *arguments), arguments, strict=False):
        if before == _FLAG or word.startswith(f"{_FLAG}="):
            address = word.removeprefix(f"{_FLAG}=")
    host, _, port = address.rpartition(":")
    return f"{_EVERY_INTERFACE.get(host, host)}:{port}"


def problem(address: str) -> str | None:
    try:
        connection = HTTPConnection(address, timeout=4)
        connection.request("GET", "/readyz")
        answer = connection.getresponse()
        return None if answer.status == 200 else answer.read(200).decode(errors="replace").strip()
    except (OSError, HTTPException) as error:
        return f"no answer from {address}: {error}"


if __name__ == "__main__":
    words = os.fsdecode(Path("/proc/1/cmdline").read_bytes()).split("\0")
    sys.exit(problem(metrics_address(words, os.environ)))
