from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from convserve.cli import app
from convserve.errors import InvalidArgument
from convserve.server.rpc.listeners import parse_listener
from convserve.server.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def parse(monkeypatch):
    """The settings that a command line gives, or what it is refused with."""
    monkeypatch.delenv("CONVSERVE_TUNE_SHARE", raising=False)

    monkeypatch.delenv("CONVSERVE_CACHE_DIR")

    def parse(*arguments, **env):
        given = []
        monkeypatch.setattr(
            import_module("convserve.cli.commands.serve"),
            "_run",
            lambda settings, level: given.append(settings),
        )
        result = CliRunner().invoke(app, ["serve", *arguments], env=env)
        return given[0] if given else f"{result.output} {result.exception}"

    return parse


def test_every_setting_has_a_flag_a_variable_and_a_line_in_the_docs():
    options = [it for it in typer.main.get_command(app).commands["serve"].params if it.envvar]
    assert {it.name for it in options} == {it.name for it in fields(Settings)} | {"log_level"}
    docs = "".join((DOCS / f"{page}.md").read_text() for page in ("server", "limits", "security"))
    for option in options:
        assert option.envvar == "CONVSERVE_" + option.opts[0][2:].upper().replace("-", "_")
        assert f"`{option.opts[0]}" in docs


def test_flags_and_variables_give_the_same_settings(parse):
    assert parse() == Settings()
    assert parse("--data-dir=~/layers").data_dir == Path.home() / "layers"
    expected = Settings(
        listen=("[::1]:1", "unix:/run/c.sock"),
        cpu_cores=frozenset({0, 4, 5}),
        memory_budget=3 << 29,
        max_operations=2 * 10**12,
        socket_mode=0o600,
        batching=False,
        drain_seconds=0.0,
    )
    line = (
        "--listen [::1]:1 --listen unix:/run/c.sock --cpu-cores 0,4-5 --memory-budget 1.5GiB "
        "--max-operations 2e12 --socket-mode 0600 --no-batching --drain-seconds 0"
    )
    assert parse(*line.split()) == expected
    assert expected == parse(
        CONVSERVE_LISTEN="[::1]:1 unix:/run/c.sock",
        CONVSERVE_CPU_CORES="0, 4-5",
        CONVSERVE_MEMORY_BUDGET="1536 mb",
        CONVSERVE_MAX_OPERATIONS="2000000000000",
        CONVSERVE_SOCKET_MODE="600",
        CONVSERVE_BATCHING="false",
        CONVSERVE_DRAIN_SECONDS="0",
        CONVSERVE_TOKEN_FILE="",
    )


@pytest.mark.parametrize(
    "line",
    [
        "--memory-budget lots",
        "--memory-budget 0",
        "--max-message-bytes 2G",
        "--max-operations many",
        "--max-operations inf",
        "--cpu-cores 5-4",
        "--socket-mode 999",
        "--tune-share 50",
        "--device-timeout nan",
        "--workers 0",
        "--log-level loud",
        "--tls-key key.pem",
        "--tls-client-ca ca.pem",
        "--tls-admin owner",
    ],
)
def test_a_bad_value_is_refused_by_its_flag(parse, line):
    assert line.split()[0] in parse(*line.split())


@pytest.mark.parametrize("address", ["50051", ":50051", "localhost", "[::1]:70000", "unix:"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(InvalidArgument, match="--listen"):
        parse_listener(address)
