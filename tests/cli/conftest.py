import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from convserve.catalog.store import Store
from convserve.cli import main
from tests.support.server import running_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    flags = "--devices", "cpu", "--cache-dir", os.environ["CONVSERVE_CACHE_DIR"]
    with running_server(tmp_path_factory.mktemp("server"), *flags) as process:
        yield process


@dataclass
class Terminal:
    """Runs `convserve` in this process, in an empty folder."""

    monkeypatch: pytest.MonkeyPatch
    capsys: pytest.CaptureFixture
    notes: str = ""  # the last command's standard error

    def _run(self, words, more):
        self.monkeypatch.setattr(sys, "argv", ["convserve", *words.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        output, self.notes = self.capsys.readouterr()
        return ending.value.code, output

    def __call__(self, words, *more):
        status, output = self._run(words, more)
        assert not status, status
        return output

    def json(self, words, *more):
        return json.loads(self(words, *more, "--json"), parse_constant=pytest.fail)

    def error(self, words, *more):
        """The one line that Python prints as it exits with status 1."""
        message, output = self._run(words, more)
        assert isinstance(message, str) and message.isprintable() and not output
        return message


@pytest.fixture
def offline(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONVSERVE_SERVER", raising=False)
    return Terminal(monkeypatch, capsys)


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected
        for layer in connected.list():
            connected.delete(layer.name)


@pytest.fixture
def convserve(offline, server, client, monkeypatch):
    monkeypatch.setenv("CONVSERVE_SERVER", server.address)
    return offline


@pytest.fixture
def packed(offline):
    def layer(arguments):
        offline(f"pack layer {arguments} --replace --data-dir store")
        return Store(Path("store")).read("layer").pipeline.layer

    return layer
