"""Someone who types a page's examples, in order, in a clone of their own.

Only the addresses and folders that belong to the machine are changed, so that no example meets a
real server or store.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.docs.examples import ROOT
from tests.support.server import PATIENCE
from tests.support.tools import require

_CLONED = ("deploy", "examples", "native", "proto")
_OUTSIDE_PROGRAMS = ("grpcurl", "openssl", "curl", "ffmpeg")

# Variables last from one example to the next. `convserve serve` runs as if in another terminal,
# once the server that ran there has stopped.
_SHELL = r"""
[[ ! -e $STATE/variables ]] || source "$STATE/variables"
trap 'export -p | grep -v "^declare -x \(OLD\)\?PWD=" >"$STATE/variables"' EXIT
set -euxo pipefail
convserve() {
  [[ $1 == serve ]] || { command convserve "$@"; return; }
  local -; set +x
  [[ ! -e $STATE/pid ]] || kill "$(<"$STATE/pid")"
  flock "$STATE/terminal" true
  local log=$(mktemp "$STATE/server-XXXX")
  flock --no-fork "$STATE/terminal" convserve "$@" 2>"$log" &
  echo $! >"$STATE/pid"
  disown
  until grep -q '"event": "serving"' "$log"; do
    kill -0 $! || { cat "$log"; return 1; }
    sleep 0.05
  done
}
"""


def _free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [it.getsockname()[1] for it in listeners]


class Reader:
    def __init__(self, folder, monkeypatch):
        self.names = {"__name__": "__main__"}  # of the page's Python session
        self.printed = ""  # by its shell examples
        self._state, self._groups = folder / "state", []
        clone, home, system = folder / "clone", folder / "home", folder / "root"
        for made in (self._state, clone, home, system, system / "run"):
            made.mkdir()
        for name in _CLONED:
            shutil.copytree(ROOT / name, clone / name)
        (clone / ".venv").symlink_to(sys.prefix)
        port, metrics_port = _free_ports(2)
        self._changes = {
            r"Client\(\)": 'Client("localhost:50051")',
            r"\b0\.0\.0\.0(?=:\d)": "127.0.0.1",
            r"\bbox(?=:\d)": "localhost",
            r":50051\b": f":{port}",
            r":9464\b": f":{metrics_port}",
            r"(?<![\w.])/(var/lib|var/cache|run|etc)/convserve": rf"{system}\g<0>",
        }
        for name in os.environ:
            if name.startswith("CONVSERVE_") and not name.startswith(
                ("CONVSERVE_CACHE", "CONVSERVE_TEST")
            ):
                monkeypatch.delenv(name)
        for name, value in {
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
            "HOME": home,
            "XDG_DATA_HOME": home / ".local/share",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PIP_NO_INDEX": 1,  # what an example installs must be among the tests' packages
            "STATE": self._state,
            "CONVSERVE_LISTEN": f"127.0.0.1:{port}",
            "CONVSERVE_SERVER": f"localhost:{port}",
            "CONVSERVE_METRICS_LISTEN": f"127.0.0.1:{metrics_port}",
        }.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(clone)

    def follow(self, example):
        if example.language == "python":
            code = "\n" * (example.line - 1) + self._localised(example.code)
            exec(compile(code, ROOT / example.page, "exec"), self.names)
        else:
            self.shell(example.script(), f"{example.page}:{example.line}")

    def shell(self, script, where="the set-up"):
        for program in _OUTSIDE_PROGRAMS:
            if re.search(rf"\b{program} ", script):
                require(program)
        command = "bash", "-c", f"{_SHELL}{self._localised(script)}\nwait"
        output, errors = self._state / "output", self._state / "errors"
        # Not pipes, which a server in the background would hold open.
        with output.open("w") as stdout, errors.open("w") as stderr:
            files = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            shell = subprocess.Popen(command, start_new_session=True, **files)
        self._groups.append(shell.pid)
        status = shell.wait(2 * PATIENCE)
        self.printed += output.read_text()
        assert status == 0, f"{where} failed:\n{output.read_text()}\n{errors.read_text()}"

    def server_log(self):
        return "".join(path.read_text() for path in self._state.glob("server-*"))

    def close(self):
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def _localised(self, code):
        for pattern, replacement in self._changes.items():
            code = re.sub(pattern, replacement, code)
        return code
